"""The node-average likelihood of continuous nodes, from sums of products."""

import contextlib
import math

import numpy as np

from pljax.estimators.bayesnet.counts import Counts
from pljax.estimators.bayesnet.products import Family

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
        self.squares = self.by_row**2 if self.sizes.any() else self.by_row[:0]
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
        self.kinds = len(marked)
        self.marks = sparse.csr_array(marks, shape=(self.kinds, len(x))).tocsc()

    def average(self, child: int, parents: list[int]) -> float:
        family = Family(self, child, parents)
        total, rows = self._totals(family.moments, len(family.places) - 2)
        if np.isnan(total).any():
            total = self._log_likelihoods(rows, family.residual_squares(), len(family.places) - 2)
        return float(self._average(total.sum(), rows.sum(), child))

    def averages_with_each(self, child: int, parents: list[int]) -> np.ndarray:
        """`average` with each column in turn as one more parent; NaN where sums are too coarse."""
        family = Family(self, child, parents)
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
        """The log-likelihood and rows of each regression."""
        rows, squares = moments[..., 0, 0], moments[..., -1, -1]
        sizes = np.maximum(moments.diagonal(0, -2, -1), rows[..., None])
        pivots = _pivots(moments, COLLINEAR * sizes)
        residual = pivots[..., -1]
        if self.copies is None:
            coarse = (pivots < ILL_CONDITIONED * sizes).any(-1)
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


def _pivots(moments: np.ndarray, negligible: np.ndarray) -> np.ndarray:
    """Each term's residual sum of squares on the terms before it, by Gaussian elimination."""
    if moments.ndim == 3:  # LAPACK is quicker for one family, but refuses collinear terms
        with contextlib.suppress(np.linalg.LinAlgError):
            pivots = np.linalg.cholesky(moments).diagonal(0, -2, -1) ** 2
            if (pivots > negligible).all():
                return pivots
    rest, pivots = np.moveaxis(moments, (-2, -1), (0, 1)).copy(), np.empty(negligible.shape)
    for k in range(len(rest)):
        pivots[..., k] = pivot = rest[k, k]
        row = rest[k, k + 1 :] / np.where(pivot > negligible[..., k], pivot, np.inf)
        rest[k + 1 :, k + 1 :] -= rest[k + 1 :, k, None] * row
    return pivots
