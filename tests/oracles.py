"""Exact answers in plain NumPy, sharing no code with the library."""

import itertools

import numpy as np
from scipy import optimize, special, stats

CRITICAL = np.log(1 + np.sqrt(2)) / 2


def all_states(shape, values=(-1, 1)):
    states = itertools.product(values, repeat=int(np.prod(shape)))
    return np.array(list(states)).reshape(-1, *shape)


def pairs(shape, offset, periodic=False, mask=None):
    """The flat indices of the two ends of each bond."""
    found = []
    for site in np.ndindex(shape):
        other = np.add(site, offset)
        other = tuple(other % shape if periodic else other)
        inside = all(0 <= i < side for i, side in zip(other, shape, strict=True))
        if inside and other != site and (mask is None or (mask[site] and mask[other])):
            found.append([np.ravel_multi_index(end, shape) for end in (site, other)])
    return np.array(found, int).reshape(-1, 2).T


def ising_statistics(x, shape, periodic=False, mask=None):
    """(rows, 2): bond sum and spin sum."""
    flat = np.asarray(x, int).reshape(-1, int(np.prod(shape)))
    ends = [pairs(shape, offset, periodic, mask) for offset in np.eye(len(shape), dtype=int)]
    a, b = np.concatenate(ends, 1)
    spins = flat if mask is None else flat[:, mask.ravel()]
    return np.stack([(flat[:, a] * flat[:, b]).sum(1), spins.sum(1)], 1)


def potts_statistics(x, shape, offsets, periodic=False):
    """(rows, offsets): the agreeing pairs."""
    flat = np.asarray(x).reshape(-1, int(np.prod(shape)))
    ends = [pairs(shape, offset, periodic) for offset in offsets]
    return np.stack([(flat[:, a] == flat[:, b]).sum(1) for a, b in ends], 1)


def state_numbers(x, values=(-1, 1)):
    """Each row's place in `all_states`."""
    digits = np.searchsorted(values, np.asarray(x).reshape(len(x), -1))
    return digits @ len(values) ** np.arange(digits.shape[1])[::-1]


def assert_frequencies(found, probabilities):
    """A chi-squared test at 4.5 standard errors, with the rare classes merged."""
    counts = np.bincount(found, minlength=len(probabilities))
    expected = probabilities * len(found)
    assert not counts[expected == 0].any()
    rare = expected < 10
    if expected[rare].sum() >= 5:
        counts, expected = (np.append(v[~rare], v[rare].sum()) for v in (counts, expected))
    else:
        assert counts[rare].sum() < 25
        counts, expected = counts[~rare], expected[~rare]
    statistic = ((counts - expected) ** 2 / expected).sum()
    assert stats.chi2.sf(statistic, len(counts) - 1) > 3e-6, (statistic, len(counts))


def assert_mean(values, expected, errors=4.5):
    values = np.asarray(values, float)
    error = values.std(0) / np.sqrt(len(values))
    assert np.all(np.abs(values.mean(0) - expected) <= errors * error + 1e-9), (
        values.mean(0),
        expected,
        error,
    )


def derivatives(function, point, step=1e-4):
    """Gradient and Hessian by central differences."""
    moves = step * np.eye(len(point))
    gradient = [(function(point + a) - function(point - a)) / (2 * step) for a in moves]

    def second(a, b):
        signs = itertools.product((1, -1), repeat=2)
        return sum(s * t * function(point + s * a + t * b) for s, t in signs) / (4 * step**2)

    return np.array(gradient), np.array([[second(a, b) for b in moves] for a in moves])


def maximise(log_likelihood, start):
    """The maximiser and its standard errors."""
    point = optimize.minimize(lambda theta: -log_likelihood(theta), start, method="Nelder-Mead").x
    for _ in range(4):
        gradient, hessian = derivatives(log_likelihood, point)
        point = point - np.linalg.solve(hessian, gradient)
    return point, np.sqrt(np.diagonal(np.linalg.inv(-hessian)))


def exact_mle(table, observed):
    """From the statistics of all states, and of each observation."""

    def log_likelihood(theta):
        return (observed @ theta).sum() - len(observed) * special.logsumexp(table @ theta)

    return maximise(log_likelihood, np.full(table.shape[1], 0.1))


def torus_log_partition(coupling, rows, columns):
    """Kaufman's (1949) closed form for the Ising model on a torus."""
    angles = np.pi * np.arange(2 * columns) / columns
    gamma = np.arccosh(np.cosh(2 * coupling) / np.tanh(2 * coupling) - np.cos(angles) + 0j).real
    gamma[0] = 2 * coupling + np.log(np.tanh(coupling))
    terms, signs = [], []
    for half in (rows * gamma[1::2] / 2, rows * gamma[::2] / 2):
        for sign in (1, -1):
            with np.errstate(divide="ignore"):
                terms.append(np.sum(np.abs(half) + np.log1p(sign * np.exp(-2 * np.abs(half)))))
            signs.append(1 if sign == 1 else np.prod(np.sign(half)))
    bulk = rows * columns / 2 * np.log(2 * np.sinh(2 * coupling))
    return bulk - np.log(2) + max(terms) + np.log(np.exp(terms - max(terms)) @ signs)


def torus_mle(bonds, shape):
    """The coupling at which a torus has this mean bond sum, and its standard error."""

    def moments(coupling):
        step = 0.03 / np.prod(shape) ** 0.5
        return derivatives(lambda t: torus_log_partition(t[0], *shape), np.array([coupling]), step)

    coupling = optimize.brentq(lambda c: moments(c)[0][0] - bonds, 0.01, 2)
    return np.array([coupling]), moments(coupling)[1][0] ** -0.5


def two_phase_field(coupling, sites, spin_sum):
    """The field's MLE and standard error on a large ordered lattice, by Yang's magnetisation."""
    ordered = sites * (1 - np.sinh(2 * coupling) ** -4) ** (1 / 8)
    return np.arctanh(spin_sum / ordered) / ordered, (ordered**2 - spin_sum**2) ** -0.5


def strip_log_partition(down, across, field, shape):
    """By transfer matrix, from tables of pair terms down and across, and of site terms."""
    rows, columns = shape
    labels = all_states((rows,), range(len(field)))
    within = np.exp(down[labels[:, :-1], labels[:, 1:]].sum(1) + field[labels].sum(1))
    vector, total = within, 0.0
    for _ in range(columns - 1):
        total += np.log(vector.sum())
        vector = (vector / vector.sum()).reshape((len(field),) * rows)
        for _ in range(rows):
            vector = np.tensordot(vector, np.exp(across), (0, 0))
        vector = vector.ravel() * within
    return total + np.log(vector.sum())
