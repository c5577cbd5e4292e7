"""Every kernel reaches the exact distribution."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

from pljax import models, samplers
from tests import oracles
from tests.oracles import all_states, assert_frequencies, assert_mean, state_numbers

KEY = jax.random.key(0)
KERNELS = ["gibbs", "metropolis", "cluster"]


def ising_probabilities(shape, periodic, coupling, field=0.0, mask=None):
    table = oracles.ising_statistics(all_states(shape), shape, periodic, mask)
    return softmax(table @ [coupling, field])


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(
    ("shape", "periodic"),
    [((2, 2), False), ((2, 2), True), ((1, 6), True), ((5,), True), ((2, 3), True)],
)
def test_from_every_start(kernel, shape, periodic):
    model, starts, chains = models.IsingLattice(shape, True, periodic), all_states(shape), 1000
    init = np.repeat(starts, chains, 0)
    for coupling, field in [(0.0, 0.0), (0.25, 0.0), (-0.25, 0.2)]:
        theta = {"coupling": coupling, "field": field}
        x = samplers.sample(
            model, theta, key=KEY, draws=len(init), kernel=kernel, sweeps=61, init=init
        )
        exact, found = ising_probabilities(shape, periodic, coupling, field), state_numbers(x)
        assert_frequencies(found, exact)
        for from_one_start in found.reshape(len(starts), chains):
            assert_frequencies(from_one_start, exact)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("shape", [(4, 4), (3, 3)])
def test_on_a_torus_from_every_start_and_from_stripes(kernel, shape):
    model, states = models.IsingLattice(shape, periodic=True), all_states(shape)
    bonds = oracles.ising_statistics(states, shape, True)[:, 0]
    classes = bonds - bonds.min()
    exact = np.bincount(classes, softmax(0.3 * bonds))
    i, j = np.indices(shape)
    traps = [np.where(pattern, 1, -1) for pattern in (i % 2, (i + j) % 4 < 2, (i + j) % 2)]
    init = np.concatenate([states, np.repeat(traps, 4000, 0)])
    x = samplers.sample(
        model, {"coupling": 0.3}, key=KEY, draws=len(init), kernel=kernel, sweeps=80, init=init
    )
    found = classes[state_numbers(x)]
    for group in [found[: len(states)], *found[len(states) :].reshape(len(traps), -1)]:
        assert_frequencies(group, exact)


@pytest.mark.parametrize(
    ("kernel", "draws", "sweeps", "shape"),
    [
        ("gibbs", 12_000, 1500, (8, 64)),
        ("metropolis", 12_000, 1000, (8, 64)),
        ("cluster", 4000, 40, (8, 16)),
        ("gibbs", 4000, 300, (7, 9)),
        ("metropolis", 4000, 200, (7, 9)),
        ("auto", 2000, None, (16, 16)),
    ],
)
def test_energy_and_specific_heat_at_the_critical_point(kernel, draws, sweeps, shape):
    model, theta = models.IsingLattice(shape, periodic=True), {"coupling": oracles.CRITICAL}
    x = samplers.sample(model, theta, key=KEY, draws=draws, kernel=kernel, sweeps=sweeps)
    bonds = oracles.ising_statistics(x, shape, True)[:, 0]
    mean, variance = oracles.derivatives(
        lambda point: oracles.torus_log_partition(point[0], *shape), np.array([oracles.CRITICAL])
    )
    assert_mean(bonds, mean[0])
    assert_mean((bonds - mean[0]) ** 2, variance[0, 0])


def test_default_draws_are_exact_where_single_sites_would_be_stuck():
    shape = (3, 4)
    model = models.IsingLattice(shape, field=True)
    table = oracles.ising_statistics(all_states(shape), shape)
    classes = np.unique(table, axis=0, return_inverse=True)[1]
    for coupling, field in [(1.5, 0.04), (-1.2, 0.5), (0.0, 0.0), (0.4, -0.3)]:
        x = samplers.sample(model, {"coupling": coupling, "field": field}, key=KEY, draws=3000)
        exact = np.bincount(classes, softmax(table @ [coupling, field]))
        assert_frequencies(classes[state_numbers(x)], exact)


def test_default_draws_of_a_cold_strip_have_their_domain_walls():
    shape, spins = (3, 400), np.array([-1, 1])

    def log_partition(point):
        pair = point[0] * np.outer(spins, spins)
        return oracles.strip_log_partition(pair, pair, np.zeros(2), shape)

    x = samplers.sample(models.IsingLattice(shape), {"coupling": 1.0}, key=KEY, draws=64)
    statistics = oracles.ising_statistics(x, shape)
    assert_mean(statistics[:, 0], oracles.derivatives(log_partition, np.ones(1))[0][0])
    assert np.abs(statistics[:, 1]).mean() < 0.9 * x[0].size


@pytest.mark.parametrize("coupling", [0.42, 0.6, -0.6])
def test_a_default_draw_of_a_large_lattice_has_the_exact_energy(coupling):
    shape = (600, 800)
    model = models.IsingLattice(shape, periodic=True)
    x = samplers.sample(model, {"coupling": coupling}, key=KEY)[0]
    mean, variance = oracles.derivatives(
        lambda point: oracles.torus_log_partition(point[0], *shape), np.array([abs(coupling)])
    )
    bonds = int(model.statistics(model.start(), x)["coupling"])
    assert abs(abs(bonds) - mean[0]) < 4.5 * variance[0, 0] ** 0.5


def test_a_field_too_small_for_float32_sums_still_tilts_the_phases():
    model, field = models.IsingLattice((40, 64), field=True), 2e-4
    x = samplers.sample(model, {"coupling": 0.9, "field": field}, key=KEY, draws=2000)
    sums = np.asarray(x, int).sum((1, 2))
    assert_mean(np.sign(sums), np.tanh(field * np.abs(sums).mean()))


@pytest.mark.parametrize("kernel", ["auto", *KERNELS])
def test_absent_and_clamped_sites(kernel):
    shape, theta = (3, 4), {"coupling": 0.5, "field": -0.1}
    mask, observed = np.ones((2, *shape), bool)
    mask[1, 1] = mask[2, 3] = False
    observed[:, 1:] = False
    init = np.where(observed, [[1.0], [-1.0], [1.0]], np.nan)
    options = {"init": init, "observed": observed, "mask": mask, "kernel": kernel}
    x = np.asarray(
        samplers.sample(models.IsingLattice(shape, True), theta, key=KEY, draws=8000, **options)
    )
    assert not x[:, ~mask].any()
    states = all_states(shape)
    allowed = np.all((states == np.where(mask, init, 1)) | (mask & ~observed), axis=(1, 2))
    exact = ising_probabilities(shape, False, 0.5, -0.1, mask) * allowed
    assert_frequencies(state_numbers(np.where(mask, x, 1)), exact / exact.sum())


def enumerated(model, theta, values, **given):
    states = all_states(model.shape, values)
    return softmax(
        np.array(jax.vmap(lambda x: model.given(**given).log_density(theta, x))(states), float)
    )


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("family", ["offset", "free"])
def test_potts(kernel, family):
    offsets = [(1, 0), (0, 1), (1, -1)]
    model = models.PottsLattice((2, 3), 3, offsets, family=family, field=True)
    rng = np.random.default_rng(0)
    theta = {name: rng.normal(0.2, 0.5, value.shape) for name, value in model.start().items()}
    x = samplers.sample(model, theta, key=KEY, draws=20_000, kernel=kernel, sweeps=100)
    exact = enumerated(model, theta, range(3))
    assert_frequencies(state_numbers(x, range(3)), exact)
    labels = np.tensordot(exact, all_states((2, 3), range(3))[..., None] == np.arange(3), 1)
    assert_mean(np.asarray(x)[..., None] == np.arange(3), labels)


@pytest.mark.parametrize("kernel", KERNELS)
def test_varying_parameters_in_three_dimensions(kernel):
    shape, rng = (2, 2, 2), np.random.default_rng(1)
    theta = {"coupling": rng.normal(0, 0.5, (3, *shape)), "field": rng.normal(0, 0.5, shape)}
    model = models.IsingLattice(shape, field=True)
    x = samplers.sample(model, theta, key=KEY, draws=20_000, kernel=kernel, sweeps=60)
    assert_frequencies(state_numbers(x), enumerated(model, theta, (-1, 1)))


@pytest.mark.parametrize("kernel", ["auto", "metropolis"])
def test_any_log_density_with_many_values(kernel):
    values = tuple(range(0, 20, 2))
    model = models.Custom(lambda t, x: t * jnp.cos(x[0] * x[1] / 20 - x[2]), 1.0, (3,), values)
    x = samplers.sample(model, 1.0, key=KEY, draws=30_000, kernel=kernel)
    assert_frequencies(state_numbers(x, values), enumerated(model, 1.0, values))


@pytest.mark.parametrize("kernel", KERNELS)
def test_local_model_on_edges_with_a_forbidden_pair(kernel):
    model = models.Custom.local(
        np.array([0.5, -0.4, 0.8, 0.2, 0.6]),
        (5,),
        (0, 1, 2),
        pair=lambda t, a, b, k: jnp.where(a + b == 4, -jnp.inf, t[k] * (a - b) * a),
        site=lambda t, a: 0.3 * a,
        edges=[(0, 1), (1, 2), (2, 0), (2, 3), (4, 3)],
    )
    options = {"kernel": kernel, "sweeps": 400, "init": np.zeros(5)}
    x = samplers.sample(model, model.start(), key=KEY, draws=5000, **options)
    assert_frequencies(state_numbers(x, range(3)), enumerated(model, model.start(), range(3)))


@pytest.mark.parametrize("kernel", ["auto", *KERNELS])
def test_continuous_sites(kernel):
    def pair(theta, a, b, k):
        return -theta * (a - b) ** 2 + a * b**2

    model = models.Custom.local(2.0, (2,), pair=pair, site=lambda t, a: a, domain=(-1, 2))
    x = np.asarray(samplers.sample(model, 2.0, key=KEY, draws=30_000, kernel=kernel), float)
    nodes, weights = np.polynomial.legendre.leggauss(60)
    a, b = np.meshgrid(*[0.5 + 1.5 * nodes] * 2)
    density = np.outer(weights, weights) * np.exp(pair(2.0, a, b, 0) + a + b)
    density /= density.sum()
    found = np.stack([x[:, 0], x[:, 1] ** 2, x[:, 0] * x[:, 1]], 1)
    assert_mean(found, [(density * moment).sum() for moment in (a, b**2, a * b)])


def test_marginals_match_enumeration():
    shape, rng = (3, 3), np.random.default_rng(2)
    model = models.PottsLattice(shape, 3, field=True)
    theta = {"coupling": np.array([0.9, 0.5]), "field": rng.normal(size=(*shape, 3))}
    observed, init = np.eye(3, dtype=bool), np.ones(shape, int)
    states = all_states(shape, range(3))
    weights = enumerated(model, theta, range(3)) * np.all(states[:, observed] == 1, 1)
    exact = np.tensordot(weights / weights.sum(), states[..., None] == np.arange(3), 1)

    def predict(key):
        return samplers.marginals(model, theta, key=key, init=init, observed=observed)

    found = np.asarray(jax.vmap(predict)(jax.random.split(KEY, 50)))
    assert np.all(np.abs(found.mean(0) - exact) <= 5 * found.std(0) / 50**0.5 + 1e-5)
