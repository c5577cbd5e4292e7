"""Hill climbing and tabu search: one arc is added, removed or reversed at a time."""

import collections

import numpy as np

from pljax.estimators.bayesnet.scores import TIE, Scores, masks, members
from pljax.models.bayesnet.graphs import descendants

TABU = 10


def climb(scores: Scores, start: np.ndarray, tabu: int = 0) -> np.ndarray:
    """The best DAG seen. Takes up to `tabu` steps past it, never to one of the last `tabu`."""
    matrix, parents = start.copy(), masks(start)
    gains = np.stack([_gains(scores, *family) for family in enumerate(parents)], axis=1)
    reach = descendants(matrix)
    recent = collections.deque([tuple(parents)], maxlen=tabu + 1)
    best, shortfall, stale = start, 0.0, 0
    while True:
        moves = _moves(matrix, reach, gains)
        while True:
            # The first of several equal moves, whatever the rounding.
            move = np.unravel_index(np.argmax(moves >= moves.max() - TIE), moves.shape)
            gain, (reverses, i, j) = moves[move], map(int, move)
            improves = gain > shortfall + TIE
            if gain == -np.inf or (stale >= tabu and not improves):
                return best
            after = list(parents)
            after[j] ^= 1 << i
            after[i] ^= reverses << j
            if tuple(after) not in recent:
                break
            moves[move] = -np.inf

        parents = after
        recent.append(tuple(parents))
        matrix[i, j], matrix[j, i] = not matrix[i, j], reverses
        for child in (j, i)[: 1 + reverses]:
            gains[:, child] = _gains(scores, child, parents[child])
        if matrix[i, j]:
            below = reach[j].copy()
            below[j] = True
            reach[[i, *np.flatnonzero(reach[:, i])]] |= below
        else:
            reach = descendants(matrix)
        if improves:
            best, shortfall, stale = matrix.copy(), 0.0, 0
        else:
            shortfall, stale = shortfall - gain, stale + 1


def _gains(scores: Scores, child: int, parents: int) -> np.ndarray:
    """From adding or removing each node as a parent."""
    changed = scores.with_each(child, parents).copy()
    for i in members(parents):
        if not scores.rules.required[i, child]:
            changed[i] = scores.of(child, parents ^ 1 << i)
    return changed - scores.of(child, parents)


def _moves(matrix: np.ndarray, reach: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """The gains of toggling and of reversing each arc; −∞ where a cycle would form."""
    moves = np.full((2, *matrix.shape), -np.inf)
    np.copyto(moves[0], gains, where=~reach.T)
    i, j = np.nonzero(matrix)
    detour = (matrix[i] & reach.T[j]).any(1)
    moves[1, i, j] = np.where(detour, -np.inf, gains[i, j] + gains[j, i])
    return moves
