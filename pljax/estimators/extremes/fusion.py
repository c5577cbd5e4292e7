"""What the two fusion penalties share: distances, weights, and the solver's outline."""

import abc
from typing import Any, NamedTuple

import numpy as np

from pljax._tracing import Array, is_traced
from pljax.estimators.extremes.newton import Operator, Point, hollow
from pljax.models.extremes.matrices import (
    as_symmetric,
    as_variogram,
    covariance_to_variogram,
    require,
)

NEIGHBOURS = 5
SHIFT_SHARE = 0.2
DECAY = 4  # the power of distance by which weights fall
WEIGHT_RANGE = 1e-4, 1e2  # relative to the weight between typical nearest neighbours
GAP_PER_PARAMETER = 1e-10
LEAP = 4
MAX_STEPS = 300


class Optimum(NamedTuple):
    strength: float
    point: Point
    objective: float
    gap: float
    labels: np.ndarray
    multipliers: np.ndarray | None = None

    @classmethod
    def unpenalised(cls, variogram: np.ndarray) -> "Optimum":
        point = Point.unconstrained(variogram)
        return cls(0.0, point, point.value, 0.0, np.arange(len(variogram)))

    @property
    def num_clusters(self) -> int:
        return int(self.labels.max()) + 1


class Solver(abc.ABC):
    """Of the likelihood plus a strength times one of the fusion penalties."""

    @abc.abstractmethod
    def penalty(self, point: Point) -> float: ...

    @abc.abstractmethod
    def descend(self, start: Optimum, strength: float, tolerance: float, max_steps: int) -> Optimum:
        """The optimum, from a start that is not far off."""

    @abc.abstractmethod
    def system(self, optimum: Optimum) -> tuple[Operator, Operator]:
        """The objective's Hessian, and a preconditioner for it."""

    def strongest(self, point: Point) -> float:
        """The strength beyond which the penalty's rounding would hide the likelihood."""
        return np.inf

    def solve(self, start: Optimum, strength: float, tolerance: float, max_steps: int) -> Optimum:
        # At an optimum the penalty is below d. From far above that, steps would run up against
        # the edge of the valid matrices, so weaker strengths lead the way.
        size = len(start.labels)
        while strength * (penalty := self.penalty(start.point)) > 2 * LEAP * size:
            if (weaker := LEAP * max(size / penalty, start.strength)) >= strength:
                break
            start = self.descend(start, weaker, max(tolerance, 1e-3), max_steps)
        return self.descend(start, strength, tolerance, max_steps)


def default_tolerance(size: int) -> float:
    return GAP_PER_PARAMETER * max(size * (size - 1) / 2, 100)


def row_distances(matrix: np.ndarray) -> np.ndarray:
    """dᵢⱼ for all pairs, by one matrix product, and so only to about eight digits."""
    entries = hollow(matrix - hollow(matrix).sum() / (matrix.size - len(matrix)))
    return np.sqrt(np.maximum(covariance_to_variogram(entries @ entries.T) - 2 * entries**2, 0))


def components(pairs: np.ndarray, size: int) -> np.ndarray:
    """A label for each variable, where the (m, 2) `pairs` are joined."""
    from scipy.sparse import csgraph, csr_array

    graph = csr_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(size, size))
    return csgraph.connected_components(graph, directed=False)[1]


def spanning_tree(distances: np.ndarray) -> np.ndarray:
    """The minimum spanning tree, as an adjacency matrix, for positive distances."""
    from scipy.sparse import csgraph, csr_array

    # Sparse, because SciPy reads the small entries of a dense matrix as absent edges.
    tree = csgraph.minimum_spanning_tree(csr_array(np.triu(distances, 1))).toarray() > 0
    return tree | tree.T


def fusion_weights(variogram: Any, neighbours: int = NEIGHBOURS) -> np.ndarray:
    """The default weights, which join each variable to its nearest `neighbours`, and to a tree.

    Distances are between rows of log Γ, whose entries are all about equally noisy. A pair's weight
    is h⁻⁴, where h is the height at which Ward's clustering joins it; that pools many distances,
    so one stray pair cannot tie two clusters together.
    """
    from scipy.cluster.hierarchy import cophenet, linkage
    from scipy.spatial.distance import squareform

    variogram = as_variogram(variogram, definite=False)
    size = len(variogram)
    logs = np.log(variogram + np.eye(size))
    # A shift of a whole row comes from one noisy variance, so it counts for less.
    shifts = (logs.sum(1)[:, None] - logs.sum(1)) ** 2 / max(size - 2, 1)
    distances = np.sqrt(np.maximum(row_distances(logs) ** 2 - (1 - SHIFT_SHARE) * shifts, 1e-10))
    heights = squareform(cophenet(linkage(squareform(distances, checks=False), "ward")))
    joined = spanning_tree(heights + 1e-6 * distances)
    distances[np.diag_indices(size)] = heights[np.diag_indices(size)] = np.inf
    np.put_along_axis(joined, distances.argsort(1)[:, : min(neighbours, size - 1)], True, 1)
    weights = np.clip((np.median(distances.min(1)) / heights) ** DECAY, *WEIGHT_RANGE)
    return np.where(joined | joined.T, weights, 0)


def as_weights(weights: Any, size: int) -> Array:
    """Checked weights, whose diagonal means nothing."""
    weights = as_symmetric(weights, "the fusion weights", size)
    if not is_traced(weights):
        require(weights >= 0, weights, "the fusion weights must not be negative")
    return weights * ~np.eye(size, dtype=bool)
