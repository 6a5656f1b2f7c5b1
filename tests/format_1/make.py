"""The inputs of `saved/`, and the script that wrote it.

Run it only with the code of commit 9502e74, and only to add a case: the tests rely on the files being that release's.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

import nodelore

SAVED = Path(__file__).with_name("saved")
MINILM_FEATURES = {
    "wide": "tfidf",
    "deep": {
        "type": "sentence",
        "model": "sentence-transformers/all-MiniLM-L6-v2",
        "revision": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    },
}
TFIDF_FEATURES = {"wide": "tfidf", "deep": "tfidf"}
MODELS = ["gcniii", "cen-dgcnn", "gcnii", "appnp", "gcn", "gcn-v", "gat", "sage", "mlp", "linear", "imlinear"]
PAIRS = [(0, 2), (0, 5), (7, 21)]
ROWS = np.arange(24)


def build_tables():
    words = [["wing", "nest", "feather", "beak"], ["fin", "reef", "gill", "scale"]]
    titles = [f"{words[row % 2][row // 2 % 4]} {words[row % 2][row // 8]} no{row}" for row in ROWS]
    nodes = pa.table({"id": ROWS, "title": titles, "topic": ["birds", "fish"] * 12})
    targets = np.concatenate([(ROWS + step) % 24 for step in (2, 4, 7)])
    return {"nodes": nodes, "edges": pa.table({"source": np.tile(ROWS, 3), "target": targets})}


def add_columns(table_name, **columns):
    tables = build_tables()
    return tables | {table_name: pa.table(tables[table_name].to_pydict() | columns)}


def build_sports_tables():
    words = [["pawn", "gambit", "bishop"], ["penalty", "striker", "offside"]]
    titles = [f"{words[row % 2][row % 3]} {words[row % 2][row // 8]}" for row in ROWS]
    return add_columns("nodes", title=titles, topic=["chess", "football"] * 12)


RELATIONS = ["within"] * 48 + ["across"] * 24
WEIGHTED = add_columns("edges", weight=1.0 + np.arange(72) % 5, type=RELATIONS)
LABELLED_EDGES = add_columns("edges", relation=RELATIONS)
MULTILABEL = add_columns("nodes", topic=[["birds", "tame"], ["fish"], ["birds"], ["fish", "tame"]] * 6)
NUMERIC = build_tables() | {
    "nodes": pa.table(
        {"id": ROWS, "mass": ROWS % 2 + ROWS / 30, "age": ROWS % 5 * 1.5, "topic": ["birds", "fish"] * 12}
    )
}

# Name: the tables, the arguments of `read`, and those of `train`. A run of several graphs predicts its first.
CASES = {
    "node": ([build_tables()], {}, MINILM_FEATURES | {"model": "gcniii"}),
    "link": ([build_tables()], {}, MINILM_FEATURES | {"model": "cen-dgcnn", "task": "link"}),
    "link-gcniii": ([WEIGHTED], {}, TFIDF_FEATURES | {"model": "gcniii", "task": "link"}),
    "edge": ([LABELLED_EDGES], {"label": "relation"}, TFIDF_FEATURES | {"model": "gcniii", "task": "edge"}),
    "edge-cen-dgcnn": (
        [LABELLED_EDGES],
        {"label": "relation"},
        TFIDF_FEATURES | {"model": "cen-dgcnn", "task": "edge"},
    ),
    "few-shot": ([build_tables()], {"split": {"shots": 2}}, MINILM_FEATURES | {"model": "gcniii"}),
    "joint": ([build_tables(), build_sports_tables()], {}, TFIDF_FEATURES | {"model": "gcniii"}),
    "multilabel": ([MULTILABEL], {}, TFIDF_FEATURES | {"model": "gcniii", "seeds": [0, 1]}),
    "numeric": ([NUMERIC], {}, {"model": "gcniii"}),
} | {f"model-{model}": ([WEIGHTED], {}, TFIDF_FEATURES | {"model": model}) for model in MODELS}


def read_graphs(case):
    graph_tables, read_arguments, _ = CASES[case]
    graphs = [nodelore.read(**tables, **{"label": "topic"} | read_arguments) for tables in graph_tables]
    return graphs[0] if len(graphs) == 1 else dict(zip(["nature", "sports"], graphs, strict=True))


def compute_outputs(case, run):
    graph_tables = CASES[case][0]
    arguments = graph_tables[0] | ({"name": "nature"} if len(graph_tables) > 1 else {})
    table = run.score_pairs(PAIRS, **arguments) if run.config.task.type == "link" else run.predict(**arguments)
    return table.to_pydict()


def save_case(case):
    arguments = CASES[case][2]
    sizes = {} if "linear" in arguments["model"] else {"layers": 2, "hidden": 4}
    run_directory = nodelore.train(read_graphs(case), **arguments, **sizes, epochs=20, kernels="torch").save(
        SAVED / case
    )
    (SAVED / f"{case}.json").write_text(json.dumps(compute_outputs(case, nodelore.load(run_directory))) + "\n")


def save_studies():
    (SAVED / "studies").mkdir()
    os.chdir(SAVED / "studies")
    for name, table in build_tables().items():
        csv.write_csv(table, f"{name}.csv")
    Path("run.yaml").write_text(
        "graphs: {nature: {nodes: nodes.csv, edges: edges.csv, label: topic}}\n"
        "features: {wide: tfidf, deep: tfidf}\n"
        "model: {type: gcniii, layers: 2, hidden: 4}\n"
        "train: {epochs: 10, kernels: torch}\n"
    )
    for command in (
        "compare run.yaml model.type=gcn,gcniii output=comparison",
        "tune run.yaml output=tuning --trials 2",
    ):
        subprocess.run([sys.executable, "-m", "nodelore", *command.split()], check=True)


if __name__ == "__main__":
    os.environ["NODELORE_CACHE"] = str(SAVED / "cache")
    for case in CASES:
        if not (SAVED / case).exists():
            save_case(case)
    if not (SAVED / "studies").exists():
        save_studies()
    for path in [*SAVED.rglob("*.html"), *SAVED.rglob("*.lock")]:
        path.unlink()
