import jax
import numpy as np
import pytest

from pljax import estimators, models

KEY = jax.random.key(0)
X = np.random.default_rng(0).choice([-1, 1], (20, 30))


def test_the_summary_and_the_plots_show_the_fit():
    fit = estimators.cd(models.IsingLattice(X.shape), X, key=KEY)
    title, heading, row, verdict = repr(fit).splitlines()
    assert title == "IsingLattice 20×30, fitted by contrastive divergence"
    assert "std. error" in heading and "MC error" in heading and verdict.startswith("Converged")
    assert row.split()[:2] == ["coupling", f"{fit.theta['coupling']:.6g}"]
    figure = fit.plot()
    theta, difference, data, draw = figure.axes
    assert np.array_equal(theta.lines[0].get_ydata(), fit.trace.theta[:, 0])
    assert np.array_equal(difference.lines[0].get_ydata(), fit.trace.difference[:, 0])
    assert np.array_equal(data.images[0].get_array(), X)
    assert np.array_equal(draw.images[0].get_array(), fit.sample(key=KEY)[0])
    assert figure._repr_png_().startswith(b"\x89PNG")
    goodness = fit.gof(key=KEY)
    assert np.array_equal(goodness.plot().axes[0].lines[-1].get_xdata(), goodness.observed)


def test_names_stay_text():
    name = r"<b>$\oops{$"
    fit = estimators.mple(
        models.Custom.local({name: 0.0}, X.shape, pair=lambda t, a, b, k: t[name] * a * b), X
    )
    assert name not in fit._repr_html_() and "&lt;b&gt;" in fit._repr_html_()
    figure = fit.plot("estimates")
    assert figure._repr_png_() and figure.axes[0].get_yticklabels()[0].get_text() == name
    with pytest.raises(ValueError, match="can plot"):
        fit.plot("trace")
