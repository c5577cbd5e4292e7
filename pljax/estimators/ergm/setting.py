"""What a fit by sampling knows before it samples: its coordinates, its start, and its limits."""

from typing import Any

import numpy as np

from pljax._loop import Progress
from pljax._tracing import PyTree
from pljax.estimators.approximation import Outcome
from pljax.estimators.ergm.assembly import Assembly
from pljax.estimators.ergm.degeneracy import Phases
from pljax.estimators.ergm.design import design_of
from pljax.estimators.ergm.equations import LARGE
from pljax.estimators.ergm.frame import Frame
from pljax.estimators.ergm.logistic import concrete
from pljax.estimators.ergm.regression import at_extremes, independent_fit, regress
from pljax.estimators.fit import Fit
from pljax.estimators.outcomes import trace_of
from pljax.estimators.request import TOLERANCE, Request
from pljax.estimators.status import Status
from pljax.models.ergm import counting
from pljax.models.ergm.model import ERGM
from pljax.samplers.ergm import chains
from pljax.samplers.ergm.proposals import Proposer


class Setting:
    """`early` is the fit, if it is already plain that sampling cannot give one."""

    def __init__(
        self, request: Request, model: ERGM, x: Any, start: PyTree, progress: Progress
    ) -> None:
        request.require_eager(start)
        self.model, self.ties = model, ties = concrete(request.method, model, x)
        self.request, self.progress = request, progress
        self.random = chains.generator(request.stream)
        self.sweep = chains.sweep_length(model, len(ties))
        self.tolerance = request.tolerance or TOLERANCE * (3 if self.sweep > LARGE else 1)
        wanted = None if start is None else model.coefficients(start)

        target, self.base = counting.totals(model, ties), independent_fit(model, ties)
        held = at_extremes(model, target)
        held = np.where(np.isinf(self.base.coefficients), self.base.coefficients, held)
        design = design_of(model, ties, rough=True, near=self.base.coefficients)
        found, self.early = regress(model, design, held), None
        if self.base.status == Status.SEPARATED:
            found = found._replace(status=self.base.status, culprit=self.base.culprit)
        elif found.status == Status.SEPARATED or (found.fitted != np.isnan(held)).any():
            # The likelihood can have a maximum where the pseudo-likelihood has none.
            found = regress(model, design, held, near=self.base.coefficients)
        if found.status != Status.CONVERGED or not found.fitted.any():
            parts = Assembly(model, found.fitted)
            plan = found.coefficients, found.status, found.culprit
            self.early = parts.fit(request.method, ties, *plan, parts.matrix(np.nan * found.root))
            return
        self.frame = frame = Frame.of(found, target)
        self.phases = Phases(model, target, len(ties))
        self.safe = frame.vector(self.base.coefficients)
        self.start = np.zeros(frame.size) if wanted is None else frame.vector(wanted)
        if not np.isfinite(self.start).all():
            raise ValueError(f"start must be finite; got {start}")

    def budget(self, proposals: int, least: int, most: int) -> int:
        """In sweeps."""
        return self.request.max_sweeps or int(np.clip(proposals // self.sweep, least, most))

    def chains_at(self, proposer: Proposer, *origins: np.ndarray) -> list[chains.Chain]:
        return chains.start(proposer, origins, self.random, chains.ceiling_near(len(self.ties)))

    def fit(self, outcome: Outcome, sweeps_per_step: int = 1) -> Fit:
        frame, model, basis = self.frame, self.model, self.frame.basis
        parts, columns = Assembly(model, frame.fitted), np.flatnonzero(frame.fitted)
        coefficients = frame.coefficients(outcome.vector)
        blame = np.abs(basis @ outcome.suspect) / np.linalg.norm(basis, axis=1)
        if outcome.status == Status.DEGENERATE:
            blame = self.phases.blame(coefficients)[columns]
        elif outcome.status == Status.NOT_MIXING:
            blame = np.where(model.independent[columns], -1, blame)
        gaps = frame.in_columns(outcome.differences)
        history = parts.spread(frame.coefficients(outcome.thetas)[:, columns]), parts.spread(gaps)
        return parts.fit(
            self.request.method,
            self.ties,
            coefficients,
            outcome.status,
            int(columns[np.nan_to_num(blame).argmax()]),
            parts.matrix(basis @ outcome.covariance @ basis.T),
            mc_error=parts.named(np.sqrt(np.abs(np.diagonal(basis @ outcome.error @ basis.T)))),
            t_ratio=parts.named(outcome.t_ratio),
            trace=trace_of(*history, outcome.burn_in, sweeps_per_step),
        )
