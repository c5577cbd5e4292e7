"""Learning a sparse graph, by the method that suits the model."""

from typing import Any

from pljax.estimators.extremes.eglearn import eglearn
from pljax.estimators.fit import Fit
from pljax.estimators.pairwise.graph import pairwise_graph


def sparse_graph(model: Any, x: Any, **options: Any) -> Fit:
    """The graph of direct dependencies, from a penalised regression of each variable on the rest.

    On `PairwiseIsing` the defaults are those of R's IsingFit. `fit.path` has a column for each
    variable, with NaN where its search had ended, and `fit.details` holds the "nodewise" edges and
    marks the "constant" columns, which have no edges. On `HuslerReiss` this is eglearn, which takes
    `strengths`, `gamma` and `threshold`; the keywords below are for pairwise models.

    Args:
        row_weights: how many times each row counts.
        observed: the cells that were seen; NaN marks the others as well.
        penalty: `estimators.group`, on each edge's block, or `estimators.l1`, on its entries.
            Features are standardised first.
        strengths: by default 100 for each variable, down from the least that gives it no edge.
        criterion: "ebic", with `gamma` (0.25), or "cv", with `folds` (5).
        rule: "and" keeps an edge that both its variables choose, and "or" one that either does,
            at the mean of the two estimates. With None, θ holds each variable's own in its row.
        joint: fit one symmetric θ, with one strength.
        refit: estimate the chosen edges again with no penalty, and with standard errors.
        missing: "impute" draws missing cells from the model as it is fitted; "drop" leaves out
            their rows.
        keep_path: also keep the "nodewise" edges at every strength, in `fit.path.details`.
        key: for folds and missing cells; a fixed one by default.
    """
    return (eglearn if hasattr(model, "variogram") else pairwise_graph)(model, x, **options)
