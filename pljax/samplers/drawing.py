"""Draws and marginal probabilities."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pljax._loop import Body, Progress, iterate
from pljax._tracing import Array, PyTree, is_traced, jit, stop_gradient
from pljax._warnings import warn
from pljax.models import Model
from pljax.models.ergm.model import is_network, refuse
from pljax.models.observations import observe
from pljax.samplers.choice import build_kernel
from pljax.samplers.ergm.drawing import sample_networks
from pljax.samplers.kernel import Kernel
from pljax.samplers.random import Stream
from pljax.samplers.running import Run, advance, begin, begin_at, equilibrate, position


def sample(
    model: Model,
    theta: PyTree,
    *,
    key: Array,
    draws: int = 1,
    kernel: str = "auto",
    sweeps: int | None = None,
    init: Any = None,
    observed: Any = None,
    mask: Any = None,
    inputs: PyTree = None,
) -> Any:
    """Independent draws from the model, as (draws, *shape); for an ERGM, a list of networks.

    Args:
        kernel: "auto", "gibbs", "metropolis", "local" (the faster of those two) or "cluster".
            For an ERGM "auto", "basic", "tnt" or "ifd", which keeps the number of ties.
        sweeps: how long to run; by default, until the chains pass a test for equilibrium.
        init: where to start, one state or one for each draw; by default, where equilibrium is
            quickest to reach.
        observed: sites that are held at their value in `init`.
        mask: the sites that exist. The others are 0 in the result.
        inputs: what a conditional model is given, for one observation.

    >>> import jax, pljax
    >>> model = pljax.models.IsingLattice((64, 48))
    >>> pljax.samplers.sample(model, {"coupling": 0.3}, key=jax.random.key(0), draws=2).shape
    (2, 64, 48)
    """
    require_count("draws", draws)
    if sweeps is not None and not is_traced(sweeps):
        require_count("sweeps", sweeps, least=0)
    if is_network(model):
        refuse(observed=observed, mask=mask, inputs=inputs)
        return sample_networks(model, theta, key, draws, kernel, sweeps, init)
    is_plain = kernel == "auto" and all(v is None for v in (sweeps, init, observed, mask, inputs))
    if is_plain and (exact := _bound(model, None, None).draw(theta, key, draws)) is not None:
        return exact
    with Progress("sampling") as progress:
        mover, _, run = _run(
            model, theta, key, draws, kernel, sweeps, init, observed, mask, inputs, progress
        )
    x = position(mover, run)
    x = x if len(x) == draws else x[:draws]
    return x if mover.model.mask is None else jnp.where(mover.model.mask, x, 0)


def marginals(
    model: Model,
    theta: PyTree,
    *,
    key: Array,
    chains: int = 4,
    sweeps: int = 256,
    init: Any = None,
    observed: Any = None,
    mask: Any = None,
    inputs: PyTree = None,
) -> jax.Array:
    """The probability of each value at each site, as (*shape, values); zero at absent sites.

    Averages the sites' conditionals over `sweeps` sweeps of `chains` chains in equilibrium. The
    other arguments are those of `sample`.
    """
    if model.support.continuous:
        raise ValueError("marginals need discrete sites; average the draws of `sample` instead")
    require_count("sweeps", sweeps)
    with Progress("marginals") as progress:
        mover, theta, run = _run(
            model, theta, key, chains, "auto", None, init, observed, mask, inputs, progress
        )
        total = np.zeros((len(model.support.points), *model.shape), np.float32)
        start = run, total, np.int32(0)
        _, total, _ = iterate(_averaging, start, mover, theta, np.int32(sweeps), progress=progress)
    return jnp.moveaxis(total, 0, -1) / sweeps


def _averaging(kernel: Kernel, theta: PyTree, sweeps: Array) -> Body:
    move, free = kernel.at(theta), kernel.free()
    model, theta = kernel.model.resolve(theta)
    values = model.support.points

    def probabilities(x: Array) -> Array:
        found = jax.nn.softmax(jax.vmap(lambda v: model.conditional(theta, x, v))(values), axis=0)
        if free is not None:
            found = jnp.where(free, found, jax.vmap(lambda v: x == v)(values))
        return found if model.mask is None else jnp.where(model.mask, found, 0)

    def step(carry: tuple[Run, Array, Array]) -> tuple[Run, Array, Array]:
        run, total, done = carry
        run = Run(move(*run), run.stream.advanced())
        latest = jax.vmap(probabilities)(kernel.position(run.state)).mean(0)
        return run, total + stop_gradient(latest).astype(total.dtype), done + 1

    return lambda carry: carry[2] < sweeps, step


def _run(
    model: Model,
    theta: PyTree,
    key: Array,
    draws: int,
    name: str,
    sweeps: Any,
    init: Any,
    observed: Any,
    mask: Any,
    inputs: PyTree,
    progress: Progress,
) -> tuple[Kernel, PyTree, Run]:
    require_count("draws", draws)
    if observed is not None and init is None:
        raise ValueError("observed sites need their values: pass them as init=")
    stream = Stream.of(key)
    model = _bound(model, mask, inputs)
    model, theta = stop_gradient((model, model.check(theta)))
    x = None
    if init is not None:
        data = observe(model, stop_gradient(init), observed=observed, name="init")
        if data.rows not in (1, draws):
            raise ValueError(f"init holds {data.rows} states, so pass draws={data.rows}")
        if observed is not None and len(data.observed) > 1:
            raise ValueError("all draws share `observed`; use jax.vmap to give each its own")
        x, observed = data.x, data.take(0).observed
    require_finite(model, theta, None if x is None else x[0])
    kernel = build_kernel(model, theta, name, observed)

    if x is not None and (sweeps is not None or observed is None):
        run = begin_at(kernel, x, stream, draws)
    else:
        # Chains that do not start where they are known to be safe must agree with a second start.
        witnessed = sweeps is None and not kernel.has_ordered_start(theta)
        run = begin(kernel, theta, stream, max(draws, 1 + witnessed), x)
    if sweeps is not None:
        return kernel, theta, advance(kernel, theta, run, sweeps, progress)
    run, settled = equilibrate(kernel, theta, run, progress)
    if not is_traced(settled) and not settled:
        warn(
            f"the chains had not reached equilibrium after {int(run.stream.step):,} sweeps, so "
            "the draws may be biased; pass a larger sweeps=, or an init= near equilibrium"
        )
    return kernel, theta, run


def _bound(model: Model, mask: Any, inputs: PyTree) -> Model:
    if not isinstance(model, Model):
        raise TypeError(f"the first argument must be a model; got a {type(model).__name__}")
    if mask is None and inputs is None:
        return model
    blank = np.broadcast_to(model.support.placeholder, model.shape)
    return observe(model, blank, mask=mask, inputs=inputs, name="init").take(0).bind(model)


def require_count(name: str, value: Any, least: int = 1) -> None:
    if np.ndim(value) or np.asarray(value).dtype.kind not in "iu" or value < least:
        raise ValueError(f"{name} must be a whole number, at least {least}; got {value!r}")


def require_finite(model: Model, theta: PyTree, x: Array = None) -> Array:
    """Raise if θ or the log density is not a number. The result is traced if anything is."""
    if model.takes_inputs:  # the user's code runs
        value = _probe(model, theta, x)
    else:
        leaves = jax.tree.leaves(theta)
        if is_traced(leaves) or all(np.isfinite(leaf).all() for leaf in leaves):
            return leaves
        value = np.nan if model.mask is None else _probe(model, theta, x)
    if not is_traced(value) and not value < np.inf:
        where = "a constant state" if x is None else "the first observation"
        raise ValueError(f"the log density is {float(value)} at this theta and {where}")
    return value


@jit
def _probe(model: Model, theta: PyTree, x: Array) -> Array:
    return model.log_density(
        theta, jnp.full(model.shape, model.support.placeholder) if x is None else x
    )
