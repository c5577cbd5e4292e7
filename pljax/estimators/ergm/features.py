"""The distributions by which a network is compared with draws from its fit."""

from itertools import pairwise
from typing import Any

import numpy as np

from pljax._tracing import Array, PyTree, to_host
from pljax.models.ergm import counting
from pljax.models.ergm.forms import Partners
from pljax.models.ergm.model import ERGM
from pljax.samplers.drawing import require_count
from pljax.samplers.ergm.drawing import simulate

DRAWS = 39, 199  # as for sites
TIES_IN_ALL = 2**21
SEARCHES = 2**21  # nodes and ties that the searches for distances may cover in one network
FEWEST_SOURCES = 16
# The lowest count in each bin: one bin a count at first, and then doubling.
BINS = np.r_[0:24, 24 * 2 ** np.arange(8)]


def compare(
    model: ERGM, theta: PyTree, ties: Array, key: Array, draws: int | None
) -> tuple[list[str], np.ndarray, np.ndarray, dict[str, int]]:
    """The fields of a `Goodness`."""
    model, ties = to_host(model), np.asarray(ties)
    draws = int(np.clip(TIES_IN_ALL // (len(ties) + 1), *DRAWS)) if draws is None else draws
    require_count("draws", draws)
    size, is_bipartite = model.network.num_nodes, bool(model.network.bipartite)
    binned: Any = {"OTP": lambda count: np.digitize(count, BINS) == 1 + np.arange(len(BINS))}
    form = Partners([*map(str, BINS)], size, *((None, binned) if is_bipartite else (binned, None)))
    count = int(np.clip(SEARCHES // (size + len(ties)), FEWEST_SOURCES, max(size, FEWEST_SOURCES)))
    sources = np.random.default_rng(0).permutation(size)[:count]
    partners = model.replace(forms=(form,), offsets={})

    found = [(_distributions(partners, ties, sources), counting.totals(model, ties))]
    for drawn, statistics in simulate(model, theta, ties, key, draws):
        found.append((_distributions(partners, drawn, sources), statistics))

    ends = [f"-{high - 1}" if high > low + 1 else "" for low, high in pairwise(BINS)]
    labels = [f"{low}{end}" for low, end in zip(BINS, [*ends, "+"], strict=True)] + ["none"]
    names, columns, panels = [], [], {}
    for title in found[0][0]:
        counts = np.array([distributions[title] for distributions, _ in found])
        used = np.flatnonzero(counts.any(0))
        finite = used[used < len(BINS)]
        shown = np.union1d(np.arange(finite.min(), finite.max() + 1) if len(finite) else used, used)
        names += [f"{title} {labels[at]}" for at in shown]
        columns.append(counts[:, shown])
        panels[title] = len(shown)
    table = np.concatenate([*columns, [statistics[model.free] for _, statistics in found]], 1)
    table = table.round(8)  # so that equal networks tie, in whatever order their ties came
    return names + model.names, table[0], table[1:], panels


def _distributions(partners: ERGM, ties: np.ndarray, sources: np.ndarray) -> dict[str, np.ndarray]:
    from scipy.sparse import csgraph, csr_array

    def binned(values: np.ndarray) -> np.ndarray:
        return np.bincount(np.digitize(values, BINS) - 1, minlength=len(BINS))

    network, size = partners.network, partners.network.num_nodes
    out, into = (np.bincount(end, minlength=size) for end in ties.T)
    degrees = {"degree": out + into}
    if network.directed:
        degrees = {"in-degree": into, "out-degree": out}
    elif first := network.bipartite:
        degrees = {
            "first mode's degree": (out + into)[:first],
            "second mode's degree": (out + into)[first:],
        }
    found = {title: binned(values) for title, values in degrees.items()}
    kind = "dyadwise" if network.bipartite else "edgewise"
    found[f"{kind} shared partners"] = counting.totals(partners, ties)

    graph = csr_array((np.ones(len(ties)), tuple(ties.T)), (size, size))
    lengths = csgraph.dijkstra(graph, network.directed, indices=sources, unweighted=True).ravel()
    reached = np.isfinite(lengths)
    pairs = np.append(binned(lengths[reached & (lengths > 0)]), np.count_nonzero(~reached))
    return found | {"distance": pairs * size / len(sources) / (2 - network.directed)}
