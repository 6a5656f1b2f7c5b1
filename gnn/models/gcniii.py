"""The Deep component of GCNIII, which by itself is GCNII."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.kernels.reference import Kernels, ResidualStackSpec
from nodelore.gnn.models.base import Encoder, Projection, compute_mapping_coefficients
from nodelore.gnn.models.config import GcniiConfig


class ResidualGcn(Encoder):
    """Equations 8 to 10, with the layer of equation 6:

        H_0 = ReLU(dropout(X) W_e + b_e)
        H_l = ReLU(((1 - alpha) G dropout(H_l-1) + alpha H_0) ((1 - beta_l) I + beta_l W_l))
        out = dropout(H_L) W_p + b_p

    G is the normalised adjacency with self-loops, and beta_l = ln(lambda / l + 1).
    """

    betas: Tensor

    def __init__(self, config: GcniiConfig, data: GraphData, output_size: int, kernels: Kernels) -> None:
        super().__init__(config, kernels)
        hidden_size = config.hidden_size
        self.embedding = Projection(data.deep, hidden_size, kernels, self.config.input_dropout)
        if config.identity_mapping:
            bound, shape = hidden_size**-0.5, (config.layers, hidden_size, hidden_size)
            self.layer_weights = nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
            self.register_buffer("betas", compute_mapping_coefficients(config.lambda_, config.layers), persistent=False)
        self.prediction = Projection([hidden_size], output_size, kernels)

    def embed_nodes(self, data: GraphData) -> Tensor:
        initial, spec = self._embed_features(data), self._build_stack_spec(data, self.config.layers)
        h = self.kernels.apply_dropout(initial, spec.dropout)
        return self.kernels.apply_residual_stack(spec, h, initial, self._compute_layer_matrices())

    def iter_hidden_layers(self, data: GraphData) -> Iterator[Tensor]:
        yield (h := (initial := self._embed_features(data)))
        matrices = self._compute_layer_matrices()
        for matrix in [None] * self.config.layers if matrices is None else matrices.split(1):
            yield (h := self.kernels.apply_residual_stack(self._build_stack_spec(data, 1), h, initial, matrix))

    def apply_output_layer(self, data: GraphData, hidden: Tensor) -> Tensor:
        """Project `hidden`, to which the residual stack has already applied dropout. `data` is unused."""
        return self.prediction(hidden)

    def _embed_features(self, data: GraphData) -> Tensor:
        embedded = self.embedding(data.deep)
        return embedded.relu_() if self.config.embedding_activation else embedded

    def _build_stack_spec(self, data: GraphData, layer_count: int) -> ResidualStackSpec:
        return ResidualStackSpec(
            data.adjacency.gcn_matrix,
            data.receptive_field.list_layer_sizes(layer_count),
            alpha=self.config.alpha if self.config.initial_residual else 0.0,
            relu=self.config.layer_activation,
            dropout=self.get_dropout_rate(self.config.dropout),
            skip=self.config.skip,
        )

    def _compute_layer_matrices(self) -> Tensor | None:
        """Return (1 - beta_l) I + beta_l W_l for every layer, or None without identity mapping."""
        if not self.config.identity_mapping:
            return None
        return torch.lerp(torch.eye(self.config.hidden_size, device=self.betas.device), self.layer_weights, self.betas)
