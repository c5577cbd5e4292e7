"""From raw data to the Pareto scale, and the empirical variogram and χ. NaN is a missing cell."""

import numbers
from typing import Any, Literal

import numpy as np

from pljax._tracing import is_traced
from pljax.models.extremes.matrices import covariance_to_variogram, require

DEFAULT_THRESHOLD = 0.9
FEWEST = 3  # exceedances in a column
MOST_TIED = 0.25  # of a column's exceedances may equal a value that is not one

Threshold = float | Literal["auto"] | None


def as_table(x: Any) -> tuple[np.ndarray, list[Any]]:
    """Floats with NaN for what is missing, and each column's name or number."""
    if is_traced(x):
        raise TypeError("ranking and thresholding data cannot be traced; do it outside jit")
    names = list(x.columns) if hasattr(x, "columns") else None
    for name, dtype in x.dtypes.items() if hasattr(x, "iloc") and names else ():
        if dtype.kind not in "biuf":
            raise ValueError(f"column {name!r} must hold numbers, not {dtype}")
    try:
        x = x.to_numpy(float, na_value=np.nan) if hasattr(x, "iloc") else x
        table = np.ma.filled(np.ma.asarray(x, float), np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError("x must be a table of numbers") from error
    if table.ndim != 2 or table.shape[1] < 2 or not len(table):
        raise ValueError(f"x must have rows, and at least two columns; got shape {table.shape}")
    require(~np.isinf(table), table, "x must be finite, or NaN where it is missing")
    names = names or list(range(table.shape[1]))
    for name, low, high in zip(names, np.fmin.reduce(table), np.fmax.reduce(table), strict=True):
        if not low < high:
            fault = "constant" if low == high else "empty"
            raise ValueError(f"column {name!r} is {fault}, so it has no extremes; drop it")
    return table, names


def to_pareto(x: Any, threshold: float = DEFAULT_THRESHOLD, *, ties: str = "first") -> np.ndarray:
    """The extreme rows of raw data, on the Pareto scale.

    Each column becomes Y = (1 − threshold) / (1 − rank / (n + 1)), where n counts its cells that
    are not missing, and rows in which some Y exceeds 1 are kept.

    Args:
        threshold: the quantile above which a value is extreme.
        ties: "first" ranks equal values in the order of their rows; "average" gives each their
            mean rank, so that the order of rows does not matter.
    """
    return _ranked(*as_table(x), threshold, ties)


def _ranked(table: np.ndarray, names: list[Any], threshold: Any, ties: str) -> np.ndarray:
    if not (isinstance(threshold, float | np.floating) and 0 < threshold < 1):
        raise ValueError(f"threshold must be a quantile between 0 and 1; got {threshold!r}")
    if ties not in ("first", "average"):
        raise ValueError(f'ties must be "first" or "average"; got {ties!r}')
    pareto = np.full(table.shape[::-1], np.nan)
    for name, column, result in zip(names, table.T, pareto, strict=True):
        count = np.count_nonzero(~np.isnan(column))
        order = column.argsort(kind="stable")[:count]
        values, ranks = column[order], np.arange(1.0, count + 1)
        last = int(threshold * (count + 1) + 1e-9)  # the highest rank that is not extreme
        tied = np.count_nonzero(values[last:] == values[last - 1]) if last else 0
        if tied > max(2 * FEWEST, MOST_TIED * (count - last)):
            raise ValueError(
                f"column {name!r} has too many ties: {tied} of its {count - last} exceedances "
                f"equal {values[last]:g}, the value at the threshold; raise the threshold"
            )
        if ties == "average":
            ranks = (values.searchsorted(values) + 1 + values.searchsorted(values, "right")) / 2
        scaled = (1 - threshold) / (1 - ranks / (count + 1))
        result[order] = np.where(ranks == last, np.minimum(scaled, 1), scaled)
    return _with_enough(pareto.T[(pareto > 1).any(0)], names)


def _with_enough(pareto: np.ndarray, names: list[Any]) -> np.ndarray:
    counts = (pareto > 1).sum(0)
    if counts.min() < FEWEST:
        raise ValueError(
            f"too few exceedances: column {names[counts.argmin()]!r} has {counts.min()}, and needs "
            f"at least {FEWEST}; lower the threshold, or add data"
        )
    return pareto


def exceedances(x: Any, threshold: Threshold) -> tuple[np.ndarray, float | None]:
    """Data on the Pareto scale, and the threshold that was applied to put it there, if any."""
    table, names = as_table(x)
    if isinstance(threshold, str) and threshold == "auto":
        threshold = None if looks_pareto(table) else DEFAULT_THRESHOLD
    if threshold is not None:
        return _ranked(table, names, threshold, "first"), float(threshold)
    return _with_enough(on_pareto_scale(table), names), None


def on_pareto_scale(table: np.ndarray) -> np.ndarray:
    """The checked rows, without those whose exceedances are all missing."""
    advice = "(raw data need threshold=, or extremes.to_pareto)"
    require(~(table <= 0), table, f"x on the Pareto scale must be positive {advice}")
    if not (extreme := (table > 1).any(1) | np.isnan(table).any(1)).all():
        raise ValueError(
            f"each row on the Pareto scale has a value above 1, but row {extreme.argmin()} has "
            f"none {advice}"
        )
    return table[(table > 1).any(1)]


def looks_pareto(table: np.ndarray) -> bool:
    """On that scale, each row exceeds 1 somewhere, and the log of an exceedance has mean 1."""
    above = table > 1
    counts = above.sum(0)
    errors = (np.log(np.where(above, table, 1)).sum(0) - counts) / np.sqrt(np.maximum(counts, 1))
    fitting = (above | np.isnan(table)).any(1) & ~(table <= 0).any(1)
    # A few rows that do not fit are faults to report, not a sign of raw data.
    return bool(fitting.mean() > 0.98 and (table <= 1).any() and np.abs(errors).max() < 7)


def effective_rows(pareto: np.ndarray) -> float:
    """Kish's sample size: the variogram counts a row once for each of its exceedances."""
    uses = (pareto > 1).sum(1).astype(float)
    return float(uses.sum() ** 2 / (uses @ uses))


def empirical_chi(x: Any, *, threshold: Threshold = "auto") -> np.ndarray:
    """χᵢⱼ = 2nᵢⱼ / (nᵢ + nⱼ), counting exceedances in the rows where both are present.

    `threshold` is as in `empirical_variogram`.
    """
    pareto = exceedances(x, threshold)[0]
    above = (pareto > 1).astype(float)
    alone = above.T @ ~np.isnan(pareto)
    require_overlap(alone + alone.T)
    return 2 * (above.T @ above) / (alone + alone.T)


def empirical_variogram(
    x: Any, *, threshold: Threshold = "auto", root: int | None = None
) -> np.ndarray:
    """The mean, over roots k, of Var(log Yᵢ − log Yⱼ | Yₖ > 1) (Engelke and Volgushev 2022).

    Each variance uses the rows where i, j and k are all present.

    Args:
        threshold: the quantile for `to_pareto`, or None if `x` is on the Pareto scale already.
            "auto" tells which from the data, and applies 0.9 to raw data.
        root: one k to use alone.
    """
    pareto = exceedances(x, threshold)[0]
    size = pareto.shape[1]
    if root is not None and not (isinstance(root, numbers.Integral) and 0 <= root < size):
        raise ValueError(f"root must be a column number from 0 to {size - 1}; got {root!r}")
    above, logs = pareto[:, slice(None) if root is None else [root]] > 1, np.log(pareto)
    logs -= np.nanmean(logs, 1, keepdims=True)  # what a row's cells share would only cancel
    return (_pairwise_variogram if np.isnan(logs).any() else pooled_variogram)(logs, above)


def pooled_variogram(logs: np.ndarray, above: np.ndarray) -> np.ndarray:
    """From complete log data, with a column of `above` to mark each root's rows."""
    # All roots at once, which is d times less work than a covariance for each.
    counts = above.sum(0)
    scaled = logs * np.sqrt(above @ (1 / (counts - 1)))[:, None]
    totals = above.T @ logs / np.sqrt(counts * (counts - 1))[:, None]
    return covariance_to_variogram(scaled.T @ scaled - totals.T @ totals) / len(counts)


def _pairwise_variogram(logs: np.ndarray, above: np.ndarray) -> np.ndarray:
    total, used = np.zeros((2, logs.shape[1], logs.shape[1]))
    for rows in above.T:
        present, values = 1.0 - np.isnan(logs[rows]), np.nan_to_num(logs[rows])
        counts, sums, squares = present.T @ present, values.T @ present, values.T**2 @ present
        spread = squares + squares.T - 2 * (values.T @ values)
        spread -= (sums - sums.T) ** 2 / np.maximum(counts, 1)
        total += np.where(counts > 1, spread, 0) / np.maximum(counts - 1, 1)
        used += counts > 1
    require_overlap(used)
    return total / used * (1 - np.eye(len(used)))


def require_overlap(counts: np.ndarray) -> None:
    if not counts.all():
        i, j = np.argwhere(counts == 0)[0]
        raise ValueError(
            f"too few exceedances: columns {i} and {j} are hardly ever present together in an "
            "extreme row"
        )
