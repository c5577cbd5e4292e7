"""CD and EE by an optax optimiser, for networks and penalties, where Newton steps do not serve."""

from typing import Any

import jax
import numpy as np

from pljax._tracing import Array, PyTree, as_floats, jit
from pljax.estimators.approximation import Equation
from pljax.estimators.first_order import parameters, update
from pljax.estimators.problem import Problem
from pljax.estimators.status import Status

BLOCK = 50
HALVINGS = 6


def ascend(
    equation: Equation,
    problem: Problem,
    start: np.ndarray,
    sites: float,
    optimizer: Any,
    budget: int,
) -> tuple[np.ndarray, Status]:
    """Halve the steps whenever the mean gradients of two blocks oppose each other (Pflug 1983).

    They do that only around a stationary point. The estimate is the mean of θ since the last
    halving but one. `problem` supplies the penalty, and a curvature to scale its kinks by.
    """
    vector = as_floats(start)
    state, size = _prepare(problem, vector, optimizer)
    halvings, last, averaged = 0, np.zeros(len(start)), [[]]
    for _ in range(max(1, budget // BLOCK)):
        vectors, gradients, slopes = np.zeros((3, BLOCK, len(start)))
        for i in range(BLOCK):
            vectors[i] = vector
            gradients[i] = equation.draw(vectors[i], 1)[0][0] / sites
            scale = np.float32(0.5**halvings)
            plan = problem, optimizer, state, vector, as_floats(gradients[i]), size, scale
            vector, slopes[i], state = _step(*plan)
        if not np.isfinite(slopes).all():
            return vectors[0], Status.NOT_FINITE
        averaged[-1].append((vectors.mean(0), gradients.mean(0)))
        # Later stages last longer, since smaller steps take longer to forget where they began.
        if slopes.mean(0) @ last <= 0 and len(averaged[-1]) > 1 + halvings:
            halvings, averaged = halvings + 1, [averaged[-1], []]
        last = slopes.mean(0)
        if halvings > HALVINGS:
            break
    vector, gradient = np.mean([block for stage in averaged for block in stage], axis=0)
    if problem.penalty.norms:
        vector = np.asarray(_finish(problem, as_floats(vector), as_floats(gradient), size), float)
    return vector, Status.CONVERGED if halvings > HALVINGS else Status.NO_EQUILIBRIUM


def _with_penalty(problem: Problem, vector: Array, gradient: Array) -> Array:
    return gradient + jax.grad(
        lambda v: 1.0 * problem.penalty.smooth(problem.coordinates.theta(v))
    )(vector)


@jit
def _prepare(problem: Problem, vector: Array, optimizer: Any) -> tuple[PyTree, Array]:
    size = problem.safe_step(vector) if problem.penalty.norms else None
    return optimizer.init(parameters(problem, vector)), size


@jit
def _step(
    problem: Problem,
    optimizer: Any,
    state: PyTree,
    vector: Array,
    gradient: Array,
    size: Array,
    scale: Array,
) -> tuple[Array, Array, PyTree]:
    slope = problem.slope(vector, _with_penalty(problem, vector, gradient), size)
    move, state = update(problem, optimizer, state, vector, slope)
    return vector + scale * move, slope, state


@jit
def _finish(problem: Problem, vector: Array, gradient: Array, size: Array) -> Array:
    return problem.descend(vector, _with_penalty(problem, vector, gradient), size)
