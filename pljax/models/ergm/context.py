"""What a term may ask of its network: checked attributes, levels and covariates."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from pljax.models.ergm.formula import Levels
from pljax.models.network import Network

MAX_MATRIX_NODES = 2**15


def label(value: Any) -> str:
    """As R prints it in a coefficient's name."""
    if isinstance(value, bool | np.bool_):
        return "TRUE" if value else "FALSE"
    return value if isinstance(value, str) else format(value, ".15g")


def several(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | range | np.ndarray) else [value]


def whole_numbers(value: Any, least: int) -> np.ndarray:
    numbers = np.array(several(value))
    if numbers.dtype.kind not in "iuf" or np.any((numbers % 1 != 0) | (numbers < least)):
        raise ValueError(f"it takes whole numbers from {least} up; got {value!r}")
    return numbers.astype(int)


def chosen(levels: Any, labels: list[str]) -> np.ndarray:
    """Positions among `labels`, from ergm's `levels`: positions from 1, to keep or drop; names."""
    everything = np.arange(len(labels))
    if levels is None or levels is True:
        return everything
    wanted = several(levels)
    if isinstance(levels, Levels) or any(isinstance(level, str) for level in wanted):
        if unknown := [level for level in wanted if label(level) not in labels]:
            raise ValueError(f"{unknown[0]!r} is not among the levels {labels}")
        return np.array([labels.index(label(level)) for level in wanted])
    if all(isinstance(level, bool) for level in wanted):
        return everything[np.resize(wanted, len(labels))]
    positions = whole_numbers(wanted, -len(labels))
    if np.all(positions <= 0):
        return np.setdiff1d(everything, -positions - 1)
    if positions.min() < 1 or positions.max() > len(labels):
        raise ValueError(
            f"levels={levels!r} are not positions among {labels}; give the levels themselves as "
            "strings or inside I(...)"
        )
    return positions - 1


class Context(NamedTuple):
    """The first argument of every term."""

    network: Network
    covariates: Mapping[str, Any]

    @property
    def size(self) -> int:
        return self.network.num_nodes

    def require(self, *kinds: str) -> None:
        network = self.network
        kind = "directed" if network.directed else "undirected"
        if kind not in kinds and not (network.bipartite and "bipartite" in kinds):
            raise ValueError(f"it is a term for {' or '.join(kinds)} networks, and this is {kind}")

    def at_end(self, ends: str) -> np.ndarray:
        """The nodes that can be a tie's "source" or "target", or "both" kinds."""
        if ends == "both" or not self.network.bipartite:
            return np.ones(self.size, bool)
        return (np.arange(self.size) < self.network.bipartite) == (ends == "source")

    def attribute(self, name: Any, ends: str = "both") -> np.ndarray:
        """Its values at the nodes `at_end`, of which none may be missing."""
        if not isinstance(name, str):
            raise ValueError(f"it takes the name of one node attribute; got {name!r}")
        values, used = np.asarray(self.network.nodes[name]), self.at_end(ends)
        unusable = (
            np.equal(values, np.array(None)) if values.dtype == object else ~np.isfinite(values)
        )
        if (missing := unusable & used).any():
            raise ValueError(
                f"the attribute {name!r} is missing or infinite for {missing.sum():,} node(s), "
                f"such as {self.network.names[missing].tolist()[0]!r}; fill it in or drop them"
            )
        return values[used]

    def numbers(self, name: Any, ends: str = "both") -> np.ndarray:
        """A value for each node; zero away from `ends`."""
        values, result = self.attribute(name, ends), np.zeros(self.size)
        if values.dtype == object:
            raise ValueError(
                f"the attribute {name!r} holds text, such as {values[0]!r}, not numbers"
            )
        result[self.at_end(ends)] = values
        return result

    def factor(self, names: Any, ends: str = "both") -> tuple[str, np.ndarray, list[str]]:
        """A name, each node's level (−1 away from `ends`), and the levels in R's order."""
        columns = [self.attribute(name, ends).tolist() for name in several(names)]
        rows = zip(*columns, strict=True)
        values = columns[0] if len(columns) == 1 else [".".join(map(label, row)) for row in rows]
        levels = sorted(
            set(values), key=lambda v: (v.casefold(), v.swapcase()) if isinstance(v, str) else v
        )
        positions, codes = {v: i for i, v in enumerate(levels)}, np.full(self.size, -1, np.int32)
        codes[self.at_end(ends)] = [positions[value] for value in values]
        return ".".join(several(names)), codes, [label(level) for level in levels]

    def matrix(self, name: Any, attribute: str | None = None) -> np.ndarray:
        """A covariate for each dyad, as (source, target)."""
        if not isinstance(name, str) or name not in self.covariates:
            raise ValueError(
                f"there is no covariate {name!r}; pass it as covariates={{name: matrix}}"
            )
        given, size, first = self.covariates[name], self.size, self.network.bipartite
        if size > MAX_MATRIX_NODES:
            raise ValueError(f"a covariate for each dyad is limited to {MAX_MATRIX_NODES:,} nodes")
        if isinstance(given, Network):
            values = True if attribute is None else given.edge_attributes[attribute]
            matrix = np.zeros((given.num_nodes,) * 2, np.asarray(values).dtype)
            for ends in (given.edges,) if given.directed else (given.edges, given.edges[:, ::-1]):
                matrix[tuple(ends.T)] = values
            given = matrix
        if first and given.shape == (first, size - first):
            given = np.pad(given, ((0, size - first), (first, 0)))
        if given.shape != (size, size) or given.dtype.kind not in "biuf":
            raise ValueError(
                f"the covariate {name!r} must be numbers of shape {(size, size)}; got "
                f"{given.dtype} {given.shape}"
            )
        matrix = given.copy()
        np.fill_diagonal(matrix, 0)
        if not np.isfinite(matrix).all():
            place = tuple(np.argwhere(~np.isfinite(matrix))[0].tolist())
            raise ValueError(f"the covariate {name!r} is missing or infinite at {place}")
        is_one_sided = first or not np.tril(matrix).any()
        if not (self.network.directed or is_one_sided or np.allclose(matrix, matrix.T, atol=0)):
            raise ValueError(f"the network is undirected, but {name!r} is not symmetric")
        return matrix
