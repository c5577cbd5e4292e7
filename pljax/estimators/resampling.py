"""The bootstrap over rows, for any estimator that takes them."""

import collections
import dataclasses
import inspect
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from pljax._loop import Progress
from pljax._tracing import Array, PyTree
from pljax._warnings import ConvergenceWarning, warn
from pljax.estimators import summary
from pljax.estimators.coordinates import Layout
from pljax.estimators.fit import Fit
from pljax.models import Model
from pljax.samplers.drawing import require_count
from pljax.samplers.random import Stream

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

ROW_OPTIONS = ("observed", "mask", "site_weights", "inputs")
SHARE_OF_FAILURES = 0.1  # beyond which those that remain are a biased sample


@dataclasses.dataclass(frozen=True)
class Bootstrap:
    """Fits to resampled rows.

    Attributes:
        fit: to all the rows.
        estimates: (resamples that succeeded, entries of `fit.names`); None for a learned DAG,
            whose parameters change with its arcs.
        pairs: (edges, 2), the nodes of each edge that any fit had; None if there is no graph.
        weights: (resamples that succeeded, edges), with zero where the edge was absent.
        failures: how many resamples failed for each reason.
    """

    fit: Fit
    estimates: Array
    pairs: Array
    weights: Array
    failures: dict[str, int]

    @property
    def se(self) -> PyTree:
        """In the shape of θ."""
        return Layout(self.fit.theta).unravel(self._estimates().std(0, float, ddof=1))

    def interval(self, level: float = 0.95) -> tuple[PyTree, PyTree]:
        """Percentile limits, each in the shape of θ."""
        lower, upper = map(Layout(self.fit.theta).unravel, _limits(self._estimates(), level))
        return lower, upper

    def _estimates(self) -> np.ndarray:
        if self.estimates is None:
            raise ValueError("the resamples have different parameters; see to_frame() for the arcs")
        return self.estimates

    def to_frame(self, level: float = 0.95) -> "pandas.DataFrame":
        """A row for each edge, the most stable first; without a graph, for each parameter.

        An edge's `strength` is the share of resamples that join its two nodes, and an arc's
        `direction` is the share of those that point its way; a reversible arc points half each way.
        """
        import pandas

        if self.pairs is None:
            names, columns = summary.table(self.fit)
            place = {name: i for i, name in enumerate(self.fit.names)}
            estimates = self.estimates[:, [place[name] for name in names]]
            lower, upper = _limits(estimates, level)
            spread = {"se": estimates.std(0, ddof=1), "lower": lower, "upper": upper}
            index = pandas.Index(names, name="parameter")
            return pandas.DataFrame({"estimate": columns["estimate"]} | spread, index=index)
        network, pairs = _network(self.fit), list(map(tuple, self.pairs.tolist()))
        shares, own = np.mean(self.weights != 0, 0), _edges(self.fit)
        estimate = np.array([own.get(pair, 0.0) for pair in pairs])
        columns = dict(zip(("source", "target"), network.names[self.pairs.T], strict=True))
        if network.directed:
            shares = self.weights.mean(0)
            forward = dict(zip(pairs, shares, strict=True))
            either = shares + [forward.get(pair[::-1], 0) for pair in pairs]
            direction = shares / np.where(either > 0, either, 1)
            columns |= {"strength": either, "direction": direction, "in_fit": estimate != 0}
        else:
            lower, upper = _limits(self.weights, level)
            columns |= {"strength": shares, "estimate": estimate, "mean": self.weights.mean(0)}
            columns |= {"lower": lower, "upper": upper}
        order = np.lexsort((-abs(estimate), -shares, -columns["strength"]))
        return pandas.DataFrame(columns).iloc[order].reset_index(drop=True)

    def plot(self) -> "Figure":
        from pljax.plots.resampling import plot_bootstrap

        return plot_bootstrap(self)

    def __repr__(self) -> str:
        used = len(self.estimates if self.pairs is None else self.weights)
        table = self.to_frame().to_string(max_rows=summary.MAX_ROWS, float_format="{:.3g}".format)
        failed = [f"Left out {count}: {reason}" for reason, count in self.failures.items()]
        return "\n".join([f"Bootstrap of {self.fit.method}, {used} resamples", table, *failed])


def bootstrap(
    estimator: Callable[..., Fit],
    *arguments: Any,
    key: Array,
    resamples: int = 200,
    **options: Any,
) -> Bootstrap:
    """Repeat `estimator(*arguments, **options)` on rows drawn from its last argument.

    A resample that raises a `ValueError` or does not converge is counted and left out. All have
    one shape, so nothing compiles twice. Whole `row_weights` are counts of rows, which are drawn
    one by one; other weights travel with their rows.

    Examples are `bootstrap(sparse_graph, model, x, key=key)` and
    `bootstrap(learn_dag, table, key=key)`.
    """
    if not callable(estimator) or not arguments:
        raise TypeError(
            "bootstrap takes an estimator and then its arguments, as in "
            "bootstrap(estimators.sparse_graph, model, x, key=key)"
        )
    require_count("resamples", resamples, least=2)
    random = np.random.default_rng(Stream.of(key).seed)
    takes_key = "key" in inspect.signature(estimator).parameters
    keys = ({"key": jax.random.fold_in(key, i)} if takes_key else {} for i in range(resamples + 1))
    fit, (*rest, x) = estimator(*arguments, **options, **next(keys)), arguments
    if fit.data.rows < 2 or not hasattr(x, "__len__"):
        raise ValueError("the bootstrap draws rows, so it needs a stack of observations")
    has_model = bool(rest) and isinstance(rest[0], Model)
    if has_model:
        rest[0] = fit.model  # which knows every label, whereas a resample may lack some
    network, layout = _network(fit), Layout(fit.theta)
    has_estimates = has_model or network is None or not network.directed
    estimates, graphs, failures = [], [], collections.Counter[str]()
    with Progress("bootstrap", "fits") as progress, warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        for own_key in keys:
            rows, own = _resample(x, options, random)
            try:
                again = estimator(*rest, rows, **own, **own_key)
            except (ValueError, np.linalg.LinAlgError) as error:
                failures[str(error)] += 1
                continue
            finally:
                progress.advance(1, 0)
            if not again.converged:
                failures[again.message] += 1
                continue
            estimates.append(layout.ravel(again.theta) if has_estimates else None)
            graphs.append({} if network is None else _edges(again, either_way=True))

    if failures.total() > SHARE_OF_FAILURES * resamples:
        reason = f"{failures.total()} of {resamples} resamples failed, the most because "
        reason += failures.most_common(1)[0][0]
        if len(graphs) < 2:
            raise ValueError(reason)
        warn(f"the bootstrap may be biased: {reason}")
    pairs, weights = (None, None) if network is None else _stacked(_edges(fit), graphs)
    stacked = np.stack(estimates) if has_estimates else None
    return Bootstrap(fit, stacked, pairs, weights, dict(failures))


def _resample(x: Any, options: dict[str, Any], random: Any) -> tuple[Any, dict[str, Any]]:
    counts = options.get("row_weights")
    if counts is not None:
        counts = np.asarray(counts, float)
        if np.all(counts == np.round(counts)):
            drawn = random.multinomial(int(counts.sum()), counts / counts.sum())
            return x, options | {"row_weights": drawn}
    index = random.integers(len(x), size=len(x))

    def take(rows: Any) -> Any:
        return rows.iloc[index] if hasattr(rows, "iloc") else np.asarray(rows)[index]

    own = {} if counts is None else {"row_weights": counts[index]}
    for name in ROW_OPTIONS:
        if name == "inputs" and name in options:
            own[name] = jax.tree.map(lambda v: take(v) if len(v) > 1 else v, options[name])
        elif np.shape(options.get(name, 0)) == np.shape(x):
            own[name] = take(options[name])
    return take(x), options | own


def _network(fit: Fit) -> Any:
    return fit.model.to_network(fit.theta)


def _edges(fit: Fit, either_way: bool = False) -> dict[tuple[int, ...], float]:
    network = _network(fit)
    weights = network.edge_attributes.get("weight", np.ones(network.num_edges))
    ends = network.edges if network.directed else np.sort(network.edges, 1)
    if either_way and (loose := network.edge_attributes.get("reversible")) is not None:
        weights = np.where(loose, weights / 2, weights)
        ends, weights = np.vstack([ends, ends[loose, ::-1]]), np.append(weights, weights[loose])
    return dict(zip(map(tuple, ends.tolist()), weights.tolist(), strict=True))


def _stacked(own: dict[Any, float], graphs: list[dict[Any, float]]) -> tuple[Array, Array]:
    place = {pair: i for i, pair in enumerate(sorted(set(own).union(*graphs)))}
    weights = np.zeros((len(graphs), len(place)))
    for row, graph in zip(weights, graphs, strict=True):
        row[[place[pair] for pair in graph]] = list(graph.values())
    return np.array(list(place), int).reshape(-1, 2), weights


def _limits(values: np.ndarray, level: float) -> np.ndarray:
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1; got {level!r}")
    return np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0)
