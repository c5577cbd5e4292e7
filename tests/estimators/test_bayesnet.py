import itertools
import json

import jax
import numpy as np
import pandas as pd
import pytest

import pljax
from benchmarks.dags import random_network, table_from
from pljax import estimators
from pljax.estimators import dag_score, fit_dag, learn_dag
from pljax.estimators.bayesnet import em
from pljax.estimators.bayesnet.scores import Rules, Scores, masks
from pljax.models import BayesianNetwork
from pljax.models.bayesnet import graphs
from tests import dags

KINDS = ["discrete", "gaussian", "mixed"]


def example(kind, nodes, rows, missing, seed=1):
    rng = np.random.default_rng(seed)
    model, theta = random_network(kind, nodes, rng)
    return model, theta, table_from(model, theta, rows, missing, rng)


@pytest.fixture(scope="module")
def cases(reference):
    folder = reference / "bayesnet"
    cases = json.loads((folder / "cases.json").read_text())
    return [(case, pljax.read_table(folder / case["file"])) for case in cases]


def test_scores_and_distances_are_bnlearns(cases):
    for case, table in cases:
        model = BayesianNetwork.from_table(table, case["true_arcs"])
        assert dag_score(model, table, by_node=True) == pytest.approx(case["nal_by_node"], abs=1e-9)
        found = dag_score(model, table, strength=case["lambda"], by_node=True)
        assert found == pytest.approx(case["pnal_by_node"], abs=1e-9)
        settings = {"alpha_0.25": {"alpha": 0.25}, "alpha_0.4": {"alpha": 0.4}}
        for name, setting in (settings | {"bic": {"strength": "bic"}}).items():
            peer = case["penalties"][name]
            assert dag_score(model, table, **setting) == pytest.approx(peer["pnal_true"], abs=1e-9)
            assert model.shd(peer["tabu"]["arcs"]) == peer["tabu"]["shd"]


def test_edge_cases_are_bnlearns(reference):
    cases = json.loads((reference / "bayesnet" / "edge_cases.json").read_text())
    by_name = {case["name"]: case for case in cases}

    def score(case, strength):
        arcs = [(parent, case["node"]) for parent in case["parents"]]
        model = BayesianNetwork(list(case["columns"]), arcs, case["levels"])
        return dag_score(model, case["columns"], strength=strength, by_node=True)[case["node"]]

    for case in cases:
        expected = by_name[case["name"].replace("tiny_scale", "unit_scale")]
        for name, strength in ("nal", 0), ("pnal", lambda rows, nodes: 1 / rows):
            if expected[name] == "error":
                with pytest.raises(ValueError, match=repr(case["node"])):
                    score(case, strength)
            else:
                assert score(case, strength) == pytest.approx(float(expected[name]), abs=1e-9)


def test_the_search_ends_as_high_as_bnlearns_tabu(cases):
    for case, table in cases:
        fit = learn_dag(table, method="nal")
        assert fit.details["score"] == pytest.approx(dag_score(fit.model, table, alpha=0.25))
        assert fit.details["score"] >= case["penalties"]["alpha_0.25"]["tabu"]["score"] - 1e-9


def test_the_default_halves_bnlearns_distance(cases):
    ours = theirs = 0
    for case, table in cases:
        if case["missing"]:
            fit = learn_dag(table, parameters="local")
            assert fit.converged
            ours += fit.model.shd(case["true_arcs"])
            theirs += case["penalties"]["alpha_0.25"]["hc"]["shd"]
    assert ours <= theirs / 2


@pytest.mark.parametrize("kind", KINDS)
def test_the_default_halves_the_distance_of_hill_climbing(kind):
    model, _, table = example(kind, 20, 2000, 0.15)
    plain = learn_dag(table, method="nal", search="hill")
    assert learn_dag(table, parameters="local").model.shd(model) <= plain.model.shd(model) / 2


def test_independent_columns_get_no_arcs():
    rng = np.random.default_rng(0)
    x = np.where(rng.random((2000, 20)) < 0.1, np.nan, rng.normal(size=(2000, 20)))
    assert learn_dag(x).model.arcs == []


@pytest.mark.parametrize("copies", [None, 1])
@pytest.mark.parametrize(("kind", "rows"), list(itertools.product(KINDS, [30, 400])))
def test_a_batch_scores_as_its_families_do_alone(kind, rows, copies):
    model, _, table = example(kind, 8, rows, 0.2)
    x, sizes = model.encode(table)[0], model.sizes
    if len(real := np.flatnonzero(sizes == 0)):
        x[:, real[0]] = 3 * x[:, real[1]] + 1
    rules = Rules(model.adjacency, graphs.possible(sizes), 8, 1e-9)
    batched, alone = Scores(x, sizes, rules, copies), Scores(x, sizes, rules, copies)
    for child, parents in enumerate(masks(model.adjacency)):
        others = np.flatnonzero(rules.allowed[:, child] & ~model.adjacency[:, child]).tolist()
        expected = [alone.of(child, parents | 1 << i) for i in others]
        if alone.of(child, parents) < -1e-3:
            np.testing.assert_allclose(batched.with_each(child, parents)[others], expected, 1e-8)


@pytest.mark.parametrize(("kind", "seed"), list(itertools.product(KINDS, range(2))))
def test_the_search_finds_the_best_of_all_dags_that_keep_the_rules(kind, seed):
    model, _, table = example(kind, 4, 300, 0.1, seed)
    first, second, third, _ = order = model.order[::-1] if kind != "mixed" else range(4)
    allowed, required = graphs.possible(model.sizes), np.zeros((4, 4), bool)
    required[first, second] = allowed[first, second] and seed
    allowed[third, order[3]] = False
    scores = Scores(model.encode(table)[0], model.sizes, Rules(required, allowed, 2, 0.01))
    best = max(
        scores.total(matrix)
        for matrix in dags.all_dags(4)
        if (required <= matrix).all() and (matrix <= allowed).all() and matrix.sum(0).max() <= 2
    )
    rules = {
        "required": graphs.arcs_of(model.nodes, required),
        "forbidden": [(model.nodes[third], model.nodes[order[3]])],
        "max_parents": 2,
    }
    found = [
        learn_dag(table, method="nal", search=search, strength=0.01, **rules).details["score"]
        for search in ("hill", "tabu", "order")
    ]
    assert found[0] <= found[1] + 1e-9 <= found[2] + 2e-9 and found[2] == pytest.approx(best)


@pytest.mark.parametrize("search", ["hill", "tabu", "order"])
def test_structural_em_keeps_the_rules_and_repeats(search):
    model, _, table = example("gaussian", 8, 600, 0.1)
    required, forbidden = [arc[::-1] for arc in model.arcs[:2]], model.arcs[2:4]
    options = {"required": required, "forbidden": forbidden, "max_parents": 2, "search": search}
    fit, again = (learn_dag(table, key=jax.random.key(4), **options) for _ in range(2))
    assert set(required) <= set(fit.model.arcs) and not set(forbidden) & set(fit.model.arcs)
    assert max(map(len, fit.model.parents.values())) == 2
    assert fit.model.arcs == again.model.arcs and fit.to_frame().equals(again.to_frame())


def test_em_has_the_closed_form_where_one_column_is_missing_at_random():
    rng = np.random.default_rng(0)
    a = rng.normal(size=1000)
    b = np.where(a > 0.5, np.nan, 1 + a + rng.normal(size=1000))
    slope, intercept = np.polyfit(a[a <= 0.5], b[a <= 0.5], 1)
    variance = np.nanvar(b - slope * a) + slope**2 * a.var()
    model = BayesianNetwork("[b][a|b]")
    own = estimators.mle(model, {"a": a, "b": b}).theta["b"]
    assert own["intercept"] == pytest.approx(intercept + slope * a.mean(), abs=1e-3)
    assert own["sd"] == pytest.approx(variance**0.5, abs=1e-3)
    local = fit_dag(model, {"a": a, "b": b}, parameters="local").theta
    assert local["b"]["intercept"] == pytest.approx(np.nanmean(b))
    assert local["a"]["coefficients"] == pytest.approx(np.polyfit(b[a <= 0.5], a[a <= 0.5], 1)[:1])
    with pytest.warns(pljax.ConvergenceWarning, match="max_steps"):
        assert not fit_dag(model, {"a": a, "b": b}, max_steps=1).converged


@pytest.mark.parametrize("kind", KINDS)
def test_no_step_from_the_em_estimate_raises_the_likelihood(kind):
    model, _, table = example(kind, 4, 1500, 0.3, seed=3)
    fit = fit_dag(model, table)
    best, rng = fit.log_likelihood().value, np.random.default_rng(0)

    def moved(steps, size):
        theta = jax.tree.map(lambda v, step: v * np.exp(size * step), fit.theta, steps)
        theta |= {node: theta[node] / theta[node].sum(-1, keepdims=True) for node in model.levels}
        return estimators.log_likelihood(model, theta, table).value

    for _ in range(4):
        steps = jax.tree.map(lambda v: rng.normal(size=v.shape), fit.theta)
        assert max(moved(steps, 1e-3), moved(steps, -1e-3)) < best


def test_em_with_held_holes_comes_close_to_exact_em(monkeypatch):
    model, _, table = example("discrete", 8, 1500, 0.3)
    exact = fit_dag(model, table).log_likelihood().value
    monkeypatch.setattr(em, "WORK", 1)
    # Sampling error alone costs half a nat for each parameter.
    assert 0 < exact - fit_dag(model, table).log_likelihood().value < 0.05 * model.num_parameters


def test_holes_that_depend_on_seen_columns_add_no_arc():
    rng = np.random.default_rng(0)
    a, b, d, noise = rng.normal(size=(4, 4000))
    c = a + b + 0.5 * noise
    table = {"a": np.where(c > 0.3, np.nan, a), "b": b, "c": c, "d": np.where(b > 0, np.nan, d)}
    assert learn_dag(table).model.arcs == [("a", "c"), ("b", "c")]


def test_units_change_nothing():
    model, _, table = example("mixed", 8, 800, 0.1)
    real = [node for node in model.nodes if node not in model.levels]
    other = table.assign(**{real[0]: table[real[0]] * 1e-9, real[1]: table[real[1]] + 1e9})
    for method in ("em", "nal"):
        assert learn_dag(other, method=method).model.shd(learn_dag(table, method=method).model) == 0


def test_constant_copied_and_rare_columns_get_the_right_arcs():
    rng = np.random.default_rng(0)
    group = rng.choice(["never", "daily"], 600)
    group[:2] = "rare"
    height = rng.normal(170, 9, 600)
    table = pd.DataFrame({"smokes": group, "site": "A", "dose": 2.5, "cm": height})
    table["inches"] = height / 2.54
    table["tar"] = np.where(group == "never", 0, rng.normal(8, 1, 600))
    fit = learn_dag(table.mask(rng.random(table.shape) < 0.1))
    assert fit.converged and fit.model.shd([("cm", "inches"), ("smokes", "tar")]) == 0


def test_a_huge_table_is_never_built():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(60, size=(600, 6)), columns=list("abcdef")).astype("category")
    assert learn_dag(table).model.arcs == []
    with pytest.raises(ValueError, match="column 'f' would need a table"):
        learn_dag(table, required=[(parent, "f") for parent in "abcde"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "pc"}, "method must be"),
        ({"search": "ges"}, "search must be"),
        ({"alpha": 0.3, "strength": "bic"}, "one of them"),
        ({"strength": -1}, "not negative"),
        ({"strength": "mdl"}, "'mdl'"),
        ({"required": [("a", "b")], "forbidden": [("a", "b")]}, "both required and forbidden"),
        ({"required": [("a", "b"), ("b", "a")]}, "cycle"),
        ({"required": [("a", "b")], "max_parents": 0}, "'b' has more required"),
        ({"forbidden": [("a", "z")]}, "'z'"),
        ({"discrete": ["z"]}, "'z'"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        learn_dag({"a": ["x", "y"], "b": ["u", "v"]}, **options)


def test_a_fit_prints_plots_and_survives_saving(tmp_path):
    _, _, table = example("mixed", 4, 500, 0.1, seed=3)
    table.columns = ["<b>$x^$</b>", "b", "c", "d"]
    fit = learn_dag(table)
    fit.save(tmp_path / "fit.npz")
    loaded = pljax.load(tmp_path / "fit.npz")
    assert loaded.model.arcs == fit.model.arcs and loaded.model.levels == fit.model.levels
    assert repr(loaded) == repr(fit) and "parents" in repr(fit)
    assert loaded.log_likelihood() == fit.log_likelihood()
    assert "&lt;b&gt;$x^$" in fit._repr_html_()
    assert loaded.plot()._repr_png_() and len(fit.to_frame()) == len(fit.names)
    assert fit.gof(key=jax.random.key(0)).p_values.min() > 0.02
    with pytest.raises(ValueError, match="bootstrap"):
        _ = fit.se


def test_arc_strength_tells_compelled_arcs_from_reversible_ones():
    a, b, d, *noise = np.random.default_rng(0).normal(size=(5, 500))
    table = pd.DataFrame({"a": a, "b": b, "c": a + b + noise[0], "d": d, "e": d + noise[1]})
    found = estimators.bootstrap(learn_dag, table, key=jax.random.key(0), resamples=8).to_frame()
    strong = found[found["strength"] == 1].set_index(["source", "target"])["direction"]
    assert strong["a", "c"] > 0.8 and strong["b", "c"] > 0.8
    assert strong["d", "e"] == pytest.approx(0.5, abs=0.2)

    model = BayesianNetwork("[d][e|d]")
    spread = estimators.bootstrap(fit_dag, model, table, key=jax.random.key(0), resamples=100).se
    assert spread["e"]["coefficients"] == pytest.approx([500**-0.5], rel=4 / 200**0.5)
