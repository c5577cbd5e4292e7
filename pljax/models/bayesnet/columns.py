"""A table as one float array: level numbers and real values, with NaN in the holes."""

import collections
import numbers
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import equinox as eqx
import numpy as np

from pljax._tracing import Array, float_dtype

if TYPE_CHECKING:
    import pandas

MAX_CODES = 20  # distinct whole numbers that are still read as labels
MAX_LEVELS = 500
MAX_COLUMNS = 5000
NO_CHAINS = (
    "a Bayesian network is normalised, so it needs no pseudo-likelihood or Markov chain; use "
    "estimators.mle, samplers.sample without options, or samplers.impute"
)
_NO_VALUE = ("NA", "NaN", "nan", "N/A", "n/a", "#N/A")

Levels = tuple[Any, ...]  # empty for a continuous column


class Columns(eqx.Module):
    """The support of a row: a level's position where `sizes` is positive, else a real number."""

    sizes: tuple[int, ...] = eqx.field(static=True)
    continuous = True

    def __str__(self) -> str:
        return "the positions of a discrete column's levels, or the real numbers"

    @property
    def dtype(self) -> np.dtype:
        return float_dtype()

    @property
    def placeholder(self) -> np.ndarray:
        return np.zeros((), self.dtype)

    def from_uniform(self, uniform: Array) -> NoReturn:
        raise ValueError(NO_CHAINS)

    def contains(self, x: Array) -> Array:
        sizes = np.array(self.sizes)
        return (abs(x) < np.inf) & ((sizes == 0) | ((x >= 0) & (x < sizes) & (x == x.round())))


def by_node(nodes: Sequence[Any], levels: Sequence[Levels]) -> dict[Any, list[Any]]:
    return {node: list(found) for node, found in zip(nodes, levels, strict=True) if found}


def as_frame(table: Any) -> "pandas.DataFrame":
    import pandas

    if isinstance(table, dict) or (hasattr(table, "shape") and len(table.shape) == 2):
        table = table if isinstance(table, pandas.DataFrame) else pandas.DataFrame(table)
    if not isinstance(table, pandas.DataFrame):
        raise TypeError(
            f"table must be a DataFrame, as pljax.read_table gives; got a {type(table).__name__}"
        )
    if table.empty:
        raise ValueError(f"the table is empty: its shape is {table.shape}")
    check_names(list(table.columns))
    return table


def check_names(names: list[Any]) -> None:
    if not 0 < len(names) <= MAX_COLUMNS:
        raise ValueError(f"1 to {MAX_COLUMNS:,} columns are supported; got {len(names):,}")
    if not any(all(isinstance(name, kind) for name in names) for kind in (str, numbers.Integral)):
        odd = next(name for name in names if not isinstance(name, str))
        raise ValueError(f"column names must be all text or all whole numbers; one is {odd!r}")
    name, count = collections.Counter(names).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{count} columns are named {name!r}; rename them")


def plain(label: Any) -> Any:
    """A label as a Python string or number. Blanks turn a column's integers into floats."""
    label = label.item() if isinstance(label, np.number | np.bool_ | np.str_) else label
    if isinstance(label, float) and label.is_integer():
        return int(label)
    return label if isinstance(label, str | int | float) else str(label)


def infer(
    table: Any, discrete: Collection[Any] = (), continuous: Collection[Any] = ()
) -> tuple[list[Any], list[Levels], np.ndarray]:
    """The names and levels of a table's columns, and its array."""
    table = as_frame(table)
    discrete, continuous = (
        {names} if isinstance(names, str) else set(names) for names in (discrete, continuous)
    )
    if unknown := (discrete | continuous) - set(table.columns):
        raise ValueError(f"the table has no column {unknown.pop()!r}")
    if both := discrete & continuous:
        raise ValueError(f"column {both.pop()!r} cannot be both discrete and continuous")
    levels, x = [], np.empty(table.shape, order="F")
    for i, (name, column) in enumerate(table.items()):
        if name in continuous:
            found, x[:, i] = (), _reals(column)
        elif name in discrete or column.dtype == "category":
            found, x[:, i] = _labelled(column)
        else:
            found, x[:, i] = _guessed(column)
        levels.append(found)
    return list(map(plain, table.columns)), levels, x


def encode(table: Any, nodes: Sequence[Any], levels: Sequence[Levels]) -> np.ndarray:
    """The array of a table whose columns are known. It may lack some, or else have others."""
    table = as_frame(table)
    absent = [node for node in nodes if node not in table.columns]
    if absent and (others := [name for name in table.columns if name not in nodes]):
        raise ValueError(
            f"the table lacks the column {absent[0]!r}, and has {others[0]!r}, which the network "
            "lacks; rename or drop it"
        )
    x = np.full((len(table), len(nodes)), np.nan, order="F")
    for i, (node, known) in enumerate(zip(nodes, levels, strict=True)):
        if node not in absent:
            x[:, i] = _positions(table[node], known) if known else _reals(table[node])
    return x


def _positions(column: Any, known: Levels) -> np.ndarray:
    codes, labels = _factorised(column)
    index: dict[Any, float] = dict.fromkeys(("", *_NO_VALUE), np.nan)
    index |= {key: k for k, level in enumerate(known) for key in (str(level).strip(), level)}
    labels = [float(v) if v not in index and _is_number(v) else v for v in labels]
    positions = np.array([*(index.get(label, -1) for label in labels), np.nan])[codes]
    for code in codes[positions < 0][:1].tolist():
        label = plain(labels[code])
        raise ValueError(f"column {column.name!r} holds {label!r}, but its levels are {[*known]}")
    return positions


def decode(x: Any, nodes: Sequence[Any], levels: Sequence[Levels]) -> "pandas.DataFrame":
    import pandas

    def column(values: np.ndarray, known: Levels) -> Any:
        codes = np.fmax(values, -1).astype(int) if known else None
        return values if codes is None else pandas.Categorical.from_codes(codes, list(known))  # pyright: ignore

    columns = map(column, np.atleast_2d(np.asarray(x, float)).T, levels)
    return pandas.DataFrame(dict(zip(nodes, columns, strict=True)))


def require_values(nodes: Sequence[Any], x: np.ndarray) -> None:
    if names := [nodes[i] for i in np.flatnonzero(np.isnan(x).all(0)).tolist()]:
        subject = f"column {names[0]!r} is" if len(names) == 1 else f"columns {names} are"
        raise ValueError(f"{subject} empty; use table.drop(columns={names})")


def _factorised(column: Any) -> tuple[np.ndarray, list[Any]]:
    """Codes, which are −1 in holes, and their labels. A blank label is ""."""
    if column.dtype == "category":
        codes, labels = column.cat.codes.to_numpy(), column.cat.categories
    else:
        codes, labels = column.factorize()
    labels = map(plain, labels.tolist())
    return codes, [label.strip() if isinstance(label, str) else label for label in labels]


def _labelled(column: Any, found: Any = None) -> tuple[Levels, np.ndarray]:
    codes, labels = found or _factorised(column)
    levels = [label for label in dict.fromkeys(labels) if label != ""]
    if len(levels) > MAX_LEVELS:
        raise ValueError(
            f"column {column.name!r} has {len(levels):,} levels, and {MAX_LEVELS} are supported; "
            "drop it if it identifies rows, or group its levels"
        )
    if column.dtype != "category":
        levels.sort(key=lambda label: (isinstance(label, str), label))
    index = {label: k for k, label in enumerate(levels)}
    values = np.array([*(index.get(label, np.nan) for label in labels), np.nan])[codes]
    if len(levels) > MAX_CODES and 2 * len(levels) > np.count_nonzero(values >= 0):
        raise _identifier(column)
    return tuple(levels), values


def _identifier(column: Any) -> ValueError:
    return ValueError(
        f"column {column.name!r} looks like an identifier, with a value of its own for most rows; "
        "drop it, or list it in continuous= if it is a measurement"
    )


def _is_number(label: Any) -> bool:
    try:
        return np.isfinite(float(label)) and not isinstance(label, bool)
    except ValueError:
        return False


def _reals(column: Any) -> np.ndarray:
    if column.dtype.kind in "biuf":
        values = column.to_numpy(float, na_value=np.nan)
        if np.isinf(values).any():
            raise ValueError(f"column {column.name!r} holds an infinite value; blank it")
        return values
    codes, labels = _factorised(column)
    labels = [np.nan if label in ("", *_NO_VALUE) else label for label in labels]
    if words := [label for label in labels if label is not np.nan and not _is_number(label)]:
        raise ValueError(
            f"column {column.name!r} holds {words[0]!r} among numbers; blank it if it means no "
            "value, or list the column in discrete="
        )
    return np.array([*map(float, labels), np.nan])[codes]


def _guessed(column: Any) -> tuple[Levels, np.ndarray]:
    if column.dtype.kind in "Mmc":
        raise ValueError(f"column {column.name!r} holds {column.dtype}; make it numbers or drop it")
    if column.dtype.kind not in "iuf":
        found = _factorised(column)
        labels = [label for label in found[1] if label not in ("", *_NO_VALUE)]
        count = sum(map(_is_number, labels))
        if count < len(labels) and (count <= MAX_CODES or 2 * count < len(labels)):
            if unclear := [label for label in found[1] if label in _NO_VALUE]:
                raise ValueError(
                    f"column {column.name!r} holds {unclear[0]!r}; blank it if it means no value, "
                    "as pljax.read_table does, or list the column in discrete= if it is a label"
                )
            return _labelled(column, found)
    values = _reals(column)
    if (values != np.rint(values))[~np.isnan(values)].any():
        return (), values
    seen = values[~np.isnan(values)]
    distinct = np.unique(seen)
    if len(distinct) <= min(MAX_CODES, len(seen) // 2):
        codes = np.where(np.isnan(values), np.nan, np.searchsorted(distinct, values))
        return tuple(map(int, distinct)), codes
    counts_rows = len(distinct) == len(seen) > MAX_CODES
    if counts_rows and (np.ptp(seen) < 2 * len(seen) or (seen == distinct).all()):
        raise _identifier(column)
    return (), values
