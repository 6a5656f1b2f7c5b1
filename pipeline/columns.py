"""Type predicates and vectorized conversions of Arrow columns to keys and to text."""

import unicodedata
from typing import Literal, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Column: TypeAlias = pa.Array | pa.ChunkedArray  # noqa: UP040 - a `type` alias does not support isinstance
NULL_TEXT = pa.scalar(None, pa.large_string())
MISSING_VALUE_TOKENS = ("na", "n/a", "#n/a", "nan", "null", "none", "<na>", "\\n", "-", "#div/0!", "#value!", "#ref!")
# Leading zeros or more than 18 digits indicate a code, which must remain text.
INTEGER_PATTERN = r"(0|-?[1-9]\d{0,17})"

_SAMPLE_SIZE = 64


def is_text(data_type: pa.DataType) -> bool:
    return pa.types.is_string(data_type) or pa.types.is_large_string(data_type)


def is_number(data_type: pa.DataType) -> bool:
    return pa.types.is_integer(data_type) or pa.types.is_floating(data_type) or pa.types.is_decimal(data_type)


def is_list(data_type: pa.DataType) -> bool:
    return pa.types.is_list(data_type) or pa.types.is_large_list(data_type) or pa.types.is_fixed_size_list(data_type)


def is_vector(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is a list of numbers or booleans, at any depth."""
    return is_list(data_type) and (
        is_number(item_type := data_type.value_type) or pa.types.is_boolean(item_type) or is_vector(item_type)
    )


def normalize_column_type(column: pa.ChunkedArray) -> Column:
    """Cast types that Arrow's kernels do not support to strings: Polars' string views and databases' UUIDs."""
    if column.type == pa.uuid():
        return pa.array([cell and str(cell) for cell in column.to_pylist()], pa.string())
    return _widen_offsets(column.cast(_replace_string_views(column.type)))


def _widen_offsets(column: Column) -> Column:
    """Cast to large_string at 2 GiB, the limit of a string array: Arrow concatenates the chunks in `take`."""
    return column.cast(pa.large_string()) if pa.types.is_string(column.type) and column.nbytes >= 2**31 else column


def _replace_string_views(data_type: pa.DataType) -> pa.DataType:
    if "string_view" not in str(data_type):
        return data_type
    if is_list(data_type):
        return pa.large_list(_replace_string_views(data_type.value_type))
    if pa.types.is_struct(data_type):
        return pa.struct([field.with_type(_replace_string_views(field.type)) for field in data_type])
    text_type = pa.large_string()
    return pa.dictionary(data_type.index_type, text_type) if pa.types.is_dictionary(data_type) else text_type


def to_array(column: Column) -> pa.Array:
    """Return `column` as one contiguous array without dictionary encoding."""
    column = _widen_offsets(column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column)
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def get_text_buffers(chunk: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return zero-copy views of a string array's offsets, of shape [len(chunk) + 1], and its uint8 data."""
    _, offsets, data = chunk.buffers()
    offset_type = np.int64 if pa.types.is_large_string(chunk.type) else np.int32
    return (
        np.frombuffer(offsets, offset_type, len(chunk) + 1 + chunk.offset)[chunk.offset :],
        np.frombuffer(data or b"", np.uint8),
    )


def _is_trimmed(chunk: pa.Array) -> bool:
    """Return whether every value starts and ends with a visible ASCII character. This is much faster than trimming."""
    offsets, data = get_text_buffers(chunk)
    starts, stops = offsets[:-1], offsets[1:]
    return bool((stops > starts).all()) and all(
        data.view(np.int8).take(indices).min() > 32 for indices in (starts, stops - 1)
    )


def trim_text(column: Column) -> Column:
    """Strip leading and trailing whitespace, and replace empty strings with null."""
    if all(_is_trimmed(chunk) for chunk in getattr(column, "chunks", [column]) if len(chunk)):
        return column
    column = pc.utf8_trim_whitespace(column)
    is_empty = pc.equal(column, "")
    return pc.if_else(is_empty, None, column) if pc.any(is_empty).as_py() else column


def match_all_values(column: Column, pattern: str) -> bool:
    """Return whether `column` has a non-null value and all of them fully match the regular expression `pattern`."""
    return column.null_count < len(column) and all(
        pc.all(pc.match_substring_regex(values, f"(?s)^({pattern})$"), min_count=0).as_py()
        for values in (column[:_SAMPLE_SIZE], column)  # The sample rejects most columns early.
    )


def to_keys(column: Column) -> Column:
    """Cast ids or classes to the simplest lossless type: 7 and 7.0 become the same integer, and "007" remains text."""
    if pa.types.is_dictionary(column.type):
        column = to_array(column)
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column).cast(pa.float64())
        if pc.all(pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**53))).as_py():
            return column.cast(pa.int64())
    return trim_text(column) if is_text(column.type) else column


def try_cast_integers(column: Column) -> Column:
    """Cast a text column to int64 if every value round-trips. Return any other column unchanged."""
    return column.cast(pa.int64()) if is_text(column.type) and match_all_values(column, INTEGER_PATTERN) else column


def to_text(column: Column) -> pa.Array:
    """Format any column as large_string. Blank and non-finite values become null."""
    column = to_array(column)
    if is_list(column.type):
        return join_groups(to_text(column.flatten()), get_parent_indices(column), len(column))
    if pa.types.is_struct(column.type):
        fields = [
            concatenate_text(f"{field.name} ", to_text(pc.struct_field(column, field.name))) for field in column.type
        ]
        items = pa.concat_arrays(fields).take(np.arange(len(column) * len(fields)).reshape(len(fields), -1).T.ravel())
        return join_groups(items, np.repeat(np.arange(len(column)), len(fields)), len(column))
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_finite(column), column, None)
    if pa.types.is_timestamp(column.type):
        return pc.replace_substring_regex(column.cast(pa.large_string()), r"( 00:00:00)?(\.0+)?Z?$", "")
    return trim_text(normalize_unicode(column.cast(pa.large_string())))


def normalize_unicode(column: pa.Array, form: Literal["NFC", "NFKC"] = "NFC") -> pa.Array:
    """Convert `column` to the Unicode normal `form`, and replace no-break spaces with spaces.

    Arrow's `utf8_normalize` decomposes instead of composing, at least up to version 24.
    """
    non_ascii = pc.invert(pc.string_is_ascii(column)).fill_null(False)
    if not non_ascii.true_count:
        return column
    cells = [unicodedata.normalize(form, cell).replace("\xa0", " ") for cell in column.filter(non_ascii).to_pylist()]
    return pc.replace_with_mask(column, non_ascii, pa.array(cells, column.type))


def can_cast_to_text(data_type: pa.DataType) -> bool:
    if is_list(data_type) or pa.types.is_dictionary(data_type):
        return can_cast_to_text(data_type.value_type)
    if pa.types.is_struct(data_type):
        return data_type.num_fields > 0 and all(can_cast_to_text(field.type) for field in data_type)
    return any(
        predicate(data_type)
        for predicate in (is_text, is_number, pa.types.is_null, pa.types.is_boolean, pa.types.is_temporal)
    )


def get_parent_indices(lists: pa.Array) -> np.ndarray:
    """Return the row index of each item of `lists.flatten()`."""
    return np.repeat(np.arange(len(lists)), pc.list_value_length(lists).fill_null(0).to_numpy())


def concatenate_text(*operands: str | pa.Array, null_handling: str = "emit_null") -> pa.Array:
    """Concatenate `operands`, large_string arrays or constants, row by row, with Arrow's `null_handling` mode."""
    values = [pa.scalar(value, pa.large_string()) if isinstance(value, str) else value for value in (*operands, "")]
    return pc.binary_join_element_wise(*values, null_handling=null_handling)


def join_groups(items: pa.Array, parent_indices: np.ndarray, row_count: int) -> pa.Array:
    """Join the non-null `items` of each of `row_count` rows with commas. `parent_indices` is sorted, one per item."""
    offsets = np.searchsorted(parent_indices[np.asarray(items.is_valid())], np.arange(row_count + 1))
    lists = pa.LargeListArray.from_arrays(offsets, items.drop_null())
    return trim_text(pc.binary_join(lists, pa.scalar(", ", pa.large_string())))


def release_memory() -> None:
    """Return the unused memory of Arrow's pool to the system, so that NumPy and torch can allocate it."""
    pa.default_memory_pool().release_unused()
