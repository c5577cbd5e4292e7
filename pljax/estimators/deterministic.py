"""The fits that need no sampling. They run under `jit`, `vmap` and `grad`."""

import dataclasses
import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array, PyTree, jit, stop_gradient
from pljax.estimators.bayesnet.learning import directed_mle
from pljax.estimators.enumeration import exact_loss, is_enumerable
from pljax.estimators.ergm.logistic import logistic_fit
from pljax.estimators.fit import Fit, announced
from pljax.estimators.pairwise.likelihood import exact_mle
from pljax.estimators.pairwise.screening import joint_mple
from pljax.estimators.pseudo import pseudo_loss, require_usable
from pljax.estimators.sandwich import Sandwich
from pljax.estimators.solving import Options, covariance_from, inverse_hessian, solve
from pljax.estimators.status import Status
from pljax.estimators.stochastic import ee
from pljax.models import Model
from pljax.models.ergm.model import is_network, refuse
from pljax.models.observations import Observations, observe

QUADRATURE_TOLERANCE = 1e-4


def mple(
    model: Model,
    x: Any,
    *,
    site_weights: Any = None,
    row_weights: Any = None,
    mask: Any = None,
    observed: Any = None,
    inputs: PyTree = None,
    start: PyTree = None,
    penalty: Any = None,
    optimizer: Any = None,
    batch_size: int | None = None,
    max_steps: int | None = None,
    tolerance: float | None = None,
    key: Array = None,
) -> Fit:
    """The maximum pseudo-likelihood estimate, with standard errors that allow for dependence.

    The first five keywords are those of `pseudo_likelihood`.

    Args:
        start: the θ to start from, which also sets its shapes; by default the model's.
        penalty: `l1`, `l2`, `group`, any function of θ, or a sum, added to the mean objective.
        optimizer: any optax optimiser. By default Newton's method, L-BFGS for a network, or
            proximal descent where the penalty has kinks.
        batch_size: rows in a minibatch; needs `optimizer` and `key`.
        max_steps: when to give up.
        tolerance: the size of gradient at which a first-order solver stops.

    >>> import jax, pljax
    >>> model = pljax.models.IsingLattice((200, 200))
    >>> x = pljax.samplers.sample(model, {"coupling": 0.3}, key=jax.random.key(0))
    >>> fit = pljax.estimators.mple(model, x)
    >>> bool(abs(fit.theta["coupling"] - 0.3) < 4 * fit.se["coupling"])
    True
    """
    options = Options(start, penalty, optimizer, batch_size, max_steps, tolerance, key)
    if is_network(model):
        refuse(mask=mask, observed=observed, inputs=inputs, batch_size=batch_size)
        refuse(site_weights=site_weights, row_weights=row_weights)
        return announced(logistic_fit("mple", model, x, options))
    data = observe(
        model,
        x,
        mask=mask,
        observed=observed,
        inputs=inputs,
        site_weights=site_weights,
        row_weights=row_weights,
    )
    model, is_plain = model.adapted(x), not jax.tree.leaves(options._replace(penalty=None))
    fit = joint_mple(model, data, penalty) if is_plain else None
    return announced(pseudo_fit("mple", model, data, options) if fit is None else fit)


def pseudo_fit(method: str, model: Model, data: Observations, options: Options) -> Fit:
    require_usable(model, data)
    fit = solve(method, pseudo_loss, Sandwich(), model, data, options)
    if model.support.continuous:
        fit = dataclasses.replace(fit, status=_checked_quadrature(stop_gradient(fit)))
    return fit


@jit
def _checked_quadrature(fit: Fit) -> Array:
    support: Any = fit.model.support
    finer = fit.model.replace(support=dataclasses.replace(support, order=2 * support.order))
    first, second = (pseudo_loss(m, fit.data, fit.theta)(fit.theta) for m in (fit.model, finer))
    coarse = (fit.status == Status.CONVERGED) & (jnp.abs(first - second) > QUADRATURE_TOLERANCE)
    return jnp.where(coarse, np.int32(Status.COARSE_QUADRATURE), fit.status)


def mle(
    model: Model,
    x: Any,
    *,
    key: Array = None,
    row_weights: Any = None,
    mask: Any = None,
    observed: Any = None,
    inputs: PyTree = None,
    start: PyTree = None,
    penalty: Any = None,
    optimizer: Any = None,
) -> Fit:
    """The maximum-likelihood estimate: exact for up to 2²⁰ states, and otherwise by `ee`.

    An ERGM whose dyads are independent is exact too. Only `ee` needs the key. The likelihood sums
    over sites that exist but are not `observed`; the other keywords are those of `mple`.
    """
    given = {"mask": mask, "observed": observed, "inputs": inputs, "row_weights": row_weights}
    options = Options(start, penalty, optimizer)
    if is_network(model):
        refuse(**given)
        if model.independent.all():
            return announced(logistic_fit("mle", model, x, options))
    else:
        data, model = observe(model, x, **given), model.adapted(x)
        if model.is_directed:
            return directed_mle(model, data, key, start=start, penalty=penalty, optimizer=optimizer)
        if is_enumerable(model, data):
            fit = None if jax.tree.leaves(options) or penalty else exact_mle(model, data)
            if fit is None:
                fit = solve("mle", exact_loss, InverseInformation(), model, data, options)
            return announced(fit)
    if key is None:
        raise ValueError("this model has too many states to enumerate, so mle needs a key")
    return ee(model, x, key=key, start=start, penalty=penalty, optimizer=optimizer, **given)


class InverseInformation(eqx.Module):
    def __call__(self, fit: Fit) -> Array:
        return covariance_from(functools.partial(inverse_hessian, exact_loss), fit)
