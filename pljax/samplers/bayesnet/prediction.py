"""Predictions and imputations, from everything else that a row holds."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from pljax._loop import Progress
from pljax._tracing import Array, PyTree
from pljax._warnings import warn
from pljax.models.bayesnet import columns
from pljax.models.bayesnet.network import BayesianNetwork, require_network
from pljax.samplers.bayesnet import elimination
from pljax.samplers.bayesnet.chain import Chain, generator

if TYPE_CHECKING:
    import pandas

EXACT_WORK = 2**25  # that may go into summing over all the holes at once
SWEEP_WORK = 2**20
SWEEPS = 32  # and as many before them
CHAINS = 2, 128  # for each row that is not exact
CHAINS_IN_ALL = 2048
DOUBLINGS = 3
DISAGREEMENT = 0.1  # the share of a cell's variance that may lie between its chains


def predict(
    model: BayesianNetwork,
    theta: PyTree,
    table: Any,
    column: Any,
    *,
    key: Array = None,
    effort: float = 1.0,
) -> "pandas.DataFrame":
    """The distribution of one column of a Bayesian network, given the other cells of each row.

    The result has the probability of each level, or else a "mean" and an "sd". It is exact but in
    rows with very many holes in a large or mixed network. Those are sampled, for a time that grows
    with `effort`, and `result.attrs["sampled"]` counts them.

    >>> model = BayesianNetwork("[rain][wet|rain]", levels={"rain": [0, 1], "wet": [0, 1]})
    >>> theta = {"rain": [0.8, 0.2], "wet": [[0.9, 0.1], [0.1, 0.9]]}
    >>> predict(model, theta, {"wet": [1, None]}, "rain").round(3)
           0      1
    0  0.308  0.692
    1  0.800  0.200
    """
    import pandas

    theta, table = require_network(model).on_host(theta), columns.as_frame(table).copy(deep=False)
    if column not in model.nodes:
        raise ValueError(f"the network has no node {column!r}")
    table[column], node = np.nan, model.nodes.index(column)
    x, wanted = model.encode(table)[0], np.arange(len(model.nodes)) == node
    found, sampled = marginals(model, theta, x, wanted, generator(key), effort)
    names = list(model.labels[node]) or ["mean", "sd"]
    result = pandas.DataFrame(found[node], table.index, pandas.Index(names))
    result.attrs["sampled"] = sampled
    return result


def impute(
    model: BayesianNetwork,
    theta: PyTree,
    table: Any,
    *,
    draw: bool = False,
    key: Array = None,
    effort: float = 1.0,
) -> "pandas.DataFrame":
    """A copy of the table with each hole's most probable level or its mean, as `predict` gives.

    With `draw`, the holes of each row are instead one draw from their joint distribution, which
    keeps the spread that later analyses need; each `key` gives another.
    """
    theta, table = require_network(model).on_host(theta), columns.as_frame(table)
    if draw and key is None:
        raise ValueError("impute needs a key to draw")
    x, rng = model.encode(table)[0], generator(key)
    if draw:
        x = _drawn(model, theta, x, rng, effort)
    else:
        wanted = np.isnan(x).any(0)
        for node, found in marginals(model, theta, x, wanted, rng, effort)[0].items():
            best = found.argmax(1) if model.labels[node] else found[:, 0]
            x[:, node] = np.where(np.isnan(x[:, node]), best, x[:, node])
    filled = {name: column.array for name, column in (*table.items(), *model.decode(x).items())}
    return type(table)(filled, index=table.index)


def exactly(chain: Chain, effort: float) -> tuple[np.ndarray, np.ndarray]:
    """The free cells of the rows whose holes can all be summed over, and the other rows."""
    if not effort > 0:
        raise ValueError(f"effort must be positive; got {effort!r}")
    free = chain.choose(EXACT_WORK * effort)
    crowded = chain.held(free).any(1)
    free[crowded] = False
    return free, np.flatnonzero(crowded)


def _drawn(model: BayesianNetwork, theta: PyTree, x: Array, rng: Any, effort: float) -> Array:
    chain = Chain(model, theta, x, rng)
    free, crowded = exactly(chain, effort)
    chain.advance(theta, free)
    completed = chain.completed(theta)
    if len(crowded) and (plan := elimination.plan(model, len(crowded), effort)):
        completed[crowded] = plan.draw(theta, x[crowded], rng)
    elif len(crowded):
        chain = Chain(model, theta, x[crowded], rng)
        for _ in range(math.ceil(effort * 4 * SWEEPS)):
            chain.advance(theta, chain.choose(SWEEP_WORK))
        completed[crowded] = chain.completed(theta)
    return completed


def marginals(
    model: BayesianNetwork, theta: PyTree, x: Array, wanted: Array, rng: Any, effort: float
) -> tuple[dict[int, np.ndarray], int]:
    """For each wanted column, each row's probabilities or mean and sd; and the rows sampled."""
    chain = Chain(model, theta, x, rng, wanted)
    # Groups without a wanted cell are independent of those with one, so any values will do.
    groups, x = chain.groups, x.copy(order="F")
    idle = (np.bincount(groups.group, wanted[groups.columns]) == 0)[groups.group]
    cells = groups.rows[idle], groups.columns[idle]
    x[cells] = chain.x[cells]

    chain, nodes = Chain(model, theta, x, rng, wanted), np.flatnonzero(wanted).tolist()
    free, crowded = exactly(chain, effort)
    origin = chain.x.copy()
    found = _expectations(chain, theta, free, nodes, origin)
    plan = elimination.plan(model, len(crowded), effort) if len(crowded) else None
    if len(crowded):
        rest = (
            plan.marginals(theta, x[crowded])
            if plan
            else sampled_marginals(model, theta, x[crowded], wanted, rng, effort, origin[crowded])
        )
        for node in nodes:
            found[node][crowded] = rest[node]
    for node in nodes:
        if not model.labels[node]:
            shift, square = found[node].T
            spread = np.sqrt(np.maximum(square - shift**2, 0))
            found[node] = np.column_stack([origin[:, node] + shift, spread])
    return found, 0 if plan else len(crowded)


def sampled_marginals(
    model: BayesianNetwork,
    theta: PyTree,
    x: Array,
    wanted: Array,
    rng: Any,
    effort: float,
    origin: Array,
    forced: bool = True,
) -> dict[int, np.ndarray]:
    """`_expectations`, averaged over several chains for each row.

    Unless `forced`, they are right only for the cells that have something seen below them.
    """
    copies, nodes = int(np.clip(CHAINS_IN_ALL // len(x), *CHAINS)), np.flatnonzero(wanted).tolist()
    chain = Chain(model, theta, np.tile(x, (copies, 1)), rng, wanted & forced)
    origin, sweeps = np.tile(origin, (copies, 1)), math.ceil(effort * SWEEPS)
    with Progress("sampling holes") as progress:
        for _ in range(sweeps):
            chain.advance(theta, chain.choose(SWEEP_WORK))
            progress.advance(1, 0)
        totals: dict[int, Any] = {}
        for length in sweeps << np.arange(DOUBLINGS + 1):
            totals = dict.fromkeys(nodes, 0)
            for _ in range(length):
                found = _expectations(chain, theta, chain.choose(SWEEP_WORK), nodes, origin)
                for node in nodes:
                    totals[node] += found[node].reshape(copies, len(x), -1) / length
                progress.advance(1, 0)
            if not forced or all(_agree(totals[i], bool(model.labels[i])) for i in nodes):
                break
        else:
            warn("the chains that sample the holes of some rows still disagree; raise effort")
    return {node: total.mean(0) for node, total in totals.items()}


def _agree(by_chain: np.ndarray, discrete: bool) -> bool:
    mean, between = by_chain.mean(0), by_chain.var(0, ddof=1)
    if discrete:  # disagreement about an all but certain level does not matter
        return between.sum() <= DISAGREEMENT * (np.sum(mean * (1 - mean)) + 0.01)
    return between[:, 0].sum() <= DISAGREEMENT * np.sum(mean[:, 1] - mean[:, 0] ** 2)


def _expectations(
    chain: Chain, theta: PyTree, free: Array, nodes: list[int], origin: Array
) -> dict[int, np.ndarray]:
    """In one sweep: of each level's indicator, or of the distance from `origin` and its square."""
    labels, found = chain.model.labels, {}
    for node in nodes:
        value = chain.x[:, node, None]
        if labels[node]:
            found[node] = (value == np.arange(len(labels[node]))).astype(float)
        else:
            found[node] = (value - origin[:, node, None]) ** [1, 2]
    for rows, posterior in chain.sweep(theta, free):
        for node in nodes:
            family = posterior.family([node])
            row, weights = np.repeat(family.rows, family.counts), posterior.weights[family.states]
            own = found[node][rows]
            own[family.rows] = 0
            if labels[node]:
                np.add.at(own.reshape(-1), row * own.shape[1] + family.values[0], weights)
            else:
                shift = posterior.mean(family, 0) - origin[rows][row, node]
                np.add.at(own[:, 0], row, weights * shift)
                np.add.at(own[:, 1], row, weights * (shift**2 + posterior.covariance(family, 0, 0)))
    return found
