"""A property of every task: with random labels and edges, the reported test score is at chance."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import nodelore
from nodelore.gnn.tasks.registry import TASKS

NODE_COUNT, USER_COUNT, EDGE_COUNT, COPY_COUNT = 600, 400, 1500, 4
CLASSES = np.array(["physics", "biology", "history"])
TRAINING = {"wide": "tfidf", "deep": "tfidf", "layers": 2, "hidden": 32, "epochs": 25, "kernels": "torch"}


class Case(NamedTuple):
    """A task's labelled table, its `task` setting, and its maximum score: chance plus 3 standard errors."""

    label_table: str | None
    task: dict
    max_score: float


TASK_CASES = {
    "node": Case("nodes", {"type": "node"}, 1 / 3 + 0.13),
    "edge": Case("edges", {"type": "edge"}, 1 / 3 + 0.08),
    "link": Case(None, {"type": "link", "test": 0.3}, 0.5 + 0.06),
    "graph": Case("nodes", {"type": "graph"}, 1 / 3 + 0.13),
}


def build_tables(case, *, bipartite=False):
    rng = np.random.default_rng(0)
    texts = [" ".join(f"word{word}" for word in row) for row in rng.integers(360, size=(NODE_COUNT, 12))]
    bounds = ([0, USER_COUNT], [USER_COUNT, NODE_COUNT]) if bipartite else (0, NODE_COUNT)
    tables = {
        "nodes": pd.DataFrame({"id": np.arange(NODE_COUNT), "text": texts}),
        "edges": pd.DataFrame(rng.integers(*bounds, size=(EDGE_COUNT, 2)), columns=["source", "target"]),
    }
    if case.label_table:
        tables[case.label_table]["label"] = rng.choice(CLASSES, len(tables[case.label_table]))
    return tables


def build_sorted_tables(case):
    """Sort the rows by label, and list each edge from its earlier node, with the ids in row order."""
    nodes, edges = (table.sort_values("label") if "label" in table else table for table in build_tables(case).values())
    edges[["source", "target"]] = np.sort(edges[["source", "target"]])
    return {"nodes": nodes.assign(id=np.arange(NODE_COUNT)), "edges": edges}


def build_duplicate_tables(case):
    """Repeat the whole graph under new ids, in different letter case and spacing."""
    nodes, edges = build_tables(case).values()
    texts = [nodes["text"], nodes["text"].str.upper(), nodes["text"].str.replace(" ", "  "), nodes["text"] + "."]
    offsets = NODE_COUNT * np.arange(COPY_COUNT)
    node_copies = [
        nodes.assign(id=nodes["id"] + offset, text=text) for offset, text in zip(offsets, texts, strict=True)
    ]
    edge_copies = [edges.assign(source=edges["source"] + offset, target=edges["target"] + offset) for offset in offsets]
    return {"nodes": pd.concat(node_copies, ignore_index=True), "edges": pd.concat(edge_copies, ignore_index=True)}


def build_repeated_edge_tables(case):
    """List each edge twice, and once in reverse."""
    nodes, edges = build_tables(case).values()
    reverses = edges.rename(columns={"source": "target", "target": "source"})
    return {"nodes": nodes, "edges": pd.concat([edges, reverses, edges], ignore_index=True)}


def build_bipartite_tables(case):
    """Join users to items, whose texts tell the two kinds apart."""
    tables = build_tables(case, bipartite=True)
    tables["nodes"]["text"] += np.where(np.arange(NODE_COUNT) < USER_COUNT, " user", " item")
    return tables


def build_timed_tables(case):
    """Date the edges between users and items, in the order of their rows."""
    tables = build_bipartite_tables(case)
    tables["edges"]["time"] = np.arange(EDGE_COUNT) // 10
    return tables


def build_revealing_tables(case):
    """Add the label in a path, or else each node's own id and its neighbours' ids as text."""
    tables = build_tables(case)
    if case.label_table:
        table = tables[case.label_table]
        table["path"] = "exports/" + table["label"] + "/" + table.index.astype(str) + ".txt"
    else:
        nodes, edges = tables.values()
        references = ("node" + edges["target"].astype(str)).groupby(edges["source"]).agg(";".join)
        nodes["name"], nodes["references"] = "node" + nodes["id"].astype(str), nodes["id"].map(references)
    return tables


def convert_nodes_to_graphs(tables):
    """Make each node a row of the graph table, whose graph is the chain of the first words of its text."""
    table = tables["nodes"].head(2 * NODE_COUNT)
    words = table.set_index("id")["text"].str.lower().str.split().str[:4].explode()
    nodes = pd.DataFrame({"id": np.arange(len(words)), "graph": words.index, "word": words.to_numpy()})
    sources = nodes["id"][nodes["id"] % 4 < 3]
    edges = pd.DataFrame({"source": sources, "target": sources + 1})
    return {"nodes": nodes, "edges": edges, "graph_table": table.drop(columns="text")}


def test_every_task_has_a_case():
    assert TASK_CASES.keys() == TASKS.keys()


@pytest.mark.parametrize(
    "build_input",
    [
        build_sorted_tables,
        build_duplicate_tables,
        build_repeated_edge_tables,
        build_bipartite_tables,
        build_timed_tables,
        build_revealing_tables,
    ],
)
@pytest.mark.parametrize("task", TASK_CASES)
def test_random_targets_score_at_chance(task, build_input):
    case = TASK_CASES[task]
    tables, training = build_input(case), TRAINING
    if task == "graph":
        tables, training = convert_nodes_to_graphs(tables), TRAINING | {"epochs": 2, "boosted_trees": False}
    run = nodelore.train(nodelore.read(**tables), task=case.task, **training)
    assert run.metrics["test"]["mean"] < case.max_score


@pytest.mark.parametrize("recommender", [False, True])
def test_bipartite_run_recommends_only_nodes_of_the_other_kind(recommender):
    case = TASK_CASES["link"]
    graph = nodelore.read(edges=build_bipartite_tables(case)["edges"])
    pairs = (
        nodelore.train(graph, task=case.task | {"recommender": recommender}, **TRAINING | {"epochs": 1})
        .recommend(k=3)
        .to_pandas()
    )
    assert (pairs["source"] < USER_COUNT).sum() == 3 * len(set(graph.sources))
    assert ((pairs["source"] < USER_COUNT) != (pairs["target"] < USER_COUNT)).all()
