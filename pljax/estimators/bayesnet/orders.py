"""A search over orders of the nodes, after BOSS (Andrews and others 2023).

An order gives each node the parents that a greedy search picks among those before it. Moving one
node turns many arcs at once, which carries the search out of the traps of hill climbing.
"""

import itertools

import numpy as np

from pljax.estimators.bayesnet.climbing import TABU, climb
from pljax.estimators.bayesnet.scores import TIE, Scores, masks, members
from pljax.models.bayesnet.graphs import descendants, topological_order

PATIENCE = 100  # shuffles in a row that find nothing better, and at least one for each node


def search_orders(scores: Scores, start: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A DAG that scores at least as high as tabu search from `start` does.

    Once no single move helps, the neighbours of each node in turn are shuffled and settled again.
    """
    orders, climbed, stale = _Orders(scores, rng), climb(scores, start, TABU), 0
    order = topological_order(climbed)
    best, parents = orders.settle(order, set(order))
    for node in itertools.cycle(rng.permutation(order).tolist()):
        around = {node, *members(parents[node])}
        around |= {child for child in order if parents[child] >> node & 1}
        trial = orders.shuffled(order, around)
        score, found = orders.settle(trial, around)
        stale = 0 if score > best + TIE else stale + 1
        if score > best - TIE:
            order, parents, best = trial, found, max(score, best)
        if stale >= max(PATIENCE, len(order)):
            break
    matrix = np.zeros_like(start)
    for child, chosen in enumerate(parents):
        matrix[members(chosen), child] = True
    return max(climbed, climb(scores, matrix, TABU), key=scores.total)


class _Orders:
    def __init__(self, scores: Scores, rng: np.random.Generator) -> None:
        self.scores, self.rng = scores, rng
        self.required = masks(scores.rules.required)
        reach = descendants(scores.rules.required)
        self.above, self.below = masks(reach), masks(reach.T)
        self.additions: list[dict[int, list[int]]] = [{} for _ in reach]
        self.pruned: list[dict[int, tuple[float, int]]] = [{} for _ in reach]

    def shuffled(self, order: list[int], nodes: set[int]) -> list[int]:
        """The nodes trade places, but for those that a required arc ties down."""
        nodes = {node for node in nodes if not self.above[node] | self.below[node]}
        arrivals = iter(self.rng.permutation(sorted(nodes)).tolist())
        return [next(arrivals) if node in nodes else node for node in order]

    def settle(self, order: list[int], restless: set[int]) -> tuple[float, list[int]]:
        """Moves nodes, and then those whose families changed. Gives the score and the parents."""
        score, parents = self._families(order)
        while restless:
            for node in self.rng.permutation(sorted(restless)).tolist():
                self._move(order, node)
            (last, old), (score, parents) = (score, parents), self._families(order)
            changed = [i for i in order if parents[i] != old[i] and score > last + TIE]
            restless = {j for i in changed for j in members(parents[i] | old[i] | 1 << i)}
        return score, parents

    def _families(self, order: list[int]) -> tuple[float, list[int]]:
        total, parents, before = 0.0, [0] * len(order), 0
        for node in order:
            score, parents[node] = self._choose(node, before)
            total, before = total + score, before | 1 << node
        return total, parents

    def _move(self, order: list[int], node: int) -> None:
        """To any one of its best places."""
        bit = 1 << node
        order.remove(node)
        totals, before, passed = np.full(len(order) + 1, -np.inf), 0, 0.0
        for k, other in enumerate([*order, None]):
            if not self.above[node] & ~before:
                totals[k] = passed + self._choose(node, before)[0]
            if other is None or self.below[node] >> other & 1:
                break
            if not self.above[node] & ~before:
                passed += self._choose(other, before)[0] - self._choose(other, before | bit)[0]
            before |= 1 << other
        places = np.flatnonzero(totals >= totals.max() - TIE / len(totals))
        order.insert(places[self.rng.integers(len(places))], node)

    def _choose(self, child: int, before: int) -> tuple[float, int]:
        """A score and parents: the best addition while one helps, and then the best removal."""
        parents, additions = self.required[child], self.additions[child]
        while True:
            if parents not in additions:
                gains = self.scores.with_each(child, parents) - self.scores.of(child, parents)
                ranked = np.argsort(-gains, kind="stable")[: np.count_nonzero(gains > TIE)]
                additions[parents] = [1 << i for i in ranked.tolist()]
            for bit in additions[parents]:
                if bit & before:
                    parents |= bit
                    break
            else:
                return self.pruned[child].get(parents) or self._prune(child, parents)

    def _prune(self, child: int, parents: int) -> tuple[float, int]:
        best = self.scores.of(child, parents), parents
        fewer = [parents ^ 1 << i for i in members(parents & ~self.required[child])]
        score, rest = max(((self.scores.of(child, s), s) for s in fewer), default=best)
        self.pruned[child][parents] = self._prune(child, rest) if score > best[0] else best
        return self.pruned[child][parents]
