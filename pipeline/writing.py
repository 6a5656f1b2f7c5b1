"""Writing tables as Parquet or CSV."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from nodelore.pipeline.columns import concatenate_text, is_text, to_array
from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.paths import to_path
from nodelore.pipeline.storage import check_reachable, is_directory, open_atomic_path


def check_writable(path: Path | str) -> None:
    """Raise the errors that `write_table` would raise for `path`, before the table is computed."""
    check_reachable(path := to_path(path))
    if path.suffix.lower() not in (".parquet", ".csv") or is_directory(path):
        raise ConfigError(f"Cannot write a table to {path}. Use a file name that ends in .parquet or .csv.")


def write_table(table: pa.Table, path: Path | str) -> None:
    """Write `table` atomically, as Parquet or CSV according to the extension of `path`."""
    check_writable(path := to_path(path))
    with open_atomic_path(path) as temporary_path:
        if path.suffix.lower() == ".parquet":
            pq.write_table(table, temporary_path)
        else:
            names = _escape_csv_column(pa.array(table.column_names)).to_pylist()
            columns = [_escape_csv_column(to_array(column)) for column in table.columns]
            pyarrow.csv.write_csv(pa.table(columns, names=names), temporary_path)


def _escape_csv_column(column: pa.Array) -> pa.Array:
    """Encode nested values as JSON, and prefix an apostrophe to text that a spreadsheet would run as a formula."""
    if pa.types.is_nested(column.type):
        cells = (
            None if cell is None else json.dumps(cell, ensure_ascii=False, default=str) for cell in column.to_pylist()
        )
        return pa.array(cells, pa.large_string())
    if not is_text(column.type):
        return column
    column = column.cast(pa.large_string())
    is_numeric = pc.match_substring_regex(column, r"^[-+]?\d+(\.\d+)?$")
    is_formula = pc.and_not(pc.match_substring_regex(column, r"^(\s*[-+=@]|[\t\r])"), is_numeric)
    return pc.if_else(is_formula, concatenate_text("'", column), column)
