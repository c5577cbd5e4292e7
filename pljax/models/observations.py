"""Data in the one checked form that samplers and estimators work on."""

from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array, PyTree, float_dtype, is_traced, map_floats
from pljax.models.base import WORKING_SET, Model


class Observations(eqx.Module):
    """Rows of data. Every array has a first axis of rows, or of one if all rows share it."""

    x: Array
    mask: Array = None
    observed: Array = None
    inputs: PyTree = None
    site_weights: Array = None
    row_weights: Array = None
    valid: Array = np.True_  # traced data cannot raise, so its faults are carried along

    @property
    def rows(self) -> int:
        return len(self.x)

    @property
    def share_a_model(self) -> bool:
        """Whether all rows are draws from one distribution."""
        return all(len(leaf) == 1 for leaf in jax.tree.leaves((self.mask, self.inputs)))

    def take(self, index: Any) -> Self:
        """Some rows, or, for a single index, one row without its first axis."""
        shared = 0 if np.ndim(index) == 0 and not isinstance(index, slice) else slice(None)

        def pick(leaf: Array) -> Array:
            return leaf[shared if len(leaf) == 1 else index] if leaf.ndim else leaf

        return jax.tree.map(pick, self)

    def bind(self, model: Model) -> Model:
        """The model of this one row."""
        return model.given(mask=self.mask, inputs=self.inputs)

    def seen(self) -> Array:
        """The sites that hold data, or None for all."""
        if self.mask is None or self.observed is None:
            return self.observed if self.mask is None else self.mask
        return self.mask & self.observed

    @property
    def count(self) -> Array:
        """How many times each row counts."""
        return 1 if self.row_weights is None else self.row_weights

    def count_seen(self) -> float:
        """The sites that hold data, over all rows."""
        seen = self.seen()
        sites = self.x[0].size if seen is None else np.reshape(seen, (len(seen), -1)).sum(1)
        return float(np.broadcast_to(sites * self.count, self.rows).sum())

    def map(self, function: Callable[..., PyTree], model: Model, *more: Array) -> PyTree:
        """`function(the row's model, the row, *more's rows)`, stacked, in bounded memory."""

        def apply(index: Array) -> PyTree:
            row = data.take(index)
            return function(row.bind(model), row, *(array[index] for array in more))

        data = jax.tree.map(jnp.asarray, self)
        if self.rows == 1:
            return jax.tree.map(lambda leaf: jnp.expand_dims(leaf, 0), apply(0))
        cost = model.num_sites * (model.num_sites if model.graph is None else 1)
        batch = max(1, WORKING_SET // cost)
        if batch >= self.rows:
            return jax.vmap(apply)(jnp.arange(self.rows))
        return jax.lax.map(jax.checkpoint(apply), jnp.arange(self.rows), batch_size=batch)


def observe(
    model: Model,
    x: Any,
    *,
    mask: Any = None,
    observed: Any = None,
    inputs: PyTree = None,
    site_weights: Any = None,
    row_weights: Any = None,
    name: str = "x",
) -> Observations:
    """Check one observation or a stack, and put a harmless value wherever there is no data."""
    if not isinstance(model, Model):
        raise TypeError(f"the first argument must be a model; got a {type(model).__name__}")
    x, present = model.encode(x)
    x = _array(x, name)
    stacked = x.shape != model.shape
    x = _with_rows(x, name, model.shape)
    if mask is None:
        mask = model.mask
    observed = _flags(observed, "observed", x.shape)
    if (present := _flags(present, "observed", x.shape)) is not None:
        observed = present if observed is None else observed & present
    data = Observations(
        x,
        mask=_flags(mask, "mask", x.shape),
        observed=observed,
        inputs=_inputs(model, inputs, len(x) if stacked else None),
    )
    seen = data.seen()
    if seen is not None and not is_traced(seen) and not np.any(seen) and name == "x":
        raise ValueError("no site both exists and is observed, so there is nothing to fit")

    xp = jnp if is_traced(x, seen) else np
    x = xp.asarray(x)
    allowed = model.support.contains(x)
    if seen is not None:
        allowed, x = allowed | ~seen, xp.where(seen, x, model.support.placeholder)
    advice = "; mark unseen sites with observed=, and absent ones with mask="
    valid = _require(allowed, x, f"{name} must lie in {model.support}", advice)
    if not model.support.continuous or x.dtype.kind != "f":
        x = x.astype(model.support.dtype, copy=False)

    if site_weights is not None:
        site_weights = _with_rows(
            _array(site_weights, "site_weights"), "site_weights", model.shape, len(x)
        )
        if seen is not None:
            site_weights = (jnp if is_traced(site_weights, seen) else np).where(
                seen, site_weights, 0
            )
        site_weights, fine = _weights(site_weights, "site_weights")
        valid &= fine
    if row_weights is not None:
        row_weights = _array(row_weights, "row_weights")
        if row_weights.shape != (len(x),):
            raise ValueError(f"row_weights has shape {row_weights.shape}; x has {len(x)} rows")
        row_weights, fine = _weights(row_weights, "row_weights")
        valid &= fine
    inputs = _without_masked_gaps(data.inputs, data.mask)
    return Observations(x, data.mask, data.observed, inputs, site_weights, row_weights, valid)


def _array(value: Any, name: str) -> Array:
    value = jnp.asarray(value) if is_traced(value) else np.asarray(value)
    if value.dtype.kind not in "biuf" and not eqx.is_inexact_array(value):
        raise ValueError(f"{name} must hold numbers, not {value.dtype}")
    return value


def _with_rows(value: Array, name: str, shape: tuple[int, ...], rows: int | None = None) -> Array:
    if value.shape == shape:
        return value[None]
    if value.shape[1:] == shape and len(value) and rows in (None, len(value)):
        return value
    stack = ", ".join(map(str, (rows or "rows", *shape)))
    raise ValueError(f"{name} has shape {value.shape}, but the model takes {shape} or ({stack})")


def _flags(value: Any, name: str, shape: tuple[int, ...]) -> Array:
    if value is None:
        return None
    value = _with_rows(_array(value, name), name, shape[1:], shape[0])
    if value.dtype != bool:
        _require((value == 0) | (value == 1), value, f"{name} must be true or false")
    return value.astype(bool)


def _weights(weights: Array, name: str) -> tuple[Array, Array]:
    allowed = (weights >= 0) & (weights < np.inf)
    valid = _require(allowed, weights, f"{name} must be finite and not negative")
    if not is_traced(weights) and not weights.any():
        raise ValueError(f"{name} are all zero, so there is nothing to fit")
    return weights if weights.dtype.kind == "f" else weights.astype(float_dtype()), valid


def _require(allowed: Array, values: Array, rule: str, nan_advice: str = "") -> Array:
    if is_traced(allowed):
        return allowed.all()
    if not allowed.all():
        place = np.unravel_index(np.argmin(allowed), allowed.shape)
        found = np.broadcast_to(values, allowed.shape)[place]
        place = place[1:] if len(allowed) == 1 and len(place) > 1 else place
        advice = nan_advice if np.isnan(found) else ""
        raise ValueError(f"{rule}, but holds {found} at {tuple(map(int, place))}{advice}")
    return np.True_


def _inputs(model: Model, inputs: PyTree, rows: int | None) -> PyTree:
    if inputs is None:
        return None
    if not model.takes_inputs:
        raise ValueError(
            f"{type(model).__name__} takes no inputs; wrap it in models.Conditional to compute "
            "its parameters from them"
        )
    inputs = jax.tree.map(lambda leaf: _array(leaf, "inputs"), inputs)
    if rows is None:
        return jax.tree.map(lambda leaf: leaf[None], inputs)
    for leaf in jax.tree.leaves(inputs):
        if leaf.shape[:1] not in ((rows,), (1,)):
            raise ValueError(
                f"x is a stack of {rows}, so inputs need a first axis of {rows} (or of 1, to be "
                f"shared); got shape {leaf.shape}"
            )
    return inputs


def _without_masked_gaps(inputs: PyTree, mask: Array) -> PyTree:
    """A NaN input at an absent site would reach the gradient as 0·NaN."""

    def clean(leaf: Array) -> Array:
        if leaf.shape[1 : mask.ndim] != mask.shape[1:]:
            return leaf
        xp = jnp if is_traced(leaf, mask) else np
        exists = mask.reshape(mask.shape + (1,) * (leaf.ndim - mask.ndim))
        return xp.where(exists | xp.isfinite(leaf), leaf, 0)

    return inputs if mask is None else map_floats(clean, inputs)
