"""Sweeps over any graph, in blocks of one colour, at a cost linear in the edges."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array, PyTree, add_at, float_dtype, follow
from pljax.models.edges import Excerpt
from pljax.models.potts import look_up
from pljax.samplers.colouring import Schedule, block_sizes
from pljax.samplers.kernel import Step
from pljax.samplers.random import Stream, Use
from pljax.samplers.sitewise import SitewiseKernel, Update

MIXING_MARGIN = 0.9


class GraphKernel(SitewiseKernel):
    """The state is (positions, chains). A hub's edges just span several blocks."""

    schedule: Schedule

    sweeps_per_cluster_move = 16

    def init(self, x: Array) -> Array:
        return follow(jnp.reshape(x, (len(x), -1)).T, self.schedule.site)

    def position(self, state: Array) -> Array:
        return follow(state, self.schedule.position).T.reshape(-1, *self.model.shape)

    def reflect(self, theta: PyTree, state: Array, stream: Stream) -> Array:
        return self.init(super().reflect(theta, self.position(state), stream))

    def needs_clusters(self, theta: PyTree) -> Array:
        """Sweeps mix fast while the influence matrix has a norm under one (Hayes 2006)."""
        model: Any
        model, theta = self.model.resolve(theta)
        return model.influence(theta) * self.schedule.radius > MIXING_MARGIN

    def sweep_with(self, update: Update, theta: PyTree) -> Step:
        plan, size = jax.tree.map(jnp.asarray, self.schedule), block_sizes(self.model.graph)[0]

        def sweep(state: Array, stream: Stream) -> Array:
            uniforms = stream.uniforms(Use.SITES, state.shape, 3)

            def one_block(carry: tuple[Array, Array]) -> tuple[Array, Array]:
                start, state = carry
                stop = jnp.minimum(start + size, follow(plan.colour_end, start))
                block = functools.partial(_window, start=start, size=size)
                moves = start + jnp.arange(size, dtype=jnp.int32) < stop
                if self.sites is not None:
                    moves &= follow(jnp.ravel(self.sites), block(plan.site))
                old, logit = block(state), self._logit(theta, plan, state, start, stop)
                new = update(self.model.support, logit, old, [block(u) for u in uniforms])
                new = jnp.where(moves[:, None], new, old).astype(state.dtype)
                return stop, jax.lax.dynamic_update_slice_in_dim(state, new, start, 0)

            count = self.model.num_sites
            return jax.lax.while_loop(lambda c: c[0] < count, one_block, (np.int32(0), state))[1]

        return sweep

    def _logit(
        self, theta: PyTree, plan: Schedule, state: Array, start: Array, stop: Array
    ) -> Callable[[Array], Array]:
        """The conditional log density of each site of a block, in each chain."""
        model: Any = self.model
        graph, support = model.graph, model.support
        size, width = block_sizes(graph)
        sites, last = _window(plan.site, start, size), follow(plan.first_half, stop)
        by_chain = functools.partial(jax.vmap, in_axes=-1, out_axes=-1)

        def totals(terms: Callable[[Callable[[Array], Array], Any], Array]) -> Array:
            """`terms(log density at a value, rows)`, of each site plus those of its edges."""

            def add_edges(carry: tuple[Array, Array]) -> tuple[Array, Array]:
                at, total = carry
                own, other, bond = (
                    _window(v, at, width) for v in (plan.own, plan.other, plan.bond)
                )
                is_second, far = bond & 1 == 1, follow(state, other)
                first, second = (
                    follow(jnp.asarray(end), bond >> 1) for end in (graph.first, graph.second)
                )
                part = model.on(Excerpt(graph.shape, first, second, sites, bond >> 1))
                counts = (at + jnp.arange(width, dtype=jnp.int32) < last) & part.graph.present(
                    0, model.mask
                )

                def pair(near: Array, far: Array) -> Array:
                    a, b = jnp.where(is_second, far, near), jnp.where(is_second, near, far)
                    return jnp.where(counts, part.pair(theta, a, b, 0), 0)

                rows = jnp.clip(own - start, 0, size - 1)
                added = terms(lambda v: by_chain(pair)(jnp.broadcast_to(v, far.shape), far), rows)
                return at + width, add_at(total, rows, added.astype(total.dtype))

            def site(value: Array) -> Array:
                part = model.on(Excerpt(graph.shape, None, None, sites, None))
                each = by_chain(lambda a: jnp.broadcast_to(part.site(theta, a), a.shape))
                return each(jnp.broadcast_to(value, (size, state.shape[1])))

            begun = follow(plan.first_half, start), terms(site, slice(None)).astype(float_dtype())
            if not len(graph.first):
                return begun[1]
            return jax.lax.while_loop(lambda carry: carry[0] < last, add_edges, begun)[1]

        if support.continuous:
            return lambda value: totals(
                lambda at, rows: at(value[rows] if jnp.ndim(value) else value)
            )
        if model.is_linear and len(support.values) == 2:  # no term is infinite, so one sum will do
            low, high = support.points
            gap = totals(lambda at, _: at(high) - at(low))
            return lambda value: jnp.where(value == high, gap, 0)
        table = totals(lambda at, _: jax.vmap(at, out_axes=-1)(support.points))
        return lambda value: look_up(table, support.index(jnp.asarray(value)))


def _window(values: Array, start: Array, size: int) -> Array:
    return jax.lax.dynamic_slice_in_dim(values, start, size, allow_negative_indices=False)
