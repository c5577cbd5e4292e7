"""Simulated copies of a data set."""

import jax
import jax.numpy as jnp

from pljax import samplers
from pljax._tracing import Array, PyTree
from pljax.models import Model
from pljax.models.observations import Observations


def replicates(model: Model, theta: PyTree, data: Observations, key: Array, count: int) -> Array:
    """(count, rows, *shape), each row with its own mask and inputs."""
    if data.share_a_model:
        draws = samplers.sample(data.take(0).bind(model), theta, key=key, draws=count * data.rows)
        draws = draws.reshape(count, *data.x.shape)
    else:

        def one(index: Array) -> Array:
            own = jax.tree.map(jnp.asarray, data).take(index).bind(model)
            return samplers.sample(own, theta, key=jax.random.fold_in(key, index), draws=count)

        draws = jax.vmap(one, out_axes=1)(jnp.arange(data.rows))
    return draws if data.mask is None else jnp.where(data.mask, draws, model.support.placeholder)
