"""Contrastive divergence (Hinton 2002): a few sweeps from the data leave its statistics alone."""

import abc
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pljax import samplers
from pljax._loop import Progress
from pljax._tracing import Array, PyTree, as_floats, jit, stop_gradient
from pljax.estimators import surrogates
from pljax.estimators.approximation import SE_PRECISION, Equation, Reading
from pljax.estimators.chains import as_state, count_chains, statistics_in_parts
from pljax.estimators.coordinates import Coordinates
from pljax.estimators.moments import Moments
from pljax.models import Model
from pljax.models.observations import Observations, observe
from pljax.samplers.choice import kernel_for_rows
from pljax.samplers.random import Stream
from pljax.samplers.running import Recorder, begin_at, measure_at

PARTS = 256
MOST_FORKS = 4096
SLOPE = 0.75  # the slope of d lies between a half and the whole of its Monte Carlo variance


def contrastive_loss(
    model: Model,
    theta: PyTree,
    x: Any,
    *,
    key: Array,
    chains: Array = None,
    sweeps: int = 1,
    kernel: str = "gibbs",
    site_weights: Any = None,
    row_weights: Any = None,
    mask: Any = None,
    inputs: PyTree = None,
) -> tuple[jax.Array, jax.Array]:
    """A loss whose gradient estimates that of the negative log-likelihood per site.

    Runs `sweeps` sweeps from each observation (CD-k), or from `chains`, which have the shape of
    `x` (persistent chains). Returns the loss and the new chains, as `has_aux=True` expects. Only
    the gradient has meaning. The other keywords are those of `pseudo_likelihood`; a site's weight
    is the chance that it moves, relative to the largest weight.

    >>> import jax, numpy, pljax
    >>> model, x = pljax.models.IsingLattice((8, 8)), numpy.ones((8, 8))
    >>> gradient, chains = jax.grad(pljax.estimators.contrastive_loss, argnums=1, has_aux=True)(
    ...     model, {"coupling": 0.1}, x, key=jax.random.key(0))
    >>> bool(gradient["coupling"] < 0)
    True
    """
    given = {
        "mask": mask,
        "inputs": inputs,
        "site_weights": site_weights,
        "row_weights": row_weights,
    }
    data, theta = observe(model, x, **given), model.check(theta)
    origins = data.x if chains is None else observe(model, chains, mask=mask, name="chains").x
    if origins.shape != data.x.shape:
        raise ValueError(f"chains has {len(origins)} rows, but x has {data.rows}")
    options = kernel, sweeps
    loss, moved = _contrast(model, theta, data, stop_gradient(origins), key, options)
    return loss, moved.reshape(np.shape(x))


@jit
def _contrast(
    model: Model, theta: PyTree, data: Observations, origins: Array, key: Array, options: Any
) -> tuple[Array, Array]:
    def one(model: Model, row: Observations, origin: Array, key: Array) -> tuple[Array, ...]:
        key, other = jax.random.split(key)
        resting, sites = None, model.num_sites if row.mask is None else row.mask.sum()
        if row.site_weights is not None:
            chances = stop_gradient(row.site_weights / data.site_weights.max())
            resting, sites = jax.random.uniform(other, model.shape) >= chances, chances.sum()
        moved = samplers.sample(
            model,
            theta,
            key=key,
            init=origin,
            observed=resting,
            kernel=options[0],
            sweeps=options[1],
        )[0]
        moved = moved if row.mask is None else jnp.where(row.mask, moved, row.x)
        return row.count * model.log_ratio(theta, row.x, moved), row.count * sites, moved

    losses, sites, moved = data.map(one, model, origins, jax.random.split(key, data.rows))
    return jnp.where(data.valid, losses.sum() / sites.sum(), jnp.nan), moved


class ContrastiveEquation(Equation):
    """d is the change in the statistics over a few sweeps from the data, which are `origin`."""

    origin: Any
    local: bool = False  # whether only adjacent parts are correlated
    known: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None

    @abc.abstractmethod
    def of_data(self, vector: np.ndarray) -> np.ndarray:
        """The statistics, as (chains or one, parts, free coordinates)."""

    @abc.abstractmethod
    def sweep(self, origin: Any, vector: np.ndarray, steps: int) -> tuple[np.ndarray, Any]:
        """The statistics after each of `steps` fresh starts from `origin`, and the last state."""

    def draw(self, vector: np.ndarray, steps: int) -> tuple[np.ndarray, list[np.ndarray]]:
        changes = self.sweep(self.origin, vector, steps)[0] - self.of_data(vector)
        return changes.sum(2).mean(1), [changes]

    def read(self, centre: np.ndarray, offsets: np.ndarray, *records: np.ndarray) -> Reading:
        moments = Moments(records[0], SLOPE * offsets, self.local)
        count = moments.steps * moments.chains
        return Reading(
            surrogates.quadratic(moments.mean, SLOPE * moments.covariance),
            moments.covariance / count,
            is_steady=lambda: True,  # the steps are independent
            variance_error=lambda directions: np.zeros(len(centre)),  # `sandwich` sees to it
            escape=lambda: surrogates.escape(records[0].sum(2).reshape(count, -1), np.zeros(count)),
        )

    def sandwich(self, vector: np.ndarray, hessian: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From a chain that forks at each step into two changes, Δ and Δ′, of the statistics.

        Under the model the slope of d is ½·E[ΔΔᵀ], and its covariance over data sets E[ΔΔ′ᵀ].
        """
        if self.known is not None and (gap := vector - self.known[0]) @ hessian @ gap < len(gap):
            return self.known[1:]
        state, before, forks, wanted = self.origin, self.of_data(vector), [], 16
        while True:
            while len(forks) < wanted:
                after, state = self.sweep(state, vector, 2)
                forks.append(after - before)
                before = after[1]
            first, second = np.swapaxes(forks, 0, 1)
            sums, gaps = (
                Moments(both, local=self.local) for both in (first + second, first - second)
            )
            slope = (sums.covariance + gaps.covariance) / 8
            spread = (sums.covariance - gaps.covariance) / 4
            inverse = surrogates.inverse(slope)
            error = np.hypot(sums.variance_error(inverse), gaps.variance_error(inverse)) / 4
            precise = np.all(error <= 3 * SE_PRECISION * np.diagonal(inverse @ spread @ inverse))
            if precise or wanted >= MOST_FORKS:
                self.known = vector, slope, spread
                return slope, spread
            wanted += wanted // 2


class SiteContrast(ContrastiveEquation):
    def __init__(
        self,
        coordinates: Coordinates,
        theta: PyTree,
        data: Observations,
        stream: Stream,
        progress: Progress,
        kernel: str,
        sweeps: int,
    ) -> None:
        self.coordinates, self.x, self.sweeps_per_step = coordinates, as_state(data), sweeps
        mover = kernel_for_rows(coordinates.model, theta, data, kernel)
        chains = count_chains(data.x.size)
        # Parts this thick are out of each other's reach within the sweeps, unless clusters move.
        self.local = kernel not in ("cluster", "auto") or data.rows > 1
        measure = statistics_in_parts(mover, chains, PARTS, depth=8 * sweeps)
        self.recorder = Recorder(mover, chains, measure, progress)
        self.recorder.run = begin_at(mover, self.x, stream, chains)
        self.origin = self.recorder.run.state
        self.target: np.ndarray | None = None

    def of_data(self, vector: np.ndarray) -> np.ndarray:
        if self.target is None or not self.coordinates.model.is_linear:
            recorder, theta = self.recorder, as_floats(self.coordinates.theta(vector))
            self.target = np.asarray(
                measure_at(recorder.kernel, recorder.measure, self.x, theta), float
            )
        return self.coordinates.pull_back(vector, self.target)

    def sweep(self, origin: Any, vector: np.ndarray, steps: int) -> tuple[np.ndarray, Any]:
        theta = as_floats(self.coordinates.theta(vector))
        after = self.recorder.record(theta, steps, origin=origin, sweeps=self.sweeps_per_step)
        return self.coordinates.pull_back(vector, after), self.recorder.run.state
