"""A small project directory for end-to-end tests: two tables and a config that trains in under a second."""

import numpy as np
import pyarrow as pa
from pyarrow import csv

WORDS = {
    "birds": ["wing", "nest", "feather", "beak"],
    "fish": ["fin", "reef", "gill", "scale"],
    "trees": ["bark", "leaf", "root", "branch"],
}
SPORTS = {
    "chess": ["checkmate", "bishop", "gambit", "pawn"],
    "football": ["goalkeeper", "penalty", "offside", "striker"],
}
NODE_COUNT = 90
MINILM = "sentence-transformers/all-MiniLM-L6-v2"

CONFIG = """\
graphs:
  nature:
    nodes: nodes.csv
    edges: edges.csv
    text: "On {title}"
    label: topic
features: {wide: tfidf, deep: tfidf}
model: {type: gcniii, layers: 2, hidden: 16}
train: {epochs: 40, kernels: torch}
output: run
"""


def build_tables():
    """Nodes whose words tell their topic, and edges that mostly stay within a topic. The last node has no label."""
    rng = np.random.default_rng(0)
    ids = np.array([f"{row:03}" for row in range(NODE_COUNT)])
    topics = [list(WORDS)[row % 3] for row in range(NODE_COUNT)]
    titles = [f"{' '.join(rng.choice(WORDS[topic], 3))} no{row}" for row, topic in enumerate(topics)]
    sources = np.repeat(np.arange(NODE_COUNT), 4)
    steps = 3 * rng.integers(1, 8, len(sources)) + (rng.random(len(sources)) < 0.1)
    nodes = pa.table({"id": ids, "title": titles, "topic": [*topics[:-1], None]})
    relations = np.where(steps % 3, "across", "within")
    return nodes, pa.table(
        {"source": ids[sources], "target": ids[(sources + steps) % NODE_COUNT], "relation": relations}
    )


def build_grown_tables():
    """The tables of `build_tables` plus one node, a fish, with an unseen word."""
    added = pa.table({"id": ["new"], "title": ["gill reef coral"]}), pa.table({"source": ["new"], "target": ["001"]})
    table_pairs = zip(("nodes", "edges"), build_tables(), added, strict=True)
    return {name: pa.concat_tables([old, new], promote_options="default") for name, old, new in table_pairs}


def build_sports_tables():
    """Another graph, with other columns and classes."""
    rng, rows = np.random.default_rng(0), np.arange(30)
    labels = [list(SPORTS)[row % 2] for row in rows]
    stories = [" ".join(rng.choice(SPORTS[label], 4)) for label in labels]
    return {
        "nodes": pa.table({"id": rows, "story": stories, "label": labels}),
        "edges": pa.table({"source": rows, "target": (rows + 2) % len(rows)}),
    }


def write_project(directory):
    directory.mkdir(exist_ok=True)
    for name, table in zip(("nodes.csv", "edges.csv"), build_tables(), strict=True):
        csv.write_csv(table, directory / name)
    (directory / "run.yaml").write_text(CONFIG)
    return directory


def read_directory_contents(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}
