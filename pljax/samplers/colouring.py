"""The order in which a sweep visits the sites and edges of a graph. Worked out on the host."""

import functools
import hashlib
import math
from typing import Any, NamedTuple

import jax
import numpy as np

from pljax._tracing import Array, aligned, is_traced
from pljax.models.centrality import degree
from pljax.models.edges import Edges

MOST_SITES, MOST_EDGES = 2**13, 2**13  # in one block
POWER_STEPS = 8


class Schedule(NamedTuple):
    """Sites sorted by colour, so that each has a position; and both halves of each edge, sorted
    by the position that they belong to. The arrays are padded by a block at their ends."""

    site: Array  # at each position
    position: Array  # of each site
    colour_end: Array  # for each position, the first of the next colour
    first_half: Array  # of each position
    own: Array  # the position of each half
    other: Array  # the position at its far end
    bond: Array  # twice its edge's number, plus which end it is
    radius: Array  # a bound on the largest eigenvalue of the adjacency matrix


def block_sizes(graph: Edges) -> tuple[int, int]:
    """The sites and the halves of edges in a block. The last block of a colour is partly empty."""
    sites, halves = math.prod(graph.shape), 2 * len(graph.first)
    colours = 4 + halves // sites  # roughly
    return min(MOST_SITES, 1 + sites // colours), min(MOST_EDGES, 1 + halves // (2 * colours))


def schedule_of(graph: Edges) -> Schedule:
    """Its shapes depend only on the graph's, so a traced graph can be coloured by a callback."""
    if not is_traced(graph):
        return jax.device_put(_on_host(graph))
    n, halves = math.prod(graph.shape), 2 * len(graph.first)
    sites, edges = block_sizes(graph)
    lengths = n + sites, n, n, n + 1, *[halves + edges] * 3
    shapes = [jax.ShapeDtypeStruct((length,), np.int32) for length in lengths]
    result = Schedule(*shapes, radius=jax.ShapeDtypeStruct((), np.float32))
    return jax.pure_callback(_on_host, result, graph, vmap_method="sequential")


def _on_host(graph: Edges) -> Schedule:
    return _cached(_ByContent(graph))


class _ByContent:
    def __init__(self, graph: Edges) -> None:
        self.graph, digest = graph, hashlib.sha256(repr(graph.shape).encode())
        for end in (graph.first, graph.second):
            digest.update(np.ascontiguousarray(end).data)
        self.digest = digest.digest()

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByContent) and other.digest == self.digest


@functools.lru_cache(maxsize=2)
def _cached(key: _ByContent) -> Schedule:
    from scipy.sparse import csr_array

    size, (sites, edges) = math.prod(key.graph.shape), block_sizes(key.graph)
    ends = key.graph.all_ends()
    colours = greedy_colours(size, *ends)
    site = np.argsort(colours, kind="stable").astype(np.int32)
    position = np.empty(size, np.int32)
    position[site] = np.arange(size)
    own, other = (position[np.stack(pair, 1).ravel()] for pair in (ends, ends[::-1]))
    halves = csr_array((np.arange(len(own), dtype=np.int32), (own, other)), (size, size))
    own = np.repeat(np.arange(size, dtype=np.int32), np.diff(halves.indptr))
    arrays = (
        aligned(site, sites),
        position,
        np.cumsum(np.bincount(colours), dtype=np.int32)[colours[site]],
        aligned(halves.indptr),
        *(aligned(each, edges) for each in (own, halves.indices, halves.data)),
    )
    halves.data = np.ones(len(own), np.float32)
    return Schedule(*arrays, radius=_spectral_bound(halves))


def _spectral_bound(adjacency: Any) -> Array:
    """Collatz and Wielandt's, after power steps on A + I, which cannot oscillate."""
    vector = np.ones(adjacency.shape[0], np.float32)
    for _ in range(POWER_STEPS):
        vector += adjacency @ vector
        vector = vector / vector.max() + np.float32(1e-20)
    return np.max(adjacency @ vector / vector)


def greedy_colours(size: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Each colour in turn takes a maximal independent set, hubs first (Luby's method)."""
    rank = degree(size, first, second) * size + np.random.default_rng(0).permutation(size)
    swap = rank[first] < rank[second]
    upper, lower = np.where(swap, second, first), np.where(swap, first, second)
    colours = np.full(size, -1, np.int32)
    colour = 0
    while (eligible := colours < 0).any():
        live = np.flatnonzero(eligible[upper] & eligible[lower])
        a, b = upper, lower = upper[live], lower[live]
        while eligible.any():
            chosen = eligible.copy()
            chosen[b] = False
            colours[chosen] = colour
            eligible &= ~chosen
            eligible[b[chosen[a]]] = False
            live = np.flatnonzero(eligible[a] & eligible[b])
            a, b = a[live], b[live]
        colour += 1
    return colours
