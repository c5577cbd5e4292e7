"""Small tools for code that runs both eagerly and under JAX's transformations."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

import equinox as eqx
import jax
import numpy as np
from jax.core import Tracer

PyTree = Any
Array = Any  # a NumPy or JAX array: eager results are the first, traced ones the second

Function = TypeVar("Function", bound=Callable[..., Any])


def jit(function: Function) -> Function:
    """`equinox.filter_jit`, keeping the signature for type checkers."""
    return cast(Function, eqx.filter_jit(function))


def is_traced(*trees: PyTree) -> bool:
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(trees))


def float_dtype() -> np.dtype:
    """float32, or float64 where 64-bit mode is on."""
    return jax.dtypes.canonicalize_dtype(np.float64)


def map_floats(function: Callable[[Array], Array], tree: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: function(leaf) if eqx.is_inexact_array(leaf) else leaf, tree)


def to_host(tree: PyTree, dtype: Any = np.float64) -> PyTree:
    """The tree with NumPy arrays, which keep 64 bits outside JAX's 64-bit mode."""
    tree = jax.tree.map(lambda leaf: np.asarray(leaf) if eqx.is_array(leaf) else leaf, tree)
    return map_floats(lambda leaf: leaf.astype(dtype), tree)


def precision(double: bool) -> contextlib.AbstractContextManager[Any]:
    """A scope in 64-bit mode, if `double`."""
    return jax.enable_x64(True) if double else contextlib.nullcontext()


def widened(tree: PyTree) -> PyTree:
    return map_floats(lambda leaf: np.asarray(leaf, np.float64), tree)


def stop_gradient(tree: PyTree) -> PyTree:
    return map_floats(lambda leaf: jax.lax.stop_gradient(leaf) if is_traced(leaf) else leaf, tree)


def follow(values: Array, index: Array) -> Array:
    """`values[index]` for indices known to be in range, which spares XLA the checks."""
    return values.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def add_at(totals: Array, index: Array, values: Array) -> Array:
    """`totals` with `values` added at indices that are known to be in range."""
    return totals.at[index].add(values, mode="promise_in_bounds", wrap_negative_indices=False)


def as_floats(tree: PyTree) -> PyTree:
    """Numbers as float arrays: `jit` would otherwise compile again for each new Python float."""

    def convert(leaf: Any) -> Any:
        if isinstance(leaf, jax.Array):
            return leaf if eqx.is_inexact_array(leaf) else leaf.astype(float_dtype())
        if isinstance(leaf, int | float | np.ndarray | np.generic):
            return np.asarray(leaf, float_dtype())
        return leaf

    # Python numbers inside a module are its settings, not its parameters.
    return jax.tree.map(convert, tree, is_leaf=lambda node: isinstance(node, eqx.Module))


def as_pytree(function: Callable[..., Any]) -> Callable[..., Any]:
    """A callable that can pass through `jax.jit`; arrays inside a module stay differentiable."""
    is_leaf = jax.tree_util.treedef_is_leaf(jax.tree.structure(function))
    return jax.tree_util.Partial(function) if is_leaf else function


def aligned(values: np.ndarray, padding: int = 0) -> np.ndarray:
    """As int32 on a 64-byte boundary, where JAX's CPU back end reads it without a copy."""
    buffer = np.zeros(len(values) + padding + 16, np.int32)
    result = buffer[-buffer.ctypes.data % 64 // 4 :][: len(values) + padding]
    result[: len(values)] = values
    return result
