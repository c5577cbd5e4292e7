"""Sequential loops over scalars, such as walking a neighbour list, at the speed of C.

They suit no accelerator, so they always run on the CPU, in 64 bits, in threads of their own.
"""

import functools
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata

from pljax._tracing import Array, PyTree, is_traced, stop_gradient, to_host


def as_one_kernel(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """`jit`, into one machine-code function that updates its first argument in place.

    Left alone, the XLA of jax 0.10 schedules each operation of a loop separately, which is ten
    times slower. The attributes are only hints, and do not change the result.
    """

    def reading_all(*args: PyTree) -> PyTree:
        # XLA aborts on such a function if it has optimised away every use of an argument.
        witness = sum(jnp.ravel(leaf)[:1].astype(float).sum() for leaf in jax.tree.leaves(args[1:]))
        return function(*args), witness

    @functools.partial(jax.jit, donate_argnums=0)
    def marked(*args: PyTree) -> PyTree:
        result = jax.jit(reading_all)(*args)
        return set_xla_metadata(result, xla_cpu_small_call="true", inlineable="false")

    return lambda *args: marked(*args)[0]


def in_threads(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """`map`, in parallel. A new thread is also outside any `jit` that the caller is under."""

    def scoped(item: Any) -> Any:
        with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
            return function(item)

    futures = [_pool().submit(scoped, item) for item in items]
    wait(futures)  # for all of them, even if one raises
    return [future.result() for future in futures]


def in_thread(function: Callable[[], Any]) -> Any:
    return in_threads(lambda _: function(), [None])[0]


def on_host(function: Callable[..., PyTree], shapes: PyTree, *args: PyTree) -> PyTree:
    """`function(*args)` on NumPy arrays; if any is traced, by a callback that gives `shapes`."""
    if not is_traced(args):
        return function(*to_host(args))

    def typed(*args: PyTree) -> PyTree:
        return jax.tree.map(lambda v, s: np.asarray(v, s.dtype), function(*to_host(args)), shapes)

    given = stop_gradient(args)
    return eqx.filter_pure_callback(
        typed, *given, result_shape_dtypes=shapes, vmap_method="sequential"
    )


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="pljax")


def get(array: Array, index: Array) -> Array:
    return jax.lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def put(array: Array, index: Array, values: Array) -> Array:
    """`array` with one entry, or several in a row, replaced from `index` on."""
    values = jnp.asarray(values, array.dtype).reshape(-1, *array.shape[1:])
    return jax.lax.dynamic_update_slice_in_dim(
        array, values, index, 0, allow_negative_indices=False
    )


def when(condition: Array, change: Callable[[PyTree], PyTree], state: PyTree) -> PyTree:
    """A loop of one turn or none, since `lax.cond` would copy the state."""
    start = condition, state
    return jax.lax.while_loop(lambda c: c[0], lambda c: (np.False_, change(c[1])), start)[1]


def first(holds: Callable[[Array], Array], start: Array, stop: Array) -> Array:
    """The first index from `start` on that `holds`, or `stop`."""
    return jax.lax.while_loop(lambda at: (at < stop) & ~holds(at), lambda at: at + 1, start)
