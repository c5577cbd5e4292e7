"""The exact distribution of some cells of a table, given all its other cells.

In each row the free cells fall into groups that share no family, and so are independent. A
group's states are the settings of its discrete cells, and in each state its continuous cells are
jointly Gaussian. The states of all groups lie in one flat array.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pljax.models.bayesnet.network import BayesianNetwork

IMPOSSIBLE = -1e8  # stands for log 0, so that the fewest violations are preferred
HALF_LOG_TAU = np.log(2 * np.pi) / 2


def _starts(sizes: np.ndarray) -> np.ndarray:
    return np.cumsum(sizes) - sizes


class Groups:
    """The free cells, in order of their group; groups, in order of their continuous cells.

    Only the factors of `active` cells count: the others have been summed out.
    """

    def __init__(self, model: BayesianNetwork, free: np.ndarray, active: np.ndarray) -> None:
        from scipy import sparse

        self.active = active
        columns, rows = np.nonzero(free.T)
        cells = np.full(free.T.shape, -1, np.int32)
        cells[columns, rows] = np.arange(len(rows))
        links = []
        for node, family in enumerate(model.families):
            members = cells[family]
            last = members.max(0)
            k, row = np.nonzero((members >= 0) & (members != last) & active[:, node])
            links.append((members[k, row], last[row]))
        links = np.concatenate(links, axis=1)
        graph = sparse.coo_array((np.ones(links.shape[1]), tuple(links)), shape=(len(rows),) * 2)
        count, group = sparse.csgraph.connected_components(graph, directed=False)
        widths = np.bincount(group[model.sizes[columns] == 0], minlength=count)
        by_width = np.argsort(widths, kind="stable")
        group = np.argsort(by_width)[group]
        order = np.argsort(group, kind="stable")
        self.rows, self.columns, self.group = rows[order], columns[order], group[order]
        cells[self.columns, self.rows] = np.arange(len(rows))
        self.cells, self.widths = cells, widths[by_width]
        self.first = _starts(np.bincount(group, minlength=count))
        self.radix = np.maximum(model.sizes[self.columns], 1)
        self.bits = np.bincount(self.group, np.log2(self.radix), minlength=count)

    def before(self, values: np.ndarray) -> np.ndarray:
        """For each cell, the sum over the earlier cells of its group."""
        sums = _starts(values)
        return sums - sums[self.first][self.group]


class Family(NamedTuple):
    """Some columns, in every state of the rows in which one of them is free."""

    rows: np.ndarray
    counts: np.ndarray  # of states, for each row
    states: np.ndarray
    values: list[np.ndarray]  # by column
    slots: list[Any]  # a continuous column's place in its group's Gaussian, or −1 where fixed


class Posterior:
    """`x` needs a plausible value in each free cell, from which the Gaussians are measured."""

    def __init__(self, model: BayesianNetwork, theta: Any, x: np.ndarray, groups: Groups) -> None:
        self.model, self.x, self.groups = model, x, groups
        self.sizes = np.rint(np.exp2(groups.bits)).astype(np.intp)
        self.starts = _starts(self.sizes)
        strides = np.rint(np.exp2(groups.before(np.log2(groups.radix))))
        # A last entry serves the fixed cells, whose number is −1.
        self.strides = np.append(strides, 2**30).astype(np.int32)
        self.slots = np.append(groups.before(model.sizes[groups.columns] == 0), -1)
        self.widths = np.repeat(groups.widths, self.sizes)
        self.vectors, self.matrices = _starts(self.widths), _starts(self.widths**2)
        self.logs = np.zeros(len(self.widths))
        self.shifts, self.roots = np.zeros(self.widths.sum()), np.zeros((self.widths**2).sum())
        self.families = [self.family(columns) for columns in model.families]
        for node, family in enumerate(self.families):
            self._include(node, theta[model.nodes[node]], family)
        self._integrate()
        peaks = np.maximum.reduceat(self.logs, self.starts)
        weights = np.exp(self.logs - np.repeat(peaks, self.sizes))
        totals = np.add.reduceat(weights, self.starts)
        self.weights = weights / np.repeat(totals, self.sizes)
        self.log_totals = peaks + np.log(totals)

    def family(self, columns: list[int]) -> Family:
        cells = self.groups.cells[columns]
        rows = np.flatnonzero((cells.max(0) >= 0) & self.groups.active[:, columns[-1]])
        cells = cells[:, rows]
        group = self.groups.group[cells.max(0)]
        counts = self.sizes[group]
        number = np.arange(counts.sum(), dtype=np.int32)
        number -= np.repeat(_starts(counts).astype(np.int32), counts)
        values, slots = [], []
        for column, cell in zip(columns, cells, strict=True):
            value = self.x[:, column][rows]
            if size := len(self.model.labels[column]):
                digits = (number / np.repeat(self.strides[cell], counts)).astype(np.int32)
                digits += np.repeat(np.where(cell < 0, value, 0).astype(np.int32), counts)
                values.append(digits - digits // size * size)
            else:
                values.append(np.repeat(value, counts))
            slots.append(None if size else np.repeat(self.slots[cell], counts))
        return Family(rows, counts, np.repeat(self.starts[group], counts) + number, values, slots)

    def _include(self, node: int, theta: Any, family: Family) -> None:
        """One node's factor. Until `_integrate`, `roots` holds precisions and `shifts` pulls."""
        logs, slopes, residuals = factor(self.model, node, theta, family.values)
        self.logs[family.states] += logs
        slots = family.slots[len(family.slots) - len(slopes) :]
        for slope, slot in zip(slopes, slots, strict=True):
            free = np.flatnonzero(slot >= 0)
            states, slot, slope = family.states[free], slot[free], slope[free]
            self.shifts[self.vectors[states] + slot] -= slope * residuals[free]
            row = self.matrices[states] + slot * self.widths[states]
            for other_slope, other in zip(slopes, slots, strict=True):
                both = other[free] >= 0
                self.roots[(row + other[free])[both]] += (slope * other_slope[free])[both]

    def _by_width(self) -> Iterator[tuple[int, slice, np.ndarray, np.ndarray]]:
        for width in np.unique(self.groups.widths[self.groups.widths > 0]).tolist():
            start, stop = np.searchsorted(self.widths, [width, width + 1])
            shifts = self.shifts[self.vectors[start] :][: (stop - start) * width]
            roots = self.roots[self.matrices[start] :][: (stop - start) * width**2]
            yield (
                width,
                slice(start, stop),
                shifts.reshape(-1, width),
                roots.reshape(-1, width, width),
            )

    def _integrate(self) -> None:
        """Leaves each state's mean shift, and a root R of its covariance RᵀR."""
        self.covariances = np.empty_like(self.roots)
        for width, states, shifts, roots in self._by_width():
            lower = np.linalg.cholesky(roots)
            roots[:] = 0
            for k in range(width):  # LAPACK's inverse is slow on many small matrices
                roots[:, k, :k] = -np.einsum("sj,sjk->sk", lower[:, k, :k], roots[:, :k, :k])
                roots[:, k, k] = 1
                roots[:, k] /= lower[:, k, k, None]
            white = np.einsum("sij,sj->si", roots, shifts)
            shifts[:] = np.einsum("sij,si->sj", roots, white)
            logs = np.log(roots.diagonal(0, 1, 2)) + white**2 / 2 + HALF_LOG_TAU
            self.logs[states] += logs.sum(1)
            covariances = self.covariances[self.matrices[states.start] :][: roots.size]
            covariances[:] = (roots.swapaxes(1, 2) @ roots).ravel()

    def mean(self, family: Family, k: int) -> np.ndarray:
        """Of a family's k-th column, in each state."""
        if family.slots[k] is None:
            return family.values[k]
        mean, free = family.values[k].copy(), family.slots[k] >= 0
        mean[free] += self.shifts[self.vectors[family.states[free]] + family.slots[k][free]]
        return mean

    def covariance(self, family: Family, k: int, other: int) -> np.ndarray:
        first, second = family.slots[k], family.slots[other]
        covariance, free = np.zeros(len(first)), np.flatnonzero((first >= 0) & (second >= 0))
        states = family.states[free]
        places = self.matrices[states] + first[free] * self.widths[states] + second[free]
        covariance[free] = self.covariances[places]
        return covariance

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """A value for each free cell."""
        groups = self.groups
        targets = np.arange(len(self.sizes)) + rng.random(len(self.sizes))
        number = np.searchsorted(np.cumsum(self.weights), targets) - self.starts
        number = np.clip(number, 0, self.sizes - 1)
        values = (number[groups.group] // self.strides[:-1] % groups.radix).astype(float)
        chosen, moves = self.starts + number, []
        for width, states, shifts, roots in self._by_width():
            picks = chosen[groups.widths == width] - states.start
            noise = rng.standard_normal((len(picks), width))
            moves.append((shifts[picks] + np.einsum("sij,si->sj", roots[picks], noise)).ravel())
        if moves:
            real = self.model.sizes[groups.columns] == 0
            values[real] = self.x[groups.rows[real], groups.columns[real]] + np.concatenate(moves)
        return values


def factor(
    model: BayesianNetwork, node: int, theta: Any, values: Any
) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
    """A node's log density, given its family's `values` by column.

    For a continuous node, also its standardised residual, and that residual's slope in each
    continuous column.
    """
    index = model.cell(node, values)
    if model.labels[node]:
        with np.errstate(divide="ignore"):
            return np.maximum(np.log(theta), IMPOSSIBLE).ravel()[index], [], np.empty(0)
    sd = theta["sd"].ravel()
    slopes = [-column[index] for column in theta["coefficients"].reshape(len(sd), -1).T / sd]
    slopes.append((1 / sd)[index])
    residuals = sum(map(np.multiply, slopes, values[len(values) - len(slopes) :]))
    residuals -= (theta["intercept"].ravel() / sd)[index]
    return -(residuals**2) / 2 - (np.log(sd) + HALF_LOG_TAU)[index], slopes, residuals
