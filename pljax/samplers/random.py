"""Counter-based random words that fuse into the kernel which uses them.

The generator is Threefry4x32 with 12 rounds (Salmon, Moraes, Dror and Shaw, "Parallel random
numbers: as easy as 1, 2, 3", 2011), which passes TestU01's BigCrush.
"""

import enum
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array, float_dtype, is_traced

ROUNDS = 12
ROTATIONS = ((10, 26), (11, 21), (13, 27), (23, 5), (6, 20), (17, 11), (25, 10), (18, 20))
KEY_PARITY = 0x1BD11BDA
Word = np.uint32


def threefry(key: Sequence[Array], counter: Sequence[Array], rounds: int = ROUNDS) -> list[Array]:
    """Four random words from four key words and four counter words."""

    def mix(a: Array, b: Array, bits: int) -> tuple[Array, Array]:
        a = a + b
        return a, ((b << Word(bits)) | (b >> Word(32 - bits))) ^ a

    keys = [*key, key[0] ^ key[1] ^ key[2] ^ key[3] ^ Word(KEY_PARITY)]
    words = [word + keys[i] for i, word in enumerate(counter)]
    for done in range(1, rounds + 1):
        first, second = ROTATIONS[(done - 1) % 8]
        (a, b), (c, d) = mix(words[0], words[1], first), mix(words[2], words[3], second)
        words = [a, d, c, b]
        if done % 4 == 0:
            words = [word + keys[(done // 4 + i) % 5] for i, word in enumerate(words)]
            words[3] = words[3] + Word(done // 4)
    return words


# Traced once for each shape, however many words and kernels need it.
_threefry = jax.jit(threefry, inline=True)


class Use(enum.IntEnum):
    """What words are drawn for, so that two uses in one step never share them."""

    SITES = 0
    BLACK = 1
    WHITE = 2
    BONDS = 3
    MIRROR = 4
    REFLECTION = 5
    START = 6


class Stream(NamedTuple):
    """A place in the random sequence of one key."""

    seed: Array
    step: Array = Word(0)
    row: Array = Word(0)
    branch: Array = Word(0)

    @classmethod
    def of(cls, key: Array) -> Self:
        if not isinstance(key, jax.Array | np.ndarray):
            raise TypeError(f"key must be a JAX key, such as jax.random.key(0); got {key!r}")
        seed = jax.random.key_data(key)
        if seed.ndim != 1:
            raise ValueError("key must be a single key; use jax.vmap for several")
        seed = seed if seed.shape == (2,) else jax.random.bits(key, (2,), jnp.uint32)
        return cls(seed if is_traced(seed) else np.asarray(seed))

    def advanced(self) -> Self:
        return self._replace(step=self.step + Word(1))

    def fork(self, number: int) -> Self:
        """One of 15 independent streams."""
        return self._replace(branch=self.branch * Word(16) + Word(number))

    def words(self, use: Use, shape: tuple[int, ...], count: int) -> list[Array]:
        size = math.prod(shape)
        if size > 2**32:
            raise ValueError(
                f"{size:,} sites at once is past the limit of 2³²; ask for fewer draws"
            )
        index = sum(
            jax.lax.broadcasted_iota(jnp.uint32, shape, axis) * Word(math.prod(shape[axis + 1 :]))
            for axis in range(len(shape))
        )
        # The index is mixed first with the step, or XLA would hoist that round into memory.
        purpose = self.branch << 4 | Word(use)
        key = (self.seed[0], self.seed[1], Word(0), Word(0))
        counters = [
            (index, self.step, self.row | Word(block << 24), purpose)
            for block in range(-(-count // 4))
        ]
        return [word for counter in counters for word in _threefry(key, counter)][:count]

    def uniforms(self, use: Use, shape: tuple[int, ...], count: int = 1) -> list[Array]:
        """Numbers in [0, 1), of 24 bits each."""
        words = self.words(use, shape, count)
        return [(word >> 8).astype(jnp.int32).astype(float_dtype()) * 2.0**-24 for word in words]
