"""The graph of a fit, which its model gives by `to_network`."""

from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.patches import FancyArrowPatch
from matplotlib.patheffects import withStroke

from pljax._tracing import Array
from pljax.models.network import Network

POSITIVE, NEGATIVE, PLAIN, NODE = "#1f66b3", "#d1392e", "#555555", "#f3efe4"
MAX_NAMES = 120
MAX_EDGES = 5000  # the heaviest
LAYOUT_PAIRS = 2**26  # pairs of nodes × steps


def rows(fit: Any) -> float:
    return 3


def draw(panel: Any, fit: Any, key: Array) -> None:
    draw_network(panel.subplots(), fit.model.to_network(fit.theta))


def draw_network(axes: Any, network: Network, positions: Array = None) -> None:
    """Edges are as wide as their "weight", and red where it is negative.

    Without `positions` (nodes, 2), arrows run downwards and an undirected graph is laid out by
    springs.
    """
    count = network.num_nodes
    weights = network.edge_attributes.get("weight", np.ones(network.num_edges))
    shown = np.argsort(abs(weights), kind="stable")[-MAX_EDGES:]
    edges, weights = np.asarray(network.edges)[shown], weights[shown]
    sizes = abs(weights) / (abs(weights).max(initial=0) or 1)
    if positions is None:
        positions = _layers(count, edges) if network.directed else _springs(count, edges, sizes)
    diameter = np.clip(110 / count**0.5, 3, 22)  # in points
    if "weight" in network.edge_attributes:
        colours, widths = np.where(weights < 0, NEGATIVE, POSITIVE), 0.2 + diameter / 6 * sizes
    else:
        colours, widths = np.full(len(edges), PLAIN), sizes
    if network.directed:
        style = {"arrowstyle": "-|>", "mutation_scale": 11, "connectionstyle": "arc3,rad=0.08"}
        style |= {"shrinkA": diameter / 2, "shrinkB": diameter / 2 + 1}
        for (tail, head), colour, width in zip(positions[edges], colours, widths, strict=True):
            axes.add_patch(FancyArrowPatch(tail, head, color=colour, linewidth=width, **style))
    else:
        lines = list(positions[edges])
        axes.add_collection(LineCollection(lines, colors=colours, linewidths=widths, alpha=0.75))
    axes.scatter(*positions.T, s=diameter**2, color=NODE, edgecolors="0.5", zorder=3)
    for name, place in zip(network.names if count <= MAX_NAMES else (), positions, strict=False):
        size = np.clip(diameter / 2, 6, 9)
        label = axes.text(*place, str(name), ha="center", va="center", size=size, parse_math=False)
        label.set_path_effects([withStroke(linewidth=2.5, foreground=NODE)])
    if network.num_edges > MAX_EDGES:
        axes.set_title(f"The heaviest {MAX_EDGES:,} of {network.num_edges:,} edges")
    axes.margins(0.08)
    if not np.ptp(positions[:, 0]):  # a chain, whose range would be set by the bend of its arrows
        axes.set_xlim(positions[0, 0] + np.array([-0.5, 0.5]))
    axes.set_axis_off()


def _springs(count: int, edges: np.ndarray, pulls: np.ndarray) -> np.ndarray:
    """Fruchterman and Reingold (1991), with gravity to keep lone nodes near."""
    start = np.random.default_rng(0).normal(size=(2, count)) * count**0.5 / 2
    places = (start[0] + 1j * start[1]).astype(np.complex64)
    steps = int(np.clip(LAYOUT_PAIRS // count**2, 20, 400))
    for heat in np.geomspace(count**0.5 / 2, 0.01, steps):
        gaps = places[:, None] - places
        forces = (gaps / (abs(gaps) ** 2 + 1e-4)).sum(1) - places / 2
        spans = places[edges[:, 1]] - places[edges[:, 0]]
        np.add.at(forces, edges.T, np.array([[1], [-1]]) * spans * abs(spans) * pulls)
        places += forces * np.minimum(1, heat / (abs(forces) + 1e-9))
    return np.stack([places.real, places.imag], 1)


def _layers(count: int, arcs: np.ndarray) -> np.ndarray:
    """Each node below its parents, and across near the mean of its neighbours."""
    tails, heads = arcs.T
    depth = np.zeros(count, int)
    for _ in range(count):  # which also bounds the depths along a cycle
        np.maximum.at(depth, heads, depth[tails] + 1)
    lowest = np.full(count, depth.max() + 1)
    np.minimum.at(lowest, tails, depth[heads])
    depth = np.where((depth == 0) & (lowest <= depth.max()), lowest - 1, depth)
    across = np.linspace(0, 1, count)
    for _ in range(12):
        for level in np.unique(depth):
            pull = np.bincount(arcs.ravel(), across[arcs[:, ::-1]].ravel(), count) + across / 8
            pull /= np.bincount(arcs.ravel(), minlength=count) + 1 / 8
            nodes = np.flatnonzero(depth == level)
            across[nodes[np.argsort(pull[nodes])]] = (np.arange(len(nodes)) + 0.5) / len(nodes)
    return np.stack([across, -depth], 1)
