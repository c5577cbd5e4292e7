"""The tuned kernel of the square Ising lattice: a checkerboard with 32 spins to a word."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array, PyTree, jit
from pljax.models import IsingLattice, Model
from pljax.models.lattice import slab_sums
from pljax.samplers import bits
from pljax.samplers.kernel import GIBBS_PERIOD, Kernel, Step, is_due
from pljax.samplers.random import Stream, Use, Word

# Site (i, j) has colour (i + j) % 2, and is bit j // 2 % 32 of word j // 64 in that colour's row i.
Board = tuple[Array, Array]
NEIGHBOUR_SUMS = np.arange(-4, 5)
# Thresholds of 31 and 27 bits; one site in 10⁶, and one in 280, sits out a sweep (see bits.py).
PLANES = {"gibbs": 10, "metropolis": 6, "cluster": 6}


class Geometry(NamedTuple):
    exists: Board
    free: Board
    links: list[list[Array]]
    missing: list[list[Array]]  # for each colour, the binary digits of the absent neighbours' count
    bonds: list[Array]  # the white sites that have each of the four neighbours


def applies(model: Model, theta: PyTree) -> bool:
    if type(model) is not IsingLattice or len(model.shape) != 2:
        return False
    two_colours = not model.structure.periodic or not any(side % 2 for side in model.shape)
    return two_colours and model.has_scalar_parameters(theta)


def _odd_rows(rows: int) -> Array:
    return jax.lax.broadcasted_iota(jnp.int32, (rows, 1), 0) & 1 == 1


def _by_colour(even_columns: Array, odd_columns: Array) -> Board:
    """Sorts columns into colours, or back."""
    odd = _odd_rows(even_columns.shape[-2])
    return jnp.where(odd, odd_columns, even_columns), jnp.where(odd, even_columns, odd_columns)


def _flat(words: Array) -> Array:
    return words.reshape(*words.shape[:-2], -1)


def _in_rows(words: Array, rows: int) -> Array:
    return words.reshape(*words.shape[:-1], rows, -1)


def pack(flags: Array) -> Board:
    padding = [(0, 0)] * (flags.ndim - 1) + [(0, -flags.shape[-1] % 64)]
    pairs = jnp.pad(flags, padding).reshape(*flags.shape[:-1], -1, 32, 2).astype(jnp.uint32)
    places = np.arange(32, dtype=Word)
    black, white = _by_colour(*((pairs[..., i] << places).sum(-1, dtype=Word) for i in (0, 1)))
    return _flat(black), _flat(white)


def unpack(board: Board, shape: tuple[int, ...]) -> Array:
    even, odd = (words[..., None] for words in _by_colour(*(_in_rows(w, shape[0]) for w in board)))
    places = np.arange(64, dtype=Word)
    flags = jnp.where(places % 2 == 0, even, odd) >> (places // 2) & 1 == 1
    return _flat(flags)[..., : shape[1]]


def neighbours(model: Model, words: Array, links: list[Array]) -> list[Array]:
    """The four neighbours of each site, from the other colour's words; 0 where there is none.

    All are slices of one padded array, which is the form that XLA vectorises.
    """
    size = words.shape[-1]
    stride, last = size // model.shape[0], _last_bit(model)
    above, below = words[..., -stride:], words[..., :stride]
    if not model.graph.periodic:
        above = below = jnp.zeros_like(above)
    padded = jnp.concatenate([above, words, below], -1)

    def moved(offset: int) -> Array:
        return padded[..., stride + offset : stride + offset + size]

    beside = [words << 1 | moved(-1) >> 31, words >> 1 | moved(1) << 31]
    if model.graph.periodic:
        beside += [moved(stride - 1) >> last, moved(1 - stride) << last]
    side = bits.any_of(value & link for value, link in zip(beside, links, strict=True))
    return [moved(-stride), moved(stride), words, side]


def _last_bit(model: Model) -> int:
    return (model.shape[1] - 1) // 2 % 32


def _links(model: Model, word: Array, colour: int) -> list[Array]:
    """The sites whose fourth neighbour is to the left, to the right, or round either border."""
    looks_right = bits.spread(_odd_rows(model.shape[0]) ^ bool(colour))
    first = jnp.where(word == 0, Word(1), Word(0))
    last = jnp.where(word == word.shape[1] - 1, Word(1) << _last_bit(model), Word(0))
    links = [~looks_right & ~first, looks_right & ~last, ~looks_right & first, looks_right & last]
    return [_flat(link) for link in links[: 4 if model.graph.periodic else 2]]


@jit
def geometry(model: Model, free: Array) -> Geometry:
    rows, width = model.shape
    word = jax.lax.broadcasted_iota(jnp.int32, (rows, -(-width // 64)), 1)
    if model.mask is None:
        counts = (jnp.clip((width + 1 - i - 64 * word) >> 1, 0, 32).astype(Word) for i in (0, 1))
        black, white = _by_colour(*(~(bits.ALL << count) for count in counts))
        exists = _flat(black), _flat(white)
    else:
        exists = pack(model.mask)
    links = [_links(model, word, colour) for colour in (0, 1)]
    present = [neighbours(model, exists[1 - colour], links[colour]) for colour in (0, 1)]
    missing = [bits.add(*(~there for there in four)) for four in present]
    bonds = [there & exists[1] for there in present[1]]
    return Geometry(exists, exists if free is None else pack(free), links, missing, bonds)


class PackedKernel(Kernel):
    sweeps_per_cluster_move = 128
    updates_in_a_blink = 2**27
    budget = 200_000

    def free(self) -> Array:
        whole = self.model.mask is None and not self.clamped
        return None if whole else unpack(self.sites.free, self.model.shape)

    def init(self, x: Array) -> Board:
        black, white = pack(x > 0)
        return black & self.sites.exists[0], white & self.sites.exists[1]

    def position(self, state: Board) -> Array:
        return jnp.where(unpack(state, self.model.shape), np.int8(1), np.int8(-1))

    def _spin_sums(self, state: Board) -> Array:
        """(chains, words)."""
        up, sites = (sum(map(bits.popcount, board)) for board in (state, self.sites.exists))
        return 2 * up - sites

    def _sums(self, state: Board, parts: int, spins: bool) -> Array:
        black, white = state
        around = zip(
            neighbours(self.model, black, self.sites.links[1]), self.sites.bonds, strict=True
        )
        broken = bits.add(*((white ^ value) & there for value, there in around))
        bonds = sum(map(bits.popcount, self.sites.bonds))
        bonds -= sum(bits.popcount(digit) << (place + 1) for place, digit in enumerate(broken))
        sums = [bonds, self._spin_sums(state)] if spins else [bonds]
        return jnp.stack(
            [
                jax.vmap(lambda s: slab_sums(_in_rows(s, self.model.shape[0]), parts))(s)
                for s in sums
            ],
            -1,
        )

    def statistics(self, theta: PyTree, state: Board, parts: int) -> Array:
        return self._sums(state, parts, "field" in theta)

    def log_density(self, theta: PyTree, state: Board) -> Array:
        sums = self.statistics(theta, state, 1)[:, 0]
        return sum(theta[name] * sums[:, i] for i, name in enumerate(sorted(theta)))

    def monitors(self, theta: PyTree, state: Board) -> Array:
        return jnp.abs(self._sums(state, 1, True)[:, 0]).astype(jnp.float32)

    def reflect(self, theta: PyTree, state: Board, stream: Stream) -> Board:
        gain = -2 * theta.get("field", 0.0) * self._spin_sums(state).sum(1)
        flips = stream.uniforms(Use.REFLECTION, gain.shape)[0] < jax.nn.sigmoid(gain)
        flips, exists = bits.spread(flips)[:, None], self.sites.exists
        return state[0] ^ (flips & exists[0]), state[1] ^ (flips & exists[1])

    def sweep(self, theta: PyTree) -> Step:
        local_field = theta["coupling"] * NEIGHBOUR_SUMS + theta.get("field", 0.0)
        # Neighbour sums that share a probability share a comparison.
        groups = [[i] for i in range(9)] if "field" in theta else [[i, 8 - i] for i in range(5)]
        planes = PLANES[self.method]
        cost = 2 * jnp.abs(local_field[: len(groups)])
        tables = bits.thresholds(jnp.stack([jax.nn.sigmoid(-cost), jnp.exp(-cost)]), planes)
        favours_up = bits.spread(local_field >= 0)

        def step(state: Board, stream: Stream) -> Board:
            is_gibbs = (self.method == "gibbs") | is_due(stream, GIBBS_PERIOD)
            table = jnp.where(is_gibbs, tables[0], tables[1])

            def update(colour: int, spins: Array, others: Array) -> Array:
                # An absent neighbour counts as half of one that is up.
                odd, pair, all_four = self.sites.missing[colour]
                around = neighbours(self.model, others, self.sites.links[colour])
                ones, twos, fours = bits.add(*around, extra=pair)
                level = [odd, ones, twos | all_four, fours]
                has_sum = [bits.equals(level, i) for i in range(9)]
                use = Use.WHITE if colour else Use.BLACK
                random = stream.words(use, spins.shape, planes + 2)
                successes, skipped = bits.bernoulli(random, table)
                defies = bits.any_of(
                    success & bits.any_of(has_sum[i] for i in group)
                    for success, group in zip(successes, groups, strict=True)
                )
                favoured = bits.any_of(has_sum[i] & favours_up[i] for i in range(9))
                # Metropolis always turns a spin that defies its field, and Gibbs forgets it.
                new = favoured ^ (defies & (bits.spread(is_gibbs) | ~(spins ^ favoured)))
                return spins ^ ((spins ^ new) & self.sites.free[colour] & ~skipped)

            black = update(0, *state)
            return black, update(1, state[1], black)

        return step
