"""Synthetic graphs with the sizes of real ones."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from nodelore.gnn.config import ModelConfig, TaskConfig, TrainConfig
from nodelore.pipeline.features import FeatureBlock, FeatureSet
from nodelore.pipeline.graph import TextGraph
from nodelore.pipeline.read import read
from nodelore.pipeline.settings import parse_settings

_DEGREE_SKEW = 3.7
"""The exponent that concentrates the edges on hubs, as in citation graphs."""


@dataclass(frozen=True)
class GraphShape:
    node_count: int
    edge_count: int
    class_count: int
    feature_count: int
    train_fraction: float
    nonzeros_per_node: int = 0
    """0 gives dense features."""
    task: str = "node"
    has_edge_attributes: bool = False
    """Whether edges have weights and types."""


CORA = GraphShape(2708, 5429, 7, 1433, train_fraction=0.052, nonzeros_per_node=18)
ARXIV = GraphShape(169_343, 1_166_243, 40, 128, train_fraction=0.54)
PRODUCTS = GraphShape(2_449_029, 61_859_140, 47, 100, train_fraction=0.08)
SMALL = GraphShape(150, 600, 3, 21, train_fraction=0.5, has_edge_attributes=True)


def generate_tables(shape: GraphShape) -> tuple[dict[str, Any], dict[str, Any], Any]:
    """Generate the node columns, edge columns and features of a homophilous graph of `shape`."""
    rng, node_count, edge_count = np.random.default_rng(0), shape.node_count, shape.edge_count
    classes, sources = np.arange(node_count) % shape.class_count, rng.integers(node_count, size=edge_count)
    hubs = (node_count * rng.random(edge_count) ** _DEGREE_SKEW).astype(int)
    same_class_hubs = np.minimum(hubs - classes[hubs] + classes[sources], node_count - 1)
    targets = np.where(rng.random(edge_count) < 0.8, same_class_hubs, hubs)
    signal = np.arange(shape.feature_count) % shape.class_count == classes[:, None]
    if shape.nonzeros_per_node:
        probabilities = (1 + 2 * signal) / (1 + 2 * signal).mean() * shape.nonzeros_per_node / shape.feature_count
        matrix = csr_array(rng.random(signal.shape) < probabilities, dtype=np.float32)
    else:
        matrix = rng.standard_normal(signal.shape, np.float32) + signal

    ids = rng.permutation(node_count)  # Real files are not sorted by degree.
    node_table, edge_table = {"id": np.arange(node_count)}, {"source": ids[sources], "target": ids[targets]}
    if shape.has_edge_attributes:
        edge_table |= {"weight": 0.5 + rng.random(edge_count), "type": rng.choice(["a", "b"], edge_count)}
    if shape.task == "edge":
        edge_table["label"] = classes[sources]
    else:
        node_table["label"] = classes[ids.argsort()]
    return node_table, edge_table, matrix[ids.argsort()]


@cache
def generate_graph(shape: GraphShape) -> tuple[TextGraph, FeatureSet]:
    """Generate a graph of `shape` whose features correlate with the classes."""
    node_table, edge_table, matrix = generate_tables(shape)
    split = {"train": shape.train_fraction, "val": 0.18, "test": 0.82 - shape.train_fraction}
    graph = read(nodes=pa.table(node_table), edges=pa.table(edge_table), label="label", split=split)
    block = FeatureBlock(matrix, "generated")
    return graph, FeatureSet(pa.repeat("", shape.node_count), (block,), (block,))


def build_job(shape: GraphShape, model: dict[str, Any] | str, task: str = "node", **train: Any) -> tuple[Any, ...]:
    """Return the positional arguments of `fit` for a graph of `shape` and the settings `model`, `task` and `train`."""
    graph, features = generate_graph(replace(shape, task=task))
    # A GPU machine may lack LightGBM.
    model = {"boosted_trees": False} | ({"type": model} if isinstance(model, str) else model)
    configs = parse_settings(ModelConfig, model), parse_settings(TaskConfig, task), parse_settings(TrainConfig, train)
    return ({"graph": graph}, {"graph": features}, *configs)
