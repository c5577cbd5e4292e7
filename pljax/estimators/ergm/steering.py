"""The first stage of EE on a network: θ moves twice a sweep, and holds the chains at the data.

Feedback on both d and its latest change keeps a chain in place even at a θ where it would run
away if left alone. Meanwhile all that the statistics do not pin down settles. Each of two chains
has a θ of its own, and the stage ends when these agree and have stopped drifting.
"""

from typing import NamedTuple

import numpy as np

from pljax._loop import Progress
from pljax.estimators.approximation import TRUST
from pljax.estimators.ergm.frame import Frame
from pljax.samplers.ergm import chains
from pljax.samplers.ergm.chains import Chain

ON_GAP, ON_CHANGE = 0.4, 0.6  # gains that damp both a fast chain and one that is unstable
FEWEST_STEPS = 18, 64  # the most where they are cheap
GLANCE = 2**16  # proposals
AGREEMENT = 0.5  # in standard errors, beyond the noise


class Steered(NamedTuple):
    vector: np.ndarray
    disagreement: np.ndarray | None  # if the two never agreed
    thetas: np.ndarray  # a row a sweep, from the chain that began at the data
    gaps: np.ndarray


def steer(
    moving: list[Chain],
    frame: Frame,
    start: np.ndarray,
    sweep: int,
    budget: int,
    progress: Progress,
) -> Steered:
    """`budget` is in sweeps."""
    size, length = frame.size, max(sweep // 2, 256)
    records = min(max(64, 4 * size), length)
    vectors, identity = np.tile(start, (2, 1)), np.eye(size)
    gaps = frame.gaps(np.array([np.append(chain.statistics, 0) for chain in moving]))
    # How far one step moves d for a unit of θ is half the covariance of its random moves.
    response = prior = np.tile(identity * length / sweep, (2, 1, 1))
    history, test_at = [], int(np.clip(GLANCE // length, *FEWEST_STEPS))
    last = max(4, budget * sweep // length)
    while True:
        found = chains.run(
            moving, frame.coefficients(vectors), records, length // records, progress
        )
        path = np.concatenate([gaps[None], frame.gaps(found)])
        moves = np.diff(path, axis=0)
        moves -= moves.mean(0)
        memory = 1 - np.clip(length / 2**13, 0.05, 0.5)
        response = memory * response + (1 - memory) * np.einsum("tcp,tcq->cpq", moves, moves) / 2
        pushes = np.stack([ON_GAP * path[-1], ON_CHANGE * (path[-1] - gaps)], -1)
        steps = -np.linalg.solve(response + 0.02 * prior, pushes)
        # Each is limited by itself, so that a long way to go does not switch the damping off.
        lengths = np.linalg.norm(steps, axis=1, keepdims=True) / np.sqrt(frame.weight)
        steps /= np.maximum(1, lengths / [TRUST / 2, TRUST])
        history.append((vectors, path[-1]))
        vectors, gaps = vectors + steps.sum(-1), path[-1]
        if len(history) < min(test_at, last):
            continue

        thetas, differences = map(np.array, zip(*history, strict=True))
        span = max(len(history) // 3, 1)
        early, late = thetas[-2 * span : -span].mean(0), thetas[-span:].mean(0)
        contrasts = np.array([late[0] - late[1], (late - early).sum(0) / np.sqrt(2)])
        # The chains' own covariance is at least the response over a sweep.
        squares = ((contrasts @ response.mean(0)) * contrasts).sum(1) * sweep / length / size
        agreed = squares.max() <= AGREEMENT**2 + 16 * sweep / length / span
        if agreed or len(history) >= last:
            rows = (np.arange(-(-len(history) * length // sweep)) * sweep) // length
            trace = thetas[rows, 0], differences[rows, 0]
            if agreed:
                return Steered((early + late).mean(0) / 2, None, *trace)
            return Steered(late[0], contrasts[squares.argmax()], *trace)
        test_at += test_at // 6
