"""The functions around `models.HuslerReiss`: data, conversions and objectives."""

from typing import Any

import numpy as np

from pljax._tracing import Array
from pljax.estimators.extremes.fusion import fusion_weights
from pljax.estimators.extremes.graphs import complete_variogram
from pljax.estimators.extremes.implicit import fused_precision
from pljax.estimators.extremes.objectives import (
    fusion_penalty,
    negative_log_likelihood,
    penalised_likelihood,
)
from pljax.estimators.likelihood import LogLikelihood
from pljax.models import HuslerReiss
from pljax.models.extremes.blocks import blocks_to_precision, precision_to_blocks
from pljax.models.extremes.margins import (
    Threshold,
    empirical_chi,
    empirical_variogram,
    exceedances,
    to_pareto,
)
from pljax.models.extremes.matrices import (
    chi_to_variogram,
    covariance_to_precision,
    covariance_to_variogram,
    precision_to_covariance,
    precision_to_variogram,
    variogram_to_chi,
    variogram_to_covariance,
    variogram_to_precision,
)
from pljax.models.observations import Observations

__all__ = [
    "blocks_to_precision",
    "chi_to_variogram",
    "complete_variogram",
    "covariance_to_precision",
    "covariance_to_variogram",
    "empirical_chi",
    "empirical_variogram",
    "fused_precision",
    "fusion_penalty",
    "fusion_weights",
    "log_likelihood",
    "negative_log_likelihood",
    "penalised_likelihood",
    "precision_to_blocks",
    "precision_to_covariance",
    "precision_to_variogram",
    "to_pareto",
    "variogram_to_chi",
    "variogram_to_covariance",
    "variogram_to_precision",
]


def log_likelihood(
    variogram: Any,
    x: Any,
    *,
    threshold: Threshold = "auto",
    censored: bool = False,
    key: Array = None,
    effort: float = 1.0,
) -> LogLikelihood:
    """The log-likelihood of the extreme rows of `x`, with an AIC and a BIC that count edges.

    Args:
        threshold: as in `empirical_variogram`.
        censored: use of each value below the threshold only that it is below.
        key: by default a fixed one.
        effort: four times as much at least halves the error.
    """
    if not effort > 0:
        raise ValueError(f"effort must be positive; got {effort!r}")
    pareto = exceedances(x, threshold)[0]
    model, theta = HuslerReiss(pareto.shape[1]), {"precision": variogram_to_precision(variogram)}
    data = Observations(pareto, observed=~np.isnan(pareto) if np.isnan(pareto).any() else None)
    return LogLikelihood(*model.log_likelihood(theta, data, key, effort, censored))
