"""Features of the data, beside those of draws from the fit."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pljax.plots import label_rows, new_figure


def plot_goodness(goodness: Any) -> Figure:
    figure = new_figure(1.5 + 0.35 * len(goodness.names))
    axes, rows = figure.subplots(), range(len(goodness.names))
    low, high = np.quantile(goodness.simulated, [0.025, 0.975], axis=0)
    axes.errorbar(
        (low + high) / 2, rows, xerr=(high - low) / 2, fmt="none", capsize=6, label="95% of draws"
    )
    axes.plot(goodness.observed, rows, "o", color="crimson", markersize=4, label="data")
    label_rows(axes, goodness.names)
    axes.legend()
    return figure
