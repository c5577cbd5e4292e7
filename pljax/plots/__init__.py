"""Figures. They are made without pyplot, so they open no window and leak no state."""

import importlib
import io
from typing import Any

from matplotlib.figure import Figure

from pljax._tracing import Array

ROW_INCHES = 2.4


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """Shows in a notebook even where pyplot has not been imported."""
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()


def new_figure(height: float) -> Figure:
    return _Figure(figsize=(10, height), layout="constrained")


def plot_fit(fit: Any, kind: str | None, key: Array) -> Figure:
    """Each kind is a module here, with `rows(fit)`, zero if it does not apply, and `draw`."""
    kinds = ("trace", *(() if fit.model is None else fit.model.plots), "estimates")
    modules = {name: importlib.import_module(f"{__name__}.{name}") for name in kinds}
    heights = {name: rows for name, module in modules.items() if (rows := module.rows(fit))}
    if kind is not None and kind not in heights:
        raise ValueError(f"this fit can plot {list(heights)}; got {kind!r}")
    shown = [kind] if kind else list(heights)[:-1] or ["estimates"]
    ratios = [heights[name] for name in shown]
    figure = new_figure(ROW_INCHES * sum(ratios))
    panels = figure.subfigures(len(shown), squeeze=False, height_ratios=ratios)[:, 0]
    for name, panel in zip(shown, panels, strict=True):
        modules[name].draw(panel, fit, key)
    return figure


def label_rows(axes: Any, names: list[str]) -> None:
    axes.set_yticks(range(len(names)), names, parse_math=False)
    axes.invert_yaxis()
