import re
from pathlib import Path

import jax
import numpy as np
import pandas
import pytest
from scipy import stats

import pljax
from pljax import estimators, extremes, models, samplers
from pljax.models.extremes.drawing import envelope

KEY = jax.random.key(0)
MODEL = models.HuslerReiss(6)
DRAWS = 20_000


def blocks(within, between):
    theta = extremes.blocks_to_precision([[-within, -between], [-between, -2 * within]], [0, 1] * 3)
    return {"precision": theta}


def plain_rejection(variogram, tries):
    """Propose from a random root, and keep a draw with one over its number of exceedances."""
    random, size = np.random.default_rng(0), len(variogram)
    noise = random.multivariate_normal(np.zeros(size), variogram.max() - variogram / 2, tries)
    roots = random.integers(size, size=tries)
    logs = noise - noise[np.arange(tries), roots, None] - variogram[roots] / 2
    logs += random.exponential(size=(tries, 1))
    return logs[random.random(tries) * (logs > 0).sum(1) < 1]


@pytest.mark.parametrize(("within", "between"), [(30, 20), (1, 0.5), (8, 0.03), (0.05, 0.03)])
def test_draws_agree_with_plain_rejection(within, between):
    theta = blocks(within, between)
    found = np.log(samplers.sample(MODEL, theta, key=KEY, draws=DRAWS), dtype=float)
    expected = plain_rejection(MODEL.variogram(theta), 12 * DRAWS)
    assert found.shape == (DRAWS, 6) and found.max(1).min() > 0

    def features(logs):
        shape = logs - logs.max(1, keepdims=True)
        return np.hstack([logs, logs > 0, shape, shape**2, shape == 0, shape * shape[:, :1]])

    scores = stats.ttest_ind(features(found), features(expected), equal_var=False).statistic
    assert np.abs(scores).max() < 4


def test_strong_dependence_in_high_dimension_needs_few_tries():
    """The usual sampler's bound has mass d, and no bound can have less than one for each group."""
    for between, groups in (1, 1), (1e-6, 2):
        theta = extremes.blocks_to_precision([[-1, -between], [-between, -1]], np.arange(300) % 2)
        mass = jax.jit(envelope)(extremes.precision_to_variogram(theta)).mass.sum()
        assert groups < mass < 2 * groups


def test_the_likelihood_of_two_variables_has_its_closed_form():
    gamma, y = 1.7, np.array([[2, 0.5], [1.2, 3], [0.1, 1.5], [4, 2], [1.1, 0.9]])
    scores = np.log(y[:, 1] / y[:, 0]) + gamma / 2
    densities = stats.norm.logpdf(scores, scale=gamma**0.5) - np.log(y[:, 0] ** 2 * y[:, 1])
    below = stats.norm.logcdf(gamma / 2 - np.log(y.max(1)), scale=gamma**0.5) - 2 * np.log(y.max(1))
    measure = 5 * np.log(2 * stats.norm.cdf(gamma**0.5 / 2))
    for censored, terms in (False, densities), (True, np.where(y.min(1) < 1, below, densities)):
        found = extremes.log_likelihood(gamma * (1 - np.eye(2)), y, censored=censored)
        assert abs(found.value - terms.sum() + measure) < 4 * found.error < 0.06
        assert found.bic - found.aic == pytest.approx(np.log(5) - 2)


def test_the_danube_likelihood(cases, matrix):
    case, model = cases["danube"], models.HuslerReiss(31)
    x, expected = matrix(case["data"]), case["loglik"]
    fit = estimators.variogram_fit(model, x, graph=case["graph_edges"])
    exact = model.log_density(fit.theta, fit.data.x).sum()
    assert exact == pytest.approx(expected["sum_log_exponent_density"], abs=1e-7)
    found = fit.log_likelihood()
    for name, value in ("loglik", found.value), ("aic", found.aic), ("bic", found.bic):
        assert value == pytest.approx(np.mean(expected[f"{name}_runs"]), abs=0.1)
    censored = extremes.log_likelihood(model.variogram(fit.theta), x, censored=True)
    assert censored.value == pytest.approx(np.mean(expected["censored_loglik_runs"]), abs=0.1)


def test_free_coordinates_and_the_traced_density():
    theta, y = blocks(1, 0.5), np.array([2, 0.5, 1, 3, 0.7, 1.1])
    density = jax.jit(lambda free: MODEL.log_density(MODEL.from_free(free), y))
    assert density(MODEL.to_free(theta)) == pytest.approx(MODEL.log_density(theta, y), 1e-5)


@pytest.fixture(scope="module")
def table():
    x = samplers.sample(MODEL, blocks(1, 0.2), key=KEY, draws=DRAWS)
    return pandas.DataFrame(np.asarray(x[:1000]), columns=["$a$", "<b>", "c", "d", "e", "$\\f$"])


@pytest.mark.parametrize(
    "name", ["clusterpath", "sparse_graph", "emtp2", "extremal_tree", "variogram_fit"]
)
def test_fits_print_plot_and_survive_saving(name, table, tmp_path):
    fit = getattr(estimators, name)(MODEL, table)
    fit.save(tmp_path / "fit.npz")
    loaded = pljax.load(tmp_path / "fit.npz")
    assert fit.converged and repr(loaded) == repr(fit) and loaded.model.names == list(table)
    jax.tree.map(
        np.testing.assert_array_equal, (loaded.path, loaded.details), (fit.path, fit.details)
    )
    if name != "variogram_fit":
        assert "<b>" in repr(fit) and "&lt;b&gt;" in fit._repr_html_()
    assert loaded.plot()._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(ValueError, match="bootstrap"):
        _ = fit.se


def test_a_clustered_fit_counts_blocks_and_fits_its_own_data(table):
    fit = estimators.clusterpath(MODEL, table, refit=True)
    assert fit.log_likelihood(effort=0.01).parameters == 3
    assert fit.gof(key=KEY, draws=20).p_values.min() > 0.1


def test_misuse_is_explained(table):
    for call in (
        lambda: estimators.mple(MODEL, table),
        lambda: estimators.mle(MODEL, table, key=KEY),
        lambda: estimators.cd(MODEL, table, key=KEY),
        lambda: samplers.sample(MODEL, MODEL.start(), key=KEY, sweeps=10),
    ):
        with pytest.raises(ValueError, match="variogram_fit, clusterpath"):
            call()
    with pytest.raises(ValueError, match="not on the Pareto scale"):
        estimators.log_likelihood(MODEL, MODEL.start(), 100 * table)
    with pytest.raises(ValueError, match="must sum to zero"):
        samplers.sample(MODEL, {"precision": np.eye(6)}, key=KEY)
    with pytest.raises(ValueError, match="disconnected"):
        samplers.sample(MODEL, blocks(1, 0), key=KEY)
    with pytest.raises(ValueError, match="from 2 to"):
        models.HuslerReiss(1)
    fit = estimators.emtp2(MODEL, variogram=1 - np.eye(6))
    for call in fit.log_likelihood, lambda: fit.gof(key=KEY):
        with pytest.raises(ValueError, match="data"):
            call()


def test_the_manual_runs():
    page, names = Path(__file__).parents[2] / "docs" / "extremes.md", {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL):
        exec(block, names)
    assert names["labels"].tolist() == [0] * 4 + [1] * 4 + [2] * 4 and names["slope"] < 0
