"""Models that the user writes as plain functions."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array, PyTree, as_floats, as_pytree
from pljax.models.base import Model, as_shape
from pljax.models.edges import Edges
from pljax.models.field import MarkovField
from pljax.models.lattice import Lattice
from pljax.models.support import Discrete, Interval, Support

MAX_DENSE_SITES = 2**16
MAX_SPREAD = 8


class _Start(eqx.Module):
    """A starting θ, with the order of its keys, which JAX would sort."""

    theta: PyTree
    keys: tuple[Any, ...] | None = eqx.field(static=True)

    def __init__(self, theta: PyTree) -> None:
        self.theta = as_floats(theta)
        self.keys = tuple(theta) if type(theta) is dict else None
        if not any(map(eqx.is_inexact_array, jax.tree.leaves(self.theta))):
            raise ValueError("theta holds no numbers to fit")

    def __call__(self) -> PyTree:
        return self.theta if self.keys is None else {key: self.theta[key] for key in self.keys}


class Custom(Model):
    """Any model, from its unnormalised log density.

    Args:
        log_density: a JAX function `(theta, x) -> scalar`, or `(theta, x, inputs)` for a
            conditional model. If it has a parameter `mask`, it is told which sites exist.
        theta: the starting θ; any pytree, an equinox network too.
        shape: the shape of one observation.
        values: the values that a site can take; ±1 by default.
        domain: `(lower, upper)` or an `Interval`, in place of `values`, for continuous sites.

    Each conditional costs a whole evaluation, so a sweep is quadratic in the sites.
    `Custom.local` is linear.
    """

    function: Callable[..., Array]
    initial: _Start
    shape: tuple[int, ...] = eqx.field(static=True)
    support: Support
    takes_mask: bool = eqx.field(static=True)

    def __init__(
        self,
        log_density: Callable[..., Array],
        theta: PyTree,
        shape: Any,
        values: Any = None,
        *,
        domain: tuple[float, float] | Interval | None = None,
    ) -> None:
        self.takes_mask = "mask" in inspect.signature(log_density).parameters
        self.function = as_pytree(log_density)
        self.initial = _Start(theta)
        self.shape = as_shape(shape)
        self.support = _support(values, domain)
        if self.num_sites > MAX_DENSE_SITES:
            raise ValueError(
                f"Custom takes up to {MAX_DENSE_SITES:,} sites, as its cost is quadratic in them; "
                f"for shape {self.shape}, give the pair terms to Custom.local"
            )
        self.mask = self.inputs = None

    @staticmethod
    def local(
        theta: PyTree,
        shape: Any,
        values: Any = None,
        *,
        pair: Callable[..., Array],
        site: Callable[..., Array] | None = None,
        offsets: Any = None,
        edges: Any = None,
        periodic: bool = False,
        domain: tuple[float, float] | Interval | None = None,
    ) -> "LocalCustom":
        """The model with log density Σᵢ site(θ, xᵢ) + Σᵢⱼ pair(θ, xᵢ, xⱼ, k), at linear cost.

        Both functions take and return scalars. The pairs are given by `offsets` (by default one
        step along each axis), and then k numbers the offset; or by `edges`, an (m, 2) array of
        site numbers, and then k numbers the edge. With `inputs` that hold a value or an array
        for each site, the calls are `site(θ, xᵢ, uᵢ)` and `pair(θ, xᵢ, xⱼ, k, uᵢ, uⱼ)`.
        """
        if edges is not None and (offsets is not None or periodic):
            raise ValueError("give either edges, or offsets and periodic, not both")
        structure = (
            Lattice(shape, offsets, periodic) if edges is None else Edges.checked(shape, edges)
        )
        functions = site and as_pytree(site), as_pytree(pair)
        return LocalCustom(structure, _support(values, domain), _Start(theta), *functions)

    @property
    def takes_inputs(self) -> bool:
        return True

    def start(self) -> PyTree:
        return self.initial()

    def log_density(self, theta: PyTree, x: Array) -> Array:
        theta, x = _indexable((theta, x))
        extra = () if self.inputs is None else (self.inputs,)
        if self.mask is not None:
            if not self.takes_mask and self.support.contains(np.zeros(())):
                raise ValueError(
                    "absent sites are passed as 0, which is also one of this model's values: "
                    "give log_density a parameter `mask` and leave out their terms"
                )
            x = jnp.where(self.mask, x, 0)
        if not self.takes_mask:
            return _scalar(self.function(theta, x, *extra), "log_density")
        mask = jnp.ones(self.shape, bool) if self.mask is None else self.mask
        return _scalar(self.function(theta, x, *extra, mask=mask), "log_density")


class LocalCustom(MarkovField):
    """What `Custom.local` returns."""

    structure: Lattice | Edges
    support: Support
    initial: _Start
    site_function: Callable[..., Array] | None
    pair_function: Callable[..., Array]

    @property
    def takes_inputs(self) -> bool:
        return True

    def start(self) -> PyTree:
        return self.initial()

    def describe(self) -> str:
        return super().describe().removeprefix("Local")

    def is_homogeneous(self, theta: PyTree) -> bool:
        return self.inputs is None and isinstance(self.structure, Lattice)

    def _site_inputs(self) -> PyTree:
        for leaf in jax.tree.leaves(self.inputs):
            if leaf.shape[: len(self.shape)] != self.shape:
                raise ValueError(
                    f"inputs must hold a value or an array for each site, so their shape must "
                    f"start with {self.shape}; got {leaf.shape}"
                )
        return self.inputs

    def log_conditionals(self, theta: PyTree, x: Array) -> Array:
        arrays, rest = eqx.partition(theta, eqx.is_inexact_array)
        size = sum(leaf.size for leaf in jax.tree.leaves(arrays))
        if isinstance(self.structure, Lattice) and size <= MAX_SPREAD:
            # A select, though always true, makes XLA add the terms' gradients in one fused pass.
            valid = self.support.contains(x)
            spread = jax.tree.map(lambda a: jnp.where(valid[(..., *[None] * a.ndim)], a, 0), arrays)
            theta = _Spread(spread, rest)
        return super().log_conditionals(theta, x)

    def site(self, theta: PyTree, a: Array) -> Array:
        if self.site_function is None:
            return jnp.zeros((), jnp.float32)
        inputs = (
            () if self.inputs is None else (jax.tree.map(self.graph.pick, self._site_inputs()),)
        )
        if not jnp.ndim(a) and (inputs or isinstance(theta, _Spread)):
            a = jnp.broadcast_to(a, self.shape)
        return _everywhere(self.site_function, "site", theta, a, *inputs)

    def pair(self, theta: PyTree, a: Array, b: Array, k: int, end: int = 0) -> Array:
        inputs = ()
        if self.inputs is not None:
            leaves, layout = jax.tree.flatten(self._site_inputs())
            ends = zip(*(self.graph.ends(leaf, k, end, None) for leaf in leaves), strict=True)
            inputs = tuple(jax.tree.unflatten(layout, leaves) for leaves in ends)

        def term(theta: PyTree, a: Array, b: Array, edge: Array, *inputs: PyTree) -> Array:
            return self.pair_function(theta, a, b, k if edge is None else edge, *inputs)

        edge = None if isinstance(self.graph, Lattice) else self.graph.numbers
        return _everywhere(term, "pair", theta, *jnp.broadcast_arrays(a, b), edge, *inputs)


class _Spread(NamedTuple):
    """A copy of θ at each site, so that a gradient sums over the sites once, not once a term."""

    arrays: PyTree
    rest: PyTree


def _everywhere(function: Callable[..., Array], name: str, theta: PyTree, *args: PyTree) -> Array:
    """`function(θ, *scalars)`, over all axes of the first of `args`."""
    own, shared = theta if isinstance(theta, _Spread) else (None, _indexable(theta))

    def mapped(own: PyTree, *args: PyTree) -> Array:
        return _scalar(function(shared if own is None else eqx.combine(own, shared), *args), name)

    for _ in range(jnp.ndim(args[0])):
        mapped = jax.vmap(mapped)
    return mapped(own, *args)


class Conditional(MarkovField):
    """A built-in field whose parameters are computed from the inputs.

    Args:
        base: an Ising or Potts model, on a lattice or a graph.
        parameters: a JAX function `(theta, inputs) -> the base model's θ`, in which fields and
            couplings may vary from site to site.
        theta: the starting θ; any pytree, an equinox network too.

    A linear function gives autologistic regression, and a network a conditional random field.
    """

    base: MarkovField
    parameters: Callable[..., PyTree]
    initial: _Start

    def __init__(self, base: MarkovField, parameters: Callable[..., PyTree], theta: PyTree) -> None:
        self.base = base
        self.parameters = as_pytree(parameters)
        self.initial = _Start(theta)
        self.mask = self.inputs = None

    @property
    def structure(self) -> Lattice | Edges:
        return self.base.structure

    @property
    def support(self) -> Support:
        return self.base.support

    @property
    def takes_inputs(self) -> bool:
        return True

    def start(self) -> PyTree:
        return self.initial()

    def describe(self) -> str:
        return f"Conditional {self.base.describe()}"

    def resolve(self, theta: PyTree) -> tuple[MarkovField, PyTree]:
        base = self.base.given(mask=self.mask)
        return base, base.check(self.parameters(*_indexable((theta, self.inputs))))

    def site(self, theta: PyTree, a: Array) -> Array:
        return self.base.site(self.resolve(theta)[1], a)

    def pair(self, theta: PyTree, a: Array, b: Array, k: int, end: int = 0) -> Array:
        return self.base.pair(self.resolve(theta)[1], a, b, k, end)

    def terms(self, theta: PyTree, x: Array) -> Array:
        base, theta = self.resolve(theta)
        return base.terms(theta, x)


def _indexable(tree: PyTree) -> PyTree:
    """The user's code may index an array by a traced value, which a NumPy array refuses."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf) if eqx.is_array(leaf) else leaf, tree)


def _scalar(value: Array, name: str) -> Array:
    if value is None or jnp.shape(value) != ():
        got = "None" if value is None else f"shape {jnp.shape(value)}"
        raise ValueError(f"{name} must return a scalar, but it returned {got}")
    return jnp.asarray(value) * 1.0


def _support(values: Any, domain: Any) -> Support:
    if domain is not None:
        if values is not None:
            raise ValueError("give either values or domain, not both")
        if isinstance(domain, Interval):
            return domain
        if np.shape(domain) != (2,) or not -np.inf < domain[0] < domain[1] < np.inf:
            raise ValueError(f"domain must be finite bounds (lower, upper); got {domain!r}")
        return Interval(float(domain[0]), float(domain[1]))
    listed = np.asarray((-1, 1) if values is None else values)
    numeric = listed.ndim == 1 and listed.dtype.kind in "biuf" and np.isfinite(listed).all()
    if not numeric or not 2 <= len(np.unique(listed)) == len(listed):
        raise ValueError(f"values must be two or more distinct numbers; got {values!r}")
    dtype = np.float32 if listed.dtype.kind == "f" else np.int32
    return Discrete(tuple((listed + 0).tolist()), dtype)
