"""The weights of sites and edges that give the pseudo-likelihood its least variance."""

import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array, PyTree, is_traced, jit, precision, widened
from pljax.estimators import flips, surrogates
from pljax.estimators.blocks import Blocks, Pairs
from pljax.estimators.coordinates import Coordinates
from pljax.estimators.fit import Fit
from pljax.estimators.penalties import Penalty
from pljax.estimators.problem import Problem
from pljax.estimators.pseudo import pseudo_loss, require_usable
from pljax.estimators.sandwich import Sandwich
from pljax.estimators.solving import Options, solve, starting_point
from pljax.models import Model, columns
from pljax.models.centrality import FEATURES, degree
from pljax.models.network import plain
from pljax.models.observations import Observations

HUB = 64  # the degree above which a node's edges are not blocks: one neighbour hardly moves it
TERMS = 2**19  # about how many block terms the probes reach, at two labels
FEWEST_PROBES = 512
USUAL_PAIR_WEIGHT = 0.5  # which is best as the coupling goes to zero
CAUTION = 0.02  # the gain in relative variance that a unit step from the usual weights must bring


def optimal_fit(
    model: Model, data: Observations, start: PyTree, features: Any, blocks: bool
) -> Fit:
    theta, _ = starting_point(model, data, start)
    if is_traced(model, data, theta, jax.device_put(0)):
        raise TypeError(
            "the optimal weights are found on the host, so not under jit, vmap or grad; pass "
            "another scheme, or site_weights"
        )
    graph = model.as_graph(theta)
    if graph is None:
        raise ValueError(
            "optimal weights need an Ising or Potts model whose edges reward equal labels, with "
            "its usual parameters; for this model pass another scheme, or site_weights"
        )
    require_usable(model, data)
    with precision(True):
        flat = jax.tree.map(lambda v: v.reshape(len(v), -1) if v.ndim > 1 else v, data)
        graph, flat = widened((graph, flat))
        classes = _Classes.of(pseudo_loss(graph, flat, theta), data, features, blocks)

        def fit_with(loss: Blocks, start: PyTree) -> Fit:
            return solve("adaptive_pl", lambda *_: loss, Sandwich(), model, data, Options(start))

        pilot = fit_with(classes.plain, theta)
        if not pilot.converged:
            return pilot
        probes = _Probes.of(classes, pilot.theta)
        mix = _best_mix(*probes.moments(classes, pilot.theta), pilot.theta, model, blocks)
        for share in (1, 0.5, 0.25, 0):  # an objective with negative weights need not be convex
            chosen = mix * share + (1 - share) * np.eye(len(mix))[0]
            loss = classes.mixed(chosen)
            if (fit := fit_with(loss, pilot.theta)).converged:
                break
    weights = (chosen[:-1] @ classes.features).reshape(model.shape)
    details = {"site_weights": weights} | ({"pair_weight": chosen[-1]} if blocks else {})
    return dataclasses.replace(
        fit, uncertainty=_Covariance(classes, probes, chosen, loss), details=details
    )


class _Classes(NamedTuple):
    """The sums of site and pair scores that a fit mixes. Rows of data are copies of the graph."""

    plain: Blocks
    pairs: Pairs
    pairable: np.ndarray
    features: np.ndarray  # (classes, nodes), the first being constant
    degrees: np.ndarray

    @classmethod
    def of(cls, loss: Any, data: Observations, features: Any, blocks: bool) -> "_Classes":
        model, rows = loss.model, data.rows
        size, ends = model.num_sites, model.graph.all_ends()
        degrees, found = degree(size, *ends), [np.ones(size)]
        for feature in [features] if isinstance(features, str | np.ndarray) else features:
            if not isinstance(feature, str):
                values = columns.finite(plain(np.ravel(feature), "features"), "features")
            elif feature in FEATURES:
                values = degrees if feature == "degree" else FEATURES[feature](size, *ends)
                values = np.log1p(values / (values.mean() or 1), dtype=np.float32).astype(float)
            else:
                raise ValueError(
                    f"features must be arrays, or among {list(FEATURES)}; got {feature!r}"
                )
            if len(values) != size:
                raise ValueError(f"a feature has {len(values):,} values for {size:,} nodes")
            if np.ptp(values) > 0:
                found.append((values - values.mean()) / values.std())
        pairs = Pairs(model.graph.first, model.graph.second, model.bonds())
        if rows > 1:
            shifts = size * np.arange(rows, dtype=np.int32)[:, None]
            bonds = jax.tree.map(lambda values: np.tile(values, rows), pairs.bonds)
            pairs = Pairs(*((end + shifts).ravel() for end in ends), bonds)
        degrees = np.tile(degrees, rows)
        pairable = (np.asarray(loss.weights) > 0) & (degrees <= HUB) & blocks
        return cls(loss, pairs, pairable, np.array(found), degrees)

    @property
    def counts(self) -> np.ndarray:
        """How many times each site counts: zero if its conditional involves an unseen one."""
        return np.asarray(self.plain.weights)

    def weights(self) -> np.ndarray:
        return np.tile(self.features, len(self.counts) // self.features.shape[1])

    def mixed(self, mix: np.ndarray) -> Any:
        plain, paired = self.plain, mix[-1] != 0 and self.pairable.any()
        sites = plain.sites._replace(pairing=self.counts * self.pairable if paired else None)
        weights, pairs = mix[:-1] @ self.weights() * self.counts, self.pairs if paired else None
        return Blocks(
            plain.model, sites, weights, plain.weight, pairs, np.asarray(mix[-1])
        ).compacted()


class _Probes(NamedTuple):
    reach: flips.Reach
    shares: np.ndarray

    @classmethod
    def of(cls, classes: _Classes, theta: PyTree) -> "_Probes":
        """All sites, or on a large graph a sample, drawn by how much each tells about θ."""
        degrees, counts = classes.degrees, classes.counts
        paired = np.where(classes.pairable, degrees, 0)
        cost = (1 + degrees.mean()) * (1 + (paired @ paired) / max(degrees.sum(), 1))
        labels = len(classes.plain.model.support.values)
        wanted = max(FEWEST_PROBES, 2 * TERMS / labels / cost)
        chances = 1.0 * (counts > 0)
        if wanted < chances.sum():
            coordinates = Coordinates(classes.plain.model, theta)
            worth = np.asarray(_leverages(classes.plain, coordinates, coordinates.vector(theta)))
            chances = np.minimum(
                wanted * (0.8 * worth / worth.sum() + 0.2 * chances / chances.sum()), 1
            )
        probes = np.flatnonzero(np.random.default_rng(0).random(len(chances)) < chances)
        reach = flips.reach_of(probes, classes.pairs, classes.pairable)
        return cls(reach, counts[probes] / chances[probes])

    def moments(self, classes: _Classes, theta: PyTree) -> tuple[np.ndarray, np.ndarray]:
        coordinates = Coordinates(classes.plain.model, theta)
        sites = classes.plain.sites._replace(pairing=classes.pairable)
        scene = flips.Scene(coordinates, coordinates.vector(theta), sites, classes.pairs)
        weights = classes.weights() * (classes.counts > 0)
        return flips.moments(scene, self.reach, weights, self.shares)


@jit
def _leverages(loss: Blocks, coordinates: Coordinates, vector: Array) -> Array:
    """Each site's share of the information on each parameter, summed over the parameters."""

    def log_chances(vector: Array) -> Array:
        logits = loss.model.logits(coordinates.theta(vector), loss.sites.context)
        return jax.nn.log_softmax(logits.astype(jnp.float32), 0)

    def add(total: Array, direction: Array) -> tuple[Array, None]:
        values, slopes = jax.jvp(log_chances, (vector,), (direction,))
        information = (jnp.exp(values) * slopes**2).sum(0) * loss.weights.astype(jnp.float32)
        return total + information / information.sum(), None

    return jax.lax.scan(add, jnp.zeros(len(loss.weights), jnp.float32), jnp.eye(len(vector)))[0]


def _variances(slopes: np.ndarray, spread: np.ndarray, mix: np.ndarray) -> np.ndarray:
    slope = np.einsum("k,kpq->pq", mix, slopes)
    inverse = np.linalg.inv(slope)
    found = np.einsum("ap,k,kplq,l,qa->a", inverse, mix, spread, mix, inverse)
    return found if np.linalg.eigvalsh(slope)[0] > 0 and found.min() > 0 else found + np.inf


def _best_mix(
    slopes: np.ndarray, spread: np.ndarray, theta: PyTree, model: Model, blocks: bool
) -> np.ndarray:
    """Minimises the mean variance relative to plain weights; the couplings count for half."""
    from scipy.optimize import minimize

    usual = np.eye(len(slopes))[0]
    base, couplings = _variances(slopes, spread, usual), np.size(theta["coupling"])
    if not np.isfinite(base).all():
        return usual
    importance = np.where(
        np.arange(len(base)) < couplings, 1 / couplings, 1 / max(len(base) - couplings, 1)
    )
    importance /= importance.sum()
    usual[-1] = USUAL_PAIR_WEIGHT * blocks
    free = np.eye(len(usual))[1 : len(usual) - (not blocks)]

    def objective(step: np.ndarray) -> float:
        found = importance @ (_variances(slopes, spread, usual + step @ free) / base)
        return min(found, 1e3) + CAUTION * step @ step

    if not len(free):
        return usual
    options = {
        "xatol": 0.01,
        "fatol": 1e-4,
        "initial_simplex": 0.2 * np.eye(len(free) + 1, len(free)),
    }
    best = minimize(objective, np.zeros(len(free)), method="Nelder-Mead", options=options)
    return usual + best.x @ free if best.fun < 1 else np.eye(len(usual))[0]


class _Covariance(eqx.Module):
    classes: _Classes
    probes: _Probes
    mix: Array
    loss: Blocks

    def __call__(self, fit: Fit) -> Array:
        with precision(True):
            theta, mix = widened(fit.theta), self.mix
            slopes, spread = self.probes.moments(self.classes, theta)
            coordinates = Coordinates(self.loss.model, theta)
            vector = coordinates.vector(theta)
            hessian = np.asarray(_hessian(Problem(self.loss, Penalty(), coordinates), vector))
            lift = np.asarray(coordinates.jacobian(vector))
        inverse = surrogates.inverse(np.einsum("k,kpq->pq", mix, slopes))
        spread = np.einsum("k,kplq,l->pq", mix, spread, mix)
        # The probes' own slope errs as their spread does, so it stands on one side.
        covariance = inverse @ spread @ surrogates.inverse(hessian * float(self.loss.weight))
        return lift @ (covariance + covariance.T) @ lift.T / 2


@jit
def _hessian(problem: Problem, vector: Array) -> Array:
    return problem.derivatives(vector)[2]
