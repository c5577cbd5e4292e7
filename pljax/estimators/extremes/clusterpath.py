"""The clusterpath: the penalised fit along a range of strengths, and the choice of one."""

import itertools
import math
from typing import Any

import numpy as np

from pljax._loop import Progress
from pljax.estimators.extremes import fusion
from pljax.estimators.extremes.evidence import as_strengths, gather
from pljax.estimators.extremes.fusion import Optimum, Solver
from pljax.estimators.extremes.newton import Point, least_value
from pljax.estimators.extremes.squared import Squared
from pljax.estimators.extremes.unsquared import Unsquared
from pljax.estimators.fit import Fit, Path
from pljax.estimators.status import Status
from pljax.models import Model
from pljax.models.extremes.blocks import block_means, count_parameters
from pljax.models.extremes.margins import Threshold
from pljax.samplers.drawing import require_count

MAX_POINTS = 60
LONGEST_STRIDE = 8.0  # between neighbouring strengths, while no clusters merge
FINEST_STRIDE = 1.2  # beside the chosen point, where several merge at once
SQUARED_THRESHOLD = 0.01  # of the median distance between variables before any penalty


def clusterpath(
    model: Model,
    x: Any = None,
    *,
    variogram: Any = None,
    num_observations: int | None = None,
    threshold: Threshold = "auto",
    fusion_weights: Any = None,
    strengths: Any = None,
    squared: bool = False,
    fusion_threshold: float | None = None,
    refit: bool = False,
    tolerance: float | None = None,
    max_steps: int = fusion.MAX_STEPS,
) -> Fit:
    """Cluster the variables of a Hüsler-Reiss model, by fusing the rows of its precision matrix.

    At each strength λ it minimises −log|Θ|₊ − ½·tr(ΓΘ) + λ·Σ wᵢⱼ·dᵢⱼ(Θ), with a duality gap in
    `fit.path.details["gap"]`. It chooses the weakest λ whose clusters, once refitted, have the
    least BIC; they are `fit.details["labels"]`.

    Args:
        x: raw data or data on the Pareto scale; see `extremes.empirical_variogram` for `threshold`.
        variogram: Γ, in place of `x`. Choosing among strengths then needs `num_observations`.
        fusion_weights: a symmetric matrix; by default `extremes.fusion_weights`.
        strengths: the λ values; by default from before the first fusion to the last.
        squared: penalise d²ᵢⱼ, as HRClusterpath does. That never fuses exactly, so variables
            within `fusion_threshold` of each other form a cluster; by default, within 1% of the
            median dᵢⱼ of the unpenalised Θ.
        refit: return the unpenalised fit on the chosen clusters as `fit.theta`.
        tolerance: the gap to reach; by default 1e-10 for each parameter, and at least 1e-8.
        max_steps: Newton steps at each strength.

    >>> import jax, pljax
    >>> model, blocks = pljax.models.HuslerReiss(6), [[-3, -0.3], [-0.3, -1]]
    >>> theta = {"precision": pljax.extremes.blocks_to_precision(blocks, [0, 1, 0, 1, 0, 1])}
    >>> x = pljax.samplers.sample(model, theta, key=jax.random.key(0), draws=2000)
    >>> pljax.estimators.clusterpath(model, x).details["labels"].tolist()
    [0, 1, 0, 1, 0, 1]
    """
    evidence = gather(model, x, variogram, num_observations, threshold)
    variogram, size = evidence.variogram, model.num_sites
    strengths = None if strengths is None else as_strengths(strengths)
    if evidence.rows is None and (strengths is None or len(strengths) > 1):
        raise ValueError(
            "choosing a point on the path needs num_observations=, the number of extreme rows "
            "that the variogram was estimated from"
        )
    require_count("max_steps", max_steps)
    tolerance = fusion.default_tolerance(size) if tolerance is None else tolerance
    if not tolerance > 0:
        raise ValueError(f"tolerance must be positive; got {tolerance!r}")
    if fusion_threshold is not None and not (squared and fusion_threshold >= 0):
        raise ValueError("fusion_threshold is a distance, not negative, and only for squared=True")
    if fusion_weights is None:
        fusion_weights = fusion.fusion_weights(variogram)
    weights, start = fusion.as_weights(fusion_weights, size), Optimum.unpenalised(variogram)
    distances = fusion.row_distances(start.point.entries)
    distances = np.maximum(distances, 1e-4 * np.abs(start.point.entries).max())
    if fusion_threshold is None:
        fusion_threshold = SQUARED_THRESHOLD * float(np.median(distances[np.triu_indices(size, 1)]))
    solver = Squared(weights, fusion_threshold) if squared else Unsquared(weights)

    with Progress("clusterpath", "strengths") as progress:
        walk = _Walk(solver, start, evidence.rows or math.nan, tolerance, max_steps, progress)
        if strengths is None:
            fewest = fusion.components(np.argwhere(weights), size).max() + 1
            walk.explore(_weakest(start.point, distances, weights, squared), fewest)
            strengths = np.array(sorted(walk.points))
        else:
            for strength in np.unique(strengths):
                walk.visit(strength, walk.last)

    points = [walk.points[strength] for strength in strengths]
    objective, labels, criterion, gap = map(np.array, zip(*points, strict=True))
    chosen = np.int32(np.flatnonzero(strengths == walk.best.strength)[0])
    details = {"gap": gap, "num_clusters": labels.max(1) + 1}
    point = (
        Point.unconstrained(block_means(variogram, labels[chosen])) if refit else walk.best.point
    )
    parameters = count_parameters(labels[chosen] if refit or not squared else start.labels)
    return evidence.fit(
        "clusterpath",
        point.precision,
        Status.CONVERGED if (gap <= tolerance).all() else Status.OPEN_GAP,
        Path(strengths, objective, labels, criterion, chosen, details),
        labels=labels[chosen],
        parameters=np.int32(parameters),
        fusion_weights=weights,
        **({"fusion_threshold": np.float64(fusion_threshold)} if squared else {}),
    )


def _weakest(start: Point, distances: np.ndarray, weights: np.ndarray, squared: bool) -> float:
    """A strength at which the first pairs are still well apart."""
    if not weights.any():
        return 1.0
    diagonal, weighted = start.precision.diagonal(), weights > 0
    force = (1 if squared else distances) / (diagonal[:, None] + diagonal) / diagonal.mean()
    return float(1 / (weights[weighted] / force[weighted]).max() / 4)


class _Walk:
    """The points visited so far. Only the best and the last keep their matrices."""

    def __init__(
        self,
        solver: Solver,
        start: Optimum,
        rows: float,
        tolerance: float,
        max_steps: int,
        progress: Progress,
    ) -> None:
        self.solver, self.rows, self.progress = solver, rows, progress
        self.limits = tolerance, max_steps
        self.best = self.last = start
        self.least = math.inf
        self.points: dict[float, tuple[float, np.ndarray, float, float]] = {}

    def visit(self, strength: float, start: Optimum) -> Optimum:
        self.last = found = self.solver.solve(start, strength, *self.limits)
        # The fit on given clusters is that of the variogram's block means.
        refitted = least_value(block_means(found.point.variogram, found.labels))
        bic = self.rows * refitted + math.log(self.rows) * count_parameters(found.labels)
        if not self.points or (bic, strength) < (self.least, self.best.strength):
            self.best, self.least = found, bic
        self.points[strength] = found.objective, found.labels, bic, found.gap
        self.progress.advance(1, 1)
        return found

    def explore(self, strength: float, fewest: int) -> None:
        """Double the strength until `fewest` clusters are left, then look closer near the best."""
        stride = 2.0
        while len(self.points) < MAX_POINTS and strength < self.solver.strongest(self.last.point):
            before = self.last.num_clusters
            if (count := self.visit(strength, self.last).num_clusters) <= fewest:
                break
            stride = min(stride * math.sqrt(2), LONGEST_STRIDE) if count == before else 2.0
            strength *= stride
        while (between := self._unexplored()) is not None:
            self.visit(between, self.best)

    def _unexplored(self) -> float | None:
        """A strength that may give clusters between the best ones and their neighbours."""
        strengths = sorted(self.points)
        best = self.best.labels
        for low, high in itertools.pairwise(strengths):
            ends = self.points[low][1], self.points[high][1]
            is_beside = any(np.array_equal(labels, best) for labels in ends)
            if is_beside and abs(ends[0].max() - ends[1].max()) > 1 and high > FINEST_STRIDE * low:
                return math.sqrt(low * high)
        return None
