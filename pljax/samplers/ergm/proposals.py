"""How the next dyad to toggle is picked, and how likely each pick is.

A pick is one of three moves: a linked pair, any dyad, or the two ends of a two-path. Whichever
move made it, the Hastings ratio uses the chance of the dyad under their mixture. A tie whose odds
owe to homophily or to closure is then proposed about as often as it is removed, and so it is
seldom refused in either direction.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from pljax._scalar import get
from pljax._tracing import Array
from pljax.models.ergm.changes import counted_types
from pljax.models.ergm.counting import HUGE, independent_changes
from pljax.models.ergm.forms import Dyadic
from pljax.models.ergm.model import ERGM
from pljax.models.ergm.store import HIGH, LINKS, LOW, View

MAX_CLASSES = 128
UNIFORM_SHARE = 0.05
STALE = 1.0  # in log-odds

# The shares of the three moves. The fixed-density sampler has a row to add and a row to delete.
SHARES = {
    "auto": [(0.5, 0.5, 0.0)] * 2,
    "basic": [(0.0, 1.0, 0.0)] * 2,
    "tnt": [(0.5, 0.5, 0.0)] * 2,
    "ifd": [(0.0, 1.0, 0.0), (1.0, 0.0, 0.0)],
}
WITH_CLOSURE = [(0.45, 0.3, 0.25)] * 2


class Proposal(NamedTuple):
    """A dyad is picked as a pair of classes of nodes, and then a member of each."""

    shares: Array
    classes: Array  # of each node
    members: Array  # the nodes, class by class
    spans: Array  # (first, count) of each class among `members`
    cumulative: Array  # over the pairs of classes
    density: Array  # the chance of one dyad, for each pair of classes


def like_nodes(model: ERGM, most: int) -> tuple[np.ndarray, bool]:
    """A class for each node, and whether the dyadic terms are all constant within the classes."""
    network = model.network
    forms = [form for form in model.forms if isinstance(form, Dyadic) and not form.mutual]
    columns = [form.values for form in forms if form.values is not None]
    bins = network.num_nodes
    while True:
        classes = 1 * (np.arange(network.num_nodes) >= (network.bipartite or 0))
        for values in columns:
            distinct, codes = np.unique(values, return_inverse=True)
            if len(distinct) > bins:
                codes = np.digitize(values, np.linspace(distinct[0], distinct[-1], bins + 1)[1:-1])
            classes = np.unique(classes * (codes.max() + 1) + codes, return_inverse=True)[1]
        classes = classes - classes.min()
        if classes.max() < most:
            return classes, bins == network.num_nodes and len(columns) == len(forms)
        bins = min(3 * bins // 4, most)


class Proposer:
    """The proposal of a named kernel at each θ."""

    def __init__(self, model: ERGM, name: str) -> None:
        if name not in SHARES:
            raise ValueError(f"for an ERGM, kernel must be one of {tuple(SHARES)}; got {name!r}")
        network, classes = model.network, like_nodes(model, MAX_CLASSES)[0]
        closes = name == "auto" and counted_types(model.forms) and not network.bipartite
        count = 1 << int(classes.max()).bit_length()
        sizes, members = np.bincount(classes, minlength=count), np.argsort(classes, kind="stable")
        firsts = np.minimum(sizes.cumsum() - sizes, len(classes) - 1)
        pairs = members[firsts][np.indices((count, count)).reshape(2, -1).T]
        self.pairs = np.outer(sizes, sizes).ravel()
        if network.bipartite:
            self.pairs *= (pairs[:, 0] < network.bipartite) & (pairs[:, 1] >= network.bipartite)
        # A covariate of single dyads says nothing about a class.
        by_node = [getattr(f, "values", None) is not None for f in model.forms for _ in f.names]
        self.changes = independent_changes(model, pairs) * by_node * (name == "auto")
        self.model, self.holds_density = model, name == "ifd"
        self.is_symmetric, self.count = not network.directed, count
        shares = np.array(WITH_CLOSURE if closes else SHARES[name])
        classes, members = classes.astype(np.int32), members.astype(np.int32)
        spans = np.c_[firsts, sizes].astype(np.int32)
        self.blank = Proposal(shares, classes, members, spans, None, None)

    def __call__(self, coefficients: np.ndarray) -> Proposal:
        logits = np.clip(self.changes @ np.clip(coefficients, -HUGE, HUGE), -300, 300)
        weights = self.pairs / (1 + np.exp(-logits))
        chances = (1 - UNIFORM_SHARE) * weights / weights.sum()
        chances += UNIFORM_SHARE * self.pairs / self.pairs.sum()
        density = (chances / np.maximum(self.pairs, 1)).reshape(self.count, self.count)
        cumulative = np.append(0, chances.cumsum())
        density = density + density.T if self.is_symmetric else density
        return self.blank._replace(cumulative=cumulative / cumulative[-1], density=density)

    def is_stale(self, made_at: np.ndarray, coefficients: np.ndarray) -> bool:
        """Whether a new proposal is worth making. Any proposal is exact."""
        return np.abs(self.changes @ (coefficients - made_at)).max() > STALE

    def scatter(self, coefficients: np.ndarray, count: int, random: np.random.Generator) -> Array:
        """About `count` ties, each at a dyad picked on its own."""
        proposal = self(coefficients)
        cells = np.searchsorted(proposal.cumulative, random.random(2 * count), "right") - 1
        first, size = proposal.spans[np.stack(np.divmod(cells, self.count))].T
        ends = proposal.members[first + random.integers(size)]
        ends = np.sort(ends, axis=1) if self.is_symmetric else ends
        ends = ends[ends[:, 0] != ends[:, 1]]
        keys = ends @ np.array([len(proposal.classes), 1], np.int64)
        return ends[np.sort(np.unique(keys, return_index=True)[1])[:count]]


def pick(view: View, proposal: Proposal, shares: Array, uniforms: Array) -> tuple[Array, Array]:
    """A dyad, or a node twice where the move has nothing to offer."""

    def below(count: Array, which: int) -> Array:
        return jnp.int32(uniforms[which] * count)

    is_link, is_path = uniforms[0] < shares[0], uniforms[0] >= 1 - shares[2]
    is_any, links = ~is_link & ~is_path, view.at(LINKS)
    # The moves that are not made read the first entry of their tables, which is in the cache.
    end = below(2 * links, 1) * ~is_any
    link = view.plan.link(view.at(view.plan.order(end >> 1)))
    i, k = view.at(link + LOW + (end & 1)), view.at(link + HIGH - (end & 1))
    start, stop = view.span(k)
    j = view.at(start + below(stop - start - 1, 2) * is_path)
    j = jnp.where(is_path, jnp.where(j == i, view.at(jnp.where(is_path, stop - 1, start)), j), k)
    j = jnp.where(links == 0, i, j)

    count, cell = len(proposal.spans), np.int32(0)
    for bit in reversed(range(2 * (count.bit_length() - 1))):
        cell += jnp.int32(get(proposal.cumulative, cell + (1 << bit)) <= uniforms[1]) << bit

    def member(kind: Array, which: int) -> Array:
        first, size = get(proposal.spans, kind)
        return get(proposal.members, (first + below(size, which)) * is_any)

    i = jnp.where(is_any, member(cell >> (count.bit_length() - 1), 2), i)
    j = jnp.where(is_any, member(cell & (count - 1), 3), j)
    return (i, j) if view.plan.directed else (jnp.minimum(i, j), jnp.maximum(i, j))


def density(proposal: Proposal, i: Array, j: Array) -> Array:
    return get(
        proposal.density.ravel(),
        get(proposal.classes, i) * len(proposal.spans) + get(proposal.classes, j),
    )


def chance(shares: Array, density: Array, closure: Array, linked: Array, sides: Array) -> Array:
    """Of picking one dyad; `sides` is the number of links, or twice that if they are directed."""
    return shares[1] * density + (shares[0] * linked + shares[2] * closure) / jnp.maximum(sides, 1)
