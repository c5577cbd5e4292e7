"""Directed acyclic graphs, as matrices in which [i, j] says that i is a parent of j."""

import graphlib
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

Arc = tuple[Any, Any]


def adjacency(nodes: Sequence[Any], arcs: Any, name: str = "arcs") -> np.ndarray:
    """From (parent, child) pairs, a two-column table, a networkx graph or a model string."""
    index = {node: i for i, node in enumerate(nodes)}
    if isinstance(arcs, str):
        by_text = {str(node): node for node in nodes}
        arcs = [[by_text.get(end, end) for end in arc] for arc in parse(arcs)[1]]
    elif hasattr(arcs, "parent_indices"):
        arcs = arcs.arcs
    elif hasattr(arcs, "itertuples"):
        arcs = arcs.itertuples(index=False, name=None)
    elif hasattr(arcs, "successors"):
        arcs = arcs.edges()
    matrix = np.zeros((len(nodes), len(nodes)), bool)
    for arc in arcs:
        if isinstance(arc, str) or not hasattr(arc, "__len__") or len(arc) != 2:
            raise ValueError(f"{name} must be a list of (parent, child) pairs; one is {arc!r}")
        if unknown := [end for end in arc if end not in index]:
            raise ValueError(f"{name} mention {unknown[0]!r}, which is not a column")
        matrix[index[arc[0]], index[arc[1]]] = True
    return matrix


def arcs_of(nodes: Sequence[Any], matrix: np.ndarray) -> list[Arc]:
    return [(nodes[i], nodes[j]) for i, j in np.argwhere(matrix)]


def topological_order(
    matrix: np.ndarray, nodes: Sequence[Any] | None = None, name: str = "arcs"
) -> list[int]:
    """Parents before their children."""
    parents: dict[int, list[int]] = {child: [] for child in range(len(matrix))}
    for parent, child in np.argwhere(matrix).tolist():
        parents[child].append(parent)
    try:
        return list(graphlib.TopologicalSorter(parents).static_order())
    except graphlib.CycleError as error:
        cycle = " → ".join(str(i if nodes is None else nodes[i]) for i in error.args[1])
        raise ValueError(f"{name} form a cycle: {cycle}") from None


def check(matrix: np.ndarray, nodes: Sequence[Any], sizes: np.ndarray, name: str = "arcs") -> None:
    topological_order(matrix, nodes, name)
    for parent, child in arcs_of(nodes, matrix & ~possible(sizes))[:1]:
        raise ValueError(
            f"the discrete column {child!r} cannot have the continuous parent {parent!r}"
        )


def possible(sizes: np.ndarray) -> np.ndarray:
    """All arcs but loops, and those from a continuous node (of size 0) to a discrete one."""
    return ~np.outer(sizes == 0, sizes > 0) & ~np.eye(len(sizes), dtype=bool)


def descendants(matrix: np.ndarray) -> np.ndarray:
    """[i, j] says that a directed path leads from i to j."""
    reach = matrix.copy()
    for node in reversed(topological_order(matrix)):
        reach[node] |= reach[matrix[node]].any(0)
    return reach


def cpdag(matrix: np.ndarray) -> np.ndarray:
    """The equivalence class: arcs that some member reverses go both ways (Chickering 1995)."""
    order = topological_order(matrix)
    rank = np.argsort(order)
    compelled = np.zeros_like(matrix)
    for child in order:
        parents = matrix[:, child]
        if parents.any():
            last = np.where(parents, rank, -1).argmax()
            chain = (compelled[:, last] & ~parents).any()
            collider = (parents & ~matrix[:, last]).sum() > 1
            compelled[:, child] = parents if chain or collider else compelled[:, last]
    return matrix | (matrix & ~compelled).T


def hamming(first: np.ndarray, second: np.ndarray) -> int:
    """The pairs of nodes that the equivalence classes of two DAGs join differently."""
    differs = cpdag(first) != cpdag(second)
    return int(np.triu(differs | differs.T).sum())


def parse(text: str) -> tuple[list[str], list[Arc]]:
    """The nodes and arcs of a model string, such as "[A][B][C|A:B]"."""
    family = r"\s*\[([^][|:]+)(?:\|([^][|]+))?\]\s*"
    if not re.fullmatch(f"(?:{family})+", text):
        raise ValueError(f'a model string looks like "[A][B][C|A:B]"; got {text[:80]!r}')
    families = re.findall(family, text)
    arcs = [(p, child) for child, parents in families if parents for p in parents.split(":")]
    return [child for child, _ in families], arcs


def unparse(nodes: Sequence[Any], matrix: np.ndarray) -> str:
    names = list(map(str, nodes))
    if awkward := [name for name in names if not re.fullmatch(r"[^][|:]+", name)]:
        raise ValueError(f"a model string cannot hold the name {awkward[0]!r}; rename the column")
    families = []
    for child in topological_order(matrix):
        parents = ":".join(names[i] for i in np.flatnonzero(matrix[:, child]))
        families.append(f"[{names[child]}{'|' * bool(parents)}{parents}]")
    return "".join(families)
