"""The node-average likelihood of continuous nodes, from sums of products."""

import math

import numpy as np

from pljax.estimators.bayesnet.counts import Counts

# Variances, as shares of the column's own.
EXACT_FIT = 2.0**-52
LEAST_VARIANCE = 1e-10
ILL_CONDITIONED = 1e-7
COLLINEAR = 1e-12

RARE = 5  # rows, besides one for each slope, below which a close fit may well be luck


def standardisation(x: np.ndarray) -> tuple[float, float]:
    """The centre and scale of a column with holes."""
    seen = x[~np.isnan(x)]
    if not len(seen) or seen.min() == seen.max():
        return (seen[0] if len(seen) else 0.0), 1.0
    return seen.mean(), seen.std()


class Regressions:
    """Holds the continuous columns standardised, with zeros in their holes.

    With `copies` of a completed table, variances are those of maximum likelihood, and no family
    scores −∞: an exact fit has the least variance, and a rare configuration the column's own.
    """

    def __init__(self, x: np.ndarray, counts: Counts, copies: int | None) -> None:
        from scipy import sparse

        self.counts, self.copies, self.sizes = counts, copies, counts.sizes
        self.columns = np.flatnonzero(self.sizes == 0)
        self.place = np.cumsum(self.sizes == 0)  # after a column of ones
        self.by_column = np.ones((len(self.columns) + 1, len(x)))
        self.log_scales = np.zeros(len(self.sizes))
        for i in self.columns:
            centre, scale = standardisation(x[:, i])
            self.by_column[self.place[i]] = (x[:, i] - centre) / scale
            self.log_scales[i] = math.log(scale)
        self.holes = np.isnan(self.by_column)
        np.copyto(self.by_column, 0.0, where=self.holes)
        self.by_row = np.ascontiguousarray(self.by_column.T)
        self.squares = self.by_row**2
        self.gram = self.by_column @ self.by_row

        # Sums over a column's usual rows follow by subtraction, so only the others are marked:
        # the holes of each column, and then each level but the commonest.
        marked = [np.flatnonzero(holes) for holes in self.holes]
        marked += [np.flatnonzero(codes < 0) for codes in counts.codes.values()]
        self.commonest = []
        for i, codes in counts.codes.items():
            levels = [np.flatnonzero(codes == level) for level in range(self.sizes[i])]
            commonest = int(np.argmax(list(map(len, levels))))
            levels[commonest] = levels[commonest][:0]
            self.commonest.append(counts.starts[i] + commonest)
            marked += levels
        stops = np.cumsum([0, *map(len, marked)])
        marks = np.ones(stops[-1]), np.concatenate(marked), stops
        self.marks = sparse.csr_array(marks, shape=(len(marked), len(x))).tocsc()

    def average(self, child: int, parents: list[int]) -> float:
        family = _Family(self, child, parents)
        total, rows = self._totals(family.moments, len(family.places) - 2)
        if np.isnan(total).any():
            total = self._log_likelihoods(rows, family.residual_squares(), len(family.places) - 2)
        return float(self._average(total.sum(), rows.sum(), child))

    def averages_with_each(self, child: int, parents: list[int]) -> np.ndarray:
        """`average` with each column in turn as one more parent; NaN where sums are too coarse."""
        family = _Family(self, child, parents)
        width, discrete = len(family.places), self.counts.columns
        cuts = np.cumsum([len(self.holes), len(discrete)])
        holes, gaps, levels = np.split(family.marked_moments(), cuts, axis=1)
        averages = np.empty(len(self.sizes))

        grown = np.empty((*holes.shape[:2], width + 1, width + 1))
        old = np.delete(np.arange(width + 1), width - 1)  # the child stays last
        grown[..., old[:, None], old] = family.moments[:, None] - holes
        products, grown[..., -2, -2] = family.products()
        grown[..., -2, old] = grown[..., old, -2] = products.swapaxes(1, 2)
        total, rows = self._totals(grown[:, 1:], width - 1)
        averages[self.columns] = self._average(total.sum(0), rows.sum(0), child)

        if len(discrete):
            starts = self.counts.starts[discrete]
            others = gaps + np.add.reduceat(levels, starts, axis=1)
            levels[:, self.commonest] = family.moments[:, None] - others
            total, rows = (
                np.add.reduceat(part.sum(0), starts) for part in self._totals(levels, width - 2)
            )
            averages[discrete] = self._average(total, rows, child)
        return averages

    def _average(self, total: np.ndarray, rows: np.ndarray, child: int) -> np.ndarray:
        return total / np.maximum(rows, 1) - self.log_scales[child]

    def _totals(self, moments: np.ndarray, slopes: int) -> tuple[np.ndarray, np.ndarray]:
        """The log-likelihood and rows of each regression, by Gaussian elimination."""
        rest = np.moveaxis(moments, (-2, -1), (0, 1))
        rows, squares, coarse = rest[0, 0], rest[-1, -1], np.False_
        for k in range(slopes + 1):
            pivot, size = rest[0, 0], np.maximum(moments[..., k, k], rows)
            coarse = coarse | (pivot < ILL_CONDITIONED * size)
            pivot = np.where(pivot > COLLINEAR * size, pivot, np.inf)
            rest = rest[1:, 1:] - rest[1:, :1] * (rest[:1, 1:] / pivot)
        residual = rest[0, 0]
        if self.copies is None:
            coarse = coarse | (residual < ILL_CONDITIONED * np.maximum(squares, rows))
            return self._log_likelihoods(rows, np.where(coarse, np.nan, residual), slopes), rows
        rare = rows < (slopes + RARE) * self.copies
        variance = np.where(rare, 1, np.maximum(residual / np.maximum(rows, 1), LEAST_VARIANCE))
        misfit = np.where(rare, squares, rows)
        return -(rows * np.log(2 * np.pi * variance) + misfit) / 2, rows

    @staticmethod
    def _log_likelihoods(rows: np.ndarray, residual: np.ndarray, slopes: int) -> np.ndarray:
        freedom = rows - slopes - 1
        variance = residual / np.maximum(freedom, 1)
        total = -(rows * np.log(2 * np.pi * np.maximum(variance, EXACT_FIT)) + freedom) / 2
        return np.where((freedom < 1) | (variance < EXACT_FIT), -np.inf, total)


class _Family:
    """Sums over the locally complete rows of (1, continuous parents, child), by configuration."""

    def __init__(self, data: Regressions, child: int, parents: list[int]) -> None:
        self.data = data
        discrete = [i for i in parents if data.sizes[i]]
        self.places = [0, *data.place[[i for i in [*parents, child] if not data.sizes[i]]]]
        self.index, self.present, self.count = data.counts.configurations(discrete)
        self.present &= ~data.holes[self.places].any(0)
        # Without configurations it is quicker to take the incomplete rows from the total.
        self.subtracts = not discrete
        self.rows = np.flatnonzero(self.present != self.subtracts)
        self.values = np.stack([data.by_column[i].take(self.rows) for i in self.places], 1)
        if self.subtracts:
            whole = data.gram[self.places][:, self.places]
            self.moments = (whole - self.values.T @ self.values)[None]
        else:
            self.moments = self._sums(self.values, self.values, np.arange(len(self.rows)))

    def _sums(self, left: np.ndarray, right: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Σ left[k] ⊗ right[rows[k]] in each configuration, without a copy of those rows."""
        from scipy import sparse

        width = left.shape[1]
        stops = np.zeros(len(right) + 1, np.intp)
        stops[rows + 1] = width
        targets = self.index[self.rows, None] * width + np.arange(width)
        entries = left.ravel(), targets.ravel(), stops.cumsum()
        spread = sparse.csc_array(entries, shape=(self.count * width, len(right)))
        return (spread @ right).reshape(self.count, width, -1)

    def products(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the family with every continuous column, and of each such column with itself."""
        products = self._sums(self.values, self.data.by_row, self.rows)
        squares = self._sums(self.values[:, :1], self.data.squares, self.rows)[:, 0]
        if self.subtracts:
            return self.data.gram[self.places] - products, self.data.gram.diagonal() - squares
        return products, squares

    def marked_moments(self) -> np.ndarray:
        """`moments` over the rows of each mark, as (configurations, marks, width, width)."""
        from scipy import sparse

        marks, width = self.data.marks, len(self.places)
        kinds = marks.shape[0]
        moments = np.zeros((self.count, kinds, width, width))
        if marks.nnz:
            first, second = np.triu_indices(width)
            values = self.data.by_column[self.places] * self.present
            pairs = np.empty((len(first), len(self.present)))
            for pair, a, b in zip(pairs, first, second, strict=True):
                np.multiply(values[a], values[b], out=pair)
            if self.count > 1:
                shift = np.repeat(self.index * self.present * kinds, np.diff(marks.indptr))
                entries = marks.data, marks.indices + shift, marks.indptr
                marks = sparse.csc_array(entries, shape=(self.count * kinds, len(self.present)))
            sums = (marks @ pairs.T).reshape(self.count, kinds, -1)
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
