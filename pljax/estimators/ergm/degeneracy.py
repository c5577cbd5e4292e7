"""Phases far denser or sparser than the data, which a chain may never find by itself.

For networks with independent pairs at any density, θ·E g + entropy is a lower bound on log Z. If
that exceeds the weight of the networks near the data, the model is degenerate at θ.
"""

import numpy as np

from pljax._loop import Progress
from pljax.models.ergm.counting import HUGE, of_random
from pljax.models.ergm.forms import Dyadic
from pljax.models.ergm.model import ERGM
from pljax.samplers.ergm import chains
from pljax.samplers.ergm.chains import Chain, Runaway

FAR = 1.5  # in the log-odds of a tie
STAY = 32  # records for which a chain must be that far away to have left for good
LOOK = 512  # records between looks


def is_far(model: ERGM, ties: np.ndarray, observed: int) -> np.ndarray:
    logits, own = (np.log((n + 0.5) / (model.num_dyads - n + 0.5)) for n in (ties, observed))
    spread = np.sqrt(min(observed, model.num_dyads - observed) + 1)
    return (np.abs(logits - own) > FAR) & (np.abs(ties - observed) > 6 * spread)


def run_near(
    moving: list[Chain],
    coefficients: np.ndarray,
    records: int,
    spacing: int,
    observed: int,
    progress: Progress,
) -> np.ndarray:
    """`chains.run`, which raises `Runaway` as well if a chain settles far from `observed` ties."""
    blocks = []
    for block in np.array_split(np.arange(records), -(-records // LOOK)):
        blocks.append(chains.run(moving, coefficients, len(block), spacing, progress))
        if is_far(moving[0].model, blocks[-1][-STAY:, :, -1], observed).all(0).any():
            raise Runaway
    return np.concatenate(blocks)


class Phases:
    def __init__(self, model: ERGM, target: np.ndarray, observed: int) -> None:
        own = np.clip(observed / model.num_dyads, 1e-15, 1 - 1e-3)
        densities = np.r_[0, own * 0.1, np.geomspace(own, 1, 12), np.linspace(0.5, 0.98, 13)]
        far = densities[is_far(model, densities * model.num_dyads, observed)]
        both = far**2
        if model.network.directed:  # in a dense phase, the two ties of a pair may go together
            far, shares = np.broadcast_arrays(
                far[:, None], np.outer(far >= 0.5, [0, 0.3, 0.6, 0.85])
            )
            far, both = far.ravel(), (far**2 + shares * far * (1 - far)).ravel()
        near = own * np.array([1, 1.001])
        means = of_random(model, np.r_[near, far], np.r_[near**2, both])
        slope = (means[1] - means[0]) / (0.001 * own)
        # Rounded, or an infinite coefficient would blow up a rounding error.
        self.gaps, self.is_dense = (means[2:] - target).round(6), far > own
        self.bends = means[2:] - means[0] - (far - own)[:, None] * slope
        pair = both, far - both, far - both, 1 - 2 * far + both
        self.entropies = -model.num_dyads / 2 * sum(p * np.log(np.maximum(p, 1e-300)) for p in pair)
        self.can_run = np.array([not isinstance(f, Dyadic) for f in model.forms for _ in f.names])

    def _bounds(self, coefficients: np.ndarray) -> np.ndarray:
        return self.gaps @ np.clip(coefficients, -HUGE, HUGE) + self.entropies

    def ceiling(self, coefficients: np.ndarray, only_dense: bool = False) -> float:
        """The most that the far phases allow the log-likelihood to be."""
        return -self._bounds(coefficients)[self.is_dense | (not only_dense)].max(initial=-np.inf)

    def blame(self, coefficients: np.ndarray) -> np.ndarray:
        """How much more each column favours the heaviest far phase than its trend suggests."""
        blame = np.abs(coefficients)
        if len(self.gaps):
            blame = self.bends[self._bounds(coefficients).argmax()] * np.clip(
                coefficients, -HUGE, HUGE
            )
        return np.where(self.can_run, blame, -np.inf)
