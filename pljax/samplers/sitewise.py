"""Gibbs and Metropolis sweeps for any model, derived from its conditionals."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from pljax._tracing import Array, PyTree
from pljax.samplers import updates
from pljax.samplers.kernel import GIBBS_PERIOD, Kernel, Step, is_due
from pljax.samplers.random import Stream, Use

Update = Callable[..., Array]


class SitewiseKernel(Kernel):
    """Updates a colour at a time where the model has a graph, and else a site at a time."""

    def free(self) -> Array:
        return self.sites

    def sweep(self, theta: PyTree) -> Step:
        run = self._in_turn if self.model.graph is None else self._by_colour

        def gibbs(x: Array, stream: Stream) -> Array:
            return run(updates.gibbs, theta, x, stream)

        def metropolis(x: Array, stream: Stream) -> Array:
            return run(updates.metropolis, theta, x, stream)

        if self.method == "gibbs":
            return gibbs
        if self.model.support.continuous:
            return metropolis
        return lambda x, stream: jax.lax.cond(
            is_due(stream, GIBBS_PERIOD), gibbs, metropolis, x, stream
        )

    def _by_colour(self, update: Update, theta: PyTree, x: Array, stream: Stream) -> Array:
        model = self.model

        def one_colour(colour: Array, x: Array) -> Array:
            def chain(x: Array, uniforms: list[Array]) -> Array:
                return update(model.support, lambda v: model.conditional(theta, x, v), x, uniforms)

            # Keyed by the colour too, or XLA would hoist the words out and store them all.
            own = stream._replace(branch=stream.branch ^ (colour.astype(jnp.uint32) << 20))
            moves = model.graph.colouring()[0] == colour
            moves = moves if self.sites is None else moves & self.sites
            return jnp.where(moves, jax.vmap(chain)(x, own.uniforms(Use.SITES, x.shape, 3)), x)

        return jax.lax.fori_loop(0, model.graph.colouring()[1], one_colour, x)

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
