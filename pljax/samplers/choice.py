"""Which kernel serves a model."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from pljax._tracing import Array, PyTree
from pljax.models import Model
from pljax.models.edges import Edges
from pljax.models.observations import Observations
from pljax.samplers import packed
from pljax.samplers.colouring import schedule_of
from pljax.samplers.graph import GraphKernel
from pljax.samplers.kernel import Kernel
from pljax.samplers.pairwise import PairwiseKernel
from pljax.samplers.rows import RowKernel
from pljax.samplers.sitewise import SitewiseKernel

KERNELS = ("auto", "local", "gibbs", "metropolis", "cluster")
AnyKernel = Kernel | RowKernel


def check_name(model: Model, name: str) -> None:
    if name not in KERNELS:
        raise ValueError(f"kernel must be one of {KERNELS}; got {name!r}")
    if name == "cluster" and model.graph is None:
        raise ValueError("cluster moves need pair terms; write the model with Custom.local")


def build_kernel(model: Model, theta: PyTree, name: str = "auto", observed: Array = None) -> Kernel:
    """The kernel `name` for θ of this shape, holding the `observed` sites still.

    "local" is the faster of Gibbs and Metropolis; "auto" adds the global moves that it needs.
    """
    check_name(model, name)
    free = None if observed is None else ~observed
    if model.mask is not None:
        free = model.mask if free is None else model.mask & free
    is_packed = packed.applies(model, theta)
    method = name
    if name in ("auto", "local"):
        method = "metropolis" if is_packed or model.support.continuous else "gibbs"
    # With no field, the start already gives each sign its due.
    symmetric = is_packed and "field" not in theta
    kind: Any = packed.PackedKernel if is_packed else SitewiseKernel
    if isinstance(model.graph, Edges):
        kind = functools.partial(GraphKernel, schedule=schedule_of(model.graph))
    if model.is_pairwise:
        kind, method = PairwiseKernel, "gibbs" if name in ("auto", "local") else name
    return kind(
        model,
        packed.geometry(model, free) if is_packed else free,
        method,
        clamped=observed is not None,
        clusters=name == "auto" and model.graph is not None,
        reflects=name in ("auto", "cluster") and observed is None and not symmetric,
    )


def kernel_for_rows(
    model: Model, theta: PyTree, data: Observations, name: str, clamp: bool = False
) -> AnyKernel:
    """A kernel with a chain for each row of `data`; its x is one row, or all if there are more."""

    def build(row: Observations) -> Kernel:
        return build_kernel(row.bind(model), theta, name, row.observed if clamp else None)

    first = build(data.take(0))
    if data.rows == 1:
        return first

    def own(number: Array) -> PyTree:
        row = jax.tree.map(jnp.asarray, data).take(number)
        return number, row.mask, row.inputs, build(row).sites

    return RowKernel(first, jax.vmap(own)(jnp.arange(data.rows, dtype=jnp.uint32)))
