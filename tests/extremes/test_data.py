import itertools

import numpy as np
import pandas
import pytest

from pljax import estimators, extremes, models


def raw(seed=0, rows=400, size=4):
    random = np.random.default_rng(seed)
    return random.standard_t(3, (rows, size)) + 2 * random.standard_t(3, (rows, 1))


def test_the_danube_matrices(cases, matrix):
    case = cases["danube"]
    x, expected = matrix(case["data"]), {k: matrix(v) for k, v in case["matrices"].items()}
    variogram = extremes.empirical_variogram(x, threshold=case["p"])
    found = {
        "mpareto": extremes.to_pareto(x, case["p"]),
        "gamma": variogram,
        "gamma_root0": extremes.empirical_variogram(x, root=0),
        "chi_empirical": extremes.empirical_chi(x),
        "chi_from_gamma": extremes.variogram_to_chi(variogram),
        "sigma": extremes.variogram_to_covariance(variogram),
        "theta": extremes.variogram_to_precision(variogram),
    }
    for name, value in found.items():
        np.testing.assert_allclose(value, expected[name], rtol=0, atol=1e-7, err_msg=name)


def test_data_on_the_pareto_scale_are_recognised(cases, matrix):
    for data, variogram in (
        ("danube_mpareto", "danube_gamma"),
        ("block_d15_data", "block_d15_gamma"),
    ):
        found = extremes.empirical_variogram(matrix(f"{data}.csv"))
        np.testing.assert_allclose(found, matrix(f"{variogram}.csv"), rtol=0, atol=1e-7)


def test_raw_data_are_recognised_whatever_their_margins():
    x = raw()
    uniform = (x.argsort(0).argsort(0) + 1) / (len(x) + 1)
    expected = extremes.empirical_variogram(extremes.to_pareto(x), threshold=None)
    for each in x, x + 1000, uniform, 1 / (1 - uniform), -1 / np.log(uniform), 50 * uniform:
        np.testing.assert_allclose(extremes.empirical_variogram(each), expected)


def test_missing_cells_follow_the_definition():
    x = raw()
    x[np.random.default_rng(1).random(x.shape) < 0.15] = np.nan
    pareto = extremes.to_pareto(pandas.DataFrame(x).astype("Float64"))
    assert (pareto > 1).sum(0).tolist() == [n - int(0.9 * (n + 1)) for n in (x == x).sum(0)]
    variogram, chi = extremes.empirical_variogram(x), extremes.empirical_chi(x)
    for i, j in itertools.combinations(range(4), 2):
        ratios = np.log(pareto[:, i] / pareto[:, j])
        variances = [np.nanvar(ratios[rows], ddof=1) for rows in pareto.T > 1]
        assert variogram[i, j] == variogram[j, i] == pytest.approx(np.mean(variances))
        both = pareto[~np.isnan(ratios)][:, [i, j]] > 1
        assert chi[i, j] == pytest.approx(2 * both.all(1).sum() / both.sum())


def test_gaps_in_real_data_still_give_a_fit(cases, matrix):
    x, model = matrix("danube_data.csv"), models.HuslerReiss(31)
    whole = x.copy()
    x[np.random.default_rng(0).random(x.shape) < 0.05] = np.nan
    with pytest.raises(ValueError, match="not a valid variogram"):
        extremes.variogram_to_precision(extremes.empirical_variogram(x))
    for estimator in estimators.variogram_fit, estimators.emtp2:
        found, expected = (
            extremes.variogram_to_chi(model.variogram(estimator(model, each).theta))
            for each in (x, whole)
        )
        assert np.abs(found - expected).mean() < 0.02


def test_ties_and_the_value_at_the_threshold():
    x = np.stack([[*range(15), 20, 20, 21, 22], range(19)], 1)
    first, average = (extremes.to_pareto(x, 0.75, ties=ties) for ties in ("first", "average"))
    np.testing.assert_allclose(first[:, 0], 5 / np.array([4, 3, 2, 1]))
    np.testing.assert_allclose(average[:, 0], 5 / np.array([3.5, 3.5, 2, 1]))
    assert len(extremes.to_pareto(raw(rows=99)[:, [0, 0]])) == 9  # rank 90 is not above 0.9


def changed(column, values):
    table = pandas.DataFrame(raw(), columns=list("abcd"))
    return table.assign(**{column: values(table)})


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (changed("b", lambda t: 3.0), "column 'b' is constant"),
        (changed("b", lambda t: np.nan), "column 'b' is empty"),
        (changed("c", lambda t: "text"), "column 'c' must hold numbers"),
        (changed("c", lambda t: t.c.where(t.index != 7, np.inf)), r"finite.*\(7, 2\)"),
        (changed("d", lambda t: 2 * t.a), "'a' and 'd' have the same extremes"),
        (changed("d", lambda t: t.d.clip(t.d.quantile(0.97))), "'d' has too many ties"),
        (raw(rows=15), "too few exceedances: column 0 has 1"),
        (raw(size=5), "5 columns, but the model has 4"),
        (raw()[:, 0], "at least two columns"),
    ],
)
def test_bad_data_are_named(x, message):
    with pytest.raises(ValueError, match=message):
        estimators.clusterpath(models.HuslerReiss(4), x)


def test_faults_on_the_pareto_scale_are_not_taken_for_raw_data():
    pareto = extremes.to_pareto(raw(rows=2000))
    pareto[5, 1] = -1
    with pytest.raises(ValueError, match=r"must be positive.*\(5, 1\)"):
        extremes.empirical_variogram(pareto)
    with pytest.raises(ValueError, match="between 0 and 1; got 90"):
        extremes.to_pareto(raw(), 90)
    with pytest.raises(ValueError, match=r"too few exceedances: .* singular"):
        estimators.clusterpath(models.HuslerReiss(60), raw(rows=40, size=60))
