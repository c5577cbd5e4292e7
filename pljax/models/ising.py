"""The Ising model: its symmetry, and its form on a lattice."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array, PyTree
from pljax.models.field import CountingField
from pljax.models.lattice import Lattice
from pljax.models.support import Discrete

# These three only choose between valid kernels; no estimate depends on them.
CRITICAL_COUPLING = 0.4407
CRITICAL_WINDOW = 0.01  # correlations here reach beyond about 25 sites
WALL_COST = 30.0  # in nats; a domain wall that costs more never appears


class Ising(CountingField):
    """Spins of ±1. Flipping them all changes the sign of every statistic but the coupling's."""

    support = Discrete((-1, 1), np.int8)

    def phase(self, statistics: np.ndarray) -> np.ndarray | None:
        return (statistics[..., -1] > 0).astype(int) if self.ends_in_field(statistics) else None

    def phase_swaps(self, phase: int) -> np.ndarray:
        signs = np.where(self.are_site_statistics(), -1.0, 1.0)
        return np.array([np.diag(signs ** (other != phase)) for other in (0, 1)])


class IsingLattice(Ising):
    """p(x) ∝ exp(coupling·Σ xᵢxⱼ + field·Σ xᵢ), with xᵢ = ±1 and the first sum over neighbours.

    Args:
        shape: the sides, in any number of dimensions.
        field: whether θ has a "field" as well as a "coupling".
        periodic: whether opposite borders touch. A side of length two then has double bonds.

    The coupling is one number, one for each axis, or an array (axes, *shape) whose entry [k, i]
    joins site i to the next one along axis k. The field is one number or one for each site.
    """

    structure: Lattice
    field: bool = eqx.field(static=True)

    def __init__(self, shape: Any, field: bool = False, periodic: bool = False) -> None:
        self.structure = Lattice(shape, periodic=periodic)
        self.field = bool(field)
        self.mask = self.inputs = None

    def arguments(self) -> dict[str, Any]:
        return {"shape": self.shape, "field": self.field, "periodic": self.structure.periodic}

    def shapes(self) -> dict[str, list[tuple[int, ...]]]:
        axes = len(self.shape)
        coupling = {"coupling": [(), (axes,), (axes, *self.shape)]}
        return coupling | ({"field": [(), self.shape]} if self.field else {})

    def site(self, theta: PyTree, a: Array) -> Array:
        return theta["field"] * a if self.field else jnp.zeros((), theta["coupling"].dtype)

    def pair(self, theta: PyTree, a: Array, b: Array, k: int, end: int = 0) -> Array:
        coupling = theta["coupling"]
        return self.graph.lay_out(coupling[k] if coupling.ndim else coupling, k, end) * (a * b)

    def conditional(self, theta: PyTree, x: Array, value: Array) -> Array:
        if theta["coupling"].ndim:
            return super().conditional(theta, x, value)
        spins = x if self.mask is None else jnp.where(self.mask, x, 0)
        around = sum(self.structure.around(spins, *side) for side in self.graph.sides)
        logits = theta["coupling"] * (value * around) + self.site(theta, value)
        return logits if self.mask is None else jnp.where(self.mask, logits, 0)

    def is_homogeneous(self, theta: PyTree) -> bool:
        return theta["coupling"].ndim <= 1 and jnp.ndim(theta.get("field", 0.0)) == 0

    def as_graph(self, theta: PyTree) -> Any:
        from pljax.models.graphs import IsingGraph

        edges = self.is_homogeneous(theta) and self.structure.as_graph(theta["coupling"].ndim == 1)
        return IsingGraph(**edges, field=self.field) if edges else None

    def has_scalar_parameters(self, theta: PyTree) -> bool:
        return all(value.ndim == 0 for value in theta.values())

    def ordered_start(self, theta: PyTree, uniform: Array) -> Array:
        """The ground state: order melts fast where it should, whereas domains take ages to heal."""
        if not self.has_scalar_parameters(theta):
            return None
        coupling, field = theta["coupling"], theta.get("field", 0.0)
        staggered = -2 * len(self.shape) * coupling > jnp.abs(field)
        pull = jnp.where(staggered, 0.0, field * self.num_sites)
        sign = jnp.where(2 * uniform - 1 < jnp.tanh(pull), 1, -1)
        odd = sum(jnp.indices(self.shape, sparse=True)) % 2 == 1
        return jnp.where(staggered & odd, -sign, sign).astype(jnp.int8)

    def mixes_locally(self, theta: PyTree) -> Array:
        if not self.has_scalar_parameters(theta) or len(self.shape) != 2:
            return False
        coupling, field = theta["coupling"], theta.get("field", 0.0)
        beyond = abs(coupling) - CRITICAL_COUPLING
        disordered = beyond < -CRITICAL_WINDOW
        if self.mask is not None:  # a mask can leave islands and narrow necks
            return disordered
        # A wall costs about 4·beyond for each unit of its length.
        ordered = (beyond > CRITICAL_WINDOW) & (4 * beyond * min(self.shape) > WALL_COST)
        frustrated = self.structure.periodic and any(side % 2 for side in self.shape)
        attracts = coupling > 0
        plain = attracts | ((field == 0) & (not frustrated))
        pinned = attracts & (abs(field) > 0.01) & (abs(field) * self.num_sites > WALL_COST)
        return disordered | (ordered & plain) | pinned
