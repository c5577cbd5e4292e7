"""Which sites interact: a regular grid with the same offsets at every site."""

import itertools
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array
from pljax.models.base import as_shape


class Lattice(eqx.Module):
    """Bond k of site i joins it to site i + offsets[k], and is stored at i."""

    shape: tuple[int, ...] = eqx.field(static=True)
    offsets: tuple[tuple[int, ...], ...] = eqx.field(static=True)
    periodic: bool = eqx.field(static=True)

    def __init__(self, shape: Any, offsets: Any = None, periodic: bool = False) -> None:
        self.shape = as_shape(shape)
        self.periodic = bool(periodic)
        ndim = len(self.shape)
        steps = np.eye(ndim, dtype=int) if offsets is None else np.asarray(offsets)
        if ndim == 1 and steps.ndim == 1:
            steps = steps[:, None]
        if steps.shape[1:] != (ndim,) or steps.dtype.kind not in "iu" or not len(steps):
            raise ValueError(f"offsets must be tuples of {ndim} whole numbers; got {offsets!r}")
        self.offsets = tuple(tuple(map(int, step)) for step in steps)
        for k, offset in enumerate(self.offsets):
            if not any(offset):
                raise ValueError(f"the offset {offset} joins each site to itself")
            if {offset, tuple(-step for step in offset)} & set(self.offsets[:k]):
                raise ValueError(f"the offset {offset} repeats an earlier one, or its opposite")

    @property
    def kinds(self) -> range:
        return range(len(self.offsets))

    @property
    def sides(self) -> list[tuple[int, int]]:
        """Each kind of bond, seen from each of its ends."""
        return [(k, end) for k in self.kinds for end in (0, 1)]

    def _shift(self, x: Array, k: int, direction: int, fill: Array = 0) -> Array:
        if jnp.ndim(x) == 0:
            return x
        steps = [direction * step for step in self.offsets[k]]
        if self.periodic or fill is None:
            return jnp.roll(x, [-step for step in steps], range(len(steps)))
        # All shifts are slices of one padded array, which is the form that XLA vectorises.
        reach = np.abs(self.offsets).max(0).tolist()
        padded = jax.lax.pad(x, np.asarray(fill, x.dtype), [(r, r, 0) for r in reach])
        starts = [r + step for r, step in zip(reach, steps, strict=True)]
        return jax.lax.slice(padded, starts, np.add(starts, x.shape).tolist())

    def _index(self, axis: int) -> Array:
        return jax.lax.broadcasted_iota(jnp.int32, self.shape, axis)

    def ends(self, x: Array, k: int, end: int = 0, fill: Array = 0) -> tuple[Array, Array]:
        """The values of `x` at both ends of each bond of kind k, laid out by the site at `end`.

        Past an open border comes `fill`; for None, the values from the opposite border.
        """
        return (self._shift(x, k, -1, fill), x) if end else (x, self._shift(x, k, 1, fill))

    def around(self, x: Array, k: int, end: int) -> Array:
        """For each site, the value of `x` at the far end of its bond, or zero if it has none."""
        is_loop = not np.any(np.mod(self.offsets[k], self.shape))
        return jnp.zeros_like(x) if is_loop else self._shift(x, k, -1 if end else 1)

    def pick(self, values: Array) -> Array:
        """Values stored one a site, at the sites that this structure covers: all of them."""
        return values

    def lay_out(self, values: Array, k: int, end: int) -> Array:
        """Values stored one a bond, laid out by the site at `end`."""
        return self._shift(values, k, -1) if end else values

    def to_sites(self, values: Array, k: int, end: int, largest: bool = False) -> Array:
        """For each site, the sum (or largest) of the values of the bonds that have it at `end`."""
        return values

    def present(self, k: int, mask: Array = None, end: int = 0) -> Array:
        steps = [-step if end else step for step in self.offsets[k]]
        # Around a side of length one a site would be its own neighbour.
        inside = jnp.full(self.shape, bool(np.any(np.mod(steps, self.shape))))
        for axis, (step, side) in enumerate(zip(steps, self.shape, strict=True)):
            if step and not self.periodic:
                index = self._index(axis)
                inside &= index < side - step if step > 0 else index >= -step
        return inside if mask is None else inside & jnp.logical_and(*self.ends(mask, k, end))

    def multiplicity(self, k: int) -> int:
        """How many bonds join the same two sites; more than one only on a tiny torus."""
        if not self.periodic:
            return 1
        offsets = np.array(self.offsets)
        gaps = np.concatenate([offsets, -offsets]) - offsets[k]
        return int(np.all(gaps % self.shape == 0, axis=1).sum())

    def max_parts(self, depth: int) -> int:
        reach = max(1, *(abs(offset[0]) for offset in self.offsets))
        return max(1, self.shape[0] // (reach * depth))

    def colouring(self) -> tuple[Array, int]:
        """Colours such that no bond joins two sites of one colour, and how many there are."""
        shape = np.array(self.shape)
        offsets = np.array(self.offsets).reshape(-1, len(shape))
        offsets = offsets[np.any(offsets % shape != 0, axis=1)]
        for count in range(2, 2 * len(offsets) + 2):
            for slopes in itertools.product(range(count), repeat=len(shape)):
                wraps = not self.periodic or not np.any(np.multiply(slopes, shape) % count)
                if wraps and np.all(offsets @ slopes % count):
                    level = sum(slope * self._index(axis) for axis, slope in enumerate(slopes))
                    return jax.lax.rem(jnp.asarray(level), np.int32(count)), count
        return self._seamed_colouring(offsets)

    def _seamed_colouring(self, offsets: np.ndarray) -> tuple[Array, int]:
        """For a torus that no stripes fit: the sites left over on each axis get new colours."""
        rings, counts = [], []
        for axis, side in enumerate(self.shape):
            period = min(int(np.abs(offsets[:, axis]).max(initial=0)) + 1, side)
            index, seam = self._index(axis), side - side % period
            rings.append(jnp.where(index < seam, index % period, period + index - seam))
            counts.append(period + side % period)
        if np.all(np.count_nonzero(offsets, axis=1) == 1):
            return sum(rings) % max(counts), max(counts)
        places = [math.prod(counts[:axis]) for axis in range(len(counts))]
        return sum(ring * place for ring, place in zip(rings, places, strict=True)), math.prod(
            counts
        )

    def _edges(self) -> list[np.ndarray]:
        with jax.ensure_compile_time_eval():
            sites = jnp.arange(math.prod(self.shape), dtype=jnp.int32).reshape(self.shape)
            return [
                np.stack(self.ends(sites, k), -1)[np.array(self.present(k))] for k in self.kinds
            ]

    def all_ends(self) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of the sites at the two ends of every bond, on the host."""
        first, second = np.concatenate(self._edges()).T
        return first, second

    def as_graph(self, typed: bool) -> dict[str, Any] | None:
        """The arguments of a model on a graph; None if so small that bonds coincide or vanish."""
        edges = self._edges()
        if any(self.multiplicity(k) > 1 or (typed and not len(edges[k])) for k in self.kinds):
            return None
        types = np.repeat(self.kinds, list(map(len, edges))) if typed else None
        size = math.prod(self.shape)
        return {"graph": np.concatenate(edges), "num_nodes": size, "edge_types": types}

    def distant_pairs(self) -> dict[str, "Lattice"]:
        """Pairs of sites at growing distances, for judging a fit."""
        axes = np.eye(len(self.shape), dtype=int)
        return {
            f"distance {lag}": Lattice(self.shape, lag * axes, self.periodic)
            for lag in (1, 2, 4, 8, 16, 32)
            if 2 * lag <= max(self.shape)
        }


def slab_sums(values: Array, parts: int) -> Array:
    """Sums over `parts` consecutive slabs of the first axis."""
    rows = values.reshape(len(values), -1).sum(1, dtype=values.dtype)
    return jnp.pad(rows, (0, -len(rows) % parts)).reshape(parts, -1).sum(1, dtype=values.dtype)
