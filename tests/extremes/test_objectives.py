import itertools

import jax
import numpy as np
import pytest

from pljax import extremes

LABELS = np.array([0, 1, 0, 1])
BLOCKS = np.array([[0.5, -1], [-1, -1]])
VARIOGRAM = np.array([[0, 2, 1, 0], [2, 0, 4, 1], [1, 4, 0, 7], [0, 1, 7, 0.0]])
WEIGHTS = 1 - np.eye(4)


def test_the_documented_example(cases, matrix):
    case = cases["documentation_example"]
    variogram, weights, theta = (matrix(case[name]) for name in ("gamma", "weights", "theta"))
    np.testing.assert_array_equal(extremes.blocks_to_precision(case["R"], case["labels"]), theta)
    np.testing.assert_array_equal(extremes.precision_to_blocks(theta, case["labels"]), case["R"])
    for first, clusters in (
        (theta, None),
        (case["R"], case["labels"]),
        (case["R"], [[2, 0], [1, 3]]),
    ):
        found = {
            "nll": extremes.negative_log_likelihood(first, variogram, clusters=clusters),
            "penalty_unsquared": extremes.fusion_penalty(
                first, weights, clusters=clusters, squared=False
            ),
        }
        for name, options in ("unordered", {}), ("ordered", {"ordered": True}):
            options |= {"clusters": clusters}
            found[f"penalty_{name}"] = extremes.fusion_penalty(first, weights, **options)
            found[f"objective_{name}"] = extremes.penalised_likelihood(
                first, variogram, weights, case["lambda"], **options
            )
        assert found == pytest.approx({name: case[name] for name in found}, abs=1e-10)


def test_an_invalid_precision_has_an_infinite_value_and_a_finite_gradient():
    build = extremes.blocks_to_precision
    invalid = [
        build([[2, -1], [-1, -1]], LABELS),
        build([[2, -1], [-1, 2]], LABELS),  # two negative eigenvalues, so a positive determinant
        build([[-0.7, 0], [0, -0.3]], LABELS),
        np.eye(4),
        np.zeros((4, 4)),
        build(BLOCKS, LABELS) + np.eye(4)[[1, 2, 3, 0]] - np.eye(4),
    ]
    traced = jax.jit(jax.value_and_grad(extremes.negative_log_likelihood))
    for theta in invalid:
        value, gradient = traced(theta, VARIOGRAM)
        assert extremes.negative_log_likelihood(theta, VARIOGRAM) == value == np.inf
        assert np.isfinite(gradient).all()


@pytest.mark.parametrize("squared", [True, False])
def test_values_and_gradients_follow_the_definition(squared, random_variogram):
    random, variogram = np.random.default_rng(0), random_variogram(0, 4)
    theta = extremes.variogram_to_precision(random_variogram(1, 4))
    weights, direction = (m + m.T for m in random.random((2, 4, 4)))
    direction = extremes.blocks_to_precision(direction, range(4))

    def by_hand(theta):
        value = -np.log(np.linalg.eigvalsh(theta)[1:]).sum() - np.trace(variogram @ theta) / 2
        for i, j in itertools.combinations(range(4), 2):
            distance = np.linalg.norm(np.delete(theta[i] - theta[j], [i, j]))
            value += 0.3 * weights[i, j] * distance ** (1 + squared)
        return value

    def objective(theta):
        return extremes.penalised_likelihood(theta, variogram, weights, 0.3, squared=squared)

    assert objective(theta) == pytest.approx(by_hand(theta), abs=1e-10)
    value, gradient = jax.jit(jax.value_and_grad(objective))(theta)
    slope = (by_hand(theta + 1e-6 * direction) - by_hand(theta - 1e-6 * direction)) / 2e-6
    assert (value, np.vdot(gradient, direction)) == pytest.approx((by_hand(theta), slope), 1e-4)
    np.testing.assert_allclose(gradient.sum(0), 0, atol=1e-5)


def test_the_block_form_has_a_gradient_where_variables_are_fused():
    def objective(blocks, labels):
        return extremes.penalised_likelihood(
            blocks, VARIOGRAM, WEIGHTS, 2.5, clusters=labels, squared=False
        )

    step = np.array([[1, 0.5], [0.5, -2]]) * 1e-6
    slope = (objective(BLOCKS + step, LABELS) - objective(BLOCKS - step, LABELS)) / 2
    assert np.vdot(jax.jit(jax.grad(objective))(BLOCKS, LABELS), step) == pytest.approx(slope, 1e-4)


def test_conversions_invert_each_other_eagerly_and_traced(random_variogram):
    def round_trip(variogram):
        theta = extremes.covariance_to_precision(extremes.variogram_to_covariance(variogram))
        theta = extremes.blocks_to_precision(
            extremes.precision_to_blocks(theta, range(4)), range(4)
        )
        return extremes.chi_to_variogram(
            extremes.variogram_to_chi(extremes.precision_to_variogram(theta))
        )

    variogram = random_variogram(0, 4)
    np.testing.assert_allclose(round_trip(variogram), variogram, atol=1e-12)
    np.testing.assert_allclose(jax.jit(round_trip)(variogram), variogram, atol=1e-5)


@pytest.mark.parametrize(
    ("clusters", "message"),
    [
        ([[0, 1], [1, 2]], "variable 1 is in more than one"),
        ([[0, 1], [3, 4]], "variable 2 is in none"),
        ([[1, 2], [3, 4]], "numbers start at 0"),
        ([[0, 1, 2, 3], []], "not empty"),
        ([0, 2, 0, 2], "no variable has the label 1"),
        ([0, 1, 0], "not a partition of the 4 variables"),
        ([0, 0.5, 1, 1], "whole-number"),
    ],
)
def test_clusters_must_be_a_partition(clusters, message):
    with pytest.raises(ValueError, match=message):
        extremes.precision_to_blocks(np.eye(4), clusters)


def test_bad_arguments_are_named():
    theta = extremes.blocks_to_precision(BLOCKS, LABELS)
    with pytest.raises(ValueError, match="variogram must be symmetric"):
        extremes.negative_log_likelihood(theta, np.triu(VARIOGRAM))
    with pytest.raises(ValueError, match="weights must not be negative"):
        extremes.fusion_penalty(theta, -WEIGHTS)
    with pytest.raises(ValueError, match="strength must be"):
        extremes.penalised_likelihood(theta, VARIOGRAM, WEIGHTS, -1)
    with pytest.raises(ValueError, match=r"block matrix must have shape \(2, 2\)"):
        extremes.blocks_to_precision(np.eye(3), LABELS)
