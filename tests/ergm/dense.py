"""ERGM statistics straight from their definitions, on dense matrices. No code of the library's."""

import itertools

import numpy as np
from scipy.special import comb, logsumexp

import pljax


def weighted(counts, decay):
    return np.exp(decay) * (1 - (1 - np.exp(-decay)) ** counts)


def partners(y, kind):
    """Works on a stack of matrices too."""
    t = y.swapaxes(-1, -2)
    left, right = {"OTP": (y, y), "ITP": (t, t), "OSP": (y, t), "ISP": (t, y), "RTP": (y * t,) * 2}[
        kind
    ]
    return left @ right


def dyads(size, directed=False, bipartite=None):
    pairs = (itertools.permutations if directed else itertools.combinations)(range(size), 2)
    return np.array([(i, j) for i, j in pairs if not bipartite or i < bipartite <= j])


def matrix(network):
    y = np.zeros((network.num_nodes,) * 2)
    y[tuple(network.edges.T)] = 1
    return y if network.directed else y + y.T


def random_network(size, density, seed, **kind):
    random, every = np.random.default_rng(seed), dyads(size, **kind)
    nodes = {"x": np.sqrt(np.arange(size)), "g": ["b", "A", "c"] * (size // 3) + ["b"] * (size % 3)}
    return pljax.Network(every[random.random(len(every)) < density], size, nodes=nodes, **kind)


def terms(network, y):
    """The value of each term, by its text in a formula."""
    size, first, x = len(y), network.bipartite, network.nodes["x"]
    levels = np.array([network.nodes["g"] == level for level in "Abc"], float)
    half, off = (1 if network.directed else 0.5), 1 - np.eye(size)
    out, into, mixing = y.sum(1), y.sum(0), levels @ y @ levels.T
    found = {
        "edges": half * y.sum(),
        'nodecov("x")': half * (out + into) @ x,
        "absdiff('x', pow=2)": half * (y * (x - x[:, None]) ** 2).sum(),
        'nodefactor("g")': half * levels[1:] @ (out + into),
        "nodematch(~g)": half * np.trace(mixing),
        'nodematch("g", diff=TRUE, levels=-2)': half * np.diagonal(mixing)[[0, 2]],
        "isolates": np.sum(out + into == 0),
    }
    sides = {"o": out, "i": into} if network.directed else {"": out}
    sides |= {"b1": out[:first], "b2": out[first:]} if first else {}
    for side, d in sides.items():
        found[f"{side}degree(c(0, 2))"] = [np.sum(d == 0), np.sum(d == 2)]
        found[f"{side or 'k'}star(2:3)"] = [comb(d, 2).sum(), comb(d, 3).sum()]
        found[f"gw{side}degree(0.7, fixed=T)"] = weighted(d, 0.7).sum()
        stars = sum((-1 / 2) ** k * comb(d, k + 2).sum() for k in range(size))
        found[f"alt{side or 'k'}star(lambda=2, fixed=TRUE)"] = stars
    for kind in ("OTP", "ITP", "OSP", "ISP", "RTP") if network.directed else ("OTP",):
        p = partners(y, kind)
        for stem, pairs in ("esp", y), ("dsp", off):
            found[f'gw{stem}(0.3, TRUE, type="{kind}")'] = half * (pairs * weighted(p, 0.3)).sum()
    p = partners(y, "OTP")
    for stem, pairs in ("esp", y), ("dsp", off), ("nsp", off - y):
        found[f"{stem}(0:1)"] = [half * (pairs * (p == count)).sum() for count in (0, 1)]
    if network.directed:
        triples = (y * p).sum(), np.trace(y @ p) / 3
        return found | {
            "mutual": (y * y.T).sum() / 2,
            "ttriple": triples[0],
            "ctriple": triples[1],
            "triangle": sum(triples),
            "twopath": (off * p).sum(),
            'nodeicov("x")': into @ x,
            'nodeocov("x")': out @ x,
            'nodeifactor("g")': levels[1:] @ into,
            'nodeofactor("g", levels=c("c", "A"))': levels[[2, 0]] @ out,
            'nodemix("g")': mixing.T.ravel()[1:],
        }
    if first:
        return found | {
            'b1factor("g")': levels[1:, :first] @ out[:first],
            'b2cov("x")': out[first:] @ x[first:],
            "gwb1dsp(0.3, TRUE)": np.triu(weighted(p, 0.3)[:first, :first], 1).sum(),
            "b2dsp(0)": np.triu(p[first:, first:] == 0, 1).sum(),
        }
    return found | {
        "triangle": (y * p).sum() / 6,
        "alttriangle(2)": y.ravel() @ (1 - 0.5 ** p.ravel()),
        "alttwopath(2)": off.ravel() @ (1 - 0.5 ** p.ravel()),
        'nodemix("g")': (mixing * (1 - np.eye(3) / 2))[np.tril_indices(3)][1:],
    }


def every_network(size, **kind):
    """(2^dyads, size, size); bit k of a network's number is its dyad k."""
    every = dyads(size, **kind)
    y = np.zeros((2 ** len(every), size, size))
    y[:, every[:, 0], every[:, 1]] = np.arange(len(y))[:, None] >> np.arange(len(every)) & 1
    return y if kind.get("directed") else y + y.swapaxes(1, 2)


def exact_fit(statistics, observed):
    """The estimate, its standard errors and its log-likelihood, from every network's statistics."""
    theta = np.zeros(len(observed))
    for _ in range(100):
        log_z = logsumexp(statistics @ theta)
        p = np.exp(statistics @ theta - log_z)
        centred = statistics - p @ statistics
        covariance = np.linalg.inv((centred.T * p) @ centred)
        theta = theta + 0.5 * covariance @ (observed - p @ statistics)
    return theta, np.sqrt(np.diagonal(covariance)), observed @ theta - log_z
