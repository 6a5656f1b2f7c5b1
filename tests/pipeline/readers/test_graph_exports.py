import json

import networkx as nx
import pytest

from nodelore.pipeline.errors import DataError
from nodelore.pipeline.graph_config import GraphConfig
from nodelore.pipeline.read import read
from nodelore.pipeline.readers.registry import read_graph_tables
from tests.pipeline.helpers import list_descriptions, list_edge_ids, write_text

TITLES = {"a": "oak", "b": "elm", "c": "ash"}
PAIRS = [("a", "b"), ("c", "a")]
NODES = [{"id": key, "title": title} for key, title in TITLES.items()]
LINKS = [{"source": source, "target": target} for source, target in PAIRS]
APOC_NODES = [{"type": "node", "id": key, "labels": [], "properties": {"title": t}} for key, t in TITLES.items()]
APOC_EDGES = [{"type": "relationship", "id": "a", "label": "R", "start": {"id": s}, "end": {"id": t}} for s, t in PAIRS]
CYTOSCAPE_NODES = [{"data": node, "position": {"x": 1, "y": 2}} for node in NODES]
CYTOSCAPE_EDGES = [{"data": link} for link in LINKS]
DOCUMENTS = {
    "node_link.jsonl": {"nodes": NODES, "links": LINKS},
    "apoc.json": {"nodes": APOC_NODES, "rels": APOC_EDGES},
    "apoc_array.json": APOC_NODES + APOC_EDGES,
    "apoc_by_id.json": {"nodes": {node["id"]: node for node in APOC_NODES}, "rels": dict(enumerate(APOC_EDGES))},
    "cytoscape.cyjs": {"data": {"name": "g"}, "elements": {"nodes": CYTOSCAPE_NODES, "edges": CYTOSCAPE_EDGES}},
    "cytoscape_flat.json": {"elements": CYTOSCAPE_EDGES + CYTOSCAPE_NODES},
    "d3_indices.json": {"nodes": NODES, "links": [{"source": 0, "target": 1}, {"source": 2, "target": 0}]},
    "d3_simulated.json": {"nodes": NODES, "links": [{"source": {"id": s}, "target": {"id": t}} for s, t in PAIRS]},
    "vis.json": {"nodes": NODES, "edges": [{"from": source, "to": target} for source, target in PAIRS]},
    "graphology.json": {"nodes": [{"key": k, "attributes": {"title": t}} for k, t in TITLES.items()], "edges": LINKS},
    "jgf.json": {"graph": {"nodes": {k: {"metadata": {"title": t}} for k, t in TITLES.items()}, "edges": LINKS}},
}
FILES = {name: json.dumps(document) for name, document in DOCUMENTS.items()} | {
    "apoc_lines.json": "\n".join(map(json.dumps, APOC_NODES + APOC_EDGES)),
    "apoc.csv": "_id,_labels,title,_start,_end,_type,title\n"
    "a,,oak,,,,\nb,,elm,,,,\nc,,ash,,,,\n,,,a,b,R,x\n,,,c,a,R,\n",
}


@pytest.mark.parametrize("name", FILES)
def test_export_gives_nodes_and_edges(tmp_path, name):
    path = write_text(tmp_path / name, FILES[name])
    for graph in (read(path), read(edges=path), read(nodes=path, edges=path)):
        assert list_edge_ids(graph) == PAIRS
        assert list_descriptions(graph) == [f"title: {title}" for title in TITLES.values()]


def test_unused_table_of_a_graph_file_is_reported(tmp_path, caplog):
    assert read(nodes=write_text(tmp_path / "g.json", FILES["apoc.json"])).num_edges == 0
    assert "its 2 edges are ignored" in caplog.text
    assert read(nodes=tmp_path / "*.json").num_edges == 0
    assert "is read only as nodes" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps({"nodes": NODES, "arcs": LINKS}), 'unread key "arcs"'),
        (json.dumps({"nodes": NODES, "links": LINKS, "edges": LINKS[:1]}), 'both "links" and "edges"'),
        (FILES["vis.json"] + "\n" + FILES["vis.json"], "several graphs"),
    ],
)
def test_json_with_unread_edges_is_rejected(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        read(write_text(tmp_path / "g.json", text))


def test_table_with_the_values_node_and_edge_is_a_table(tmp_path):
    records = [{"id": 1, "type": "node"}, {"id": 2, "type": "edge"}]
    assert read(nodes=write_text(tmp_path / "n.json", json.dumps(records))).num_nodes == 2


def test_json_direction(tmp_path):
    path = write_text(tmp_path / "g.json", json.dumps(nx.node_link_data(nx.path_graph(3))))
    assert not read_graph_tables(path, GraphConfig()).directed
    write_text(path, json.dumps({"nodes": NODES, "edges": [LINKS[0] | {"undirected": True}, LINKS[1]]}))
    assert list_edge_ids(read(path)) == [*PAIRS, ("b", "a")]


@pytest.mark.parametrize(
    ("node_header", "edge_header", "settings"),
    [
        ("key:ID(Tree),tags:string[],age:int,:LABEL", ":START_ID(Tree),weight:float,:END_ID(Tree),:TYPE", {}),
        ("key:ID(Tree),tags:string[],age:int,:LABEL", ":START_ID,weight:int,:END_ID,:TYPE", {"id": "key:ID(Tree)"}),
        ("~id,tags:String[],age:Int(single),~label", "~from,weight:Double,~to,~label", {}),
    ],
)
def test_typed_headers(tmp_path, node_header, edge_header, settings):
    nodes = write_text(tmp_path / "n.csv", f"{node_header}\n1,old;tall,90,Oak\n2,,,Elm\n")
    graph = read(nodes=nodes, edges=write_text(tmp_path / "e.csv", f"{edge_header}\n2,5,1,NEAR\n"), **settings)
    assert (list_edge_ids(graph), graph.weights.tolist(), graph.edge_types.to_pylist()) == ([(2, 1)], [5], ["NEAR"])
    assert list_descriptions(graph)[0] == "age: 90; labels: Oak; tags: old, tall"


def test_value_of_another_type_reports_its_row(tmp_path):
    with pytest.raises(DataError, match=r'row 3: "old" does not have the type'):
        read(nodes=write_text(tmp_path / "n.csv", ":ID,age:int\n1,4\n2,old\n3,5\n"))


def test_id_spaces_keep_equal_ids_apart(tmp_path):
    edges = write_text(tmp_path / "e.csv", ":START_ID(User),:END_ID(Film)\n1,1\n")
    assert list_edge_ids(read(edges)) == [("User/1", "Film/1")]
    nodes = {kind: write_text(tmp_path / f"{kind}.csv", f":ID({kind}),title\n1,x\n") for kind in ("Film", "User")}
    assert list_edge_ids(read(nodes=nodes, edges=edges)) == [("User/1", "Film/1")]
    assert list_edge_ids(read(tmp_path)) == [("User/1", "Film/1")]


def test_directory_with_other_table_names(tmp_path, caplog):
    for name, text in {"vertices": "id\n1\n2\n3\n", "links": "from,to\n1,2\n", "more_edges": "from,to\n2,3\n"}.items():
        write_text(tmp_path / f"{name}.csv", text)
    graph = read(tmp_path)
    assert (graph.num_nodes, list_edge_ids(graph)) == (3, [(1, 2)])
    assert "ignored more_edges.csv" in caplog.text


def test_declared_string_stays_text(tmp_path):
    assert read(nodes=write_text(tmp_path / "n.csv", ":ID,code:string\n1,1.10\n")).nodes["code"].to_pylist() == ["1.10"]


def test_namespaced_columns_are_not_typed_headers(tmp_path):
    graph = read(nodes=write_text(tmp_path / "n.csv", "id,osm:id,dc:date\n1,x,y\n"))
    assert graph.nodes.column_names == ["osm:id", "dc:date"]


def test_gml_numbers_of_igraph(tmp_path):
    text = 'graph [ node [ id 1 name "a 2e-07 " size Inf ] edge [ source 1 target 1 weight 2e-07 ] ]'
    graph = read(write_text(tmp_path / "g.gml", text))
    assert (graph.weights.tolist(), graph.edges.column_names) == ([pytest.approx(2e-7)], ["weight"])
    assert graph.nodes.to_pylist() == [{"name": "a 2e-07 ", "size": float("inf")}]


@pytest.mark.pyg
def test_pyg_edge_label_of_a_link_split_is_not_an_edge_label(caplog):
    import torch
    from torch_geometric.data import Data

    pairs = torch.tensor([[0, 1], [1, 2]])
    graph = read(Data(num_nodes=3, edge_index=pairs, edge_label_index=pairs.flip(0), edge_label=torch.tensor([1, 0])))
    assert (graph.labels, graph.num_edges) == (None, 2)
    assert "edge_label_index" in caplog.text
