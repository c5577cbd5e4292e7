"""Learning a Bayesian network's arcs and parameters from a table with holes."""

import functools
import math
import numbers
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from pljax._tracing import Array, PyTree
from pljax.estimators.bayesnet import em
from pljax.estimators.bayesnet.climbing import TABU, climb
from pljax.estimators.bayesnet.evidence import with_holes
from pljax.estimators.bayesnet.orders import search_orders
from pljax.estimators.bayesnet.scores import Rules, Scores
from pljax.estimators.bayesnet.structural import structural_em
from pljax.estimators.fit import Fit, Undefined, announced
from pljax.estimators.status import Status
from pljax.models.bayesnet import columns, graphs
from pljax.models.bayesnet.network import BayesianNetwork, require_network
from pljax.models.observations import Observations
from pljax.samplers.bayesnet.chain import generator
from pljax.samplers.drawing import require_count

ALPHA = 0.25
ARC_COST = 1.5  # × log nodes
SEARCHED = Undefined("its arcs were chosen on the same data; use estimators.bootstrap")
UNCOMPUTED = Undefined("use estimators.bootstrap(estimators.fit_dag, model, table, key=key)")

Strength = float | str | Callable[[int, int], float] | None


def learn_dag(
    table: Any,
    *,
    method: str = "em",
    search: str = "order",
    alpha: float | None = None,
    strength: Strength = None,
    required: Any = (),
    forbidden: Any = (),
    max_parents: int | None = None,
    discrete: Collection[Any] = (),
    continuous: Collection[Any] = (),
    parameters: str | None = None,
    max_steps: int = 500,
    key: Array = None,
) -> Fit:
    """A Bayesian network for a data frame, which may have holes.

    The search maximises the mean log-likelihood of the nodes minus λ × parameters. Text,
    categories and whole numbers with up to 20 values are discrete; other numbers are Gaussian.
    `fit.details["score"]` is the score of the result.

    Args:
        method: "em", structural EM, which scores all graphs on one completed table; or "nal",
            the node-average likelihood, which scores each family on the rows that hold all of it.
        search: "order", a search over orders of the nodes; "tabu"; or "hill" for hill climbing.
        alpha: sets λ = rows^−α / nodes. For "nal", α is 0.25 by default.
        strength: λ itself, "bic", "aic", or a function of (rows, nodes). For "em", the default
            is half of BIC's λ, and each arc costs a further 1.5 log(nodes) / rows.
        required, forbidden: arcs, as (parent, child) pairs.
        discrete, continuous: columns whose kind is not to be guessed.
        parameters: as in `fit_dag`; by default "em" after "em", and "local" after "nal".
        max_steps: of EM, and of structural EM.
        key: for the random choices; without one, they are always the same.

    >>> import numpy as np
    >>> a, b, noise = np.random.default_rng(0).normal(size=(3, 500))
    >>> table = {"a": a, "b": np.where(a > 1, np.nan, b), "c": a + b + noise}
    >>> learn_dag(table).model.arcs
    [('a', 'c'), ('b', 'c')]
    """
    rng = generator(key)
    searches = {
        "order": functools.partial(search_orders, rng=rng),
        "tabu": functools.partial(climb, tabu=TABU),
        "hill": climb,
    }
    parameters = parameters or ("em" if method == "em" else "local")
    _require_choice("method", method, ("em", "nal"))
    _require_choice("search", search, searches)
    _require_choice("parameters", parameters, ("em", "local"))
    require_count("max_steps", max_steps)
    nodes, labels, x = columns.infer(table, discrete, continuous)
    model = BayesianNetwork(nodes, (), columns.by_node(nodes, labels))
    columns.require_values(nodes, x)

    rows, count = x.shape
    if alpha is not None or strength is not None:
        costs = _strength(alpha, strength, rows, count), 0.0
    elif method == "nal":
        costs = _strength(ALPHA, None, rows, count), 0.0
    else:
        costs = max(1, math.log(rows) / 4) / rows, ARC_COST * math.log(count) / rows
    rules = Rules(*_constraints(model, x, required, forbidden, max_parents), *costs)
    if method == "em":
        pair = searches[search], searches[search.replace("order", "tabu")]
        matrix, score, settled = structural_em(model, x, rules, *pair, rng, max_steps)
    else:
        scores = Scores(x, model.sizes, rules)
        if min(each := scores.each(rules.required)) == -np.inf:
            raise ValueError(
                f"column {nodes[np.argmin(each)]!r} scores −∞: it is fitted exactly, or has too "
                'few rows along with its required parents; use method="em"'
            )
        matrix, settled = searches[search](scores, rules.required), True
        score = scores.total(matrix)
    model = model.with_arcs(graphs.arcs_of(nodes, matrix))
    theta, status = _parameters(model, x, parameters, rng, max_steps)
    status = status if settled else Status.ARCS_UNSETTLED
    details = {"score": np.float64(score), "strength": np.float64(rules.strength)}
    return _fit("structural_em" if method == "em" else "nal", model, x, theta, status, details)


def fit_dag(
    model: BayesianNetwork,
    table: Any,
    *,
    parameters: str = "em",
    max_steps: int = 500,
    key: Array = None,
) -> Fit:
    """The parameters of a Bayesian network whose arcs are known.

    Args:
        parameters: "em" maximises the likelihood of all that was seen; "local" fits each node to
            the rows that hold it and its parents, which is quicker and needs holes that are
            completely at random.
    """
    _require_choice("parameters", parameters, ("em", "local"))
    require_count("max_steps", max_steps)
    x = require_network(model).rows_of(table)
    columns.require_values(model.nodes, x)
    theta, status = _parameters(model, x, parameters, generator(key), max_steps)
    return _fit(parameters, model, x, theta, status, None)


def directed_mle(model: Any, data: Observations, key: Array, **options: Any) -> Fit:
    if given := [name for name, value in options.items() if value is not None]:
        raise ValueError(f"a Bayesian network is fitted by EM, which takes no {given[0]}")
    return fit_dag(model, with_holes(data), key=key)


def dag_score(
    model: BayesianNetwork,
    table: Any,
    *,
    alpha: float | None = None,
    strength: Strength = None,
    by_node: bool = False,
) -> Any:
    """The node-average likelihood (Balov 2013), minus λ × parameters if λ is set.

    A node's term is its mean log-likelihood over the rows that hold it and its parents, or −∞ if
    they are too few. `alpha` and `strength` set λ as in `learn_dag`.

    >>> table = {"a": ["x", "x", "y", "y"], "b": ["u", "u", "v", None]}
    >>> model = BayesianNetwork.from_table(table, [("a", "b")])
    >>> {node: round(score, 3) for node, score in dag_score(model, table, by_node=True).items()}
    {'a': -0.693, 'b': 0.0}
    """
    x, matrix = require_network(model).rows_of(table), model.adjacency
    if lone := [node for node, levels in model.levels.items() if len(levels) < 2]:
        raise ValueError(f"column {lone[0]!r} has only one level; drop it")
    rules = Rules(matrix, matrix, 0, _strength(alpha, strength, *x.shape))
    each = Scores(x, model.sizes, rules).each(matrix)
    return dict(zip(model.nodes, each, strict=True)) if by_node else sum(each)


def _require_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}; got {value!r}")


def _strength(alpha: Any, strength: Any, rows: int, nodes: int) -> float:
    if alpha is not None:
        if strength is not None:
            raise ValueError("alpha and strength both set the penalty; pass one of them")
        if not isinstance(alpha, numbers.Real) or not 0 < float(alpha) < math.inf:
            raise ValueError(f"alpha must be a positive number, such as 0.25; got {alpha!r}")
        return rows ** -float(alpha) / nodes
    named = {"bic": math.log(rows) / 2 / rows, "aic": 1 / rows}
    value = strength(rows, nodes) if callable(strength) else strength
    value = named.get(value.lower()) if isinstance(value, str) else 0 if value is None else value
    if np.ndim(value) or np.asarray(value).dtype.kind not in "iuf" or not 0 <= value < math.inf:  # pyright: ignore
        raise ValueError(
            'strength must be a number that is not negative, "bic", "aic" or a function of '
            f"(rows, nodes); got {strength!r}"
        )
    return float(value)  # pyright: ignore


def _constraints(
    model: BayesianNetwork, x: np.ndarray, required: Any, forbidden: Any, max_parents: int | None
) -> tuple[np.ndarray, np.ndarray, int]:
    nodes = model.nodes
    required = graphs.adjacency(nodes, required, "required arcs")
    forbidden = graphs.adjacency(nodes, forbidden, "forbidden arcs")
    graphs.check(required, nodes, model.sizes, "required arcs")
    if required.any():
        model.with_arcs(graphs.arcs_of(nodes, required))  # refuses a huge table
    if both := graphs.arcs_of(nodes, required & forbidden):
        raise ValueError(f"the arc {both[0]} is both required and forbidden")
    max_parents = len(nodes) if max_parents is None else max_parents
    require_count("max_parents", max_parents, least=0)
    if required.sum(0).max() > max_parents:
        node = nodes[required.sum(0).argmax()]
        raise ValueError(f"column {node!r} has more required parents than max_parents allows")
    varies = np.fmin.reduce(x) < np.fmax.reduce(x)
    allowed = graphs.possible(model.sizes) & ~forbidden & np.outer(varies, varies)
    return required, allowed, max_parents


def _parameters(
    model: BayesianNetwork, x: np.ndarray, how: str, rng: Any, max_steps: int
) -> tuple[PyTree, Status]:
    if how == "local":
        return em.local_estimate(model, x), Status.CONVERGED
    theta, converged = em.em(model, x, rng, max_steps)
    return theta, Status.CONVERGED if converged else Status.EM_UNFINISHED


def _fit(
    method: str, model: BayesianNetwork, x: Array, theta: PyTree, status: Status, details: Any
) -> Fit:
    seen = ~np.isnan(x)
    data = Observations(np.where(seen, x, 0), observed=seen)
    uncertainty = UNCOMPUTED if details is None else SEARCHED
    return announced(
        Fit(model, theta, np.int32(status), method, data, uncertainty, details=details)
    )
