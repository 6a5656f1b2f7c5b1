"""Reading id columns, and mapping ids to node indices."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodelore.pipeline.columns import (
    INTEGER_PATTERN,
    Column,
    is_text,
    match_all_values,
    to_array,
    try_cast_integers,
)
from nodelore.pipeline.errors import DataError, format_row_count
from nodelore.pipeline.float_ids import restore_float_ids
from nodelore.pipeline.lookup import find_text_indices
from nodelore.pipeline.rows import Rows

_MIN_HASH_TABLE_IDS = 50_000
_MAX_HASH_TABLE_ID_BYTES = 128


def read_id_column(rows: Rows, column_name: str) -> Column:
    """Return the column `column_name` of `rows` as ids. A missing or rounded id raises a DataError."""
    ids = restore_float_ids(rows, column_name)
    if ids.null_count:
        row = pc.index(ids.is_null(), True).as_py()
        raise DataError(
            f'{rows.format_location(row)}: "{column_name}" is empty ({format_row_count(ids.null_count)}). '
            "Enter an id, or remove the row."
        )
    return ids


def read_node_ids(rows: Rows, column_name: str) -> pa.Array:
    """Return the column `column_name` of the node table `rows` as ids. A duplicate raises a DataError."""
    ids = to_array(read_id_column(rows, column_name))
    if len(pc.unique(ids)) < len(ids):
        first_rows = find_indices(ids, ids)
        duplicate_row = int(np.flatnonzero(first_rows != np.arange(len(ids)))[0])
        raise DataError(
            f'{rows.format_location(duplicate_row)}: id "{ids[duplicate_row]}" is also on '
            f"{rows.format_location(int(first_rows[duplicate_row]))}. Give each node one row."
        )
    return try_cast_integers(ids) if rows.untyped else ids


def unify_id_types(*columns: Column) -> list[Column]:
    """Cast `columns` to a common type, so that 7 in one file matches "7" in another."""
    if len({column.type for column in columns}) == 1:
        return list(columns)
    integers = [try_cast_integers(strip_decimal_suffix(column)) for column in columns]
    if all(pa.types.is_signed_integer(column.type) or not len(column) for column in integers):
        return [column.cast(pa.int64()) for column in integers]
    return [column.cast(pa.large_string()) for column in columns]


def strip_decimal_suffix(column: Column) -> Column:
    """Convert "7.0" to "7" in `column`. pandas writes integers that way in a column that had a missing value."""
    has_suffix = is_text(column.type) and pc.any(pc.ends_with(column, ".0")).as_py()
    if has_suffix and match_all_values(column, rf"{INTEGER_PATTERN}(\.0)?"):
        return pc.replace_substring(column, ".0", "")
    return column


def concatenate_ids(*columns: Column) -> pa.ChunkedArray:
    """Concatenate `columns`, without a copy if they have the same type."""
    columns = tuple(unify_id_types(*columns))
    chunks = [chunk for column in columns for chunk in getattr(column, "chunks", [column])]
    return pa.chunked_array(chunks, columns[0].type)


def find_indices(values: Column, ids: pa.Array) -> np.ndarray:
    """Return the int32 index in `ids` of each of `values`, or -1 where it is absent."""
    values, ids = unify_id_types(values, ids)
    is_large = is_text(ids.type) and len(values) > len(ids) > _MIN_HASH_TABLE_IDS and not values.null_count
    if is_large and pc.max(pc.binary_length(ids)).as_py() < _MAX_HASH_TABLE_ID_BYTES:
        return find_text_indices(concatenate_ids(values), ids)
    return np.require(pc.index_in(values, value_set=ids).fill_null(-1).to_numpy(), requirements="W")
