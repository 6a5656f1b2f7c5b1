"""Builds the features of each node that come from the training labels and residuals of other nodes."""

import numpy as np

from nodelore.gnn.ensemble.label_propagation import OutOfFoldPropagator
from nodelore.gnn.ensemble.node_table import FeatureGroup, NodeTable
from nodelore.gnn.ensemble.training_labels import NodeLabels
from nodelore.pipeline.features import ColumnMatrix

_LONG_RANGE_DECAY = 0.99
_MAX_DIFFUSED_COLUMNS = 8


def build_label_features(propagator: OutOfFoldPropagator, table: NodeTable) -> list[FeatureGroup]:
    """Return one group per way to propagate, starting with the default diffusion over all edges.

    Args:
        propagator: Its values are the centred labels, then as many columns of residuals. Each group has these columns,
            and then their total weight.
        table: Gives the edges by direction and type.
    """

    def name_columns(values: np.ndarray, relation: str) -> FeatureGroup:
        width = values.shape[1] // 2
        names = [f"labels of {relation}"] * width + [f"errors of {relation}"] * width
        return FeatureGroup([*names, f"number of labelled {relation}"], values)

    def name_means(sums: np.ndarray, relation: str) -> FeatureGroup:
        sums[:, :-1] /= np.where(sums[:, -1:] > 0, sums[:, -1:], np.nan)
        return name_columns(sums, relation)

    groups = [
        name_columns(propagator.diffuse_values(table.adjacency), "nearby nodes"),
        name_columns(propagator.diffuse_values(table.adjacency, _LONG_RANGE_DECAY), "nearby nodes"),
        name_means(propagator.sum_neighbours(table.adjacency, 2), "nodes at two hops"),
    ]
    groups += [name_means(propagator.sum_neighbours(matrix), name) for name, matrix in table.relations.items()]
    return groups + [
        name_columns(propagator.diffuse_values(matrix.maximum(matrix.T)), f"nearby nodes{suffix}")
        for suffix, matrix in table.typed_arcs.items()
    ]


def build_contrast_features(
    columns: ColumnMatrix, gains: np.ndarray, labels: NodeLabels, table: NodeTable
) -> FeatureGroup:
    """Average the most useful numbers over the nodes whose labels a node receives, and compare its own with them.

    A model can then separate the part of those labels that these numbers explain.

    Args:
        columns: The typed node columns.
        gains: The usefulness of each of `columns`.
        labels: The training nodes.
        table: Gives the edges.
    """
    indices = np.flatnonzero(~columns.is_category)
    indices = indices[np.argsort(-gains[indices], kind="stable")[:_MAX_DIFFUSED_COLUMNS]]
    values = columns.values[:, indices]
    known = values[labels.node_indices]
    propagator = OutOfFoldPropagator(labels, np.hstack([np.nan_to_num(known), ~np.isnan(known)]), table.device)
    sums, weights = np.hsplit(propagator.diffuse_values(table.adjacency, _LONG_RANGE_DECAY)[:, :-1], 2)
    means = sums / np.where(weights > 0, weights, np.nan)
    names = [f"{columns.names[index]} ({prefix}mean of nearby nodes)" for prefix in ("", "minus ") for index in indices]
    return FeatureGroup(names, np.hstack([means, values - means]))
