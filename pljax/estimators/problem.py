"""What the solvers minimise."""

import abc
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array, PyTree
from pljax.estimators.coordinates import Coordinates
from pljax.estimators.penalties import Penalty
from pljax.estimators.status import Status
from pljax.models.base import WORKING_SET

RUNNING = -1  # the status of a solver that has not ended
POWER_STEPS = 12


class Loss(eqx.Module):
    """An objective with its model and data bound."""

    @abc.abstractmethod
    def __call__(self, theta: PyTree, rows: Array = None) -> Array:
        """The objective; with `rows`, an unbiased estimate from those alone."""

    @property
    @abc.abstractmethod
    def cost(self) -> int:
        """About how many numbers an evaluation holds in memory."""

    def compacted(self) -> "Loss":
        """The same loss in a form that is cheaper to evaluate, worked out on the host."""
        return self


class Solution(NamedTuple):
    vector: Array
    status: Array
    suspect: Array  # the direction that the status is about


def first_that_holds(verdicts: dict[Status, Array]) -> Array:
    status = np.int32(RUNNING)
    for verdict, holds in reversed(verdicts.items()):
        status = jnp.where(holds, np.int32(verdict), status)
    return status


class Problem(eqx.Module):
    loss: Loss
    penalty: Penalty
    coordinates: Coordinates

    def smooth(self, vector: Array, rows: Array = None) -> Array:
        theta = self.coordinates.theta(vector)
        with jax.default_matmul_precision("highest"):
            return (self.loss(theta, rows) + self.penalty.smooth(theta)).astype(vector.dtype)

    def kinked(self, vector: Array) -> Array:
        theta = self.coordinates.theta(vector)
        return sum(norm(theta) for norm in self.penalty.norms)

    def descend(self, vector: Array, gradient: Array, step: Array) -> Array:
        """A proximal gradient step."""
        moved = vector - step * gradient
        if not self.penalty.norms:
            return moved
        return self.coordinates.vector(self.penalty.prox(self.coordinates.theta(moved), step))

    def slope(self, vector: Array, gradient: Array, step: Array) -> Array:
        """What stands for the gradient where there are kinks: zero just at a stationary point."""
        if not self.penalty.norms:
            return gradient
        return (vector - self.descend(vector, gradient, step)) / step

    def derivatives(self, vector: Array) -> tuple[Array, Array, Array]:
        """Value, gradient and Hessian."""
        (value, gradient), along = jax.linearize(jax.value_and_grad(self.smooth), vector)
        basis = jnp.eye(len(vector), dtype=vector.dtype)
        if len(vector) * self.loss.cost <= WORKING_SET:
            hessian = jax.vmap(along)(basis)[1]
        else:
            hessian = jax.lax.map(along, basis)[1]
        return value, gradient, (hessian + hessian.T) / 2

    def safe_step(self, vector: Array) -> Array:
        """About one over the largest curvature."""
        _, along = jax.linearize(jax.grad(self.smooth), vector)

        def power(_: Array, direction: Array) -> Array:
            return along(direction / jnp.maximum(jnp.linalg.norm(direction), 1e-30))

        start = jnp.cos(jnp.arange(len(vector), dtype=vector.dtype))
        curvature = jnp.linalg.norm(jax.lax.fori_loop(0, POWER_STEPS, power, start))
        return jax.lax.stop_gradient(1 / jnp.maximum(curvature, 1e-3))
