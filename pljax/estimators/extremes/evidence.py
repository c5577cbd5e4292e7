"""What every extremal fit starts from: a variogram, and the data behind it if there are any."""

from typing import Any, NamedTuple

import numpy as np

from pljax._text import Text
from pljax._tracing import is_traced
from pljax.estimators.extremes.gaps import with_gaps_filled
from pljax.estimators.fit import Fit, Path, Undefined, announced
from pljax.estimators.status import Status
from pljax.models import Model
from pljax.models.extremes import margins
from pljax.models.extremes.matrices import (
    as_variogram,
    is_definite,
)
from pljax.models.observations import Observations
from pljax.samplers.drawing import require_count

NOT_A_LIKELIHOOD = Undefined(
    "the variogram's objective is not the data's likelihood; use estimators.bootstrap"
)


class Evidence(NamedTuple):
    model: Model
    variogram: np.ndarray
    pareto: np.ndarray | None  # NaN where missing
    logs: np.ndarray | None  # of that, with a draw where missing
    rows: float | None  # the sample size, for information criteria
    details: dict[str, Any]

    def fit(
        self,
        method: str,
        precision: np.ndarray,
        status: Status = Status.CONVERGED,
        path: Path | None = None,
        **details: Any,
    ) -> Fit:
        pareto = np.full((1, len(precision)), np.nan) if self.pareto is None else self.pareto
        missing = np.isnan(pareto)
        data = Observations(
            np.where(missing, 1, pareto), observed=~missing if missing.any() else None
        )
        details = {"variogram": self.variogram} | self.details | details
        theta, code = {"precision": precision}, np.int32(status)
        return announced(
            Fit(self.model, theta, code, method, data, NOT_A_LIKELIHOOD, path=path, details=details)
        )


def gather(
    model: Model,
    x: Any,
    variogram: Any,
    num_observations: int | None,
    threshold: margins.Threshold,
    *,
    definite: bool = True,
) -> Evidence:
    """Check the arguments that extremal fits share. Unless `definite`, Γ may be singular."""
    if not hasattr(model, "variogram"):
        raise TypeError(
            f"the first argument must be a model with a variogram, such as models.HuslerReiss; "
            f"got a {type(model).__name__}"
        )
    if is_traced(x, variogram):
        raise TypeError(
            "the structure of an extremal fit is found on the host, so call it outside jit; "
            "extremes.fused_precision is the solver that can be traced"
        )
    if (x is None) == (variogram is None):
        raise ValueError("pass either the data x or variogram=, and not both")
    if num_observations is not None:
        require_count("num_observations", num_observations, least=2)
    size = model.num_sites
    if x is None:
        variogram = as_variogram(variogram, size, definite=definite)
        return Evidence(model, variogram, None, None, num_observations, {})

    pareto, applied = margins.exceedances(x, threshold)
    if pareto.shape[1] != size:
        raise ValueError(f"x has {pareto.shape[1]} columns, but the model has {size} variables")
    names = list(getattr(x, "columns", range(size)))
    details: dict[str, Any] = {} if applied is None else {"threshold": np.float64(applied)}
    if hasattr(x, "columns"):
        model = model.replace(stored_names=Text.of(names))
    variogram, logs = _estimated(pareto, names, definite)
    rows = num_observations or margins.effective_rows(pareto)
    return Evidence(model, variogram, pareto, logs, rows, details)


def _estimated(
    pareto: np.ndarray, names: list[Any], definite: bool
) -> tuple[np.ndarray, np.ndarray]:
    if np.isnan(pareto).any():
        variogram, logs = with_gaps_filled(pareto)
    else:
        variogram, logs = margins.empirical_variogram(pareto, threshold=None), np.log(pareto)
    size = len(names)
    if (twins := np.argwhere(np.triu(variogram <= 1e-12 * variogram.max(), 1))).size:
        first, second = (names[i] for i in twins[0])
        raise ValueError(f"columns {first!r} and {second!r} have the same extremes; drop one")
    if definite and (len(pareto) < size or not is_definite(variogram)):
        raise ValueError(
            f"too few exceedances: {len(pareto):,} extreme rows leave the variogram of {size:,} "
            "variables singular; lower the threshold, or fit a tree, emtp2 or a sparse graph"
        )
    return (variogram + variogram.T) / 2, logs


def as_strengths(strengths: Any) -> np.ndarray:
    values = np.atleast_1d(np.asarray(strengths, float))
    if values.ndim != 1 or not values.size or not ((values >= 0) & (values < np.inf)).all():
        raise ValueError(f"strengths must be finite numbers, not negative; got {strengths!r}")
    return values
