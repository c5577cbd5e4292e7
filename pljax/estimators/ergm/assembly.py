"""Fits from vectors in the order of a model's columns."""

from typing import Any

import numpy as np

from pljax.estimators.ergm.design import as_data
from pljax.estimators.fit import Fit
from pljax.estimators.status import Status
from pljax.models.ergm.model import ERGM


class Assembly:
    """Places the values of the `fitted` columns among all of θ, whose names a fit sorts."""

    def __init__(self, model: ERGM, fitted: np.ndarray) -> None:
        self.model, self.fitted = model, fitted
        self.order = np.array([model.columns.index(name) for name in sorted(model.names)], int)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Along the last axis, with NaN for what was not fitted."""
        every = np.full((*values.shape[:-1], len(self.fitted)), np.nan)
        every[..., self.fitted] = values
        return every[..., self.order]

    def matrix(self, values: np.ndarray) -> np.ndarray:
        return self.spread(self.spread(values).T)

    def named(self, values: np.ndarray) -> dict[str, np.ndarray]:
        by_name = dict(zip(sorted(self.model.names), self.spread(values), strict=True))
        return {name: np.array(by_name[name]) for name in self.model.names}

    def fit(
        self,
        method: str,
        ties: np.ndarray,
        coefficients: np.ndarray,
        status: Status,
        culprit: int,
        uncertainty: Any,
        **more: Any,
    ) -> Fit:
        model = self.model
        if status == Status.CONVERGED and (bounded := np.isinf(coefficients) & model.free).any():
            status, culprit = Status.BOUNDARY, int(bounded.argmax())
        theta = {k: np.array(v) for k, v in zip(model.columns, coefficients, strict=True)}
        theta, entry = {name: theta[name] for name in model.names}, np.argmax(self.order == culprit)
        plan = np.int32(status), method, as_data(ties), uncertainty, np.int32(entry)
        return Fit(model, theta, *plan, **more)
