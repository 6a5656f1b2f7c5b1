"""The training labels that a saved run carries, and their assignment to the nodes of the graph being predicted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np
import torch
import xxhash
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from nodelore.gnn.ensemble.base import TrainingExamples
from nodelore.gnn.graph.data import GraphData
from nodelore.pipeline.id_keys import hash_values

FOLD_COUNT = 10
_MAX_TARGET_MAGNITUDE = 15.0
_MIN_SAME_NEIGHBOUR_FRACTION, _MIN_SAME_COLUMNS_FRACTION = 0.5, 0.9


class NodeLabels(NamedTuple):
    """The training labels on one graph.

    Attributes:
        node_indices: int64 [examples], in an order that does not depend on the order of the graph's rows.
        targets: float32 [examples, outputs]: numbers, or an indicator per class.
        folds: int64 [num_nodes]: each training node's fold, and `FOLD_COUNT` for any other node.
    """

    node_indices: np.ndarray
    targets: np.ndarray
    folds: np.ndarray


@dataclass(frozen=True)
class TrainingLabels:
    """One row per training node of all graphs, sorted by `keys`.

    Attributes:
        keys: The hash of the graph's name and the node's id, int64.
        neighbour_keys: The key of one neighbour, or the node's own key if it had none.
        column_hashes: The hash of the node's typed columns, or 0 without any.
        y_true: int64 [nodes] positions in the domain, or float32 [nodes, outputs].
    """

    keys: np.ndarray
    neighbour_keys: np.ndarray
    column_hashes: np.ndarray
    y_true: np.ndarray

    @classmethod
    def from_examples(cls, examples: Sequence[TrainingExamples], output_indices: Sequence[int]) -> Self:
        """Collect the labels of `examples` for the sorted outputs `output_indices`."""
        graph_rows = []
        for graph in examples:
            keys, nodes, y_true = _hash_ids(graph.data), graph.node_indices.cpu().numpy(), graph.y_true.cpu().numpy()
            rows = graph.data.topology.neighbours[nodes]
            # Each row includes the diagonal, which is selected only if there is no other entry.
            is_diagonal = rows.indices == np.repeat(nodes, np.diff(rows.indptr))
            largest_key = np.iinfo(np.int64).max
            smallest = np.minimum.reduceat(np.where(is_diagonal, largest_key, keys[rows.indices]), rows.indptr[:-1])
            neighbour_keys = np.where(smallest == largest_key, keys[nodes], smallest)
            y_true = np.searchsorted(output_indices, y_true) if y_true.ndim == 1 else y_true[:, output_indices]
            graph_rows.append((keys[nodes], neighbour_keys, _hash_columns(graph.data, nodes), y_true))
        columns = [np.concatenate(arrays) for arrays in zip(*graph_rows, strict=True)]
        order = np.argsort(columns[0])
        return cls(*(column[order] for column in columns))

    def assign_to_nodes(self, data: GraphData, output_size: int) -> NodeLabels:
        """Find the training nodes in `data` by id, and encode their labels in `output_size` columns.

        Another graph may use the same ids, such as row numbers. So the labels apply to a connected component only if
        its training nodes mostly retain either a neighbour or their columns.
        """
        keys, neighbours = _hash_ids(data), data.topology.neighbours
        order = np.argsort(keys)

        def find_nodes(query_keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            nodes = order[np.searchsorted(keys, query_keys, sorter=order).clip(max=len(keys) - 1)]
            return nodes, keys[nodes] == query_keys

        nodes, is_found = find_nodes(self.keys)
        nodes, rows = nodes[is_found], np.flatnonzero(is_found)
        if len(rows):
            linked_nodes, is_present = find_nodes(self.neighbour_keys[rows])
            pattern = csr_array(
                (np.ones(neighbours.nnz, bool), neighbours.indices, neighbours.indptr), neighbours.shape
            )
            has_same_neighbour = is_present & pattern[nodes, linked_nodes]
            has_same_columns = (self.column_hashes[rows] == _hash_columns(data, nodes)) & (
                self.column_hashes[rows] != 0
            )
            components = connected_components(pattern, directed=False)[1][nodes]
            sizes = np.bincount(components)
            is_same_graph = (np.bincount(components, has_same_neighbour) >= _MIN_SAME_NEIGHBOUR_FRACTION * sizes) | (
                np.bincount(components, has_same_columns) >= _MIN_SAME_COLUMNS_FRACTION * sizes
            )
            nodes, rows = nodes[is_same_graph[components]], rows[is_same_graph[components]]
        folds = np.full(data.num_nodes, FOLD_COUNT)
        folds[nodes] = rows % FOLD_COUNT
        return NodeLabels(nodes, self.encode_targets(output_size)[rows], folds)

    def encode_targets(self, output_size: int) -> np.ndarray:
        """Return all labels as float32 [nodes, `output_size`]."""
        if self.y_true.ndim == 1:
            return (self.y_true[:, None] == np.arange(output_size)).astype(np.float32)
        return clip_targets(self.y_true)

    def state_dict(self, prefix: str) -> dict[str, Tensor]:
        """Return the arrays under keys that start with `prefix`."""
        return {f"{prefix}.{field.name}": torch.tensor(getattr(self, field.name)) for field in fields(self)}

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Tensor], prefix: str) -> Self:
        """Restore the arrays that `state_dict(prefix)` added to `state`."""
        return cls(*(state[f"{prefix}.{field.name}"].cpu().numpy() for field in fields(cls)))


def clip_targets(y_true: np.ndarray) -> np.ndarray:
    """Bound the standardised numeric labels `y_true`, so that one outlier does not spread to its neighbourhood."""
    return y_true.clip(-_MAX_TARGET_MAGNITUDE, _MAX_TARGET_MAGNITUDE)


def _hash_ids(data: GraphData) -> np.ndarray:
    assert data.node_ids is not None
    return hash_values(data.node_ids, xxhash.xxh3_64_intdigest(data.name.encode())).view(np.int64)


def _hash_columns(data: GraphData, node_indices: np.ndarray) -> np.ndarray:
    if data.node_columns is None:
        return np.zeros(len(node_indices), np.int64)
    rows = np.ascontiguousarray(np.nan_to_num(data.node_columns.values[node_indices], nan=np.inf))
    return np.fromiter(map(xxhash.xxh3_64_intdigest, rows), np.uint64).view(np.int64)
