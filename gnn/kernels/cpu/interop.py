"""Conversion between torch tensors and the kernels' arrays, memory allocation, and kernel launches."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from nodelore.gnn.kernels.cpu.blocks import BLOCK_ROWS, CsrArrays, DropoutState
from nodelore.gnn.kernels.cpu.simd import LANES, STRIP
from nodelore.gnn.kernels.sparse import SparseMatrix

_RATE_STEPS = 2**16
_MIN_HUGE_PAGE_FLOATS = 2**23
_MAX_THREADS: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
_thread_local = threading.local()
EMPTY_MATRIX = np.empty((0, 0), np.float32)
NO_DROPOUT: DropoutState = (0, 0, 1.0)


def to_numpy(tensor: Tensor) -> np.ndarray:
    return (tensor.detach() if tensor.requires_grad else tensor).contiguous().numpy()


def to_csr_arrays(matrix: SparseMatrix) -> CsrArrays:
    return *matrix.pattern.host_arrays, to_numpy(matrix.values)


def allocate_floats(*shape: int) -> np.ndarray:
    """Allocate an uninitialised float32 array that, unlike NumPy's default, is aligned to a cache line."""
    if (size := math.prod(shape)) < _MIN_HUGE_PAGE_FLOATS:
        return torch.empty(shape, dtype=torch.float32).numpy()
    # NumPy requests huge pages, and torch does not. Without them, random reads of a million rows take 1.7x as long.
    memory = np.empty(size + LANES, np.float32)
    start = -memory.ctypes.data // memory.itemsize % LANES
    return memory[start : start + size].reshape(shape)


@dataclass
class Workspace:
    """A buffer that is reused between steps, because the page faults of a new one cost as much as filling it."""

    free_buffer: np.ndarray | None = None

    def acquire_buffer(self, row_count: int, width: int) -> np.ndarray:
        """Return a buffer of at least `row_count` rows and exactly `width` columns. Set `free_buffer` to release it."""
        memory, self.free_buffer = self.free_buffer, None
        if memory is None or len(memory) < row_count or memory.shape[1] != width:
            return allocate_floats(row_count, width)
        return memory


def pad_to_lanes(tensor: Tensor, dimension_count: int = 1) -> Tensor:
    """Zero-pad the last `dimension_count` dimensions of `tensor` to multiples of LANES."""
    padding = [amount for size in tensor.shape[: -dimension_count - 1 : -1] for amount in (0, -size % LANES)]
    return functional.pad(tensor, padding) if any(padding) else tensor


def crop_columns(tensor: Tensor, width: int) -> Tensor:
    """Return the first `width` columns of `tensor`."""
    return tensor if tensor.shape[1] == width else tensor[:, :width]


def pad_row_stride(weights: Tensor) -> np.ndarray:
    """Pad each row with a cache line, as `allocate_block` does. A matrix of at most one strip needs no padding."""
    return to_numpy(weights if weights.shape[-1] <= STRIP else functional.pad(weights.detach(), (0, LANES)))


def draw_dropout_state(rate: float) -> DropoutState:
    """Draw the state of one dropout at `rate` from torch's generator, so that `torch.manual_seed` seeds it."""
    if not (threshold := min(round(rate * _RATE_STEPS), _RATE_STEPS - 1)):
        return NO_DROPOUT
    return int(torch.randint(2**62, ())), threshold, _RATE_STEPS / (_RATE_STEPS - threshold)


def count_threads(row_count: int) -> int:
    """Return torch's thread count, capped at the number of blocks in `row_count` rows."""
    return max(1, min(torch.get_num_threads(), _MAX_THREADS, -(-row_count // BLOCK_ROWS)))


def launch_kernel(kernel: Callable[..., None], thread_count: int, *arguments: Any) -> None:
    """Call `kernel` with `thread_count` and `arguments`, on torch's number of threads."""
    torch_thread_count = torch.get_num_threads()
    if getattr(_thread_local, "thread_count", None) != torch_thread_count:  # This call costs as much as a small kernel.
        numba.set_num_threads(min(torch_thread_count, _MAX_THREADS))
        _thread_local.thread_count = torch_thread_count
    kernel(thread_count, *arguments)
    if torch.get_num_threads() != torch_thread_count:  # numba resets an OpenMP runtime that it shares with torch.
        torch.set_num_threads(torch_thread_count)
