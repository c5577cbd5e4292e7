"""Warnings."""

import sys
import warnings


class ConvergenceWarning(UserWarning):
    """A fit or a draw that cannot be trusted."""


def warn(message: str, category: type[Warning] = ConvergenceWarning) -> None:
    """Warn at the line that called into pljax."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("pljax.", "equinox.")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
