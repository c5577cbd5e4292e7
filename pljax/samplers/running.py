"""Running a kernel: for a given time, until equilibrium, or while recording."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from pljax._loop import Body, Progress, iterate
from pljax._tracing import Array, PyTree, jit, stop_gradient
from pljax.samplers.choice import AnyKernel
from pljax.samplers.kernel import Kernel, State
from pljax.samplers.random import Stream

RECORDS = 8, 32  # in each block of the test for equilibrium; many chains need fewer
MARGIN = 8  # more spacings after the test passes, so that the draw is not the state it judged
BUFFER = 2**18  # recorded numbers that stay on the device between transfers


class Run(NamedTuple):
    state: State
    stream: Stream


def _stepper(kernel: AnyKernel, theta: PyTree) -> Callable[[Run], Run]:
    step = kernel.at(theta)
    return lambda run: Run(stop_gradient(step(*run)), run.stream.advanced())


@jit
def begin(kernel: AnyKernel, theta: PyTree, stream: Stream, chains: int, x: Array = None) -> Run:
    """Chains at the kernel's own start; `x` is the data, if there is any."""
    return Run(kernel.start(theta, stream.fork(15), chains, x), stream)


@jit
def begin_at(kernel: AnyKernel, x: Array, stream: Stream, chains: int) -> Run:
    """Chains at `x`, whose first axis is `chains` or one."""
    return Run(kernel.init(jnp.broadcast_to(x, (chains, *x.shape[1:]))), stream)


@jit
def position(kernel: AnyKernel, run: Run) -> Array:
    return kernel.position(run.state)


def advance(kernel: AnyKernel, theta: PyTree, run: Run, sweeps: Array, progress: Progress) -> Run:
    stop = run.stream.step + jnp.asarray(sweeps, jnp.uint32)
    return iterate(_until, run, kernel, theta, stop, progress=progress)


def _until(kernel: AnyKernel, theta: PyTree, stop: Array) -> Body:
    return lambda run: run.stream.step < stop, _stepper(kernel, theta)


class _Pilot(NamedTuple):
    run: Run
    records: Array
    spacing: Array  # zero before the first step
    age: Array  # of this block
    settled: Array


def equilibrate(kernel: Kernel, theta: PyTree, run: Run, progress: Progress) -> tuple[Run, Array]:
    """Run blocks of doubling length until the chains forget their past within a block.

    Also returns whether they did so within the kernel's budget.
    """
    shape = eqx.filter_eval_shape(kernel.monitors, theta, run.state).shape
    zero, records = np.int32(0), np.clip(128 // shape[0], *RECORDS)
    pilot = _Pilot(run, np.zeros((records, *shape), np.float32), zero, zero, np.False_)
    pilot = iterate(_piloting, pilot, kernel, theta, progress=progress)
    return pilot.run, pilot.settled


def _piloting(kernel: Kernel, theta: PyTree) -> Body:
    move = _stepper(kernel, theta)

    def going(pilot: _Pilot) -> Array:
        finishing = pilot.age < MARGIN * pilot.spacing
        return jnp.where(
            pilot.settled, finishing, len(pilot.records) * pilot.spacing <= kernel.budget
        )

    def record(pilot: _Pilot) -> _Pilot:
        latest = stop_gradient(kernel.monitors(theta, pilot.run.state)).astype(jnp.float32)
        records = jnp.concatenate([pilot.records[1:], latest[None]])
        full = ~pilot.settled & (pilot.age == len(pilot.records) * pilot.spacing)
        settled = pilot.settled | (full & is_forgetful(records))
        spacing = jnp.where(full & ~settled, 2 * pilot.spacing, pilot.spacing)
        return _Pilot(pilot.run, records, spacing, jnp.where(full, 0, pilot.age), settled)

    def step(pilot: _Pilot) -> _Pilot:
        spacing = jnp.maximum(pilot.spacing, jnp.int32(kernel.patience(theta)))
        pilot = pilot._replace(run=move(pilot.run), spacing=spacing, age=pilot.age + 1)
        return jax.lax.cond(pilot.age % spacing == 0, record, lambda pilot: pilot, pilot)

    return going, step


def is_forgetful(records: Array) -> Array:
    """Centred on the mean of all chains, so that drift and disagreement both show as memory."""
    centred = records - records[:1, :1]
    centred -= centred.mean((0, 1))
    variance = (centred**2).mean((0, 1))

    def below(lag: int, limit: float) -> Array:
        return ((centred[lag:] * centred[:-lag]).mean((0, 1)) <= limit * variance).all()

    half = len(records) // 2
    return below(1, 0.4) & below(half, 0.03 + 3 / (half * records.shape[1]) ** 0.5)


class Recorder:
    """Chains that are driven from the host, and report `measure(kernel, state, about)` each step.

    With an `origin`, every step starts afresh from that state.
    """

    def __init__(self, kernel: AnyKernel, chains: int, measure: Any, progress: Progress) -> None:
        self.kernel, self.chains, self.measure, self.progress = kernel, chains, measure, progress
        self.run: Any = None
        self.steps = 0
        self.buffer: Array = None

    def record(
        self, theta: PyTree, steps: int, about: PyTree = None, origin: State = None, sweeps: int = 1
    ) -> np.ndarray:
        """(steps, chains, …) in float64. `about` is the θ to measure at, if not the chains' own."""
        about = theta if about is None else about
        if self.buffer is None:
            one = eqx.filter_eval_shape(self.measure, self.kernel, self.run.state, about)
            length = int(np.clip(BUFFER // one.size, 1, 1024))
            self.buffer = jax.device_put(np.zeros((length, *one.shape), one.dtype))
        self.steps += steps
        pieces = []
        for done in range(0, steps, len(self.buffer)):
            count = np.int32(min(steps - done, len(self.buffer)))
            plan = (self.kernel, self.measure, theta, about, origin, sweeps, count)
            start = self.run, self.buffer, np.int32(0)
            self.run, records, _ = iterate(_recording, start, *plan, progress=self.progress)
            pieces.append(np.asarray(records)[:count].astype(np.float64))
        return np.concatenate(pieces)


def _recording(
    kernel: AnyKernel,
    measure: Callable[..., Array],
    theta: PyTree,
    about: PyTree,
    origin: State,
    sweeps: int,
    count: Array,
) -> Body:
    move = _stepper(kernel, theta)

    def step(carry: tuple[Run, Array, Array]) -> tuple[Run, Array, Array]:
        run, records, done = carry
        run = run if origin is None else run._replace(state=origin)
        run = move(run) if sweeps == 1 else jax.lax.fori_loop(0, sweeps, lambda _, r: move(r), run)
        return run, records.at[done].set(measure(kernel, run.state, about)), done + 1

    return lambda carry: carry[2] < count, step


class Statistics(eqx.Module):
    """The measure (chains, parts, parameters)."""

    parts: int = eqx.field(static=True)

    def __call__(self, kernel: AnyKernel, state: State, theta: PyTree) -> Array:
        return kernel.statistics(theta, state, self.parts)


@jit
def measure_at(kernel: AnyKernel, measure: Callable[..., Array], x: Array, about: PyTree) -> Array:
    return measure(kernel, kernel.init(x), about)
