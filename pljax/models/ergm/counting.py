"""From a list of ties to a store, and to the statistics: the sum of their changes, one by one."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np

from pljax._scalar import in_thread
from pljax._tracing import Array, is_traced
from pljax.models.ergm.changes import BATCH, counted_types, visitor
from pljax.models.ergm.forms import Degrees, Dyadic, Form
from pljax.models.ergm.store import Plan, Store

if TYPE_CHECKING:
    from pljax.models.ergm.model import ERGM

HUGE = 1e100  # stands for an infinite coefficient, so that zero times it is zero


class Stored:
    """A network in a store, with its statistics. To be used inside `in_thread`."""

    def __init__(self, model: "ERGM", ties: np.ndarray, room: int = 0) -> None:
        network, kinds = model.network, len(counted_types(model.forms))
        self.forms = jax.device_put(model.forms)
        self.plan = Plan.with_room(network.num_nodes, max(len(ties), room), network.directed, kinds)
        self.store: Store = self.plan.empty(np.bincount(ties.ravel(), minlength=network.num_nodes))
        self.statistics = _of_structure(model, density=0, mutual=0)
        for rows in self.visit(oriented(model, ties), toggles=True):
            self.statistics += rows[:, :-2].sum(0)

    def visit(self, dyads: np.ndarray, toggles: bool = False) -> Iterator[np.ndarray]:
        """In batches, the rows of `changes.visitor`."""
        for start in range(0, len(dyads), BATCH):
            batch, count = np.zeros((BATCH, 2), np.int32), min(BATCH, len(dyads) - start)
            batch[:count] = dyads[start : start + count]
            plan = self.forms, batch, np.int32(count), np.bool_(toggles)
            self.store, rows = visitor(self.plan)(self.store, *plan)
            yield np.asarray(rows)[:count]


def oriented(model: "ERGM", dyads: np.ndarray) -> np.ndarray:
    return dyads if model.network.directed else np.sort(dyads, axis=1)


def dyads_at(model: "ERGM", index: np.ndarray) -> np.ndarray:
    """The dyads that have these numbers, from 0 to `model.num_dyads`."""
    nodes, first = model.network.num_nodes, model.network.bipartite
    if first:
        i, j = np.divmod(index, nodes - first)
        return np.stack([i, first + j], 1)
    # Going `step` + 1 places round a circle; half way round meets every undirected dyad.
    step, i = np.divmod(index, nodes)
    return oriented(model, np.stack([i, (i + step + 1) % nodes], 1))


def some_dyads(model: "ERGM", most: int = 2**16) -> np.ndarray:
    """All the dyads, or a fixed random sample of them."""
    count = model.num_dyads
    index = (
        np.arange(count) if count <= most else np.random.default_rng(0).integers(count, size=most)
    )
    return dyads_at(model, index)


def independent_changes(model: "ERGM", dyads: np.ndarray) -> np.ndarray:
    """Of the columns that leave dyads independent; zero in the others."""
    changes = np.zeros((len(dyads), len(model.columns)))
    for form, columns in zip(model.forms, _slices(model), strict=True):
        if isinstance(form, Dyadic) and not form.mutual:
            changes[:, columns] = form(*dyads.T)
    return changes


def totals(model: "ERGM", ties: np.ndarray) -> np.ndarray:
    if model.independent.all():
        batches = np.array_split(oriented(model, ties), 1 + len(ties) // BATCH)
        return np.sum([independent_changes(model, batch).sum(0) for batch in batches], 0)
    return in_thread(lambda: Stored(model, ties).statistics)


def inner(statistics: Array, coefficients: Array) -> Array:
    """Along the last axis. A statistic of zero adds nothing, even at an infinite coefficient."""
    xp = jnp if is_traced(statistics, coefficients) else np
    return (statistics * xp.where(statistics == 0, 0, coefficients)).sum(-1)


def _slices(model: "ERGM") -> list[slice]:
    stops = np.cumsum([len(form.names) for form in model.forms])
    return [
        slice(stop - len(form.names), stop) for form, stop in zip(model.forms, stops, strict=True)
    ]


def of_random(model: "ERGM", densities: np.ndarray, mutuals: np.ndarray) -> np.ndarray:
    """The mean statistics of networks with independent pairs of nodes, a row for each density.

    `mutuals` are the chances that a pair has both of its ties. In a large network, the
    statistics that sum over ties come from a sample of the dyads.
    """
    means = np.array([_of_structure(model, *row) for row in zip(densities, mutuals, strict=True)])
    dyads = some_dyads(model)
    for form, columns in zip(model.forms, _slices(model), strict=True):
        if isinstance(form, Dyadic):
            chances = mutuals / 2 if form.mutual else densities
            means[:, columns] = np.outer(chances * model.num_dyads, form(*dyads.T).mean(0))
    return means


def _of_structure(model: "ERGM", density: float, mutual: float) -> np.ndarray:
    """The part of `of_random` that is in degrees and shared partners."""
    network = model.network
    nodes, first, sides = network.num_nodes, network.bipartite, 1 + network.directed

    def mean(table: np.ndarray, trials: int, kind: str | None = None) -> np.ndarray:
        """At a binomial number of ties, or of shared partners of one kind."""
        chance = density if kind is None else (mutual if kind == "RTP" else density) ** 2
        counts = np.arange(min(trials + 1, len(table)))
        if chance in (0, 1):
            return table[counts[-1] * int(chance)]
        ratios = np.log((trials - counts[:-1]) / counts[1:] * chance / (1 - chance))
        masses = np.exp(trials * np.log1p(-chance) + np.append(0, ratios.cumsum()))
        return masses @ table[counts] + (1 - masses.sum()) * table[counts[-1]] * (
            trials > counts[-1]
        )

    def of(form: Form) -> np.ndarray:
        total = np.zeros(len(form.names))
        if isinstance(form, Dyadic):
            return total
        # Groups of like nodes: how many there are, their most ties, and a pair's most partners.
        groups = [(nodes, (nodes - 1) * (sides if form.ends == "both" else 1), nodes - 2)]
        if first:
            modes = {"source": (first, nodes - first), "target": (nodes - first, first)}
            groups = [(n, m, m) for end, (n, m) in modes.items() if form.ends in ("both", end)]
        if isinstance(form, Degrees):
            return total + sum(count * mean(form.table, most) for count, most, _ in groups)
        for kind, table in form.edgewise.items():
            most = 0 if first else nodes - 2
            total += density * model.num_dyads * mean(table, most, kind)
        for kind, table in form.dyadwise.items():
            for count, _, most in groups:
                total += count * (count - 1) / 2 * sides * mean(table, most, kind)
            total += model.num_dyads * table[0] * bool(first and form.ends == "both")
        return total

    return np.concatenate([of(form) for form in model.forms])
