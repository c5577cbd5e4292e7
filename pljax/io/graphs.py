"""Read GraphML and Pajek files, which hold a network's nodes as well as its edges."""

import pathlib
import re
from typing import Any
from xml.etree.ElementTree import ParseError

import numpy as np

from pljax.io.dialects import Path
from pljax.models.conversion import as_network
from pljax.models.network import Network

MAX_VERTICES = 2**24

_CELL = re.compile(r'"((?:[^"\\]|\\.)*)"|(\S+)')
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_SHAPES = ("ellipse", "box", "diamond", "triangle", "cross", "empty", "house", "man", "woman")
_TIES = ("edges", "arcs", "edgeslist", "arcslist", "matrix")


def read_graph_file(path: Path, encoding: str) -> Network | None:
    """None if the file's name is not that of a graph file."""
    suffix = pathlib.Path(path).suffix.lower()
    if suffix in (".graphml", ".xml"):
        return _read_graphml(path)
    if suffix not in (".net", ".paj"):
        return None
    try:
        lines = pathlib.Path(path).read_text(encoding).split("\n")
    except UnicodeError as error:
        raise ValueError(f"{path}: is not {encoding} text; pass its encoding=") from error
    pajek = _Pajek()
    for number, line in enumerate(lines, 1):
        try:
            if line.strip() and not line.lstrip().startswith("%"):
                pajek.read(line.strip())
        except ValueError as error:
            raise ValueError(f"{path}, line {number}: {error}: {line.strip()[:80]!r}") from None
    try:
        return pajek.network()
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _read_graphml(path: Path) -> Network:
    import networkx

    try:
        graph = networkx.read_graphml(path)
    except (ParseError, networkx.NetworkXError, KeyError, ValueError) as error:
        raise ValueError(f"{path}: cannot be read as GraphML: {error}") from error
    # networkx reports the default values, but does not apply them.
    for kind, items in (("node", graph.nodes(data=True)), ("edge", graph.edges(data=True))):
        for *_, row in items:
            row.update(graph.graph.get(f"{kind}_default", {}) | row)
            if kind == "edge":
                row.pop("id", None)
    return as_network(graph)


def _column(cells: list[Any]) -> np.ndarray:
    """Numbers, if all that are there are numbers."""
    if all(cell is None or _NUMBER.fullmatch(cell) for cell in cells):
        return np.array([np.nan if cell is None else float(cell) for cell in cells])
    return np.array(cells, object)


class _Pajek:
    """networkx's reader merges nodes of one label, and takes no two-mode files or lists."""

    def __init__(self) -> None:
        self.size, self.first, self.section, self.row = 0, 0, "", 0
        self.labels: dict[int, str] = {}
        self.properties: dict[str, dict[int, str]] = {}
        self.values: dict[int, str] = {}  # of the partition or vector that is being read
        self.ties: dict[bool, list[tuple[int, int, float]]] = {True: [], False: []}  # by direction

    def node(self, cell: str) -> int:
        if not cell.isdecimal() or not 1 <= int(cell) <= self.size:
            raise ValueError(f"a vertex must be a number from 1 to {self.size}")
        return int(cell) - 1

    def read(self, line: str) -> None:
        cells = [
            bare or re.sub(r'\\(["\\])', r"\1", quoted) for quoted, bare in _CELL.findall(line)
        ]
        if line.startswith("*"):
            self.begin(cells[0][1:].lower(), cells[1:])
        elif self.section == "vertices":
            self.vertex(self.node(cells[0]), cells[1:])
        elif self.section in ("edges", "arcs"):
            if len(cells) < 2:
                raise ValueError("a tie needs two vertices")
            weight = float(cells[2]) if len(cells) > 2 and not cells[2].isalpha() else 1.0
            self.ties[self.section == "arcs"].append(
                (self.node(cells[0]), self.node(cells[1]), weight)
            )
        elif self.section in ("edgeslist", "arcslist"):
            source, *targets = map(self.node, cells)
            self.ties[self.section == "arcslist"] += [(source, target, 1.0) for target in targets]
        elif self.section == "matrix":
            if len(cells) != self.size - self.first:
                raise ValueError(f"a row of the matrix needs {self.size - self.first} numbers")
            entries = enumerate(map(float, cells), self.first)
            self.ties[not self.first] += [(self.row, j, value) for j, value in entries if value]
            self.row += 1
        elif self.section == "values":
            self.values.update(enumerate(cells, len(self.values)))
        else:
            raise ValueError("a Pajek file begins with *Vertices")

    def begin(self, section: str, cells: list[str]) -> None:
        if section in ("partition", "vector"):
            name = re.sub(r"\.(clu|vec)$", "", " ".join(cells)) or section
            self.section, self.values = "values", self.properties.setdefault(name, {})
        elif section == "vertices" and self.section == "values":
            return
        elif section in ("vertices", "network") and self.size:
            raise ValueError("a second network begins here; save each in a file of its own")
        elif section == "vertices":
            if not cells or not all(map(str.isdecimal, cells)) or int(cells[0]) > MAX_VERTICES:
                raise ValueError(f"*Vertices needs their number, up to {MAX_VERTICES:,}")
            self.section, (self.size, self.first) = section, [*map(int, cells), 0][:2]
        elif section in _TIES:
            if cells and cells[0].startswith(":") and cells[0] != ":1":
                raise ValueError("a second relation begins here; save each in a file of its own")
            self.section, self.row = section, 0
        elif section != "network":
            raise ValueError("this section is not supported")

    def vertex(self, node: int, cells: list[str]) -> None:
        """A label, coordinates and a shape, and then pairs of a property and its value."""
        if cells:
            self.labels[node] = cells.pop(0)
        while cells and (_NUMBER.fullmatch(cells[0]) or cells[0].lower() in _SHAPES):
            del cells[0]
        for name, value in zip(cells[::2], cells[1::2], strict=False):
            self.properties.setdefault(name, {})[node] = value

    def network(self) -> Network:
        if not self.size:
            raise ValueError("it has no *Vertices line, so it is not a Pajek network")
        arcs, edges = self.ties[True], self.ties[False]
        directed = bool(arcs) and not self.first
        rows = np.array(arcs + edges + [(j, i, w) for i, j, w in edges if directed]).reshape(-1, 3)
        nodes = {
            name: _column([values.get(node) for node in range(self.size)])
            for name, values in self.properties.items()
        }
        names = np.array([self.labels.get(i, str(i + 1)) for i in range(self.size)], object)
        if len(set(names)) < self.size:
            nodes["label"], names = names, np.arange(1, self.size + 1)
        return Network(
            rows[:, :2],
            directed=directed,
            bipartite=self.first or None,
            names=names,
            nodes=nodes,
            edge_attributes={"weight": rows[:, 2]} if np.any(rows[:, 2] != 1) else None,
        )
