import functools

import jax
import numpy as np
import optax
import pytest
from scipy.special import expit

import pljax
from pljax import estimators
from pljax.estimators import Status
from pljax.estimators.ergm import design
from pljax.models import ERGM
from tests.ergm import dense
from tests.ergm.cases import values

KEY = jax.random.key(0)
FORMULA = 'edges + nodecov("x") + triangle'
X = np.array([0.0, 1, 3, 1, 2, 0.5])
SIX = pljax.Network([(0, 1), (0, 2), (1, 2), (2, 3), (3, 4), (2, 5), (4, 5)], nodes={"x": X})


@functools.cache
def enumerated():
    y = dense.every_network(6)
    return np.c_[y.sum((1, 2)) / 2, y.sum(1) @ X, (y * (y @ y)).sum((1, 2)) / 6]


@functools.cache
def fitted():
    return estimators.mle(ERGM(FORMULA, SIX), SIX, key=KEY)


def exact(rows=slice(None), columns=slice(None), network=SIX):
    y = dense.matrix(network)
    observed = np.array([y.sum() / 2, y.sum(1) @ X, (y * (y @ y)).sum() / 6])
    return dense.exact_fit(enumerated()[rows, columns], observed[columns])


def assert_agrees(fit, theta, se, names=slice(None)):
    assert np.all(abs(values(fit.theta)[names] - theta) < 4 * values(fit.mc_error)[names])
    np.testing.assert_allclose(values(fit.se)[names], se, rtol=0.1)


def test_ee_finds_the_enumerated_estimate_and_likelihood():
    fit, (theta, se, value) = fitted(), exact()
    assert fit.converged and np.all(values(fit.mc_error) < 0.05 * se)
    assert_agrees(fit, theta, se)
    order = [list(fit.theta).index(name) for name in fit.names]
    np.testing.assert_allclose(np.sqrt(np.diagonal(fit.covariance)), values(fit.se)[order])
    found = fit.log_likelihood(key=KEY, effort=0.25)
    assert abs(found.value - value) < 4 * found.error + 0.01 and found.error < 0.02
    assert estimators.mle(fit.model, SIX, key=KEY).theta == fit.theta


@pytest.mark.parametrize(
    "options", [{"kernel": "tnt"}, {"start": {"edges": 2, "nodecov.x": -2, "triangle": -2}}]
)
def test_another_kernel_or_start_agrees(options):
    fit = estimators.ee(fitted().model, SIX, key=KEY, **options)
    assert fit.converged
    assert_agrees(fit, *exact()[:2])


def test_the_fixed_density_sampler_gives_the_conditional_estimate():
    fit = estimators.ee(fitted().model, SIX, key=KEY, kernel="ifd", tolerance=0.2)
    counts, theta = enumerated()[:, 0], exact(enumerated()[:, 0] == 7, slice(1, 3))[0]
    assert np.all(abs(values(fit.theta)[1:] - theta) < 4 * values(fit.mc_error)[1:])
    weights = np.exp(enumerated()[:, 1:] @ values(fit.theta)[1:])
    balanced = np.log(weights[counts == 7].sum() / weights[counts == 8].sum())
    assert abs(fit.theta["edges"] - balanced) < 0.05


def test_many_sweeps_of_cd_are_maximum_likelihood():
    fit = estimators.cd(fitted().model, SIX, key=KEY, sweeps=2)
    theta, se, _ = exact()
    assert fit.converged and np.all(abs(values(fit.theta) - theta) < 4 * values(fit.mc_error))
    np.testing.assert_allclose(values(fit.se), se, rtol=0.35)


def test_the_scale_and_origin_of_a_covariate_do_not_matter():
    network = pljax.Network(SIX.edges, nodes={"x": 1e9 + 1e4 * X})
    model, (theta, se, _) = ERGM(FORMULA, network), exact()
    fit = estimators.mle(model, network, key=KEY)
    assert fit.converged
    np.testing.assert_allclose(values(fit.theta)[1:] * [1e4, 1], theta[1:], atol=0.1 * se[1:].max())
    np.testing.assert_allclose(values(fit.se)[1:] * [1e4, 1], se[1:], rtol=0.1)
    plain, scaled = (estimators.mple(m, m.network).theta for m in (fitted().model, model))
    np.testing.assert_allclose(values(scaled)[1:] * [1e4, 1], values(plain)[1:], rtol=1e-6)


def test_a_network_without_triangles_has_its_other_coefficients_fitted():
    network = fitted().model.with_ties(SIX.edges[1:])
    with pytest.warns(pljax.ConvergenceWarning, match="triangle cannot be estimated"):
        fit = estimators.mle(fitted().model, network, key=KEY)
    theta, se, value = exact(enumerated()[:, 2] == 0, slice(2), network)
    assert fit.status == Status.BOUNDARY and fit.theta["triangle"] == -np.inf
    assert_agrees(fit, theta, se, slice(2))
    found = fit.log_likelihood(key=KEY, effort=0.1)
    assert abs(found.value - value) < 4 * found.error + 0.01
    assert "-inf" in repr(fit) and fit.plot().axes


def test_offsets_and_independent_dyads_are_exact():
    network = dense.random_network(30, 0.2, 0, directed=True)
    model = ERGM("edges + offset(nodematch('g'))", network, offsets=[1.5])
    fit, every = estimators.mle(model, network), dense.dyads(30, directed=True)
    p = expit(fit.theta["edges"] + 1.5 * np.equal(*network.nodes["g"][every].T))
    y = dense.matrix(network)[tuple(every.T)]
    np.testing.assert_allclose([p.sum(), fit.se["edges"] ** -2], [y.sum(), p @ (1 - p)], 1e-9)
    np.testing.assert_allclose(fit.log_likelihood().value, np.log(np.where(y, p, 1 - p)).sum())
    with pytest.raises(ValueError, match=r"offset\(nodematch.g\) makes this network impossible"):
        estimators.mle(ERGM(model.formula, network, offsets=-np.inf), network)


@pytest.mark.parametrize(
    ("formula", "density", "message"),
    [
        ("edges + nodefactor('g', levels=TRUE)", 0.3, "nodefactor.g.c is not identifiable"),
        ("edges", 0, "edges cannot be estimated"),
        ("edges + nodecov('x')", 1, "edges, nodecov.x cannot be estimated"),
    ],
)
def test_models_without_an_estimate_say_why(formula, density, message):
    network = dense.random_network(12, density, 0)
    with pytest.warns(pljax.ConvergenceWarning, match=message):
        assert not estimators.mle(ERGM(formula, network), network).converged


def test_the_pseudo_likelihood_composes_with_jax_and_mple_minimises_it():
    model, y, every = fitted().model, dense.matrix(SIX), tuple(dense.dyads(6).T)
    theta = {"edges": -1.0, "nodecov.x": 0.3, "triangle": 0.2}
    logits = (-1 + 0.3 * (X + X[:, None]) + 0.2 * y @ y)[every]
    wanted = np.mean(np.logaddexp(0, logits) - y[every] * logits)
    loss = estimators.pseudo_likelihood
    np.testing.assert_allclose(jax.jit(loss)(model, theta, SIX), wanted, rtol=1e-5)
    np.testing.assert_allclose(jax.jit(lambda t: loss(model, t, SIX))(theta), wanted, rtol=1e-5)
    fit = estimators.mple(model, SIX)
    assert abs(values(jax.grad(loss, 1)(model, fit.theta, SIX))).max() < 1e-6
    assert estimators.mple(model, SIX, optimizer=optax.adam(0.1)).theta == fit.theta
    ridge = estimators.mple(model, SIX, penalty=estimators.l2(1.0))
    assert ridge.converged and np.linalg.norm(values(ridge.theta)) < np.linalg.norm(
        values(fit.theta)
    )


def test_the_errors_of_mple_are_right_where_dyads_come_in_pairs():
    """With edges and mutual the estimate is the maximum-likelihood one, of known error."""
    every, random = dense.dyads(60), np.random.default_rng(0)
    states = random.choice(4, len(every), p=[0.8, 0.05, 0.05, 0.1])
    network = pljax.Network([*every[states & 1 > 0], *every[states & 2 > 0, ::-1]], directed=True)
    fit = estimators.mple(ERGM("edges + mutual", network), network)
    none, one, both = np.bincount(np.bitwise_count(states))
    np.testing.assert_allclose(
        values(fit.theta), np.log([one / 2 / none, 4 * none * both / one**2])
    )
    wanted = np.sqrt([1 / one + 1 / none, 1 / none + 1 / both + 4 / one])
    np.testing.assert_allclose(values(fit.se), wanted, rtol=0.1)
    assert fit.details["logistic_se"]["mutual"] < 0.8 * wanted[1]


@pytest.mark.parametrize("directed", [False, True])
def test_a_sample_of_the_dyads_gives_the_estimate_within_its_stated_error(monkeypatch, directed):
    network = dense.random_network(300, 0.03, 0, directed=directed)
    model = ERGM("edges + absdiff('x') + gwesp(0.5, TRUE)" + directed * " + mutual", network)
    whole = estimators.mple(model, network)
    monkeypatch.setattr(design, "EXACT", 0)
    monkeypatch.setattr(design, "PICKS", 2**17)
    part = estimators.mple(model, network)
    error = values(part.mc_error)
    assert whole.mc_error is None and np.all(error < 0.3 * values(whole.details["logistic_se"]))
    assert np.all(abs(values(part.theta) - values(whole.theta)) < 4 * error)


def test_goodness_of_fit_counts_degrees_partners_and_distances():
    goodness = fitted().gof(key=KEY, draws=40)
    observed = dict(zip(goodness.names, goodness.observed, strict=True))
    wanted = {"degree 2": 5, "degree 4": 1, "edgewise shared partners 1": 3, "triangle": 1}
    wanted |= {"distance 1": 7, "distance 2": 6, "distance 3": 2, "distance none": 0}
    assert {name: observed[name] for name in wanted} == wanted
    assert len(goodness.simulated) == 40 and goodness.p_values[-3:].min() > 0.2
    assert len(goodness.plot().axes) == 4


def test_a_fit_survives_saving(tmp_path):
    fitted().save(tmp_path / "fit.npz")
    for model in (None, fitted().model):
        loaded = pljax.load(tmp_path / "fit.npz", model=model)
        assert repr(loaded) == repr(fitted())
        np.testing.assert_array_equal(*(f.sample(key=KEY)[0].edges for f in (loaded, fitted())))


def test_keywords_that_do_not_apply_are_refused():
    model = fitted().model
    with pytest.raises(ValueError, match="needs a key"):
        estimators.mle(model, SIX)
    with pytest.raises(ValueError, match="observed= does not apply"):
        estimators.mple(model, SIX, observed=np.ones((6, 6)))
    with pytest.raises(ValueError, match="rule= does not apply"):
        estimators.ee(model, SIX, key=KEY, rule="2018")
    with pytest.raises(ValueError, match="one network at a time"):
        estimators.mple(model, [SIX, SIX])
    with pytest.warns(pljax.ConvergenceWarning, match="max_sweeps"):
        estimators.ee(model, SIX, key=KEY, max_sweeps=20)
