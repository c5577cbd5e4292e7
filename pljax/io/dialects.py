"""How a delimited text file is laid out, judged from its first lines."""

import collections
import contextlib
import csv
import gzip
import itertools
import os
import re
import zlib
from collections.abc import Generator, Iterable, Iterator
from typing import IO, NamedTuple

WHITESPACE = r"\s+"  # which pandas' C parser takes as runs of spaces and tabs
SEPARATORS = ("\t", ";", ",", "|", WHITESPACE)  # the first wins a tie
SAMPLE_LINES = 300
MISSING = ("", "NA")

_NUMBER = re.compile(r"[-+−]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)

Path = str | os.PathLike[str]


class Dialect(NamedTuple):
    separator: str
    skip: int  # lines above the first row of data, with the header
    width: int  # cells in a row of data
    names: list[str] | None  # one for each cell, "" where the header has none; None if no header


class Row(NamedTuple):
    cells: list[str]
    start: int  # the lines above it
    stop: int


@contextlib.contextmanager
def opened(path: Path, encoding: str = "utf-8-sig", skip: int = 0) -> Generator[IO[str]]:
    """The text of a plain or gzipped file, after `skip` lines."""
    opener = gzip.open if os.fspath(path).lower().endswith(".gz") else open
    try:
        with opener(path, "rt", encoding=encoding) as file:
            for _ in range(skip):
                file.readline()
            yield file
    except UnicodeError as error:
        raise ValueError(
            f"{path}: is not text in {encoding.removesuffix('-sig')}; save it as CSV in UTF-8, or "
            'name its encoding, such as encoding="cp1252" or "utf-16"'
        ) from error
    except (gzip.BadGzipFile, zlib.error, EOFError, csv.Error) as error:
        raise ValueError(f"{path}: is damaged ({error})") from error


def split(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """The rows that are not blank."""
    if separator == WHITESPACE:
        lines, separator = (line.replace("\t", " ").strip() for line in lines), " "
    reader, start = csv.reader(lines, delimiter=separator, skipinitialspace=True), 0
    for cells in reader:
        if any(cells := [cell.strip() for cell in cells]):
            yield Row(cells, start, reader.line_num)
        start = reader.line_num


def find_dialect(
    path: Path,
    *,
    separator: str | None = None,
    header: bool | None = None,
    comments: tuple[str, ...] = (),
    encoding: str = "utf-8-sig",
) -> Dialect:
    """The separator, the header, and where the data start, below any title.

    Lines that begin with one of `comments` are ignored. A first row is taken as a header unless it
    looks like the rows below it.
    """
    if separator is not None and separator != WHITESPACE and len(separator) != 1:
        raise ValueError(f"separator must be one character, or {WHITESPACE!r}; got {separator!r}")
    with opened(path, encoding) as file:
        lines, found = [], 0
        while found < SAMPLE_LINES and (line := file.readline()):
            lines.append("\n" if line.lstrip().startswith(comments) else line)
            found += not lines[-1].isspace()
        if any("\0" in line for line in lines):
            raise UnicodeError
        remarks = list(itertools.takewhile(lambda line: line[:2] in ("# ", "#\n", "\n"), lines))
        lines[: len(remarks)] = ["\n"] * len(remarks)
        separator = separator or max(SEPARATORS, key=lambda each: _agreement(lines, each))
        rows = list(split(lines, separator))
    if not rows:
        raise ValueError(f"{path}: holds no rows")
    width = _usual_width(rows)
    while len(rows) > 1 and _is_title(rows, width):
        rows = rows[1:]
    first = rows[0]
    if remarks and header is not False and not _is_header(rows):  # as NumPy writes a header
        for row in split([remarks[-1][1:]], separator):
            if len(row.cells) == width:
                return Dialect(separator, first.start, width, row.cells)
    if not (_is_header(rows) if header is None else header):
        return Dialect(separator, first.start, width, None)
    names = first.cells
    if _lacks_corner(rows, width):
        names = ["", *names]
    return Dialect(separator, first.stop, width, (names + [""] * width)[:width])


def _usual_width(rows: list[Row]) -> int:
    widths = collections.Counter(len(row.cells) for row in reversed(rows[len(rows) // 3 :]))
    return widths.most_common(1)[0][0]


def _agreement(lines: list[str], separator: str) -> float:
    """The number of rows that the separator cuts into the same number of cells."""
    try:
        rows = list(split(lines, separator))
    except csv.Error:  # a quote that never closes under this separator
        return -1
    if not rows:
        return len(lines) + 1  # nothing but this separator
    width = _usual_width(rows)
    cut = [row for row in rows if len(row.cells) == width]
    if width == 1:
        return sum(bool(row.cells[0].strip(",;| ")) for row in cut) / 2 * (separator == "\t")
    if separator == WHITESPACE and any(cell[-1:] in tuple(",;|") for cell in cut[-1].cells):
        return 0
    return sum(row.stop - row.start for row in cut) + (len(rows[0].cells) == width - 1 > 1) / 2


def _filled(row: Row) -> int:
    """The cells up to the last that holds something."""
    return max(i for i, cell in enumerate(row.cells) if cell) + 1


def _is_text(cell: str) -> bool:
    return cell not in MISSING and not _NUMBER.fullmatch(cell)


def _is_title(rows: list[Row], width: int) -> bool:
    first, used = rows[0], max(map(_filled, rows[1:]))
    if not any(map(_is_text, first.cells)) or _lacks_corner(rows, width):
        return False
    if not min(used, width) <= len(first.cells) <= width and _filled(first) != used:
        # A header that is too long or too short is a fault to report, not a title to skip.
        return _filled(first) <= max(2, used // 2) or any(map(_is_text, rows[1].cells))
    if first.stop < rows[1].start or not all(first.cells[1:used]):
        return _heads_numbers(rows[1:]) or 2 * _filled(first) <= used
    return False


def _lacks_corner(rows: list[Row], width: int) -> bool:
    """Whether the first row is a header with no cell above the row names, as R writes it."""
    if len(rows[0].cells) != width - 1 or len(rows) < 2 or rows[0].cells[0].startswith("#"):
        return False
    labels, rest = [row.cells[0] for row in rows[1:]], [row.cells[-1] for row in rows[1:]]
    if len(set(labels)) < len(labels) or not any(rest) or rows[0].stop < rows[1].start:
        return False
    return labels[0] == "1" or (width > 2 and not _is_header(rows[1:]))


def _columns(rows: list[Row]) -> Iterator[tuple[str, set[str]]]:
    """Each cell of the first row, with the cells below it. Repeats of that row are left out."""
    first = rows[0].cells
    below = [row.cells for row in rows[1:] if row.cells != first and len(row.cells) >= len(first)]
    for i, cell in enumerate(first):
        yield cell, {cells[i] for cells in below}


def _heads_numbers(rows: list[Row]) -> bool:
    return any(
        _is_text(cell) and below - set(MISSING) and not any(map(_is_text, below))
        for cell, below in _columns(rows)
    )


def _is_header(rows: list[Row]) -> bool:
    cells = [cell for cell in rows[0].cells if cell]
    recurring = sum(cell in below for cell, below in _columns(rows) if cell)
    if all(cell.isdecimal() for cell in cells):  # columns that are numbered, as pandas does
        counts_up = all(int(b) == int(a) + 1 for a, b in itertools.pairwise(cells))
        return counts_up and len(cells) > 2 and recurring < len(cells) and len(rows) > 1
    if _heads_numbers(rows):
        return True
    return 2 * sum(map(_is_text, cells)) > len(cells) >= 2 * recurring
