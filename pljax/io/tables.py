"""Read CSV and similar files as data frames."""

import collections
import itertools
import re
import unicodedata
import warnings
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import numpy as np

from pljax.io.dialects import MISSING, Dialect, Path, find_dialect, opened, split

if TYPE_CHECKING:
    import pandas

_NUMBER = r"[-+]?((\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?|[iI]nf)|NaN|nan"
_GROUPED = r"[-+]?[1-9]\d{0,2},\d{3}"  # 1,234 is a little over one, or over a thousand
_TOTALS = ("total", "totals", "grand total", "sum")


def read_table(
    path: Path,
    *,
    separator: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    missing: Collection[str] = MISSING,
    text: Collection[str | int] = (),
    encoding: str = "utf-8-sig",
) -> "pandas.DataFrame":
    """Read a delimited text file, gzipped or not, with a row for each observation.

    A column of numbers is numeric, and whole numbers stay whole where cells are missing. Any other
    column is text, labels such as `None` and `TRUE` too; words that differ only in case are one
    label. Titles, blank rows and row numbers are left out, and other row names become the index.

    Args:
        separator: by default whichever of tab, `;`, `,`, `|` and spaces fits the first rows.
        header: whether the first row holds names; by default, unless it looks like data. Without
            names, the columns are V1, V2, ….
        decimal: "." or ","; needed only where every number with a comma looks like 1,234.
        missing: the cells that mean no value.
        text: columns, by name or position, that are kept as written, such as codes like 007.

    Raises:
        OSError: The file cannot be opened.
        ValueError: The file is not one table.
    """
    import pandas

    if decimal not in (None, ".", ","):
        raise ValueError(f'decimal must be "." or ","; got {decimal!r}')
    missing = ["", *([missing] if isinstance(missing, str) else missing)]
    dialect = find_dialect(path, separator=separator, header=header, encoding=encoding)
    names = [_tidy(name) for name in dialect.names or [""] * dialect.width]
    kept = {i for i, name in enumerate(names) if i in text or name in text}

    options: dict[str, Any] = {"na_values": missing, "dtype_backend": "numpy_nullable"}
    table = read_cells(path, dialect, encoding, dtype=dict.fromkeys(kept, str), **options)
    if table.iloc[:, -1].isna().any():
        _check_widths(path, dialect, encoding)
    # pandas has no switch that keeps TRUE as text, so all but plain numbers are read again.
    words = [i for i, dtype in enumerate(table.dtypes) if dtype.kind not in "iuf"]
    columns: dict[int, Any] = {i: table[i] for i in range(dialect.width)}
    if words and len(table):
        cells = read_cells(path, dialect, encoding, usecols=words, dtype=object, na_filter=False)
        repeats = (cells == [names[i] for i in words]).all(axis=1) & (len(words) == len(names))
        labels = {i: tidy_labels(cells[i].mask(repeats, ""), missing, i in kept) for i in words}
        _check_margins(path, pandas.DataFrame(columns | labels).dropna(how="all"), words)
        free = {i: column for i, column in labels.items() if i not in kept}
        columns |= labels | numeric_columns(path, free, dialect, decimal)
    table = pandas.DataFrame(columns).dropna(how="all")
    if table.empty:
        raise ValueError(f"{path}: holds a header but no rows")
    table = pandas.DataFrame({i: _plain(table[i]) for i in columns}).reset_index(drop=True)
    return _named(table, names, path)


def read_cells(
    path: Path, dialect: Dialect, encoding: str = "utf-8-sig", **options: Any
) -> "pandas.DataFrame":
    """The rows below the header, in columns 0, 1, …; the options are those of `pandas.read_csv`."""
    import pandas

    options.setdefault("low_memory", False)
    with opened(path, encoding, dialect.skip) as file, warnings.catch_warnings():
        warnings.simplefilter("error", pandas.errors.ParserWarning)  # it would drop cells
        try:
            return pandas.read_csv(
                file,
                sep=dialect.separator,
                names=list(range(dialect.width)),
                index_col=False,
                keep_default_na=False,
                skipinitialspace=True,
                **options,
            )
        except (pandas.errors.ParserError, pandas.errors.ParserWarning) as error:
            _check_widths(path, dialect, encoding, options.get("comment"))
            raise ValueError(f"{path}: is not a table ({str(error).strip()})") from error


def _check_widths(path: Path, dialect: Dialect, encoding: str, comment: str | None = None) -> None:
    """pandas pads a short row, which would pass off a footnote or a cut line as missing values."""
    with opened(path, encoding, dialect.skip) as file:
        lines = (line.partition(comment)[0] for line in file) if comment else file
        for row in split(lines, dialect.separator):
            if len(row.cells) != dialect.width:
                raise ValueError(
                    f"{path}: line {dialect.skip + row.start + 1} (starting {row.cells[0][:40]!r}) "
                    f"has {len(row.cells)} cells, but the table has {dialect.width} columns"
                )


def _tidy(label: str) -> str:
    return unicodedata.normalize("NFC", label.strip())


def tidy_labels(
    cells: Any, missing: Collection[str] = MISSING, verbatim: bool = False
) -> "pandas.Series":
    """Each word in its commonest spelling. Short codes, such as Aa and AA, stay apart."""
    labels, spellings = {}, {}
    for cell in cells.value_counts().index:
        if (label := _tidy(cell)) not in missing:
            word = unicodedata.normalize("NFKC", label).casefold()
            is_word = not verbatim and (word == "no" or (len(word) > 2 and word.isalpha()))
            labels[cell] = spellings.setdefault(word, label) if is_word else label
    return cells.map(labels)


def _check_margins(path: Path, table: Any, words: list[int]) -> None:
    """A row of units or totals would pass for an observation."""
    if len(table) < 3:
        return
    first, last = table.iloc[0], table.iloc[-1]
    if str(last[0]).casefold().rstrip(":") in _TOTALS and (table[0] == last[0]).sum() == 1:
        raise ValueError(f"{path}: the last row ({last[0]!r}) is no observation; remove it")
    units = [i for i in words if not _are_numbers(table[i][:1]) and _are_numbers(table[i][1:])]
    if len(table) > 9 and len(units) == first.count() and table[units][1:].count().all():
        raise ValueError(
            f"{path}: the first row holds text ({first[units[0]]!r}) above numbers; remove it if "
            "it gives units, or list its cells in missing="
        )


def _ascii(label: str) -> str:
    return unicodedata.normalize("NFKC", label).replace("−", "-")


def _are_numbers(labels: Any) -> bool:
    number = re.compile(_NUMBER, re.ASCII)
    return all(number.fullmatch(_ascii(label)) for label in labels.dropna().unique())


def numeric_columns(
    path: Path, labels: dict[int, Any], dialect: Dialect, decimal: str | None = None
) -> dict[int, Any]:
    """Those text columns that hold numbers in some spelling, as numbers."""
    numeric = {i: column for i, column in labels.items() if _are_numbers(column)}
    if decimal is None:
        _check_commas(path, list(numeric.values()), dialect)
    return {i: _numbers(column, decimal) for i, column in numeric.items()}


def _check_commas(path: Path, columns: list[Any], dialect: Dialect) -> None:
    cells = itertools.chain.from_iterable(column.dropna() for column in columns)
    found = [cell for cell in cells if "," in cell]
    if found and dialect.separator != ";" and all(re.fullmatch(_GROUPED, c) for c in found):
        raise ValueError(
            f"{path}: the comma in {found[0]} may mark decimals or thousands; pass "
            'decimal="," or decimal="."'
        )


def _numbers(labels: Any, decimal: str | None) -> Any:
    import pandas

    def spelled(label: str) -> str:
        return _ascii(label).replace(",", "" if decimal == "." else ".")

    cells = labels.map(spelled, na_action="ignore").astype(object)
    return pandas.to_numeric(cells, errors="coerce", dtype_backend="numpy_nullable")


def _plain(column: Any) -> Any:
    """NumPy's types, but for whole numbers with gaps."""
    if column.dtype.kind not in "iuf":
        return column
    if column.dtype.kind != "f":
        return column if column.hasnans else column.astype(column.dtype.numpy_dtype)
    values = column.to_numpy(float, na_value=np.nan)
    seen = values[~np.isnan(values)]
    whole = np.all((seen == np.round(seen)) & (abs(seen) < 2**53))
    return _plain(column.astype(float).astype("Int64")) if whole else column.astype(float)


def _named(table: Any, names: list[str], path: Path) -> "pandas.DataFrame":
    unused = [i for i, name in enumerate(names) if not name and table[i].isna().all()]
    table = table.drop(columns=unused)
    first = table.columns[0]
    if any(names) and not names[first] and table[first].is_unique:
        labels = table.pop(first)
        if labels.dtype.kind not in "iu":
            table = table.set_index(labels.rename(None))
    table.columns = [names[i] or f"V{place + 1}" for place, i in enumerate(table.columns)]
    name, count = collections.Counter(table.columns).most_common(1)[0]
    if count > 1:
        raise ValueError(
            f"{path}: {count} columns are named {name!r}; rename them, or pass header=False if "
            "the first row is data"
        )
    return table
