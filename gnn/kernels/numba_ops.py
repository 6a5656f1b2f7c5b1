"""The numba back end. Its kernels need widths that are multiples of `LANES`, so other widths are zero-padded here."""

from collections.abc import Sequence

import torch
from torch import Tensor

from nodelore.gnn.kernels.cpu import attention, channels, products, stack
from nodelore.gnn.kernels.cpu.interop import Workspace, crop_columns, draw_dropout_state, pad_to_lanes
from nodelore.gnn.kernels.cpu.simd import LANES
from nodelore.gnn.kernels.reference import Kernels, ResidualStackSpec
from nodelore.gnn.kernels.sparse import DenseMatrix, FeatureMatrix, SparseMatrix, SparsityPattern


class NumbaKernels(Kernels):
    """Fused CPU operators. `Kernels` documents the shapes."""

    def __init__(self) -> None:
        self._workspace = Workspace()

    def apply_dropout(self, x: Tensor, rate: float) -> Tensor:
        """Apply dropout to the vector or matrix `x`, with `rate` rounded to a multiple of 2^-16."""
        if not rate:
            return x
        if x.ndim == 1:
            return self.apply_dropout(pad_to_lanes(x).view(-1, LANES), rate).view(-1)[: len(x)]
        return crop_columns(products.Dropout.apply(pad_to_lanes(x), draw_dropout_state(rate)), x.shape[1])

    def multiply_sparse(self, matrix: SparseMatrix, x: Tensor) -> Tensor:
        """Return `matrix` @ `x`."""
        return crop_columns(products.Spmm.apply(matrix.values, pad_to_lanes(x), matrix), x.shape[1])

    def project_block(self, block: FeatureMatrix, weight: Tensor, dropout: float = 0.0) -> Tensor:
        """Return dropout(`block`) @ `weight` at the rate `dropout`, without a copy of an aligned dense block."""
        if isinstance(block, SparseMatrix):
            return super().project_block(block, weight, dropout)
        if block.column_count % LANES and block.standardiser is not None:
            return torch.cat([self.project_block(DenseMatrix(chunk), weight, dropout) for chunk in block.iter_chunks()])
        if block.matrix.requires_grad or block.column_count % LANES:
            block = DenseMatrix(pad_to_lanes(block.to_tensor()))
        out = products.DenseProjection.apply(block.matrix, pad_to_lanes(weight, 2), block, draw_dropout_state(dropout))
        return crop_columns(out, weight.shape[1])

    def apply_residual_stack(
        self, spec: ResidualStackSpec, h: Tensor, initial: Tensor, weights: Tensor | None = None
    ) -> Tensor:
        """Apply the layers of `spec` to `h`, with the residual `initial` and `weights`, in one kernel per layer."""
        weights = None if weights is None else pad_to_lanes(weights, 2)
        out = stack.ResidualStack.apply(
            pad_to_lanes(h), pad_to_lanes(initial), weights, spec, self._workspace, torch.is_grad_enabled()
        )
        return crop_columns(out, h.shape[1])

    def compute_edge_softmax(self, pattern: SparsityPattern, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Return the softmax and the log-softmax of `logits` over each row of `pattern`."""
        return self.compute_attention(pattern, logits, torch.empty(0), torch.empty(0))

    def compute_attention(
        self, pattern: SparsityPattern, prior: Tensor, row_scores: Tensor, column_scores: Tensor, scale: float = 1.0
    ) -> tuple[Tensor, Tensor]:
        """Compute the softmax over `pattern` of `prior` + `scale` * LeakyReLU(`row_scores` + `column_scores`)."""
        return attention.Attention.apply(prior, row_scores, column_scores, pattern, scale)

    def compute_pair_dots(
        self, levels: Sequence[Tensor], level_pairs: Sequence[tuple[int, int]], pair_index: Tensor
    ) -> Tensor:
        """Compute the dot products of `levels` for each of `level_pairs` and each node pair of `pair_index`."""
        return products.compute_pair_dots(levels, level_pairs, pair_index)

    def merge_channels(
        self, filters: SparseMatrix, x: Tensor, previous: Tensor, initial: Tensor, gates: Tensor, weight: Tensor
    ) -> Tensor:
        """Apply `filters` to `x`, add `previous` and `initial` times their `gates`, and merge with `weight`."""
        if (width := x.shape[1]) % LANES:
            weight = pad_to_lanes(weight.view(-1, width, width), 2).flatten(0, 1)
        out = channels.MergeChannels.apply(
            filters, self._workspace, filters.values, weight, *map(pad_to_lanes, (x, previous, initial)), gates
        )
        return crop_columns(out, width)
