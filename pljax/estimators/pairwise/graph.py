"""`sparse_graph` for pairwise models, with their missing cells."""

import dataclasses
from typing import Any

import jax
import numpy as np

from pljax._loop import Progress
from pljax._tracing import Array, PyTree, as_floats, float_dtype, is_traced
from pljax.estimators import penalties
from pljax.estimators.fit import PENALISED, Fit, Path, Undefined, announced
from pljax.estimators.pairwise import design as designs
from pljax.estimators.pairwise.design import Assembly
from pljax.estimators.pairwise.regression import (
    Task,
    as_fit,
    check_rule,
    details_of,
    joined,
    regress,
)
from pljax.estimators.pairwise.sparse import ALONG, Search, Selector
from pljax.estimators.status import Status
from pljax.samplers.drawing import require_count
from pljax.samplers.pairwise import PairwiseKernel
from pljax.samplers.random import Stream
from pljax.samplers.running import Run, advance

COPIES, CELLS_IN_COPIES = 8, 2**18  # of a small table, so that its fit depends little on the key
SWEEPS = 10
ROUNDS = 2, 12
RELAXED = 0.1  # of the chosen strength, in the model that fills the cells
FILLED = Undefined("missing cells were filled in by simulation; use estimators.bootstrap")


def pairwise_graph(
    model: Any,
    x: Any,
    *,
    row_weights: Any = None,
    observed: Any = None,
    penalty: Any = penalties.group,
    strengths: Any = None,
    criterion: str = "ebic",
    gamma: float = 0.25,
    folds: int = 5,
    rule: str | None = "and",
    joint: bool = False,
    refit: bool = False,
    missing: str = "impute",
    keep_path: bool = False,
    key: Array = None,
) -> Fit:
    model, data = designs.pairwise_data(
        "sparse_graph", model, x, row_weights=row_weights, observed=observed
    )
    if is_traced(data, strengths, key, jax.device_put(0)):
        raise TypeError(
            "sparse_graph chooses its graph on the host; under jit, vmap or grad use "
            "nodewise_mple with penalty=estimators.l1(strength)"
        )
    search = _search(penalty, strengths, criterion, gamma, folds, bool(joint), bool(keep_path))
    if missing not in ("impute", "drop"):
        raise ValueError(f'missing must be "impute" or "drop"; got {missing!r}')
    rule, stream = check_rule(rule), Stream.of(np.zeros(2, np.uint32) if key is None else key)
    random = np.random.default_rng(stream.seed)
    x, seen, copies = data.x, None, 1
    if missing == "drop" or data.observed is None or data.observed.all():
        weights = designs.complete_weights(data).astype(float)
    else:
        copies = int(np.clip(CELLS_IN_COPIES // x.size, 1, COPIES))
        x, seen = (np.tile(np.broadcast_to(v, x.shape), (copies, 1)) for v in (x, data.observed))
        weights = np.tile(data.count * np.ones(data.rows), copies) / copies
    if weights.sum() < (search.folds or 2) - 1e-6:
        raise ValueError(
            f"sparse_graph needs at least {search.folds or 2} rows, and has {weights.sum():g}; "
            "row_weights say how many times each row counts"
        )
    order = designs.first_order(model, x)

    def select(x: Array) -> tuple[Selector, Any, Path]:
        nonlocal order
        scaling = "whitened" if search.grouped else "each"
        design = designs.design_of(model, x, weights, scaling, float_dtype(), order, seen)
        counts = weights[None] if seen is None else weights * seen.T
        selector = Selector(design, search, counts, not model.support.continuous)
        final, path = selector.select(random, copies)
        found = final.coefficients.reshape(final.coefficients.shape[-4:])
        status = Status.CONVERGED if final.converged.all() else Status.ILL_CONDITIONED
        if order and designs.is_coarse(model, design, found, order):
            if order < designs.ORDERS[1]:
                order *= 2
                return select(x)
            status = Status.COARSE_QUADRATURE
        return selector, (found, status), path

    if seen is not None:
        x = _from_margins(x, seen & (weights > 0)[:, None], random)
        for _ in range(_rounds(seen)):
            selector, (found, _), path = select(x)
            x, stream = _imputed(model, _relaxed(model, selector, found, path), x, seen, stream)
    selector, (found, status), path = select(x)

    scales, kept = selector.design.scales, joined(found, rule)
    anchor = scales.means if model.baseline is None else model.baseline
    assembly = Assembly(model, scales, anchor, kept, rule is not None)
    path, details = _in_theta(path, assembly), details_of(assembly, found)
    if not refit:
        fit = Fit(model, assembly(found), np.int32(status), "sparse_graph", data, PENALISED)
        return announced(dataclasses.replace(fit, path=path, details=details))
    again = regress(model, x, weights, Task(joint=rule is not None, kept=kept))
    assembly = Assembly(model, again.design.scales, anchor, kept, rule is not None)
    fit = as_fit("sparse_graph", data, again, assembly, smooths=True)
    changes = {"path": path, "details": details, "status": np.int32(status or fit.status)}
    changes |= {} if seen is None else {"uncertainty": FILLED}
    return announced(dataclasses.replace(fit, **changes))


def _search(
    penalty: Any, strengths: Any, criterion: Any, gamma: Any, folds: Any, joint: bool, keep: bool
) -> Search:
    if penalty not in (penalties.l1, penalties.group):
        raise ValueError(
            "penalty must be estimators.l1 or estimators.group itself, with any strengths in "
            "strengths=; nodewise_mple takes a penalty of one strength"
        )
    if str(criterion).lower() not in ("ebic", "cv"):
        raise ValueError(f'criterion must be "ebic" or "cv"; got {criterion!r}')
    if np.ndim(gamma) or not 0 <= gamma < np.inf:
        raise ValueError(f"gamma must be one finite number, not negative; got {gamma!r}")
    require_count("folds", folds, least=2)
    if strengths is not None:
        strengths = np.atleast_1d(np.asarray(strengths, float))
        if (
            strengths.ndim > 1
            or not len(strengths)
            or not np.all(np.isfinite(strengths) & (strengths > 0))
        ):
            raise ValueError(f"strengths must be a list of positive numbers; got {strengths}")
        strengths = np.sort(strengths)[::-1]
    folds = folds if criterion.lower() == "cv" else None
    return Search(penalty is penalties.group, strengths, gamma, folds, joint, keep)


def _in_theta(path: Path, assembly: Assembly) -> Path:
    details = dict(path.details or {})
    if (along := details.pop("coefficients")) is not None:
        points = along.reshape(len(along), *along.shape[-4:])
        details["nodewise"] = np.stack([details_of(assembly, c)["nodewise"] for c in points])
    return path._replace(details=details)


def _from_margins(x: Array, seen: Array, random: Any) -> Array:
    x = x.copy()
    for column, known in zip(x.T, seen.T, strict=True):
        if known.any():
            column[~known] = random.choice(column[known], np.sum(~known))
    return x


def _rounds(seen: Array) -> int:
    """Each round shrinks the bias by about the share of rows that lack a cell of a pair."""
    shares = np.sort(seen.mean(0))
    lost = 1 - np.prod(shares[shares > 0][:2])
    return int(np.clip(np.ceil(np.log(0.01) / np.log(np.clip(lost, 0.01, 0.9))), *ROUNDS))


def _relaxed(model: Any, selector: Selector, found: Array, path: Path) -> PyTree:
    """Less shrunk, or the filled cells would be too independent, and false edges would make up."""
    scales, kept = selector.design.scales, joined(found, "or")
    strengths = RELAXED * path.strengths[path.chosen, np.arange(len(path.chosen))]
    start = found.reshape(selector.zeros.shape)
    relaxed = selector.follow(strengths, start, ALONG, norm=selector.norm_on(kept)).coefficients
    return Assembly(model, scales, scales.means)(relaxed.reshape(found.shape))


def _imputed(model: Any, theta: PyTree, x: Array, seen: Array, stream: Stream) -> tuple[Array, Any]:
    """The missing cells drawn given the others. Constant columns stay so."""
    free = ~seen & (np.ptp(x, axis=0) > 0)
    kernel = PairwiseKernel(model, free, "gibbs", clamped=True, clusters=False, reflects=False)
    with Progress("filling missing cells") as progress:
        run = Run(x.astype(model.support.dtype), stream)
        run = advance(kernel, as_floats(theta), run, SWEEPS, progress)
    return np.where(free, run.state, x), run.stream
