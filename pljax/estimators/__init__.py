"""Objectives, penalties and the fits that are built from them."""

from pljax.estimators.adaptive import adaptive_pl
from pljax.estimators.bayesnet.learning import dag_score, fit_dag, learn_dag
from pljax.estimators.contrastive import contrastive_loss
from pljax.estimators.deterministic import mle, mple
from pljax.estimators.extremes.clusterpath import clusterpath
from pljax.estimators.extremes.graphs import emtp2, extremal_tree, variogram_fit
from pljax.estimators.fit import Fit
from pljax.estimators.graphs import sparse_graph
from pljax.estimators.likelihood import log_likelihood
from pljax.estimators.pairwise.screening import giso, interaction_screening, nodewise_mple
from pljax.estimators.penalties import group, l1, l2
from pljax.estimators.pseudo import pseudo_likelihood
from pljax.estimators.resampling import bootstrap
from pljax.estimators.status import Status
from pljax.estimators.stochastic import cd, ee

__all__ = [
    "Fit",
    "Status",
    "adaptive_pl",
    "bootstrap",
    "cd",
    "clusterpath",
    "contrastive_loss",
    "dag_score",
    "ee",
    "emtp2",
    "extremal_tree",
    "fit_dag",
    "giso",
    "group",
    "interaction_screening",
    "l1",
    "l2",
    "learn_dag",
    "log_likelihood",
    "mle",
    "mple",
    "nodewise_mple",
    "pseudo_likelihood",
    "sparse_graph",
    "variogram_fit",
]
