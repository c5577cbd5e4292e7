import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import optimize
from scipy.special import logsumexp

from pljax import ConvergenceWarning, estimators, models, samplers
from pljax.estimators import Status
from tests import oracles

KEY = jax.random.key(0)
SHAPE = (12, 15)
MODEL = models.IsingLattice(SHAPE, field=True)
THETA = {"coupling": 0.3, "field": 0.02}


@pytest.fixture(scope="module")
def x():
    return np.asarray(samplers.sample(MODEL, THETA, key=KEY, draws=16, kernel="gibbs", sweeps=100))


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def neighbour_sums(x):
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1)])
    return padded[:, :-2, 1:-1] + padded[:, 2:, 1:-1] + padded[:, 1:-1, :-2] + padded[:, 1:-1, 2:]


def plain_objective(theta, x, weights=1.0):
    losses = np.logaddexp(0, -2 * x * (theta[0] * neighbour_sums(x) + theta[1]))
    return np.average(losses, weights=np.broadcast_to(weights, x.shape) * (x != 0))


def test_weights_and_masks_against_numpy(x):
    rng = np.random.default_rng(0)
    mask, sites, rows = rng.random(x.shape) < 0.8, rng.random(SHAPE), rng.random(len(x))
    given = {"mask": mask, "site_weights": np.where(mask, sites, np.nan), "row_weights": rows}
    holes = np.where(mask, x, np.nan)

    def plain(theta):
        return plain_objective(theta, x * mask, sites * rows[:, None, None])

    objective = jax.value_and_grad(estimators.pseudo_likelihood, 1)
    for evaluate in (objective, jax.jit(objective)):
        value, gradient = evaluate(MODEL, THETA, holes, **given)
        np.testing.assert_allclose(value, plain([0.3, 0.02]), rtol=1e-5)
        np.testing.assert_allclose(
            flat(gradient), oracles.derivatives(plain, flat(THETA))[0], atol=1e-5
        )
    fit = estimators.mple(MODEL, holes, **given)
    assert fit.converged is True and fit.theta["coupling"].dtype == np.float64
    np.testing.assert_allclose(
        flat(fit.theta), oracles.maximise(lambda t: -plain(t), [0, 0])[0], atol=1e-7
    )


def test_conditionals_next_to_unseen_sites_are_left_out(x):
    seen = np.random.default_rng(0).random(x.shape) < 0.9
    usable = seen & (neighbour_sums(1 - seen) == 0)
    found = estimators.pseudo_likelihood(MODEL, THETA, np.where(seen, x, np.nan), observed=seen)
    np.testing.assert_allclose(found, plain_objective(flat(THETA), x, usable), rtol=1e-5)


def test_nan_in_masked_inputs_and_fields_reaches_no_gradient(x):
    mask = np.random.default_rng(0).random(SHAPE) < 0.8
    holes = np.where(mask, 0.5, np.nan)
    conditional = models.Conditional(
        MODEL, lambda t, u: {"coupling": t[0], "field": t[1] * u}, np.ones(2)
    )
    local = models.Custom.local(
        1.0, SHAPE, pair=lambda t, a, b, k, u, v: t * jnp.log(a + b) * u * v, domain=(0.1, 1)
    )
    for model, theta, data, inputs in [
        (MODEL, {"coupling": 0.1, "field": holes}, x[0] * holes * 2, None),
        (conditional, np.ones(2), x[0] * holes * 2, holes),
        (local, 1.0, holes, holes),
    ]:
        objective = jax.value_and_grad(estimators.pseudo_likelihood, (1, 2))
        assert np.isfinite(flat(objective(model, theta, data, mask=mask, inputs=inputs))).all()


def test_intervals_cover_under_jit_and_vmap():
    model = models.IsingLattice((40, 40), field=True)
    theta = {"coupling": 0.35, "field": 0.05}
    images = samplers.sample(model, theta, key=KEY, draws=1000, kernel="metropolis", sweeps=200)
    fits = jax.jit(jax.vmap(lambda x: estimators.mple(model, x)))(images)
    assert fits.converged.all() and fits.theta["coupling"].dtype == np.float32
    for name, se in fits.se.items():
        assert 0.92 < np.mean(np.abs(fits.theta[name] - theta[name]) < 1.96 * se) < 0.98
    eager = estimators.mple(model, images[3])
    np.testing.assert_allclose(flat(fits[3].theta), flat(eager.theta), atol=1e-5)
    np.testing.assert_allclose(flat(fits[3].se), flat(eager.se), rtol=1e-3)
    assert fits.message[3] == eager.message == "converged"


def test_errors_of_a_dense_custom_model_from_one_observation():
    model = models.Custom(lambda t, x: t * jnp.sum(x[1:] * x[:-1]), 0.0, (60,))
    chain = models.IsingLattice((60,))
    x = np.cumprod(np.random.default_rng(0).choice([-1, 1], 60, p=[0.3, 0.7]))
    ours, theirs = estimators.mple(model, x), estimators.mple(chain, x)
    assert abs(ours.se / theirs.se["coupling"] - 1) < 0.25


def assert_gradient(function, point, step=1e-4):
    """The derivative of a traced float32 fit, against differences of eager float64 ones."""
    found = jax.jit(jax.grad(function))(jnp.float32(point))
    expected = (function(point + step) - function(point - step)) / (2 * step)
    assert abs(expected) > 1e-3
    np.testing.assert_allclose(found, expected, rtol=2e-3)


def test_gradient_through_weights(x):
    pattern = np.random.default_rng(0).random(SHAPE) < 0.3

    def coupling(tilt):
        return estimators.mple(MODEL, x[0], site_weights=1 + tilt * pattern).theta["coupling"]

    def exact_field(tilt):
        tiny = models.IsingLattice((2, 3), field=True)
        return estimators.mle(
            tiny, x[:, :2, :3], row_weights=1 + tilt * pattern.ravel()[:16]
        ).theta["field"]

    assert_gradient(coupling, 0.5)
    assert_gradient(exact_field, 0.5)


@pytest.mark.parametrize("penalty", [estimators.l1, estimators.l2, estimators.group])
def test_gradient_through_the_penalty_strength(x, penalty):
    assert_gradient(lambda s: estimators.mple(MODEL, x, penalty=penalty(s)).theta["coupling"], 0.05)


def test_gradient_through_continuous_data():
    model = models.Custom.local(0.0, (5,), pair=lambda t, a, b, k: t * a * b, domain=(-1, 2))
    x = np.random.default_rng(0).random((10, 5))
    assert_gradient(lambda scale: estimators.mple(model, scale * x).theta, 1.2)


@pytest.mark.parametrize("held", ["in a module", "in a closure"])
def test_gradient_through_an_array_in_the_model(x, held):
    def log_density(anisotropy, theta, x):
        return theta * ((x[1:] * x[:-1]).sum() + anisotropy * (x[:, 1:] * x[:, :-1]).sum())

    def estimate(anisotropy):
        function = eqx.Partial(log_density, np.float64(1) * anisotropy)
        if held == "in a closure":
            function = lambda theta, x: log_density(anisotropy, theta, x)  # noqa: E731
        return estimators.mple(models.Custom(function, 0.0, (3, 3)), x[:, :3, :3]).theta

    assert_gradient(estimate, 0.7)
    np.testing.assert_allclose(jax.grad(estimate)(0.7), jax.jit(jax.grad(estimate))(0.7), rtol=1e-3)


def test_l1_gives_the_optimum_with_exact_zeros(x):
    fit = estimators.mple(MODEL, x, penalty=estimators.l1(0.1) + estimators.l2(0.2, on="coupling"))
    best = optimize.minimize_scalar(
        lambda c: plain_objective([c, 0], x) + 0.1 * abs(c) + 0.2 * c**2
    )
    assert fit.converged and fit.theta["field"] == 0 and abs(fit.theta["coupling"] - best.x) < 1e-7
    with pytest.raises(ValueError, match="penalty biases"):
        _ = fit.se


def test_a_group_penalty_removes_whole_offsets():
    truth = models.PottsLattice((60, 60), 3, [(0, 1)])
    x = samplers.sample(truth, {"coupling": [1.0]}, key=KEY, kernel="gibbs", sweeps=50)
    model = models.PottsLattice((60, 60), 3, [(0, 1), (3, 3)], family="absolute_difference")
    coupling = estimators.mple(model, x, penalty=estimators.group(0.05)).theta["coupling"]
    assert np.all(coupling[0] > 0.5) and np.all(coupling[1] == 0)


def test_any_function_is_a_penalty(x):
    fit = estimators.mple(MODEL, x, penalty=lambda theta: jnp.cosh(theta["field"] - 1))
    best = oracles.maximise(lambda t: -plain_objective(t, x) - np.cosh(t[1] - 1), [0, 0])[0]
    np.testing.assert_allclose(flat(fit.theta), best, atol=1e-7)


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": optax.adam(0.05)},
        {"optimizer": optax.lbfgs()},
        {"optimizer": optax.adam(0.02), "batch_size": 4, "key": KEY},
        {"optimizer": optax.adam(0.02), "penalty": estimators.l1(0.1)},
    ],
)
def test_optax_optimisers_reach_the_same_estimate(x, options):
    fit = estimators.mple(MODEL, x, **options)
    expected = estimators.mple(MODEL, x, penalty=options.get("penalty"))
    assert fit.converged and (fit.theta["field"] == 0) == ("penalty" in options)
    np.testing.assert_allclose(flat(fit.theta), flat(expected.theta), atol=1e-7)


def test_an_optimiser_that_is_cut_short_says_so(x):
    with pytest.warns(ConvergenceWarning, match="max_steps") as caught:
        fit = estimators.mple(MODEL, x, optimizer=optax.sgd(1e-3), max_steps=3)
    assert 0 < fit.theta["coupling"] < 0.01 and caught[0].filename == __file__


def test_a_network_as_theta():
    rng = np.random.default_rng(0)
    x = rng.choice([-1, 1], (300, 3))
    x[:, 2] = x[:, 0] * x[:, 1] * np.where(rng.random(300) < 0.8, 1, -1)
    network = eqx.nn.MLP(3, "scalar", 16, 1, jnp.tanh, key=KEY)
    fit = estimators.mple(models.Custom(lambda net, x: net(1.0 * x), network, (3,)), x)
    logits = jax.vmap(fit.theta)(1.0 * oracles.all_states((3,)))
    frequencies = np.bincount(oracles.state_numbers(x)) / len(x)
    assert fit.converged
    np.testing.assert_allclose(jax.nn.softmax(logits), frequencies, atol=3e-3)


@pytest.mark.parametrize("sd", [1.0, 0.003])
def test_continuous_conditionals_wide_and_narrow(sd):
    x = np.random.default_rng(0).normal(3, sd, (200, 1))

    def log_density(theta, x):
        return -0.5 * jnp.sum((x - theta["mean"]) ** 2) * jnp.exp(-2 * theta["log_sd"])

    fit = estimators.mple(
        models.Custom(log_density, {"mean": 2.0, "log_sd": 0.0}, (1,), domain=(-6, 12)), x
    )
    assert fit.converged
    np.testing.assert_allclose(flat(fit.theta), [np.log(x.std()), x.mean()], atol=1e-6)


def test_a_quadrature_that_is_too_coarse_is_reported():
    x = np.random.default_rng(0).random((50, 1))

    def fit(domain):
        return estimators.mple(
            models.Custom(
                lambda t, x: t * x[0] + 3 * jnp.sin(300 * x[0]), 0.0, (1,), domain=domain
            ),
            x,
        )

    with pytest.warns(ConvergenceWarning, match="larger order"):
        fit((0, 1))
    grid = (np.arange(100_000) + 0.5) / 100_000
    best = oracles.maximise(
        lambda t: t[0] * x.mean() - logsumexp(t[0] * grid + 3 * np.sin(300 * grid)), [0]
    )
    np.testing.assert_allclose(fit(models.Interval(0, 1, order=1024)).theta, best[0][0], atol=1e-4)


def test_traced_faults_set_the_status(x):
    fit = jax.jit(lambda x: estimators.mple(MODEL, x))
    assert fit(x[0]).converged
    assert fit(x[0] * 2).status == Status.INVALID_DATA
    assert fit(x[0] ** 2).status in (Status.NO_MAXIMUM, Status.UNIDENTIFIED)
    assert np.isnan(jax.jit(estimators.pseudo_likelihood)(MODEL, THETA, x[0] * 2))


def test_collinear_parameters_are_not_identifiable(x):
    model = models.Custom.local(
        {"a": 0.0, "b": 0.0}, SHAPE, pair=lambda t, a, b, k: (t["a"] + 2 * t["b"]) * a * b
    )
    with pytest.warns(ConvergenceWarning, match="[ab] is not identifiable"):
        estimators.mple(model, x)
    assert jax.jit(lambda x: estimators.mple(model, x))(x).status == Status.UNIDENTIFIED


def test_nan_at_a_state_that_is_not_in_the_data():
    model = models.Custom(lambda t, x: t * jnp.sqrt(1.0 * x.sum()), 1.0, (3,))
    for estimator in (estimators.mple, estimators.ee):
        with pytest.warns(ConvergenceWarning, match="NaN"):
            estimator(model, [[1, 1, -1], [1, 1, 1]], key=KEY)


ONES = np.ones(SHAPE)


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        (MODEL, ONES.T, {}, r"x has shape \(15, 12\), but the model takes \(12, 15\)"),
        (MODEL, ONES[None][:0], {}, "x has shape"),
        (MODEL, ONES * 0, {}, r"x must lie in \{-1, 1\}, but holds 0.0 at \(0, 0\)"),
        (MODEL, ONES * 257, {}, "holds 257"),
        (MODEL, ONES * np.nan, {}, "mark unseen sites with observed="),
        (MODEL, ONES.astype(str), {}, "must hold numbers"),
        (MODEL, ONES, {"mask": ONES * 0}, "nothing to fit"),
        (MODEL, ONES, {"mask": ONES / 2}, "true or false"),
        (MODEL, ONES, {"site_weights": -ONES}, "not negative"),
        (MODEL, ONES, {"row_weights": [1, 2]}, "x has 1 rows"),
        (MODEL, ONES, {"observed": np.indices(SHAPE).sum(0) % 2}, "use mle"),
        (MODEL, ONES, {"penalty": estimators.l1(1, on="slope")}, "on 'slope'"),
        (MODEL, ONES, {"batch_size": 1}, "need an optimizer"),
        (models.PottsLattice(SHAPE, 3), ONES * 3, {}, r"\{0, 1, 2\}"),
        (models.Custom(lambda t, x: t * x, 0.0, SHAPE), ONES, {}, "must return a scalar"),
        (models.Custom(lambda t, x: jnp.log(t - x.sum()), 0.0, SHAPE), ONES, {}, "density is nan"),
        (models.Custom(jnp.multiply, 0.0, SHAPE, domain=(2, 3)), ONES, {}, r"lie in \[2, 3\]"),
        (
            models.Custom(lambda t, x: t, 0.0, SHAPE, (0, 1)),
            ONES,
            {"mask": ONES},
            "parameter `mask`",
        ),
    ],
)
def test_bad_input_is_named(model, data, options, message):
    with pytest.raises(ValueError, match=message):
        estimators.mple(model, data, **options)
