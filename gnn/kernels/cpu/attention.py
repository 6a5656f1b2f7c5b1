"""The edge softmax, fused with the attention scores, and its gradient.

Rows are short, so branch mispredictions would dominate a loop per row. Each pass therefore iterates over all entries of
a block of rows.
"""

from typing import Any

import numpy as np
import torch
from numba import prange
from numpy import float32, uintp
from torch import Tensor
from torch.autograd.function import once_differentiable

from nodelore.gnn.kernels.cpu.blocks import BLOCK_ROWS, jit_parallel, jit_serial, partition_blocks
from nodelore.gnn.kernels.cpu.interop import count_threads, launch_kernel, to_numpy
from nodelore.gnn.kernels.reference import LEAKY_RELU_SLOPE
from nodelore.gnn.kernels.sparse import SparsityPattern

ScoreInputs = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, float]
"""indptr, columns, rows, row_scores, column_scores, scale. Empty row_scores select a plain softmax."""

_SOFTMAX_BLOCK_ROWS = 4 * BLOCK_ROWS
_UNDERFLOW = -69.0
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.12194440e-4


@jit_serial
def _compute_exp(x: np.ndarray, out: np.ndarray) -> None:
    """Compute exp(x) for x <= 0, as 2^n times a Taylor series. Unlike a call to libm, this loop vectorises."""
    for index in range(len(x)):
        value = max(x[index], float32(_UNDERFLOW))
        n = np.rint(value * float32(1 / np.log(2)))
        remainder = value - n * float32(_LN2_HIGH) - n * float32(_LN2_LOW)
        series = float32(1)
        for term in range(7, 0, -1):
            series = float32(1) + series * (remainder * float32(1 / term))
        power = np.int32((np.int32(n) + 127) << 23).view(np.float32)
        out[index] = float32(0) if x[index] < float32(_UNDERFLOW) else series * power


@jit_parallel
def _compute_softmax(
    thread_count: int, scores: ScoreInputs, prior: np.ndarray, weights: np.ndarray, log_weights: np.ndarray
) -> None:
    indptr, columns, rows, row_scores, column_scores, scale = scores
    row_count = len(indptr) - 1
    for thread in prange(thread_count):
        row_offsets, sums = np.empty(_SOFTMAX_BLOCK_ROWS, float32), np.empty(_SOFTMAX_BLOCK_ROWS)
        for first_row in partition_blocks(row_count, np.intp(thread), thread_count, np.intp(_SOFTMAX_BLOCK_ROWS)):
            start, stop = indptr[first_row], indptr[min(first_row + _SOFTMAX_BLOCK_ROWS, row_count)]
            entries = range(uintp(start), uintp(stop))
            for row in range(_SOFTMAX_BLOCK_ROWS):
                row_offsets[row], sums[row] = -np.inf, 0
            for entry in entries:
                logit, index = prior[entry], uintp(rows[entry] - first_row)
                if len(row_scores):
                    score = row_scores[uintp(rows[entry])] + column_scores[uintp(columns[entry])]
                    logit += float32(scale) * max(score, float32(LEAKY_RELU_SLOPE) * score)
                log_weights[entry], row_offsets[index] = logit, max(row_offsets[index], logit)
            for entry in entries:
                log_weights[entry] -= row_offsets[uintp(rows[entry] - first_row)]
            _compute_exp(log_weights[start:stop], weights[start:stop])
            for entry in entries:
                sums[uintp(rows[entry] - first_row)] += weights[entry]
            for row in range(min(_SOFTMAX_BLOCK_ROWS, row_count - first_row)):
                row_offsets[row], sums[row] = np.log(float32(sums[row])), 1 / sums[row]
            for entry in entries:
                index = uintp(rows[entry] - first_row)
                weights[entry] *= sums[index]
                log_weights[entry] -= row_offsets[index]


@jit_parallel
def _compute_softmax_backward(
    thread_count: int,
    scores: ScoreInputs,
    weights: np.ndarray,
    grad_weights: np.ndarray,
    grad_log_weights: np.ndarray,
    grad_prior: np.ndarray,
    grad_row_scores: np.ndarray,
    partial_grad_columns: np.ndarray,
) -> None:
    indptr, columns, rows, row_scores, column_scores, scale = scores
    row_count = len(indptr) - 1
    for thread in prange(thread_count):
        grad_column_scores, sums = partial_grad_columns[thread], np.empty(_SOFTMAX_BLOCK_ROWS, float32)
        for first_row in partition_blocks(row_count, np.intp(thread), thread_count, np.intp(_SOFTMAX_BLOCK_ROWS)):
            entries = range(uintp(indptr[first_row]), uintp(indptr[min(first_row + _SOFTMAX_BLOCK_ROWS, row_count)]))
            for row in range(_SOFTMAX_BLOCK_ROWS):
                sums[row] = 0
            for entry in entries:
                grad_prior[entry] = grad_log_weights[entry] + weights[entry] * grad_weights[entry]
                sums[uintp(rows[entry] - first_row)] += grad_prior[entry]
            for entry in entries:
                grad_prior[entry] -= weights[entry] * sums[uintp(rows[entry] - first_row)]
                if len(row_scores):
                    node, column = uintp(rows[entry]), uintp(columns[entry])
                    slope = float32(LEAKY_RELU_SLOPE) + float32(1 - LEAKY_RELU_SLOPE) * float32(
                        row_scores[node] + column_scores[column] > 0
                    )
                    grad_row_scores[node] += grad_prior[entry] * slope * float32(scale)
                    grad_column_scores[column] += grad_prior[entry] * slope * float32(scale)


class Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, prior: Tensor, row_scores: Tensor, column_scores: Tensor, pattern: SparsityPattern, scale: float
    ) -> tuple[Tensor, Tensor]:
        """Compute the softmax over `pattern` of `prior` + `scale` * LeakyReLU(`row_scores` + `column_scores`).

        Returns the weights, which `ctx` saves, and their logarithms.
        """
        ctx.scores = *pattern.host_arrays, *map(to_numpy, (pattern.rows, row_scores, column_scores)), float(scale)
        ctx.thread_count = count_threads(pattern.shape[0])
        weights, log_weights = torch.empty(len(prior)), torch.empty(len(prior))
        launch_kernel(
            _compute_softmax, ctx.thread_count, ctx.scores, to_numpy(prior), to_numpy(weights), to_numpy(log_weights)
        )
        ctx.save_for_backward(weights)
        return weights, log_weights

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_weights: Tensor, grad_log_weights: Tensor) -> tuple[Tensor | None, ...]:
        """Return the gradients of prior and of both scores, from `ctx`, `grad_weights` and `grad_log_weights`."""
        (weights,) = ctx.saved_tensors
        row_scores, column_scores = ctx.scores[3:5]
        grad_prior, grad_row_scores = torch.empty_like(weights), torch.zeros(len(row_scores))
        partial_grad_columns = torch.zeros(ctx.thread_count, len(column_scores))
        arrays = map(
            to_numpy, (weights, grad_weights, grad_log_weights, grad_prior, grad_row_scores, partial_grad_columns)
        )
        launch_kernel(_compute_softmax_backward, ctx.thread_count, ctx.scores, *arrays)
        return grad_prior, grad_row_scores, partial_grad_columns.sum(0), None, None
