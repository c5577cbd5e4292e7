"""θ as a vector without constraints, which is what solvers and covariances work on."""

import itertools
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array, PyTree, is_traced
from pljax.models import Model

MAX_DENSE = 256  # parameters up to which Hessians and covariances are formed


class Layout(eqx.Module):
    """Where each float array of a pytree lies in one vector. Keeps NumPy arrays on the host."""

    treedef: Any = eqx.field(static=True)
    shapes: tuple[tuple[int, ...], ...] = eqx.field(static=True)
    keys: tuple[Any, ...] | None = eqx.field(static=True)
    rest: PyTree

    def __init__(self, tree: PyTree) -> None:
        self.keys = tuple(tree) if type(tree) is dict else None
        arrays, self.rest = eqx.partition(tree, eqx.is_inexact_array)
        leaves, self.treedef = jax.tree.flatten(arrays)
        self.shapes = tuple(leaf.shape for leaf in leaves)

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes))

    def ravel(self, tree: PyTree) -> Array:
        leaves = jax.tree.leaves(eqx.filter(tree, eqx.is_inexact_array))
        return (jnp if is_traced(leaves) else np).concatenate([leaf.ravel() for leaf in leaves])

    def split(self, vector: Array) -> list[Array]:
        stops = np.cumsum([math.prod(shape) for shape in self.shapes]).tolist()
        pieces = zip([0, *stops], stops, self.shapes, strict=False)
        return [vector[start:stop].reshape(shape) for start, stop, shape in pieces]

    def unravel(self, vector: Array) -> PyTree:
        tree = eqx.combine(jax.tree.unflatten(self.treedef, self.split(vector)), self.rest)
        return tree if self.keys is None else {key: tree[key] for key in self.keys}

    def names(self, axis_labels: dict[str, tuple[Any, ...]] | None = None) -> list[str]:
        """Such as `coupling` or `field[2]`, in the vector's order."""
        names = []
        for path, leaf in jax.tree.leaves_with_path(self.unravel(np.zeros(self.size))):
            if eqx.is_inexact_array(leaf):
                stem = path_name(path)
                axes = (axis_labels or {}).get(stem, ())
                axes = axes if tuple(map(len, axes)) == leaf.shape else map(range, leaf.shape)
                indices = (", ".join(map(str, index)) for index in itertools.product(*axes))
                names += [f"{stem}[{index}]" if leaf.ndim else stem for index in indices]
        return names


def path_name(path: tuple[Any, ...]) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".") or "theta"


class Coordinates(eqx.Module):
    model: Model
    full: Layout
    free: Layout

    def __init__(self, model: Model, theta: PyTree) -> None:
        self.model, self.full, self.free = model, Layout(theta), Layout(model.to_free(theta))

    @property
    def size(self) -> int:
        return self.free.size

    @property
    def are_weights(self) -> bool:
        """Whether θ is a network's, or so large that it is treated like one."""
        nodes = jax.tree.leaves(self.full.rest, is_leaf=_is_layer)
        return self.size > MAX_DENSE or any(map(_is_layer, nodes))

    @property
    def is_plain(self) -> bool:
        """Whether the vector is just θ, raveled."""
        unconstrained = type(self.model).from_free is Model.from_free
        return unconstrained or (self.model.is_linear and self.size == self.full.size)

    def vector(self, theta: PyTree) -> Array:
        return self.free.ravel(self.model.to_free(theta))

    def theta(self, vector: Array) -> PyTree:
        return self.model.from_free(self.free.unravel(vector))

    def jacobian(self, vector: Array) -> Array:
        """∂ raveled θ / ∂ vector."""
        if self.is_plain:
            return np.eye(self.size)
        return jax.jacfwd(lambda vector: self.full.ravel(self.theta(vector)))(vector)

    def pull_back(self, vector: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        """Gradients in raveled θ, along the last axis, as gradients in the vector."""
        if self.is_plain:
            return gradients
        return gradients @ np.asarray(self.jacobian(vector), float)

    def entry(self, vector: Array, direction: Array) -> Array:
        """The entry of raveled θ that moves most along `direction`."""
        return abs(self.jacobian(vector) @ direction).argmax()


def _is_layer(node: Any) -> bool:
    return type(node).__module__.startswith("equinox.nn")
