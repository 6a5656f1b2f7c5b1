"""Batches of whole graphs, and the head that pools their nodes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn

from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.kernels.sparse import SparseMatrix
from nodelore.gnn.models.network import Network
from nodelore.gnn.scale.subgraphs import ClusterIndex, Subgraph

_MAX_BATCH_NODES = 32_768


class GraphHead(nn.Module):
    """An MLP with a linear shortcut, on the sum and the mean of a graph's node embeddings.

    Attributes:
        mix: The network's weight in the ensemble of each trained collection. The Wide model has the rest.
    """

    mix: Tensor

    def __init__(self, hidden_size: int, output_size: int, collection_count: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(2 * hidden_size, hidden_size)
        self.classify = nn.Linear(3 * hidden_size, output_size)
        self.register_buffer("mix", torch.ones(collection_count))

    def forward(self, embeddings: Tensor) -> Tensor:
        """Map the graph `embeddings` [graphs, 2 * hidden_size] to outputs [graphs, output_size]."""
        return self.classify(torch.cat([embeddings, self.hidden(embeddings).relu()], dim=1))


class GraphBatch(NamedTuple):
    """Some whole graphs.

    Attributes:
        data: Their disjoint union.
        rows: Their indices in the graph table, ascending.
        pooling: [2 * graphs, nodes]. Consecutive rows take a graph's scaled sum and its mean.
    """

    data: GraphData
    rows: np.ndarray
    pooling: SparseMatrix

    @classmethod
    def from_subgraph(cls, subgraph: Subgraph, parts: np.ndarray, mean_size: float) -> "GraphBatch":
        """Pool `subgraph` by `parts`, the graph index of every node. Sums are divided by `mean_size`."""
        rows, indices, sizes = np.unique(subgraph.select_node_values(parts), return_inverse=True, return_counts=True)
        values = np.concatenate([np.full(len(indices), 1 / mean_size), 1 / sizes[indices]], dtype=np.float32)
        coordinates = np.concatenate([2 * indices, 2 * indices + 1]), np.tile(np.arange(len(indices)), 2)
        pooling = csr_array((values, coordinates), shape=(2 * len(rows), len(indices)))
        return cls(subgraph.data, rows, SparseMatrix.from_scipy(pooling, subgraph.data.device))

    def embed_nodes(self, network: Network) -> Tensor:
        """Return the embeddings [nodes, hidden_size] of `network` that are pooled."""
        return network(self.data).relu()

    def pool_nodes(self, network: Network, node_embeddings: Tensor) -> Tensor:
        """Return the graph embeddings [graphs, 2 * hidden_size] for `node_embeddings`, on the kernels of `network`."""
        return network.kernels.multiply_sparse(self.pooling, node_embeddings).reshape(len(self.rows), -1)

    def embed_graphs(self, network: Network) -> Tensor:
        """Return the graph embeddings [graphs, 2 * hidden_size] of `network`."""
        return self.pool_nodes(network, self.embed_nodes(network))


def assign_batches(graph_sizes: np.ndarray, max_graphs: int | None) -> np.ndarray:
    """Return the batch index of each of `graph_sizes`, in order, for equal batches of at most `max_graphs`.

    A batch also ends after about `_MAX_BATCH_NODES` nodes.
    """
    indices = np.arange(graph_count := len(graph_sizes))
    by_count = indices * -(-graph_count // (max_graphs or graph_count or 1)) // max(graph_count, 1)
    node_offsets = graph_sizes.cumsum() - graph_sizes
    by_size = (node_offsets - node_offsets[np.searchsorted(by_count, by_count)]) // _MAX_BATCH_NODES
    return np.unique(by_count * (by_size.max(initial=0) + 1) + by_size, return_inverse=True)[1]


def iter_subgraphs(data: GraphData, parts: np.ndarray, rows: np.ndarray, max_graphs: int | None) -> Iterator[Subgraph]:
    """Yield the graphs `rows` of `data`, whose nodes are assigned by `parts`, in batches of at most `max_graphs`."""
    graph_sizes = np.bincount(parts)
    batch_ids = np.zeros(len(graph_sizes), np.int32)  # Batch 0 collects the excluded graphs.
    batch_ids[rows] = 1 + assign_batches(graph_sizes[rows], max_graphs)
    index = ClusterIndex(data, batch_ids[parts], int(batch_ids.max()) + 1)
    return (index.extract_subgraph(np.array([batch_id])) for batch_id in range(1, index.cluster_count))
