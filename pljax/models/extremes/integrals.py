"""The integrals in the Hüsler-Reiss likelihood, by randomised quasi-Monte Carlo."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array, jit
from pljax.models.base import WORKING_SET
from pljax.models.extremes.matrices import centred

SCRAMBLES = 8  # independent sequences, whose spread gives the error
FIRST_POINTS = 64
GOAL = 0.015  # the standard error of the log-likelihood, at an effort of one
TAIL = 2.0**-31  # the middle of Sobol's first cell, so that no quantile is infinite


def _refined(
    log_means: Callable[[np.ndarray], np.ndarray],
    size: int,
    repeats: int,
    most: float,
    effort: float,
    random: np.random.Generator,
) -> tuple[float, float]:
    """`repeats`·Σ log of some integrals over the unit cube, and its error.

    The points double until the error is small, or until there are `most`.
    """
    from scipy.special import logsumexp
    from scipy.stats import qmc

    sequences = [qmc.Sobol(size, seed=child) for child in random.spawn(SCRAMBLES)]  # pyright: ignore
    count, found = 0, None
    while True:
        more = max(count, FIRST_POINTS)
        latest = np.array([log_means(each.random(more) + TAIL) for each in sequences])
        found = latest if found is None else np.logaddexp(found, latest) - math.log(2)
        count += more
        error = repeats * found.sum(1).std(ddof=1) / math.sqrt(SCRAMBLES)
        if error**2 * effort <= GOAL**2 or 2 * count * SCRAMBLES > most * effort:
            return repeats * float(np.sum(logsumexp(found, 0, 1 / SCRAMBLES))), float(error)


def log_exponent_measure(
    variogram: np.ndarray, rows: int, effort: float, random: np.random.Generator
) -> tuple[float, float]:
    """`rows`·log V(1, …, 1), and its error.

    V = Σₖ E[max W / ΣW], for the log-normal W that is rooted at k. Each term is bounded, and one
    Gaussian vector serves every root.
    """
    from scipy.special import ndtri

    size = len(variogram)
    values, vectors = np.linalg.eigh(centred(-variogram / 2))
    axes = (vectors * np.sqrt(np.maximum(values, 0))).T[:0:-1]  # the first points are the most even

    def log_means(uniform: np.ndarray) -> np.ndarray:
        blocks = (ndtri(uniform) @ axes).reshape(-1, FIRST_POINTS, size)
        padded = np.resize(blocks, (-(-len(blocks) // 16), 16 * FIRST_POINTS, size))
        shares = np.concatenate([_shares(block, variogram) for block in padded], dtype=float)
        return np.log([shares[: len(uniform)].mean()])

    return _refined(log_means, size - 1, rows, min(2**32 / size**2, 2**21), effort, random)


@jit
def _shares(noise: Array, variogram: Array) -> Array:
    def of_point(noise: Array) -> Array:
        logs = noise[None] - variogram / 2
        return (1 / jnp.exp(logs - logs.max(1, keepdims=True)).sum(1)).sum()

    batch = int(np.clip(WORKING_SET // 16 // variogram.size, 1, len(noise)))
    return jax.lax.map(of_point, noise, batch_size=2 ** int(math.log2(batch)))


def log_censored(
    variogram: np.ndarray, pareto: np.ndarray, effort: float, random: np.random.Generator
) -> tuple[float, float]:
    """Σ log of the exponent density, with each value below 1 integrated out; and its error."""
    exact, orthants = 0.0, []
    for logs in np.log(np.maximum(pareto, 1)):
        order = np.argsort(-logs, kind="stable")
        root, others, above = order[0], order[1:], np.count_nonzero(logs) - 1
        apart = variogram[root, others]
        covariance = (apart[:, None] + apart - variogram[np.ix_(others, others)]) / 2
        factor, limits = np.linalg.cholesky(covariance), logs[others] - logs[root] + apart / 2
        scores = np.linalg.solve(factor[:above, :above], limits[:above])
        exact -= logs[root] + logs.sum() + np.log(factor.diagonal()[:above]).sum()
        exact -= (scores @ scores + above * math.log(2 * math.pi)) / 2
        if (rest := factor[above:, above:]).size:
            limits = limits[above:] - factor[above:, :above] @ scores
            orthants.append(_tightest_first(rest @ rest.T, limits))
    if not orthants:
        return exact, 0.0

    def log_means(uniform: np.ndarray) -> np.ndarray:
        logs = np.log(uniform).T.copy()
        return np.array([_log_orthant(factor, limits, logs) for factor, limits in orthants])

    most = 2**26 / sum(len(limits) for _, limits in orthants)
    value, error = _refined(log_means, len(variogram) - 1, 1, most, effort, random)
    return exact + value, error


def _tightest_first(covariance: np.ndarray, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A Cholesky factor and the limits, in the order of Genz and Bretz (2009)."""
    from scipy.special import log_ndtr

    factor, left, slack = np.zeros_like(covariance), list(range(len(limits))), limits.copy()
    variances, order = covariance.diagonal().copy(), []
    for column in range(len(limits)):
        scores = slack[left] / np.sqrt(variances[left])
        score, row = scores.min(), left.pop(scores.argmin())
        factor[:, column] = (covariance[row] - factor @ factor[row]) / math.sqrt(variances[row])
        mean = -math.exp(-(score**2) / 2 - log_ndtr(score)) / math.sqrt(2 * math.pi)
        slack -= factor[:, column] * mean
        variances -= factor[:, column] ** 2
        order.append(row)
    return factor[order], limits[order]


def _log_orthant(factor: np.ndarray, limits: np.ndarray, log_uniform: np.ndarray) -> float:
    """log P(factor·Z < limits), drawing each Z within the room that the earlier ones leave."""
    from scipy.special import log_ndtr, logsumexp, ndtri_exp

    draws, total = np.zeros_like(log_uniform), np.zeros(log_uniform.shape[1])
    for i, (row, limit) in enumerate(zip(factor, limits, strict=True)):
        room = log_ndtr((limit - row[:i] @ draws[:i]) / row[i])
        draws[i] = ndtri_exp(room + log_uniform[i])
        total += room
    return float(np.sum(logsumexp(total))) - math.log(len(total))
