"""Chains on networks, driven from the host, which gives them more room as they need it."""

import copy
import time
from collections.abc import Sequence
from typing import Self

import jax
import numpy as np

from pljax._loop import CHUNK_SECONDS, Progress
from pljax._scalar import in_threads
from pljax.models.ergm.counting import HUGE, Stored
from pljax.models.ergm.model import ERGM
from pljax.models.ergm.store import TIES
from pljax.samplers.ergm.proposals import Proposer
from pljax.samplers.ergm.walk import RECORDS, Orders, Walk, walker
from pljax.samplers.random import Stream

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


class Chain:
    """One network in motion. Its methods run inside `in_thread`; `run` sees to that."""

    def __init__(self, proposer: Proposer, ties: np.ndarray, seed: int, ceiling: int) -> None:
        model = proposer.model
        self.model, self.proposer, self.ceiling = model, proposer, ceiling
        self.stored, self.clock = Stored(model, ties, model.network.num_edges), np.uint64(seed)
        self.level = len(ties) if proposer.holds_density else -1
        self.bias = 0.0  # added to the log-odds of every tie, to keep those two levels in balance
        self.proposals = self.accepted = 0
        self.rate = 2.0**17  # proposals a second
        self.coefficients = np.empty(0)

    @property
    def ties(self) -> np.ndarray:
        return self.stored.plan.ties(self.stored.store)

    @property
    def statistics(self) -> np.ndarray:
        return self.stored.statistics

    def fork(self, seed: int) -> Self:
        """A chain that starts where this one is."""
        twin = copy.copy(self)
        twin.stored, twin.clock = copy.copy(self.stored), np.uint64(seed)
        twin.stored.store = jax.device_put(jax.tree.map(np.array, self.stored.store))
        return twin

    def prepare(self, coefficients: np.ndarray, records: int, spacing: int) -> None:
        if not np.array_equal(coefficients, self.coefficients):
            self.coefficients, self.proposal = coefficients, self.proposer(coefficients)
        self.records = np.empty((records, len(coefficients) + 1))
        self.spacing, self.steps = spacing, 0

    def advance(self, most: int | None = None) -> bool:
        """For a moment, or for `most` proposals. Returns whether records remain to be made."""
        stored, began, first = self.stored, time.monotonic(), self.steps // self.spacing
        stop = min(len(self.records), first + RECORDS) * self.spacing
        patience = most or int(self.rate * CHUNK_SECONDS) + 1
        orders = np.array(Orders(self.spacing, stop, patience, self.ceiling, self.level))
        theta = np.append(np.clip(self.coefficients, -HUGE, HUGE), self.bias)
        walk = Walk(stored.store, stored.statistics, self.clock, np.int64(self.steps), np.int64(0))
        walk, records = walker(stored.plan)(walk, stored.forms, self.proposal, theta, orders)
        stored.store, stored.statistics = walk.store, np.array(walk.statistics)
        self.clock, made = np.uint64(walk.clock), (int(walk.clock) - int(self.clock)) % 2**64
        self.steps, self.proposals = int(walk.steps), self.proposals + made
        self.accepted += int(walk.accepted)
        last = self.steps // self.spacing
        self.records[first:last] = np.asarray(records)[: last - first]
        self.rate = max(min(made / (time.monotonic() - began), 16 * self.rate), self.rate / 2)
        cells = np.asarray(walk.store.cells)
        if cells[TIES] > self.ceiling:
            raise Runaway
        if not stored.plan.has_room(cells):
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
    return random.integers(2**63, size=count).tolist()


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
    for chain, row in zip(chains, rows, strict=True):
        chain.prepare(row.copy(), records, spacing)
    busy = list(chains) if spacing * records else []
    while busy:
        before = sum(chain.proposals for chain in busy)
        going = in_threads(Chain.advance, busy)
        progress.advance(sum(chain.proposals for chain in busy) - before, CHUNK_SECONDS)
        busy = [chain for chain, more in zip(busy, going, strict=True) if more]
    return np.stack([chain.records for chain in chains], 1)
