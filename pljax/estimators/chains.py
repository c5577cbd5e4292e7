"""The chains that stand for a data set: free ones, and ones held at the sites that were seen."""

from typing import Any

import numpy as np

from pljax._loop import Progress
from pljax._tracing import Array, PyTree
from pljax.models import Model
from pljax.models.observations import Observations
from pljax.samplers.choice import AnyKernel, kernel_for_rows
from pljax.samplers.random import Stream
from pljax.samplers.running import Recorder, Statistics, begin, begin_at, measure_at

SITES_AT_ONCE = 2**19  # enough to keep a device busy
CHAINS = 32
PARTS = 32


def count_chains(sites: int, least: int = 1, most: int = CHAINS) -> int:
    return int(np.clip(SITES_AT_ONCE // sites, least, max(least, most)))


def as_state(data: Observations) -> Array:
    """The data as the x of one chain of `kernel_for_rows`."""
    return data.x if data.rows == 1 else data.x[None]


def statistics_in_parts(
    kernel: AnyKernel, chains: int, most: int = PARTS, depth: int = 1
) -> Statistics:
    parts = min(most, kernel.max_parts(depth))
    return Statistics(parts if parts >= 8 and chains < 16 else 1)


class Chains:
    """Records a measure of the model and the same measure of the data.

    `weight` × the first, minus the second, has mean zero when the two match.
    """

    def __init__(
        self,
        model: Model,
        theta: PyTree,
        data: Observations,
        stream: Stream,
        progress: Progress,
        measure: Any = None,
        kernel: str = "auto",
        init: Array = None,
    ) -> None:
        self.data, self.progress, self.stream = data, progress, stream
        self.counts = np.ones(data.rows) if data.row_weights is None else data.row_weights
        if data.row_weights is not None and (data.observed is not None or not data.share_a_model):
            raise ValueError(
                "a fit by sampling cannot weight rows that have unseen sites, or their own masks "
                "or inputs; repeat the rows instead"
            )
        self.distinct = data.take(slice(1)) if data.share_a_model else data
        self.weight = float(self.counts.sum()) if data.share_a_model else 1.0
        free = kernel_for_rows(model, theta, self.distinct, kernel)
        # A chain that is not known to start well needs a second, started elsewhere, as a witness.
        least = 1 if free.has_ordered_start(theta) else 2
        chains = count_chains(self.distinct.x.size, least, min(int(CHAINS * self.weight), 4096))
        self.free = self._recorder(free, chains, measure)
        self.clamped = None
        if data.observed is not None:
            clamped = kernel_for_rows(model, theta, data, "auto", clamp=True)
            self.clamped = self._recorder(clamped, count_chains(data.x.size, 2), measure)
        self.restart(theta, init)

    def _recorder(self, kernel: AnyKernel, chains: int, measure: Any) -> Recorder:
        return Recorder(
            kernel, chains, measure or statistics_in_parts(kernel, chains), self.progress
        )

    def restart(self, theta: PyTree, init: Array = None) -> None:
        free, clamped = self.free, self.clamped
        done = max(each.steps for each in (free, clamped) if each)
        self.stream = self.stream._replace(step=np.uint32(done))
        if init is None:
            x = None if free.kernel.has_ordered_start(theta) else self.distinct.x
            free.run = begin(free.kernel, theta, self.stream.fork(1), free.chains, x)
        else:
            init = init if self.distinct.rows == 1 else init[None]
            free.run = begin_at(free.kernel, init, self.stream.fork(1), free.chains)
        if clamped is not None:
            clamped.run = begin(
                clamped.kernel, theta, self.stream.fork(2), clamped.chains, self.data.x
            )

    def patience(self, theta: PyTree) -> int:
        return max(int(each.kernel.patience(theta)) for each in (self.free, self.clamped) if each)

    def of_data(self, about: PyTree) -> np.ndarray:
        """The measure of complete data, summed over its rows."""
        shared = self.data.share_a_model
        x = self.data.x if shared else as_state(self.data)
        each = np.asarray(measure_at(self.free.kernel, self.free.measure, x, about), np.float64)
        return np.tensordot(self.counts, each, 1) if shared else each[0]
