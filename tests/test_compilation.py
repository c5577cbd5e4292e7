"""New values of the same shape compile nothing."""

import subprocess
import sys

import jax
import numpy as np
import pytest

from pljax import estimators, models, samplers

SHAPE = (10, 12)
CUSTOM = models.Custom.local(0.0, SHAPE, pair=lambda t, a, b, k: t * a * b)


@pytest.fixture(scope="module")
def compilations():
    found = []

    def listen(event, _, **details):
        if event.endswith("backend_compile_duration"):
            found.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield found
    jax.monitoring.unregister_event_duration_listener(listen)


def ising():
    return models.IsingLattice(SHAPE)


CALLS = {
    "sample": lambda x, key, v: samplers.sample(ising(), {"coupling": v}, key=key),
    "sweeps": lambda x, key, v: samplers.sample(CUSTOM, v, key=key, init=x, sweeps=int(20 * v)),
    "objective": lambda x, key, v: estimators.pseudo_likelihood(ising(), {"coupling": v}, x),
    "mple": lambda x, key, v: estimators.mple(CUSTOM, x, site_weights=x * 0 + v).se,
    "penalty": lambda x, key, v: estimators.mple(ising(), x, penalty=estimators.l1(v)),
    "ee": lambda x, key, v: estimators.ee(ising(), x, key=key),
    "cd": lambda x, key, v: estimators.cd(ising(), x, key=key),
}


@pytest.mark.parametrize("name", CALLS)
def test_nothing_compiles_twice(compilations, name):
    rng = np.random.default_rng(0)
    images = np.where(rng.random((2, *SHAPE)) < np.array([0.5, 0.15])[:, None, None], 1, -1)
    keys = jax.random.key(0), jax.random.key(1)
    compilations.clear()
    CALLS[name](images[0], keys[0], 0.1)
    assert compilations
    compilations.clear()
    CALLS[name](images[1], keys[1], 0.7)
    assert not compilations


def test_importing_is_light_and_changes_no_setting():
    script = """
import sys, jax
before = dict(jax.config.values)
import pljax
assert {name: jax.config.values[name] for name in before} == before
assert not {"pandas", "matplotlib", "scipy", "optax", "PIL"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
