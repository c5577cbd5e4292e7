"""The regressions at one penalty, as a fit. They run under `jit`, `vmap` and `grad`."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pljax._text import Text
from pljax._tracing import Array, float_dtype, is_traced, jit, precision, stop_gradient
from pljax.estimators.coordinates import Layout
from pljax.estimators.fit import PENALISED, Fit, Undefined
from pljax.estimators.lasso import Ball, Norm
from pljax.estimators.pairwise import design as designs
from pljax.estimators.pairwise.design import Assembly, Design
from pljax.estimators.pairwise.errors import ENDLESS, Curvature, Sandwich
from pljax.estimators.pairwise.losses import Joint
from pljax.estimators.paths import Losses, follow
from pljax.estimators.penalties import Elastic
from pljax.estimators.problem import Solution
from pljax.estimators.solving import implicitly
from pljax.estimators.status import Status
from pljax.models.observations import Observations
from pljax.models.pairwise.base import namespace

DOUBLE_WORK = 2**32  # multiplications in a gradient, up to which a penalised fit uses 64 bits
MAX_STEPS = 300, 3000  # where Newton's method can finish, and with a penalty
VANISHED = 1e-4, 1e-7  # a screening objective on its way to zero, in 32 bits and in 64
TOO_LARGE = Undefined("the model is too large for its Hessians; use estimators.bootstrap")


class Task(NamedTuple):
    objective: str = "conditional"  # or "screening", or "log screening"
    penalty: Elastic | None = None
    radius: Array = None
    joint: bool = False
    kept: Array = None  # the edges that may exist

    @property
    def is_penalised(self) -> bool:
        return self.penalty is not None or self.radius is not None


class Regression(NamedTuple):
    task: Task
    design: Design
    coefficients: Array
    status: Array
    suspect: Array
    objective: Array  # of each variable, or of the joint fit


def regress(model: Any, x: Array, weights: Array, task: Task) -> Regression:
    traced = is_traced(x, weights, task, jax.device_put(0))
    is_large = len(x) * (model.num_variables * model.width) ** 2 > DOUBLE_WORK
    dtype = float_dtype() if traced or (task.is_penalised and is_large) else np.dtype(np.float64)
    scaling = "whitened"
    if task.is_penalised:
        scaling = "alike" if task.penalty is not None and task.penalty.grouped else "each"
    order = designs.first_order(model, x) if task.objective == "conditional" else None
    with precision(not traced), jax.default_matmul_precision("highest"):
        while True:
            design = designs.design_of(model, x, weights, scaling, dtype, order)
            if task.objective == "log screening" and task.is_penalised:
                losses = dataclasses.replace(design.losses, logarithmic=np.True_)
                design = design._replace(losses=losses)
            found = _solve(task, design, traced)
            if not order:
                return found
            still = stop_gradient(found)
            coarse = designs.is_coarse(model, still.design, still.coefficients, order)
            if traced or not coarse or order >= designs.ORDERS[1]:
                status = namespace(coarse).where(coarse, Status.COARSE_QUADRATURE, found.status)
                return found._replace(status=status)
            order *= 2


def _norm(task: Task, design: Design) -> tuple[Norm, Array]:
    """The penalty on the edges of θ, in the standardised coefficients."""
    scales, dtype = design.scales, design.losses.features.dtype
    xp, free = namespace(scales, task), scales.free(task.kept)
    units = xp.diagonal(scales.transforms, 0, 1, 2)
    ridge, strength, grouped = task.penalty or Elastic(0, 0, False)
    if grouped:
        units = units.max(1, keepdims=True)
    weights = units[..., None, None] * xp.concatenate([units, 0 * units[:1]])
    parts = (task.is_penalised * weights).astype(dtype), free, (ridge * weights**2).astype(dtype)
    parts = [part[None] for part in parts] if task.joint else parts
    if task.radius is not None:
        return Ball(*parts), task.radius
    return Norm(*parts, axes=(-3, -1) if grouped else ()), strength


def _solve(task: Task, design: Design, traced: bool) -> Regression:
    norm, strength = _norm(task, design)
    losses = Joint(design.losses) if task.joint else design.losses
    shape, dtype = norm.free.shape, design.losses.features.dtype
    strengths = strength * np.ones((1, shape[0]), dtype)

    def run(start: Array) -> Solution:
        tolerance = 1e-10 if dtype == np.float64 else 1e-6
        limits = {"tolerance": tolerance, "max_steps": MAX_STEPS[task.is_penalised]}
        path = follow(losses, norm, strengths, start.reshape(shape), **limits)
        found, free = path.coefficients.reshape(shape[-4:]), norm.free.reshape(shape[-4:])
        xp, curvature = namespace(path), Curvature.of(design.losses, found, free, task.joint)
        status = xp.where(path.converged.all(), Status.CONVERGED, Status.ILL_CONDITIONED)
        suspect, objective = found, path.points.objective[0]
        if not task.is_penalised:
            found, status, suspect = curvature.finished(path.converged.all())
            if traced or not path.converged.all():
                objective = xp.asarray(_values(losses, found.reshape(shape)))
        elif task.objective == "log screening":  # which can fall faster than the penalty rises
            endless = ~path.converged.all() & (curvature.largest_odds(found).max() > ENDLESS)
            status = xp.where(endless, Status.NO_MAXIMUM, status)
        extras = xp.concatenate([suspect.ravel(), objective])
        return Solution(found.ravel(), status.astype(np.int32), extras)

    def conditions(vector: Array) -> Array:
        point = vector.reshape(shape)
        step = jnp.ones(len(point), dtype)
        return (point - norm.prox(point - losses(point).gradient, step, strengths[0])).ravel()

    start = np.zeros(norm.free.size, dtype)
    vector, status, extras = implicitly(conditions, run, start) if traced else run(start)
    suspect, objective = extras[: len(start)].reshape(shape[-4:]), extras[len(start) :]
    return Regression(task, design, vector.reshape(shape[-4:]), status, suspect, objective)


@jit
def _values(losses: Losses, coefficients: Array) -> Array:
    return losses(coefficients).value


def as_fit(
    method: str, data: Observations, found: Regression, assembly: Assembly, smooths: bool = False
) -> Fit:
    """Unless the estimator `smooths` them, values that are never seen leave no finite estimate."""
    model, scales, task = assembly.model, found.design.scales, found.task
    xp, status, suspect = namespace(found), found.status, found.suspect
    theta = assembly(found.coefficients)
    layout = Layout(theta)
    moved = model.from_blocks(scales.means, stop_gradient(assembly.edges(suspect)))
    culprit = abs(layout.ravel(moved | {model.keys[0]: 0 * moved[model.keys[0]]})).argmax()
    uncertainty: Any = PENALISED
    if not task.is_penalised:
        lacking = (scales.lacks_values & (not smooths))[:, None] + 0 * scales.means
        marked = {name: 0 * value for name, value in stop_gradient(theta).items()}
        marked[model.keys[0]] = lacking.reshape(marked[model.keys[0]].shape)
        status = xp.where(lacking.any(), Status.NO_MAXIMUM, status)
        culprit = xp.where(lacking.any(), layout.ravel(marked).argmax(), culprit)
        free = scales.free(task.kept)
        curvature = Curvature.of(found.design.losses, found.coefficients, free, task.joint)
        uncertainty = Sandwich(curvature, assembly, scales.count)
        uncertainty = uncertainty if curvature.is_affordable else TOO_LARGE
    if model.support.continuous and task.objective != "conditional":
        is_log = task.objective == "log screening" and task.is_penalised
        least = xp.exp(found.objective.min()) if is_log else found.objective.min()
        vanishes = least < VANISHED[found.coefficients.dtype == np.float64]
        endless = vanishes | ((status == Status.NO_MAXIMUM) & ~scales.lacks_values.any())
        status = xp.where(endless, Status.TOO_CONCENTRATED, status)
    status = xp.where(data.valid, status, Status.INVALID_DATA)
    details = details_of(assembly, found.coefficients) | {"objective": found.objective}
    status, culprit = (xp.asarray(value, np.int32) for value in (status, culprit))
    return Fit(model, theta, status, method, data, uncertainty, culprit, details=details)


def details_of(assembly: Assembly, coefficients: Array) -> dict[str, Any]:
    model, scales = assembly.model, assembly.scales
    own = model.from_blocks(scales.means, assembly.edges(coefficients))[model.keys[1]]
    details = {"nodewise": own, "constant": (constant := ~scales.varies.any(1))}
    if not is_traced(constant, model, jax.device_put(0)) and constant.any():
        names = ", ".join(map(str, model.names[constant]))
        details["note"] = Text.of([f"Constant columns have no edges: {names}"])
    return details


def check_rule(rule: Any) -> str | None:
    rule = rule.lower() if isinstance(rule, str) else rule
    if rule not in ("and", "or", "mean", None):
        raise ValueError(f'rule must be "and", "or", "mean" or None; got {rule!r}')
    return rule


def joined(coefficients: Array, rule: str | None) -> Array:
    """The edges that a rule keeps."""
    present = (coefficients[:, :, :-1] != 0).any((1, 3))
    return (
        present if rule is None else present & present.T if rule == "and" else present | present.T
    )
