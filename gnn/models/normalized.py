"""GCNIII and CEN-DGCNN with `layer_type: normalized`, for graphs whose nodes have columns rather than text."""

from collections import deque
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.kernels.reference import Kernels
from nodelore.gnn.kernels.sparse import DenseMatrix, SparseMatrix
from nodelore.gnn.models.base import Encoder, Projection
from nodelore.gnn.models.cen_dgcnn import ChannelEncoder
from nodelore.gnn.models.config import CenDgcnnConfig, GcniiiConfig, ModelSettings

_NORM_MOMENTUM = 0.5
"""A full-batch epoch is one step, so the running statistics must follow the weights closely."""
_BIN_COUNT, _DEGREE_BIN_COUNT = 8, 12
_MAX_BINNED_COLUMNS, _MAX_QUANTILE_ROWS = 128, 100_000


class QuantileEmbedding(nn.Module):
    """Projects a piecewise-linear encoding of the dense `block`, whose knots are its quantiles in the training graph.

    A network learns steps and skewed effects from it more easily than from the numbers (Gorishniy et al. 2022).
    """

    knots: Tensor

    def __init__(self, block: DenseMatrix, width: int, kernels: Kernels) -> None:
        super().__init__()
        self.projection = Projection([block.column_count * _BIN_COUNT], width, kernels, bias=False)
        knots = torch.zeros(block.column_count, _BIN_COUNT + 1)
        if block.row_count:  # A mini-batch network is created on an empty graph, and then loads the knots.
            rows = torch.arange(
                0, block.row_count, 1 + block.row_count // _MAX_QUANTILE_ROWS, device=block.matrix.device
            )
            knots = block.select_rows(rows).to_tensor().cpu().quantile(torch.linspace(0, 1, _BIN_COUNT + 1), dim=0).T
        self.register_buffer("knots", knots.contiguous())

    def forward(self, block: DenseMatrix) -> Tensor:
        fractions = (block.to_tensor()[..., None] - self.knots[:, :-1]) / self.knots.diff().clamp_min(1e-6)
        return self.projection(fractions.clamp_(0, 1).sub_(0.5).flatten(1))


class ResidualBlocks(nn.Module):
    """With Z = BatchNorm(H_l-1), and M the `channel_count` aggregates of Z that the encoder computes:

        H_0 = dropout(X) W_e + b_e + bins(X) W_b + bins(log degree) W_d
        H_l = H_l-1 + dropout(ReLU(Z W_self + M W_neighbours + b)) W_out

    Separate weights for Z and M let a label depend on how a node differs from its neighbours.
    """

    def __init__(
        self, config: ModelSettings, data: GraphData, layer_count: int, channel_count: int, kernels: Kernels
    ) -> None:
        super().__init__()
        width, self.kernels, self.dropout = config.hidden_size, kernels, config.dropout or 0.0
        self.embedding = Projection(data.deep, width, kernels, config.input_dropout or 0.0)
        self.degree_embedding = Projection([_DEGREE_BIN_COUNT], width, kernels, bias=False)
        self.quantile_embeddings = nn.ModuleDict(
            {
                str(index): QuantileEmbedding(block, width, kernels)
                for index, block in enumerate(data.deep)
                if isinstance(block, DenseMatrix) and not block.trainable and block.column_count <= _MAX_BINNED_COLUMNS
            }
        )
        self.norms = nn.ModuleList(nn.BatchNorm1d(width, momentum=_NORM_MOMENTUM) for _ in range(layer_count + 1))
        self.inner = nn.ModuleList(nn.Linear((1 + channel_count) * width, width) for _ in range(layer_count))
        self.outer = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(layer_count))

    def embed_features(self, data: GraphData) -> Tensor:
        """Return H_0 of `data`, [num_nodes, hidden_size]."""
        octaves = (data.adjacency.degrees[:, None] + 1).log2() - torch.arange(_DEGREE_BIN_COUNT, device=data.device)
        h = self.embedding(data.deep) + self.degree_embedding(octaves.clamp_(0, 1) - 0.5)
        return sum((embed(data.deep[int(index)]) for index, embed in self.quantile_embeddings.items()), h)

    def update_nodes(self, layer: int, h: Tensor, z: Tensor, messages: Tensor) -> Tensor:
        """Return the output of `layer` from its input `h`, the normalised input `z` and its aggregates `messages`."""
        hidden = self.inner[layer](torch.cat([z, messages], 1)).relu_()
        hidden = self.kernels.apply_dropout(hidden, self.dropout if self.training else 0.0)
        return h.addmm(hidden, self.outer[layer].get_parameter("weight").T)


class NormalizedGcn(Encoder):
    """`ResidualBlocks` with one channel: the normalised adjacency."""

    def __init__(self, config: GcniiiConfig, data: GraphData, output_size: int, kernels: Kernels) -> None:
        super().__init__(config, kernels)
        self.blocks = ResidualBlocks(config, data, self.config.layers, 1, kernels)
        self.prediction = Projection([config.hidden_size], output_size, kernels)

    def iter_hidden_layers(self, data: GraphData) -> Iterator[Tensor]:
        h = self.blocks.embed_features(data)
        for layer, norm in enumerate(self.blocks.norms):
            yield (z := norm(h))
            if layer < self.config.layers:
                h = self.blocks.update_nodes(layer, h, z, self.kernels.multiply_sparse(data.adjacency.gcn_matrix, z))

    def embed_nodes(self, data: GraphData) -> Tensor:
        return deque(self.iter_hidden_layers(data), maxlen=1)[0]

    def apply_output_layer(self, data: GraphData, hidden: Tensor) -> Tensor:
        """Project `hidden`. `data` is unused."""
        return self.prediction(hidden)


class NormalizedCenDgcnn(ChannelEncoder):
    """`ResidualBlocks` with CEN-DGCNN's channels, whose edge weights attention updates in every layer."""

    def __init__(self, config: CenDgcnnConfig, data: GraphData, output_size: int, kernels: Kernels) -> None:
        super().__init__(config, data, kernels)
        layer_count, width, channel_count = self.config.layers, config.hidden_size, len(self.directions)
        self.blocks = ResidualBlocks(config, data, layer_count, channel_count, kernels)
        self.prediction = Projection([width], output_size, kernels)
        self.edge_scorers = Projection(data.edge, self.scorer_count, kernels) if self.scorer_count else None
        self.scorers = nn.Parameter(0.01 * torch.randn(layer_count, width, 2 * channel_count))

    def iter_states(self, data: GraphData) -> Iterator[tuple[Tensor, Tensor]]:
        channels, h = self.get_channels(data), self.blocks.embed_features(data)
        weights, log_weights = self.compute_initial_weights(data)
        yield (z := self.blocks.norms[0](h)), weights
        for layer, scorers in enumerate(self.scorers):
            if self.config.attention:
                weights, log_weights = self.update_weights(channels, log_weights, z, scorers)
            sent = self.apply_inner_factor(channels, log_weights, z)
            messages = self.kernels.multiply_sparse(SparseMatrix(channels.outer_factor, weights), sent)
            h = self.blocks.update_nodes(layer, h, z, messages.view(len(h), -1))
            yield (z := self.blocks.norms[layer + 1](h)), weights
