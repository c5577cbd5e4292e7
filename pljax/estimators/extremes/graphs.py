"""Hüsler-Reiss fits whose precision matrix is zero off a graph."""

from typing import Any

import numpy as np

from pljax._loop import Progress
from pljax.estimators.extremes.evidence import Evidence, gather
from pljax.estimators.extremes.fusion import components, spanning_tree
from pljax.estimators.extremes.newton import Point, conjugate_gradients, hollow
from pljax.estimators.fit import Fit
from pljax.estimators.status import Status
from pljax.models import Model
from pljax.models.extremes.blocks import as_labels, block_means, count_parameters
from pljax.models.extremes.margins import Threshold
from pljax.models.extremes.matrices import as_square, as_symmetric, require
from pljax.models.network import Network

MAX_STEPS = 200
TOLERANCE = 1e-9  # of the fitted variogram on each edge, relative to the given one
NEARLY_WORST = 0.7
UNBOUNDED = 1e10  # Θᵢᵢ·Γᵢⱼ, beyond which the likelihood is taken to have no minimum


def extremal_tree(
    model: Model, x: Any = None, *, variogram: Any = None, threshold: Threshold = "auto"
) -> Fit:
    """The fit on the minimum spanning tree of the variogram (Engelke and Volgushev 2022).

    The tree is `fit.details["edges"]`. The arguments are those of `clusterpath`.
    """
    evidence = gather(model, x, variogram, None, threshold, definite=False)
    tree = _spread_over(evidence.variogram, spanning_tree(evidence.variogram))
    return graph_fit(evidence, "extremal_tree", tree, Status.CONVERGED)


def emtp2(
    model: Model, x: Any = None, *, variogram: Any = None, threshold: Threshold = "auto"
) -> Fit:
    """The fit under total positivity: Θᵢⱼ ≤ 0 (Röttger, Engelke and Zwiernik 2023).

    It is sparse with no tuning, and exists even with fewer rows than variables. Its graph is
    `fit.details["edges"]`. The arguments are those of `clusterpath`.
    """
    evidence = gather(model, x, variogram, None, threshold, definite=False)
    tree = _spread_over(evidence.variogram, spanning_tree(evidence.variogram))
    return graph_fit(evidence, "emtp2", *_minimise(tree, None, TOLERANCE))


def variogram_fit(
    model: Model,
    x: Any = None,
    *,
    graph: Any = None,
    clusters: Any = None,
    variogram: Any = None,
    threshold: Threshold = "auto",
) -> Fit:
    """The unpenalised fit to the variogram: on a given `graph`, on given `clusters`, or in full.

    Args:
        graph: (m, 2) edges, an adjacency matrix, a `Network` or a networkx graph. Nodes are
            column numbers, or the names of a data frame's columns.
        clusters: a label for each variable, or a list of each cluster's variables.
    """
    if graph is not None and clusters is not None:
        raise ValueError("pass either graph= or clusters=, and not both")
    evidence = gather(model, x, variogram, None, threshold, definite=graph is None)
    size = model.num_sites
    if graph is not None:
        joined = _adjacency(graph, size, list(getattr(x, "columns", ())))
        return graph_fit(evidence, "variogram_fit", *complete(evidence.variogram, joined))
    labels = np.arange(size) if clusters is None else as_labels(clusters, size)
    point = Point.unconstrained(block_means(evidence.variogram, labels))
    details: dict[str, Any] = {"labels": labels, "parameters": np.int32(count_parameters(labels))}
    return evidence.fit("variogram_fit", point.precision, **({} if clusters is None else details))


def complete_variogram(variogram: Any, graph: Any) -> np.ndarray:
    """The valid variogram that equals this one on a connected graph, and has Θ = 0 off it.

    Entries off the graph are ignored, and may be NaN. See `estimators.variogram_fit` for `graph`.

    >>> complete_variogram([[0, 1, 9], [1, 0, 2], [9, 2, 0]], [(0, 1), (1, 2)]).round(6).tolist()
    [[0.0, 1.0, 3.0], [1.0, 0.0, 2.0], [3.0, 2.0, 0.0]]
    """
    names = list(getattr(variogram, "columns", ()))
    variogram = as_square(variogram, "the variogram")
    joined = _adjacency(graph, len(variogram), names)
    variogram = as_symmetric(np.where(joined, variogram, 0), "the variogram")
    require((variogram > 0) | ~joined, variogram, "a valid variogram is positive on each edge")
    point, status = complete(variogram, joined)
    if status != Status.CONVERGED:
        raise ValueError("no valid variogram has these entries on the edges of this graph")
    return point.fitted


def graph_fit(evidence: Evidence, method: str, point: Point, status: Status, **more: Any) -> Fit:
    edges = np.argwhere(np.triu(point.entries)).astype(np.int32)
    details = {"edges": edges, "parameters": np.int32(len(edges))}
    return evidence.fit(method, point.precision, status, **details, **more)


def complete(
    variogram: np.ndarray, joined: np.ndarray, tolerance: float = TOLERANCE
) -> tuple[Point, Status]:
    return _minimise(_spread_over(variogram, joined), joined, tolerance)


def _spread_over(variogram: np.ndarray, joined: np.ndarray) -> Point:
    """A valid point on a connected graph, which on a tree is the optimum."""
    share = 2 * (len(joined) - 1) / joined.sum()
    return Point(variogram, np.where(joined, -share / np.where(joined, variogram, 1), 0))


def _minimise(point: Point, joined: np.ndarray | None, tolerance: float) -> tuple[Point, Status]:
    """Newton's method on the entries in `joined`; if None, on all, keeping them at most zero."""
    scale = np.where(point.variogram > 0, point.variogram, np.inf)
    with Progress("completing", "steps") as progress:
        for _ in range(MAX_STEPS):
            misfit = 2 * point.gradient / scale
            free = (point.entries < 0) | (misfit > 0) if joined is None else joined
            worst = np.abs(misfit[free]).max()
            condition = point.precision.diagonal().max() * point.fitted.max()
            if condition > UNBOUNDED and joined is not None:
                return point, Status.NO_COMPLETION
            if worst <= max(tolerance, 1e-15 * condition):
                return point, Status.CONVERGED
            step = _bounded_step(point, misfit) if joined is None else _step(point, joined, worst)
            room = np.inf if joined is not None else -point.entries
            slope = float(np.vdot(point.gradient, np.minimum(step, room)))
            moved = point.moved(step, min(slope, 0), ceiling=0 if joined is None else np.inf)
            if moved is None:
                break
            point = moved[0]
            progress.advance(1, 1)
    return point, Status.NO_COMPLETION


def _step(point: Point, free: np.ndarray, misfit: float) -> np.ndarray:
    """Preconditioned by the sum of the exact inverses for a tree and for a complete graph."""
    singles = 4 / np.where(free, point.fitted, np.inf) ** 2

    def precondition(residual: np.ndarray) -> np.ndarray:
        return hollow(point.precision @ residual @ point.precision) * free + singles * residual

    def hessian(step: np.ndarray) -> np.ndarray:
        return hollow(point.curvature(step)) * free

    accuracy = min(0.1, misfit**0.5)
    return conjugate_gradients(hessian, precondition, -point.gradient * free, accuracy)[0]


def _bounded_step(point: Point, misfit: np.ndarray) -> np.ndarray:
    """A projected Newton step (Bertsekas 1982), which admits each row's worst misfits."""
    leaving = (misfit < 0) & (point.entries * point.fitted > misfit)
    worst = np.where(point.entries == 0, misfit, 0).max(1)
    entering = (misfit > 0) & (misfit >= np.minimum(worst[:, None], worst) * NEARLY_WORST)
    free = ((point.entries < 0) & ~leaving) | entering
    return _step(point, free, np.abs(misfit[free]).max(initial=0)) - point.entries * leaving


def _adjacency(graph: Any, size: int, names: list[Any]) -> np.ndarray:
    if isinstance(graph, Network):
        graph = (
            graph.names[np.asarray(graph.edges)] if set(graph.names) <= set(names) else graph.edges
        )
    edges = np.array(list(graph.edges()) if hasattr(graph, "adjacency") else graph)
    if edges.shape == (size, size) and np.isin(edges, (0, 1)).all():
        edges = np.argwhere(edges)
    elif edges.dtype.kind not in "iuf":
        if unknown := set(edges.ravel().tolist()) - set(names):
            raise ValueError(f"the graph's node {unknown.pop()!r} is not the name of a column")
        edges = np.vectorize(names.index)(edges)
    edges = np.asarray(Network(edges, size).edges)
    if (labels := components(edges, size)).any():
        raise ValueError(
            f"the graph is disconnected: no path joins variables 0 and {(labels > 0).argmax()}, "
            "and a Hüsler-Reiss model needs one between every two"
        )
    joined = np.zeros((size, size), bool)
    joined[*edges.T] = True
    return joined | joined.T
