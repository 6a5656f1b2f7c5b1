"""Reading the time of each node or edge."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from nodelore.pipeline.columns import MISSING_VALUE_TOKENS, is_number, to_array, to_text
from nodelore.pipeline.errors import DataError
from nodelore.pipeline.graph_config import GraphConfig
from nodelore.pipeline.rows import Rows
from nodelore.pipeline.type_inference import infer_column_type

_REMEDY = "Write times as 2024-03-31, 2024-03-31 18:05:00 or Unix numbers, or set time: false."
_NUMERIC_DATE = r"^(\d{1,2})[-/.](\d{1,2})[-/.](\d{4}|\d{2})\b"
_DATE_PATTERN = r"\b\d{4}\b|\d+[-/.]\w+[-/.]\d+|^\d{8}"
_UTC_OFFSETS = {
    "EST": -5,
    "EDT": -4,
    "CST": -6,
    "CDT": -5,
    "MST": -7,
    "MDT": -6,
    "PST": -8,
    "PDT": -7,
    "CET": 1,
    "CEST": 2,
}
_MAX_UNIX_SECONDS = 1e11
"""The year 5138. A larger number is in milliseconds, microseconds or nanoseconds."""


def read_times(
    nodes: Rows, edges: Rows, config: GraphConfig, *, labelled: bool
) -> tuple[str | None, dict[str, np.ndarray]]:
    """Find and parse the time columns.

    Args:
        nodes: The node table.
        edges: The edge table.
        config: The settings. Without `time`, an edge column named time or timestamp is used if it holds times.
        labelled: Whether this is training data. New data may lack the column.

    Returns:
        The column's name, and the result of `parse_times` for each of "nodes" and "edges" that has the column.
    """
    if config.time is None:
        name = edges.find_column("time", "timestamp") if labelled else None
        if not name or not _resembles_times(edges, name):
            return None, {}
        times = parse_times(edges, name)
        return (name, {"edges": times}) if np.nanmin(times) < np.nanmax(times) else (None, {})
    if config.time is False:
        return None, {}
    tables = {"nodes": nodes, "edges": edges}
    names = {key: name for key, rows in tables.items() if (name := rows.find_column(config.time))}
    if labelled and not names:
        (edges if edges.table.num_columns else nodes).require_column(config.time, "time")
    return config.time, {key: parse_times(tables[key], name) for key, name in names.items()}


def _resembles_times(rows: Rows, column_name: str) -> bool:
    """Return whether most values are numbers or contain a date, unlike "morning" or "12:30"."""
    column = rows.table[column_name]
    if pa.types.is_nested(column.type):
        return False
    sample = _mask_missing(to_text(column.drop_null()[:1000])).drop_null()
    return (pc.mean(pc.match_substring_regex(sample, rf"{_DATE_PATTERN}|^-?[\d.,]+(e\+?\d+)?$")).as_py() or 0) > 0.5


def _mask_missing(texts: pa.Array) -> pa.Array:
    is_missing = pc.is_in(pc.ascii_lower(texts), value_set=pa.array([*MISSING_VALUE_TOKENS, "nat"], texts.type))
    return pc.if_else(is_missing, None, texts)


def parse_times(rows: Rows, column_name: str) -> np.ndarray:
    """Return the column `column_name` of `rows` as float64, with NaN for a missing value.

    Dates become seconds since 1970, in UTC unless they state an offset. Numbers keep their value, such as a year or a
    step, except that Unix milliseconds, microseconds and nanoseconds become seconds.

    Raises:
        DataError: If a value is not a time, or if the order of day and month is ambiguous.
    """
    column = to_array(rows.get_scalar_column(column_name))
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return _convert_timestamps(column)
    if not is_number(column.type):
        texts = _mask_missing(to_text(column))
        for data_type in (pa.float64(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
            with suppress(pa.ArrowInvalid):
                texts[:64].cast(data_type)  # A failing cast still visits every value.
                return parse_times(rows.replace_table(pa.table({column_name: texts.cast(data_type)})), column_name)
        has_decimal_commas = pc.all(pc.match_substring_regex(texts[:64], r"^\d+(,\d+)?$")).as_py()
        if not has_decimal_commas or not is_number((column := to_array(infer_column_type(texts))).type):
            return _parse_dates(texts, rows, column_name)
    times = np.array(column.cast(pa.float64(), safe=False).fill_null(np.nan))
    times[np.isinf(times)] = np.nan
    while (is_subsecond := np.abs(times) >= _MAX_UNIX_SECONDS).any():
        # A value within a factor of 10 of the limit has the same unit as the values above the limit.
        times[is_subsecond | (np.abs(times) >= _MAX_UNIX_SECONDS / 10)] /= 1000
    return times


def _convert_timestamps(column: pa.Array) -> np.ndarray:
    microseconds = column.cast(pa.timestamp("us", getattr(column.type, "tz", None)), safe=False).cast(pa.int64())
    return np.asarray(microseconds.cast(pa.float64(), safe=False).fill_null(np.nan)) / 1e6


def _parse_dates(texts: pa.Array, rows: Rows, column_name: str) -> np.ndarray:
    """Parse each distinct value of `texts`, the column `column_name` of `rows`, in any usual spelling."""
    encoded = _rewrite_numeric_dates(texts, rows, column_name).dictionary_encode()
    offsets = {name: 3600 * hours for name, hours in _UTC_OFFSETS.items()}
    parse_text = partial(parser.parse, default=datetime(1970, 1, 1), tzinfos=offsets)
    seconds = []
    for index, text in enumerate(encoded.dictionary.to_pylist()):
        try:
            try:
                moment = datetime.fromisoformat(text)
            except ValueError:
                moment = parse_text(text if re.search(_DATE_PATTERN, text) and len(text) < 100 else "")
            seconds.append(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
        except (ValueError, OverflowError):
            row = pc.index(encoded.indices, index).as_py()
            raise DataError(
                f'{rows.format_location(row)}: "{texts[row]!s:.60}" in the time column "{column_name}" is not a time. '
                f"{_REMEDY}"
            ) from None
    return np.asarray(pa.array(seconds, pa.float64()).take(encoded.indices).fill_null(np.nan))


def _rewrite_numeric_dates(texts: pa.Array, rows: Rows, column_name: str) -> pa.Array:
    """Rewrite dates such as 31/3/2024 as 2024-03-31, with one order of day and month for all of `texts`."""
    dates = pc.unique(pc.struct_field(pc.extract_regex(texts, r"^(?P<date>\d{1,2}[-/.]\d{1,2})[-/.]\d\d"), 0))
    fields = [re.split(r"[-/.]", date) for date in dates.to_pylist() if date]
    if not fields:
        return texts
    first, second = np.array(fields, int).T
    has_dots = all("." in date for date in dates.to_pylist() if date)  # No locale writes month.day.year.
    is_day_first = first.max() > 12 or (has_dots and second.max() <= 12)
    if not is_day_first and second.max() <= 12 and (first != second).any():
        row = pc.index(pc.match_substring_regex(texts, _NUMERIC_DATE), True).as_py()
        raise DataError(
            f'{rows.format_location(row)}: "{texts[row]}" in the time column "{column_name}" may be day first or '
            f"month first. {_REMEDY}"
        )
    for pattern, replacement in (
        (_NUMERIC_DATE, r"\3-\2-\1" if is_day_first else r"\3-\1-\2"),
        (r"^([0-6]\d-\d)", r"20\1"),
        (r"^([7-9]\d-\d)", r"19\1"),
        (r"^(\d{4})-(\d)-", r"\1-0\2-"),
        (r"^(\d{4}-\d\d)-(\d)\b", r"\1-0\2"),
        (r"^(\S{10}),? (\d):", r"\1 0\2:"),
    ):
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    return texts
