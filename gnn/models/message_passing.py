"""Networks with a weight matrix and at most one hop of aggregation per layer: GCN, GraphSAGE, GAT and the MLP."""

from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.kernels.reference import Kernels, compute_log_weights
from nodelore.gnn.kernels.sparse import FeatureMatrix, SparseMatrix
from nodelore.gnn.models.base import Encoder, Projection
from nodelore.gnn.models.config import GatConfig


class MessagePassingEncoder(Encoder):
    """H <- activation(norm(aggregate(dropout(H) W) + b)), with neither norm nor activation in the last layer."""

    activation: Callable[[Tensor], Tensor] = staticmethod(torch.relu)
    projection_count = 1
    """The number of matrices, each as wide as the layer's output, that are concatenated in W."""

    def __init__(self, config: Any, data: GraphData, output_size: int, kernels: Kernels) -> None:
        super().__init__(config, kernels)
        self.layer_sizes = [self.hidden_size] * (config.layers - 1) + [output_size]
        inputs: list[Sequence[FeatureMatrix | int]] = [data.deep, *([size] for size in self.layer_sizes[:-1])]
        dropout_rates = [config.input_dropout] + [config.dropout] * (config.layers - 1)
        self.projections = nn.ModuleList(
            Projection(blocks, self.projection_count * size, kernels, rate, bias=False).init_glorot()
            for blocks, size, rate in zip(inputs, self.layer_sizes, dropout_rates, strict=True)
        )
        self.biases = nn.ParameterList(torch.zeros(size) for size in self.layer_sizes)
        norm_class = nn.BatchNorm1d if getattr(config, "hidden_norm", False) else nn.Identity
        self.norms = nn.ModuleList(norm_class(size) for size in self.layer_sizes[:-1])

    @property
    def hidden_size(self) -> int:
        return self.config.hidden_size

    @abstractmethod
    def aggregate_neighbours(self, data: GraphData, z: Tensor, layer: int, hop_count: int) -> Tensor:
        """Combine each node's projected features with those of its neighbours.

        Args:
            data: The graph.
            z: dropout(H) W, with one row per node within `hop_count` + 1 hops of an output node.
            layer: The layer's index.
            hop_count: The number of layers that follow. The result has one row per node within so many hops.
        """

    def iter_hidden_layers(self, data: GraphData) -> Iterator[Tensor]:
        h = None
        for layer, norm in enumerate(self.norms):
            yield (h := self.activation(norm(self._apply_layer(data, h, layer))))
        if h is None:
            yield self._apply_layer(data, None, 0)

    def embed_nodes(self, data: GraphData) -> Tensor:
        return deque(self.iter_hidden_layers(data), maxlen=1)[0]

    def apply_output_layer(self, data: GraphData, hidden: Tensor) -> Tensor:
        """Apply the last layer to `hidden` over `data`. In a one-layer model, `hidden` is already the output."""
        return self._apply_layer(data, hidden, len(self.norms)) if self.norms else hidden

    def _apply_layer(self, data: GraphData, h: Tensor | None, layer: int) -> Tensor:
        z = self.projections[layer](data.deep if h is None else h)
        return self.aggregate_neighbours(data, z, layer, len(self.norms) - layer) + self.biases[layer]


class Gcn(MessagePassingEncoder):
    """H <- ReLU(G H W + b)"""

    def aggregate_neighbours(self, data: GraphData, z: Tensor, layer: int, hop_count: int) -> Tensor:
        """Multiply `z` by the GCN matrix of `data` within `hop_count` hops. `layer` is unused."""
        return self.propagate_gcn(data, z, hop_count)


class Mlp(MessagePassingEncoder):
    """H <- ReLU(H W + b)"""

    def aggregate_neighbours(self, data: GraphData, z: Tensor, layer: int, hop_count: int) -> Tensor:
        """Select the rows of `z` for the output nodes of `data`. `layer` and `hop_count` are unused."""
        return z[: data.receptive_field.count_nodes(0)]


class Sage(MessagePassingEncoder):
    """h_i <- ReLU(h_i W_root + mean over neighbours j of h_j W_neighbour + b)"""

    projection_count = 2

    def aggregate_neighbours(self, data: GraphData, z: Tensor, layer: int, hop_count: int) -> Tensor:
        """Add the neighbour mean in `data` to the root half of `z`, within `hop_count` hops. `layer` is unused."""
        root_terms, neighbour_terms = z.chunk(2, dim=1)
        matrix = data.receptive_field.slice_matrix(data.adjacency.mean_matrix, hop_count)
        return root_terms[: matrix.row_count] + self.kernels.multiply_sparse(matrix, neighbour_terms)


class Gat(MessagePassingEncoder):
    """Per head, with z = h W:  h_i <- ELU(sum_j softmax_j(ln w_ij + LeakyReLU(u . z_i + v . z_j)) z_j + b)

    j runs over i and its neighbours, and w is the edge weight.
    """

    activation = staticmethod(nn.functional.elu)

    def __init__(self, config: GatConfig, data: GraphData, output_size: int, kernels: Kernels) -> None:
        super().__init__(config, data, output_size, kernels)
        head_counts = [config.heads] * (config.layers - 1) + [1]
        self.attention = nn.ParameterList(
            nn.init.xavier_uniform_(torch.empty(2 * head_count, size // head_count)).view(2, head_count, -1)
            for head_count, size in zip(head_counts, self.layer_sizes, strict=True)
        )

    @property
    def hidden_size(self) -> int:
        """The configured size, rounded up to a multiple of the head count."""
        return -(-self.config.hidden_size // self.config.heads) * self.config.heads

    def aggregate_neighbours(self, data: GraphData, z: Tensor, layer: int, hop_count: int) -> Tensor:
        """Average `z` over the neighbours in `data` with the attention of `layer`, within `hop_count` hops."""
        adjacency, vectors = data.adjacency, self.attention[layer]  # [u or v, heads, head size]
        head_count = vectors.shape[1]
        matrix = data.receptive_field.slice_matrix(adjacency.gcn_matrix, hop_count)
        pattern, entries = matrix.pattern.expand_heads(head_count)
        # One product with a block-diagonal matrix scores every head, without a [nodes, hidden_size] temporary.
        row_scores, column_scores = ((z @ torch.block_diag(*side).T).flatten() for side in vectors)
        prior = adjacency.build_matrix(compute_log_weights(adjacency.pair_weights), 0).values.index_select(0, entries)
        weights, _ = self.kernels.compute_attention(pattern, prior, row_scores[: pattern.shape[0]], column_scores)
        weights = self.kernels.apply_dropout(weights, self.get_dropout_rate(self.config.attention_dropout))
        out = self.kernels.multiply_sparse(SparseMatrix(pattern, weights), z.reshape(len(z) * head_count, -1))
        return out.reshape(-1, z.shape[1])
