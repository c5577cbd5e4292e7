"""The likelihood equation: the mean statistics of chains in equilibrium equal the data's."""

from typing import Any

import numpy as np

from pljax._tracing import as_floats
from pljax.estimators import surrogates
from pljax.estimators.approximation import Equation, Reading
from pljax.estimators.chains import Chains
from pljax.estimators.coordinates import Coordinates
from pljax.estimators.moments import Moments

SEPARATION = 20.0  # in standard deviations; phases this far apart are summed over, not sampled
CHAIN_OVERHEAD = 1024  # in site updates
LARGE = 2**21  # sites from which compiling cluster moves is put off until they are needed
GRACE = 256  # sweeps in which θ may pass through where they would be


class LikelihoodEquation(Equation):
    def __init__(self, chains: Chains, coordinates: Coordinates) -> None:
        self.chains, self.coordinates, self.model = chains, coordinates, coordinates.model
        self.target: Any = None
        self.postponed: Any = None
        kernel: Any = chains.free.kernel
        # A short run can look precise by luck, so take a long one where that costs nothing.
        updates = chains.data.x.size if chains.clamped else chains.distinct.x.size
        affordable = kernel.updates_in_a_blink // ((updates + CHAIN_OVERHEAD) * chains.free.chains)
        self.fewest_steps = int(np.clip(affordable, self.fewest_steps, 1000))
        if chains.distinct.rows == 1 and self.model.num_sites >= LARGE and kernel.clusters:
            self.postponed, chains.free.kernel = kernel, kernel.replace(clusters=False)

    def patience(self, vector: np.ndarray) -> int:
        theta = as_floats(self.coordinates.theta(vector))
        waiting = 1 if self.postponed is None else int(self.postponed.patience(theta))
        return max(waiting, self.chains.patience(theta))

    def draw(self, vector: np.ndarray, steps: int) -> tuple[np.ndarray, list[np.ndarray]]:
        chains, theta = self.chains, as_floats(self.coordinates.theta(vector))
        is_late = chains.free.steps + steps > GRACE
        if is_late and self.postponed is not None and self.postponed.patience(theta) > 1:
            chains.free.kernel, self.postponed = self.postponed, None
        free = chains.free.record(theta, steps)
        if chains.clamped is not None:
            seen = chains.clamped.record(theta, steps)
        else:
            if self.target is None or not self.model.is_linear:
                self.target = chains.of_data(theta).sum(0)
            seen = np.tile(self.target, (steps, 1, 1, 1))
        difference = chains.weight * free.sum(2).mean(1) - seen.sum(2).mean(1)
        return self.coordinates.pull_back(vector, difference), [free, seen]

    def read(self, centre: np.ndarray, offsets: np.ndarray, *records: np.ndarray) -> Reading:
        free, seen = records
        weight, is_latent = self.chains.weight, self.chains.clamped is not None
        lift = np.asarray(self.coordinates.jacobian(centre), float)
        target = seen.sum(2).mean((0, 1))
        if not is_latent and not self.model.is_linear:
            # Statistics that depend on θ move with it, in the data and the chains alike.
            free = free - (seen - target) / (weight * free.shape[2])
        folded, images = self._fold(free, target / weight)
        # Near a critical point far slabs move together, too weakly and slowly for a run to show.
        may_be_critical = self.chains.distinct.rows == 1 and self.patience(centre) > 1
        local = False if may_be_critical else None
        model = Moments(folded @ lift, offsets, local)
        data = Moments(seen @ lift, offsets, local) if is_latent else None

        curvature, noise = weight * model.covariance, weight**2 * model.noise
        if data is not None:
            draws = model.steps * min(model.chains, data.chains)
            curvature = _observed_information(curvature, data.covariance, draws)
            noise = noise + data.noise
        # Each sample stands for its images in all the phases, weighted as θ weights them.
        gaps = images - target / weight
        log_weights = gaps @ self.coordinates.full.ravel(self.coordinates.theta(centre))
        log_weights -= np.logaddexp.reduce(log_weights, 1, keepdims=True)
        gaps = gaps @ lift
        if images.shape[1] == 1:
            surrogate = surrogates.quadratic(weight * gaps.mean((0, 1)), curvature)
        else:
            phases = surrogates.log_sum_exp(log_weights, gaps)
            surrogate = surrogates.plus(surrogates.quadratic(0 * centre, curvature), phases, weight)

        def variance_error(directions: np.ndarray) -> np.ndarray:
            errors = weight * model.variance_error(directions)
            return errors if data is None else np.hypot(errors, data.variance_error(directions))

        return Reading(
            surrogate,
            noise,
            lambda: model.is_steady() and (data is None or data.is_steady()),
            variance_error,
            lambda: surrogates.escape(gaps.reshape(-1, len(centre)), log_weights.ravel()),
        )

    def _fold(self, samples: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The samples moved into the data's phase, and each total's images in all phases.

        An ordered lattice jumps between phases whose statistics lie thousands of standard
        deviations apart, and a field of 10⁻⁸ decides how often. Summing over the phases
        exactly leaves only the fluctuations within one to be sampled.
        """
        totals = samples.sum(2).reshape(-1, len(target))
        phases = self.model.phase(totals) if self.chains.distinct.rows == 1 else None
        if phases is not None:
            home = int(np.asarray(self.model.phase(target)))
            folded = samples.reshape(len(totals), *samples.shape[2:]).copy()
            for phase in np.unique(phases[phases != home]):
                folded[phases == phase] = (
                    folded[phases == phase] @ self.model.phase_swaps(phase)[home].T
                )
            images = np.einsum("gpq,tq->tgp", self.model.phase_swaps(home), folded.sum(1))
            jumps = np.delete(images - images[:, [home]], home, axis=1)
            mean = jumps.mean(0)
            lengths = np.einsum("tgp,gp->tg", jumps, mean)
            if np.all(lengths.mean(0) > SEPARATION / 2 * lengths.std(0)):
                return folded.reshape(samples.shape), images
        return samples, totals[:, None]


def _observed_information(complete: np.ndarray, missing: np.ndarray, draws: int) -> np.ndarray:
    """complete − missing (Louis 1982), kept above the least that `draws` could resolve."""
    values, axes = np.linalg.eigh(complete)
    root = axes * np.sqrt(np.maximum(values, 0))
    whiten = np.linalg.pinv(root)
    shares, axes = np.linalg.eigh(whiten @ missing @ whiten.T)
    return (root @ axes * np.maximum(1 - shares, min(0.2, draws**-0.5))) @ (root @ axes).T
