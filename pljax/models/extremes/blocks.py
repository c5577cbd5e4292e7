"""Precision matrices that are constant on blocks: Θᵢⱼ = R[cluster of i, cluster of j]."""

from typing import Any

import numpy as np

from pljax._tracing import Array, is_traced
from pljax.models.extremes.matrices import as_square, as_symmetric, namespace, with_zero_sums


def as_labels(clusters: Any, size: int | None = None) -> Array:
    """Labels 0, …, K − 1, from such labels or from a list of each cluster's variables."""
    if is_traced(clusters):
        return clusters
    are_lists = len(clusters) > 0 and np.iterable(next(iter(clusters)))
    groups = [np.array(list(group)) for group in clusters] if are_lists else [np.asarray(clusters)]
    if not all(group.ndim == 1 and group.size and group.dtype.kind in "iu" for group in groups):
        raise ValueError(
            "clusters must be a whole-number label for each variable, or a partition of the "
            "variables into lists that are not empty"
        )
    numbers = np.concatenate(groups)
    found, counts = np.unique(numbers, return_counts=True)
    if are_lists and counts.max() > 1:
        twice = found[counts.argmax()]
        raise ValueError(f"the clusters are not a partition: variable {twice} is in more than one")
    if absent := set(range(len(found))) - set(found.tolist()):
        fault = "variable {} is in none" if are_lists else "no variable has the label {}"
        raise ValueError(
            f"the clusters are not a partition: {fault.format(min(absent))}; numbers start at 0"
        )
    if size not in (None, len(numbers)):
        raise ValueError(
            f"the clusters are not a partition of the {size} variables: they hold {len(numbers)}"
        )
    if are_lists:
        return np.repeat(np.arange(len(groups)), list(map(len, groups)))[numbers.argsort()]
    return numbers


def blocks_to_precision(blocks: Any, clusters: Any) -> Array:
    """Θ from the K×K matrix R, with the diagonal that makes its rows sum to zero.

    >>> blocks_to_precision([[-2, -1], [-1, 0]], [[0, 1], [2]]).tolist()
    [[3.0, -2.0, -1.0], [-2.0, 3.0, -1.0], [-1.0, -1.0, 2.0]]
    """
    labels = as_labels(clusters)
    count = None if is_traced(labels) else int(labels.max()) + 1
    blocks = namespace(blocks, labels).asarray(as_symmetric(blocks, "the block matrix", count))
    return with_zero_sums(blocks[labels][:, labels])


def precision_to_blocks(precision: Any, clusters: Any) -> Array:
    """R: the mean of each block, off the diagonal. Rₖₖ is zero for a cluster of one variable."""
    precision = as_square(precision, "the precision matrix")
    labels = as_labels(clusters, len(precision))
    sizes = np.bincount(labels)
    apart = precision - namespace(precision).diag(precision.diagonal())
    pairs = np.maximum(np.outer(sizes, sizes) - np.diag(sizes), 1).astype(precision.dtype)
    return _sum_rows(_sum_rows(apart, labels).T, labels).T / pairs


def _sum_rows(matrix: Array, labels: np.ndarray) -> Array:
    if is_traced(matrix):
        from jax.ops import segment_sum

        return segment_sum(matrix, labels, labels.max() + 1)
    order = labels.argsort()
    return np.add.reduceat(matrix[order], np.flatnonzero(np.diff(labels[order], prepend=-1)))


def block_means(matrix: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The nearest matrix that is constant on blocks and has a zero diagonal."""
    blocks = precision_to_blocks(matrix, labels)
    means = ((blocks + blocks.T) / 2)[labels][:, labels]
    np.fill_diagonal(means, 0)
    return means


def count_parameters(labels: np.ndarray) -> int:
    sizes = np.bincount(labels)
    return len(sizes) * (len(sizes) - 1) // 2 + int((sizes > 1).sum())
