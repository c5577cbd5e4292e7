"""New values for sites that do not interact, given their conditional log densities."""

import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array
from pljax.models.support import Discrete, Interval, Logit, Support, fold, normaliser, pick

CELLS = 32
STEP_DECADES = 3.0  # random-walk steps span this range below the domain's width: nothing to tune


def gibbs(support: Support, logit: Logit, x: Array, uniforms: list[Array]) -> Array:
    if isinstance(support, Discrete):
        return support.value(_categorical(logit, support.points, uniforms[0]))
    # A draw from a histogram of the conditional, made exact by a Metropolis-Hastings test.
    centres = support.from_uniform((np.arange(CELLS) + 0.5) / CELLS)
    cell = _categorical(logit, centres, uniforms[0])
    old_cell = pick((x - support.lower) / support.width, CELLS)
    proposal = support.from_uniform((cell + uniforms[1]) / CELLS)
    bias = logit(jnp.asarray(centres)[cell]) - logit(jnp.asarray(centres)[old_cell])
    return _test(logit(proposal) - logit(x) - bias, proposal, x, uniforms[2])


def metropolis(support: Support, logit: Logit, x: Array, uniforms: list[Array]) -> Array:
    if isinstance(support, Interval):
        scale = support.width * 10 ** (-STEP_DECADES * uniforms[2] ** 2)
        proposal = x + scale * (2 * uniforms[1] - 1)
        proposal = jnp.where(support.contains(proposal), proposal, x)
    else:
        other = pick(uniforms[1], len(support.values) - 1)
        proposal = support.value(other + (other >= support.index(x)))
    return _test(logit(proposal) - logit(x), proposal, x, uniforms[0])


def _test(log_ratio: Array, proposal: Array, x: Array, uniform: Array) -> Array:
    return jnp.where(uniform < jnp.exp(log_ratio), proposal, x)


def _categorical(logit: Logit, points: np.ndarray, uniform: Array) -> Array:
    """The index of a point drawn with probability ∝ exp(logit(point))."""
    peak, total = normaliser(logit, points)

    def count(carry: tuple[Array, Array], point: Array) -> tuple[Array, Array]:
        cumulative = carry[0] + jnp.exp(logit(point) - peak)
        return cumulative, carry[1] + (cumulative <= uniform * total)

    return fold(count, (0.0, np.int32(0)), points[:-1])[1]
