"""The loss of each variable given the others, in standardised features.

Coefficients are (p, k, p + 1, k): [i, :, j] is the pull of variable j on variable i, and
[i, :, p, 0] is the intercept. Rows lie along the last axis of the data, which is in blocks.
"""

import abc
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array
from pljax.estimators.paths import Local, Losses
from pljax.models.pairwise.base import namespace


class Family(eqx.Module):
    @abc.abstractmethod
    def __call__(self, natural: Array, own: Array, weights: Array) -> tuple[Array, Array, Array]:
        """Losses (p, rows), their slopes (p, k, rows), and the weighted curvature (p, k, k).

        `natural` is the parameter of each conditional, and `own` the features that were seen.
        """


def _outer(vectors: Array, weights: Array) -> Array:
    if vectors.shape[1] == 1:
        return jnp.sum(weights[:, None] * vectors**2, 2, keepdims=True)
    return (vectors * weights[:, None]) @ vectors.swapaxes(1, 2)


def _mean(values: Array, weights: Array) -> Array:
    return values @ weights[0] if len(weights) == 1 else jnp.sum(values * weights, 1)


def _inner(first: Array, second: Array) -> Array:
    if first.shape[1] > 4:
        return jnp.sum(first * second, 1)
    return sum(first[:, a] * second[:, a] for a in range(first.shape[1]))  # which XLA fuses


class Logistic(Family):
    """`Conditional` for two values, with one exponential."""

    gaps: Array  # between the two standardised values

    def __call__(self, natural: Array, own: Array, weights: Array) -> tuple[Array, Array, Array]:
        gaps = self.gaps[:, None]
        toward = jnp.where(own[:, 0] > 0, gaps, -gaps)
        margin = natural[:, 0] * toward
        miss = 1 / (1 + jnp.exp(margin))
        losses = jnp.maximum(-margin, 0) - jnp.log(jnp.maximum(miss, 1 - miss))
        curvature = _mean(miss * (1 - miss), weights) * self.gaps**2
        return losses, (-miss * toward)[:, None], curvature[:, None, None]


class Conditional(Family):
    """The negative log conditional, normalised over a grid of values."""

    points: Array  # (p, k, values)
    log_weights: Array

    def __call__(self, natural: Array, own: Array, weights: Array) -> tuple[Array, Array, Array]:
        logits = self.points.swapaxes(1, 2) @ natural + self.log_weights[..., None]
        peak = jax.lax.stop_gradient(logits.max(1))
        masses = jnp.exp(logits - peak[:, None])
        total = masses.sum(1)
        means = self.points @ masses / total[:, None]
        shares = (masses @ (weights / total)[..., None])[..., 0]
        curvature = _outer(self.points, shares) - _outer(means, weights)
        return peak + jnp.log(total) - _inner(natural, own), means - own, curvature


class Screening(Family):
    """exp(−natural·features), with the features centred under the uniform law."""

    centres: Array

    def __call__(self, natural: Array, own: Array, weights: Array) -> tuple[Array, Array, Array]:
        centred = own - self.centres[..., None]
        losses = jnp.exp(-jnp.where(weights > 0, _inner(natural, centred), 0))
        return losses, -losses[:, None] * centred, _outer(centred, weights * losses)


class Nodewise(Losses):
    """A problem for each variable."""

    family: Family
    features: Array  # (blocks, (p + 1)·k, rows)
    weights: Array  # (blocks, p or 1, rows), which add to one for each variable
    correlations: Array  # of the features
    held_out: Array = None  # weights of the rows to score on
    logarithmic: Array = np.False_

    def curvature_like(self, coefficients: Array) -> tuple[int, ...]:
        p, k = coefficients.shape[-4:-2]
        return (*coefficients.shape[:-4], p, k, k)

    def weighted(self, weights: Array, held_out: Array) -> Self:
        return type(self)(self.family, self.features, weights, self.correlations, held_out)

    def parts(self, coefficients: Array, features: Array) -> tuple[Array, Array]:
        """The natural parameters and own features of one block."""
        p, k = coefficients.shape[:2]
        natural = coefficients.reshape(p * k, -1) @ features
        return natural.reshape(p, k, -1), features[: p * k].reshape(p, k, -1)

    def __call__(self, coefficients: Array) -> Local:
        def add(totals: Local, block: tuple[Array, Array, Array]) -> tuple[Local, None]:
            features, weights, held_out = block
            losses, slopes, curvature = self.family(*self.parts(coefficients, features), weights)
            slopes = (slopes * weights[:, None]).reshape(-1, features.shape[1])
            gradient = jnp.einsum("ar,br->ab", slopes, features)
            value = _mean(losses, weights)
            score = value if held_out is None else _mean(losses, held_out)
            return jax.tree.map(jnp.add, totals, Local(value, gradient, curvature, score)), None

        p, k = coefficients.shape[:2]
        shapes = p, (p * k, (p + 1) * k), (p, k, k), p
        start = Local(*(jnp.zeros(shape, coefficients.dtype) for shape in shapes))
        local = jax.lax.scan(add, start, (self.features, self.weights, self.held_out))[0]
        if isinstance(self.family, Screening):
            scale = jnp.where(self.logarithmic, local.value, 1)
            value = jnp.where(self.logarithmic, jnp.log(scale), local.value)
            gradient = local.gradient / jnp.repeat(scale, k)[:, None]
            local = Local(value, gradient, local.curvature / scale[:, None, None], value)
        return local._replace(gradient=local.gradient.reshape(coefficients.shape))

    def hessian(self, curvature: Array, direction: Array) -> Array:
        """As if each row had the mean curvature."""
        p, k = direction.shape[:2]
        product = direction.reshape(p * k, -1) @ self.correlations
        product = curvature[:, 0] * product if k == 1 else curvature @ product.reshape(p, k, -1)
        # Rounding must not make a direction that has no curvature a downhill one.
        least = 8 * float(jnp.finfo(product.dtype).eps) * jnp.trace(curvature, 0, 1, 2)
        product = product.reshape(p, -1) + least[:, None] * direction.reshape(p, -1)
        return product.reshape(direction.shape)


def mirrored(coefficients: Array) -> Array:
    """Each edge's entries as the variable at its other end holds them."""
    edges = coefficients[:, :, :-1].transpose(2, 3, 0, 1)
    return namespace(coefficients).concatenate([edges, coefficients[:, :, -1:]], 2)


class Joint(Losses):
    """The sum of the variables' losses, as one problem with symmetric coefficients."""

    nodewise: Nodewise

    def curvature_like(self, coefficients: Array) -> tuple[int, ...]:
        return self.nodewise.curvature_like(coefficients)

    def __call__(self, coefficients: Array) -> Local:
        value, gradient, curvature, score = self.nodewise(coefficients[0])
        local = value.sum(), (gradient + mirrored(gradient)) / 2, curvature, score.sum()
        return Local(*(part[None] for part in local))

    def hessian(self, curvature: Array, direction: Array) -> Array:
        product = self.nodewise.hessian(curvature[0], direction[0])
        return (product + mirrored(product))[None] / 2
