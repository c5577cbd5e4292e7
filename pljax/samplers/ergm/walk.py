"""The compiled loops: proposals that are accepted or refused, and proposals that are only seen."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pljax._scalar import as_one_kernel, get, put, when
from pljax._tracing import Array
from pljax.models.ergm.changes import BATCH, change
from pljax.models.ergm.forms import Form
from pljax.models.ergm.store import LINKS, TIES, Plan, Store, View, toggle
from pljax.samplers.ergm.proposals import Proposal, chance, density, pick

RECORDS = 512
WORDS = 5  # for each proposal


class Walk(NamedTuple):
    store: Store
    statistics: Array
    clock: Array  # the place in the random sequence; it advances by one a proposal
    steps: Array  # the proposals that count towards a record
    accepted: Array


class Orders(NamedTuple):
    """One call's settings, as whole numbers."""

    clock: Array
    steps: Array
    spacing: Array  # the steps between records
    stop: Array  # the step to stop at
    patience: Array  # the most proposals to make
    ceiling: Array  # the most ties to allow
    level: Array  # for the fixed-density sampler the number of ties, and otherwise −1


class Report(NamedTuple):
    proposals: Array
    steps: Array
    accepted: Array
    ties: Array
    has_room: Array


def _uniforms(clock: Array) -> list[Array]:
    """SplitMix64 (Steele, Lea and Flood 2014), which passes BigCrush and costs a nanosecond."""
    word, uniforms = np.uint64, []
    for index in range(WORDS):
        z = (clock * word(WORDS) + word(index)) * word(0x9E3779B97F4A7C15)
        z = (z ^ (z >> word(30))) * word(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> word(27))) * word(0x94D049BB133111EB)
        uniforms.append(jnp.int64((z ^ (z >> word(31))) >> word(11)) * 2.0**-53)
    return uniforms


@functools.cache
def walker(plan: Plan) -> Callable[..., tuple[Store, Array, Array]]:
    """Runs until an order or a full store stops it. A record is the statistics, and the ties.

    The fixed-density sampler moves between `level` ties and one more. Only its steps at `level`
    count, and the chain that is seen at those steps is exact given the number of ties.
    """

    def run(
        store: Store, forms: tuple[Form, ...], proposal: Proposal, reals: Array, numbers: Array
    ) -> tuple[Store, Array, Array]:
        """Arguments and results are packed, since each array costs as much as fifty proposals.

        `reals` has the statistics, the coefficients, and an amount to add to every tie's log-odds;
        `numbers` has the `Orders`. Returns the records, the last row being the final state, and
        the `Report`.
        """
        orders, sides, theta = Orders(*numbers), 1 + plan.directed, reals[len(reals) // 2 :]
        began = Walk(store, reals[: len(reals) // 2], jnp.uint64(orders.clock), orders.steps, 0)

        def step(walk: Walk) -> Walk:
            view, uniforms = View(plan, walk.store.cells), _uniforms(walk.clock)
            links, is_above = view.at(LINKS), view.at(TIES) > orders.level
            shares, back = (get(proposal.shares, jnp.int32(row)) for row in (is_above, ~is_above))
            i, j = pick(view, proposal, shares, uniforms)

            def attempt(walk: Walk) -> Walk:
                store, (dyad, changes, closure) = change(plan, forms, walk.store, i, j)
                given, linked = (density(proposal, i, j), closure), jnp.int32(dyad.link >= 0)
                there = chance(shares, *given, linked, sides * links)
                again = chance(back, *given, linked + dyad.growth, sides * (links + dyad.growth))
                sign = jnp.where(dyad.present, -1.0, 1.0)
                odds = jnp.exp(sign * ((changes * theta[:-1]).sum() + theta[-1]))
                allowed = (orders.level < 0) | (dyad.present == is_above)

                def accept(walk: Walk) -> Walk:
                    return walk._replace(
                        store=toggle(plan, walk.store, dyad),
                        statistics=walk.statistics + sign * changes,
                        accepted=walk.accepted + 1,
                    )

                accepted = allowed & (uniforms[4] * there < odds * again)
                return when(accepted, accept, walk._replace(store=store))

            walk = when(i != j, attempt, walk)
            counts = (orders.level < 0) | (walk.store.cells[TIES] == orders.level)
            return walk._replace(clock=walk.clock + 1, steps=walk.steps + counts)

        def going(walk: Walk, stop: Array) -> Array:
            cells, made = walk.store.cells, jnp.int64(walk.clock - began.clock)
            is_free = (cells[TIES] <= orders.ceiling) & plan.has_room(cells)
            return (walk.steps < stop) & (made < orders.patience) & is_free

        def record(carry: tuple[Walk, Array]) -> tuple[Walk, Array]:
            index = jax.lax.div(carry[0].steps, orders.spacing)
            stop = jnp.minimum((index + 1) * orders.spacing, orders.stop)
            walk = jax.lax.while_loop(lambda walk: going(walk, stop), step, carry[0])
            row = jnp.append(walk.statistics, walk.store.cells[TIES])
            return walk, put(carry[1], index - jax.lax.div(began.steps, orders.spacing), row)

        start = began, jnp.zeros((RECORDS + 1, len(theta)))
        walk, records = jax.lax.while_loop(lambda c: going(c[0], orders.stop), record, start)
        cells, made = walk.store.cells, jnp.int64(walk.clock - began.clock)
        report = Report(made, walk.steps, walk.accepted, cells[TIES], plan.has_room(cells))
        records = put(records, RECORDS, jnp.append(walk.statistics, 0))
        return walk.store, records, jnp.stack(report)

    return as_one_kernel(run)


@functools.cache
def surveyor(plan: Plan) -> Callable[..., tuple[Store, Array]]:
    """A batch of picks: their change statistics, and one over their chance if they are no tie."""

    def survey(
        store: Store, forms: tuple[Form, ...], proposal: Proposal, clock: Array
    ) -> tuple[Store, Array]:
        def body(index: Array, carry: tuple[Store, Array]) -> tuple[Store, Array]:
            view, shares = View(plan, carry[0].cells), proposal.shares[0]
            i, j = pick(view, proposal, shares, _uniforms(clock + jnp.uint64(index)))
            store, (dyad, changes, closure) = change(plan, forms, carry[0], i, j)
            sides = (1 + plan.directed) * view.at(LINKS)
            there = chance(shares, density(proposal, i, j), closure, dyad.link >= 0, sides)
            row = jnp.where((i != j) & ~dyad.present, jnp.append(changes, 1 / there), 0)
            return store, put(carry[1], index, row)

        rows = jnp.zeros((BATCH, sum(len(form.names) for form in forms) + 1))
        return jax.lax.fori_loop(0, BATCH, body, (store, rows))

    return as_one_kernel(survey)
