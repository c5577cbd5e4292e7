"""Exponential random graph models: terms, their change statistics, and sparse storage."""
