"""The path from independent dyads, whose likelihood is known, to the θ of an ERGM."""

import numpy as np

from pljax._loop import Progress
from pljax._tracing import Array, PyTree, to_host
from pljax.estimators.ergm.design import design_of
from pljax.estimators.ergm.regression import independent_fit
from pljax.estimators.moments import Moments
from pljax.models.ergm.model import ERGM
from pljax.samplers.ergm import chains
from pljax.samplers.ergm.proposals import Proposer
from pljax.samplers.random import Stream

PROPOSALS = 2**18  # of each chain at each point, at an effort of one
FEWEST_SWEEPS = 16
RETRIES = 2
FORBIDDING = 25.0  # a coefficient that does as well as an infinite one


class Bridge:
    """The log-likelihood is `base`, minus the integral of this function from 0 to 1."""

    def __init__(
        self, model: ERGM, theta: PyTree, ties: Array, key: Array, progress: Progress, effort: float
    ) -> None:
        model, ties, self.progress = to_host(model), np.asarray(ties), progress
        end, independent = np.asarray(model.coefficients(theta), float), model.independent
        self.is_needed = bool(end[~independent].any())
        self.start = end
        if self.is_needed:
            nearest = independent_fit(model, ties).coefficients
            self.start = np.where(np.isfinite(nearest), nearest, end)
            self.start = np.where(np.isinf(end) & independent, end, self.start)
        self.base, self.base_error = -model.num_dyads * np.log(2), 0.0
        if independent.any():
            start = self.start[independent]
            design = design_of(model.independent_part(), ties, near=start)
            self.base = float(design.log_likelihood(start))
            self.base_error = float(np.sqrt(design.variances @ design.chances(start) ** 2))
        if not self.is_needed:
            return
        if key is None:
            raise ValueError("the dyads of this model depend on each other, so it needs a key")
        end = np.where(np.isinf(end), np.sign(end) * FORBIDDING, end)
        self.direction = np.where(np.isinf(self.start), 0, end - self.start)
        self.sweep, self.ceiling = chains.sweep_length(model, len(ties)), 20 * len(ties) + 2**13
        self.sweeps = max(8, int(effort * max(PROPOSALS // self.sweep, FEWEST_SWEEPS)))
        random = chains.generator(Stream.of(key).fork(4))
        self.moving = chains.start(Proposer(model, "auto"), [ties] * 2, random, self.ceiling)
        self.target = self.moving[0].statistics.copy()
        self.known: dict[float, tuple[float, float]] = {}

    def __call__(self, power: float) -> tuple[float, float]:
        """The mean and its variance."""
        if power not in self.known:
            self._record(power, max(self.sweeps // 4, FEWEST_SWEEPS))
            moments = Moments(self._record(power, self.sweeps))
            for retry in range(1, RETRIES + 1):
                if not moments.is_steady():
                    moments = Moments(self._record(power, self.sweeps * 2**retry))
            noise = moments.noise if moments.is_steady() else moments.covariance
            self.known[power] = moments.mean.item(), noise.item()
        return self.known[power]

    def _record(self, power: float, sweeps: int) -> np.ndarray:
        coefficients = self.start + power * self.direction
        try:
            records = chains.run(self.moving, coefficients, sweeps, self.sweep, self.progress)
        except chains.Runaway:
            raise ValueError(
                f"a simulated network passed {self.ceiling:,} ties: the model is degenerate at or "
                "near this theta, so its likelihood cannot be simulated"
            ) from None
        return ((records[..., :-1] - self.target) @ self.direction)[..., None, None]
