"""The pseudo-likelihood (Besag 1975): the product of each site's conditional."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array, PyTree, add_at, float_dtype, is_traced, jit
from pljax.estimators.blocks import Blocks, Sites
from pljax.estimators.ergm.design import dyad_loss
from pljax.estimators.problem import Loss
from pljax.models import Model
from pljax.models.ergm.model import is_network, refuse
from pljax.models.neighbourhoods import Neighbourhoods
from pljax.models.observations import Observations, observe
from pljax.models.support import total

ROUGH_SITES = 2**19
FEWEST_USABLE = 0.1  # of the sites that were seen
BLOCK = 2**11


def pseudo_likelihood(
    model: Model,
    theta: PyTree,
    x: Any,
    *,
    site_weights: Any = None,
    row_weights: Any = None,
    mask: Any = None,
    observed: Any = None,
    inputs: PyTree = None,
) -> jax.Array:
    """−Σ w·log p(xᵢ | all other sites) / Σ w, over the sites of each observation in `x`.

    Args:
        site_weights: a weight for each site, shared by the rows or one array a row.
        row_weights: how many times each row counts.
        mask: the sites that exist. The others have no terms, whatever `x` holds there.
        observed: the sites that were seen. Conditionals that involve any other are left out.
        inputs: what a conditional model is given; for a stack, with a first axis of rows.

    Traced data that are outside the model's values give NaN.

    >>> import jax, numpy, pljax
    >>> model = pljax.models.IsingLattice((8, 8))
    >>> loss = lambda theta: pljax.estimators.pseudo_likelihood(model, theta, numpy.ones((8, 8)))
    >>> float(jax.grad(loss)({"coupling": 0.0})["coupling"])
    -3.5
    """
    if is_network(model):
        refuse(mask=mask, observed=observed, inputs=inputs)
        refuse(site_weights=site_weights, row_weights=row_weights)
        return dyad_loss(model, x)(theta)
    data = observe(
        model,
        x,
        mask=mask,
        observed=observed,
        inputs=inputs,
        site_weights=site_weights,
        row_weights=row_weights,
    )
    return _evaluate(model, data, model.check(theta))


@jit
def _evaluate(model: Model, data: Observations, theta: PyTree) -> Array:
    return jnp.where(data.valid, pseudo_loss(model, data, theta)(theta), jnp.nan)


def usable_sites(model: Model, row: Observations) -> Array:
    """The sites of one row whose conditionals can be evaluated."""
    usable = jnp.ones(model.shape, bool) if row.mask is None else row.mask
    return usable if row.observed is None else usable & model.surrounded(row.observed)


def require_usable(model: Model, data: Observations) -> None:
    usable = data.observed is None or _any_usable(model, data)
    if not is_traced(usable) and not usable:
        raise ValueError("every conditional involves an unseen site, so mple has no data; use mle")


@jit
def _any_usable(model: Model, data: Observations) -> Array:
    return data.map(lambda model, row: usable_sites(model, row).any(), model).any()


def site_weights_of(model: Model, row: Observations) -> Array:
    usable = usable_sites(model, row)
    return usable if row.site_weights is None else jnp.where(usable, row.site_weights, 0)


def row_loss(model: Model, row: Observations, theta: PyTree) -> Array:
    """The weighted negative log conditional of each site."""
    weights = site_weights_of(model, row)
    losses = -model.log_conditionals(theta, row.x)
    return jnp.where(usable_sites(model, row), weights * losses, 0)


def site_information(log_chances: Callable[[Array], Array], vector: Array) -> Array:
    """(parameters, *sites): the diagonal of each conditional's Fisher information."""

    def along(direction: Array) -> Array:
        values, slopes = jax.jvp(log_chances, (vector,), (direction,))
        return total(jnp.exp(values) * slopes**2).astype(vector.dtype)

    return jax.lax.map(along, jnp.eye(len(vector), dtype=vector.dtype))


class SiteBySite(Loss):
    model: Model
    data: Observations
    weight: Array

    def __call__(self, theta: PyTree, rows: Array = None) -> Array:
        data = self.data if rows is None else self.data.take(rows)
        sums = data.map(lambda m, row: row.count * row_loss(m, row, theta).sum(), self.model)
        return sums.mean() * (self.data.rows / self.weight)

    @property
    def cost(self) -> int:
        return 8 * self.data.x.size * (self.model.num_sites if self.model.graph is None else 1)


class Tabulated(Loss):
    table: Neighbourhoods
    counts: Array

    @property
    def weight(self) -> Array:
        return self.counts.sum(dtype=float_dtype())

    def __call__(self, theta: PyTree, rows: Array = None) -> Array:
        losses = -self.table.log_conditionals(theta).ravel()
        losses = jnp.where(
            (self.counts > 0) | jnp.isfinite(losses), losses, 0
        )  # forbidden patterns
        return jnp.sum(self.counts * losses) / self.weight

    @property
    def cost(self) -> int:
        return 8 * self.table.size


def table_for(model: Model, data: Observations, theta: PyTree) -> Neighbourhoods | None:
    table = data.take(0).bind(model).neighbourhoods(theta)
    return table if table is not None and table.size <= data.x.size else None


@jit
def pseudo_loss(
    model: Model, data: Observations, theta: PyTree, sampled: bool = False, rough: bool = False
) -> SiteBySite | Tabulated | Blocks:
    """The loss, ready to evaluate often; if `rough`, only good enough to start from."""

    def weights(model: Model, row: Observations) -> Array:
        return site_weights_of(model, row) * row.count

    def sites(model: Any, row: Observations) -> PyTree:
        return Sites.of(model, row.x), weights(model, row)

    if rough and data.observed is not None:
        data = _filled_if_patchy(model, data)
    if model.has_contexts(theta) and not sampled:
        found, each = jax.tree.map(_rows_in_line, data.map(sites, model))
        return Blocks(model, found, each, each.sum(dtype=float_dtype()))
    table = None if sampled else table_for(model, data, theta)
    if table is None:
        totals = data.map(lambda model, row: weights(model, row).sum(dtype=float_dtype()), model)
        return SiteBySite(model, data, totals.sum())
    stride = min(1 + data.x.size // ROUGH_SITES, 1 + model.shape[0] // 64) | 1 if rough else 1
    codes = data.map(lambda model, row: table.codes(row.x, row.mask)[::stride], model)
    plain = all(v is None for v in (data.mask, data.observed, data.site_weights, data.row_weights))
    added = np.int32(1) if plain else data.map(weights, model)[:, ::stride].ravel()
    return Tabulated(table, _tally(codes.ravel(), added, table.size))


def _filled_if_patchy(model: Model, data: Observations) -> Observations:
    """Where few conditionals are whole, noise at the unseen sites gives a safer start than they."""
    usable = data.map(lambda model, row: usable_sites(model, row).mean(), model).mean()
    is_patchy = usable < FEWEST_USABLE * data.seen().mean()
    noise = model.support.from_uniform(jax.random.uniform(jax.random.key(0), data.x.shape))
    x = jnp.where(is_patchy & ~data.observed, noise.astype(data.x.dtype), data.x)
    return dataclasses.replace(data, x=x, observed=data.observed | is_patchy)


def _rows_in_line(values: Array) -> Array:
    """(rows, …, sites) as (…, rows·sites)."""
    return jnp.moveaxis(values, 0, -2).reshape(*values.shape[1:-1], -1)


def _tally(codes: Array, weights: Array, size: int) -> Array:
    """The total weight of each code; in blocks, as millions of additions would stall a float32."""
    blocks = 1
    if weights.dtype == np.float32 and (blocks := -(-len(codes) // max(BLOCK, 4 * size))) > 1:
        block = jnp.arange(len(codes), dtype=jnp.int32) // max(BLOCK, 4 * size)
        codes = codes + size * block
    totals = add_at(jnp.zeros(blocks * size, weights.dtype), codes, weights)
    return totals.reshape(blocks, size).sum(0)
