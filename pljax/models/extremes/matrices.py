"""The matrices that describe a Hüsler-Reiss model: the variogram Γ, Σ, the precision Θ and χ.

Eager calls run in NumPy and return float64; traced calls run in JAX and are differentiable.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array, float_dtype, is_traced

ROUNDING = 1e-4  # relative error in symmetry and row sums that files and 32 bits may leave


def namespace(*arrays: Any) -> Any:
    return jnp if is_traced(arrays) else np


def as_square(matrix: Any, name: str, size: int | None = None) -> Array:
    try:
        matrix = jnp.asarray(matrix) if is_traced(matrix) else np.asarray(matrix, float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a square matrix of numbers") from error
    if matrix.ndim != 2 or len(matrix) != matrix.shape[1] or size not in (None, len(matrix)):
        wanted = "be a square matrix" if size is None else f"have shape {(size, size)}"
        raise ValueError(f"{name} must {wanted}; got shape {matrix.shape}")
    return matrix if jnp.issubdtype(matrix.dtype, jnp.floating) else matrix.astype(float_dtype())


def as_symmetric(matrix: Any, name: str, size: int | None = None) -> Array:
    """The matrix without its rounding errors. Traced values cannot be checked."""
    matrix = as_square(matrix, name, size)
    if not is_traced(matrix):
        require(np.isfinite(matrix), matrix, f"{name} must be finite")
        mirrored = np.abs(matrix - matrix.T) <= ROUNDING * np.abs(matrix).max()
        require(mirrored, matrix, f"{name} must be symmetric")
    return (matrix + matrix.T) / 2


def require(allowed: np.ndarray, matrix: np.ndarray, rule: str) -> None:
    if not allowed.all():
        place = tuple(np.argwhere(~allowed)[0].tolist())
        raise ValueError(f"{rule}, but holds {matrix[place]:g} at {place}")


def as_variogram(variogram: Any, size: int | None = None, *, definite: bool = True) -> Array:
    """A checked Γ. Unless `definite`, it may be singular, as from too few rows."""
    variogram = as_symmetric(variogram, "the variogram", size)
    if not is_traced(variogram):
        diagonal = np.eye(len(variogram), dtype=bool)
        is_zero = np.abs(variogram) <= ROUNDING * np.abs(variogram).max()
        require(is_zero | ~diagonal, variogram, "the variogram's diagonal must be zero")
        require(
            (variogram > 0) | diagonal, variogram, "a valid variogram is positive off its diagonal"
        )
        variogram = np.where(diagonal, 0, variogram)
        if not is_definite(variogram + (not definite) * 1e-6 * variogram.max() * ~diagonal):
            raise ValueError(
                "this is not a valid variogram: it is not conditionally negative definite (the "
                "covariance that it implies is singular or has a negative eigenvalue)"
            )
    return variogram


def is_definite(variogram: np.ndarray) -> bool:
    return log_determinant(centred(-variogram / 2)) > -np.inf


def as_precision(precision: Any, size: int | None = None) -> Array:
    precision = as_symmetric(precision, "the precision matrix", size)
    if not is_traced(precision):
        if not is_balanced(precision):
            row = np.abs(precision.sum(1)).argmax()
            raise ValueError(
                f"each row of the precision matrix must sum to zero, but row {row} sums to "
                f"{precision[row].sum():g}"
            )
        if log_determinant(precision) == -np.inf:
            raise ValueError(
                "the precision matrix must be positive semi-definite of rank d − 1; this one has "
                "a negative eigenvalue, or its graph is disconnected"
            )
    return precision


def is_balanced(matrix: Array) -> Array:
    """Whether it is symmetric with rows that sum to zero."""
    slack = ROUNDING * abs(matrix).max()
    return (abs(matrix - matrix.T).max() <= slack) & (abs(matrix.sum(1)).max() <= slack)


def centred(matrix: Array) -> Array:
    matrix = matrix - matrix.mean(0)
    return matrix - matrix.mean(1, keepdims=True)


def with_zero_sums(matrix: Array) -> Array:
    """The matrix with the diagonal that makes each row sum to zero."""
    xp = namespace(matrix)
    matrix = matrix - xp.diag(matrix.diagonal())
    return matrix - xp.diag(matrix.sum(1))


def factorise(matrix: Array) -> tuple[Array, Array]:
    """A Cholesky factor, and log|M|₊, for a matrix M whose rows sum to zero.

    The factor is of M + c·11ᵀ/d, which replaces the zero eigenvalue by c, the diagonal's mean.
    log|M|₊ is −∞ unless M is positive semi-definite of rank d − 1.
    """
    xp, size = namespace(matrix), len(matrix)
    level = matrix.trace() / size
    lifted = matrix + level / size
    if xp is np:
        try:
            factor = np.linalg.cholesky(lifted)
        except np.linalg.LinAlgError:
            return lifted, -np.inf
    else:
        factor = jnp.linalg.cholesky(jax.lax.stop_gradient(lifted))
    noise = 2 * size * xp.finfo(lifted.dtype).eps * lifted.diagonal()
    valid = (level > 0) & (factor.diagonal() ** 2 > noise).all()
    if xp is jnp:  # again, where no NaN can reach a gradient
        factor = jnp.linalg.cholesky(jnp.where(valid, lifted, jnp.eye(size, dtype=lifted.dtype)))
    elif not valid:
        return factor, -np.inf
    value = 2 * xp.log(factor.diagonal()).sum() - xp.log(xp.where(valid, level, 1))
    return factor, jnp.where(valid, value, -np.inf) if xp is jnp else float(value)


def log_determinant(matrix: Array) -> Array:
    return factorise(matrix)[1]


def triangular_inverse(lower: Array) -> Array:
    """On the host, by NumPy alone: SciPy has a second BLAS, whose idle threads starve the first."""
    if is_traced(lower):
        identity = jnp.eye(len(lower), dtype=lower.dtype)
        return jax.scipy.linalg.solve_triangular(lower, identity, lower=True)
    if len(lower) <= 32:
        return np.linalg.inv(lower)
    half, inverse = len(lower) // 2, np.zeros(lower.shape)
    first = inverse[:half, :half] = triangular_inverse(lower[:half, :half])
    second = inverse[half:, half:] = triangular_inverse(lower[half:, half:])
    inverse[half:, :half] = -second @ lower[half:, :half] @ first
    return inverse


def pseudo_inverse(factor: Array, log_det: Array) -> Array:
    """Of the matrix that `factorise` was given; NaN if that was not valid."""
    root = triangular_inverse(factor)
    root -= root.mean(1, keepdims=True)
    with jax.default_matmul_precision("highest"):
        return root.T @ root * namespace(root).where(log_det > -np.inf, 1, np.nan)


def covariance_to_variogram(covariance: Any) -> Array:
    """Γᵢⱼ = Σᵢᵢ + Σⱼⱼ − 2Σᵢⱼ, for any covariance matrix."""
    covariance = as_square(covariance, "the covariance")
    variances = covariance.diagonal()
    return variances[:, None] + variances - 2 * covariance


def variogram_to_covariance(variogram: Any) -> Array:
    """Σ = P(−Γ/2)P, where P = I − 11ᵀ/d."""
    return centred(-as_symmetric(variogram, "the variogram") / 2)


def precision_to_covariance(precision: Any) -> Array:
    """Σ, the pseudo-inverse of Θ."""
    return pseudo_inverse(*factorise(centred(as_precision(precision))))


def covariance_to_precision(covariance: Any) -> Array:
    """Θ, the pseudo-inverse of PΣP."""
    return variogram_to_precision(covariance_to_variogram(covariance))


def variogram_to_precision(variogram: Any) -> Array:
    """Θ from Γ.

    >>> variogram_to_precision([[0, 2], [2, 0]]).round(6).tolist()
    [[0.5, -0.5], [-0.5, 0.5]]
    """
    return pseudo_inverse(*factorise(centred(-as_variogram(variogram) / 2)))


def precision_to_variogram(precision: Any) -> Array:
    """Γ from Θ."""
    return covariance_to_variogram(precision_to_covariance(precision))


def variogram_to_chi(variogram: Any) -> Array:
    """The extremal correlation χ = 2 − 2Φ(√Γ / 2), entry by entry."""
    if is_traced(variogram):
        is_zero = variogram == 0  # the root has no slope there
        root = jnp.sqrt(jnp.where(is_zero, 1, variogram))
        return jnp.where(is_zero, 1, 2 * jax.scipy.special.ndtr(-root / 2))
    from scipy.special import ndtr

    variogram = np.asarray(variogram, float)
    require(~(variogram < 0), variogram, "a variogram cannot be negative")
    return 2 * ndtr(-np.sqrt(variogram) / 2)


def chi_to_variogram(chi: Any) -> Array:
    """Γ from χ, entry by entry."""
    if is_traced(chi):
        return (2 * jax.scipy.special.ndtri(chi / 2)) ** 2
    from scipy.special import ndtri

    chi = np.asarray(chi, float)
    require(~((chi < 0) | (chi > 1)), chi, "chi must lie between 0 and 1")
    return (2 * ndtri(chi / 2)) ** 2
