import equinox
import jax
import numpy as np
import pytest

import pljax
from pljax import estimators, models, samplers
from pljax.estimators import Status, blocks, flips, weighting
from pljax.estimators.pseudo import pseudo_loss
from pljax.models.observations import observe
from tests import oracles
from tests.graphs.small import CASES, EDGES, NODES

KEY = jax.random.key(0)
ROWS = 100_000


def population(case):
    """Every state, counted as often as it would occur in `ROWS` draws."""
    return {"x": case.states, "row_weights": ROWS * case.probabilities}


def exact_errors(case, objective):
    """The sandwich of an objective that is given for every state."""
    moves = 1e-5 * np.eye(len(case.vector))
    scores = (
        np.array([objective(case.vector + d) - objective(case.vector - d) for d in moves]) / 2e-5
    )
    slope = oracles.derivatives(lambda v: objective(v) @ case.probabilities, case.vector)[1]
    spread = (scores * case.probabilities) @ scores.T
    return np.sqrt(np.diagonal(np.linalg.solve(slope, np.linalg.solve(slope, spread).T)) / ROWS)


def composite(case, site_weights, pair_weight=0.0):
    def objective(vector):
        sites = np.array([case.log_conditional(vector, [i]) for i in range(NODES)])
        pairs = sum(case.log_conditional(vector, edge) - sites[edge].sum(0) for edge in EDGES)
        return site_weights @ sites + pair_weight * pairs

    return objective


@pytest.mark.parametrize("name", ["ising", "rich potts"])
def test_the_estimates_and_their_errors_are_those_of_the_population(name, tmp_path, monkeypatch):
    # All nodes and all edges, so that nothing is sampled.
    monkeypatch.setattr(weighting, "FEWEST_PROBES", 10**6)
    monkeypatch.setattr(flips, "FAR_EDGES", 4)
    case = CASES[name]
    plain = estimators.mple(case.model, **population(case))
    adaptive = estimators.adaptive_pl(case.model, **population(case))
    for fit, weights, tolerance in (
        (plain, [np.ones(NODES)], 1e-4),
        (adaptive, adaptive.details.values(), 1e-3),
    ):
        np.testing.assert_allclose(case.flat(fit.theta), case.vector, atol=1e-6)
        exact = exact_errors(case, composite(case, *weights))
        np.testing.assert_allclose(case.flat(fit.se), exact, rtol=tolerance)
    best = np.diagonal(np.linalg.inv(np.cov(case.table.T, aweights=case.probabilities, ddof=0)))
    variances = [ROWS * case.flat(fit.se)[0] ** 2 for fit in (plain, adaptive)]
    assert variances[1] - best[0] < (variances[0] - best[0]) / 2

    adaptive.save(tmp_path / "fit.npz")
    loaded = pljax.load(tmp_path / "fit.npz")
    assert repr(loaded) == repr(adaptive) and loaded.details.keys() == adaptive.details.keys()
    assert name == "ising" or "coupling[work]" in loaded.names


def test_the_published_weights_are_unbiased_and_as_defined():
    case = CASES["ising"]
    fit = estimators.adaptive_pl(case.model, **population(case), scheme="degree")
    np.testing.assert_allclose(case.flat(fit.theta), case.vector, atol=1e-6)
    adjacency = np.zeros((NODES, NODES))
    adjacency[tuple(EDGES.T)] = adjacency[tuple(EDGES.T[::-1])] = 1
    around = case.states @ adjacency
    information = (1 + around**2) / np.cosh(0.45 * around - 0.2) ** 2
    expected = information / np.maximum(adjacency.sum(0), 1)
    np.testing.assert_allclose(fit.details["site_weights"], expected, rtol=1e-4)


def test_unseen_labels_leave_every_estimate_unbiased():
    case = CASES["ising"]
    given = population(case)
    given["x"] = np.where(np.arange(NODES) == 5, np.nan, given["x"])
    for estimator in (estimators.adaptive_pl, estimators.mle):
        np.testing.assert_allclose(
            case.flat(estimator(case.model, **given).theta), case.vector, atol=1e-6
        )


def test_ee_and_cd_on_an_enumerable_graph():
    case = CASES["rich ising"]
    x = case.states[np.random.default_rng(0).choice(len(case.states), 200, p=case.probabilities)]
    exact, errors = oracles.exact_mle(case.table, case.statistics(x))
    fit = estimators.ee(case.model, x, key=KEY)
    assert np.all(np.abs(case.flat(fit.theta) - exact) < 4.5 * case.flat(fit.mc_error))
    np.testing.assert_allclose(case.flat(fit.se), errors, rtol=0.1)
    fit = estimators.cd(case.model, x, key=KEY)
    assert np.all(np.abs(case.flat(fit.theta) - case.vector) < 4 * case.flat(fit.se))


def tree(nodes, coupling):
    """With no field the bonds of a tree are independent, so all about it has a closed form."""
    rng = np.random.default_rng(0)
    parents = (rng.random(nodes) ** 2 * np.arange(nodes)).astype(int)
    x, bonds = np.ones(nodes, int), np.where(rng.random(nodes) < (1 + np.tanh(coupling)) / 2, 1, -1)
    for node in range(1, nodes):
        x[node] = x[parents[node]] * bonds[node]
    mean = bonds[1:].mean()
    exact = np.arctanh(mean), ((nodes - 1) * (1 - mean**2)) ** -0.5
    return models.IsingGraph(np.c_[np.arange(nodes), parents][1:]), x, *exact


@pytest.mark.parametrize("coupling", [0.2, 1.2])
def test_mle_on_a_tree(coupling):
    model, x, exact, error = tree(2000, coupling)
    fit = estimators.mle(model, x, key=KEY)
    assert abs(fit.theta["coupling"] - exact) < 4.5 * fit.mc_error["coupling"] < 0.5 * error
    np.testing.assert_allclose(fit.se["coupling"], error, rtol=0.1)


def test_mle_when_no_conditional_is_whole():
    """With the centres of paths unseen, their ends agree with a correlation of tanh² coupling."""
    paths, rng = 400, np.random.default_rng(0)
    ends = np.arange(2 * paths)
    model = models.IsingGraph(np.c_[ends, 2 * paths + ends // 2])
    first = rng.choice([-1, 1], paths)
    second = first * np.where(rng.random(paths) < 0.75, 1, -1)
    x = np.r_[np.c_[first, second].ravel(), np.full(paths, np.nan)]
    fit = estimators.mle(model, x, key=KEY)
    exact = np.arctanh(np.sqrt(np.mean(first * second)))
    assert abs(abs(fit.theta["coupling"]) - exact) < 4.5 * fit.mc_error["coupling"]


def test_a_graph_that_is_large_enough_to_be_merged_and_probed():
    model, x, exact, error = tree(70_001, 0.5)
    plain, adaptive = estimators.mple(model, x), estimators.adaptive_pl(model, x)
    first, second = model.graph.all_ends()
    around = np.bincount(first, x[second]) + np.bincount(second, x[first], len(x))
    (expected,), _ = oracles.maximise(
        lambda t: -np.logaddexp(0, -2 * t[0] * x * around).sum(), [0.5]
    )
    np.testing.assert_allclose(plain.theta["coupling"], expected, atol=1e-6)
    assert 0.95 * error < adaptive.se["coupling"] < (error + plain.se["coupling"]) / 2
    excess = np.sqrt(abs(adaptive.se["coupling"] ** 2 - error**2) + (0.2 * error) ** 2)
    assert abs(adaptive.theta["coupling"] - exact) < 4 * excess
    unmerged = models.IsingGraph(np.c_[first, second], edge_weights=np.full(len(first), 0.3))
    again = estimators.adaptive_pl(unmerged, x)
    assert abs(0.3 * again.theta["coupling"] - adaptive.theta["coupling"]) < 0.05 * error


@pytest.mark.parametrize("weighted", [False, True])
def test_merging_equal_blocks_keeps_the_loss(weighted):
    rng, size = np.random.default_rng(0), 20_000
    model = models.IsingGraph(
        np.c_[np.arange(size - 1), np.arange(1, size)],
        edge_weights=rng.integers(1, 3, size - 1) if weighted else None,
        edge_types=rng.integers(2, size=size - 1),
        covariates=3e9 + rng.integers(2, size=size),
    )
    with jax.enable_x64(True):
        theta = model.check({"coupling": [0.3, -0.5], "covariates": [1e-10]})
        data = observe(model, rng.choice([-1, 1], size))
        loss = pseudo_loss(model, data, theta)
        pairs = blocks.Pairs(model.graph.first, model.graph.second, model.bonds())
        sites = loss.sites._replace(pairing=np.ones(size))
        loss = blocks.Blocks(model, sites, loss.weights, loss.weight, pairs, np.array(0.8))
        merged = loss.compacted()
        assert len(merged.weights) < size / 2
        values = [equinox.filter_jit(type(loss).__call__)(each, theta) for each in (loss, merged)]
        np.testing.assert_allclose(*values, rtol=1e-13)


def test_a_lattice_is_a_graph():
    model = models.PottsLattice((12, 10), 3)
    sites = np.arange(120).reshape(12, 10)
    down, across = (
        np.c_[sites[:-1].ravel(), sites[1:].ravel()],
        np.c_[sites[:, :-1].ravel(), sites[:, 1:].ravel()],
    )
    graph = models.PottsGraph(
        np.r_[down, across], 3, edge_types=[0] * len(down) + [1] * len(across)
    )
    x = np.random.default_rng(0).integers(3, size=(12, 10))
    fit, expected = estimators.adaptive_pl(model, x), estimators.adaptive_pl(graph, x.ravel())
    np.testing.assert_allclose(fit.theta["coupling"], expected.theta["coupling"])
    assert fit.model is model and fit.details["site_weights"].shape == (12, 10)


@pytest.mark.parametrize("estimator", [estimators.mple, estimators.adaptive_pl])
def test_equal_labels_and_no_edges_have_no_estimate(estimator):
    case = CASES["ising"]
    with pytest.warns(pljax.ConvergenceWarning, match="no finite estimate"):
        fit = estimator(case.model, np.ones_like(case.states), row_weights=case.probabilities)
    assert fit.status == Status.NO_MAXIMUM
    with pytest.warns(pljax.ConvergenceWarning, match="coupling is not identifiable"):
        estimator(models.IsingGraph([], 4), [1, -1, 1, -1])


def test_a_graph_with_no_edges_samples():
    x = samplers.sample(
        models.IsingGraph([], 5000, True),
        {"coupling": 1, "field": 0.3},
        key=KEY,
        kernel="gibbs",
        sweeps=1,
    )
    oracles.assert_mean(x[0], np.tanh(0.3))
