"""The input of a network: a graph's adjacency and feature matrices."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import pyarrow as pa
import torch
from scipy.sparse import csr_array
from torch import Tensor

from nodelore.gnn.graph.adjacency import Adjacency, EdgeWeights
from nodelore.gnn.graph.receptive_field import ReceptiveField
from nodelore.gnn.graph.topology import Topology
from nodelore.gnn.kernels.sparse import FeatureMatrix, IndexedMatrix
from nodelore.pipeline.features import ColumnMatrix


@dataclass(frozen=True, eq=False)
class GraphData:
    """A graph and its features on one device, optionally restricted to the receptive field of some output nodes."""

    adjacency: Adjacency
    wide: tuple[FeatureMatrix, ...] = ()
    """One row per node of the graph, because the Wide output is normalised over all nodes."""
    deep: tuple[FeatureMatrix, ...] = ()
    """One row per node of the receptive field."""
    edge: tuple[IndexedMatrix, ...] = ()
    """One row per input edge."""
    output_index: Tensor | None = None
    """The output nodes, for a model that computes every node."""
    blocks_by_fingerprint: Mapping[str, FeatureMatrix] = field(default_factory=dict)
    """The node features of the whole graph."""
    class_features: Mapping[str, csr_array] = field(default_factory=dict)
    """The features of the class descriptions, by fingerprint."""
    name: str = "graph"
    """Selects the statistics that a model fitted on the training graph of this name."""
    node_columns: ColumnMatrix | None = None
    """The typed node columns of the whole graph, on the host."""
    edge_columns: ColumnMatrix | None = None
    """The typed columns of the whole graph's input edges, on the host."""
    node_ids: pa.Array | None = None
    """The id of each node of the whole graph, by which a saved run finds its training labels."""

    @property
    def edge_weights(self) -> EdgeWeights:
        return self.adjacency.edge_weights

    @property
    def receptive_field(self) -> ReceptiveField:
        return self.adjacency.receptive_field

    @property
    def topology(self) -> Topology:
        return self.edge_weights.topology

    @property
    def num_nodes(self) -> int:
        return self.topology.num_nodes

    @property
    def device(self) -> torch.device:
        return self.topology.device

    @property
    def node_blocks(self) -> tuple[FeatureMatrix, ...]:
        """The distinct matrices of `wide` and `deep`."""
        return tuple(dict.fromkeys(self.wide + self.deep))

    def mask_pairs(self, pair_mask: Tensor) -> Self:
        """Return a copy in which only the pairs of `pair_mask` (bool [num_pairs]) and of any earlier mask remain."""
        previous = self.adjacency.pair_mask
        adjacency = replace(self.adjacency, pair_mask=pair_mask if previous is None else pair_mask & previous)
        return replace(self, adjacency=adjacency)

    def map_node_blocks(self, transform: Callable[[FeatureMatrix], FeatureMatrix]) -> Self:
        """Apply `transform` once to each of `node_blocks`, so a matrix that `wide` and `deep` share stays shared."""
        results = {block: transform(block) for block in self.node_blocks}
        wide, deep = (tuple(results[block] for block in blocks) for blocks in (self.wide, self.deep))
        return replace(self, wide=wide, deep=deep)

    def to(self, device: torch.device) -> Self:
        """Copy a whole graph or a mini-batch to `device`. A receptive field or pair mask is not copied."""
        if self.device == device:
            return self
        topology, weights = self.topology, self.edge_weights
        endpoints = topology.sources, topology.targets
        return replace(
            self.map_node_blocks(lambda block: block.to(device)),
            adjacency=Adjacency.from_edges(
                self.num_nodes, *endpoints, weights.values, device, weights.unit, topology.undirected_mask
            ),
            edge=tuple(block.to(device) for block in self.edge),
        )
