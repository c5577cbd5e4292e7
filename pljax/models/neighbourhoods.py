"""A homogeneous lattice as a table of the few neighbourhoods that it can contain."""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array, PyTree
from pljax.models.lattice import Lattice

MAX_ROWS = 2**17


class Neighbourhoods(eqx.Module):
    """Every pattern of a site and its neighbours, each neighbour being a value or absent.

    The pseudo-likelihood of millions of sites is that of these patterns, weighted by how often
    each occurs. A pattern's number has one digit a site, the centre's being the lowest.
    """

    model: Any

    @classmethod
    def of(cls, model: Any) -> Self | None:
        if model.support.continuous or not isinstance(model.graph, Lattice):
            return None
        table = cls(model.replace(mask=None))
        return table if table.size <= MAX_ROWS else None

    @property
    def support(self) -> Any:
        return self.model.support

    @property
    def base(self) -> int:
        return len(self.support.values) + 1

    @property
    def size(self) -> int:
        return (self.base - 1) * self.base ** (2 * len(self.model.graph.kinds))

    def contexts(self, x: Array, mask: Array) -> Array:
        """The pattern number of every site of `x`, without the centre's digit."""
        graph = self.model.graph
        digits = (self.support.index(x) + 1).astype(jnp.uint8)
        digits = digits if mask is None else jnp.where(mask, digits, 0)
        around = (graph.around(digits, *side).astype(jnp.int32) for side in graph.sides)
        return jnp.asarray(sum(digit * self.base**i for i, digit in enumerate(around)))

    def codes(self, x: Array, mask: Array) -> Array:
        """The pattern number of every site of `x`."""
        codes = self.contexts(x, mask) * (self.base - 1) + self.support.index(x)
        return codes.astype(np.min_scalar_type(self.size))

    def log_conditionals(self, theta: PyTree) -> Array:
        """log p(centre | neighbours), as (contexts, centres)."""
        model, values, sides = self.model, self.support.points, self.model.graph.sides
        shape = (self.size // len(values), len(values))
        digits = np.unravel_index(np.arange(shape[0]), (self.base,) * len(sides))[::-1]
        centre = jnp.broadcast_to(values, shape)
        logits = model.site(theta, centre)
        for (k, end), digit in zip(sides, digits, strict=True):
            neighbour = jnp.broadcast_to(values[digit - 1, None], shape)
            ends = (neighbour, centre) if end else (centre, neighbour)
            logits += jnp.where(digit[:, None] > 0, model.pair(theta, *ends, k, end), 0)
        # A context that forbids every value cannot occur, but its NaN would reach the gradient.
        return jax.nn.log_softmax(jnp.where(jnp.isneginf(logits).all(1, keepdims=True), 0, logits))
