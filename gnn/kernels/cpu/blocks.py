"""Single-threaded operations on one cache-resident block of rows. Every width is a multiple of LANES."""

from typing import Any

import numba
import numpy as np
from numpy import uintp

from nodelore.gnn.kernels.cpu.simd import (
    LANES,
    STRIP,
    add_scaled,
    broadcast_scalar,
    create_zero_strip,
    draw_keep_mask,
    load_vector,
    load_vector_like,
    multiply_add,
    prefetch_vector,
    select_lanes,
    store_vector,
)

BLOCK_ROWS = 96
PREFETCH_DISTANCE = 12
"""A sparse product prefetches the input row of the entry that is this many entries ahead."""

CsrArrays = tuple[np.ndarray, np.ndarray, np.ndarray]
"""indptr, indices, values"""
DropoutState = tuple[int, int, float]
"""The seed, the rate in units of 2^-16, and the multiplier of the elements that are kept."""
RowSource = tuple[np.ndarray, np.ndarray]
"""The `rows` and the `standardiser` of a `DenseMatrix`. Either may be empty."""

jit_serial: Any = numba.njit(cache=True, nogil=True, error_model="numpy")
jit_parallel: Any = numba.njit(cache=True, nogil=True, error_model="numpy", parallel=True)


@jit_serial
def partition_blocks(row_count: int, thread: int, thread_count: int, step: int = BLOCK_ROWS) -> range:
    """Split `row_count` rows into blocks of `step` rows, and return the first rows of the blocks of `thread`.

    Each of the `thread_count` threads gets adjacent blocks, so most of its reads hit its core's cache.
    """
    block_count = (row_count + step - 1) // step
    return range(block_count * thread // thread_count * step, block_count * (thread + 1) // thread_count * step, step)


@jit_serial
def allocate_block(width: int) -> np.ndarray:
    """Allocate a cache-aligned block. One cache line of padding per row spreads each column over the cache sets."""
    stride = width + LANES
    memory = np.empty((BLOCK_ROWS + 1) * stride, np.float32)
    start = (LANES - np.intp(memory.ctypes.data // 4) % LANES) % LANES
    return memory[start : start + BLOCK_ROWS * stride].reshape(BLOCK_ROWS, stride)


@jit_serial
def copy_rows(
    source: np.ndarray, first_row: int, out: np.ndarray, out_first_row: int, row_count: int, width: int
) -> None:
    """Copy `row_count` rows of `width` floats from `first_row` of `source` to `out_first_row` of `out`."""
    for row in range(row_count):
        for column in range(0, width, LANES):
            store_vector(out, out_first_row + row, column, load_vector(source, first_row + row, column))


@jit_serial
def _multiply_strip(a: np.ndarray, b: np.ndarray, out: np.ndarray, column: int, accumulate: bool, zero: Any) -> None:
    """Compute one column of the product per lane of `zero`, in 6-row tiles whose accumulators stay in registers."""
    row_count, depth = a.shape
    last_index = row_count - 1
    for tile_row in range(0, row_count, 6):
        # A partial tile repeats the last row. Unsigned indices avoid numba's check for negative indices.
        r0, r1, r2 = uintp(tile_row), uintp(min(tile_row + 1, last_index)), uintp(min(tile_row + 2, last_index))
        r3, r4, r5 = (
            uintp(min(tile_row + 3, last_index)),
            uintp(min(tile_row + 4, last_index)),
            uintp(min(tile_row + 5, last_index)),
        )
        s0 = s1 = s2 = s3 = s4 = s5 = zero
        if accumulate:
            s0, s1 = load_vector_like(out, r0, column, zero), load_vector_like(out, r1, column, zero)
            s2, s3 = load_vector_like(out, r2, column, zero), load_vector_like(out, r3, column, zero)
            s4, s5 = load_vector_like(out, r4, column, zero), load_vector_like(out, r5, column, zero)
        for k in range(uintp(depth)):
            strip = load_vector_like(b, k, column, zero)
            s0, s1 = add_scaled(s0, a[r0, k], strip), add_scaled(s1, a[r1, k], strip)
            s2, s3 = add_scaled(s2, a[r2, k], strip), add_scaled(s3, a[r3, k], strip)
            s4, s5 = add_scaled(s4, a[r4, k], strip), add_scaled(s5, a[r5, k], strip)
        store_vector(out, r0, column, s0)
        store_vector(out, r1, column, s1)
        store_vector(out, r2, column, s2)
        store_vector(out, r3, column, s3)
        store_vector(out, r4, column, s4)
        store_vector(out, r5, column, s5)


@jit_serial
def multiply_dense_block(a: np.ndarray, b: np.ndarray, out: np.ndarray, width: int, accumulate: bool) -> None:
    """Write `a` @ `b` to the first `width` columns of `out`, or add it if `accumulate`. `a` may be transposed."""
    strip_width = width - width % STRIP
    for column in range(0, strip_width, STRIP):
        _multiply_strip(a, b, out, column, accumulate, create_zero_strip())
    for column in range(strip_width, width, LANES):
        _multiply_strip(a, b, out, column, accumulate, broadcast_scalar(0))


@jit_serial
def multiply_sparse_block(
    matrix: CsrArrays,
    x: np.ndarray,
    scale: float,
    residual: np.ndarray,
    residual_scale: float,
    channel_count: int,
    first_row: int,
    row_count: int,
    out: np.ndarray,
) -> None:
    """Compute one block of scale * matrix @ x + residual_scale * residual, with each node's channels concatenated.

    Args:
        matrix: `channel_count` consecutive rows per node.
        x: Of shape [rows, width]. Rows past its end are treated as zero.
        scale: The multiplier of the product.
        residual: Added to every channel. Its row 0 belongs to `first_row`, and rows past its end are treated as zero.
        residual_scale: The multiplier of `residual`.
        channel_count: Number of channels.
        first_row: The block's first node.
        row_count: Number of nodes in the block.
        out: The result, of at least shape [row_count, channel_count * width].
    """
    indptr, indices, values = matrix
    width, last_index = x.shape[1], uintp(len(indices) - 1)
    product_factor, residual_factor, zero = (
        broadcast_scalar(scale),
        broadcast_scalar(residual_scale),
        broadcast_scalar(0),
    )
    for row in range(row_count):
        node = first_row + row
        has_residual = row < len(residual)
        for channel in range(channel_count):
            start, stop = (
                indptr[uintp(node * channel_count + channel)],
                indptr[uintp(node * channel_count + channel + 1)],
            )
            while stop > start and indices[uintp(stop - 1)] >= len(x):
                stop -= 1
            channel_offset, column = channel * width, 0
            while column < width:
                if column + 4 * LANES <= width:
                    s0 = s1 = s2 = s3 = zero
                    for entry in range(uintp(start), uintp(stop)):
                        value, source = broadcast_scalar(values[entry]), indices[entry]
                        prefetch_row = indices[min(entry + uintp(PREFETCH_DISTANCE), last_index)]
                        for line in range(4):
                            prefetch_vector(x, prefetch_row, column + line * LANES)
                        s0 = multiply_add(value, load_vector(x, source, column), s0)
                        s1 = multiply_add(value, load_vector(x, source, column + LANES), s1)
                        s2 = multiply_add(value, load_vector(x, source, column + 2 * LANES), s2)
                        s3 = multiply_add(value, load_vector(x, source, column + 3 * LANES), s3)
                    s0, s1, s2, s3 = s0 * product_factor, s1 * product_factor, s2 * product_factor, s3 * product_factor
                    if has_residual:
                        s0 = multiply_add(residual_factor, load_vector(residual, row, column), s0)
                        s1 = multiply_add(residual_factor, load_vector(residual, row, column + LANES), s1)
                        s2 = multiply_add(residual_factor, load_vector(residual, row, column + 2 * LANES), s2)
                        s3 = multiply_add(residual_factor, load_vector(residual, row, column + 3 * LANES), s3)
                    store_vector(out, row, channel_offset + column, s0)
                    store_vector(out, row, channel_offset + column + LANES, s1)
                    store_vector(out, row, channel_offset + column + 2 * LANES, s2)
                    store_vector(out, row, channel_offset + column + 3 * LANES, s3)
                    column += 4 * LANES
                else:
                    s0 = zero
                    for entry in range(uintp(start), uintp(stop)):
                        s0 = multiply_add(broadcast_scalar(values[entry]), load_vector(x, indices[entry], column), s0)
                    s0 = s0 * product_factor
                    if has_residual:
                        s0 = multiply_add(residual_factor, load_vector(residual, row, column), s0)
                    store_vector(out, row, channel_offset + column, s0)
                    column += LANES


@jit_serial
def hash_row(seed: int, row: int) -> np.uint32:
    """Hash `seed` and `row` with SplitMix64. A dropout mask is a function of this key, so no mask is stored."""
    state = np.uint64(seed) + np.uint64(row) * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.uint32(state >> np.uint64(32))


@jit_serial
def apply_row_dropout(
    x: np.ndarray, row_source: RowSource, first_row: int, row_count: int, dropout_state: DropoutState, out: np.ndarray
) -> None:
    """Write `row_count` rows of dropout(`x`), starting at `first_row`, to the start of `out`.

    `row_source` selects and standardises the rows of `x`, and `dropout_state` determines the mask.
    """
    sources, standardiser = row_source
    seed, threshold, keep_scale = dropout_state
    for row in range(row_count):
        key = hash_row(seed, first_row + row)
        source = sources[first_row + row] if len(sources) else first_row + row
        prefetch_row = sources[min(first_row + row + 2, len(sources) - 1)] if len(sources) else source
        for column in range(0, x.shape[1], LANES):
            prefetch_vector(x, prefetch_row, column)
            value = load_vector(x, source, column)
            if len(standardiser):
                value = multiply_add(broadcast_scalar(-1), load_vector(standardiser, 0, column), value) * load_vector(
                    standardiser, 1, column
                )
            store_vector(
                out,
                row,
                column,
                select_lanes(
                    draw_keep_mask(key, column, threshold), value * broadcast_scalar(keep_scale), broadcast_scalar(0)
                ),
            )
