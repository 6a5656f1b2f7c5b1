"""The typed columns of a table as one float matrix, with an encoding that is fitted once and saved as JSON."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodelore.pipeline.column_types import NUMBER_PATTERN, ColumnTypes, get_column_types
from nodelore.pipeline.columns import (
    MISSING_VALUE_TOKENS,
    can_cast_to_text,
    is_list,
    is_text,
    to_array,
    to_text,
)
from nodelore.pipeline.errors import DataError
from nodelore.pipeline.features import ColumnMatrix
from nodelore.pipeline.graph import TextGraph
from nodelore.pipeline.rows import Rows, normalize_name
from nodelore.pipeline.times import parse_times

logger = logging.getLogger(__name__)

type ColumnEncoding = dict[str, Any]
"""`name`, `type` and, by type: `values` (category), `origin` and `cycles` (time), or `width` (vector)."""

_MAX_CATEGORIES = 10_000
MAX_VECTOR_WIDTH = 64
_SECONDS_PER_DAY = 86_400
_MIN_UNIX_SECONDS = 1e7
_CYCLES = {"weekday": (_SECONDS_PER_DAY, 7, 3), "hour": (3600, 24, 0)}
"""The seconds per step, the steps per cycle, and the step at Unix time 0, which is a Thursday."""


def find_shared_types(graphs: Mapping[str, TextGraph], table_name: str) -> ColumnTypes:
    """Return, sorted by name, the columns that have one type in the table `table_name` of all `graphs`."""
    first, *rest = (get_column_types(graph, table_name) for graph in graphs.values())
    return {name: first[name] for name in sorted(first) if all(types.get(name) == first[name] for types in rest)}


def fit_column_encodings(tables: Sequence[pa.Table], column_types: ColumnTypes) -> list[ColumnEncoding]:
    """Fit the encoding of each number, category, time and short vector in `column_types` to all `tables`."""
    encodings = []
    for name, column_type in column_types.items():
        encoding: ColumnEncoding = {"name": name, "type": column_type}
        if column_type == "category":
            counts = pa.chunked_array([_read_categories(table[name], name) for table in tables]).drop_null()
            ranking = pa.table(pc.value_counts(counts).flatten(), names=["value", "count"])
            ranking = ranking.sort_by([("count", "descending"), ("value", "ascending")])
            encoding["values"] = ranking["value"][:_MAX_CATEGORIES].to_pylist()
        elif column_type == "time":
            encoding |= _fit_time_encoding(np.concatenate([_read_times(table[name], name) for table in tables]))
        elif column_type == "vector":
            widths = {width for table in tables for width in _list_vector_widths(table[name])}
            if len(widths) != 1 or not 0 < max(widths) <= MAX_VECTOR_WIDTH:
                continue
            encoding["width"] = widths.pop()
        elif column_type != "number":
            continue
        encodings.append(encoding)
    return encodings


def list_column_names(encoding: ColumnEncoding) -> list[str]:
    """Return the name of each matrix column that `encoding` produces."""
    name = encoding["name"]
    if encoding["type"] == "vector":
        return [f"{name}[{index}]" for index in range(encoding["width"])]
    return [name, *(f"{name} ({cycle})" for cycle in encoding.get("cycles", ()))]


def encode_columns(
    table: pa.Table, row_count: int, encodings: Sequence[ColumnEncoding], *, allow_missing: bool = False
) -> Iterator[np.ndarray]:
    """Yield float64 [row_count] for each of `list_column_names` of each of `encodings`, from `table`.

    A missing value or an unseen category is NaN. So is a whole column that `table` lacks, if `allow_missing` is set.
    """
    columns = dict(zip(table.column_names, table.columns, strict=True))
    columns_by_key = {normalize_name(name): column for name, column in columns.items()}
    for encoding in encodings:
        name = encoding["name"]
        if (column := columns.get(name, columns_by_key.get(normalize_name(name)))) is None and not allow_missing:
            raise DataError(f'The nodes have no column "{name}", which the run was trained on. Add it, even if empty.')
        if column is None or column.null_count == len(column):
            yield from (np.full(row_count, np.nan) for _ in list_column_names(encoding))
        elif encoding["type"] == "category":
            codes = pc.index_in(_read_categories(column, name), pa.array(encoding["values"], pa.large_string()))
            yield _to_floats(codes)
        elif encoding["type"] == "time":
            seconds = _read_times(column, name)
            yield (seconds - encoding["origin"]) / encoding["unit"]
            yield from (_compute_cycle_steps(seconds, cycle) for cycle in encoding["cycles"])
        elif encoding["type"] == "vector":
            yield from _read_vectors(to_array(column), name, encoding["width"]).T
        else:
            yield _read_numbers(to_array(column), name)


def build_column_matrix(
    table: pa.Table, row_count: int, encodings: Sequence[ColumnEncoding], *, allow_missing: bool = False
) -> ColumnMatrix | None:
    """Stack `encode_columns` of `table`, `row_count`, `encodings` and `allow_missing`. None without `encodings`."""
    if not encodings:
        return None
    names = [(name, encoding) for encoding in encodings for name in list_column_names(encoding)]
    values, limit = np.empty((row_count, len(names)), np.float32, order="F"), np.finfo(np.float32).max
    for index, column in enumerate(encode_columns(table, row_count, encodings, allow_missing=allow_missing)):
        values[:, index] = column.clip(-limit, limit)
    return ColumnMatrix(
        values,
        tuple(name for name, _ in names),
        np.array([encoding["type"] == "category" for _, encoding in names]),
        tuple(encoding.get("values", []) for _, encoding in names),
    )


def _to_floats(column: pa.Array) -> np.ndarray:
    values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return np.where(np.isfinite(values), values, np.nan)


def _read_numbers(column: pa.Array, name: str) -> np.ndarray:
    if pa.types.is_duration(column.type):
        return _to_floats(column.cast(pa.duration("us"), safe=False).cast(pa.int64())) / 1e6
    if is_text(column.type):
        texts = to_text(column)
        is_numeric = pc.match_substring_regex(texts, f"^({NUMBER_PATTERN})$")
        invalid = texts.filter(pc.invert(is_numeric))
        invalid = invalid.filter(pc.invert(pc.is_in(pc.ascii_lower(invalid), pa.array(MISSING_VALUE_TOKENS))))
        if len(invalid) > is_numeric.true_count:
            raise DataError(
                f'The column "{name}" has the type number, but holds values such as "{invalid[0]!s:.40}". '
                "Write plain numbers, or change its entry in column_types."
            )
        if len(invalid):
            logger.warning(
                '"%s": %d values such as "%.40s" are read as missing numbers.', name, len(invalid), invalid[0]
            )
        column = pc.utf8_ltrim(pc.if_else(is_numeric, texts, None), "+")
    try:
        return _to_floats(column)
    except pa.ArrowException:
        raise DataError(
            f'The column "{name}" holds {column.type}, not numbers. Change its column_types entry.'
        ) from None


def _read_categories(column: pa.ChunkedArray, name: str) -> pa.Array:
    """Format the values so that 7, 7.0 and "7.0" are one category, as are true and "True"."""
    if not can_cast_to_text(column.type):
        raise DataError(f'The column "{name}" holds {column.type}, not categories. Change its column_types entry.')
    encoded = to_text(column).dictionary_encode()
    values = pc.replace_substring_regex(encoded.dictionary, r"^(-?\d+)\.0+$", r"\1")
    return pc.utf8_lower(values).take(encoded.indices)


def _read_times(column: pa.ChunkedArray, name: str) -> np.ndarray:
    return parse_times(Rows(pa.table({name: column}), "column_types"), name)


def _compute_cycle_steps(seconds: np.ndarray, cycle: str) -> np.ndarray:
    step_seconds, step_count, first_step = _CYCLES[cycle]
    return (np.floor(seconds / step_seconds) + first_step) % step_count


def _fit_time_encoding(times: np.ndarray) -> ColumnEncoding:
    """Small values are years or steps, which have no weekday. The origin keeps the precision of float32 values."""
    times = times[~np.isnan(times)]
    if not len(times) or np.abs(times).max() < _MIN_UNIX_SECONDS:
        return {"origin": 0.0, "unit": 1, "cycles": []}
    cycles = [cycle for cycle in _CYCLES if np.ptp(_compute_cycle_steps(times, cycle))]
    return {"origin": float(np.median(times)), "unit": _SECONDS_PER_DAY, "cycles": cycles}


def _list_vector_widths(column: pa.ChunkedArray) -> list[int]:
    if not is_list(column.type) or is_list(column.type.value_type):
        return [0]
    return pc.list_value_length(column).drop_null().unique().to_pylist()


def _read_vectors(column: pa.Array, name: str, width: int) -> np.ndarray:
    if (widths := _list_vector_widths(column)) != [width]:
        raise DataError(f'Column "{name}" has vectors of length {max(widths)}, but had {width} in training.')
    vectors = np.full((len(column), width), np.nan)
    vectors[np.asarray(column.is_valid())] = _to_floats(column.flatten()).reshape(-1, width)
    return vectors
