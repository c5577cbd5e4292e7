"""Default settings against exact values, and against mrf2d."""

import json

import jax
import numpy as np
import pytest

import pljax
from pljax import estimators, models
from tests import oracles

KEY = jax.random.key(0)
LARGE = ["relief.png", "relief_detail.png", "blue_marble.png"]
IMAGES = [*LARGE, "grass.png", "gravel.png", "grass_strip.png", "36x36pixels.txt"]
MRF2D_FAMILIES = {"onepar": "shared", "oneeach": "offset", "absdif": "absolute_difference"}
MRF2D_FAMILIES |= {"dif": "difference", "symmetric": "symmetric", "free": "free"}


def image_case(reference, name):
    cases = json.loads((reference / "lattice" / "cases.json").read_text())
    return next(c for c in cases if c["file"] == name), pljax.read_image(
        reference / "lattice" / name
    )


@pytest.mark.parametrize("name", IMAGES)
def test_images(reference, name):
    case, x = image_case(reference, name)
    rough = estimators.mple(models.IsingLattice(x.shape), x)
    assert rough.converged and abs(rough.theta["coupling"] - case["mple"]["coupling"]) < 1e-5
    fit = estimators.ee(models.IsingLattice(x.shape, field=case["field"]), x, key=KEY)
    assert fit.converged
    for parameter, exact in case["mle"].items():
        se = case["se"][parameter]
        assert abs(fit.theta[parameter] - exact) < 0.5 * se
        assert abs(fit.se[parameter] / se - 1) < 0.15
        assert fit.mc_error[parameter] <= 0.1 * fit.se[parameter] and fit.t_ratio[parameter] < 0.1


@pytest.mark.parametrize("name", LARGE)
def test_a_field_on_a_two_phase_image(reference, name):
    case, x = image_case(reference, name)
    field, error = oracles.two_phase_field(case["mle"]["coupling"], x.size, case["spin_sum"])
    exact, se = case["mle"] | {"field": field}, case["se"] | {"field": error}
    fit = estimators.ee(models.IsingLattice(x.shape, field=True), x, key=KEY)
    assert fit.converged
    for parameter in exact:
        assert abs(fit.theta[parameter] - exact[parameter]) < 0.5 * se[parameter]
        assert abs(fit.se[parameter] / se[parameter] - 1) < 0.15


@pytest.mark.parametrize("options", [{"kernel": "metropolis", "init": True}, {"max_sweeps": 60}])
def test_the_published_start_and_a_short_run_are_not_converged(reference, options):
    _, x = image_case(reference, "relief.png")
    options = options | {"init": x} if "init" in options else options
    with pytest.warns(pljax.ConvergenceWarning):
        fit = estimators.ee(models.IsingLattice(x.shape), x, key=KEY, **options)
    assert not fit.converged and "sweeps" in fit.message


@pytest.mark.parametrize("name", ["lattice_Z_potts", "lattice_field1", "lattice_potts_1000"])
def test_potts_against_mrf2d(reference, name):
    cases = json.loads((reference / "mrf" / "cases.json").read_text())["cases"]
    case = next(case for case in cases if case["id"] == name)
    x, expected = np.loadtxt(reference / "mrf" / case["data"], int, delimiter=","), case["expected"]
    for theirs, peer in expected["fit_pl"].items():
        model = models.PottsLattice(
            x.shape, case["q"], case["offsets"], family=MRF2D_FAMILIES[theirs]
        )
        fit = estimators.mple(model, x)
        assert fit.converged
        found = -np.ravel(fit.theta["coupling"])
        with jax.enable_x64(True):
            log_pl = -x.size * float(estimators.pseudo_likelihood(model, fit.theta, x))
        assert -1e-4 < log_pl - peer["log_pl"] < 0.02
        if theirs in expected["converged_mple"]:
            np.testing.assert_allclose(
                found, expected["converged_mple"][theirs]["parameters"], atol=1e-7
            )
        elif theirs == "absdif":
            np.testing.assert_allclose(found, peer["parameters"], atol=2e-3)
        else:  # weakly identified, so check the order of the parameters through the objective
            theta = {"coupling": -np.reshape(peer["parameters"], fit.theta["coupling"].shape)}
            assert (
                abs(x.size * estimators.pseudo_likelihood(model, theta, x) + peer["log_pl"]) < 0.02
            )
