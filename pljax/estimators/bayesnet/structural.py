"""Structural EM (Friedman 1997), with expected statistics from several completions of the table."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from pljax._loop import Progress
from pljax.estimators.bayesnet import em
from pljax.estimators.bayesnet.climbing import TABU, climb
from pljax.estimators.bayesnet.scores import TIE, Rules, Scores
from pljax.models.bayesnet import graphs
from pljax.models.bayesnet.network import BayesianNetwork
from pljax.samplers.bayesnet.chain import Chain

ROWS = 2**14  # that the completions add up to
MAX_COPIES = 32
SWEEPS = 2  # between searches
FIRST_PARENTS = 2

Search = Callable[[Scores, np.ndarray], np.ndarray]


def structural_em(
    model: BayesianNetwork,
    x: np.ndarray,
    rules: Rules,
    search: Search,
    quick: Search,
    rng: np.random.Generator,
    max_steps: int,
) -> tuple[np.ndarray, float, bool]:
    """A DAG, its score on the table as it completes it, and whether the search then left it be.

    The `quick` search takes over once `search` does no better.
    """
    sizes, rows = model.sizes, len(x)
    if not np.isnan(x).any():
        scores = Scores(x, sizes, rules, 1)
        matrix = search(scores, rules.required)
        return matrix, scores.total(matrix), True

    # Completions confirm the arcs that made them, so the first DAG is sparse: its arcs must beat
    # the noise that comes from scoring families on different rows.
    cautious = dataclasses.replace(
        rules,
        arc_cost=rules.arc_cost + 1 / math.sqrt(rows),
        max_parents=min(rules.max_parents, FIRST_PARENTS),
    )
    matrix = _confirmed(climb(Scores(x, sizes, cautious, 1), rules.required, TABU), x, sizes, rules)
    doubted = False
    model = model.with_arcs(graphs.arcs_of(model.nodes, matrix))
    copies, units = min(-(-ROWS // rows), MAX_COPIES), em.units_of(model, x)
    theta, score = em.local_estimate(model, x, 1.0), -math.inf
    chain = Chain(model, theta, np.tile(x, (copies, 1)), rng)
    with Progress("structural EM", "searches") as progress:
        for step in range(max_steps):
            for _ in range(SWEEPS):
                tallies = em.Tallies(model, units)
                tallies.add_sweep(chain, theta, chain.choose(em.WORK), 1 / copies)
                theta = tallies.estimate(em.SMOOTHING)
            completed = chain.completed(theta)
            scores = Scores(completed, sizes, rules, copies)
            before, near, matrix = (
                scores.total(matrix),
                quick(scores, matrix),
                search(scores, matrix),
            )
            # Borderline arcs come and go with the draws, so each step forgives one more nat.
            score, forgiven = scores.total(matrix), step / rows + TIE
            if step and score - scores.total(near) <= forgiven:
                search = quick
            progress.advance(1, 0)
            if score - before <= forgiven:
                kept = matrix if doubted else _confirmed(matrix, x, sizes, rules)
                if np.array_equal(kept, matrix):
                    return matrix, score, True
                matrix, doubted = kept, True
            model = model.with_arcs(graphs.arcs_of(model.nodes, matrix))
            tallies = em.Tallies(model, units).add_rows(completed, ~np.isnan(completed), 1 / copies)
            theta = tallies.estimate(em.SMOOTHING)
            chain.adopt(model)
    return matrix, score, False


def _confirmed(matrix: np.ndarray, x: np.ndarray, sizes: np.ndarray, rules: Rules) -> np.ndarray:
    """The arcs that the locally complete rows support, with and without the arc on the same rows.

    Completions exaggerate an arc that made them and play down one that did not, so an arc that
    is dropped here and then comes back is sound.
    """
    kept = matrix.copy()
    for child in np.flatnonzero(matrix.any(0)):
        parents = np.flatnonzero(matrix[:, child])
        family = x[:, [*parents, child]]
        family = family[~np.isnan(family).any(1)]
        share, last = max(len(family), 1) / len(x), len(parents)
        # A parameter's cost falls part of the way with the rows, or large tables would all go.
        local = dataclasses.replace(
            rules, strength=rules.strength / math.sqrt(share), arc_cost=rules.arc_cost / share
        )
        scores, every = Scores(family, sizes[[*parents, child]], local, 1), 2**last - 1
        for k, parent in enumerate(parents):
            kept[parent, child] = scores.of(last, every) > scores.of(last, every ^ 1 << k)
    return kept | rules.required
