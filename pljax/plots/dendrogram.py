"""The clusters along a clusterpath, as a tree."""

import itertools
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection

from pljax._tracing import Array

MAX_NAMES = 80


def rows(fit: Any) -> float:
    if fit.path is None or fit.path.labels is None:
        return 0
    return 1.5 if np.count_nonzero(fit.path.strengths) > 1 else 0


def leaf_order(fit: Any) -> np.ndarray:
    """The variables, with each cluster's together."""
    if fit.path is not None and fit.path.labels is not None:
        return np.lexsort(fit.path.labels[np.argsort(fit.path.strengths)])
    return np.argsort(fit.details["labels"], kind="stable")


def name_ticks(axis: Any, fit: Any, order: np.ndarray, **style: Any) -> None:
    shown = [str(fit.model.names[i]) for i in order] if len(order) <= MAX_NAMES else []
    axis.set_ticks(range(len(shown)), shown, parse_math=False, size=7, **style)


def draw(panel: Any, fit: Any, key: Array) -> None:
    order, path = leaf_order(fit), fit.path
    along = [i for i in np.argsort(path.strengths) if path.strengths[i] > 0]
    heights = [path.strengths[along[0]] / 2, *path.strengths[along]]
    places = [np.argsort(order).astype(float)]
    for labels in path.labels[along]:
        places.append((np.bincount(labels, places[0]) / np.bincount(labels))[labels])
    # Each variable follows the middle of its cluster, which also shows a cluster that splits.
    elbows = [
        [(before, low), (before, high), (after, high)]
        for (low, old), (high, new) in itertools.pairwise(zip(heights, places, strict=True))
        for before, after in set(zip(old, new, strict=True))
    ]
    axes = panel.subplots()
    axes.set_yscale("log")
    axes.add_collection(LineCollection(elbows, colors="0.2", linewidths=0.8))
    axes.set(xlim=(-1, len(order)), ylim=(heights[0], 1.5 * heights[-1]), ylabel="strength λ")
    if chosen := path.strengths[path.chosen]:
        count = path.labels[path.chosen].max() + 1
        axes.axhline(chosen, color="crimson", linestyle="--", label=f"chosen: {count} clusters")
        axes.legend(loc="lower right")
    name_ticks(axes.xaxis, fit, order, rotation=90)
