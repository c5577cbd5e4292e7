"""The penalised node-average likelihood of families, remembered as a search asks for it."""

import dataclasses
import math

import numpy as np

from pljax.estimators.bayesnet.counts import Counts
from pljax.estimators.bayesnet.regressions import Regressions
from pljax.models.bayesnet.structure import MAX_TABLE

MAX_GROWING = 2**13  # parameters past which a family is offered no further parent
TIE = 1e-11  # a difference of scores that rounding can make


@dataclasses.dataclass(frozen=True)
class Rules:
    """The graphs that a search may visit, and what they cost."""

    required: np.ndarray
    allowed: np.ndarray
    max_parents: int
    strength: float  # for each parameter
    arc_cost: float = 0.0


def members(mask: int) -> list[int]:
    """Sets of nodes are the bits of an integer."""
    found = []
    while mask:
        found.append((mask & -mask).bit_length() - 1)
        mask &= mask - 1
    return found


def masks(matrix: np.ndarray) -> list[int]:
    """The parents of each node."""
    return [sum(1 << i for i in np.flatnonzero(column).tolist()) for column in matrix.T]


class Scores:
    """`x` holds level numbers and real values, with NaN in its holes; `sizes` is 0 where real."""

    def __init__(
        self, x: np.ndarray, sizes: np.ndarray, rules: Rules, copies: int | None = None
    ) -> None:
        self.sizes, self.rules = sizes, rules
        counts = Counts(x, sizes)
        regressions = counts if sizes.all() else Regressions(x, counts, copies)
        self.sources = [counts if size else regressions for size in sizes]
        self.known: dict[tuple[int, int], float] = {}
        self.batches: dict[tuple[int, int], np.ndarray] = {}

    def each(self, matrix: np.ndarray) -> list[float]:
        return [self.of(child, parents) for child, parents in enumerate(masks(matrix))]

    def total(self, matrix: np.ndarray) -> float:
        return sum(self.each(matrix))

    def of(self, child: int, parents: int) -> float:
        if (child, parents) not in self.known:
            self.known[child, parents] = self._score(child, parents)
        return self.known[child, parents]

    def with_each(self, child: int, parents: int) -> np.ndarray:
        """The score with each node as one more parent; −∞ where that is ruled out."""
        if (child, parents) not in self.batches:
            self.batches[child, parents] = self._batch(child, parents)
        return self.batches[child, parents]

    def _score(self, child: int, parents: int) -> float:
        listed = members(parents)
        for last in listed:
            batch = self.batches.get((child, parents ^ 1 << last))
            if batch is not None and batch[last] > -np.inf:
                return float(batch[last])
        cost = self.rules.strength * math.prod(self._shape(child, listed))
        cost += self.rules.arc_cost * len(listed)
        return float(self.sources[child].average(child, listed) - cost)

    def _shape(self, child: int, parents: list[int]) -> tuple[float, int]:
        """The configurations of the discrete parents, and the parameters for each."""
        sizes = self.sizes[parents].tolist()
        each = self.sizes[child] - 1 if self.sizes[child] else sizes.count(0) + 2
        return math.prod(map(float, filter(None, sizes))), int(each)

    def _batch(self, child: int, parents: int) -> np.ndarray:
        listed, rules = members(parents), self.rules
        configurations, each = self._shape(child, listed)
        parameters = configurations * np.where(self.sizes, self.sizes * each, each + 1)
        costs = rules.strength * parameters + rules.arc_cost * (len(listed) + 1)
        offered = rules.allowed[:, child] & (parameters <= MAX_TABLE // 2)
        offered[listed] = False
        if self.sizes[child]:  # no fit is better than a perfect one
            offered &= -costs >= self.of(child, parents)
        full = len(listed) >= rules.max_parents or configurations * each > MAX_GROWING
        if full or not offered.any():
            return np.full(len(self.sizes), -np.inf)
        source = self.sources[child]
        averages = np.where(offered, source.averages_with_each(child, listed), -np.inf)
        for i in np.flatnonzero(np.isnan(averages)).tolist():
            averages[i] = source.average(child, [*listed, i])
        return averages - costs
