"""Goodness of fit by simulation."""

import dataclasses
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array, PyTree, jit
from pljax.estimators.ergm.features import compare
from pljax.estimators.replicates import replicates
from pljax.models import Model
from pljax.models.ergm.model import is_network
from pljax.models.lattice import Lattice
from pljax.models.observations import Observations
from pljax.samplers.drawing import require_count

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

DRAWS = 39, 199  # the fewest that can give p = 0.05, and the most that are taken unasked
SITES_IN_ALL = 2**26
SITES_AT_ONCE = 2**24


@dataclasses.dataclass(frozen=True)
class Goodness:
    """Features of the data, and of each simulated data set as a row of `simulated`."""

    names: list[str]
    observed: np.ndarray
    simulated: np.ndarray
    panels: dict[str, int] | None = None  # the distributions that the first features make up

    @property
    def p_values(self) -> np.ndarray:
        """Two-sided Monte Carlo p-values."""
        tails = (
            np.sum(self.simulated <= self.observed, 0),
            np.sum(self.simulated >= self.observed, 0),
        )
        return np.minimum(1, 2 * (np.minimum(*tails) + 1) / (len(self.simulated) + 1))

    def to_frame(self) -> "pandas.DataFrame":
        import pandas

        low, median, high = np.quantile(self.simulated, [0.025, 0.5, 0.975], axis=0)
        columns = {"observed": self.observed, "2.5%": low, "median": median, "97.5%": high}
        return pandas.DataFrame(columns | {"p": self.p_values}, index=pandas.Index(self.names))

    def plot(self) -> "Figure":
        from pljax.plots import distributions, goodness

        return (distributions.plot_distributions if self.panels else goodness.plot_goodness)(self)

    def __repr__(self) -> str:
        return self.to_frame().to_string(float_format="{:.4g}".format)


def goodness_of_fit(
    model: Model, theta: PyTree, data: Observations, key: Array, draws: int | None
) -> Goodness:
    if is_network(model):
        return Goodness(*compare(model, theta, data.x[0], key, draws))
    if not data.count_seen():
        raise ValueError("this fit was made without data, so there is nothing to compare")
    draws = int(np.clip(SITES_IN_ALL // data.x.size, *DRAWS)) if draws is None else draws
    require_count("draws", draws)
    batches = -(-draws // max(1, SITES_AT_ONCE // data.x.size))
    names, observed = _features(model, data, data.x[None])
    simulated = [
        _features(model, data, replicates(model, theta, data, part, -(-draws // batches)))[1]
        for part in jax.random.split(key, batches)
    ]
    return Goodness(names, np.asarray(observed[0]), np.concatenate(simulated)[:draws])


@jit
def _features(model: Model, data: Observations, copies: Array) -> tuple[list[str], Array]:
    """Over the sites that were seen, and averaged over the rows."""
    names: list[str] = []

    def of_row(model: Model, row: Observations, x: Array) -> Array:
        features = model.features(x, row.seen()) or _features_of(model, x, row.seen())
        names[:] = features
        return jnp.nan_to_num(jnp.stack(list(features.values())))

    def of_copy(x: Array) -> Array:
        return jnp.average(data.map(of_row, model, x), 0, data.row_weights)

    values = jax.lax.map(of_copy, copies)
    return names, values


def _features_of(model: Model, x: Array, seen: Array) -> dict[str, Array]:
    continuous = model.support.continuous
    found: dict[str, Array]
    if continuous:
        found = {"mean": jnp.mean(x, where=seen), "sd": jnp.std(x, where=seen)}
    else:
        found = {f"share of {v}": jnp.mean(x == v, where=seen) for v in model.support.points}
    for name, pairs in (model.graph or Lattice(model.shape)).distant_pairs().items():
        total = count = 0.0
        for k in pairs.kinds:
            (a, b), present = pairs.ends(x, k), pairs.present(k, seen)
            total += jnp.sum(jnp.abs(a - b) if continuous else a != b, where=present)
            count += present.sum()
        found[f"difference at {name}"] = total / count
    return found
