"""Exponential random graph models."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self, TypeGuard

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from pljax._scalar import on_host
from pljax._tracing import Array, PyTree, float_dtype, is_traced
from pljax.models.base import Model
from pljax.models.conversion import as_network
from pljax.models.ergm import counting
from pljax.models.ergm.context import Context, several
from pljax.models.ergm.forms import Form, is_independent
from pljax.models.ergm.formula import Call, Formula, as_formula
from pljax.models.ergm.terms import BUILT_IN
from pljax.models.network import Network
from pljax.models.support import Discrete

MAX_NODES = 2**22
MAX_TIES = 2**25
MAX_STATISTICS = 512


class ERGM(Model):
    """log p(y) = θ·g(y), over the networks y on the nodes of `network`.

    Args:
        formula: the right-hand side of a formula of R's ergm, or a sum of `models.terms`.
        covariates: the matrices or networks that `edgecov` names.
        offsets: the coefficients of the `offset(...)` terms, in order or by name. −inf forbids.

    θ is a dict by ergm's names for the coefficients, without the offsets.

    >>> import pljax
    >>> network = pljax.Network([(0, 1), (1, 2), (0, 2), (2, 3)], nodes={"sex": list("ffmm")})
    >>> list(pljax.models.ERGM('edges + nodematch("sex") + kstar(2:3)', network).start())
    ['edges', 'nodematch.sex', 'kstar2', 'kstar3']
    """

    formula: str = eqx.field(static=True)
    network: Network
    covariates: dict[str, Any]
    forms: tuple[Form, ...]
    offsets: dict[str, Array]
    is_built_in: bool = eqx.field(static=True)

    support: ClassVar[Any] = Discrete((0, 1), np.int8)
    plots: ClassVar[tuple[str, ...]] = ()
    is_network: ClassVar[bool] = True

    def __init__(
        self,
        formula: str | Formula,
        network: Any,
        covariates: Mapping[str, Any] | None = None,
        offsets: Mapping[str, float] | Sequence[float] | float = (),
    ) -> None:
        self.network = network = as_network(network)
        if not 2 <= network.num_nodes <= MAX_NODES or network.num_edges > MAX_TIES:
            raise ValueError(
                f"an ERGM takes from 2 to {MAX_NODES:,} nodes and up to {MAX_TIES:,} ties; got "
                f"{network}"
            )
        if network.directed and network.bipartite:
            raise ValueError("a bipartite ERGM is undirected; read the network with directed=False")
        self.covariates = {name: _covariate(value) for name, value in (covariates or {}).items()}
        calls = as_formula(formula).calls(BUILT_IN)
        self.formula = " + ".join(map(str, calls))
        self.is_built_in = all(call.build in BUILT_IN.values() for call in calls)
        self.forms = tuple(_built(call, Context(network, self.covariates)) for call in calls)
        columns = self.columns
        if len(columns) > MAX_STATISTICS:
            raise ValueError(
                f"{len(columns):,} statistics are more than {MAX_STATISTICS} supported"
            )
        if repeated := [name for name in columns if columns.count(name) > 1]:
            raise ValueError(f"the formula has {repeated[0]} more than once")
        held = [n for c, f in zip(calls, self.forms, strict=True) if c.is_offset for n in f.names]
        self.offsets = _offsets(held, offsets)

    @property
    def shape(self) -> tuple[int, int]:
        return self.network.num_nodes, self.network.num_nodes

    @property
    def is_linear(self) -> bool:
        return True

    @property
    def num_dyads(self) -> int:
        nodes, first = self.network.num_nodes, self.network.bipartite
        return (
            first * (nodes - first) if first else nodes * (nodes - 1) // (2 - self.network.directed)
        )

    @property
    def columns(self) -> list[str]:
        """The names of all the statistics, those of offsets included."""
        return [name for form in self.forms for name in form.names]

    @property
    def names(self) -> list[str]:
        return [name for name in self.columns if name not in self.offsets]

    @property
    def free(self) -> np.ndarray:
        """Which columns are not offsets."""
        return np.array([name not in self.offsets for name in self.columns])

    @property
    def independent(self) -> np.ndarray:
        """Which columns leave the dyads independent of each other."""
        return np.array([is_independent(form) for form in self.forms for _ in form.names])

    def holding(self, values: Mapping[str, float]) -> Self:
        """This model with more coefficients made offsets."""
        return self.replace(offsets=self.offsets | {k: np.array(v) for k, v in values.items()})

    def independent_part(self) -> Self:
        """This model without the terms that make dyads depend on each other."""
        forms = tuple(filter(is_independent, self.forms))
        kept = {name for form in forms for name in form.names}
        return self.replace(
            forms=forms, offsets={k: v for k, v in self.offsets.items() if k in kept}
        )

    def start(self) -> PyTree:
        return {name: np.zeros((), float_dtype()) for name in self.names}

    def check(self, theta: PyTree) -> PyTree:
        if not isinstance(theta, Mapping) or set(theta) != set(self.names):
            given = list(theta) if isinstance(theta, Mapping) else theta
            raise ValueError(f"theta must be a dict with the keys {self.names}; got {given!r}")
        theta = {k: v if is_traced(v) else np.asarray(v, float) for k, v in theta.items()}
        for name, value in theta.items():
            if value.shape or (not is_traced(value) and np.isnan(value)):
                raise ValueError(f"theta[{name!r}] must be one number; got {value}")
        return theta

    def coefficients(self, theta: PyTree) -> Array:
        """One for each of `columns`."""
        values = self.check(theta) | self.offsets
        return (jnp if is_traced(values) else np).stack([values[name] for name in self.columns])

    def ties_of(self, x: Any) -> Array:
        """The ties of a network on this model's nodes. Attributes are always the model's own."""
        if isinstance(x, list) and x and isinstance(x[0], Network):
            if len(x) > 1:
                raise ValueError(f"an ERGM takes one network at a time; got {len(x)}")
            x = x[0]
        own, x = self.network, x if isinstance(x, Network) else as_network(x)
        if (x.num_nodes, x.directed, x.bipartite) != (own.num_nodes, own.directed, own.bipartite):
            raise ValueError(f"the model was built on the nodes of ({own}), but got ({x})")
        if not is_traced(x, own):
            named = x.stored_names is not None and own.stored_names is not None
            if named and not np.array_equal(x.names, own.names):
                raise ValueError(
                    "this network's nodes are not the model's, or are in another order"
                )
        return x.edges

    def encode(self, x: Any) -> tuple[Any, Array]:
        raise TypeError("an ERGM is fitted by mle, ee, cd or mple, and drawn from by sample")

    def with_ties(self, ties: np.ndarray) -> Network:
        """The model's nodes, with these ties."""
        ties = np.asarray(ties, np.int32)[np.lexsort(ties.T[::-1])]
        return eqx.tree_at(lambda n: (n.edges, n.edge_columns), self.network, (ties, {}))

    def _totals(self, x: Any) -> Array:
        shape = jax.ShapeDtypeStruct((len(self.columns),), float_dtype())
        return on_host(counting.totals, shape, self, self.ties_of(x))

    def statistics(self, theta: PyTree, x: Any) -> PyTree:
        """g(x), by the names of θ, which plays no part."""
        totals = dict(zip(self.columns, self._totals(x), strict=True))
        return {name: totals[name] for name in self.names}

    def log_density(self, theta: PyTree, x: Any) -> Array:
        return counting.inner(self._totals(x), self.coefficients(theta))

    def arguments(self) -> dict[str, Any] | None:
        given = "formula", "network", "covariates", "offsets"
        return {name: getattr(self, name) for name in given} if self.is_built_in else None

    def describe(self) -> str:
        held = "".join(f", {name} = {value:g}" for name, value in self.offsets.items())
        return f"ERGM on {self.network.num_nodes:,} nodes{held}"

    def __repr__(self) -> str:
        return f"ERGM({self.formula}; {self.network})"


def is_network(model: Any) -> TypeGuard[ERGM]:
    """Whether the model's observations are networks, and not arrays of sites."""
    return getattr(model, "is_network", False)


def refuse(**keywords: Any) -> None:
    for name, value in keywords.items():
        if value is not None:
            raise ValueError(f"{name}= does not apply to an ERGM in this call")


def _covariate(value: Any) -> Any:
    if isinstance(value, Network):
        return value
    return np.asarray(value.toarray() if hasattr(value, "toarray") else value)


def _built(call: Call, context: Context) -> Form:
    try:
        inspect.signature(call.build).bind(context, *call.args, **call.keywords)
    except TypeError as error:
        takes = list(inspect.signature(call.build).parameters)[1:] or "no arguments"
        raise ValueError(f"{call}: {error}; in pljax it takes {takes}") from None
    try:
        form = call.build(context, *call.args, **call.keywords)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{call}: {error}") from error
    if not isinstance(form, Form):
        raise TypeError(f"{call}: a term must return a Dyadic, Degrees or Partners; got {form!r}")
    if not form.names:
        raise ValueError(f"{call}: it has no statistic, as no level is left to count")
    if call.is_offset:
        object.__setattr__(form, "names", tuple(f"offset({name})" for name in form.names))
    return form


def _offsets(names: list[str], given: Any) -> dict[str, Array]:
    if isinstance(given, Mapping):
        given = {key if key in names else f"offset({key})": value for key, value in given.items()}
        given = [given[name] for name in names] if set(given) == set(names) else [np.nan]
    values = np.array(several(given), float)
    if values.shape != (len(names),) or np.isnan(values).any():
        raise ValueError(
            f"offsets= must give a coefficient for each offset in the formula: {names}"
        )
    return {name: np.array(value) for name, value in zip(names, values, strict=True)}
