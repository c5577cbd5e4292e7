"""Discrete, Gaussian and conditional Gaussian Bayesian networks."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self

import jax
import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array, PyTree, as_floats, is_traced, jit
from pljax.models.bayesnet import columns, parameters
from pljax.models.bayesnet.columns import Columns
from pljax.models.bayesnet.structure import Structure

if TYPE_CHECKING:
    import pandas

MAX_PAIRS = 200  # that goodness of fit compares


class BayesianNetwork(Structure):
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

    plots: ClassVar[tuple[str, ...]] = ("network",)
    is_directed: ClassVar[bool] = True

    if TYPE_CHECKING:  # or type checkers would derive another from the fields
        __init__ = Structure.__init__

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

    @property
    def support(self) -> Columns:
        return Columns(tuple(map(len, self.labels)))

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

    def axis_labels(self) -> dict[str, tuple[Any, ...]]:
        found = {}
        for node, family in zip(self.nodes, self.families, strict=True):
            axes = tuple(
                [f"{self.nodes[i]}={label}" for label in self.labels[i]]
                for i in family
                if self.labels[i]
            )
            slopes = [self.nodes[i] for i in family[len(axes) : -1]]
            found |= {stem: axes for stem in (str(node), f"{node}.intercept", f"{node}.sd")}
            found[f"{node}.coefficients"] = (*axes, slopes)
        return found

    def tabulate(self, theta: PyTree, details: dict[str, Any]) -> list[list[str]]:
        kinds = [
            f"{size} level{'s' * (size > 1)}" if size else "Gaussian"
            for size in map(len, self.labels)
        ]
        parents = [", ".join(map(str, names)) for names in self.parents.values()]
        return [
            ["", "kind", "parents"],
            *map(list, zip(map(str, self.nodes), kinds, parents, strict=True)),
        ]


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
