"""Penalties: functions of θ to add to an objective, with proximal maps where they have kinks."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array, PyTree, as_floats, as_pytree, is_traced
from pljax.estimators.coordinates import path_name


class Term(eqx.Module):
    """strength × a norm of the entries of θ that are named in `on`."""

    strength: Array
    kind: str = eqx.field(static=True)
    on: tuple[str, ...] | None = eqx.field(static=True)
    axis: int | tuple[int, ...] | None = eqx.field(static=True, default=None)

    def _chooses(self, path: tuple[Any, ...], leaf: Any) -> bool:
        named = self.on is None or any(f".{name}." in f".{path_name(path)}." for name in self.on)
        return named and eqx.is_inexact_array(leaf)

    def _size(self, value: Array) -> Array:
        if self.kind == "l2":
            return value**2
        if self.kind == "l1" or not value.ndim:
            return jnp.abs(value)
        squares = jnp.sum(value**2, self.axis, keepdims=True)
        return jnp.where(squares > 0, jnp.sqrt(jnp.where(squares > 0, squares, 1)), 0)

    def __call__(self, theta: PyTree) -> Array:
        leaves = jax.tree.leaves_with_path(as_floats(theta))
        names = [path_name(path) for path, _ in leaves]
        for name in self.on or ():
            if not any(f".{name}." in f".{other}." for other in names):
                raise ValueError(f"the penalty is on {name!r}, but theta holds only {names}")
        chosen = [leaf for path, leaf in leaves if self._chooses(path, leaf)]
        return sum(jnp.sum(self.strength * self._size(leaf)) for leaf in chosen)

    def prox(self, theta: PyTree, step: Array) -> PyTree:
        def shrink(path: tuple[Any, ...], leaf: Any) -> Any:
            if not self._chooses(path, leaf):
                return leaf
            size, cut = self._size(leaf), step * self.strength
            kept = jnp.where(size > cut, leaf * (1 - cut / jnp.where(size > cut, size, 1)), 0)
            return kept.astype(leaf.dtype)

        return jax.tree.map_with_path(shrink, theta)


class Penalty(eqx.Module):
    """A sum of smooth functions and of norms with kinks. Penalties add with `+`."""

    functions: tuple[Callable[[PyTree], Array], ...] = ()
    norms: tuple[Term, ...] = ()

    def __call__(self, theta: PyTree) -> Array:
        return self.smooth(theta) + sum(norm(theta) for norm in self.norms)

    def smooth(self, theta: PyTree) -> Array:
        return sum(function(theta) for function in self.functions)

    def prox(self, theta: PyTree, step: Array) -> PyTree:
        """The minimiser of step·(the norms) + ½‖· − θ‖², whose zeros are exact."""
        for norm in self.norms:
            theta = norm.prox(theta, step)
        return theta

    def __add__(self, other: Any) -> "Penalty":
        other = as_penalty(other)
        # Shrinking entries first and then groups is exact; overlapping groups would not be.
        norms = sorted(self.norms + other.norms, key=lambda norm: norm.kind == "group")
        groups = [norm for norm in norms if norm.kind == "group"]
        for i, first in enumerate(groups):
            for second in groups[:i]:
                if first.on is None or second.on is None or set(first.on) & set(second.on):
                    raise ValueError("group penalties must be on different parameters")
        return Penalty(self.functions + other.functions, tuple(norms))

    __radd__ = __add__


def as_penalty(penalty: Any) -> Penalty:
    if penalty is None or isinstance(penalty, Penalty):
        return Penalty() if penalty is None else penalty
    if not callable(penalty):
        raise TypeError(f"penalty must be a function of θ, such as estimators.l1({penalty})")
    return Penalty((as_pytree(penalty),))


class Elastic(NamedTuple):
    """ridge·Σθ², plus strength × the ℓ1 norm or the sum of the groups' norms."""

    ridge: Array
    strength: Array
    grouped: bool


def as_elastic(penalty: Any, name: str, strictly: bool) -> Elastic | None:
    """A penalty on the parameter `name` in the form that the path solver takes; None for zero.

    Unless `strictly`, a term that names no parameter is on that one, and groups are the solver's.
    """
    penalty = as_penalty(penalty)
    terms: list[Any] = [*penalty.functions, *penalty.norms]
    kinds = {norm.kind for norm in penalty.norms}
    places = [(name,)] if strictly else [(name,), None]
    plain = all(type(t) is Term and t.on in places and not np.ndim(t.strength) for t in terms)
    if not plain or len(kinds) > 1 or (strictly and "group" in kinds):
        raise TypeError(
            f"the penalty must be l2, with l1 or group, each of one strength and on {name!r}"
        )
    if not any(is_traced(term) or term.strength for term in terms):
        return None
    ridge, strength = (
        sum(term.strength for term in terms if (term.kind == "l2") == smooth)
        for smooth in (True, False)
    )
    return Elastic(ridge, strength, "group" in kinds)


def _term(kind: str, strength: Any, on: Any, axis: Any = None) -> Term:
    strength = strength if is_traced(strength) else np.asarray(strength, np.float64)
    if not is_traced(strength) and not np.all((strength >= 0) & (strength < np.inf)):
        raise ValueError(f"strength must be finite and not negative; got {strength}")
    names = (on,) if isinstance(on, str) else None if on is None else tuple(on)
    return Term(strength, kind, names, axis)


def l1(strength: Any, on: Any = None) -> Penalty:
    """strength·Σ|θ|, over the parameters named in `on`, or all."""
    return Penalty(norms=(_term("l1", strength, on),))


def l2(strength: Any, on: Any = None) -> Penalty:
    """strength·Σθ², over the parameters named in `on`, or all."""
    return Penalty(functions=(_term("l2", strength, on),))


def group(strength: Any, on: Any = None, axis: int | tuple[int, ...] | None = -1) -> Penalty:
    """strength·Σ‖θ_group‖, a group being the entries along `axis`, or a whole array for None."""
    return Penalty(norms=(_term("group", strength, on, axis),))
