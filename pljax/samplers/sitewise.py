"""Gibbs and Metropolis sweeps for any model, derived from its conditionals."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array, PyTree, follow
from pljax.models.support import UNROLLED
from pljax.samplers import updates
from pljax.samplers.kernel import GIBBS_PERIOD, Kernel, Step, is_due
from pljax.samplers.random import Stream, Use

Update = Callable[..., Array]

SMALL_TABLE = 4096  # rows, which cost next to nothing to fill


class SitewiseKernel(Kernel):
    """Updates a colour at a time on a lattice, and else a site at a time."""

    def free(self) -> Array:
        return self.sites

    def sweep(self, theta: PyTree) -> Step:
        gibbs, metropolis = (self.sweep_with(u, theta) for u in (updates.gibbs, updates.metropolis))
        if self.method == "gibbs":
            return gibbs
        if self.model.support.continuous:
            return metropolis
        return lambda x, stream: jax.lax.cond(
            is_due(stream, GIBBS_PERIOD), gibbs, metropolis, x, stream
        )

    def sweep_with(self, update: Update, theta: PyTree) -> Step:
        if self.model.graph is None:
            return functools.partial(self._in_turn, update, theta)
        return functools.partial(self._by_colour, self._proposer(update, theta))

    def _proposer(self, update: Update, theta: PyTree) -> Update:
        """A function from one chain and its uniforms to a new value for every site."""
        model, support = self.model, self.model.support
        table = model.neighbourhoods(theta) if update is updates.gibbs else None
        is_small = table is not None and table.size <= max(SMALL_TABLE, model.num_sites)
        if table is None or not is_small or len(support.values) > UNROLLED:
            return lambda x, u: update(
                support, lambda value: model.conditional(theta, x, value), x, u
            )
        *cumulative, total = jnp.exp(table.log_conditionals(theta)).cumsum(1).T
        # Exactly one, or rounding would now and then draw a forbidden last value.
        cumulative = [jnp.where(row < total, row, 1) for row in cumulative]

        def looked_up(x: Array, uniforms: list[Array]) -> Array:
            contexts = table.contexts(x, model.mask)
            return support.value(sum(uniforms[0] >= follow(row, contexts) for row in cumulative))

        return looked_up

    def _by_colour(self, propose: Update, x: Array, stream: Stream) -> Array:
        colours, count = self.model.graph.colouring()
        colours = colours.astype(np.min_scalar_type(-count))
        colours = colours if self.sites is None else jnp.where(self.sites, colours, -1)
        uniforms = stream.uniforms(Use.SITES, x.shape, 3)

        def one_colour(colour: Array, x: Array) -> Array:
            return jnp.where(
                colours == colour.astype(colours.dtype), jax.vmap(propose)(x, uniforms), x
            )

        return jax.lax.fori_loop(np.int32(0), np.int32(count), one_colour, x)

    def _in_turn(self, update: Update, theta: PyTree, x: Array, stream: Stream) -> Array:
        model = self.model

        def chain(flat: Array, uniforms: list[Array]) -> Array:
            def one_site(site: Array, flat: Array) -> Array:
                def changed(value: Array) -> Array:
                    return jnp.where(jnp.arange(flat.size) == site, value, flat)

                def logit(value: Array) -> Array:
                    return model.log_density(theta, changed(value).reshape(model.shape))

                value = update(model.support, logit, flat[site], [u[site] for u in uniforms])
                if self.sites is not None:
                    value = jnp.where(jnp.ravel(self.sites)[site], value, flat[site])
                return changed(value)

            return jax.lax.fori_loop(0, flat.size, one_site, flat)

        flat = x.reshape(len(x), -1)
        return jax.vmap(chain)(flat, stream.uniforms(Use.SITES, flat.shape, 3)).reshape(x.shape)

    def reflect(self, theta: PyTree, state: Array, stream: Stream) -> Array:
        def chain(x: Array, pivot: Array, uniform: Array) -> Array:
            mirrored = self.model.support.mirror(x, pivot)
            flips = uniform < jax.nn.sigmoid(self.model.log_ratio(theta, x, mirrored))
            return jnp.where(flips, mirrored, x)

        return jax.vmap(chain)(state, *stream.uniforms(Use.REFLECTION, (len(state),), 2))
