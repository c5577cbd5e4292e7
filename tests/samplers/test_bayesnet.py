import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.dags import random_network, table_from
from pljax import ConvergenceWarning, estimators, samplers
from pljax.models import BayesianNetwork
from pljax.samplers.bayesnet import chain, elimination
from tests import dags


def example(kind, nodes=6, rows=25, missing=0.5, seed=1):
    rng = np.random.default_rng(seed)
    model, theta = random_network(kind, nodes, rng)
    table = table_from(model, theta, rows, missing, rng)
    table.iloc[0] = np.nan
    return model, theta, table


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["discrete", "eliminated", "gaussian", "mixed"])
def test_predictions_imputations_and_the_likelihood_are_exact(kind, seed, monkeypatch):
    monkeypatch.setattr(chain, "WORK_AT_ONCE", 2 ** (8 + 8 * seed))
    if kind == "eliminated":
        monkeypatch.setattr(chain, "BITS", [0])
    model, theta, table = example(kind.replace("eliminated", "discrete"), seed=seed)
    x = model.encode(table)[0]
    densities, exact = zip(*(dags.posterior(model, theta, row) for row in x), strict=True)
    found = estimators.log_likelihood(model, theta, table)
    assert found.error == 0 and found.value == pytest.approx(np.log(densities).sum(), abs=1e-9)

    filled = model.encode(samplers.impute(model, theta, table))[0]
    for i, node in enumerate(model.nodes):
        holes, expected = np.isnan(x[:, i]), np.array([row[node] for row in exact])
        predicted = samplers.predict(model, theta, table, node)
        np.testing.assert_allclose(predicted[holes], expected[holes], atol=1e-9)
        best = expected.argmax(1) if node in model.levels else expected[:, 0]
        np.testing.assert_allclose(filled[:, i], np.where(holes, best, x[:, i]), atol=1e-9)
        blank = samplers.predict(model, theta, table.drop(columns=node), node)
        np.testing.assert_array_equal(predicted, blank)


@pytest.mark.parametrize("kind", ["discrete", "mixed"])
def test_sampled_rows_agree_with_exact_ones(kind, monkeypatch):
    model, theta, table = example(kind, nodes=10, rows=30, missing=0.6)
    node = max(model.levels, key=lambda node: len(model.parents[node]))
    exact = samplers.predict(model, theta, table, node)
    likelihood = estimators.log_likelihood(model, theta, table)
    assert exact.attrs["sampled"] == likelihood.error == 0
    monkeypatch.setattr(chain, "BITS", [3])
    monkeypatch.setattr(elimination, "CELLS_IN_ALL", 0)
    sampled = samplers.predict(model, theta, table, node)
    assert sampled.attrs["sampled"] > 5
    # 68 chains or more for each row, each worth at least ten independent draws.
    np.testing.assert_allclose(sampled, exact, atol=4 * 0.5 / 680**0.5)
    estimate = estimators.log_likelihood(model, theta, table)
    assert 0 < estimate.error < 1 and abs(estimate.value - likelihood.value) < 4 * estimate.error


@pytest.mark.parametrize("kind", ["discrete", "mixed"])
def test_drawn_imputations_follow_the_posterior(kind, monkeypatch):
    if kind == "discrete":
        monkeypatch.setattr(chain, "BITS", [0])
    model, theta, table = example(kind, seed=2, missing=0.0)
    row = table.iloc[[1] * 5000].copy()
    row[[model.nodes[i] for i in model.order[:-2]] + [model.nodes[model.order[-1]]]] = np.nan
    exact = dags.posterior(model, theta, model.encode(row)[0][0])[1]
    drawn = samplers.impute(model, theta, row, draw=True, key=jax.random.key(0))
    for node in model.nodes:
        if row[node].notna().all():
            assert (drawn[node] == row[node]).all()
        elif node in model.levels:
            assert (
                stats.chisquare(drawn[node].value_counts(sort=False), 5000 * exact[node])[1] > 1e-3
            )
        else:
            squares = (drawn[node] - exact[node][0]) ** 2
            assert abs(drawn[node].mean() - exact[node][0]) < 4 * stats.sem(drawn[node])
            assert abs(squares.mean() - exact[node][1] ** 2) < 4 * stats.sem(squares)


def test_impute_keeps_the_index_and_other_columns():
    model = BayesianNetwork("[a][b|a]", levels={"a": "xy", "b": "uv"})
    theta = {"a": [0.4, 0.6], "b": [[1, 0], [0, 1]]}
    table = pd.DataFrame(
        {"id": [7, 8, 9], "b": ["u", None, "v"], "a": [None, None, "y"]}, [5, 5, 2]
    )
    filled = samplers.impute(model, theta, table)
    assert filled.to_dict("list") == {"id": [7, 8, 9], "b": list("uvv"), "a": list("xyy")}
    assert list(filled.columns) == ["id", "b", "a"] and list(filled.index) == [5, 5, 2]
    assert table["a"].isna().sum() == 2
    assert estimators.log_likelihood(model, theta, {"a": ["x"], "b": ["v"]}).value == -np.inf


def test_a_long_chain_of_near_copies_is_exact_or_warns(monkeypatch):
    """Moves of a few cells at a time cannot carry the evidence along it."""
    model = BayesianNetwork(
        range(30), [(i, i + 1) for i in range(29)], dict.fromkeys(range(30), "ab")
    )
    step = np.array([[0.9999, 0.0001], [0.0001, 0.9999]])
    theta = {0: [0.5, 0.5]} | dict.fromkeys(range(1, 30), step)
    found = samplers.predict(model, theta, {29: ["b"]}, 0)
    np.testing.assert_allclose(found.iloc[0], np.linalg.matrix_power(step, 29)[1])
    monkeypatch.setattr(elimination, "CELLS_IN_ALL", 0)
    monkeypatch.setattr(chain, "BITS", [2])
    with pytest.warns(ConvergenceWarning, match="raise effort"):
        samplers.predict(model, theta, {29: ["b"]}, 0, effort=0.05)
