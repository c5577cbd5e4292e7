"""The minimum of the likelihood plus λ·Σ wᵢⱼ·d²ᵢⱼ, by Newton's method."""

import numpy as np

from pljax.estimators.extremes.coupling import Coupling
from pljax.estimators.extremes.fusion import Optimum, Solver, components, row_distances
from pljax.estimators.extremes.newton import (
    Operator,
    Point,
    conjugate_gradients,
    hollow,
    least_value,
)

STIFFEST = 1e9  # the penalty's curvature, relative to the likelihood's
ACCURACY = 0.01  # of each Newton step


class Squared(Solver):
    """It never fuses exactly, so variables within `threshold` of each other count as a cluster."""

    def __init__(self, weights: np.ndarray, threshold: float) -> None:
        self.weights, self.threshold = weights, threshold

    def strongest(self, point: Point) -> float:
        return STIFFEST / max((self.weights.sum(1) * point.precision.diagonal() ** 2).max(), 1e-300)

    def penalty(self, point: Point) -> float:
        return float(np.vdot(point.entries, Coupling(self.weights)(point.entries)))

    def descend(self, start: Optimum, strength: float, tolerance: float, max_steps: int) -> Optimum:
        point, coupling = start.point, Coupling(2 * strength * self.weights)
        while True:
            pull = hollow(coupling(point.entries))
            penalty = float(np.vdot(point.entries, pull)) / 2
            gap = point.value + 2 * penalty - least_value(point.variogram - 2 * pull)
            if gap <= tolerance or not max_steps:
                break
            point, decrease = _step(point, coupling, pull)
            max_steps = max_steps - 1 if decrease > 1e-6 * tolerance else 0
        close = np.argwhere(row_distances(point.entries) <= self.threshold)
        labels = components(close, len(self.weights))
        return Optimum(strength, point, point.value + penalty, gap, labels)

    def system(self, optimum: Optimum) -> tuple[Operator, Operator]:
        return _system(optimum.point, Coupling(2 * optimum.strength * self.weights))


def _system(point: Point, coupling: Coupling) -> tuple[Operator, Operator]:
    def hessian(step: np.ndarray) -> np.ndarray:
        return hollow(point.curvature(step) + coupling(step))

    return hessian, coupling.preconditioner(point)


def _step(point: Point, coupling: Coupling, pull: np.ndarray) -> tuple[Point, float]:
    gradient = point.gradient + pull
    step, _ = conjugate_gradients(*_system(point, coupling), -gradient, ACCURACY)
    slope, bend = float(np.vdot(pull, step)), float(np.vdot(step, coupling(step))) / 2
    decrease = -float(np.vdot(gradient, step))
    moved = point.moved(step, -decrease, lambda length: length * (slope + length * bend))
    return (moved[0], decrease) if moved else (point, 0)
