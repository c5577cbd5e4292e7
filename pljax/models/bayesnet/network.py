"""Discrete, Gaussian and conditional Gaussian Bayesian networks."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array, PyTree, as_floats, is_traced, jit
from pljax.models.base import Model
from pljax.models.bayesnet import columns, graphs, parameters
from pljax.models.bayesnet.columns import Columns, Levels
from pljax.models.bayesnet.graphs import Arc
from pljax.models.network import Network

if TYPE_CHECKING:
    import networkx
    import pandas

MAX_TABLE = 2**22  # parameters of one node
MAX_PAIRS = 200  # that goodness of fit compares


class BayesianNetwork(Model):
    """A DAG in which each node is categorical, or Gaussian with a mean linear in its parents.

    An observation is a vector with a number for each node: a real value, or a level's position.
    `encode` and `decode` convert data frames. θ has an entry for each node. That of a discrete node
    is its probabilities, as (*parents' levels, levels). That of a continuous node is a dict of
    "intercept" and "sd", as (*discrete parents' levels), and "coefficients", which has one more
    axis for the continuous parents. Parents come in the order of `nodes`.

    Args:
        nodes: the names of the columns, or a model string such as "[A][B|A]".
        arcs: (parent, child) pairs, a table of them, a model string or a networkx graph.
        levels: the labels of each discrete node. The other nodes are continuous.

    >>> model = BayesianNetwork("[rain][flow|rain]", levels={"rain": ["no", "yes"]})
    >>> model.arcs, model.num_parameters
    ([('rain', 'flow')], 5)
    """

    nodes: tuple[Any, ...] = eqx.field(static=True)
    labels: tuple[Levels, ...] = eqx.field(static=True, repr=False)
    parent_indices: tuple[tuple[int, ...], ...] = eqx.field(static=True, repr=False)

    plots: ClassVar[tuple[str, ...]] = ("network",)
    is_directed: ClassVar[bool] = True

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

    @classmethod
    def from_table(
        cls,
        table: Any,
        arcs: Any = (),
        *,
        discrete: Collection[Any] = (),
        continuous: Collection[Any] = (),
    ) -> Self:
        """A node for each column, which is read as `estimators.learn_dag` reads it."""
        nodes, labels, _ = columns.infer(table, discrete, continuous)
        return cls(nodes, arcs, columns.by_node(nodes, labels))

    def with_arcs(self, arcs: Any) -> Self:
        return type(self)(self.nodes, arcs, self.levels)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.nodes),)

    @property
    def support(self) -> Columns:
        return Columns(tuple(map(len, self.labels)))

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

    def encode(self, x: Any) -> tuple[Array, Array]:
        """A data frame as observations, with NaN in its holes; and which cells were seen."""
        if hasattr(x, "columns") or isinstance(x, dict):
            x = columns.encode(x, self.nodes, self.labels)
        x = jnp.asarray(x) if is_traced(x) else np.asarray(x, float)
        return x, x == x

    def rows_of(self, table: Any) -> np.ndarray:
        """A data frame or an array of observations, checked, with NaN in its holes."""
        x, seen = self.encode(table)
        if x.ndim != 2 or x.shape[1:] != self.shape or not len(x):
            raise ValueError(
                f"the table has shape {x.shape}, but the model has {self.shape[0]} nodes"
            )
        for row, node in np.argwhere(seen & ~self.support.contains(x))[:1]:
            raise ValueError(f"column {self.nodes[node]!r} cannot hold {x[row, node]}")
        return np.asfortranarray(x)

    def decode(self, x: Array) -> "pandas.DataFrame":
        """Observations as a data frame of labels and numbers."""
        return columns.decode(x, self.nodes, self.labels)

    def start(self) -> PyTree:
        def of(node: int) -> PyTree:
            shape = self.table_shape(node)
            if self.labels[node]:
                return np.full(shape, 1 / shape[-1])
            slopes = np.zeros((*shape, self.num_slopes(node)))
            return {"intercept": np.zeros(shape), "coefficients": slopes, "sd": np.ones(shape)}

        return {name: of(node) for node, name in enumerate(self.nodes)}

    def check(self, theta: PyTree) -> PyTree:
        return as_floats(self.on_host(theta))

    def on_host(self, theta: PyTree) -> PyTree:
        """`check`, in 64 bits."""
        return parameters.checked(theta, self.start())

    def to_free(self, theta: PyTree) -> PyTree:
        return {node: parameters.to_free(theta[node]) for node in self.nodes}

    def from_free(self, free: PyTree) -> PyTree:
        return {node: parameters.from_free(free[node]) for node in self.nodes}

    def log_density(self, theta: PyTree, x: Array) -> Array:
        """The log density, normalised, of one complete observation."""
        theta, x, total = jax.tree.map(jnp.asarray, self.check(theta)), jnp.asarray(x), 0.0
        for node, family in enumerate(self.families):
            own, values = theta[self.nodes[node]], [x[i] for i in family]
            if self.labels[node]:
                total += jnp.log(own.ravel()[self.cell(node, values)])
            else:
                mean, sd = self.regression(node, own, values[:-1])
                total += jax.scipy.stats.norm.logpdf(values[-1], mean, sd)
        return jnp.where(self.support.contains(x).all(), total, jnp.nan)

    def regression(self, node: int, theta: PyTree, parents: Sequence[Array]) -> tuple[Array, Array]:
        """The mean and standard deviation of a continuous node, given its parents' values."""
        index = self.cell(node, parents)
        mean = theta["intercept"].ravel()[index]
        for k, value in enumerate(parents[len(self.table_shape(node)) :]):
            mean = mean + theta["coefficients"][..., k].ravel()[index] * value
        return mean, theta["sd"].ravel()[index]

    def draw(self, theta: PyTree, key: Array, draws: int) -> Array:
        """Each node given its parents. An eager call runs on the host, in 64 bits."""
        theta, families = self.on_host(theta), self.families
        noise = _noise(key, self.sizes > 0, draws)
        xp = jnp if is_traced(theta, noise) else np
        theta = jax.tree.map(xp.asarray, theta)
        x = list(noise if xp is jnp else np.asarray(noise, float))
        for node in self.order:
            parents = [x[i] for i in families[node][:-1]]
            x[node] = self.draw_node(node, theta[self.nodes[node]], parents, x[node])
        return xp.stack(x).T

    def draw_node(self, node: int, theta: PyTree, parents: Sequence[Array], noise: Array) -> Array:
        """A node given its parents, from uniform noise if it is discrete and normal if not."""
        if not self.labels[node]:
            mean, sd = self.regression(node, theta, parents)
            return mean + sd * noise
        bounds = theta.reshape(-1, len(self.labels[node])).cumsum(1)
        bounds = (bounds[:, :-1] / bounds[:, -1:])[self.cell(node, parents)]
        return (noise[:, None] >= bounds).sum(1).astype(noise.dtype)

    def resolve(self, theta: PyTree) -> NoReturn:
        raise ValueError(columns.NO_CHAINS)

    def features(self, x: Array, seen: Array) -> dict[str, Array]:
        """Each column, and products of pairs that no arc joins; a hole counts as 0."""
        x, matrix = x if seen is None else jnp.where(seen, x, 0), self.adjacency
        pairs = np.argwhere(np.triu(~matrix & ~matrix.T, 1))[:MAX_PAIRS]
        found = {str(node): x[i] for i, node in enumerate(self.nodes)}
        return found | {f"{self.nodes[i]} × {self.nodes[j]}": x[i] * x[j] for i, j in pairs}

    def tabulate(self, theta: PyTree, details: dict[str, Any]) -> list[list[str]]:
        kinds = [f"{size} level{'s' * (size > 1)}" if size else "Gaussian" for size in self.sizes]
        parents = [", ".join(map(str, names)) for names in self.parents.values()]
        return [
            ["", "kind", "parents"],
            *map(list, zip(map(str, self.nodes), kinds, parents, strict=True)),
        ]

    def arguments(self) -> dict[str, Any]:
        return {"nodes": list(self.nodes), "arcs": self.arcs, "levels": self.levels}

    def describe(self) -> str:
        sizes = self.sizes
        kind = "Discrete" if sizes.all() else "Conditional Gaussian" if sizes.any() else "Gaussian"
        return f"{kind} Bayesian network of {len(sizes)} nodes and {len(self.arcs)} arcs"


def require_network(model: Any) -> BayesianNetwork:
    if not getattr(model, "is_directed", False):
        raise TypeError(
            f"the first argument must be a BayesianNetwork; got a {type(model).__name__}"
        )
    return model


@jit
def _noise(key: Array, discrete: Array, draws: int) -> Array:
    uniform = jax.random.uniform(key, (len(discrete), draws))
    normal = jax.scipy.special.ndtri(uniform + jnp.finfo(uniform.dtype).epsneg)
    return jnp.where(discrete[:, None], uniform, normal)
