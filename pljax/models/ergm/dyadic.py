"""Terms that sum a value over the ties, with the names and arguments of R's ergm."""

from typing import Any

import numpy as np

from pljax._tracing import Array
from pljax.models.ergm.context import Context, chosen, label
from pljax.models.ergm.forms import Dyadic
from pljax.models.ergm.formula import term


def _one(a: Array, b: Array, table: None) -> Array:
    return a == a


def _weighted(a: Array, b: Array, weights: Array) -> Array:
    return weights[0] * a + weights[1] * b


def _at_level(a: Array, b: Array, levels: Array) -> Array:
    return 1.0 * (a == levels[0]) + (b == levels[1])


def _distance(a: Array, b: Array, power: Array) -> Array:
    return abs(a - b) if power is None else abs(a - b) ** power


def _match(a: Array, b: Array, levels: Array) -> Array:
    return (a == b) & (a >= 0 if levels is None else a == levels)


def _mix(a: Array, b: Array, cells: Array) -> Array:
    return ((a == cells[0]) & (b == cells[1])) | ((a == cells[2]) & (b == cells[3]))


def _entry(a: Array, b: Array, matrix: Array) -> Array:
    return matrix[a, b]


def _sides(ends: str) -> np.ndarray:
    return np.array([ends != "target", ends != "source"])


@term
def edges(context: Context) -> Dyadic:
    """The number of ties."""
    return Dyadic(["edges"], _one, np.zeros(context.size, np.int8))


def _covariate(name: str, ends: str, *kinds: str) -> Any:
    def build(context: Context, attr: str) -> Dyadic:
        """Σ over ties of a numeric attribute at their ends."""
        context.require(*kinds)
        return Dyadic(
            [f"{name}.{attr}"], _weighted, context.numbers(attr, ends), 1.0 * _sides(ends)
        )

    build.__name__ = name
    return term(build)


def _factor(name: str, ends: str, *kinds: str) -> Any:
    def build(context: Context, attr: Any, base: Any = 1, levels: Any = ...) -> Dyadic:
        """For each level but the first, the ends of ties at nodes of that level."""
        context.require(*kinds)
        stem, codes, labels = context.factor(attr, ends)
        kept = chosen(np.negative(base or 0).tolist() if levels is ... else levels, labels)
        table = np.where(_sides(ends)[:, None], kept, -2)
        return Dyadic([f"{name}.{stem}.{labels[k]}" for k in kept], _at_level, codes, table)

    build.__name__ = name
    return term(build)


nodecov = _covariate("nodecov", "both", "undirected", "directed")
nodeocov = _covariate("nodeocov", "source", "directed")
nodeicov = _covariate("nodeicov", "target", "directed")
b1cov = _covariate("b1cov", "source", "bipartite")
b2cov = _covariate("b2cov", "target", "bipartite")
nodefactor = _factor("nodefactor", "both", "undirected", "directed")
nodeofactor = _factor("nodeofactor", "source", "directed")
nodeifactor = _factor("nodeifactor", "target", "directed")
b1factor = _factor("b1factor", "source", "bipartite")
b2factor = _factor("b2factor", "target", "bipartite")


@term
def absdiff(context: Context, attr: str, pow: float = 1) -> Dyadic:
    """Σ over ties of |xᵢ − xⱼ|, to a power."""
    if not 0 < pow < np.inf:
        raise ValueError(f"pow must be positive; got {pow!r}")
    name, power = ("absdiff", None) if pow == 1 else (f"absdiff{label(pow)}", np.array(1.0 * pow))
    return Dyadic([f"{name}.{attr}"], _distance, context.numbers(attr), power)


def _matching(
    context: Context, name: str, attr: Any, diff: bool, levels: Any, mutual: bool = False
) -> Dyadic:
    stem, codes, labels = context.factor(attr)
    kept = chosen(levels, labels)
    if diff:
        return Dyadic([f"{name}.{stem}.{labels[k]}" for k in kept], _match, codes, kept, mutual)
    codes = np.where(np.isin(codes, kept), codes, -1)
    return Dyadic([f"{name}.{stem}"], _match, codes, None, mutual)


@term
def nodematch(
    context: Context, attr: Any, diff: bool = False, keep: Any = None, levels: Any = None
) -> Dyadic:
    """The ties within a level of an attribute; with `diff`, for each level."""
    return _matching(context, "nodematch", attr, diff, keep if levels is None else levels)


@term
def mutual(context: Context, same: Any = None, *, diff: bool = False, levels: Any = None) -> Dyadic:
    """The pairs with a tie in each direction; with `same`, within a level of that attribute."""
    context.require("directed")
    if same is None:
        return Dyadic(["mutual"], _one, mutual=True)
    return _matching(context, "mutual.same" if diff else "mutual", same, diff, levels, True)


@term
def nodemix(context: Context, attr: Any, *, levels: Any = None, levels2: Any = -1) -> Dyadic:
    """The ties between each pair of levels but the first."""
    network = context.network
    (stem, first, rows), (_, second, columns) = (
        context.factor(attr, ends) for ends in ("source", "target")
    )
    is_symmetric = not network.directed and not network.bipartite
    sources, targets = chosen(levels, rows), chosen(levels, columns)
    cells = [
        (a, b)
        for at, b in enumerate(targets)
        for a in (sources[: at + 1] if is_symmetric else sources)
    ]
    labels = [f"{rows[a]}.{columns[b]}" for a, b in cells]
    kept = chosen(levels2, labels)
    table = np.transpose(cells)[:, kept]
    table = np.concatenate([table, table[::-1] if is_symmetric else table])
    return Dyadic([f"mix.{stem}.{labels[k]}" for k in kept], _mix, np.maximum(first, second), table)


@term
def edgecov(context: Context, x: str, attrname: str | None = None) -> Dyadic:
    """Σ over ties of the matrix or network `covariates[x]`."""
    return Dyadic([f"edgecov.{attrname or x}"], _entry, None, context.matrix(x, attrname))
