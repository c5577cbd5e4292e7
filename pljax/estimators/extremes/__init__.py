"""Fits of Hüsler-Reiss models: the clusterpath and extremal graphs."""
