import jax
import numpy as np
import pandas
import pytest

from pljax import Network, estimators, extremes, models, samplers
from pljax.estimators.extremes.pivoting import regress

DANUBE = models.HuslerReiss(31)
RING = [(i, (i + 1) % 6) for i in range(6)]


def test_the_danube_graphs(cases, matrix):
    case = cases["danube"]
    x, variogram = matrix(case["data"]), matrix("danube_gamma.csv")
    assert estimators.extremal_tree(DANUBE, x).details["edges"].tolist() == case["emst_edges"]
    completed = extremes.complete_variogram(variogram, case["graph_edges"])
    np.testing.assert_allclose(completed, matrix("danube_gamma_completed.csv"), rtol=0, atol=1e-7)
    completed = extremes.complete_variogram(variogram, case["eglearn_ns"][2]["edges"])
    np.testing.assert_allclose(completed, matrix("danube_gamma_completed_eglearn.csv"), atol=1e-3)
    theta = estimators.emtp2(DANUBE, x).theta
    np.testing.assert_allclose(
        DANUBE.variogram(theta), matrix("danube_gamma_emtp2.csv"), rtol=0, atol=1e-4
    )
    value = extremes.negative_log_likelihood(theta["precision"], variogram)
    assert value == pytest.approx(case["emtp2_objective"], abs=1e-5)


def test_neighbourhood_selection_on_the_danube(cases, matrix):
    case = cases["danube"]
    rows = case["eglearn_ns"]
    fit = estimators.sparse_graph(DANUBE, matrix(case["data"]), strengths=[r["rho"] for r in rows])
    for row, graph, bic in zip(rows, fit.path.details["graph"], fit.path.criterion, strict=True):
        assert np.argwhere(np.triu(graph)).tolist() == row["exact_lasso_edges"]
        assert np.isfinite(bic) == row["connected"]
    for name, edges in case["eglearn_ns_ic"].items():
        assert fit.details[f"{name}_edges"].tolist() == edges
    with pytest.raises(ValueError, match="disconnected"):
        estimators.sparse_graph(DANUBE, matrix(case["data"]), strengths=0.2)


@pytest.mark.parametrize("share_missing", [0, 0.1])
def test_a_ring_is_recovered(share_missing):
    model, joins = models.HuslerReiss(6), np.eye(6)[[1, 2, 3, 4, 5, 0]]
    theta = {"precision": 2 * np.eye(6) - joins - joins.T}
    x = np.array(samplers.sample(model, theta, key=jax.random.key(1), draws=20_000))
    x[np.random.default_rng(0).random(x.shape) < share_missing] = np.nan
    fit = estimators.sparse_graph(model, x)
    assert fit.details["edges"].tolist() == sorted(map(sorted, RING))
    np.testing.assert_allclose(fit.theta["precision"], theta["precision"], atol=0.1)


@pytest.mark.parametrize("rows", [500, 40, 6])
def test_regressions_meet_the_conditions_for_a_minimum(rows):
    random = np.random.default_rng(rows)
    x = random.normal(size=(3, rows, 20)) + 2 * random.normal(size=(3, rows, 1))
    correlations, levels = (
        np.array([np.corrcoef(each.T) for each in x]),
        np.array([0.3, 0.03, 1e-3]),
    )
    found, converged = regress(correlations, levels, np.zeros(correlations.shape, np.int8))
    slopes, levels = correlations - found @ correlations, levels[:, None, None]
    misses = np.where(found, abs(slopes - levels * np.sign(found)), abs(slopes) - levels)
    assert converged and not found.diagonal(0, 1, 2).any()
    assert (misses * (1 - np.eye(20))).max() < 2e-5


@pytest.mark.parametrize("seed", range(6))
def test_completion_and_total_positivity_meet_their_conditions(seed, random_variogram):
    size, random = 6 + 5 * seed, np.random.default_rng(seed)
    model, variogram = (
        models.HuslerReiss(size),
        random_variogram(seed, size, 2 * size) * 100.0 ** (seed - 4),
    )
    graph = np.triu(random.random((size, size)) < seed / 5, 1) | np.eye(size, k=1, dtype=bool)
    graph |= graph.T
    completed = extremes.complete_variogram(np.where(graph, variogram, np.nan), graph)
    theta = extremes.variogram_to_precision(completed)
    np.testing.assert_allclose(completed[graph], variogram[graph], rtol=1e-8)
    assert np.abs(np.triu(theta * ~graph, 1)).max() < 1e-9 * theta.max()

    for each in variogram, random_variogram(seed, size, rows=4):
        fit = estimators.emtp2(model, variogram=each)
        entries, fitted = np.triu(fit.theta["precision"], 1), model.variogram(fit.theta)
        assert entries.max() == 0 and np.all(fitted <= each * (1 + 1e-8))
        np.testing.assert_allclose(fitted[entries < 0], each[entries < 0], rtol=1e-8)


def test_graphs_come_in_many_forms(random_variogram):
    names = list("abcdef")
    variogram = pandas.DataFrame(random_variogram(0, 6), names, names)
    expected, named = extremes.complete_variogram(variogram, RING), np.array(names)[RING]
    shuffled = Network([(0, 2), (2, 1), (1, 3), (3, 4), (4, 5), (5, 0)], names=list("acbdef"))
    for graph in named, pandas.DataFrame(named), Network(RING), shuffled:
        np.testing.assert_allclose(extremes.complete_variogram(variogram, graph), expected)


def test_graphs_with_no_completion_are_refused(random_variogram):
    variogram = random_variogram(0, 6)
    with pytest.raises(ValueError, match="disconnected: no path joins variables 0 and 4"):
        extremes.complete_variogram(variogram, RING[:3])
    with pytest.raises(ValueError, match="outside"):
        extremes.complete_variogram(variogram, [*RING, (0, 6)])
    variogram[0, 1] = variogram[1, 0] = 1000
    with pytest.raises(ValueError, match="no valid variogram"):
        extremes.complete_variogram(variogram, RING)
    with pytest.raises(ValueError, match="not a valid variogram"):
        estimators.emtp2(models.HuslerReiss(6), variogram=variogram)
