"""Against R's ergm. `python -m benchmarks.ergm accuracy` runs every case, with many seeds."""

import jax
import numpy as np
import pytest

import pljax
from pljax import estimators
from pljax.estimators import Status
from tests.ergm.cases import load, values

KEY = jax.random.key(0)
REGULAR = [
    "flo_dyad_independent",
    "flo_kstar",
    "flo_gwesp_gwdsp",
    "samplk3_mutual",
    "samplike_gwdegrees",
    "davis_gw",
    "mesa_dyad_independent",
    "mesa_gwesp",
    "magnolia_gwesp",
]


@pytest.mark.parametrize("name", REGULAR)
def test_regular_cases(reference, name):
    case, network, model = load(reference, name)
    statistics = model.statistics(model.start(), network)
    assert list(statistics) == case["terms"]
    np.testing.assert_allclose(values(statistics), case["statistics"], rtol=1e-9)
    fit = estimators.mple(model, network)
    np.testing.assert_allclose(values(fit.theta), case["mple"], atol=1e-6)
    np.testing.assert_allclose(values(fit.details["logistic_se"]), case["mple_se"], rtol=1e-3)

    fit = estimators.mle(model, network, key=KEY)
    assert fit.converged
    assert np.abs((values(fit.theta) - case["mle"]) / case["mle_se"]).max() < 0.3
    np.testing.assert_allclose(values(fit.se), case["check_se"] or case["mle_se"], rtol=0.2)
    if case["dyad_independent"]:
        np.testing.assert_allclose(fit.log_likelihood().value, case["loglik"], rtol=1e-8)


def test_a_boundary_case_has_its_other_coefficients_fitted(reference):
    case, network, model = load(reference, "mesa_no_mple")
    with pytest.warns(pljax.ConvergenceWarning, match=", ".join(case["minus_infinity_terms"])):
        fit = estimators.mle(model, network, key=KEY)
    wanted = [-np.inf if value is None else value for value in case["mle"]]
    np.testing.assert_allclose(values(fit.theta), wanted, atol=1e-6)
    np.testing.assert_allclose(values(fit.se), np.array(case["mle_se"], float), rtol=1e-3)
    np.testing.assert_allclose(fit.log_likelihood().value, case["loglik"], rtol=1e-8)


@pytest.mark.parametrize(
    ("name", "status", "term"),
    [
        ("flo_no_mple_separation", Status.SEPARATED, "edgecov.sep"),
        ("mesa_degenerate", Status.DEGENERATE, "triangle"),
    ],
)
def test_failures_name_their_term(reference, name, status, term):
    _, network, model = load(reference, name)
    for estimator in (estimators.mle, estimators.ee):
        with pytest.warns(pljax.ConvergenceWarning, match=term):
            fit = estimator(model, network, key=KEY)
        assert fit.status == status and fit.names[fit.culprit] == term and fit.plot().axes


def test_a_case_that_ergm_fails_holds_from_the_complete_network(reference):
    case, network, model = load(reference, "davis_bipartite")
    fit = estimators.mle(model, network, key=KEY)
    complete = model.with_ties(np.argwhere(np.ones((18, 14))) + np.array([0, 18]))
    draws = fit.sample(key=KEY, draws=200, init=complete, kernel="tnt")
    degrees = np.array([np.bincount(draw.edges.ravel(), minlength=32) for draw in draws])
    stars = degrees * (degrees - 1) / 2
    found = np.c_[degrees.sum(1) / 2, stars[:, :18].sum(1), stars[:, 18:].sum(1)]
    assert fit.converged and np.all(abs(found.mean(0) - case["statistics"]) < 0.3 * found.std(0))
