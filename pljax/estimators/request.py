"""The checked arguments of a fit by sampling."""

from typing import Any, NamedTuple, Self

import jax

from pljax._tracing import Array, is_traced
from pljax.samplers.drawing import require_count
from pljax.samplers.random import Stream

TOLERANCE = 0.1


class Request(NamedTuple):
    method: str
    stream: Stream
    tolerance: float | None
    max_sweeps: int | None

    @classmethod
    def checked(
        cls, method: str, key: Array, tolerance: float | None, max_sweeps: int | None
    ) -> Self:
        if max_sweeps is not None:
            require_count("max_sweeps", max_sweeps)
        if tolerance is not None and not 0 < tolerance <= 1:
            raise ValueError(f"tolerance must be above 0 and at most 1; got {tolerance!r}")
        return cls(method, Stream.of(key), tolerance, max_sweeps)

    def require_eager(self, *given: Any) -> None:
        if is_traced(given, self.stream, jax.device_put(0)):
            raise TypeError(
                f"{self.method} decides on the host when to stop, so it cannot run under jit, vmap "
                "or grad; use contrastive_loss there"
            )
