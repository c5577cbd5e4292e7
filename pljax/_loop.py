"""The loop behind every sampler and solver."""

import sys
import time
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np

from pljax._tracing import Array, PyTree, is_traced, jit

CHUNK_SECONDS = 0.25
QUIET_SECONDS = 1.5
UNLIMITED = np.iinfo(np.int32).max

Body = tuple[Callable[[PyTree], Array], Callable[[PyTree], PyTree]]


class Progress:
    """Sizes the chunks of a long job, and counts them where somebody is watching."""

    def __init__(self, label: str, unit: str = "sweeps") -> None:
        self.label, self.unit = label, unit
        self.chunk = 4
        self.done = 0
        self.began = time.monotonic()
        self.bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.bar is not None:
            self.bar.close()

    def advance(self, steps: int, seconds: float) -> None:
        self.done += steps
        if steps:
            affordable = steps * CHUNK_SECONDS / max(seconds, 1e-6)
            self.chunk = int(np.clip(affordable, 1, min(16 * self.chunk, 2**20)))
        if self.bar is not None:
            self.bar.update(steps)
        elif time.monotonic() - self.began > QUIET_SECONDS and _is_watched():
            from tqdm.auto import tqdm

            self.bar = tqdm(desc=self.label, unit=f" {self.unit}", initial=self.done, leave=False)


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def iterate(build: Callable[..., Body], state: PyTree, *args: PyTree, progress: Progress) -> PyTree:
    """`while going(state): state = step(state)`, where `going, step = build(*args)`.

    An eager call runs as short compiled chunks, so that it shows progress and stops on Ctrl-C;
    a traced call is one `while_loop`. `build` must be a module-level function, or each call
    would compile again.
    """
    while True:
        began = time.monotonic()
        after, steps, going = _chunk(build, state, args, np.int32(progress.chunk))
        if is_traced(going):
            return _chunk(build, state, args, np.int32(UNLIMITED))[0]
        state = after
        progress.advance(int(steps), time.monotonic() - began)
        if not going:
            return state


@jit
def _chunk(
    build: Callable[..., Body], state: PyTree, args: PyTree, limit: Array
) -> tuple[PyTree, Array, Array]:
    going, step = build(*args)
    state, steps = jax.lax.while_loop(
        lambda carry: going(carry[0]) & (carry[1] < limit),
        lambda carry: (step(carry[0]), carry[1] + 1),
        (state, np.int32(0)),
    )
    return state, steps, going(state)
