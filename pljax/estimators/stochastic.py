"""The fits that sample: Equilibrium Expectation and contrastive divergence."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np

from pljax._loop import Progress
from pljax._tracing import Array, PyTree, as_floats, jit, map_floats, to_host
from pljax.estimators import published, surrogates
from pljax.estimators.approximation import Equation, approximate
from pljax.estimators.ascent import ascend
from pljax.estimators.chains import Chains
from pljax.estimators.contrastive import SiteContrast
from pljax.estimators.coordinates import Coordinates
from pljax.estimators.equilibrium import LikelihoodEquation
from pljax.estimators.ergm import fitting as networks
from pljax.estimators.fit import PENALISED, UNFINISHED, WEIGHTS, Fit, announced
from pljax.estimators.outcomes import as_fit, confronted
from pljax.estimators.penalties import as_penalty
from pljax.estimators.problem import Problem
from pljax.estimators.pseudo import pseudo_loss
from pljax.estimators.request import TOLERANCE, Request
from pljax.estimators.solving import in_order, starting_point
from pljax.estimators.status import Status
from pljax.models import Model
from pljax.models.ergm.model import is_network, refuse
from pljax.models.observations import Observations, observe
from pljax.samplers.choice import check_name
from pljax.samplers.drawing import require_count

PILOT_STEPS = 6  # towards the pseudo-likelihood estimate, which need not exist
PUBLISHED_SWEEPS = 64_000
CD_STEPS = 20_000


def ee(
    model: Model,
    x: Any,
    *,
    key: Array,
    row_weights: Any = None,
    mask: Any = None,
    observed: Any = None,
    inputs: PyTree = None,
    start: PyTree = None,
    tolerance: float | None = None,
    max_sweeps: int | None = None,
    rule: str = "newton",
    kernel: str = "auto",
    init: Any = None,
    penalty: Any = None,
    optimizer: Any = None,
) -> Fit:
    """The maximum-likelihood estimate by Equilibrium Expectation (Byshkin et al. 2018).

    Chains that are never reset run while θ is nudged until their statistics match the data's.
    The likelihood sums over sites that exist but are not `observed`.

    Args:
        start: the θ to start from; by default a rough pseudo-likelihood estimate.
        tolerance: the Monte Carlo error to reach, in standard errors; by default 0.1, or
            0.3 for a network with over half a million ties.
        max_sweeps: when to give up.
        rule: "newton", or one of the published rules, "2018" and "2019".
        kernel: as in `samplers.sample`.
        init: a state to start the chains at, such as `x`.
        penalty, optimizer: as in `mple`. With either, or for a neural network, an optax
            optimiser follows the gradient, and there are no standard errors.

    A run with its own rule, kernel or init counts as converged only if a default run agrees.

    >>> import jax, pljax
    >>> model, key = pljax.models.IsingLattice((200, 200)), jax.random.key(0)
    >>> x = pljax.samplers.sample(model, {"coupling": 0.3}, key=key)
    >>> fit = pljax.estimators.ee(model, x, key=key)
    >>> fit.converged and bool(abs(fit.theta["coupling"] - 0.3) < 4 * fit.se["coupling"])
    True
    """
    request, rule = Request.checked("ee", key, tolerance, max_sweeps), str(rule)
    if is_network(model):
        refuse(mask=mask, observed=observed, inputs=inputs, row_weights=row_weights, init=init)
        refuse(penalty=penalty, optimizer=optimizer, rule=None if rule == "newton" else rule)
        return announced(networks.equilibrium(request, model, x, start, kernel))
    data = observe(model, x, mask=mask, observed=observed, inputs=inputs, row_weights=row_weights)
    if rule not in ("newton", *published.RULES):
        raise ValueError(f"rule must be one of {('newton', *published.RULES)}; got {rule!r}")
    check_name(model, kernel)
    job = _Job(request, model, data, start, penalty, optimizer)
    if rule != "newton" and (job.by_gradient or data.observed is not None or not model.is_linear):
        raise ValueError("the published rules need a built-in model, complete data and no penalty")
    if init is not None:
        init = observe(model, init, mask=mask, name="init").x
        init = init[:1] if data.share_a_model else np.broadcast_to(init, data.x.shape)
    return announced(job.equilibrium(rule, kernel, init))


def cd(
    model: Model,
    x: Any,
    *,
    key: Array,
    sweeps: int = 1,
    persistent: bool = False,
    mask: Any = None,
    inputs: PyTree = None,
    start: PyTree = None,
    tolerance: float | None = None,
    max_sweeps: int | None = None,
    kernel: str | None = None,
    penalty: Any = None,
    optimizer: Any = None,
) -> Fit:
    """The θ at which `sweeps` Gibbs sweeps from the data leave its statistics unchanged (CD-k).

    Like `mple` it is consistent if the model is right, and sees only short-range structure if it
    is not. With `persistent` the chains are never reset, so the estimate is the maximum-likelihood
    one whatever `sweeps` is, and is found as by `ee`.
    The other keywords are those of `ee`.
    """
    require_count("sweeps", sweeps)
    request = Request.checked("cd", key, tolerance, max_sweeps)
    if is_network(model):
        refuse(mask=mask, inputs=inputs, penalty=penalty, optimizer=optimizer)
        plan = request, model, x, start, kernel or "auto"
        return announced(
            networks.equilibrium(*plan) if persistent else networks.contrastive(*plan, int(sweeps))
        )
    data = observe(model, x, mask=mask, inputs=inputs)
    kernel = kernel or ("auto" if persistent else "gibbs")
    check_name(model, kernel)
    job = _Job(request, model, data, start, penalty, optimizer)
    if persistent:
        return announced(job.equilibrium("newton", kernel, None))
    with Progress("cd") as progress:
        plan = job.coordinates, job.theta, data, job.stream.fork(3), progress, kernel, int(sweeps)
        budget = CD_STEPS if max_sweeps is None else max(1, max_sweeps // sweeps)
        return announced(job.run(SiteContrast(*plan), budget))


@functools.cache
def _adam() -> Any:
    import optax

    return optax.adam(0.01)


class _Job:
    """The start, the chains and the loop of one call of a stochastic estimator."""

    def __init__(
        self,
        request: Request,
        model: Model,
        data: Observations,
        start: PyTree,
        penalty: Any,
        optimizer: Any,
    ) -> None:
        theta, probe = starting_point(model, data, start)
        request.require_eager(model, data, theta, probe)
        self.model, self.data = model, data
        self.method, self.stream, tolerance, self.max_sweeps = request
        self.tolerance = tolerance or TOLERANCE
        self.coordinates = Coordinates(model, theta)
        self.problem = Problem(
            pseudo_loss(model, data, theta, rough=True), as_penalty(penalty), self.coordinates
        )
        self.problem.penalty(theta)  # raises if it names no parameter
        self.undefined = PENALISED if penalty is not None else WEIGHTS
        self.by_gradient = self.coordinates.are_weights or penalty is not None or bool(optimizer)
        if optimizer and not self.coordinates.are_weights and penalty is None:
            self.undefined = None
        self.optimizer = optimizer
        self.start = np.asarray(self.coordinates.vector(theta), float)
        if not self.coordinates.are_weights:
            estimate, self.metric = _pilot(self.problem, self.start)
            self.start = estimate if start is None else self.start

    @property
    def theta(self) -> PyTree:
        return as_floats(self.coordinates.theta(self.start))

    def equilibrium(self, rule: str, kernel: str, init: Array) -> Fit:
        with Progress(self.method) as progress:

            def chains(fork: int, kernel: str, init: Array) -> Chains:
                plan = self.model, self.theta, self.data, self.stream.fork(fork), progress
                return Chains(*plan, kernel=kernel, init=init)

            is_default = (rule, kernel) == ("newton", "auto") and init is None
            first = chains(1, kernel, init) if self.by_gradient else chains(1, "auto", None)
            per_chain = max(1, int(first.weight) // first.free.chains)
            budget = self.max_sweeps or first.free.kernel.budget * per_chain
            equation = LikelihoodEquation(first, self.coordinates)
            if is_default or self.by_gradient:
                return self.run(equation, budget)

            reference = approximate(equation, self.start, self.metric, self.tolerance, budget)
            own, fair = chains(2, kernel, init), 4 * len(reference.thetas)
            if rule == "newton":
                budget = self.max_sweeps or max(fair, 2000)
                equation = LikelihoodEquation(own, self.coordinates)
                outcome = approximate(equation, self.start, self.metric, self.tolerance, budget)
            else:
                budget = self.max_sweeps or max(fair, PUBLISHED_SWEEPS)
                plan = self.coordinates, self.start, reference, self.tolerance, budget
                outcome = published.follow(rule, own, *plan)
        outcome = confronted(outcome, reference, self.tolerance)
        return as_fit(outcome, self.method, self.coordinates, self.data)

    def run(self, equation: Equation, budget: int) -> Fit:
        start = self.start
        if self.by_gradient:
            sites, optimizer = self.data.count_seen(), self.optimizer or _adam()
            start, status = ascend(equation, self.problem, start, sites, optimizer, budget)
            if self.undefined is not None or status != Status.CONVERGED:
                theta = map_floats(jnp.asarray, as_floats(self.coordinates.theta(start)))
                plan = np.int32(status), self.method, self.data, self.undefined or UNFINISHED
                return Fit(self.model, in_order(self.model, theta), *plan)
        outcome = approximate(equation, start, self.metric, self.tolerance, budget)
        return as_fit(outcome, self.method, self.coordinates, self.data, equation.sweeps_per_step)


@jit
def _derivatives(problem: Problem, vector: Array) -> tuple[Array, Array, Array]:
    return problem.derivatives(vector)


def _pilot(problem: Problem, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A rough pseudo-likelihood estimate, and the curvature per site, to measure steps by."""
    hessians = []

    def loss(step: np.ndarray) -> Any:
        found = to_host(_derivatives(problem, as_floats(start + step)))
        hessians.append(found[2])
        return found

    estimate = start + surrogates.minimise(loss, len(start), PILOT_STEPS, gain=1e-6)
    metric = np.zeros_like(hessians[0])
    for hessian in (hessians[0], hessians[-1]):
        if np.isfinite(hessian).all():
            values, axes = np.linalg.eigh(hessian)
            metric += (axes * np.abs(values)) @ axes.T
    return estimate, metric
