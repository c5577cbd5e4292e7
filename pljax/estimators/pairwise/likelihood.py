"""The exact likelihood of a small discrete model, by Newton's method on the host.

Its Hessian is the covariance of the statistics, which one pass over the states gives, whereas the
general solver needs a pass for each parameter.
"""

from typing import Any

import jax
import numpy as np

from pljax._loop import Progress
from pljax._tracing import is_traced
from pljax.estimators.coordinates import Layout
from pljax.estimators.enumeration import count_states
from pljax.estimators.fit import Fit
from pljax.estimators.status import Status
from pljax.models.observations import Observations

MAX_PARAMETERS = 2048
MAX_WORK = 2**38  # states × parameters²
MAX_STEPS = 100
BATCH = 2**21  # statistics held at once
FLAT = 1e-12  # a variance that only a model on its way to the edge of its family has
LONGEST_STEP = 4.0


def exact_mle(model: Any, data: Observations) -> Fit | None:
    """For complete data outside `jit`; None for what only the general solvers take."""
    if (
        not model.is_pairwise
        or is_traced(model, data, jax.device_put(0))
        or data.seen() is not None
    ):
        return None
    free = Layout(model.to_free(model.start()))
    if free.size > MAX_PARAMETERS or count_states(model) * free.size**2 > MAX_WORK:
        raise ValueError(
            f"{free.size:,} parameters on {count_states(model):,} states are too many for the "
            "exact likelihood; use mple"
        )
    base, size = len(model.support.values), model.num_variables
    powers, numbers = base ** np.arange(size), np.arange(int(count_states(model)))
    features = model.expand(model.support.points) @ model.contrasts
    first, second = np.triu_indices(size, 1)

    def statistics(numbers: np.ndarray) -> np.ndarray:
        """(parameters, states), in the order of the free coordinates."""
        own = features[numbers // powers[:, None] % base].swapaxes(1, 2)
        pairs = (own / 2**0.5)[first, :, None] * own[second, None]
        return np.concatenate([part.reshape(-1, len(numbers)) for part in (pairs, own)])

    batches = np.array_split(numbers, -(-len(numbers) * free.size // BATCH))
    seen = sum(i * (data.x == value) for i, value in enumerate(model.support.values)) @ powers
    counts = np.bincount(seen, data.count * np.ones(data.rows), len(numbers))
    target = sum(statistics(b) @ counts[b] for b in batches) / counts.sum()

    def derivatives(vector: np.ndarray) -> tuple[Any, Any, Any]:
        peak, total, mean, squares = -np.inf, 0.0, 0.0, 0.0
        for batch in batches:
            gaps = statistics(batch) - np.reshape(target, (-1, 1))
            logits = vector @ gaps
            fade = np.exp(peak - (peak := max(peak, logits.max())))
            roots = np.exp((logits - peak) / 2)
            gaps *= roots
            total, mean = fade * total + roots @ roots, fade * mean + gaps @ roots
            squares = fade * squares + gaps @ gaps.T
        return peak + np.log(total), mean / total, (squares - np.outer(mean, mean) / total) / total

    with Progress("mle", "steps") as progress:
        vector, status, step, inverse = _newton(derivatives, np.zeros(free.size), progress)
    theta = model.from_free(free.unravel(vector))
    layout = Layout(theta)
    jacobian = np.transpose(
        [layout.ravel(model.from_free(free.unravel(v))) for v in np.eye(free.size)]
    )
    covariance, culprit = (
        jacobian @ inverse @ jacobian.T / counts.sum(),
        abs(jacobian @ step).argmax(),
    )
    return Fit(model, theta, np.int32(status), "mle", data, covariance, np.int32(culprit))


def _newton(derivatives: Any, vector: np.ndarray, progress: Progress) -> tuple[Any, ...]:
    """The minimum, its status, the last step and the inverse Hessian."""
    (value, gradient, hessian), steps = derivatives(vector), 0
    while True:
        sizes, axes = np.linalg.eigh(hessian)
        inverse = axes / np.maximum(sizes, FLAT) @ axes.T
        step = -inverse @ gradient
        if sizes[0] < FLAT:
            return vector, Status.NO_MAXIMUM, axes[:, 0], inverse
        if abs(step).max() < 1e-7 + 1e-15 / sizes[0]:
            return vector + step, Status.CONVERGED, step, inverse
        if (steps := steps + 1) > MAX_STEPS:
            return vector, Status.ILL_CONDITIONED, step, inverse
        step *= min(1, LONGEST_STEP / abs(step).max())
        while (trial := derivatives(vector + step))[0] > value + 1e-12:
            step /= 2
        vector, (value, gradient, hessian) = vector + step, trial
        progress.advance(1, 0)
