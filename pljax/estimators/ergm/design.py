"""The pseudo-likelihood of a network as a logistic regression, without a row for every dyad."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from pljax._scalar import in_thread, on_host
from pljax._tracing import Array, PyTree, float_dtype, is_traced
from pljax.estimators.problem import Loss
from pljax.models.ergm import counting
from pljax.models.ergm.changes import BATCH
from pljax.models.ergm.counting import HUGE, Stored
from pljax.models.ergm.model import ERGM
from pljax.models.observations import Observations
from pljax.samplers.ergm.chains import Chain
from pljax.samplers.ergm.proposals import Proposal, Proposer, like_nodes
from pljax.samplers.ergm.walk import surveyor

EXACT = 2**25  # dyads up to which all are visited
ROUGH = 2**16  # the same, where only a start is wanted
PICKS = 2**22  # the fewest dyads in a sample that stands for them all
MAX_CELLS = 2**26  # numbers in a design
CHUNK = 2**19
MAX_CLASSES = 1024


class Design(NamedTuple):
    """Distinct rows of change statistics, and how many ties and absent ties have each."""

    changes: Array
    ties: Array
    gaps: Array
    variances: Array  # of the gaps, where they are estimated from a sample

    @property
    def is_exact(self) -> bool:
        return not self.variances.any()

    def take(self, rows: Any) -> "Design":
        return Design(*(array[rows] for array in self))

    def log_likelihood(self, coefficients: Array) -> Array:
        xp = jnp if is_traced(self, coefficients) else np
        logits = counting.inner(self.changes, coefficients)
        return -sum(
            (count * xp.logaddexp(0, xp.where(count > 0, sign * logits, 0))).sum()
            for count, sign in ((self.ties, -1), (self.gaps, 1))
        )

    def chances(self, coefficients: np.ndarray) -> np.ndarray:
        logits = self.changes @ np.clip(coefficients, -HUGE, HUGE)
        return 1 / (1 + np.exp(-np.clip(logits, -700, 700)))

    def score(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient of the log-likelihood, and its covariance from the sampling of dyads."""
        chances = self.chances(coefficients)
        score = (self.ties * (1 - chances) - self.gaps * chances) @ self.changes
        return score, (self.changes.T * (self.variances * chances**2)) @ self.changes


def as_data(ties: Array) -> Observations:
    return Observations(np.asarray(ties)[None])


def design_of(model: ERGM, ties: np.ndarray, rough: bool = False, near: Array = None) -> Design:
    """Exact, unless there are too many dyads or distinct rows; then from a sample of the gaps.

    The sample favours the dyads that are likely at the coefficients `near`.
    """
    ties, dyads, width = counting.oriented(model, ties), model.num_dyads, len(model.columns)
    most = MAX_CELLS // (width + 3)
    if model.independent.all():
        classes, is_exact = like_nodes(model, MAX_CLASSES)
        if is_exact or dyads <= (ROUGH * 64 if rough else EXACT):
            found = _merged(_independent(model, ties, classes if is_exact else None), most)
            if found is not None:
                return found

    def build() -> Design:
        stored = Stored(model, ties)
        if dyads <= (ROUGH if rough else EXACT) and not model.independent.all():
            found = _merged(_visited(model, stored), most)
            if found is not None:
                return found
        picks = max(ROUGH, len(ties)) if rough else min(max(PICKS, 4 * len(ties)), most)
        proposal = Proposer(model, "auto")(np.zeros(width) if near is None else near)
        return cast(Design, _merged(_surveyed(stored, ties, proposal, picks, 0), np.inf))

    return in_thread(build)


def _rows(changes: np.ndarray, ties: Any, gaps: Any, variances: Any = 0) -> Design:
    return Design(
        changes, *(np.broadcast_to(1.0 * c, len(changes)) for c in (ties, gaps, variances))
    )


def _all_dyads(model: ERGM) -> Iterator[np.ndarray]:
    size = max(BATCH, CHUNK * 4 // (4 + len(model.columns)))
    for start in range(0, model.num_dyads, size):
        yield counting.dyads_at(model, np.arange(start, min(start + size, model.num_dyads)))


def _independent(model: ERGM, ties: np.ndarray, classes: np.ndarray | None) -> Iterator[Design]:
    """Every dyad as a gap, and then the ties as corrections."""
    if classes is None:
        groups = ((dyads, 1) for dyads in _all_dyads(model))
    else:
        _, firsts, sizes = np.unique(classes, return_index=True, return_counts=True)
        counts, first = np.outer(sizes, sizes) - np.diag(sizes), model.network.bipartite
        counts = counts * np.outer(firsts < first, firsts >= first) if first else counts
        if not first and not model.network.directed:
            counts = np.triu(counts, 1) + np.diag(np.diagonal(counts) // 2)
        groups = (
            (np.c_[np.full(len(row), i), firsts][row > 0], row[row > 0])
            for i, row in zip(firsts, counts, strict=True)
        )
    for dyads, count in groups:
        yield _rows(counting.independent_changes(model, dyads), 0, count)
    for batch in np.array_split(ties, 1 + len(ties) // BATCH):
        yield _rows(counting.independent_changes(model, batch), 1, -1)


def _visited(model: ERGM, stored: Stored) -> Iterator[Design]:
    for dyads in _all_dyads(model):
        for rows in stored.visit(dyads):
            yield _rows(rows[:, :-2], rows[:, -2], 1 - rows[:, -2])


def _surveyed(
    stored: Stored, ties: np.ndarray, proposal: Proposal, picks: int, seed: int
) -> Iterator[Design]:
    """All the ties, and absent ties as the sampler proposes them, weighted to stand for all."""
    shares = proposal.shares * [0.3 * stored.plan.directed, 1, 1]
    proposal, batches = proposal._replace(shares=shares / shares[0].sum()), -(-picks // BATCH)
    proposal = jax.device_put(proposal)
    for rows in stored.visit(ties):
        yield _rows(rows[:, :-2], 1, 0)
    for batch in range(batches):
        clock = np.uint64(seed + batch * BATCH)
        stored.store, rows = surveyor(stored.plan)(stored.store, stored.forms, proposal, clock)
        rows = np.asarray(rows)
        rows = rows[rows[:, -1] > 0]
        weights = rows[:, -1] / (batches * BATCH)
        yield _rows(rows[:, :-1], 0, weights, weights**2)


def of_chain(chain: Chain, picks: int, seed: int) -> Iterator[Design]:
    """The design of a chain's present network, in pieces."""
    if chain.model.num_dyads <= 4 * picks:
        return _visited(chain.model, chain.stored)
    return _surveyed(chain.stored, chain.ties, chain.proposal, picks, seed)


def _merged(pieces: Iterable[Design], most: float) -> Design | None:
    """With equal rows added up as they come, or None once there are more than `most`."""
    held, rows, limit = [], 0, CHUNK
    for piece in pieces:
        held.append(piece)
        if (rows := rows + len(piece.ties)) * max(1, piece.changes.shape[1] // 8) > limit:
            held = [_distinct(held)]
            rows = len(held[0].ties)
            limit = max(limit, 2 * rows * max(1, piece.changes.shape[1] // 8))
            if rows > most:
                return None
    return _distinct(held)


def _distinct(pieces: list[Design]) -> Design:
    changes, *counts = map(np.concatenate, zip(*pieces, strict=True))
    keys = np.zeros(len(changes), np.uint64)
    for column in changes.T:  # a 64-bit hash; adding zero makes −0 and 0 alike
        keys = (keys ^ (column + 0.0).view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        keys ^= keys >> np.uint64(29)
        keys *= np.uint64(0xBF58476D1CE4E5B9)
        keys ^= keys >> np.uint64(32)
    distinct, groups = np.unique(keys, return_inverse=True)
    examples = np.empty(len(distinct), int)
    examples[groups] = np.arange(len(groups))
    return Design(changes[examples], *(np.bincount(groups, count) for count in counts))


class DyadLoss(Loss):
    model: ERGM
    design: Design

    def __call__(self, theta: PyTree, rows: Array = None) -> Array:
        value = self.design.log_likelihood(self.model.coefficients(theta))
        return -value / float(self.model.num_dyads)

    @property
    def cost(self) -> int:
        return 4 * self.design.changes.size


def dyad_loss(model: ERGM, x: Any) -> DyadLoss:
    ties = model.ties_of(x)
    if not is_traced(model, ties):
        return DyadLoss(model, on_host(design_of, None, model, ties))
    if (rows := model.num_dyads) * (len(model.columns) + 3) > MAX_CELLS or rows > EXACT:
        raise ValueError(
            "this network is too large to be an argument of jit; close over it and its model"
        )

    def padded(model: ERGM, ties: np.ndarray) -> Design:
        found = design_of(model, ties)
        extra = 0, rows - len(found.ties)
        return Design(*(np.pad(array, [extra, (0, 0)][: array.ndim]) for array in found))

    shapes = (rows, len(model.columns)), (rows,), (rows,), (rows,)
    shapes = Design(*(jax.ShapeDtypeStruct(shape, float_dtype()) for shape in shapes))
    return DyadLoss(model, on_host(padded, shapes, model, ties))
