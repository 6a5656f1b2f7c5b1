import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodelore.pipeline.errors import DataError
from nodelore.pipeline.ids import find_indices
from nodelore.pipeline.lookup import find_text_indices
from nodelore.pipeline.read import read
from tests.pipeline.helpers import list_descriptions, list_edge_ids, list_labels, write_text

NODES = {"id": ["a", "b", "c"], "label": ["x", "y", "x"]}


def test_text_ids_are_preserved(tmp_path):
    nodes = write_text(tmp_path / "nodes.csv", "id\n007\n7\na1\nNA\n1.10\n1.1\n")
    graph = read(nodes=nodes, edges=write_text(tmp_path / "edges.csv", "source,target\n007,7\nNA,1.10\n"))
    assert graph.ids.to_pylist() == ["007", "7", "a1", "NA", "1.10", "1.1"]
    assert list_edge_ids(graph) == [("007", "7"), ("NA", "1.10")]


@pytest.mark.parametrize("kind", [pa.int64(), pa.int16(), pa.uint64(), pa.float64()])
def test_integer_ids_match_text_ids(tmp_path, kind):
    pq.write_table(pa.table({"id": pa.array([10, 20], kind)}), tmp_path / "nodes.parquet")
    graph = read(nodes=tmp_path / "nodes.parquet", edges=write_text(tmp_path / "edges.csv", "source,target\n20,10\n"))
    assert list_edge_ids(graph) == [(20, 10)]


def test_duplicate_id_error_names_both_rows(tmp_path):
    with pytest.raises(DataError, match=r'nodes.csv row 5: id "a" is also on .*nodes.csv row 2'):
        read(nodes=write_text(tmp_path / "nodes.csv", "id,title\na,x\nb,y\n\na,z\n"))


def test_missing_id_is_rejected(tmp_path):
    with pytest.raises(DataError, match='row 3: "id" is empty'):
        read(nodes=write_text(tmp_path / "nodes.csv", "id,title\na,x\n ,y\n"))


def test_unknown_nodes_policies(tmp_path):
    edges = write_text(tmp_path / "edges.csv", "source,target,weight\na,b,1\nb,P-17,2\nc,a,3\n")
    with pytest.raises(DataError, match=r'edges.csv row 3: target "P-17" is not in .*unknown_nodes'):
        read(nodes=NODES, edges=edges)

    dropped = read(nodes=NODES, edges=edges, unknown_nodes="drop")
    assert (list_edge_ids(dropped), dropped.weights.tolist(), dropped.dropped_edge_count) == (
        [("a", "b"), ("c", "a")],
        [1, 3],
        1,
    )

    added = read(nodes=NODES, edges=edges, unknown_nodes="add")
    assert list_edge_ids(added)[1] == ("b", "P-17")
    assert list_labels(added) == ["x", "y", "x", None]


@pytest.mark.parametrize("edges", [None, [], [("a", "b")], {"source": [], "target": []}])
def test_isolated_nodes_are_kept(edges):
    graph = read(nodes=NODES, edges=edges)
    assert graph.num_nodes == len(list_descriptions(graph)) == 3


def test_edge_file_can_have_only_a_header(tmp_path):
    assert read(nodes={"id": [1, 2]}, edges=write_text(tmp_path / "edges.csv", "source,target,weight\n")).num_edges == 0


def test_duplicate_and_reversed_edges_are_kept_in_order():
    edges = [("a", "b"), ("a", "b"), ("b", "a")]
    assert list_edge_ids(read(nodes=NODES, edges=edges)) == edges


def test_only_self_loops_logs_a_warning(caplog):
    read(nodes=NODES, edges=[("a", "a"), ("b", "b")])
    assert "only self-loops" in caplog.text


def test_nodes_are_derived_from_edge_table(tmp_path):
    graph = read(edges=write_text(tmp_path / "edges.csv", "from,to\n10,2\n2,3\n"))
    assert (graph.ids.to_pylist(), list_edge_ids(graph)) == ([2, 3, 10], [(10, 2), (2, 3)])


def test_key_columns_can_be_named():
    graph = read(nodes={"key": ["a", "b"]}, edges={"u": ["b"], "v": ["a"]}, id="key", source="u", target="v")
    assert list_edge_ids(graph) == [("b", "a")]


@pytest.mark.parametrize("cells", [[["b", "c"], [], None], ["b; c;", "", None], ["['b', 'c']", "[]", None]])
def test_neighbour_column_defines_edges(cells):
    graph = read(nodes=NODES | {"cites": cells}, neighbours="cites")
    assert (list_edge_ids(graph), graph.nodes.column_names) == ([("a", "b"), ("a", "c")], [])


def test_weight_and_type_are_detected_named_or_disabled():
    edges = {"source": ["a", "b"], "target": ["b", "c"], "Weight": [2, 3], "type": ["z", "y"], "cost": [0.5, 1]}
    graph = read(nodes=NODES, edges=edges)
    assert (graph.weights.tolist(), graph.edge_types.to_pylist()) == ([2, 3], ["z", "y"])
    assert read(nodes=NODES, edges=edges, weight="cost").weights.tolist() == [0.5, 1]
    plain = read(nodes=NODES, edges=edges, weight=False, type=None)
    assert plain.weights is None and plain.edge_types is None
    with pytest.raises(DataError, match='no column "cost"'):
        read(nodes=NODES, edges=[("a", "b")], weight="cost")


@pytest.mark.parametrize("weight", ["-1", "heavy", "inf"])
def test_invalid_weight_is_rejected(tmp_path, weight):
    with pytest.raises(DataError, match=r"row 3: the weight .*weight: false"):
        read(edges=write_text(tmp_path / "edges.csv", f"source,target,weight\na,b,1\nb,c,{weight}\n"))


def test_parts_must_be_disconnected():
    nodes = NODES | {"tissue": ["liver", "liver", "brain"]}
    graph = read(nodes=nodes, edges=[("a", "b")], parts="tissue")
    assert (graph.parts.tolist(), graph.nodes.column_names) == ([1, 1, 0], [])
    with pytest.raises(DataError, match="row 2: this edge joins"):
        read(nodes=nodes, edges=[("a", "b"), ("b", "c")], parts="tissue")


def test_find_node_indices():
    graph = read(nodes={"id": [5, 7]})
    assert graph.find_node_indices(["7", "5"], "--ids").tolist() == [1, 0]
    with pytest.raises(DataError, match='--ids, entry 1: id "07"'):
        graph.find_node_indices(["07"], "--ids")


@given(st.lists(st.text("ab\0é", max_size=17), min_size=1, unique=True), st.lists(st.text("ab\0é", max_size=30)))
def test_hash_table_matches_linear_search(ids, others):
    values = [*others, *ids, *(text + "a" for text in ids)]
    indices = find_text_indices(pa.chunked_array([pa.array(["", *values])[1:]]), pa.array(ids))
    assert indices.tolist() == [ids.index(text) if text in ids else -1 for text in values]


def test_find_indices_among_many_ids():
    ids = pa.array(np.arange(60_000)).cast(pa.string())
    rows = np.random.default_rng(0).integers(70_000, size=100_000)
    assert np.array_equal(find_indices(pa.array(rows).cast(pa.string()), ids), np.where(rows < 60_000, rows, -1))


def test_edge_type_spelling_variants_log_a_warning(caplog):
    read(edges={"source": [1, 2], "target": [2, 3], "type": ["cites", "Cites"]})
    assert '"Cites" and "cites" count as two edge types' in caplog.text
