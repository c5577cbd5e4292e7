"""Node parameters from conditional means: the second stage of Shah, Shah and Wornell (2021)."""

from typing import Any

import numpy as np

from pljax._tracing import Array, PyTree
from pljax.estimators.pairwise.design import UNIFORM_ORDER

ROWS_PER_CELL = 50
MAX_CELLS = 512
NEWTON_STEPS = 100


def regressed_nodes(model: Any, theta: PyTree, x: Array, weights: Array) -> PyTree:
    """θ with its edges kept and its nodes found again. On the host.

    The features of each variable are regressed on the cells into which its neighbours' bins cut
    the rows. A cell's mean gives the natural parameter there, and that less the neighbours' pull
    gives the node's own. The cells' answers are averaged.
    """
    x, weights = x[weights > 0].astype(float), weights[weights > 0].astype(float)
    (nodes, edges), features = model.blocks(theta), model.expand(x).astype(float)
    values, masses = model.quadrature(UNIFORM_ORDER)
    grid, nodes = model.expand(values).astype(float), nodes.copy()
    for i in np.flatnonzero(np.ptp(x, axis=0)):
        neighbours = np.flatnonzero(edges[i].any((1, 2)))
        cells = _cells(x[:, neighbours], weights, model.support.continuous)
        counts = np.bincount(cells, weights)
        overall, own = weights @ features[:, i] / weights.sum(), features[:, i]
        gaps = np.stack([np.bincount(cells, weights * f) for f in (own - overall).T], 1)
        # The cells' indicators are orthogonal, so the lasso shrinks each cell on its own.
        cut = np.sqrt(
            2 * np.log(len(counts)) * (weights @ (own - overall) ** 2).sum() / counts.sum()
        )
        sizes = np.linalg.norm(gaps, axis=1, keepdims=True)
        means = overall + gaps * np.maximum(1 - cut / (sizes + 1e-300), 0) / counts[:, None]
        natural = counts @ invert_means(grid, masses, means) / counts.sum()
        pulls = np.einsum("jab,rjb->ra", edges[i, neighbours], features[:, neighbours])
        nodes[i] = natural - weights @ pulls / weights.sum()
    return model.from_blocks(nodes, edges)


def _cells(columns: np.ndarray, weights: np.ndarray, continuous: bool) -> np.ndarray:
    """Which cell each row lies in; continuous columns are cut at their quantiles."""
    if not columns.size:
        return np.zeros(len(columns), int)
    if continuous:
        wanted = np.clip(len(columns) / ROWS_PER_CELL, 1, MAX_CELLS)
        bins = max(2, int(wanted ** (1 / columns.shape[1])))
        cuts = np.quantile(columns, np.arange(1, bins) / bins, axis=0)
        columns = np.stack(list(map(np.searchsorted, cuts.T, columns.T)), 1)
    return np.unique(columns, axis=0, return_inverse=True)[1].ravel()


def invert_means(grid: np.ndarray, masses: np.ndarray, means: np.ndarray) -> np.ndarray:
    """The natural parameters at which features on a `grid` have these means, by Newton's method."""
    natural = np.zeros_like(means)
    for _ in range(NEWTON_STEPS):
        logits = natural @ grid.T + np.log(masses)
        shares = np.exp(logits - logits.max(1, keepdims=True))
        shares /= shares.sum(1, keepdims=True)
        centred = grid - (shares @ grid)[:, None]
        covariances = (centred * shares[..., None]).swapaxes(1, 2) @ centred
        gaps = means - shares @ grid
        steps = (np.linalg.pinv(covariances, 1e-13, hermitian=True) @ gaps[..., None])[..., 0]
        lengths = np.sqrt(abs(steps * gaps).sum(1, keepdims=True))
        natural += steps / (1 + lengths)
        if lengths.max() < 1e-7:
            break
    return natural
