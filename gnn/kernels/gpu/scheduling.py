"""The distribution of work over programs: launches, tile sizes and row segments.

Long rows are split into segments, so that many programs reduce a hub node without atomics. A short row is one segment,
which writes the row's result. Each segment of a long row writes a partial result to a slot. Those slots are the row's
entries on the next level, where it is split again, until one segment remains.
"""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from nodelore.gnn.kernels.sparse import SparsityPattern

SEGMENT_SIZE = 32
"""The maximum number of entries in a segment."""


def launch_kernel(kernel: Any, grid: tuple[int, ...], *arguments: Any) -> None:
    """Launch `kernel` on a non-empty `grid`, on the GPU of the first of `arguments` rather than the current GPU."""
    if all(grid):
        with torch.cuda.device_of(arguments[0]):
            kernel[grid](*arguments, enable_fp_fusion=True)  # Triton 3.10 disables fused multiply-add by default.


def choose_tile_size(size: int, min_size: int, max_size: int) -> int:
    """Round `size` up to a power of two, and clamp it between `min_size` and `max_size`."""
    return min(max(triton.next_power_of_2(size), min_size), max_size)


class ReductionLevel(NamedTuple):
    table: Tensor
    """int32 [segments, 4]: row, first entry, length, and slot or -1. Sorted by length, to balance each program."""
    slot_count: int


_level_cache: WeakKeyDictionary[SparsityPattern, list[ReductionLevel]] = WeakKeyDictionary()


def get_levels(pattern: SparsityPattern) -> list[ReductionLevel]:
    """Return the cached reduction levels of `pattern`."""
    if pattern not in _level_cache:
        _level_cache[pattern] = _build_levels(np.diff(pattern.host_arrays[0]), pattern.indptr.device)
    return _level_cache[pattern]


def _build_levels(lengths: np.ndarray, device: torch.device) -> list[ReductionLevel]:
    rows, levels = np.arange(len(lengths)), []
    while len(rows):
        segment_counts = np.maximum(-(-lengths // SEGMENT_SIZE), 1)
        segment_rows = np.repeat(np.arange(len(rows)), segment_counts)
        offsets = SEGMENT_SIZE * (
            np.arange(len(segment_rows)) - (segment_counts.cumsum() - segment_counts)[segment_rows]
        )
        starts, sizes = (
            (lengths.cumsum() - lengths)[segment_rows] + offsets,
            np.minimum(lengths[segment_rows] - offsets, SEGMENT_SIZE),
        )
        is_partial = segment_counts[segment_rows] > 1
        table = np.column_stack([rows[segment_rows], starts, sizes, np.where(is_partial, is_partial.cumsum() - 1, -1)])
        table = table[np.argsort(-sizes.astype(np.int8), kind="stable")].astype(np.int32)
        levels.append(ReductionLevel(torch.as_tensor(table, device=device), int(is_partial.sum())))
        rows, lengths = rows[segment_counts > 1], segment_counts[segment_counts > 1]
    return levels


@triton.jit
def load_segments(
    table: tl.tensor, segment_count: tl.tensor, row_count: tl.tensor, BLOCK_SEGMENTS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """Load this program's `BLOCK_SEGMENTS` segments from `table`, which has `segment_count` rows.

    Returns:
        Row, first entry, length, slot, and whether the segment completes its row, each of shape [BLOCK_SEGMENTS, 1].
        A segment whose row is `row_count` or greater is empty and has no output.
    """
    segment = tl.program_id(0).to(tl.int64) * BLOCK_SEGMENTS + tl.arange(0, BLOCK_SEGMENTS)[:, None]
    row = tl.load(table + 4 * segment, segment < segment_count, other=0)
    in_range = (segment < segment_count) & (row < row_count)
    start = tl.load(table + 4 * segment + 1, in_range, other=0)
    length = tl.load(table + 4 * segment + 2, in_range, other=0)
    slot = tl.load(table + 4 * segment + 3, in_range, other=-1)
    return row.to(tl.int64), start, length, slot.to(tl.int64), in_range & (slot < 0)
