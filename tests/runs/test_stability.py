"""Properties of every task and model: a saved run's predictions depend on neither other components nor row order."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import nodelore
from nodelore.gnn.config import describe_models
from nodelore.gnn.predictor import Predictor
from nodelore.gnn.tasks.registry import TASKS
from tests.format_1.make import MINILM_FEATURES

NODE_COUNT = 90
TOPICS = np.array(["birds", "fish", "trees"])
PAIRS = [(f"n{index}", f"n{(7 * index + 3) % NODE_COUNT}") for index in range(40)]
TEXT_FEATURES = {"wide": "tfidf", "deep": ["tfidf", {"type": "random-dense", "dimension": 40}]}

# The arguments of `read` and `train`. A case named after a task runs with both GCNIII and CEN-DGCNN.
TASK_CASES = {
    "node": ({"label": "topic"}, TEXT_FEATURES),
    "link": ({}, TEXT_FEATURES | {"task": "link"}),
    "edge": ({"label": "relation"}, TEXT_FEATURES | {"task": "edge"}),
    "graph": ({"label": "topic"}, TEXT_FEATURES | {"task": "graph"}),
}
CASES = {
    **{
        f"{task}-{model}": (read_arguments, train_arguments | {"model": model})
        for task, (read_arguments, train_arguments) in TASK_CASES.items()
        for model in ("gcniii", "cen-dgcnn")
    },
    **{f"node-{model}": ({"label": "topic"}, TEXT_FEATURES | {"model": model}) for model in describe_models()},
    "few-shot-sparse": ({"label": "topic", "split": {"shots": 3}}, {"wide": "tfidf", "deep": "tfidf"}),
    "few-shot-dense": ({"label": "topic", "split": {"shots": 3}}, MINILM_FEATURES),
    "numeric-columns": ({"label": "topic"}, {}),
    "regression": ({"label": "mass"}, TEXT_FEATURES),
}


def build_tables(case):
    rng, rows = np.random.default_rng(0), np.arange(NODE_COUNT)
    classes = rng.integers(3, size=NODE_COUNT)
    words = np.where(rng.random((NODE_COUNT, 4)) < 0.3, TOPICS[classes, None], rng.integers(100, 140, (NODE_COUNT, 4)))
    nodes = pd.DataFrame({"id": [f"n{row}" for row in rows], "title": list(map(" ".join, words))})
    nodes = nodes.assign(topic=TOPICS[classes], mass=classes + rng.normal(size=NODE_COUNT), age=rng.random(NODE_COUNT))
    pairs = np.column_stack([np.tile(rows, 3), np.concatenate([(rows + step) % NODE_COUNT for step in (1, 7, 20)])])
    pairs = np.vstack([pairs, np.array([(0, 3), (10, 1)])])  # One is in PAIRS, and one is the reverse of another.
    edges = pd.DataFrame({"source": nodes["id"].to_numpy()[pairs[:, 0]], "target": nodes["id"].to_numpy()[pairs[:, 1]]})
    edges = edges.assign(weight=rng.uniform(1, 5, len(edges)), type=rng.choice(["cites", "links"], len(edges)))
    if CASES[case][0].get("label") == "relation":
        edges["relation"] = rng.choice(["for", "against"], len(edges))
    return {"nodes": nodes.drop(columns="title") if case == "numeric-columns" else nodes, "edges": edges}


def add_component(tables, at_start):
    """Add a star with heavy edges of a new type, a numeric outlier, a repeated text and 300 isolated nodes."""
    ids = [f"extra{index}" for index in range(310)]
    nodes = pd.DataFrame({"id": ids, "title": "fish fish unseen 101", "mass": [1e12] + [-3.0] * 309, "age": 7.0})
    edges = pd.DataFrame({"source": ids[0], "target": ids[1:10], "weight": 1e6, "type": "unseen"})
    added = {"nodes": nodes[nodes.columns.intersection(tables["nodes"].columns)], "edges": edges}
    return {key: pd.concat([table, added[key]][:: -1 if at_start else 1]) for key, table in tables.items()}


def shuffle_tables(tables):
    """Permute the rows of both tables, and swap the endpoints of half of the edges."""
    nodes, edges = (table.sample(frac=1, random_state=0) for table in tables.values())
    swapped = edges.iloc[::2].rename(columns={"source": "target", "target": "source"})
    return {"nodes": nodes, "edges": pd.concat([edges.iloc[1::2], swapped])}


def convert_to_graphs(tables):
    """Group consecutive nodes in threes, and all added nodes into one graph, with the topic of its first node."""
    nodes, edges = tables["nodes"], tables["edges"]
    graph_ids = {name: f"g{int(name[1:]) // 3}" if name[0] == "n" else "extra" for name in nodes["id"]}
    graph_table = nodes.assign(id=nodes["id"].map(graph_ids))[["id", "topic"]].drop_duplicates("id")
    return {
        "nodes": nodes.drop(columns="topic").assign(graph=nodes["id"].map(graph_ids)),
        "edges": edges[edges["source"].map(graph_ids) == edges["target"].map(graph_ids)].reset_index(drop=True),
        "graph_table": graph_table.reset_index(drop=True),
    }


def predict_examples(run, tables):
    """Return the predictions, indexed by node id or by unordered pair of ids."""
    tables = {key: table.reset_index(drop=True) for key, table in tables.items()}
    tables = convert_to_graphs(tables) if run.config.task.type == "graph" else tables
    frames = [] if run.config.task.type == "link" else [run.predict(**tables).to_pandas()]
    if not frames or "source" in frames[0]:
        frames.append(run.score_pairs(PAIRS, **tables).to_pandas())
    for index, frame in enumerate(frames):
        keys = frame["id"] if "id" in frame else map(sorted, zip(frame["source"], frame["target"], strict=True))
        frame.index = [f"{index} {key}" for key in keys]
    return pd.concat(frames).drop(columns=["source", "target", "split"], errors="ignore")


def train_saved_run(case, output_directory, **settings):
    read_arguments, train_arguments = CASES[case]
    sizes = {} if "linear" in train_arguments.get("model", "") else {"layers": 2, "hidden": 8}
    tables = convert_to_graphs(build_tables(case)) if train_arguments.get("task") == "graph" else build_tables(case)
    graph = nodelore.read(**tables, **read_arguments, **settings)
    run = nodelore.train(graph, **train_arguments, **sizes, epochs=5, kernels="torch")
    run.predictor.save(output_directory)  # `run.save` would also render a report, which takes longer than training.
    return replace(run, predictor=Predictor.load(output_directory))


def assert_same_predictions(actual, expected):
    pd.testing.assert_frame_equal(actual.loc[expected.index], expected, atol=1e-4, check_exact=False)


def test_every_task_has_a_case():
    assert TASK_CASES.keys() == TASKS.keys()


@pytest.mark.parametrize("case", CASES)
def test_disconnected_component_changes_no_prediction(case, tmp_path):
    run, tables = train_saved_run(case, tmp_path), build_tables(case)
    expected = predict_examples(run, tables)
    for at_start in (False, True):
        assert_same_predictions(predict_examples(run, add_component(tables, at_start)), expected)


@pytest.mark.parametrize("case", [f"{task}-{model}" for task in TASK_CASES for model in ("gcniii", "cen-dgcnn")])
def test_undirected_predictions_ignore_row_and_endpoint_order(case, tmp_path):
    run, tables = train_saved_run(case, tmp_path, directed=False), build_tables(case)
    assert_same_predictions(predict_examples(run, shuffle_tables(tables)), predict_examples(run, tables))


@pytest.mark.parametrize("model", ["gcniii", "cen-dgcnn"])
def test_edge_table_in_class_order_scores_at_chance(model):
    rng = np.random.default_rng(0)
    pairs = np.sort(rng.integers(600, size=(4000, 2)), axis=1)
    nodes = pd.DataFrame({"id": range(600), "size": rng.random(600), "label": np.repeat(["a", "b"], 300)})
    graph = nodelore.read(nodes=nodes, edges=pd.DataFrame(pairs, columns=["source", "target"]))
    run = nodelore.train(graph, model=model, layers=2, hidden=16, epochs=60, kernels="torch")
    assert run.metrics["test"]["mean"] < 0.63
