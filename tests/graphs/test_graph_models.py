import jax
import networkx
import numpy as np
import pandas
import pytest
import scipy.sparse

from pljax import Network, models, samplers
from pljax.models import centrality
from pljax.models.observations import observe
from pljax.samplers.colouring import greedy_colours
from tests.graphs.small import AGES, CASES, EDGES, NODES, WEIGHTS
from tests.oracles import assert_frequencies, assert_mean, state_numbers

KEY = jax.random.key(0)


@pytest.mark.parametrize("name", CASES)
def test_density_statistics_and_conditionals(name):
    case, rows = CASES[name], slice(5, None, 17)

    def everything(x):
        model, theta = case.model, case.model.check(case.theta)
        return [f(theta, x) for f in (model.log_density, model.statistics, model.log_conditionals)]

    density, statistics, conditionals = jax.jit(jax.vmap(everything))(case.states[rows])
    np.testing.assert_allclose(density, case.table[rows] @ case.vector, atol=1e-5)
    first = case.flat({name: np.asarray(value[0]) for name, value in statistics.items()})
    np.testing.assert_allclose(first, case.table[rows][0], atol=1e-5)
    exact = np.transpose([case.log_conditional(case.vector, [i]) for i in range(NODES)])
    np.testing.assert_allclose(conditionals, exact[rows], atol=1e-5)


@pytest.mark.parametrize(
    ("name", "kernel"),
    [
        ("ising", "auto"),
        ("rich ising", "metropolis"),
        ("rich potts", "gibbs"),
        ("rich potts", "cluster"),
    ],
)
def test_kernels_reach_the_exact_distribution(name, kernel):
    case = CASES[name]
    x = samplers.sample(case.model, case.theta, key=KEY, draws=30_000, kernel=kernel, sweeps=40)
    assert_frequencies(state_numbers(x, case.values), case.probabilities)


def test_a_traced_graph_with_clamped_and_absent_nodes():
    case, nodes = CASES["ising"], np.arange(NODES)

    @jax.jit
    def draw(model):
        given = {"init": np.ones(NODES), "observed": nodes == 1, "mask": nodes != 3}
        return samplers.sample(
            model, case.theta, key=KEY, draws=20_000, kernel="gibbs", sweeps=20, **given
        )

    possible = (case.states[:, 1] == 1) & (case.states[:, 3] == -1)
    exact = possible * np.exp(case.statistics(case.states * (nodes != 3)) @ case.vector)
    found = np.where(nodes == 3, -1, draw(case.model))
    assert_frequencies(state_numbers(found), exact / exact.sum())


def test_a_hub_that_spans_many_blocks():
    leaves = 40_000
    model = models.IsingGraph(np.c_[np.zeros(leaves, int), np.arange(leaves) + 1])
    start = np.r_[-1, np.ones(leaves // 2 + 300), -np.ones(leaves // 2 - 300)]
    (x,) = samplers.sample(model, {"coupling": 0.1}, key=KEY, kernel="gibbs", sweeps=1, init=start)
    assert x[0] == 1
    assert_mean(x[1:], np.tanh(0.1))


def test_colours_and_features_of_a_random_graph():
    graph = networkx.powerlaw_cluster_graph(100, 3, 0.5, seed=0)
    graph.add_nodes_from([100, 101, 102])
    graph.add_edge(100, 101)
    first, second = np.transpose(graph.edges)
    colours = greedy_colours(103, first, second)
    assert np.all(colours[first] != colours[second]) and colours.max() < 8
    truths = {
        "degree": dict(graph.degree),
        "clustering": networkx.clustering(graph),
        "betweenness": networkx.betweenness_centrality(graph, normalized=False),
    }
    for name, truth in truths.items():
        found = centrality.FEATURES[name](103, first, second)
        np.testing.assert_allclose(found, list(truth.values()), atol=1e-9)


def test_every_form_of_a_graph_gives_the_same_model():
    case = CASES["ising"]
    matrix = scipy.sparse.coo_array((WEIGHTS, EDGES.T), (NODES, NODES))
    both_ways = {"edge_weights": np.tile(WEIGHTS, 2), "num_nodes": NODES}
    forms = [
        models.IsingGraph(np.r_[EDGES, EDGES[:, ::-1]], **both_ways),
        models.IsingGraph(matrix + matrix.T),
        models.IsingGraph(scipy.sparse.csr_matrix(scipy.sparse.triu(matrix + matrix.T))),
        models.IsingGraph(networkx.from_scipy_sparse_array(matrix + matrix.T)),
        models.IsingGraph(Network(EDGES, NODES, edge_attributes={"w": WEIGHTS}), edge_weights="w"),
    ]
    x = case.states[37]
    for model in forms:
        found = model.log_density({"coupling": 1.0}, x)
        np.testing.assert_allclose(found, WEIGHTS @ x[EDGES].prod(1), atol=1e-6)


def test_numbered_nodes_in_another_order_are_never_misread():
    with pytest.warns(UserWarning, match="put in that order"):
        assert models.as_network(networkx.Graph([(2, 0), (0, 1)])).edges.tolist() == [
            [2, 0],
            [0, 1],
        ]
    with pytest.raises(ValueError, match="row numbers or the nodes' names"):
        observe(models.IsingGraph(Network([(0, 1)], names=[1, 0])), pandas.Series([1, -1]))


def test_loops_are_dropped_and_repeats_count_once():
    with pytest.warns(UserWarning, match=r"1 self-loop\(s\), such as \(2, 2\)"):
        assert Network([(0, 1), (2, 2)]).edges.tolist() == [[0, 1]]
    with pytest.warns(UserWarning, match=r"1 repeated edge\(s\) once, such as \(1, 0\)"):
        assert Network([(1, 0), (1, 2), (1, 0)]).edges.tolist() == [[1, 0], [1, 2]]
    assert Network([(0, 1), (1, 0)], directed=True).num_edges == 2


def test_labels_as_users_hold_them():
    network = Network([(0, 1), (1, 2)], names=["ann", "bo", "cy"], nodes={"v": ["no", None, "yes"]})
    model = models.IsingGraph(network)
    series = pandas.Series({"cy": "yes", "ann": "no"})
    for x in (
        network.nodes["v"],
        series,
        dict(series),
        [-1, np.nan, 1],
        pandas.Series([-1, None, 1]),
    ):
        data = observe(model, x)
        assert data.observed.tolist() == [[True, False, True]] and data.x[0, ::2].tolist() == [
            -1,
            1,
        ]
    assert observe(models.IsingGraph(network, labels=(1, 0)), [0, 1, 1]).x.tolist() == [[1, -1, -1]]
    frame = pandas.DataFrame({"age": [3, 2, 1], "job": list("abb")}, index=["cy", "bo", "ann"])
    model = models.IsingGraph(network, covariates=frame)
    assert model.covariate_names == ("age", "job=b")
    assert model.covariates.tolist() == [[1, 1], [2, 1], [3, 0]]


PATH = Network([(0, 1), (1, 2)], nodes={"age": [1.0, None, 2.0]})


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: models.IsingGraph(EDGES, 5), r"edge \(4, 5\) names a node outside 0..4"),
        (lambda: models.IsingGraph([(0, 1), (1, 0)], edge_weights=[1, 2]), "different values"),
        (lambda: models.IsingGraph(EDGES, edge_weights=AGES), "7 values for 8 edges"),
        (lambda: models.IsingGraph(EDGES, edge_weights=WEIGHTS * np.nan), "must be finite"),
        (lambda: models.IsingGraph(networkx.DiGraph([(0, 1)])), "directed"),
        (lambda: models.IsingGraph(np.eye(3)), "scipy.sparse"),
        (lambda: models.IsingGraph(PATH, covariates="age"), "'age' must be finite, but row 1"),
        (lambda: models.IsingGraph(PATH, covariates={"age": ["1", "n/a", "3"]}), "such as 'n/a'"),
        (lambda: models.IsingGraph(PATH, covariates=["sex"]), "no node attribute 'sex'"),
        (lambda: observe(models.IsingGraph(PATH), ["a", "a", "a"]), "1 distinct label"),
        (lambda: observe(models.IsingGraph(PATH), {0: 1, 5: 1}), "5 is not a node"),
        (lambda: observe(models.PottsGraph(PATH, 2, labels=("a", "b")), list("abc")), "holds 'c'"),
        (lambda: Network([(0, 1), (1, 2)], bipartite=1), r"\(1, 2\) lies within one mode"),
    ],
)
def test_bad_input_names_its_cause(build, message):
    with pytest.raises(ValueError, match=message):
        build()
