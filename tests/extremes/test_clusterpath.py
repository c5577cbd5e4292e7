import jax
import numpy as np
import pytest

from pljax import ConvergenceWarning, estimators, extremes, models


def path_of(variogram, rows=400, **options):
    model = models.HuslerReiss(len(variogram))
    return estimators.clusterpath(model, variogram=variogram, num_observations=rows, **options)


def together(labels):
    return np.equal.outer(labels, labels)


@pytest.mark.parametrize("penalty", ["squared", "unsquared"])
@pytest.mark.parametrize("name", ["block_d15", "block_d60"])
def test_reference_optima(name, penalty, cases, matrix):
    case, squared = cases[name], penalty == "squared"
    variogram, weights, rows = (
        matrix(case["gamma"]),
        matrix(case[penalty]["weights"]),
        case[penalty]["path"],
    )
    strengths = [row["lambda"] for row in rows]
    path = path_of(variogram, fusion_weights=weights, strengths=strengths, squared=squared).path
    for row, objective, labels in zip(rows, path.objective, path.labels, strict=True):
        alone = path_of(variogram, fusion_weights=weights, strengths=row["lambda"], squared=squared)
        theta = alone.theta["precision"]
        value = extremes.penalised_likelihood(
            theta, variogram, weights, row["lambda"], squared=squared
        )
        assert [objective, value] == pytest.approx([row["optimum"]] * 2, abs=1e-6)
        if row.get("min_between_cluster_distance", 0) > 0.01:
            np.testing.assert_array_equal(together(labels), together(row["labels"]))
        if "optimum_theta" in row:
            np.testing.assert_allclose(theta, matrix(row["optimum_theta"]), atol=1e-4)


@pytest.mark.parametrize("squared", [False, True])
@pytest.mark.parametrize("name", ["block_d15", "block_d60"])
def test_the_default_path_chooses_the_true_partition(name, squared, cases, matrix):
    case = cases[name]
    fit = path_of(matrix(case["gamma"]), case["n"], squared=squared)
    assert fit.converged and fit.details["labels"].tolist() == case["true_labels"]
    assert fit.path.details["num_clusters"][[0, -1]].tolist() == [case["d"], 1]
    if "data_mpareto" in case:
        fit = estimators.clusterpath(fit.model, matrix(case["data_mpareto"]), squared=squared)
        assert fit.path.labels[fit.path.chosen].tolist() == case["true_labels"]


@pytest.mark.parametrize("squared", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_no_nearby_point_is_lower(seed, squared, random_variogram):
    """With hard variograms, and weights that span many orders or leave variables alone."""
    random, variogram = np.random.default_rng(seed), random_variogram(seed, 15, rows=20 + 30 * seed)
    weights = np.triu(
        10 ** random.uniform(-6, 0, (15, 15)) * (random.random((15, 15)) < 0.15 + seed / 4), 1
    )
    weights += weights.T
    whole = path_of(variogram, fusion_weights=weights, squared=squared)
    assert whole.converged and np.all(np.diff(whole.path.objective) > -1e-7)
    middle = len(whole.path.strengths) // 2
    strength, least = whole.path.strengths[middle], whole.path.objective[middle]
    theta = extremes.fused_precision(variogram, weights, strength, squared=squared)

    def objective(theta):
        return extremes.penalised_likelihood(theta, variogram, weights, strength, squared=squared)

    assert objective(theta) == pytest.approx(least, abs=1e-7)
    for labels in [np.arange(15), whole.path.labels[middle]] * 10:
        noise = random.normal(size=(labels.max() + 1,) * 2) * 10 ** random.uniform(-5, -2)
        assert (
            objective(theta + extremes.blocks_to_precision(noise + noise.T, labels)) > least - 1e-7
        )


def test_clusters_do_not_depend_on_scale_or_order(random_variogram):
    variogram = random_variogram(0, 12, 3000, clusters=3)
    order = np.random.default_rng(0).permutation(12)
    for scale in 1e-6, 1, 1e4:
        fit = path_of(scale * variogram[order][:, order], 3000)
        np.testing.assert_array_equal(together(fit.details["labels"]), together(order % 3))
        blocks = extremes.precision_to_blocks(fit.theta["precision"], fit.details["labels"])
        rebuilt = extremes.blocks_to_precision(blocks, fit.details["labels"])
        np.testing.assert_allclose(fit.theta["precision"], rebuilt, rtol=1e-13)


@pytest.mark.parametrize("squared", [False, True])
@pytest.mark.parametrize("labels", [[0, 0], [0, 0, 0], [0, 0, 1], [0, 1, 0, 1, 1, 0, 0]])
def test_an_exact_block_variogram_gives_back_its_blocks(labels, squared):
    blocks = np.array([[-3, -0.5], [-0.5, -1]])[: max(labels) + 1, : max(labels) + 1]
    theta = extremes.blocks_to_precision(blocks, labels)
    fit = path_of(extremes.precision_to_variogram(theta), squared=squared, refit=True)
    assert fit.details["labels"].tolist() == labels
    np.testing.assert_allclose(fit.theta["precision"], theta, atol=1e-10)


def test_a_refit_is_stationary_among_block_matrices(random_variogram):
    variogram, labels = random_variogram(0, 6), np.array([0, 1, 0, 2, 1, 0])
    theta = estimators.variogram_fit(
        models.HuslerReiss(6), variogram=variogram, clusters=labels
    ).theta["precision"]
    blocks = extremes.precision_to_blocks(theta, labels)
    np.testing.assert_allclose(extremes.blocks_to_precision(blocks, labels), theta)
    misfit = extremes.precision_to_variogram(theta) - variogram
    np.testing.assert_allclose(extremes.precision_to_blocks(misfit, labels), 0, atol=1e-12)


@pytest.mark.parametrize("squared", [False, True])
def test_a_cold_start_reaches_a_strong_penalty(squared, random_variogram):
    variogram = random_variogram(0, 30, rows=34)
    warm = path_of(variogram, strengths=np.geomspace(1e-3, 1e6, 10), squared=squared).path
    for strength, objective in zip(warm.strengths[3::3], warm.objective[3::3], strict=True):
        cold = path_of(variogram, strengths=strength, squared=squared)
        assert cold.path.objective[0] == pytest.approx(objective, abs=1e-5)


def test_given_strengths_keep_their_order(random_variogram):
    variogram = random_variogram(0, 6)
    path = path_of(variogram, strengths=[1e6, 0, 0.01, 0]).path
    assert path.strengths.tolist() == [1e6, 0, 0.01, 0] and path.labels[0].max() == 0
    theta = extremes.variogram_to_precision(variogram)
    assert path.objective[[1, 3]] == pytest.approx(
        extremes.negative_log_likelihood(theta, variogram)
    )


@pytest.mark.parametrize("squared", [False, True])
def test_the_optimum_has_the_gradient_of_finite_differences(squared, random_variogram):
    variogram, random = random_variogram(0, 6, clusters=2), np.random.default_rng(0)
    inputs = variogram, extremes.fusion_weights(variogram), np.float64(0.03)
    probe = random.normal(size=(6, 6))
    assert squared or path_of(variogram, strengths=0.03).details["labels"].max() in (1, 2, 3)

    def score(*inputs):
        return (extremes.fused_precision(*inputs, squared=squared) * probe).sum()

    traced = jax.jit(jax.value_and_grad(score, (0, 1, 2)))
    value, gradients = traced(*inputs)
    assert value == pytest.approx(score(*inputs), 1e-4)
    for i, gradient in enumerate(gradients):
        noise = random.normal(size=np.shape(gradient))
        step = 1e-3 * inputs[i] * (noise + noise.T)
        up, down = (score(*inputs[:i], inputs[i] + s, *inputs[i + 1 :]) for s in (step, -step))
        assert np.vdot(gradient, step) == pytest.approx((up - down) / 2, rel=1e-3, abs=1e-8)
    assert np.isnan(traced(-variogram, *inputs[1:])[0])


def test_an_open_gap_is_reported(random_variogram):
    with pytest.warns(ConvergenceWarning, match="duality gap"):
        fit = path_of(random_variogram(0, 15), strengths=0.1, max_steps=1)
    assert not fit.converged and fit.path.details["gap"][0] > 1e-5


def test_bad_arguments_are_named(random_variogram):
    variogram = random_variogram(0, 4)
    indefinite = np.array([[0, 1, 9, 1], [1, 0, 1, 1], [9, 1, 0, 1], [1, 1, 1, 0]])
    documented = np.array([[0, 2, 1, 0], [2, 0, 4, 1], [1, 4, 0, 7], [0, 1, 7, 0]])
    for message, options in [
        ("must be symmetric", {"variogram": variogram + np.eye(4, k=1)}),
        ("not a valid variogram", {"variogram": indefinite}),
        (r"valid variogram is positive.*\(0, 3\)", {"variogram": documented}),
        ("diagonal must be zero", {"variogram": variogram + 1}),
        ("must not be negative", {"fusion_weights": -variogram}),
        (r"weights must have shape \(4, 4\)", {"fusion_weights": np.ones((3, 3))}),
        ("strengths must be", {"strengths": [1, np.nan]}),
        ("needs num_observations", {"rows": None}),
        ("only for squared", {"fusion_threshold": 0.1}),
    ]:
        with pytest.raises(ValueError, match=message):
            path_of(**{"variogram": variogram} | options)
    with pytest.raises(TypeError, match="fused_precision"):
        jax.jit(path_of)(variogram)
    with pytest.raises(TypeError, match="HuslerReiss"):
        estimators.clusterpath(models.IsingLattice((4, 4)), variogram)
