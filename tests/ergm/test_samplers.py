import jax
import numpy as np
import pytest
from scipy import stats

import pljax
from pljax._loop import Progress
from pljax.models import ERGM
from pljax.models.ergm import counting
from pljax.samplers import sample
from pljax.samplers.ergm import chains
from pljax.samplers.ergm.proposals import Proposer
from tests.ergm import dense

KEY = jax.random.key(0)
# The size, the kind and the coefficients. The last statistic is a network's number.
TINY = {
    "undirected": (4, {}, {"edges": -0.6, "nodematch(~g)": 1.5, "triangle": 0.9, "isolates": 0.7}),
    "directed": (
        3,
        {"directed": True},
        {"edges": -0.9, "mutual": 1.2, "ctriple": 1, "twopath": -0.3},
    ),
    "bipartite": (5, {"bipartite": 2}, {"edges": 0.4, 'b2cov("x")': -0.5, "b2dsp(0)": 0.6}),
}


def tiny(name):
    size, kind, coefficients = TINY[name]
    every, network = dense.dyads(size, **kind), dense.random_network(size, 0.5, 2, **kind)
    numbers = np.zeros((size, size))
    numbers[tuple(every.T)] = 2.0 ** np.arange(len(every))
    model = ERGM(" + ".join([*coefficients, "edgecov(n)"]), network, {"n": numbers})
    found = [dense.terms(network, y) for y in dense.every_network(size, **kind)]
    weights = np.exp([sum(row[term] * c for term, c in coefficients.items()) for row in found])
    return model, np.array([*coefficients.values(), 0]), weights


def assert_follows(numbers, weights):
    counts = np.bincount(np.asarray(numbers, int), minlength=len(weights))
    assert not counts[weights == 0].any()
    expected = weights[weights > 0] / weights.sum() * counts.sum()
    assert stats.chisquare(counts[weights > 0], expected).pvalue > 1e-3


@pytest.mark.parametrize("kernel", ["auto", "basic", "tnt", "ifd"])
@pytest.mark.parametrize("name", TINY)
def test_each_kernel_has_the_enumerated_distribution(name, kernel):
    model, coefficients, weights = tiny(name)
    origin = model.network.edges
    moving = chains.start(Proposer(model, kernel), [origin], np.random.default_rng(0), 99)
    records = chains.run(moving, coefficients, 20_000, 80, Progress(""))[:, 0]
    if kernel == "ifd":
        weights = weights * (np.bitwise_count(np.arange(len(weights))) == len(origin))
    assert_follows(records[:, -2], weights)


@pytest.mark.parametrize("options", [{}, {"sweeps": 2}, {"kernel": "ifd"}])
def test_draws_are_networks_with_that_distribution(options):
    model, coefficients, weights = tiny("undirected")
    if "kernel" in options:  # whatever the coefficient of edges
        coefficients[0] = -30
        weights = weights * (np.bitwise_count(np.arange(64)) == model.network.num_edges)
    theta = dict(zip(model.names, coefficients, strict=True))
    draws = sample(model, theta, key=KEY, draws=601, **options)
    assert len(draws) == 601 and draws[0].nodes["g"].tolist() == list("bAcb")
    assert_follows([model.covariates["n"][tuple(draw.edges.T)].sum() for draw in draws], weights)
    again = sample(model, theta, key=KEY, draws=5, **options)
    assert all(np.array_equal(a.edges, b.edges) for a, b in zip(again, draws, strict=False))


@pytest.mark.parametrize("directed", [False, True])
def test_a_store_stays_right_as_hubs_outgrow_their_room(directed):
    """From no ties, past the store's first size, and back down."""
    network = pljax.Network([], nodes={"x": 40 / np.arange(10.0, 130)}, directed=directed)
    model = ERGM('edges + nodecov("x") + gwesp(0.5, TRUE) + triangle', network)
    (chain,) = chains.start(
        Proposer(model, "auto"), [network.edges], np.random.default_rng(0), 10**5
    )
    for edges, least, most in (-2.7, 2100, 14_000), (-6, 20, 1500):
        chains.run([chain], np.array([edges, 1, 0.1, 0]), 1, 60_000, Progress(""))
        y = dense.matrix(model.with_ties(chain.ties))
        p, half = y @ y, 1 if directed else 0.5
        assert least < len(chain.ties) == half * y.sum() < most
        triangles = (y * p).sum() + np.trace(y @ p) / 3 if directed else (y * p).sum() / 6
        wanted = half * (y * dense.weighted(p, 0.5)).sum(), triangles
        np.testing.assert_allclose(chain.statistics[2:], wanted, rtol=1e-9, atol=1e-6)
    np.testing.assert_allclose(chain.statistics, counting.totals(model, chain.ties), atol=1e-6)


def test_an_infinite_offset_forbids_ties():
    model, _, _ = tiny("undirected")
    formula = model.formula.replace("triangle", "offset(triangle)")
    model = ERGM(formula, model.network, model.covariates, offsets=-np.inf)
    draws = sample(model, model.start() | {"edges": 3}, key=KEY, draws=50)
    cubes = [np.trace(np.linalg.matrix_power(dense.matrix(draw), 3)) for draw in draws]
    assert not any(cubes) and max(draw.num_edges for draw in draws) == 4


def test_bad_arguments_are_refused():
    model, theta = (model := tiny("undirected")[0]), model.start()
    with pytest.raises(ValueError, match="kernel must be one of"):
        sample(model, theta, key=KEY, kernel="gibbs")
    with pytest.raises(ValueError, match="with the keys"):
        sample(model, {"edges": 0}, key=KEY)
    with pytest.raises(ValueError, match="'triangle'] must be one number"):
        sample(model, theta | {"triangle": np.nan}, key=KEY)
    with pytest.raises(ValueError, match="built on the nodes of"):
        sample(model, theta, key=KEY, init=pljax.Network([(0, 1)]))
    with pytest.raises(TypeError, match="under jit"):
        jax.jit(lambda theta: sample(model, theta, key=KEY))(theta)
