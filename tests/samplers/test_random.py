import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pljax.samplers import bits
from pljax.samplers.random import Stream, Use, threefry

ONES = "ffffffff " * 8
PI = "243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 082efa98 ec4e6c89"


def words(text):
    return [jnp.uint32(int(word, 16)) for word in text.split()]


# The known answers that the generator's authors publish with Random123: counter, key, result.
@pytest.mark.parametrize(
    ("rounds", "given", "expected"),
    [
        (13, "0 " * 8, "531c7e4f 39491ee5 2c855a92 3d6abf9a"),
        (13, PI, "4aa71d8f 734738c2 431fc6a8 ae6debf1"),
        (20, ONES, "2a881696 57012287 f6c7446e a16a6732"),
        (20, PI, "59cd1dbb b8879579 86b5d00c ac8b6d84"),
    ],
)
def test_threefry_gives_the_published_answers(rounds, given, expected):
    found = threefry(words(given)[4:], words(given)[:4], rounds)
    if rounds % 2:  # the words change places each round
        found = [found[i] for i in (0, 3, 2, 1)]
    assert found == words(expected)


def test_steps_uses_rows_and_branches_share_no_words():
    first = Stream.of(jax.random.key(0))
    streams = [first, first.advanced(), first.fork(1), first.fork(2), first.fork(1).fork(1)]
    streams += [first._replace(row=np.uint32(1)), Stream.of(jax.random.key(1))]
    found = np.ravel([s.words(use, (3, 4), 8) for s in streams for use in Use])
    assert len(np.unique(found)) == len(found)


def test_old_and_new_keys_agree_and_seeds_are_refused():
    assert np.array_equal(Stream.of(jax.random.PRNGKey(3)).seed, Stream.of(jax.random.key(3)).seed)
    with pytest.raises(TypeError, match="JAX key"):
        Stream.of(3)


def as_bits(words):
    return np.unpackbits(np.asarray(words).view(np.uint8)).reshape(-1, 32).astype(bool)


@pytest.mark.parametrize(("planes", "resting"), [(6, 1 / 280), (10, 1.2e-6)])
def test_bernoulli_trials_have_their_probability_and_are_independent(planes, resting):
    chances = np.array([0.5, 0.3, 2.0**-planes / 3, 1e-5, 1 - 1e-5], np.float32)
    random = Stream.of(jax.random.key(0)).words(Use.SITES, (400_000,), planes + 2)
    successes, skipped = bits.bernoulli(random, bits.thresholds(chances, planes))
    moves = ~as_bits(skipped)
    assert abs(1 - moves.mean() - resting) < 0.1 * resting + 2e-6
    for chance, success in zip(chances.astype(float), map(as_bits, successes), strict=True):
        count = moves.sum()
        assert (
            abs(success[moves].sum() - chance * count)
            < 4.5 * (count * chance * (1 - chance)) ** 0.5
        )
    # The rarest trials rest on the tails alone, so two in one word would show any that are shared.
    chance, rare = chances[2], as_bits(successes[2]) & moves
    together = (rare.sum(1) * (rare.sum(1) - 1) // 2).sum()
    expected = len(rare) * 32 * 31 / 2 * chance**2
    assert abs(together - expected) < 4.5 * expected**0.5 + 0.03 * expected


def test_thresholds_keep_at_least_24_bits():
    table = np.asarray(bits.thresholds(np.float32([0.75, 0.75 + 2.0**-24]), 6))
    assert table[1, -1] - table[0, -1] == 8
