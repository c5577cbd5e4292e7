"""The Potts model: its symmetry, and its forms on a lattice, up to a full table of potentials."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array, PyTree
from pljax.models.field import CountingField
from pljax.models.lattice import Lattice
from pljax.models.support import UNROLLED, Discrete

FAMILIES = ("shared", "offset", "absolute_difference", "difference", "symmetric", "free")
MAX_STATES = 127


def labels_up_to(states: Any) -> Discrete:
    if not isinstance(states, int | np.integer) or not 2 <= states <= MAX_STATES:
        raise ValueError(f"states must be a whole number from 2 to {MAX_STATES}; got {states}")
    return Discrete(tuple(range(states)), np.int8)


class Potts(CountingField):
    """Labels 0, …, states − 1, which index the last axis of every parameter but the coupling."""

    support: Discrete

    @property
    def states(self) -> int:
        return len(self.support.values)

    def to_free(self, theta: PyTree) -> PyTree:
        return theta | {k: v[..., 1:] - v[..., :1] for k, v in theta.items() if k != "coupling"}

    def from_free(self, free: PyTree) -> PyTree:
        def padded(value: Array) -> Array:
            xp = value.__array_namespace__()
            return xp.concatenate([xp.zeros_like(value[..., :1]), value], axis=-1)

        return free | {name: padded(value) for name, value in free.items() if name != "coupling"}

    def phase(self, statistics: np.ndarray) -> np.ndarray | None:
        return (
            statistics[..., -self.states :].argmax(-1) if self.ends_in_field(statistics) else None
        )

    def phase_swaps(self, phase: int) -> np.ndarray:
        of_sites = self.are_site_statistics()
        by_label = np.flatnonzero(of_sites).reshape(-1, self.states)
        swaps = np.tile(np.eye(len(of_sites)), (self.states, 1, 1))
        for other, swap in enumerate(swaps):
            swap[by_label[:, [phase, other]]] = swap[by_label[:, [other, phase]]]
        return swaps


class PottsLattice(Potts):
    """p(x) ∝ exp(Σₖ couplingₖ·#{i: xᵢ = xᵢ₊ₖ} + Σᵢ field[xᵢ]), with labels 0, …, states − 1.

    Args:
        shape: the sides, in any number of dimensions.
        states: the number of labels.
        offsets: the steps k from a site to those it interacts with; by default one along each
            axis. Opposite steps are implied.
        family: "offset" has one coupling for each offset and "shared" one for all.
            "absolute_difference", "difference", "symmetric" and "free" have, for each offset,
            a cost for each class of label pairs; see `potentials`.
        field: whether θ has a "field", one entry a label. Fits hold that of label 0 at zero.
        periodic: whether opposite borders touch.

    In the first two families the coupling may also be an array (offsets, *shape), and in any
    the field may be (*shape, states).
    """

    structure: Lattice
    family: str = eqx.field(static=True)
    field: bool = eqx.field(static=True)

    def __init__(
        self,
        shape: Any,
        states: int,
        offsets: Any = None,
        *,
        family: str = "offset",
        field: bool = False,
        periodic: bool = False,
    ) -> None:
        if family not in FAMILIES:
            raise ValueError(f"family must be one of {FAMILIES}; got {family!r}")
        self.structure = Lattice(shape, offsets, periodic)
        self.support = labels_up_to(states)
        self.family = family
        self.field = bool(field)
        self.mask = self.inputs = None

    @property
    def _counts_agreements(self) -> bool:
        return self.family in ("shared", "offset")

    def arguments(self) -> dict[str, Any]:
        return {
            "shape": self.shape,
            "states": self.states,
            "offsets": self.structure.offsets,
            "family": self.family,
            "field": self.field,
            "periodic": self.structure.periodic,
        }

    def _classes(self) -> np.ndarray:
        """Which cost each pair of labels pays, counted from one; class zero is free of charge."""
        q = self.states
        a, b = np.indices((q, q))
        if self.family == "absolute_difference":
            return abs(b - a)
        if self.family == "difference":
            return np.where(b == a, 0, b - a + q - (b > a))
        if self.family == "symmetric":
            low, high = np.minimum(a, b), np.maximum(a, b)
            return low * q - low * (low + 1) // 2 + high
        return a + q * b

    def shapes(self) -> dict[str, list[tuple[int, ...]]]:
        kinds = len(self.structure.offsets)
        if self._counts_agreements:
            usual = () if self.family == "shared" else (kinds,)
            coupling = [usual, (), (kinds, *self.shape)]
        else:
            coupling = [(kinds, int(self._classes().max()))]
        field = [(self.states,), (*self.shape, self.states)]
        return {"coupling": coupling} | ({"field": field} if self.field else {})

    def potentials(self, theta: PyTree) -> Array:
        """The table [k, a, b] of the log density of label a with label b at offset k from it."""
        theta, labels = self.check(theta), np.arange(self.states)
        kinds = self.structure.kinds
        return jnp.stack([self.pair(theta, labels[:, None], labels, k) for k in kinds])

    def site(self, theta: PyTree, a: Array) -> Array:
        if not self.field:
            return jnp.zeros((), theta["coupling"].dtype)
        return look_up(theta["field"], a)

    def pair(self, theta: PyTree, a: Array, b: Array, k: int, end: int = 0) -> Array:
        coupling = theta["coupling"][k] if theta["coupling"].ndim else theta["coupling"]
        if self._counts_agreements:
            return jnp.where(a == b, self.graph.lay_out(coupling, k, end), 0)
        table = jnp.pad(-coupling, (1, 0))[self._classes().ravel()]
        return look_up(table, jnp.int32(a) * self.states + b)

    def is_homogeneous(self, theta: PyTree) -> bool:
        uniform_bonds = theta["coupling"].ndim <= 1 or not self._counts_agreements
        return uniform_bonds and jnp.ndim(theta.get("field", 0.0)) <= 1

    def as_graph(self, theta: PyTree) -> Any:
        from pljax.models.graphs import PottsGraph

        applies = self._counts_agreements and self.is_homogeneous(theta)
        edges = applies and self.structure.as_graph(theta["coupling"].ndim == 1)
        return PottsGraph(**edges, states=self.states, field=self.field) if edges else None

    def mixes_locally(self, theta: PyTree) -> Array:
        """Well on the disordered side of the square lattice's transition, Π(e^coupling − 1) = q."""
        is_square = sorted(self.structure.offsets) == [(0, 1), (1, 0)]
        if not (is_square and self._counts_agreements and self.is_homogeneous(theta)):
            return False
        coupling = theta["coupling"] * np.ones(2, np.float32)
        xp = coupling.__array_namespace__()
        odds = xp.expm1(xp.abs(coupling))
        # A field can leave just two labels in play.
        states = 2 if self.field or self.mask is not None else min(self.states, 4)
        return (odds.prod() < 0.75 * states) & (odds.max() < 4)

    def phase(self, statistics: np.ndarray) -> np.ndarray | None:
        return super().phase(statistics) if self._counts_agreements else None


def look_up(table: Array, index: Array) -> Array:
    """table[..., index], site by site."""
    size = table.shape[-1]
    if size <= UNROLLED + 1:  # selects vectorise, and gathers do not
        return sum(jnp.where(index == i, table[..., i], 0) for i in range(size))
    index = jnp.asarray(index, jnp.int32)
    if table.ndim == 1:
        return jnp.asarray(table)[index]
    index = jnp.broadcast_to(index, table.shape[:-1])
    return jnp.take_along_axis(table, index[..., None], -1)[..., 0]
