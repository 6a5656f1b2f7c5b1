"""No score of a fine-tuned run includes an example that an ancestor trained on."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import nodelore
from nodelore.gnn.config import EdgeTaskConfig, LinkTaskConfig
from nodelore.runs.fine_tuning import get_lineage
from nodelore.runs.lineage import Lineage

NODE_COUNT = 150
TRAINING = {"epochs": 1, "kernels": "torch"}
FIRST_TRAINING = TRAINING | {"wide": "tfidf", "deep": "tfidf", "layers": 2, "hidden": 8}
SECOND_SPLIT = {"train": 0.6, "val": 0.2, "test": 0.2, "seed": 1}


def build_tables(task, seed=0, prefix="n"):
    rng = np.random.default_rng(seed)
    ids = np.array([f"{prefix}{row}" for row in range(NODE_COUNT)])
    texts = [" ".join(f"word{word}" for word in row) for row in rng.integers(99, size=(NODE_COUNT, 8))]
    tables = {
        "nodes": pd.DataFrame({"id": ids, "text": texts}),
        "edges": pd.DataFrame(ids[rng.integers(NODE_COUNT, size=(400, 2))], columns=["source", "target"]),
    }
    if task != "link":
        tables[f"{task}s"]["label"] = rng.choice(["red", "green", "blue"], len(tables[f"{task}s"]))
    return tables


def list_examples(run, *roles):
    """Return the nodes or unordered pairs that have one of `roles` in the predictions of `run`."""
    rows = (row for row in run.predictions.to_pylist() if row["split"] in roles and row.get("linked", True))
    return {frozenset(row[name] for name in run.config.task.spec.id_columns) for row in rows}


@pytest.mark.parametrize("task", ["node", "edge", "link"])
def test_chain_of_saved_runs_scores_no_example_that_the_first_trained_on(task, tmp_path):
    first = nodelore.train(nodelore.read(**build_tables(task)), task=task, **FIRST_TRAINING)
    unrelated = nodelore.read(**build_tables(task, seed=1, prefix="other"))
    nodelore.train(unrelated, start_from=first, **TRAINING).save(tmp_path / "second")

    tables = {name: table.sample(frac=1, random_state=0) for name, table in build_tables(task).items()}
    if task == "link":
        graph, settings = nodelore.read(**tables), {"task": {"type": "link", "seed": 1}}
    else:
        tables[f"{task}s"]["label"] = tables[f"{task}s"]["label"].map({"red": "r", "green": "g", "blue": "b"})
        graph, settings = nodelore.read(**tables, split=SECOND_SPLIT), {}
    scored = list_examples(nodelore.train(graph, start_from=tmp_path / "second", **settings, **TRAINING), "val", "test")
    assert scored and scored <= list_examples(first, "val", "test")


@pytest.fixture(scope="module")
def node_run():
    return nodelore.train(nodelore.read(**build_tables("node")), **FIRST_TRAINING | {"epochs": 30})


def find_trained_nodes(run, **tables):
    return get_lineage(run).find_trained_examples(nodelore.read(**tables), run.config.task.spec)


def test_nodes_match_by_text_under_new_ids_and_not_by_the_ids_of_an_unrelated_graph(node_run):
    expected = np.array(node_run.predictions["split"]) == "train"
    np.testing.assert_array_equal(find_trained_nodes(node_run, **build_tables("node", prefix="new")), expected)
    assert not find_trained_nodes(node_run, **build_tables("node", seed=1)).any()


@pytest.mark.parametrize("task_config", [EdgeTaskConfig(), LinkTaskConfig()], ids=["edge", "link"])
def test_pairs_match_by_the_texts_of_their_endpoints_under_new_ids(task_config):
    graph, renamed = (nodelore.read(**build_tables(task_config.type, prefix=prefix)) for prefix in ("n", "new"))
    actual = Lineage.from_graphs({"graph": graph}, task_config.spec).find_trained_examples(renamed, task_config.spec)
    np.testing.assert_array_equal(actual, task_config.spec.select_training_examples(graph))


def test_run_without_lineage_falls_back_on_its_predictions(node_run):
    actual = find_trained_nodes(replace(node_run, lineage=None), **build_tables("node"))
    np.testing.assert_array_equal(actual, np.array(node_run.predictions["split"]) == "train")
