"""Helpers that write input files and summarize graphs."""

import numpy as np

from nodelore.pipeline.describe import describe_nodes
from nodelore.pipeline.graph import SplitRole
from nodelore.pipeline.graph_config import GraphConfig
from nodelore.pipeline.readers import registry


def write_text(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def read_table(path):
    """Read a table without type inference, so delimited text stays text."""
    return registry.read_table(path, "table", GraphConfig()).table


def list_edge_ids(graph):
    ids = graph.ids.to_pylist()
    return [(ids[source], ids[target]) for source, target in zip(graph.sources, graph.targets, strict=True)]


def list_labels(graph):
    classes = graph.labels.classes.to_pylist()
    if graph.labels.multilabel:
        return [[classes[code] for code in np.flatnonzero(row)] for row in graph.labels.codes]
    return [classes[code] if code >= 0 else None for code in graph.labels.codes]


def list_roles(graph, split_index=0):
    return [SplitRole(role).name.lower() for role in graph.labels.splits[split_index]]


def list_descriptions(graph):
    return describe_nodes(graph).to_pylist()


def list_vectors(graph):
    return graph.nodes["features"].to_pylist()


def summarize_graph(graph):
    return graph.ids.to_pylist(), list_edge_ids(graph), graph.labels and list_labels(graph), list_descriptions(graph)
