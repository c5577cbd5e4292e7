"""The data as a picture, beside a draw from the fit."""

from typing import Any

import jax
import numpy as np
from matplotlib import colormaps

from pljax._tracing import Array

MAX_PIXELS = 1200  # along a side of a picture


def rows(fit: Any) -> float:
    return 1.6 if len(fit.model.shape) <= 3 else 0


def draw(panel: Any, fit: Any, key: Array) -> None:
    key = jax.random.key(0) if key is None else key
    row, support = fit.data.take(0), fit.model.support
    pictures = (row.x, row.seen()), (fit.sample(key=key)[0], row.mask)
    if support.continuous:
        limits, colours = (support.lower, support.upper), "viridis"
    else:
        limits = min(support.values), max(support.values)
        colours = "gray" if len(support.values) == 2 else "viridis"
    for axes, (x, shown), title in zip(
        panel.subplots(1, 2), pictures, ("data", "a draw from the fit"), strict=True
    ):
        image = np.ma.array(_flat_view(x), mask=shown is not None and ~_flat_view(shown))
        palette = colormaps[colours].with_extremes(bad="mistyrose")
        axes.imshow(
            image, palette, vmin=limits[0], vmax=limits[1], aspect=None if x.ndim > 1 else "auto"
        )
        axes.set_title(title + (" (middle slice)" if x.ndim == 3 else ""))
        axes.set(xticks=[], yticks=[])


def _flat_view(x: Array) -> np.ndarray:
    x = np.atleast_2d(x[len(x) // 2] if x.ndim == 3 else x)
    stride = -(-max(x.shape) // MAX_PIXELS)
    return x[::stride, ::stride]
