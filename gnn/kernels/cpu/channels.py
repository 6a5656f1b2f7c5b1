"""CEN-DGCNN's layer: filter each channel, add the residuals and merge, without storing the channels' messages."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor
from torch.autograd.function import once_differentiable

from nodelore.gnn.kernels.cpu.blocks import (
    BLOCK_ROWS,
    CsrArrays,
    allocate_block,
    jit_parallel,
    jit_serial,
    multiply_dense_block,
    multiply_sparse_block,
    partition_blocks,
)
from nodelore.gnn.kernels.cpu.interop import (
    Workspace,
    count_threads,
    launch_kernel,
    pad_row_stride,
    to_csr_arrays,
    to_numpy,
)
from nodelore.gnn.kernels.cpu.products import compute_spmm_gradients
from nodelore.gnn.kernels.cpu.simd import (
    LANES,
    broadcast_scalar,
    load_vector,
    mask_positive,
    multiply_add,
    select_lanes,
    store_vector,
    sum_lanes,
)
from nodelore.gnn.kernels.reference import LEAKY_RELU_SLOPE
from nodelore.gnn.kernels.sparse import SparseMatrix

LayerInputs = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""x, previous, initial, and the gates of previous and initial."""


@jit_serial
def _compute_messages(
    filters: CsrArrays, inputs: LayerInputs, first_row: int, row_count: int, residual: np.ndarray, out: np.ndarray
) -> None:
    x, previous, initial, gates = inputs
    eta, theta = broadcast_scalar(gates[0]), broadcast_scalar(gates[1])
    for row in range(row_count):
        for column in range(0, x.shape[1], LANES):
            initial_term = theta * load_vector(initial, first_row + row, column)
            store_vector(
                residual, row, column, multiply_add(eta, load_vector(previous, first_row + row, column), initial_term)
            )
    multiply_sparse_block(
        filters, x, 1.0, residual, 1.0, (len(filters[0]) - 1) // len(initial), first_row, row_count, out
    )


@jit_parallel
def _merge_forward(
    thread_count: int, filters: CsrArrays, inputs: LayerInputs, weight: np.ndarray, out: np.ndarray
) -> None:
    width, merged_width = out.shape[1], len(weight)
    for thread in prange(thread_count):
        messages, block = allocate_block(merged_width), allocate_block(width)
        for first_row in partition_blocks(len(out), np.intp(thread), thread_count):
            row_count = min(BLOCK_ROWS, len(out) - first_row)
            _compute_messages(filters, inputs, first_row, row_count, block, messages)
            multiply_dense_block(messages[:row_count, :merged_width], weight, block, width, np.bool_(False))
            for row in range(row_count):
                for column in range(0, width, LANES):
                    z = load_vector(block, row, column)
                    store_vector(
                        out,
                        first_row + row,
                        column,
                        select_lanes(mask_positive(z), z, z * broadcast_scalar(LEAKY_RELU_SLOPE)),
                    )


@jit_parallel
def _merge_backward(
    thread_count: int,
    filters: CsrArrays,
    inputs: LayerInputs,
    transposed_weight: np.ndarray,
    out: np.ndarray,
    grad: np.ndarray,
    grad_messages: np.ndarray,
    grad_previous: np.ndarray,
    grad_initial: np.ndarray,
    partial_grad_gates: np.ndarray,
    partial_grad_weight: np.ndarray,
) -> None:
    _, previous, initial, gates = inputs
    width, merged_width = out.shape[1], grad_messages.shape[1]
    for thread in prange(thread_count):
        messages, block = allocate_block(merged_width), allocate_block(width)
        for first_row in partition_blocks(len(out), np.intp(thread), thread_count):
            row_count = min(BLOCK_ROWS, len(out) - first_row)
            _compute_messages(filters, inputs, first_row, row_count, block, messages)
            for row in range(row_count):
                for column in range(0, width, LANES):
                    value, active = (
                        load_vector(grad, first_row + row, column),
                        mask_positive(load_vector(out, first_row + row, column)),
                    )
                    store_vector(
                        block, row, column, select_lanes(active, value, value * broadcast_scalar(LEAKY_RELU_SLOPE))
                    )
            multiply_dense_block(
                messages[:row_count, :merged_width].T, block, partial_grad_weight[thread], width, np.bool_(True)
            )
            multiply_dense_block(block[:row_count, :width], transposed_weight, messages, merged_width, np.bool_(False))
            grad_eta = grad_theta = broadcast_scalar(0)
            for row in range(row_count):
                node = first_row + row
                for column in range(0, width, LANES):
                    grad_residual = broadcast_scalar(0)
                    for message_column in range(column, merged_width, width):
                        value = load_vector(messages, row, message_column)
                        store_vector(grad_messages, node, message_column, value)
                        grad_residual = grad_residual + value
                    store_vector(grad_previous, node, column, grad_residual * broadcast_scalar(gates[0]))
                    store_vector(grad_initial, node, column, grad_residual * broadcast_scalar(gates[1]))
                    grad_eta = multiply_add(grad_residual, load_vector(previous, node, column), grad_eta)
                    grad_theta = multiply_add(grad_residual, load_vector(initial, node, column), grad_theta)
            partial_grad_gates[first_row // BLOCK_ROWS, 0], partial_grad_gates[first_row // BLOCK_ROWS, 1] = (
                sum_lanes(grad_eta),
                sum_lanes(grad_theta),
            )


class MergeChannels(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, filters: SparseMatrix, workspace: Workspace, values: Tensor, weight: Tensor, *inputs: Tensor
    ) -> Tensor:
        """Apply `filters` to `inputs` (x, previous, initial, gates), and merge the channels with `weight`.

        `values` is `filters.values`, passed for autograd. `ctx` keeps `workspace` for the backward pass.
        """
        out = torch.empty(inputs[1].shape)
        launch_kernel(
            _merge_forward,
            count_threads(len(out)),
            to_csr_arrays(filters),
            tuple(map(to_numpy, inputs)),
            pad_row_stride(weight),
            to_numpy(out),
        )
        ctx.filters, ctx.workspace = filters, workspace
        ctx.save_for_backward(weight, out, *inputs)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """Recompute the messages from `ctx`, and backpropagate the output gradient `grad`."""
        weight, out, *inputs = ctx.saved_tensors
        thread_count, (node_count, width) = count_threads(len(out)), out.shape
        ctx.workspace.free_buffer = ctx.workspace.acquire_buffer(node_count, len(weight))
        grad_messages, grad_previous, grad_initial = (
            ctx.workspace.free_buffer[:node_count],
            torch.empty_like(out),
            torch.empty_like(out),
        )
        partial_grad_gates, partial_grad_weight = (
            torch.empty(-(-node_count // BLOCK_ROWS), 2),
            torch.zeros(thread_count, *weight.shape),
        )
        input_arrays = (
            to_csr_arrays(ctx.filters),
            tuple(map(to_numpy, inputs)),
            pad_row_stride(weight.T),
            to_numpy(out),
            to_numpy(grad),
        )
        output_arrays = map(to_numpy, (grad_previous, grad_initial, partial_grad_gates, partial_grad_weight))
        launch_kernel(_merge_backward, thread_count, *input_arrays, grad_messages, *output_arrays)
        grad_values, grad_x = compute_spmm_gradients(ctx.filters, inputs[0], grad_messages.reshape(-1, width))
        return (
            None,
            None,
            grad_values,
            partial_grad_weight.sum(0),
            grad_x,
            grad_previous,
            grad_initial,
            partial_grad_gates.sum(0),
        )
