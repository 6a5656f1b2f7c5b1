"""CEN-DGCNN, with memory linear in the number of edges."""

from abc import abstractmethod
from collections import deque
from collections.abc import Iterator
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from nodelore.gnn.graph.adjacency import EdgeWeights
from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.kernels.reference import LEAKY_RELU_SLOPE, Kernels, compute_log_weights
from nodelore.gnn.kernels.sparse import DenseMatrix, SparseMatrix
from nodelore.gnn.models.base import Encoder, Projection, compute_mapping_coefficients
from nodelore.gnn.models.channels import DIRECTIONS_BY_ENCODING, SYMMETRIC_DIRECTIONS, EdgeChannels
from nodelore.gnn.models.config import CenDgcnnConfig

_INITIAL_RESIDUAL_GATES = (0.8, 0.1, 0.1)
_INITIAL_SYMMETRIC_GATE = 0.9


class ChannelEncoder(Encoder):
    """The edge channels and their attention, which both layer types of CEN-DGCNN share.

    Attributes:
        prediction: The output layer, which a subclass creates.
        edge_scorers: Maps edge features to `scorer_count` weights, if there are any. A subclass creates it.
    """

    prediction: Projection
    edge_scorers: Projection | None

    def __init__(self, config: CenDgcnnConfig, data: GraphData, kernels: Kernels) -> None:
        super().__init__(config, kernels)
        self.fixed_directions = DIRECTIONS_BY_ENCODING[config.encoding]
        self.learned_directions = ("out", "in") if len(self.fixed_directions) > 1 else self.fixed_directions
        self.scorer_count = config.edge_channels if data.edge else 0
        self.directions = self.fixed_directions + self.learned_directions * self.scorer_count
        self._channels: WeakKeyDictionary[EdgeWeights, EdgeChannels] = WeakKeyDictionary()

    @abstractmethod
    def iter_states(self, data: GraphData) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield H_l [num_nodes, hidden_size] and the values of T [entries], for l = 0 to L."""

    def get_channels(self, data: GraphData) -> EdgeChannels:
        """Return the channels of the edges of `data`, which are cached for as long as those edges exist."""
        if data.edge_weights not in self._channels:
            doubly_stochastic = [
                self.config.norm == "ds" or (self.config.norm == "mixed" and direction in SYMMETRIC_DIRECTIONS)
                for direction in self.directions
            ]
            self._channels[data.edge_weights] = EdgeChannels(data.edge_weights, self.directions, doubly_stochastic)
        return self._channels[data.edge_weights]

    def compute_initial_weights(self, data: GraphData) -> tuple[Tensor, Tensor]:
        """Return the values [entries] of T for `data` before the first layer, and their logarithms."""
        channels = self.get_channels(data)
        logits = compute_log_weights(channels.build_entry_weights(self._compute_arc_weights(data)))
        return self.kernels.compute_edge_softmax(channels.pattern, logits)

    def update_weights(
        self, channels: EdgeChannels, log_weights: Tensor, h: Tensor, scorers: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Apply the attention of `scorers` on `h` to the `log_weights` of `channels`. Returns T and its logarithms."""
        scores = self.kernels.project_block(DenseMatrix(h), scorers).unflatten(1, (2, -1))
        row_scores, column_scores = scores.transpose(0, 1).flatten(1)
        return self.kernels.compute_attention(
            channels.pattern, log_weights, row_scores, column_scores, 1 / self.config.layers
        )

    def apply_inner_factor(self, channels: EdgeChannels, log_weights: Tensor, h: Tensor) -> Tensor:
        """Return the operand of `channels.outer_factor` for the layer input `h` and the logarithms `log_weights`."""
        if not channels.doubly_stochastic.any():
            return h
        pattern, entries = channels.inner_factor
        column_weights, _ = self.kernels.compute_edge_softmax(pattern, log_weights.index_select(0, entries))
        return self.kernels.multiply_sparse(SparseMatrix(pattern, column_weights), h)

    def compute_last_state(self, data: GraphData) -> tuple[Tensor, Tensor]:
        """Return H_L and the last layer's values of T."""
        return deque(self.iter_states(data), maxlen=1)[0]

    def iter_hidden_layers(self, data: GraphData) -> Iterator[Tensor]:
        return (hidden for hidden, _ in self.iter_states(data))

    def embed_nodes(self, data: GraphData) -> Tensor:
        return self.compute_last_state(data)[0]

    def apply_output_layer(self, data: GraphData, hidden: Tensor) -> Tensor:
        """Project `hidden`. `data` is unused."""
        return self.prediction(hidden)

    def compute_edge_weights(self, data: GraphData) -> np.ndarray:
        """Return float32 [num_edges, 2 P]: for each input edge i -> j, the last layer's T_p[i, j], then T_p[j, i]."""
        values, endpoints = self.compute_last_state(data)[1], (data.topology.sources, data.topology.targets)
        channels = self.get_channels(data)
        return np.hstack([channels.gather_values(values, *nodes) for nodes in (endpoints, endpoints[::-1])])

    def _compute_arc_weights(self, data: GraphData) -> list[Tensor]:
        """Return the initial weights of each channel, of shape [num_arcs]."""
        channels, mask = self.get_channels(data), data.adjacency.pair_mask
        fixed = channels.arc_weights if mask is None else channels.arc_weights * mask[channels.arc_to_pair]
        weights = [fixed] * len(self.fixed_directions)
        if self.edge_scorers is not None:
            edges, arcs = data.topology.edge_arc_index
            # Edge embeddings are signed, and a weight must be non-negative.
            edge_scores = nn.functional.softplus(self.edge_scorers(data.edge)).index_select(0, edges)
            arc_scores = fixed.new_zeros(len(fixed), edge_scores.shape[1]).index_add(0, arcs, edge_scores)
            weights += [fixed * scores for scores in arc_scores.T for _ in self.learned_directions]
        return weights


class CenDgcnn(ChannelEncoder):
    """With h = dropout(H_l-1), sigma = LeakyReLU, and one sparse matrix T_p per channel:

        T_p <- softmax over each row of (ln T_p + sigma(u_p . h_i + v_p . h_j) / L)
        Y_p =  T_p h  (row),  or  T_p diag(1 / column sums of T_p) T_p' h  (ds)
        M_p =  zeta Y_p + eta H_l-2 + theta H_0
        H_l =  sigma((1 - delta_l) sum_p pi_p M_p + delta_l [M_1 | ... | M_P] W_l)

    (zeta, eta, theta) and pi are softmaxes of learned gates, and delta_l = ln(lambda / l + 1).
    """

    deltas: Tensor

    def __init__(self, config: CenDgcnnConfig, data: GraphData, output_size: int, kernels: Kernels) -> None:
        super().__init__(config, data, kernels)
        layer_count, width = self.config.layers, config.hidden_size
        scorer_count, channel_count = self.scorer_count, len(self.directions)
        self.embedding = Projection(data.deep, width, kernels, self.config.input_dropout)
        nn.init.zeros_(self.embedding.get_parameter("bias"))
        self.prediction = Projection([width], output_size, kernels, self.config.dropout)
        self.edge_scorers = Projection(data.edge, scorer_count, kernels) if scorer_count else None
        self.scorers = nn.Parameter(0.01 * torch.randn(layer_count, width, 2 * channel_count))  # u, then v
        bound, shape = (6 / (channel_count * width + width)) ** 0.5, (layer_count, channel_count * width, width)
        self.layer_weights = nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
        gates = torch.tensor([*_INITIAL_RESIDUAL_GATES, *[1.0] * channel_count])
        if channel_count > 1 and self.directions[0] in SYMMETRIC_DIRECTIONS:
            gates[-channel_count] = _INITIAL_SYMMETRIC_GATE / (1 - _INITIAL_SYMMETRIC_GATE) * (channel_count - 1)
        self.gates = nn.Parameter(gates.log().repeat(layer_count, 1))
        self.register_buffer("deltas", compute_mapping_coefficients(config.lambda_, layer_count), persistent=False)

    def iter_states(self, data: GraphData) -> Iterator[tuple[Tensor, Tensor]]:
        config, kernels, channels = self.config, self.kernels, self.get_channels(data)
        weights, log_weights = self.compute_initial_weights(data)
        initial = previous = current = nn.functional.leaky_relu(self.embedding(data.deep), LEAKY_RELU_SLOPE)
        yield current, weights
        for scorers, gates, matrix in zip(self.scorers, *self._fold_gates(), strict=True):
            h = kernels.apply_dropout(current, self.get_dropout_rate(config.hidden_dropout))
            if config.attention:
                weights, log_weights = self.update_weights(channels, log_weights, h, scorers)
            h = self.apply_inner_factor(channels, log_weights, h)
            filters = SparseMatrix(channels.outer_factor, weights)
            previous, current = current, kernels.merge_channels(filters, h, previous, initial, gates, matrix)
            yield current, weights

    def _fold_gates(self) -> tuple[Tensor, Tensor]:
        """Return, per layer, (eta, theta) / zeta, and a [P * D, D] matrix that includes zeta and identity mapping."""
        if self.config.framework == "mpnn":
            return self.gates.new_zeros(self.config.layers, 2), self.layer_weights
        identity = torch.eye(self.config.hidden_size, device=self.gates.device)
        identities = (self.gates[:, 3:].softmax(1)[:, :, None, None] * identity).flatten(1, 2)
        zeta, residual_gates = self.gates[:, :3].softmax(1).split([1, 2], dim=1)
        return residual_gates / zeta, zeta[:, :, None] * torch.lerp(identities, self.layer_weights, self.deltas)
