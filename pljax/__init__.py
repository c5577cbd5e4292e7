"""Fit models with intractable normalising constants, in JAX."""

from pljax import estimators, extremes, models, samplers
from pljax._warnings import ConvergenceWarning
from pljax.estimators import Fit
from pljax.io.bif import write_bif
from pljax.io.fits import load
from pljax.io.images import read_image
from pljax.io.networks import read_network
from pljax.io.tables import read_table
from pljax.models.network import Network

__all__ = [
    "ConvergenceWarning",
    "Fit",
    "Network",
    "estimators",
    "extremes",
    "load",
    "models",
    "read_image",
    "read_network",
    "read_table",
    "samplers",
    "write_bif",
]
