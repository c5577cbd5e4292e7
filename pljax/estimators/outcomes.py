"""From the outcome of the stochastic-approximation loop to a fit."""

import numpy as np

from pljax._tracing import to_host
from pljax.estimators.approximation import Outcome
from pljax.estimators.coordinates import Coordinates
from pljax.estimators.fit import Fit, Trace
from pljax.estimators.solving import in_order
from pljax.estimators.status import Status
from pljax.models.observations import Observations

AGREEMENT = 0.5  # in standard errors, or five Monte Carlo tolerances
TRACE_ROWS = 4096


def as_fit(
    outcome: Outcome,
    method: str,
    coordinates: Coordinates,
    data: Observations,
    sweeps_per_step: int = 1,
) -> Fit:
    model, layout = coordinates.model, coordinates.full
    lift = np.asarray(coordinates.jacobian(outcome.vector), float)
    thetas = layout.ravel(coordinates.theta(outcome.vector))
    thetas = thetas + (outcome.thetas - outcome.vector) @ lift.T
    return Fit(
        model,
        in_order(model, to_host(coordinates.theta(outcome.vector))),
        np.int32(outcome.status),
        method,
        data,
        lift @ outcome.covariance @ lift.T,
        np.int32(np.abs(lift @ outcome.suspect).argmax()),
        mc_error=layout.unravel(np.sqrt(np.abs(np.diagonal(lift @ outcome.error @ lift.T)))),
        t_ratio=layout.unravel(np.abs(lift) @ outcome.t_ratio),
        trace=trace_of(thetas, outcome.differences @ lift.T, outcome.burn_in, sweeps_per_step),
    )


def trace_of(thetas: np.ndarray, gaps: np.ndarray, burn_in: int, sweeps_per_step: int) -> Trace:
    rows = np.unique(np.linspace(0, len(thetas) - 1, TRACE_ROWS).astype(int))
    sweeps = (rows + 1) * sweeps_per_step
    return Trace(sweeps, thetas[rows], gaps[rows], np.int64(burn_in * sweeps_per_step))


def confronted(outcome: Outcome, reference: Outcome, tolerance: float) -> Outcome:
    """A chain that is stuck looks converged from inside, so only another run can vouch for it."""
    if outcome.status != Status.CONVERGED:
        return outcome
    if reference.status != Status.CONVERGED:
        return outcome._replace(status=reference.status, suspect=reference.suspect)
    gaps = np.abs(outcome.vector - reference.vector) / np.sqrt(np.diagonal(reference.covariance))
    if gaps.max() <= max(AGREEMENT, 5 * tolerance):
        return outcome._replace(covariance=reference.covariance)
    return outcome._replace(status=Status.CONTRADICTED, suspect=gaps)
