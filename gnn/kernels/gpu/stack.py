"""GCNIII's layers as one autograd function. Each pass of a layer is one sparse and one dense kernel."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from nodelore.gnn.kernels.gpu.dropout import draw_keep_mask
from nodelore.gnn.kernels.gpu.products import multiply_sparse
from nodelore.gnn.kernels.gpu.scheduling import choose_tile_size, launch_kernel
from nodelore.gnn.kernels.reference import ResidualStackSpec

_BLOCK_ROWS = 64


@triton.jit(do_not_specialize=["seed", "row_count"])
def _transform_tile(
    x: tl.tensor,
    weight: tl.tensor,
    skip: tl.tensor,
    seed: tl.tensor,
    active_mask: tl.tensor,
    accumulator: tl.tensor,
    out: tl.tensor,
    row_count: tl.tensor,
    rate: tl.tensor,
    accumulator_scale: tl.tensor,
    RELU: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
    BLOCK_DEPTH: tl.constexpr,
) -> None:
    column_tile_count = (WIDTH + BLOCK_COLUMNS - 1) // BLOCK_COLUMNS  # Programs that read the same rows run together.
    row = (tl.program_id(0) // column_tile_count).to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    column = tl.program_id(0) % column_tile_count * BLOCK_COLUMNS + tl.arange(0, BLOCK_COLUMNS)[None, :]
    index, in_bounds = row * WIDTH + column, (row < row_count) & (column < WIDTH)
    if weight is None:
        z = tl.load(x + index, in_bounds, other=0.0).to(tl.float32)
    else:
        z = tl.zeros((BLOCK_ROWS, BLOCK_COLUMNS), tl.float32)
        for first_k in range(0, WIDTH, BLOCK_DEPTH):
            k = first_k + tl.arange(0, BLOCK_DEPTH)
            left = tl.load(x + row * WIDTH + k[None, :], (row < row_count) & (k[None, :] < WIDTH), other=0.0)
            right = tl.load(weight + column * WIDTH + k[:, None], (column < WIDTH) & (k[:, None] < WIDTH), other=0.0)
            # Three passes of the tensor cores keep float32's accuracy. Triton's default of one keeps 10 bits.
            z = tl.dot(left, right, z, input_precision="tf32x3")
    if skip is not None:
        z += tl.load(skip + index, in_bounds, other=0.0).to(tl.float32)
    active = in_bounds
    if RELU:
        active &= ~(z <= 0)  # NaN propagates, so that divergence is detected.
    if seed is not None:
        active &= draw_keep_mask(seed, index, rate)
        z *= 1 / (1 - rate)
    z = tl.where(active, z, 0.0)
    tl.store(out + index, z.to(out.dtype.element_ty), in_bounds)
    if active_mask is not None:
        tl.store(active_mask + index, active.to(tl.int8), in_bounds)
    if accumulator is not None:
        tl.store(
            accumulator + index, tl.load(accumulator + index, in_bounds, other=0.0) + accumulator_scale * z, in_bounds
        )


def transform_rows(
    x: Tensor,
    weight: Tensor | None,
    *,
    skip: Tensor | None = None,
    relu: bool = False,
    seed: Tensor | None = None,
    rate: float = 0.0,
    active_mask: Tensor | None = None,
    accumulator: Tensor | None = None,
    accumulator_scale: float = 0.0,
) -> Tensor:
    """Compute dropout(relu(x @ weight.T + skip)). Every tensor must be contiguous.

    Args:
        x: Of shape [rows, width].
        weight: Of shape [width, width], or None to omit the product. It is transposed because tensor cores need both
            operands contiguous in the reduction dimension.
        skip: Added before the ReLU.
        relu: Whether to apply the ReLU.
        seed: The int64 dropout seed on the device, or None to omit dropout.
        rate: The dropout rate.
        active_mask: An int8 output: 1 where neither the ReLU nor dropout zeroed the element.
        accumulator: Incremented in place by `accumulator_scale` times the result.
        accumulator_scale: The multiplier of that increment.
    """
    (row_count, width), out = x.shape, torch.empty_like(x)
    block_columns, block_depth = choose_tile_size(width, 16, 64), choose_tile_size(width, 16, 128 // x.element_size())
    grid = (triton.cdiv(row_count, _BLOCK_ROWS) * triton.cdiv(width, block_columns),)
    tensors = x, weight, skip, seed, active_mask, accumulator, out
    launch_kernel(
        _transform_tile,
        grid,
        *tensors,
        row_count,
        float(rate),
        float(accumulator_scale),
        relu,
        width,
        _BLOCK_ROWS,
        block_columns,
        block_depth,
    )
    return out


class ResidualStack(torch.autograd.Function):
    """Activations between the layers are stored as `dtype`. Sums accumulate in float32."""

    @staticmethod
    def forward(
        ctx: Any,
        h: Tensor,
        initial: Tensor,
        weights: Tensor | None,
        spec: ResidualStackSpec,
        seeds: Tensor | None,
        dtype: torch.dtype,
        requires_grad: bool,
    ) -> Tensor:
        """Apply the layers of `spec` to `h` in `dtype`, with the residual `initial` and `weights`.

        `seeds` has one dropout seed per layer. If `requires_grad`, `ctx` saves the activations and masks.
        """
        h, initial = h.to(dtype).contiguous(), initial.to(dtype).contiguous()
        weights = None if weights is None else weights.to(dtype).contiguous()
        transposed = None if weights is None else weights.mT.contiguous()
        needs_mask = spec.relu or seeds is not None
        saved: list[Tensor | None] = []
        for layer, row_count in enumerate(spec.row_counts[1:]):
            z = mixed = multiply_sparse(spec.adjacency, h, row_count, 1 - spec.alpha, initial, spec.alpha)
            active_mask = torch.empty_like(mixed, dtype=torch.int8) if requires_grad and needs_mask else None
            if needs_mask or spec.skip or weights is not None:
                z = transform_rows(
                    mixed,
                    None if transposed is None else transposed[layer],
                    skip=h if spec.skip else None,
                    relu=spec.relu,
                    seed=None if seeds is None else seeds[layer:],
                    rate=spec.dropout,
                    active_mask=active_mask,
                )
            saved += [mixed if requires_grad and weights is not None else None, active_mask]
            h = z
        ctx.stack, ctx.dtype, ctx.initial_shape = spec, dtype, initial.shape
        ctx.save_for_backward(weights, *saved)
        return h.float()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """Return the gradients of h, initial and weights, from `ctx` and the output gradient `grad`."""
        (weights, *saved), spec = ctx.saved_tensors, ctx.stack
        transposed, alpha, keep_scale = spec.adjacency.transposed, spec.alpha, 1 / (1 - spec.dropout)
        grad_initial = grad.new_zeros(ctx.initial_shape)
        grad_weights = None if weights is None else torch.empty_like(weights)
        # A layer's output gradient is grad_direct + (1 - alpha) A' grad_next_mixed.
        grad_direct: Tensor | None = grad.to(ctx.dtype)
        grad_next_mixed = grad.new_empty(0, grad.shape[1], dtype=ctx.dtype)
        for layer, row_count in reversed(list(enumerate(spec.row_counts[1:]))):
            mixed, active_mask = saved[2 * layer : 2 * layer + 2]
            grad_next_mixed = grad_z = multiply_sparse(
                transposed,
                grad_next_mixed,
                row_count,
                (1 - alpha) * keep_scale,
                grad_direct,
                keep_scale,
                active_mask=active_mask,
            )
            if grad_weights is None:
                grad_initial[:row_count].add_(grad_z, alpha=alpha)
            else:
                torch.mm(mixed.T, grad_z, out=grad_weights[layer])
                grad_next_mixed = transform_rows(
                    grad_z, weights[layer], accumulator=grad_initial, accumulator_scale=alpha
                )
            grad_direct = grad_z if spec.skip else None
        grad_h = multiply_sparse(transposed, grad_next_mixed, spec.row_counts[0], 1 - alpha, grad_direct)
        return grad_h, grad_initial, grad_weights, None, None, None, None
