"""The estimates, with their intervals."""

from typing import Any

from pljax._tracing import Array
from pljax.estimators import summary
from pljax.plots import label_rows

MAX_ESTIMATES = 40


def rows(fit: Any) -> float:
    return 2


def draw(panel: Any, fit: Any, key: Array) -> None:
    names, columns = summary.table(fit)
    names, estimates = names[:MAX_ESTIMATES], columns["estimate"][:MAX_ESTIMATES]
    errors = 1.96 * columns["se"][:MAX_ESTIMATES] if "se" in columns else None
    axes = panel.subplots()
    axes.errorbar(estimates, range(len(names)), xerr=errors, fmt="o")
    label_rows(axes, names)
    axes.set_xlabel("estimate" if errors is None else "estimate and 95% interval")
