"""The equations of EE and CD on a network, for the shared loop."""

from typing import Any

import numpy as np

from pljax._loop import Progress
from pljax._scalar import in_threads
from pljax.estimators import surrogates
from pljax.estimators.approximation import Equation, Reading
from pljax.estimators.contrastive import ContrastiveEquation
from pljax.estimators.ergm.degeneracy import run_near
from pljax.estimators.ergm.frame import Frame
from pljax.estimators.moments import BATCHES, Moments
from pljax.samplers.ergm import chains
from pljax.samplers.ergm.chains import BLINK, Chain, Runaway

LARGE = 2**20  # proposals in a sweep, from which a fit settles for less precision
REWEIGHTED = 0.7  # in standard errors: steps up to this long reweight the draws


class NetworkLikelihood(Equation):
    """A step is a sweep of two chains at one θ."""

    holds_still = True

    def __init__(
        self, moving: list[Chain], frame: Frame, sweep: int, observed: int, progress: Progress
    ) -> None:
        self.moving, self.frame, self.sweep, self.progress = moving, frame, sweep, progress
        self.observed = observed
        self.fewest_steps = max(self.fewest_steps, BLINK // sweep, 4 * frame.size)
        self.first_round = max(24, self.fewest_steps // 4, 2 * frame.size)
        if sweep > LARGE:
            self.fewest_steps = max(16, 3 * frame.size)
            self.first_round, self.se_precision = 4 * self.fewest_steps // 3 + 1, 0.2
        # The more ties, the more nearly d is linear in θ, and the longer a step can be trusted.
        self.reach = float(np.clip(np.sqrt(frame.weight) / 150, 0.15, 1))
        self.memory = 1.0  # the autocorrelation time of the slowest direction
        self.t_ratio = np.full(len(frame.basis), np.nan)

    def patience(self, vector: np.ndarray) -> int:
        return int(np.ceil(self.memory / (3 if self.sweep > LARGE else 1)))

    def draw(self, vector: np.ndarray, steps: int) -> tuple[np.ndarray, list[np.ndarray]]:
        coefficients = self.frame.coefficients(vector)
        in_threads(lambda chain: chain.balance(coefficients, 8 * self.sweep), self.moving)
        try:
            plan = steps, self.sweep, self.observed, self.progress
            gaps = self.frame.gaps(run_near(self.moving, coefficients, *plan))
        except Runaway:
            gaps = np.full((steps, len(self.moving), len(vector)), np.nan)
        return gaps.mean(1), [gaps]

    def read(self, centre: np.ndarray, offsets: np.ndarray, *records: np.ndarray) -> Reading:
        (latest,), self.t_ratio = records, self.frame.t_ratio(records[0])
        moments, samples = Moments(latest[:, :, None]), latest.reshape(-1, len(centre))
        self.memory = _memory(latest - moments.mean, moments.covariance)
        # Batches that are not much longer than the memory are more alike than they would be.
        moments.noise *= 1 + min(self.memory * BATCHES / len(samples), 4) / 2
        covariance, draws = moments.covariance, 2 * len(samples) / (self.memory + 1 / self.memory)
        if self.sweep > LARGE:
            covariance = _shrunk(covariance, draws)
        surrogate = surrogates.quadratic(moments.mean, covariance)
        is_near = (
            moments.mean @ surrogates.inverse(moments.covariance) @ moments.mean < REWEIGHTED**2
        )
        if is_near and len(samples) / self.memory > 25 * len(centre):
            surrogate = surrogates.log_sum_exp(np.zeros((1, len(samples))), samples[None])
        return Reading(
            surrogate,
            moments.noise,
            moments.is_steady,
            moments.variance_error,
            lambda: surrogates.escape(samples, np.zeros(len(samples))) if is_near else None,
        )


def _shrunk(covariance: np.ndarray, draws: float) -> np.ndarray:
    """Towards a multiple of the pseudo-likelihood's curvature, as far as noise explains the gap.

    That is the identity in a `Frame`. The logarithms of the eigenvalues shrink by James-Stein.
    """
    (values, axes), size = np.linalg.eigh(covariance), len(covariance)
    if size == 1 or values[0] <= 0:
        return covariance
    logs = np.log(values)
    kept = max(0, 1 - (size**2 + size - 2) / draws / (size * logs.var()))
    mean = logs.mean() + (size + 1) / (2 * draws)  # few draws give too small a determinant
    return (axes * np.exp(mean + kept * (logs - logs.mean()))) @ axes.T


def _memory(centred: np.ndarray, covariance: np.ndarray) -> float:
    """(1 + ρ)/(1 − ρ), for the largest correlation ρ between one step and the next."""
    lagged = np.einsum("tcp,tcq->pq", centred[1:], centred[:-1]) / max(centred[1:, :, 0].size, 1)
    found = np.linalg.eigvals(surrogates.inverse(covariance) @ (lagged + lagged.T) / 2).real.max()
    # The largest of several noisy correlations is too large by about this much.
    found -= np.sqrt((len(covariance) - 1) * max(1 - found**2, 0) / centred[:, :, 0].size)
    correlation = np.clip(found, 0, 1 - 1 / len(centred))
    return (1 + correlation) / (1 - correlation)


class NetworkContrast(ContrastiveEquation):
    def __init__(
        self,
        origin: list[Chain],
        frame: Frame,
        sweep: int,
        sweeps: int,
        random: np.random.Generator,
        progress: Progress,
    ) -> None:
        self.origin, self.frame, self.random, self.progress = origin, frame, random, progress
        self.sweeps_per_step, self.length = sweeps, sweeps * sweep
        self.first_round = max(8, 2 * frame.size)
        self.ran_away, self.t_ratio = False, np.full(frame.size, np.nan)

    def read(self, centre: np.ndarray, offsets: np.ndarray, *records: np.ndarray) -> Reading:
        self.t_ratio = self.frame.t_ratio(records[0])
        return super().read(centre, offsets, *records)

    def of_data(self, vector: np.ndarray) -> np.ndarray:
        return np.zeros((1, 1, len(vector)))

    def sweep(self, origin: Any, vector: np.ndarray, steps: int) -> tuple[np.ndarray, Any]:
        plan = self.frame.coefficients(vector), steps, self.length, self.random, self.progress
        found, ends = chains.excursions(origin, *plan)
        return self.frame.gaps(found)[:, :, None], ends

    def draw(self, vector: np.ndarray, steps: int) -> tuple[np.ndarray, list[np.ndarray]]:
        try:
            return super().draw(vector, steps)
        except Runaway:
            self.ran_away = True
            return np.full((steps, len(vector)), np.nan), []

    def sandwich(self, vector: np.ndarray, hessian: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        try:
            return super().sandwich(vector, hessian)
        except Runaway:
            self.ran_away = True
            return hessian, hessian
