"""A stochastic fit's θ and d over time."""

import math
from typing import Any

import numpy as np

from pljax._tracing import Array

MAX_TRACES = 4


def rows(fit: Any) -> float:
    return 0 if fit.trace is None else min(len(fit.names), MAX_TRACES)


def draw(panel: Any, fit: Any, key: Array) -> None:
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
