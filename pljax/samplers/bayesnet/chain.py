"""Completing a table: exactly where its holes form small groups, and by blocked Gibbs elsewhere."""

import bisect
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from pljax._tracing import Array, PyTree
from pljax.models.bayesnet.network import BayesianNetwork
from pljax.samplers.bayesnet.posterior import Groups, Posterior
from pljax.samplers.random import Stream

BITS = range(4, 19)  # a group of up to 2⁴ states is always summed over, and none of over 2¹⁸
CELLS_AT_ONCE = 2**20
WORK_AT_ONCE = 2**22
HELD_SHARE = 0.25


def generator(key: Array) -> np.random.Generator:
    """The host's random numbers, from a JAX key; without one, always the same."""
    return np.random.default_rng(0 if key is None else Stream.of(key).seed.tolist())


def with_ancestors(model: BayesianNetwork, cells: np.ndarray) -> np.ndarray:
    cells = np.array(cells, order="F")
    for node in reversed(model.order):
        for parent in model.parent_indices[node]:
            cells[:, parent] |= cells[:, node]
    return cells


def draw_forward(
    model: BayesianNetwork, theta: PyTree, x: np.ndarray, cells: np.ndarray, rng: Any
) -> None:
    """Fills the cells of `x`, each given its parents alone."""
    families = model.families
    for node in model.order:
        rows = np.flatnonzero(cells[:, node])
        noise = rng.random(len(rows)) if model.labels[node] else rng.standard_normal(len(rows))
        parents = [x[:, i][rows] for i in families[node][:-1]]
        x[rows, node] = model.draw_node(node, theta[model.nodes[node]], parents, noise)


def posteriors(
    model: BayesianNetwork, theta: PyTree, x: np.ndarray, free: np.ndarray, active: np.ndarray
) -> Iterator[tuple[slice, Posterior]]:
    """Of the free cells, for as many rows at a time as memory allows."""
    pending = _pieces(slice(0, len(x)), x.size // CELLS_AT_ONCE + 1)
    while pending:
        rows = pending.pop()
        groups = Groups(model, free[rows], active[rows])
        pieces = int(_work(groups, np.inf) / WORK_AT_ONCE) + 1
        if pieces > 1 and rows.stop - rows.start > 1:
            pending += _pieces(rows, pieces + 1)
        else:
            yield rows, Posterior(model, theta, x[rows], groups)


def _pieces(rows: slice, count: int) -> list[slice]:
    cuts = np.unique(np.linspace(rows.start, rows.stop, count + 1).astype(int)).tolist()
    return list(map(slice, cuts[:-1], cuts[1:]))


def _work(groups: Groups, bits: float) -> float:
    """Of summing over the groups, were none to have more than 2^bits states."""
    cells = np.bincount(groups.group, minlength=len(groups.bits))
    return float(np.exp2(np.minimum(groups.bits, bits)) @ (cells + groups.widths**2 / 4))


class Chain:
    """A table whose holes are filled, and refilled from their distribution by each sweep.

    A hole with nothing seen or `wanted` below it tells nothing about the rest, so it is not
    active: it is summed out at no cost, and drawn last.
    """

    def __init__(
        self, model: BayesianNetwork, theta: PyTree, x: np.ndarray, rng: Any, wanted: Any = False
    ) -> None:
        self.x, self.holes, self.rng = np.array(x, order="F"), np.isnan(x), rng
        self.wanted = wanted
        draw_forward(model, theta, self.x, self.holes, rng)
        self.adopt(model)

    def adopt(self, model: BayesianNetwork) -> None:
        self.model = model
        self.active = with_ancestors(model, ~self.holes | self.wanted)
        self.groups = Groups(model, self.holes & self.active, self.active)

    def choose(self, work: float) -> np.ndarray:
        """The holes to sum over in a sweep of about this much work. The rest are held."""
        groups, free = self.groups, self.holes & self.active
        affordable = bisect.bisect(BITS, work, key=functools.partial(_work, groups))
        bits, rows = BITS[max(affordable - 1, 0)] + 1e-6, np.arange(len(free))
        while True:
            several = np.bincount(groups.group, groups.radix > 1, len(groups.bits)) > 1
            crowded = (several & (groups.bits > bits))[groups.group] & (groups.radix > 1)
            if not crowded.any():
                return free
            held = crowded & (self.rng.random(len(crowded)) < HELD_SHARE)
            free[rows[groups.rows[held]], groups.columns[held]] = False
            rows = rows[np.unique(groups.rows[crowded])]
            groups = Groups(self.model, free[rows], self.active[rows])

    def held(self, free: np.ndarray) -> np.ndarray:
        return self.holes & self.active & ~free

    def sweep(self, theta: PyTree, free: np.ndarray) -> Iterator[tuple[slice, Posterior]]:
        """Shows each posterior, and then draws from it."""
        for rows, posterior in posteriors(self.model, theta, self.x, free, self.active):
            yield rows, posterior
            self.x[rows][posterior.groups.rows, posterior.groups.columns] = posterior.draw(self.rng)

    def advance(self, theta: PyTree, free: np.ndarray) -> None:
        for _ in self.sweep(theta, free):
            pass

    def completed(self, theta: PyTree) -> np.ndarray:
        draw_forward(self.model, theta, self.x, ~self.active, self.rng)
        return self.x
