"""Graphs as other libraries hold them."""

import sys
from typing import Any

import numpy as np

from pljax.models.network import Network


def as_network(graph: Any, num_nodes: int | None = None) -> Network:
    """From a `Network`, an (m, 2) array of node numbers, a networkx graph or a sparse matrix.

    A networkx graph keeps its order of nodes. A matrix is undirected if it is symmetric or
    triangular, and entries other than one become the edge attribute "weight".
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


def _from_networkx(graph: Any) -> Network:
    def columns(rows: list[dict[Any, Any]]) -> dict[Any, np.ndarray]:
        names = dict.fromkeys(name for row in rows for name in row)
        return {name: np.fromiter((row.get(name) for row in rows), object) for name in names}

    number = {node: i for i, node in enumerate(graph)}
    edges = list(graph.edges(data=True))
    return Network(
        [(number[first], number[second]) for first, second, _ in edges],
        directed=graph.is_directed(),
        names=np.fromiter(graph, object),
        nodes=columns([row for _, row in graph.nodes(data=True)]),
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
