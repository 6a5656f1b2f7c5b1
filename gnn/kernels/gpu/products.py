"""The sparse product, and its gradients."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from nodelore.gnn.kernels.gpu.scheduling import choose_tile_size, get_levels, launch_kernel, load_segments
from nodelore.gnn.kernels.sparse import SparseMatrix, SparsityPattern

_MAX_BLOCK_COLUMNS = 64
"""Wider matrices are read in column tiles, which are more likely to stay in the L2 cache."""
_MAX_BLOCK_ROWS = 32
"""With as many rows as threads, Triton would pass each index through shared memory."""
_TILE_SIZE = 1024
_UNROLL_FACTOR = tl.constexpr(4)
"""Entries whose loads are issued before the first is used."""


@triton.jit(do_not_specialize=["segment_count", "row_count", "source_count", "residual_row_count"])
def _multiply_level(
    table: tl.tensor,
    indices: tl.tensor,
    values: tl.tensor,
    x: tl.tensor,
    residual: tl.tensor,
    active_mask: tl.tensor,
    partial: tl.tensor,
    out: tl.tensor,
    segment_count: tl.tensor,
    row_count: tl.tensor,
    source_count: tl.tensor,
    residual_row_count: tl.tensor,
    scale: tl.tensor,
    residual_scale: tl.tensor,
    CHANNEL_COUNT: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK_SEGMENTS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
) -> None:
    """Reduce one level of `multiply_sparse`. Without `indices`, `x` holds the previous level's partial sums."""
    row, start, length, slot, is_final = load_segments(table, segment_count, row_count, BLOCK_SEGMENTS)
    column = tl.program_id(1) * BLOCK_COLUMNS + tl.arange(0, BLOCK_COLUMNS)[None, :]
    in_bounds = column < WIDTH
    total = tl.zeros((BLOCK_SEGMENTS, BLOCK_COLUMNS), tl.float32)
    max_length = tl.max(length)
    offset = tl.zeros_like(max_length)
    while offset < max_length:
        for step in tl.static_range(_UNROLL_FACTOR):
            entry, entry_mask = start + offset + step, offset + step < length
            if indices is None:
                total += tl.load(x + entry.to(tl.int64) * WIDTH + column, entry_mask & in_bounds, other=0.0)
            else:
                source, value = (
                    tl.load(indices + entry, entry_mask, other=0),
                    tl.load(values + entry, entry_mask, other=0.0),
                )
                load_mask = entry_mask & (source < source_count) & in_bounds
                total += value * tl.load(x + source.to(tl.int64) * WIDTH + column, load_mask, other=0.0).to(tl.float32)
        offset += _UNROLL_FACTOR
    tl.store(partial + slot * WIDTH + column, total, (slot >= 0) & in_bounds)

    total *= scale
    if residual is not None:
        node = row // CHANNEL_COUNT
        residual_value = tl.load(
            residual + node * WIDTH + column, is_final & (node < residual_row_count) & in_bounds, other=0.0
        )
        total += residual_scale * residual_value.to(tl.float32)
    if active_mask is not None:
        total = tl.where(tl.load(active_mask + row * WIDTH + column, is_final & in_bounds, other=0) != 0, total, 0.0)
    tl.store(out + row * WIDTH + column, total.to(out.dtype.element_ty), is_final & in_bounds)


def multiply_sparse(
    matrix: SparseMatrix,
    x: Tensor,
    row_count: int,
    scale: float = 1.0,
    residual: Tensor | None = None,
    residual_scale: float = 1.0,
    *,
    channel_count: int = 1,
    active_mask: Tensor | None = None,
) -> Tensor:
    """Compute scale * matrix @ x + residual_scale * residual.

    Args:
        matrix: The left operand.
        x: Of shape [rows, width]. Rows past its end are treated as zero.
        row_count: Number of leading rows to compute.
        scale: The multiplier of the product.
        residual: One row per `channel_count` output rows. Rows past its end are treated as zero.
        residual_scale: The multiplier of `residual`.
        channel_count: Number of consecutive output rows per node.
        active_mask: int8 of shape [row_count, width]. The result is zero where it is zero.

    Returns:
        Of shape [row_count, width], with the dtype of `x`.
    """
    width = x.shape[1]
    block_columns = choose_tile_size(width, 8, _MAX_BLOCK_COLUMNS)
    block_segments = min(_TILE_SIZE // block_columns, _MAX_BLOCK_ROWS)
    out, residual = x.new_empty(row_count, width), None if residual is None else residual.contiguous()
    inputs: tuple[Tensor | None, ...] = matrix.pattern.indices, matrix.values.contiguous(), x.contiguous()
    sizes = row_count, len(x), 0 if residual is None else len(residual), float(scale), float(residual_scale)
    for table, slot_count in get_levels(matrix.pattern):
        partial = x.new_empty(slot_count, width, dtype=torch.float32)
        grid = triton.cdiv(len(table), block_segments), triton.cdiv(width, block_columns)
        tensors = table, *inputs, residual, active_mask, partial, out
        launch_kernel(
            _multiply_level, grid, *tensors, len(table), *sizes, channel_count, width, block_segments, block_columns
        )
        inputs = None, None, partial
    return out


@triton.jit(do_not_specialize=["entry_count"])
def _compute_entry_dots(
    rows: tl.tensor,
    indices: tl.tensor,
    left: tl.tensor,
    right: tl.tensor,
    out: tl.tensor,
    entry_count: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK_ENTRIES: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
) -> None:
    entry = tl.program_id(0) * BLOCK_ENTRIES + tl.arange(0, BLOCK_ENTRIES)[:, None]
    entry_mask = entry < entry_count
    row = tl.load(rows + entry, entry_mask, other=0).to(tl.int64)
    source = tl.load(indices + entry, entry_mask, other=0).to(tl.int64)
    total = tl.zeros((BLOCK_ENTRIES, BLOCK_COLUMNS), tl.float32)
    for first_column in range(0, WIDTH, BLOCK_COLUMNS):
        column = first_column + tl.arange(0, BLOCK_COLUMNS)[None, :]
        load_mask = entry_mask & (column < WIDTH)
        left_value = tl.load(left + row * WIDTH + column, load_mask, other=0.0)
        total += left_value * tl.load(right + source * WIDTH + column, load_mask, other=0.0)
    tl.store(out + entry, tl.sum(total, 1, keep_dims=True), entry_mask)


def compute_entry_dots(pattern: SparsityPattern, left: Tensor, right: Tensor) -> Tensor:
    """Compute `left`[i] . `right`[j] for each entry (i, j) of `pattern` (an SDDMM)."""
    entry_count, width = len(pattern.indices), left.shape[1]
    block_columns = choose_tile_size(width, 8, _MAX_BLOCK_COLUMNS)
    out = left.new_empty(entry_count)
    tensors = pattern.rows, pattern.indices, left.contiguous(), right.contiguous(), out
    launch_kernel(
        _compute_entry_dots,
        (triton.cdiv(entry_count, _MAX_BLOCK_ROWS),),
        *tensors,
        entry_count,
        width,
        _MAX_BLOCK_ROWS,
        block_columns,
    )
    return out


class Spmm(torch.autograd.Function):
    """matrix @ x + residual, where a row of `residual` is added to each of a node's channels."""

    @staticmethod
    def forward(
        ctx: Any, values: Tensor, x: Tensor, residual: Tensor | None, matrix: SparseMatrix, channel_count: int
    ) -> Tensor:
        """Return `matrix` @ `x` + `residual`, where each node has `channel_count` rows.

        `values` is `matrix.values`, passed for autograd. `ctx` saves `x` only if the values need a gradient.
        """
        ctx.matrix, ctx.channel_count, ctx.source_count = matrix, channel_count, len(x)
        ctx.save_for_backward(x if ctx.needs_input_grad[0] else None)
        return multiply_sparse(matrix, x, matrix.pattern.shape[0], residual=residual, channel_count=channel_count)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """Return the required gradients of values, x and residual, from `ctx` and the output gradient `grad`."""
        (x,), matrix, grad = ctx.saved_tensors, ctx.matrix, grad.contiguous()
        needs_grad_values, needs_grad_x, needs_grad_residual = ctx.needs_input_grad[:3]
        return (
            compute_entry_dots(matrix.pattern, grad, x) if needs_grad_values else None,
            multiply_sparse(matrix.transposed, grad, ctx.source_count) if needs_grad_x else None,
            grad.unflatten(0, (-1, ctx.channel_count)).sum(1) if needs_grad_residual else None,
            None,
            None,
        )
