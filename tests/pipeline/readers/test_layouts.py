import gzip
import json
import pickle
import shutil
from collections import defaultdict
from pathlib import Path

import networkx as nx
import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy import sparse

from nodelore.pipeline.errors import DataError
from nodelore.pipeline.read import read
from tests.pipeline.helpers import list_edge_ids, list_labels, list_roles, list_vectors, write_text


def write_planetoid(directory, name, protocol=2):
    parts = {
        "y": np.array([[1, 0]]),
        "ally": np.array([[1, 0], [0, 1]]),
        "ty": np.array([[0, 1], [1, 0]]),
        "allx": sparse.csr_matrix([[1.0], [2.0]]),
        "tx": sparse.csr_matrix([[5.0], [3.0]]),
        "graph": defaultdict(list, {0: [4], 1: [], 2: [], 3: [], 4: [0]}),
    }
    for part, value in parts.items():
        (directory / f"ind.{name}.{part}").write_bytes(pickle.dumps(value, protocol))
    write_text(directory / f"ind.{name}.test.index", "4\n2\n")


@pytest.mark.parametrize("protocol", [2, 5])
def test_read_planetoid(tmp_path, protocol):
    write_planetoid(tmp_path, "tiny", protocol)
    graph = read(tmp_path)
    assert (list_vectors(graph), list_labels(graph)) == ([[1], [2], [3], [0], [5]], [0, 1, 0, None, 1])
    assert (list_roles(graph), list_edge_ids(graph)) == (["train", "val", "test", "unused", "test"], [(0, 4), (4, 0)])

    write_planetoid(tmp_path, "other")
    with pytest.raises(DataError, match="several graphs"):
        read(tmp_path)
    assert read(tmp_path / "ind.tiny").num_nodes == read(tmp_path / "ind.other.y").num_nodes == 5


def test_pickle_cannot_execute_code(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "executed",)

    write_planetoid(tmp_path, "tiny")
    (tmp_path / "ind.tiny.graph").write_bytes(pickle.dumps(Touch()))
    with pytest.raises(DataError, match="rejected: it would execute pathlib"):
        read(tmp_path)
    assert not (tmp_path / "executed").exists()


def test_missing_layout_file_is_reported(tmp_path):
    write_planetoid(tmp_path, "tiny")
    (tmp_path / "ind.tiny.tx").unlink()
    with pytest.raises(DataError, match=r"ind\.tiny\.tx is missing"):
        read(tmp_path)


@pytest.mark.parametrize("archive_format", ["gztar", "zip"])
def test_read_linqs_from_archive(tmp_path, archive_format):
    write_text(tmp_path / "in" / "c" / "c.content", "31\t0\t1\tAI\n7\t1\t0\tDB\n")
    write_text(tmp_path / "in" / "c" / "c.cites", "31\t7\n99\t7\n")
    graph = read(shutil.make_archive(tmp_path / "c", archive_format, tmp_path / "in"))
    assert (list_edge_ids(graph), list_labels(graph)) == ([(7, 31), (7, 99)], ["AI", "DB", None])
    assert list_vectors(graph) == [[0, 1], [1, 0], [0, 0]]


def test_read_linqs_pubmed(tmp_path):
    declared = "cat=1,2:label\tnumeric:w-a:0.0\tnumeric:w-b:0.0\tstring:summary"
    write_text(
        tmp_path / "P.NODE.paper.tab",
        f"NODE\tpaper\n{declared}\n5\tlabel=1\tw-b=0.5\tsummary=w-b\n6\tlabel=2\tsummary=\n",
    )
    write_text(tmp_path / "P.DIRECTED.cites.tab", "DIRECTED\tcites\nNO_FEATURES\n1\tpaper:6\t|\tpaper:5\n")
    graph = read(tmp_path)
    assert (list_edge_ids(graph), list_labels(graph), list_vectors(graph)) == ([(6, 5)], [1, 2], [[0, 0.5], [0, 0]])


def test_read_geom_gcn(tmp_path):
    write_text(tmp_path / "out1_node_feature_label.txt", "node_id\tfeature\tlabel\n1\t1,1\t4\n0\t1,0\t3\n")
    write_text(tmp_path / "out1_graph_edges.txt", "node_id\tnode_id\n1\t0\n")
    for split in (0, 1):
        masks = {"train_mask": [split, 1 - split], "val_mask": [0, 0], "test_mask": [1 - split, split]}
        np.savez(tmp_path / f"web_split_0.6_0.2_{split}.npz", **masks)
    graph = read(tmp_path)
    assert (list_edge_ids(graph), list_labels(graph), list_vectors(graph)) == ([(1, 0)], [3, 4], [[1, 0], [1, 1]])
    assert [list_roles(graph, 0), list_roles(graph, 1)] == [["test", "train"], ["train", "test"]]


def test_read_both_npz_layouts(tmp_path):
    links = {"adj_data": [1], "adj_indices": [0], "adj_indptr": [0, 0, 1], "adj_shape": [2, 2]}
    np.savez(tmp_path / "a.npz", **links, attr_matrix=[[1.0], [2.0]], labels=[1, 0], class_names=["p", "q"], notes={})
    graph = read(tmp_path / "a.npz")
    assert (list_edge_ids(graph), list_labels(graph), list_vectors(graph)) == ([(1, 0)], ["q", "p"], [[1], [2]])

    np.savez(tmp_path / "b.npz", node_features=[[1.0], [2.0]], node_labels=[1, 0], edges=[[1, 0]], train_masks=[[0, 1]])
    graph = read(tmp_path / "b.npz")
    assert (list_edge_ids(graph), list_roles(graph)) == ([(1, 0)], ["unused", "train"])

    np.savez(tmp_path / "c.npz", **links | {"adj_indices": [9]})
    with pytest.raises(DataError, match="cannot be read"):
        read(tmp_path / "c.npz")


def test_hgcn_rows_follow_first_occurrence(tmp_path):
    write_text(tmp_path / "d.edges.csv", "5,3\n3,4\n")
    np.save(tmp_path / "d.labels.npy", [0, 1, 1])
    sparse.save_npz(tmp_path / "d.feats.npz", sparse.csr_matrix([[5.0], [3.0], [4.0]]))
    graph = read(tmp_path / "d.edges.csv")
    assert (graph.ids.to_pylist(), list_vectors(graph), list_labels(graph)) == ([5, 3, 4], [[5], [3], [4]], [0, 1, 1])


def test_read_hgcn_airport(tmp_path):
    network = nx.Graph([(70, 30)])
    nx.set_node_attributes(network, {70: np.array([1, 2, 3, 4, 0.9]), 30: np.array([5, 6, 7, 8, 1.2])}, "feat")
    (tmp_path / "airport.p").write_bytes(pickle.dumps(network))
    graph = read(tmp_path)
    assert (list_edge_ids(graph), list_labels(graph), list_vectors(graph)[1]) == ([(0, 1)], [0, 2], [5, 6, 7, 8])


def test_read_ogb(tmp_path):
    def write_gzip(name, text):
        write_text(tmp_path / f"{name}.csv.gz", "").write_bytes(gzip.compress(text.encode()))

    raw = {"edge": "0,2\n", "num-node-list": "3\n", "node-feat": "1,2\n3,4\n5,6\n", "node-label": "4\n7\nnan\n"}
    for name, text in (raw | {"node_year": "2001\n2002\n2003\n"}).items():
        write_gzip(f"raw/{name}", text)
    for row, role in enumerate(["valid", "train", "test"]):
        write_gzip(f"split/time/{role}", f"{row}\n")
    graph = read(tmp_path)
    assert (list_edge_ids(graph), list_labels(graph), list_roles(graph)) == (
        [(0, 2)],
        [4, 7, None],
        ["val", "train", "test"],
    )
    assert (list_vectors(graph)[2], graph.nodes["year"][0].as_py()) == ([5, 6], 2001)


def test_read_graphsage_ppi(tmp_path):
    nodes = [{"id": row, "val": False, "test": row == 2} for row in range(3)]
    write_text(tmp_path / "ppi-G.json", json.dumps({"nodes": nodes, "links": [{"source": 0, "target": 1}]}))
    write_text(tmp_path / "ppi-id_map.json", '{"0": 2, "1": 1, "2": 0}')
    write_text(tmp_path / "ppi-class_map.json", '{"0": [1, 1], "1": [0, 1], "2": [0, 0]}')
    np.save(tmp_path / "ppi-feats.npy", [[0.0], [1.0], [2.0]])
    graph = read(tmp_path)
    assert (list_labels(graph), list_vectors(graph)) == ([[0, 1], [1], []], [[2], [1], [0]])
    assert (list_roles(graph), graph.parts.tolist()) == (["train", "train", "test"], [1, 1, 0])


def test_read_dgl_ppi(tmp_path):
    for part, role in enumerate(["train", "valid", "test"]):
        write_text(tmp_path / f"{role}_graph.json", '{"links": [{"source": 0, "target": 1}]}')
        for name, values in {"feats": [[0.0], [1.0]], "labels": [[1, 1], [0, 1]], "graph_id": [part, part]}.items():
            np.save(tmp_path / f"{role}_{name}.npy", values)
    graph = read(tmp_path)
    assert (list_edge_ids(graph), graph.parts.tolist()) == ([(0, 1), (2, 3), (4, 5)], [0, 0, 1, 1, 2, 2])
    assert list_roles(graph)[::2] == ["train", "val", "test"]


def test_read_dgl_csv_directory(tmp_path):
    write_text(tmp_path / "meta.yaml", "node_data: [{file_name: nodes.csv}]\nedge_data: [{file_name: edges.csv}]")
    write_text(tmp_path / "nodes.csv", 'node_id,label,train_mask,feat\n0,1,True,"0.5, 1"\n1,0,False,"2, 3"\n')
    write_text(tmp_path / "edges.csv", "src_id,dst_id\n1,0\n")
    graph = read(tmp_path)
    assert (list_edge_ids(graph), list_vectors(graph), list_roles(graph)) == (
        [(1, 0)],
        [[0.5, 1], [2, 3]],
        ["train", "unused"],
    )

    write_text(tmp_path / "nodes.csv", "graph_id,node_id,label\n0,0,a\n0,1,b\n1,0,a\n1,1,b\n")
    write_text(tmp_path / "edges.csv", "graph_id,src_id,dst_id\n1,1,0\n")
    graph = read(tmp_path, split={"train": 0.5, "val": 0, "test": 0.5})
    assert (list_edge_ids(graph), graph.parts.tolist()) == ([("1/1", "1/0")], [0, 0, 1, 1])


@pytest.mark.parametrize(
    ("sample", "nodes", "edges"),
    [
        ("gexf", 77, 254),
        ("gml", 105, 441),
        ("graphml", 47, 1390),
        ("heterophilous", 183, 279),
        ("triples", 1390, 1827),
    ],
)
def test_real_samples_load(data_directory, sample, nodes, edges):
    graph = read(data_directory / "native" / sample)
    assert (graph.num_nodes, graph.num_edges) == (nodes, edges)


@pytest.mark.parametrize(
    ("sample", "copy"),
    [
        ("planetoid/ind.cora", "cora"),
        ("planetoid/ind.citeseer", "citeseer"),
        ("hgcn", "disease-lp"),
        ("geom-gcn", "texas"),
    ],
)
def test_real_layouts_equal_their_parquet_copies(data_directory, sample, copy):
    graph, expected = read(data_directory / "native" / sample), read(dataset=copy)
    assert (list_edge_ids(graph), list_labels(graph), list_roles(graph)) == (
        list_edge_ids(expected),
        list_labels(expected),
        list_roles(expected),
    )
    assert np.allclose(*(candidate.nodes["features"].combine_chunks().flatten() for candidate in (graph, expected)))


@pytest.mark.parametrize(("sample", "direction"), [("linqs/cora.tgz", 1), ("gnn-benchmark/cora.npz", -1)])
def test_directed_cora_has_the_same_citations_and_classes(data_directory, sample, direction):
    graph, expected = read(data_directory / "native" / sample), read(dataset="cora-directed")
    papers = pq.read_table(data_directory / "cora-directed" / "nodes.parquet")["paper_id"].to_pylist()
    citations = {(papers[citing], papers[cited]) for citing, cited in list_edge_ids(expected)}
    assert {(str(a), str(b))[::direction] for a, b in list_edge_ids(graph)} == citations
    assert (graph.num_nodes, graph.num_edges) == (expected.num_nodes, expected.num_edges)
    assert sorted(list_labels(graph)) == sorted(list_labels(expected))


def test_real_ogb_sample_with_graph_labels(data_directory):
    graph = read(data_directory / "native" / "ogb" / "ogbg_molbace")
    assert (graph.num_nodes, np.bincount(graph.labels.splits[0]).tolist()) == (51577, [0, 1210, 151, 152])
