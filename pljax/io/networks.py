"""Read a network from an edge list and a table of its nodes."""

import re
import unicodedata
from typing import Any

import numpy as np

from pljax.io.dialects import MISSING, Dialect, Path, find_dialect
from pljax.io.graphs import read_graph_file
from pljax.io.tables import numeric_columns, read_cells, read_table, tidy_labels
from pljax.models.network import Network

COMMENTS = ("# ", "#\t", "#\n", "% ", "%\n", "%%")
SOURCES = ("source", "from", "src", "sender", "ego", "tail", "origin", "fromnodeid")
TARGETS = ("target", "to", "dst", "receiver", "alter", "head", "destination", "tonodeid")
IDS = ("id", "node", "name", "vertex.names", "label")
SAMPLE_ROWS = 2000

_WHOLE = re.compile(r"-?(0|[1-9]\d{0,14})(\.0+)?", re.ASCII)


def read_network(
    path: Path,
    nodes: Any = None,
    directed: bool | None = None,
    bipartite: int | str | None = None,
    *,
    separator: str | None = None,
    header: bool | None = None,
    encoding: str = "utf-8-sig",
) -> Network:
    """Read an edge list, laid out in any way that `read_table` accepts, or a graph file.

    GraphML (.graphml, .xml) and Pajek (.net, .paj) files say for themselves whether they are
    directed; an edge list is undirected unless `directed`.

    The ends of an edge are the columns named like source and target, or else the first two. Other
    columns are edge attributes; in a file with no header the third is "weight".

    Args:
        nodes: a file or a data frame with a row for each node, which sets their order and their
            attributes. Its names are in the column "id", "node" or "name", or else the first.
            Without it, the nodes are those that have an edge, sorted by name.
        bipartite: how many nodes, from the first, form one mode; or the node attribute that
            tells the modes apart; or True, if the sources are one mode and the targets the other.
        header: whether the first row holds names, where the file does not show it.

    `Network` says what happens to self-loops and repeated edges.
    """
    import pandas

    if (graph := read_graph_file(path, encoding)) is not None:
        if directed not in (None, graph.directed):
            raise ValueError(f"{path}: holds a {graph}, so leave out directed={directed}")
        directed, bipartite = graph.directed, bipartite or graph.bipartite
        names, table = _own_nodes(graph, nodes, encoding)
        ends, attributes = names[graph.edges], graph.edge_attributes
    else:
        dialect = find_dialect(
            path, separator=separator, header=header, comments=COMMENTS, encoding=encoding
        )
        ends, attributes = _read_edges(path, dialect, encoding)
        names, table = (None, None) if nodes is None else _read_nodes(nodes, encoding)
        if header is None and _first_row_is_an_edge(path, dialect, ends, names):
            options = {"separator": dialect.separator, "header": False, "encoding": encoding}
            return read_network(path, nodes, directed, bipartite, **options)
    if names is None:
        codes, names = pandas.factorize(ends.ravel(), sort=True)
    else:
        if names.dtype != ends.dtype and ends.size:
            names, ends = (values.astype(str).astype(object) for values in (names, ends))
        codes = pandas.Index(names).get_indexer(ends.ravel())
        if (codes < 0).any():
            row = codes.argmin() // 2
            raise ValueError(
                f"{path}: the edge {tuple(ends[row].tolist())} names the node "
                f"{ends.ravel().tolist()[codes.argmin()]!r}, which is not in the table of nodes"
            )
    edges = codes.reshape(-1, 2)
    if bipartite is True or isinstance(bipartite, str):
        is_second = _second_mode(bipartite, edges, len(names), table)
        order, bipartite = np.argsort(is_second, kind="stable"), int(np.sum(~is_second))
        edges, names = np.argsort(order)[edges], names[order]
        table = None if table is None else table.iloc[order]
    options = {"names": names, "nodes": table, "edge_attributes": attributes}
    return Network(edges, directed=bool(directed), bipartite=bipartite, **options)


def _own_nodes(graph: Network, nodes: Any, encoding: str) -> tuple[np.ndarray, Any]:
    """The nodes of a graph file, with the columns of a table added."""
    import pandas

    names, table = _as_names(graph.names), pandas.DataFrame(dict(graph.nodes))
    if nodes is not None:
        listed, more = _read_nodes(nodes, encoding)
        rows = pandas.Index(listed.astype(str)).get_indexer(names.astype(str))
        if (rows < 0).any():
            raise ValueError(f"the node {names.tolist()[rows.argmin()]!r} is not in the table")
        table = pandas.DataFrame(dict(table) | dict(more.iloc[rows].reset_index(drop=True)))
    return names, table if len(table) else None


def _end_columns(dialect: Dialect) -> tuple[list[int], bool]:
    """Their places, and whether their names say what they are."""
    names = [name.lstrip("#").strip().lower() for name in dialect.names or []]
    found = [i for known in (SOURCES, TARGETS) for i, name in enumerate(names) if name in known]
    if len(found) == 2 and names[found[0]] in SOURCES and names[found[1]] in TARGETS:
        return found, True
    has_row_names = len(names) > 2 and not names[0]
    both = " ".join(names[has_row_names:][:2])
    is_numbered = re.fullmatch(r"(\w+)[1a] \1[2b]|u v|i j", both) is not None
    return [int(has_row_names), has_row_names + 1], has_row_names or is_numbered


def _read_edges(path: Path, dialect: Dialect, encoding: str) -> tuple[np.ndarray, dict[str, Any]]:
    if dialect.width < 2:
        raise ValueError(f"{path}: has one column, but an edge list needs two")
    places = _end_columns(dialect)[0]
    sample = read_cells(path, dialect, encoding, dtype=object, na_values=[""], nrows=SAMPLE_ROWS)
    # Numbers are read far faster than text, but 007 is a name.
    as_text = _as_names(sample[places].dropna().to_numpy()).dtype == object
    missing = {i: [""] if i in places else list(MISSING) for i in range(dialect.width)}
    text = dict.fromkeys(places if as_text else (), object)
    cells = read_cells(path, dialect, encoding, dtype=text, na_values=missing)
    rows = cells.notna().any(axis=1).to_numpy()
    ends: Any = cells[places][rows]
    if (short := ends.isna().any(axis=1)).any():
        row = [str(cell) for cell in cells.loc[short.idxmax()].dropna()]
        raise ValueError(f"{path}: the row {row} lacks one end of its edge")

    unnamed = ["", "", "weight", *(f"V{i + 1}" for i in range(3, dialect.width))]
    titles = {
        i: name for i, name in enumerate(dialect.names or unnamed) if name and i not in places
    }
    titles = {i: name for i, name in titles.items() if i < dialect.width}
    columns = {i: cells[i] for i in titles}
    if words := [i for i in titles if cells[i].dtype.kind not in "iuf"]:
        written = read_cells(path, dialect, encoding, usecols=words, dtype=object, na_filter=False)
        labels = {i: tidy_labels(written[i]) for i in words}
        columns |= labels | numeric_columns(path, labels, dialect)
    return _as_names(ends.to_numpy()), {titles[i]: column[rows] for i, column in columns.items()}


def _as_names(cells: np.ndarray) -> np.ndarray:
    """Integers if all are whole numbers, and else text."""
    import pandas

    if cells.dtype.kind in "iu":
        return cells.astype(np.int64)
    codes, distinct = pandas.factorize(cells.ravel())
    names = [unicodedata.normalize("NFC", str(name).strip()) for name in distinct]
    if all(map(_WHOLE.fullmatch, names)):
        return np.array(names, float).astype(np.int64)[codes].reshape(cells.shape)
    return np.array(names, object)[codes].reshape(cells.shape)


def _first_row_is_an_edge(path: Path, dialect: Dialect, ends: np.ndarray, names: Any) -> bool:
    """A row of two names looks just like a header."""
    places, is_header = _end_columns(dialect)
    if dialect.names is None:
        return False
    first = _as_names(np.array([dialect.names[i] for i in places], object))
    if first.dtype != object:
        return True
    if ends.dtype != object and ends.size:
        return False
    if set(first) & set((ends if names is None else names).ravel().tolist()):
        return True
    if is_header or names is not None or dialect.width > 2:
        return False
    raise ValueError(
        f"{path}: the first row, {first.tolist()}, may be a header or an edge; pass header=True "
        "or header=False"
    )


def _read_nodes(nodes: Any, encoding: str) -> tuple[np.ndarray, Any]:
    import pandas

    is_frame = isinstance(nodes, pandas.DataFrame)
    table = nodes if is_frame else read_table(nodes, encoding=encoding)
    titles = [str(title).lower() for title in table.columns]
    title = next((table.columns[titles.index(name)] for name in IDS if name in titles), None)
    if title is None and not isinstance(table.index, pandas.RangeIndex):
        column = table.index
    else:
        title = table.columns[0] if title is None else title
        column, table = table[title], table.drop(columns=title)
        if not is_frame:  # again, as written
            dialect = find_dialect(nodes, encoding=encoding)
            place = (
                0
                if dialect.names is None
                else [name.strip() for name in dialect.names].index(title)
            )
            cells = read_cells(nodes, dialect, encoding, dtype=object, na_values=[""])
            column = cells.dropna(how="all")[place]
    source = "the table of nodes" if is_frame else nodes
    if pandas.isna(column).any():
        raise ValueError(
            f"{source}: the node in row {np.argmax(pandas.isna(column)) + 1} has no name"
        )
    names = _as_names(np.asarray(column))
    if (twice := pandas.Index(names).duplicated()).any():
        raise ValueError(f"{source}: the node {names.tolist()[twice.argmax()]!r} is listed twice")
    return names, table


def _second_mode(bipartite: Any, edges: np.ndarray, size: int, table: Any) -> np.ndarray:
    if bipartite is True:
        is_second = np.bincount(edges[:, 1], minlength=size) > 0
        if np.any(is_second == (np.bincount(edges[:, 0], minlength=size) > 0)):
            raise ValueError(
                "with bipartite=True each node must be either a source or a target; name the "
                "attribute that holds the mode instead"
            )
        return is_second
    if table is None or bipartite not in table or table[bipartite].nunique(dropna=False) != 2:
        raise ValueError(f"bipartite={bipartite!r} must name a node attribute that has two values")
    return np.asarray(table[bipartite] == table[bipartite].max())
