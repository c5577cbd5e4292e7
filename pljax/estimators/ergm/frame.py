"""The coordinates in which a fit by sampling works."""

from typing import NamedTuple

import numpy as np

from pljax.estimators.ergm.regression import Regression


class Frame(NamedTuple):
    """The pseudo-likelihood has unit curvature in these, however the covariates are scaled."""

    origin: np.ndarray  # the coefficients of all the columns at the zero vector
    fitted: np.ndarray
    basis: np.ndarray
    target: np.ndarray  # the observed statistics
    weight: float  # the number of dyads that are in doubt

    @classmethod
    def of(cls, found: Regression, target: np.ndarray) -> "Frame":
        return cls(
            found.coefficients, found.fitted, np.linalg.inv(found.root), target, found.weight
        )

    @property
    def size(self) -> int:
        return self.basis.shape[1]

    @property
    def metric(self) -> np.ndarray:
        """Gives the mean square of a step's effect on the log-odds."""
        return np.eye(self.size) / self.weight

    def coefficients(self, vector: np.ndarray) -> np.ndarray:
        coefficients = np.tile(self.origin, (*vector.shape[:-1], 1))
        coefficients[..., self.fitted] += vector @ self.basis.T
        return coefficients

    def vector(self, coefficients: np.ndarray) -> np.ndarray:
        return np.linalg.solve(self.basis, coefficients[self.fitted] - self.origin[self.fitted])

    def gaps(self, records: np.ndarray) -> np.ndarray:
        """d, from a chain's records."""
        return (records[..., :-1] - self.target)[..., self.fitted] @ self.basis

    def in_columns(self, gaps: np.ndarray) -> np.ndarray:
        return gaps @ np.linalg.pinv(self.basis, rcond=0)

    def t_ratio(self, gaps: np.ndarray) -> np.ndarray:
        """|mean d| / sd d, of each fitted column."""
        gaps = self.in_columns(gaps.reshape(-1, self.size))
        return np.abs(gaps.mean(0)) / np.maximum(gaps.std(0), 1e-300)
