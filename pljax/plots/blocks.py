"""A precision matrix off its diagonal, as a heat map with each cluster's variables together."""

from typing import Any

import numpy as np
from matplotlib.patches import Rectangle

from pljax._tracing import Array
from pljax.plots.dendrogram import leaf_order, name_ticks


def rows(fit: Any) -> float:
    return 2.4 if "labels" in (fit.details or {}) else 0


def draw(panel: Any, fit: Any, key: Array) -> None:
    order = leaf_order(fit)
    order = order[np.argsort(_first_places(fit.details["labels"][order]), kind="stable")]
    matrix = np.ma.array(
        fit.theta["precision"][order][:, order], mask=np.eye(len(order), dtype=bool)
    )
    axes, limit = panel.subplots(), np.abs(matrix).max()
    image = axes.imshow(matrix, "RdBu", vmin=-limit, vmax=limit, interpolation="nearest")
    panel.colorbar(image, label="precision")
    starts, sizes = np.unique(_first_places(fit.details["labels"][order]), return_counts=True)
    for start, size in zip(starts - 0.5, sizes, strict=True):
        axes.add_patch(Rectangle((start, start), size, size, fill=False, linewidth=1))
    name_ticks(axes.xaxis, fit, order, rotation=90)
    name_ticks(axes.yaxis, fit, order)


def _first_places(labels: np.ndarray) -> np.ndarray:
    """Where each variable's cluster first appears."""
    return np.unique(labels, return_index=True)[1][labels]
