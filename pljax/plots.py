"""Figures of fits. They are made without pyplot, so they open no window and leak no state."""

import io
import math
from typing import Any

import jax
import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from pljax._tracing import Array
from pljax.estimators import summary

MAX_TRACES = 4
MAX_ESTIMATES = 40
MAX_PIXELS = 1200  # along a side of a picture
ROW_INCHES = 2.4


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """Shows in a notebook even where pyplot has not been imported."""
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()


def _figure(height: float) -> Figure:
    return _Figure(figsize=(10, height), layout="constrained")


def plot_fit(fit: Any, kind: str | None, key: Array) -> Figure:
    available = {
        "trace": fit.trace is not None,
        "draw": fit.model is not None and len(fit.model.shape) <= 3,
        "estimates": True,
    }
    if kind is not None and not available.get(kind):
        kinds = [name for name, applies in available.items() if applies]
        raise ValueError(f"this fit can plot {kinds}; got {kind!r}")
    kinds = [kind] if kind else [name for name in ("trace", "draw") if available[name]]
    kinds = kinds or ["estimates"]
    rows = {"trace": min(len(fit.names), MAX_TRACES), "draw": 1.6, "estimates": 2}
    heights = [rows[name] for name in kinds]
    figure = _figure(ROW_INCHES * sum(heights))
    panels = figure.subfigures(len(kinds), squeeze=False, height_ratios=heights)[:, 0]
    for name, panel in zip(kinds, panels, strict=True):
        if name == "draw":
            _draw(panel, fit, jax.random.key(0) if key is None else key)
        else:
            (_trace if name == "trace" else _estimates)(panel, fit)
    return figure


def _trace(panel: Any, fit: Any) -> None:
    trace, names = fit.trace, fit.names
    shown = [i for i in range(len(names)) if np.ptp(trace.theta[:, i]) > 0][:MAX_TRACES] or [0]
    axes = panel.subplots(len(shown), 2, sharex=True, squeeze=False)
    averaged = trace.sweeps > trace.burn_in
    for i, (left, right) in zip(shown, axes, strict=True):
        difference = trace.difference[:, i]
        left.plot(trace.sweeps, trace.theta[:, i])
        left.set_ylabel(names[i], parse_math=False)
        right.plot(trace.sweeps, difference, linewidth=0.7)
        right.axhline(0, color="black", linewidth=0.7)
        right.set_ylabel("d = chain − data")
        # The first steps miss by thousands of times what the rest do.
        usual = 3 * np.nan_to_num(difference[averaged]).std() or 1
        if np.abs(difference).max() > 10 * usual:
            right.set_yscale("symlog", linthresh=10 ** math.ceil(math.log10(usual)), linscale=3)
        for each in (left, right):
            each.axvspan(0, trace.burn_in, color="0.9", zorder=0)
    for each in axes[-1]:
        each.set_xlabel("sweeps (burn-in shaded)")


def _draw(panel: Any, fit: Any, key: Array) -> None:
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


def _estimates(panel: Any, fit: Any) -> None:
    names, columns = summary.table(fit)
    names, estimates = names[:MAX_ESTIMATES], columns["estimate"][:MAX_ESTIMATES]
    errors = 1.96 * columns["se"][:MAX_ESTIMATES] if "se" in columns else None
    axes = panel.subplots()
    axes.errorbar(estimates, range(len(names)), xerr=errors, fmt="o")
    _label_rows(axes, names)
    axes.set_xlabel("estimate" if errors is None else "estimate and 95% interval")


def plot_goodness(goodness: Any) -> Figure:
    figure = _figure(1.5 + 0.35 * len(goodness.names))
    axes, rows = figure.subplots(), range(len(goodness.names))
    low, high = np.quantile(goodness.simulated, [0.025, 0.975], axis=0)
    axes.errorbar(
        (low + high) / 2, rows, xerr=(high - low) / 2, fmt="none", capsize=6, label="95% of draws"
    )
    axes.plot(goodness.observed, rows, "o", color="crimson", markersize=4, label="data")
    _label_rows(axes, goodness.names)
    axes.legend()
    return figure


def _label_rows(axes: Any, names: list[str]) -> None:
    axes.set_yticks(range(len(names)), names, parse_math=False)
    axes.invert_yaxis()
