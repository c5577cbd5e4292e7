"""Sums of products over the rows that hold a continuous node and its parents."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from pljax.estimators.bayesnet.regressions import Regressions

CACHED = 2**14  # numbers in a block that stays in the processor's cache


class Family:
    """Sums over the locally complete rows of (1, continuous parents, child), by configuration."""

    def __init__(self, data: "Regressions", child: int, parents: list[int]) -> None:
        self.data = data
        discrete = [i for i in parents if data.sizes[i]]
        self.places = [0, *data.place[[i for i in [*parents, child] if not data.sizes[i]]]]
        self.index, self.present, self.count = data.counts.configurations(discrete)
        self.present &= ~data.holes[self.places].any(0)
        # Where most rows count, and as one group, it is quicker to take the others from the total.
        self.subtracts = not discrete and 2 * np.count_nonzero(self.present) > len(self.present)
        self.rows = np.flatnonzero(self.present != self.subtracts)
        self.values = data.by_column.take(
            np.add.outer(np.multiply(self.places, len(self.present)), self.rows)
        )
        if self.count > 1:
            self.moments = self._by_configuration(self.values.T, np.arange(len(self.rows)))
        else:
            self.moments = (self.values @ self.values.T)[None]
        if self.subtracts:
            self.moments = data.gram[self.places][:, self.places] - self.moments

    def _by_configuration(self, right: np.ndarray, rows: np.ndarray, width: int = 0) -> np.ndarray:
        """Σ values[:width, k] ⊗ right[rows[k]], without a copy of those rows."""
        from scipy import sparse

        width = width or len(self.places)
        stops = np.zeros(len(right) + 1, np.intp)
        stops[rows + 1] = width
        targets = self.index[self.rows, None] * width + np.arange(width)
        entries = self.values[:width].T.ravel(), targets.ravel(), stops.cumsum()
        spread = sparse.csc_array(entries, shape=(self.count * width, len(right)))
        return (spread @ right).reshape(self.count, width, -1)

    def products(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the family with every continuous column, and of each such column with itself."""
        data, width = self.data, len(self.data.gram)
        if self.count > 1:
            squares = self._by_configuration(data.squares, self.rows, 1)[:, 0]
            return self._by_configuration(data.by_row, self.rows), squares
        products, squares = np.zeros((1, len(self.places), width)), np.zeros((1, width))
        for block in _blocks(len(self.rows), width):
            others = data.by_row.take(self.rows[block], axis=0)
            products += self.values[:, block] @ others
            squares += self.values[0, block] @ np.square(others, out=others)
        if self.subtracts:
            return data.gram[self.places] - products, data.gram.diagonal() - squares
        return products, squares

    def marked_moments(self) -> np.ndarray:
        """`moments` over the rows of each mark, as (configurations, marks, width, width)."""
        from scipy import sparse

        marks, values, width = self.data.marks, self.values, len(self.places)
        kinds = self.data.kinds
        moments = np.zeros((self.count, kinds, width, width))
        if not marks.nnz:
            return moments
        if self.subtracts:
            values = self.data.by_column[self.places]
            values *= self.present
        else:
            marks = marks if len(self.rows) == len(self.present) else marks[:, self.rows]
            shift = np.repeat(self.index[self.rows] * kinds, np.diff(marks.indptr))
            entries = marks.data, marks.indices + shift, marks.indptr
            marks = sparse.csc_array(entries, shape=(self.count * kinds, len(self.rows)))
        first, second = np.triu_indices(width)
        pairs = np.empty((values.shape[1], len(first)))
        for block in _blocks(*pairs.shape):
            pairs[block] = (values[first, block] * values[second, block]).T
        sums = (marks @ pairs).reshape(self.count, kinds, -1)
        moments[..., first, second] = moments[..., second, first] = sums
        return moments

    def residual_squares(self) -> np.ndarray:
        """From the rows themselves, for families that are nearly exact or collinear."""
        squares = np.zeros(self.count)
        for k in np.unique(self.index[self.present]):
            values = self.data.by_row[np.ix_(self.present & (self.index == k), self.places)]
            design, target = values[:, :-1], values[:, -1]
            residuals = target - design @ np.linalg.lstsq(design, target, rcond=1e-10)[0]
            squares[k] = residuals @ residuals
        return squares


def _blocks(rows: int, width: int) -> list[slice]:
    step = max(1, CACHED // width)
    return [slice(start, start + step) for start in range(0, rows, step)]
