import jax
import numpy as np
import pytest

import pljax
from pljax._scalar import in_thread
from pljax.models import ERGM, terms
from pljax.models.ergm import counting
from tests.ergm import dense
from tests.ergm.cases import values

KINDS = {"undirected": {}, "directed": {"directed": True}, "bipartite": {"bipartite": 6}}
SMALL = dense.random_network(6, 0.5, 0)


def by_definition(network, y):
    return np.hstack(list(dense.terms(network, y).values()))


def with_every_term(network):
    return ERGM(" + ".join(dense.terms(network, dense.matrix(network))), network)


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_statistics_and_their_changes_match_the_definitions(kind):
    for seed, density in enumerate([0, 0.15, 0.5, 0.9, 1]):
        network = dense.random_network(13, density, seed, **kind)
        model, y = with_every_term(network), dense.matrix(network)
        found = values(model.statistics(None, network))
        np.testing.assert_allclose(found, by_definition(network, y), atol=1e-9)

        some = dense.dyads(13, **kind)[seed::5]
        rows = in_thread(lambda m=model, d=some: next(counting.Stored(m, m.network.edges).visit(d)))
        for (i, j), row in zip(some, rows, strict=True):
            ends = ([i], [j]) if network.directed else ([i, j], [j, i])
            both = y.copy(), y.copy()
            both[0][ends], both[1][ends] = 1, 0
            change = by_definition(network, both[0]) - by_definition(network, both[1])
            np.testing.assert_allclose(row[:-1], [*change, y[i, j]], atol=1e-9)


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_means_over_random_networks_match_simulation(kind):
    networks = [dense.random_network(9, 0.4, seed, **kind) for seed in range(400)]
    found = np.array([by_definition(network, dense.matrix(network)) for network in networks])
    means = counting.of_random(with_every_term(networks[0]), np.array([0.4]), np.array([0.16]))[0]
    is_rare = found.std(0) < 0.3
    assert np.all(abs(found.mean(0) - means) <= 4.5 * np.where(is_rare, 0.3, found.std(0)) / 20)


def test_names_are_those_of_r():
    nodes = {"Grade": [10.0, 9, 9, 7], "ok": [True, False, True, True], "s": ["b", "B", "a", "a"]}
    formula = """net ~ edges + nodefactor('Grade') + nodefactor("ok") +  # a comment
        nodefactor("s", levels=I(c("B", "a"))) + absdiff("Grade", 2) + nodemix("ok") +
        gwesp(log(2), fixed=TRUE, cutoff=100) + dgwdsp(decay=1, fixed=T, type="ISP") +
        nodematch(c("s", "ok")) + esp(1L) + offset(istar(2))"""
    model = ERGM(formula, pljax.Network([], nodes=nodes, directed=True), offsets=-0.1)
    assert " ".join(model.columns) == (
        "edges nodefactor.Grade.9 nodefactor.Grade.10 nodefactor.ok.TRUE nodefactor.s.B "
        "nodefactor.s.a absdiff2.Grade mix.ok.TRUE.FALSE mix.ok.FALSE.TRUE mix.ok.TRUE.TRUE "
        "gwesp.OTP.fixed.0.693147180559945 gwdsp.ISP.fixed.1 nodematch.s.ok esp.OTP1 offset(istar2)"
    )
    assert ERGM(**model.arguments()).columns == model.columns
    assert list(model.start()) == model.columns[:-1]


def product(a, b, table):
    return a * b


def test_terms_are_objects_that_users_add_to():
    @terms.term
    def nodeproduct(context, attr):
        return terms.Dyadic([f"product.{attr}"], product, context.numbers(attr))

    @terms.term
    def popularity(context):
        return terms.Degrees(["popularity"], lambda degree: degree**1.5, context.size)

    model = ERGM("edges" + nodeproduct("x") + popularity() + terms.kstar([2]), SMALL)
    y, x = dense.matrix(SMALL), SMALL.nodes["x"]
    degrees = y.sum(0)
    wanted = y.sum() / 2, x @ y @ x / 2, np.sum(degrees**1.5), degrees @ (degrees - 1) / 2
    np.testing.assert_allclose(values(model.statistics(None, SMALL)), wanted)
    assert model.arguments() is None


def test_covariates_may_be_networks_or_one_block_of_a_bipartite_matrix():
    network = pljax.Network([(0, 2), (3, 1), (1, 4)], bipartite=2)
    covariates = {
        "block": np.arange(6.0).reshape(2, 3),
        "other": pljax.Network([(4, 1), (0, 3)], edge_attributes={"w": [2.5, 1]}),
    }
    model = ERGM('edgecov(block) + edgecov("other") + edgecov(other, "w")', network, covariates)
    assert model.statistics(None, network) == {
        "edgecov.block": 9,
        "edgecov.other": 1,
        "edgecov.w": 2.5,
    }


def test_the_log_density_is_differentiable_with_the_network_as_an_argument():
    model = ERGM("edges + nodecov('x') + offset(nodematch('g'))", SMALL, offsets={"nodematch.g": 2})
    value, gradient = jax.jit(jax.value_and_grad(ERGM.log_density, 1))(model, model.start(), SMALL)
    wanted = dense.terms(SMALL, dense.matrix(SMALL))
    assert value == 2 * wanted["nodematch(~g)"]
    np.testing.assert_allclose(values(gradient), [wanted["edges"], wanted['nodecov("x")']], 1e-6)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("edges + gwsep(0.5)", "unknown term 'gwsep'; the nearest are .*'gwesp'"),
        ("nodematch('colour')", "no node attribute 'colour'"),
        ("nodecov('age')", "'age' is missing .* such as 'bo'"),
        ("nodefactor('club')", "'club' is missing .* such as 'cy'"),
        ("nodecov('sex')", "'sex' holds text"),
        ("edges + mutual", "mutual: it is a term for directed networks"),
        ("gwidegree(1, TRUE)", "gwidegree.*directed"),
        ("b1star(2)", "b1star.*bipartite"),
        ("gwesp(0.5)", r"gwesp\(0.5\): its decay is not fixed"),
        ("gwdegree", "gwdegree: its decay is not fixed"),
        ("gwdsp(0.5, fixed=FALSE)", "gwdsp.*not fixed"),
        ("gwesp(-1, TRUE)", "decay must be a number from 0"),
        ("kstar(2.5)", "whole numbers"),
        ("degree(1, by='sex')", "unexpected keyword argument 'by'"),
        ("nodefactor('sex', levels=7)", "not positions among"),
        ("nodefactor('sex', levels='x')", "'x' is not among the levels"),
        ("edgecov(w)", "no covariate 'w'"),
        ("edgecov(skew)", "'skew' is not symmetric"),
        ("edges + edges", "edges more than once"),
        ("offset(edges)", r"offsets= must give .*offset\(edges\)"),
        ("edges +", "expected a term at the end"),
        ("edges triangle", "expected '\\+' at 'triangle'"),
        ("kstar(__import__('os'))", "a plain value"),
        ("kstar(1:999999999)", "whole numbers up to"),
        ("kstar(" + "(" * 500, "fewer brackets"),
    ],
)
def test_faults_in_a_formula_are_named(formula, message):
    nodes = {"age": [1, None, 3], "club": ["x", "y", None], "sex": list("ffm")}
    network = pljax.Network([(0, 1)], names=["al", "bo", "cy"], nodes=nodes)
    with pytest.raises(ValueError, match=message):
        ERGM(formula, network, {"skew": np.arange(9).reshape(3, 3)})
