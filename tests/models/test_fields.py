"""Each built-in fast path against the generic one, and both against plain NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pljax import estimators, models
from pljax.models.lattice import Lattice
from tests import oracles

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=25)
OFFSETS = [(1, 0), (0, 1), (2, -1)]


def random_like(theta, rng):
    return jax.tree.map(lambda value: rng.normal(0, 0.5, value.shape).astype(np.float32), theta)


def local(**structure):
    return models.Custom.local(
        {"pull": 0.3, "tilt": 0.1},
        (4, 5),
        (0, 1, 3),
        pair=lambda t, a, b, k: t["pull"] * (k + 1) * jnp.sin(a - 2 * b),
        site=lambda t, a: t["tilt"] ** 2 * a,
        **structure,
    )


CASES = {
    "ising": (models.IsingLattice((4, 5), field=True), None),
    "ising torus": (models.IsingLattice((2, 5), periodic=True), None),
    "ising by axis": (models.IsingLattice((3, 2, 3)), {"coupling": np.zeros(3)}),
    "ising varying": (
        models.IsingLattice((4, 5), field=True),
        {"coupling": np.zeros((2, 4, 5)), "field": np.zeros((4, 5))},
    ),
    "potts varying": (
        models.PottsLattice((4, 5), 11, OFFSETS, field=True, periodic=True),
        {"coupling": np.zeros((3, 4, 5)), "field": np.zeros((4, 5, 11))},
    ),
    "local": (local(offsets=OFFSETS), None),
    "edges": (local(edges=[(0, 7), (7, 3), (19, 0), (7, 19)]), None),
} | {
    family: (models.PottsLattice((4, 5), 4, OFFSETS, family=family, field=True), None)
    for family in ("shared", "offset", "absolute_difference", "difference", "symmetric", "free")
}


@pytest.mark.parametrize("name", CASES)
def test_fast_paths_equal_the_generic_one(name):
    (model, theta), rng = CASES[name], np.random.default_rng(0)
    theta = random_like(theta or model.start(), rng)
    x, mask = rng.choice(model.support.points, (3, *model.shape)), rng.random(model.shape) < 0.8

    def log_density(theta, x, mask):
        return model.given(mask=mask).log_density(theta, x)

    generic = models.Custom(log_density, theta, model.shape, model.support.values)

    @jax.jit
    def everything(model):
        objective = jax.value_and_grad(estimators.pseudo_likelihood, 1)
        return objective(model, theta, x, mask=mask), model.statistics(theta, x[0])

    for fast, slow in zip(*map(jax.tree.leaves, map(everything, (model, generic))), strict=True):
        np.testing.assert_allclose(fast, slow, atol=2e-5, rtol=2e-5)


@pytest.mark.parametrize(
    "model",
    [
        models.IsingLattice((30, 31), field=True),
        models.PottsLattice(
            (30, 31), 3, [(1, 1), (0, 2)], family="free", field=True, periodic=True
        ),
    ],
)
def test_the_table_of_neighbourhoods_gives_the_same_objective(model):
    rng = np.random.default_rng(0)
    theta, x = random_like(model.start(), rng), rng.choice(model.support.points, (2, *model.shape))
    given = {"mask": rng.random(x.shape) < 0.9, "observed": rng.random(x.shape) < 0.9}
    objective = jax.value_and_grad(estimators.pseudo_likelihood, 1)
    tabulated = objective(model, theta, x, **given)
    direct = objective(model, theta, x, site_weights=np.ones(model.shape), **given)
    for fast, slow in zip(*map(jax.tree.leaves, (tabulated, direct)), strict=True):
        np.testing.assert_allclose(fast, slow, atol=1e-5)


@SEEDED
@given(st.lists(st.integers(1, 5), min_size=1, max_size=3).map(tuple), st.booleans())
def test_ising_statistics(shape, periodic):
    model = models.IsingLattice(shape, True, periodic)
    x = np.random.default_rng(len(shape)).choice([-1, 1], shape)
    bonds, spins = oracles.ising_statistics(x, shape, periodic)[0]
    assert jax.jit(model.statistics)(model.start(), x) == {"coupling": bonds, "field": spins}


def test_counts_stay_exact_past_float32():
    model, x = models.IsingLattice((3006, 4801)), np.ones((3006, 4801), np.int8)
    assert jax.jit(model.statistics)(model.start(), x)["coupling"] == 3005 * 4801 + 3006 * 4800


def test_site_varying_couplings_join_a_site_to_the_next():
    coupling, x = np.zeros((2, 3, 3)), np.ones((3, 3))
    coupling[1, 2, 0], x[2, 1] = 5.0, -1
    assert models.IsingLattice((3, 3)).log_density({"coupling": coupling}, x) == -5


def test_potts_counts_agreements_and_charges_for_differences():
    x = np.random.default_rng(0).integers(0, 3, (5, 6))
    model = models.PottsLattice((5, 6), 3, OFFSETS)
    expected = oracles.potts_statistics(x, (5, 6), OFFSETS)[0]
    assert np.array_equal(model.statistics(model.start(), x)["coupling"], expected)
    model = models.PottsLattice((5, 6), 3, [(0, 1)], family="difference")
    table = model.potentials({"coupling": [[1, 2, 3, 4]]})
    assert np.array_equal(-table[0], [[0, 3, 4], [2, 0, 3], [1, 2, 0]])


@SEEDED
@given(
    st.tuples(st.integers(1, 9), st.integers(1, 9)),
    st.sets(
        st.tuples(st.integers(0, 4), st.integers(-4, 4)).filter(lambda o: o > (0, 0)),
        min_size=1,
        max_size=3,
    ),
    st.booleans(),
)
def test_no_bond_joins_two_sites_of_one_colour(shape, offsets, periodic):
    colours, count = Lattice(shape, sorted(offsets), periodic).colouring()
    colours = np.broadcast_to(colours, shape).ravel()
    assert colours.min() >= 0 and colours.max() < count
    for offset in offsets:
        a, b = oracles.pairs(shape, offset, periodic)
        assert np.all(colours[a] != colours[b])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: models.IsingLattice((0, 3)), "positive whole numbers"),
        (lambda: models.IsingLattice((2.5, 3)), "positive whole numbers"),
        (lambda: models.IsingLattice((2**16, 2**16)), "more than"),
        (lambda: models.PottsLattice((3, 3), 1), "states must be"),
        (lambda: models.PottsLattice((3, 3), 3, family="onepar"), "family must be"),
        (lambda: models.PottsLattice((3, 3), 3, [(0, 0)]), "to itself"),
        (lambda: models.PottsLattice((3, 3), 3, [(0, 1), (0, -1)]), "opposite"),
        (lambda: models.PottsLattice((3, 3), 3, [(0, 1, 0)]), "tuples of 2"),
        (lambda: local(edges=[(0, 20)]), "outside 0..19"),
        (lambda: local(edges=[(3, 3)]), "to itself"),
        (lambda: local(edges=[(1, 2), (2, 1)]), "listed twice"),
        (lambda: models.Custom(jnp.dot, 0.0, 3, values=(1, 1)), "distinct"),
        (lambda: models.Custom(jnp.dot, 0.0, 3, domain=(0, np.inf)), "finite bounds"),
        (lambda: models.Custom(jnp.dot, 0.0, (300, 300)), "Custom.local"),
        (lambda: models.Custom(jnp.dot, {}, 3), "no numbers"),
    ],
)
def test_bad_models_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()
