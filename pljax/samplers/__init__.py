"""Markov kernels, and the loop that runs them."""

from pljax.samplers.bayesnet.prediction import impute, predict
from pljax.samplers.drawing import marginals, sample

__all__ = ["impute", "marginals", "predict", "sample"]
