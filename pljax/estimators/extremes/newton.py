"""Newton's method for the variogram likelihood plus a convex term, on the host in 64 bits.

The unknown X is Θ off its diagonal. It, its gradients and its steps are all symmetric matrices
with a zero diagonal, so the d²×d² Hessian is only ever applied, by a few matrix products.
"""

import functools
from collections.abc import Callable

import numpy as np

from pljax.models.extremes.matrices import (
    centred,
    covariance_to_variogram,
    factorise,
    log_determinant,
    pseudo_inverse,
)

MAX_CONJUGATE_STEPS = 500
SHORTEST_STEP = 1e-12

Operator = Callable[[np.ndarray], np.ndarray]


def hollow(matrix: np.ndarray) -> np.ndarray:
    """The symmetric part, without its diagonal."""
    matrix = matrix + matrix.T
    matrix /= 2
    np.fill_diagonal(matrix, 0)
    return matrix


def balanced(entries: np.ndarray) -> np.ndarray:
    """Θ from X."""
    matrix = entries.copy()
    np.fill_diagonal(matrix, -entries.sum(1))
    return matrix


class Point:
    """The negative log-likelihood and its derivatives at one X; its value is +∞ if X is invalid."""

    def __init__(self, variogram: np.ndarray, entries: np.ndarray) -> None:
        self.variogram, self.entries, self.precision = variogram, entries, balanced(entries)
        self.factor, self._log_det = factorise(self.precision)
        self.value = float(-self._log_det - np.vdot(variogram, entries) / 2)

    @classmethod
    def unconstrained(cls, variogram: np.ndarray) -> "Point":
        return cls(variogram, hollow(pseudo_inverse(*factorise(centred(-variogram / 2)))))

    @functools.cached_property
    def covariance(self) -> np.ndarray:
        return pseudo_inverse(self.factor, self._log_det)

    @functools.cached_property
    def fitted(self) -> np.ndarray:
        """The variogram of X."""
        return covariance_to_variogram(self.covariance)

    @property
    def gradient(self) -> np.ndarray:
        return (self.fitted - self.variogram) / 2

    def curvature(self, step: np.ndarray) -> np.ndarray:
        """A matrix whose `hollow` part is the Hessian times `step`."""
        product = self.covariance @ balanced(step) @ self.covariance
        product -= product.diagonal().copy()
        return product

    def moved(
        self,
        step: np.ndarray,
        slope: float,
        other: Callable[[float], float] = lambda length: 0,
        ceiling: float = np.inf,
    ) -> "tuple[Point, float] | None":
        """A point along `step` that is low enough, and how far along it is; None if there is none.

        `other(length)` is the change in the rest of the objective. Entries stop at `ceiling`.
        """
        length, highest = 1.0, self.value + self.noise
        while length > SHORTEST_STEP:
            trial = Point(self.variogram, np.minimum(self.entries + length * step, ceiling))
            if trial.value + other(length) <= highest + 1e-4 * length * slope:
                return trial, length
            length /= 2
        return None

    @property
    def noise(self) -> float:
        """The rounding error of `value`."""
        return 1e-15 * (abs(self.value) + self.precision.diagonal() @ self.fitted.max(1))


def least_value(variogram: np.ndarray) -> float:
    """The minimum of the negative log-likelihood; −∞ unless the variogram is valid.

    Adding ⟨G, X⟩ to the likelihood takes 2G from its variogram, so this gives every dual bound.
    """
    return log_determinant(centred(-variogram / 2)) + len(variogram) - 1


def conjugate_gradients(
    hessian: Operator, precondition: Operator, target: np.ndarray, accuracy: float
) -> tuple[np.ndarray, int]:
    """The solution, to a relative `accuracy` in the preconditioner's norm, and the steps taken."""
    solution, residual = np.zeros_like(target), target.copy()
    direction = precondition(residual)
    size = float(np.vdot(residual, direction))
    goal, steps = accuracy**2 * size, 0
    while size > goal and steps < MAX_CONJUGATE_STEPS:
        product = hessian(direction)
        curvature = float(np.vdot(direction, product))
        if not curvature > 0:
            break
        solution += size / curvature * direction
        residual -= size / curvature * product
        scaled = precondition(residual)
        size, last = float(np.vdot(residual, scaled)), size
        direction = scaled + size / last * direction
        steps += 1
    return solution, steps
