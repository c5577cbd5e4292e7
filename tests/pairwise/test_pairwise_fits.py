import itertools

import jax
import numpy as np
import pandas
import pytest

import pljax
from pljax import estimators, models, samplers
from pljax.estimators import Status
from pljax.plots import new_figure
from pljax.plots.network import draw_network

KEY = jax.random.key(0)
MODEL = models.PairwiseIsing(16)
RING = np.roll(np.eye(16), 1, 1) + np.roll(np.eye(16), -1, 1)
THETA = {"weights": 1.5 * RING, "thresholds": np.full(16, -1.5)}


@pytest.fixture(scope="module")
def x():
    return np.array(samplers.sample(MODEL, THETA, key=KEY, draws=1248))


def slopes(fit, x, i):
    """Of variable i's logistic loss, in units of each predictor's standard deviation."""
    logits = fit.theta["thresholds"][i] + x @ fit.theta["weights"][i]
    return (1 / (1 + np.exp(-logits)) - x[:, i]) @ x / len(x) / x.std(0)


def test_rules_and_codings(x):
    own, both, either = (estimators.sparse_graph(MODEL, x, rule=r) for r in (None, "and", "OR"))
    weights = own.theta["weights"]
    mean = (weights + weights.T) / 2
    np.testing.assert_allclose(either.theta["weights"], mean)
    np.testing.assert_allclose(both.theta["weights"], mean * (weights * weights.T != 0))
    np.testing.assert_array_equal(both.details["nodewise"], weights)
    spins = estimators.sparse_graph(models.PairwiseIsing(16, (-1, 1)), 2 * x - 1)
    np.testing.assert_allclose(4 * spins.theta["weights"], both.theta["weights"], atol=1e-4)


@pytest.mark.parametrize("rows", [1248, 12])
def test_each_choice_is_a_minimum_even_with_more_variables_than_rows(x, rows):
    x = x.copy()
    x[:2], x[:, 1] = [[0], [1]], np.arange(1248) == 1  # a rare column
    x[:, 5] = x[:, 4]  # and a perfect predictor
    fit = estimators.sparse_graph(MODEL, x, row_weights=np.arange(1248) < rows, rule=None)
    assert fit.converged and fit.theta["weights"][4, 5] > 3
    for i, chosen in enumerate(fit.path.chosen):
        weights, strength = fit.theta["weights"][i], fit.path.strengths[chosen, i]
        found = slopes(fit, x[:rows], i)
        misses = np.where(weights, abs(found + strength * np.sign(weights)), abs(found) - strength)
        assert np.delete(misses, i).max() < 2e-5


def test_cross_validation_and_a_joint_fit_find_the_ring(x):
    crossed = estimators.sparse_graph(MODEL, x, criterion="cv", key=KEY)
    assert crossed.converged and np.all(crossed.theta["weights"][RING > 0] > 0.7)
    # A held-out loss is higher than the fitted one, and rises again at the path's end.
    scores, chosen = crossed.path.criterion, crossed.path.chosen
    last = np.isfinite(scores).sum(0) - 1
    assert np.all((chosen > 5) & (chosen < last))
    joint = estimators.sparse_graph(MODEL, x, joint=True, strengths=[0.2, 0.08], keep_path=True)
    np.testing.assert_array_equal(joint.theta["weights"] != 0, RING)
    np.testing.assert_allclose(joint.path.details["nodewise"][1], joint.theta["weights"], atol=1e-5)


def test_a_refit_has_no_shrinkage_and_has_errors(x):
    fit = estimators.sparse_graph(MODEL, x, refit=True)
    scores = (fit.theta["weights"] - THETA["weights"])[RING > 0] / fit.se["weights"][RING > 0]
    assert fit.converged and abs(scores.mean()) < 1 and 0.5 < scores.std() < 1.6
    assert not fit.se["weights"][fit.theta["weights"] == 0].any()
    assert estimators.sparse_graph(MODEL, x * (np.arange(16) > 0), refit=True).converged


def test_missing_cells_neither_shrink_edges_nor_add_them(x):
    gaps = np.random.default_rng(0).random(x.shape) < 0.25
    full = estimators.sparse_graph(MODEL, x).theta["weights"]
    weights = estimators.sparse_graph(MODEL, np.where(gaps, np.nan, x)).theta["weights"]
    assert weights[RING > 0].mean() == pytest.approx(full[RING > 0].mean(), rel=0.1)
    assert np.count_nonzero(weights[RING == 0]) <= 4


def test_an_estimate_that_does_not_exist_is_named(x):
    x = x.copy()
    x[:, 2] &= x[:, 9]
    with pytest.warns(pljax.ConvergenceWarning, match=r"weights\[(2, 9|9, 2)\] grows"):
        assert estimators.mple(MODEL, x).status == Status.NO_MAXIMUM
    with pytest.warns(pljax.ConvergenceWarning, match="no finite estimate|not identifiable"):
        estimators.mple(MODEL, x, row_weights=np.arange(1248) < 12)


def test_two_variables_have_their_odds_ratio_and_its_derivative():
    model, x = models.PairwiseIsing(2), np.array(list(itertools.product((0, 1), repeat=2)))
    counts = np.array([30.0, 10, 20, 40], np.float32)

    def weight(counts):
        return estimators.giso(model, x, row_weights=counts).theta["weights"][0, 1]

    value, gradient = jax.jit(jax.value_and_grad(weight))(counts)
    assert value == pytest.approx(np.log(6), abs=1e-5)
    np.testing.assert_allclose(gradient, [1, -1, -1, 1] / counts, rtol=1e-3)


def test_a_frame_with_a_constant_column_prints_exports_plots_and_saves(x, tmp_path):
    names = ["$x_$", "<b>", *"cdefghijklmnop"]
    frame = pandas.DataFrame(np.where(x, "yes", "no"), columns=names).assign(p="yes")
    fit = estimators.sparse_graph(MODEL, frame)
    assert fit.converged and "Constant columns have no edges: p" in str(fit)
    assert fit.theta["thresholds"][-1] == pytest.approx(np.log(2 * 1248))
    assert fit.to_networkx()["$x_$"]["<b>"]["weight"] == fit.theta["weights"][0, 1] > 0
    assert fit.to_network().to_frame().iloc[0].tolist()[:2] == names[:2]
    fit.plot().savefig(tmp_path / "graph.png", dpi=20)
    fit.save(tmp_path / "fit.npz")
    loaded = pljax.load(tmp_path / "fit.npz")
    assert str(loaded) == str(fit) and loaded.model.labels[0].tolist() == ["no", "yes"]


def test_arrows_run_downwards():
    axes = new_figure(2).subplots()
    draw_network(axes, pljax.Network([(2, 1), (1, 0), (2, 0)], directed=True))
    heights = axes.collections[0].get_offsets()[:, 1]
    assert len(axes.patches) == 3 and heights[2] > heights[1] > heights[0]


def test_the_bootstrap_compiles_nothing_and_survives_bad_resamples(x, caplog):
    x = x.copy()
    x[:, 15] = np.arange(1248) == 0  # constant in a third of the resamples
    estimators.sparse_graph(MODEL, x)
    calls = itertools.count()

    def estimator(model, x):
        if next(calls) == 3:
            raise ValueError("a bad resample")
        return estimators.sparse_graph(model, x)

    with jax.log_compiles():
        result = estimators.bootstrap(estimator, MODEL, x, key=KEY, resamples=20)
    assert "_chunk" not in caplog.text and result.failures == {"a bad resample": 1}
    stable = result.to_frame().query("strength == 1")
    assert sorted(zip(stable.source, stable.target, strict=True)) == [(i, i + 1) for i in range(14)]
    assert 0.08 < np.diagonal(result.se["weights"], 1)[:14].mean() < 0.2  # the sandwich has 0.13
    assert "Left out 1" in str(result) and result.plot().axes


def test_groups_find_a_continuous_graph_in_any_units():
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, (6000, 4))
    x = x[random.random(6000) < np.exp(-3 * (x[:, 0] * x[:, 1]) ** 2 + x[:, 1] * x[:, 2] - 1)][
        :1500
    ]
    fits = [
        estimators.sparse_graph(models.PairwiseContinuous(4, 2, (c - s, c + s)), c + s * x)
        for c, s in [(0, 1), (50, 10)]
    ]
    assert [fit.to_network().edges.tolist() for fit in fits] == [[[0, 1], [1, 2]]] * 2
    squares = [fit.theta["edges"][0, 1, 1, 1] for fit in fits]
    assert squares[0] < -1 and squares[1] * 10**4 == pytest.approx(squares[0], rel=1e-3)
