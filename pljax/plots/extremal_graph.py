"""The network of an extremal fit that has no clusters."""

from typing import Any

from pljax.plots import network

draw = network.draw


def rows(fit: Any) -> float:
    return 0 if "labels" in (fit.details or {}) else network.rows(fit)
