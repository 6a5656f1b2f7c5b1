"""Networks that decouple propagation from their two weight matrices: GCN-V and APPNP."""

import torch
from torch import Tensor, nn

from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.kernels.reference import Kernels, ResidualStackSpec
from nodelore.gnn.models.base import Encoder, Projection
from nodelore.gnn.models.config import AppnpConfig, GcnVConfig


class GcnV(Encoder):
    """A GCN whose middle layers are H <- G H."""

    def __init__(self, config: GcnVConfig, data: GraphData, output_size: int, kernels: Kernels) -> None:
        super().__init__(config, kernels)
        hidden_size = config.hidden_size
        self.first = Projection(data.deep, hidden_size, kernels, self.config.input_dropout, bias=False).init_glorot()
        self.last = Projection([hidden_size], output_size, kernels, self.config.dropout, bias=False).init_glorot()
        self.first_bias, self.last_bias = nn.Parameter(torch.zeros(hidden_size)), nn.Parameter(torch.zeros(output_size))

    def embed_nodes(self, data: GraphData) -> Tensor:
        hop_count = self.config.layers - 1
        h = (self.propagate_gcn(data, self.first(data.deep), hop_count) + self.first_bias).relu()
        spec = ResidualStackSpec(data.adjacency.gcn_matrix, data.receptive_field.list_layer_sizes(hop_count, 1), 0)
        return h if hop_count == 1 else self.kernels.apply_residual_stack(spec, h, h)

    def apply_output_layer(self, data: GraphData, hidden: Tensor) -> Tensor:
        """Apply the last graph convolution to `hidden` over `data`."""
        return self.propagate_gcn(data, self.last(hidden), 0) + self.last_bias


class Appnp(Encoder):
    """Z_0 = dropout(ReLU(dropout(X) W_1)) W_2, then Z <- (1 - alpha) G Z + alpha Z_0."""

    def __init__(self, config: AppnpConfig, data: GraphData, output_size: int, kernels: Kernels) -> None:
        super().__init__(config, kernels)
        self.first = Projection(data.deep, config.hidden_size, kernels, self.config.input_dropout, bias=False)
        self.last = Projection([config.hidden_size], output_size, kernels, self.config.dropout, bias=False)

    def embed_nodes(self, data: GraphData) -> Tensor:
        return self.first(data.deep).relu()

    def apply_output_layer(self, data: GraphData, hidden: Tensor) -> Tensor:
        """Project `hidden` to Z_0 and propagate it over `data`."""
        z, row_counts = self.last(hidden), data.receptive_field.list_layer_sizes(self.config.layers)
        spec = ResidualStackSpec(data.adjacency.gcn_matrix, row_counts, self.config.alpha)
        return self.kernels.apply_residual_stack(spec, z, z)
