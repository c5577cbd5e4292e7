"""A Markov kernel on many chains at once: local sweeps, with global moves between them."""

import abc
import math
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp

from pljax._tracing import Array, PyTree
from pljax.models import Model
from pljax.samplers.cluster import cluster_move
from pljax.samplers.random import Stream, Use

State = PyTree
Step = Callable[[State, Stream], State]

GIBBS_PERIOD = 4  # Metropolis alone can cycle for ever, so every fourth sweep is a Gibbs sweep
REFLECTION_PERIOD = 8


def is_due(stream: Stream, period: int) -> Array:
    return stream.step % period == period - 1


class Kernel(eqx.Module):
    """`init` turns chains (chains, *shape) into a state, and `at(θ)` is the step on that state.

    A subclass chooses how the state is stored, and supplies the sweep.
    """

    model: Model
    sites: PyTree  # which sites move, in the subclass's own form
    method: str = eqx.field(static=True)
    clamped: bool = eqx.field(static=True)
    clusters: bool = eqx.field(static=True)  # wherever the model says that sweeps are not enough
    reflects: bool = eqx.field(static=True)

    sweeps_per_cluster_move = 4  # about equal in cost
    updates_in_a_blink = 2**23  # about a tenth of a second on a CPU
    budget = 20_000  # sweeps after which a chain that has not settled is given up

    @abc.abstractmethod
    def sweep(self, theta: PyTree) -> Step:
        """The step that updates every free site once."""

    @abc.abstractmethod
    def reflect(self, theta: PyTree, state: State, stream: Stream) -> State:
        """Relabel all sites at once, or not, by a heat-bath choice."""

    @abc.abstractmethod
    def free(self) -> Array:
        """The sites that move, or None for all."""

    def init(self, x: Array) -> State:
        return x

    def position(self, state: State) -> Array:
        return state

    def max_parts(self, depth: int) -> int:
        return self.model.max_parts(depth)

    def statistics(self, theta: PyTree, state: State, parts: int) -> Array:
        """(chains, parts, parameters)."""
        each = jax.vmap(lambda x: self.model.partial_statistics(theta, x, parts))
        return each(self.position(state))

    def log_density(self, theta: PyTree, state: State) -> Array:
        return jax.vmap(lambda x: self.model.log_density(theta, x))(self.position(state))

    def monitors(self, theta: PyTree, state: State) -> Array:
        """(chains, features) that stop drifting only in equilibrium."""
        x = self.position(state).astype(jnp.float32)
        x = x.reshape(len(x), -1)
        return jnp.stack([self.log_density(theta, state), x.sum(1), (x * x).sum(1)], 1)

    def replace(self, **fields: PyTree) -> "Kernel":
        return type(self)(**(vars(self) | fields))

    @property
    def cluster_period(self) -> int:
        side = math.isqrt(self.model.num_sites)
        return max(2, min(side // 4, self.sweeps_per_cluster_move))

    def needs_clusters(self, theta: PyTree) -> Array:
        if self.model.graph is None:
            return False
        model, theta = self.model.resolve(theta)
        # Clamped sites cut the lattice up just as absent ones do.
        return (model.replace(mask=True) if self.clamped else model).mixes_locally(theta) ^ True

    def patience(self, theta: PyTree) -> Array:
        """The sweeps within which every kind of move is tried."""
        return 1 + (self.clusters & self.needs_clusters(theta)) * (self.cluster_period - 1)

    def has_ordered_start(self, theta: PyTree) -> bool:
        start = eqx.filter_eval_shape(self.model.ordered_start, theta, jnp.float32(0))
        return start is not None and not self.clamped

    def start(self, theta: PyTree, stream: Stream, chains: int, x: Array = None) -> State:
        """The model's own start; else chains that alternate between order and `x`, or noise."""
        model, support = self.model, self.model.support
        each = (chains,) + (1,) * len(model.shape)
        (uniform,) = stream.uniforms(Use.MIRROR, each)
        if self.has_ordered_start(theta):
            return self.init(jax.vmap(lambda u: model.ordered_start(theta, u))(uniform.ravel()))
        other: Array = x
        if x is None or self.clamped:
            other = support.from_uniform(stream.uniforms(Use.START, (chains, *model.shape))[0])
        even = jnp.arange(chains).reshape(each) % 2 == 0
        starts = jnp.where(even, support.from_uniform(uniform), other)
        return self.init(
            starts if x is None or not self.clamped else jnp.where(self.free(), starts, x)
        )

    def at(self, theta: PyTree) -> Step:
        model, theta = self.model.resolve(theta)
        kernel = self.replace(model=model)
        sweep = kernel.sweep(theta)

        def cluster(state: State, stream: Stream) -> State:
            x = cluster_move(model, theta, kernel.position(state), kernel.free(), stream)
            return kernel.init(x)

        def reflect(state: State, stream: Stream) -> State:
            return kernel.reflect(theta, state, stream)

        def step(state: State, stream: Stream) -> State:
            if self.method != "cluster" or model.support.continuous:
                state = sweep(state, stream)
            if self.method == "cluster":
                state = cluster(state, stream)
            elif self.clusters:
                # Nested, so that under vmap the period still saves the work.
                needed = _when(kernel.needs_clusters(theta), cluster)
                state = _when(is_due(stream, self.cluster_period), needed)(state, stream)
            if self.reflects:
                state = _when(is_due(stream, REFLECTION_PERIOD), reflect)(state, stream)
            return state

        return step


def _when(condition: Array, move: Step) -> Step:
    return lambda state, stream: jax.lax.cond(condition, move, lambda s, _: s, state, stream)
