"""A bounded neighbourhood of some nodes, so that the model diagnostics cost the same on a graph of any size."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from nodelore.pipeline.features import FeatureSet
from nodelore.pipeline.graph import TextGraph


def expand_neighbourhood(adjacency: csr_array, seed_nodes: np.ndarray, max_nodes: int) -> np.ndarray:
    """Search `adjacency` breadth-first from `seed_nodes`, and return the sorted nodes that were reached.

    The last frontier is sampled at random, so that there are at most `max_nodes`.
    """
    selected, frontier = np.zeros(adjacency.shape[0], bool), seed_nodes
    while len(frontier):
        selected[frontier] = True
        reached = np.zeros_like(selected)
        reached[adjacency[frontier].indices] = True
        capacity = max(0, max_nodes - np.count_nonzero(selected))
        frontier = np.random.default_rng(0).permutation(np.flatnonzero(reached & ~selected))[:capacity]
    return np.flatnonzero(selected)


def extract_subgraph(graph: TextGraph, features: FeatureSet, nodes: np.ndarray) -> tuple[TextGraph, FeatureSet]:
    """Return the subgraph of `graph` that the sorted `nodes` induce, without labels, and its rows of `features`."""
    new_indices = np.full(graph.num_nodes, -1, np.int32)
    new_indices[nodes] = np.arange(len(nodes))
    edge_mask = (new_indices[graph.sources] >= 0) & (new_indices[graph.targets] >= 0)
    filtered = graph.filter_edges(edge_mask)
    return replace(
        filtered,
        ids=graph.ids.take(nodes),
        nodes=graph.nodes.select([]),
        sources=new_indices[filtered.sources],
        targets=new_indices[filtered.targets],
        labels=None,
        parts=None if graph.parts is None else graph.parts[nodes],
    ), replace(
        features,
        texts=features.texts.take(nodes),
        wide=tuple(replace(block, matrix=block.matrix[nodes]) for block in features.wide),
        deep=tuple(replace(block, matrix=block.matrix[nodes]) for block in features.deep),
        edge_row_indices=None if features.edge_row_indices is None else features.edge_row_indices[edge_mask],
        node_columns=features.node_columns and features.node_columns.select_rows(nodes),
        edge_columns=features.edge_columns and features.edge_columns.select_rows(edge_mask),
        edge_attributes=tuple(replace(block, matrix=block.matrix[edge_mask]) for block in features.edge_attributes),
    )


def can_extract_subgraph(features: FeatureSet) -> bool:
    """Return False for learnable features, which have one row of weights per node of the whole graph."""
    return not any(block.trainable for block in features.wide + features.deep)
