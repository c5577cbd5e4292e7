"""Newton's method, which can tell a minimum from a ridge and from a slope with no end."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pljax._loop import Body, Progress, iterate
from pljax._tracing import Array
from pljax.estimators.problem import RUNNING, Problem, Solution, first_that_holds
from pljax.estimators.status import Status
from pljax.models.base import WORKING_SET

FLAT_STEPS = 15  # with a singular Hessian, before it is taken as final
LONGEST_STEP = 8.0  # in units of the largest curvature seen, which is about that of a logit


class _State(NamedTuple):
    solution: Solution
    scale: Array  # the root of each coordinate's largest curvature so far
    steps: Array
    flat_steps: Array


def newton(problem: Problem, start: Array, max_steps: Array, progress: Progress) -> Solution:
    if problem.loss.cost <= WORKING_SET // 64:  # a step takes no time, so one call can do them all
        progress.chunk = FLAT_STEPS
    zeros = np.zeros(start.shape, start.dtype)
    state = _State(Solution(start, np.int32(RUNNING), zeros), zeros, np.int32(0), np.int32(0))
    return iterate(_body, state, problem, max_steps, progress=progress).solution


def _body(problem: Problem, max_steps: Array) -> Body:
    def step(state: _State) -> _State:
        vector = state.solution.vector
        eps = float(jnp.finfo(vector.dtype).eps)
        flat_below, tolerance = eps**0.75, eps**0.5
        value, gradient, hessian = problem.derivatives(vector)
        scale = jnp.maximum(state.scale, jnp.sqrt(jnp.abs(jnp.diagonal(hessian))))
        unit = jnp.where(scale > 0, scale, 1)
        curvatures, axes = jnp.linalg.eigh(hessian / unit / unit[:, None])
        along = (axes * (gradient / unit)[:, None]).sum(0)
        scaled = -(axes * (along / jnp.maximum(jnp.abs(curvatures), flat_below))).sum(1)
        length = jnp.linalg.norm(scaled)
        direction = scaled / unit * jnp.minimum(1, LONGEST_STEP / length)

        def too_long(size: Array) -> Array:
            allowed = (
                value + 1e-4 * size * (gradient * direction).sum() + 16 * eps * (1 + abs(value))
            )
            return ~(problem.smooth(vector + size * direction) <= allowed) & (size > eps)

        size = jax.lax.while_loop(too_long, lambda size: size / 2, jnp.ones((), vector.dtype))
        # Rounding in the gradient sets a floor under the step, the higher the flatter it is.
        small = length < jnp.maximum(tolerance, jnp.minimum(eps / abs(curvatures[0]), 1e-3))
        flat_steps = jnp.where(abs(curvatures[0]) < flat_below, state.flat_steps + 1, 0)
        finite = jnp.isfinite(value + gradient.sum() + hessian.sum())
        verdicts = {
            Status.NOT_FINITE: ~finite,
            Status.UNIDENTIFIED: (flat_steps >= FLAT_STEPS) & (length < 5e-3),
            Status.NO_MAXIMUM: flat_steps >= FLAT_STEPS,
            Status.CONVERGED: small & (curvatures[0] >= flat_below),
            Status.STALLED: (flat_steps == 0) & (small | (size <= eps)),
            Status.OUT_OF_STEPS: state.steps + 1 >= max_steps,
        }
        status = first_that_holds(verdicts)
        suspect = jnp.where(status == Status.NO_MAXIMUM, scaled, axes[:, 0])
        moved = jnp.where(finite, vector + size * direction, vector)
        return _State(Solution(moved, status, suspect), scale, state.steps + 1, flat_steps)

    return lambda state: state.solution.status == RUNNING, step
