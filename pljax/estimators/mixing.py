"""The mix of several unbiased scores that has the least sandwich variance. On the host."""

import numpy as np

from pljax.estimators import surrogates
from pljax.estimators.flips import Moments

USUAL_PAIR_WEIGHT = 0.7  # a half is best as the coupling goes to zero, and about one near order
# The gain in relative variance that a unit step from the usual weights must bring.
CAUTION = {"feature": 1.0, "pairs": 0.1}
WORTHLESS = 0.25  # the relative error at which an estimated variance says next to nothing
MOST_DOUBT = 0.75
STEPS = np.outer([1, -1], 0.6 ** np.arange(10)).ravel()  # tried along each axis of the search


class Mixer:
    """A mix has a weight for the plain score, for each feature's, and lastly for the pairs'.

    One small network gives only a rough variance, and a search would seek out its errors. So
    variances count with their own standard error added, and where that is large the mix falls
    back towards the usual one, and its covariance towards the plain score's.
    """

    def __init__(self, moments: Moments, counts: np.ndarray) -> None:
        """`counts` are how many times each probe occurs in the data."""
        self.slopes, parts, totals = moments
        self.axes = np.eye(len(parts))
        self.plain = self.axes[0]
        self.spread = np.einsum("ksap,lsaq->kplq", parts, totals, optimize=True)
        inverse = surrogates.inverse(self.slopes[0])
        each = np.einsum("ksap,lsap->pskl", parts @ inverse, totals @ inverse)
        each = each.reshape(*each.shape[:2], -1)
        self.sums = each.sum(1)
        gaps = each - self.sums[:, None] * (counts / counts.sum())[:, None]
        self.noise = gaps.mT @ (gaps / counts[:, None])

    def covariances(self, mixes: np.ndarray) -> np.ndarray:
        """For each row of `mixes`; infinite where the estimate makes no sense."""
        unit = np.sqrt(np.abs(np.diagonal(self.slopes[0])))
        units = np.outer(unit, unit) + np.finfo(float).tiny
        curvatures, axes = np.linalg.eigh(np.einsum("mk,kpq->mpq", mixes, self.slopes) / units)
        inverse = (axes / np.maximum(curvatures, 1e-12)[:, None]) @ axes.mT / units
        found = inverse @ np.einsum("mk,kplq,ml->mpq", mixes, self.spread, mixes) @ inverse
        is_sound = (curvatures[:, 0] > 0) & (np.diagonal(found, 0, 1, 2).min(1) > 0)
        return np.where(is_sound[:, None, None], (found + found.mT) / 2, np.inf)

    def _errors(self, mixes: np.ndarray) -> np.ndarray:
        """The relative standard error of each parameter's variance, for each mix."""
        squares = (mixes[:, :, None] * mixes[:, None]).reshape(len(mixes), -1)
        noise = np.abs((squares @ self.noise * squares).sum(-1))
        return (np.sqrt(noise) / np.maximum(self.sums @ squares.T, 1e-150)).T

    def _bounds(self, mixes: np.ndarray) -> np.ndarray:
        return np.diagonal(self.covariances(mixes), 0, 1, 2) * (1 + self._errors(mixes))

    def best(self, couplings: int, blocks: bool) -> tuple[np.ndarray, np.ndarray]:
        """The mix and its covariance. The first `couplings` parameters weigh as all others do."""
        (base,), size = self._bounds(self.plain[None]), len(self.axes)
        is_coupling = np.arange(len(base)) < couplings
        importance = 1 / np.where(is_coupling, couplings, len(base) - couplings)
        importance /= importance.sum()
        mix = usual = self.plain + USUAL_PAIR_WEIGHT * blocks * self.axes[-1]
        caution = np.where(self.axes[-1], CAUTION["pairs"], CAUTION["feature"])
        moves = np.r_[[0 * mix], np.kron(self.axes[1 : size - (not blocks)], STEPS[:, None])]
        for _ in range(10 * size if np.isfinite(base).all() else 0):
            tried = mix + moves
            scores = self._bounds(tried) / base @ importance + (tried - usual) ** 2 @ caution
            if not scores[0] > scores.min() + 1e-4:
                break
            mix = tried[scores.argmin()]
        doubt = min(float(self._errors(mix[None])[0] @ importance / WORTHLESS) ** 2, MOST_DOUBT)
        mix = mix + doubt * (usual - mix)
        own, plain = self.covariances(np.array([mix, self.plain]))
        if (
            not np.isfinite(own + plain).all()
            or np.diagonal(own) / np.diagonal(plain) @ importance > 1
        ):
            return self.plain, plain
        return mix, own + doubt * (plain - own)
