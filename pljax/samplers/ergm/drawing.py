"""Networks drawn from an ERGM."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from pljax._loop import Progress
from pljax._scalar import in_threads
from pljax._tracing import Array, PyTree, is_traced
from pljax._warnings import warn
from pljax.models.ergm.counting import HUGE, independent_changes, some_dyads
from pljax.models.ergm.model import ERGM, MAX_TIES
from pljax.models.network import Network
from pljax.samplers.ergm import chains
from pljax.samplers.ergm.chains import Chain, Runaway
from pljax.samplers.ergm.proposals import Proposer
from pljax.samplers.random import Stream
from pljax.samplers.running import MARGIN, is_forgetful

RECORDS = 16, 128  # in each block of the test for equilibrium; cheap chains get the most
GLANCE = 2**16  # proposals
BUDGET = 2**27  # proposals in one block, or else 64 sweeps


def sample_networks(
    model: ERGM, theta: PyTree, key: Array, draws: int, kernel: str, sweeps: int | None, init: Any
) -> list[Network]:
    if is_traced(model, theta, key, init, sweeps):
        raise TypeError(
            "the size of a network depends on the draw, so an ERGM cannot be sampled under jit, "
            "vmap or grad"
        )
    origin = np.asarray(model.ties_of(model.network if init is None else init))
    found = simulate(model, theta, origin, key, draws, kernel, sweeps)
    return [model.with_ties(ties) for ties, _ in found]


def simulate(
    model: ERGM,
    theta: PyTree,
    origin: np.ndarray,
    key: Array,
    draws: int,
    kernel: str = "auto",
    sweeps: int | None = None,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The ties and statistics of each draw, one at a time."""
    model = jax.tree.map(np.asarray, model)
    coefficients, random = model.coefficients(theta), chains.generator(Stream.of(key))
    ceiling = _ceiling(model, coefficients, len(origin))
    sweep = chains.sweep_length(model, len(origin))
    count = 2 if sweeps is None else min(draws, 2)
    origins = chains.start(Proposer(model, kernel), [origin] * count, random, ceiling)
    try:
        with Progress("sampling", "proposals") as progress:
            in_threads(lambda chain: chain.balance(coefficients, min(8 * sweep, GLANCE)), origins)
            if sweeps is None:
                spacing = MARGIN * _equilibrate(origins, coefficients, sweep, progress)
            else:  # tuning has moved the chains, and only their settings are wanted
                spacing, bias = int(sweeps) * sweep, origins[0].bias
                if origins[0].proposals:
                    origins = chains.start(origins[0].proposer, [origin] * count, random, ceiling)
                    for chain in origins:
                        chain.bias = bias
            for done in range(0, draws, 2):
                moving = origins[: draws - done]
                moving = moving if sweeps is None else chains.forks(moving, random)
                chains.run(moving, coefficients, 1, spacing, progress)
                yield from ((chain.ties, chain.statistics) for chain in moving)
    except Runaway:
        raise ValueError(
            f"a simulated network passed {ceiling:,} ties, so the model is degenerate at this "
            "theta, or far denser than its start; if that is meant, pass a denser init="
        ) from None


def _ceiling(model: ERGM, coefficients: np.ndarray, ties: int) -> int:
    """Far above both the start and what the terms of single dyads lead one to expect."""
    logits = independent_changes(model, some_dyads(model)) @ np.clip(coefficients, -HUGE, HUGE)
    expected = model.num_dyads * np.exp(-np.logaddexp(0, -logits)).mean()
    return int(min(max(20 * ties, 4 * expected, 20 * model.network.num_nodes, 2**15), MAX_TIES))


def _equilibrate(
    moving: list[Chain], coefficients: np.ndarray, sweep: int, progress: Progress
) -> int:
    """Run blocks of doubling length. Returns a spacing at which the chains forget their past."""
    spacing = sweep // 2
    while True:
        count = int(np.clip(GLANCE // spacing, *RECORDS))
        records = chains.run(moving, coefficients, count, spacing, progress)
        sweep = chains.sweep_length(moving[0].model, int(records[-1, :, -1].max()))
        # Rounding errors in a statistic that never changes would look like a slow drift.
        if spacing >= sweep // 2 and is_forgetful((records - records[:1, :1]).round(6)):
            return spacing
        if count * spacing > max(BUDGET, 64 * sweep):
            warn(
                f"the chains had not reached equilibrium after {moving[0].proposals // sweep:,} "
                "sweeps, so the draws may be biased; pass a larger sweeps=, or an init= near "
                "equilibrium"
            )
            return spacing // MARGIN
        spacing = max(2 * spacing, sweep // 2)
