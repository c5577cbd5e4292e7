"""Means and covariances of a chain's statistics, with their Monte Carlo errors. On the host."""

import numpy as np

BATCHES = 24
POOLED_BATCHES = 6
POOLING_LIMIT = 0.06  # the correlation of adjacent parts up to which farther ones count as none
DRIFT_LIMIT = 3.5  # in Monte Carlo standard errors
CHAIN_LIMIT = 0.2  # the share of the variance that may lie between chains


class Moments:
    """Of the sum over parts of `samples`, an array (steps, chains, parts, statistics).

    Parts are slabs of a lattice, or rows of data. Where only adjacent parts are correlated, the
    covariance of the others is known to be zero, and leaving out its noisy estimate makes one
    sweep of a large lattice worth many. `offsets` are the steps' θ minus its mean; their
    linear effect is taken out. `local` says whether only adjacent parts are correlated; None
    leaves it to the samples.
    """

    def __init__(
        self, samples: np.ndarray, offsets: np.ndarray | None = None, local: bool | None = None
    ) -> None:
        self.steps, self.chains, parts, _ = samples.shape
        means = samples.mean((0, 1))
        self.mean = means.sum(0)
        centred = samples - means
        if local is None:
            local = parts >= 8 and _adjacent_correlation(centred) < POOLING_LIMIT
        self.pooled = parts >= 8 and local
        self.centred = centred if self.pooled else centred.sum(2, keepdims=True)
        if offsets is not None and offsets.any():
            response = offsets @ _covariance(self.centred) / self.centred.shape[2]
            self.centred = self.centred - response[:, None, None]
        self.covariance = _covariance(self.centred)
        batches = self._batch_means(self.centred, POOLED_BATCHES if self.pooled else BATCHES)
        self.noise = _covariance(batches) / (len(batches) * self.chains)  # of the mean

    def _batch_means(self, values: np.ndarray, wanted: int) -> np.ndarray:
        count = min(self.steps, -(-wanted // self.chains))
        length = self.steps // count
        return values[-count * length :].reshape(count, length, *values.shape[1:]).mean(1)

    def is_steady(self) -> bool:
        """Whether early and late agree, and odd and even chains, which started apart."""
        if self.steps < 2:
            return False
        totals, variance = self.centred.sum(2), np.abs(np.diagonal(self.noise))
        gaps = [totals[: self.steps // 2].mean((0, 1)) - totals[self.steps // 2 :].mean((0, 1))]
        if self.chains > 1:
            gaps.append(totals[:, ::2].mean((0, 1)) - totals[:, 1::2].mean((0, 1)))
            if np.any(totals.mean(0).var(0) > CHAIN_LIMIT * totals.var((0, 1))):
                return False
        return bool(np.all(np.abs(gaps) <= DRIFT_LIMIT * 2 * np.sqrt(variance) + 1e-9))

    def variance_error(self, directions: np.ndarray) -> np.ndarray:
        """The standard error of the estimated variance along each column of `directions`."""
        y = self.centred @ directions
        squares = (y**2).sum(2) + 2 * (y[:, :, 1:] * y[:, :, :-1]).sum(2)
        batches = self._batch_means(squares, BATCHES).reshape(-1, y.shape[-1])
        return batches.std(0) / np.sqrt(max(len(batches) - 1, 1))


def _adjacent_correlation(centred: np.ndarray) -> float:
    variance = np.einsum("tcbp,tcbp->p", centred, centred)
    adjacent = np.einsum("tcbp,tcbp->p", centred[:, :, 1:], centred[:, :, :-1])
    return np.max(np.abs(adjacent) / np.maximum(variance, 1e-300))


def _covariance(centred: np.ndarray) -> np.ndarray:
    steps, chains, _, size = centred.shape
    flat = centred.reshape(-1, size)
    adjacent = centred[:, :, 1:].reshape(-1, size).T @ centred[:, :, :-1].reshape(-1, size)
    return (flat.T @ flat + adjacent + adjacent.T) / max(steps * chains - 1, 1)
