"""The Wide component."""

from torch import Tensor, nn

from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.kernels.reference import Kernels
from nodelore.gnn.kernels.sparse import FeatureMatrix
from nodelore.gnn.models.base import Encoder, Projection
from nodelore.gnn.models.config import ModelSettings


class Wide(Encoder):
    """Equation 12 of GCNIII: G BatchNorm(X W + b). Both G (Intersect memory) and the normalisation are optional."""

    def __init__(self, config: ModelSettings, data: GraphData, output_size: int, kernels: Kernels) -> None:
        super().__init__(config, kernels)
        self.linear = Projection(self.select_blocks(data), output_size, kernels)
        self.norm = nn.BatchNorm1d(output_size, affine=config.batch_norm_affine) if config.batch_norm else nn.Identity()

    def select_blocks(self, data: GraphData) -> tuple[FeatureMatrix, ...]:
        """Return the feature matrices that form X."""
        return data.wide

    def embed_nodes(self, data: GraphData) -> Tensor:
        return self.norm(self.linear(self.select_blocks(data)))

    def apply_output_layer(self, data: GraphData, hidden: Tensor) -> Tensor:
        """Propagate `hidden`, which has a row for every node, to the output nodes of `data`."""
        if not self.config.intersect_memory:
            return data.receptive_field.select_rows(hidden, 0)
        return self.propagate_gcn(data, data.receptive_field.select_rows(hidden, 1), 0)


class Linear(Wide):
    """The Wide component as a standalone model, on both the Wide and the Deep features."""

    def select_blocks(self, data: GraphData) -> tuple[FeatureMatrix, ...]:
        return data.node_blocks
