"""The log-likelihood itself, by thermodynamic integration (Gelman and Meng 1998)."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pljax._loop import Progress
from pljax._tracing import Array, PyTree, as_floats, jit, precision
from pljax.estimators import enumeration
from pljax.estimators.bayesnet.evidence import log_evidence
from pljax.estimators.chains import Chains
from pljax.estimators.coordinates import Coordinates
from pljax.estimators.ergm.bridge import Bridge
from pljax.estimators.ergm.design import as_data
from pljax.estimators.moments import Moments
from pljax.models import Model
from pljax.models.ergm.model import is_network, refuse
from pljax.models.observations import Observations, observe
from pljax.models.tempered import temper
from pljax.samplers.drawing import require_finite
from pljax.samplers.random import Stream

UPDATES = 2**24  # of sites at each power, at an effort of one
SWEEPS = 96, 512  # the range that this is held to
RETRIES = 3
PANELS = 4
MAX_PANELS = 48
FINE, COARSE = np.array([1, 4, 2, 4, 1]) / 12, np.array([1, 0, 4, 0, 1]) / 6  # Simpson's rule


class LogLikelihood(NamedTuple):
    """`error` is the Monte Carlo and quadrature error of `value`; AIC and BIC have twice that."""

    value: float
    error: float
    parameters: int
    sites: float  # that were seen, over all rows: the n of BIC

    @property
    def aic(self) -> float:
        return 2 * self.parameters - 2 * self.value

    @property
    def bic(self) -> float:
        return self.parameters * math.log(self.sites) - 2 * self.value

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        criteria = f"AIC {self.aic:.2f}, BIC {self.bic:.2f}"
        return f"log-likelihood {self.value:.2f} ± {self.error:.2f}, {criteria}"


def log_likelihood(
    model: Model,
    theta: PyTree,
    x: Any,
    *,
    key: Array = None,
    effort: float = 1.0,
    row_weights: Any = None,
    mask: Any = None,
    observed: Any = None,
    inputs: PyTree = None,
) -> LogLikelihood:
    """The log-likelihood of `x`, summed over its rows, with its error, AIC and BIC.

    Exact for up to 2²⁰ states. Otherwise it integrates the mean log density along the powers of
    the density from 0 to 1, which needs a key; four times the `effort` halves the error.
    """
    if is_network(model):
        refuse(mask=mask, observed=observed, inputs=inputs, row_weights=row_weights)
        return log_likelihood_of(model, theta, as_data(model.ties_of(x)), key, effort)
    data = observe(model, x, mask=mask, observed=observed, inputs=inputs, row_weights=row_weights)
    return log_likelihood_of(model, theta, data, key, effort)


def log_likelihood_of(
    model: Model, theta: PyTree, data: Observations, key: Array, effort: float, sparse: bool = False
) -> LogLikelihood:
    if not effort > 0:
        raise ValueError(f"effort must be positive; got {effort!r}")
    if is_network(model):
        with Progress("log-likelihood", "proposals") as progress:
            bridge = Bridge(model, theta, data.x[0], key, progress, effort)
            value, error = _integrate(bridge) if bridge.is_needed else (0.0, 0.0)
        error = math.hypot(error, bridge.base_error)
        return LogLikelihood(bridge.base - value, error, len(model.names), model.num_dyads)
    if model.is_directed:
        return LogLikelihood(*log_evidence(model, theta, data, key, effort))
    if (own := model.log_likelihood(theta, data, key, effort)) is not None:
        return LogLikelihood(*own)
    checked, row = model.check(theta), data.take(0)
    require_finite(row.bind(model), checked, row.x)
    vector = Coordinates(model, checked).vector(checked)
    parameters = int(np.count_nonzero(vector)) if sparse else len(vector)
    sites = data.count_seen()
    if enumeration.is_enumerable(model, data):
        with precision(not Coordinates(model, checked).are_weights):
            value = -float(_exact(model, model.check(theta), data)) * sites
        return LogLikelihood(value, 0.0, parameters, sites)
    if key is None:
        raise ValueError("this model has too many states to enumerate, so it needs a key")
    with Progress("log-likelihood") as progress:
        value, error = _integrate(_Path(model, checked, data, Stream.of(key), progress, effort))
    return LogLikelihood(-value - sites * model.support.log_volume, error, parameters, sites)


@jit
def _exact(model: Model, theta: PyTree, data: Observations) -> Array:
    return enumeration.exact_loss(model, data)(theta)


def _log_density(kernel: Any, state: PyTree, theta: PyTree) -> Array:
    return kernel.log_density(theta, state)[:, None, None]


class _Path:
    """At each power, the mean log density of the model's draws minus that of the data."""

    def __init__(
        self,
        model: Model,
        theta: PyTree,
        data: Observations,
        stream: Stream,
        progress: Progress,
        effort: float,
    ) -> None:
        self.model, self.theta = model, theta
        tempered, self.about = temper(model, theta, as_floats(1.0))
        self.chains = Chains(tempered, self.about, data, stream.fork(4), progress, _log_density)
        updates = self.chains.distinct.x.size * self.chains.free.chains
        self.sweeps = max(16, int(effort * np.clip(UPDATES // updates, *SWEEPS)))
        self.fixed = 0.0 if self.chains.clamped else self.chains.of_data(self.about).item()
        self.known: dict[float, tuple[float, float]] = {}

    def __call__(self, power: float) -> tuple[float, float]:
        """The mean and its variance."""
        if power not in self.known:
            chains, theta = self.chains, temper(self.model, self.theta, as_floats(power))[1]
            chains.restart(theta)
            sweeps = max(self.sweeps, 24 * chains.patience(theta))
            mean, variance = -self.fixed, 0.0
            for weight, recorder in ((chains.weight, chains.free), (-1, chains.clamped)):
                if recorder is not None:
                    moments = self._settled(recorder, theta, sweeps)
                    mean += weight * moments.mean.item()
                    variance += weight**2 * moments.noise.item()
            self.known[power] = mean, variance
        return self.known[power]

    def _settled(self, recorder: Any, theta: PyTree, sweeps: int) -> Moments:
        recorder.record(theta, sweeps // 2, self.about)
        for retry in range(RETRIES + 1):
            moments = Moments(recorder.record(theta, sweeps * 2**retry, self.about))
            if moments.is_steady():
                return moments
        moments.noise = moments.covariance  # pyright: ignore  # chains apart are no better than one draw
        return moments  # pyright: ignore


def _integrate(path: Callable[[float], tuple[float, float]]) -> tuple[float, float]:
    """Adaptive Simpson's rule, which splits a panel while its own error outweighs the noise."""
    panels = [(i / PANELS, 1 / PANELS) for i in range(PANELS)]
    while True:
        weights: dict[float, float] = {}
        biases = []
        for left, width in panels:
            powers = (left + width * np.arange(5) / 4).tolist()
            means, variances = np.transpose([path(power) for power in powers])
            for power, weight in zip(powers, width * FINE, strict=True):
                weights[power] = weights.get(power, 0) + weight
            gap = width * (FINE - COARSE)
            biases.append(max(abs(gap @ means) - 2 * math.sqrt(gap**2 @ variances), 0) / 3)
        value = sum(weight * path(power)[0] for power, weight in weights.items())
        noise = math.sqrt(sum(weight**2 * path(power)[1] for power, weight in weights.items()))
        if sum(biases) <= noise / 2 or len(panels) >= MAX_PANELS:
            return float(value), math.hypot(noise, sum(biases))
        left, width = panels.pop(int(np.argmax(biases)))
        panels += [(left, width / 2), (left + width / 2, width / 2)]
