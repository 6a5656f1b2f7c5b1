import networkx as nx
import numpy as np
import pyarrow as pa
import pytest
import torch
from scipy.sparse import csr_array

from nodelore.pipeline.errors import ConfigError, DataError
from nodelore.pipeline.features import FeatureBlock, FeatureSet
from nodelore.pipeline.optional import import_dgl, import_optional
from nodelore.pipeline.read import read
from tests.pipeline.helpers import list_descriptions, list_edge_ids, list_labels, list_roles, list_vectors, write_text

LIBRARIES = [pytest.param("dgl", marks=pytest.mark.dgl), pytest.param("pyg", marks=pytest.mark.pyg)]


@pytest.fixture
def graph():
    nodes = {"id": list("abc"), "label": ["y", None, "x"], "split": ["train", "train", "test"], "v": np.eye(3)}
    return read(
        nodes=nodes, edges={"source": list("aba"), "target": list("bab"), "weight": [1, 2, 3], "type": list("qpq")}
    )


def export_graph(graph, library, *features):
    return getattr(graph, f"to_{library}")(*features)


@pytest.mark.parametrize("library", LIBRARIES)
def test_export_round_trips(graph, library):
    restored = read(export_graph(graph, library))
    assert (list_edge_ids(restored), list_labels(restored)) == ([(0, 1), (1, 0), (0, 1)], [1, None, 0])
    assert (list_roles(restored), list_vectors(restored)) == (["train", "unused", "test"], np.eye(3).tolist())
    assert (restored.weights.tolist(), restored.edge_types.to_pylist()) == ([1, 2, 3], ["1", "0", "1"])


@pytest.mark.parametrize("library", LIBRARIES)
def test_export_includes_features(graph, library):
    wide, deep = csr_array(np.eye(3, 5, dtype=np.float32)), np.ones((3, 2), np.float32)
    library_graph = export_graph(
        graph, library, FeatureSet(pa.array([]), (FeatureBlock(wide, ""),), (FeatureBlock(deep, ""),))
    )
    data = library_graph.ndata if library == "dgl" else library_graph
    assert np.array_equal(data["wide"], wide.toarray())
    assert np.array_equal(data["feat" if library == "dgl" else "x"], deep)


@pytest.mark.parametrize("library", LIBRARIES)
def test_graph_list_becomes_one_graph_with_parts(graph, library):
    joined = read([export_graph(graph, library), export_graph(graph, library)])
    assert (joined.parts.tolist(), list_edge_ids(joined)[3]) == ([0, 0, 0, 1, 1, 1], (3, 4))


@pytest.mark.dgl
def test_read_saved_dgl_graph(graph, tmp_path):
    import_dgl().save_graphs(str(tmp_path / "graph.bin"), [graph.to_dgl()])
    assert list_roles(read(tmp_path / "graph.bin")) == ["train", "unused", "test"]
    with pytest.raises(DataError, match="cannot be read as saved DGL graphs"):
        read(write_text(tmp_path / "other.bin", "something else " * 400))


@pytest.mark.dgl
def test_read_heterogeneous_dgl_graph():
    library_graph = import_dgl().heterograph(
        {("user", "buys", "item"): ([1], [0]), ("user", "follows", "user"): ([0], [1])}
    )
    library_graph.nodes["user"].data["label"] = torch.tensor([3, 4])
    graph = read(library_graph)
    assert (list_edge_ids(graph), list_labels(graph)) == ([("user/1", "item/0"), ("user/0", "user/1")], [None, 3, 4])


@pytest.mark.pyg
def test_read_pyg_text_splits_kinds_and_graph_labels():
    from torch_geometric.data import Data, HeteroData

    masks, edge_index = torch.tensor([[True, False], [False, True]]), torch.tensor([[0], [1]])
    graph = read(
        Data(edge_index=edge_index, num_nodes=2, y=torch.tensor([[0], [1]]), text=["p", "q"], train_mask=masks)
    )
    assert (list_descriptions(graph), list_labels(graph), list_roles(graph, 1)) == (
        ["p", "q"],
        [0, 1],
        ["unused", "train"],
    )

    heterogeneous = HeteroData(
        {"user": {"num_nodes": 1}, "item": {"x": torch.eye(2)}, ("user", "buys", "item"): {"edge_index": edge_index}}
    )
    assert list_edge_ids(read(heterogeneous)) == [("user/0", "item/1")]
    assert read(Data(x=torch.eye(2), edge_index=edge_index, y=torch.tensor([1]))).labels.table_name == "graphs"


def test_read_networkx_graph():
    graph = read(nx.karate_club_graph(), label="club")
    assert (graph.num_nodes, graph.num_edges, graph.weights.sum(), len(graph.labels.classes)) == (34, 78, 231, 2)
    assert list_edge_ids(read(nx.grid_2d_graph(1, 2))) == [("(0, 0)", "(0, 1)")]
    assert read(nx.empty_graph(3)).num_nodes == 3


def test_read_hugging_face_datasets(tmp_path, monkeypatch):
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    table = datasets.Dataset.from_dict({"text": list("pqr"), "label": [1, -1, 0]})
    table = table.cast_column("label", datasets.ClassLabel(names=["no", "yes"]))
    assert list_labels(read(nodes=table.select([2, 1]))) == ["no", None]

    datasets.DatasetDict(train=table.select([0, 1]), validation=table.select([2])).save_to_disk(tmp_path / "saved")
    graph = read(nodes=tmp_path / "saved", edges=datasets.Dataset.from_dict({"source": [0], "target": [2]}))
    assert (list_descriptions(graph), list_roles(graph), list_edge_ids(graph)) == (
        list("pqr"),
        ["train", "train", "val"],
        [(0, 2)],
    )

    write_text(tmp_path / "repository" / "train.jsonl", '{"id": 4, "text": "s"}')
    assert list_descriptions(read(nodes=f"hf:{tmp_path / 'repository'}")) == ["s"]
    with pytest.raises(DataError, match="hf:some/name could not be loaded"):
        read(nodes="hf:some/name")


def test_missing_library_error_has_install_command():
    with pytest.raises(ConfigError, match="pip install no-such"):
        import_optional("no_such_module", "no-such", "This")
