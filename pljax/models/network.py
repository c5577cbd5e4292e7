"""A sparse network with attributes on its nodes and edges."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import numpy as np

from pljax._text import Text
from pljax._tracing import Array, is_traced
from pljax._warnings import warn

MAX_NODES = 2**30
MAX_EDGES = 2**29

Column = Array | Text


class Network(eqx.Module):
    """Nodes 0, …, num_nodes − 1 and the edges between them.

    Args:
        edges: an (m, 2) array of node numbers; in a directed network, (source, target).
        num_nodes: by default the length of `names` or of the attributes, or else one more than
            the largest node number.
        bipartite: how many nodes, from the first, make up one of two modes.
        names: a name for each node.
        nodes, edge_attributes: columns by name, such as a data frame, with a row for each.

    Self-loops are dropped, with a warning. A repeated edge counts once, and its attributes must
    agree; it warns too, unless an undirected edge is just listed in both directions.

    >>> network = Network([(0, 1), (1, 0), (1, 2)], nodes={"party": ["red", "blue", None, "red"]})
    >>> network
    Network: 4 nodes (party), 2 undirected edges
    """

    edges: Array
    num_nodes: int = eqx.field(static=True)
    directed: bool = eqx.field(static=True)
    bipartite: int | None = eqx.field(static=True)
    stored_names: Column | None
    node_columns: dict[str, Column]
    edge_columns: dict[str, Column]

    def __init__(
        self,
        edges: Any,
        num_nodes: int | None = None,
        *,
        directed: bool = False,
        bipartite: int | None = None,
        names: Any = None,
        nodes: Any = None,
        edge_attributes: Any = None,
    ) -> None:
        edges = node_numbers(edges)
        names = None if names is None else plain(names, "names")
        nodes, columns = _columns(nodes), _columns(edge_attributes)
        per_node = nodes if names is None else {"names": names} | nodes
        if num_nodes is None:
            lengths = [len(column) for column in per_node.values()]
            num_nodes = lengths[0] if lengths else int(edges.max(initial=-1)) + 1
        if not isinstance(num_nodes, int | np.integer) or not 1 <= num_nodes <= MAX_NODES:
            raise ValueError(f"a network has from 1 to {MAX_NODES:,} nodes; got {num_nodes!r}")
        for size, what, given in (num_nodes, "nodes", per_node), (len(edges), "edges", columns):
            for name, column in given.items():
                if len(column) != size:
                    raise ValueError(f"{name!r} has {len(column):,} values for {size:,} {what}")
        if edges.size and (edges.min() < 0 or edges.max() >= num_nodes):
            edge = edges[((edges < 0) | (edges >= num_nodes)).any(1).argmax()]
            raise ValueError(
                f"the edge {tuple(edge.tolist())} names a node outside 0..{num_nodes - 1}"
            )
        self.num_nodes, self.directed = int(num_nodes), bool(directed)
        self.stored_names = None if names is None else _stored(names)
        self.node_columns = {name: _stored(column) for name, column in nodes.items()}
        edges = edges.astype(np.int32)
        kept = self._distinct(edges, columns)
        self.edges = edges[kept]
        self.edge_columns = {name: _stored(column[kept]) for name, column in columns.items()}
        self.bipartite = self._checked_modes(bipartite)

    def _show(self, edge: np.ndarray) -> tuple[Any, ...]:
        return tuple(self.names[edge].tolist())

    def _distinct(self, edges: np.ndarray, columns: dict[str, np.ndarray]) -> Any:
        """Which rows of `edges` to keep."""
        keys, loops = pair_keys(edges, self.directed), edges[:, 0] == edges[:, 1]
        if loops.any():
            first = self._show(edges[loops.argmax()])
            warn(f"dropped {loops.sum():,} self-loop(s), such as {first}", UserWarning)
        if np.any(keys[1:] < keys[:-1]):
            keys.sort()
        if not np.any(keys[1:] == keys[:-1]):
            return ~loops if loops.any() else slice(None)
        keys = pair_keys(edges, self.directed)
        _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
        for name, column in columns.items():
            other = column[firsts[groups]]
            differs = (column != other) & ((column == column) | (other == other)) & ~loops
            if differs.any():
                raise ValueError(
                    f"the edge {self._show(edges[differs.argmax()])} is listed more than once, "
                    f"with different values of {name!r}; combine those rows into one"
                )
        arcs = np.sort(pair_keys(edges[~loops], directed=True))
        if len(again := arcs[1:][arcs[1:] == arcs[:-1]]):
            first = self._show(np.array(divmod(again[0], 2**32)))
            warn(f"counted {len(again):,} repeated edge(s) once, such as {first}", UserWarning)
        return np.sort(firsts[~loops[firsts]])

    def _checked_modes(self, bipartite: Any) -> int | None:
        if bipartite is None or bipartite is False:
            return None
        if isinstance(bipartite, bool) or bipartite not in range(1, self.num_nodes):
            raise ValueError(
                "bipartite must be the number of nodes in the first mode, from 1 to "
                f"{self.num_nodes - 1}; got {bipartite!r}"
            )
        within = (self.edges[:, 0] < bipartite) == (self.edges[:, 1] < bipartite)
        if within.any():
            edge = self._show(self.edges[within.argmax()])
            raise ValueError(f"the network is bipartite, but the edge {edge} lies within one mode")
        return int(bipartite)

    @property
    def num_edges(self) -> int:
        return len(self.edges)

    @property
    def names(self) -> np.ndarray:
        stored = self.stored_names
        return np.arange(self.num_nodes) if stored is None else plain(stored, "names")

    @property
    def nodes(self) -> "Attributes":
        """`nodes[name]` is an array of numbers, with NaN for missing, or of str, with None."""
        return Attributes(self.node_columns, "node")

    @property
    def edge_attributes(self) -> "Attributes":
        return Attributes(self.edge_columns, "edge")

    def arguments(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return {
            "edges": self.edges,
            "num_nodes": self.num_nodes,
            "directed": self.directed,
            "bipartite": self.bipartite,
            "names": self.stored_names,
            "nodes": self.node_columns,
            "edge_attributes": self.edge_columns,
        }

    def to_frame(self) -> Any:
        """A data frame with a row for each edge."""
        import pandas

        source, target = self.names[np.asarray(self.edges)].T
        return pandas.DataFrame({"source": source, "target": target, **self.edge_attributes})

    def to_networkx(self) -> Any:
        import networkx

        def rows(attributes: Attributes, count: int) -> list[dict[str, Any]]:
            columns = {name: column.tolist() for name, column in attributes.items()}
            return [{name: column[i] for name, column in columns.items()} for i in range(count)]

        graph, names = networkx.DiGraph() if self.directed else networkx.Graph(), self.names
        graph.add_nodes_from(zip(names.tolist(), rows(self.nodes, len(names)), strict=True))
        ends = names[np.asarray(self.edges)].T.tolist()
        graph.add_edges_from(zip(*ends, rows(self.edge_attributes, self.num_edges), strict=True))
        return graph

    def __repr__(self) -> str:
        nodes, edges = (
            f" ({', '.join(columns)})" if columns else ""
            for columns in (self.node_columns, self.edge_columns)
        )
        kind = "bipartite" if self.bipartite else "directed" if self.directed else "undirected"
        return f"Network: {self.num_nodes:,} nodes{nodes}, {self.num_edges:,} {kind} edges{edges}"


class Attributes(Mapping[str, np.ndarray]):
    """Columns by name."""

    def __init__(self, columns: dict[str, Column], kind: str) -> None:
        self.columns, self.kind = columns, kind

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.columns:
            raise UnknownAttribute(
                f"the network has no {self.kind} attribute {name!r}; it has {list(self.columns)}"
            )
        return plain(self.columns[name], name)

    def __iter__(self) -> Any:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.columns)

    def __repr__(self) -> str:
        return repr(dict(self))


class UnknownAttribute(KeyError, ValueError):
    __str__ = ValueError.__str__


def pair_keys(edges: np.ndarray, directed: bool) -> np.ndarray:
    """first·2³² + second, written in place as the two halves of each key."""
    halves = np.empty(edges.shape, "<i4")
    if directed:
        halves[:, ::-1] = edges
    else:
        np.maximum(*edges.T, out=halves[:, 0], casting="unsafe")
        np.minimum(*edges.T, out=halves[:, 1], casting="unsafe")
    return halves.view("<i8")[:, 0]


def node_numbers(edges: Any) -> np.ndarray:
    if is_traced(edges):
        raise TypeError("a network is checked on the host, so build it outside jit, vmap and grad")
    edges = np.asarray(edges) if len(edges) else np.zeros((0, 2), int)
    if edges.dtype.kind == "f" and np.all(np.isfinite(edges) & (edges == np.round(edges))):
        edges = edges.astype(np.int64)
    if edges.ndim != 2 or edges.shape[1] != 2 or edges.dtype.kind not in "iu":
        raise ValueError(
            f"edges must be an (m, 2) array of node numbers; got {edges.dtype} {edges.shape}. Read "
            "named nodes with pljax.read_network, and wrap a matrix in scipy.sparse.csr_array"
        )
    if len(edges) > MAX_EDGES:
        raise ValueError(f"{len(edges):,} edges are more than the {MAX_EDGES:,} supported")
    return edges


def _columns(table: Any) -> dict[str, np.ndarray]:
    return {} if table is None else {str(k): plain(v, k) for k, v in table.items()}


def plain(column: Any, name: Any) -> np.ndarray:
    """Numbers with NaN for missing, or else an object array of str with None."""
    if isinstance(column, Text):
        return column.array()
    values = np.asarray(column, object if isinstance(column, list) else None)
    if values.ndim != 1:
        raise ValueError(f"{name!r} must be one column of values; got shape {values.shape}")
    if values.dtype.kind in "biuf":
        return values
    import pandas

    missing = pandas.isna(values)
    kind = pandas.api.types.infer_dtype(values[~missing])
    if kind in ("integer", "boolean") and not missing.any():
        return np.array(values.tolist())
    if kind in ("integer", "boolean", "floating", "mixed-integer-float"):
        return np.where(missing, np.nan, values).astype(float)
    return np.where(missing, np.array(None), np.frompyfunc(str, 1, 1)(values))


def _stored(column: np.ndarray) -> Column:
    return Text.of(column) if column.dtype == object else column
