"""Ising and Potts models on any graph, with weighted or typed edges and node covariates."""

import abc
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array, PyTree, add_at, follow, is_traced
from pljax.models import columns
from pljax.models.conversion import undirected_with
from pljax.models.edges import Edges
from pljax.models.field import CountingField
from pljax.models.ising import Ising
from pljax.models.network import Column, Network, plain
from pljax.models.potts import Potts, labels_up_to, look_up
from pljax.models.support import log_chance, total

MAX_SUMS = 2**30


class Context(NamedTuple):
    """All that sites' conditionals depend on besides θ, with the sites along the last axis."""

    neighbours: Array  # (edge types, components, sites): the weighted sum of their vectors
    covariates: Array  # (covariates, sites), or None


class GraphField(CountingField):
    """Each label is a vector. An edge's term is its strength times their inner product, and a
    site's the inner product with its field."""

    structure: Edges
    edge_weights: Array
    edge_types: Array
    covariates: Array
    node_names: Column | None
    field: bool = eqx.field(static=True)
    type_names: tuple[Any, ...] | None = eqx.field(static=True)
    covariate_names: tuple[str, ...] = eqx.field(static=True)
    labels: tuple[Any, ...] | None = eqx.field(static=True)

    plots = ()

    def _build(
        self,
        graph: Any,
        num_nodes: Any,
        field: bool,
        weights: Any,
        types: Any,
        covariates: Any,
        labels: Any,
    ) -> None:
        self.labels = None if labels is None else tuple(np.asarray(labels, object).tolist())
        network, weights, types = undirected_with(graph, num_nodes, weights, types)
        self.structure = Edges.of((network.num_nodes,), network.edges)
        self.edge_weights = None if weights is None else columns.finite(weights, "edge_weights")
        self.edge_types, self.type_names = columns.coded(types, "edge_types")
        self.covariates, self.covariate_names = columns.covariates(covariates, network)
        self.node_names, self.field = network.stored_names, bool(field)
        self.mask = self.inputs = None
        if (sums := len(self.type_names or [0]) * self.components * self.num_sites) > MAX_SUMS:
            raise ValueError(f"nodes × edge types × labels is {sums:,}; the limit is {MAX_SUMS:,}")
        if self.labels is not None and not len(self.labels) == len(set(self.labels)) == len(
            self.support.values
        ):
            raise ValueError(f"labels must be {len(self.support.values)} distinct values")

    @property
    @abc.abstractmethod
    def label_axis(self) -> tuple[int, ...]:
        """The shape of one site's field."""

    @abc.abstractmethod
    def entry(self, a: Array) -> tuple[Array, Array]:
        """The place and the value of the one entry of each label's vector that is not zero."""

    @abc.abstractmethod
    def agreement(self, a: Array, b: Array) -> Array:
        """The inner product of two labels' vectors."""

    @property
    def components(self) -> int:
        return math.prod(self.label_axis)

    def vectors(self, a: Array) -> Array:
        """(components, sites)."""
        slot, amount = self.entry(a)
        return jnp.where(slot == np.arange(self.components)[:, None], amount, np.int8(0))

    def arguments(self) -> dict[str, Any]:
        edges, types = np.stack([self.structure.first, self.structure.second], 1), None
        if self.type_names is not None:
            types = {"type": np.array(self.type_names)[self.edge_types]}
        return {
            "graph": Network(edges, self.num_sites, names=self.node_names, edge_attributes=types),
            "field": self.field,
            "edge_weights": self.edge_weights,
            "edge_types": None if types is None else "type",
            "covariates": {k: self.covariates[:, i] for i, k in enumerate(self.covariate_names)},
            "labels": self.labels,
        }

    def describe(self) -> str:
        edges = f"{len(self.structure.first):,}{'' if self.edge_weights is None else ' weighted'}"
        return f"{type(self).__name__} of {self.num_sites:,} nodes and {edges} edges"

    def shapes(self) -> dict[str, list[tuple[int, ...]]]:
        usual = () if self.type_names is None else (len(self.type_names),)
        shapes = {"coupling": [usual, (1, len(self.structure.first))]}
        if self.field:
            shapes["field"] = [self.label_axis, (*self.shape, *self.label_axis)]
        if self.covariate_names:
            shapes["covariates"] = [(len(self.covariate_names), *self.label_axis)]
        return shapes

    def axis_labels(self) -> dict[str, tuple[Any, ...]]:
        labels = (self.labels or self.support.values,) * len(self.label_axis)
        return {
            "coupling": (self.type_names or (),),
            "field": labels,
            "covariates": (self.covariate_names, *labels),
        }

    def encode(self, x: Any) -> tuple[Any, Array]:
        if is_traced(x):
            return x, None
        if isinstance(x, Mapping) or hasattr(x, "reindex"):
            names = np.arange(self.num_sites) if self.node_names is None else self.node_names
            x = columns.by_name(x, plain(names, "names"))
        return columns.labelled(x, self.labels, self.support.points)

    def is_homogeneous(self, theta: PyTree) -> bool:
        return all(theta[name].shape == shapes[0] for name, shapes in self.shapes().items())

    def bonds(self) -> tuple[Array, Array]:
        """The weight and the type of each edge; None for what does not vary."""
        given = self.edge_weights, self.edge_types
        return jax.tree.map(lambda values: self.graph.lay_out(values, 0, 0), given)

    def strengths(self, theta: PyTree, bonds: tuple[Array, Array]) -> Array:
        coupling, (weights, types) = theta["coupling"], bonds
        if coupling.ndim:
            coupling = (
                look_up(coupling, types)
                if coupling.ndim == 1
                else self.graph.lay_out(coupling[0], 0, 0)
            )
        return coupling if weights is None else coupling * weights

    @property
    def contrast(self) -> Array:
        """By how much equal labels agree more than unequal ones."""
        low, high = self.support.points[:2]
        return self.agreement(low, low) - self.agreement(low, high)

    def bonus(self, theta: PyTree, bonds: tuple[Array, Array]) -> Array:
        """What each edge adds to the log density if its ends agree."""
        return self.contrast * self.strengths(theta, bonds)

    def influence(self, theta: PyTree) -> Array:
        largest = 1 if self.edge_weights is None else jnp.abs(self.edge_weights).max(initial=0)
        return jnp.tanh(jnp.abs(theta["coupling"]).max(initial=0) * largest * self.contrast / 2)

    def pair(self, theta: PyTree, a: Array, b: Array, k: int, end: int = 0) -> Array:
        return self.strengths(theta, self.bonds()) * self.agreement(a, b)

    def _own_fields(self, theta: PyTree, covariates: Array) -> Array:
        """(components, sites or one): the part of each site's field that is not its neighbours'."""
        components = self.components
        fields = jnp.zeros((components, 1), theta["coupling"].dtype)
        if self.field:
            field = theta["field"]
            field = field if field.shape == self.label_axis else self.graph.pick(field)
            fields += field.reshape(-1, components).T
        if covariates is not None:
            fields += total(theta["covariates"].reshape(-1, components, 1) * covariates[:, None])
        return fields

    def _covariates(self) -> Array:
        return None if self.covariates is None else self.graph.pick(self.covariates).T

    def site(self, theta: PyTree, a: Array) -> Array:
        fields = self._own_fields(theta, self._covariates())
        return total(fields * self.vectors(jnp.atleast_1d(a)))

    def log_density(self, theta: PyTree, x: Array) -> Array:
        theta, x = self.check(theta), self.one_observation(x)
        return self.site_terms(theta, x).sum() + self.pair_terms(theta, *self.ends(x, 0), 0).sum()

    def statistics(self, theta: PyTree, x: Array) -> PyTree:
        """Sums of integers stay integers."""
        theta, x = self.check(theta), jnp.asarray(x, jnp.int8)
        if not self.is_homogeneous(theta):
            return eqx.filter_grad(self.log_density)(theta, x)
        pairs = jnp.where(self.graph.present(0, self.mask), self.agreement(*self.ends(x, 0)), 0)
        pairs = pairs.astype(jnp.int32) * (1 if self.edge_weights is None else self.edge_weights)
        if self.type_names is not None:
            pairs = jnp.where(self.edge_types == np.arange(len(self.type_names))[:, None], pairs, 0)
        vectors = self.vectors(x).astype(jnp.int32) * (1 if self.mask is None else self.mask)
        found = {"coupling": pairs.sum(-1), "field": vectors.sum(-1)}
        if self.covariates is not None:
            found["covariates"] = (self._covariates()[:, None] * vectors).sum(-1)
        return {name: found[name].reshape(value.shape) for name, value in theta.items()}

    def as_graph(self, theta: PyTree) -> "GraphField | None":
        return self if self.has_contexts(theta) else None

    def has_contexts(self, theta: PyTree) -> bool:
        return self.is_homogeneous(theta)

    def context(self, x: Array) -> Context:
        graph, x, size = self.structure, jnp.asarray(x, jnp.int8), self.num_sites
        shape = len(self.type_names or [0]), self.components, size
        dtype = jnp.int32 if self.edge_weights is None else jnp.result_type(self.edge_weights)

        def towards(own: Array, other: Array) -> Array:
            slot, amount = self.entry(follow(x, other))
            slot += 0 if self.edge_types is None else self.edge_types * self.components
            amount = jnp.where(graph.present(0, self.mask), amount, 0).astype(dtype)
            amount *= 1 if self.edge_weights is None else self.edge_weights
            return add_at(jnp.zeros(math.prod(shape), dtype), slot * size + own, amount)

        sums = towards(graph.first, graph.second) + towards(graph.second, graph.first)
        return Context(sums.reshape(shape), self._covariates())

    def conditional(self, theta: PyTree, x: Array, value: Array) -> Array:
        if not self.has_contexts(theta):
            return super().conditional(theta, x, value)
        logits = total(self._fields(theta, self.context(x)) * self.vectors(jnp.atleast_1d(value)))
        return logits if self.mask is None else jnp.where(self.mask, logits, 0)

    def log_conditionals(self, theta: PyTree, x: Array) -> Array:
        if not self.has_contexts(theta):
            return super().log_conditionals(theta, x)
        return log_chance(self.logits(theta, self.context(x)), self.support.index(x))

    def shifted(
        self, context: Context, bonds: tuple[Array, Array], old: Array, new: Array
    ) -> Context:
        """After each site's neighbour across a bond changes from one label's index to another."""
        (weights, types), values = bonds, self.support.value
        change = self.vectors(values(new)) - self.vectors(values(old))
        change = change if weights is None else change * weights
        if types is not None:
            change = jnp.where(
                types == np.arange(len(context.neighbours))[:, None, None], change, 0
            )
        return context._replace(neighbours=context.neighbours + change)

    def _fields(self, theta: PyTree, context: Context) -> Array:
        pulls = total(theta["coupling"].reshape(-1, 1, 1) * context.neighbours)
        return pulls + self._own_fields(theta, context.covariates)

    def logits(self, theta: PyTree, context: Context) -> Array:
        """(labels, sites): the conditional log densities, up to a constant for each site."""
        fields = self._fields(theta, context)
        return fields if self.label_axis else fields * self.support.points[:, None]


class IsingGraph(GraphField, Ising):
    """p(x) ∝ exp(coupling·Σ wᵢⱼ·xᵢxⱼ + Σ (field + covariates·uᵢ)·xᵢ), with xᵢ = ±1.

    Args:
        graph: an (m, 2) array of node numbers, a `Network`, a networkx graph or a sparse matrix.
        num_nodes: for an array, if the last nodes have no edge.
        field: whether θ has a "field".
        edge_weights: a number for each edge, or the name of an edge attribute. By default the
            attribute "weight", or a matrix's entries; False for none.
        edge_types: a label for each edge, or the name of an edge attribute. There is then a
            coupling for each type, in sorted order.
        covariates: names of node attributes, or an array or data frame with a row for each
            node. Text gets an indicator for each value but the first.
        labels: what −1 and +1 are called in the data; for text, by default its sorted values.

    The data have a label for each node, NaN or None where it is missing; a dict or a pandas
    series goes by the nodes' names. The coupling may also be (1, m), one for each edge, and the
    field one for each node.

    >>> model = IsingGraph([(0, 1), (1, 2)], edge_weights=[1.0, 2.0])
    >>> float(model.log_density({"coupling": 0.5}, np.array([1, 1, -1])))
    -0.5
    """

    def __init__(
        self,
        graph: Any,
        num_nodes: int | None = None,
        field: bool = False,
        *,
        edge_weights: Any = None,
        edge_types: Any = None,
        covariates: Any = None,
        labels: Any = None,
    ) -> None:
        self._build(graph, num_nodes, field, edge_weights, edge_types, covariates, labels)

    @property
    def label_axis(self) -> tuple[int, ...]:
        return ()

    def entry(self, a: Array) -> tuple[Array, Array]:
        return 0, a

    def agreement(self, a: Array, b: Array) -> Array:
        return a * b


class PottsGraph(GraphField, Potts):
    """p(x) ∝ exp(coupling·Σ wᵢⱼ·[xᵢ = xⱼ] + Σ (field + covariates·uᵢ)[xᵢ]).

    The labels are 0, …, states − 1, and fits hold the parameters of label 0 at zero. The other
    arguments are those of `IsingGraph`.
    """

    def __init__(
        self,
        graph: Any,
        states: int,
        num_nodes: int | None = None,
        field: bool = False,
        *,
        edge_weights: Any = None,
        edge_types: Any = None,
        covariates: Any = None,
        labels: Any = None,
    ) -> None:
        self.support = labels_up_to(states)
        self._build(graph, num_nodes, field, edge_weights, edge_types, covariates, labels)

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"states": self.states}

    @property
    def label_axis(self) -> tuple[int, ...]:
        return (self.states,)

    def entry(self, a: Array) -> tuple[Array, Array]:
        return a.astype(jnp.int32), np.int8(1)

    def agreement(self, a: Array, b: Array) -> Array:
        return (a == b).astype(jnp.int8)
