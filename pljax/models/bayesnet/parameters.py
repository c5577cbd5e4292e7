"""The parameters of one node: a table of probabilities, or a dict of regressions."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array, PyTree, is_traced

LEAST_PROBABILITY = 1e-30  # free coordinates have no place for 0


def checked(theta: PyTree, start: dict[Any, PyTree]) -> dict[Any, PyTree]:
    """θ as arrays that are shaped like `start`, in float64 unless they are JAX's."""
    if not isinstance(theta, Mapping) or set(theta) != set(start):
        odd = set(theta) ^ set(start) if isinstance(theta, Mapping) else start
        raise ValueError(f"theta must be a dict keyed by the nodes; see {next(iter(odd))!r}")
    return {node: _node(node, theta[node], like) for node, like in start.items()}


def _node(node: Any, value: Any, like: PyTree) -> PyTree:
    if not isinstance(like, dict):
        table = _array(f"theta[{node!r}]", value, like)
        if not is_traced(table) and (table.min() < 0 or abs(table.sum(-1) - 1).max() > 1e-3):
            raise ValueError(
                f"theta[{node!r}] must be probabilities that sum to 1 on the last axis"
            )
        return table
    needed = {key for key in like if like[key].size}
    if not isinstance(value, Mapping) or not needed <= set(value) <= set(like):
        raise ValueError(f"{node!r} is continuous, so theta[{node!r}] must be a dict of {[*like]}")
    own = {k: _array(f"theta[{node!r}][{k!r}]", value.get(k, like[k]), like[k]) for k in like}
    if not is_traced(own["sd"]) and own["sd"].min() <= 0:
        raise ValueError(f"theta[{node!r}]['sd'] must be positive")
    return own


def _array(name: str, value: Any, like: np.ndarray) -> Array:
    value = jnp.asarray(value) if is_traced(value) else np.asarray(value, float)
    if value.shape != like.shape:
        raise ValueError(f"{name} has shape {value.shape}, but the model takes {like.shape}")
    if not is_traced(value) and not np.isfinite(value).all():
        raise ValueError(f"{name} must be finite")
    return value


def to_free(own: PyTree) -> PyTree:
    """Log odds against the last level, or the log of the standard deviation."""
    if isinstance(own, dict):
        return own | {"sd": jnp.log(jnp.asarray(own["sd"]))}
    logs = jnp.log(jnp.maximum(jnp.asarray(own), LEAST_PROBABILITY))
    return logs[..., :-1] - logs[..., -1:]


def from_free(free: PyTree) -> PyTree:
    if isinstance(free, dict):
        return free | {"sd": jnp.exp(free["sd"])}
    logs = jnp.concatenate([free, jnp.zeros((*free.shape[:-1], 1), free.dtype)], axis=-1)
    return jax.nn.softmax(logs)
