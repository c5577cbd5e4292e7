"""From data to standardised regressions, and from their coefficients back to θ."""

from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
import numpy as np

from pljax._tracing import Array, PyTree, float_dtype, is_traced, stop_gradient
from pljax.estimators.pairwise.losses import Conditional, Family, Logistic, Nodewise, Screening
from pljax.models.observations import Observations, observe
from pljax.models.pairwise.base import namespace, transposed

BLOCK = 2**17, 2**25  # numbers in an array of one block of rows, on a CPU and elsewhere
MAX_CELLS = 2**29  # rows × features
ORDERS = 32, 1024  # of the quadrature
UNIFORM_ORDER = 256

# Whitening suits a penalty that does not depend on the basis. One on θ itself needs each feature
# scaled alone or, for groups, all of a variable's alike.
Scaling = Literal["whitened", "each", "alike"]


def pairwise_data(name: str, model: Any, x: Any, **given: Any) -> tuple[Any, Observations]:
    if not getattr(model, "is_pairwise", False):
        raise TypeError(
            f"{name} needs a pairwise model, such as models.PairwiseIsing; got a "
            f"{type(model).__name__}"
        )
    if model.mask is not None:
        raise ValueError(f"{name} takes no mask; leave out the absent variables")
    model = model.adapted(x)
    data = observe(model, x, **given)
    if data.x.size * model.width > MAX_CELLS:
        raise ValueError(
            f"{data.rows:,} rows of {model.num_variables * model.width:,} features are more than "
            f"the {MAX_CELLS:,} numbers that are supported; pass distinct rows with row_weights="
        )
    return model, data


def complete_weights(data: Observations) -> Array:
    """How often each row counts, if it has no missing cell."""
    weights = data.count * np.ones(data.rows, np.float32)
    if data.observed is not None:
        weights = weights * data.observed.all(1)
        if not is_traced(weights) and not weights.any():
            raise ValueError("every row has a missing cell; sparse_graph can fill them in")
    return weights


class Scales(eqx.Module):
    """The standardised features are (φ − means) @ transforms."""

    means: Array
    transforms: Array  # with a column of zeros for each direction in which the data do not vary
    shares: Array  # of each discrete value; None for continuous ones
    count: Array  # of rows

    @property
    def varies(self) -> Array:
        return (self.transforms != 0).any(1)

    @property
    def lacks_values(self) -> Array:
        """The variables that have no finite estimate on their own."""
        return ~self.varies.any(1) if self.shares is None else (self.shares == 0).any(1)

    def standardised(self, features: Array) -> Array:
        """From and to (p, k, rows)."""
        centred = features - self.means[..., None]
        if centred.shape[1] == 1:
            return centred * self.transforms
        return self.transforms.swapaxes(1, 2) @ centred

    def free(self, kept: Array = None) -> Array:
        """The coefficients that exist, given the edges that are `kept`."""
        (p, k), xp = self.means.shape, namespace(self, kept)
        pairs = ~np.eye(p, dtype=bool) if kept is None else kept & ~np.eye(p, dtype=bool)
        predictors = [pairs[..., None] & self.varies, np.tile(np.arange(k) == 0, (p, 1, 1))]
        return self.varies[..., None, None] & xp.concatenate(predictors, 1)[:, None]


class Design(NamedTuple):
    scales: Scales
    losses: Nodewise

    def in_blocks(self, rows: Array) -> Array:
        """From (·, rows)."""
        blocks, _, size = self.losses.features.shape
        return _in_blocks(rows, blocks, size, self.losses.features.dtype)


def _in_blocks(rows: Array, blocks: int, size: int, dtype: Any) -> Array:
    xp = namespace(rows)
    padded = xp.pad(rows.astype(dtype, copy=False), ((0, 0), (0, blocks * size - rows.shape[1])))
    return padded.reshape(len(rows), blocks, size).swapaxes(0, 1).copy()


def first_order(model: Any, x: Array) -> int:
    """Of the quadrature: enough for a bell somewhat narrower than the narrowest column."""
    if not model.support.continuous:
        return 0
    if is_traced(x):
        return model.support.order
    spreads = x.std(0, float)
    narrowest = spreads[np.ptp(x, 0) > 0].min(initial=model.support.width)
    wanted = 2 ** np.ceil(np.log2(2 * model.support.width / narrowest))
    return int(max(np.clip(wanted, *ORDERS), model.support.order // 2))


def design_of(
    model: Any,
    x: Array,
    weights: Array,
    scaling: Scaling,
    dtype: Any,
    order: int | None,
    seen: Array = None,
) -> Design:
    """For screening if `order` is None, else for the conditionals of the cells that are `seen`."""
    xp, (rows, p), k = namespace(x, weights), x.shape, model.width
    wide = np.float64 if xp is np else float_dtype()
    weights = weights.astype(wide)
    features = model.expand(x.T.astype(wide)).astype(wide, copy=False).swapaxes(1, 2)
    scales = _scales(model, x, stop_gradient(features), stop_gradient(weights), scaling)
    family = _family(model, scales, order, dtype)
    constant = np.tile(np.eye(k, 1, dtype=dtype), rows)
    features = scales.standardised(features).reshape(p * k, rows).astype(dtype)
    features, shares = xp.concatenate([features, constant]), weights / weights.sum()
    rooted = stop_gradient(features * shares.astype(dtype) ** 0.5)
    if seen is not None:
        shares = seen.T * weights
        shares = shares / xp.maximum(shares.sum(1, keepdims=True), 1e-30)
    depth = max(k, order or 0) if isinstance(family, Conditional) else k
    blocks = -(-rows // max(512, BLOCK[jax.default_backend() != "cpu"] // (p * depth)))
    size = -(-rows // (8 * blocks)) * 8
    features, shares = (
        _in_blocks(xp.atleast_2d(v), blocks, size, dtype) for v in (features, shares)
    )
    return Design(scales, Nodewise(family, features, shares, rooted @ rooted.T))


def _scales(model: Any, x: Array, features: Array, weights: Array, scaling: Scaling) -> Scales:
    xp, k, count = namespace(features, weights), model.width, weights.sum()
    eps, weights = float(np.finfo(features.dtype).eps), weights / count
    means = features @ weights
    centred = features - means[..., None]
    covariances = (centred * weights) @ centred.swapaxes(1, 2)
    variances = xp.diagonal(covariances, 0, 1, 2)
    varies = variances > eps**1.5 * means**2

    def inverse_root(values: Array, wanted: Array) -> Array:
        return xp.where(wanted, xp.where(wanted, values, 1) ** -0.5, 0)

    if scaling == "alike":
        variances = variances.mean(1, keepdims=True)
    units = inverse_root(variances, varies)
    transforms = units[..., None] * xp.eye(k, dtype=units.dtype)
    if scaling == "whitened" and k > 1:
        sizes, axes = xp.linalg.eigh(covariances * units[..., None] * units[:, None])
        transforms = transforms @ axes * inverse_root(sizes, sizes > eps**0.8)[:, None]
    if not model.support.continuous:
        shares = xp.stack([weights @ (x == value) for value in model.support.values], 1)
        return Scales(means, transforms, shares, count)
    scales = Scales(means, transforms, None, count)
    if xp is np and (short := scales.varies.any(1) & ~scales.varies.all(1)).any():
        raise ValueError(
            f"column {model.names.tolist()[short.argmax()]!r} cannot tell the {k} features of the "
            "basis apart: it has too few distinct values, or lies far from zero for its spread"
        )
    return scales


def _family(model: Any, scales: Scales, order: int | None, dtype: Any) -> Family:
    """A value that a variable never takes is left out of its conditional."""
    xp, (values, weights) = namespace(scales), model.quadrature(order or UNIFORM_ORDER)
    points = scales.standardised(model.expand(values.astype(float)).T[None])
    weights = weights * (np.ones((len(points), 1)) if scales.shares is None else scales.shares > 0)
    weights = weights / weights.sum(1, keepdims=True)
    if order is None:
        return Screening((points * weights[:, None]).sum(2).astype(dtype))
    if points.shape[1:] == (1, 2):
        return Logistic(abs(points[:, 0, 1] - points[:, 0, 0]).astype(dtype))
    weights = weights * model.support.width if scales.shares is None else 1.0 * (weights > 0)
    with np.errstate(divide="ignore"):
        return Conditional(points.astype(dtype), xp.log(weights).astype(dtype))


def is_coarse(model: Any, design: Design, coefficients: Array, order: int) -> Array:
    """Whether twice the order would change the conditionals of the first block of rows."""
    xp, losses = namespace(design, coefficients), design.losses
    natural = losses.parts(coefficients, losses.features[0, :, :256])[0]

    def log_integrals(order: int) -> Array:
        family: Any = _family(model, design.scales, order, coefficients.dtype)
        logits = family.points.swapaxes(1, 2) @ natural + family.log_weights[..., None]
        peak = logits.max(1)
        return peak + xp.log(xp.exp(logits - peak[:, None]).sum(1))

    gaps = abs(log_integrals(order) - log_integrals(2 * order)).mean(1)
    return ~(gaps.max() < (1e-6 if coefficients.dtype == np.float64 else 1e-4))


class Assembly(eqx.Module):
    """θ from the coefficients.

    Averaging or dropping an edge would shift its variables' conditionals, so each intercept is
    moved to keep the conditional as it was where the other variables' features equal `anchor`.
    """

    model: Any
    scales: Scales
    anchor: Array
    kept: Array = None
    symmetric: bool = eqx.field(static=True, default=True)

    def edges(self, coefficients: Array) -> Array:
        """(p, p, k, k), as each variable's own regression has them."""
        transforms, blocks = self.scales.transforms, coefficients[:, :, :-1].swapaxes(1, 2)
        if blocks.shape[-1] == 1:
            return transforms[:, None] * blocks * transforms
        return transforms[:, None] @ blocks @ transforms.swapaxes(1, 2)

    def __call__(self, coefficients: Array) -> PyTree:
        scales, own = self.scales, self.edges(coefficients)
        edges = (own + transposed(own)) / 2 if self.symmetric else own
        edges = edges if self.kept is None else edges * self.kept[..., None, None] + 0.0
        nodes = self._with_unseen((scales.transforms @ coefficients[:, :, -1, :1])[..., 0])
        anchor = self.anchor + 0 * scales.means
        shifts = own * (anchor - scales.means)[:, None] - edges * anchor[:, None]
        return self.model.from_blocks(nodes + shifts.sum((1, 3)), edges)

    def _with_unseen(self, nodes: Array) -> Array:
        """Give about half an observation to each value that was never seen."""
        xp, shares = namespace(self.scales, nodes), self.scales.shares
        if shares is None:
            return nodes
        features = self.model.expand(self.model.support.points).astype(float)
        logits, count = nodes @ features.T, xp.maximum(self.scales.count, 1)
        level = (shares * (logits - xp.log(xp.where(shares > 0, shares, 1)))).sum(1, keepdims=True)
        changes = xp.where(shares > 0, 0, level - xp.log(2 * count) - logits)
        return nodes + changes @ np.linalg.pinv(features - features.mean(0)).T
