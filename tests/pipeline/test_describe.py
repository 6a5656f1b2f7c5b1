from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

import nodelore
from nodelore.pipeline import describe
from nodelore.pipeline.describe import describe_edges, uses_edge_fields
from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.read import read
from tests.pipeline.helpers import list_descriptions

STAR = [("a", "b"), ("b", "a"), ("c", "a"), ("a", "a"), ("c", "d")]


def test_default_template_includes_all_attributes_except_ids_and_vectors():
    nodes = {
        "id": [1, 2],
        "abstract": ["word " * 99 + "end", None],
        "Year_Published": [1999.0, float("nan")],
        "tags": [["x", None, "y"], []],
        "on": [date(2020, 1, 2), None],
        "place": [{"city": "Oslo", "zip": None}, None],
        "title": ["Nets", " "],
        "paper_id": [77, 78],
        "embedding": [[0.5], [0.25]],
        "picture": [b"\xff", b"\xfe"],
    }
    first, second = list_descriptions(read(nodes=nodes))
    assert first.startswith(
        "title: Nets; on: 2020-01-02; place city: Oslo; tags: x, y; year published: 1999; abstract: "
    )
    assert second == ""


@pytest.mark.parametrize(
    ("title", "year", "text"),
    [
        ("Nets", 1999, "Paper: Nets. From 1999, {sic}"),
        (None, 1999, "From 1999, {sic}"),
        ("Nets", None, "Paper: Nets. {sic}"),
    ],
)
def test_clause_with_missing_field_is_omitted(title, year, text):
    nodes = {"id": [1], "title": [title], "year": [year]}
    assert list_descriptions(read(nodes=nodes, text="Paper: {title}. From {year}, {{sic}}")) == [text]


@given(st.text("{}<>=+1%s\\b;", min_size=1))
def test_values_are_not_interpreted_as_templates(value):
    assert list_descriptions(read(nodes={"id": [1, 2], "x": [value, None]}, text="[{x}]")) == [f"[{value}]", ""]


@pytest.mark.parametrize(("template", "message"), [("{titel}", 'Did you mean "title"'), ("{title", "stray {")])
def test_invalid_template_is_rejected_on_read(template, message):
    with pytest.raises(ConfigError, match=message):
        read(nodes={"id": [1], "title": ["x"]}, text=template)


def test_degree_and_neighbour_fields():
    nodes = {"id": list("abcde"), "name": ["Ann", "Bo", "Cy", None, "Eve"]}
    graph = read(nodes=nodes, edges=STAR, text="{degree}/{in_degree}/{out_degree}, near {neighbours.name}")
    assert list_descriptions(graph) == [
        "2/2/1, near Cy, Bo",
        "1/1/1, near Ann",
        "2/0/2, near Ann",
        "1/1/0, near Cy",
        "0/0/0",
    ]
    assert uses_edge_fields(graph.config) and not uses_edge_fields(read(nodes=nodes).config)
    assert list_descriptions(read(nodes=nodes, edges=STAR, text="{neighbors}", max_neighbours=1))[0] == "c"


def test_graph_without_attributes_is_described_by_structure():
    graph = read(edges=STAR)
    assert list_descriptions(graph)[0] == "degree: 2; neighbours: c, b; their degrees: 2, 1"
    assert list_descriptions(read(edges=STAR[::-1])) == list_descriptions(graph)
    assert list_descriptions(graph.filter_edges(graph.sources != 2))[0] == "degree: 1; neighbours: b; their degrees: 1"


def test_edge_descriptions_are_dictionary_encoded():
    nodes, edges = {"id": [1, 2], "name": ["A", "B"]}, {"source": [1, 1, 2], "target": [2, 2, 1], "type": list("xxy")}
    assert describe_edges(read(nodes=nodes, edges=edges)) is None
    descriptions = describe_edges(read(nodes=nodes, edges=edges, edge_text="{source.name} {type} {target.name}"))
    assert (descriptions.to_pylist(), len(descriptions.dictionary)) == (["A x B", "A x B", "B y A"], 2)


def test_edge_descriptions_ignore_held_out_edges():
    graph = read(nodes={"id": list("abcde"), "name": list("ABCDE")}, edges=STAR, edge_text="{source.degree}")
    visible_graph = graph.filter_edges(graph.sources < 0)
    assert uses_edge_fields(graph.config)
    assert describe_edges(graph, visible_graph).to_pylist() == ["0"] * graph.num_edges


def test_numeric_columns_are_features_without_text_columns(tmp_path):
    graph = read(nodes={"id": [1, 2], "order_id": ["x", "y"], "price": [1.5, 2.5], "age": [30, 40]})
    assert list_descriptions(graph) == ["", ""]
    features = nodelore.featurize(graph, cache=tmp_path)
    assert [(block.matrix > 0).tolist() for block in features.wide + features.deep] == [[[0, 0], [1, 1]]] * 2
    with pytest.raises(ConfigError, match='"shop" has no text'):
        nodelore.featurize({"books": read(nodes={"id": [1], "title": ["Emma"]}), "shop": graph}, cache=tmp_path)


def test_many_numeric_columns_are_features_instead_of_text(tmp_path):
    graph = read(nodes={"id": [1, 2], "shortName": ["a", "b"]} | {f"f{n}": [n, 0.5] for n in range(40)})
    assert list_descriptions(graph) == ["short name: a", "short name: b"]
    features = nodelore.featurize(graph, deep="none", cache=tmp_path)
    assert features.wide[-1].matrix.shape == (2, 40)


def test_descriptions_are_independent_of_batch_size(monkeypatch):
    graph = read(
        nodes={"name": ["a", None, "c", "d", "e"], "tags": [["x"], ["y", "z"], None, [], ["x"]]},
        edges=[(0, 1), (1, 2), (4, 0), (0, 1), (3, 4)],
        text="{id}: {name}, {tags}; {degree} beside {neighbours.name}",
        edge_text="{source.name} to {target.degree}",
    )
    nodes, edges = describe.describe_nodes(graph), describe.describe_edges(graph)
    monkeypatch.setattr(describe, "_BATCH_SIZE", 2)
    assert describe.describe_nodes(graph) == nodes
    assert describe.describe_edges(graph) == edges
    assert len(edges.dictionary) == 4


def test_field_resolution_is_linear_in_column_count(monkeypatch):
    graph = read(nodes={"id": [1]} | {f"Column_{i}": ["x"] for i in range(200)})
    names, normalize_name = [], describe.normalize_name
    monkeypatch.setattr(describe, "normalize_name", lambda name: names.append(name) or normalize_name(name))
    monkeypatch.setattr(describe, "find_column", None)
    describe.check_templates(graph)
    assert len(names) <= 2 * 200
