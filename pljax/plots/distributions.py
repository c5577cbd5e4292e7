"""A network's degrees, shared partners and distances, beside those of draws from its fit."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pljax.plots import ROW_INCHES, label_rows, new_figure


def plot_distributions(goodness: Any) -> Figure:
    figure = new_figure(1.3 * ROW_INCHES * (len(goodness.panels) + 2) // 2)
    cells = figure.subplots((len(goodness.panels) + 2) // 2, 2).ravel()
    quantiles, start = np.quantile(goodness.simulated, [0.025, 0.5, 0.975], axis=0), 0
    for axes, (title, count) in zip(cells, goodness.panels.items(), strict=False):
        shown, places, start = slice(start, start + count), np.arange(count), start + count
        low, median, high = quantiles[:, shown]
        bars = median - low, high - median
        axes.errorbar(places, median, bars, fmt="_", capsize=3, label="95% of draws")
        axes.plot(places, goodness.observed[shown], "o-", color="crimson", ms=3, lw=1, label="data")
        ticks = places[::-1][:: 1 + count // 12]
        axes.set_xticks(ticks, [goodness.names[shown][at].split()[-1] for at in ticks])
        axes.set(xlabel=title, ylabel="count", yscale="symlog", ylim=(-0.2, None))
    cells[0].legend()

    axes, rest = cells[len(goodness.panels)], goodness.simulated[:, start:]
    low, median, high = (quantiles - goodness.observed)[:, start:] / np.maximum(rest.std(0), 1e-12)
    axes.errorbar(
        median, range(len(median)), xerr=(median - low, high - median), fmt="|", capsize=3
    )
    axes.axvline(0, color="crimson", linewidth=1)
    axes.set_xlabel("draws − data, in standard deviations")
    label_rows(axes, goodness.names[start:])
    for unused in cells[len(goodness.panels) + 1 :]:
        unused.remove()
    return figure
