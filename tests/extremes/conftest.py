import json

import numpy as np
import pytest


@pytest.fixture(scope="session")
def cases(reference):
    listed = json.loads((reference / "husler_reiss" / "cases.json").read_text())["cases"]
    return {case["id"]: case for case in listed}


@pytest.fixture(scope="session")
def matrix(reference):
    return lambda name: np.loadtxt(reference / "husler_reiss" / name, delimiter=",")


@pytest.fixture(scope="session")
def random_variogram():
    """The empirical variogram of `rows` Gaussian vectors, from random blocks or points in space."""

    def make(seed, size, rows=400, clusters=None):
        random = np.random.default_rng(seed)
        if clusters is None:
            places = random.random((size, 2))
            covariance = np.exp(-np.linalg.norm(places[:, None] - places, axis=2))
        else:
            labels = np.arange(size) % clusters
            joins = 0.3 + np.diag(2 + np.arange(clusters))[labels][:, labels]
            covariance = np.linalg.inv(np.diag(joins.sum(1)) - joins + 1)
        z = random.normal(size=(rows, size)) @ np.linalg.cholesky(covariance).T
        return (z[:, :, None] - z[:, None]).var(0)

    return make
