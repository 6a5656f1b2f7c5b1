import csv
import gzip
import json
from pathlib import Path

import networkx as nx
import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import feather

from nodelore.pipeline.errors import ConfigError, DataError
from nodelore.pipeline.graph_config import GraphConfig
from nodelore.pipeline.read import read, read_for_prediction, read_graph, read_pairs
from nodelore.pipeline.writing import write_table
from tests.pipeline.helpers import (
    list_descriptions,
    list_edge_ids,
    list_labels,
    read_table,
    summarize_graph,
    write_text,
)

word_strategy = st.text("abé語 ,;|\"'\n\t<&#", max_size=8).map(lambda text: f"w{text}w")


@st.composite
def draw_graph_tables(draw):
    ids = draw(st.lists(word_strategy, min_size=1, max_size=6, unique=True))
    nodes = [
        {
            "id": id,
            "title": draw(word_strategy | st.none()),
            "year": draw(st.integers(-9, 9999)),
            "topic": draw(st.sampled_from("xy")),
        }
        for id in ids
    ]
    edge = st.fixed_dictionaries({"source": st.sampled_from(ids), "target": st.sampled_from(ids)})
    return nodes, draw(st.lists(edge, min_size=1, max_size=8))


def write_rows(rows, path):
    if path.suffix in (".csv", ".tsv", ".gz"):
        with (gzip.open if path.suffix == ".gz" else open)(path, "wt", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, rows[0], delimiter={".csv": ",", ".tsv": "\t", ".gz": ";"}[path.suffix])
            writer.writeheader()
            writer.writerows(rows)
    elif path.suffix == ".xlsx":
        workbook = openpyxl.Workbook()
        for row in [list(rows[0]), *([row[key] for key in rows[0]] for row in rows)]:
            workbook.active.append(row)
        workbook.save(path)
    elif path.suffix in (".json", ".jsonl"):
        write_text(path, json.dumps(rows) if path.suffix == ".json" else "\n".join(map(json.dumps, rows)))
    else:
        (write_table if path.suffix == ".parquet" else feather.write_feather)(pa.Table.from_pylist(rows), path)
    return path


@pytest.mark.parametrize("extension", ["csv", "tsv", "csv.gz", "json", "jsonl", "parquet", "arrow", "xlsx"])
@given(graph=draw_graph_tables())
def test_tables_round_trip(tmp_path, extension, graph):
    nodes, edges = (write_rows(rows, tmp_path / f"{name}.{extension}") for name, rows in zip("ne", graph, strict=True))
    expected = read(nodes=graph[0], edges=graph[1], label="topic")
    assert expected.ids.to_pylist() == [node["id"] for node in graph[0]]
    assert summarize_graph(read(nodes=nodes, edges=edges, label="topic")) == summarize_graph(expected)


def write_node_link(graph, path):
    write_text(path, json.dumps(nx.node_link_data(graph)))


@pytest.mark.parametrize(
    ("extension", "writer", "id"),
    [
        ("graphml", nx.write_graphml, None),
        ("gexf", nx.write_gexf, None),
        ("gml", nx.write_gml, "label"),
        ("json", write_node_link, None),
    ],
)
@settings(max_examples=15)
@given(graph=draw_graph_tables())
def test_graph_files_round_trip(tmp_path, extension, writer, id, graph):
    network = nx.MultiDiGraph()
    for node in graph[0]:
        network.add_node(node["id"], **{key: value for key, value in node.items() if key != "id" and value is not None})
    network.add_edges_from((edge["source"], edge["target"]) for edge in graph[1])
    writer(network, tmp_path / f"graph.{extension}")
    ids, edges, *rest = summarize_graph(read(nodes=graph[0], edges=graph[1], label="topic"))
    for result in (read(tmp_path / f"graph.{extension}", label="topic", id=id), read(network, label="topic")):
        assert (
            result.ids.to_pylist(),
            sorted(list_edge_ids(result)),
            list_labels(result),
            list_descriptions(result),
        ) == (
            ids,
            sorted(edges),
            *rest,
        )


@pytest.fixture
def trained(tmp_path):
    write_text(tmp_path / "papers.csv", "key,title,topic,split\na,Nets,x,train\nb,Proofs,y,test\n")
    write_text(tmp_path / "cites.csv", "u,v,weight\na,b,2\n")
    config = GraphConfig(nodes="papers.csv", edges="cites.csv", id="key", source="u", target="v", label="topic")
    return read_graph(config.resolve_paths(tmp_path))


def test_resolved_config_round_trips_through_json(trained):
    config = GraphConfig.model_validate_json(trained.config.model_dump_json())
    assert config == trained.config and Path(config.nodes).is_absolute()
    assert summarize_graph(read_graph(config)) == summarize_graph(trained)


def test_prediction_data_uses_trained_template(trained):
    nodes = {"id": ["c"], "TITLE": ["Test"], "topic": ["z"], "extra": ["unseen"]}
    assert list_descriptions(read_for_prediction(trained.config, nodes=nodes)) == ["title: Test"]
    assert list_descriptions(read_for_prediction(trained.config, read(nodes=nodes | {"TITLE": ["New"]}))) == [
        "title: New"
    ]
    assert list_descriptions(read_for_prediction(trained.config)) == list_descriptions(trained)


def test_prediction_data_requires_trained_columns(trained):
    with pytest.raises(ConfigError, match='"title"'):
        read_for_prediction(trained.config, nodes={"id": ["c"]})
    with pytest.raises(DataError, match='no column "weight"'):
        read_for_prediction(trained.config, nodes={"id": ["c"], "title": ["x"]}, edges=[("c", "c")])


def test_graph_partly_in_memory_cannot_be_read_again(trained):
    mixed = read(nodes=trained.config.nodes, edges=[("a", "b")], id="key")
    with pytest.raises(ConfigError, match="in memory"):
        read_for_prediction(mixed.config)


def test_read_pairs_accepts_lists_dicts_and_files(trained, tmp_path):
    for pairs in ([("b", "a")], {"u": ["b"], "v": ["a"]}, write_text(tmp_path / "pairs.csv", "src,dst\nb,a\n")):
        assert np.array_equal([*read_pairs(pairs, trained).values()], [[1], [0]])
    with pytest.raises(DataError, match='row 2: target "z"'):
        read_pairs([("a", "b"), ("a", "z")], trained)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "No graph is specified"),
        ({"nodes": "n.csv", "lable": "x"}, 'Did you mean "label"'),
        ({"edges": "e.csv", "nearest": 3}, "edges or nearest, not both"),
        ({"nodes": "n.csv", "encoding": "klingon"}, "unknown encoding"),
    ],
)
def test_invalid_settings_are_reported(arguments, message):
    with pytest.raises(ConfigError, match=message):
        read(**arguments)


def test_node_kinds_are_joined_into_one_graph(tmp_path):
    users = write_text(tmp_path / "users.csv", "user_id,name,label\n1,Ann,a\n2,Bo,b\n")
    nodes = {"users": {"path": users, "text": "User {name}"}, "products": {"product_id": [1], "name": ["Lamp"]}}
    graph = read(nodes=nodes, edges={"user_id": [2], "product_id": [1]})
    assert list_edge_ids(graph) == [("users/2", "products/1")]
    assert list_descriptions(graph) == ["User Ann", "User Bo", "name: Lamp; node kind: products"]
    assert list_labels(graph) == ["a", "b", None]
    assert list_descriptions(read_for_prediction(graph.config, nodes=nodes | {"users": users})) == list_descriptions(
        graph
    )

    follows = {"path": [(1, 2)], "source_kind": "users", "target_kind": "users"}
    typed = read(
        nodes=nodes, edges={"follows": follows, "buys": follows | {"path": [(2, 1)], "target_kind": "products"}}
    )
    assert list_edge_ids(typed) == [("users/1", "users/2"), ("users/2", "products/1")]
    assert typed.edge_types.to_pylist() == ["follows", "buys"]
    with pytest.raises(DataError, match="share ids"):
        read(nodes=nodes, edges=[(1, 1)])


def test_disjoint_ids_are_not_prefixed_with_kind():
    graph = read(nodes={"users": {"id": ["u1"]}, "products": {"id": [5]}}, edges=[("u1", 5)])
    assert list_edge_ids(graph) == [("u1", "5")]


def test_csv_output_escapes_formulas_and_parquet_is_exact(tmp_path):
    table = pa.table({"id": ["=1+1", "-5", "@a", "b"], "scores": [[1], [], None, [2, 3]]})
    write_table(table, tmp_path / "new" / "out.csv")
    assert read_table(tmp_path / "new" / "out.csv").to_pydict() == {
        "id": ["'=1+1", "-5", "'@a", "b"],
        "scores": ["[1]", "[]", "", "[2, 3]"],
    }
    write_table(table, tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").to_pydict() == table.to_pydict()
    with pytest.raises(ConfigError, match=r"\.parquet or \.csv"):
        write_table(table, tmp_path / "out.xlsx")


def test_kind_without_table_takes_ids_from_edges():
    ratings = {"path": pa.table({"source": [2, 1], "target": [1, 1]}), "source_kind": "users", "target_kind": "films"}
    films = pa.table({"id": [1], "title": ["Up"]})
    graph = read(nodes={"films": films}, edges={"rates": ratings})
    assert list_edge_ids(graph) == [("users/2", "films/1"), ("users/1", "films/1")]
    with pytest.raises(DataError, match='Did you mean "films"'):
        read(nodes={"films": films}, edges={"rates": ratings | {"target_kind": "film"}})


def test_prediction_edges_and_pairs_keep_their_kinds():
    ratings = pa.table({"user": [1, 2], "film": [2, 1]})
    table = {"path": ratings, "source": "user", "target": "film", "source_kind": "users", "target_kind": "films"}
    trained = read(edges={"rates": table})
    graph = read_for_prediction(trained.config, edges=ratings)
    assert list_edge_ids(graph) == list_edge_ids(trained) == [("users/1", "films/2"), ("users/2", "films/1")]
    for pairs in (ratings, list_edge_ids(graph)):
        assert [endpoints.tolist() for endpoints in read_pairs(pairs, graph).values()] == [
            graph.sources.tolist(),
            graph.targets.tolist(),
        ]
