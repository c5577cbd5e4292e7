import collections
import itertools
from urllib.parse import unquote

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pljax
from benchmarks.dags import random_network
from pljax import estimators, samplers
from pljax.models import BayesianNetwork
from tests import dags

KINDS = ["discrete", "gaussian", "mixed"]


@pytest.mark.parametrize("kind", KINDS)
def test_log_density_is_the_normalised_joint(kind):
    model, theta = random_network(kind, 6, np.random.default_rng(1))
    x = samplers.sample(model, theta, key=jax.random.key(0), draws=20)
    found = jax.jit(jax.vmap(model.log_density, (None, 0)))(theta, x)
    expected = [np.log(dags.posterior(model, theta, row)[0]) for row in x]
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_draws_have_the_marginals_and_are_the_same_under_jit():
    model, theta = random_network("mixed", 6, np.random.default_rng(1))
    x = samplers.sample(model, theta, key=jax.random.key(0), draws=20_000)
    expected = dags.posterior(model, theta, np.full(6, np.nan))[1]
    for node, column in zip(model.nodes, x.T, strict=True):
        if node in model.levels:
            assert (
                stats.chisquare(np.bincount(column.astype(int)), 20_000 * expected[node])[1] > 1e-3
            )
        else:
            assert abs(column.mean() - expected[node][0]) < 4 * column.std() / 20_000**0.5
            squares = (column - expected[node][0]) ** 2
            assert abs(squares.mean() - expected[node][1] ** 2) < 4 * stats.sem(squares)
    traced = jax.jit(lambda key: samplers.sample(model, theta, key=key, draws=20_000))
    assert np.isclose(traced(jax.random.key(0)), x, atol=1e-4).mean() > 0.9999
    np.testing.assert_array_equal(model.encode(model.decode(x))[0], x)


def test_the_gradient_in_free_coordinates_vanishes_at_the_estimate():
    model, theta = random_network("mixed", 4, np.random.default_rng(3))
    x = samplers.sample(model, theta, key=jax.random.key(0), draws=2000)

    @jax.jit
    @jax.grad
    def gradient(free):
        return jax.vmap(model.log_density, (None, 0))(model.from_free(free), x).mean()

    def largest(theta):
        return abs(jax.flatten_util.ravel_pytree(gradient(model.to_free(theta)))[0]).max()

    assert largest(estimators.mle(model, x).theta) < 1e-4 < 1e-2 < largest(theta)


def test_the_cpdag_is_the_union_of_the_equivalent_dags():
    classes = collections.defaultdict(list)
    for matrix in dags.all_dags(4):
        classes[dags.signature(matrix)].append(matrix)
    assert len(classes) == 185
    for members in classes.values():
        union = set(map(tuple, np.argwhere(np.any(members, 0)).tolist()))
        for matrix in members:
            model = BayesianNetwork(range(4), np.argwhere(matrix))
            directed, undirected = model.cpdag()
            assert {*directed, *undirected, *(arc[::-1] for arc in undirected)} == union
            assert model.shd(np.argwhere(members[0])) == 0


def test_model_strings_and_networkx_round_trip():
    model = BayesianNetwork("[A][B b][C|A:B b]")
    assert model.arcs == [("A", "C"), ("B b", "C")]
    assert model.to_string() == "[A][B b][C|A:B b]"
    assert model.shd("[A][C|A][B b|C]") == 2
    with pytest.raises(ValueError, match="'a:b'"):
        BayesianNetwork(["a:b"]).to_string()
    pytest.importorskip("networkx")
    assert model.with_arcs(model.to_networkx()).arcs == model.arcs


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("ab", ()), "model string"),
        ((["a", "b"], [("a", "b"), ("b", "a")]), "cycle: . → . → ."),
        ((["a", "b"], [("a", "c")]), "'c'"),
        ((["a", "b"], ("a", "b")), "pairs"),
        ((["a", "a"],), "named 'a'"),
        ((["a", "b"], [("a", "b")], {"b": [0, 1]}), "'b' cannot have the continuous parent 'a'"),
        ((["a"], (), {"a": [0, 0]}), "distinct"),
        ((range(9), [(i, 8) for i in range(8)], dict.fromkeys(range(9), range(9))), "column 8"),
    ],
)
def test_a_bad_network_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        BayesianNetwork(*arguments)


def test_bad_parameters_and_chains_are_refused():
    model, key = BayesianNetwork("[a][b|a]", levels={"a": "xy"}), jax.random.key(0)
    good = {"a": [0.5, 0.5], "b": {"intercept": [0, 1], "sd": [1, 1]}}
    for change, message in [
        ({"a": [0.5, 0.6]}, "sum to 1"),
        ({"a": [1.0]}, "shape"),
        ({"b": {"intercept": [0, 1], "sd": [1, 0]}}, "positive"),
        ({"b": [1, 2]}, "dict"),
        ({"c": 1}, "'c'"),
    ]:
        with pytest.raises(ValueError, match=message):
            samplers.sample(model, good | change, key=key)
    x = samplers.sample(model, good, key=key, draws=5)
    for call in (
        lambda: estimators.mple(model, x),
        lambda: estimators.ee(model, x, key=key),
        lambda: samplers.sample(model, good, key=key, sweeps=3),
    ):
        with pytest.raises(ValueError, match="normalised"):
            call()


def test_bif_lists_each_row_under_its_parents_labels(tmp_path):
    model = BayesianNetwork("[a][b|a]", levels={"a": ["no", "yes"], "b": [1, 2]})
    theta = {"a": [0.25, 0.75], "b": [[1, 0], [0.1, 0.9]]}
    pljax.write_bif(tmp_path / "n.bif", model, theta)
    text = (tmp_path / "n.bif").read_text()
    assert "variable b {\n  type discrete [ 2 ] { 1, 2 };\n}" in text
    assert "probability ( b | a ) {\n  (no) 1.0, 0.0;\n  (yes) 0.1, 0.9;\n}" in text
    with pytest.raises(ValueError, match="'a' is continuous"):
        pljax.write_bif(tmp_path / "n.bif", real := BayesianNetwork("[a]"), real.start())
    assert (tmp_path / "n.bif").read_text() == text


@pytest.mark.filterwarnings("ignore")
def test_pgmpy_reads_bif_back(tmp_path):
    reader = pytest.importorskip("pgmpy.readwrite").BIFReader
    labels = ["None", "(0, 10]", 'a "b"; }', "x // y", "très bon", "table 1", "50%", "<5"]
    names = ["age group", "defaulted", "a|b", "variable", "table", "default", "größe"]
    levels = {name: labels[i : i + 3] for i, name in enumerate(names)}
    arcs = [*itertools.pairwise(names), (names[0], names[3]), (names[1], names[3])]
    model, rng = BayesianNetwork(names, arcs, levels), np.random.default_rng(0)
    theta = {k: rng.dirichlet([0.2] * v.shape[-1], v.shape[:-1]) for k, v in model.start().items()}
    pljax.write_bif(tmp_path / "n.bif", model, theta)
    read = reader(string=(tmp_path / "n.bif").read_text("utf-8")).get_model()
    assert read.check_model() and len(read.cpds) == len(names)
    for table in read.cpds:
        node, *parents = map(unquote, table.variables)
        assert parents == model.parents[node]
        assert list(map(unquote, table.state_names[table.variable])) == levels[node]
        np.testing.assert_array_equal(np.moveaxis(table.values, 0, -1), theta[node])


def test_columns_are_read_as_people_mean_them():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "pain": ["None", "mild", " mild ", ""] * 15,
            "code": [1.0, 2.0, np.nan, 10.0] * 15,
            "nullable": pd.array([1, None, 0] * 20, "Int64"),
            "flag": [True, None, False] * 20,
            "from R": ["NA", *map(str, rng.normal(size=59))],
            "padded": ["01", "02", "NA"] * 20,
            "age": rng.integers(18, 90, 60),
            "ordered": pd.Categorical(["low", "high"] * 30, ["low", "middle", "high"]),
        }
    )
    model = BayesianNetwork.from_table(table)
    assert model.levels == {
        "pain": ["None", "mild"],
        "code": [1, 2, 10],
        "nullable": [0, 1],
        "flag": [False, True],
        "padded": [1, 2],
        "ordered": ["low", "middle", "high"],
    }
    assert (~model.encode(table)[1]).sum(0).tolist() == [15, 15, 20, 20, 1, 20, 0, 0]
    assert "code" not in BayesianNetwork.from_table(table, continuous="code").levels
    with pytest.raises(ValueError, match="'code' holds 3"):
        model.encode(table.assign(code=3))
    with pytest.raises(ValueError, match="lacks the column 'age', and has 'Age'"):
        model.encode(table.rename(columns={"age": "Age"}))


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([np.nan] * 60, "is empty"),
        ([None] * 60, "is empty"),
        (range(1, 61), "looks like an identifier"),
        (range(1000, 7000, 100), "looks like an identifier"),
        ([f"p{i}" for i in range(60)], "looks like an identifier"),
        (["yes", "no", "NA"] * 20, "holds 'NA'"),
        (["?", *map(str, np.linspace(0, 1, 59))], r"holds '\?' among numbers"),
        ([np.inf, *np.linspace(0, 1, 59)], "holds an infinite"),
        (pd.date_range("2020", periods=60), "holds datetime"),
    ],
)
def test_a_column_that_cannot_be_used_is_named(column, message):
    with pytest.raises(ValueError, match=f"column 'odd' {message}"):
        estimators.learn_dag(pd.DataFrame({"fine": ["a", "b"] * 30, "odd": column}))
