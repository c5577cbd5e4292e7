"""Answers for Bayesian networks by brute force, which share no code with the library."""

import itertools
import math

import numpy as np
from scipy import stats


def gaussian_given_labels(model, theta, labels):
    """The probability of the discrete nodes' `labels`, and the others' mean and covariance."""
    real = [node for node in model.nodes if node not in model.levels]
    slopes, intercepts, sds, probability = np.zeros((len(real),) * 2), [], [], 1.0
    for node, parents in model.parents.items():
        cell = tuple(labels[p] for p in parents if p in labels)
        if node in labels:
            probability *= np.asarray(theta[node])[(*cell, labels[node])]
        else:
            inputs = [real.index(p) for p in parents if p in real]
            slopes[real.index(node), inputs] = theta[node]["coefficients"][cell]
            intercepts.append(theta[node]["intercept"][cell])
            sds.append(theta[node]["sd"][cell])
    inverse = np.linalg.inv(np.eye(len(real)) - slopes)
    return probability, inverse @ intercepts, inverse @ np.diag(np.square(sds)) @ inverse.T


def posterior(model, theta, row):
    """The density of a row's seen cells, and each node's probabilities, or its mean and sd."""
    row = dict(zip(model.nodes, row, strict=True))
    real = [node for node in model.nodes if node not in model.levels]
    values = np.array([row[node] for node in real])
    seen = ~np.isnan(values)
    sums = {node: np.zeros(len(model.levels.get(node, "ab"))) for node in model.nodes}
    options = [
        range(len(levels)) if np.isnan(row[node]) else [int(row[node])]
        for node, levels in model.levels.items()
    ]
    total = 0.0
    for choice in itertools.product(*options):
        labels = dict(zip(model.levels, choice, strict=True))
        weight, mean, covariance = gaussian_given_labels(model, theta, labels)
        if seen.any():
            known = covariance[np.ix_(seen, seen)]
            weight *= stats.multivariate_normal.pdf(values[seen], mean[seen], known)
            gain = covariance[:, seen] @ np.linalg.inv(known)
            mean = mean + gain @ (values[seen] - mean[seen])
            covariance = covariance - gain @ covariance[seen]
        total += weight
        for node, label in labels.items():
            sums[node][label] += weight
        for node, centre, variance in zip(real, mean, covariance.diagonal(), strict=True):
            sums[node] += weight * np.array([centre, centre**2 + variance])
    found = {node: value / total for node, value in sums.items()}
    for node in real:
        found[node][1] = math.sqrt(max(found[node][1] - found[node][0] ** 2, 0))
    return total, found


def all_dags(count):
    """As matrices in which [i, j] is an arc from i to j."""
    pairs = list(itertools.combinations(range(count), 2))
    for ways in itertools.product(range(3), repeat=len(pairs)):
        matrix = np.zeros((count, count), bool)
        for (i, j), way in zip(pairs, ways, strict=True):
            matrix[i, j], matrix[j, i] = way == 1, way == 2
        if not np.linalg.matrix_power(matrix.astype(int), count).any():
            yield matrix


def signature(matrix):
    """The skeleton and the unshielded colliders, which equivalent DAGs share."""
    joined = matrix | matrix.T
    colliders = [
        (a, b, child)
        for child in range(len(matrix))
        for a, b in itertools.combinations(np.flatnonzero(matrix[:, child]).tolist(), 2)
        if not joined[a, b]
    ]
    return joined.tobytes(), tuple(colliders)
