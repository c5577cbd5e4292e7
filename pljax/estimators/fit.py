"""The result of every estimator."""

import os
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from pljax import samplers
from pljax._tracing import Array, PyTree, is_traced
from pljax._warnings import warn
from pljax.estimators import summary
from pljax.estimators.coordinates import Layout
from pljax.estimators.goodness import Goodness, goodness_of_fit
from pljax.estimators.likelihood import LogLikelihood, log_likelihood_of
from pljax.estimators.status import MESSAGES, Status
from pljax.models import Model
from pljax.models.observations import Observations

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

# Covariances that were worked out on demand, by the id of their immutable fit.
_covariances: dict[int, Array] = {}


class Trace(NamedTuple):
    """A stochastic fit's history, thinned to a few thousand rows; columns follow `Fit.names`."""

    sweeps: Array
    theta: Array
    difference: Array  # d: the chains' statistics minus the data's
    burn_in: Array  # the sweep from which θ was averaged


class Path(NamedTuple):
    """A penalised fit at each strength; every array has a first axis along the path."""

    strengths: Array
    objective: Array
    labels: Array = None  # of each variable's cluster
    criterion: Array = None  # what the choice of a point minimised
    chosen: Array = None  # the index of that point
    details: dict[str, Any] | None = None


class Undefined(eqx.Module):
    """Stands for a covariance that would mean nothing."""

    reason: str = eqx.field(static=True)

    def __call__(self, fit: "Fit") -> Array:
        raise ValueError(f"this fit has no standard errors: {self.reason}")


PENALISED = Undefined("a penalty biases the estimate; refit without it")
UNFINISHED = Undefined("the optimiser did not reach a stationary point")
WEIGHTS = Undefined("its parameters are a network's weights, or too many to be identified")


class Fit(eqx.Module):
    """An estimate, and the evidence for it.

    Attributes:
        theta: the estimate.
        status: an integer; see `converged` and `message`.
        mc_error: for a stochastic fit, the Monte Carlo standard error of `theta`.
        t_ratio: for a stochastic fit, the published test |mean d| / sd d.
        trace: for a stochastic fit, θ and d over time.
        path: for a fit along a range of penalties, each of its points.
        details: further arrays, which each estimator describes.
    """

    model: Model
    theta: PyTree
    status: Array
    method: str = eqx.field(static=True)
    data: Observations
    uncertainty: Array | Callable[["Fit"], Array]
    culprit: Array = np.int32(0)  # the entry of θ that the status is about
    mc_error: PyTree = None
    t_ratio: PyTree = None
    trace: Trace | None = None
    path: Path | None = None
    details: dict[str, Any] | None = None

    @property
    def converged(self) -> Any:
        """Whether the estimate can be trusted."""
        converged = self.status == Status.CONVERGED
        return converged if is_traced(converged) or np.ndim(converged) else bool(converged)

    @property
    def message(self) -> Any:
        """How the fit ended and what to do about it; a list, for fits made under `vmap`."""
        if np.ndim(self.status):
            return [self[i].message for i in range(len(self.status))]
        template = MESSAGES[Status(int(self.status))]
        if "{infinite}" in template:
            return template.format(
                infinite=", ".join(k for k, v in self.theta.items() if np.isinf(v))
            )
        return template.format(name=self.names[int(self.culprit)] if "{" in template else "")

    @property
    def names(self) -> list[str]:
        """A name for each entry of θ, in the order of `covariance`."""
        return Layout(self.theta).names(None if self.model is None else self.model.axis_labels())

    @property
    def covariance(self) -> Array:
        covariance = self.variation
        if covariance.ndim == 1 + np.ndim(self.status):
            raise ValueError("θ has too many entries for a covariance; see fit.se, or bootstrap")
        return covariance

    @property
    def variation(self) -> Array:
        """The covariance or, where that would be too large, its diagonal."""
        if not callable(self.uncertainty):
            return self.uncertainty
        if np.ndim(self.status):
            return jax.vmap(lambda fit: fit.variation)(self)
        if id(self) in _covariances:
            return _covariances[id(self)]
        covariance = self.uncertainty(self)
        if not is_traced(covariance):
            _covariances[id(self)] = covariance
            weakref.finalize(self, _covariances.pop, id(self))
        return covariance

    @property
    def se(self) -> PyTree:
        """Standard errors, in the shape of `theta`."""
        if np.ndim(self.status):
            return jax.vmap(lambda fit: fit.se)(self)
        variances = self.variation
        variances = variances.diagonal() if variances.ndim == 2 else variances
        with np.errstate(invalid="ignore"):
            errors = (jnp if is_traced(variances) else np).sqrt(variances)
        return Layout(self.theta).unravel(errors)

    @property
    def has_se(self) -> bool:
        return not isinstance(self.uncertainty, Undefined)

    def __getitem__(self, index: int) -> "Fit":
        """One of the fits that `vmap` made."""
        if not -len(self.status) <= index < len(self.status):
            raise IndexError(index)
        return jax.tree.map(lambda leaf: leaf[index] if eqx.is_array(leaf) else leaf, self)

    def _model(self) -> Model:
        if self.model is None:
            raise ValueError(
                "this fit's model is code, so load it with pljax.load(path, model=...)"
            )
        return self.model

    def sample(self, *, key: Array, **options: Any) -> jax.Array:
        """Draws from the fitted model; the options are those of `samplers.sample`.

        The mask and inputs default to those of the data's first row.
        """
        row = self.data.take(0)
        options = {"mask": row.mask, "inputs": row.inputs} | options
        return samplers.sample(self._model(), self.theta, key=key, **options)

    def log_likelihood(self, *, key: Array = None, effort: float = 1.0) -> LogLikelihood:
        """The log-likelihood with its Monte Carlo error, AIC and BIC.

        See `estimators.log_likelihood`.
        """
        penalised = self.uncertainty == PENALISED if not self.has_se else False
        penalised = penalised or self._model().is_pairwise  # whose absent edges were not estimated
        found = log_likelihood_of(
            self._model(), self.theta, self.data, key, effort, bool(penalised)
        )
        parameters = (self.details or {}).get("parameters", found.parameters)
        return found._replace(parameters=int(parameters))

    def gof(self, *, key: Array, draws: int | None = None) -> Goodness:
        """Goodness of fit: features of the data beside those of data simulated from the fit."""
        return goodness_of_fit(self._model(), self.theta, self.data, key, draws)

    def plot(self, kind: str | None = None, *, key: Array = None) -> "Figure":
        """The "trace" of θ and d, one of the kinds in `model.plots`, or the "estimates".

        By default all that apply but the last. A "draw" uses a fixed key unless given one.
        """
        from pljax import plots

        return plots.plot_fit(self, kind, key)

    def to_frame(self) -> "pandas.DataFrame":
        """One row for each parameter."""
        import pandas

        names, columns = summary.table(self)
        return pandas.DataFrame(columns, index=pandas.Index(names, name="parameter"))

    def to_network(self) -> Any:
        """The fitted graph, as a `Network`."""
        network = self._model().to_network(self.theta)
        if network is None:
            raise ValueError(f"the parameters of {self.model.describe()} do not define a graph")
        return network

    def to_networkx(self) -> Any:
        return self.to_network().to_networkx()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit and its data to one file, which `pljax.load` reads."""
        from pljax.io import fits

        fits.save(self, path)

    def __repr__(self) -> str:
        if is_traced(self.status) or np.ndim(self.status):
            return f"Fit({self.method}, status={self.status})"
        return summary.text(self)

    def _repr_html_(self) -> str | None:
        return None if np.ndim(self.status) else summary.html(self)


def announced(fit: Fit) -> Fit:
    """The fit, after a warning if it is known not to have converged."""
    if fit.converged is False:
        warn(f"{fit.method} did not converge: {fit.message}")
    return fit
