"""Markov random fields: log densities that are a sum of site terms and pair terms."""

import abc
from typing import TYPE_CHECKING, Any, Self, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from pljax._tracing import Array, PyTree, as_floats, is_traced
from pljax.models.base import Model
from pljax.models.edges import Edges
from pljax.models.lattice import Lattice, slab_sums
from pljax.models.neighbourhoods import Neighbourhoods

EXACT_COUNT = 2**24  # float32 counts exactly up to here


class MarkovField(Model):
    """A subclass supplies `site` and `pair`; all else then costs time linear in the bonds."""

    if TYPE_CHECKING:
        structure = cast(Any, None)
    else:
        structure: eqx.AbstractVar[Lattice | Edges]

    @abc.abstractmethod
    def site(self, theta: PyTree, a: Array) -> Array:
        """The term of each site, given its value `a`: an array, or one value for all."""

    @abc.abstractmethod
    def pair(self, theta: PyTree, a: Array, b: Array, k: int, end: int = 0) -> Array:
        """The term of each bond of kind k, given the values at its ends as `graph.ends` does."""

    def is_homogeneous(self, theta: PyTree) -> bool:
        """Whether `site` and `pair` are the same functions at every place."""
        return False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.structure.shape

    @property
    def graph(self) -> Lattice | Edges:
        return self.structure

    def on(self, structure: Edges) -> Self:
        return self.replace(structure=structure)

    def influence(self, theta: PyTree) -> Array:
        """A bound on how far one site moves another's conditional, in total variation."""
        return 1.0

    def ends(self, x: Array, k: int, end: int = 0) -> tuple[Array, Array]:
        """`graph.ends`, with a value that `pair` accepts wherever there is no bond."""
        return self.graph.ends(x, k, end, self.support.placeholder)

    def site_terms(self, theta: PyTree, a: Array) -> Array:
        terms = jnp.broadcast_to(self.site(theta, a), self.shape)
        return terms if self.mask is None else jnp.where(self.mask, terms, 0)

    def pair_terms(self, theta: PyTree, a: Array, b: Array, k: int, end: int = 0) -> Array:
        return jnp.where(self.graph.present(k, self.mask, end), self.pair(theta, a, b, k, end), 0)

    def terms(self, theta: PyTree, x: Array) -> Array:
        """The log density, split among the sites."""
        total = self.site_terms(theta, x)
        for k in self.graph.kinds:
            total += self.graph.to_sites(self.pair_terms(theta, *self.ends(x, k), k), k, 0)
        return total

    def one_observation(self, x: Array) -> Array:
        if jnp.shape(x) != self.shape:
            raise ValueError(
                f"log_density takes one observation of shape {self.shape}, not {jnp.shape(x)}; "
                "use jax.vmap for a stack"
            )
        return jnp.asarray(x)

    def log_density(self, theta: PyTree, x: Array) -> Array:
        return jnp.sum(self.terms(self.check(theta), self.one_observation(x)))

    def log_ratio(self, theta: PyTree, x: Array, other: Array) -> Array:
        # Term by term, since the two totals can agree in more digits than a float32 has.
        return jnp.sum(self.terms(theta, other) - self.terms(theta, x))

    def conditional(self, theta: PyTree, x: Array, value: Array) -> Array:
        total = self.site_terms(theta, value)
        for k, end in self.graph.sides:
            (a, b), (new_a, new_b) = self.ends(x, k, end), self.ends(value, k, end)
            terms = self.pair_terms(theta, *((a, new_b) if end else (new_a, b)), k, end)
            total += self.graph.to_sites(terms, k, end)
        return total

    def max_parts(self, depth: int) -> int:
        return self.graph.max_parts(depth)

    def partial_statistics(self, theta: PyTree, x: Array, parts: int) -> Array:
        if parts == 1:
            return super().partial_statistics(theta, x, parts)
        arrays, rest = eqx.partition(theta, eqx.is_inexact_array)
        vector, unravel = ravel_pytree(arrays)

        def slabs(vector: Array) -> Array:
            return slab_sums(self.terms(eqx.combine(unravel(vector), rest), x), parts)

        return jax.jacfwd(slabs)(vector)

    def surrounded(self, seen: Array) -> Array:
        unseen = ~seen
        for k, end in self.graph.sides:
            blind = self.graph.ends(unseen, k, end)[1 - end] & self.graph.present(k, self.mask, end)
            seen &= ~self.graph.to_sites(blind, k, end, largest=True)
        return seen

    def neighbourhoods(self, theta: PyTree) -> Neighbourhoods | None:
        return Neighbourhoods.of(self) if self.is_homogeneous(theta) else None


class CountingField(MarkovField):
    """A field whose log density is Σ θ·counts, with θ a dict of named arrays."""

    @abc.abstractmethod
    def shapes(self) -> dict[str, list[tuple[int, ...]]]:
        """The shapes that each parameter may have, the usual one first."""

    def start(self) -> dict[str, Array]:
        return as_floats({name: np.zeros(shapes[0]) for name, shapes in self.shapes().items()})

    def check(self, theta: PyTree) -> dict[str, Array]:
        shapes = self.shapes()
        if not isinstance(theta, dict) or set(theta) != set(shapes):
            got = list(theta) if isinstance(theta, dict) else f"a {type(theta).__name__}"
            hint = " (field=True adds a field)" if "field" in got and "field" not in shapes else ""
            raise ValueError(f"theta must be a dict with the keys {list(shapes)}; got {got}{hint}")
        theta = as_floats({name: _as_array(theta[name]) for name in shapes})
        for name, value in theta.items():
            if value.shape not in shapes[name]:
                allowed = " or ".join(map(str, dict.fromkeys(shapes[name])))
                raise ValueError(f"theta[{name!r}] has shape {value.shape}; it must be {allowed}")
        return theta

    @property
    def is_linear(self) -> bool:
        return True

    def are_site_statistics(self) -> np.ndarray:
        """Which of the flattened statistics, with θ in its usual shapes, are not of pairs."""
        start = sorted(self.start().items())
        return np.concatenate([np.full(value.size, name != "coupling") for name, value in start])

    def ends_in_field(self, statistics: np.ndarray) -> bool:
        """Whether these flattened statistics are the usual ones, the field's coming last."""
        return "field" in self.shapes() and statistics.shape[-1] == len(self.are_site_statistics())

    def statistics(self, theta: PyTree, x: Array) -> PyTree:
        """The counts, exactly: as integers, unless θ varies from site to site."""
        theta = self.check(theta)
        if not self.is_homogeneous(theta):
            return super().statistics(theta, x)
        parts = min(self.shape[0], 2 + 2 * self.num_sites * len(self.graph.kinds) // EXACT_COUNT)
        counts = self.partial_statistics(theta, jnp.asarray(x), max(parts, 2)).astype(jnp.int32)
        return ravel_pytree(jax.tree.map(lambda v: v.astype(jnp.int32), theta))[1](
            counts.sum(0, dtype=jnp.int32)
        )


def _as_array(value: Any) -> Array:
    if isinstance(value, list | tuple):
        return jnp.asarray(value) if is_traced(value) else np.asarray(value)
    return value
