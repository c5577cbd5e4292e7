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

from pljax._tracing import Array, PyTree, follow, jit, to_host
from pljax.estimators.blocks import Pairs, Sites, in_batches, pair_scores, site_scores
from pljax.estimators.coordinates import Coordinates
from pljax.models.support import log_softmax, softmax, total

CHUNK = 2**15  # label-term pairs in one compiled call
ALTERNATIONS = 1000  # at most; each cuts the remainder by the squared correlation along an edge
FAR_EDGES = 2  # sampled at each neighbour of a probe, whose effect on them is small
NONE, ITSELF = -2, -1


class Reach(NamedTuple):
    """The terms that each probed site enters. A link is the number of the edge that joins the
    probe to a site, or `NONE` or `ITSELF`."""

    probes: np.ndarray
    near: np.ndarray  # columns (probe's number, site, link); the probes themselves come first
    far: np.ndarray  # columns (probe's number, site, link, other site, its link, their edge)
    factors: np.ndarray  # how many edges each of `far` stands for


def reach_of(probes: np.ndarray, pairs: Pairs, pairable: np.ndarray) -> Reach:
    size = len(pairable)
    number, at_probes = np.full(size, -1), _incident(probes, pairs, size)
    probe, site, link = at_probes
    number[probes] = np.arange(len(probes))
    near = np.c_[[number[probes], probes, 0 * probes + ITSELF], [number[probe], site, link]]
    keys, links = probe * size + site, link
    probe, site, link = (row[pairable[site]] for row in (probe, site, link))
    direct = np.array([number[probe], site, link, probe, 0 * probe + ITSELF, link])
    direct = direct[:, pairable[probe]]

    own, others, edges = at_probes if np.all(number[site] >= 0) else _incident(site, pairs, size)
    degrees = np.bincount(own, minlength=site.max(initial=0) + 1)
    count = degrees[site]
    first = np.cumsum(degrees)[site] - count
    taken = np.minimum(count, FAR_EDGES)
    row, turn = np.nonzero(np.arange(FAR_EDGES) < taken[:, None])
    stride, phase = (count / taken)[row], np.random.default_rng(0).random(len(site))[row]
    half = first[row] + ((turn + phase) * stride).astype(int)
    probe, other = probe[row], others[half]
    place = np.minimum(np.searchsorted(keys, probe * size + other), len(keys) - 1)
    closes = keys[place] == probe * size + other  # a triangle's far edge is met from both ends
    onward = number[probe], site[row], link[row], other, np.where(closes, links[place], NONE)
    kept = (other != probe) & pairable[other]
    far = np.c_[direct, np.array([*onward, edges[half]])[:, kept]]
    return Reach(probes, near, far, np.r_[np.ones(direct.shape[1]), (stride / (1 + closes))[kept]])


def _incident(sites: np.ndarray, pairs: Pairs, size: int) -> tuple[np.ndarray, ...]:
    """(site, neighbour, edge) for all edges at these sites, sorted."""
    from scipy.sparse import csr_array

    chosen = np.zeros(size, bool)
    chosen[sites] = True
    edges = np.flatnonzero(_touches(chosen, pairs.first, pairs.second))
    first, second = (np.asarray(end)[edges] for end in pairs[:2])
    own, other = np.r_[first, second], np.r_[second, first]
    kept = chosen[own]
    found = csr_array((np.tile(edges, 2)[kept], (own[kept], other[kept])), (size, size)).tocoo()
    return found.row.astype(np.int64), found.col, found.data


@jit
def _touches(chosen: Array, first: Array, second: Array) -> Array:
    return follow(chosen, first) | follow(chosen, second)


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
        return jax.tree.map(lambda values: follow(values, jnp.maximum(edges, 0)), self.pairs.bonds)

    def seen_from(self, probe: Array, label: Array, site: Array, link: Array) -> Sites:
        """Each site, were the probe at the other end of its link to have this label."""
        sites, old = self.sites.take(site), follow(self.sites.label, probe)
        new = jnp.where(link >= 0, label, old)
        context = self.model.shifted(sites.context, self.bonds(link), old, new)
        return sites._replace(context=context, label=jnp.where(link == ITSELF, label, sites.label))


class Moments(NamedTuple):
    """Of the scores of K classes of blocks. The sum of parts·totals is their covariance."""

    slopes: np.ndarray  # (K, parameters, parameters)
    parts: np.ndarray  # (K, probes, labels, parameters): α, times the label's probability
    totals: np.ndarray  # likewise: the score, up to a constant for each probe


def moments(scene: Scene, reach: Reach, weights: np.ndarray, shares: np.ndarray) -> Moments:
    """`weights` are (K − 1, near sites), and the last class is that of the pair scores. `shares`
    are how many sites each probe stands for."""
    labels, probes = len(scene.model.support.values), reach.probes
    scene = jax.device_put(to_host(scene, np.float32))
    most = len(scene.sites.label) + 2 * len(scene.pairs.first)

    def evaluate(function: Callable[..., Any], rows: np.ndarray, width: int) -> list[np.ndarray]:
        size, count = int(np.clip(CHUNK // width, 1, most)), rows.shape[1]
        rows = np.r_[[probes[rows[0]]], rows[1:]].astype(np.int32)
        rows = np.pad(rows, ((0, 0), (0, -count % size)))
        pieces = [function(scene, part) for part in np.split(rows, rows.shape[1] // size, 1)]
        return [np.concatenate(each)[:count] for each in zip(*pieces, strict=True)]

    def by_probe(numbers: np.ndarray, factors: Any, values: np.ndarray) -> np.ndarray:
        columns = values.reshape(len(values), -1).T
        sums = [np.bincount(numbers, factors * column, len(probes)) for column in columns]
        return np.transpose(sums).reshape(len(probes), *values.shape[1:])

    number = reach.near[0]
    scores, chances, instruments = evaluate(_near, reach.near, labels**2)
    own, chances = scores[: len(probes)], chances[: len(probes)]  # the first rows are the probes'
    parts = [row[: len(probes), None, None] * own for row in weights] + [
        by_probe(number, 1, instruments)
    ]
    totals = [by_probe(number, row, scores) for row in weights] + [0 * own]
    if reach.far.size:
        totals[-1] = by_probe(reach.far[0], reach.factors, *evaluate(_far, reach.far, labels))
    parts = np.array(parts) * (shares[:, None] * chances)[..., None]
    slopes = np.einsum("ksap,saq->kpq", parts, own, optimize=True)
    return Moments((slopes + slopes.mT) / 2, parts, np.array(totals))


def plain_spread(scene: Scene, usable: Array) -> Array:
    """The covariance of the unweighted site scores, from every site and edge. It can be traced."""
    model = scene.model

    def products(sites: Sites, weights: Array, scores: Callable[[PyTree, Array], Array]) -> Array:
        chances = softmax(model.logits(scene.coordinates.theta(scene.vector), sites.context))
        own = scene.gradient(lambda theta: log_softmax(model.logits(theta, sites.context)))
        own *= (chances * weights)[..., None]
        return jnp.einsum("asp,saq->pq", own, _each_label(scene, scores))

    def of_sites(part: tuple[Sites, Array]) -> Array:
        return products(*part, lambda t, a: site_scores(model, t, part[0]._replace(label=a)))

    def of_edges(edges: Array) -> Array:
        first, second = (follow(end, edges) for end in scene.pairs[:2])
        return products(
            scene.sites.take(first),
            follow(usable, first) & follow(usable, second),
            lambda t, a: site_scores(model, t, scene.seen_from(first, a, second, edges)),
        )

    width, edges = len(model.support.values) * len(scene.vector), len(scene.pairs.first)
    across = in_batches(of_edges, jnp.arange(edges, dtype=jnp.int32), width) if edges else 0
    return in_batches(of_sites, (scene.sites, usable), width) + 2 * across


def _each_label(scene: Scene, function: Callable[[PyTree, Array], Array]) -> Array:
    """The gradient of `function(θ, label)`, as (rows, labels, parameters)."""
    labels = np.arange(len(scene.model.support.values), dtype=np.int32)
    found = scene.gradient(lambda theta: jax.vmap(lambda label: function(theta, label))(labels))
    return found.swapaxes(0, 1)


@jit
def _far(scene: Scene, rows: Array) -> tuple[Array]:
    probe, site, link, other, other_link, edge = rows

    def score(theta: PyTree, label: Array) -> Array:
        ends = (scene.seen_from(probe, label, *end) for end in ((site, link), (other, other_link)))
        return pair_scores(scene.model, theta, *ends, bonds=scene.bonds(edge))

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
        return log_softmax(logits.reshape(-1, len(link))).reshape(logits.shape)

    theta = scene.coordinates.theta(scene.vector)
    pairs = (link >= 0) & (one.pairing != 0) & (other.pairing != 0)
    share = _share_of_first(
        joint(theta), jnp.where(pairs, jnp.moveaxis(scene.gradient(joint), -1, 0), 0)
    )
    return (
        _each_label(
            scene, lambda t, a: site_scores(model, t, scene.seen_from(probe, a, site, link))
        ),
        softmax(model.logits(theta, other.context)).T,
        total(jnp.where(labels == other.label, share, 0), 2).T,
    )


def _share_of_first(joint: Array, score: Array) -> Array:
    """Splits a block's score (p, a, b, rows) into two parts, of mean zero over a and over b, by
    taking out those means in turn. Returns the first part, less the first site's own score."""
    given_b, given_a = softmax(joint), softmax(joint.swapaxes(0, 1)).swapaxes(0, 1)

    def over_a(values: Array) -> Array:
        return total(given_b * values, 1)[:, None]

    def over_b(values: Array) -> Array:
        return total(given_a * values, 2)[:, :, None]

    def going(carry: tuple[Array, Array, Array]) -> Array:
        return (jnp.abs(carry[0]).max() > 1e-4 * scale) & (carry[2] < ALTERNATIONS)

    def alternate(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        return over_b(over_a(carry[0])), carry[1] + carry[0], carry[2] + 1

    start, scale = (score + over_b(score)) / 2, jnp.abs(score).max()
    rest = over_b(over_a(start))
    first = start - score + jax.lax.while_loop(going, alternate, (rest, 0 * rest, 0))[1]
    return first - over_a(first)
