"""Graphs as other libraries hold them."""

import sys
from typing import Any

import jax
import numpy as np

from pljax._warnings import warn
from pljax.models.network import Network, plain


def as_network(graph: Any, num_nodes: int | None = None) -> Network:
    """From a `Network`, an (m, 2) array of node numbers, a networkx graph or a sparse matrix.

    A networkx graph keeps its order of nodes, unless they are 0, 1, …. A matrix is undirected if
    it is symmetric or triangular, and entries other than one become the edge attribute "weight".
    """
    if isinstance(graph, Network):
        network = graph
    elif "networkx" in sys.modules and isinstance(graph, sys.modules["networkx"].Graph):
        network = _from_networkx(graph)
    elif "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(graph):
        network = _from_matrix(graph)
    elif isinstance(graph, str) or not hasattr(graph, "__len__"):
        raise TypeError(
            "a graph is an (m, 2) array of edges, a networkx graph, a sparse matrix or the result "
            f"of pljax.read_network; got a {type(graph).__name__}"
        )
    else:
        return Network(graph, num_nodes)
    if num_nodes not in (None, network.num_nodes):
        raise ValueError(f"num_nodes is {num_nodes}, but the graph has {network.num_nodes} nodes")
    return network


def undirected_with(
    graph: Any, num_nodes: int | None, weights: Any, types: Any
) -> tuple[Network, Any, Any]:
    """The network, and the weight and the type of each edge that it kept."""
    given = {"edge_weights": weights, "edge_types": types}
    arrays = {name: column for name, column in given.items() if np.ndim(column)}
    if arrays and isinstance(graph, list | tuple | np.ndarray | jax.Array):
        network = Network(graph, num_nodes, edge_attributes=arrays)  # which may merge rows
        given |= network.edge_attributes
    else:
        network = as_network(graph, num_nodes)
    if network.directed:
        raise ValueError(
            "this model's edges have no direction, but the graph is directed, or its matrix is not "
            "symmetric; make it undirected first"
        )
    if weights is None:
        named = (name for name in network.edge_attributes if name.lower() == "weight")
        given["edge_weights"] = next(named, None)

    def column(name: str, value: Any) -> Any:
        if value is None or value is False:
            return None
        value = network.edge_attributes[value] if isinstance(value, str) else plain(value, name)
        if len(value) != network.num_edges:
            raise ValueError(f"{name} has {len(value):,} values for {network.num_edges:,} edges")
        return value

    weights, types = (column(*item) for item in given.items())
    return network, weights, types


def _from_networkx(graph: Any) -> Network:
    def columns(rows: list[dict[Any, Any]]) -> dict[Any, np.ndarray]:
        names = dict.fromkeys(name for row in rows for name in row)
        return {name: np.fromiter((row.get(name) for row in rows), object) for name in names}

    nodes, numbers = list(graph), list(range(len(graph)))
    if nodes != numbers and set(nodes) == set(numbers):
        warn("the nodes are 0, 1, …, so they are put in that order, not the graph's", UserWarning)
        nodes = numbers
    number = {node: i for i, node in enumerate(nodes)}
    edges = list(graph.edges(data=True))
    return Network(
        [(number[first], number[second]) for first, second, _ in edges],
        directed=graph.is_directed(),
        names=np.fromiter(nodes, object),
        nodes=columns([graph.nodes[node] for node in nodes]),
        edge_attributes=columns([row for *_, row in edges]),
    )


def _from_matrix(matrix: Any) -> Network:
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"an adjacency matrix must be square; got shape {matrix.shape}")
    matrix = matrix.tocsr(copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    entries = matrix.tocoo()
    above, below = entries.row < entries.col, entries.row > entries.col
    triangular = not (above.any() and below.any())
    symmetric = not triangular and not (matrix != matrix.T).nnz
    kept = ~below if symmetric else slice(None)
    weights = entries.data[kept]
    return Network(
        np.stack([entries.row[kept], entries.col[kept]], 1),
        matrix.shape[0],
        directed=not (triangular or symmetric),
        edge_attributes={"weight": weights} if np.any(weights != 1) else None,
    )
