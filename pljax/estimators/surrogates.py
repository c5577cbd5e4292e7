"""Cheap convex stand-ins for the negative log-likelihood near one θ. On the host."""

from collections.abc import Callable

import numpy as np

# A step in θ to the value, gradient and Hessian there.
Surrogate = Callable[[np.ndarray], tuple[float, np.ndarray, np.ndarray]]

FLAT = 1e-9  # curvatures below this share of the coordinates' own count as none


def _spectrum(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    unit = np.sqrt(np.abs(np.diagonal(matrix)))
    unit = np.where(unit > 0, unit, 1.0)
    curvatures, axes = np.linalg.eigh(matrix / unit / unit[:, None])
    return curvatures, axes, unit


def inverse(matrix: np.ndarray) -> np.ndarray:
    """Of a symmetric matrix, whatever the scales of its coordinates; zero where it is flat."""
    curvatures, axes, unit = _spectrum(matrix)
    curvatures = np.where(np.abs(curvatures) > FLAT, np.abs(curvatures), np.inf)
    return (axes / curvatures) @ axes.T / unit / unit[:, None]


def flat_direction(matrix: np.ndarray) -> np.ndarray | None:
    curvatures, axes, _ = _spectrum(matrix)
    return axes[:, 0] if curvatures[0] <= FLAT else None


def minimise(surrogate: Surrogate, size: int, steps: int = 60, gain: float = 1e-8) -> np.ndarray:
    """Newton's method from zero, until a step promises less than `gain`."""
    point = np.zeros(size)
    value, gradient, hessian = surrogate(point)
    for _ in range(steps):
        if not np.isfinite(value + gradient.sum() + hessian.sum()):
            break
        step = -inverse(hessian) @ gradient
        while -(gradient @ step) > gain:
            found = surrogate(point + step)
            if found[0] <= value + 0.1 * gradient @ step:
                point, (value, gradient, hessian) = point + step, found
                break
            step = step / 2
        else:
            break
    return point


def quadratic(gradient: np.ndarray, hessian: np.ndarray) -> Surrogate:
    def surrogate(step: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        return float(step @ (gradient + hessian @ step / 2)), gradient + hessian @ step, hessian

    return surrogate


def log_sum_exp(base: np.ndarray, slopes: np.ndarray) -> Surrogate:
    """The mean over axis 0 of log Σ exp(base + slopes·step), the sum being over axis 1."""

    def surrogate(step: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        exponents = base + slopes @ step
        peak = exponents.max(1, keepdims=True)
        weights = np.exp(exponents - peak)
        total = weights.sum(1, keepdims=True)
        weights /= total
        means = np.einsum("tg,tgp->tp", weights, slopes)
        spread = ((slopes - means[:, None]) * np.sqrt(weights)[..., None]).reshape(-1, len(step))
        return np.mean(peak + np.log(total)), means.mean(0), spread.T @ spread / len(slopes)

    return surrogate


def plus(first: Surrogate, second: Surrogate, weight: float = 1.0) -> Surrogate:
    """first + weight·second."""

    def surrogate(step: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        one, other = first(step), second(step)
        return one[0] + weight * other[0], one[1] + weight * other[1], one[2] + weight * other[2]

    return surrogate


def escape(differences: np.ndarray, log_weights: np.ndarray) -> np.ndarray | None:
    """A direction in which no sample lies beyond the data, if there is one.

    The data are then on the edge of what the model can produce, and no finite θ matches them.
    """
    weights = np.exp(log_weights)
    sizes = np.sqrt(weights @ differences**2 / weights.sum())
    differences = differences / np.maximum(sizes, 1e-300)
    # Reweighting the samples to match such data leaves them no spread in that direction.
    reweighted, size = log_sum_exp(log_weights[None], differences[None]), len(sizes)
    before, after = (reweighted(point)[2] for point in (np.zeros(size), minimise(reweighted, size)))
    if np.linalg.eigvals(inverse(before) @ after).real.min() > 0.05:
        return None

    from scipy.optimize import linprog

    rays = np.unique(differences[differences.any(1)], axis=0)
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    best = linprog(rays.sum(0), rays, np.zeros(len(rays)), bounds=(-1, 1))
    return best.x if best.success and best.fun < -1e-6 else None
