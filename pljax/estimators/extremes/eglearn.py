"""Extremal graphs by neighbourhood selection (Engelke, Lalancette and Volgushev 2021)."""

import itertools
import math
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from pljax._loop import Progress
from pljax.estimators.extremes import graphs
from pljax.estimators.extremes.evidence import as_strengths, gather
from pljax.estimators.extremes.fusion import components
from pljax.estimators.extremes.pivoting import regress
from pljax.estimators.fit import Fit, Path
from pljax.estimators.status import Status
from pljax.models import Model
from pljax.models.extremes.margins import Threshold

MAX_VARIABLES = 500  # memory grows as d³, and time as d⁴
STRENGTHS = np.geomspace(0.5, 0.002, 20)
PATIENCE = 2  # strengths in a row that do not lower the BIC, after which the default path ends
CACHED = 2**17  # coefficients that are worked on at once
ROUGH = 1e-4  # the tolerance of a completion that is only scored


def eglearn(
    model: Model,
    x: Any,
    *,
    strengths: Any = None,
    gamma: float = 0.25,
    threshold: Threshold = "auto",
) -> Fit:
    """What `sparse_graph` does for a Hüsler-Reiss model.

    Each root k gives a graph, by lasso regressions among the log(Yᵢ / Yₖ) on rows with Yₖ > 1, and
    an edge is kept if most roots have it. The fit is the variogram completed on the connected
    graph with the least extended BIC, in which an edge costs log n + 4·`gamma`·log d.
    `fit.path.details["graph"]` has the adjacency matrix at each strength.
    """
    if model.num_sites > MAX_VARIABLES:
        raise ValueError(
            f"sparse_graph takes up to {MAX_VARIABLES} variables of extremes; for more, use "
            "estimators.emtp2 or extremal_tree"
        )
    evidence = gather(model, x, None, None, threshold, definite=False)
    rows = evidence.rows or math.nan
    given = None if strengths is None else as_strengths(strengths)
    if not 0 <= gamma < np.inf:
        raise ValueError(f"gamma must be a finite number, not negative; got {gamma!r}")
    price = math.log(rows) + 4 * gamma * math.log(model.num_sites)
    election = _Election(np.asarray(evidence.logs), np.asarray(evidence.pareto) > 1)
    points, best, misses = {}, None, 0
    with Progress("sparse_graph", "strengths") as progress:
        for strength in STRENGTHS if given is None else np.unique(given)[::-1]:
            graph, objective = election.graph(strength), np.inf
            if not components(np.argwhere(graph), len(graph)).any():
                point, status = graphs.complete(evidence.variogram, graph, ROUGH)
                objective = point.value if status == Status.CONVERGED else np.inf
            bic = rows * objective + price * graph.sum() / 2
            if bic < (np.inf if best is None else points[best][1]):
                best, misses = strength, 0
            elif best is not None and not np.array_equal(graph, points[best][2]):
                misses += 1
            points[strength] = objective, bic, graph
            progress.advance(1, 1)
            if given is None and misses >= PATIENCE:
                break
    if best is None:
        raise ValueError(
            "at each strength the graph is disconnected, or too dense for so few extreme rows, so "
            "no Hüsler-Reiss model has it; use other strengths, or estimators.emtp2"
        )

    strengths = np.array(list(points)) if given is None else given
    objective, bic, graph = map(np.array, zip(*(points[each] for each in strengths), strict=True))
    chosen = np.int32(np.flatnonzero(strengths == best)[0])
    path = Path(strengths, objective, None, bic, chosen, {"graph": graph})
    point, status = graphs.complete(evidence.variogram, graph[chosen])
    status = status if election.converged else Status.OUT_OF_STEPS
    nodewise = {
        f"{name}_edges": np.argwhere(np.triu(_vote(selected))).astype(np.int32)
        for name, selected in zip(("aic", "bic", "mbic"), election.selected, strict=True)
    }
    return graphs.graph_fit(evidence, "sparse_graph", point, status, path=path, **nodewise)


class _Election:
    """Every root's regressions, at falling strengths. Arrays are (roots, others, others)."""

    def __init__(self, logs: np.ndarray, above: np.ndarray) -> None:
        size, self.converged = logs.shape[1], True
        self.counts = counts = above.sum(0)
        self.correlations = np.empty((size, size - 1, size - 1))
        for root in range(size):
            self.correlations[root] = _correlations(logs[above[:, root]], root)
        self.signs = np.zeros(self.correlations.shape, np.int8)
        # Each regression's own choice of strength, by AIC, BIC and modified BIC.
        modified = np.log(counts) * math.log(math.log(max(size - 1, 3)))
        self.prices = np.array([np.full(size, 2), np.log(counts), modified])[..., None]
        self.least = np.full((3, size, size - 1), np.inf)
        self.selected = np.zeros((3, *self.signs.shape), bool)

    def graph(self, strength: float) -> np.ndarray:
        step = max(1, CACHED // self.signs[0].size)
        parts = [slice(start, start + step) for start in range(0, len(self.signs), step)]
        with ThreadPoolExecutor(os.cpu_count()) as pool:  # LAPACK lets go of the interpreter
            self.converged &= all(list(pool.map(self._regress, parts, itertools.repeat(strength))))
        return _vote(self.signs != 0)

    def _regress(self, roots: slice, strength: float) -> bool:
        correlations, counts = self.correlations[roots], self.counts[roots]
        levels = strength * np.sqrt(counts / (counts - 1))  # glmnet's scale
        coefficients, converged = regress(correlations, levels, self.signs[roots])
        self.signs[roots] = np.sign(coefficients)
        # At the minimum, b'Cb = c'b − level·|b|₁.
        explained = coefficients * (correlations + levels[:, None, None] * self.signs[roots])
        support = coefficients != 0
        scores = (counts[:, None] - 1) * (1 - explained.sum(2))
        scores = scores + self.prices[:, roots] * support.sum(2)
        np.copyto(
            self.selected[:, roots], support, where=(scores < self.least[:, roots])[..., None]
        )
        self.least[:, roots] = np.minimum(scores, self.least[:, roots])
        return converged


def _correlations(logs: np.ndarray, root: int) -> np.ndarray:
    ratios = np.delete(logs, root, 1) - logs[:, [root]]
    ratios -= ratios.mean(0)
    ratios /= np.maximum(np.linalg.norm(ratios, axis=0), 1e-12)
    return ratios.T @ ratios


def _vote(supports: np.ndarray) -> np.ndarray:
    """The pairs that more than half of the other roots join, in either regression."""
    size = len(supports)
    roots, pairs = np.divmod(np.flatnonzero(supports | supports.swapaxes(1, 2)), (size - 1) ** 2)
    first, second = (other + (other >= roots) for other in np.divmod(pairs, size - 1))
    votes = np.bincount(first * size + second, minlength=size**2).reshape(size, size)
    return 2 * votes > size - 2 if size > 2 else ~np.eye(2, dtype=bool)
