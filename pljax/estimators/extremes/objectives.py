"""The variogram likelihood and the fusion penalty, as pure, differentiable functions.

Each takes a full Θ, or the block matrix R with `clusters`. Eager calls return float64.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array, is_traced, jit, precision
from pljax.estimators.extremes.fusion import as_weights
from pljax.models.base import WORKING_SET
from pljax.models.extremes.blocks import blocks_to_precision
from pljax.models.extremes.matrices import (
    as_square,
    as_symmetric,
    centred,
    is_balanced,
    log_determinant,
    namespace,
)


def negative_log_likelihood(matrix: Any, variogram: Any, *, clusters: Any = None) -> Array:
    """−log|Θ|₊ − ½·tr(ΓΘ), or +∞ unless Θ is a valid precision matrix.

    Γ need not be valid. The gradient in Θ is symmetric with rows that sum to zero, so descent
    keeps Θ so.

    >>> variogram = [[0, 2, 1, 0], [2, 0, 4, 1], [1, 4, 0, 7], [0, 1, 7, 0]]
    >>> blocks = [[0.5, -1], [-1, -1]]
    >>> print(f"{negative_log_likelihood(blocks, variogram, clusters=[0, 1, 0, 1]):.5f}")
    10.72741
    """
    theta = _full(matrix, clusters)
    variogram = as_symmetric(variogram, "the variogram", len(theta))
    valid, theta = is_balanced(theta), _projected(theta)
    value = -log_determinant(theta) - (variogram * theta).sum() / 2
    return namespace(value).where(valid, value, np.inf)[()]


def fusion_penalty(
    matrix: Any, weights: Any, *, clusters: Any = None, squared: bool = True, ordered: bool = False
) -> Array:
    """Σ wᵢⱼ·d²ᵢⱼ over pairs i < j, where d²ᵢⱼ = Σₖ (Θᵢₖ − Θⱼₖ)² over k other than i and j.

    Args:
        squared: if false, the sum of wᵢⱼ·dᵢⱼ, whose slope is taken as zero where dᵢⱼ is.
        ordered: sum over i ≠ j, which doubles the result.
    """
    theta = _full(matrix, clusters)
    total = _in_64_bits_if_eager(
        _over_ordered_pairs, theta, as_weights(weights, len(theta)), squared
    )
    return total if ordered else total / 2


def penalised_likelihood(
    matrix: Any,
    variogram: Any,
    weights: Any,
    strength: Any,
    *,
    clusters: Any = None,
    squared: bool = True,
    ordered: bool = False,
) -> Array:
    """`negative_log_likelihood` + `strength`·`fusion_penalty`."""
    if not is_traced(strength) and not (np.ndim(strength) == 0 and 0 <= strength < np.inf):
        raise ValueError(f"strength must be a finite number, not negative; got {strength!r}")
    theta = _full(matrix, clusters)
    likelihood = negative_log_likelihood(theta, variogram)
    if is_traced(theta):  # the projection's slope, without the rounding that would undo fusions
        theta = jax.lax.stop_gradient(theta) + _projected(theta - jax.lax.stop_gradient(theta))
    penalty = fusion_penalty(theta, weights, squared=squared, ordered=ordered)
    return likelihood + (strength if is_traced(strength) else float(strength)) * penalty


def _full(matrix: Any, clusters: Any) -> Array:
    if clusters is None:
        return as_square(matrix, "the precision matrix")
    return blocks_to_precision(matrix, clusters)


def _projected(matrix: Array) -> Array:
    return centred(matrix + matrix.T) / 2


def _in_64_bits_if_eager(function: Callable[..., Array], *arguments: Any) -> Array:
    traced = is_traced(arguments, jax.device_put(0))
    with precision(not traced):
        value = function(*arguments)
        return value if traced else np.float64(value)


@jit
def _over_ordered_pairs(theta: Array, weights: Array, squared: bool) -> Array:
    """By differences, since a matrix product would lose the small distances near a fusion."""
    others = ~jnp.eye(len(theta), dtype=bool)

    def of_row(row: tuple[Array, Array, Array]) -> Array:
        entries, columns, weights = row
        squares = (jnp.where(others & columns[None], theta - entries[None], 0) ** 2).sum(1)
        if not squared:
            squares = jnp.where(squares == 0, 0, jnp.sqrt(jnp.where(squares == 0, 1, squares)))
        return (weights * squares).sum()

    batch = int(np.clip(WORKING_SET // theta.size, 1, len(theta)))
    return jax.lax.map(jax.checkpoint(of_row), (theta, others, weights), batch_size=batch).sum()
