"""Metropolis-Hastings chains on networks."""
