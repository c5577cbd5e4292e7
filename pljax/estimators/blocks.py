"""The pseudo-likelihood on a graph, from each site's context, with edges as blocks if asked."""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array, PyTree, add_at, follow, jit
from pljax.estimators.problem import Loss
from pljax.models.support import log_chance, softmax, total

BATCH = 2**16  # label-site pairs at once, so that the work stays in cache
WORTH_MERGING = 2**14
MAX_CODES = 2**24


class Sites(NamedTuple):
    """Of all rows of data, along the last axis."""

    context: PyTree
    label: Array  # the index of each one's value
    pairing: Array = None  # how many times its edges count as blocks; zero at either end, none

    @classmethod
    def of(cls, model: Any, x: Array) -> Self:
        return cls(model.context(x), model.support.index(x))

    def take(self, index: Array) -> Self:
        return jax.tree.map(
            lambda v: jnp.moveaxis(follow(jnp.moveaxis(v, -1, 0), index), 0, -1), self
        )


class Pairs(NamedTuple):
    first: Array
    second: Array
    bonds: PyTree  # as `model.bonds` gives them
    count: Array = None

    @classmethod
    def of(cls, model: Any) -> Self:
        return cls(model.graph.first, model.graph.second, model.bonds())


def site_scores(model: Any, theta: PyTree, sites: Sites) -> Array:
    """log p(each site's label | the rest)."""
    return log_chance(model.logits(theta, sites.context), sites.label)


def pair_scores(model: Any, theta: PyTree, one: Sites, other: Sites, bonds: PyTree) -> Array:
    """log p(both labels | the rest), minus the `site_scores` of both."""
    bonus = model.bonus(theta, bonds)

    def without_the_edge(near: Sites, far: Sites) -> Array:
        chances = softmax(model.logits(theta, near.context))
        agrees = np.arange(len(chances))[:, None] == far.label
        return jnp.where(agrees, chances * jnp.exp(-bonus), chances)

    u, v = without_the_edge(one, other), without_the_edge(other, one)
    mass = total(u) * total(v) + jnp.expm1(bonus) * total(u * v)
    return -jnp.where(one.label == other.label, bonus, 0) - jnp.log(mass)


def in_batches(function: Any, arrays: PyTree, width: int) -> PyTree:
    """The sum of `function` over slices of the last axis."""
    length, size = jax.tree.leaves(arrays)[0].shape[-1], max(1, BATCH // width)
    if length <= size:
        return function(arrays)

    def part(start: Array, size: int = size) -> PyTree:
        window = jax.tree.map(lambda v: jax.lax.dynamic_slice_in_dim(v, start, size, -1), arrays)
        return function(window)

    whole = length - length % size
    parts = jax.lax.map(jax.checkpoint(part), jnp.arange(0, whole, size))
    found = parts.sum(0)
    return found if whole == length else found + part(whole, length - whole)


class Blocks(Loss):
    """−(Σ weights·site_scores + pair_weight·Σ pairing·pair_scores) / weight."""

    model: Any
    sites: Sites
    weights: Array
    weight: Array
    pairs: Pairs | None = None
    pair_weight: Array = None
    is_compact: bool = False

    def __call__(self, theta: PyTree, rows: Array = None) -> Array:
        def of_sites(part: tuple[Sites, Array]) -> Array:
            return jnp.sum(part[1] * site_scores(self.model, theta, part[0]))

        def of_pairs(pairs: Pairs) -> Array:
            one, other = self.sites.take(pairs.first), self.sites.take(pairs.second)
            weights = jnp.where(other.pairing != 0, one.pairing, 0)
            weights = weights if pairs.count is None else weights * pairs.count
            return jnp.sum(weights * pair_scores(self.model, theta, one, other, pairs.bonds))

        width = len(self.model.support.values)
        found = in_batches(of_sites, (self.sites, self.weights), width)
        if self.pairs is not None:
            found += self.pair_weight * in_batches(of_pairs, self.pairs, width)
        return -found / self.weight

    @property
    def cost(self) -> int:
        blocks = len(self.weights) + (0 if self.pairs is None else len(self.pairs.first))
        return 16 * min(blocks * len(self.model.support.values), 2 * BATCH)

    def compacted(self) -> "Blocks":
        """With equal sites, and then equal pairs, merged: millions often make a few thousand."""
        merged = (
            None if self.is_compact or len(self.weights) < WORTH_MERGING else _merge(self.sites)
        )
        if merged is None:
            return self
        codes, kept = merged
        sites = jax.tree.map(lambda v: np.asarray(v)[..., kept], self.sites)
        pairs, weights = self.pairs, np.bincount(codes, np.asarray(self.weights), len(kept))
        if pairs is not None:
            pairs = _merge_pairs(pairs, codes, int(codes.max()) + 1)
        return Blocks(self.model, sites, weights, self.weight, pairs, self.pair_weight, True)


def _merge(arrays: PyTree) -> tuple[np.ndarray, np.ndarray] | None:
    """A number for each distinct column of whole numbers, and the place of one of each."""
    rows = [row for v in jax.tree.leaves(arrays) for row in np.asarray(v).reshape(-1, v.shape[-1])]
    codes, count = np.zeros(len(rows[0]), np.int32), 1
    for row in rows:
        low, span = row.min(), float(row.max()) - float(row.min()) + 1
        if row.dtype.kind == "f" and span > 1:
            whole = np.array_equal(row[:64], np.round(row[:64])) and np.array_equal(
                row, np.round(row)
            )
            if not whole:
                return None
        if count * span > MAX_CODES:
            codes, count = _renumbered(codes, count)
        if count * span > MAX_CODES:
            return None
        codes, count = codes * int(span) + (row - low).astype(np.int32), count * int(span)
    codes, count = _renumbered(codes, count)
    if _capacity(count) > len(codes) // 2:
        return None
    kept = np.zeros(_capacity(count), np.int32)
    kept[codes] = np.arange(len(codes), dtype=np.int32)
    return codes, kept


def _renumbered(codes: np.ndarray, count: int) -> tuple[np.ndarray, int]:
    used = np.zeros(count, bool)
    used[codes] = True
    numbers = np.cumsum(used, dtype=np.int32)
    return (numbers - 1).take(codes), int(numbers[-1])


def _capacity(count: int) -> int:
    """Few sizes, so that new data seldom compiles again."""
    return 2**12 * 8 ** max(0, math.ceil(math.log(count / 2**12, 8)))


def _merge_pairs(pairs: Pairs, codes: np.ndarray, count: int) -> Pairs:
    weights, types = pairs.bonds
    kinds = 1 if types is None else int(types.max()) + 1
    codes = codes.astype(np.min_scalar_type(count))
    if weights is not None or count**2 * kinds > MAX_CODES:
        return pairs._replace(first=codes[pairs.first], second=codes[pairs.second])
    tally = np.asarray(_tally(pairs, codes, _capacity(count**2 * kinds), np.int32(count)))
    found = np.flatnonzero(tally)
    padded = np.pad(found, (0, _capacity(len(found)) - len(found))).astype(np.int32)
    kind, first, second = np.unravel_index(padded, (kinds, count, count))
    counts = np.pad(tally[found], (0, len(padded) - len(found)))
    return Pairs(first, second, (None, None if types is None else kind), counts)


@jit
def _tally(pairs: Pairs, codes: Array, size: int, count: Array) -> Array:
    kind = 0 if pairs.bonds[1] is None else pairs.bonds[1]
    first, second = (follow(codes, end).astype(jnp.int32) for end in pairs[:2])
    return add_at(jnp.zeros(size, jnp.int32), (kind * count + first) * count + second, 1)
