"""Parameters from the locally complete rows, and by EM."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pljax._loop import Progress
from pljax._tracing import PyTree
from pljax.estimators.bayesnet.regressions import COLLINEAR, LEAST_VARIANCE, standardisation
from pljax.models.bayesnet.network import BayesianNetwork
from pljax.samplers.bayesnet.chain import Chain

WORK = 2**20  # of one sweep, unless the least possible is more
TOLERANCE = 1e-6  # of a step's gain in log-likelihood, for each parameter
NOISY_GAIN = 0.25  # likewise, up to which Monte Carlo noise explains a gain that does not fall
AVERAGED_STEPS = 8
SMOOTHING = 0.05  # rows in each cell of a table, so that sampling rules nothing out


class Tally:
    """A family's sufficient statistics: counts, or standardised sums of products in each cell."""

    def __init__(self, model: BayesianNetwork, node: int, units: np.ndarray) -> None:
        """`units` holds the centre and scale of the family's continuous columns."""
        self.model, self.node, self.shape = model, node, model.table_shape(node)
        self.centres, self.scales = units.T
        self.sums = np.zeros((len(units) + 1, len(units) + 1, math.prod(self.shape)))

    def add(
        self,
        values: Sequence[np.ndarray],
        weights: np.ndarray,
        covariance: Callable[[int, int], np.ndarray] | None = None,
    ) -> None:
        index, first = self.model.cell(self.node, values), len(self.shape)
        terms = [1.0, *map(np.divide, map(np.subtract, values[first:], self.centres), self.scales)]
        for a, b in itertools.combinations_with_replacement(range(len(terms)), 2):
            product = terms[a] * terms[b]
            if a and covariance:
                scale = self.scales[a - 1] * self.scales[b - 1]
                product += covariance(first + a - 1, first + b - 1) / scale
            self.sums[a, b] += np.bincount(index, weights * product, self.sums.shape[-1])
            self.sums[b, a] = self.sums[a, b]

    def estimate(self, smoothing: float = 0.0) -> PyTree:
        """A configuration with too few rows is uniform, or has the column's own mean and spread."""
        if not len(self.scales):
            counts = self.sums.reshape(self.shape) + smoothing
            counts = np.where(counts.sum(-1, keepdims=True) > 0, counts, 1)
            return counts / counts.sum(-1, keepdims=True)
        sums = np.moveaxis(self.sums, -1, 0)
        rows = sums[:, 0, 0]
        rare = rows < len(self.scales) + 0.5
        inverse = np.linalg.pinv(sums[:, :-1, :-1], COLLINEAR, hermitian=True)
        fitted = np.where(rare[:, None], 0, (inverse @ sums[:, :-1, -1:])[..., 0])
        variance = np.where(rare, 1, self._residual_squares(fitted) / np.maximum(rows, 1))
        slopes = fitted[:, 1:] * self.scales[-1] / self.scales[:-1]
        intercept = self.centres[-1] + fitted[:, 0] * self.scales[-1] - slopes @ self.centres[:-1]
        sd = np.sqrt(np.maximum(variance, LEAST_VARIANCE)) * self.scales[-1]
        return {
            "intercept": intercept.reshape(self.shape),
            "coefficients": slopes.reshape(*self.shape, slopes.shape[1]),
            "sd": sd.reshape(self.shape),
        }

    def _residual_squares(self, fitted: np.ndarray) -> np.ndarray:
        weights = np.concatenate([-fitted, np.ones((len(fitted), 1))], axis=1)
        return np.einsum("ca,abc,cb->c", weights, self.sums, weights)

    def distance(self, old: PyTree, new: PyTree) -> float:
        """About the log-likelihood that a step from `old` to the estimate `new` gains."""
        if not len(self.scales):
            rows = self.sums.reshape(self.shape).sum(-1, keepdims=True)
            return float(np.sum(2 * rows * (np.sqrt(new) - np.sqrt(old)) ** 2))
        sd = new["sd"].ravel()
        slopes = (new["coefficients"] - old["coefficients"]).reshape(len(sd), -1)
        shift = (new["intercept"] - old["intercept"]).ravel() + slopes @ self.centres[:-1]
        step = np.column_stack([shift, slopes * self.scales[:-1]]) / sd[:, None]
        spread = self.sums[0, 0] @ np.log(sd / old["sd"].ravel()) ** 2
        return float(np.einsum("ca,abc,cb->", step, self.sums[:-1, :-1], step) / 2 + spread)


class Tallies:
    """A `Tally` for each node, in the units of one table."""

    def __init__(self, model: BayesianNetwork, units: np.ndarray) -> None:
        self.model, self.families = model, model.families
        self.each = [
            Tally(model, node, units[[i for i in family if not model.labels[i]]])
            for node, family in enumerate(self.families)
        ]

    def add_rows(self, x: np.ndarray, seen: np.ndarray, weight: float = 1.0) -> "Tallies":
        """For each family, the rows in which all of it is `seen`."""
        for tally, family in zip(self.each, self.families, strict=True):
            rows = np.flatnonzero(seen[:, family].all(1))
            tally.add([x[:, i][rows] for i in family], np.full(len(rows), weight))
        return self

    def add_sweep(self, chain: Chain, theta: PyTree, free: np.ndarray, weight: float) -> "Tallies":
        """The expected statistics, given all but the free cells."""
        self.add_rows(chain.x, chain.active & ~free, weight)
        for _, posterior in chain.sweep(theta, free):
            for tally, family in zip(self.each, posterior.families, strict=True):
                values = [posterior.mean(family, k) for k in range(len(family.values))]
                covariance = functools.partial(posterior.covariance, family)
                tally.add(values, weight * posterior.weights[family.states], covariance)
        return self

    def estimate(self, smoothing: float = 0.0) -> PyTree:
        estimates = (tally.estimate(smoothing) for tally in self.each)
        return dict(zip(self.model.nodes, estimates, strict=True))

    def distances(self, old: PyTree, new: PyTree) -> np.ndarray:
        pairs = zip(self.each, self.model.nodes, strict=True)
        return np.array([tally.distance(old[node], new[node]) for tally, node in pairs])


def units_of(model: BayesianNetwork, x: np.ndarray) -> np.ndarray:
    pairs = zip(model.labels, x.T, strict=True)
    return np.array([(0, 1) if labels else standardisation(column) for labels, column in pairs])


def local_estimate(model: BayesianNetwork, x: np.ndarray, smoothing: float = 0.0) -> PyTree:
    return Tallies(model, units_of(model, x)).add_rows(x, ~np.isnan(x)).estimate(smoothing)


def em(
    model: BayesianNetwork, x: np.ndarray, rng: Any, max_steps: int, theta: PyTree = None
) -> tuple[PyTree, bool]:
    """The maximum of the likelihood of all that was seen, and whether it was reached.

    Where a sweep has to hold some holes, the steps are noisy, and the last few are averaged.
    """
    if not np.isnan(x).any():
        return local_estimate(model, x), True
    theta = theta or local_estimate(model, x, 1.0)
    chain, units, last = Chain(model, theta, x, rng), units_of(model, x), np.inf
    with Progress("EM", "steps") as progress:
        for _ in range(max_steps):
            free = chain.choose(WORK)
            noisy = chain.held(free).any()
            tallies = Tallies(model, units).add_sweep(chain, theta, free, 1.0)
            theta, old = tallies.estimate(SMOOTHING**2 if noisy else 0.0), theta
            gain = tallies.distances(old, theta).sum() / max(model.num_parameters, 1)
            progress.advance(1, 0.0)
            if gain < TOLERANCE and not noisy:
                return theta, True
            if noisy and last <= gain < NOISY_GAIN:
                break
            last = gain
        else:
            return theta, False
        tallies = Tallies(model, units)
        for _ in range(AVERAGED_STEPS):
            tallies.add_sweep(chain, theta, chain.choose(WORK), 1 / AVERAGED_STEPS)
            progress.advance(1, 0.0)
    return tallies.estimate(), True
