"""The Triton back end. cuBLAS computes the products of two dense matrices, except in GCNIII's layers."""

import torch
from torch import Tensor
from torch.nn import functional

from nodelore.gnn.kernels.gpu import attention, dropout, products, stack
from nodelore.gnn.kernels.reference import LEAKY_RELU_SLOPE, Kernels, ResidualStackSpec
from nodelore.gnn.kernels.sparse import SparseMatrix, SparsityPattern


class TritonKernels(Kernels):
    """Fused GPU operators. `Kernels` documents the shapes."""

    def draw_seeds(self, seed_count: int, device: torch.device) -> Tensor:
        """Draw `seed_count` int64 dropout seeds from the generator of `device`.

        `torch.manual_seed` seeds that generator, and each replay of a CUDA graph advances it.
        """
        return torch.randint(2**62, (seed_count,), device=device)

    def apply_dropout(self, x: Tensor, rate: float) -> Tensor:
        """Apply dropout to `x` at `rate`, without storing a mask."""
        return dropout.Dropout.apply(x, self.draw_seeds(1, x.device), rate) if rate else x

    def multiply_sparse(self, matrix: SparseMatrix, x: Tensor) -> Tensor:
        """Return `matrix` @ `x`."""
        return products.Spmm.apply(matrix.values, x, None, matrix, 1)

    def apply_residual_stack(
        self, spec: ResidualStackSpec, h: Tensor, initial: Tensor, weights: Tensor | None = None
    ) -> Tensor:
        """Apply the layers of `spec` to `h`, with the residual `initial` and `weights`, in two kernels per layer."""
        seeds = self.draw_seeds(len(spec.row_counts) - 1, h.device) if spec.dropout else None
        dtype = torch.float32 if weights is None else self.dtype
        return stack.ResidualStack.apply(h, initial, weights, spec, seeds, dtype, torch.is_grad_enabled())

    def compute_edge_softmax(self, pattern: SparsityPattern, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Return the softmax and the log-softmax of `logits` over each row of `pattern`."""
        return attention.Attention.apply(logits, None, None, pattern, 1.0)

    def compute_attention(
        self, pattern: SparsityPattern, prior: Tensor, row_scores: Tensor, column_scores: Tensor, scale: float = 1.0
    ) -> tuple[Tensor, Tensor]:
        """Compute the softmax over `pattern` of `prior` + `scale` * LeakyReLU(`row_scores` + `column_scores`)."""
        return attention.Attention.apply(prior, row_scores, column_scores, pattern, scale)

    def merge_channels(
        self, filters: SparseMatrix, x: Tensor, previous: Tensor, initial: Tensor, gates: Tensor, weight: Tensor
    ) -> Tensor:
        """Apply `filters` to `x`, add `previous` and `initial` times their `gates`, and merge with `weight`."""
        (eta, theta), channel_count = gates.unbind(), len(weight) // x.shape[1]
        residual = torch.addcmul(eta * previous, theta, initial)
        messages = products.Spmm.apply(filters.values, x, residual, filters, channel_count).view(
            len(initial), len(weight)
        )
        return functional.leaky_relu(self.multiply_dense(messages, weight), LEAKY_RELU_SLOPE)
