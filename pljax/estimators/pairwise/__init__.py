"""Fits of pairwise models, by regressing each variable on all the others."""
