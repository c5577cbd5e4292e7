import json
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pljax
from pljax import estimators, models

SAVED = Path(__file__).parent / "saved"
KEY = jax.random.key(0)
X = np.random.default_rng(0).integers(0, 3, (2, 8, 9))
POTTS = models.PottsLattice((8, 9), 3, [(0, 1), (1, 1)], field=True, periodic=True)


@pytest.fixture(scope="module")
def fit():
    return estimators.cd(POTTS, X, key=KEY, mask=np.tri(8, 9, 4))


def assert_same(first, second):
    for one, other in zip(*map(jax.tree.leaves, (first, second)), strict=True):
        assert np.array_equal(one, other) and np.asarray(one).dtype == np.asarray(other).dtype


def test_a_fit_comes_back_whole(fit, tmp_path):
    fit.save(tmp_path / "fit")
    assert [path.name for path in tmp_path.iterdir()] == ["fit"]
    back = pljax.load(tmp_path / "fit")
    assert_same(back, fit)
    assert back.model == POTTS and repr(back) == repr(fit)


def test_format_version_1_still_opens():
    fit = pljax.load(SAVED / "version1.npz")
    assert fit.model == models.IsingLattice((3, 4), field=True) and fit.converged
    exact = estimators.mle(fit.model, fit.data.x)
    for name in ("coupling", "field"):
        assert abs(fit.theta[name] - exact.theta[name]) < 4 * fit.mc_error[name]
        assert abs(fit.se[name] / exact.se[name] - 1) < 0.15
    assert fit.trace.theta.shape == (len(fit.trace.sweeps), 2)


@pytest.mark.parametrize("family", ["graph", "pairwise", "ergm", "extremes", "bayesnet"])
def test_format_version_2_still_opens(family):
    fit = pljax.load(SAVED / f"version2-{family}.npz")
    assert repr(fit) == (SAVED / f"version2-{family}.txt").read_text(encoding="utf-8")
    assert (fit.path is not None) == (family in ("pairwise", "extremes"))


def test_a_custom_model_is_passed_back_in(tmp_path):
    layer = eqx.nn.Linear(3, "scalar", key=KEY)
    model = models.Custom(lambda t, x, u: t["z"](jnp.sin(x * u["a"])), {"z": layer}, (3,), range(3))
    given = {"inputs": {"a": np.ones((1, 3))}, "penalty": estimators.l2(0.1)}
    fit = estimators.mple(model, X.reshape(-1, 3), **given)
    fit.save(tmp_path / "fit")
    whole = pljax.load(tmp_path / "fit", model=model)
    np.testing.assert_array_equal(whole.theta["z"].weight, fit.theta["z"].weight)
    assert whole.log_likelihood() == fit.log_likelihood()
    bare = pljax.load(tmp_path / "fit")
    assert bare.to_frame().equals(fit.to_frame())
    with pytest.raises(ValueError, match="model="):
        bare.sample(key=KEY)
    with pytest.raises(ValueError, match="penalty"):
        _ = bare.se
    with pytest.raises(ValueError, match="not those of this model"):
        pljax.load(tmp_path / "fit", model=models.Custom(jnp.dot, {"y": 0.0}, (3,)))


def test_a_failed_save_leaves_the_old_file(fit, tmp_path, monkeypatch):
    (tmp_path / "fit").write_text("old")

    def interrupted(file, **_):
        file.write(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(np, "savez_compressed", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fit.save(tmp_path / "fit")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_other_files_are_refused(fit, tmp_path):
    path = tmp_path / "fit.npz"
    fit.save(path)
    for content in (b"", b"text", path.read_bytes()[:900]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a saved pljax fit"):
            pljax.load(path)
    np.savez(path, header=np.array([print], object))
    with pytest.raises(ValueError, match="not a saved pljax fit"):
        pljax.load(path)
    np.savez(path, header=json.dumps({"format": "pljax fit", "version": 99}))
    with pytest.raises(ValueError, match="upgrade pljax"):
        pljax.load(path)
