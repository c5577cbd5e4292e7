"""The quadratic ½·Σ cᵢⱼ·d²ᵢⱼ(X), and Newton systems that it dominates.

It is the squared fusion penalty, and nearly the Hessian of the smoothed unsquared one.
"""

from typing import Any

import numpy as np

from pljax.estimators.extremes.newton import Operator, Point, hollow
from pljax.models.extremes.matrices import triangular_inverse

LEAST_SINGLE_GAIN = 1e-10
SPARSE_SHARE = 0.06  # of non-zero entries, below which a sparse product is the faster


class Coupling:
    def __init__(self, weights: np.ndarray) -> None:
        from scipy.sparse import csr_array

        self.weights, self.degrees = weights, weights.sum(1)
        self.laplacian = np.diag(self.degrees) - weights
        is_sparse = np.count_nonzero(weights) < SPARSE_SHARE * weights.size
        self._laplacian: Any = csr_array(self.laplacian) if is_sparse else self.laplacian

    def __call__(self, entries: np.ndarray) -> np.ndarray:
        """A matrix whose `hollow` part is the gradient at `entries`."""
        product = self._laplacian @ entries
        product -= self.weights * entries
        return product

    def preconditioner(self, point: Point) -> Operator:
        """Roughly the inverse Hessian of the likelihood plus this, whichever is the stiffer.

        The main part is diagonal in the basis that diagonalises both Σ and the Laplacian. It
        wrongly couples Θ's diagonal too, which two more parts repair: one is exact for steps
        Xᵢⱼ = uᵢ + uⱼ, which move the diagonal most, and one for steps in a single entry.
        """
        covariance, size = point.covariance, len(self.weights)
        factor = point.factor - point.factor.mean(0)
        stiffness, rotation = np.linalg.eigh(factor.T @ (self._laplacian @ factor))
        basis = factor @ rotation
        stiffness = np.outer(np.maximum(stiffness, 0), (basis**2).sum(0))
        gains = 2 / (2 + stiffness + stiffness.T)

        squares = covariance**2
        sums = squares.sum(0)
        shifts = size**2 * squares + size * (sums[:, None] + sums) + sums.sum()
        shifts += (size - 2) * self.laplacian
        shifts = triangular_inverse(np.linalg.cholesky(shifts + 1e-12 * np.diag(shifts.diagonal())))

        others = np.maximum(self.degrees[:, None] - self.weights, 0)
        singles = 0.5 / (point.fitted**2 + others + others.T + np.eye(size))
        # 32 bits halve the cost, and are enough while their rounding leaves this positive definite.
        dtype = np.float32 if gains.min() > LEAST_SINGLE_GAIN else np.float64
        basis, gains = basis.astype(dtype), gains.astype(dtype)

        def precondition(residual: np.ndarray) -> np.ndarray:
            inner = basis.T @ residual.astype(dtype) @ basis
            inner *= gains
            step = singles * residual
            step += basis @ inner @ basis.T
            step += shifts.T @ (shifts @ (4 * residual.sum(1)))
            return hollow(step)

        return precondition
