"""Standard errors for the pseudo-likelihood, H⁻¹ V H⁻¹, that allow for dependent sites."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array, is_traced, jit
from pljax.estimators import flips
from pljax.estimators.blocks import Pairs, Sites
from pljax.estimators.coordinates import Coordinates
from pljax.estimators.fit import Fit
from pljax.estimators.pseudo import pseudo_loss, row_loss, site_weights_of, table_for, usable_sites
from pljax.estimators.replicates import replicates
from pljax.estimators.solving import covariance_from, inverse_hessian
from pljax.models import Model
from pljax.models.observations import Observations

SIMULATED_ROWS = 1000
ROWS_PER_PARAMETER = 20  # with fewer, the spread of the rows' scores is too rough an estimate


class Sandwich(eqx.Module):
    def __call__(self, fit: Fit) -> Array:
        return covariance_from(_sandwich, fit)


def _sandwich(model: Model, data: Observations, coordinates: Coordinates, vector: Array) -> Array:
    spread = None
    if model.graph is not None or data.rows >= ROWS_PER_PARAMETER * (1 + coordinates.size):
        spread = _spread(model, data, coordinates, vector)
    if spread is None or not (is_traced(spread) or _is_positive(np.asarray(spread))):
        count = -(-SIMULATED_ROWS // data.rows)
        draws = replicates(model, coordinates.theta(vector), data, jax.random.key(0), count)
        spread = _simulated_spread(model, data, coordinates, vector, draws)
    inverse = inverse_hessian(pseudo_loss, model, data, coordinates, vector)
    return inverse @ spread @ inverse


def _is_positive(spread: np.ndarray) -> bool:
    """Whether no variance is negative beyond rounding. NaN passes: simulation would not cure it."""
    unit = np.sqrt(np.abs(np.diagonal(spread)))
    if not np.all(unit > 0) or not np.isfinite(spread).all():
        return True
    return np.linalg.eigvalsh(spread / unit / unit[:, None])[0] > -1e-4


@jit
def _spread(
    model: Model, data: Observations, coordinates: Coordinates, vector: Array, by_row: bool = False
) -> Array:
    """V. The scores of two sites are uncorrelated unless each is in the other's conditional."""
    table = table_for(model, data, coordinates.theta(vector))

    def whole_row(model: Model, row: Observations) -> Array:
        score = jax.grad(lambda v: row_loss(model, row, coordinates.theta(v)).sum())(vector)
        return jnp.outer(score, score)

    def site_by_site(model: Model, row: Observations) -> Array:
        def losses(vector: Array) -> Array:
            theta = coordinates.theta(vector)
            return -table.log_conditionals(theta).ravel() if table else row_loss(model, row, theta)

        def score(direction: Array) -> Array:
            along = jax.jvp(losses, (vector,), (direction,))[1].astype(jnp.float32)
            if table is None:
                return along
            return along[table.codes(row.x, row.mask)] * site_weights_of(model, row).astype(
                along.dtype
            )

        def with_neighbours(score: Array) -> Array:
            graph, total = model.graph, score
            for k, end in graph.sides:
                other = jnp.where(
                    graph.present(k, row.mask, end), graph.ends(score, k, end)[1 - end], 0
                )
                total += graph.to_sites(other, k, end) / graph.multiplicity(k)
            return scores.reshape(len(scores), -1) @ total.ravel()

        scores = jax.lax.map(score, jnp.eye(len(vector), dtype=vector.dtype))
        return jax.lax.map(with_neighbours, scores).astype(vector.dtype)

    def by_flips(model: Model, row: Observations) -> Array:
        sites, pairs = Sites.of(model, row.x), Pairs.of(model)
        scene = flips.Scene(coordinates, vector, *jax.tree.map(jnp.asarray, (sites, pairs)))
        return flips.plain_spread(scene, usable_sites(model, row))

    # Weights may depend on the neighbours' labels, which a flip would have to follow.
    can_flip = data.site_weights is None and model.has_contexts(coordinates.theta(vector))
    method = by_flips if can_flip else site_by_site
    spreads = data.map(whole_row if by_row or model.graph is None else method, model)
    if data.row_weights is not None:
        spreads *= data.row_weights[:, None, None]
    return (spreads.sum(0) + spreads.sum(0).T) / 2


@jit
def _simulated_spread(
    model: Model, data: Observations, coordinates: Coordinates, vector: Array, draws: Array
) -> Array:
    def one(x: Array) -> Array:
        return _spread(model, eqx.tree_at(lambda d: d.x, data, x), coordinates, vector, True)

    return jax.lax.map(one, draws).mean(0)
