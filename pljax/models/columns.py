"""Users' columns of labels, types and covariates, as checked numbers. On the host."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pljax.models.network import Network, plain

MAX_LEVELS = 64


def missing(column: np.ndarray) -> np.ndarray:
    return np.equal(column, np.array(None)) if column.dtype == object else column != column


def _words(column: np.ndarray) -> np.ndarray:
    """The cells of a text column that are not numbers, or all if there are none."""
    import pandas

    numbers = np.asarray(pandas.to_numeric(column, errors="coerce"), float)
    words = column[np.isnan(numbers) & ~missing(column)]
    return words if len(words) else column


def finite(column: np.ndarray, name: str) -> np.ndarray:
    if column.dtype == object:
        raise ValueError(f"{name} must be numbers, not text such as {_words(column)[0]!r}")
    if not np.isfinite(column).all():
        place = int(np.isfinite(column).argmin())
        raise ValueError(f"{name} must be finite, but row {place} holds {column[place]}")
    return column.astype(np.float64)


def coded(column: np.ndarray | None, name: str) -> tuple[Any, Any]:
    """The number of each value among the sorted distinct ones, and those."""
    if column is None:
        return None, None
    if missing(column).any():
        raise ValueError(f"{name} has no value in row {missing(column).argmax()}")
    levels = sorted(set(column.tolist()))
    if len(levels) > MAX_LEVELS:
        raise ValueError(f"{name} has {len(levels):,} distinct values; the limit is {MAX_LEVELS}")
    return np.searchsorted(np.array(levels, column.dtype), column).astype(np.int32), tuple(levels)


def covariates(given: Any, network: Network) -> tuple[np.ndarray | None, tuple[str, ...]]:
    """A matrix with a row for each node, and the names of its columns."""
    given = [given] if isinstance(given, str) else {} if given is None else given
    if isinstance(given, list | tuple) and all(isinstance(name, str) for name in given):
        given = {name: network.nodes[name] for name in given}
    elif hasattr(given, "reindex"):
        import pandas

        frame = pandas.DataFrame(given)
        given = {name: by_name(column, network.names) for name, column in frame.items()}
    elif not isinstance(given, Mapping):
        given = dict(enumerate(np.reshape(given, (len(given), -1)).T))
    found = {}
    for name, column in given.items():
        column, title = plain(column, name), f"the covariate {name!r}"
        if len(column) != network.num_nodes:
            raise ValueError(f"{title} has {len(column):,} values for {network.num_nodes:,} nodes")
        # A few words among numbers are faults, not categories.
        if column.dtype == object and 2 * len(_words(column)) > len(column) - missing(column).sum():
            codes, levels = coded(column, title)
            found |= {f"{name}={level}": 1.0 * (codes == i) for i, level in enumerate(levels) if i}
        else:
            found[str(name)] = finite(column, title)
    return np.stack(list(found.values()), 1) if found else None, tuple(found)


def by_name(values: Any, names: np.ndarray) -> Any:
    """A dict's or a series' values in the order of `names`; a plain series is in order already."""
    import pandas

    series = pandas.Series(values) if isinstance(values, Mapping) else values
    if series.ndim != 1:
        raise ValueError("pass one column of labels, or an array with a row for each observation")
    index, nodes = pandas.Index(plain(series.index, "the index")), pandas.Index(names)
    if nodes.dtype.kind not in "iuf":
        index = index.astype(str)
    unknown = ~index.isin(nodes)
    if series is values and series.index.equals(pandas.RangeIndex(len(names))):
        if unknown.any() or index.equals(nodes):
            return series
        raise ValueError(
            "the index 0, 1, … may be row numbers or the nodes' names, which come in another "
            "order; pass an array to go by position, or a dict to go by name"
        )
    if unknown.any() or index.has_duplicates:
        name = index.tolist()[(unknown | index.duplicated()).argmax()]
        raise ValueError(
            f"{name!r} is {'not a node of the graph' if unknown.any() else 'listed twice'}"
        )
    return series.set_axis(index).reindex(nodes)


def labelled(x: Any, labels: tuple[Any, ...] | None, points: np.ndarray) -> tuple[Any, Any]:
    """`x` with each of the `labels` replaced by its point, and where it is not missing."""
    x = np.asarray(x, object if isinstance(x, list) else None)
    x = plain(x.ravel(), "x").reshape(x.shape)
    seen = ~missing(x)
    if labels is None and x.dtype == object:
        labels = tuple(sorted(set(x[seen].tolist())))
        if len(labels) != len(points):
            raise ValueError(
                f"x holds {len(labels)} distinct label(s), {list(labels[:6])}, but the model has "
                f"{len(points)}; name them all with the model's labels="
            )
    if labels is not None:
        known = plain(list(labels), "labels")
        matches = [x == label for label in known]
        if (unknown := seen & ~np.any(matches, 0)).any():
            raise ValueError(
                f"x holds {x[unknown].tolist()[0]!r}, which is not one of the labels {labels}"
            )
        x = np.select(matches, list(points), points[0])
    return x, None if seen.all() else seen
