"""What every model is, and what follows from its log density alone."""

import abc
import copy
import math
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from pljax._tracing import Array, PyTree, as_floats
from pljax.models.support import Support

MAX_SITES = 2**30
WORKING_SET = 2**24  # array elements that batched work aims to hold at once


class Model(eqx.Module):
    """A distribution over arrays of one shape, known up to its normalising constant.

    A subclass supplies `shape`, `support`, `start` and `log_density`. The other methods have
    generic forms here, and a subclass overrides those that it can do faster.
    """

    if TYPE_CHECKING:  # subclasses supply these as fields, properties or constants
        shape = support = cast(Any, None)
    else:
        shape: eqx.AbstractVar[tuple[int, ...]]
        support: eqx.AbstractVar[Support]
    mask: Array = eqx.field(default=None, kw_only=True, repr=False)
    inputs: PyTree = eqx.field(default=None, kw_only=True, repr=False)

    plots: ClassVar[tuple[str, ...]] = ("draw",)  # the modules of `pljax.plots` that suit its fits
    is_directed: ClassVar[bool] = False  # a product of each site's density given its parents
    is_pairwise: ClassVar[bool] = False  # with the methods of `models/pairwise/base.py`

    @abc.abstractmethod
    def start(self) -> PyTree:
        """The θ that fits start from."""

    @abc.abstractmethod
    def log_density(self, theta: PyTree, x: Array) -> Array:
        """The unnormalised log density of one observation."""

    @property
    def num_sites(self) -> int:
        return math.prod(self.shape)

    @property
    def graph(self) -> Any:
        """The `Lattice` or `Edges` along which sites interact; None if any two may."""
        return None

    @property
    def takes_inputs(self) -> bool:
        return False

    @property
    def is_linear(self) -> bool:
        """Whether the log density is known to be θ·statistics."""
        return False

    def replace(self, **fields: Any) -> Self:
        model = copy.copy(self)
        for name, value in fields.items():
            object.__setattr__(model, name, value)
        return model

    def given(self, *, mask: Array = None, inputs: PyTree = None) -> Self:
        """This model on the sites in `mask`, conditional on one observation's `inputs`."""
        return self.replace(
            mask=self.mask if mask is None else mask,
            inputs=self.inputs if inputs is None else inputs,
        )

    def adapted(self, x: Any) -> Self:
        """This model with whatever it takes from users' data, such as the names of columns."""
        return self

    def encode(self, x: Any) -> tuple[Any, Array]:
        """Data as users hold it, as numbers; and which sites were seen, or None for all."""
        return x, None

    def check(self, theta: PyTree) -> PyTree:
        """θ as arrays, or an error that says how it does not fit this model."""
        return as_floats(theta)

    def to_free(self, theta: PyTree) -> PyTree:
        """θ in coordinates that have no constraint."""
        return theta

    def from_free(self, free: PyTree) -> PyTree:
        return free

    def resolve(self, theta: PyTree) -> tuple["Model", PyTree]:
        """The simplest model and θ with this distribution, to be worked out once before a loop."""
        return self, theta

    def statistics(self, theta: PyTree, x: Array) -> PyTree:
        """∇θ log density: the sufficient statistics, if the model is an exponential family."""
        return eqx.filter_grad(self.log_density)(self.check(theta), x)

    def max_parts(self, depth: int) -> int:
        """How many slabs, each `depth` interactions thick, the sites can be cut into."""
        return 1

    def partial_statistics(self, theta: PyTree, x: Array, parts: int) -> Array:
        """The flattened statistics of each of `parts` slabs, as (parts, parameters)."""
        return ravel_pytree(self.statistics(theta, x))[0][None]

    def conditional(self, theta: PyTree, x: Array, value: Array) -> Array:
        """For every site, the log density with that site set to `value`, up to a site constant."""
        flat, values = x.ravel(), jnp.broadcast_to(value, x.shape).ravel()

        def changed(site: Array) -> Array:
            candidate = jnp.where(jnp.arange(flat.size) == site, values, flat)
            return self.log_density(theta, candidate.reshape(x.shape))

        batch = max(1, WORKING_SET // flat.size)
        sites = jnp.arange(flat.size)
        if batch >= flat.size:
            return jax.vmap(changed)(sites).reshape(x.shape)
        return jax.lax.map(jax.checkpoint(changed), sites, batch_size=batch).reshape(x.shape)

    def log_conditionals(self, theta: PyTree, x: Array) -> Array:
        """log p(xᵢ | all other sites), for every site."""
        model, theta = self.resolve(theta)
        own = model.conditional(theta, x, x)
        if not self.support.continuous and len(self.support.values) == 2:
            return jax.nn.log_sigmoid(
                own - model.conditional(theta, x, self.support.mirror(x, None))
            )
        return -self.support.log_integral(lambda value: model.conditional(theta, x, value) - own)

    def log_ratio(self, theta: PyTree, x: Array, other: Array) -> Array:
        """log p(other) − log p(x)."""
        return self.log_density(theta, other) - self.log_density(theta, x)

    def surrounded(self, seen: Array) -> Array:
        """The sites whose conditional involves only sites in `seen`."""
        return jnp.broadcast_to(
            jnp.all(seen if self.mask is None else seen | ~self.mask), self.shape
        )

    def neighbourhoods(self, theta: PyTree) -> Any:
        """A `Neighbourhoods` table, if the conditionals take few enough distinct forms."""
        return None

    def as_graph(self, theta: PyTree) -> Any:
        """This model as a `GraphField` with the same θ, if it can be one."""
        return None

    def has_contexts(self, theta: PyTree) -> bool:
        """Whether it is such a `GraphField` already, with `context` and `logits`."""
        return False

    def draw(self, theta: PyTree, key: Array, draws: int) -> Any:
        """Exact independent draws, if the model needs no Markov chain; else None."""
        return None

    def ordered_start(self, theta: PyTree, uniform: Array) -> Array:
        """A state from which chains are known to reach equilibrium, or None."""
        return None

    def mixes_locally(self, theta: PyTree) -> Array:
        """Whether single-site moves are known to be enough, from `ordered_start`."""
        return False

    def phase(self, statistics: np.ndarray) -> np.ndarray | None:
        """Which of several symmetric phases each row of flattened statistics lies in."""
        return None

    def phase_swaps(self, phase: int) -> np.ndarray:
        """Matrices that carry the statistics of a state in `phase` to each phase in turn."""
        raise NotImplementedError

    def log_likelihood(self, theta: PyTree, data: Any, key: Array, effort: float) -> Any:
        """The fields of a `LogLikelihood`, if the model has its own way to them; else None."""
        return None

    def features(self, x: Array, seen: Array) -> dict[str, Array] | None:
        """What goodness of fit compares in one observation; None for the generic features."""
        return None

    def tabulate(self, theta: PyTree, details: dict[str, Any]) -> list[list[str]] | None:
        """A header and rows to print for a fit; None for a row for each parameter."""
        return None

    def arguments(self) -> dict[str, Any] | None:
        """The constructor's arguments, to be saved with a fit; None if they include code."""
        return None

    def axis_labels(self) -> dict[str, tuple[Any, ...]]:
        """For parameters whose entries have names: those along each axis."""
        return {}

    def listed(self, theta: PyTree) -> PyTree:
        """Floats like θ, zero at the entries that a summary leaves out; or None."""
        return None

    def to_network(self, theta: PyTree) -> Any:
        """The graph that θ stands for, as a `Network` with any "weight" on its edges; or None."""
        return None

    def describe(self) -> str:
        return f"{type(self).__name__} {'×'.join(map(str, self.shape))}"


def as_shape(shape: Any) -> tuple[int, ...]:
    sides = np.atleast_1d(shape)
    if sides.ndim != 1 or sides.dtype.kind not in "iu" or not sides.size or sides.min() < 1:
        raise ValueError(f"shape must be positive whole numbers, such as x.shape; got {shape!r}")
    sides = tuple(map(int, sides))
    if math.prod(sides) > MAX_SITES:
        raise ValueError(f"shape {sides} has more than the {MAX_SITES:,} sites that are supported")
    return sides
