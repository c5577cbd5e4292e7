"""The maximum pseudo-likelihood estimate of an ERGM, with errors that allow for dependence."""

import dataclasses
from typing import Any

import equinox as eqx
import numpy as np

from pljax._loop import Progress
from pljax._scalar import in_threads
from pljax._tracing import Array, is_traced, to_host
from pljax._warnings import warn
from pljax.estimators.ergm.assembly import Assembly
from pljax.estimators.ergm.degeneracy import run_near
from pljax.estimators.ergm.design import EXACT, DyadLoss, as_data, design_of, of_chain
from pljax.estimators.ergm.regression import at_extremes, independent_fit, regress
from pljax.estimators.fit import Fit
from pljax.estimators.solving import Options, solve
from pljax.estimators.status import Status
from pljax.models.ergm import counting
from pljax.models.ergm.model import ERGM
from pljax.samplers.ergm import chains
from pljax.samplers.ergm.proposals import Proposer

DRAWS = 24, 500  # from each of two chains, for the sandwich
PROPOSALS = 2**24  # that those draws may take
SWEEPS_APART = 2


def concrete(method: str, model: ERGM, x: Any) -> tuple[ERGM, np.ndarray]:
    """The model and the ties, on the host."""
    ties = model.ties_of(x)
    if is_traced(model, ties):
        raise TypeError(
            f"{method} of an ERGM runs on the host, so the network cannot be traced; use "
            "pseudo_likelihood under jit, vmap or grad"
        )
    if not model.names:
        raise ValueError("every term is an offset, so there is nothing to fit")
    return to_host(model), np.asarray(ties)


def logistic_fit(method: str, model: ERGM, x: Any, options: Options) -> Fit:
    model, ties = concrete(method, model, x)
    near = None if model.num_dyads <= EXACT else independent_fit(model, ties).coefficients
    design = design_of(model, ties, near=near)
    if options.penalty is not None or options.optimizer is not None:
        loss, data = DyadLoss(model, design), as_data(ties)
        fit = solve(method, lambda *_: loss, lambda _: None, model, data, options)
        if options.penalty is not None or not fit.converged:
            return fit if options.penalty else dataclasses.replace(fit, uncertainty=_unknown(model))

    found = regress(model, design, at_extremes(model, counting.totals(model, ties)))
    parts, fitted = Assembly(model, found.fitted), found.fitted
    bread = np.linalg.inv(found.root)
    bread = bread @ bread.T * (np.nan if found.status == Status.SEPARATED else 1)
    error = bread @ design.score(found.coefficients)[1][np.ix_(fitted, fitted)] @ bread
    uncertainty = parts.matrix(bread + error)
    if not model.independent.all() and found.status == Status.CONVERGED and fitted.any():
        uncertainty = SimulatedSandwich(fitted, bread, error)
    return parts.fit(
        method,
        ties,
        found.coefficients,
        found.status,
        found.culprit,
        uncertainty,
        mc_error=None if design.is_exact else parts.named(np.sqrt(np.diagonal(error))),
        details={"logistic_se": parts.named(np.sqrt(np.diagonal(bread)))},
    )


def _unknown(model: ERGM) -> np.ndarray:
    return np.full((len(model.names),) * 2, np.nan)


class SimulatedSandwich(eqx.Module):
    """J⁻¹ V J⁻¹, where V is the covariance of the score over networks drawn from the fit.

    After Schmid and Hunter (2023). The draws have a fixed seed.
    """

    fitted: Array
    bread: Array
    error: Array  # from the sampling of dyads

    def __call__(self, fit: Fit) -> Array:
        model: Any = fit.model
        fitted, ties = np.asarray(self.fitted), np.asarray(fit.data.x[0])
        try:
            meat = _score_covariance(to_host(model), model.coefficients(fit.theta), ties)
        except chains.Runaway:
            warn(
                "the model is degenerate at the pseudo-likelihood estimate, so its standard errors "
                "cannot be simulated; details['logistic_se'] has those that ignore dependence"
            )
            return _unknown(model)
        covariance = self.bread @ meat[np.ix_(fitted, fitted)] @ self.bread + self.error
        return Assembly(model, fitted).matrix(covariance)


def _score_covariance(model: ERGM, coefficients: np.ndarray, ties: np.ndarray) -> np.ndarray:
    random, proposer = np.random.default_rng(0), Proposer(model, "auto")
    moving = chains.start(proposer, [ties] * 2, random, chains.ceiling_near(len(ties)))
    spacing = SWEEPS_APART * chains.sweep_length(model, len(ties))
    draws, picks = int(np.clip(PROPOSALS // spacing, *DRAWS)), max(2 * len(ties), 2**13)

    def score(pair: tuple[chains.Chain, int]) -> tuple[np.ndarray, np.ndarray]:
        pieces = [piece.score(coefficients) for piece in of_chain(pair[0], picks, pair[1])]
        return np.sum([p[0] for p in pieces], 0), np.sum([p[1] for p in pieces], 0)

    with Progress("standard errors", "proposals") as progress:
        plan, found = (spacing, len(ties), progress), []
        run_near(moving, coefficients, 1 + draws // 8, *plan)
        for _ in range(draws):
            chains.run(moving, coefficients, 1, spacing, progress)
            found += in_threads(score, zip(moving, chains.seeds(random, 2), strict=True))
        run_near(moving, coefficients, 1 + draws // 16, *plan)  # for its check
    scores, noises = map(np.array, zip(*found, strict=True))
    return scores.T @ scores / len(scores) - noises.mean(0)
