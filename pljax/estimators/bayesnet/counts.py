"""The node-average likelihood of discrete nodes, from counts."""

import jax
import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array, precision

CELLS = 4  # of a family's table, counted in one call
WORDS = 16  # of 64 rows each, counted in one step
LEVELS = 32  # the columns' levels are padded to a multiple of this


class Counts:
    """Holds, for every level of every discrete column, its rows as a string of bits."""

    def __init__(self, x: np.ndarray, sizes: np.ndarray) -> None:
        self.sizes, self.rows = sizes, len(x)
        self.columns = np.flatnonzero(sizes)
        self.starts = np.cumsum(sizes) - sizes
        self.codes = {int(i): np.fmax(x[:, i], -1).astype(np.int16) for i in self.columns}
        whole = np.arange(len(x) + 1)
        self.xlogx = whole * np.log(np.maximum(whole, 1))
        # Padding to a power of two lets tables of many sizes share one compiled program.
        self.steps = -(-len(x) // (64 * WORDS))
        words = WORDS * max(8, 1 << (self.steps - 1).bit_length())
        self.bits = np.zeros((-(-sizes.sum() // LEVELS) * LEVELS, words), np.uint64)
        for i, codes in self.codes.items():
            packed = np.packbits(codes == np.arange(sizes[i], dtype=np.int16)[:, None], axis=1)
            self._levels(i).view(np.uint8)[:, : packed.shape[1]] = packed
        with precision(True):
            self.on_device = jax.device_put(np.ascontiguousarray(self.bits.T))

    def _levels(self, column: int) -> np.ndarray:
        return self.bits[self.starts[column] : self.starts[column] + self.sizes[column]]

    def configurations(self, columns: list[int]) -> tuple[np.ndarray, np.ndarray, int]:
        """Each row's configuration, whether it has one, and how many there can be.

        Where they would outnumber the rows, only those that occur are numbered, and one more.
        """
        index, present, count = np.zeros(self.rows, np.intp), np.ones(self.rows, bool), 1
        for i in columns:
            present &= self.codes[i] >= 0
            index, count = index * self.sizes[i] + self.codes[i], count * int(self.sizes[i])
            if count > self.rows:
                found, index = np.unique(index, return_inverse=True)
                count = len(found) + 1
        return index, present, count

    def average(self, child: int, parents: list[int]) -> float:
        index, present, count = self.configurations(parents)
        codes, size = self.codes[child], self.sizes[child]
        cells = (index * size + codes)[present & (codes >= 0)]
        table = np.bincount(cells, minlength=count * size).reshape(count, size)
        total = self.xlogx[table].sum() - self.xlogx[table.sum(1)].sum()
        return total / len(cells) if len(cells) else -np.inf

    def averages_with_each(self, child: int, parents: list[int]) -> np.ndarray:
        """`average` with each column in turn as one more parent."""
        words = self.bits.shape[1]
        cells = np.full((1, words), ~np.uint64(0))
        for i in [*parents, child]:
            cells = (cells[cells.any(1), None] & self._levels(i)).reshape(-1, words)
        occupied = np.flatnonzero(cells.any(1))
        table = np.zeros((len(cells), self.sizes.sum()), np.intp)
        table[occupied] = self._overlaps(cells[occupied])[:, : table.shape[1]]
        table = table.reshape(-1, self.sizes[child], table.shape[1])
        margins = table.sum(1)
        by_level = self.xlogx[table].sum((0, 1)) - self.xlogx[margins].sum(0)
        total = np.add.reduceat(by_level, self.starts[self.columns])
        rows = np.add.reduceat(margins.sum(0), self.starts[self.columns])
        averages = np.full(len(self.sizes), -np.inf)
        averages[self.columns] = np.where(rows > 0, total / np.maximum(rows, 1), -np.inf)
        return averages

    def _overlaps(self, cells: np.ndarray) -> np.ndarray:
        padded = np.zeros((len(cells) // CELLS + 1, CELLS, cells.shape[1]), np.uint64)
        padded.reshape(-1, cells.shape[1])[: len(cells)] = cells
        batches = padded[: max(1, -(-len(cells) // CELLS))]
        with precision(True):
            found = [_overlaps(batch, self.on_device, self.steps) for batch in batches]
        return np.concatenate(found)[: len(cells)]


@jax.jit
def _overlaps(cells: Array, levels: Array, steps: Array) -> Array:
    """The rows that each cell shares with each level. XLA vectorises this, but not a `sum`."""

    def step(i: Array, total: Array) -> Array:
        left = jax.lax.dynamic_slice_in_dim(cells, i * WORDS, WORDS, axis=1)
        right = jax.lax.dynamic_slice_in_dim(levels, i * WORDS, WORDS)
        return total + sum(
            jax.lax.population_count(left[:, k, None] & right[k]) for k in range(WORDS)
        )

    return jax.lax.fori_loop(0, steps, step, jnp.zeros((CELLS, levels.shape[1]), jnp.uint64))
