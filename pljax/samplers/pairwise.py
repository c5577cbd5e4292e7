"""Sweeps of a pairwise model, on all chains at once."""

from typing import Any

import jax
import jax.numpy as jnp

from pljax._tracing import Array, PyTree
from pljax.samplers import updates
from pljax.samplers.kernel import GIBBS_PERIOD, Step, is_due
from pljax.samplers.random import Stream, Use
from pljax.samplers.sitewise import SitewiseKernel

BLOCK = 16  # variables whose pull from all the others is one matrix product


class PairwiseKernel(SitewiseKernel):
    """Updates a variable at a time. `sites` may differ from chain to chain."""

    def sweep(self, theta: PyTree) -> Step:
        model: Any = self.model
        nodes, edges = model.blocks(theta)
        (p, k), size = nodes.shape, min(BLOCK, len(nodes))
        count, continuous = -(-p // size), model.support.continuous

        def blocked(array: Array) -> Array:
            padding = [(0, count * size - p)] + [(0, 0)] * (array.ndim - 1)
            return jnp.pad(array, padding).reshape(count, size, *array.shape[1:])

        edges = blocked(blocked(edges.transpose(1, 3, 0, 2)).transpose(3, 4, 0, 1, 2))

        def features(x: Array) -> Array:
            return jnp.asarray(model.expand(x), nodes.dtype)

        def step(x: Array, stream: Stream) -> Array:
            free = jnp.broadcast_to(True if self.sites is None else self.sites, x.shape)
            uniforms = stream.uniforms(Use.SITES, (count, size, len(x)), 6 if continuous else 2)

            def one_block(known: Array, block: tuple[Array, ...]) -> tuple[Array, Array]:
                number, own, across, *rest = block
                pulls = own[..., None] + jnp.einsum("iajlb,jlbc->iac", across, known)

                def one_site(change: Array, site: tuple[Array, ...]) -> tuple[Array, Array]:
                    i, pull, within, old, moves, *uniforms = site
                    pull += jnp.einsum("alb,lbc->ac", within, change)

                    def logit(value: Array) -> Array:
                        found = features(value)
                        return sum(pull[a] * found[..., a] for a in range(k))

                    new = jnp.where(moves, self._update(logit, old, uniforms, stream), old)
                    return change.at[i].set((features(new) - features(old)).T), new

                sites = jnp.arange(size), pulls, across[:, :, number], *rest
                change, new = jax.lax.scan(one_site, jnp.zeros_like(pulls), sites)
                return known.at[number].add(change), new

            known = blocked(model.present_features(x, nodes.dtype).transpose(1, 2, 0))
            blocks = jnp.arange(count), blocked(nodes), edges, blocked(x.T), blocked(free.T)
            with jax.default_matmul_precision("highest"):
                new = jax.lax.scan(one_block, known, (*blocks, *uniforms))[1]
            return new.reshape(-1, len(x))[:p].T

        return step

    def _update(self, logit: Any, x: Array, uniforms: list[Array], stream: Stream) -> Array:
        support = self.model.support
        if not support.continuous:
            new = updates.gibbs(support, logit, x, uniforms)
            if self.method == "gibbs":
                return new
            other = updates.metropolis(support, logit, x, uniforms)
            return jnp.where(is_due(stream, GIBBS_PERIOD), new, other)
        # The histogram crosses between modes, and the random walk resolves narrow ones.
        if self.method == "gibbs":
            x = updates.gibbs(support, logit, x, uniforms[3:])
        return updates.metropolis(support, logit, x, uniforms)
