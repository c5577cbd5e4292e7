"""One point of the clusterpath, for use under `jit`, `vmap` and `grad`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array, float_dtype, is_traced
from pljax._warnings import warn
from pljax.estimators.extremes.fusion import (
    MAX_STEPS,
    Optimum,
    Solver,
    as_weights,
    default_tolerance,
)
from pljax.estimators.extremes.newton import balanced, conjugate_gradients, hollow
from pljax.estimators.extremes.objectives import penalised_likelihood
from pljax.estimators.extremes.squared import Squared
from pljax.estimators.extremes.unsquared import Unsquared
from pljax.models.extremes.matrices import as_variogram


def fused_precision(variogram: Any, weights: Any, strength: Any, *, squared: bool = False) -> Array:
    """The Θ that minimises `penalised_likelihood`, differentiable once in all three arguments.

    The solver runs on the host. A traced call gives NaN where an eager one raises or warns.
    """
    variogram = as_variogram(variogram)
    weights = as_weights(weights, len(variogram))
    if np.ndim(strength) or not (is_traced(strength) or 0 <= strength < np.inf):
        raise ValueError(f"strength must be a finite number, not negative; got {strength!r}")
    if is_traced(variogram, weights, strength):
        dtype = float_dtype()
        return _fused(
            jnp.asarray(variogram, dtype), jnp.asarray(strength * weights, dtype), squared
        )
    _, optimum, is_solved = _solve(variogram, float(strength) * weights, squared)
    if not is_solved:
        warn(f"fused_precision did not converge: its duality gap is {optimum.gap:.2g}")
    return optimum.point.precision


def _solve(
    variogram: np.ndarray, weights: np.ndarray, squared: bool
) -> tuple[Solver, Optimum, bool]:
    solver = Squared(weights, 0) if squared else Unsquared(weights)
    tolerance = default_tolerance(len(variogram))
    optimum = solver.solve(Optimum.unpenalised(variogram), 1.0, tolerance / 1e4, MAX_STEPS)
    return solver, optimum, optimum.gap <= tolerance


def _on_host(
    finish: Callable[..., np.ndarray], squared: bool, variogram: Array, *arrays: Array
) -> Array:
    """`finish(solver, optimum, *the arrays after the weights)`."""

    def run(variogram: Array, weights: Array, *more: Array) -> np.ndarray:
        failure = np.full(variogram.shape, np.nan, variogram.dtype)
        try:
            checked = as_variogram(variogram), as_weights(weights, len(variogram))
        except ValueError:
            return failure
        solver, optimum, is_solved = _solve(*checked, squared)
        return finish(solver, optimum, *more).astype(failure.dtype) if is_solved else failure

    result = jax.ShapeDtypeStruct(variogram.shape, variogram.dtype)
    return jax.pure_callback(run, result, variogram, *arrays, vmap_method="sequential")


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _fused(variogram: Array, weights: Array, squared: bool) -> Array:
    return _on_host(lambda _, optimum: optimum.point.precision, squared, variogram, weights)


def _forward(variogram: Array, weights: Array, squared: bool) -> tuple[Array, tuple[Array, ...]]:
    theta = _fused(variogram, weights, squared)
    return theta, (theta, variogram, weights)


def _inverse_hessian(solver: Solver, optimum: Optimum, cotangent: Array) -> np.ndarray:
    cotangent = np.asarray(cotangent, float)
    target = hollow(cotangent - cotangent.diagonal())
    return balanced(conjugate_gradients(*solver.system(optimum), target, 1e-7)[0])


def _backward(squared: bool, saved: tuple[Array, ...], cotangent: Array) -> tuple[Array, Array]:
    theta, variogram, weights = saved
    direction = _on_host(_inverse_hessian, squared, variogram, weights, cotangent)

    def descent(variogram: Array, weights: Array) -> Array:
        slope = jax.grad(penalised_likelihood)(theta, variogram, weights, 1.0, squared=squared)
        return -(slope * direction).sum()

    return jax.grad(descent, (0, 1))(variogram, weights)


_fused.defvjp(_forward, _backward)
