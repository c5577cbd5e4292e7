"""The stochastic-approximation loop behind CD and EE, and its test for convergence.

The loop solves mean d(θ) = 0, where d is a chain's statistics minus the data's. It works in
rounds. While a Newton step on d is longer than a standard error it takes the step, and the
rounds so far are burn-in. After that it averages θ over the rounds, nudging each against the
mean of d so far, until the Monte Carlo error is a small part of the standard error. An equation may
instead have θ held still for that part, and the estimate is then one step from a single long run.
"""

import abc
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pljax.estimators import surrogates
from pljax.estimators.status import Status
from pljax.estimators.surrogates import Surrogate

FIRST_ROUND = 4
TRUST = 0.25  # the most that one step changes the sites' conditional logits, as a root mean square
REACH = 1.0  # in standard errors: how far from the estimate a round may be and still count
SE_PRECISION = 0.035
T_RATIO_LIMIT = 0.1


class Reading(NamedTuple):
    """What the averaged rounds say, about their mean θ and in free coordinates."""

    surrogate: Surrogate
    noise: np.ndarray  # the Monte Carlo covariance of mean d
    is_steady: Callable[[], bool]
    variance_error: Callable[[np.ndarray], np.ndarray]  # see Moments
    escape: Callable[[], np.ndarray | None]  # see surrogates


class Equation(abc.ABC):
    """The d of one estimator, model and data set."""

    sweeps_per_step = 1
    fewest_steps = 48  # to be averaged, however good fewer look
    first_round = FIRST_ROUND
    reach = REACH
    se_precision = SE_PRECISION
    holds_still = False  # for chains so slow that they would lag behind the nudges

    @abc.abstractmethod
    def draw(self, vector: np.ndarray, steps: int) -> tuple[np.ndarray, list[np.ndarray]]:
        """Run at one θ. Returns d at each step, and arrays with a row a step for `read`."""

    @abc.abstractmethod
    def read(self, centre: np.ndarray, offsets: np.ndarray, *records: np.ndarray) -> Reading: ...

    def patience(self, vector: np.ndarray) -> int:
        """The steps within which the chains try every kind of move."""
        return 1

    def sandwich(self, vector: np.ndarray, hessian: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slope of d in θ, and the covariance of d over data sets."""
        return hessian, hessian


class Outcome(NamedTuple):
    vector: np.ndarray
    status: Status
    suspect: np.ndarray  # the direction that the status is about
    covariance: np.ndarray
    error: np.ndarray  # the Monte Carlo covariance of the estimate
    t_ratio: np.ndarray
    thetas: np.ndarray  # at each step
    differences: np.ndarray
    burn_in: int


def approximate(
    equation: Equation, start: np.ndarray, metric: np.ndarray, tolerance: float, budget: int
) -> Outcome:
    """`metric` measures steps against `TRUST`; `tolerance` is the Monte Carlo error to reach."""
    size, vector, steps = len(start), start, equation.first_round
    thetas, differences = np.empty((0, size)), np.empty((0, size))
    kept: list[np.ndarray] = []
    last_move, gain = np.zeros(size), 1.0
    unknown = np.full((size, size), np.nan)
    while True:
        steps = max(1, min(steps, budget - len(thetas)))
        latest, records = equation.draw(vector, steps)
        thetas = np.concatenate([thetas, np.tile(vector, (steps, 1))])
        differences = np.concatenate([differences, latest])
        if not np.isfinite(latest).all():
            blank = unknown[0]
            return Outcome(
                vector, Status.NOT_FINITE, blank, unknown, unknown, blank, thetas, differences, 0
            )
        kept = (
            [np.concatenate(pair) for pair in zip(kept, records, strict=True)] if kept else records
        )

        held, patience = len(kept[0]), equation.patience(vector)
        count = held - min(held // 4, max(8, held // 16, 2 * patience))
        centre = thetas[-count:].mean(0)
        reading = equation.read(centre, thetas[-count:] - centre, *(r[-count:] for r in kept))
        # The metric stands in for the curvature where the chains did not move at all.
        surrogate = surrogates.plus(
            reading.surrogate, surrogates.quadratic(0 * centre, metric), 1e-6
        )
        step = surrogates.minimise(surrogate, size)
        (height, gradient, spread), (depth, *_) = surrogate(0 * step), surrogate(step)
        distance = np.sqrt(max(2 * (height - depth), 0) / size)
        t_ratio = np.abs(gradient) / np.sqrt(np.maximum(np.diagonal(spread), 1e-300))
        shrink = min(1, TRUST / np.sqrt(max(step @ metric @ step, 1e-300)))
        near = distance <= equation.reach and shrink == 1

        is_last = len(thetas) >= budget
        shortfall = max(equation.fewest_steps, 12 * patience) / count
        if is_last or (near and shortfall <= 1):
            verdict = _judge(equation, reading, centre, step, metric, tolerance)
            status, suspect, covariance, error, needed = verdict
            is_rough = needed > 1 or (t_ratio.max() >= T_RATIO_LIMIT and not equation.holds_still)
            if shortfall > 1 or (status == Status.CONVERGED and is_rough):
                status = Status.OUT_OF_SWEEPS
            shortfall = max(shortfall, needed)
            if not near:
                status = Status.NO_EQUILIBRIUM
            if is_last or status not in (Status.OUT_OF_SWEEPS, Status.NO_EQUILIBRIUM):
                estimate, burn_in = centre + shrink * step, len(thetas) - count
                history = thetas, differences, burn_in
                return Outcome(estimate, status, suspect, covariance, error, t_ratio, *history)
            if status == Status.NO_EQUILIBRIUM and shortfall <= 1:
                kept, shortfall = [record[held // 2 :] for record in kept], 2

        if near:
            steps = int(np.ceil(count * np.clip(1.05 * shortfall - 1, 0.12, 1.5)))
            if equation.holds_still:
                continue
            # Overshoot, so that the mean of θ lands on the estimate and the mean of d on zero.
            lead = step * count / steps
            while surrogate(step + lead)[0] - depth > size * REACH**2 / 2:
                lead = lead / 2
            vector = centre + step + lead
        else:
            # Short rounds see only the fast part of the variance, so their steps can overshoot.
            reverses = step @ metric @ last_move < 0
            gain = max(gain / 2, 0.25) if reverses else min(gain * 1.5, 1.0)
            last_move = step * min(shrink, gain)
            vector, kept = centre + last_move, []
            growth = 2 if equation.holds_still and distance <= REACH else 1.25
            steps = held if shrink < 1 and not reverses else int(np.ceil(held * growth))


def _judge(
    equation: Equation,
    reading: Reading,
    centre: np.ndarray,
    step: np.ndarray,
    metric: np.ndarray,
    tolerance: float,
) -> tuple[Status, np.ndarray, np.ndarray, np.ndarray, float]:
    """Status, suspect, covariance, error, and how many times as long the run must be."""
    hessian = reading.surrogate(step)[2]
    if (flat := surrogates.flat_direction(hessian)) is not None:
        unknown = np.full_like(hessian, np.nan)
        inert = surrogates.flat_direction(metric) is not None
        return Status.UNIDENTIFIED if inert else Status.NO_MAXIMUM, flat, unknown, unknown, 0
    slope, spread = equation.sandwich(centre + step, hessian)
    inverse = surrogates.inverse(slope)
    covariance, error = inverse @ spread @ inverse, inverse @ reading.noise @ inverse
    variance = np.abs(np.diagonal(covariance))
    excess = np.diagonal(error) / variance / tolerance**2
    suspect = np.eye(len(step))[excess.argmax()]
    if excess.max() <= 1 and (direction := reading.escape()) is not None:
        return Status.NO_MAXIMUM, direction, covariance, error, 0
    if not reading.is_steady():
        return Status.NO_EQUILIBRIUM, suspect, covariance, error, excess.max()
    se_error = reading.variance_error(inverse) / (2 * variance)
    needed = max(excess.max(), (se_error.max() / max(equation.se_precision, tolerance / 3)) ** 2)
    return Status.CONVERGED, suspect, covariance, error, needed
