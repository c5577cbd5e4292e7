"""The reference cases. Small ones are padded to a larger one's shape, to share its compilation.

The remaining ones take longer, and are in `benchmarks.pairwise`.
"""

import json

import numpy as np
import pytest

import pljax
from benchmarks.pairwise_truth import METHODS, by_node, continuous, population
from pljax import estimators, models


@pytest.fixture(scope="module")
def load(reference):
    cases = json.loads((reference / "mrf" / "cases.json").read_text())["cases"]

    def load(name):
        case = next(case for case in cases if case["id"] == name)
        return case, "data" in case and pljax.read_table(reference / "mrf" / case["data"])

    return load


def padded(x, rows, columns, weights=1):
    """With rows that have no weight, and constant columns."""
    x, more = np.asarray(x), rows - len(x)
    wide = np.pad(x, ((0, 0), (0, columns - x.shape[1])), constant_values=1)
    return np.pad(wide, ((0, more), (0, 0)), "edge"), np.pad(weights * np.ones(len(x)), (0, more))


@pytest.mark.parametrize("name", ["ability", "housevotes", "ising_p20", "ising_p100"])
def test_the_defaults_are_those_of_isingfit(load, name):
    case, table = load(f"elasso_{name}")
    p, expected = case["p"], case["expected"]["converged"]
    x, counts = padded(table, *((1248, 16) if p == 16 else (5000, 100)))
    fit = estimators.sparse_graph(models.PairwiseIsing(x.shape[1]), x, row_weights=counts)
    weights = np.zeros(fit.theta["weights"].shape)
    for i, j, weight in expected["W_edges"]:
        weights[i, j] = weights[j, i] = weight
    assert fit.converged and fit.path.chosen[:p].tolist() == expected["lambda_index"]
    np.testing.assert_array_equal(fit.theta["weights"] != 0, weights != 0)
    np.testing.assert_allclose(fit.theta["weights"], weights, atol=5e-4)
    np.testing.assert_allclose(fit.theta["thresholds"][:p], expected["thresholds"], atol=5e-4)
    np.testing.assert_allclose(fit.path.strengths[0, :p], case["expected"]["lambda_max"], 2e-4)
    for i, j, weight in case["expected"]["nodewise"]:
        assert fit.details["nodewise"][i, j] == pytest.approx(weight, abs=5e-3)


@pytest.mark.parametrize(
    ("estimator", "name", "errors"),
    [(estimators.mple, "joint_mple", "se_sandwich"), (estimators.mle, "mle", "se")],
)
def test_unpenalised_fits_and_their_errors(load, estimator, name, errors):
    case, table = load("exact_ability12")
    fit = estimator(models.PairwiseIsing(12), table.iloc[:, case["columns"]])
    expected = case["expected"][name]
    for ours, theirs in ("weights", "W"), ("thresholds", "tau"):
        np.testing.assert_allclose(fit.theta[ours], expected[theirs], atol=1e-8)
        np.testing.assert_allclose(fit.se[ours], expected[errors][theirs], atol=1e-8)
    assert fit.log_likelihood().value == pytest.approx(expected["loglik"], abs=1e-5)
    assert fit.to_frame().index[0] == "weights[reason.4, reason.16]" and len(fit.to_frame()) == 78


@pytest.mark.parametrize("method", ["RISE", "logRISE", "RPLE"])
@pytest.mark.parametrize("name", ["gml_a", "gml_b", "gml_c", "gml_mvt"])
def test_screening_of_spins(load, name, method):
    case, table = load(name)
    p, expected = case["p"], case["expected"][method]
    x, counts = padded(table.iloc[:, 1:], 512, 9, table["count"])
    options = {"log": True} if method == "logRISE" else {}
    fit = (estimators.nodewise_mple if method == "RPLE" else estimators.giso)(
        models.PairwiseIsing(9, (-1, 1)),
        x,
        row_weights=counts,
        penalty=estimators.l1(expected["penalty"]),
        rule="mean" if expected["symmetrised"] else None,
        **options,
    )
    found = (fit.theta["weights"] + np.diag(fit.theta["thresholds"]))[:p, :p]
    assert fit.converged
    np.testing.assert_allclose(found, expected["independent"], atol=1e-7)


def test_potts(load):
    case, table = load("potts_p12_q4")
    model, expected = models.PairwisePotts(12, 4), case["expected"]
    theta = estimators.nodewise_mple(model, table, penalty=estimators.l2(expected["l2"])).theta
    np.testing.assert_allclose(theta["nodes"], expected["h"], atol=1e-7)
    for i, j, block in expected["J_edges"]:
        np.testing.assert_allclose(theta["edges"][i, j], block, atol=1e-7)
    np.testing.assert_allclose(model.scores(theta), expected["frobenius"], atol=1e-7)
    np.testing.assert_allclose(model.scores(theta, corrected=True), expected["apc"], atol=1e-7)

    # Leaving out the rows with one state of one column changes no edge.
    fit = estimators.sparse_graph(model, table[table["v0"] != 3])
    true = [[i, j] for i, j, _ in case["truth"]["J_edges"]]
    assert fit.converged and fit.to_network().edges.tolist() == sorted(true)
    assert -12 < fit.theta["nodes"][0, 3] - fit.theta["nodes"][0, :3].max() < -6


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", ["_weak", "", "_strong", "_very_strong"])
def test_a_continuous_population_gives_the_truth_and_its_variance(load, name, method):
    case, _ = load(f"continuous_p3_population_quadratic{name}")
    model, theta = continuous(case)
    x, weights = population(model, theta)
    fit = METHODS[method](model, x, row_weights=weights, rule=None)
    np.testing.assert_allclose(by_node(fit.theta), by_node(theta), atol=1e-7)
    variances = case["expected"][f"{method}_asymptotic_variance"]
    np.testing.assert_allclose(by_node(fit.se) ** 2, variances, rtol=1e-5)
    if method == "giso":
        np.testing.assert_allclose(fit.details["objective"], case["expected"]["giso_minimum"])


@pytest.mark.parametrize("method", METHODS)
def test_a_continuous_sample(load, method):
    case, table = load("continuous_p3")
    x, weights = padded(table, 28**3, 3)
    fit = METHODS[method](continuous(case)[0], x, row_weights=weights, rule=None)
    expected = case["expected"][method]
    np.testing.assert_allclose(by_node(fit.theta), expected["theta"], atol=1e-7)
    np.testing.assert_allclose(fit.details["objective"], expected["objective"], atol=1e-8)
    if method == "giso":  # the reference's other errors are not sandwiches
        np.testing.assert_allclose(by_node(fit.se), expected["se"], atol=1e-6)


def test_thresholds_and_the_second_stage(load):
    case, table = load("continuous_p16")
    model, truth = continuous(case)
    plain = estimators.giso(model, table).theta["nodes"] - truth["nodes"]
    error = case["expected"]["giso"]["metrics"]["node_rmse"]
    assert np.mean(plain**2) ** 0.5 == pytest.approx(error)
    for options in {}, {"refit": True}, {"nodes": "regression"}:
        theta = estimators.giso(model, table, threshold=0.45, **options).theta
        np.testing.assert_array_equal(theta["edges"].any((2, 3)), truth["edges"].any((2, 3)))
        assert np.mean((theta["nodes"] - truth["nodes"]) ** 2) ** 0.5 < 0.75 * error


@pytest.mark.parametrize("method", METHODS)
def test_degree_two_on_a_domain_off_centre(method):
    """Here a basis that is not centred would give another answer."""
    model, random = models.PairwiseContinuous(3, 2, (0.5, 2.5)), np.random.default_rng(0)
    edges = random.normal(0, 0.1, (3, 3, 2, 2)) * (1 - np.eye(3))[..., None, None]
    theta = {"nodes": random.normal(0, 0.3, (3, 2)), "edges": edges + edges.transpose(1, 0, 3, 2)}
    x, weights = population(model, theta)
    fit = METHODS[method](model, x, row_weights=weights)
    for name, truth in theta.items():
        np.testing.assert_allclose(fit.theta[name], truth, atol=1e-6)
    if method == "giso":
        value = estimators.interaction_screening(model, theta, x, row_weights=weights)
        assert value == pytest.approx(fit.details["objective"].mean(), rel=1e-4)
        with pytest.warns(pljax.ConvergenceWarning, match="too much of the domain empty"):
            estimators.giso(models.PairwiseContinuous(3, 2, (0, 20)), x, row_weights=weights)
