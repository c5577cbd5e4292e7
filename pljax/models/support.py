"""The values that one site can take."""

import functools
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array, PyTree, float_dtype

UNROLLED = 8  # up to this many values fuse into one kernel; more are scanned to bound memory
MAX_ZOOMS = 6  # each narrows the range of integration up to 16 times
NEGLIGIBLE = 25.0  # in nats below the peak
LOWEST = float(np.finfo(np.float32).min)

Logit = Callable[..., Array]


class Discrete(eqx.Module):
    """A finite set of values."""

    values: tuple[Any, ...] = eqx.field(static=True)
    dtype: np.dtype = eqx.field(static=True, converter=np.dtype)
    continuous = False

    def __str__(self) -> str:
        shown = self.values if len(self.values) < 7 else (*self.values[:2], "…", self.values[-1])
        return "{" + ", ".join(map(str, shown)) + "}"

    @property
    def log_volume(self) -> float:
        return math.log(len(self.values))

    @property
    def points(self) -> np.ndarray:
        return np.array(self.values, self.dtype)

    @property
    def placeholder(self) -> np.ndarray:
        """A valid value to stand at sites that have none, so that no NaN reaches a gradient."""
        return np.array(self.values[0], self.dtype)

    def log_integral(self, logit: Logit) -> Array:
        """log Σ exp(logit(value)), for every site at once."""
        peak, mass = normaliser(logit, self.points)
        return peak + jnp.log(mass)

    def contains(self, x: Array) -> Array:
        found = x == self.values[0]
        for value in self.values[1:]:
            found |= x == value
        return found

    def index(self, x: Array) -> Array:
        if self.values == tuple(range(len(self.values))):
            return x.astype(jnp.int32)
        return sum((x == value) * np.int32(i) for i, value in enumerate(self.values))

    def value(self, index: Array) -> Array:
        first, gap = self.values[0], self.values[1] - self.values[0]
        if self.dtype.kind == "i" and np.all(np.diff(self.values) == gap):
            return (first + gap * index).astype(self.dtype)
        return jnp.asarray(self.values, self.dtype)[index]

    def from_uniform(self, uniform: Array) -> Array:
        return self.value(pick(uniform, len(self.values)))

    def mirror(self, x: Array, uniform: Array) -> Array:
        """A random relabelling that is its own inverse."""
        count = len(self.values)
        pivot = 1 if count == 2 else pick(uniform, count)
        index = pivot - self.index(x)
        return self.value(jnp.where(index < 0, index + count, index))


class Interval(eqx.Module):
    """A bounded range of real values, integrated by a Gauss-Legendre rule of `order` points."""

    lower: float = eqx.field(static=True)
    upper: float = eqx.field(static=True)
    order: int = eqx.field(static=True, default=64)
    continuous = True

    def __str__(self) -> str:
        return f"[{self.lower:g}, {self.upper:g}]"

    @property
    def dtype(self) -> np.dtype:
        return float_dtype()

    @property
    def width(self) -> float:
        return self.upper - self.lower

    @property
    def log_volume(self) -> float:
        return math.log(self.width)

    @property
    def placeholder(self) -> np.ndarray:
        return np.array((self.lower + self.upper) / 2, self.dtype)

    def log_integral(self, logit: Logit) -> Array:
        """log ∫ exp(logit(value)), for every site at once, on the range that holds its mass."""

        def zoom(carry: tuple[Array, ...]) -> tuple[Array, ...]:
            lower, upper = self._zoom(logit, *carry[:2])
            narrowed = jnp.any(upper - lower < (carry[1] - carry[0]) / 2)
            return lower, upper, jnp.where(narrowed, carry[2] - 1, 0)

        zeros = jnp.zeros_like(logit(self.placeholder), self.dtype)
        whole = zeros + self.lower, zeros + self.upper, np.int32(MAX_ZOOMS)
        lower, upper, _ = jax.lax.while_loop(lambda carry: carry[2] > 0, zoom, whole)
        nodes, weights = np.polynomial.legendre.leggauss(self.order)
        columns = ((nodes + 1) / 2).astype(self.dtype), np.log(weights / 2).astype(self.dtype)
        peak, mass = normaliser(lambda u, w: logit(lower + (upper - lower) * u) + w, *columns)
        return peak + jnp.log(mass * (upper - lower))

    def _zoom(self, logit: Logit, lower: Array, upper: Array) -> tuple[Array, Array]:
        cells = self.order // 2
        grid = ((np.arange(cells) + 0.5) / cells).astype(self.dtype)

        def at(u: Array) -> Array:
            return jax.lax.stop_gradient(logit(lower + (upper - lower) * u))

        def widen(span: tuple[Array, Array], u: Array) -> tuple[Array, Array]:
            matters = at(u) > peak - NEGLIGIBLE
            return jnp.where(matters, jnp.minimum(span[0], u), span[0]), jnp.where(
                matters, u, span[1]
            )

        peak = fold(lambda peak, u: jnp.maximum(peak, at(u)), LOWEST, grid)
        first, last = fold(widen, (grid[-1], grid[-1]), grid)
        ends = jnp.maximum(first - 1 / cells, 0), jnp.minimum(last + 1 / cells, 1)
        return lower + (upper - lower) * ends[0], lower + (upper - lower) * ends[1]

    def contains(self, x: Array) -> Array:
        return (x >= self.lower) & (x <= self.upper)

    def from_uniform(self, uniform: Array) -> Array:
        return (self.lower + self.width * uniform).astype(self.dtype)

    def mirror(self, x: Array, uniform: Array) -> Array:
        return jnp.clip(self.lower + self.upper - x, self.lower, self.upper)


Support = Discrete | Interval


def pick(uniform: Array, count: int) -> Array:
    """One of 0, …, count − 1."""
    return jnp.minimum((uniform * count).astype(jnp.int32), count - 1)


def fold(function: Callable[..., PyTree], total: PyTree, *columns: np.ndarray) -> PyTree:
    """`total = function(total, *row)` for each row, in memory that does not grow with the rows."""
    if len(columns[0]) > UNROLLED:
        total = function(total, *(column[0] for column in columns))  # settles the shapes
        step = jax.checkpoint(lambda total, row: (function(total, *row), None))
        return jax.lax.scan(step, total, tuple(column[1:] for column in columns))[0]
    for row in zip(*columns, strict=True):
        total = function(total, *row)
    return total


def normaliser(logit: Logit, *columns: np.ndarray) -> tuple[Array, Array]:
    """`peak` and `total` such that Σ exp(logit(*row)) = total·exp(peak)."""
    peak = fold(
        lambda peak, *row: jnp.maximum(peak, jax.lax.stop_gradient(logit(*row))), LOWEST, *columns
    )
    return peak, fold(lambda total, *row: total + jnp.exp(logit(*row) - peak), 0.0, *columns)


def total(values: Array, axis: int = 0, combine: Callable[..., Array] = jnp.add) -> Array:
    """A sum along an axis. A short one is unrolled, as XLA fuses additions but not reductions."""
    if values.shape[axis] > UNROLLED:
        return combine.reduce(values, axis)  # pyright: ignore[reportFunctionMemberAccess]
    return functools.reduce(combine, jnp.unstack(values, axis=axis))


def log_softmax(logits: Array) -> Array:
    """Along the first axis."""
    shifted = logits - jax.lax.stop_gradient(total(logits, 0, jnp.maximum))
    return shifted - jnp.log(total(jnp.exp(shifted)))


def softmax(logits: Array) -> Array:
    if len(logits) == 2:
        return jax.nn.sigmoid(logits - logits[::-1])
    weights = jnp.exp(logits - jax.lax.stop_gradient(total(logits, 0, jnp.maximum)))
    return weights / total(weights)


def log_chance(logits: Array, index: Array) -> Array:
    """`log_softmax(logits)[index]`, site by site."""
    if len(logits) == 2:
        return jax.nn.log_sigmoid((logits[1] - logits[0]) * (2 * index - 1))
    return total(jnp.where(np.arange(len(logits))[:, None] == index, log_softmax(logits), 0))
