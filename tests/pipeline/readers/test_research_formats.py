import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import io, sparse

from nodelore.pipeline.errors import DataError
from nodelore.pipeline.graph_config import GraphConfig
from nodelore.pipeline.read import read
from nodelore.pipeline.readers.registry import read_graph_tables
from tests.pipeline.helpers import list_edge_ids, list_labels, write_text


def write_matrix_market(path, matrix, names):
    io.mmwrite(path, sparse.coo_array(matrix), symmetry="general")
    return list(range(1, len(names) + 1))


def write_labelled_matrix(path, matrix, names):
    pd.DataFrame(matrix, names, names).to_csv(path, sep="\t" if path.suffix == ".tsv" else ",")
    return names


def write_pajek(path, matrix, names):
    nx.write_pajek(nx.from_numpy_array(matrix, create_using=nx.DiGraph, nodelist=names), path)
    return names


def write_sif(path, matrix, names):
    targets = [[names[index] for index in np.flatnonzero(row)] for row in matrix]
    rows = ([name, "pp", *row] if row else [name] for name, row in zip(names, targets, strict=True))
    write_text(path, "\n".join(map("\t".join, rows)))
    return names


def write_ntriples(path, matrix, names):
    iris = [f"urn:x:{index}" for index in range(len(names))]
    lines = [f'<{iri}> <urn:x:title> "{name}"@en .' for iri, name in zip(iris, names, strict=True)]
    write_text(path, "\n".join(lines + [f"<{iris[i]}> <urn:x:p> <{iris[j]}> ." for i, j in np.argwhere(matrix)]))
    return iris


WRITERS = {
    "g.mtx": write_matrix_market,
    "g.csv": write_labelled_matrix,
    "g.tsv": write_labelled_matrix,
    "g.net": write_pajek,
    "pajek.txt": write_pajek,
    "g.sif": write_sif,
    "g.nt": write_ntriples,
    "ntriples.txt": write_ntriples,
}


@pytest.mark.parametrize("name", WRITERS)
def test_random_graphs_round_trip(tmp_path, name):
    generator = np.random.default_rng(0)
    for size in generator.integers(2, 30, 15):
        matrix = generator.integers(1, 40, (size, size)) / 4 * (generator.random((size, size)) < 0.15)
        matrix[0, 1] = 1
        names = [f"n{''.join(generator.choice(list('aé ,;%*#字'), 4))}{index}" for index in range(size)]
        ids = WRITERS[name](tmp_path / name, matrix, names)
        graph = read(edges=tmp_path / name)
        assert sorted(graph.ids.to_pylist()) == sorted(ids)
        assert list_edge_ids(graph) == [(ids[row], ids[column]) for row, column in np.argwhere(matrix)]
        assert WRITERS[name] in (write_sif, write_ntriples) or graph.weights.tolist() == matrix[matrix > 0].tolist()


@pytest.mark.parametrize(
    ("name", "text", "edges", "is_directed"),
    [
        ("g.txt", "%MatrixMarket matrix coordinate pattern symmetric\n3 3 2\n2 1\n3 3", [(2, 1), (3, 3)], False),
        ("g.mtx", "%%MatrixMarket matrix array real general\n1 2\n0\n3\n", [("row/1", "column/2")], True),
        ("g.csv", '"x","y"\n"x",0,1\n"y",0,0\n', [("x", "y")], True),
        ("g.csv", "Trade\n\n,x,y\nx,0,1\ny,0,0\n", [("x", "y")], True),
        ("g.tsv", '"1"\t"2"\n"2"\t"3"\n', [(1, 2), (2, 3)], True),
        ("g.net", "*Vertices 3\n*Edgeslist\n1 2 3\n", [(1, 2), (1, 3)], False),
        ("g.net", "*Vertices 3\n*Arcs\n1 2 c Red\n*Edges\n2 3\n", [(1, 2), (2, 3), (3, 2)], True),
        ("g.net", '*Vertices 2\n1 "x"\n2 "x"\n*Matrix\n0 0\n2 0\n', [(2, 1)], True),
        ("g.ttl", "@prefix x: <urn:> . x:a x:p [ x:p x:a ] .", [("_:b0", "urn:a"), ("urn:a", "_:b0")], True),
    ],
)
def test_format_variants(tmp_path, name, text, edges, is_directed):
    path = write_text(tmp_path / name, text)
    assert list_edge_ids(read(path))[: len(edges)] == edges
    assert read_graph_tables(path, GraphConfig()).directed == is_directed


@pytest.mark.parametrize(
    "text",
    [
        "7\t0\t8\n8\t1\t9\n9\t0\t6\n6\t1\t7\n",
        "4\n7 8 0\n8 9 1\n9 6 0\n6 7 1\n",
        "4\n7\t0\t8\n8\t1\t9\n9\t0\t6\n6\t1\t7",
    ],
)
def test_integer_triples(tmp_path, text):
    graph = read(write_text(tmp_path / "kg.txt", text))
    assert (list_edge_ids(graph), graph.edge_types.to_pylist()) == ([(7, 8), (8, 9), (9, 6), (6, 7)], list("0101"))


def test_triples_with_a_time_column(tmp_path):
    graph = read(write_text(tmp_path / "kg.txt", "a\tmet\tb\t2020\nb\tmet\tc\t2021\nc\tmet\ta\t2021\n"))
    assert list_edge_ids(graph) == [("a", "b"), ("b", "c"), ("c", "a")]


def test_splits_share_the_column_order_of_the_training_triples(tmp_path):
    write_text(tmp_path / "train.txt", "7\t0\t8\n8\t1\t9\n9\t0\t7\n")
    write_text(tmp_path / "test.txt", "7\t1\t9\n")
    assert list_edge_ids(read(tmp_path)) == [(7, 9), (7, 8), (8, 9), (9, 7)]


def test_line_of_node_and_edge_counts_is_not_an_edge(tmp_path):
    assert (
        read(write_text(tmp_path / "e.txt", "13 12\n" + "".join(f"{i} {i + 1}\n" for i in range(12)))).num_edges == 12
    )


def test_tu_layout(tmp_path):
    files = {"A": "1, 2\n3, 4\n", "graph_indicator": "1\n1\n2\n2\n", "node_labels": "5\n6\n5\n6\n"}
    for part, text in (files | {"graph_labels": "1\n-1\n", "edge_labels": "0\n2\n"}).items():
        write_text(tmp_path / f"X_{part}.txt", text)
    assert list_labels(read(tmp_path / "X_A.txt")) == [1, -1]
    graph = read(tmp_path / "X_A.txt", labels_on="nodes", split="train")
    assert (list_edge_ids(graph), list_labels(graph)) == ([(1, 2), (3, 4)], [5, 6, 5, 6])
    assert (graph.parts.tolist(), graph.edge_types.to_pylist()) == ([0, 0, 1, 1], ["0", "2"])
    assert read_graph_tables(tmp_path, GraphConfig()).graphs.table.to_pydict() == {"id": [1, 2], "label": [1, -1]}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("g.mtx", "%%MatrixMarket matrix coordinate real general\n2 2 1\n1 2 2,5\n", "row 3"),
        ("g.mtx", "%%MatrixMarket matrix coordinate real general\n2 2 2\n1 2 2\n", "Truncated"),
        ("g.net", "*Vertices 99999999999\n", "exceeds the limit"),
        ("g.net", "*Vertices 2\n*Edges\n1 3\n", 'row 3: "3" is not a vertex'),
        ("g.sif", "a pp b\na b\n", "row 2"),
        ("g.txt", "# comment", "only comments"),
        ("g.nt", "<urn:a> <urn:p> <urn:b> .\n<urn:a> <urn:p> .\n", "line 2"),
        ("g.csv", ",a,b,c\na,0,1,0\nb,1,0,0\n", "different ids"),
        ("g.csv", "a,,b,c\n0,a,1,0\n1,b,0,2\n0,c,2,0\n", "adjacency matrix"),
        ("g.txt", "0 1 1\n1 0 0\n1 0 0\n", "adjacency matrix"),
    ],
)
def test_invalid_file_reports_the_cause(tmp_path, name, text, message):
    with pytest.raises(DataError, match=message):
        read(write_text(tmp_path / name, text))
