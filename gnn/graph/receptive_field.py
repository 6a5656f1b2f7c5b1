"""The nodes that a set of outputs depends on, ordered by hop distance."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import Tensor

from nodelore.gnn.graph.topology import Topology
from nodelore.gnn.kernels.sparse import SparseMatrix, SparsityPattern


def find_hop_frontiers(topology: Topology, seed_nodes: np.ndarray, hop_count: int) -> list[np.ndarray]:
    """Search `topology` breadth first from `seed_nodes`, ignoring edge direction, for at most `hop_count` hops.

    Returns:
        `seed_nodes`, then the nodes first visited at each hop, in order of discovery. No later frontier is empty.
    """
    visited, frontiers = np.zeros(topology.num_nodes, bool), [seed_nodes]
    for _ in range(hop_count):
        visited[frontiers[-1]] = True
        neighbours = topology.neighbours[frontiers[-1]].indices
        if not len(unvisited := neighbours[~visited[neighbours]]):
            break
        frontiers.append(unvisited[np.sort(np.unique(unvisited, return_index=True)[1])])
    return frontiers


@dataclass(frozen=True, eq=False)
class ReceptiveField:
    """The nodes that can affect the output nodes, nearest first, so that each layer computes a prefix of the rows.

    The outputs are exact. With few labels, most rows of the last layers and all unlabelled components are skipped.
    """

    topology: Topology
    nodes: Tensor | None = None
    """int64 node indices. None selects all nodes, in order."""
    node_counts: tuple[int, ...] = ()
    """The number of `nodes` within 0, 1, 2... hops of an output node."""

    def count_nodes(self, hop_count: int) -> int:
        """Return the number of nodes within `hop_count` hops of an output node."""
        return self.node_counts[: hop_count + 1][-1] if self.node_counts else self.topology.num_nodes

    def list_layer_sizes(self, max_hops: int, min_hops: int = 0) -> list[int]:
        """Return the row counts from `max_hops` down to `min_hops`: each layer's input, then the last one's output."""
        return [self.count_nodes(hop_count) for hop_count in range(max_hops, min_hops - 1, -1)]

    def select_rows(self, node_values: Tensor, hop_count: int) -> Tensor:
        """Select the rows of `node_values` [num_nodes, ...] for the nodes within `hop_count` hops."""
        nodes = self.nodes
        return node_values if nodes is None else node_values.index_select(0, nodes[: self.count_nodes(hop_count)])

    def slice_matrix(self, matrix: SparseMatrix, hop_count: int) -> SparseMatrix:
        """Return the leading block of `matrix` that a layer reads when `hop_count` more layers follow it."""
        return matrix.slice_leading(self.count_nodes(hop_count), self.count_nodes(hop_count + 1))

    @property
    def pattern(self) -> SparsityPattern:
        """The pattern of `topology.neighbours` among `nodes`, in their order."""
        return self._entries[0]

    @property
    def entry_to_pair(self) -> Tensor:
        """The pair index of each entry of `pattern`, or `num_pairs` on the diagonal."""
        return self._entries[1]

    @cached_property
    def _entries(self) -> tuple[SparsityPattern, Tensor]:
        matrix, nodes = self.topology.neighbours, None if self.nodes is None else self.nodes.cpu().numpy()
        matrix = matrix if nodes is None else matrix[nodes][:, nodes].sorted_indices()
        return SparsityPattern.from_scipy(matrix, self.topology.device), self.topology.to_tensor(matrix.data)
