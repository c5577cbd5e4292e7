"""Features of a graph's nodes, from the two ends of its edges. On the host."""

from typing import Any

import numpy as np

SOURCES = 8, 128
EDGE_VISITS = 2**22  # that the searches for betweenness aim to stay within


def degree(size: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    counts = np.zeros(size, np.int32)
    for end in (first, second):
        np.add.at(counts, end, np.int32(1))  # bincount would first copy the ends to 64 bits
    return counts.astype(np.int64)


def _matrix(size: int, rows: np.ndarray, columns: np.ndarray) -> Any:
    from scipy.sparse import csr_array

    return csr_array((np.ones(len(rows), np.int32), (rows, columns)), (size, size))


def clustering(size: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The share of the pairs of a node's neighbours that are joined."""
    degrees = degree(size, first, second)
    # Edges point to the higher degree, so that no product lists all pairs of a hub's neighbours.
    rank = degrees * size + np.arange(size)
    rising = rank[first] < rank[second]
    upward = _matrix(size, np.where(rising, first, second), np.where(rising, second, first))
    outer, inner = (upward @ upward) * upward, (upward.T @ upward) * upward
    triangles = outer.sum(1) + outer.sum(0) + inner.sum(1)
    return 2 * triangles / np.maximum(degrees * (degrees - 1), 1)


def betweenness(size: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The shortest paths through each node (Brandes 2001), from a fixed sample of sources."""
    from scipy.sparse.csgraph import dijkstra

    tails, heads = np.r_[first, second], np.r_[second, first]
    matrix, total = _matrix(size, tails, heads), np.zeros(size)
    count = min(size, int(np.clip(EDGE_VISITS // max(len(first), 1), *SOURCES)))
    for source in np.random.default_rng(0).choice(size, count, replace=False):
        distance = np.nan_to_num(dijkstra(matrix, indices=source, unweighted=True), posinf=-2)
        distance = distance.astype(np.min_scalar_type(-2 - int(distance.max())))
        onward = np.flatnonzero(distance[heads] == distance[tails] + 1)
        onward = onward[np.argsort(distance[tails[onward]], kind="stable")]
        levels = np.split(onward, np.flatnonzero(np.diff(distance[tails[onward]])) + 1)
        log_paths, through = np.full(size, -np.inf), np.zeros(size)  # counts would overflow
        log_paths[source] = 0
        for level in levels:
            np.logaddexp.at(log_paths, heads[level], log_paths[tails[level]])
        for level in levels[:0:-1]:
            a, b = tails[level], heads[level]
            np.add.at(through, a, np.exp(log_paths[a] - log_paths[b]) * (1 + through[b]))
        total += through
    return total * size / count / 2


FEATURES = {feature.__name__: feature for feature in (degree, clustering, betweenness)}
