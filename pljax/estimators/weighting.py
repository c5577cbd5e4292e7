"""The weights of sites and edges that give the pseudo-likelihood its least variance."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pljax._loop import Progress
from pljax._tracing import Array, PyTree, is_traced, jit, precision, to_host, widened
from pljax.estimators import flips
from pljax.estimators.blocks import Blocks, Pairs
from pljax.estimators.coordinates import Coordinates
from pljax.estimators.fit import Fit
from pljax.estimators.mixing import Mixer
from pljax.estimators.newton import newton
from pljax.estimators.penalties import Penalty
from pljax.estimators.problem import Problem
from pljax.estimators.pseudo import pseudo_loss, require_usable, site_information
from pljax.estimators.sandwich import Sandwich
from pljax.estimators.solving import NEWTON_STEPS, Options, solve, starting_point
from pljax.estimators.status import Status
from pljax.models import Model, columns
from pljax.models.centrality import FEATURES
from pljax.models.network import plain
from pljax.models.observations import Observations
from pljax.models.support import log_softmax, total

PROBED_EDGES = 2**15  # about how many edges the probes have in all, at two labels
FEWEST_PROBES = 2048
FARTHEST = 4.0  # from the pilot, in its standard errors, which a better estimate never needs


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
    with precision(True), Progress("adaptive_pl", "steps") as progress:
        flat = jax.tree.map(lambda v: v.reshape(len(v), -1) if v.ndim > 1 else v, data)
        graph, flat = widened((graph, flat))
        classes = _Classes.of(pseudo_loss(graph, flat, theta), data, features, blocks)
        options = Options(theta)
        pilot = solve("adaptive_pl", lambda *_: classes.plain, Sandwich(), model, data, options)
        if not pilot.converged:
            return pilot
        coordinates = Coordinates(graph, pilot.theta)
        near = coordinates.vector(pilot.theta)
        mixer = _mixer(classes, coordinates, near)
        mix, covariance = mixer.best(np.size(theta["coupling"]), blocks)
        (rough,) = mixer.covariances(mixer.plain[None])
        problem = Problem(classes.mixed(mix), Penalty(), coordinates)
        vector, status, _ = to_host(newton(problem, near, np.int32(NEWTON_STEPS), progress))
        lift = np.asarray(coordinates.jacobian(near))
    # With negative weights the objective need not be convex, and can have distant optima.
    if status != Status.CONVERGED or np.any((vector - near) ** 2 > FARTHEST**2 * np.diag(rough)):
        vector, mix, covariance = near, mixer.plain, rough
    weights = (mix[:-1] @ classes.features).reshape(model.shape)
    details = {"site_weights": weights} | ({"pair_weight": mix[-1]} if blocks else {})
    uncertainty = lift @ covariance @ lift.T if np.isfinite(covariance).all() else pilot.uncertainty
    theta = coordinates.theta(vector)
    return dataclasses.replace(pilot, theta=theta, uncertainty=uncertainty, details=details)


class _Classes(NamedTuple):
    """The sums of site and pair scores that a fit mixes. Rows of data are copies of the graph."""

    plain: Blocks
    pairs: Pairs
    pairable: np.ndarray
    features: np.ndarray  # (classes, nodes), the first being constant

    @classmethod
    def of(cls, loss: Any, data: Observations, features: Any, blocks: bool) -> "_Classes":
        model, rows = loss.model, data.rows
        size, ends = model.num_sites, model.graph.all_ends()
        found = [np.ones(size)]
        for feature in [features] if isinstance(features, str | np.ndarray) else features:
            if not isinstance(feature, str):
                values = columns.finite(plain(np.ravel(feature), "features"), "features")
            elif feature in FEATURES:
                values = FEATURES[feature](size, *ends)
                values = np.log1p(values / (values.mean() or 1), dtype=np.float32).astype(float)
            else:
                raise ValueError(
                    f"features must be arrays, or among {list(FEATURES)}; got {feature!r}"
                )
            if len(values) != size:
                raise ValueError(f"a feature has {len(values):,} values for {size:,} nodes")
            if np.ptp(values) > 0:
                found.append((values - values.mean()) / values.std())
        pairs = Pairs.of(model)
        if rows > 1:
            shifts = size * np.arange(rows, dtype=np.int32)[:, None]
            bonds = jax.tree.map(lambda values: np.tile(values, rows), pairs.bonds)
            first, second = ((end + shifts).ravel() for end in ends)
            pairs = Pairs(first, second, bonds)
        pairable = (np.asarray(loss.weights) > 0) & blocks
        return cls(loss, pairs, pairable, np.array(found))

    @property
    def counts(self) -> np.ndarray:
        """How many times each site counts: zero if its conditional involves an unseen one."""
        return np.asarray(self.plain.weights)

    def mixed(self, mix: np.ndarray) -> Any:
        plain, paired = self.plain, mix[-1] != 0 and self.pairable.any()
        sites = plain.sites._replace(pairing=self.counts * self.pairable if paired else None)
        weights = mix[:-1] @ self.features * self.counts.reshape(-1, plain.model.num_sites)
        pairs = (self.pairs, np.asarray(mix[-1])) if paired else (None, None)
        return Blocks(plain.model, sites, weights.ravel(), plain.weight, *pairs).compacted()


def _mixer(classes: _Classes, coordinates: Coordinates, vector: Array) -> Mixer:
    """From all sites, or on a large graph from a sample, drawn by how much each tells about θ."""
    counts, labels = classes.counts, len(classes.plain.model.support.values)
    degree = 2 * len(classes.pairs.first) / len(counts)
    wanted, chances = max(FEWEST_PROBES, 2 * PROBED_EDGES / labels / (1 + degree)), counts > 0
    if wanted < (usable := chances.sum()):
        worth = np.asarray(_leverages(classes.plain, coordinates, vector))
        chances = np.minimum(wanted * (0.8 * worth / worth.sum() + 0.2 * chances / usable), 1)
    probes = np.flatnonzero(np.random.default_rng(0).random(len(chances)) < chances)
    reach = flips.reach_of(probes, classes.pairs, classes.pairable)
    sites = classes.plain.sites._replace(pairing=classes.pairable)
    scene, near = flips.Scene(coordinates, vector, sites, classes.pairs), reach.near[1]
    weights = classes.features[:, near % classes.features.shape[1]] * (counts[near] > 0)
    moments = flips.moments(scene, reach, weights, counts[probes] / chances[probes])
    return Mixer(moments, counts[probes])


@jit
def _leverages(loss: Blocks, coordinates: Coordinates, vector: Array) -> Array:
    """Each site's share of the information on each parameter, summed over the parameters."""

    def log_chances(vector: Array) -> Array:
        return log_softmax(loss.model.logits(coordinates.theta(vector), loss.sites.context))

    vector, counts = vector.astype(jnp.float32), loss.weights.astype(jnp.float32)
    information = site_information(log_chances, vector) * counts
    return total(information / information.sum(1, keepdims=True))
