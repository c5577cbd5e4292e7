"""Markov kernels, and the loop that runs them."""

from pljax.samplers.drawing import marginals, sample

__all__ = ["marginals", "sample"]
