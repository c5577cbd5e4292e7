"""Learning Bayesian networks from tables with holes."""
