"""What the exact Hessian of an unpenalised fit tells: its errors, and whether it exists."""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array, is_traced, jit, precision
from pljax.estimators.coordinates import Layout
from pljax.estimators.lasso import spread
from pljax.estimators.pairwise.design import Assembly
from pljax.estimators.pairwise.losses import Nodewise, mirrored
from pljax.estimators.problem import RUNNING, Solution, first_that_holds
from pljax.estimators.status import Status
from pljax.models.pairwise.base import namespace

MAX_WORK = 2**37  # multiplications to form the Hessians
MAX_ENTRIES = 2**25  # in them
MAX_COVARIANCE = 2**11  # entries of θ, beyond which only their variances are kept
INFLUENCES = 2**22  # held at once
NEWTON_STEPS = 60
EXTREME = 8.0  # a log odds below which nothing is separated, and
ENDLESS = 20.0  # one above which, with no Hessian to tell, something is taken to be


class Curvature(eqx.Module):
    """Of the losses at their minimum."""

    losses: Nodewise
    coefficients: Array
    free: Array
    ties: Array  # in a joint fit, the parameter that each coefficient is; else None
    size: int = eqx.field(static=True)  # of a Hessian

    @classmethod
    def of(cls, losses: Nodewise, coefficients: Array, free: Array, joint: bool) -> "Curvature":
        if not joint:
            return cls(losses, coefficients, free, None, coefficients[0].size)
        places = np.arange(free.size).reshape(free.shape)
        firsts = places <= mirrored(places)
        firsts &= True if is_traced(free) else free
        ties = np.where(firsts, firsts.cumsum().reshape(free.shape) - 1, 0).astype(np.int32)
        size = -(-int(firsts.sum()) // 128) * 128  # so that similar graphs share a compilation
        return cls(losses, coefficients, free, np.maximum(ties, mirrored(ties)), max(size, 1))

    @property
    def is_affordable(self) -> bool:
        entries = len(self.free) * self.free[0].size ** 2
        rows = self.losses.weights[:, 0].size
        return max(entries, self.size**2) <= MAX_ENTRIES and rows * entries <= MAX_WORK

    def _blocks(self) -> Array:
        """(p, d, d): the Hessian of each variable's loss."""
        p, k = self.free.shape[:2]

        def add(total: Array, block: tuple[Array, Array]) -> tuple[Array, None]:
            features, weights = block
            natural, own = self.losses.parts(self.coefficients, features)
            along = jax.linearize(lambda v: self.losses.family(v, own, weights)[1], natural)[1]
            units = jnp.eye(k, dtype=own.dtype)[:, None, :, None] + jnp.zeros_like(own)
            rows = jax.vmap(along, out_axes=1)(units) * weights[:, None, None]
            blocks = jax.lax.map(lambda h: (h[:, None] * features[:, None]) @ features.T, rows)
            return total + blocks.reshape(total.shape), None

        free = self.free.reshape(p, -1)
        zeros = jnp.zeros((*free.shape, free.shape[1]), self.coefficients.dtype)
        total = jax.lax.scan(add, zeros, (self.losses.features, self.losses.weights))[0]
        return total * (free[:, None] & free[..., None])

    def inverse(self) -> tuple[Callable[[Array], Array], Array]:
        """H⁻¹ on arrays (rows, *coefficients), and its diagonal."""
        hessians, p = self._blocks(), len(self.free)
        free = self.free.reshape(p, -1)
        ties = None if self.ties is None else self.ties.reshape(p, -1)
        used = free
        if ties is not None:
            joined = jnp.zeros((self.size, self.size), hessians.dtype)
            hessians = joined.at[ties[:, None], ties[..., None]].add(hessians)[None]
            used = jnp.zeros(self.size, bool).at[ties].max(free)[None]
        least = jnp.where(used, jnp.finfo(hessians.dtype).eps ** 0.8, 1).astype(hessians.dtype)
        inverses = jnp.linalg.inv(hessians + least[:, None] * jnp.eye(self.size, dtype=least.dtype))

        def solve(arrays: Array) -> Array:
            flat = arrays.reshape(len(arrays), p, -1) * free
            if ties is None:
                return jnp.einsum("iab,rib->ria", inverses, flat).reshape(arrays.shape)
            summed = jnp.zeros((len(flat), self.size), flat.dtype).at[:, ties].add(flat)
            return ((summed @ inverses[0])[:, ties] * free).reshape(arrays.shape)

        diagonal = jnp.diagonal(inverses, 0, 1, 2)
        return solve, (diagonal if ties is None else diagonal[0, ties]) * free

    def largest_odds(self, coefficients: Array) -> Array:
        """For each variable, about the largest log odds of its value in any row."""
        xp, (p, k) = namespace(self, coefficients), coefficients.shape[:2]
        features = self.losses.features
        natural = (coefficients.reshape(p * k, -1) @ features).reshape(len(features), p, k, -1)
        own = features[:, : p * k].reshape(natural.shape)
        ranges = own.max((0, 3), keepdims=True) - own.min((0, 3), keepdims=True)
        return xp.max(abs(natural * ranges).sum(2) * (self.losses.weights > 0), (0, 2))

    def finished(self, converged: Array) -> Solution:
        """The coefficients, once it is known whether they are a minimum."""
        xp, found = namespace(self), self.coefficients
        odds = self.largest_odds(found).max()
        status = xp.where(converged, Status.CONVERGED, Status.ILL_CONDITIONED)
        if not self.is_affordable:
            status = xp.where(odds > ENDLESS, Status.NO_MAXIMUM, status)
            is_wide = self.losses.weights[:, 0].size < self.free.sum((2, 3)).max()
            return Solution(found, xp.where(is_wide, Status.UNIDENTIFIED, status), found)
        if xp is np and converged and odds < EXTREME:
            used = self.free.any((0, 1)).ravel()
            if np.linalg.eigvalsh(self.losses.correlations[used][:, used]).min(initial=1) > 1e-8:
                return Solution(found, status, found)
        return jax.tree.map(xp.asarray, _newton(self))


@jit
def _newton(curvature: Curvature) -> Solution:
    """Along a slope with no end, Newton's step stays long however small the gradient is."""
    eps = float(jnp.finfo(curvature.coefficients.dtype).eps)

    def step(state: tuple[Solution, Array]) -> tuple[Solution, Array]:
        point = state[0].vector
        solve, diagonal = dataclasses.replace(curvature, coefficients=point).inverse()
        move = solve(curvature.losses(point).gradient[None])[0]
        odds, diagonal = curvature.largest_odds(move), abs(diagonal).reshape(point.shape)
        is_flat, is_last = ~(diagonal.max() < eps**-0.65), state[1] + 1 >= NEWTON_STEPS
        verdicts = {
            Status.UNIDENTIFIED: is_flat & (curvature.largest_odds(point).max() < EXTREME),
            Status.NO_MAXIMUM: is_flat,
            Status.CONVERGED: odds.max() < eps**0.35,
            Status.ILL_CONDITIONED: is_last,
        }
        odds = odds if curvature.ties is None else odds.max(keepdims=True)
        # The curvature changes by at most the exponential of the change in the log odds.
        size = jnp.where(odds > 1e-3, jnp.log1p(odds) / odds, 1)
        point = jnp.where(is_flat, point, point - spread(size, point) * move)
        suspect = (abs(point) + eps) * diagonal**0.5
        return Solution(point, first_that_holds(verdicts), suspect), state[1] + 1

    start = Solution(curvature.coefficients, np.int32(RUNNING), curvature.coefficients), np.int32(0)
    with jax.default_matmul_precision("highest"):
        return jax.lax.while_loop(lambda state: state[0].status == RUNNING, step, start)[0]


class Sandwich(eqx.Module):
    """H⁻¹ V H⁻¹, from the influence of each row on θ, so that it allows for the averaging."""

    curvature: Curvature
    assembly: Assembly
    count: Array

    def __call__(self, fit: Any) -> Array:
        traced = is_traced(self, jax.device_put(0))
        with precision(not traced), jax.default_matmul_precision("highest"):
            covariance = _covariance(self)
            return covariance if traced else np.asarray(covariance)


@jit
def _covariance(sandwich: Sandwich) -> Array:
    curvature = sandwich.curvature
    losses, coefficients, solve = curvature.losses, curvature.coefficients, curvature.inverse()[0]

    def raveled(coefficients: Array) -> Array:
        theta = sandwich.assembly(coefficients)
        return Layout(theta).ravel(theta)

    entries, along = jax.linearize(raveled, coefficients)
    is_whole = len(entries) <= MAX_COVARIANCE

    def add(total: Array, block: tuple[Array, Array]) -> tuple[Array, None]:
        features, weights = block
        slopes = losses.family(*losses.parts(coefficients, features), weights)[1] * weights**0.5
        scores = slopes.transpose(2, 0, 1)[..., None] * features.T[:, None, None]
        influence = jax.vmap(along)(solve(scores.reshape(-1, *coefficients.shape)))
        return total + (influence.T @ influence if is_whole else (influence**2).sum(0)), None

    rows = max(8, min(INFLUENCES // coefficients.size, losses.features.shape[2]))

    def reblocked(blocks: Array) -> Array:
        flat = blocks.swapaxes(0, 1).reshape(blocks.shape[1], -1)
        flat = jnp.pad(flat, ((0, 0), (0, -flat.shape[1] % rows)))
        return flat.reshape(len(flat), -1, rows).swapaxes(0, 1)

    zeros = jnp.zeros(entries.shape * (1 + is_whole), entries.dtype)
    blocks = reblocked(losses.features), reblocked(losses.weights)
    return jax.lax.scan(add, zeros, blocks)[0] / sandwich.count
