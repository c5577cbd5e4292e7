"""A homogeneous lattice as a table of the few neighbourhoods that it can contain."""

from typing import Any, Self

import equinox as eqx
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

    def codes(self, x: Array, mask: Array) -> Array:
        """The pattern number of every site of `x`."""
        graph, place, dtype = self.model.graph, self.base - 1, np.min_scalar_type(self.size)
        codes = self.support.index(x).astype(dtype)
        for k, end in graph.sides:
            digit = self.support.index(graph.ends(x, k, end)[1 - end]) + 1
            codes += jnp.where(graph.present(k, mask, end), digit * place, 0).astype(dtype)
            place *= self.base
        return codes

    def _digits(self) -> tuple[np.ndarray, ...]:
        bases = (self.base,) * (2 * len(self.model.graph.kinds)) + (self.base - 1,)
        return np.unravel_index(np.arange(self.size), bases)[::-1]

    def log_conditionals(self, theta: PyTree) -> Array:
        """log p(centre | neighbours), for every pattern."""
        model, values, digits = self.model, self.support.points, self._digits()

        def logit(value: Array) -> Array:
            value = jnp.broadcast_to(value, (self.size,))
            total = model.site(theta, value)
            for (k, end), digit in zip(model.graph.sides, digits[1:], strict=True):
                ends = (values[digit - 1], value) if end else (value, values[digit - 1])
                total += jnp.where(digit > 0, model.pair(theta, *ends, k, end), 0)
            return total

        own = logit(values[digits[0]])
        return -self.support.log_integral(lambda value: logit(value) - own)
