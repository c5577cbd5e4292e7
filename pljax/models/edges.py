"""Which sites interact: a list of edges."""

import math
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array
from pljax.models.base import as_shape


class Edges(eqx.Module):
    """Bond e joins the sites `first[e]` and `second[e]`, numbered in row-major order.

    The methods are those of `Lattice`, with a single kind of bond.
    """

    shape: tuple[int, ...] = eqx.field(static=True)
    first: Array
    second: Array
    colours: Array
    num_colours: int = eqx.field(static=True)
    kinds = range(1)
    sides = ((0, 0), (0, 1))

    def __init__(self, shape: Any, edges: Any) -> None:
        self.shape = as_shape(shape)
        size = math.prod(self.shape)
        edges = np.asarray(edges)
        if edges.ndim != 2 or edges.shape[1] != 2 or edges.dtype.kind not in "iu":
            raise ValueError(
                f"edges must be an (m, 2) array of site numbers; got {edges.dtype} {edges.shape}"
            )
        edges = edges.astype(np.int64)
        low, high = np.minimum(*edges.T), np.maximum(*edges.T)
        _, firsts = np.unique(low * size + high, return_index=True)
        repeated = np.ones(len(edges), bool)
        repeated[firsts] = False
        for wrong, fault in [
            ((low < 0) | (high >= size), f"names a site outside 0..{size - 1}"),
            (low == high, "joins a site to itself"),
            (repeated, "is listed twice; list each pair once"),
        ]:
            if wrong.any():
                raise ValueError(f"the edge {tuple(edges[wrong.argmax()].tolist())} {fault}")
        self.first, self.second = edges.T.astype(np.int32)
        self.colours = _greedy_colours(size, self.first, self.second).reshape(self.shape)
        self.num_colours = int(self.colours.max()) + 1

    def ends(self, x: Array, k: int, end: int = 0, fill: Array = 0) -> tuple[Array, Array]:
        if jnp.ndim(x) == 0:
            return x, x
        flat = jnp.reshape(x, (-1, *x.shape[len(self.shape) :]))
        return flat[self.first], flat[self.second]

    def lay_out(self, values: Array, k: int, end: int) -> Array:
        return values

    def to_sites(self, values: Array, k: int, end: int, largest: bool = False) -> Array:
        sites = self.second if end else self.first
        entries = jnp.zeros(math.prod(self.shape), values.dtype).at[sites]
        return (entries.max(values) if largest else entries.add(values)).reshape(self.shape)

    def present(self, k: int, mask: Array = None, end: int = 0) -> Array:
        if mask is None:
            return jnp.ones(len(self.first), bool)
        return jnp.logical_and(*self.ends(mask, k))

    def multiplicity(self, k: int) -> int:
        return 1

    def max_parts(self, depth: int) -> int:
        return 1

    def colouring(self) -> tuple[Array, int]:
        return self.colours, self.num_colours

    def distant_pairs(self) -> dict[str, "Edges"]:
        return {"edges": self}


def _greedy_colours(size: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Each colour in turn takes a maximal independent set, hubs first (Luby's method)."""
    degree = np.bincount(first, minlength=size) + np.bincount(second, minlength=size)
    rank = degree + np.random.default_rng(0).permutation(size) / size
    colours = np.full(size, -1, np.int32)
    colour = 0
    while (eligible := colours < 0).any():
        live = eligible[first] & eligible[second]
        a, b = first, second = first[live], second[live]
        while eligible.any():
            chosen = eligible.copy()
            chosen[np.where(rank[a] < rank[b], a, b)] = False
            colours[chosen] = colour
            eligible &= ~chosen
            eligible[b[chosen[a]]] = eligible[a[chosen[b]]] = False
            live = eligible[a] & eligible[b]
            a, b = a[live], b[live]
        colour += 1
    return colours
