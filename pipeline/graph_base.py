"""The data of a graph. Only the modules that `graph` itself imports use this one directly."""

from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from nodelore.pipeline.columns import Column, to_keys
from nodelore.pipeline.errors import DataError
from nodelore.pipeline.graph_config import GraphConfig
from nodelore.pipeline.ids import find_indices


def compute_pair_keys(sources: np.ndarray, targets: np.ndarray, num_nodes: int) -> np.ndarray:
    """Encode each unordered pair of `sources` and `targets` as the int64 min * `num_nodes` + max."""
    return np.minimum(sources, targets).astype(np.int64) * num_nodes + np.maximum(sources, targets)


def deduplicate_keys(keys: np.ndarray) -> np.ndarray:
    """Return the sorted distinct non-negative `keys`. `np.unique` hashes integers, which is many times slower."""
    keys = np.sort(keys)
    return keys[np.diff(keys, prepend=-1) > 0]


def add_reverse_edges(
    sources: np.ndarray, targets: np.ndarray, mask: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Append the reverse of each edge from `sources` to `targets` that `mask` selects, except for self-loops.

    Returns:
        The input index, the source and the target of each resulting edge.
    """
    indices = np.arange(len(sources))
    if mask is None:
        return indices, sources, targets
    rows = np.flatnonzero(mask & (sources != targets))
    return np.append(indices, rows), np.append(sources, targets[rows]), np.append(targets, sources[rows])


class SplitRole(IntEnum):
    """The subset that a node or edge belongs to in one split."""

    UNUSED = 0
    TRAIN = 1
    VAL = 2
    TEST = 3


@dataclass(frozen=True, eq=False)
class Labels:
    """The labels and splits of the nodes, the edges or the graphs."""

    table_name: Literal["nodes", "edges", "graphs"]
    classes: pa.Array
    """The distinct label values, sorted. They are float64 if `is_numeric`."""
    codes: np.ndarray
    """int64 [rows] indices into `classes`, -1 where unlabelled; for multi-label, bool [rows, classes]."""
    splits: np.ndarray
    """int8 [splits, rows] of `SplitRole`. An unlabelled row keeps the role from its split column."""
    is_labelled: np.ndarray
    """bool [rows]."""
    is_numeric: bool = False
    """Whether the labels are numbers to regress on, instead of classes."""
    positive_index: int | None = None
    """The index in `classes` of the positive class of a binary label."""
    is_observed: np.ndarray | None = None
    """bool [rows, classes], for multi-task labels: false where an entry of `codes` is missing."""

    @cached_property
    def values(self) -> np.ndarray:
        """The numeric labels: float64 [rows], NaN where unlabelled."""
        return np.append(self.classes.to_numpy(), np.nan)[self.codes]

    @property
    def multilabel(self) -> bool:
        return self.codes.ndim == 2

    def select_rows(self, split_index: int, role: SplitRole) -> np.ndarray:
        """Return the indices of the labelled rows that have `role` in split `split_index`."""
        return np.flatnonzero((self.splits[split_index] == role) & self.is_labelled)


@dataclass(frozen=True, eq=False, repr=False)
class BaseGraph:
    """The fields of a `TextGraph`, and the operations on its structure."""

    ids: pa.Array
    """The node ids of the input."""
    nodes: pa.Table
    """Node attributes. The id, label and split columns are excluded, so they cannot leak."""
    sources: np.ndarray
    targets: np.ndarray
    """int32 [edges]: the endpoints of each edge, as indices into `ids`."""
    edges: pa.Table
    """Edge attributes, without the endpoint, label and split columns. It may have no columns."""
    config: GraphConfig = field(default_factory=GraphConfig)
    """The settings for reading and describing the graph, with column names resolved."""
    labels: Labels | None = None
    weights: np.ndarray | None = None
    """float32 [edges], finite and non-negative."""
    edge_types: pa.DictionaryArray | None = None
    """The type of each edge. None when the type column is the label."""
    parts: np.ndarray | None = None
    """int32 [nodes]: the index of the separate graph that each node is in. No edge joins two parts."""
    edge_splits: np.ndarray | None = None
    """int8 [splits, edges] of `SplitRole`, if the edge table has split columns."""
    node_kinds: pa.DictionaryArray | None = None
    """The kind of each node, if there are several node tables."""
    node_times: np.ndarray | None = None
    edge_times: np.ndarray | None = None
    """float64 [nodes] and [edges], if that table has the `time` column: Unix seconds or plain numbers, else NaN."""
    edge_groups: np.ndarray | None = None
    """int64 [edges], equal for the edges that `group` requires to share a split role."""
    pretrained_edges: np.ndarray | None = None
    """bool [edges]: the links that the run in `start_from` trained on, which are never held out."""
    excluded_columns: dict[str, dict[str, str]] = field(default_factory=dict)
    """For "nodes" and "edges": each column that is excluded from the attributes, with the reason."""
    dropped_edge_count: int = 0
    """The number of edge rows removed by `unknown_nodes: drop`."""
    directed: bool = True
    """If false, every edge also stands for its reverse."""
    undirected_mask: np.ndarray | None = None
    """bool [edges]: the undirected edges, if the graph has both kinds."""
    graph_ids: pa.Array | None = None
    """With a graph table, the id of each of its rows. `parts` are then indices into it."""
    graphs: pa.Table | None = None
    """The attributes in the graph table, without its id, label and split columns. It may have no columns."""

    @property
    def num_nodes(self) -> int:
        return len(self.ids)

    @property
    def num_edges(self) -> int:
        return len(self.sources)

    def get_undirected_mask(self) -> np.ndarray | None:
        """Return bool [edges], true where an edge also stands for its reverse, or None if all are directed."""
        return self.undirected_mask if self.directed else np.ones(self.num_edges, bool)

    def build_adjacency(self) -> csr_array:
        """Return the adjacency matrix, bool [nodes, nodes], with undirected edges both ways and no self-loops."""
        _, sources, targets = add_reverse_edges(self.sources, self.targets, self.get_undirected_mask())
        mask = sources != targets
        endpoints = sources[mask], targets[mask]
        return csr_array((np.ones(len(endpoints[0]), bool), endpoints), shape=(self.num_nodes, self.num_nodes))

    def build_undirected_adjacency(self) -> csr_array:
        """Return the symmetric adjacency matrix, bool [nodes, nodes], without self-loops."""
        adjacency = self.build_adjacency()
        return (adjacency + adjacency.T).tocsr()

    def find_node_indices(self, ids: Any, location: str) -> np.ndarray:
        """Return the int32 index of each of `ids`. An unknown id raises a DataError that names `location`."""
        requested_ids = to_keys(ids if isinstance(ids, Column) else pa.array(ids))
        indices = find_indices(requested_ids, self.ids)
        if len(unknown := np.flatnonzero(indices < 0)):
            raise DataError(
                f'{location}, entry {unknown[0] + 1}: id "{requested_ids[unknown[0]]}" is not among the nodes '
                f'({len(unknown):,} such). Use the id format of the node table, whose first id is "{self.ids[0]}".'
            )
        return indices

    def filter_edges(self, mask: np.ndarray) -> Self:
        """Return a copy with only the edges where `mask`, bool [edges], is true. Edge labels are dropped."""
        return replace(
            self,
            sources=self.sources[mask],
            targets=self.targets[mask],
            edges=self.edges.filter(mask) if self.edges.num_columns else self.edges,
            labels=self.labels if self.labels and self.labels.table_name != "edges" else None,
            weights=None if self.weights is None else self.weights[mask],
            edge_types=None if self.edge_types is None else self.edge_types.filter(mask),
            edge_times=None if self.edge_times is None else self.edge_times[mask],
            edge_groups=None if self.edge_groups is None else self.edge_groups[mask],
            pretrained_edges=None if self.pretrained_edges is None else self.pretrained_edges[mask],
            edge_splits=None if self.edge_splits is None else self.edge_splits[:, mask],
            undirected_mask=None if self.undirected_mask is None else self.undirected_mask[mask],
        )
