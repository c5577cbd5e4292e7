"""The Hüsler-Reiss Pareto distribution."""

import math
from typing import Any, NoReturn

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from pljax._text import Text
from pljax._tracing import Array, PyTree, float_dtype, is_traced, stop_gradient
from pljax.models.base import Model
from pljax.models.extremes import integrals, margins
from pljax.models.extremes.drawing import draw_pareto
from pljax.models.extremes.matrices import (
    as_precision,
    centred,
    covariance_to_variogram,
    factorise,
    namespace,
    precision_to_variogram,
    pseudo_inverse,
)
from pljax.models.network import Network
from pljax.models.observations import Observations
from pljax.models.support import Interval

MAX_VARIABLES = 4000
ROWS_TO_JUDGE = 20
NO_EDGE = 1e-6  # a partial correlation that is only rounding


class _Positive(Interval):
    """It is unbounded, so nothing that integrates or redraws one site at a time applies."""

    def __str__(self) -> str:
        return "(0, ∞)"

    @property
    def placeholder(self) -> np.ndarray:
        return np.ones((), self.dtype)

    def contains(self, x: Array) -> Array:
        return (x > 0) & (x < np.inf)

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise ValueError(
            "a Hüsler-Reiss model is fitted by estimators.variogram_fit, clusterpath, "
            "sparse_graph, extremal_tree or emtp2, and sampled exactly, with only key= and draws="
        )

    log_integral = from_uniform = mirror = refuse


class HuslerReiss(Model):
    """The limit of a vector's exceedances over a high threshold, with Gaussian-like dependence.

    An observation is positive, with a largest value above 1. θ is `{"precision": Θ}`, where Θ is
    positive semi-definite of rank d − 1 and its rows sum to zero. Variables i and j are
    conditionally independent in the extremes where Θᵢⱼ = 0 (Hentschel, Engelke and Segers 2025).

    >>> import jax, pljax
    >>> model = HuslerReiss(3)
    >>> x = pljax.samplers.sample(model, model.start(), key=jax.random.key(0), draws=100)
    >>> x.shape, bool(x.max(1).min() > 1)
    ((100, 3), True)
    """

    num_variables: int = eqx.field(static=True)
    stored_names: Text | None = eqx.field(repr=False)
    support = _Positive(0, np.inf)
    plots = ("dendrogram", "blocks", "extremal_graph")

    def __init__(self, num_variables: int, names: Any = None) -> None:
        if not isinstance(num_variables, int | np.integer) or not (
            2 <= num_variables <= MAX_VARIABLES
        ):
            raise ValueError(
                f"num_variables must be a whole number from 2 to {MAX_VARIABLES:,}; "
                f"got {num_variables!r}"
            )
        if names is not None and len(names) != num_variables:
            raise ValueError(f"there are {len(names)} names for {num_variables} variables")
        self.num_variables = int(num_variables)
        self.stored_names = None if names is None else Text.of(names)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.num_variables,)

    @property
    def names(self) -> list[Any]:
        stored = self.stored_names
        return list(range(self.num_variables)) if stored is None else stored.array().tolist()

    def start(self) -> PyTree:
        size = self.num_variables
        return {"precision": (np.eye(size) - 1 / size).astype(float_dtype())}

    def encode(self, x: Any) -> tuple[Any, Array]:
        """Positive raw data would otherwise pass for exceedances."""
        is_table = not is_traced(x) and np.ndim(x) == 2 and len(x) >= ROWS_TO_JUDGE
        if is_table and not margins.looks_pareto(margins.as_table(x)[0]):
            raise ValueError(
                "x is not on the Pareto scale; transform it with extremes.to_pareto, or use "
                "estimators.variogram_fit or extremes.log_likelihood, which take raw data"
            )
        return x, None

    def check(self, theta: PyTree) -> PyTree:
        if not isinstance(theta, dict) or list(theta) != ["precision"]:
            raise ValueError(
                'theta must be {"precision": Θ}; extremes.variogram_to_precision gives Θ from Γ'
            )
        return {"precision": as_precision(theta["precision"], self.num_variables)}

    def to_free(self, theta: PyTree) -> PyTree:
        """The Cholesky factor of Θ without its first row and column, with a log diagonal."""
        xp = namespace(theta)
        factor = xp.linalg.cholesky(xp.asarray(theta["precision"])[1:, 1:])
        below = (factor / factor.diagonal()[None])[np.tril_indices(len(factor), -1)]
        return {"log_diagonal": xp.log(factor.diagonal()), "below": below}

    def from_free(self, free: PyTree) -> PyTree:
        size, below = self.num_variables - 1, jnp.asarray(free["below"])
        factor = jnp.eye(size, dtype=below.dtype).at[np.tril_indices(size, -1)].set(below)
        factor *= jnp.exp(free["log_diagonal"])[None]
        factor = jnp.concatenate([-factor.sum(0, keepdims=True), factor])
        return {"precision": jnp.matmul(factor, factor.T, precision="highest")}

    def variogram(self, theta: PyTree) -> Array:
        return precision_to_variogram(self.check(theta)["precision"])

    def log_density(self, theta: PyTree, x: Array) -> Array:
        """The density of the exponent measure, of one row or each of many; it lacks −log V(1)."""
        xp, size = namespace(theta, x), self.num_variables
        precision = centred(self.check(theta)["precision"])
        factor, log_det = factorise(precision)
        variogram = covariance_to_variogram(pseudo_inverse(factor, log_det))
        logs = xp.log(x if is_traced(x) else np.asarray(x, float))
        scores = logs - logs[..., :1] + variogram[0] / 2
        with jax.default_matmul_precision("highest"):
            squares = (scores @ precision * scores).sum(-1)
        constant = log_det - math.log(size) - (size - 1) * math.log(2 * math.pi)
        return (constant - squares) / 2 - logs[..., 0] - logs.sum(-1)

    def conditional(self, theta: PyTree, x: Array, value: Array) -> Array:
        return self.support.refuse()

    def draw(self, theta: PyTree, key: Array, draws: int) -> Array:
        precision = stop_gradient(self.check(theta)["precision"])
        found = draw_pareto(jnp.asarray(precision, float_dtype()), key, int(draws))
        if not is_traced(found) and np.isnan(found[0, 0]):
            raise ValueError(
                "the precision matrix is too near to singular for 32 bits; sample under "
                "jax.enable_x64(True)"
            )
        return found

    def log_likelihood(
        self, theta: PyTree, data: Observations, key: Array, effort: float, censored: bool = False
    ) -> tuple[float, float, int, float]:
        if data.seen() is not None or data.row_weights is not None:
            raise ValueError(
                "the likelihood of extremes needs the data, unweighted and with no missing cells; "
                "pass the complete rows to extremes.log_likelihood"
            )
        pareto = margins.on_pareto_scale(np.asarray(data.x, float))
        key = jax.random.key(0) if key is None else key
        random = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        variogram = self.variogram(theta)
        if censored:
            value, noise = integrals.log_censored(variogram, pareto, effort, random)
        else:
            value, noise = self.log_density(theta, pareto).sum(), 0
        measure, error = integrals.log_exponent_measure(variogram, len(pareto), effort, random)
        edges = self.to_network(theta).num_edges
        return float(value - measure), math.hypot(noise, error), edges, len(pareto)

    def features(self, x: Array, seen: Array) -> dict[str, Array]:
        above = jnp.sum(x > 1, where=seen)
        return {
            "share of variables that exceed": jnp.mean(x > 1, where=seen),
            "only one exceeds": above == 1,
            "all exceed": jnp.all(x > 1, where=seen),
            "sd of log values": jnp.std(jnp.log(x), where=seen),
        }

    def to_network(self, theta: PyTree) -> Network:
        """The extremal graph, with partial correlations as each edge's "weight"."""
        precision = self.check(theta)["precision"]
        scales = np.sqrt(precision.diagonal())
        partial = -precision / scales / scales[:, None]
        edges = np.argwhere(np.triu(np.abs(partial) > NO_EDGE, 1))
        names = None if self.stored_names is None else self.names
        weights = {"weight": partial[*edges.T]}
        return Network(edges, self.num_variables, names=names, edge_attributes=weights)

    def tabulate(self, theta: PyTree, details: dict[str, Any]) -> list[list[str]] | None:
        names = np.array(self.names, str)
        if "labels" in details:
            groups = [names[details["labels"] == k] for k in range(details["labels"].max() + 1)]
            return [["variables", "cluster", "size"]] + [
                [", ".join(group[:8]) + ", …" * (len(group) > 8), str(k), str(len(group))]
                for k, group in enumerate(groups)
            ]
        if "edges" in details:
            rows = [
                [f"{names[i]} — {names[j]}", f"{theta['precision'][i, j]:.6g}"]
                for i, j in details["edges"]
            ]
            return [[f"{len(rows):,} edges", "precision"], *rows]
        return None

    def arguments(self) -> dict[str, Any]:
        names = None if self.stored_names is None else self.names
        return {"num_variables": self.num_variables, "names": names}

    def describe(self) -> str:
        return f"Hüsler-Reiss model of {self.num_variables:,} variables"
