"""The continuous reference cases, for the tests and the benchmark."""

import itertools
from typing import Any

import numpy as np

from pljax import estimators, models

METHODS = {"giso": estimators.giso, "nodewise_pl": estimators.nodewise_mple}


def by_node(theta: Any) -> np.ndarray:
    """As the reference lays θ out."""
    nodes, edges = theta["nodes"], theta["edges"]
    return np.array(
        [np.hstack([a[:, None], *np.delete(edges[i], i, 0)]) for i, a in enumerate(nodes)]
    )


def continuous(case: Any) -> tuple[Any, Any]:
    edges = np.zeros((case["p"], case["p"], case["k"], case["k"]))
    for i, j, block in case["truth"]["B_edges"]:
        edges[i, j], edges[j, i] = block, np.transpose(block)
    model = models.PairwiseContinuous(case["p"], case["k"], case["domain"])
    return model, {"nodes": np.array(case["truth"]["a"]), "edges": edges}


def population(model: Any, theta: Any) -> tuple[np.ndarray, np.ndarray]:
    """A grid of rows, weighted by the density."""
    x, weights = (np.array(list(itertools.product(v, repeat=3))) for v in model.quadrature(28))
    powers = x[..., None] ** np.arange(1, model.degree + 1)
    natural = theta["nodes"] + np.einsum("ijab,rjb->ria", theta["edges"], powers) / 2
    weights = weights.prod(1) * np.exp(np.sum(natural * powers, (1, 2)))
    return x, weights / weights.sum()
