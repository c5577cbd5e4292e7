"""Hüsler-Reiss models of multivariate extremes, and the data that they describe."""
