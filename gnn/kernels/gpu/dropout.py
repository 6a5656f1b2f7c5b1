"""Dropout whose mask is a function of a seed and the element's index.

The seed is read from device memory. A scalar argument would be a constant of a CUDA graph, and so would the mask.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from nodelore.gnn.kernels.gpu.scheduling import launch_kernel

_BLOCK_SIZE = 1024
_PHILOX_ROUNDS = tl.constexpr(7)
"""The minimum with which Philox passes its authors' statistical tests."""


@triton.jit
def draw_keep_mask(seed: tl.tensor, index: tl.tensor, rate: tl.tensor) -> tl.tensor:
    """Return True with probability 1 - `rate` for each `index`, from the pointer `seed`."""
    return tl.rand(tl.load(seed), index, _PHILOX_ROUNDS) >= rate


@triton.jit(do_not_specialize=["seed", "element_count"])
def _apply_dropout(
    x: tl.tensor, seed: tl.tensor, out: tl.tensor, element_count: tl.tensor, rate: tl.tensor, BLOCK_SIZE: tl.constexpr
) -> None:
    index = tl.program_id(0).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    value = tl.load(x + index, index < element_count, other=0.0)
    tl.store(
        out + index, tl.where(draw_keep_mask(seed, index, rate), value * (1 / (1 - rate)), 0.0), index < element_count
    )


def _launch_dropout(x: Tensor, seed: Tensor, rate: float) -> Tensor:
    out = x.new_empty(x.shape)
    launch_kernel(
        _apply_dropout,
        (triton.cdiv(x.numel(), _BLOCK_SIZE),),
        x.contiguous(),
        seed,
        out,
        x.numel(),
        float(rate),
        _BLOCK_SIZE,
    )
    return out


class Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, seed: Tensor, rate: float) -> Tensor:
        """Apply dropout to `x`, and save its `seed` and `rate` in `ctx`."""
        ctx.dropout_state = seed, rate
        return _launch_dropout(x, seed, rate)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """Apply the mask that is regenerated from `ctx` to `grad`."""
        return _launch_dropout(grad, *ctx.dropout_state), None, None
