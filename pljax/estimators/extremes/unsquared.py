"""The minimum of the likelihood plus λ·Σ wᵢⱼ·dᵢⱼ, which fuses variables exactly.

This is a semismooth Newton augmented Lagrangian method (Sun, Toh and Yuan 2021). Each weighted
pair has a multiplier, a vector in a ball of radius λ·wᵢⱼ, and is fused where that lies inside the
ball. The duality gap is between those multipliers and an exactly fused Θ.
"""

import functools

import numpy as np

from pljax.estimators.extremes.coupling import Coupling
from pljax.estimators.extremes.fusion import Optimum, Solver, components
from pljax.estimators.extremes.newton import (
    Operator,
    Point,
    conjugate_gradients,
    hollow,
    least_value,
)
from pljax.models.extremes.blocks import block_means

MAX_DIFFERENCES = 2**26  # weighted pairs times variables
SOFTEST, STIFFEST = 1e4, 1e9  # the augmentation, relative to the likelihood's curvature
ACCURACY = 0.1  # of each Newton step
STALE = 6  # conjugate gradient steps beyond which the preconditioner is rebuilt
TINY = 1e-150


def _dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", first, second)


class Unsquared(Solver):
    def __init__(self, weights: np.ndarray) -> None:
        from scipy.sparse import csr_array

        self.size, self.ends = len(weights), np.array(np.nonzero(np.triu(weights, 1)))
        self.weights, count = weights[*self.ends], self.ends.shape[1]
        if count * self.size > MAX_DIFFERENCES:
            raise ValueError(
                f"{count:,} pairs have a fusion weight, and {self.size:,} variables allow "
                f"{MAX_DIFFERENCES // self.size:,}; keep only each variable's nearest neighbours"
            )
        signs, starts = np.tile([1.0, -1.0], count), 2 * np.arange(count + 1)
        self.incidence = csr_array((signs, self.ends.T.ravel(), starts), shape=(count, self.size))

    def differences(self, entries: np.ndarray) -> np.ndarray:
        """For each pair (i, j), row i minus row j, but for columns i and j."""
        rows = self.incidence @ entries
        rows[np.arange(len(rows)), self.ends] = 0
        return rows

    def penalty(self, point: Point) -> float:
        rows = self.differences(point.entries)
        return float(self.weights @ np.sqrt(_dots(rows, rows)))

    def descend(self, start: Optimum, strength: float, tolerance: float, max_steps: int) -> Optimum:
        point, stiffness, precondition = start.point, SOFTEST, None
        smooth = self._smoothed(point, start.multipliers, strength, stiffness)
        trust = np.full(len(self.weights), 0.5)
        for _ in range(max_steps):
            gradient, coupling = point.gradient + smooth.pull, smooth.coupling()
            precondition = precondition or coupling.preconditioner(point)
            hessian = smooth.hessian(point, coupling, trust)
            step, count = conjugate_gradients(hessian, precondition, -gradient, ACCURACY)
            decrease, line = -float(np.vdot(gradient, step)), Line(smooth, step)
            point, length = point.moved(step, -decrease, line.change) or (point, 0.0)
            trust, smooth = line.trust(trust, length), line.at(length)
            is_near = decrease < 100 * tolerance
            if is_near and (found := self._certified(point, smooth, strength)).gap <= tolerance:
                return found
            if not length or decrease < 0.1 * smooth.movement():
                stiffness, precondition = min(10 * stiffness, STIFFEST), None
                smooth = self._smoothed(point, smooth.multipliers, strength, stiffness)
            elif count > STALE:
                precondition = None
        return self._certified(point, smooth, strength)

    def system(self, optimum: Optimum) -> tuple[Operator, Operator]:
        """The objective's Hessian, in which fused pairs are all but rigid, and a preconditioner."""
        smooth = self._smoothed(optimum.point, optimum.multipliers, optimum.strength, STIFFEST)
        coupling, trust = smooth.coupling(), np.ones(len(self.weights))
        return smooth.hessian(optimum.point, coupling, trust), coupling.preconditioner(
            optimum.point
        )

    def _smoothed(
        self, point: Point, anchor: np.ndarray | None, strength: float, stiffness: float
    ) -> "Smoothed":
        scales = 2 * stiffness / (point.precision.diagonal()[self.ends] ** 2).sum(0)
        shifted = self.differences(point.entries)
        shifted *= scales[:, None]
        anchor = np.zeros(shifted.shape) if anchor is None else anchor
        shifted += anchor
        return Smoothed(self, strength * self.weights, scales, anchor, shifted)

    def _certified(self, point: Point, smooth: "Smoothed", strength: float) -> Optimum:
        labels = components(self.ends.T[smooth.norms < smooth.radii], self.size)
        fused = Point(point.variogram, block_means(point.entries, labels))
        objective = fused.value + strength * self.penalty(fused)
        gap = objective - least_value(point.variogram - 2 * smooth.pull)
        return Optimum(strength, fused, objective, gap, labels, smooth.multipliers)


class Smoothed:
    """The augmented Lagrangian's stand-in for the penalty, at one X.

    For each pair it is Huber's function of `shifted` = `anchor` + scale·difference, over the scale.
    """

    def __init__(
        self,
        pairs: Unsquared,
        radii: np.ndarray,
        scales: np.ndarray,
        anchor: np.ndarray,
        shifted: np.ndarray,
    ) -> None:
        self.pairs, self.radii, self.scales = pairs, radii, scales
        self.anchor, self.shifted = anchor, shifted
        self.norms = np.sqrt(_dots(shifted, shifted)) + TINY
        self.shrink = np.minimum(1, radii / self.norms)
        self.multipliers = shifted * self.shrink[:, None]

    @functools.cached_property
    def pull(self) -> np.ndarray:
        """The gradient."""
        return hollow(self.pairs.incidence.T @ self.multipliers)

    def movement(self) -> float:
        """How far the multipliers are from the anchor, in units of the objective."""
        moves = self.multipliers - self.anchor
        return float((_dots(moves, moves) / self.scales).sum())

    def coupling(self) -> Coupling:
        weights = np.zeros((self.pairs.size, self.pairs.size))
        weights[*self.pairs.ends] = self.scales * self.shrink
        return Coupling(weights + weights.T)

    def hessian(self, point: Point, coupling: Coupling, trust: np.ndarray) -> Operator:
        """With the likelihood's. A norm is flat along its vector, to the extent of `trust`."""
        outside = self.shrink < 1
        rows, incidence = self.shifted[outside], self.pairs.incidence[outside]
        flatness = (trust * self.scales * self.shrink / self.norms**2)[outside]
        spread = incidence.T.tocsr()
        signs = spread.data

        def hessian(step: np.ndarray) -> np.ndarray:
            product = point.curvature(step)
            product += coupling(step)
            spread.data = signs * (flatness * _dots(rows, incidence @ step))[spread.indices]
            product -= spread @ rows
            return hollow(product)

        return hessian


class Line:
    """The smoothed penalty along a step, which three numbers for each pair describe."""

    def __init__(self, smooth: Smoothed, step: np.ndarray) -> None:
        self.smooth, self.rows = smooth, smooth.pairs.differences(step)
        self.rows *= smooth.scales[:, None]
        self.cross, self.square = _dots(smooth.shifted, self.rows), _dots(self.rows, self.rows)

    def _norms(self, own: np.ndarray | float, length: float) -> np.ndarray:
        """Of own·shifted + length·rows."""
        squares = (own * self.smooth.norms) ** 2 + length * (2 * own * self.cross)
        return np.sqrt(np.maximum(squares + length**2 * self.square, 0)) + TINY

    def change(self, length: float) -> float:
        norms = np.array([self._norms(1, length), self._norms(1, 0)])
        clipped = np.minimum(norms, self.smooth.radii)
        after, before = clipped * (norms - clipped / 2)
        return float(((after - before) / self.smooth.scales).sum())

    def trust(self, trust: np.ndarray, length: float) -> np.ndarray:
        """How well each multiplier that Newton's equations predict agrees with the next difference.

        Where it does not, the next step sees curvature and so cannot overshoot a kink, as in the
        primal-dual method of Chan, Golub and Mulet (1999).
        """
        norms, radii = self.smooth.norms, self.smooth.radii
        own = 1 - (norms > radii) * trust * self.cross / np.maximum(norms, radii) ** 2
        overlap = own * (norms**2 + length * self.cross) + self.cross + length * self.square
        size = np.maximum(self._norms(own, 1), np.maximum(norms, radii))
        return np.clip(overlap / self._norms(1, length) / size, 0, 1)

    def at(self, length: float) -> Smoothed:
        last = self.smooth
        shifted = length * self.rows
        shifted += last.shifted
        return Smoothed(last.pairs, last.radii, last.scales, last.anchor, shifted)
