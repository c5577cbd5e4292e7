"""Draws on a graph, and the maximum-likelihood coupling of any number of them at once."""

import jax
import numpy as np
from scipy.special import logsumexp, softmax

import pljax


def threshold(edges: np.ndarray) -> float:
    """tanh of the coupling at which a tree with this graph's degrees would order."""
    degrees = np.bincount(edges.ravel())
    return degrees.sum() / (degrees @ (degrees - 1))


def agreements(edges: np.ndarray, x: np.ndarray) -> np.ndarray:
    return (x[:, edges[:, 0]] * x[:, edges[:, 1]]).sum(1, dtype=int)


def draws(model: pljax.models.IsingGraph, coupling: float, count: int) -> np.ndarray:
    start, key = np.ones(model.shape), jax.random.key(1)
    theta = {"coupling": coupling}
    return np.asarray(
        pljax.samplers.sample(model, theta, key=key, draws=count, init=start, sweeps=80)
    )


class Likelihood:
    """The MLE solves E[agreements] = the data's. That curve comes from chains that are cooled
    through a grid of couplings, with their samples pooled by multistate reweighting."""

    def __init__(self, model: pljax.models.IsingGraph, edges: np.ndarray, top: float) -> None:
        grid = np.r_[np.linspace(-6, -0.5, 9) / len(edges) ** 0.5, np.linspace(0, top, 24)]
        x, seen = np.ones((96, *model.shape), np.int8), []
        for i, key in enumerate(jax.random.split(jax.random.key(2), 4 * len(grid))):
            theta = {"coupling": grid[i // 4]}
            x = pljax.samplers.sample(model, theta, key=key, draws=len(x), init=x, sweeps=10)
            seen += [agreements(edges, np.asarray(x))] if i % 4 else []
        totals, counts = np.unique(seen, return_counts=True)
        means = np.reshape(seen, (len(grid), -1)).mean(1)
        log_z = np.append(0, np.cumsum(np.diff(grid) * (means[1:] + means[:-1]) / 2))
        log_states = np.zeros(len(totals))
        for _ in range(200):
            log_states = np.log(counts) - logsumexp(np.outer(totals, grid) - log_z, 1)
            log_z = logsumexp(np.outer(grid, totals) + log_states, 1)
        self.couplings = np.linspace(grid[0], grid[-1], 2000)
        self.means = softmax(np.outer(self.couplings, totals) + log_states, 1) @ totals

    def estimates(self, totals: np.ndarray) -> np.ndarray:
        """NaN outside the grid."""
        return np.interp(totals, self.means, self.couplings, np.nan, np.nan)
