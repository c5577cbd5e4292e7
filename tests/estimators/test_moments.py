import numpy as np

from pljax.estimators.moments import Moments


def test_independent_parts_are_pooled():
    moments = Moments(np.random.default_rng(0).normal(size=(200, 1, 32, 1)))
    # The pooled variance has a relative standard error of √(6 / 6400).
    assert moments.pooled and abs(moments.covariance.item() / 32 - 1) < 4 * 0.031


def test_a_weak_slow_mode_that_all_parts_share_counts_when_they_are_not_local():
    rng = np.random.default_rng(0)
    shared = np.repeat(rng.normal(0, 0.15, 40), 100)
    samples = rng.normal(size=(4000, 1, 32, 1)) + shared[:, None, None, None]
    # The mean rests on 40 values of the mode, not on 4,000 steps.
    assert 0.3 < Moments(samples, local=False).noise.item() / ((32 * 0.15) ** 2 / 40) < 3
