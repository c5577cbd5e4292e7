"""Many penalised quadratic problems at once. The first axis of every array numbers the problems."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array

MAX_STEPS = 100
REDUCTION = 0.03  # of the residual; the caller's next step corrects what is left


def total(values: Array) -> Array:
    """The sum within each problem."""
    return values.reshape(len(values), -1).sum(1)


def largest(values: Array) -> Array:
    return abs(values).reshape(len(values), -1).max(1)


def spread(values: Array, like: Array) -> Array:
    """One number a problem, shaped to broadcast against `like`."""
    return values.reshape(-1, *(1,) * (like.ndim - 1))


class Norm(eqx.Module):
    """strength·Σ weights·‖group‖ + Σ ridge·entry², with entries that are not `free` held at zero.

    A group is the entries along `axes`, so with no axes this is the ℓ1 norm. The arrays broadcast
    against the coefficients.
    """

    weights: Array
    free: Array
    ridge: Array = np.float32(0)
    axes: tuple[int, ...] = eqx.field(static=True, default=())
    shape: tuple[int, ...] | None = eqx.field(static=True, default=None)  # before flattening

    def flattened(self, shape: tuple[int, ...]) -> Self:
        """For coefficients as (problems, entries), which XLA handles many times faster."""

        def flat(part: Array) -> Array:
            xp = np if isinstance(part, np.ndarray) else jnp
            return xp.broadcast_to(part, shape).reshape(shape[0], -1) if np.ndim(part) else part

        return type(self)(flat(self.weights), flat(self.free), flat(self.ridge), self.axes, shape)

    def _pooled(self, values: Array) -> Array:
        """At each entry, the sum over its group."""
        sums = shaped = values.reshape(self.shape or values.shape)
        for axis in self.axes:
            sums = sums.sum(axis, keepdims=True)
        return (sums + 0 * shaped).reshape(values.shape)

    def _members(self, values: Array) -> int:
        return math.prod((self.shape or values.shape)[axis] for axis in self.axes)

    def sizes(self, coefficients: Array) -> Array:
        """At each entry, the norm of its group."""
        if not self.axes:
            return abs(coefficients)
        squares = self._pooled(coefficients**2)
        return (squares + (squares == 0)) ** 0.5 * (squares > 0)  # with a finite gradient

    def __call__(self, coefficients: Array, strength: Array) -> Array:
        kinked = strength * total(self.weights * self.sizes(coefficients))
        return kinked / self._members(coefficients) + total(self.ridge * coefficients**2)

    def prox(self, point: Array, step: Array, strength: Array) -> Array:
        point, step = jnp.where(self.free, point, 0), spread(step, point)
        cut = step * spread(strength, point) * self.weights
        return self.shrink(point, cut) / (1 + 2 * step * self.ridge)

    def shrink(self, point: Array, cut: Array) -> Array:
        if not self.axes:
            return point - jnp.clip(point, -cut, cut)
        sizes = self.sizes(point)
        return jnp.where(sizes > cut, point * (1 - cut / (sizes + (sizes == 0))), 0)

    def freedom(self, coefficients: Array, strength: Array) -> Array:
        """Degrees of freedom: one a group, and its other entries as far as they are not shrunk.

        After Yuan and Lin (2006), for coefficients in which the loss has unit curvature.
        """
        sizes = self.sizes(coefficients)
        shares = 1
        if self.axes:
            others = self._pooled((coefficients != 0).astype(sizes.dtype)) - 1
            shares += others * sizes / (sizes + spread(strength, sizes) * self.weights)
        shares = jnp.where((sizes > 0) & (self.weights > 0), shares, 0).astype(sizes.dtype)
        return total(shares) / self._members(sizes)


class Ball(Norm):
    """The constraint Σ weights·|entry| ≤ strength."""

    def __call__(self, coefficients: Array, strength: Array) -> Array:
        return jnp.zeros_like(strength)

    def prox(self, point: Array, step: Array, strength: Array) -> Array:
        """The projection, by Newton's method on its multiplier, which ends (Michelot 1986)."""
        point = jnp.where(self.free, point, 0)

        def newton(level: Array) -> Array:
            weights = self.weights * (abs(point) >= spread(level, point) * self.weights)
            slope = total(weights**2)
            found = (total(weights * abs(point)) - strength) / (slope + (slope == 0))
            return jnp.where(slope > 0, jnp.maximum(found, 0), level)

        def raised(levels: tuple[Array, Array]) -> tuple[Array, Array]:
            return jax.lax.stop_gradient(jnp.maximum(newton(levels[0]), levels[0])), levels[0]

        zeros = jnp.zeros(len(point), point.dtype)
        level, _ = jax.lax.while_loop(lambda v: jnp.any(v[0] > v[1]), raised, (zeros, zeros - 1))
        return self.shrink(point, spread(newton(level), point) * self.weights)


class Descent(NamedTuple):
    point: Array
    bent: Array  # the Hessian times the move to `point`
    size: Array  # of a gradient step that is known to be safe
    residual: Array  # how far the start was from a minimum, as a gradient


def descend(
    hessian: Callable[[Array], Array],
    start: Array,
    gradient: Array,
    norm: Norm,
    strength: Array,
    size: Array,
    wanted: Array,
    enough: Array,
) -> Descent:
    """Roughly minimise the quadratic about `start` plus the norm, for the problems `wanted`.

    FISTA with restarts, and with one product a step: those at the extrapolated points follow by
    linearity, and show whether the step was too long.
    """
    eps = float(jnp.finfo(start.dtype).eps)

    def step(carry: tuple[Descent, Array, Array, Array, Array, Array]) -> tuple[Array, ...]:
        last, ahead, bent_ahead, run, _, steps = carry
        moved = ahead - spread(last.size, start) * (gradient + bent_ahead)
        point = norm.prox(moved, last.size, strength)
        bent, move = hessian(point - start), point - ahead
        beyond_rounding = jnp.maximum(abs(move) - eps * abs(point), 0)
        residual = largest(beyond_rounding) / last.size
        squares = total(move**2)
        ratio = last.size * total(move * (bent - bent_ahead)) / squares
        fails = (ratio > 1.2) & (squares > (32 * eps) ** 2 * total(point**2 + start**2))
        first = jnp.where(last.residual < 0, jnp.where(fails, -1, residual), last.residual)
        run = jnp.where(fails | (total(move * (point - last.point)) < 0), 0, run + 1)
        momentum = spread(jnp.maximum(run - 1, 0) / (run + 2), start)
        point = jnp.where(spread(fails, start), last.point, point)
        bent = jnp.where(spread(fails, start), last.bent, bent)
        return (
            Descent(point, bent, jnp.where(fails, 0.8 * last.size / ratio, last.size), first),
            point + momentum * (point - last.point),
            bent + momentum * (bent - last.bent),
            run,
            jnp.any(wanted & (fails | (residual > jnp.maximum(REDUCTION * first, enough)))),
            steps + 1,
        )

    zeros, unknown = jnp.zeros_like(start), -jnp.ones_like(size)
    carry = Descent(start, zeros, size, unknown), start, zeros, 0 * size, wanted.any(), np.int32(0)
    return jax.lax.while_loop(lambda carry: carry[4] & (carry[5] < MAX_STEPS), step, carry)[0]
