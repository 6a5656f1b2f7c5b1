"""Files and objects created by other libraries."""

import io
import json
import tarfile

import datasets
import networkx as nx
import numpy as np
import pandas as pd
import pytest

from nodelore.pipeline import list_columns
from nodelore.pipeline.errors import DataError
from nodelore.pipeline.read import read
from tests.pipeline.helpers import list_descriptions, list_edge_ids, list_labels, list_vectors, write_text


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("n.parquet", pd.DataFrame.to_parquet),
        ("n.json", pd.DataFrame.to_json),
        ("n.json", lambda frame, path: frame.to_json(path, orient="split")),
    ],
)
def test_data_frame_index_ids_are_preserved(tmp_path, name, save):
    save(pd.DataFrame({"text": list("pqr")}, pd.RangeIndex(5, 11, 2, name="id")), tmp_path / name)
    graph = read(nodes=tmp_path / name)
    assert (graph.ids.to_pylist(), list_descriptions(graph)) == ([5, 7, 9], list("pqr"))


def test_pandas_bins_and_periods_are_text():
    months = pd.period_range("2020-01", periods=3, freq="M")
    graph = read(nodes=pd.DataFrame({"month": months, "band": pd.cut([1, 3, 9], [0, 2, 4])}), label="band")
    assert (list_labels(graph), list_descriptions(graph)[0]) == (["(0, 2]", "(2, 4]", None], "month: 2020-01")


def test_auxiliary_files_among_shards_are_skipped(tmp_path):
    for name in ("part-0.csv", ".ipynb_checkpoints/part-0-checkpoint.csv", "_temporary/0/part-1.csv"):
        write_text(tmp_path / "_export" / name, "source,target\n1,2\n")
    assert list_edge_ids(read(edges=tmp_path / "_export")) == [(1, 2)]


def test_hugging_face_class_lists_are_decoded(tmp_path, monkeypatch):
    features = datasets.Features(label=datasets.List(datasets.ClassLabel(names=["a", "b", "c"])))
    datasets.Dataset.from_dict({"label": [[0, 1], [1, 0], None, [1, 1]]}, features).save_to_disk(tmp_path / "saved")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert list_labels(read(nodes="~/saved")) == [["a", "b"], ["a", "b"], [], ["b"]]


def test_read_networkx_edge_list_with_numpy_scalars(tmp_path):
    nx.write_edgelist(nx.Graph([(1, 2, {"weight": np.float64(2.5)})]), tmp_path / "e.txt")
    assert read(tmp_path / "e.txt").weights.tolist() == [2.5]


def test_networkx_adjacency_json_is_rejected(tmp_path):
    with pytest.raises(DataError, match="node_link_data"):
        read(write_text(tmp_path / "g.json", json.dumps(nx.adjacency_data(nx.path_graph(3)))))


@pytest.mark.parametrize("cells", [("a|b", "b", ""), ("a;b", "b", ""), ("[a, b]", "[&quot;b&quot;]", "[]")])
def test_gexf_list_attributes_are_parsed(tmp_path, cells):
    nodes = "".join(
        f'<node id="{row}"><attvalues><attvalue for="0" value="{cell}"/></attvalues></node>'
        for row, cell in enumerate(cells)
    )
    declared = '<attributes class="node"><attribute id="0" title="tags" type="liststring"/></attributes>'
    path = write_text(tmp_path / "g.gexf", f"<gexf><graph>{declared}<nodes>{nodes}</nodes></graph></gexf>")
    assert list_labels(read(path, label="tags")) == [["a", "b"], ["b"], []]


def test_declared_double_uses_decimal_point(tmp_path):
    edges = "".join(f'<edge source="a" target="a"><data key="w">{cell}</data></edge>' for cell in ("1.250", "3"))
    key = '<key id="w" for="edge" attr.name="weight" attr.type="double"/>'
    path = write_text(tmp_path / "g.graphml", f'<graphml>{key}<graph><node id="a"/>{edges}</graph></graphml>')
    assert read(path).weights.tolist() == [1.25, 3]


def test_dgl_directory_uses_declared_separator(tmp_path):
    write_text(
        tmp_path / "meta.yaml", "separator: ' '\nnode_data: [{file_name: n.csv}]\nedge_data: [{file_name: e.csv}]"
    )
    write_text(tmp_path / "n.csv", "node_id feat\n0 1,2\n1 3,4\n")
    write_text(tmp_path / "e.csv", "src_id dst_id\n1 0\n")
    graph = read(tmp_path)
    assert (list_edge_ids(graph), list_vectors(graph)) == ([(1, 0)], [[1, 2], [3, 4]])


def test_tar_member_outside_the_directory_is_rejected(tmp_path):
    def write_archive(name):
        member, content = tarfile.TarInfo(name), b"source,target\n1,2\n"
        member.size = len(content)
        with tarfile.open(tmp_path / "g.tgz", "w:gz") as archive:
            archive.addfile(member, io.BytesIO(content))
        return tmp_path / "g.tgz"

    assert list_edge_ids(read(write_archive("./graph/edges.csv"))) == [(1, 2)]
    with pytest.raises(DataError, match=r"cannot be read as an archive: .*edges\.csv"):
        read(write_archive("../edges.csv"))


def test_vector_item_types_are_unified_across_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(list_columns, "_BATCH_SIZE", 1)
    path = write_text(tmp_path / "n.tsv", "id\tfeatures\na\t\nb\t[1, 2]\nc\t[0.5, 1]\n")
    assert list_vectors(read(nodes=path)) == [None, [1, 2], [0.5, 1]]
