"""The three forms that a term can take. A term gives only its summand; all else follows."""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import numpy as np

from pljax._tracing import Array

# The ties that make v a shared partner of the pair (a, b).
PARTNER_TYPES = {
    "OTP": ("av", "vb"),
    "ITP": ("bv", "va"),
    "OSP": ("av", "bv"),
    "ISP": ("va", "vb"),
    "RTP": ("av", "va", "bv", "vb"),
}
ENDS = ("both", "source", "target")
MAX_TABLE = 2**26

Summand = Callable[[np.ndarray], Any]


class Dyadic(eqx.Module):
    """Σ over ties i → j of `function(values[i], values[j], table)`.

    The function gets its values with a last axis of one, and returns one of `names` along that
    axis. It is called with NumPy and with JAX arrays. An undirected tie has i < j. If `mutual`,
    the sum is over the pairs that have both ties, and the function must be symmetric.
    """

    names: tuple[str, ...] = eqx.field(static=True, converter=tuple)
    function: Callable[[Array, Array, Array], Array] = eqx.field(static=True)
    values: Array = None  # by default, the nodes' own numbers
    table: Array = None
    mutual: bool = eqx.field(static=True, default=False)

    def __call__(self, i: Array, j: Array) -> Array:
        a, b = (i, j) if self.values is None else (self.values[i], self.values[j])
        return self.function(a[..., None], b[..., None], self.table) * np.ones(len(self.names))


class Degrees(eqx.Module):
    """Σ over nodes of `function(degree)`, which maps a column of degrees to a column a name.

    `ends` is "source" for out-degrees or the first mode, "target" for in-degrees or the second.
    """

    names: tuple[str, ...] = eqx.field(static=True)
    table: Array
    ends: str = eqx.field(static=True)

    def __init__(
        self, names: Sequence[str], function: Summand, num_nodes: int, ends: str = "both"
    ) -> None:
        if ends not in ENDS:
            raise ValueError(f"ends must be one of {ENDS}; got {ends!r}")
        self.names, self.ends = tuple(names), ends
        self.table = _tabulate(self.names, function, 2 * num_nodes)


class Partners(eqx.Module):
    """Σ of functions of the number of shared partners, over ties and over all pairs of nodes.

    `edgewise` and `dyadwise` map a type of partner to its function, as in `Degrees`. An undirected
    network has only "OTP". In a bipartite one, `ends` keeps to the pairs within one mode.
    """

    names: tuple[str, ...] = eqx.field(static=True)
    edgewise: dict[str, Array]
    dyadwise: dict[str, Array]
    ends: str = eqx.field(static=True)

    def __init__(
        self,
        names: Sequence[str],
        num_nodes: int,
        edgewise: dict[str, Summand] | None = None,
        dyadwise: dict[str, Summand] | None = None,
        ends: str = "both",
    ) -> None:
        self.names, self.ends = tuple(names), ends
        self.edgewise, self.dyadwise = (
            {kind: _tabulate(self.names, f, num_nodes) for kind, f in (functions or {}).items()}
            for functions in (edgewise, dyadwise)
        )
        for kind in (*self.edgewise, *self.dyadwise):
            if kind not in PARTNER_TYPES:
                raise ValueError(f"type must be one of {tuple(PARTNER_TYPES)}; got {kind!r}")


Form = Dyadic | Degrees | Partners


def is_independent(form: Form) -> bool:
    """Whether its change for one dyad is the same whatever the other ties are."""
    return isinstance(form, Dyadic) and not form.mutual


def _tabulate(names: tuple[str, ...], function: Summand, most: int) -> np.ndarray:
    """Rows for 0, 1, …, cut short where they stop changing; later counts read the last row."""
    if (most + 1) * len(names) > MAX_TABLE:
        raise ValueError(f"{len(names):,} statistics are too many for a network of this size")
    table = function(np.arange(most + 1.0)[:, None]) * np.ones((most + 1, len(names)))
    if not np.isfinite(table).all():
        raise ValueError("the statistic is not finite at every count that a node can have")
    settled = np.flatnonzero((table != table[-1]).any(1)).max(initial=0) + 1
    return table[: max(1024, 2 << int(settled).bit_length())].copy()
