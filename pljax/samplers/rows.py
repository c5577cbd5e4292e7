"""One kernel over a stack of observations that each have their own sites or inputs."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp

from pljax._tracing import Array, PyTree
from pljax.models import Model
from pljax.models.lattice import slab_sums
from pljax.samplers.kernel import Kernel, State, Step
from pljax.samplers.random import Stream


class RowKernel(eqx.Module):
    """Acts as a `Kernel` whose chains are (chains, rows, *shape) and whose parts are rows."""

    first: Kernel
    own: PyTree  # each row's number, mask, inputs and `Kernel.sites`

    @property
    def model(self) -> Model:
        return self.first.model

    @property
    def budget(self) -> int:
        return self.first.budget

    @property
    def updates_in_a_blink(self) -> int:
        return self.first.updates_in_a_blink

    def _each(
        self, function: Callable[..., PyTree], *args: PyTree, model: Model | None = None
    ) -> PyTree:
        def apply(own: PyTree, *args: PyTree) -> PyTree:
            row, mask, inputs, sites = own
            bound = (model or self.model).given(mask=mask, inputs=inputs)
            return function(self.first.replace(model=bound, sites=sites), row, *args)

        return jax.vmap(apply)(self.own, *args)

    def init(self, x: Array) -> State:
        return self._each(lambda kernel, _, x: kernel.init(x), jnp.swapaxes(x, 0, 1))

    def position(self, state: State) -> Array:
        return self._each(lambda kernel, _, state: kernel.position(state), state).swapaxes(0, 1)

    def start(self, theta: PyTree, stream: Stream, chains: int, x: Array) -> State:
        def start(kernel: Kernel, row: Array, x: Array) -> State:
            return kernel.start(theta, stream._replace(row=row), chains, x)

        return self._each(start, x)

    def at(self, theta: PyTree) -> Step:
        model, resolved = self.model.resolve(theta)[0], None
        if model is not self.model:
            resolved = self._each(lambda kernel, _: kernel.model.resolve(theta)[1])

        def step(state: State, stream: Stream) -> State:
            def move(kernel: Kernel, row: Array, state: State, own_theta: PyTree) -> State:
                step = kernel.at(theta if own_theta is None else own_theta)
                return step(state, stream._replace(row=row))

            return self._each(move, state, resolved, model=model)

        return step

    def max_parts(self, depth: int) -> int:
        return len(self.own[0])

    def statistics(self, theta: PyTree, state: State, parts: int) -> Array:
        each = self._each(lambda kernel, _, state: kernel.statistics(theta, state, 1)[:, 0], state)
        grouped = jax.vmap(jax.vmap(lambda rows: slab_sums(rows, parts), 1, 1), 1)
        return grouped(each)

    def log_density(self, theta: PyTree, state: State) -> Array:
        return self._each(lambda kernel, _, state: kernel.log_density(theta, state), state).sum(0)

    def patience(self, theta: PyTree) -> Array:
        return self.first.patience(theta)

    def has_ordered_start(self, theta: PyTree) -> bool:
        return self.first.has_ordered_start(theta)
