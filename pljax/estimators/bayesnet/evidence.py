"""The log-likelihood of the cells that were seen."""

import math
from typing import Any

import numpy as np

from pljax._tracing import Array, PyTree, is_traced
from pljax.models.bayesnet.network import BayesianNetwork
from pljax.models.observations import Observations
from pljax.samplers.bayesnet import elimination, prediction
from pljax.samplers.bayesnet.chain import Chain, generator, posteriors
from pljax.samplers.bayesnet.posterior import IMPOSSIBLE, factor

DRAWS = 64  # for each row that is not exact
UNIFORM_SHARE = 0.02  # of the proposal, which keeps the weights bounded


def with_holes(data: Observations) -> np.ndarray:
    """The rows with NaN where nothing was seen, each as often as it counts."""
    if is_traced(data):
        raise ValueError("this runs on the host; under jit or grad, use model.log_density")
    if data.mask is not None:
        raise ValueError("a Bayesian network takes no mask; mark its holes with NaN or observed=")
    if np.any(data.count != np.rint(data.count)):
        raise ValueError("the row_weights of a Bayesian network must be whole numbers")
    x = np.where(data.observed, np.asarray(data.x, float), np.nan)
    return np.repeat(x, np.asarray(data.count, int), axis=0)


def log_evidence(
    model: Any, theta: PyTree, data: Observations, key: Array, effort: float
) -> tuple[float, float, int, int]:
    """The fields of a `LogLikelihood`, whose error is 0 where all holes are summed over."""
    x, theta, rng = with_holes(data), model.on_host(theta), generator(key)
    chain = Chain(model, theta, x, rng)
    free, crowded = prediction.exactly(chain, effort)
    logs, variance = _by_row(model, theta, chain.x, free, chain.active), 0.0
    if len(crowded) and (plan := elimination.plan(model, len(crowded), effort)):
        logs[crowded] = plan.log_evidence(theta, x[crowded])
    elif len(crowded):
        logs[crowded], variance = _sampled(model, theta, x[crowded], rng, effort)
    total = float(logs.sum()) if logs.min() > IMPOSSIBLE / 2 else -math.inf
    return total, math.sqrt(variance), model.num_parameters, len(x)


def _by_row(model: BayesianNetwork, theta: PyTree, x: Array, free: Array, active: Array) -> Array:
    """The log density of the active cells, with the free ones summed out."""
    logs = np.zeros(len(x))
    for node, family in enumerate(model.families):
        rows = np.flatnonzero(active[:, node] & ~free[:, family].any(1))
        values = [x[:, i][rows] for i in family]
        logs[rows] += factor(model, node, theta[model.nodes[node]], values)[0]
    for rows, posterior in posteriors(model, theta, x, free, active):
        np.add.at(logs[rows], posterior.groups.rows[posterior.groups.first], posterior.log_totals)
    return logs


def _sampled(
    model: BayesianNetwork, theta: PyTree, x: Array, rng: Any, effort: float
) -> tuple[np.ndarray, float]:
    """Importance sampling of the held holes, each from its own marginal."""
    chain, draws = Chain(model, theta, x, rng), max(2, math.ceil(effort * DRAWS))
    free = chain.choose(prediction.SWEEP_WORK)
    held = chain.held(free)
    marginals = prediction.sampled_marginals(
        model, theta, x, held.any(0), rng, effort / 2, chain.x, forced=False
    )
    logs = np.zeros((draws, len(x)))
    for own in logs:
        for node, probabilities in marginals.items():
            rows = np.flatnonzero(held[:, node])
            proposal = probabilities[rows] + UNIFORM_SHARE / probabilities.shape[1]
            proposal /= proposal.sum(1, keepdims=True)
            levels = (rng.random((len(rows), 1)) >= proposal.cumsum(1)[:, :-1]).sum(1)
            chain.x[rows, node] = levels
            own[rows] -= np.log(proposal[np.arange(len(rows)), levels])
        own += _by_row(model, theta, chain.x, free, chain.active)
    weights = np.exp(logs - logs.max(0))
    variances = weights.var(0, ddof=1) / weights.mean(0) ** 2 / draws
    # The log of a mean is too low by half its relative variance.
    return logs.max(0) + np.log(weights.mean(0)) + variances / 2, float(variances.sum())
