"""Binary and categorical variables."""

from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from pljax._text import Text
from pljax._tracing import Array, PyTree, float_dtype, jit
from pljax.models.pairwise.base import Pairwise, namespace
from pljax.models.support import Discrete

ENUMERATED = 2**16  # states up to which draws are exact


class Categorical(Pairwise):
    support: Discrete = eqx.field(static=True)

    def _set_values(self, values: Any, num_variables: Any, names: Any, labels: Any) -> None:
        values = [value.item() if isinstance(value, np.generic) else value for value in values]
        if len(set(values)) < max(len(values), 2):
            raise ValueError(f"a variable needs two or more distinct values; got {values}")
        words = values if any(isinstance(value, str) for value in values) else None
        numbers = np.arange(len(values)) if words else np.array(values, float)
        if not np.all((numbers == np.round(numbers)) & (abs(numbers) < 2**15)):
            raise ValueError(f"values must be small whole numbers, or text; got {values}")
        dtype = np.int8 if abs(numbers).max() < 64 else np.int32
        self.support = Discrete(tuple(map(int, numbers)), dtype)
        self._set_up(num_variables, names, labels)
        if words:
            self.stored_labels = Text.of(words * self.num_variables)

    def quadrature(self, order: int) -> tuple[np.ndarray, np.ndarray]:
        points = self.support.points
        return points, np.full(len(points), 1 / len(points))

    def draw(self, theta: PyTree, key: Array, draws: int) -> Any:
        is_small = len(self.support.values) ** min(self.num_variables, 64) <= ENUMERATED
        if not is_small or self.mask is not None:
            return None
        theta = self.check(theta)
        if namespace(theta) is np and not all(np.isfinite(v).all() for v in theta.values()):
            raise ValueError("theta must be finite")
        return _enumerated(self.replace(stored_names=None, stored_labels=None), theta, key, draws)


@jit
def _enumerated(model: Categorical, theta: PyTree, key: Array, draws: int) -> Array:
    base, size = len(model.support.values), model.num_variables
    numbers = jnp.arange(base**size, dtype=jnp.int32)[:, None]
    states = model.support.value(numbers // base ** np.arange(size, dtype=np.int32) % base)
    logits = jax.vmap(model.log_density, (None, 0))(jax.lax.stop_gradient(theta), states)
    return jax.random.choice(key, states, (draws,), p=jax.nn.softmax(logits))


class PairwiseIsing(Categorical):
    """p(x) ∝ exp(Σᵢ thresholdsᵢ·xᵢ + Σ_{i<j} weightsᵢⱼ·xᵢxⱼ), with symmetric weights.

    Args:
        values: the two values of a variable, such as (0, 1) or (-1, 1); or the two labels that
            stand for 0 and 1.
        names: of the variables. A fit to a data frame takes its names and labels from there.

    >>> model = PairwiseIsing(2)
    >>> theta = {"weights": np.array([[0, 4.0], [4.0, 0]]), "thresholds": np.zeros(2)}
    >>> model.convert(theta, (-1, 1))["weights"][0]
    array([0., 1.])
    """

    keys: ClassVar[tuple[str, str]] = ("thresholds", "weights")

    def __init__(
        self, num_variables: int, values: Any = (0, 1), *, names: Any = None, labels: Any = None
    ) -> None:
        if np.shape(values) != (2,):
            raise ValueError(f"values must be a pair, such as (0, 1) or (-1, 1); got {values!r}")
        self._set_values(values, num_variables, names, labels)

    def arguments(self) -> dict[str, Any]:
        text = {"names": self.stored_names, "labels": self.stored_labels}
        return {"num_variables": self.num_variables, "values": self.support.values} | text

    @property
    def width(self) -> int:
        return 1

    @property
    def baseline(self) -> Array:
        return np.array(self.support.values[:1], float)  # as in IsingFit, whatever the coding

    def expand(self, x: Array) -> Array:
        return x[..., None]

    def from_blocks(self, nodes: Array, edges: Array) -> dict[str, Array]:
        return {"weights": edges[..., 0, 0], "thresholds": nodes[:, 0]}

    def convert(self, theta: PyTree, values: tuple[float, float]) -> dict[str, Array]:
        """θ of the same distribution, in the coding with those `values`."""
        self.check(theta)
        (low, high), xp = self.support.values, namespace(theta)
        scale = (high - low) / (values[1] - values[0])
        nodes, edges = self.blocks({name: xp.asarray(value) for name, value in theta.items()})
        nodes = nodes + (low - scale * values[0]) * edges.sum((1, 3))
        return self.from_blocks(scale * nodes, scale**2 * edges)


class PairwisePotts(Categorical):
    """p(x) ∝ exp(Σᵢ nodes[i, xᵢ] + Σ_{i<j} edges[i, j, xᵢ, xⱼ]), where states count from 0.

    Fits are in the zero-sum gauge: a node's entries, and a block's rows and columns, add to zero.

    Args:
        states: their number q, for values 0, …, q − 1 or any labels; or the values or labels
            themselves, such as `range(1, 6)` or "ACGT".
        names: of the variables. A fit to a data frame takes its names and labels from there.
    """

    def __init__(
        self, num_variables: int, states: Any, *, names: Any = None, labels: Any = None
    ) -> None:
        values = range(states) if isinstance(states, int | np.integer) else states
        self._set_values(values, num_variables, names, labels)

    def arguments(self) -> dict[str, Any]:
        text = {"names": self.stored_names, "labels": self.stored_labels}
        return {"num_variables": self.num_variables, "states": self.support.values} | text

    @property
    def width(self) -> int:
        return len(self.support.values)

    @property
    def feature_names(self) -> list[Any]:
        labels = self.labels
        is_shared = labels is not None and all(labels[0]) and (labels == labels[0]).all()
        return list(labels[0] if is_shared and labels is not None else self.support.values)

    @property
    def contrasts(self) -> np.ndarray:
        return np.linalg.qr(np.ones((self.width, 1)), "complete")[0][:, 1:]

    def expand(self, x: Array) -> Array:
        return (x[..., None] == self.support.points).astype(float_dtype())

    def from_blocks(self, nodes: Array, edges: Array) -> dict[str, Array]:
        """In the zero-sum gauge, with the same conditionals."""
        rows = edges.mean(3, keepdims=True)
        nodes, edges = nodes + rows.sum((1, 3)), edges - rows
        return {
            "nodes": nodes - nodes.mean(1, keepdims=True),
            "edges": edges - edges.mean(2, keepdims=True),
        }

    def features(self, x: Array, seen: Array) -> dict[str, Array]:
        shares = jnp.mean(self.expand(x).T, 1, where=seen)
        return {f"{size} cells of a row agree": jnp.sum(shares**size) for size in (2, 3, 4)}

    def scores(self, theta: PyTree, corrected: bool = False) -> np.ndarray:
        """(p, p): the Frobenius norm of each block in the zero-sum gauge.

        If `corrected`, less the average product (Dunn, Wahl and Gloor 2008), which ranks contacts.
        """
        scores = super().scores(self.from_blocks(*self.blocks(theta)))
        if not corrected or not scores.any():
            return scores
        means = scores.sum(1) / (self.num_variables - 1)
        return (scores - np.outer(means, means) / means.mean()) * (1 - np.eye(len(means)))
