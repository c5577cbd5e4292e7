"""The exact likelihood of a tiny model, by summing over all its states."""

import jax
import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array, PyTree, float_dtype, jit
from pljax.estimators.problem import Loss
from pljax.models import Model
from pljax.models.observations import Observations

MAX_STATES = 2**20
MAX_WORK = 2**23  # states × the rows that need a sum of their own
BATCH = 2**13


def count_states(model: Model) -> float:
    if model.support.continuous or model.num_sites > 64:
        return np.inf
    return len(model.support.points) ** model.num_sites


def is_enumerable(model: Model, data: Observations) -> bool:
    sums = 1 if data.share_a_model and data.observed is None else data.rows
    return count_states(model) <= MAX_STATES and count_states(model) * sums <= MAX_WORK


def _log_sum(model: Model, theta: PyTree, x: Array, fixed: Array) -> Array:
    """log Σ exp(log density) over the states that agree with `x` at the `fixed` sites."""
    model, theta = model.resolve(theta)
    base, total = len(model.support.points), int(count_states(model))
    places = (base ** np.arange(model.num_sites)).reshape(model.shape).astype(np.int32)

    def term(number: Array) -> Array:
        state = model.support.value(number // places % base)
        agrees = True if fixed is None else jnp.all((state == x) | ~fixed)
        return jnp.where(agrees, model.log_density(theta, state), -jnp.inf)

    numbers = jnp.arange(total, dtype=jnp.int32)
    if total <= BATCH:
        return jax.nn.logsumexp(jax.vmap(term)(numbers))
    return jax.nn.logsumexp(jax.lax.map(jax.checkpoint(term), numbers, batch_size=BATCH))


def log_likelihoods(model: Model, theta: PyTree, data: Observations) -> Array:
    """Of each row, summed over its unseen sites."""

    def absent(row: Observations) -> Array:
        return None if row.mask is None else ~row.mask

    def log_partition(model: Model, row: Observations) -> Array:
        return _log_sum(model, theta, row.x, absent(row))

    def log_weight(model: Model, row: Observations) -> Array:
        if row.observed is None:
            return model.log_density(theta, row.x)
        fixed = row.observed if row.mask is None else row.observed | absent(row)
        return _log_sum(model, theta, row.x, fixed)

    distinct = data.take(slice(1)) if data.share_a_model else data
    return data.map(log_weight, model) - distinct.map(log_partition, model)


class ExactLoss(Loss):
    """The negative log-likelihood, as a mean over the sites that were seen."""

    model: Model
    data: Observations
    weight: Array

    def __call__(self, theta: PyTree, rows: Array = None) -> Array:
        data = self.data if rows is None else self.data.take(rows)
        terms = log_likelihoods(self.model, theta, data)
        terms = terms if data.row_weights is None else terms * data.row_weights
        return -terms.mean() * (self.data.rows / self.weight)

    @property
    def cost(self) -> int:
        return (
            8
            * int(count_states(self.model))
            * (1 if self.data.observed is None else self.data.rows)
        )


@jit
def exact_loss(model: Model, data: Observations, *_: PyTree) -> ExactLoss:
    seen = data.seen()
    sites = model.num_sites if seen is None else seen.reshape(len(seen), -1).sum(1)
    counts = jnp.ones(data.rows, float_dtype()) if data.row_weights is None else data.row_weights
    return ExactLoss(model, data, jnp.sum(counts * sites))
