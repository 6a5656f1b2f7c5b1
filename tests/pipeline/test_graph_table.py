"""Reading collections of labelled graphs."""

import gzip

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from nodelore.pipeline.errors import ConfigError, DataError
from nodelore.pipeline.graph import SplitRole
from nodelore.pipeline.read import read, read_for_prediction
from nodelore.pipeline.substructures import hash_parts
from tests.graph_collections import build_collection


def list_labels(graph):
    return graph.labels.classes.take(graph.labels.codes).to_pylist()


def test_parts_index_the_graph_table():
    tables = build_collection(8)
    graph = read(**tables, label="active")
    assert graph.graph_ids.take(graph.parts).to_pylist() == tables["nodes"]["graph"].tolist()
    assert (list_labels(graph), graph.directed) == (tables["graph_table"]["active"].tolist(), False)


def test_mismatched_tables_are_reported_by_row():
    tables = build_collection(8)
    with pytest.raises(DataError, match=r'row \d+: graph "m\d" is not in'):
        read(**tables | {"graph_table": tables["graph_table"][1:]}, label="active")
    with pytest.raises(DataError, match='row 9: graph "extra" has no node'):
        read(**tables | {"graph_table": pd.DataFrame({"id": [*tables["graph_table"]["id"], "extra"], "label": 1})})
    with pytest.raises(ConfigError, match="needs graph_table"):
        read(nodes=tables["nodes"], edges=tables["edges"], labels_on="graphs")


def test_node_column_that_copies_the_graph_label_is_excluded():
    tables = build_collection()
    tables["nodes"]["outcome"] = tables["nodes"]["graph"].map(tables["graph_table"].set_index("id")["active"])
    assert read(**tables, label="active").nodes.column_names == ["element"]


def test_copies_of_a_graph_share_a_split_role():
    graphs = [nx.gnm_random_graph(12, 20, seed=index // 2) for index in range(80)]
    graphs[1::2] = [nx.relabel_nodes(graph, lambda node: 11 - node) for graph in graphs[1::2]]
    graph = read(graphs, graph_table=pd.DataFrame({"id": range(80), "label": np.arange(80) // 2 % 2}))
    assert len(set(hash_parts(graph))) == 40
    assert (graph.labels.splits[0, ::2] == graph.labels.splits[0, 1::2]).all()
    assert graph.nodes.column_names == ["degree"]


def test_networkx_graph_attributes_form_the_graph_table():
    graph = read([nx.Graph(nx.path_graph(size), label=size % 2, dose=0.5 * size) for size in range(1, 5)])
    assert (list_labels(graph), graph.graphs["dose"].to_pylist()) == ([1, 0, 1, 0], [0.5, 1, 1.5, 2])
    assert read_for_prediction(graph.config, nx.path_graph(3)).graph_ids.to_pylist() == [0]


def test_ogb_layout_with_missing_labels(tmp_path):
    files = {
        "raw/num-node-list": "2\n1\n3\n",
        "raw/num-edge-list": "1\n0\n1\n",
        "raw/edge": "0,1\n1,2\n",
        "raw/node-feat": "5,0\n6,0\n5,1\n5,0\n7,1\n5,0\n",
        "raw/graph-label": "1,\n0,1\n,0\n",
        **{f"split/scaffold/{role}": f"{row}\n" for row, role in enumerate(("test", "train", "valid"))},
    }
    for name, text in files.items():
        (path := tmp_path / f"{name}.csv.gz").parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(text.encode()))
    graph = read(tmp_path)
    assert (graph.sources.tolist(), graph.targets.tolist()) == ([0, 4], [1, 5])
    assert graph.nodes.column_names == ["features_0", "features_1"]
    assert graph.labels.is_observed.tolist() == [[True, False], [True, True], [False, True]]
    assert graph.labels.splits[0].tolist() == [SplitRole.TEST, SplitRole.TRAIN, SplitRole.VAL]


def test_smiles_are_split_by_scaffold():
    pytest.importorskip("rdkit")
    smiles = [f"C1{'C' * size}C1{tail}" for size in range(1, 21) for tail in ("", "O", "CN")]
    graph = read(graph_table=pd.DataFrame({"smiles": smiles, "label": np.arange(60) % 2}))
    roles = graph.labels.splits[0].reshape(20, 3)
    assert (roles == roles[:, :1]).all()
    assert set(roles[:, 0]) == {SplitRole.TRAIN, SplitRole.VAL, SplitRole.TEST}
    assert graph.nodes["element"][:7].to_pylist() == [*"CCCCCCO"]


def test_invalid_smiles_are_reported_by_row(tmp_path):
    pytest.importorskip("rdkit")
    (path := tmp_path / "molecules.csv").write_text("smiles,label\nCCO,1\nC1CC,0\n,1\n")
    with pytest.raises(DataError, match=r'molecules.csv row 3: "C1CC" is not a valid SMILES.*row 4'):
        read(path)


@pytest.mark.pyg
def test_pyg_list_keeps_negative_labels():
    import torch
    from torch_geometric.data import Data

    structure = {"x": torch.tensor([[5, 0], [7, 1]]), "edge_index": torch.tensor([[0, 1], [1, 0]])}
    graph = read([Data(**structure, y=torch.tensor([[value]])) for value in (-1.5, 0.25, 2.0, -3.0)])
    assert (graph.labels.values.tolist(), graph.nodes.num_columns) == ([-1.5, 0.25, 2, -3], 2)
    assert len(read_for_prediction(graph.config, [Data(**structure)] * 2).graph_ids) == 2
    assert len(read_for_prediction(graph.config, Data(**structure)).graph_ids) == 1


@pytest.mark.dgl
def test_dgl_pairs_and_saved_graphs(tmp_path):
    import torch

    from nodelore.pipeline.optional import import_dgl

    dgl, labels = import_dgl(), torch.tensor([1, 0, 1])
    graphs = [dgl.graph(([0], [size])) for size in (1, 2, 3)]
    dgl.save_graphs(str(tmp_path / "graphs.bin"), graphs, {"glabel": labels})
    for source in (list(zip(graphs, labels, strict=True)), tmp_path / "graphs.bin"):
        assert (list_labels(graph := read(source)), np.bincount(graph.parts).tolist()) == ([1, 0, 1], [2, 3, 4])
