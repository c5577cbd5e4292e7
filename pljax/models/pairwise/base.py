"""log p(x) = Σᵢ aᵢ·φ(xᵢ) + Σ_{i<j} φ(xᵢ)' Bᵢⱼ φ(xⱼ), for k features φ of a value."""

import abc
from typing import TYPE_CHECKING, Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from pljax._text import Text
from pljax._tracing import Array, PyTree, as_floats, is_traced
from pljax.models.base import Model
from pljax.models.network import Network
from pljax.models.pairwise import frames

if TYPE_CHECKING:
    import pandas

MAX_FEATURES = 8192  # over all variables; a fit holds some dozens of arrays of this size squared


def namespace(*arrays: Any) -> Any:
    """NumPy for work on the host, which compiles nothing and keeps 64 bits."""
    return jnp if is_traced(arrays) else np


def transposed(edges: Array) -> Array:
    """Each block (i, j) as variable j sees it."""
    return edges.transpose(1, 0, 3, 2)


class Pairwise(Model):
    """A subclass supplies `support`, `width`, `expand` and `quadrature`.

    The density uses the mean of an edge's two blocks, and ignores those on the diagonal.
    """

    num_variables: int = eqx.field(static=True)
    stored_names: Text | None = eqx.field(repr=False)
    stored_labels: Text | None = eqx.field(repr=False)

    plots: ClassVar[tuple[str, ...]] = ("network",)
    is_pairwise: ClassVar[bool] = True
    keys: ClassVar[tuple[str, str]] = ("nodes", "edges")

    def _set_up(self, num_variables: Any, names: Any, labels: Text | None = None) -> None:
        if not isinstance(num_variables, int | np.integer) or num_variables < 2:
            raise ValueError(
                "num_variables must be a whole number, at least 2, such as x.shape[1]; got "
                f"{num_variables!r:.60}"
            )
        if num_variables * self.width > MAX_FEATURES:
            raise ValueError(
                f"{num_variables:,} variables with {self.width} features each are more than the "
                f"{MAX_FEATURES:,} features that are supported"
            )
        self.num_variables, self.stored_labels = int(num_variables), labels
        self.stored_names = frames.stored_names(names, self.num_variables)
        self.mask = self.inputs = None

    @property
    @abc.abstractmethod
    def width(self) -> int:
        """k."""

    @abc.abstractmethod
    def expand(self, x: Array) -> Array:
        """φ, along a new last axis."""

    @abc.abstractmethod
    def quadrature(self, order: int) -> tuple[np.ndarray, np.ndarray]:
        """Values and weights that give means under the uniform law; exact for discrete values."""

    @property
    def centre(self) -> Array:
        """The features of a neutral value."""
        points, weights = self.quadrature(0)
        return weights @ self.expand(points)

    @property
    def baseline(self) -> Array:
        """The features at which a sparse fit keeps each node's own intercept; None for the mean."""
        return None

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.num_variables,)

    @property
    def is_linear(self) -> bool:
        return True

    @property
    def names(self) -> np.ndarray:
        """Of the variables; their numbers, unless the model was given names or fitted to them."""
        stored = self.stored_names
        return np.arange(self.num_variables) if stored is None else stored.array()

    @property
    def labels(self) -> np.ndarray | None:
        """(variables, values): the text that each value stands for, or None."""
        stored = self.stored_labels
        return None if stored is None else stored.array().reshape(self.num_variables, -1)

    def adapted(self, x: Any) -> Self:
        return frames.adapted(self, x)

    def encode(self, x: Any) -> tuple[Any, Array]:
        return frames.encode(self.adapted(x), x)

    def decode(self, x: Array) -> "pandas.DataFrame":
        """Rows of values, such as draws, as a data frame with the model's names and labels."""
        return frames.decode(self, x)

    def blocks(self, theta: PyTree) -> tuple[Array, Array]:
        """a as (p, k) and B as (p, p, k, k)."""
        p, k = self.num_variables, self.width
        nodes, edges = theta[self.keys[0]].reshape(p, k), theta[self.keys[1]].reshape(p, p, k, k)
        apart = ~np.eye(p, dtype=bool)[..., None, None]
        return nodes, (edges + transposed(edges)) / 2 * apart

    def from_blocks(self, nodes: Array, edges: Array) -> dict[str, Array]:
        return {"nodes": nodes, "edges": edges}

    def start(self) -> dict[str, Array]:
        p, k = self.num_variables, self.width
        theta = self.from_blocks(np.zeros((p, k)), np.zeros((p, p, k, k)))
        return {name: as_floats(value) for name, value in theta.items()}

    def check(self, theta: PyTree) -> dict[str, Array]:
        start = self.start()
        if not isinstance(theta, dict) or set(theta) != set(start):
            got = list(theta) if isinstance(theta, dict) else f"a {type(theta).__name__}"
            raise ValueError(f"theta must be a dict with the keys {list(start)}; got {got}")
        theta = {name: as_floats(namespace(theta[name]).asarray(theta[name])) for name in start}
        for name, value in theta.items():
            if value.shape != (shape := start[name].shape):
                raise ValueError(f"theta[{name!r}] has shape {value.shape}; it must be {shape}")
        if not is_traced(edges := theta[self.keys[1]]):
            sizes = abs(edges).reshape(*self.shape * 2, -1).max(2)
            least, most = sorted([np.triu(sizes, 1).max(), np.tril(sizes, -1).max()])
            if least == 0 and most > 0.01:  # a smaller one is a step of finite differences
                raise ValueError(
                    f"theta[{self.keys[1]!r}] fills one triangle; give each edge at [i, j] and, "
                    "transposed, at [j, i]"
                )
        return theta

    @property
    def contrasts(self) -> np.ndarray:
        """Orthonormal columns that span the combinations of features which the density feels."""
        return np.eye(self.width)

    def to_free(self, theta: PyTree) -> PyTree:
        """Each edge once, times √2 so that lengths, and hence proximal steps, are as in θ."""
        nodes, edges = self.blocks(theta)
        basis = self.contrasts.astype(nodes.dtype)
        nodes = nodes + edges.sum(1) @ (1 - basis @ basis.sum(0)) / self.width
        upper = edges[np.triu_indices(self.num_variables, 1)]
        return {"nodes": nodes @ basis, "edges": basis.T @ upper @ basis * 2**0.5}

    def from_free(self, free: PyTree) -> PyTree:
        p, basis = self.num_variables, self.contrasts.astype(free["nodes"].dtype)
        pair = np.zeros((p, p), np.int32)
        pair[np.triu_indices(p, 1)] = np.arange(p * (p - 1) // 2)
        edges = (basis @ free["edges"] @ basis.T / 2**0.5)[pair]
        edges = edges * ~np.tri(p, dtype=bool)[..., None, None]
        return self.from_blocks(free["nodes"] @ basis.T, edges + transposed(edges))

    def present_features(self, x: Array, dtype: Any) -> Array:
        features = jnp.asarray(self.expand(x), dtype)
        return features if self.mask is None else jnp.where(self.mask[..., None], features, 0)

    def _terms(self, theta: PyTree, x: Array) -> tuple[Array, Array, Array]:
        """φ(xᵢ), aᵢ and Σⱼ Bᵢⱼ φ(xⱼ)."""
        nodes, edges = self.blocks(theta)
        features = self.present_features(x, nodes.dtype)
        return features, nodes, jnp.einsum("ijab,jb->ia", edges, features, precision="highest")

    def log_density(self, theta: PyTree, x: Array) -> Array:
        if jnp.shape(x) != self.shape:
            raise ValueError(
                f"log_density takes one observation of shape {self.shape}, not {jnp.shape(x)}; "
                "use jax.vmap for a stack"
            )
        features, nodes, pulls = self._terms(self.check(theta), jnp.asarray(x))
        return jnp.sum(features * (nodes + pulls / 2))

    def conditional(self, theta: PyTree, x: Array, value: Array) -> Array:
        _, nodes, pulls = self._terms(theta, x)
        new = self.present_features(jnp.broadcast_to(value, self.shape), nodes.dtype)
        return jnp.sum(new * (nodes + pulls), -1)

    def features(self, x: Array, seen: Array) -> dict[str, Array]:
        """Powers of a row's mean, as of a test's sum score. Pairs fix only the first two."""
        values = self.quadrature(2)[0]
        mean = jnp.mean(x - values.mean(), where=seen)
        return {f"(centred row mean)^{power}": mean**power for power in range(1, 5)}

    def scores(self, theta: PyTree) -> np.ndarray:
        """(p, p): the Frobenius norm of each edge's block."""
        edges = self.blocks(jax.tree.map(np.asarray, theta))[1]
        return np.sqrt((edges**2).sum((2, 3)))

    def to_network(self, theta: PyTree) -> Network:
        """The weight of an edge is its parameter or, if it has several, its score."""
        weights = self.scores(theta)
        if self.width == 1:
            weights = np.asarray(self.blocks(theta)[1])[..., 0, 0]
        pairs = np.argwhere(np.triu(weights, 1))
        columns = {"weight": weights[tuple(pairs.T)]}
        return Network(pairs, names=self.names, edge_attributes=columns)

    def axis_labels(self) -> dict[str, tuple[Any, ...]]:
        names, within = self.names.tolist(), self.feature_names
        nodes, edges = (
            ((names,), (names, names))
            if within is None
            else ((names, within), (names, names, within, within))
        )
        return {self.keys[0]: nodes, self.keys[1]: edges}

    @property
    def feature_names(self) -> list[Any] | None:
        """None if θ has no axis for them."""
        return None

    def listed(self, theta: PyTree) -> PyTree:
        """Each edge once, unless its two directions differ. Absent edges are left out."""
        edges = np.asarray(theta[self.keys[1]])
        blocks = edges.reshape(*self.shape * 2, self.width, self.width)
        joined = blocks.any((2, 3), keepdims=True)
        if np.allclose(blocks, transposed(blocks), 1e-6, 1e-12):
            joined &= ~np.tri(self.num_variables, dtype=bool)[..., None, None]
        return {
            self.keys[0]: np.ones(np.shape(theta[self.keys[0]])),
            self.keys[1]: (joined * np.ones(blocks.shape)).reshape(edges.shape),
        }

    def describe(self) -> str:
        return f"{type(self).__name__} of {self.num_variables:,} variables in {self.support}"
