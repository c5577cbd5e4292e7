import gzip

import numpy as np
import pandas
import pytest

from pljax import read_network

NODES = "id,party,age\nZoë,red,31\n007,,45\nNA,blue,\nlone,red,20\n"
EDGES = "source,target,weight\nZoë,007,1.5\nNA,007,2\n"


@pytest.fixture
def write(tmp_path):
    def write(text, name="edges.csv"):
        opener = gzip.open if name.endswith(".gz") else open
        with opener(tmp_path / name, "wb") as file:
            file.write(text.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "text",
    [
        EDGES,
        "\ufeffFrom;To;weight\r\nZoë;007;1,5\r\n;;\r\nNA;007;2\r\n",
        "My friends\n\nweight\tTarget\tSource\n1.5\t007\tZoë\n\n2\t007\tNA\n",
        '"","a","b","weight"\n"1","Zoë","007",1.5\n"2","NA","007",2\n',
        "# friends\n# of mine\nZoë 007 1.5\nNA  007 2\n",
        EDGES + "007,Zoë,1.5\n",
    ],
)
def test_an_edge_list_as_people_save_it(write, text):
    network = read_network(write(text, "edges.csv.gz"), nodes=write(NODES, "nodes.csv"))
    assert network.names.tolist() == ["Zoë", "007", "NA", "lone"]
    assert network.edges.tolist() == [[0, 1], [2, 1]]
    assert network.edge_attributes["weight"].tolist() == [1.5, 2]
    assert network.nodes["party"].tolist() == ["red", None, "blue", "red"]
    np.testing.assert_array_equal(network.nodes["age"], [31, 45, np.nan, 20])


@pytest.mark.parametrize("top", ["", "a,b\n", "% sym unweighted\n", "# FromNodeId,ToNodeId\n"])
def test_numbered_nodes_are_sorted_as_numbers(write, top):
    network = read_network(write(top + "10,2\n2,1\n"), directed=True)
    assert network.names.tolist() == [1, 2, 10] and network.edges.tolist() == [[2, 1], [1, 0]]


def test_a_first_row_of_names_is_an_edge_a_header_or_a_question(write):
    assert read_network(write("ann,bo\ncy,ann\n")).num_edges == 2
    assert read_network(write("person1,person2\ncy,ann\n")).num_edges == 1
    path = write("ann,bo\ncy,di\n")
    with pytest.raises(ValueError, match="may be a header or an edge"):
        read_network(path)
    assert [read_network(path, header=flag).num_edges for flag in (True, False)] == [1, 2]
    assert read_network(path, pandas.DataFrame(index=["di", "cy", "bo", "ann"])).num_edges == 2


def test_the_first_mode_comes_first(write):
    path = write("from,to\nz,a\ny,a\n")
    nodes = pandas.DataFrame({"name": list("azy"), "mode": [2, 1, 1]})
    for network in read_network(path, bipartite=True), read_network(path, nodes, bipartite="mode"):
        assert network.bipartite == 2 and network.names[2] == "a"
        assert network.names[network.edges].tolist() == [["z", "a"], ["y", "a"]]


@pytest.mark.parametrize(
    ("edges", "nodes", "message"),
    [
        (EDGES + "NA,Bob,1\n", NODES, "names the node 'Bob', which is not in the table"),
        (EDGES + "NA,,1\n", NODES, "lacks one end"),
        (EDGES + "007,NA,3\n", NODES, "different values of 'weight'"),
        (EDGES, NODES + "lone,blue,1\n", "'lone' is listed twice"),
        ("a\nb\nc\n", NODES, "has one column"),
    ],
)
def test_a_fault_is_named(write, edges, nodes, message):
    with pytest.raises(ValueError, match=message):
        read_network(write(edges), nodes=write(nodes, "nodes.csv"))
