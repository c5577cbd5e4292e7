"""Models of a table's columns, in which any two may interact."""

from pljax.models.pairwise.continuous import PairwiseContinuous
from pljax.models.pairwise.discrete import PairwiseIsing, PairwisePotts

__all__ = ["PairwiseContinuous", "PairwiseIsing", "PairwisePotts"]
