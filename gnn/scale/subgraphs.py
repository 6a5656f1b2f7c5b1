"""The subgraphs that single training steps run on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.graph.subgraph import select_subgraph
from nodelore.gnn.scale.partition import partition_graph

_CLUSTERS_PER_BATCH = 16
"""A cluster holds few classes, so a batch of a single cluster would bias the gradient towards them."""
_MIN_CLUSTER_NODES = 32
_MIN_STEP_NODES = 512
"""Disjoint graphs are batched until a step has this many nodes."""


@dataclass(frozen=True, eq=False)
class Subgraph:
    """An induced subgraph or, with the default fields, the full graph.

    Attributes:
        data: Its structure and features, with the nodes renumbered from 0.
        node_index: Its nodes' indices in the full graph, [nodes].
        edge_index: Its edges' indices in the full graph, [edges].
        cluster_ids: Each node's cluster, [nodes].
        batch_count: The number of mini-batches that cover the full graph.
    """

    data: GraphData
    node_index: np.ndarray | None = None
    edge_index: np.ndarray | None = None
    cluster_ids: np.ndarray | None = None
    batch_count: int = 1

    def select_node_values(self, values: np.ndarray) -> np.ndarray:
        """Select this subgraph's rows of `values`, which has one row per node of the full graph."""
        return values if self.node_index is None else values[self.node_index]

    def select_edge_values(self, values: np.ndarray) -> np.ndarray:
        """Select this subgraph's rows of `values`, which has one row per edge of the full graph."""
        return values if self.edge_index is None else values[self.edge_index]

    def compute_sampling_weights(self, sources: np.ndarray, targets: np.ndarray) -> Tensor | None:
        """Weight the edges from `sources` to `targets` by their inverse probability of being in a mini-batch.

        Returns:
            float32 [edges]: 1 within a cluster and `batch_count` between clusters. None for the full graph.
        """
        if self.cluster_ids is None:
            return None
        is_cut = self.cluster_ids[sources] != self.cluster_ids[targets]
        return self.data.topology.to_tensor(np.where(is_cut, np.float32(self.batch_count), np.float32(1)))


class ClusterIndex:
    """A graph's nodes and edges sorted by cluster, so that extracting a subgraph is linear in the subgraph's size."""

    def __init__(self, data: GraphData, cluster_ids: np.ndarray, cluster_count: int) -> None:
        """Index `data` by `cluster_ids` [num_nodes], whose values are below `cluster_count`."""
        self._data, self.cluster_count, topology = data, cluster_count, data.topology
        self._nodes, self._node_offsets = _sort_by_cluster(cluster_ids, cluster_count)
        self._edges, self._edge_offsets = _sort_by_cluster(cluster_ids[topology.sources], cluster_count)
        positions = np.empty(len(cluster_ids), np.int32)
        positions[self._nodes] = np.arange(len(cluster_ids))
        self._sources, self._targets = (positions[ends[self._edges]] for ends in (topology.sources, topology.targets))
        self._target_clusters = cluster_ids[topology.targets[self._edges]]

    def extract_subgraph(self, clusters: np.ndarray) -> Subgraph:
        """Return the subgraph that the nodes of `clusters` induce, in the order of `clusters`."""

        def gather_segments(values: np.ndarray, offsets: np.ndarray = self._edge_offsets) -> np.ndarray:
            return np.concatenate([values[offsets[cluster] : offsets[cluster + 1]] for cluster in clusters])

        sizes = np.diff(self._node_offsets)[clusters]
        is_selected, shifts = np.zeros(self.cluster_count, bool), np.zeros(self.cluster_count, np.int32)
        is_selected[clusters], shifts[clusters] = True, sizes.cumsum() - sizes - self._node_offsets[clusters]
        target_clusters = gather_segments(self._target_clusters)
        internal = np.flatnonzero(is_selected[target_clusters])
        sources = gather_segments(self._sources) + shifts[clusters].repeat(np.diff(self._edge_offsets)[clusters])
        targets = gather_segments(self._targets)[internal] + shifts[target_clusters[internal]]
        nodes, edges = gather_segments(self._nodes, self._node_offsets), gather_segments(self._edges)[internal]
        data = select_subgraph(self._data, nodes, edges, sources[internal], targets)
        return Subgraph(data, nodes, edges, clusters.repeat(sizes))


@dataclass(frozen=True)
class ClusterSampler:
    """Cluster-GCN (Chiang et al. 2019): a step runs on a few clusters, and each epoch regroups the clusters.

    Its cost is linear in the layer count, whereas that of neighbour sampling is exponential.

    Attributes:
        index: The partitioned graph.
        device: Receives each subgraph.
        cut_fraction: The fraction of the linked pairs that join two clusters.
    """

    index: ClusterIndex
    device: torch.device
    cut_fraction: float

    @classmethod
    def from_graph(cls, data: GraphData, batch_count: int, device: torch.device) -> Self:
        """Partition `data` for at most `batch_count` batches per epoch, which run on `device`."""
        sources, targets = data.topology.pairs
        clusters_per_batch = min(_CLUSTERS_PER_BATCH, max(1, data.num_nodes // batch_count // _MIN_CLUSTER_NODES))
        cluster_count = 1 if batch_count == 1 else batch_count * clusters_per_batch
        cluster_ids = partition_graph(data.num_nodes, sources, targets, cluster_count)
        cut_fraction = np.count_nonzero(cluster_ids[sources] != cluster_ids[targets]) / max(1, len(sources))
        return cls(ClusterIndex(data, cluster_ids, cluster_count), device, float(cut_fraction))

    def estimate_edge_coverage(self, batch_count: int) -> float:
        """Return the expected fraction of the linked pairs that an epoch of `batch_count` batches contains."""
        cluster_count = self.index.cluster_count
        return 1 - self.cut_fraction * (cluster_count - cluster_count / batch_count) / max(1, cluster_count - 1)

    def sample_clusters(self, batch_count: int, rng: np.random.Generator) -> list[np.ndarray]:
        """Shuffle the cluster ids with `rng`, and split them into `batch_count` groups."""
        return np.array_split(rng.permutation(self.index.cluster_count), batch_count)

    def load_subgraph(self, clusters: np.ndarray, batch_count: int) -> Subgraph:
        """Extract the subgraph of `clusters`, one of an epoch's `batch_count`, and move it to the device."""
        subgraph = self.index.extract_subgraph(clusters)
        return replace(subgraph, data=subgraph.data.to(self.device), batch_count=batch_count)


def batch_disjoint_graphs(data: GraphData, graph_ids: np.ndarray, node_index: np.ndarray) -> Iterator[Subgraph]:
    """Batch the disjoint graphs that are stored in one node table.

    Args:
        data: The union of the graphs.
        graph_ids: Each node's graph, int [num_nodes].
        node_index: Only the graphs that contain one of these nodes are included.
    """
    graph_sizes = np.bincount(graph_ids)
    batch_ids = np.zeros(len(graph_sizes), np.int32)  # Batch 0 collects the excluded graphs.
    batch_id, batch_size = 1, 0
    for graph_id in np.unique(graph_ids[node_index]):
        batch_ids[graph_id], batch_size = batch_id, batch_size + int(graph_sizes[graph_id])
        if batch_size >= _MIN_STEP_NODES:
            batch_id, batch_size = batch_id + 1, 0
    index = ClusterIndex(data, batch_ids[graph_ids], int(batch_ids.max()) + 1)
    return (index.extract_subgraph(np.array([batch_id])) for batch_id in range(1, index.cluster_count))


def _sort_by_cluster(cluster_ids: np.ndarray, cluster_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the stable sort order of `cluster_ids`, and each cluster's offset in it, [cluster_count + 1]."""
    # NumPy uses a radix sort for small integer types.
    order = np.argsort(cluster_ids.astype(np.min_scalar_type(cluster_count)), kind="stable")
    return order, np.append(0, np.bincount(cluster_ids, minlength=cluster_count).cumsum())
