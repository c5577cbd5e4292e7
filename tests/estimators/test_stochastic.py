import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import logsumexp

from pljax import ConvergenceWarning, estimators, models, samplers
from pljax.estimators import Status, published
from tests import oracles

KEY = jax.random.key(0)
SHAPE = (3, 4)
TINY = models.IsingLattice(SHAPE, field=True)
STATES = oracles.all_states(SHAPE)
TABLE = oracles.ising_statistics(STATES, SHAPE)


def exact_draws(theta, rows, table=TABLE, states=STATES):
    weights = np.exp(table @ theta - logsumexp(table @ theta))
    return states[np.random.default_rng(0).choice(len(states), rows, p=weights)]


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def assert_matches(fit, theta, se, free=slice(None)):
    assert fit.converged
    assert np.all(np.abs(flat(fit.theta)[free] - theta) < 0.5 * se)
    assert np.all(np.abs(flat(fit.se)[free] / se - 1) < 0.15)


def ising_log_density(theta, x):
    bonds = (x[1:] * x[:-1]).sum() + (x[:, 1:] * x[:, :-1]).sum()
    return theta["coupling"] * bonds + theta["field"] * x.sum()


@pytest.mark.parametrize("theta", [(0.3, 0.1), (-0.5, 0.4), (0.8, -0.02)])
def test_ee_and_mle_match_enumeration(theta):
    x = exact_draws(np.array(theta), 40)
    exact, se = oracles.exact_mle(TABLE, oracles.ising_statistics(x, SHAPE))
    assert_matches(estimators.ee(TINY, x, key=KEY), exact, se)
    fit = estimators.mle(TINY, x)
    np.testing.assert_allclose(flat(fit.theta), exact, atol=1e-6)
    np.testing.assert_allclose(flat(fit.se), se, rtol=1e-4)


def test_a_custom_ising_model_is_the_built_in_one():
    x = exact_draws(np.array([0.3, 0.1]), 80)
    custom = models.Custom(ising_log_density, {"field": 0.0, "coupling": 0.0}, SHAPE)
    ours, theirs = estimators.mple(custom, x), estimators.mple(TINY, x)
    np.testing.assert_allclose(flat(ours.theta), flat(theirs.theta), atol=1e-7)
    np.testing.assert_allclose(flat(ours.se), flat(theirs.se), rtol=0.25)
    fit = estimators.ee(custom, x, key=KEY)
    assert_matches(fit, *oracles.exact_mle(TABLE, oracles.ising_statistics(x, SHAPE)))
    assert list(fit.to_frame().index) == list(fit.theta) == ["field", "coupling"]


def test_a_curved_family():
    x = exact_draws(np.array([0.3, 0.1]), 80)
    exact, se = oracles.exact_mle(TABLE, oracles.ising_statistics(x, SHAPE))

    def log_density(theta, x):
        return ising_log_density({"coupling": jnp.exp(theta[0]), "field": theta[1]}, x)

    fit = estimators.ee(models.Custom(log_density, np.zeros(2), SHAPE), x, key=KEY)
    assert_matches(fit, [np.log(exact[0]), exact[1]], se / [exact[0], 1])


def test_row_weights_count_repeated_rows():
    x = exact_draws(np.array([0.3, 0.1]), 40)
    counts = np.arange(40) % 3
    exact = oracles.exact_mle(TABLE, oracles.ising_statistics(np.repeat(x, counts, 0), SHAPE))
    assert_matches(estimators.ee(TINY, x, key=KEY, row_weights=counts), *exact)
    assert_matches(estimators.mle(TINY, x, row_weights=counts), *exact)


@pytest.mark.parametrize("shape", [(200, 264), (31, 33)])
@pytest.mark.parametrize("coupling", [0.2, oracles.CRITICAL, 0.55])
def test_ee_on_a_torus_matches_the_closed_form(shape, coupling):
    model = models.IsingLattice(shape, periodic=True)
    x = samplers.sample(model, {"coupling": coupling}, key=jax.random.key(1))[0]
    bonds = int(model.statistics(model.start(), x)["coupling"])
    assert_matches(estimators.ee(model, x, key=KEY), *oracles.torus_mle(bonds, shape))


@pytest.mark.parametrize("seed", [0, 3])
def test_a_field_on_an_ordered_lattice(seed):
    """The spin sum is that of one phase, give or take, where the likelihood has a sharp bend."""
    shape, spins = (10, 80), np.array([-1, 1])
    model = models.IsingLattice(shape, field=True)
    x = samplers.sample(model, {"coupling": 0.65, "field": 0.0}, key=jax.random.key(seed))[0]
    observed = oracles.ising_statistics(x, shape)[0]

    def log_likelihood(theta):
        pair = theta[0] * np.outer(spins, spins)
        return observed @ theta - oracles.strip_log_partition(pair, pair, theta[1] * spins, shape)

    assert_matches(estimators.ee(model, x, key=KEY), *oracles.maximise(log_likelihood, [0.65, 0.0]))


def test_a_strong_field_leaves_the_other_phase_out():
    model = models.IsingLattice((200, 264), field=True)
    x = samplers.sample(model, {"coupling": 0.1, "field": -0.8}, key=KEY, kernel="gibbs", sweeps=30)
    # With so weak a coupling, the two estimators differ by a fraction of their error.
    rough = estimators.mple(model, x)
    assert_matches(estimators.ee(model, x, key=KEY), flat(rough.theta), flat(rough.se))


def test_potts_on_a_strip_matches_the_transfer_matrix():
    shape = (5, 120)
    model = models.PottsLattice(shape, 3, field=True)
    theta = {"coupling": np.array([1.0, 0.7]), "field": np.array([0, 0.1, -0.1])}
    x = np.asarray(samplers.sample(model, theta, key=jax.random.key(1))[0])
    observed = [
        *oracles.potts_statistics(x, shape, [(1, 0), (0, 1)])[0],
        *np.bincount(x.ravel())[1:],
    ]

    def log_likelihood(t):
        tables = t[0] * np.eye(3), t[1] * np.eye(3), np.array([0, *t[2:]])
        return observed @ t - oracles.strip_log_partition(*tables, shape)

    fit = estimators.ee(model, x, key=KEY)
    assert_matches(fit, *oracles.maximise(log_likelihood, [1, 0.7, 0, 0]), free=[0, 1, 3, 4])
    assert fit.theta["field"][0] == 0 == fit.se["field"][0]
    found = fit.log_likelihood(key=KEY)
    assert abs(found.value - log_likelihood(flat(fit.theta)[[0, 1, 3, 4]])) < 4 * found.error < 1.5
    assert found.aic == 8 - 2 * found.value and found.bic == 4 * np.log(600) - 2 * found.value


def test_unseen_sites_are_summed_over_and_absent_ones_are_not():
    x = exact_draws(np.array([0.4, 0.1]), 30)
    seen = np.random.default_rng(1).random(x.shape) < 0.7
    agrees = np.all((x[:, None] == STATES) | ~seen[:, None], axis=(2, 3))

    def summed(theta):
        return (logsumexp(TABLE @ theta, b=agrees, axis=1) - logsumexp(TABLE @ theta)).sum()

    tables = np.array([oracles.ising_statistics(STATES, SHAPE, mask=mask) for mask in seen])
    rows = oracles.state_numbers(x)

    def cut_out(theta):
        absent = np.log(2) * (~seen).sum()
        return (tables[range(30), rows] @ theta - logsumexp(tables @ theta, axis=1)).sum() + absent

    holes = np.where(seen, x, np.nan)
    for keyword, log_likelihood in (("observed", summed), ("mask", cut_out)):
        exact, se = oracles.maximise(log_likelihood, [0.3, 0.0])
        assert_matches(estimators.ee(TINY, holes, key=KEY, **{keyword: seen}), exact, se)
        fit = estimators.mle(TINY, holes, **{keyword: seen})
        np.testing.assert_allclose([flat(fit.theta), flat(fit.se)], [exact, se], atol=1e-5)
        assert abs(fit.log_likelihood().value - log_likelihood(exact)) < 1e-6


def test_unseen_sites_that_hide_a_parameter_are_not_converged():
    x = np.random.default_rng(0).choice([-1, 1], (50, 2))
    with pytest.warns(ConvergenceWarning):  # one end of a bond says nothing of its coupling
        estimators.ee(models.IsingLattice((2,)), x, key=KEY, observed=[1, 0], max_sweeps=2000)


def test_autologistic_regression_with_inputs_for_each_row():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(40, *SHAPE)) * 100  # badly scaled on purpose

    def parameters(theta, inputs):
        return {"coupling": theta["coupling"], "field": theta["slope"] * inputs}

    model = models.Conditional(TINY, parameters, {"coupling": 0.0, "slope": 0.0})
    tables = np.stack(
        np.broadcast_arrays(TABLE[:, 0], np.einsum("sij,rij->rs", STATES, inputs / 100)), -1
    )
    rows = np.argmax(tables @ [0.3, 0.5] + rng.gumbel(size=tables.shape[:2]), 1)
    exact, se = oracles.maximise(
        lambda t: (tables[range(40), rows] @ t - logsumexp(tables @ t, axis=1)).sum(), [0.3, 0.5]
    )
    assert_matches(
        estimators.ee(model, STATES[rows], key=KEY, inputs=inputs), exact / [1, 100], se / [1, 100]
    )
    fit = estimators.cd(model, STATES[rows], key=KEY, inputs=inputs)
    assert fit.converged and np.all(np.abs(flat(fit.theta) - [0.3, 0.005]) < 4 * flat(fit.se))


def test_continuous_sites():
    model = models.Custom.local(0.0, (2,), pair=lambda t, a, b, k: t * a * b, domain=(-1, 2))
    x = np.asarray(samplers.sample(model, -0.8, key=KEY, draws=200))
    nodes, weights = np.polynomial.legendre.leggauss(50)
    products, weights = np.outer(*[0.5 + 1.5 * nodes] * 2), np.outer(weights, weights) * 1.5**2

    def log_likelihood(t):
        return t[0] * x.prod(1).sum() - len(x) * logsumexp(t[0] * products, b=weights)

    fit = estimators.mle(model, x, key=KEY)
    assert_matches(fit, *oracles.maximise(log_likelihood, [-0.8]))
    found = fit.log_likelihood(key=KEY)
    assert abs(found.value - log_likelihood([float(fit.theta)])) < 4 * found.error < 2


@pytest.fixture(scope="module")
def image():
    model = models.IsingLattice((200, 264), periodic=True)
    x = np.asarray(samplers.sample(model, {"coupling": 0.35}, key=KEY)[0])
    return model, x, estimators.ee(model, x, key=KEY)


def test_the_same_key_gives_the_same_fit(image):
    model, x, fit = image
    assert estimators.ee(model, x, key=KEY).theta == fit.theta
    assert estimators.ee(model, x, key=jax.random.key(1)).theta != fit.theta


@pytest.mark.parametrize(
    "options", [{"rule": "2018"}, {"rule": "2019"}, {"kernel": "gibbs", "init": True}]
)
def test_other_rules_and_starts_converge_where_chains_mix(image, options):
    model, x, default = image
    fit = estimators.ee(
        model, x, key=KEY, **(options | {"init": x} if "init" in options else options)
    )
    assert_matches(fit, flat(default.theta), flat(default.se))
    assert fit.t_ratio["coupling"] < 0.1


def test_the_published_rules_are_the_published_formulas():
    theta, difference = np.array([0.5, 0.001]), np.array([3.0, -2.0])
    np.testing.assert_allclose(published.rule_2018(theta, difference, 1e-3), [0.491, 0.005], 1e-6)
    np.testing.assert_allclose(published.rule_2019(theta, difference, 0), [0.4995, 0.00101], 1e-6)
    block = np.array([[0.498, 0.0], [0.502, 0.002]])
    np.testing.assert_allclose(published.adapted_gain(1.0, block), [0.25**0.5, 0.01**0.5])


def test_a_chain_that_is_stuck_but_steady_is_contradicted():
    """Two straight walls round a torus never heal, so nothing drifts."""
    model = models.IsingLattice((200, 264), periodic=True)
    x = np.array(samplers.sample(model, {"coupling": 0.7}, key=KEY)[0])
    x[:100] *= -1
    with pytest.warns(ConvergenceWarning):
        fit = estimators.ee(model, x, key=KEY, kernel="metropolis", init=x)
    assert fit.status == Status.CONTRADICTED


@pytest.mark.parametrize("sweeps", [1, 3])
def test_cd_recovers_the_coupling(image, sweeps):
    model, x, likelihood = image
    fit = estimators.cd(model, x, key=KEY, sweeps=sweeps)
    assert fit.converged and abs(fit.theta["coupling"] - 0.35) < 4 * fit.se["coupling"]
    assert 0.9 < fit.se["coupling"] / likelihood.se["coupling"] < 1.5


def test_persistent_cd_finds_the_mle(image):
    model, x, likelihood = image
    fit = estimators.cd(model, x, key=jax.random.key(5), persistent=True)
    assert_matches(fit, flat(likelihood.theta), flat(likelihood.se))


def test_cd_errors_match_the_spread_of_its_estimates():
    model = models.IsingLattice((64, 64), field=True)
    images = samplers.sample(model, {"coupling": 0.3, "field": 0.1}, key=KEY, draws=100)
    fits = [estimators.cd(model, x, key=jax.random.key(i)) for i, x in enumerate(images)]
    scores = np.array([(flat(fit.theta) - [0.3, 0.1]) / flat(fit.se) for fit in fits])
    oracles.assert_mean(scores, 0, 4)
    oracles.assert_mean(scores**2, 1, 3)


@pytest.mark.parametrize("estimator", [estimators.ee, estimators.cd, estimators.mle])
@pytest.mark.parametrize("dot", [False, True])
def test_data_on_the_edge_have_no_estimate(estimator, dot):
    x = np.ones(SHAPE)
    x[1, 1] = -1 if dot else 1  # an isolated dot breaks as many bonds as one spin can
    with pytest.warns(ConvergenceWarning, match="no finite estimate"):
        assert not estimator(TINY, x, key=KEY).converged


def test_one_dot_has_a_coupling_but_no_field_beside_it():
    x = np.ones((200, 264))
    x[5, 5] = -1
    assert estimators.ee(models.IsingLattice(x.shape), x, key=KEY).converged
    with pytest.warns(ConvergenceWarning, match="no finite estimate"):
        estimators.ee(models.IsingLattice(x.shape, field=True), x, key=KEY)


def test_an_image_with_no_mple_has_an_mle():
    model, x = models.IsingLattice((200, 264), periodic=True), np.ones((200, 264))
    x[:100] = -1
    with pytest.warns(ConvergenceWarning, match="no finite estimate"):
        estimators.mple(model, x)
    bonds = 2 * x.size - 4 * 264
    assert_matches(estimators.ee(model, x, key=KEY), *oracles.torus_mle(bonds, x.shape))


def test_an_unidentifiable_parameter_is_named():
    model = models.Custom(lambda t, x: t["a"] * x.sum() + 0 * t["b"], {"a": 0.0, "b": 0.0}, (5,))
    x = np.random.default_rng(0).choice([-1, 1], (20, 5))
    for estimator in (estimators.mple, estimators.mle, estimators.ee, estimators.cd):
        with pytest.warns(ConvergenceWarning, match="b is not identifiable"):
            estimator(model, x, key=KEY)


def test_a_penalty_and_an_optimiser_drive_ee():
    x = exact_draws(np.array([0.3, 0.02]), 200)
    penalty = estimators.l1(0.1)
    exact = estimators.mle(TINY, x, penalty=penalty)
    fit = estimators.ee(TINY, x, key=KEY, penalty=penalty)
    assert fit.converged and fit.theta["field"] == 0 == exact.theta["field"]
    plain = estimators.mle(TINY, x)
    assert abs(fit.theta["coupling"] - exact.theta["coupling"]) < 0.5 * plain.se["coupling"]
    fit = estimators.ee(TINY, x, key=KEY, optimizer=optax.sgd(0.05))
    assert_matches(fit, flat(plain.theta), flat(plain.se))


def test_a_network_is_fitted_by_cd():
    rng = np.random.default_rng(0)
    x = rng.choice([-1, 1], (256, 3))
    x[:, 2] = x[:, 0] * x[:, 1] * np.where(rng.random(256) < 0.9, 1, -1)  # no pair terms fit this
    network = eqx.nn.MLP(3, "scalar", 16, 1, jnp.tanh, key=KEY)
    model = models.Custom(lambda network, x: network(1.0 * x), network, (3,))
    fit = estimators.cd(model, x, key=KEY)
    frequencies = np.bincount(oracles.state_numbers(x)) / len(x)
    best = len(x) * frequencies @ np.log(frequencies)
    assert fit.converged and best - 3 < fit.log_likelihood().value <= best + 1e-2
    with pytest.raises(ValueError, match="network's weights"):
        _ = fit.se


def test_sampling_fits_refuse_to_be_traced():
    with pytest.raises(TypeError, match="contrastive_loss"):
        jax.jit(lambda x: estimators.ee(TINY, x, key=KEY))(np.ones(SHAPE))


def test_log_likelihood_across_the_critical_point():
    model = models.IsingLattice((40, 48), periodic=True)
    x = np.ones(model.shape)
    found = estimators.log_likelihood(model, {"coupling": 0.6}, x, key=KEY)
    exact = 0.6 * 2 * x.size - oracles.torus_log_partition(0.6, 40, 48)
    assert abs(found.value - exact) < 4 * found.error < 2


def test_log_likelihood_of_a_custom_model_with_unseen_sites(monkeypatch):
    x = exact_draws(np.array([0.4, 0.1]), 3)
    seen, theta = np.random.default_rng(1).random(x.shape) < 0.7, {"coupling": 0.4, "field": 0.1}
    model = models.Custom(ising_log_density, theta, SHAPE)
    exact = estimators.log_likelihood(model, theta, x, observed=seen)
    monkeypatch.setattr(estimators.enumeration, "MAX_STATES", 0)
    found = estimators.log_likelihood(model, theta, x, observed=seen, key=KEY)
    assert exact.error == 0 and abs(found.value - exact.value) < 4 * found.error < 0.2


def test_goodness_of_fit_passes_the_model_and_fails_blobs(image):
    model, x, fit = image
    good = fit.gof(key=KEY, draws=99)
    spread = good.simulated.std(0)
    assert np.all(np.abs(good.observed - good.simulated.mean(0)) < 4 * spread)
    assert good.to_frame().loc["difference at distance 1", "p"] > 0.5
    blobs = np.kron(x[:50, :66], np.ones((4, 4)))
    bad = estimators.ee(model, blobs, key=KEY).gof(key=KEY, draws=99)
    assert bad.to_frame().loc["difference at distance 4", "p"] == 0.02
