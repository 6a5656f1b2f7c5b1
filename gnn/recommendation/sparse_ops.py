"""Row-wise sparse products and top-k selection, whose memory does not grow with the size of the full product."""

from typing import Any

import numba
import numpy as np
from scipy.sparse import csr_array

_jit: Any = numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})


def multiply_top_k(left: csr_array, right: csr_array, k: int, excluded: csr_array) -> csr_array:
    """Return the `k` largest entries in each row of `left @ right`, outside the pattern of `excluded`.

    All values must be non-negative. The columns of a row are not sorted.
    """
    values, columns = _allocate_heaps(left.shape[0], k)
    _multiply_top_k(*_unpack(left), *_unpack(right), *_unpack(excluded)[:2], right.shape[1], values, columns)
    return _pack_heaps(values, columns, right.shape[1])


def select_top_k(scores: np.ndarray, score_columns: np.ndarray, k: int, excluded: csr_array) -> csr_array:
    """Return the `k` largest positive `scores` of each row, outside the pattern of `excluded`.

    Column N of the dense float32 `scores` is column `score_columns[N]` of `excluded` and of the result.
    """
    values, columns = _allocate_heaps(len(scores), k)
    arrays = np.ascontiguousarray(scores), score_columns.astype(np.int32), *_unpack(excluded)[:2]
    _select_top_k(*arrays, excluded.shape[1], values, columns)
    return _pack_heaps(values, columns, excluded.shape[1])


def gather_products(left: csr_array, right: csr_array, pairs: csr_array) -> np.ndarray:
    """Return float32 [pairs.nnz]: the entries of `left @ right` at the pattern of `pairs`."""
    return _gather_products(*_unpack(left), *_unpack(right), *_unpack(pairs)[:2], right.shape[1])


def gather_dots(left: np.ndarray, right: np.ndarray, pairs: csr_array) -> np.ndarray:
    """Return float32 [pairs.nnz]: the entries of the dense `left @ right.T` at the pattern of `pairs`."""
    return _gather_dots(*(np.ascontiguousarray(rows, np.float32) for rows in (left, right)), *_unpack(pairs)[:2])


def select_first_columns(order: np.ndarray, counts: np.ndarray, excluded: csr_array) -> csr_array:
    """Return a mask of the first `counts[row]` columns of `order` that each row of `excluded` lacks."""
    columns = np.full((len(counts), counts.max(initial=1)), -1, np.int32)
    _select_first_columns(order.astype(np.int32), counts.astype(np.int64), *_unpack(excluded)[:2], columns)
    return _pack_heaps(np.ones(columns.shape, np.float32), columns, excluded.shape[1])


def get_row_indices(matrix: csr_array) -> np.ndarray:
    """Return the row of each stored entry of `matrix`."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def _unpack(matrix: csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fix the dtypes, so that each kernel is compiled once."""
    return np.asarray(matrix.indptr, np.int32), np.asarray(matrix.indices, np.int32), np.asarray(matrix.data, "f4")


def _allocate_heaps(row_count: int, k: int) -> tuple[np.ndarray, np.ndarray]:
    return np.zeros((row_count, k), np.float32), np.full((row_count, k), -1, np.int32)


def _pack_heaps(values: np.ndarray, columns: np.ndarray, column_count: int) -> csr_array:
    is_used = columns >= 0
    indptr = np.append(0, is_used.sum(axis=1).cumsum()).astype(np.int32)
    return csr_array((values[is_used], columns[is_used], indptr), (len(values), column_count))


@_jit
def _replace_minimum(values: np.ndarray, columns: np.ndarray, value: float, column: int) -> None:
    """Replace the root of the min-heap `values`, and of the parallel `columns`."""
    index = 0
    while 2 * index + 1 < len(values):
        child = 2 * index + 1
        if child + 1 < len(values) and values[child + 1] < values[child]:
            child += 1
        if values[child] >= value:
            break
        values[index], columns[index] = values[child], columns[child]
        index = child
    values[index], columns[index] = value, column


@_jit
def _multiply_top_k(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    right_indptr: np.ndarray,
    right_indices: np.ndarray,
    right_data: np.ndarray,
    excluded_indptr: np.ndarray,
    excluded_indices: np.ndarray,
    column_count: int,
    values: np.ndarray,
    columns: np.ndarray,
) -> None:
    sums, touched = np.zeros(column_count, np.float32), np.empty(column_count + 1, np.int32)
    for row in range(len(values)):
        touched_count = 0
        for entry in range(indptr[row], indptr[row + 1]):
            for right_entry in range(right_indptr[indices[entry]], right_indptr[indices[entry] + 1]):
                column, product = right_indices[right_entry], data[entry] * right_data[right_entry]
                touched[touched_count] = column
                touched_count += (sums[column] == 0) & (product > 0)
                sums[column] += product
        for entry in range(excluded_indptr[row], excluded_indptr[row + 1]):
            sums[excluded_indices[entry]] = 0
        for column in touched[:touched_count]:
            if sums[column] > values[row, 0]:
                _replace_minimum(values[row], columns[row], sums[column], column)
            sums[column] = 0


@_jit
def _select_top_k(
    scores: np.ndarray,
    score_columns: np.ndarray,
    excluded_indptr: np.ndarray,
    excluded_indices: np.ndarray,
    column_count: int,
    values: np.ndarray,
    columns: np.ndarray,
) -> None:
    excluding_rows = np.full(column_count, -1, np.int32)
    for row in range(len(values)):
        for entry in range(excluded_indptr[row], excluded_indptr[row + 1]):
            excluding_rows[excluded_indices[entry]] = row
        for index in range(len(score_columns)):
            if scores[row, index] > values[row, 0] and excluding_rows[score_columns[index]] != row:
                _replace_minimum(values[row], columns[row], scores[row, index], score_columns[index])


@_jit
def _gather_products(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    right_indptr: np.ndarray,
    right_indices: np.ndarray,
    right_data: np.ndarray,
    pair_indptr: np.ndarray,
    pair_indices: np.ndarray,
    column_count: int,
) -> np.ndarray:
    sums, products = np.zeros(column_count, np.float32), np.empty(len(pair_indices), np.float32)
    for row in range(len(pair_indptr) - 1):
        for pair in range(pair_indptr[row], pair_indptr[row + 1]):
            sums[pair_indices[pair]] = 0  # The other sums are stale, and are not read.
        for entry in range(indptr[row], indptr[row + 1]):
            for right_entry in range(right_indptr[indices[entry]], right_indptr[indices[entry] + 1]):
                sums[right_indices[right_entry]] += data[entry] * right_data[right_entry]
        for pair in range(pair_indptr[row], pair_indptr[row + 1]):
            products[pair] = sums[pair_indices[pair]]
    return products


@_jit
def _gather_dots(left: np.ndarray, right: np.ndarray, pair_indptr: np.ndarray, pair_indices: np.ndarray) -> np.ndarray:
    dots = np.empty(len(pair_indices), np.float32)
    for row in range(len(left)):
        for pair in range(pair_indptr[row], pair_indptr[row + 1]):
            total, vector = np.float32(0), right[pair_indices[pair]]
            for index in range(len(vector)):
                total += left[row, index] * vector[index]
            dots[pair] = total
    return dots


@_jit
def _select_first_columns(
    order: np.ndarray,
    counts: np.ndarray,
    excluded_indptr: np.ndarray,
    excluded_indices: np.ndarray,
    columns: np.ndarray,
) -> None:
    excluding_rows = np.full(len(order), -1, np.int32)
    for row in range(len(counts)):
        for entry in range(excluded_indptr[row], excluded_indptr[row + 1]):
            excluding_rows[excluded_indices[entry]] = row
        selected_count = 0
        for column in order:
            if selected_count >= counts[row]:
                break
            if excluding_rows[column] != row:
                columns[row, selected_count] = column
                selected_count += 1
