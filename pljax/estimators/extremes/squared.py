"""The minimum of the likelihood plus λ·Σ wᵢⱼ·d²ᵢⱼ, by Newton's method."""

import numpy as np

from pljax.estimators.extremes.coupling import Coupling
from pljax.estimators.extremes.fusion import Optimum, components, row_distances
from pljax.estimators.extremes.newton import (
    Operator,
    Point,
    conjugate_gradients,
    hollow,
    least_value,
)

ACCURACY = 0.01  # of each Newton step


class Squared:
    """It never fuses exactly, so variables within `threshold` of each other count as a cluster."""

    def __init__(self, weights: np.ndarray, threshold: float) -> None:
        self.weights, self.threshold = weights, threshold

    def solve(self, start: Optimum, strength: float, tolerance: float, max_steps: int) -> Optimum:
        point, coupling = start.point, Coupling(2 * strength * self.weights)
        while True:
            pull = hollow(coupling(point.entries))
            penalty = float(np.vdot(point.entries, pull)) / 2
            gap = point.value + 2 * penalty - least_value(point.variogram - 2 * pull)
            if gap <= tolerance or not max_steps or not (after := _step(point, coupling, pull)):
                break
            point, max_steps = after, max_steps - 1
        close = np.argwhere(row_distances(point.entries) <= self.threshold)
        labels = components(close, len(self.weights))
        return Optimum(strength, point, point.value + penalty, gap, labels)

    def system(self, optimum: Optimum) -> tuple[Operator, Operator]:
        """The objective's Hessian, and a preconditioner for it."""
        return _system(optimum.point, Coupling(2 * optimum.strength * self.weights))


def _system(point: Point, coupling: Coupling) -> tuple[Operator, Operator]:
    def hessian(step: np.ndarray) -> np.ndarray:
        return hollow(point.curvature(step) + coupling(step))

    return hessian, coupling.preconditioner(point)


def _step(point: Point, coupling: Coupling, pull: np.ndarray) -> Point | None:
    gradient = point.gradient + pull
    step, _ = conjugate_gradients(*_system(point, coupling), -gradient, ACCURACY)
    slope, bend = float(np.vdot(pull, step)), float(np.vdot(step, coupling(step))) / 2
    moved = point.moved(step, float(np.vdot(gradient, step)), lambda t: t * (slope + t * bend))
    return moved and moved[0]
