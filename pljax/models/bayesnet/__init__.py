"""Bayesian networks: the model, its graph, and the tables that it describes."""
