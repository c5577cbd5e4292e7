"""From an objective to a fit: choosing a solver, and differentiating through its answer."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pljax._loop import Progress
from pljax._tracing import (
    Array,
    PyTree,
    is_traced,
    jit,
    map_floats,
    precision,
    stop_gradient,
    to_host,
    widened,
)
from pljax.estimators.coordinates import MAX_DENSE, Coordinates
from pljax.estimators.first_order import Limits, Minibatches, drive, proximal
from pljax.estimators.fit import PENALISED, WEIGHTS, Fit
from pljax.estimators.newton import newton
from pljax.estimators.penalties import Penalty, as_penalty
from pljax.estimators.problem import Loss, Problem, Solution
from pljax.estimators.status import Status
from pljax.models import Model
from pljax.models.observations import Observations
from pljax.samplers.drawing import require_count, require_finite
from pljax.samplers.random import Stream

NEWTON_STEPS = 200
FIRST_ORDER_STEPS = 20_000
WEIGHTS_TOLERANCE = 1e-3  # a network's loss is too flat and rough for more


class Options(NamedTuple):
    """The keywords that all deterministic fits share; `mple` describes them."""

    start: PyTree = None
    penalty: Any = None
    optimizer: Any = None
    batch_size: int | None = None
    max_steps: int | None = None
    tolerance: float | None = None
    key: Array = None


def starting_point(model: Model, data: Observations, start: PyTree) -> tuple[PyTree, Array]:
    """A checked θ, and a value that is traced if anything in the model is."""
    theta = model.check(model.start() if start is None else start)
    row = data.take(0)
    return theta, require_finite(row.bind(model), theta, row.x)


def solve(
    method: str,
    bind: Callable[[Model, Observations, PyTree, bool], Loss],
    uncertainty: Callable[[Fit], Array],
    model: Model,
    data: Observations,
    options: Options,
) -> Fit:
    """Minimise `bind(model, data, θ, whether rows will be sampled)` plus the penalty."""
    theta, probe = starting_point(model, data, options.start)
    penalty = as_penalty(options.penalty)
    batches = _minibatches(data, options)
    if options.max_steps is not None:
        require_count("max_steps", options.max_steps)
    cost = penalty(theta)
    if jnp.shape(cost) != ():
        raise ValueError(f"the penalty must return a scalar, but it returned shape {cost.shape}")
    traced = is_traced(model, data, theta, probe, cost, options.key, jax.device_put(0))
    are_weights = Coordinates(model, theta).are_weights
    double = not traced and not are_weights

    with precision(double), Progress(method, "steps") as progress:
        given = model, data, theta, penalty
        own_model, own_data, theta, penalty = widened(given) if double else given
        coordinates = Coordinates(own_model, theta)
        loss = bind(own_model, own_data, theta, batches is not None)
        problem = Problem(loss if traced else loss.compacted(), penalty, coordinates)
        run = functools.partial(_minimise, problem, options, batches, progress)
        start = coordinates.vector(theta)
        vector, status, suspect = _implicitly(problem, run, start) if traced else run(start)
        if traced:
            status = jnp.where(data.valid, status, np.int32(Status.INVALID_DATA))
        else:
            vector, status, suspect = map(np.asarray, (vector, status, suspect))
        culprit = 0 if are_weights else coordinates.entry(stop_gradient(vector), suspect)
        theta = coordinates.theta(vector)

    if are_weights or options.penalty is not None:
        uncertainty = WEIGHTS if options.penalty is None else PENALISED
    if not traced:
        theta = map_floats(np.asarray if double else jnp.asarray, theta)
    culprit = jnp.int32(culprit) if traced else np.int32(culprit)
    return Fit(model, in_order(model, theta), status, method, data, uncertainty, culprit)


def in_order(model: Model, theta: PyTree) -> PyTree:
    return {key: theta[key] for key in model.start()} if type(theta) is dict else theta


def _minibatches(data: Observations, options: Options) -> Minibatches | None:
    if options.batch_size is None:
        return None
    require_count("batch_size", options.batch_size)
    if options.optimizer is None or options.key is None:
        raise ValueError("minibatches need an optimizer, such as optax.adam(0.01), and a key")
    if options.batch_size >= data.rows:
        return None
    return Minibatches(data.rows, options.batch_size, Stream.of(options.key))


@functools.cache
def _lbfgs() -> Any:
    import optax

    return optax.lbfgs()


def _minimise(
    problem: Problem,
    options: Options,
    batches: Minibatches | None,
    progress: Progress,
    start: Array,
) -> Solution:
    are_weights, kinked = problem.coordinates.are_weights, bool(problem.penalty.norms)
    if not (are_weights or kinked or options.optimizer):
        return newton(problem, start, np.int32(options.max_steps or NEWTON_STEPS), progress)
    tolerance = options.tolerance
    if tolerance is None:
        finest = 1e-9 if start.dtype == np.float64 and not options.optimizer else 1e-5
        tolerance = WEIGHTS_TOLERANCE if are_weights else finest
    limits = Limits(
        np.asarray(tolerance, start.dtype), np.int32(options.max_steps or FIRST_ORDER_STEPS)
    )
    if kinked and not options.optimizer:
        return proximal(problem, start, limits, progress)
    rough = drive(problem, start, options.optimizer or _lbfgs(), batches, limits, progress)
    if are_weights or (not is_traced(rough) and rough.status != Status.CONVERGED):
        return rough
    # A small gradient is no proof of a minimum, so the default solver has the last word.
    polished = _minimise(problem, Options(), None, progress, rough.vector)
    return jax.tree.map(functools.partial(jnp.where, rough.status == 0), polished, rough)


def _implicitly(problem: Problem, run: Callable[[Array], Solution], start: Array) -> Solution:
    """`run(start)`, with the derivative that the conditions for a minimum imply."""
    step = problem.safe_step(jnp.asarray(start)) if problem.penalty.norms else None

    def conditions(vector: Array) -> Array:
        return problem.slope(vector, jax.grad(problem.smooth)(vector), step)

    return implicitly(conditions, run, start)


def implicitly(
    conditions: Callable[[Array], Array], run: Callable[[Array], Solution], start: Array
) -> Solution:
    """`run(start)`, differentiated as a root of `conditions`."""

    def find(_: Any, start: Array) -> tuple[Array, PyTree]:
        vector, status, suspect = run(start)
        return vector, (status.astype(vector.dtype), suspect)  # custom_root takes only floats

    def invert(linear: Callable[[Array], Array], target: Array) -> Array:
        with jax.default_matmul_precision("highest"):
            if len(target) <= MAX_DENSE:
                return jnp.linalg.solve(
                    jax.jacfwd(linear)(jnp.zeros(target.shape, target.dtype)), target
                )

            def gmres(operator: Callable[[Array], Array], target: Array) -> Array:
                return jax.scipy.sparse.linalg.gmres(operator, target, restart=50, maxiter=100)[0]

            return jax.lax.custom_linear_solve(linear, target, gmres, gmres)

    vector, (status, suspect) = jax.lax.custom_root(
        conditions, jnp.asarray(start), find, invert, has_aux=True
    )
    return Solution(vector, status.astype(jnp.int32), suspect)


def covariance_from(
    parts: Callable[[Model, Observations, Coordinates, Array], Array], fit: Fit
) -> Array:
    """The covariance of θ, from `parts`, which gives that of its free coordinates."""
    traced = is_traced(fit, jax.device_put(0))
    with precision(not traced), jax.default_matmul_precision("highest"):
        given = fit.model, fit.data, fit.theta
        model, data, theta = given if traced else widened(given)
        coordinates = Coordinates(model, theta)
        vector = coordinates.vector(theta)
        free, jacobian = parts(model, data, coordinates, vector), coordinates.jacobian(vector)
        if not is_traced(free):
            free, jacobian = to_host((free, jacobian))
        return jacobian @ free @ jacobian.T


@jit
def inverse_hessian(
    bind: Callable[..., Any],
    model: Model,
    data: Observations,
    coordinates: Coordinates,
    vector: Array,
) -> Array:
    """Of the total, not the mean, of a loss."""
    loss = bind(model, data, coordinates.theta(vector))
    return jnp.linalg.inv(
        Problem(loss, Penalty(), coordinates).derivatives(vector)[2] * loss.weight
    )
