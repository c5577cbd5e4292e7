"""A bootstrap's intervals, and how often it found each edge."""

from typing import Any

from matplotlib.figure import Figure

from pljax.plots import label_rows, new_figure

MAX_ROWS = 60


def plot_bootstrap(bootstrap: Any) -> Figure:
    table = bootstrap.to_frame()
    shown, has_edges, has_limits = table[:MAX_ROWS], "strength" in table, "lower" in table
    figure, rows = new_figure(1.5 + 0.2 * len(shown)), range(len(shown))
    panels = figure.subplots(1, has_edges + has_limits, sharey=True, squeeze=False)[0]
    names = list(shown.index)
    if has_limits:
        panels[0].hlines(rows, shown["lower"], shown["upper"], color="0.6")
        panels[0].plot(shown["estimate"], rows, "o", markersize=4)
        panels[0].set_xlabel("estimate, and 95% of resamples")
    if has_edges:
        link = " — " if has_limits else " → "
        names = [f"{a}{link}{b}" for a, b in zip(shown["source"], shown["target"], strict=True)]
        panels[-1].barh(rows, shown["strength"] * shown.get("direction", 1))
        panels[-1].set(xlim=(0, 1), xlabel="share of resamples with the edge")
    label_rows(panels[0], names)
    if len(table) > MAX_ROWS:
        figure.suptitle(f"The first {MAX_ROWS} of {len(table):,}")
    return figure
