"""Data frames with names, labels and gaps, as the values of a pairwise model. On the host."""

import collections
from typing import Any

import numpy as np

from pljax._text import Text
from pljax._tracing import Array, is_traced


def stored_names(names: Any, count: int) -> Text | None:
    if names is None or isinstance(names, Text):
        return names
    names = [str(name) for name in names]
    if len(names) != count:
        raise ValueError(f"there are {len(names):,} columns, but the model has {count:,} variables")
    name, repeats = collections.Counter(names).most_common(1)[0]
    if repeats > 1 or not all(names):
        raise ValueError(f"each column needs a name of its own; {repeats} are named {name!r}")
    return Text.of(names)


def _frame(model: Any, x: Any) -> Any:
    """`x` as a data frame in the model's order of variables; None if it is plain numbers."""
    if not hasattr(x, "columns"):
        if is_traced(x) or np.ndim(x) not in (1, 2) or np.asarray(x).dtype.kind not in "OUT":
            return None
        import pandas

        return pandas.DataFrame(np.atleast_2d(x))
    places = {str(name): i for i, name in enumerate(x.columns)}
    if model.stored_names is None or not _has_names(x):
        return x
    if absent := [name for name in model.names if name not in places]:
        raise ValueError(f"the data have no column {absent[0]!r}, which the model has")
    return x.iloc[:, [places[name] for name in model.names]]


def _has_names(frame: Any) -> bool:
    return list(frame.columns) != list(range(frame.shape[1]))


def _is_text(column: Any) -> bool:
    import pandas

    if column.dtype.kind in "biuf":
        return False
    kind = pandas.api.types.infer_dtype(column.dropna().unique().tolist())
    return kind not in ("integer", "floating", "mixed-integer-float", "boolean", "empty")


def adapted(model: Any, x: Any) -> Any:
    """The model with the names and labels of `x`, where it has none."""
    if (frame := _frame(model, x)) is None:
        return model
    if model.stored_names is None and _has_names(frame):
        model = model.replace(stored_names=stored_names(frame.columns, model.num_variables))
    stored_names(range(frame.shape[1]), model.num_variables)
    columns = [column for _, column in frame.items()]
    texts = {i: column for i, column in enumerate(columns) if _is_text(column)}
    if not texts or model.stored_labels is not None:
        return model
    if model.support.continuous:
        import pandas

        i, column = next(iter(texts.items()))
        cells = column.dropna().astype(object)
        example = cells.iloc[np.argmax(pandas.isna(pandas.to_numeric(cells, errors="coerce")))]
        raise ValueError(f"column {_name(model, i)} must hold numbers, but holds {example!r}")
    count = len(model.support.values)
    levels = {i: _levels(column, count) for i, column in texts.items()}
    # Columns with one alphabet code it alike, even those that lack some of it.
    full = [own for own in levels.values() if len(own) == count]
    shared = _in_order(set().union(*levels.values()))
    labels = np.full((model.num_variables, count), None, object)
    for i, own in levels.items():
        if len(own) > count:
            raise ValueError(
                f"column {_name(model, i)} has {len(own):,} labels, but the model has {count} "
                f"values; its rarest is {str(texts[i].value_counts().index[-1])!r}"
            )
        alphabets = [own] * (len(own) == count) + full + [shared] * (len(shared) <= count)
        own = next((alphabet for alphabet in alphabets if set(own) <= set(alphabet)), own)
        labels[i, : len(own)] = own
    return model.replace(stored_labels=Text.of(labels.ravel()))


def _in_order(labels: Any) -> list[str]:
    return sorted(labels, key=lambda label: (label.casefold(), label))


def _levels(column: Any, count: int) -> list[str]:
    if hasattr(column, "cat"):
        fits = len(column.cat.categories) <= count
        return list(
            map(str, (column if fits else column.cat.remove_unused_categories()).cat.categories)
        )
    return _in_order(set(map(str, column.dropna().unique())) - {""})


def _name(model: Any, i: int) -> str:
    return repr(model.names.tolist()[i])


def encode(model: Any, x: Any) -> tuple[Any, Array]:
    """Values, and the cells that hold one. Booleans stand for the first two values."""
    if is_traced(x):
        return x, None
    if (frame := _frame(model, x)) is not None:
        labels = model.labels
        columns = [_column(model, i, item[1], labels) for i, item in enumerate(frame.items())]
        x = np.array(columns).T
    x = np.asarray(x)
    if x.dtype == bool and not model.support.continuous:
        x = model.support.points[x.astype(np.int8)]
    if x.dtype.kind not in "iuf" or x.shape[-1:] != model.shape or x.ndim > 2:
        return x, None  # which `observe` refuses
    gaps = x != x
    if frame is not None and (wrong := ~model.support.contains(x) & ~gaps).any():
        row, i = np.argwhere(wrong)[0]
        raise ValueError(
            f"column {_name(model, i)} must lie in {model.support}, but holds {x[row, i]:g} in row "
            f"{row}; correct it, or give the model the values that the data use"
        )
    return x, ~gaps if gaps.any() else None


def _column(model: Any, i: int, column: Any, labels: Any) -> np.ndarray:
    if not _is_text(column):
        if (values := np.asarray(column)).dtype.kind in "iuf":
            return values
        values = column.to_numpy(float, na_value=np.nan)
        if (
            isinstance(next(iter(column.dropna()), 0), bool | np.bool_)
            and not model.support.continuous
        ):
            low, high = model.support.values[:2]
            return low + (high - low) * values
        return values
    codes, found = column.factorize()
    known = dict(zip(labels[i], model.support.values, strict=True)) | {"": np.nan}
    if unknown := [label for label in map(str, found) if label not in known]:
        allowed = [label for label in labels[i] if label] or model.support
        raise ValueError(
            f"column {_name(model, i)} must lie in {allowed}, but holds {unknown[0]!r}"
        )
    return np.array([*(known[str(label)] for label in found), np.nan])[codes]


def decode(model: Any, x: Array) -> Any:
    import pandas

    frame: Any = pandas.DataFrame(np.atleast_2d(x), columns=model.names)
    for name, labels in zip(frame, () if model.labels is None else model.labels, strict=False):
        if labels[0] is not None:
            frame[name] = frame[name].map(dict(zip(model.support.values, labels, strict=True)))
    return frame
