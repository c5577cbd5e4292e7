"""The variogram of data with missing cells, by EM.

Variances from different sets of rows need not make up a valid variogram, and strongly dependent
data seldom do. But given the rest of its row, the log of a missing value is Gaussian.
"""

from collections.abc import Iterator

import numpy as np

from pljax.models.extremes.margins import pooled_variogram, require_overlap
from pljax.models.extremes.matrices import covariance_to_variogram, variogram_to_precision

MAX_ROUNDS = 100
TOLERANCE = 1e-3  # of the relative change in each entry of the variogram
RIDGE = 0.1  # which keeps Θ finite with few rows, and fades with more
AT_ONCE = 2**20  # entries of conditional covariances


def with_gaps_filled(pareto: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variogram, and the log data with a seeded draw in each missing cell."""
    above, missing, logs = pareto > 1, np.isnan(pareto), np.log(pareto)
    require_overlap((~missing).T.astype(float) @ ~missing)
    logs = np.where(missing, 0, logs - np.nanmean(logs, 1, keepdims=True))
    weights, size = (above / above.sum(0)).mean(1), pareto.shape[1]
    variogram, noise = pooled_variogram(logs, above), np.zeros(logs.shape)
    for _ in range(MAX_ROUNDS):
        nearest = (variogram + np.diag(np.full(size, np.inf))).min(1)
        ridge = RIDGE * size / len(logs) * np.maximum(nearest, 1e-6 * variogram.max())
        precision = variogram_to_precision(variogram + covariance_to_variogram(np.diag(ridge)))
        slopes = (logs - weights @ logs) @ precision + 1 / size
        spread, random = np.zeros(size**2), np.random.default_rng(0)
        for rows, columns in _alike(missing):
            pairs = columns[:, :, None] * size + columns[:, None]
            covariances = np.linalg.inv(precision.take(pairs))
            logs[rows, columns] -= (covariances @ slopes[rows, columns, None])[..., 0]
            spread += np.bincount(
                pairs.ravel(), (weights[rows, None] * covariances).ravel(), size**2
            )
            draws = np.linalg.cholesky(covariances) @ random.normal(size=(*columns.shape, 1))
            noise[rows, columns] = draws[..., 0]
        last, unseen = variogram, covariance_to_variogram(spread.reshape(size, size))
        variogram = pooled_variogram(logs, above) + unseen
        if (np.abs(variogram - last) <= TOLERANCE * variogram).all():
            break
    return variogram, logs + noise


def _alike(missing: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Rows (n, 1) that lack equally many cells, and those cells' columns (n, count)."""
    counts = missing.sum(1)
    for count in np.unique(counts[counts > 0]):
        rows = np.flatnonzero(counts == count)
        for part in np.array_split(rows, min(len(rows), 1 + len(rows) * count**2 // AT_ONCE)):
            yield part[:, None], np.nonzero(missing[part])[1].reshape(len(part), count)
