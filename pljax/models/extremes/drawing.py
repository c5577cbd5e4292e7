"""Exact draws from the Hüsler-Reiss Pareto distribution.

A draw is a Pareto radius times W / max W, where the log-normal vector W is weighted by max W.
The usual rejection sampler bounds max W by ΣW, and needs up to d tries for each draw when the
variables are strongly dependent. Here a few spread-out centres stand for the rest:

    max W ≤ c·Σ_centres Wₖ + Σᵢ Wᵢ·[Wᵢ > c·W_centre(i)].

Each term is a log-normal law, truncated for the second kind. The number of centres and the
margin c are chosen to give the bound the least mass, so it is never worse than the usual one.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr, ndtri

from pljax._tracing import Array, jit
from pljax.models.base import WORKING_SET
from pljax.models.extremes.matrices import (
    centred,
    covariance_to_variogram,
    factorise,
    triangular_inverse,
)

LOG_MARGINS = np.append(0, np.geomspace(1e-3, 5, 15))


class Envelope(NamedTuple):
    centre: Array  # of each variable; a centre is its own
    log_margin: Array
    mass: Array  # of each variable's term


def envelope(variogram: Array) -> Envelope:
    """The lightest bound, among centres that are added farthest first."""
    variables, margins = jnp.arange(len(variogram)), LOG_MARGINS.astype(variogram.dtype)[:, None]

    def add_centre(_: Array, carry: tuple[Array, Envelope]) -> tuple[Array, Envelope]:
        centre, best = carry
        distance = variogram[variables, centre]
        escape = ndtr((distance / 2 - margins) / jnp.sqrt(jnp.maximum(distance, 1e-30)))
        masses = jnp.where(centre == variables, jnp.exp(margins), escape)
        choice = masses.sum(1).argmin()
        candidate = Envelope(centre, jnp.asarray(margins)[choice, 0], masses[choice])
        is_lighter = candidate.mass.sum() < best.mass.sum()
        best = jax.tree.map(lambda new, old: jnp.where(is_lighter, new, old), candidate, best)
        farthest = distance.argmax()
        return jnp.where(variogram[farthest] < distance, farthest, centre), best

    usual = Envelope(variables, margins[0, 0], jnp.ones(len(variogram), variogram.dtype))
    first = jnp.full_like(variables, variogram.max(1).argmin())
    return jax.lax.fori_loop(0, len(variogram), add_centre, (first, usual))[1]


def _propose(noise: Array, uniform: Array, variogram: Array, bound: Envelope) -> Array:
    """log W from one of the bound's terms, given Gaussian `noise` with that variogram."""
    cumulative = bound.mass.cumsum()
    root = jnp.minimum((cumulative <= uniform[0] * cumulative[-1]).sum(), len(noise) - 1)
    centre = bound.centre[root]
    logs = noise - noise[root] - variogram[root] / 2
    is_truncated = centre != root
    distance = jnp.where(is_truncated, variogram[root, centre], 1)
    tail = jnp.maximum((1 - uniform[1]) * bound.mass[root], np.finfo(noise.dtype).tiny)
    wanted = jnp.sqrt(distance) * ndtri(jnp.where(is_truncated, tail, 0.5)) - distance / 2
    slope = (variogram[root] + distance - variogram[centre]) / (2 * distance)
    return logs + jnp.where(is_truncated, slope * (wanted - logs[centre]), 0)


def _acceptance(logs: Array, bound: Envelope) -> Array:
    """max W over its bound, for log W with a maximum of zero."""
    escapes = logs - logs[bound.centre] >= bound.log_margin
    factors = jnp.where(bound.centre == jnp.arange(len(logs)), jnp.exp(bound.log_margin), escapes)
    return 1 / (factors * jnp.exp(logs)).sum()


@jit
def draw_pareto(precision: Array, key: Array, draws: int) -> Array:
    """(draws, d); NaN if a traced precision matrix is not valid."""
    size, dtype = len(precision), precision.dtype
    factor, log_det = factorise(centred(precision))
    root = triangular_inverse(factor)
    variogram = covariance_to_variogram(jnp.matmul(root.T, root, precision="highest"))
    bound = envelope(variogram)
    batch = min(max(math.ceil(draws / 2), 16), WORKING_SET // (16 * size))

    def step(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        found, count, key = carry
        key, for_noise, for_uniform = jax.random.split(key, 3)
        noise = jax.random.normal(for_noise, (batch, size), dtype)
        uniform = jax.random.uniform(for_uniform, (batch, 4), dtype)
        noise = jnp.matmul(noise, root, precision="highest")
        logs = jax.vmap(_propose, (0, 0, None, None))(noise, uniform, variogram, bound)
        logs -= logs.max(1, keepdims=True)
        kept = uniform[:, 2] < jax.vmap(_acceptance, (0, None))(logs, bound)
        radius = jnp.maximum(1 / (1 - uniform[:, 3:]), 1 + np.finfo(dtype).eps)
        values = jnp.maximum(radius * jnp.exp(logs), np.finfo(dtype).tiny)
        places = jnp.where(kept, count + kept.cumsum() - 1, draws)
        return found.at[places].set(values, mode="drop"), count + kept.sum(), key

    start = jnp.full((draws, size), np.nan, dtype), jnp.where(log_det > -np.inf, 0, draws), key
    return jax.lax.while_loop(lambda carry: carry[1] < draws, step, start)[0]
