"""EE and CD on a network: steering to a start, the shared loop, and the verdict."""

import contextlib
from typing import Any

import jax
import numpy as np

from pljax._loop import Progress
from pljax._tracing import PyTree
from pljax.estimators.approximation import TRUST, Outcome, approximate
from pljax.estimators.ergm.equations import LARGE, NetworkContrast, NetworkLikelihood
from pljax.estimators.ergm.fixed_density import fit_given_ties
from pljax.estimators.ergm.setting import Setting
from pljax.estimators.ergm.steering import steer
from pljax.estimators.fit import Fit
from pljax.estimators.likelihood import log_likelihood
from pljax.estimators.outcomes import confronted
from pljax.estimators.request import Request
from pljax.estimators.status import Status
from pljax.models.ergm.model import ERGM
from pljax.samplers.ergm.chains import Chain, Runaway
from pljax.samplers.ergm.proposals import Proposer

# Budgets: a number of proposals, and the range of sweeps that it is held to.
STEERING = 2**25, 100, 2000
HOLDING = 2**26, 240, 100_000
RETREATS = 0.8, 0.6, 0.4  # the longest steps, in standard errors, after each runaway
SMALL = 1000  # ties, up to which a θ that holds the chains may be far from the estimate


def equilibrium(request: Request, model: ERGM, x: Any, start: PyTree, kernel: str) -> Fit:
    own = Proposer(model, kernel)
    if own.holds_density and ("edges" not in model.names or len(model.names) < 2):
        raise ValueError('kernel="ifd" needs the term edges, and at least one other')
    with Progress(request.method, "proposals") as progress:
        setting = Setting(request, model, x, start, progress)
        if setting.early is not None:
            return setting.early
        outcome = _by_default(setting, own if kernel == "auto" else Proposer(model, "auto"))
        if kernel != "auto" and outcome.status == Status.CONVERGED:
            outcome = confronted(_by_own(setting, own, outcome), outcome, setting.tolerance)
        return setting.fit(outcome)


def contrastive(
    request: Request, model: ERGM, x: Any, start: PyTree, kernel: str, sweeps: int
) -> Fit:
    proposer = Proposer(model, kernel)
    if proposer.holds_density:
        raise ValueError('cd needs the number of ties to change, so it cannot use kernel="ifd"')
    with Progress(request.method, "proposals") as progress:
        setting = Setting(request, model, x, start, progress)
        if setting.early is not None:
            return setting.early
        frame, budget = setting.frame, max(1, setting.budget(*HOLDING) // sweeps)
        origin = setting.chains_at(proposer, setting.ties, setting.ties)
        for vector in (setting.start, setting.safe):
            equation = NetworkContrast(
                origin, frame, setting.sweep, sweeps, setting.random, progress
            )
            outcome = approximate(equation, vector, frame.metric, setting.tolerance, budget)
            if outcome.status != Status.NOT_FINITE:
                break
        outcome = outcome._replace(t_ratio=equation.t_ratio)
        if equation.ran_away or _is_hopeless(setting, outcome.vector):
            outcome = _failed(
                Status.DEGENERATE, outcome.vector, outcome.thetas, outcome.differences
            )
        return setting.fit(outcome, sweeps)


def _by_default(setting: Setting, proposer: Proposer) -> Outcome:
    frame, ties, budget = setting.frame, setting.ties, setting.budget(*STEERING)
    steered, moving = None, []
    for start in (setting.start, setting.safe):
        # A second start guards against drift too slow to see, which a large network would show.
        other = ties
        if setting.sweep <= LARGE:
            other = proposer.scatter(setting.base.coefficients, len(ties), setting.random)
        moving = setting.chains_at(proposer, ties, other)
        with contextlib.suppress(Runaway):
            steered = steer(moving, frame, start, setting.sweep, budget, setting.progress)
            break
    if steered is None:
        return _failed(Status.DEGENERATE, setting.start)
    history = steered.vector, steered.thetas, steered.gaps
    is_sure = len(ties) > SMALL and steered.disagreement is None
    if _is_hopeless(setting, steered.vector, margin=1 if is_sure else 20):
        return _failed(Status.DEGENERATE, *history)
    if len(ties) > SMALL and steered.disagreement is not None:
        return _failed(Status.NOT_MIXING, *history)._replace(suspect=steered.disagreement)

    # A chain that runs away starts again at the data, further back and with shorter steps.
    outcome = _held(setting, moving, steered.vector, frame.metric)
    for longest in RETREATS[: len(RETREATS) if len(ties) <= SMALL else 0]:
        if outcome.status != Status.NOT_FINITE:
            break
        vector = outcome.vector
        while _is_hopeless(setting, vector := setting.safe + 0.8 * (vector - setting.safe)):
            if np.allclose(vector, setting.safe):
                break
        metric = np.eye(frame.size) * (TRUST / longest) ** 2
        outcome = _held(setting, setting.chains_at(proposer, ties, ties), vector, metric)
    if outcome.status == Status.NOT_FINITE:
        return _failed(Status.DEGENERATE, *history)
    if _is_outweighed(setting, outcome.vector):
        outcome = outcome._replace(status=Status.DEGENERATE)
    return outcome._replace(
        thetas=np.concatenate([steered.thetas, outcome.thetas]),
        differences=np.concatenate([steered.gaps, outcome.differences]),
        burn_in=len(steered.thetas) + outcome.burn_in,
    )


def _held(setting: Setting, moving: list[Chain], start: np.ndarray, metric: np.ndarray) -> Outcome:
    """The shared loop, whose last run is at one θ. `NOT_FINITE` means that a chain ran away."""
    plan = setting.frame, setting.sweep, len(setting.ties), setting.progress
    equation = NetworkLikelihood(moving, *plan)
    outcome = approximate(equation, start, metric, setting.tolerance, setting.budget(*HOLDING))
    return outcome._replace(t_ratio=equation.t_ratio)


def _by_own(setting: Setting, proposer: Proposer, reference: Outcome) -> Outcome:
    moving = setting.chains_at(proposer, setting.ties, setting.ties)
    if proposer.holds_density:
        plan = setting.frame, setting.sweep, len(setting.ties), setting.progress
        limits = setting.tolerance, setting.budget(*HOLDING)
        outcome = fit_given_ties(NetworkLikelihood(moving, *plan), reference, *limits)
    else:
        outcome = _held(setting, moving, reference.vector, setting.frame.metric)
    is_lost = outcome.status == Status.NOT_FINITE
    return outcome._replace(status=Status.DEGENERATE) if is_lost else outcome


def _is_hopeless(setting: Setting, vector: np.ndarray, margin: float = 1) -> bool:
    """Whether a far phase proves this θ worse than leaving the dyads independent."""
    ceiling = setting.phases.ceiling(setting.frame.coefficients(vector))
    return ceiling < margin * setting.base.log_likelihood


def _is_outweighed(setting: Setting, vector: np.ndarray) -> bool:
    """Whether a far phase has more weight than the one that the chains stayed in."""
    model, coefficients = setting.model, setting.frame.coefficients(vector)
    if _is_hopeless(setting, vector):
        return True
    # The log-likelihood is simulated only if it may be above the ceiling.
    ceiling = setting.phases.ceiling(coefficients, only_dense=True)
    if ceiling > setting.base.log_likelihood / 2:
        return False
    theta = dict(zip(model.names, coefficients[model.free], strict=True))
    key = jax.random.key(setting.random.integers(2**31))
    try:
        near = log_likelihood(model, theta, model.with_ties(setting.ties), key=key, effort=0.1)
    except ValueError:  # a chain found that phase on the way
        return True
    return ceiling < near.value - 2 * near.error


def _failed(status: Status, vector: np.ndarray, *history: np.ndarray) -> Outcome:
    thetas, gaps = history or (vector[None], np.nan * vector[None])
    unknown = np.full((len(vector),) * 2, np.nan)
    blank = unknown[0]
    return Outcome(vector, status, blank, unknown, unknown, blank, thetas, gaps, len(gaps) // 2)
