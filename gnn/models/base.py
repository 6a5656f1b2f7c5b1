"""The encoder interface, and the linear layer that every encoder uses."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.kernels.reference import Kernels
from nodelore.gnn.kernels.sparse import DenseMatrix, FeatureMatrix, IndexedMatrix


class Encoder(nn.Module, ABC):
    """Maps a graph to one row per output node. Subclasses are constructed as `(config, data, output_size, kernels)`.

    The name of an attribute that holds a parameter or a buffer is a key in saved weights, and must not change.
    """

    def __init__(self, config: Any, kernels: Kernels) -> None:
        super().__init__()
        self.config, self.kernels = config, kernels

    @abstractmethod
    def embed_nodes(self, data: GraphData) -> Tensor:
        """Compute the last hidden layer, of shape [nodes, hidden_size]."""

    @abstractmethod
    def apply_output_layer(self, data: GraphData, hidden: Tensor) -> Tensor:
        """Map `hidden`, the result of `embed_nodes` on `data`, to shape [output nodes, output_size]."""

    def iter_hidden_layers(self, data: GraphData) -> Iterator[Tensor]:
        """Yield each hidden layer of a whole graph, for diagnostics."""
        yield self.embed_nodes(data)

    def forward(self, data: GraphData) -> Tensor:
        return self.apply_output_layer(data, self.embed_nodes(data))

    def propagate_gcn(self, data: GraphData, x: Tensor, hop_count: int) -> Tensor:
        """Multiply `x` by the GCN matrix of `data`, for the nodes within `hop_count` hops of an output node."""
        return self.kernels.multiply_sparse(data.receptive_field.slice_matrix(data.adjacency.gcn_matrix, hop_count), x)

    def get_dropout_rate(self, rate: float) -> float:
        """Return `rate` in training mode and 0 in evaluation mode."""
        return rate if self.training else 0.0


class Projection(nn.Module):
    """dropout([X_1 | X_2 | ...]) W + b, without concatenating the blocks.

    Args:
        inputs: Each input block, or its column count. A trainable block is copied into a parameter.
        output_size: Number of output columns.
        kernels: The back end.
        dropout: Dropout rate on the inputs, except on an `IndexedMatrix`.
        bias: Whether to add b.
    """

    def __init__(
        self,
        inputs: Sequence[FeatureMatrix | IndexedMatrix | int],
        output_size: int,
        kernels: Kernels,
        dropout: float = 0.0,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.kernels, self.dropout = kernels, dropout
        input_sizes = [block if isinstance(block, int) else block.column_count for block in inputs]
        bound = sum(input_sizes) ** -0.5
        self.weights = nn.ParameterList(torch.empty(size, output_size).uniform_(-bound, bound) for size in input_sizes)
        self.bias = nn.Parameter(torch.empty(output_size).uniform_(-bound, bound)) if bias else None
        self.features = nn.ParameterDict(
            {
                str(index): block.matrix.clone()
                for index, block in enumerate(inputs)
                if isinstance(block, DenseMatrix) and block.trainable
            }
        )

    def init_glorot(self) -> Self:
        """Reinitialise W from the Glorot uniform distribution, as the GCN and GAT papers do."""
        bound = (6 / (sum(map(len, self.weights)) + self.weights[0].shape[1])) ** 0.5
        for weight in self.weights:
            nn.init.uniform_(weight, -bound, bound)
        return self

    def forward(self, x: Sequence[FeatureMatrix | IndexedMatrix] | Tensor) -> Tensor:
        blocks = [DenseMatrix(x)] if isinstance(x, Tensor) else x
        out = self._project_block(0, blocks[0])
        for index in range(1, len(blocks)):
            out += self._project_block(index, blocks[index])
        return out if self.bias is None else out.add_(self.bias)

    def _project_block(self, index: int, block: FeatureMatrix | IndexedMatrix) -> Tensor:
        weight = self.weights[index]
        if isinstance(block, IndexedMatrix):
            if isinstance(block.unique_rows, DenseMatrix) and block.unique_rows.row_count > len(block.rows):
                return self.kernels.project_block(block.unique_rows.select_rows(block.rows), weight)
            return self.kernels.project_block(block.unique_rows, weight).index_select(0, block.rows)
        if isinstance(block, DenseMatrix) and block.trainable:
            block = replace(block, matrix=self.features[str(index)])
        return self.kernels.project_block(block, weight, self.dropout if self.training else 0.0)


def compute_mapping_coefficients(lambda_: float, layer_count: int) -> Tensor:
    """Return ln(`lambda_` / l + 1), the coefficient of W_l in identity mapping, with shape [`layer_count`, 1, 1]."""
    return (lambda_ / torch.arange(1, layer_count + 1)).log1p().view(-1, 1, 1)
