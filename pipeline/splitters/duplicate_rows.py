"""Grouping the rows that repeat the same measurements, which a model can memorise as it does a text."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from nodelore.pipeline.columns import is_number, is_vector, to_text
from nodelore.pipeline.lookup import mix_bits
from nodelore.pipeline.templates import is_describable

_SAMPLE_SIZE = 256
_MIN_MEASUREMENT_COLUMNS = 2
"""Equal values of one column are a category as often as a duplicate."""
_MIN_DISTINCT_ROWS = 30
_MIN_DISTINCT_FRACTION = 0.1
_MAX_GROUP_FRACTION = 0.1
"""A row that is more frequent is a placeholder, such as a vector of zeros."""


def group_duplicate_rows(attributes: pa.Table) -> np.ndarray | None:
    """Group the rows of `attributes` that are equal in every column but identifiers.

    Returns:
        int64 [rows], or None if no row repeats or if rows may be equal by chance, having too few fractional numbers.
    """
    names = [name for name in attributes.column_names if _has_fractional_values(attributes[name])]
    if len(names) < _MIN_MEASUREMENT_COLUMNS and not any(is_vector(attributes[name].type) for name in names):
        return None
    hashes = np.zeros(len(attributes), np.uint64)
    for name in names:
        hashes = mix_bits(hashes + _hash_column(attributes[name]))
    if np.diff(np.sort(hashes)).all():
        return None
    others = attributes.drop_columns(names)
    for name, column in zip(others.column_names, others.columns, strict=True):
        if is_vector(column.type) or is_describable(name, column):
            hashes = mix_bits(hashes + _hash_column(column))
    _, first_rows, inverse, counts = np.unique(hashes, return_index=True, return_inverse=True, return_counts=True)
    is_grouped = (counts > 1) & (counts <= _MAX_GROUP_FRACTION * len(hashes))
    if not is_grouped.any() or len(counts) < max(_MIN_DISTINCT_ROWS, _MIN_DISTINCT_FRACTION * len(hashes)):
        return None
    return np.where(is_grouped[inverse], first_rows[inverse], np.arange(len(hashes)))


def _has_fractional_values(column: pa.ChunkedArray) -> bool:
    is_nested = is_vector(column.type)
    if not pa.types.is_floating(column.type.value_type if is_nested else column.type):
        return False
    sample = pc.list_flatten(column[:_SAMPLE_SIZE]) if is_nested else column
    values = sample.to_numpy()
    return bool((np.floor(values) < values).any())


def _hash_column(column: pa.ChunkedArray) -> np.ndarray:
    """Return uint64 [rows], equal where the values of `column` are."""
    if pa.types.is_floating(column.type):
        return column.cast(pa.float64()).fill_null(np.nan).to_numpy().view(np.uint64)
    if not is_vector(column.type) or not is_number(column.type.value_type):
        return to_text(column).dictionary_encode().indices.fill_null(-1).to_numpy().astype(np.uint64)
    hashes: list[int] = []
    for chunk in column.chunks:
        values = chunk.flatten().to_numpy(zero_copy_only=False)
        offsets = [0, *pc.list_value_length(chunk).fill_null(0).to_numpy().cumsum().tolist()]
        hashes += [xxhash.xxh3_64_intdigest(values[start:end]) for start, end in pairwise(offsets)]
    return np.array(hashes, np.uint64)
