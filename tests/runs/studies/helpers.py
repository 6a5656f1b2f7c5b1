"""A project in which a node's text predicts its topic poorly, and its neighbours' texts predict it well."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

NODE_COUNT = 450
CONFIG = """\
graphs:
  notes: {nodes: nodes.parquet, edges: edges.parquet, label: topic, text: "{words}"}
features: {wide: tfidf, deep: tfidf}
train: {epochs: 20, kernels: torch}
output: run
"""


def write_noisy_project(directory):
    rng = np.random.default_rng(0)
    topics = np.arange(NODE_COUNT) % 3
    word_topics = np.where(rng.random((NODE_COUNT, 3)) < 0.35, topics[:, None], rng.integers(3, size=(NODE_COUNT, 3)))
    words = [" ".join(f"w{topic}x{rng.integers(4)}" for topic in row) for row in word_topics]
    split = np.array(["train", "val", "test"])[np.arange(NODE_COUNT) // 3 % 3]
    pq.write_table(
        pa.table({"id": range(NODE_COUNT), "words": words, "topic": topics, "split": split}),
        directory / "nodes.parquet",
    )
    sources = np.repeat(np.arange(NODE_COUNT), 3)
    targets = (sources + 3 * rng.integers(1, 12, len(sources)) + (rng.random(len(sources)) < 0.1)) % NODE_COUNT
    kinds = np.where(topics[sources] == 0, "cites", "follows")
    pq.write_table(pa.table({"source": sources, "target": targets, "kind": kinds}), directory / "edges.parquet")
    (directory / "run.yaml").write_text(CONFIG)
    return directory


def transform_column(path, name, transform):
    table = pq.read_table(path)
    changed = transform(table[name].to_numpy(zero_copy_only=False), table)
    pq.write_table(table.set_column(table.column_names.index(name), name, pa.array(changed)), path)


def shift_test_labels(directory):
    transform_column(
        directory / "nodes.parquet",
        "topic",
        lambda topics, table: np.where(np.array(table["split"]) == "test", (topics + 1) % 3, topics),
    )
