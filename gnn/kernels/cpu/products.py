"""Dropout, the sparse product and the dense projection, with their gradients, and dot products of node pairs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor
from torch.autograd.function import once_differentiable

from nodelore.gnn.kernels.cpu.blocks import (
    BLOCK_ROWS,
    PREFETCH_DISTANCE,
    CsrArrays,
    DropoutState,
    RowSource,
    allocate_block,
    apply_row_dropout,
    jit_parallel,
    multiply_dense_block,
    multiply_sparse_block,
    partition_blocks,
)
from nodelore.gnn.kernels.cpu.interop import (
    EMPTY_MATRIX,
    allocate_floats,
    count_threads,
    launch_kernel,
    pad_row_stride,
    to_csr_arrays,
    to_numpy,
)
from nodelore.gnn.kernels.cpu.simd import (
    LANES,
    broadcast_scalar,
    load_vector,
    multiply_add,
    prefetch_vector,
    store_vector,
    sum_lanes,
)
from nodelore.gnn.kernels.sparse import DenseMatrix, SparseMatrix

_ALL_ROWS = np.empty(0, np.int64)


@jit_parallel
def _apply_dropout(
    thread_count: int, x: np.ndarray, row_source: RowSource, dropout_state: DropoutState, out: np.ndarray
) -> None:
    for thread in prange(thread_count):
        for first_row in partition_blocks(len(out), np.intp(thread), thread_count):
            apply_row_dropout(
                x, row_source, first_row, min(BLOCK_ROWS, len(out) - first_row), dropout_state, out[first_row:]
            )


@jit_parallel
def _multiply_sparse(
    thread_count: int, matrix: CsrArrays, x: np.ndarray, scale: float, residual: np.ndarray, out: np.ndarray
) -> None:
    for thread in prange(thread_count):
        for first_row in partition_blocks(len(out), np.intp(thread), thread_count):
            multiply_sparse_block(
                matrix,
                x,
                scale,
                residual[first_row:],
                1.0,
                np.intp(1),
                first_row,
                min(BLOCK_ROWS, len(out) - first_row),
                out[first_row:],
            )


@jit_parallel
def _multiply_sparse_backward(
    thread_count: int,
    transposed: CsrArrays,
    entry_order: np.ndarray,
    x: np.ndarray,
    grad: np.ndarray,
    grad_values: np.ndarray,
    grad_x: np.ndarray,
) -> None:
    """Compute both gradients in one pass over `transposed`, whose untransposed values `entry_order` indexes."""
    indptr, indices, values = transposed
    for thread in prange(thread_count):
        for first_row in partition_blocks(len(x), np.intp(thread), thread_count):
            for row in range(first_row, min(first_row + BLOCK_ROWS, len(x))):
                for column in range(0, x.shape[1], LANES):
                    store_vector(grad_x, row, column, broadcast_scalar(0))
                for entry in range(np.uintp(indptr[row]), np.uintp(indptr[row + 1])):
                    original_entry, source = np.uintp(entry_order[entry]), indices[entry]
                    value, dot = broadcast_scalar(values[original_entry]), broadcast_scalar(0)
                    prefetch_row = indices[min(entry + np.uintp(PREFETCH_DISTANCE), np.uintp(len(indices) - 1))]
                    for column in range(0, x.shape[1], LANES):
                        prefetch_vector(grad, prefetch_row, column)
                        source_grad = load_vector(grad, source, column)
                        dot = multiply_add(source_grad, load_vector(x, row, column), dot)
                        store_vector(
                            grad_x, row, column, multiply_add(value, source_grad, load_vector(grad_x, row, column))
                        )
                    grad_values[original_entry] = sum_lanes(dot)


@jit_parallel
def _project_dense(
    thread_count: int,
    x: np.ndarray,
    row_source: RowSource,
    dropout_state: DropoutState,
    weight: np.ndarray,
    out: np.ndarray,
) -> None:
    for thread in prange(thread_count):
        block = allocate_block(x.shape[1])
        for first_row in partition_blocks(len(out), np.intp(thread), thread_count):
            row_count = min(BLOCK_ROWS, len(out) - first_row)
            apply_row_dropout(x, row_source, first_row, row_count, dropout_state, block)
            multiply_dense_block(
                block[:row_count, : x.shape[1]], weight, out[first_row:], out.shape[1], np.bool_(False)
            )


@jit_parallel
def _project_dense_backward(
    thread_count: int,
    x: np.ndarray,
    row_source: RowSource,
    dropout_state: DropoutState,
    transposed_weight: np.ndarray,
    grad: np.ndarray,
    grad_x: np.ndarray,
    partial_grad_weight: np.ndarray,
) -> None:
    width = x.shape[1]
    for thread in prange(thread_count):
        block = allocate_block(width)
        for first_row in partition_blocks(len(grad), np.intp(thread), thread_count):
            row_count = min(BLOCK_ROWS, len(grad) - first_row)
            apply_row_dropout(x, row_source, first_row, row_count, dropout_state, block)
            multiply_dense_block(
                block[:row_count, :width].T,
                grad[first_row:],
                partial_grad_weight[thread],
                grad.shape[1],
                np.bool_(True),
            )
            if len(grad_x):
                multiply_dense_block(
                    grad[first_row : first_row + row_count],
                    transposed_weight,
                    grad_x[first_row:],
                    width,
                    np.bool_(False),
                )
                if dropout_state[1]:
                    apply_row_dropout(grad_x, row_source, first_row, row_count, dropout_state, grad_x[first_row:])


def multiply_sparse(
    matrix: SparseMatrix, x: np.ndarray, row_count: int, scale: float = 1.0, residual: np.ndarray = EMPTY_MATRIX
) -> Tensor:
    """Compute the first `row_count` rows of `scale` * `matrix` @ `x` + `residual`."""
    out = allocate_floats(row_count, x.shape[1])
    launch_kernel(_multiply_sparse, count_threads(row_count), to_csr_arrays(matrix), x, scale, residual, out)
    return torch.from_numpy(out)


def compute_spmm_gradients(matrix: SparseMatrix, x: Tensor, grad: np.ndarray) -> tuple[Tensor | None, Tensor]:
    """From the gradient `grad` of `matrix` @ `x`, compute those of the matrix's values (if required) and of `x`."""
    if not matrix.values.requires_grad:
        return None, multiply_sparse(matrix.transposed, grad, len(x))
    pattern, entry_order = matrix.pattern.transposed
    grad_values, grad_x = torch.empty(len(entry_order)), torch.empty(x.shape)
    inputs = to_csr_arrays(SparseMatrix(pattern, matrix.values)), to_numpy(entry_order), to_numpy(x), grad
    launch_kernel(_multiply_sparse_backward, count_threads(len(x)), *inputs, to_numpy(grad_values), to_numpy(grad_x))
    return grad_values, grad_x


def _launch_dropout(x: Tensor, dropout_state: DropoutState) -> Tensor:
    out = allocate_floats(*x.shape)
    launch_kernel(_apply_dropout, count_threads(len(x)), to_numpy(x), (_ALL_ROWS, EMPTY_MATRIX), dropout_state, out)
    return torch.from_numpy(out)


class Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, dropout_state: DropoutState) -> Tensor:
        """Apply dropout to `x`, and save its `dropout_state` in `ctx`."""
        ctx.dropout_state = dropout_state
        return _launch_dropout(x, dropout_state)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        """Apply the mask that is regenerated from `ctx` to `grad`."""
        return _launch_dropout(grad, ctx.dropout_state), None


class Spmm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, x: Tensor, matrix: SparseMatrix) -> Tensor:
        """Return `matrix` @ `x`, saving both in `ctx`. `values` is `matrix.values`, passed for autograd."""
        ctx.matrix = matrix
        ctx.save_for_backward(x)
        return multiply_sparse(matrix, to_numpy(x), matrix.pattern.shape[0])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """Return the gradients of the values and of x, from `ctx` and the output gradient `grad`."""
        return *compute_spmm_gradients(ctx.matrix, ctx.saved_tensors[0], to_numpy(grad)), None


class DenseProjection(torch.autograd.Function):
    """dropout(block) @ weight. Dropout is applied per block. x has a gradient only if it is read unmodified."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, block: DenseMatrix, dropout_state: DropoutState) -> Tensor:
        """Project `block` by `weight` with `dropout_state`, saved in `ctx`. `x` is `block.matrix`, for autograd."""
        rows = _ALL_ROWS if block.rows is None else to_numpy(block.rows)
        ctx.input_arguments = (
            (rows, EMPTY_MATRIX if block.standardiser is None else to_numpy(block.standardiser)),
            dropout_state,
        )
        ctx.save_for_backward(x, weight)
        out = torch.from_numpy(allocate_floats(block.row_count, weight.shape[1]))
        launch_kernel(
            _project_dense,
            count_threads(len(out)),
            to_numpy(x),
            *ctx.input_arguments,
            pad_row_stride(weight),
            to_numpy(out),
        )
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """Return the gradients of x and of weight, from `ctx` and the output gradient `grad`."""
        x, weight = ctx.saved_tensors
        grad_x = torch.empty(x.shape) if ctx.needs_input_grad[0] else None
        partial_grad_weight = torch.zeros(count_threads(len(grad)), *weight.shape)
        outputs = EMPTY_MATRIX if grad_x is None else to_numpy(grad_x), to_numpy(partial_grad_weight)
        launch_kernel(
            _project_dense_backward,
            len(partial_grad_weight),
            to_numpy(x),
            *ctx.input_arguments,
            pad_row_stride(weight.T),
            to_numpy(grad),
            *outputs,
        )
        return grad_x, partial_grad_weight.sum(0), None, None


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _compute_dot(a: np.ndarray, i: int, b: np.ndarray, j: int) -> np.float32:
    total = np.float32(0)
    for column in range(a.shape[1]):
        total += a[i, column] * b[j, column]
    return total


@jit_parallel
def _compute_pair_dots(
    thread_count: int, levels: tuple[np.ndarray, ...], level_pairs: np.ndarray, pair_index: np.ndarray, out: np.ndarray
) -> None:
    for thread in prange(thread_count):
        for pair in range(len(out) * np.intp(thread) // thread_count, len(out) * (np.intp(thread) + 1) // thread_count):
            for n in range(len(level_pairs)):
                out[pair, n] = _compute_dot(
                    levels[level_pairs[n, 0]], pair_index[0, pair], levels[level_pairs[n, 1]], pair_index[1, pair]
                )


def compute_pair_dots(levels: Sequence[Tensor], level_pairs: Sequence[tuple[int, int]], pair_index: Tensor) -> Tensor:
    """Implement `Kernels.compute_pair_dots` for `levels`, `level_pairs` and `pair_index`."""
    out = torch.empty(pair_index.shape[1], len(level_pairs))
    launch_kernel(
        _compute_pair_dots,
        count_threads(len(out)),
        tuple(map(to_numpy, levels)),
        np.array(level_pairs),
        to_numpy(pair_index),
        to_numpy(out),
    )
    return out
