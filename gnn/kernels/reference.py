"""The operators of the models in plain torch. They run on any device, and the other back ends must match them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from nodelore.gnn.kernels.sparse import FeatureMatrix, SparseMatrix, SparsityPattern

LEAKY_RELU_SLOPE = 0.2
"""The negative slope of every LeakyReLU."""
_LOG_OF_ZERO = -1e4


def compute_log_weights(weights: Tensor) -> Tensor:
    """Return ln(`weights`) as edge softmax logits. A zero weight gives a finite logit whose softmax is exactly 0."""
    return weights.masked_fill(weights == 0, 1).log().masked_fill(weights == 0, _LOG_OF_ZERO)


@dataclass(frozen=True)
class ResidualStackSpec:
    """The non-trainable arguments of `Kernels.apply_residual_stack`."""

    adjacency: SparseMatrix
    row_counts: Sequence[int]
    """Rows of the input, then of each layer's output. Each layer computes only its leading rows."""
    alpha: float
    """The weight of the initial residual."""
    relu: bool = False
    dropout: float = 0.0
    skip: bool = False
    """Whether each layer's input is added to its output, before the ReLU."""


class Kernels:
    """The reference back end. The others override the operators that they accelerate."""

    dtype = torch.float32
    """The dtype of the operands of dense products. Every operator takes and returns float32."""

    @contextmanager
    def use_precision(self, dtype: torch.dtype) -> Iterator[None]:
        """Compute dense products in `dtype` within the context."""
        previous, self.dtype = self.dtype, dtype
        try:
            yield
        finally:
            self.dtype = previous

    def multiply_dense(self, x: Tensor, weight: Tensor) -> Tensor:
        """Return `x` @ `weight`, computed in `self.dtype`."""
        return x @ weight if self.dtype == torch.float32 else (x.to(self.dtype) @ weight.to(self.dtype)).float()

    def apply_dropout(self, x: Tensor, rate: float) -> Tensor:
        """Zero each element of `x` with probability `rate`, and rescale the others."""
        return functional.dropout(x, rate) if rate else x

    def multiply_sparse(self, matrix: SparseMatrix, x: Tensor) -> Tensor:
        """Return the SpMM `matrix` @ `x`, differentiable in `x` and in the values of `matrix`."""
        pattern = matrix.pattern
        # An embedding bag computes both gradients without an [entries, width] temporary.
        return functional.embedding_bag(
            pattern.indices, x, pattern.indptr, mode="sum", per_sample_weights=matrix.values, include_last_offset=True
        )

    def project_block(self, block: FeatureMatrix, weight: Tensor, dropout: float = 0.0) -> Tensor:
        """Return dropout(`block`) @ `weight`, at the rate `dropout`. A sparse block stays sparse."""
        if isinstance(block, SparseMatrix):
            block = SparseMatrix(block.pattern, self.apply_dropout(block.values, dropout)) if dropout else block
            return self.multiply_sparse(block, weight)
        return self.multiply_dense(self.apply_dropout(block.to_tensor(), dropout), weight)

    def apply_residual_stack(
        self, spec: ResidualStackSpec, h: Tensor, initial: Tensor, weights: Tensor | None = None
    ) -> Tensor:
        """Apply h <- dropout(relu(((1 - alpha) A h + alpha initial) W [+ h])) once per layer.

        Args:
            spec: The adjacency A, the row counts and the layer options.
            h: The input, of shape [spec.row_counts[0], width].
            initial: The initial residual, with at least `spec.row_counts[1]` rows.
            weights: Each layer's W, of shape [layers, width, width]. None omits the product.

        Returns:
            The last layer's output, of shape [spec.row_counts[-1], width].
        """
        matrices = None if weights is None else weights.unbind()
        for layer, row_count in enumerate(spec.row_counts[1:]):
            propagated = self.multiply_sparse(spec.adjacency.slice_leading(row_count, len(h)), h)
            z = (1 - spec.alpha) * propagated + spec.alpha * initial[:row_count]
            z = z if matrices is None else self.multiply_dense(z, matrices[layer])
            z = z + h[:row_count] if spec.skip else z
            h = self.apply_dropout(z.relu() if spec.relu else z, spec.dropout)
        return h

    def compute_edge_softmax(self, pattern: SparsityPattern, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Return the softmax and the log-softmax of `logits` [entries] over each row of `pattern`."""
        rows, zeros = pattern.rows.long(), logits.new_zeros(pattern.shape[0])
        row_maxima = zeros.scatter_reduce(0, rows, logits.detach(), "amax", include_self=False)
        shifted = logits - row_maxima.index_select(0, rows)
        log_weights = shifted - zeros.index_add(0, rows, shifted.exp()).index_select(0, rows).log()
        return log_weights.exp(), log_weights

    def compute_attention(
        self, pattern: SparsityPattern, prior: Tensor, row_scores: Tensor, column_scores: Tensor, scale: float = 1.0
    ) -> tuple[Tensor, Tensor]:
        """Compute the edge softmax of prior_ij + scale * LeakyReLU(row_scores_i + column_scores_j).

        Args:
            pattern: The entries (i, j).
            prior: Logits of shape [entries].
            row_scores: The score of each receiving node, of shape [rows].
            column_scores: The score of each sending node, of shape [columns].
            scale: The multiplier of the activated scores.

        Returns:
            The attention weights and their logarithms, each of shape [entries].
        """
        scores = row_scores.index_select(0, pattern.rows) + column_scores.index_select(0, pattern.indices)
        return self.compute_edge_softmax(pattern, prior + scale * functional.leaky_relu(scores, LEAKY_RELU_SLOPE))

    def compute_pair_dots(
        self, levels: Sequence[Tensor], level_pairs: Sequence[tuple[int, int]], pair_index: Tensor
    ) -> Tensor:
        """Compute levels[a][i] . levels[b][j] for each node pair (i, j) and level pair (a, b). Not differentiable.

        Args:
            levels: Node embeddings, each of shape [num_nodes, width].
            level_pairs: The indices (a, b) into `levels`.
            pair_index: The node indices (i, j), int64 of shape [2, num_pairs].

        Returns:
            float32 of shape [num_pairs, len(level_pairs)].
        """
        sources, targets = ([level.index_select(0, nodes) for level in levels] for nodes in pair_index)
        return torch.stack([torch.linalg.vecdot(sources[a], targets[b]) for a, b in level_pairs], dim=1)

    def merge_channels(
        self, filters: SparseMatrix, x: Tensor, previous: Tensor, initial: Tensor, gates: Tensor, weight: Tensor
    ) -> Tensor:
        """Compute LeakyReLU([F_1 x + R | ... | F_P x + R] weight), where R = gates[0] previous + gates[1] initial.

        Args:
            filters: The P channels, interleaved: row i * P + p is row i of F_p.
            x: The layer's input, of shape [filters.column_count, width].
            previous: The previous layer's input, of shape [num_nodes, width].
            initial: The initial residual, of shape [num_nodes, width].
            gates: The weights of the two residuals, of shape [2].
            weight: The merging matrix, of shape [P * width, width].
        """
        messages = self.multiply_sparse(filters, x).view(len(initial), -1, initial.shape[1])
        messages = messages + (gates[0] * previous + gates[1] * initial)[:, None]
        return functional.leaky_relu(self.multiply_dense(messages.flatten(1), weight), LEAKY_RELU_SLOPE)
