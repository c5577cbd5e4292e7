"""Change statistics: g(y with a tie) − g(y without it), for every form of term."""

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pljax._scalar import as_one_kernel, get, put, when
from pljax._tracing import Array, PyTree, follow
from pljax.models.ergm.forms import PARTNER_TYPES, Degrees, Dyadic, Form, Partners
from pljax.models.ergm.store import IN, OUT, Dyad, Plan, Store, View, lowest_bit, note, toggle

BATCH = 2**13  # dyads in one call of `visit`

Arcs = dict[str, Array]  # whether each tie is there, by the letters of its two nodes


class Change(NamedTuple):
    dyad: Dyad
    statistics: Array
    closure: Array  # Σ 1/(degree − 1) over common neighbours: how readily a two-path leads here


def counted_types(forms: tuple[Form, ...]) -> list[str]:
    return sorted({kind for form in forms if isinstance(form, Partners) for kind in form.edgewise})


def change(
    plan: Plan, forms: tuple[Form, ...], store: Store, i: Array, j: Array
) -> tuple[Store, Change]:
    """Of the tie i → j. The network is left as it is, with the journal ready for `toggle`."""
    view, marks, journal = View(plan, store.cells), store.marks, store.journal
    shared = {at: form for at, form in enumerate(forms) if isinstance(form, Partners)}
    if shared:
        marks = _mark(view, marks, i)
        slot, (start, stop) = get(marks, j), view.span(i)
        linked = (start <= slot) & (slot < stop) & (view.at(slot) == j)
    else:
        node, other = (jnp.where(view.degree(i) < view.degree(j), *e) for e in ((i, j), (j, i)))
        slot = view.find(node, other)
        linked = slot < view.span(node)[1]
    link = jnp.where(linked, view.link_at(slot), -1)
    present = linked & view.has(link, i, j)
    returned = linked & view.has(link, j, i) if plan.directed else np.False_
    dyad = Dyad(i, j, link, present, returned, (np.int32(0),) * plan.counts, np.int32(0))

    sums, closure = {at: jnp.zeros(len(form.names)) for at, form in shared.items()}, 0.0
    if plan.counts:
        dyad, journal, sums, closure = _edgewise(view, marks, journal, shared, dyad, sums)
    if any(form.dyadwise for form in shared.values()):
        sums = _dyadwise(view, marks, shared, dyad, "ij", sums)
        # Marking again must wait for those sums, or XLA would keep a copy of the old marks.
        marks, sums = jax.lax.optimization_barrier((marks, sums))
        marks = _mark(view, marks, j)
        sums = _dyadwise(view, marks, shared, dyad, "ji", sums)

    def of(at: int, form: Form) -> Array:
        if isinstance(form, Dyadic):
            return form(i, j) * returned if form.mutual else form(i, j)
        return _of_degrees(view, form, dyad) if isinstance(form, Degrees) else sums[at]

    statistics = jnp.concatenate([of(at, form) for at, form in enumerate(forms)])
    return Store(store.cells, marks, journal), Change(dyad, statistics, closure)


def _step(table: Array, count: Array) -> Array:
    return get(table, count + 1) - get(table, count)


def _of_degrees(view: View, form: Degrees, dyad: Dyad) -> Array:
    def degree(node: Array, side: int) -> Array:
        if not view.plan.directed:
            return view.degree(node)
        sides = (OUT, IN) if form.ends == "both" else (side,)
        return sum(view.degree(node, side) for side in sides)

    ends = {"source": (dyad.source, OUT), "target": (dyad.target, IN)}
    return sum(
        _step(form.table, degree(*end) - dyad.present)
        for name, end in ends.items()
        if form.ends in ("both", name)
    )


def _mark(view: View, marks: Array, node: Array) -> Array:
    """From the back, so that what lies past the end of the list is overwritten by what is in it."""
    (start, stop), width = view.span(node), min(view.plan.block, 8)

    def body(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        first, marks = carry
        nodes = jax.lax.dynamic_slice(view.cells, [jnp.uint32(first)], [width])
        for place in reversed(range(width)):
            marks = put(marks, nodes[place], first + place)
        return first - width, marks

    last = start + ((stop - start - 1) & -width)
    return jax.lax.while_loop(lambda carry: carry[0] >= start, body, (last, marks))[1]


def _fold_common(
    view: View, marks: Array, marked: Array, other: Array, add: Callable, total: PyTree
) -> PyTree:
    """`total = add(total, k, link to marked, link to other)` for each common neighbour k."""
    (low, high), (start, stop), width = view.span(marked), view.span(other), view.plan.block

    def is_marked(nodes: Array) -> Array:
        return jnp.uint32(follow(marks, jnp.uint32(nodes)) - low) < jnp.uint32(high - low)

    def seek(after: Array, hits: Array) -> tuple[Array, Array]:
        return jax.lax.while_loop(
            lambda at: (at[0] < stop) & (at[1] == 0),
            lambda at: (at[0] + width, view.hits(at[0], stop, is_marked)),
            (after, hits),
        )

    def body(carry: tuple[Array, Array, PyTree]) -> tuple[Array, Array, PyTree]:
        after, hits, total = carry
        slot = after - width + lowest_bit(hits)
        k = view.at(slot)
        mark = get(marks, k)
        # Old marks are never cleared, so one that points into the list is checked against it.
        links = view.link_at(mark), view.link_at(slot)
        total = when(view.at(mark) == k, lambda total: add(total, k, *links), total)
        return *seek(after, hits & (hits - 1)), total

    return jax.lax.while_loop(lambda c: c[1] != 0, body, (*seek(start, np.int32(0)), total))[2]


def _arcs(view: View, nodes: dict[str, Array], links: dict[str, Array]) -> Arcs:
    return {
        a + b: view.has(link, nodes[a], nodes[b])
        for pair, link in links.items()
        for a, b in (pair, pair[::-1])
    }


def _needed(kind: str, pair: str, via: str) -> list[str]:
    return [arc.translate(str.maketrans("abv", pair + via)) for arc in PARTNER_TYPES[kind]]


def _all(arcs: Arcs, needed: list[str]) -> Array:
    return functools.reduce(operator.and_, (arcs[arc] for arc in needed if arc != "ij"))


def _gains(kind: str, arcs: Arcs, end: str, via: str) -> dict[str, Array]:
    """Whether the tie i → j makes `via` a partner of the pairs that `end` forms with k."""
    needs = {pair: _needed(kind, pair, via) for pair in (end + "k", "k" + end)}
    return {pair: _all(arcs, needed) for pair, needed in needs.items() if "ij" in needed}


def _edgewise(
    view: View, marks: Array, journal: Array, shared: dict[int, Partners], dyad: Dyad, sums: PyTree
) -> tuple[Dyad, Array, PyTree, Array]:
    kinds, (i, j) = counted_types(tuple(shared.values())), dyad[:2]

    def tables(kind: str) -> dict[int, Array]:
        return {at: form.edgewise[kind] for at, form in shared.items() if kind in form.edgewise}

    def add(total: PyTree, k: Array, ik: Array, jk: Array) -> PyTree:
        partners, sums, closure, log = list(total[0]), dict(total[1]), *total[2:]
        nodes, links = {"i": i, "j": j, "k": k}, {"i": ik, "j": jk}
        arcs = _arcs(view, nodes, {"ik": ik, "jk": jk}) | {"ji": dyad.returned}
        for index, kind in enumerate(kinds):
            partners[index] += _all(arcs, _needed(kind, "ij", "k"))
            for end, via in ("ij", "ji"):
                for pair, gained in _gains(kind, arcs, end, via).items():
                    address = view.plan.tie(links[end], nodes[pair[0]], nodes[pair[1]]) + 1 + index
                    gained = jnp.int32(gained & arcs[pair])
                    without = view.at(address) - gained * dyad.present
                    log = note(log, [(address, without + gained * ~dyad.present)])
                    for at, table in tables(kind).items():
                        sums[at] += gained * _step(table, without)
        return tuple(partners), sums, closure + 1 / jnp.float64(view.degree(k) - 1), log

    start = dyad.partners, sums, 0.0, (journal, dyad.pending)
    partners, sums, closure, (journal, pending) = _fold_common(view, marks, i, j, add, start)
    for kind, count in zip(kinds, partners, strict=True):
        sums |= {at: sums[at] + get(table, count) for at, table in tables(kind).items()}
    return dyad._replace(partners=partners, pending=pending), journal, sums, closure


def _dyadwise(
    view: View, marks: Array, shared: dict[int, Partners], dyad: Dyad, ends: str, sums: PyTree
) -> PyTree:
    """Over the pairs of the first of `ends`, which is marked, with the second's neighbours."""
    (end, via), nodes = ends, {"i": dyad.source, "j": dyad.target}
    own = ("both", "source" if end == "i" else "target")
    summands = [
        (at, kind, table)
        for at, form in shared.items()
        for kind, table in form.dyadwise.items()
        if form.ends in own
    ]

    def neighbour(slot: Array, sums: PyTree) -> PyTree:
        k = view.at(slot)
        arcs = _arcs(view, nodes | {"k": k}, {via + "k": view.link_at(slot)})
        gains = {
            (kind, pair): gained & (k != nodes[end])
            for _, kind, _ in summands
            for pair, gained in _gains(kind, arcs | {"ji": dyad.returned}, end, via).items()
        }

        def add(counts: PyTree, m: Array, to_end: Array, to_k: Array) -> PyTree:
            arcs = _arcs(view, nodes | {"k": k, "m": m}, {end + "m": to_end, "km": to_k})
            return {
                key: count + (_all(arcs, _needed(key[0], key[1], "m")) & (m != nodes[via]))
                for key, count in counts.items()
            }

        counts = _fold_common(view, marks, nodes[end], k, add, dict.fromkeys(gains, np.int32(0)))
        for at, kind, table in summands:
            for key in (key for key in gains if key[0] == kind):
                sums = sums | {at: sums[at] + gains[key] * _step(table, counts[key])}
        return sums

    return jax.lax.fori_loop(*view.span(nodes[via]), neighbour, sums) if summands else sums


@functools.cache
def visitor(plan: Plan) -> Callable[..., tuple[Store, Array]]:
    """For each of `count` dyads, a row of its change statistics, its presence and its closure."""

    def visit(
        store: Store, forms: tuple[Form, ...], dyads: Array, count: Array, toggles: Array
    ) -> tuple[Store, Array]:
        def body(index: Array, carry: tuple[Store, Array]) -> tuple[Store, Array]:
            pair = get(dyads, index)
            store, found = change(plan, forms, carry[0], pair[0], pair[1])
            row = jnp.append(found.statistics, jnp.stack([found.dyad.present, found.closure]))
            rows = put(carry[1], index, row)
            # Asking the row makes the change wait for it, or XLA would keep a copy of the store.
            adds = toggles & (get(rows, index)[-2] == 0)
            return when(adds, lambda store: toggle(plan, store, found.dyad), store), rows

        rows = jnp.zeros((len(dyads), sum(len(form.names) for form in forms) + 2))
        return jax.lax.fori_loop(np.int32(0), count, body, (store, rows))

    return as_one_kernel(visit)
