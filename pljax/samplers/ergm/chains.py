"""Chains on networks, driven from the host, which gives them more room as they need it."""

import copy
import time
from collections.abc import Sequence
from itertools import compress
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from pljax._loop import CHUNK_SECONDS, Progress
from pljax._scalar import in_threads
from pljax.models.ergm.counting import HUGE, Stored
from pljax.models.ergm.model import ERGM
from pljax.models.ergm.store import Store
from pljax.samplers.ergm.proposals import Proposer
from pljax.samplers.ergm.walk import RECORDS, Orders, Report, walker
from pljax.samplers.random import Stream

BLINK = 2**18  # proposals that take about a tenth of a second
BALANCE = 1.0  # in log-odds, between the fixed-density sampler's two levels


class Runaway(Exception):
    """A chain has passed its ceiling on ties."""


def sweep_length(model: ERGM, ties: int) -> int:
    """The proposals in which each tie comes up for deletion about once."""
    return 2 * max(ties * (1 + model.network.directed), model.network.num_nodes // 2, 64)


def ceiling_near(ties: int) -> int:
    """A number of ties that no sound fit to a network with `ties` comes close to."""
    return min(3 * ties + 500, 3 * ties // 2 + 20_000)


def generator(stream: Stream) -> np.random.Generator:
    """For the choices that are made on the host."""
    return np.random.default_rng([*np.asarray(stream.seed).tolist(), int(stream.branch)])


@jax.jit
def _copied(store: Store) -> Store:
    return jax.tree.map(jnp.copy, store)


class Chain:
    """One network in motion. Its methods run inside `in_thread`; `run` sees to that."""

    def __init__(self, proposer: Proposer, ties: np.ndarray, seed: int, ceiling: int) -> None:
        model = proposer.model
        self.model, self.proposer, self.ceiling = model, proposer, ceiling
        self.stored, self.clock = Stored(model, ties, model.network.num_edges), seed
        self.level = len(ties) if proposer.holds_density else -1
        self.bias = 0.0  # added to the log-odds of every tie, to keep those two levels in balance
        self.proposals = self.accepted = 0
        self.rate = 2.0**17  # proposals a second
        self.proposal: Any = None

    @property
    def ties(self) -> np.ndarray:
        return self.stored.plan.ties(self.stored.store)

    @property
    def statistics(self) -> np.ndarray:
        return self.stored.statistics

    def fork(self, seed: int) -> Self:
        """A chain that starts where this one is."""
        twin = copy.copy(self)
        twin.stored, twin.clock = copy.copy(self.stored), seed
        twin.stored.store = _copied(self.stored.store)
        return twin

    def prepare(self, coefficients: np.ndarray, records: int, spacing: int) -> None:
        self.coefficients = np.clip(coefficients, -HUGE, HUGE)
        if self.proposal is None or self.proposer.is_stale(self.made_at, self.coefficients):
            self.made_at = self.coefficients
            self.proposal = jax.device_put(self.proposer(self.coefficients))
        self.records = np.empty((records, len(coefficients) + 1))
        self.spacing, self.steps = spacing, 0

    def advance(self, most: int | None = None) -> bool:
        """For a moment, or for `most` proposals. Returns whether records remain to be made."""
        stored, began, first = self.stored, time.monotonic(), self.steps // self.spacing
        stop = min(len(self.records), first + RECORDS) * self.spacing
        patience = most or int(self.rate * CHUNK_SECONDS) + 1
        orders = Orders(
            self.clock, self.steps, self.spacing, stop, patience, self.ceiling, self.level
        )
        reals = np.concatenate([stored.statistics, self.coefficients, [self.bias]])
        plan = stored.store, stored.forms, self.proposal, reals, np.array(orders, np.int64)
        stored.store, records, numbers = walker(stored.plan)(*plan)
        records, report = np.asarray(records), Report(*np.asarray(numbers).tolist())
        stored.statistics, self.steps = records[-1, :-1].copy(), report.steps
        self.clock, self.proposals = (
            self.clock + report.proposals,
            self.proposals + report.proposals,
        )
        self.accepted += report.accepted
        last = self.steps // self.spacing
        self.records[first:last] = records[: last - first]
        rate = report.proposals / max(time.monotonic() - began, 1e-6)
        self.rate = min(max(rate, self.rate / 2), 16 * self.rate)
        if report.ties > self.ceiling:
            raise Runaway
        if not report.has_room:
            self.stored = Stored(self.model, self.ties, self.model.network.num_edges)
        return last < len(self.records)

    def balance(self, coefficients: np.ndarray, proposals: int) -> None:
        """Tune the fixed-density sampler's V, until it is as often at one level as at the other."""
        if self.level in (-1, self.model.num_dyads):
            return
        for _ in range(64):
            self.prepare(coefficients, 1, proposals)
            self.advance(proposals)
            excess = np.log((self.steps + 1) / (proposals - self.steps + 1))
            self.bias += np.clip(excess, -4, 4)
            if abs(excess) < BALANCE:
                return


def start(
    proposer: Proposer, origins: Sequence[np.ndarray], random: np.random.Generator, ceiling: int
) -> list[Chain]:
    """A chain at each list of ties."""
    pairs = zip(origins, seeds(random, len(origins)), strict=True)
    return in_threads(lambda pair: Chain(proposer, pair[0], pair[1], ceiling), pairs)


def seeds(random: np.random.Generator, count: int) -> list[int]:
    return random.integers(2**62, size=count).tolist()


def forks(origins: Sequence[Chain], random: np.random.Generator) -> list[Chain]:
    pairs = zip(origins, seeds(random, len(origins)), strict=True)
    return in_threads(lambda pair: pair[0].fork(pair[1]), pairs)


def run(
    chains: Sequence[Chain],
    coefficients: np.ndarray,
    records: int,
    spacing: int,
    progress: Progress,
) -> np.ndarray:
    """(records, chains, statistics and then ties), at one row of coefficients or one a chain."""
    rows = np.broadcast_to(coefficients, (len(chains), coefficients.shape[-1]))

    def begin(pair: tuple[Chain, np.ndarray]) -> bool:
        pair[0].prepare(pair[1], records, spacing)
        return spacing > 0 and pair[0].advance()

    made = sum(chain.proposals for chain in chains)
    busy = list(compress(chains, in_threads(begin, zip(chains, rows, strict=True))))
    while True:
        before, made = made, sum(chain.proposals for chain in chains)
        progress.advance(made - before, CHUNK_SECONDS)
        if not busy:
            break
        busy = list(compress(busy, in_threads(Chain.advance, busy)))
    return np.stack([chain.records for chain in chains], 1)


def excursions(
    origins: Sequence[Chain],
    coefficients: np.ndarray,
    count: int,
    length: int,
    random: np.random.Generator,
    progress: Progress,
) -> tuple[np.ndarray, list[Chain]]:
    """As `run`, but each record is of a new fork. Also returns the last forks."""

    def some(pair: tuple[Chain, list[int]]) -> tuple[list[np.ndarray], Chain]:
        (origin, seeds), found, chain = pair, [], pair[0]
        origin.prepare(coefficients, 1, length)
        for seed in seeds:
            chain = origin.fork(seed)
            while chain.advance():
                pass
            found.append(chain.records[0].copy())
        return found, chain

    blocks, ends = [], list(origins)
    for block in np.array_split(np.arange(count), min(count, -(-count * (length + 1024) // BLINK))):
        done = in_threads(some, [(origin, seeds(random, len(block))) for origin in origins])
        blocks.append(np.stack([records for records, _ in done], 1))
        ends = [chain for _, chain in done]
        progress.advance(len(origins) * len(block) * length, CHUNK_SECONDS)
    return np.concatenate(blocks), ends
