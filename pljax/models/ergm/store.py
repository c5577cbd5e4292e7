"""A changing network in one array of integers, whose size is linear in the nodes and ties.

Two nodes with a tie in either direction are *linked*. Each node lists its links in one stretch of
a shared pool, and moves to a stretch twice as long when that is full, so hubs cost only their own
room. A change is first written to a journal, as (address, value) pairs, and then applied: XLA
updates an array in place only if it can see that no read is still to come.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pljax._scalar import get, put
from pljax._tracing import Array

NOWHERE, LINKS, TIES, TOP = range(4)  # the first addresses; writes to NOWHERE are never read
START, SIZE, ROOM, OUT, IN = range(5)  # of a node
PLACE, LOW, HIGH, SIDES = range(4)  # of a link; each side is a tie's presence and partner counts
SPARE = 8  # entries that every list starts with, beyond its expected size
FEWEST_LINKS = 2**11


class Store(NamedTuple):
    cells: Array
    marks: Array  # scratch: where each node stands in the list that was marked last
    journal: Array


@dataclasses.dataclass(frozen=True)
class Plan:
    """Where things lie in `Store.cells`."""

    nodes: int
    links: int  # that there is room for
    directed: bool
    counts: int  # kinds of shared partners that each tie keeps count of

    @classmethod
    def with_room(cls, nodes: int, ties: int, directed: bool, counts: int) -> "Plan":
        """In powers of two, so that networks of about one size share compiled code."""
        return cls(nodes, max(FEWEST_LINKS, 1 << (3 * ties // 2).bit_length()), directed, counts)

    @property
    def pool(self) -> int:
        return 6 * self.links + 8 * SPARE * self.nodes

    @property
    def block(self) -> int:
        """Entries of a list that are read at once: a loop's turn costs as much as several."""
        return 32 if self.links > max(8 * self.nodes, FEWEST_LINKS) else 8

    def node(self, node: Array) -> Array:
        return 4 + node * (5 if self.directed else 3)

    def order(self, place: Array) -> Array:
        """The links in use come first, and then the free ones."""
        return self.node(self.nodes) + place

    def link(self, link: Array) -> Array:
        return self.order(self.links) + link * (SIDES + (1 + self.directed) * (1 + self.counts))

    def tie(self, link: Array, source: Array, target: Array) -> Array:
        backwards = jnp.int32(source > target) if self.directed else 0
        return self.link(link) + SIDES + backwards * (1 + self.counts)

    def empty(self, degrees: np.ndarray) -> Store:
        """No ties, and room for about these degrees."""
        cells = np.zeros(self.link(self.links) + 2 * self.pool, np.int32)
        room = degrees + degrees // 2 + SPARE
        nodes = cells[self.node(0) : self.node(self.nodes)].reshape(self.nodes, -1)
        nodes[:, START], nodes[:, ROOM] = self.link(self.links) + room.cumsum() - room, room
        cells[self.order(0) : self.order(self.links)] = np.arange(self.links)
        cells[TOP] = self.link(self.links) + room.sum()
        journal = np.zeros(2 * (64 + (4 + 4 * self.counts) * self.nodes), np.int32)
        return Store(*map(jnp.array, (cells, np.zeros(self.nodes, np.int32), journal)))

    def has_room(self, cells: Array) -> Array:
        """For any one more tie."""
        end = self.link(self.links) + self.pool
        return (cells[LINKS] < self.links) & (cells[TOP] + 4 * (self.nodes + SPARE) < end)

    def ties(self, store: Store) -> np.ndarray:
        cells = np.asarray(store.cells)
        links = self.link(cells[self.order(0) : self.order(cells[LINKS])])
        ends = np.stack([cells[links + LOW], cells[links + HIGH]], 1)
        if not self.directed:
            return ends
        forwards, backwards = (cells[links + SIDES + at] > 0 for at in (0, 1 + self.counts))
        return np.concatenate([ends[forwards], ends[backwards, ::-1]])


class View(NamedTuple):
    """Reads one state of a store. A slot is the address of an entry in a node's list."""

    plan: Plan
    cells: Array

    def at(self, address: Array) -> Array:
        return get(self.cells, address)

    def span(self, node: Array) -> tuple[Array, Array]:
        start = self.at(self.plan.node(node) + START)
        return start, start + self.degree(node)

    def degree(self, node: Array, field: int = SIZE) -> Array:
        return self.at(self.plan.node(node) + field)

    def link_at(self, slot: Array) -> Array:
        return self.at(slot + self.plan.pool)

    def has(self, link: Array, source: Array, target: Array) -> Array:
        """Whether a link that is in use holds the tie in this direction."""
        return self.at(self.plan.tie(link, source, target)) > 0 if self.plan.directed else np.True_

    def hits(self, start: Array, stop: Array, test: Callable[[Array], Array]) -> Array:
        """A bit for each entry of one block, from `start`, that passes `test`."""
        width = self.plan.block
        passes = test(jax.lax.dynamic_slice(self.cells, [jnp.uint32(start)], [width]))
        places = jax.lax.iota(jnp.int32, width)
        return jnp.where(passes & (places < stop - start), 1 << places, 0).sum(dtype=jnp.int32)

    def find(self, node: Array, other: Array, search: Array = True) -> Array:
        """The slot of `other` in the list of `node`, or the end of that list."""
        (start, stop), width = self.span(node), self.plan.block
        after, hits = jax.lax.while_loop(
            lambda at: (at[0] < stop) & (at[1] == 0),
            lambda at: (at[0] + width, self.hits(at[0], stop, lambda nodes: nodes == other)),
            (jnp.where(search, start, stop), np.int32(0)),
        )
        return jnp.where(hits == 0, stop, after - width + lowest_bit(hits))


def lowest_bit(bits: Array) -> Array:
    return 31 - jax.lax.clz(bits & -bits)


class Dyad(NamedTuple):
    """What is known of a dyad that may be toggled."""

    source: Array
    target: Array
    link: Array  # negative if there is none
    present: Array
    returned: Array  # whether the opposite tie is there
    partners: Array  # of each kind that ties keep count of
    pending: Array  # the length of the journal, which updates other ties' counts

    @property
    def growth(self) -> Array:
        """In the number of links."""
        return jnp.int32(self.link < 0) - jnp.int32(self.present & ~self.returned)


def note(log: tuple[Array, Array], writes: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    """A journal and its length, with more writes."""
    journal, length = log
    for number in (number for write in writes for number in write):
        journal, length = put(journal, length, number), length + 1
    return journal, length


def toggle(plan: Plan, store: Store, dyad: Dyad) -> Store:
    view, (i, j) = View(plan, store.cells), dyad[:2]
    journal, length, top = store.journal, dyad.pending, view.at(TOP)
    sign, growth, links = 1 - 2 * jnp.int32(dyad.present), dyad.growth, view.at(LINKS)
    born, dies = growth > 0, growth < 0
    link = jnp.where(born, view.at(plan.order(links)), dyad.link)
    writes = [(LINKS, links + growth), (TIES, view.at(TIES) + sign)]

    for node, other, side in ((i, j, OUT), (j, i, IN)):
        row, (start, stop) = plan.node(node), view.span(node)
        room = view.at(row + ROOM)
        moves = born & (stop - start == room)
        shift = jnp.where(moves, top - start, 0)

        def move(slot: Array, log: tuple[Array, Array], shift: Array = shift) -> tuple:
            return note(log, [(at + shift, view.at(at)) for at in (slot, slot + plan.pool)])

        end = jnp.where(moves, stop, start)
        journal, length = jax.lax.fori_loop(start, end, move, (journal, length))
        room = jnp.where(moves, 2 * room, room)
        top += jnp.where(moves, room, 0)
        # A new entry goes at the end, and the last entry fills the gap of one that leaves.
        slot = view.find(node, other, dies) + shift
        writes += [
            (row + START, start + shift),
            (row + SIZE, stop - start + growth),
            (row + ROOM, room),
            (_only(growth != 0, slot), jnp.where(born, other, view.at(stop - 1))),
            (_only(growth != 0, slot + plan.pool), jnp.where(born, link, view.link_at(stop - 1))),
        ]
        if plan.directed:
            writes.append((row + side, view.at(row + side) + sign))

    record, tie = plan.link(link), plan.tie(link, i, j)
    place = jnp.where(born, links, view.at(record + PLACE))
    heir = jnp.where(dies, view.at(plan.order(links - 1)), link)
    writes += [
        (TOP, top),
        (record + LOW, jnp.minimum(i, j)),
        (record + HIGH, jnp.maximum(i, j)),
        (plan.link(heir) + PLACE, place),
        (plan.order(place), heir),
        (_only(dies, plan.order(links - 1)), link),
        (tie, sign > 0),
        *((tie + 1 + kind, dyad.partners[kind]) for kind in range(plan.counts)),
    ]
    journal, length = note((journal, length), writes)

    def apply(entry: Array, cells: Array) -> Array:
        return put(cells, get(journal, 2 * entry), get(journal, 2 * entry + 1))

    cells = jax.lax.fori_loop(np.int32(0), length >> 1, apply, store.cells)
    return Store(cells, store.marks, journal)


def _only(condition: Array, address: Array) -> Array:
    return jnp.where(condition, address, NOWHERE)
