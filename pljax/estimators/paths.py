"""The penalised path solver: many convex problems at once, each along its own strengths.

A step minimises the norm plus a quadratic model of the loss, and then reads the data once. The
model is the loss's own cheap guess at its Hessian, corrected by the last few changes of gradient
(proximal L-BFGS; Lee, Sun and Saunders 2014). Those carry over from one strength to the next, so
that the first step at each predicts the path. No problem waits for another.
"""

import abc
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from pljax._loop import Body, Progress, iterate
from pljax._tracing import Array, PyTree, is_traced
from pljax.estimators.lasso import REDUCTION, Norm, descend, largest, spread, total

MAX_STEPS = 400  # at one strength
FIRST_STRENGTHS = 5  # which are followed however little they gain
NEAR = 0.2  # a residual, as a share of the strength, that is about two points of a path behind


class Local(NamedTuple):
    """The losses about one point."""

    value: Array
    gradient: Array
    curvature: Array  # whatever `hessian` needs
    score: Array  # what a choice along the path minimises: `value`, or a loss on other rows


class Losses(eqx.Module):
    """Smooth convex functions, one for each index along the coefficients' first axis.

    The solver's tolerance suits coefficients in which the curvature is about one.
    """

    memory: ClassVar[int] = 4  # corrections to `hessian`; none if it is exact

    @abc.abstractmethod
    def __call__(self, coefficients: Array) -> Local: ...

    @abc.abstractmethod
    def hessian(self, curvature: Array, direction: Array) -> Array:
        """A positive semidefinite guess at the Hessian, times `direction`."""

    def curvature_like(self, coefficients: Array) -> tuple[int, ...]:
        """The shape of `Local.curvature`."""
        return coefficients.shape[:1]


class Regressions(Losses):
    """Of each variable on the others, from correlation matrices (sets, m, m): b'Cb/2 − c'b.

    The coefficients are (sets·m, m), with a row for each set and response.
    """

    correlations: Array
    memory = 0

    def norm(self) -> Norm:
        """ℓ1, with no variable among its own predictors."""
        sets, size, _ = self.correlations.shape
        return Norm(np.float32(1), np.tile(~np.eye(size, dtype=bool), (sets, 1)))

    def hessian(self, curvature: Array, direction: Array) -> Array:
        product = direction.reshape(self.correlations.shape) @ self.correlations
        return product.reshape(direction.shape)

    def __call__(self, coefficients: Array) -> Local:
        linear = self.correlations.reshape(coefficients.shape)
        gradient = self.hessian(None, coefficients) - linear
        value = total(coefficients * (gradient - linear)) / 2
        return Local(value, gradient, jnp.zeros_like(value), value)


class Choice(NamedTuple):
    """Choose the strength with the least score + price·freedom, and stop once none can beat it."""

    price: Array
    floor: Array  # a score that the path never goes below
    least_gain: Array  # stop also where one strength lowers the loss by less than this
    enough: Array  # or where the loss is below this
    hasty: Array  # whether a strength that clearly loses may be solved roughly


class Points(NamedTuple):
    """(strengths, problems), with NaN where a path had ended."""

    objective: Array
    score: Array
    freedom: Array
    coefficients: Array  # None unless kept


class Followed(NamedTuple):
    coefficients: Array  # at the chosen strength; without a `Choice`, at the last
    chosen: Array
    converged: Array  # at every strength
    points: Points
    last: Local
    steps: Array


class _State(NamedTuple):
    result: Followed
    best: Array  # the criterion at `result.chosen`
    before: Array  # the loss at the strength before
    point: Array
    index: Array  # of the strength, past the last if the problem is done
    tries: Array
    moves: Array
    changes: Array  # of the gradient over those moves
    damping: Array
    size: Array


def follow(
    losses: Losses,
    norm: Norm,
    strengths: Array,
    start: Array,
    *,
    tolerance: float = 1e-5,
    choice: Choice | None = None,
    keep: bool = False,
    max_steps: int = MAX_STEPS,
) -> Followed:
    """Minimise each loss plus the norm at each of its `strengths`, which are (strengths, problems).

    A NaN strength ends a path. With `keep`, `points` has the coefficients at every strength. The
    arithmetic is in the dtype of `start`, and an eager call returns NumPy arrays.
    """
    dtype, count, shape = start.dtype, len(start), start.shape
    curvature, start = np.zeros(losses.curvature_like(start), dtype), start.reshape(count, -1)

    def full(value: float, *shape: int) -> Array:
        return np.full(shape or count, value, dtype)

    blank, zeros = full(np.nan, *strengths.shape), np.zeros(count, np.int32)
    points = Points(blank, blank, blank, full(np.nan, len(blank), *start.shape) if keep else None)
    local = Local(full(0), full(0, *start.shape), curvature, full(0))
    result = Followed(start, zeros, np.ones(count, bool), points, local, np.int32(0))
    pairs = full(0, losses.memory, *start.shape)
    state = _State(
        result, full(np.inf), full(np.inf), start, zeros, zeros, pairs, pairs, full(1), full(1)
    )
    if choice is None:
        choice = Choice(full(np.nan), full(-np.inf), full(-np.inf), full(-np.inf), False)
    choice = Choice._make([*(v.astype(dtype) for v in choice[:-1]), np.asarray(choice.hasty)])
    limits = np.asarray(tolerance, dtype), np.int32(max_steps)
    plan = _Flat(losses, shape), norm.flattened(shape), strengths.astype(dtype), choice, *limits
    if not is_traced(plan):
        plan = jax.device_put(plan)  # once, not for each chunk
    with Progress("penalised path", "steps") as progress, jax.default_matmul_precision("highest"):
        result = iterate(_body, state, *plan, progress=progress).result
    result = result if is_traced(result) else jax.tree.map(np.asarray, result)
    along = result.points.coefficients.reshape(-1, *shape) if keep else None
    return result._replace(
        coefficients=result.coefficients.reshape(shape),
        points=result.points._replace(coefficients=along),
        last=result.last._replace(gradient=result.last.gradient.reshape(shape)),
    )


class _Flat(Losses):
    losses: Losses
    shape: tuple[int, ...] = eqx.field(static=True)

    def __call__(self, coefficients: Array) -> Local:
        local = self.losses(coefficients.reshape(self.shape))
        return local._replace(gradient=local.gradient.reshape(coefficients.shape))

    def hessian(self, curvature: Array, direction: Array) -> Array:
        product = self.losses.hessian(curvature, direction.reshape(self.shape))
        return product.reshape(direction.shape)


def _where(condition: Array, new: PyTree, old: PyTree) -> PyTree:
    return jax.tree.map(lambda a, b: jnp.where(spread(condition, a), a, b), new, old)


def _model(losses: Losses, state: _State) -> Callable[[Array], Array]:
    """The BFGS Hessian, as the guess plus a term added and a term removed for each past move."""
    eps = float(jnp.finfo(state.point.dtype).eps)
    memory, (count, size) = len(state.moves), state.point.shape
    signs = np.tile([1, 16 * eps - 1], memory).astype(state.point.dtype)

    def product(terms: Array, direction: Array) -> Array:
        guess = losses.hessian(state.result.last.curvature, direction)
        if not memory:
            return guess
        along = signs * jnp.einsum("bmn,bn->bm", terms, direction)
        return guess + jnp.einsum("bm,bmn->bn", along, terms)

    def correct(i: Array, terms: Array) -> Array:
        move, change = state.moves[i], state.changes[i]
        bent = product(terms, move)
        found, guessed = total(move * change), total(move * bent)
        is_sound = jnp.minimum(found, guessed) > 64 * eps * jnp.maximum(found, guessed)
        new = jnp.stack([change / found[:, None] ** 0.5, bent / guessed[:, None] ** 0.5], 1)
        return jax.lax.dynamic_update_slice_in_dim(terms, _where(is_sound, new, 0), 2 * i, 1)

    terms = jnp.zeros((count, 2 * memory, size), state.point.dtype)
    terms = jax.lax.fori_loop(0, memory, correct, terms) if memory else terms
    return lambda direction: state.damping[:, None] * product(terms, direction)


def _body(
    losses: Losses, norm: Norm, strengths: Array, choice: Choice, tolerance: Array, max_steps: Array
) -> Body:
    length, count = strengths.shape
    problems, eps = jnp.arange(count), float(jnp.finfo(strengths.dtype).eps)
    heaviest = largest(norm.weights * norm.free)

    def strength_of(state: _State) -> Array:
        return strengths.at[state.index, problems].get(mode="fill", fill_value=np.nan)

    def step(state: _State) -> _State:
        old, start, fresh = state.result.last, state.point, state.result.steps == 0
        strength = strength_of(state)
        wanted, strength = ~jnp.isnan(strength) & ~fresh, jnp.nan_to_num(strength)
        model = _model(losses, state)
        size = jnp.minimum(1.5 * state.size, 1e8)
        enough = jnp.maximum(tolerance * REDUCTION, 2 * eps)
        descent = descend(model, start, old.gradient, norm, strength, size, wanted, enough)
        point = _where(wanted, descent.point, start)
        new = losses(point)

        # Near a minimum the values agree to rounding, and only gradients can judge a step.
        move, change = point - start, new.gradient - old.gradient
        found, guessed = total(move * change), total(move * descent.bent)
        before = old.value + norm(start, strength)
        gain, squares = before - new.value - norm(point, strength), total(start**2)
        noise = 64 * eps * (1 + abs(before) + squares)
        rounding = 8 * eps * (1 + squares**0.5)  # of a gradient
        as_guessed = found <= 1.8 * guessed + rounding * total(move**2) ** 0.5
        accepted = (gain > noise) | ((gain > -noise) & as_guessed)
        accepted = fresh | (wanted & accepted & jnp.isfinite(found))
        small = jnp.maximum(largest(move) * state.damping, descent.residual) <= tolerance
        solved = (small | (descent.residual <= rounding)) & (descent.residual >= 0)
        solved &= wanted & jnp.isfinite(before)

        informs = wanted & (abs(found) < 100 * guessed) & (largest(change) > 16 * eps)
        moves, changes = (
            jnp.where(spread(informs, move), jnp.concatenate([past, latest[None]])[1:], past)
            for past, latest in ((state.moves, move), (state.changes, change))
        )
        damping = jnp.where(accepted, state.damping / 2, state.damping * jnp.where(informs, 2, 8))
        damping = jnp.where(solved | ~wanted, 1, jnp.clip(damping, 1, 1e12))
        point, last = _where(accepted, (point, new), (start, old))
        state = state._replace(
            result=state.result._replace(last=last, steps=state.result.steps + 1),
            point=point,
            tries=state.tries + wanted,
            moves=moves,
            changes=changes,
            damping=damping,
            size=jnp.where(wanted, descent.size * state.damping / damping, state.size),
        )
        near = wanted & accepted & (abs(descent.residual) <= NEAR * strength * heaviest)
        doubt = jnp.where(near, 3 * abs(last.score - old.score) + 2 * choice.price, np.inf)
        return advance(state, strength, solved, doubt)

    def advance(state: _State, strength: Array, solved: Array, doubt: Array) -> _State:
        result, last = state.result, state.result.last
        freedom = norm.freedom(state.point, strength)
        criterion = last.score + choice.price * freedom
        settled = solved | (choice.hasty & (criterion - doubt > state.best))
        ends = settled | (state.tries >= max_steps)
        latest = Points(last.value + norm(state.point, strength), last.score, freedom, state.point)
        row = jnp.where(ends, state.index, length)
        points = (
            None if kept is None else kept.at[row, problems].set(value, mode="drop")
            for kept, value in zip(result.points, latest, strict=True)
        )
        best, coefficients, chosen = _where(
            ends & ~(criterion >= state.best - 4 * eps * abs(criterion)),
            (criterion, state.point, state.index),
            (state.best, result.coefficients, result.chosen),
        )
        # A few predictors may yet leave again.
        beaten = choice.floor + choice.price * (0.9 * freedom - 2) > best
        flat = (state.before - last.value < choice.least_gain) | (last.value < choice.enough)
        stops = beaten | (solved & flat & (state.index + 1 >= FIRST_STRENGTHS))
        converged = result.converged & (settled | ~ends)
        return state._replace(
            result=Followed(coefficients, chosen, converged, Points(*points), last, result.steps),
            best=best,
            before=jnp.where(ends, last.value, state.before),
            index=jnp.where(ends & stops, length, state.index + ends),
            tries=jnp.where(ends, 0, state.tries),
        )

    return lambda state: ~jnp.isnan(strength_of(state)).all(), step
