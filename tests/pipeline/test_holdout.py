import numpy as np
import pytest

from nodelore.pipeline.describe import describe_classes
from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.graph import SplitRole
from nodelore.pipeline.read import read, read_for_prediction

EDGES = [(0, 1), (1, 2)]
TEXTS = {"id": [0, 1, 2, 3], "text": ["a", "b", "c", "d"]}
LABELLED = TEXTS | {"label": ["Neural_Networks", "Theory", "Theory", None]}


def list_classes(graph):
    values, texts = describe_classes(graph)
    return list(zip(values.to_pylist(), texts.to_pylist(), strict=True))


def count_class_rows(labels, role):
    return np.bincount(labels.codes[labels.select_rows(0, role)], minlength=len(labels.classes)).tolist()


def test_holdout_requires_only_classes():
    graph = read(nodes=TEXTS, edges=EDGES, holdout=True, classes=["big_cats", "dogs"])
    assert graph.labels is None
    assert list_classes(graph) == [("big_cats", "big cats"), ("dogs", "dogs")]
    with pytest.raises(ConfigError, match="two or more classes"):
        read(nodes=TEXTS, edges=EDGES, holdout=True)


@pytest.mark.parametrize(
    ("columns", "test_rows"),
    [({}, [0, 1, 2]), ({"split": ["train", "val", "test", "test"]}, [2])],
    ids=["none", "column"],
)
def test_holdout_labels_are_only_for_testing(columns, test_rows):
    labels = read(nodes=LABELLED | columns, edges=EDGES, holdout=True).labels
    assert labels.select_rows(0, SplitRole.TEST).tolist() == test_rows
    assert not np.isin(labels.splits, (SplitRole.TRAIN, SplitRole.VAL)).any()


def test_class_description_defaults_to_its_name():
    graph = read(nodes=LABELLED, edges=EDGES, classes={"Art": None, "Theory": "proofs"})
    assert list_classes(graph) == [("Neural_Networks", "Neural Networks"), ("Theory", "proofs"), ("Art", "Art")]
    numbered = read(nodes=TEXTS | {"label": [1, 0, 1, 0]}, edges=EDGES, classes={2: "two"})
    assert list_classes(numbered) == [(0, "0"), (1, "1"), (2, "two")]
    assert describe_classes(read(nodes=TEXTS, edges=EDGES)) is None


def test_classes_argument_makes_prediction_data_a_holdout():
    trained = read(nodes=LABELLED, edges=EDGES, classes={"Theory": "proofs"})
    assert describe_classes(read_for_prediction(trained.config, nodes=LABELLED, edges=EDGES)) is None
    for graph in (
        read_for_prediction(trained.config, nodes=LABELLED, edges=EDGES, classes={"x": "ex", "y": "why"}),
        read_for_prediction(trained.config, trained, classes={"x": "ex", "y": "why"}),
    ):
        assert (graph.config.holdout, graph.labels) == (True, None)
        assert list_classes(graph) == [("x", "ex"), ("y", "why")]


def test_holdout_keeps_classes_without_labels():
    graph = read(nodes=LABELLED, edges=EDGES, holdout=True)
    assert list_classes(read_for_prediction(graph.config, nodes=TEXTS, edges=EDGES)) == list_classes(graph)


@pytest.mark.parametrize(
    ("val", "val_counts"), [(None, [5, 2, 0]), (0, [0, 0, 0]), (8, [8, 2, 0]), (0.25, [10, 2, 0])], ids=str
)
def test_few_shot_counts_per_class(val, val_counts):
    nodes = {"id": list(range(50)), "label": ["a"] * 40 + ["b"] * 7 + ["c"] * 3}
    labels = read(nodes=nodes, edges=EDGES, split={"shots": 5, "val": val}).labels
    assert count_class_rows(labels, SplitRole.TRAIN) == [5, 5, 3]
    assert count_class_rows(labels, SplitRole.VAL) == val_counts
    assert count_class_rows(labels, SplitRole.TEST) == [35 - val_counts[0], 2 - val_counts[1], 0]


def test_few_shot_split_depends_on_ids_and_seed():
    nodes = {"id": list(range(60)), "label": ["a", "b"] * 30}
    forward = read(nodes=nodes, edges=EDGES, split={"shots": 2, "repeats": 2}).labels.splits
    reversed_nodes = {name: values[::-1] for name, values in nodes.items()}
    backward = read(nodes=reversed_nodes, edges=EDGES, split={"shots": 2, "repeats": 2}).labels.splits
    reseeded = read(nodes=nodes, edges=EDGES, split={"shots": 2, "seed": 1}).labels.splits
    assert np.array_equal(forward, backward[:, ::-1])
    assert len({split.tobytes() for split in (*forward, *reseeded)}) == 3


def test_recoded_label_is_excluded_with_one_shot():
    nodes = {"id": list(range(60)), "label": ["a", "b"] * 30, "code": [7, 8] * 30}
    assert read(nodes=nodes, split={"shots": 1}).nodes.num_columns == 0
