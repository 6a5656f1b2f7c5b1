"""The edge softmax, fused with the attention scores, and its gradient."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from nodelore.gnn.kernels import reference
from nodelore.gnn.kernels.gpu.scheduling import SEGMENT_SIZE, get_levels, launch_kernel, load_segments
from nodelore.gnn.kernels.sparse import SparsityPattern

_BLOCK_SEGMENTS = 16
_BLOCK_ENTRIES = 512
_LEAKY_RELU_SLOPE = tl.constexpr(reference.LEAKY_RELU_SLOPE)
_MIN_LOGIT = tl.constexpr(-1e38)
"""Finite, so that an empty row gives no NaN."""


@triton.jit
def _compute_score(
    row_scores: tl.tensor,
    column_scores: tl.tensor,
    indices: tl.tensor,
    row: tl.tensor,
    entry: tl.tensor,
    entry_mask: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """Return row_scores_i + column_scores_j, and the LeakyReLU's slope at that value."""
    column = tl.load(indices + entry, entry_mask, other=0)
    score = tl.load(row_scores + row, entry_mask, other=0.0) + tl.load(column_scores + column, entry_mask, other=0.0)
    return score, tl.where(score > 0, 1.0, _LEAKY_RELU_SLOPE)


@triton.jit(do_not_specialize=["segment_count", "row_count", "row_scores", "column_scores"])
def _compute_normalisers(
    table: tl.tensor,
    indices: tl.tensor,
    inputs: tl.tensor,
    row_scores: tl.tensor,
    column_scores: tl.tensor,
    partial: tl.tensor,
    out: tl.tensor,
    segment_count: tl.tensor,
    row_count: tl.tensor,
    scale: tl.tensor,
    BLOCK_SEGMENTS: tl.constexpr,
    SEGMENT_SIZE: tl.constexpr,
) -> None:
    """Compute each row's maximum logit and sum of exp(logit - maximum). Without `indices`, merge partial results."""
    row, start, length, slot, is_final = load_segments(table, segment_count, row_count, BLOCK_SEGMENTS)
    offset = tl.arange(0, SEGMENT_SIZE)[None, :]
    entry, entry_mask = start + offset, offset < length
    if indices is None:
        logit = tl.load(inputs + 2 * entry, entry_mask, other=_MIN_LOGIT)
        multiplicity = tl.load(inputs + 2 * entry + 1, entry_mask, other=0.0)
    else:
        logit, multiplicity = tl.load(inputs + entry, entry_mask, other=_MIN_LOGIT), entry_mask.to(tl.float32)
        if row_scores is not None:
            score, slope = _compute_score(
                row_scores,
                column_scores,
                indices,
                tl.broadcast_to(row, (BLOCK_SEGMENTS, SEGMENT_SIZE)),
                entry,
                entry_mask,
            )
            logit += scale * slope * score
    max_logit = tl.max(logit, 1, keep_dims=True)
    total = tl.sum(multiplicity * tl.exp(logit - max_logit), 1, keep_dims=True)
    tl.store(partial + 2 * slot, max_logit, slot >= 0)
    tl.store(partial + 2 * slot + 1, total, slot >= 0)
    tl.store(out + 2 * row, max_logit, is_final)
    tl.store(out + 2 * row + 1, total, is_final)


@triton.jit(do_not_specialize=["entry_count", "row_scores", "column_scores"])
def _normalise_entries(
    rows: tl.tensor,
    indices: tl.tensor,
    prior: tl.tensor,
    row_scores: tl.tensor,
    column_scores: tl.tensor,
    normalisers: tl.tensor,
    weights: tl.tensor,
    log_weights: tl.tensor,
    entry_count: tl.tensor,
    scale: tl.tensor,
    BLOCK_ENTRIES: tl.constexpr,
) -> None:
    entry = tl.program_id(0) * BLOCK_ENTRIES + tl.arange(0, BLOCK_ENTRIES)
    entry_mask = entry < entry_count
    row = tl.load(rows + entry, entry_mask, other=0).to(tl.int64)
    logit = tl.load(prior + entry, entry_mask, other=0.0)
    if row_scores is not None:
        score, slope = _compute_score(row_scores, column_scores, indices, row, entry, entry_mask)
        logit += scale * slope * score
    max_logit = tl.load(normalisers + 2 * row, entry_mask, other=0.0)
    log_weight = logit - max_logit - tl.log(tl.load(normalisers + 2 * row + 1, entry_mask, other=1.0))
    tl.store(log_weights + entry, log_weight, entry_mask)
    tl.store(weights + entry, tl.exp(log_weight), entry_mask)


@triton.jit(do_not_specialize=["segment_count", "row_count"])
def _sum_level(
    table: tl.tensor,
    order: tl.tensor,
    values: tl.tensor,
    partial: tl.tensor,
    out: tl.tensor,
    segment_count: tl.tensor,
    row_count: tl.tensor,
    BLOCK_SEGMENTS: tl.constexpr,
    SEGMENT_SIZE: tl.constexpr,
) -> None:
    row, start, length, slot, is_final = load_segments(table, segment_count, row_count, BLOCK_SEGMENTS)
    offset = tl.arange(0, SEGMENT_SIZE)[None, :]
    entry, entry_mask = start + offset, offset < length
    if order is not None:
        entry = tl.load(order + entry, entry_mask, other=0).to(tl.int32)
    total = tl.sum(tl.load(values + entry, entry_mask, other=0.0), 1, keep_dims=True)
    tl.store(partial + slot, total, slot >= 0)
    tl.store(out + row, total, is_final)


def sum_rows(pattern: SparsityPattern, values: Tensor, order: Tensor | None = None) -> Tensor:
    """Sum `values` [entries] over each row of `pattern`, after permuting them by `order` if it is not None."""
    out = values.new_empty(pattern.shape[0])
    for table, slot_count in get_levels(pattern):
        partial, grid = values.new_empty(slot_count), (triton.cdiv(len(table), _BLOCK_SEGMENTS),)
        launch_kernel(
            _sum_level, grid, table, order, values, partial, out, len(table), len(out), _BLOCK_SEGMENTS, SEGMENT_SIZE
        )
        order, values = None, partial
    return out


@triton.jit(do_not_specialize=["entry_count", "row_scores", "column_scores"])
def _compute_gradients(
    rows: tl.tensor,
    indices: tl.tensor,
    row_scores: tl.tensor,
    column_scores: tl.tensor,
    weights: tl.tensor,
    grad_log_weights: tl.tensor,
    sums: tl.tensor,
    grad_prior: tl.tensor,
    grad_scores: tl.tensor,
    entry_count: tl.tensor,
    scale: tl.tensor,
    BLOCK_ENTRIES: tl.constexpr,
) -> None:
    entry = tl.program_id(0) * BLOCK_ENTRIES + tl.arange(0, BLOCK_ENTRIES)
    entry_mask = entry < entry_count
    row = tl.load(rows + entry, entry_mask, other=0)
    weighted_sum = tl.load(weights + entry, entry_mask, other=0.0) * tl.load(sums + row, entry_mask, other=0.0)
    grad = tl.load(grad_log_weights + entry, entry_mask, other=0.0) - weighted_sum
    tl.store(grad_prior + entry, grad, entry_mask)
    if row_scores is not None:
        _, slope = _compute_score(row_scores, column_scores, indices, row, entry, entry_mask)
        tl.store(grad_scores + entry, scale * slope * grad, entry_mask)


class Attention(torch.autograd.Function):
    """The edge softmax. Without `row_scores` and `column_scores`, its logits are `prior` alone."""

    @staticmethod
    def forward(
        ctx: Any,
        prior: Tensor,
        row_scores: Tensor | None,
        column_scores: Tensor | None,
        pattern: SparsityPattern,
        scale: float,
    ) -> tuple[Tensor, Tensor]:
        """Compute the softmax over `pattern` of `prior` + `scale` * LeakyReLU(`row_scores` + `column_scores`).

        Returns the weights, which `ctx` saves, and their logarithms.
        """
        prior, scale, (row_count, _) = prior.contiguous(), float(scale), pattern.shape
        scores = [None if side is None else side.contiguous() for side in (row_scores, column_scores)]
        normalisers, weights, log_weights = (
            prior.new_empty(row_count, 2),
            torch.empty_like(prior),
            torch.empty_like(prior),
        )
        inputs = pattern.indices, prior, *scores
        for table, slot_count in get_levels(pattern):
            partial, grid = prior.new_empty(slot_count, 2), (triton.cdiv(len(table), _BLOCK_SEGMENTS),)
            launch_kernel(
                _compute_normalisers,
                grid,
                table,
                *inputs,
                partial,
                normalisers,
                len(table),
                row_count,
                scale,
                _BLOCK_SEGMENTS,
                SEGMENT_SIZE,
            )
            inputs = None, partial, None, None
        tensors = pattern.rows, pattern.indices, prior, *scores, normalisers, weights, log_weights
        launch_kernel(
            _normalise_entries, (triton.cdiv(len(prior), _BLOCK_ENTRIES),), *tensors, len(prior), scale, _BLOCK_ENTRIES
        )
        ctx.pattern, ctx.scale = pattern, scale
        ctx.save_for_backward(weights, *scores)
        return weights, log_weights

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_weights: Tensor, grad_log_weights: Tensor) -> tuple[Tensor | None, ...]:
        """Return the gradients of prior and of both scores, from `ctx`, `grad_weights` and `grad_log_weights`."""
        (weights, row_scores, column_scores), pattern = ctx.saved_tensors, ctx.pattern
        grad_log_weights = torch.addcmul(grad_log_weights, weights, grad_weights).contiguous()
        grad_prior, grad_scores = torch.empty_like(weights), None if row_scores is None else torch.empty_like(weights)
        inputs = (
            pattern.rows,
            pattern.indices,
            row_scores,
            column_scores,
            weights,
            grad_log_weights,
            sum_rows(pattern, grad_log_weights),
        )
        grid = (triton.cdiv(len(weights), _BLOCK_ENTRIES),)
        launch_kernel(
            _compute_gradients, grid, *inputs, grad_prior, grad_scores, len(weights), ctx.scale, _BLOCK_ENTRIES
        )
        if grad_scores is None:
            return grad_prior, None, None, None, None
        transposed, order = pattern.transposed
        return grad_prior, sum_rows(pattern, grad_scores), sum_rows(transposed, grad_scores, order), None, None
