"""Tables in JSON and JSON Lines, and conversion of Python values to Arrow."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import batched, chain
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa

from nodelore.pipeline.errors import DataError
from nodelore.pipeline.readers.base import ReadOptions
from nodelore.pipeline.readers.files import MAX_NESTING_DEPTH, FileContents, build_nesting_error
from nodelore.pipeline.readers.headers import has_key_columns
from nodelore.pipeline.readers.nested_values import convert_keyed_objects, get_column_name
from nodelore.pipeline.rows import Rows, concatenate_tables

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_BATCH_SIZE = 2**16


def build_column(values: Collection[Any]) -> pa.Array:
    """Convert `values` to an array. Values of mixed types, such as the ids 1 and "a", become text."""
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        cells = (None if value is None or (isinstance(value, float) and value != value) else value for value in values)
        return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())


def build_table(records: Iterable[Mapping[Any, Any]]) -> pa.Table:
    """Build one column for each key that occurs in any of `records`."""
    tables = []
    for batch in batched(records, _BATCH_SIZE):
        keys = dict.fromkeys(chain.from_iterable(batch))
        columns = {
            get_column_name(str(key), keys): build_column(
                convert_keyed_objects(str(key), [record.get(key) for record in batch])
            )
            for key in keys
        }
        tables.append(pa.table(columns))
    return tables[0] if len(tables) == 1 else concatenate_tables(tables) if tables else pa.table({})


def read_json_table(path: Path, options: ReadOptions) -> Rows:
    """Read the table at `path`, whose key columns `options` names."""
    with FileContents(path, options.config.encoding).open_text() as text:
        if not _is_json_lines(path, text):
            if isinstance(document := _parse_json(path, text.read(), 0), dict):
                return _convert_object(document, str(path), options)
            return _convert_records(document, str(path))
        line_numbers: list[int] = []
        table = build_table(_iter_line_records(path, text, line_numbers))
    if not line_numbers:
        raise DataError(f"{path} is empty. It needs one JSON object per line.")
    return Rows(table, str(path), lambda index: f"{path} row {line_numbers[index]}", needs_type_inference=True)


def _is_json_lines(path: Path, text: TextIO) -> bool:
    """Decide by content first: JSON Lines is often saved as .json, and an array of objects as .jsonl."""
    first = text.readline(2**16).strip()
    has_several_objects = first.startswith("{") and first.endswith("}") and any(map(str.strip, text))
    text.seek(0)
    return has_several_objects or (not first.startswith("[") and not {".jsonl", ".ndjson"}.isdisjoint(path.suffixes))


def _convert_object(document: dict[str, Any], name: str, options: ReadOptions) -> Rows:
    """Convert an orientation of pandas' `to_json`, or an object with one list of records."""
    if has_key_columns(list(document), options):
        return Rows(build_table(_transpose_columns(document)), name, needs_type_inference=True)
    if {"columns", "data"} <= document.keys():
        records = [dict(zip(document["columns"], row, strict=True)) for row in document["data"]]
        if "index" in document and not has_key_columns(list(map(str, document["columns"])), options):
            records = [{"id": key} | record for key, record in zip(document["index"], records, strict=True)]
        return _convert_records(records, name)
    if document and all(isinstance(value, dict) for value in document.values()):
        return replace(_convert_records(_list_indexed_records(document), name), untyped=True)
    lists = [value for value in document.values() if isinstance(value, list)]
    lists = list(filter(None, lists)) or lists  # An API response may also have empty lists, such as group_by.
    return _convert_records(lists[0] if len(lists) == 1 else document, name)


def _list_indexed_records(document: dict[str, dict[str, Any]]) -> list[dict[str, Any]]:
    """Convert {id: {column: value}}, or {column: {id: value}} if only the inner keys are integers."""
    inner_keys = dict.fromkeys(chain.from_iterable(document.values()))
    if inner_keys and all(map(str.isdecimal, inner_keys)) and not any(map(str.isdecimal, document)):
        return [{"id": key} | record for key, record in zip(inner_keys, _transpose_columns(document), strict=True)]
    return [{"id": key} | record for key, record in document.items()]


def _convert_records(records: Any, name: str) -> Rows:
    if not isinstance(records, list):
        raise DataError(f'{name} is not a table. Use a list of objects, or an object with "nodes" and "links".')
    validated = (validate_record(record, f"{name} row {number}") for number, record in enumerate(records, 1))
    return Rows(build_table(validated), name, needs_type_inference=True)


def _transpose_columns(columns: dict[str, Any]) -> Iterable[dict[str, Any]]:
    """Return the records of {column: [values]}, of pandas' {column: {index: value}}, or of a single record."""
    if all(isinstance(column, list) for column in columns.values()):
        return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    if all(isinstance(column, dict) for column in columns.values()):
        index = dict.fromkeys(chain.from_iterable(columns.values()))
        return ({name: column.get(key) for name, column in columns.items()} for key in index)
    return [columns]


def _iter_line_records(path: Path, text: Iterable[str], line_numbers: list[int]) -> Iterator[dict[str, Any]]:
    """Yield the object on each non-blank line, and append its line number to `line_numbers`."""
    decode = json.JSONDecoder().raw_decode
    for number, line in enumerate(map(str.strip, text), 1):
        if line:
            line_numbers.append(number)
            try:
                record, end = decode(line)
            except ValueError:
                record, end = None, 0
            is_valid = end == len(line) and line[0] == "{" and line.count("{") + line.count("[") <= MAX_NESTING_DEPTH
            yield record if is_valid else validate_record(_parse_json(path, line, number - 1), f"{path} row {number}")


def _parse_json(path: Path, text: str, line_offset: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise DataError(
            f'{path} row {line_offset + error.lineno}: not JSON at "{text[max(0, error.pos - 20) : error.pos + 20]}" '
            f"({error.msg}). JSON allows no comments, trailing commas or single quotes."
        ) from None


def validate_record(record: Any, location: str) -> dict[str, Any]:
    if not isinstance(record, dict):
        raise DataError(f'{location}: not an object. Write each row as {{"column": value}}.')
    level: list[Any] = [record]
    for _ in range(MAX_NESTING_DEPTH):
        values = (value for item in level for value in (item.values() if isinstance(item, dict) else item))
        if not (level := [value for value in values if isinstance(value, dict | list)]):
            return record
    raise build_nesting_error(location)
