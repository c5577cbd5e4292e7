"""Swendsen-Wang cluster moves, for any field with pair terms."""

import math

import jax
import jax.numpy as jnp

from pljax._tracing import Array, PyTree, add_at, follow
from pljax.samplers.random import Stream, Use


def cluster_move(model: PyTree, theta: PyTree, x: Array, free: Array, stream: Stream) -> Array:
    """One move of each chain in `x`.

    Every site may keep its value or take its mirror image. Those choices form an Ising model with
    varying couplings and fields, to which the move of Swendsen and Wang (1987) applies: bond
    satisfied pairs, then flip each cluster by a heat-bath choice in its total field.
    """
    graph = model.graph
    pivots = stream.uniforms(Use.MIRROR, (len(x),), 2)[1]
    mirrored = jax.vmap(model.support.mirror)(x, pivots)

    def embed(x: Array, mirrored: Array) -> tuple[list[Array], Array]:
        gain = model.site_terms(theta, mirrored) - model.site_terms(theta, x)
        stiffness = []
        for k in graph.kinds:
            ends = model.ends(x, k), model.ends(mirrored, k)
            (kept, second), (first, both) = (
                [model.pair_terms(theta, a, b, k) for _, b in ends] for a, _ in ends
            )
            stiffness.append((kept + both - first - second) / 2)
            shared, skew = (both - kept) / 2, (first - second) / 2
            for end, share in enumerate((shared + skew, shared - skew)):
                gain += graph.to_sites(graph.lay_out(share, k, end), k, end)
        return stiffness, gain if free is None else jnp.where(free, gain, -jnp.inf)

    stiffness, gain = jax.vmap(embed)(x, mirrored)
    uniforms = stream.uniforms(Use.BONDS, stiffness[0].shape, len(stiffness))
    bonds = [u < -jnp.expm1(-s) for u, s in zip(uniforms, stiffness, strict=True)]
    roots = components(graph, bonds, x.shape).ravel()
    totals = add_at(jnp.zeros(x.size, gain.dtype), roots, gain.ravel())
    flips = stream.uniforms(Use.START, (x.size,), 2)[1] < jax.nn.sigmoid(totals)
    return jnp.where(follow(flips, roots).reshape(x.shape), mirrored, x)


def components(graph: PyTree, bonds: list[Array], shape: tuple[int, ...]) -> Array:
    """For each site of each chain, the lowest flat index in its cluster."""

    @jax.vmap
    def excess(labels: Array, bonds: list[Array]) -> Array:
        """By how much each label exceeds the lowest one bonded to it."""
        largest = jnp.zeros_like(labels)
        for k, end in graph.sides:
            ends = graph.ends(labels, k, end)
            gaps = jnp.where(graph.lay_out(bonds[k], k, end), ends[end] - ends[1 - end], 0)
            largest = jnp.maximum(largest, graph.to_sites(gaps, k, end, largest=True))
        return largest

    def jump(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        further = follow(carry[0], carry[0])
        return follow(further, further), jnp.any(further != carry[0])

    def merge(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        labels, drop = carry
        labels = labels.at[labels].min(labels - drop, mode="promise_in_bounds")
        labels, _ = jax.lax.while_loop(lambda carry: carry[1], jump, (labels, True))
        return labels, excess(labels.reshape(shape), bonds).ravel()

    labels = jnp.arange(math.prod(shape), dtype=jnp.int32)
    start = labels, excess(labels.reshape(shape), bonds).ravel()
    return jax.lax.while_loop(lambda carry: jnp.any(carry[1] > 0), merge, start)[0].reshape(shape)
