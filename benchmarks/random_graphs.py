"""Random graphs of three kinds, as (m, 2) arrays, in time linear in their edges."""

import numpy as np


def _simple(edges: np.ndarray) -> np.ndarray:
    edges = np.sort(edges[edges[:, 0] != edges[:, 1]], axis=1).astype(np.int64)
    keys = np.sort(edges[:, 0] << 32 | edges[:, 1])
    keys = keys[np.append(True, keys[1:] != keys[:-1])]
    return np.stack([keys >> 32, keys & 0xFFFFFFFF], 1).astype(np.int32)


def scale_free(nodes: int, degree: int, rng: np.random.Generator) -> np.ndarray:
    """Preferential attachment: each new edge copies a random end of an earlier one."""
    count = nodes * degree // 2
    ends = np.zeros(2 * count, np.int32)
    ends[::2] = np.arange(count) * 2 // degree
    source = np.arange(2 * count, dtype=np.int32)
    source[1::2] = rng.random(count) * np.arange(1, 2 * count, 2)
    while np.any(source & 1):
        source = source[source]
    return _simple(ends[source].reshape(-1, 2))


def community(nodes: int, degree: int, rng: np.random.Generator) -> np.ndarray:
    """Five equal groups, with four edges in five inside a group."""
    first, second = rng.integers(nodes, size=(2, nodes * degree // 2))
    inside = rng.random(len(first)) < 0.75
    return _simple(np.stack([first, np.where(inside, second // 5 * 5 + first % 5, second)], 1))


def geometric(nodes: int, degree: int, rng: np.random.Generator) -> np.ndarray:
    """Points on a torus, joined within a radius."""
    from scipy.spatial import KDTree

    tree = KDTree(rng.random((nodes, 2)), boxsize=1)
    return _simple(tree.query_pairs(np.sqrt(degree / np.pi / nodes), output_type="ndarray"))


KINDS = scale_free, community, geometric
