import networkx
import numpy as np
import pandas
import pytest

import pljax


def read(tmp_path, name, text, **options):
    (tmp_path / name).write_text(text, encoding="utf-8")
    return pljax.read_network(tmp_path / name, **options)


def pairs(network):
    return sorted(map(tuple, network.names[network.edges].tolist()))


@pytest.mark.parametrize("kind", [networkx.Graph, networkx.DiGraph])
@pytest.mark.parametrize("suffix", ["graphml", "NET"])
def test_what_networkx_writes_is_read_back(tmp_path, kind, suffix):
    graph = kind()
    graph.add_nodes_from(
        (name, {"club": club})
        for name, club in zip(["Zoë A", "b", "c", "alone"], "xyxy", strict=True)
    )
    graph.add_edges_from([("Zoë A", "b"), ("b", "c")])
    write = networkx.write_graphml if suffix == "graphml" else networkx.write_pajek
    write(graph, tmp_path / f"g.{suffix}")
    network = pljax.read_network(tmp_path / f"g.{suffix}")
    assert network.directed == graph.is_directed() and network.names.tolist() == list(graph)
    assert pairs(network) == sorted(graph.edges) and network.nodes["club"].tolist() == list("xyxy")


def test_graphml_defaults_and_modes(tmp_path):
    text = """<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
    <key id="t" for="node" attr.name="type" attr.type="boolean"><default>false</default></key>
    <graph edgedefault="undirected"><node id="club"><data key="t">true</data></node>
    <node id="ann"/><node id="bo"/><edge source="club" target="bo"/></graph></graphml>"""
    network = read(tmp_path, "g.graphml", text, bipartite="type")
    assert network.bipartite == 2 and network.names.tolist() == ["ann", "bo", "club"]
    assert pairs(network) == [("club", "bo")]


@pytest.mark.parametrize(
    "ties",
    [
        "*Arcs\n1 2\n2 1\n2 3\n*Edges\n",
        "*arcs\r\n2 3 1 c Blue\r\n\r\n*EDGES\r\n% both ways\r\n1\t2\r\n",
        "*Arcslist\n1 2\n2 1 3\n",
        "*Matrix\n0 1 0 0\n1 0 1 0\n0 0 0 0\n0 0 0 0",
    ],
)
def test_pajek_layouts_agree(tmp_path, ties):
    network = read(tmp_path, "g.net", "*Network x\n*Vertices 4\n" + ties)
    assert network.directed and network.num_nodes == 4
    assert pairs(network) == [(1, 2), (2, 1), (2, 3)]


def test_pajek_modes_partitions_tables_and_repeated_labels(tmp_path):
    text = '*Vertices 3 1\n1 "a b" 0.1 0.2 0.5\n2 "c"\n3 "c"\n*Edges\n1 3 2.5\n'
    text += "*Partition sex.clu\n*Vertices 3\n1\n2\n1\n"
    network = read(
        tmp_path, "g.paj", text, nodes=pandas.DataFrame({"id": [3, 2, 1], "age": [9, 8, 7]})
    )
    assert network.bipartite == 1 and network.nodes["label"].tolist() == ["a b", "c", "c"]
    np.testing.assert_array_equal(
        [network.nodes[k] for k in ("sex", "age")], [[1, 2, 1], [7, 8, 9]]
    )
    assert network.edge_attributes["weight"].tolist() == [2.5]


@pytest.mark.parametrize(
    ("name", "text", "options", "message"),
    [
        ("g.net", "*Vertices 2\n*Edges\n1 3", {}, "line 3: a vertex must be a number from 1 to 2"),
        ("g.net", "1 2\n", {}, "begins with \\*Vertices"),
        ("g.net", "", {}, "no \\*Vertices"),
        ("g.net", "*Vertices 99999999999", {}, "up to"),
        ("g.net", "*Vertices 2\n*Arcs :1\n1 2\n*Arcs :2\n2 1", {}, "second relation"),
        ("g.net", "*Vertices 2\n*Arcs\n1 2", {"directed": False}, "directed edges"),
        ("g.graphml", "<graphml><graph>", {}, "cannot be read as GraphML"),
    ],
)
def test_faults_are_named(tmp_path, name, text, options, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, name, text, **options)
