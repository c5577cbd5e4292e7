"""Solvers that need only gradients: accelerated proximal descent, and any optax optimiser."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pljax._loop import Body, Progress, iterate
from pljax._tracing import Array, PyTree, jit
from pljax.estimators.problem import RUNNING, Problem, Solution, first_that_holds
from pljax.estimators.status import Status
from pljax.models.support import pick
from pljax.samplers.random import Stream, Use

REVIEW_PERIOD = 25
SMALLEST_SCALE = 1e-6


class Limits(NamedTuple):
    tolerance: Array  # on the largest entry of the gradient
    max_steps: Array

    def status(self, value: Array, slope: Array, steps: Array, stalled: Array) -> Array:
        return first_that_holds(
            {
                Status.NOT_FINITE: ~jnp.isfinite(value + slope),
                Status.CONVERGED: slope <= self.tolerance,
                Status.STALLED: stalled,
                Status.OUT_OF_STEPS: steps >= self.max_steps,
            }
        )


class _Proximal(NamedTuple):
    vector: Array
    ahead: Array
    size: Array
    run: Array  # steps since the momentum was last reset
    steps: Array
    status: Array


def proximal(problem: Problem, start: Array, limits: Limits, progress: Progress) -> Solution:
    """FISTA with backtracking and restarts (Beck and Teboulle 2009; O'Donoghue and Candès 2015)."""
    zero = np.int32(0)
    state = _Proximal(start, start, np.ones((), start.dtype), zero, zero, np.int32(RUNNING))
    state = iterate(_proximal_body, state, problem, limits, progress=progress)
    return Solution(state.vector, state.status, np.zeros(start.shape, start.dtype))


def _proximal_body(problem: Problem, limits: Limits) -> Body:
    def step(state: _Proximal) -> _Proximal:
        ahead = state.ahead
        eps = float(jnp.finfo(ahead.dtype).eps)
        value, gradient = jax.value_and_grad(problem.smooth)(ahead)

        def too_long(size: Array) -> Array:
            # Judged by gradients, which keep their precision after values have lost theirs.
            move = problem.descend(ahead, gradient, size) - ahead
            change = jax.grad(problem.smooth)(ahead + move) - gradient
            return ~(size * (change * move).sum() <= (move**2).sum()) & (size > eps**2)

        size = jax.lax.while_loop(
            too_long, lambda size: size / 2, jnp.minimum(1.1 * state.size, 1e4)
        )
        vector = problem.descend(ahead, gradient, size)
        run = jnp.where(((ahead - vector) * (vector - state.vector)).sum() > 0, 0, state.run + 1)
        momentum = (run / (run + 3)).astype(vector.dtype)
        slope = jnp.abs(problem.slope(ahead, gradient, size)).max()
        status = limits.status(value, slope, state.steps + 1, size <= eps**2)
        ahead = vector + momentum * (vector - state.vector)
        return _Proximal(vector, ahead, size, run, state.steps + 1, status)

    return lambda state: state.status == RUNNING, step


class Minibatches(NamedTuple):
    rows: int
    size: int
    stream: Stream

    def at(self, step: Array) -> Array:
        stream = self.stream._replace(step=step.astype(jnp.uint32))
        return pick(stream.uniforms(Use.SITES, (self.size,))[0], self.rows)


class _Review(NamedTuple):
    """The last look at all the data."""

    vector: Array
    gradient: Array
    best: Array  # value and slope
    scale: Array  # of the optimiser's updates
    status: Array


class _Driven(NamedTuple):
    vector: Array
    optimizer: PyTree
    review: _Review
    steps: Array


def drive(
    problem: Problem,
    start: Array,
    optimizer: Any,
    batches: Minibatches | None,
    limits: Limits,
    progress: Progress,
) -> Solution:
    """Follow an optax optimiser, halving its steps whenever it stops making progress.

    Minibatch gradients are corrected by a recent full one (SVRG; Johnson and Zhang 2013), so that
    their noise dies out. Across kinks the optimiser is given `Problem.slope`, which has the right
    zeros whatever it does with them, and a last proximal step makes the zeros exact.
    """
    state, size = _prepare(problem, start, optimizer)
    plan = problem, optimizer, batches, size, limits
    review = iterate(_driven_body, state, *plan, progress=progress).review
    vector = _finish(problem, review, size) if problem.penalty.norms else review.vector
    return Solution(vector, review.status, np.zeros(start.shape, start.dtype))


@jit
def _prepare(problem: Problem, start: Array, optimizer: Any) -> tuple[_Driven, Array]:
    best, one = jnp.full(2, jnp.inf, start.dtype), jnp.ones((), start.dtype)
    review = _Review(start, jax.grad(problem.smooth)(start), best, one, jnp.int32(RUNNING))
    size = problem.safe_step(start) if problem.penalty.norms else one
    return _Driven(start, optimizer.init(parameters(problem, start)), review, jnp.int32(0)), size


@jit
def _finish(problem: Problem, review: _Review, size: Array) -> Array:
    return problem.descend(review.vector, review.gradient, size)


def parameters(problem: Problem, vector: Array) -> PyTree:
    """The vector in θ's shape, which layer-wise optimisers and masks need."""
    layout = problem.coordinates.free
    return jax.tree.unflatten(layout.treedef, layout.split(vector))


def update(
    problem: Problem, optimizer: Any, state: PyTree, vector: Array, slope: Array, **extra: Any
) -> tuple[Array, PyTree]:
    import optax

    slopes, current = parameters(problem, slope), parameters(problem, vector)
    extra = extra and extra | {"grad": slopes}
    updates, state = optax.with_extra_args_support(optimizer).update(
        slopes, state, current, **extra
    )
    return problem.coordinates.free.ravel(updates).astype(vector.dtype), state


def _driven_body(
    problem: Problem, optimizer: Any, batches: Minibatches | None, size: Array, limits: Limits
) -> Body:
    period = REVIEW_PERIOD if batches is None else max(REVIEW_PERIOD, batches.rows // batches.size)

    def total(tree: PyTree) -> Array:
        vector = problem.coordinates.free.ravel(tree)
        return problem.smooth(vector) + problem.kinked(vector)

    def reviewed(state: _Driven) -> _Driven:
        value, gradient = jax.value_and_grad(problem.smooth)(state.vector)
        slope = jnp.abs(problem.slope(state.vector, gradient, size)).max()
        now, best = jnp.stack([value + problem.kinked(state.vector), slope]), state.review.best
        scale = jnp.where(jnp.any(now < best), state.review.scale, state.review.scale / 2)
        status = limits.status(value, slope, state.steps, scale < SMALLEST_SCALE)
        review = _Review(state.vector, gradient, jnp.minimum(now, best), scale, status)
        return state._replace(review=review)

    def step(state: _Driven) -> _Driven:
        vector, review = state.vector, state.review
        rows = None if batches is None else batches.at(state.steps)
        value, gradient = jax.value_and_grad(problem.smooth)(vector, rows)
        if batches is not None:
            gradient += review.gradient - jax.grad(problem.smooth)(review.vector, rows)
        slope, value = problem.slope(vector, gradient, size), value + problem.kinked(vector)
        move, inner = update(
            problem, optimizer, state.optimizer, vector, slope, value=value, value_fn=total
        )
        state = _Driven(vector + review.scale * move, inner, review, state.steps + 1)
        due = (state.steps % period == 0) | (state.steps >= limits.max_steps)
        return jax.lax.cond(due, reviewed, lambda state: state, state)

    return lambda state: state.review.status == RUNNING, step
