"""Edge weights, and the normalised adjacency matrices built from them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy.sparse import csr_array, diags_array
from torch import Tensor

from nodelore.gnn.graph.receptive_field import ReceptiveField
from nodelore.gnn.graph.topology import Topology
from nodelore.gnn.kernels.sparse import SparseMatrix


class EdgeWeights:
    """The weights of a topology's edges, arcs and pairs, each computed on first access.

    Weights of duplicate edges are summed. A pair has the larger of its two arcs' weights, so adding the reverse of
    a directed edge has no effect on it. Weights are divided by `unit`, since a model's self-loops have the weight 1.

    Args:
        topology: The edges.
        values: Non-negative weights of shape [num_edges]. None gives every arc the weight 1.
        unit: The weight that is scaled to 1. A model passes that of its training graph.
    """

    def __init__(self, topology: Topology, values: np.ndarray | None = None, unit: float | None = None) -> None:
        self.topology, self.values, self._unit = topology, values, unit
        self._mean_matrices: dict[str, SparseMatrix] = {}

    @cached_property
    def tensor(self) -> Tensor | None:
        """An unscaled copy of `values` on the graph's device."""
        return None if self.values is None else torch.tensor(self.values, device=self.topology.device)

    @cached_property
    def unit(self) -> float:
        """The divisor of the weights: by default the mean of the positive pair weights."""
        if self._unit or self.values is None:
            return self._unit or 1.0
        pair_weights = self._unscaled_weights[1]
        return pair_weights[pair_weights > 0].mean() if pair_weights.any() else 1.0

    @cached_property
    def arc_weights(self) -> np.ndarray:
        """float32 [num_arcs]"""
        if self.values is None:
            return np.ones(len(self.topology.arcs[0]), np.float32)
        return (self._unscaled_weights[0] / self.unit).astype(np.float32)

    @cached_property
    def pair_weights(self) -> Tensor:
        """float32 [num_pairs]"""
        if self.values is None:
            return torch.ones(self.topology.num_pairs, device=self.topology.device)
        return self.topology.to_tensor((self._unscaled_weights[1] / self.unit).astype(np.float32))

    def get_mean_matrix(self, direction: str) -> SparseMatrix:
        """Return the cached matrix whose row i averages i's successors ("out"), predecessors ("in") or "both"."""
        if direction not in self._mean_matrices:
            arcs = csr_array((self.arc_weights, self.topology.arcs), shape=(self.topology.num_nodes,) * 2)
            matrix = arcs if direction == "out" else arcs.T.tocsr() if direction == "in" else arcs.maximum(arcs.T)
            degrees = matrix.sum(axis=1)
            means = diags_array(1 / np.where(degrees > 0, degrees, 1)) @ matrix
            self._mean_matrices[direction] = SparseMatrix.from_scipy(means, self.topology.device)
        return self._mean_matrices[direction]

    @cached_property
    def _unscaled_weights(self) -> tuple[np.ndarray, np.ndarray]:
        """The arc weights and the pair weights."""
        assert self.values is not None
        topology, pair_weights = self.topology, np.zeros(self.topology.num_pairs)
        arc_weights = np.bincount(topology.edge_to_arc, self.values[topology.arc_edges], len(topology.arcs[0]))
        np.maximum.at(pair_weights, topology.arc_to_pair, arc_weights)
        return arc_weights, pair_weights


@dataclass(frozen=True, eq=False)
class Adjacency:
    """The undirected, weighted adjacency A among the nodes of a receptive field. Degrees D count all neighbours."""

    edge_weights: EdgeWeights
    receptive_field: ReceptiveField
    pair_mask: Tensor | None = None
    """bool [num_pairs]: the pairs that pass messages. None selects all."""

    @classmethod
    def from_edges(
        cls,
        num_nodes: int,
        sources: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray | None = None,
        device: torch.device | str = "cpu",
        unit: float | None = None,
        undirected_mask: np.ndarray | None = None,
    ) -> Self:
        """Build the adjacency of a whole graph.

        Args:
            num_nodes: Number of nodes.
            sources: Source node of each edge, integers of shape [num_edges].
            targets: Target node of each edge, likewise.
            weights: Non-negative weights of shape [num_edges], or None.
            device: Device of the matrices.
            unit: The weight that is scaled to 1. Default: the mean pair weight.
            undirected_mask: bool [num_edges]: the edges that also stand for their reverse. Default: none.
        """
        topology = Topology(num_nodes, sources, targets, device, undirected_mask)
        return cls(EdgeWeights(topology, weights, unit), ReceptiveField(topology))

    @cached_property
    def pair_weights(self) -> Tensor:
        """float32 [num_pairs], zero where `pair_mask` is False."""
        weights = self.edge_weights.pair_weights
        return weights if self.pair_mask is None else weights * self.pair_mask

    @cached_property
    def degrees(self) -> Tensor:
        """The weighted degree of each node of the receptive field."""
        field = self.receptive_field
        return field.select_rows(self.sum_by_node(self.pair_weights), len(field.node_counts))

    @cached_property
    def gcn_matrix(self) -> SparseMatrix:
        """(D + I)^-1/2 (A + I) (D + I)^-1/2"""
        matrix, scale = self.build_matrix(self.pair_weights, 1), (self.degrees + 1).rsqrt()
        values = matrix.values.mul_(scale.index_select(0, matrix.pattern.rows))
        return SparseMatrix(matrix.pattern, values.mul_(scale.index_select(0, matrix.pattern.indices)), symmetric=True)

    @cached_property
    def mean_matrix(self) -> SparseMatrix:
        """D^-1 A, with a row of zeros for an isolated node."""
        matrix, divisors = self.build_matrix(self.pair_weights, 0), self.degrees.masked_fill(self.degrees == 0, 1)
        return SparseMatrix(matrix.pattern, matrix.values / divisors[matrix.pattern.rows])

    def sum_by_node(self, pair_values: Tensor) -> Tensor:
        """Add each of `pair_values` [num_pairs] to both nodes of its pair, giving shape [num_nodes]."""
        topology = self.edge_weights.topology
        (low, high), sums = topology.pair_index, pair_values.new_zeros(topology.num_nodes)
        return sums.index_add_(0, low, pair_values).index_add_(0, high, pair_values)

    def build_matrix(self, pair_values: Tensor, diagonal: float) -> SparseMatrix:
        """Build the symmetric matrix with `pair_values` [num_pairs] off the diagonal and `diagonal` on it."""
        field, values = self.receptive_field, torch.cat([pair_values, pair_values.new_full((1,), diagonal)])
        return SparseMatrix(field.pattern, values.index_select(0, field.entry_to_pair))
