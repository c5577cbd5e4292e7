"""The covariance of block scores on a single network, from the effect of changing one site.

A score G is a sum of parts αᵢ, each of mean zero given all sites but i. So Cov(G, G′) is
Σᵢ E[αᵢ·G′], and each term can be averaged exactly over the label of i, which changes only the
blocks that touch i or its neighbours. Products of the observed scores would be far noisier.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array, PyTree, jit
from pljax.estimators.blocks import Pairs, Sites, pair_scores, site_scores
from pljax.estimators.coordinates import Coordinates

CHUNK = 2**15  # label-term pairs in one compiled call
ALTERNATIONS = 1000  # at most; each cuts the remainder by the squared correlation along an edge


class Reach(NamedTuple):
    """The terms that each probed site enters. A link is the number of the edge by which it
    reaches another site, or else one of the two constants below."""

    probes: np.ndarray
    near: np.ndarray  # rows (probe's number, site, link)
    far: np.ndarray  # rows (probe's number, edge, link to its first end, link to its second)


NONE, ITSELF = -2, -1


def reach_of(probes: np.ndarray, pairs: Pairs, pairable: np.ndarray) -> Reach:
    from scipy.sparse import csr_array

    size, first, second = len(pairable), np.asarray(pairs.first), np.asarray(pairs.second)

    def incident(chosen: np.ndarray) -> tuple[np.ndarray, ...]:
        edges = np.flatnonzero(_touches(chosen, pairs.first, pairs.second))
        own, other = np.r_[first[edges], second[edges]], np.r_[second[edges], first[edges]]
        kept = chosen[own]
        return own[kept], other[kept], np.tile(edges, 2)[kept]

    number = np.full(size, -1)
    number[probes] = np.arange(len(probes))
    own, other, edges = incident(number >= 0)
    near = (
        np.r_[number[probes], number[own]],
        np.r_[probes, other],
        np.r_[0 * probes + ITSELF, edges],
    )
    touched = np.zeros(size, bool)
    touched[near[1]] = pairable[near[1]]
    own, other, edges = incident(touched)
    own, edges = own[pairable[other]], edges[pairable[other]]
    # One sparse product finds each (probe, edge) once, with both links packed into its entry.
    distinct, column = np.unique(edges, return_inverse=True)
    links = csr_array((near[2].astype(np.int64) - NONE, near[:2]), (len(probes), size))
    ends = csr_array(
        (np.where(own == first[edges], 2**32, 1), (own, column)), (size, len(distinct))
    )
    found = (links @ ends).tocoo()
    far = found.row, distinct[found.col], (found.data >> 32) + NONE, (found.data & 2**32 - 1) + NONE
    return Reach(probes, np.stack(near, dtype=np.int32), np.stack(far, dtype=np.int32))


@jit
def _touches(chosen: Array, first: Array, second: Array) -> Array:
    return chosen[first] | chosen[second]


class Scene(NamedTuple):
    """The data, and the θ at which scores are taken."""

    coordinates: Coordinates
    vector: Array
    sites: Sites
    pairs: Pairs

    @property
    def model(self) -> Any:
        return self.coordinates.model

    def gradient(self, function: Callable[[PyTree], Array]) -> Array:
        return jax.jacfwd(lambda vector: function(self.coordinates.theta(vector)))(self.vector)

    def bonds(self, edges: Array) -> PyTree:
        return jax.tree.map(lambda values: values[jnp.maximum(edges, 0)], self.pairs.bonds)

    def seen_from(self, probe: Array, label: Array, site: Array, link: Array) -> Sites:
        """Each site, were the probe at the other end of its link to have this label."""
        sites, old = self.sites.take(site), self.sites.label[probe]
        new = jnp.where(link >= 0, label, old)
        context = self.model.shifted(sites.context, self.bonds(link), old, new)
        return sites._replace(context=context, label=jnp.where(link == ITSELF, label, sites.label))


def moments(
    scene: Scene, reach: Reach, weights: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The slope (K, p, p) of each class's score, and their covariance (K, p, K, p).

    `weights` are (K − 1, sites), and the last class is that of the pair scores. `shares` are how
    many sites each probe stands for.
    """
    labels, probes = len(scene.model.support.values), reach.probes
    scene = jax.device_put(scene)

    def evaluate(function: Callable[..., Any], rows: np.ndarray, width: int) -> list[np.ndarray]:
        size, count = max(1, CHUNK // width), rows.shape[1]
        rows = np.r_[[probes[rows[0]]], rows[1:]].astype(np.int32)
        rows = np.pad(rows, ((0, 0), (0, -count % size)))
        pieces = [function(scene, part) for part in np.split(rows, rows.shape[1] // size, 1)]
        return [np.concatenate(each)[:count] for each in zip(*pieces, strict=True)]

    def by_probe(numbers: np.ndarray, factors: Any, values: np.ndarray) -> np.ndarray:
        columns = values.reshape(len(values), -1).T
        sums = [np.bincount(numbers, factors * column, len(probes)) for column in columns]
        return np.transpose(sums).reshape(len(probes), *values.shape[1:])

    number, site, _ = reach.near
    scores, chances, instruments = evaluate(_near, reach.near, labels**2)
    own, chances = scores[: len(probes)], chances[: len(probes)]  # the first rows are the probes'
    parts = [row[probes, None, None] * own for row in weights] + [by_probe(number, 1, instruments)]
    totals = [by_probe(number, row[site], scores) for row in weights] + [0 * own]
    if reach.far.size:
        totals[-1] = by_probe(reach.far[0], 1, *evaluate(_far, reach.far, labels))
    parts = np.array(parts) * (shares[:, None] * chances)[..., None]
    covariance = np.einsum("ksap,lsaq->kplq", parts, totals, optimize=True)
    slopes = np.einsum("ksap,saq->kpq", parts, own, optimize=True)
    return (slopes + slopes.mT) / 2, (covariance + covariance.transpose(2, 3, 0, 1)) / 2


def _each_label(scene: Scene, function: Callable[[PyTree, Array], Array]) -> Array:
    """The gradient of `function(θ, label)`, as (rows, labels, parameters)."""
    labels = np.arange(len(scene.model.support.values), dtype=np.int32)
    found = scene.gradient(lambda theta: jax.vmap(lambda label: function(theta, label))(labels))
    return found.swapaxes(0, 1)


@jit
def _far(scene: Scene, rows: Array) -> tuple[Array]:
    probe, edge, *links = rows

    def score(theta: PyTree, label: Array) -> Array:
        one, other = (
            scene.seen_from(probe, label, end[edge], link)
            for end, link in zip(scene.pairs[:2], links, strict=True)
        )
        return pair_scores(scene.model, theta, one, other, scene.bonds(edge))

    return (_each_label(scene, score),)


@jit
def _near(scene: Scene, rows: Array) -> tuple[Array, Array, Array]:
    """The site's score at each label of the probe, its conditional, and the link's share of α."""
    model, (probe, site, link) = scene.model, rows
    one, other, bonds = scene.sites.take(probe), scene.sites.take(site), scene.bonds(link)
    labels = jnp.arange(len(model.support.values))[:, None]

    def joint(theta: PyTree) -> Array:
        """log p(a, b | the rest), as (a, b, rows)."""
        bonus = model.bonus(theta, bonds)
        first, second = (
            model.logits(theta, near.context) - bonus * (labels == far.label)
            for near, far in ((one, other), (other, one))
        )
        logits = first[:, None] + second + bonus * (labels[:, None] == labels)
        return logits - jax.nn.logsumexp(logits, (0, 1))

    theta = scene.coordinates.theta(scene.vector)
    pairs = (link >= 0) & (one.pairing != 0) & (other.pairing != 0)
    share = _share_of_first(
        joint(theta), jnp.where(pairs, jnp.moveaxis(scene.gradient(joint), -1, 0), 0)
    )
    return (
        _each_label(
            scene, lambda t, a: site_scores(model, t, scene.seen_from(probe, a, site, link))
        ),
        jax.nn.softmax(model.logits(theta, other.context), 0).T,
        jnp.where(labels == other.label, share, 0).sum(-2).T,
    )


def _share_of_first(joint: Array, score: Array) -> Array:
    """Splits a block's score (p, a, b, rows) into two parts, of mean zero over a and over b, by
    taking out those means in turn. Returns the first part, less the first site's own score."""
    given_b, given_a = jax.nn.softmax(joint, 0), jax.nn.softmax(joint, 1)

    def over_a(values: Array) -> Array:
        return (given_b * values).sum(1, keepdims=True)

    def over_b(values: Array) -> Array:
        return (given_a * values).sum(2, keepdims=True)

    def going(carry: tuple[Array, Array, Array]) -> Array:
        return (jnp.abs(carry[0]).max() > 1e-4 * scale) & (carry[2] < ALTERNATIONS)

    def alternate(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        return over_b(over_a(carry[0])), carry[1] + carry[0], carry[2] + 1

    start, scale = (score + over_b(score)) / 2, jnp.abs(score).max()
    rest = over_b(over_a(start))
    total = start - score + jax.lax.while_loop(going, alternate, (rest, 0 * rest, 0))[1]
    return total - over_a(total)
