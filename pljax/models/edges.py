"""Which sites interact: a list of edges."""

import math
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array, aligned, follow
from pljax.models.base import as_shape
from pljax.models.network import node_numbers, pair_keys


class Edges(eqx.Module):
    """Bond e joins the sites `first[e]` and `second[e]`, numbered in row-major order.

    The methods are those of `Lattice`, with a single kind of bond.
    """

    shape: tuple[int, ...] = eqx.field(static=True)
    first: Array
    second: Array
    kinds = range(1)
    sides = ((0, 0), (0, 1))

    @classmethod
    def of(cls, shape: tuple[int, ...], edges: np.ndarray) -> Self:
        with jax.ensure_compile_time_eval():
            return cls(shape, *jax.device_put([aligned(end) for end in edges.T]))

    @classmethod
    def checked(cls, shape: Any, edges: Any) -> Self:
        """Users' code refers to edges by number, so none may be dropped or merged."""
        shape, edges = as_shape(shape), node_numbers(edges)
        size = math.prod(shape)
        repeated = np.ones(len(edges), bool)
        repeated[np.unique(pair_keys(edges, directed=False), return_index=True)[1]] = False
        for wrong, fault in [
            (((edges < 0) | (edges >= size)).any(1), f"names a site outside 0..{size - 1}"),
            (edges[:, 0] == edges[:, 1], "joins a site to itself"),
            (repeated, "is listed twice; list each pair once"),
        ]:
            if wrong.any():
                raise ValueError(f"the edge {tuple(edges[wrong.argmax()].tolist())} {fault}")
        return cls.of(shape, edges)

    @property
    def numbers(self) -> Array:
        return jnp.arange(len(self.first))

    def ends(self, x: Array, k: int, end: int = 0, fill: Array = 0) -> tuple[Array, Array]:
        if jnp.ndim(x) == 0:
            return x, x
        flat = jnp.reshape(x, (-1, *x.shape[len(self.shape) :]))
        return follow(flat, self.first), follow(flat, self.second)

    def all_ends(self) -> tuple[np.ndarray, np.ndarray]:
        return np.asarray(self.first), np.asarray(self.second)

    def pick(self, values: Array) -> Array:
        return values

    def lay_out(self, values: Array, k: int, end: int) -> Array:
        return values

    def to_sites(self, values: Array, k: int, end: int, largest: bool = False) -> Array:
        sites = self.second if end else self.first
        entries = jnp.zeros(math.prod(self.shape), values.dtype).at[sites]
        combine = entries.max if largest else entries.add
        return combine(values, mode="promise_in_bounds", wrap_negative_indices=False).reshape(
            self.shape
        )

    def present(self, k: int, mask: Array = None, end: int = 0) -> Array:
        if mask is None:
            return jnp.ones(len(self.first), bool)
        return jnp.logical_and(*self.ends(mask, k))

    def multiplicity(self, k: int) -> int:
        return 1

    def max_parts(self, depth: int) -> int:
        return 1

    def distant_pairs(self) -> dict[str, "Edges"]:
        return {"edges": self}


class Excerpt(Edges):
    """Some of the sites and bonds: on this structure, `site` and `pair` give only their terms."""

    sites: Array
    bonds: Array

    @property
    def numbers(self) -> Array:
        return self.bonds

    def pick(self, values: Array) -> Array:
        return follow(jnp.reshape(values, (-1, *values.shape[len(self.shape) :])), self.sites)

    def lay_out(self, values: Array, k: int, end: int) -> Array:
        return follow(jnp.asarray(values), self.bonds)
