"""GCNIII's layers as one autograd function. Each block of rows completes a layer while it is in cache."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor
from torch.autograd.function import once_differentiable

from nodelore.gnn.kernels.cpu.blocks import (
    BLOCK_ROWS,
    CsrArrays,
    DropoutState,
    allocate_block,
    copy_rows,
    hash_row,
    jit_parallel,
    multiply_dense_block,
    multiply_sparse_block,
)
from nodelore.gnn.kernels.cpu.interop import (
    EMPTY_MATRIX,
    Workspace,
    allocate_floats,
    count_threads,
    draw_dropout_state,
    launch_kernel,
    pad_row_stride,
    to_csr_arrays,
    to_numpy,
)
from nodelore.gnn.kernels.cpu.products import multiply_sparse
from nodelore.gnn.kernels.cpu.simd import (
    LANES,
    broadcast_scalar,
    draw_keep_mask,
    load_vector,
    mask_positive,
    multiply_add,
    select_lanes,
    store_vector,
)
from nodelore.gnn.kernels.reference import ResidualStackSpec

_ALL_LANES = 2**LANES - 1
_NO_MASK = np.empty((0, 0), np.uint16)


@jit_parallel
def _apply_layer(
    thread_count: int,
    adjacency: CsrArrays,
    h: np.ndarray,
    initial: np.ndarray,
    alpha: float,
    weight: np.ndarray,
    skip: bool,
    relu: bool,
    dropout_state: DropoutState,
    mixed: np.ndarray,
    mask: np.ndarray,
    out: np.ndarray,
) -> None:
    """Apply one layer. `mixed` (the input of `weight`) and `mask` (a bit per active unit) are written unless empty."""
    width = h.shape[1]
    seed, threshold, keep_scale = dropout_state
    for thread in prange(thread_count):
        block = allocate_block(width)
        z = allocate_block(width) if len(weight) else block
        for first_row in range(thread * BLOCK_ROWS, len(out), thread_count * BLOCK_ROWS):
            row_count = min(BLOCK_ROWS, len(out) - first_row)
            multiply_sparse_block(
                adjacency, h, 1 - alpha, initial[first_row:], alpha, np.intp(1), first_row, row_count, block
            )
            if len(mixed):
                copy_rows(block, np.intp(0), mixed, first_row, row_count, width)
            if len(weight):
                multiply_dense_block(block[:row_count, :width], weight, z, width, np.bool_(False))
            for row in range(row_count):
                node = np.uintp(first_row + row)
                key = hash_row(seed, first_row + row)
                for column in range(0, width, LANES):
                    value = load_vector(z, row, column)
                    if skip:
                        value = value + load_vector(h, node, column)
                    active = mask_positive(value) if relu else np.uint16(_ALL_LANES)
                    if threshold:
                        active = np.uint16(active & draw_keep_mask(key, column, threshold))
                    if len(mask):
                        mask[node, np.uintp(column // LANES)] = active
                    store_vector(
                        out,
                        node,
                        column,
                        select_lanes(active, value * broadcast_scalar(keep_scale), broadcast_scalar(0)),
                    )


@jit_parallel
def _apply_layer_backward(
    thread_count: int,
    transposed: CsrArrays,
    grad_next_mixed: np.ndarray,
    grad_direct: np.ndarray,
    alpha: float,
    transposed_weight: np.ndarray,
    keep_scale: float,
    mixed: np.ndarray,
    mask: np.ndarray,
    grad_z: np.ndarray,
    grad_mixed: np.ndarray,
    grad_initial: np.ndarray,
    partial_grad_weight: np.ndarray,
) -> None:
    """Backpropagate one layer, whose output gradient is `grad_direct` + (1 - alpha) A' `grad_next_mixed`."""
    width = grad_mixed.shape[1]
    for thread in prange(thread_count):
        block, inputs = allocate_block(width), allocate_block(width)
        for first_row in range(thread * BLOCK_ROWS, len(mask), thread_count * BLOCK_ROWS):
            row_count = min(BLOCK_ROWS, len(mask) - first_row)
            multiply_sparse_block(
                transposed,
                grad_next_mixed,
                (1 - alpha) * keep_scale,
                grad_direct[first_row:],
                keep_scale,
                np.intp(1),
                first_row,
                row_count,
                block,
            )
            for row in range(row_count):
                for column in range(0, width, LANES):
                    active = mask[np.uintp(first_row + row), np.uintp(column // LANES)]
                    store_vector(
                        block, row, column, select_lanes(active, load_vector(block, row, column), broadcast_scalar(0))
                    )
            if len(grad_z):
                copy_rows(block, np.intp(0), grad_z, first_row, row_count, width)
            result = block
            if len(transposed_weight):
                copy_rows(mixed, first_row, inputs, np.intp(0), row_count, width)
                multiply_dense_block(
                    inputs[:row_count, :width].T, block, partial_grad_weight[thread], width, np.bool_(True)
                )
                multiply_dense_block(block[:row_count, :width], transposed_weight, inputs, width, np.bool_(False))
                result = inputs
            for row in range(row_count):
                node = first_row + row
                for column in range(0, width, LANES):
                    value = load_vector(result, row, column)
                    store_vector(grad_mixed, node, column, value)
                    store_vector(
                        grad_initial,
                        node,
                        column,
                        multiply_add(broadcast_scalar(alpha), value, load_vector(grad_initial, node, column)),
                    )


class ResidualStack(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        h: Tensor,
        initial: Tensor,
        weights: Tensor | None,
        spec: ResidualStackSpec,
        workspace: Workspace,
        requires_grad: bool,
    ) -> Tensor:
        """Apply the layers of `spec` to `h`, with the residual `initial` and `weights`.

        The activations are stored in `workspace`. If `requires_grad`, `ctx` holds them until the backward pass.
        """
        row_counts, width = spec.row_counts[1:], h.shape[1]
        save_mixed = requires_grad and weights is not None
        memory = workspace.acquire_buffer(2 * row_counts[0] + save_mixed * sum(row_counts), width)
        ping_pong_buffers, unused_memory = (
            (memory[: row_counts[0]], memory[row_counts[0] :]),
            memory[2 * row_counts[0] :],
        )
        matrices = [EMPTY_MATRIX] * len(row_counts) if weights is None else pad_row_stride(weights)
        adjacency, x, residual = to_csr_arrays(spec.adjacency), to_numpy(h), to_numpy(initial)
        saved_layers = []
        for layer, row_count in enumerate(row_counts):
            out = (
                ping_pong_buffers[layer % 2][:row_count]
                if layer + 1 < len(row_counts)
                else allocate_floats(row_count, width)
            )
            mixed, unused_memory = (
                (unused_memory[:row_count], unused_memory[row_count:]) if save_mixed else (EMPTY_MATRIX, unused_memory)
            )
            mask = np.empty((row_count, width // LANES), np.uint16) if requires_grad else _NO_MASK
            dropout_state = draw_dropout_state(spec.dropout)
            settings = float(spec.alpha), matrices[layer], spec.skip, spec.relu, dropout_state
            launch_kernel(_apply_layer, count_threads(row_count), adjacency, x, residual, *settings, mixed, mask, out)
            saved_layers.append((dropout_state[2], mixed, mask))
            x = out
        if requires_grad:
            ctx.save_for_backward(weights)
            ctx.state = spec, workspace, memory, ping_pong_buffers, saved_layers, len(initial)
        else:
            workspace.free_buffer = memory
        return torch.from_numpy(x)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """Return the gradients of h, initial and weights, from `ctx` and the output gradient `grad`."""
        (weights,) = ctx.saved_tensors
        spec, workspace, memory, ping_pong_buffers, saved_layers, initial_row_count = ctx.state
        width, alpha = grad.shape[1], float(spec.alpha)
        matrices = [EMPTY_MATRIX] * len(saved_layers) if weights is None else pad_row_stride(weights.mT)
        partial_grad_weight = torch.zeros(
            len(saved_layers), count_threads(spec.row_counts[1]), 0 if weights is None else width, width
        )
        grad_initial = torch.zeros(initial_row_count, width)
        grad_skip = allocate_floats(spec.row_counts[1] if spec.skip else 0, width)
        transposed, grad_next_mixed, grad_direct = (
            to_csr_arrays(spec.adjacency.transposed),
            allocate_floats(0, width),
            to_numpy(grad),
        )
        for layer, (keep_scale, mixed, mask) in reversed(list(enumerate(saved_layers))):
            grad_z, grad_mixed = grad_skip[: len(mask)], ping_pong_buffers[layer % 2][: len(mask)]
            inputs = transposed, grad_next_mixed, grad_direct, alpha, matrices[layer], keep_scale, mixed, mask
            outputs = grad_z, grad_mixed, to_numpy(grad_initial), to_numpy(partial_grad_weight[layer])
            launch_kernel(_apply_layer_backward, count_threads(len(mask)), *inputs, *outputs)
            grad_next_mixed, grad_direct = grad_mixed, grad_z
        grad_h = multiply_sparse(spec.adjacency.transposed, grad_next_mixed, spec.row_counts[0], 1 - alpha, grad_direct)
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            workspace.free_buffer, ctx.state = memory, None
        return grad_h, grad_initial, None if weights is None else partial_grad_weight.sum(1), None, None, None
