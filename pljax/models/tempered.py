"""A model's density raised to a power: the path from uniform noise to the model."""

from typing import Self

import jax

from pljax._tracing import Array, PyTree
from pljax.models.base import Model
from pljax.models.edges import Edges
from pljax.models.field import MarkovField
from pljax.models.lattice import Lattice
from pljax.models.support import Support


def temper(model: Model, theta: PyTree, power: Array) -> tuple[Model, PyTree]:
    """A model, the same for all powers, and its θ."""
    if model.is_linear:
        return model, jax.tree.map(lambda value: value * power, theta)
    kind = _Tempered if model.graph is None else _TemperedField
    return kind(model, mask=model.mask, inputs=model.inputs), (theta, power)


class _Wrapper(Model):
    model: Model

    @property
    def support(self) -> Support:
        return self.model.support

    @property
    def inner(self) -> PyTree:
        return self.model.given(mask=self.mask, inputs=self.inputs)

    def start(self) -> PyTree:
        return self.model.start(), 1.0


class _Tempered(_Wrapper):
    @property
    def shape(self) -> tuple[int, ...]:
        return self.model.shape

    def log_density(self, theta: PyTree, x: Array) -> Array:
        return theta[1] * self.inner.log_density(theta[0], x)


class _TemperedField(_Wrapper, MarkovField):
    @property
    def structure(self) -> Lattice | Edges:
        return self.model.graph

    def on(self, structure: Edges) -> Self:
        return self.replace(model=self.inner.on(structure))

    def resolve(self, theta: PyTree) -> tuple[Model, PyTree]:
        inner = self.inner
        model, resolved = inner.resolve(theta[0])
        return (self, theta) if model is inner else temper(model, resolved, theta[1])

    def site(self, theta: PyTree, a: Array) -> Array:
        return theta[1] * self.inner.site(theta[0], a)

    def pair(self, theta: PyTree, a: Array, b: Array, k: int, end: int = 0) -> Array:
        return theta[1] * self.inner.pair(theta[0], a, b, k, end)
