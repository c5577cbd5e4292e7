"""Interaction screening, and the pseudo-likelihood a variable at a time."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array, PyTree, is_traced, jit, precision
from pljax.estimators.fit import Fit, Undefined, announced
from pljax.estimators.pairwise import design as designs
from pljax.estimators.pairwise.design import Assembly
from pljax.estimators.pairwise.means import regressed_nodes
from pljax.estimators.pairwise.regression import Task, as_fit, check_rule, joined, regress
from pljax.estimators.penalties import Elastic, as_elastic
from pljax.models.observations import Observations

SECOND_STAGE = Undefined('its nodes come from a second stage; use nodes="screening", or bootstrap')


def interaction_screening(
    model: Any,
    theta: PyTree,
    x: Any,
    *,
    row_weights: Any = None,
    observed: Any = None,
    log: bool = False,
) -> jax.Array:
    """The mean over rows and variables of exp(−ηᵢ·(φ(xᵢ) − its mean under the uniform law)).

    ηᵢ = aᵢ + Σⱼ Bᵢⱼ φ(xⱼ) is the natural parameter of the conditional, which is never normalised
    (Vuffray, Misra, Lokhov and Chertkov 2016; Shah, Shah and Wornell 2021). With `log`, each
    variable's mean is replaced by its logarithm. Rows with missing cells are left out.

    >>> import numpy, pljax
    >>> model = pljax.models.PairwiseContinuous(3, degree=2, domain=(0, 2))
    >>> float(pljax.estimators.interaction_screening(model, model.start(), numpy.ones((4, 3))))
    1.0
    """
    given = {"row_weights": row_weights, "observed": observed}
    model, data = designs.pairwise_data("interaction_screening", model, x, **given)
    return _evaluate(model, model.check(theta), data, designs.complete_weights(data), log)


@jit
def _evaluate(model: Any, theta: PyTree, data: Observations, weights: Array, log: bool) -> Array:
    nodes, edges = model.blocks(theta)
    values, masses = model.quadrature(designs.UNIFORM_ORDER)
    with jax.default_matmul_precision("highest"):
        features = model.present_features(data.x, nodes.dtype)
        natural = nodes + jnp.einsum("ijab,rjb->ria", edges, features)
        centred = features - jnp.asarray(masses @ model.expand(values), nodes.dtype)
    exponents = jnp.where(weights[:, None] > 0, -jnp.sum(natural * centred, 2), 0)
    peak = jax.lax.stop_gradient(exponents.max(0)) if log else 0
    means = jnp.sum(weights[:, None] * jnp.exp(exponents - peak), 0) / weights.sum()
    return jnp.where(data.valid, jnp.mean(peak + jnp.log(means) if log else means), jnp.nan)


def giso(
    model: Any,
    x: Any,
    *,
    row_weights: Any = None,
    observed: Any = None,
    penalty: Any = None,
    radius: Any = None,
    log: bool = False,
    rule: str | None = "mean",
    threshold: Any = None,
    refit: bool = False,
    nodes: str = "screening",
) -> Fit:
    """Minimise each variable's `interaction_screening` objective, with sandwich errors.

    On binary data this is RISE, or with `log` logRISE. Rows with missing cells are left out.
    `fit.details` holds the "nodewise" edges and each variable's "objective".

    Args:
        penalty: `l1`, `l2`, `group` or their sum, on the edges of each variable.
        radius: instead, a bound on the ℓ1 norm of the edges of each variable.
        rule: an edge is the "mean" of its two estimates; "and" drops it if either is zero. With
            None, θ holds each variable's own estimates in that variable's row.
        threshold: drop each edge whose entries are all at most this in size.
        refit: fit again on the edges that are left, with no penalty.
        nodes: "regression" finds the node parameters from the conditional means instead, which
            needs a sparse graph.
    """
    model, data = designs.pairwise_data(
        "giso", model, x, row_weights=row_weights, observed=observed
    )
    if nodes not in ("screening", "regression"):
        raise ValueError(f'nodes must be "screening" or "regression"; got {nodes!r}')
    if radius is not None and penalty is not None:
        raise ValueError("give a penalty or a radius, not both")
    _require_size("radius", radius)
    task = Task("log screening" if log else "screening", _on_edges(model, penalty), radius)
    if nodes == "regression":
        if threshold is None and not task.is_penalised:
            raise ValueError('nodes="regression" needs a sparse graph; give a threshold')
        if is_traced(data, task, threshold, jax.device_put(0)):
            raise TypeError('nodes="regression" bins the data on the host; call it outside jit')
    fit = _nodewise("giso", model, data, task, rule, threshold, refit)
    if nodes == "regression":
        with precision(True):
            theta = regressed_nodes(model, fit.theta, data.x, designs.complete_weights(data))
        fit = dataclasses.replace(fit, theta=theta, uncertainty=SECOND_STAGE)
    return announced(fit)


def nodewise_mple(
    model: Any,
    x: Any,
    *,
    row_weights: Any = None,
    observed: Any = None,
    penalty: Any = None,
    rule: str | None = "mean",
    threshold: Any = None,
    refit: bool = False,
) -> Fit:
    """Maximise each variable's conditional likelihood on its own; the keywords are as in `giso`.

    With `l1` on binary data this is RPLE, and with `l2` on a Potts model it is plmDCA.
    """
    given = {"row_weights": row_weights, "observed": observed}
    model, data = designs.pairwise_data("nodewise_mple", model, x, **given)
    task = Task(penalty=_on_edges(model, penalty))
    return announced(_nodewise("nodewise_mple", model, data, task, rule, threshold, refit))


def joint_mple(model: Any, data: Observations, penalty: Any) -> Fit | None:
    """`mple` of a pairwise model; None for what only the general solvers take."""
    if not model.is_pairwise or data.mask is not None or data.site_weights is not None:
        return None
    try:
        elastic = as_elastic(penalty, model.keys[1], strictly=True)
    except TypeError:
        return None
    if elastic is not None:  # the objective of `mple` is a mean over the variables
        p = model.num_variables
        elastic = Elastic(p * elastic.ridge, p * elastic.strength, False)
    task = Task(penalty=elastic, joint=True)
    found = regress(model, data.x, designs.complete_weights(data), task)
    return as_fit("mple", data, found, Assembly(model, found.design.scales, model.centre))


def _on_edges(model: Any, penalty: Any) -> Elastic | None:
    return as_elastic(penalty, model.keys[1], strictly=False)


def _require_size(name: str, value: Any) -> None:
    if value is not None and not is_traced(value) and (np.ndim(value) or not 0 <= value < np.inf):
        raise ValueError(f"{name} must be one finite number, not negative; got {value!r}")


def _nodewise(
    method: str, model: Any, data: Observations, task: Task, rule: Any, threshold: Any, refit: bool
) -> Fit:
    rule, weights = check_rule(rule), designs.complete_weights(data)
    _require_size("threshold", threshold)
    found = regress(model, data.x, weights, task)
    kept = joined(found.coefficients, rule)
    assembly = Assembly(model, found.design.scales, model.centre, kept, rule is not None)
    if threshold is not None:
        edges = assembly(found.coefficients)[model.keys[1]]
        kept = kept & (abs(edges).reshape(*kept.shape, -1).max(2) > threshold)
    if refit:
        found = regress(model, data.x, weights, Task(task.objective, kept=kept))
    scales = found.design.scales
    anchor = model.centre if threshold is None and rule != "and" else scales.means
    return as_fit(method, data, found, Assembly(model, scales, anchor, kept, rule is not None))
