import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas
import pytest

from pljax import estimators, models, samplers
from pljax.estimators.pairwise.means import invert_means

KEY = jax.random.key(0)
MODELS = {
    "ising": models.PairwiseIsing(3),
    "potts": models.PairwisePotts(3, (1, 2, 5)),
    "continuous": models.PairwiseContinuous(3, 2, (0.5, 2)),
    "basis": models.PairwiseContinuous(
        3, domain=(0, 4), basis=lambda x: jnp.array([jnp.cos(x), jnp.sin(x)])
    ),
}


def random_theta(model):
    random, p, k = np.random.default_rng(0), model.num_variables, model.width
    edges = random.normal(0, 0.3, (p, p, k, k)) * (1 - np.eye(p))[..., None, None]
    return model.from_blocks(random.normal(0, 0.5, (p, k)), edges + edges.transpose(1, 0, 3, 2))


def log_densities(model, theta, x):
    """Term by term."""
    (nodes, edges), f = model.blocks(theta), np.asarray(model.expand(x), float)
    pairs = itertools.combinations(range(model.num_variables), 2)
    return np.sum(f * nodes, (1, 2)) + sum(
        np.sum(f[:, i] @ edges[i, j] * f[:, j], 1) for i, j in pairs
    )


def grid(model):
    x, weights = (np.array(list(itertools.product(v, repeat=3))) for v in model.quadrature(16))
    return x, weights.prod(1)


@pytest.mark.parametrize(
    ("name", "options"),
    [("ising", {"sweeps": 30, "kernel": "metropolis"}), ("potts", {}), ("basis", {"sweeps": 30})],
)
def test_draws_have_the_exact_moments(name, options):
    model, theta = MODELS[name], random_theta(MODELS[name])
    x, weights = grid(model)
    weights = weights * np.exp(log_densities(model, theta, x))

    def products(x):
        features = np.asarray(model.expand(x), float).reshape(len(x), -1)
        return (features[:, None] * features[..., None]).reshape(len(x), -1)

    drawn = products(np.asarray(samplers.sample(model, theta, key=KEY, draws=8000, **options)))
    gaps = drawn.mean(0) - np.average(products(x), 0, weights)
    assert np.all(abs(gaps) <= 4 * drawn.std(0) / 8000**0.5)


def test_a_long_chain_has_its_exact_correlations_across_blocks():
    couplings = np.random.default_rng(0).uniform(-0.8, 0.8, 36)
    theta = {"weights": np.diag(couplings, 1) + np.diag(couplings, -1), "thresholds": np.zeros(37)}
    x = np.asarray(samplers.sample(models.PairwiseIsing(37, (-1, 1)), theta, key=KEY, draws=4000))
    assert abs(np.mean(x[:, 1:] * x[:, :-1], 0) - np.tanh(couplings)).max() < 4 / 4000**0.5


@pytest.mark.parametrize("name", ["ising", "potts", "continuous"])
def test_densities_conditionals_and_free_coordinates(name):
    model, theta = MODELS[name], random_theta(MODELS[name])
    x = grid(model)[0][-2:]
    expected = log_densities(model, theta, x)

    @jax.jit
    def evaluate(theta, x):
        change = [model.conditional(theta, x[0], row)[2] for row in x]
        return model.log_density(theta, x[0]), change[1] - change[0]

    np.testing.assert_allclose(evaluate(theta, x), [expected[0], *np.diff(expected)], atol=1e-4)
    # Any gauge gives the same distribution.
    other = jax.tree.map(
        lambda leaf: leaf + np.cos(np.arange(leaf.size)).reshape(leaf.shape), theta
    )
    again, x = model.from_free(model.to_free(other)), grid(model)[0]
    assert np.ptp(log_densities(model, again, x) - log_densities(model, other, x)) < 1e-10


def test_codings_convert():
    model, spins = MODELS["ising"], models.PairwiseIsing(3, (-1, 1))
    theta, x = random_theta(model), grid(model)[0]
    converted = model.convert(theta, (-1, 1))
    assert (
        np.ptp(log_densities(spins, converted, 2 * x - 1) - log_densities(model, theta, x)) < 1e-12
    )
    np.testing.assert_allclose(spins.convert(converted, (0, 1))["thresholds"], theta["thresholds"])


def test_the_mean_map_inverts():
    model, natural = MODELS["continuous"], np.array([[3.0, -2.0], [-8.0, 1.0]])
    values, masses = model.quadrature(64)
    features = model.expand(values)
    weights = masses * np.exp(natural @ features.T)
    means = weights @ features / weights.sum(1, keepdims=True)
    np.testing.assert_allclose(invert_means(features, masses, means), natural, atol=1e-6)


def test_frames_are_coded_by_name_and_label():
    frame = pandas.DataFrame({"a": ["yes", "no", None], "b": ["yes"] * 3, "c": [True, False, True]})
    model = models.PairwiseIsing(3, (-1, 1)).adapted(frame)
    x, seen = model.encode(frame[["c", "b", "a"]])
    np.testing.assert_array_equal(x, [[1, 1, 1], [-1, 1, -1], [np.nan, 1, 1]])
    assert seen.sum() == 8 and model.decode(x[:2])["a"].tolist() == ["yes", "no"]
    letters = np.array([list("AT"), list("GT")])
    np.testing.assert_array_equal(
        models.PairwisePotts(2, "TGCA").encode(letters)[0], [[3, 0], [1, 0]]
    )


FRAME = pandas.DataFrame({"a": [0, 1, 1], "b": [1, 0, 2], "c": ["no", "yes", "no"]})
ISING, BINARY = MODELS["ising"], np.eye(3)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (
            lambda: estimators.sparse_graph(ISING, FRAME),
            "column 'b' must lie in {0, 1}, but holds 2",
        ),
        (lambda: estimators.mple(ISING, FRAME.assign(b=["x", "y", "z"])), "'b' has 3 labels"),
        (lambda: estimators.giso(MODELS["continuous"], 3 * BINARY), r"must lie in \[0.5, 2\]"),
        (lambda: estimators.giso(MODELS["continuous"], FRAME), "'c' must hold numbers"),
        (lambda: estimators.giso(MODELS["continuous"], 1 + BINARY), "too few distinct values"),
        (
            lambda: estimators.sparse_graph(ISING, FRAME[["a", "b"]]),
            "2 columns, but the model has 3",
        ),
        (lambda: estimators.sparse_graph(ISING, BINARY[0]), "at least 2 rows"),
        (lambda: estimators.sparse_graph(ISING, BINARY, rule="xor"), "rule must be"),
        (lambda: estimators.sparse_graph(ISING, BINARY, strengths=[-1]), "positive"),
        (lambda: estimators.sparse_graph(models.IsingLattice((3, 3)), BINARY), "pairwise model"),
        (lambda: estimators.giso(ISING, BINARY, observed=BINARY), "every row has a missing cell"),
        (lambda: estimators.giso(ISING, BINARY, penalty=jnp.sum), "must be l2, with l1 or group"),
        (lambda: ISING.check({"weights": np.eye(3, k=1), "thresholds": [0, 0, 0]}), "one triangle"),
        (lambda: models.PairwiseIsing(1), "at least 2"),
        (lambda: models.PairwisePotts(1000, 21), "are supported"),
        (lambda: models.PairwiseContinuous(3, 2, (0, np.inf)), "domain must be finite"),
    ],
)
def test_faults_are_named(call, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        call()
