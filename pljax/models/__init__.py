"""What a distribution is: its log density, statistics and conditionals."""

from pljax.models.base import Model
from pljax.models.bayesnet.network import BayesianNetwork
from pljax.models.conversion import as_network
from pljax.models.custom import Conditional, Custom
from pljax.models.ergm import terms
from pljax.models.ergm.model import ERGM
from pljax.models.extremes.husler_reiss import HuslerReiss
from pljax.models.field import MarkovField
from pljax.models.graphs import IsingGraph, PottsGraph
from pljax.models.ising import IsingLattice
from pljax.models.pairwise import PairwiseContinuous, PairwiseIsing, PairwisePotts
from pljax.models.potts import PottsLattice
from pljax.models.support import Discrete, Interval

__all__ = [
    "ERGM",
    "BayesianNetwork",
    "Conditional",
    "Custom",
    "Discrete",
    "HuslerReiss",
    "Interval",
    "IsingGraph",
    "IsingLattice",
    "MarkovField",
    "Model",
    "PairwiseContinuous",
    "PairwiseIsing",
    "PairwisePotts",
    "PottsGraph",
    "PottsLattice",
    "as_network",
    "terms",
]
