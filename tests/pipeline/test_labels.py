from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodelore.pipeline.errors import ConfigError, DataError
from nodelore.pipeline.read import read
from tests.pipeline.helpers import list_descriptions, list_edge_ids, list_labels, list_roles, write_text


def build_nodes(labels, **columns):
    return {"id": [f"n{row}" for row in range(len(labels))], "label": labels, **columns}


def test_unlabelled_nodes_are_unused_and_singleton_class_is_in_training():
    graph = read(nodes=build_nodes(["a"] * 10 + ["rare", None, " "]))
    assert graph.labels.classes.to_pylist() == ["a", "rare"]
    assert Counter(list_roles(graph)[:10]) == {"train": 6, "val": 2, "test": 2}
    assert list_roles(graph)[10:] == ["train", "unused", "unused"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [("1.0,,2.0,1.0", [1, None, 2, 1]), ("1,NA,2,1", [1, None, 2, 1]), ("NA,EU,,NA", ["NA", "EU", None, "NA"])],
)
def test_class_values_are_parsed_from_text_files(tmp_path, cells, expected):
    rows = "".join(f"n{row},{cell}\n" for row, cell in enumerate(cells.split(",")))
    assert list_labels(read(nodes=write_text(tmp_path / "nodes.csv", "id,label\n" + rows))) == expected


@given(st.permutations(range(30)))
def test_labels_and_roles_are_independent_of_row_order(order):
    table = pa.table(build_nodes([None, "a", "b"] * 10))

    def sort_by_id(graph):
        return sorted(zip(graph.ids.to_pylist(), graph.labels.codes, list_roles(graph), strict=True))

    assert sort_by_id(read(nodes=table.take(order))) == sort_by_id(read(nodes=table))


def test_fractions_seed_and_repeats():
    nodes = build_nodes(["a", "b"] * 50)
    graph = read(nodes=nodes, split={"train": 0.1, "val": 0.1, "test": 0.5, "repeats": 2})
    assert Counter(list_roles(graph, 1)[::2]) == {"train": 5, "val": 5, "test": 25, "unused": 15}
    assert list_roles(graph, 0) != list_roles(graph, 1)
    assert list_roles(read(nodes=nodes, split={"seed": 1})) != list_roles(read(nodes=nodes))
    with pytest.raises(ConfigError, match="more than 1"):
        read(nodes=nodes, split={"train": 0.9})


def test_split_columns_are_read_and_excluded_from_descriptions():
    nodes = build_nodes(
        ["a", "b", "a"], Split=["Train", "valid", None], fold=["test", "train", "dev"], title=list("xyz")
    )
    assert list_roles(read(nodes=nodes)) == ["train", "val", "unused"]
    assert list_roles(read(nodes=nodes, split=["split", "fold"]), 1) == ["test", "train", "val"]
    assert list_roles(read(nodes=nodes, split="test")) == ["test"] * 3
    assert list_descriptions(read(nodes=nodes, split={"train": 0.5}))[0] == "title: x"


def test_mask_columns_define_a_split():
    nodes = build_nodes(["a", "b", "a"], train_mask=[True, False, False], test_mask=[0, 1, 0])
    assert list_roles(read(nodes=nodes)) == ["train", "test", "unused"]
    with pytest.raises(DataError, match="row 1 is in two masks"):
        read(nodes=nodes | {"test_mask": [1, 0, 0]})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"label": "lable"}, 'no column "lable".*Did you mean "label"'),
        ({"split": "fold"}, 'row 2: "tarin" in the split column'),
        ({"split": "folds"}, 'no column "folds"'),
        ({"label": "cased"}, 'both "A" and "a"'),
    ],
)
def test_invalid_labels_and_splits_are_reported(settings, message):
    with pytest.raises(DataError, match=message):
        read(nodes=build_nodes(["a", "b"], fold=["train", "tarin"], cased=["a", "A"]), **settings)


def test_measurements_are_not_classes():
    nodes = build_nodes(np.linspace(0, 1, 300))
    assert read(nodes=nodes).labels.is_numeric
    with pytest.raises(DataError, match="300 different values"):
        read(nodes=nodes, label_type="class")


@pytest.mark.parametrize(
    ("cells", "settings", "expected"),
    [
        ([["b", "a"], [], None], {}, [["a", "b"], [], []]),
        (["['b', 'a']", "[]", ""], {}, [["a", "b"], [], []]),
        (["b | a", "a", None], {"list_separator": "|"}, [["a", "b"], ["a"], []]),
        ([[1, 0, 1], [0, 0, 0], None], {}, [[0, 2], [], []]),
        ([[3, 5], [5], None], {}, [[3, 5], [5], []]),
    ],
)
def test_lists_are_multi_label(cells, settings, expected):
    graph = read(nodes=build_nodes(cells), label="label", **settings)
    assert (list_labels(graph), graph.labels.is_labelled.tolist()) == (expected, [True, True, False])


def test_edge_label_is_not_an_input_and_pairs_share_a_role():
    rng = np.random.default_rng(0)
    endpoints = rng.integers(15, size=(2, 300))
    edges = {
        "source": endpoints[0],
        "target": endpoints[1],
        "type": rng.choice(["x", "y"], 300),
        "amount": np.arange(300),
    }
    graph = read(edges=edges, label="type")
    assert (graph.labels.table_name, graph.edge_types, graph.config.edge_text) == ("edges", None, "amount: {amount}")
    by_pair = {(frozenset(pair), role) for pair, role in zip(list_edge_ids(graph), list_roles(graph), strict=True)}
    assert len(by_pair) == len({pair for pair, _ in by_pair})
    assert {role for _, role in by_pair} == {"train", "val", "test"}

    reversed_graph = read(edges={name: column[::-1] for name, column in edges.items()}, label="type")
    assert list_roles(reversed_graph)[::-1] == list_roles(graph)


def test_unlabelled_edges_can_have_a_split():
    edges = {"source": [1, 2], "target": [2, 3], "split": ["train", "test"]}
    assert read(edges=edges).edge_splits.tolist() == [[1, 3]]
    with pytest.raises(DataError, match='no column "fold"'):
        read(edges=edges, split="fold")


def test_descriptions_are_independent_of_label_column():
    nodes = build_nodes(["a", "b"], topic=["x", "y"], title=["p", "q"])
    assert list_descriptions(read(nodes=nodes, text="{title}")) == list_descriptions(
        read(nodes=nodes, text="{title}", label="topic")
    )


@pytest.mark.parametrize("field", ["label", "LABEL", "split", "neighbours.label"])
def test_template_rejects_label_and_split_fields(field):
    with pytest.raises(ConfigError, match=f'column "{field.rpartition(".")[2].lower()}", which is'):
        read(nodes=build_nodes(["a", "b"], split=["train", "test"]), text=f"{{{field}}}")


@pytest.mark.parametrize("copy", [["CAT", "DOG"], [7, 9], ["small feline", "canine"], [[1, 0], [0, 1]]])
def test_label_copy_is_excluded_and_rejected_in_templates(copy, caplog):
    nodes = build_nodes(["cat", "dog"] * 20, duplicate=copy * 20, size=[1, 1, 2, 2] * 10)
    assert read(nodes=nodes).nodes.column_names == ["size"]
    assert 'copies the label "label": duplicate' in caplog.text
    with pytest.raises(ConfigError, match='"duplicate", which copies the label'):
        read(nodes=nodes, text="{duplicate}")
    assert "duplicate" in read(nodes=nodes, not_leaks=["duplicate"]).nodes.column_names


def test_copy_detection_ignores_test_labels():
    split, duplicate = ["train"] * 20 + ["test"] * 20, ["cat", "dog"] * 20
    assert (
        read(nodes=build_nodes(duplicate[:20] + duplicate[:19:-1], duplicate=duplicate, split=split)).nodes.column_names
        == []
    )


def test_unlabelled_setting_masks_a_value(tmp_path, caplog):
    path = write_text(tmp_path / "n.csv", "id,label\na,1\nb,2\nc,unknown\nd,1\n")
    assert list_labels(read(nodes=path, unlabelled=["unknown"])) == [1, 2, None, 1]
    assert not caplog.text
    assert list_labels(read(nodes=path))[2] == "unknown"
    assert 'unlabelled: ["unknown"]' in caplog.text


@pytest.mark.parametrize(
    ("cells", "settings", "expected"),
    [
        ("a,nan,NULL,<NA>,#N/A,\\N,b", {}, ["a", None, None, None, None, None, "b"]),
        ("null,alternative", {"classes": ["null"]}, ["null", "alternative"]),
        ("0,1,2,-1", {}, [0, 1, 2, None]),
        ("0.0,1.0,2.0,-1.0", {}, [0, 1, 2, None]),
        ("0,1,-1", {}, [0, 1, -1]),
        ("0,1,2,-1,-2", {}, [0, 1, 2, -1, -2]),
        ("0,1,2,-1", {"classes": [-1]}, [0, 1, 2, -1]),
        ("0.0,1.0,-1.0", {"unlabelled": -1}, [0, 1, None]),
    ],
)
def test_missing_value_tokens_are_not_classes(tmp_path, cells, settings, expected):
    rows = "".join(f"n{row},{cell}\n" for row, cell in enumerate(cells.split(",")))
    graph = read(nodes=write_text(tmp_path / "n.csv", f"id,label\n{rows}"), label="label", **settings)
    assert list_labels(graph) == expected
