"""Variable elimination in a discrete network, for rows whose holes are too many to enumerate."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pljax._tracing import PyTree
from pljax.models.bayesnet.network import BayesianNetwork

CELLS_AT_ONCE = 2**24
CELLS_IN_ALL = 2**30
LEAST_PROBABILITY = 1e-40  # so that an impossible row gets the answer with the fewest violations


class Bucket(NamedTuple):
    node: int
    rest: list[int]  # its neighbours when it goes, in the order in which they go
    tables: list[int]  # the nodes whose own tables it takes in


def plan(model: BayesianNetwork, rows: int, effort: float) -> "Elimination | None":
    """The node with the smallest table goes first. None if the tables grow too large."""
    sizes, families = model.sizes.tolist(), model.families
    if not all(sizes):
        return None
    near = {node: {node} for node in range(len(sizes))}
    for family in families:
        for node in family:
            near[node].update(family)

    def size(node: int) -> int:
        return math.prod(sizes[i] for i in near[node])

    costs, cliques, cells = {node: size(node) for node in near}, {}, 0
    while costs:
        node = min(costs, key=costs.__getitem__)
        cells += costs.pop(node)
        if cells > min(CELLS_AT_ONCE, CELLS_IN_ALL * effort / rows):
            return None
        cliques[node] = near.pop(node) - {node}
        for other in cliques[node]:
            near[other] = (near[other] | cliques[node]) - {node}
            costs[other] = size(other)
    rank = {node: k for k, node in enumerate(cliques)}.__getitem__
    buckets = {node: Bucket(node, sorted(rest, key=rank), []) for node, rest in cliques.items()}
    for node, family in enumerate(families):
        buckets[min(family, key=rank)].tables.append(node)
    return Elimination(model, list(buckets.values()), CELLS_AT_ONCE // cells)


class Elimination(NamedTuple):
    """Every table has an axis for each of its nodes, in the order they go, and then for rows."""

    model: BayesianNetwork
    buckets: list[Bucket]
    rows_at_once: int

    def log_evidence(self, theta: PyTree, x: np.ndarray) -> np.ndarray:
        return np.concatenate([logs for _, _, logs in self._forward(theta, x, 0.0)])

    def marginals(self, theta: PyTree, x: np.ndarray) -> dict[int, np.ndarray]:
        found = {node: np.empty((len(x), size)) for node, size in enumerate(self.model.sizes)}
        rests = {node: rest for node, rest, _ in self.buckets}
        for rows, tables, _ in self._forward(theta, x, LEAST_PROBABILITY):
            for node, rest, _ in reversed(self.buckets):
                if rest:  # the first of them already holds the joint distribution of all
                    above = rest[0], *rests[rest[0]]
                    axes = tuple(k for k, other in enumerate(above) if other not in rest)
                    tables[node] *= tables[rest[0]].sum(axes)
                found[node][rows] = tables[node].sum(tuple(range(1, len(rest) + 1))).T
        return found

    def draw(self, theta: PyTree, x: np.ndarray, rng: Any) -> np.ndarray:
        drawn = np.empty(x.shape, int)
        for rows, tables, logs in self._forward(theta, x, LEAST_PROBABILITY):
            for node, rest, _ in reversed(self.buckets):
                given = tables[node][:, *drawn[rows, rest].T, np.arange(len(logs))]
                drawn[rows, node] = (rng.random(len(logs)) >= given.cumsum(0)[:-1]).sum(0)
        return drawn

    def _forward(
        self, theta: PyTree, x: np.ndarray, least: float
    ) -> Iterator[tuple[slice, dict[int, np.ndarray], np.ndarray]]:
        """Each node's distribution given its `rest` and the row; and the rows' log probability."""
        model, sizes, families = self.model, self.model.sizes, self.model.families
        for start in range(0, len(x), self.rows_at_once):
            part = x[rows := slice(start, start + self.rows_at_once)]
            inboxes: dict[int, list[Any]] = {node: [] for node in range(len(sizes))}
            tables, logs = {}, np.zeros(len(part))
            for node, rest, own in self.buckets:
                clique, column = [node, *rest], part[:, node]
                allowed = np.isnan(column) | (column == np.arange(sizes[node])[:, None])
                factors = [([node], allowed), *inboxes.pop(node)]
                for i in own:
                    factors.append(
                        (families[i], np.maximum(theta[model.nodes[i]], least)[..., None])
                    )
                table = np.ones((*sizes[clique], len(part)))
                for members, values in factors:
                    axes = np.argsort([*map(clique.index, members), len(clique)])
                    shape = [sizes[i] if i in members else 1 for i in clique]
                    table *= values.transpose(axes).reshape(*shape, -1)
                message = table.sum(0)
                tables[node] = np.divide(table, message, out=table, where=message > 0)
                peak = message.reshape(-1, len(part)).max(0)
                with np.errstate(divide="ignore"):
                    logs += np.log(peak)
                if rest:
                    inboxes[rest[0]].append((rest, message / np.where(peak > 0, peak, 1)))
            yield rows, tables, logs
