"""Logistic regression on a design, which tells the ways in which it can have no answer apart."""

from typing import NamedTuple

import numpy as np

from pljax._tracing import Array
from pljax.estimators.ergm.design import Design, design_of
from pljax.estimators.status import Status
from pljax.models.ergm.counting import HUGE
from pljax.models.ergm.forms import Degrees, Dyadic, Form
from pljax.models.ergm.model import ERGM

STEPS = 100
COLLINEAR = 1e-11
SMALL_GAIN = 1e-8  # in the log-likelihood; a long step that gains no more has no end
BLOCK = 2**16


class Regression(NamedTuple):
    coefficients: np.ndarray  # of all the columns; infinite at a boundary
    fitted: np.ndarray  # which of them were estimated
    status: Status
    culprit: int  # a column
    root: np.ndarray  # R, where the information about the fitted ones is RᵀR
    weight: float  # Σ p(1 − p) over the dyads
    log_likelihood: float = 0.0


def given(model: ERGM) -> np.ndarray:
    """The offsets, and NaN for the other columns."""
    return np.array([model.offsets.get(name, np.nan) for name in model.columns], float)


def at_extremes(model: ERGM, statistics: np.ndarray) -> np.ndarray:
    """`given`, with ∓inf for each dependent statistic at the least or the most that it can be."""

    def bounds(form: Form) -> tuple[np.ndarray, np.ndarray]:
        none = np.full(len(form.names), np.inf)
        if isinstance(form, Degrees):
            nodes, first = model.network.num_nodes, model.network.bipartite
            nodes = (
                {"source": first, "target": nodes - first}.get(form.ends, nodes) if first else nodes
            )
            return nodes * form.table.min(0), nodes * form.table.max(0)
        if isinstance(form, Dyadic):
            is_count = form.mutual and (form.values is None or form.values.dtype.kind == "i")
            return np.zeros(len(none)) if is_count else -none, none
        tables = np.concatenate([*form.edgewise.values(), *form.dyadwise.values()])
        return np.where(tables.min(0) >= 0, 0, -none), none

    least, most = map(np.concatenate, zip(*map(bounds, model.forms), strict=True))
    found = np.select(
        [statistics <= least + 1e-7, statistics >= most - 1e-7], [-np.inf, np.inf], np.nan
    )
    return np.where(model.free, found, given(model))


def independent_fit(model: ERGM, ties: np.ndarray) -> Regression:
    """Of the terms that leave the dyads independent, with zero for the others."""
    part, columns = model.independent_part(), np.flatnonzero(model.independent)
    coefficients, fitted = np.zeros(len(model.columns)), np.zeros(len(model.columns), bool)
    if not part.forms:
        flips = -model.num_dyads * np.log(2)
        return Regression(coefficients, fitted, Status.CONVERGED, 0, np.empty((0, 0)), 1.0, flips)
    design = design_of(part, ties, rough=True)
    found = regress(part, design, given(part))
    coefficients[columns], fitted[columns] = found.coefficients, found.fitted
    return found._replace(
        coefficients=coefficients,
        fitted=fitted,
        culprit=int(columns[found.culprit]),
        log_likelihood=float(design.log_likelihood(found.coefficients)),
    )


def regress(model: ERGM, design: Design, held: np.ndarray, near: Array = None) -> Regression:
    """Fit the columns where `held` is NaN; or, given coefficients `near`, take those as the fit."""
    held = held.copy()
    while True:
        offsets = design.changes @ np.clip(np.nan_to_num(held, nan=0.0), -HUGE, HUGE)
        _require_possible(model, design, held, offsets)
        if not (is_open := np.abs(offsets) < HUGE**0.5).all():
            design, offsets = design.take(is_open), offsets[is_open]
        # Raising a coefficient helps every dyad, or lowering it does: the data are at a boundary.
        tied, untied = design.changes[design.ties > 0], design.changes[design.gaps > 0]
        up = (tied > 0).any(0) | (untied < 0).any(0)
        down = (tied < 0).any(0) | (untied > 0).any(0)
        if near is not None or not (bounded := np.isnan(held) & (up != down)).any():
            break
        held[bounded] = np.where(up, np.inf, -np.inf)[bounded]

    fitted, columns = np.isnan(held), np.flatnonzero(np.isnan(held))
    x, counts = design.changes[:, fitted], design.ties + design.gaps
    if not fitted.any():
        return Regression(held, fitted, Status.CONVERGED, 0, np.empty((0, 0)), 1.0)
    root = _root(x, np.ones(len(x)))
    if (repeats := np.abs(np.diagonal(root)) <= COLLINEAR * np.linalg.norm(root, axis=0)).any():
        held[columns[repeats.argmax()]] = 0
        rest = regress(model, design, held, near)
        return rest._replace(status=Status.UNIDENTIFIED, culprit=int(columns[repeats.argmax()]))

    if near is not None:
        held[fitted] = near[fitted]
        weights = counts * (chances := design.chances(held)) * (1 - chances)
        return Regression(held, fitted, Status.CONVERGED, 0, _root(x, weights), weights.sum())

    # In orthonormal columns, neither the scale nor the origin of a covariate matters.
    basis = np.linalg.inv(root)
    vector, step, weights = _newton(x @ basis, offsets, design.ties, counts)
    held[fitted], status, culprit = basis @ vector, Status.CONVERGED, 0
    if np.abs(x @ (basis @ step)).max() > 0.01:
        status, culprit = Status.SEPARATED, int(columns[np.argmax(abs(basis @ step) * x.std(0))])
    return Regression(held, fitted, status, culprit, _root(x, weights), float(weights.sum()))


def _require_possible(model: ERGM, design: Design, held: np.ndarray, offsets: np.ndarray) -> None:
    against = np.where(offsets < 0, design.ties, design.gaps) * (np.abs(offsets) >= HUGE**0.5)
    if against.any():
        row = design.changes[against.argmax()]
        name = model.columns[np.argmax(np.isinf(held) & (row != 0))]
        raise ValueError(f"the infinite coefficient of {name} makes this network impossible")


def _root(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """R of the weighted rows' QR, which keeps the digits that forming XᵀWX would lose."""
    root = np.zeros((x.shape[1],) * 2)
    for start in range(0, len(x), BLOCK):
        rows = slice(start, start + BLOCK)
        stacked = np.concatenate([root, x[rows] * np.sqrt(weights[rows, None])])
        root = np.asarray(np.linalg.qr(stacked, "r"))
    return root


def _newton(
    x: np.ndarray, offsets: np.ndarray, ties: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The maximum, the last step towards it, and each row's weight there."""

    def evaluate(vector: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        logits = x @ vector + offsets
        small = np.exp(-np.abs(logits))
        # The rarer outcome's count and chance, so that nothing cancels where a fit is perfect.
        rare, chances = np.where(logits < 0, ties, counts - ties), small / (1 + small)
        loss = counts @ np.log1p(small) + rare @ np.abs(logits)
        residuals = np.where(logits < 0, 1, -1) * (rare - counts * chances)
        return float(loss), residuals, counts * chances * (1 - chances)

    density = (ties.sum() + 0.5) / (counts.sum() + 1)
    vector = step = x.T @ (np.log(density / (1 - density)) - offsets)
    loss, residuals, weights = evaluate(vector)
    for _ in range(STEPS):
        gradient = residuals @ x
        step = np.linalg.lstsq((x.T * weights) @ x, gradient, rcond=1e-16)[0]
        size, is_last = 1.0, gradient @ step < SMALL_GAIN
        while (found := evaluate(vector + size * step))[0] > loss * (1 + 1e-13) and size > 1e-12:
            size /= 2
        vector, (loss, residuals, weights) = vector + size * step, found
        if is_last:
            break
    return vector, step, weights
