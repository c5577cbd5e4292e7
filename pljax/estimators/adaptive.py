"""Pseudo-likelihood with weights that come from a pilot fit."""

import dataclasses
from typing import Any

import jax
import numpy as np

from pljax._tracing import Array, PyTree, jit, stop_gradient
from pljax.estimators.coordinates import Coordinates
from pljax.estimators.deterministic import pseudo_fit
from pljax.estimators.fit import Fit, announced
from pljax.estimators.pseudo import site_information
from pljax.estimators.solving import Options
from pljax.estimators.weighting import optimal_fit
from pljax.models import Model
from pljax.models.centrality import FEATURES
from pljax.models.observations import Observations, observe
from pljax.models.support import log_softmax

SCHEMES = ("optimal", "fisher", *FEATURES)


def adaptive_pl(
    model: Model,
    x: Any,
    *,
    scheme: str = "optimal",
    features: Any = ("degree",),
    blocks: bool = True,
    site_weights: Any = None,
    row_weights: Any = None,
    mask: Any = None,
    observed: Any = None,
    inputs: PyTree = None,
    start: PyTree = None,
) -> Fit:
    """Maximises Σ wᵢ·log p(xᵢ | rest), with weights that are held fixed while θ moves.

    Args:
        scheme: "optimal" takes the weights with the least estimated sandwich variance. "fisher"
            takes each conditional's Fisher information, and "degree", "clustering" and
            "betweenness" divide that by a feature of the node. These four are often worse
            than `mple`.
        features: those on which optimal weights may depend: any of the last three names, or
            arrays with a number for each node.
        blocks: whether the optimal scheme also uses the joint conditional of each edge's ends,
            which is where most of its gain comes from.
        site_weights: your own weights, in place of a scheme. wᵢ must not depend on xᵢ.

    The other keywords are those of `mple`. `fit.details` holds the "site_weights" and, with
    blocks, the "pair_weight".

    >>> import jax, pljax
    >>> model = pljax.models.IsingGraph([(i, i // 3) for i in range(1, 400)])
    >>> x = pljax.samplers.sample(model, {"coupling": 0.5}, key=jax.random.key(0))
    >>> fit = pljax.estimators.adaptive_pl(model, x)
    >>> fit.converged and bool(abs(fit.theta["coupling"] - 0.5) < 4 * fit.se["coupling"])
    True
    """
    if scheme not in SCHEMES:
        raise ValueError(f"scheme must be one of {SCHEMES}; got {scheme!r}")
    if site_weights is not None and scheme != "optimal":
        raise ValueError("give either a scheme or site_weights, not both")
    given = {"mask": mask, "observed": observed, "inputs": inputs, "row_weights": row_weights}
    data = observe(model, x, site_weights=stop_gradient(site_weights), **given)
    if site_weights is None and scheme == "optimal":
        return announced(optimal_fit(model, data, start, features, blocks))
    if site_weights is None:
        divisors = _divisors(model, scheme)
        pilot = pseudo_fit("adaptive_pl", model, data, Options(start))
        if pilot.converged is False:
            return announced(pilot)
        fixed_model, fixed_data, start = stop_gradient((model, data, pilot.theta))
        weights = _fisher_weights(fixed_model, fixed_data, start, divisors)
        data = dataclasses.replace(data, site_weights=weights)
    fit = pseudo_fit("adaptive_pl", model, data, Options(start))
    weights = data.site_weights[0] if len(data.site_weights) == 1 else data.site_weights
    return announced(dataclasses.replace(fit, details={"site_weights": weights}))


def _divisors(model: Model, scheme: str) -> Array:
    if model.support.continuous:
        raise ValueError("these schemes need discrete sites; pass site_weights of your own")
    if scheme == "fisher":
        return np.ones(())
    if model.graph is None:
        raise ValueError(f"the scheme {scheme!r} needs a model with a lattice or edges")
    values = FEATURES[scheme](model.num_sites, *model.graph.all_ends()).reshape(model.shape)
    # Many nodes have no triangle, and lie on no shortest path.
    return np.maximum(values, 1) if scheme == "degree" else 1 + values / (values.mean() or 1)


@jit
def _fisher_weights(model: Model, data: Observations, theta: PyTree, divisors: Array) -> Array:
    """The trace of each conditional's information, a mean over xᵢ, which therefore drops out."""
    coordinates = Coordinates(model, theta)
    vector = coordinates.vector(theta)

    def of_row(model: Model, row: Observations) -> Array:
        def log_chances(vector: Array) -> Array:
            resolved, theta = model.resolve(coordinates.theta(vector))
            each = jax.vmap(lambda value: resolved.conditional(theta, row.x, value))
            return log_softmax(each(model.support.points))

        return site_information(log_chances, vector).sum(0)

    return data.map(of_row, model) / divisors
