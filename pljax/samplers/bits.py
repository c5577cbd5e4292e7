"""Arithmetic on 32 sites at once, one in each bit of a word."""

import functools
import operator
from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array
from pljax.samplers.random import Word

NONE, ALL = Word(0), Word(0xFFFFFFFF)
TAIL = 21  # trailing bits of a threshold, which are compared for one site at a time


def any_of(words: Iterable[Array]) -> Array:
    return functools.reduce(operator.or_, words)


def spread(flag: Array) -> Array:
    """A word of 32 copies of `flag`."""
    return jnp.where(flag, ALL, NONE)


def popcount(words: Array) -> Array:
    return jax.lax.population_count(words).astype(jnp.int32)


def add(a: Array, b: Array, c: Array, d: Array, extra: Array = NONE) -> list[Array]:
    """The three binary digits of a sum of bits that is at most four."""
    odd = a ^ b ^ c ^ d
    carry = ((a ^ b) & (c ^ d)) | (odd & extra)
    first, second = a & b, c & d
    return [odd ^ extra, first ^ second ^ carry, (first & second) | (carry & (first | second))]


def equals(digits: list[Array], number: int) -> Array:
    matches = (digit if number >> place & 1 else ~digit for place, digit in enumerate(digits))
    return functools.reduce(operator.and_, matches)


def thresholds(probabilities: Array, planes: int) -> Array:
    """For each probability, its `planes` leading bits as a word each, then its tail as a number."""
    scale = 2.0 ** (planes + TAIL)
    fixed = jnp.minimum(probabilities * scale, scale * (1 - 2.0**-24)).astype(Word)[..., None]
    places = np.arange(planes + 1, dtype=Word)
    leading = spread(fixed >> (planes + TAIL - 1 - places) & 1)
    return jnp.where(places < planes, leading, fixed & (2**TAIL - 1))


def bernoulli(random: list[Array], table: Array) -> tuple[list[Array], Array]:
    """An independent Bernoulli trial in each bit, for each row of `thresholds`.

    `random` holds a word for each plane, and two more. A site whose first set bit is in word k,
    which has chance 2⁻ᵏ, takes bit k of the probability. A site with none compares the tail with
    a number of its own, of which the last two words make three.

    Also returns the sites that come after the third such site in their word. They must sit this
    update out, which depends only on other sites' random bits, so the stationary distribution
    stays exact, and every site that moves has used all the bits of its threshold.
    """
    *planes, high, low = random
    rows = range(table.shape[0])
    undecided, successes = ALL, [NONE for _ in rows]
    for place, plane in enumerate(planes):
        decided = undecided & plane
        undecided ^= decided
        successes = [successes[row] | (decided & table[row, place]) for row in rows]
    tied = NONE
    for tail in (high >> 11, low >> 11, (high & 0x7FF) << 10 | (low & 0x3FF)):
        tied = undecided & -undecided
        undecided ^= tied
        below = [tail.astype(jnp.int32) < table[row, -1].astype(jnp.int32) for row in rows]
        successes = [successes[row] | jnp.where(below[row], tied, NONE) for row in rows]
    return successes, -(tied + tied)
