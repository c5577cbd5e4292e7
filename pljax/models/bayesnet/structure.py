"""The nodes, levels and arcs of a Bayesian network, and what follows from them alone."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import equinox as eqx
import numpy as np

from pljax._tracing import Array, PyTree
from pljax.models.base import Model
from pljax.models.bayesnet import columns, graphs
from pljax.models.bayesnet.columns import Levels
from pljax.models.bayesnet.graphs import Arc
from pljax.models.network import Network

if TYPE_CHECKING:
    import networkx

MAX_TABLE = 2**22  # parameters of one node


class Structure(Model):
    nodes: tuple[Any, ...] = eqx.field(static=True)
    labels: tuple[Levels, ...] = eqx.field(static=True, repr=False)
    parent_indices: tuple[tuple[int, ...], ...] = eqx.field(static=True, repr=False)

    def __init__(
        self,
        nodes: Sequence[Any] | str,
        arcs: Any = (),
        levels: Mapping[Any, Sequence[Any]] | None = None,
    ) -> None:
        nodes, stated = graphs.parse(nodes) if isinstance(nodes, str) else (nodes, [])
        self.nodes = tuple(map(columns.plain, nodes))
        columns.check_names(list(self.nodes))
        levels = dict(levels or {})
        for node, labels in levels.items():
            if node not in self.nodes:
                raise ValueError(f"levels mention {node!r}, which is not a node")
            if not 0 < len(set(labels)) == len(labels):
                raise ValueError(f"the levels of {node!r} must be distinct labels; got {labels!r}")
        self.labels = tuple(tuple(map(columns.plain, levels.get(n, ()))) for n in self.nodes)
        matrix = graphs.adjacency(self.nodes, arcs) | graphs.adjacency(self.nodes, stated)
        graphs.check(matrix, self.nodes, np.array(list(map(len, self.labels))))
        self.parent_indices = tuple(tuple(np.flatnonzero(column).tolist()) for column in matrix.T)
        for i, node in enumerate(self.nodes):
            if (size := self._parameters(i)) > MAX_TABLE:
                raise ValueError(
                    f"column {node!r} would need a table of {size:,} parameters, and {MAX_TABLE:,} "
                    "are supported; give it fewer parents, or group their levels"
                )

    def with_arcs(self, arcs: Any) -> Self:
        return type(self)(self.nodes, arcs, self.levels)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.nodes),)

    @property
    def levels(self) -> dict[Any, list[Any]]:
        return columns.by_node(self.nodes, self.labels)

    @property
    def sizes(self) -> np.ndarray:
        """The number of each node's levels; 0 for a continuous one."""
        return np.fromiter(map(len, self.labels), int)

    @property
    def adjacency(self) -> np.ndarray:
        """[i, j] says that node i is a parent of node j."""
        matrix = np.zeros(self.shape * 2, bool)
        for child, parents in enumerate(self.parent_indices):
            matrix[list(parents), child] = True
        return matrix

    @property
    def arcs(self) -> list[Arc]:
        return graphs.arcs_of(self.nodes, self.adjacency)

    @property
    def parents(self) -> dict[Any, list[Any]]:
        names = ([self.nodes[i] for i in parents] for parents in self.parent_indices)
        return dict(zip(self.nodes, names, strict=True))

    @property
    def order(self) -> list[int]:
        return graphs.topological_order(self.adjacency)

    @property
    def families(self) -> list[list[int]]:
        """For each node, its discrete parents, then its continuous ones, then itself."""
        return [
            [*sorted(parents, key=lambda i: not self.labels[i]), node]
            for node, parents in enumerate(self.parent_indices)
        ]

    @property
    def num_parameters(self) -> int:
        return sum(map(self._parameters, range(len(self.nodes))))

    def table_shape(self, node: int) -> tuple[int, ...]:
        """The levels of the discrete members of a family."""
        members = *self.parent_indices[node], node
        return tuple(len(self.labels[i]) for i in members if self.labels[i])

    def num_slopes(self, node: int) -> int:
        return sum(not self.labels[i] for i in self.parent_indices[node])

    def _parameters(self, node: int) -> int:
        cells, size = math.prod(self.table_shape(node)), len(self.labels[node])
        return cells - cells // size if size else cells * (self.num_slopes(node) + 2)

    def cell(self, node: int, values: Sequence[Array]) -> Array:
        """The flat place in a node's table, from the values of its family, or of its parents."""
        index = np.zeros(np.shape(values[0]) if len(values) else (), np.int32)
        for size, value in zip(self.table_shape(node), values, strict=False):
            index = index * size + value.astype(np.int32)
        return index

    def cpdag(self) -> tuple[list[Arc], list[Arc]]:
        """The arcs that all equivalent DAGs share, and the pairs that they join either way."""
        matrix = graphs.cpdag(self.adjacency)
        either = matrix & matrix.T
        directed, undirected = matrix & ~either, np.triu(either)
        return graphs.arcs_of(self.nodes, directed), graphs.arcs_of(self.nodes, undirected)

    def shd(self, other: Any) -> int:
        """The structural Hamming distance between CPDAGs; `other` is a network or its arcs."""
        other = graphs.adjacency(self.nodes, other)
        graphs.topological_order(other, self.nodes)
        return graphs.hamming(self.adjacency, other)

    def to_string(self) -> str:
        """The model string of bnlearn, such as "[A][B][C|A:B]"."""
        return graphs.unparse(self.nodes, self.adjacency)

    def to_network(self, theta: PyTree = None) -> Network:
        """An arc is "reversible" if an equivalent DAG has it the other way."""
        matrix = self.adjacency
        attributes = {"reversible": graphs.cpdag(matrix).T[matrix]}
        edges = np.argwhere(matrix)
        return Network(edges, directed=True, names=self.nodes, edge_attributes=attributes)

    def to_networkx(self) -> "networkx.DiGraph":
        import networkx

        graph = networkx.DiGraph()
        graph.add_nodes_from(self.nodes)
        graph.add_edges_from(self.arcs)
        return graph

    def arguments(self) -> dict[str, Any]:
        return {"nodes": list(self.nodes), "arcs": self.arcs, "levels": self.levels}

    def describe(self) -> str:
        sizes = self.sizes
        kind = "Discrete" if sizes.all() else "Conditional Gaussian" if sizes.any() else "Gaussian"
        return f"{kind} Bayesian network of {len(sizes)} nodes and {len(self.arcs)} arcs"
