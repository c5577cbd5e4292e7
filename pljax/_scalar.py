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
    """An index past the end reads the last entry. Unsigned, it needs half the checking."""
    return jax.lax.dynamic_index_in_dim(array, jnp.uint32(index), keepdims=False)


def put(array: Array, index: Array, value: Array) -> Array:
    value = jnp.asarray(value, array.dtype)
    return jax.lax.dynamic_update_index_in_dim(array, value, jnp.uint32(index), 0)


def when(condition: Array, change: Callable[[PyTree], PyTree], state: PyTree) -> PyTree:
    """A loop of one turn or none, since `lax.cond` would copy the state."""
    start = condition, state
    return jax.lax.while_loop(lambda c: c[0], lambda c: (np.False_, change(c[1])), start)[1]
