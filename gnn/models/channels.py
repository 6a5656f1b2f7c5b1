"""CEN-DGCNN's edge channels: their sparsity patterns and initial weights."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from scipy.sparse import csr_array, vstack
from torch import Tensor

from nodelore.gnn.graph.adjacency import EdgeWeights
from nodelore.gnn.kernels.sparse import SparsityPattern

DIRECTIONS_BY_ENCODING = {
    "directed3": ("both", "out", "in"),
    "directed2": ("out", "in"),
    "out": ("out",),
    "in": ("in",),
    "undirected": ("undirected",),
}
"""out: A. in: its transpose. both: their sum. undirected: their maximum."""
SYMMETRIC_DIRECTIONS = ("both", "undirected")


class EdgeChannels:
    """P channels interleaved in one matrix, so that one kernel call computes all. Row i * P + p is node i in channel p.

    Each row has a self-loop, so no row or column sums to zero.

    Args:
        edge_weights: The graph's weighted edges. No reference to it is kept, so it can be a weak cache key.
        directions: The direction of each channel.
        doubly_stochastic: For each channel, whether its filter is doubly stochastic rather than row-normalised.
    """

    def __init__(self, edge_weights: EdgeWeights, directions: Sequence[str], doubly_stochastic: Sequence[bool]) -> None:
        topology, channel_count = edge_weights.topology, len(directions)
        self.directions, self.channel_count = directions, channel_count
        self.doubly_stochastic = np.array(doubly_stochastic)
        self.num_nodes, self.num_pairs, self.device = topology.num_nodes, topology.num_pairs, topology.device
        self.arc_to_pair, self.arc_weights = map(topology.to_tensor, (topology.arc_to_pair, edge_weights.arc_weights))
        (sources, targets), (low, high), nodes = topology.arcs, topology.pairs, np.arange(self.num_nodes)
        directed = {"out": (sources, targets), "in": (targets, sources)}
        symmetric = np.concatenate([low, high]), np.concatenate([high, low])
        edge_lists = [directed.get(direction, symmetric) for direction in directions] + [(nodes, nodes)] * channel_count
        rows, columns = (
            np.concatenate([edges[axis] * channel_count + n % channel_count for n, edges in enumerate(edge_lists)])
            for axis in (0, 1)
        )
        self._matrix = csr_array((np.arange(len(rows)), (rows, columns)), shape=(self.num_nodes * channel_count,) * 2)
        self._entry_order = topology.to_tensor(self._matrix.data)
        self.pattern = SparsityPattern.from_scipy(self._matrix, self.device)
        """Its columns are interleaved as its rows are."""

    def build_entry_weights(self, arc_weights: Sequence[Tensor]) -> Tensor:
        """Return the values of B + I at the entries of `pattern`, from one [num_arcs] tensor per channel."""
        parts = []
        for direction, weights in zip(self.directions, arc_weights, strict=True):
            if direction in SYMMETRIC_DIRECTIONS:
                zeros, reduction = weights.new_zeros(self.num_pairs), "sum" if direction == "both" else "amax"
                weights = zeros.scatter_reduce(0, self.arc_to_pair, weights, reduction).repeat(2)
            parts.append(weights)
        return torch.cat([*parts, parts[0].new_ones(self.pattern.shape[0])]).index_select(0, self._entry_order)

    @cached_property
    def inner_factor(self) -> tuple[SparsityPattern, Tensor]:
        """The pattern of the filters' right factor, and the index in `pattern` of each of its entries.

        Each node has a row of the identity, then its column of each doubly stochastic channel. An identity row has
        one entry, so its softmax is 1 whichever entry of `pattern` it reads.
        """
        nodes, transposed = np.arange(self.num_nodes), self.pattern.to_entry_indices().T.tocsr()
        first_rows = nodes * self.channel_count
        identity = csr_array(
            (transposed.data[transposed.indptr[first_rows]], first_rows, np.arange(self.num_nodes + 1)),
            (self.num_nodes, transposed.shape[1]),
        )
        columns = first_rows[:, None] + np.flatnonzero(self.doubly_stochastic)
        rows = vstack([identity, transposed], format="csr")[np.column_stack([nodes, self.num_nodes + columns]).ravel()]
        factor = csr_array((rows.data, rows.indices // self.channel_count, rows.indptr), (rows.shape[0], len(nodes)))
        return SparsityPattern.from_scipy(factor, self.device), torch.as_tensor(rows.data, device=self.device)

    @cached_property
    def outer_factor(self) -> SparsityPattern:
        """`pattern` with its columns mapped to the rows of `inner_factor`.

        A doubly stochastic channel reads its transposed rows, and any other channel reads the identity rows.
        """
        nodes, channels = np.divmod(self._matrix.indices, self.channel_count)
        mask = self.doubly_stochastic
        offsets, rows_per_node = mask.cumsum() * mask, 1 + int(mask.sum())
        entries = self._matrix.data, nodes * rows_per_node + offsets[channels], self._matrix.indptr
        shape = self.pattern.shape[0], rows_per_node * self.num_nodes
        return SparsityPattern.from_scipy(csr_array(entries, shape), self.device)

    def gather_values(self, values: Tensor, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Read `values` [entries] at the node indices (`rows`, `columns`) in each channel.

        Returns:
            float32 of shape [len(rows), P], with 0 where a channel has no entry.
        """
        if not len(rows):
            return np.empty((0, self.channel_count), np.float32)
        matrix = csr_array((values.cpu().numpy(), self._matrix.indices, self._matrix.indptr), self._matrix.shape)
        coordinates = tuple(
            (nodes.astype(np.int64)[:, None] * self.channel_count + np.arange(self.channel_count)).ravel()
            for nodes in (rows, columns)
        )
        return matrix[coordinates].reshape(-1, self.channel_count)
