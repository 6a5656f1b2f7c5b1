"""Whether a graph is directed: declared by a setting or a source, or inferred from the order of a table."""

import networkx as nx
import numpy as np
import pyarrow as pa
import pytest

from nodelore.pipeline.read import read, read_for_prediction

MIXED_FILES = {
    "g.graphml": '<graphml><graph edgedefault="undirected"><node id="a"/><node id="b"/><node id="c"/>'
    '<edge source="a" target="x"/><edge source="a" target="b" directed="true"/><edge source="b" target="c"/>'
    "</graph></graphml>",
    "g.gexf": '<gexf><graph><nodes><node id="a"/><node id="b"/><node id="c"/></nodes><edges>'
    '<edge source="a" target="x"/><edge source="a" target="b" type="directed"/>'
    '<edge source="b" target="c" type="mutual"/></edges></graph></gexf>',
    "g.csv": "Source,Target,Type\na,b,Directed\nb,c,Undirected\n",
}


def build_sorted_tables(labels, ids=None, reverse=False):
    """Random undirected edges, each listed once with the lower index first."""
    ids = np.arange(len(labels)) if ids is None else np.array(ids)
    pairs = np.sort(np.random.default_rng(0).integers(len(labels), size=(2, 600)), axis=0)[:: -1 if reverse else 1]
    edges = pa.table({"source": ids[pairs[0]], "target": ids[pairs[1]]})
    return {"nodes": pa.table({"id": ids, "label": labels}), "edges": edges}


@pytest.mark.parametrize("graph_type", [nx.Graph, nx.DiGraph])
@pytest.mark.parametrize("suffix", ["graphml", "gexf", "gml", None])
def test_source_declares_direction(tmp_path, graph_type, suffix):
    source = nx.path_graph(4, graph_type)
    is_directed = source.is_directed()
    if suffix:
        getattr(nx, f"write_{suffix}")(source, source := tmp_path / f"g.{suffix}")
    graph = read(source)
    assert (graph.directed, graph.config.directed, graph.num_edges) == (is_directed, is_directed, 3)
    assert (graph.build_adjacency().nnz, graph.edges.column_names) == (3 if is_directed else 6, [])
    assert read(source, directed=not is_directed).build_adjacency().nnz == (6 if is_directed else 3)


@pytest.mark.parametrize("name", MIXED_FILES)
def test_edges_declare_direction(tmp_path, name):
    (path := tmp_path / name).write_text(MIXED_FILES[name])
    trained = read(path, unknown_nodes="drop")
    for graph in (trained, read_for_prediction(trained.config)):
        assert graph.config.directed == "mixed"
        assert graph.build_adjacency().toarray().tolist() == [[0, 1, 0], [0, 0, 1], [0, 1, 0]]


def test_run_saved_without_the_setting_reads_every_edge_as_directed():
    graph = read(nx.path_graph(4))
    released_config = graph.config.model_copy(update={"directed": None})
    for source in (graph, nx.path_graph(4)):
        assert read_for_prediction(released_config, source).directed
        assert not read_for_prediction(graph.config, source).directed


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("id_format", [None, "{}", "n{}", "n{:03}"])
def test_table_that_follows_the_label_order_is_undirected(id_format, reverse, caplog):
    ids = id_format and [id_format.format(index) for index in range(200)]
    tables = build_sorted_tables(np.repeat(list("abcd"), 50), ids, reverse)
    if id_format:
        tables["nodes"] = tables["nodes"].take(np.random.default_rng(0).permutation(200))
    assert read(**tables).config.directed is False
    assert "directed: true" in caplog.text
    assert read(**tables, directed=True).directed


def test_other_tables_are_directed():
    sorted_labels = np.repeat(["a", "b"], 100)
    random_edges = dict(zip(["source", "target"], np.random.default_rng(0).integers(200, size=(2, 600)), strict=True))
    bipartite_edges = {"source": np.arange(100), "target": np.arange(100, 200)}
    tree_edges = {"source": np.arange(199) // 2, "target": np.arange(1, 200)}
    assert read(**build_sorted_tables(np.random.default_rng(1).permutation(sorted_labels))).config.directed is True
    for edges in (random_edges, bipartite_edges, tree_edges):
        assert read(**build_sorted_tables(sorted_labels) | {"edges": pa.table(edges)}).config.directed is True


@pytest.mark.dgl
@pytest.mark.parametrize("lists_reverses", [False, True])
def test_export_has_an_undirected_edge_once_in_each_direction(lists_reverses):
    rows = [(0, 1, 2.0), (1, 2, 3.0), (2, 2, 4.0), (1, 0, 2.0), (2, 1, 3.0)]
    columns = zip(*rows[: None if lists_reverses else 3], strict=True)
    edges = pa.table(list(map(list, columns)), names=["source", "target", "weight"])
    exported = read(edges=edges, directed=False).to_dgl()
    assert (
        list(zip(*(values.tolist() for values in (*exported.edges(), exported.edata["weight"])), strict=True)) == rows
    )


@pytest.mark.pyg
def test_pyg_export_of_an_undirected_graph():
    data = read(nx.karate_club_graph()).to_pyg()
    assert (data.num_edges, data.is_undirected()) == (156, True)
