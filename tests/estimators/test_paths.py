import jax
import numpy as np

from pljax.estimators.lasso import Ball, Norm
from pljax.estimators.paths import Regressions, follow

STRENGTHS = np.geomspace(0.9, 1e-3, 8)[:, None] * np.ones(24)
START = np.zeros((24, 12), np.float32)


def correlations(seed, rows):
    random = np.random.default_rng(seed)
    x = random.normal(size=(2, rows, 12)) + 2 * random.normal(size=(2, rows, 1))
    return np.array([np.corrcoef(each.T) for each in x], np.float32)


def gradients(losses, coefficients):
    blocks = coefficients.reshape(-1, 2, 12, 12).astype(float)
    return ((blocks - np.eye(12)) @ losses.correlations).reshape(coefficients.shape)


def test_every_point_of_a_lasso_path_meets_the_conditions_for_a_minimum():
    for seed, rows in enumerate([500, 30, 8]):
        losses = Regressions(correlations(seed, rows))
        norm = losses.norm()
        path = follow(losses, norm, STRENGTHS, START, keep=True)
        assert path.converged.all() and not path.points.coefficients[:, ~norm.free].any()
        found, strengths = path.points.coefficients, STRENGTHS[..., None]
        slopes = gradients(losses, found)
        misses = np.where(found, abs(slopes + strengths * np.sign(found)), abs(slopes) - strengths)
        assert misses[:, norm.free].max() < 2e-5
        np.testing.assert_array_equal(path.points.freedom, np.count_nonzero(found, axis=2))


def test_a_group_is_zero_just_where_its_gradient_is_short():
    losses = Regressions(correlations(0, 500))
    free = losses.norm().free
    path = follow(losses, Norm(np.float32(4), free, axes=(1,)), STRENGTHS, START, keep=True)
    found = path.points.coefficients
    lengths = np.linalg.norm(gradients(losses, found) * free, axis=2)
    zero = ~found.any(2)
    assert zero[0].all() and not zero[-1].any() and np.all(lengths[zero] <= 4 * STRENGTHS[zero])
    np.testing.assert_allclose(lengths[~zero], 4 * STRENGTHS[~zero], atol=3e-5)


def test_a_constraint_gives_the_lasso_of_the_same_norm_under_jit():
    losses = Regressions(correlations(0, 500))
    lasso = follow(losses, losses.norm(), STRENGTHS, START, keep=True).points.coefficients[3]
    ball = Ball(np.float32(1), losses.norm().free)
    solve = jax.jit(lambda radii: follow(losses, ball, radii, START).coefficients)
    np.testing.assert_allclose(solve(abs(lasso).sum(1)[None]), lasso, atol=1e-4)
