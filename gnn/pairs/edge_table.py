"""The input of the boosted trees of an edge task."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.pairs.edges import ANY_TYPE, Edges
from nodelore.gnn.pairs.history import EdgeHistory
from nodelore.gnn.pairs.label_history import LabelHistory


class EdgeTable:
    """Describes a pair by its edge's columns, its endpoints' columns, and their other edges and labels.

    Args:
        data: The graph's tensors, for its typed columns.
        history: Its edges.
        labels: The labels that may be used.
    """

    def __init__(self, data: GraphData, history: EdgeHistory, labels: LabelHistory) -> None:
        self._edge_columns, self._node_columns = data.edge_columns, data.node_columns
        self._history, self._labels = history, labels

    @property
    def category_flags(self) -> np.ndarray:
        """Whether each of the leading columns holds category codes."""
        matrices = self._edge_columns, self._node_columns, self._node_columns
        return np.concatenate([np.zeros(0, bool), *(matrix.is_category for matrix in matrices if matrix is not None)])

    def compute_features(self, queries: Edges) -> np.ndarray:
        """Return float32 [queries, features]. A pair that is no edge has missing edge columns."""
        columns = []
        if self._edge_columns is not None:
            values = np.full((len(queries), len(self._edge_columns.names)), np.nan, np.float32)
            values[queries.rows >= 0] = self._edge_columns.values[queries.rows[queries.rows >= 0]]
            columns.append(values)
        if self._node_columns is not None:
            columns += [self._node_columns.values[nodes] for nodes in (queries.sources, queries.targets)]
        return np.hstack([*columns, self._history.compute_features(queries), self._labels.compute_features(queries)])


def serialize_labels(edges: Edges, values: np.ndarray, id_hashes: np.ndarray) -> dict[str, Any]:
    """Return the labelled `edges` by the `id_hashes` of their endpoints, with their rows of `values`."""
    endpoints = id_hashes[np.stack([edges.sources, edges.targets])].view(np.int64)
    return {
        "endpoints": endpoints,
        "times": edges.times,
        "undirected": edges.is_undirected,
        "values": values[edges.rows],
    }


def restore_labels(tensors: Mapping[str, Tensor], id_hashes: np.ndarray) -> tuple[Edges, np.ndarray, np.ndarray]:
    """Match `tensors`, the result of `serialize_labels`, to a graph whose nodes have `id_hashes`.

    Returns:
        The edges, their label values, and `id_hashes` followed by the hashes of the endpoints that the graph lacks.
    """
    endpoints = tensors["endpoints"].numpy().view(np.uint64).ravel()
    id_hashes = np.append(id_hashes, np.setdiff1d(endpoints, id_hashes))
    sources, targets = np.array(pc.index_in(endpoints, value_set=pa.array(id_hashes)), np.int64).reshape(2, -1)
    times, types = tensors["times"].numpy(), np.full(len(sources), ANY_TYPE)
    edges = Edges(sources, targets, times, types, tensors["undirected"].numpy(), np.arange(len(sources)))
    return edges, tensors["values"].numpy(), id_hashes


def add_missing_edges(edges: Edges, stored: Edges) -> Edges:
    """Return `edges`, followed by those of `stored` that they lack."""
    missing = stored[edges.add_reverses().find_edges(stored) < 0]
    return edges.concatenate([edges, replace(missing, rows=np.full(len(missing), -1))])
