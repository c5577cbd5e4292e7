import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pljax import ConvergenceWarning, _loop, models, samplers
from pljax.models.lattice import Lattice
from pljax.samplers.choice import build_kernel
from pljax.samplers.cluster import components
from pljax.samplers.packed import PackedKernel
from tests import oracles

KEY = jax.random.key(0)
MODEL = models.IsingLattice((9, 70))
THETA = {"coupling": 0.3}


@settings(derandomize=True, deadline=None, max_examples=12, database=None)
@given(
    st.integers(1, 7),
    st.sampled_from([1, 2, 5, 63, 64, 66, 128, 131]),
    st.booleans(),
    st.booleans(),
)
def test_packing_keeps_the_spins_and_their_statistics(rows, width, periodic, masked):
    shape = (rows + rows % 2, width + width % 2) if periodic else (rows, width)
    rng = np.random.default_rng(rows * width)
    x, mask = rng.choice([-1, 1], (3, *shape)), rng.random(shape) < 0.8 if masked else None
    model = models.IsingLattice(shape, True, periodic).given(mask=mask)
    kernel = build_kernel(model, model.start())
    assert isinstance(kernel, PackedKernel)
    back, statistics = jax.jit(
        lambda k, x: (k.position(k.init(x)), k.statistics(model.start(), k.init(x), 2).sum(1))
    )(kernel, x)
    assert np.all((back == x) | (~mask if masked else False))
    assert np.array_equal(statistics, oracles.ising_statistics(x, shape, periodic, mask))


@pytest.mark.parametrize("periodic", [False, True])
def test_the_packed_kernel_agrees_with_the_generic_one_across_words(periodic):
    shape, theta = (4, 134), {"coupling": 0.35, "field": 0.1}
    model = models.IsingLattice(shape, True, periodic)
    options = {"key": KEY, "draws": 3000, "kernel": "gibbs", "sweeps": 40}
    fast = np.asarray(samplers.sample(model, theta, **options))
    slow = np.asarray(samplers.sample(model, theta | {"coupling": [0.35, 0.35]}, **options))
    for axis in (1, 2):
        oracles.assert_mean(fast * np.roll(fast, 1, axis) - slow * np.roll(slow, 1, axis), 0, 5)


def test_clusters_are_the_connected_components():
    shape = (31, 40)
    lattice, rng = Lattice(shape, periodic=True), np.random.default_rng(0)
    bonds = rng.random((2, 1, *shape)) < 0.5
    found = np.asarray(components(lattice, list(bonds), (1, *shape))).ravel()
    ends = [
        oracles.pairs(shape, o, True)[:, b.ravel()]
        for o, b in zip(lattice.offsets, bonds, strict=True)
    ]
    ends = np.concatenate(ends, 1)
    count, labels = connected_components(
        coo_array((np.ones(ends.shape[1]), ends), (found.size,) * 2)
    )
    assert len(set(found)) == count == len(set(zip(found, labels, strict=True)))


def test_draws_depend_on_the_key_and_not_on_tracing_or_chunks(monkeypatch):
    def draw(theta, key):
        return samplers.sample(MODEL, theta, key=key, draws=2)

    eager = draw(THETA, KEY)
    assert eager.shape == (2, 9, 70) and eager.dtype == np.int8
    assert np.array_equal(eager, jax.jit(draw)(THETA, KEY))
    assert not np.array_equal(eager, draw(THETA, jax.random.key(1)))
    assert not np.array_equal(eager[0], eager[1])
    monkeypatch.setattr(_loop, "CHUNK_SECONDS", 0.0)
    assert np.array_equal(eager, draw(THETA, KEY))


def test_theta_can_differ_between_images_through_vmap():
    def draw(coupling):
        return samplers.sample(MODEL, {"coupling": coupling}, key=KEY)[0]

    both = jax.vmap(draw)(jnp.array([0.1, 0.7]))
    assert np.array_equal(both, [draw(0.1), draw(0.7)])


def test_zero_sweeps_return_the_start():
    init = np.random.default_rng(0).choice([-1, 1], MODEL.shape)
    assert np.array_equal(samplers.sample(MODEL, THETA, key=KEY, sweeps=0, init=init)[0], init)


def test_chains_that_never_agree_warn():
    # Two wells that no single move or relabelling connects.
    model = models.Custom(
        lambda t, x: t * jnp.abs(x[:3].sum() - x[3:].sum()) + t * (x[0] - x[3]) / 8,
        20.0,
        (6,),
        (0, 1, 3),
    )
    with pytest.warns(ConvergenceWarning, match="had not reached equilibrium"):
        samplers.sample(model, 20.0, key=KEY, draws=16, kernel="gibbs")


def test_progress_shows_only_where_somebody_watches(monkeypatch, capsys):
    monkeypatch.setattr(_loop, "QUIET_SECONDS", 0.0)
    samplers.sample(MODEL, THETA, key=KEY, draws=2)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(_loop, "_is_watched", lambda: True)
    samplers.sample(MODEL, THETA, key=KEY, draws=2)
    assert "sampling" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("theta", "options", "message"),
    [
        (THETA, {"kernel": "wolff"}, "kernel must be one of"),
        (THETA, {"draws": 0}, "draws must be"),
        (THETA, {"sweeps": -1}, "sweeps must be"),
        (THETA, {"init": np.zeros((9, 70))}, r"init must lie in \{-1, 1\}"),
        (THETA, {"init": np.ones((2, 9, 70))}, "pass draws=2"),
        (THETA, {"observed": np.ones((9, 70), bool)}, "pass them as init"),
        (THETA, {"mask": np.ones((9, 7), bool)}, "mask has shape"),
        (THETA, {"inputs": np.ones(3)}, "takes no inputs"),
        ({"coupling": np.nan}, {}, "log density is nan"),
        ({"coupling": 0.1, "field": 0.0}, {}, "field=True adds a field"),
        ({"coupling": np.ones(3)}, {}, r"has shape \(3,\)"),
    ],
)
def test_bad_arguments_are_named(theta, options, message):
    with pytest.raises(ValueError, match=message):
        samplers.sample(MODEL, theta, key=KEY, **options)
