"""Tables in memory: data frames, Arrow tables, mappings of columns, and lists of records or of edges."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from nodelore.pipeline.columns import Column
from nodelore.pipeline.errors import DataError
from nodelore.pipeline.readers.arrays import convert_array
from nodelore.pipeline.readers.base import ReadOptions
from nodelore.pipeline.readers.files import translate_parse_errors
from nodelore.pipeline.readers.normalization import normalize_rows
from nodelore.pipeline.readers.records import build_column, build_table
from nodelore.pipeline.rows import Rows, Tables, find_id_column


def get_class_packages(value: Any) -> set[str]:
    """Return the top-level packages of the class of `value` and of its bases, without importing them."""
    return {base.__module__.partition(".")[0] for base in type(value).__mro__}


class TableObjectReader:
    """The last reader for objects in memory. It raises for an unsupported type."""

    def can_read(self, source: Any, options: ReadOptions) -> bool:
        """Accept any `source` but a path, if `options` requests one table."""
        return options.target != "graph" and not isinstance(source, Path)

    def read_tables(self, source: Any, options: ReadOptions) -> Tables:
        """Convert `source` to the table that `options` requests."""
        with translate_parse_errors(name := f"the table of {options.target}", "a table"):
            index = source.index if "pandas" in get_class_packages(source) else None
            return wrap_table(_convert_object(source, options), name, options, index)


def wrap_table(table: pa.Table, name: str, options: ReadOptions, index: Any = None) -> Tables:
    """Return `table`, called `name`, as the normalized result for `options`.

    A node table without an id column gets one from `index`, or else from its row numbers.
    """
    if options.target == "nodes" and options.config.id in (None, "id") and find_id_column(table.column_names) is None:
        table = table.add_column(0, "id", build_column(np.arange(len(table)) if index is None else index))
    return options.wrap_rows(normalize_rows(Rows(table, name), options.config.id))


def _convert_object(source: Any, options: ReadOptions) -> pa.Table:
    endpoint_names = options.config.source or "source", options.config.target or "target"
    if "pandas" in get_class_packages(source):
        has_named_index = any(name and name not in source.columns for name in source.index.names)
        frame = source.reset_index() if has_named_index else source
        return pa.table([_convert_series(series) for _, series in frame.items()], names=list(map(str, frame.columns)))
    if isinstance(source, Mapping):
        return pa.table(
            {
                name: convert_array(values) if isinstance(values, np.ndarray) else build_column(values)
                for name, values in source.items()
            }
        )
    if isinstance(source, list) and source and isinstance(source[0], Mapping):
        return build_table(source)
    if isinstance(source, np.ndarray) and source.ndim == 2 and 2 in source.shape and options.target == "edges":
        edge_index = source.T if source.shape[1] == 2 else source
        return pa.table(dict(zip(endpoint_names, map(build_column, edge_index), strict=True)))
    if isinstance(source, list | tuple | np.ndarray) and options.target == "edges":
        if any(isinstance(pair, str) or len(pair) != 2 for pair in source):
            raise DataError("A list of edges must contain (source, target) pairs.")
        return pa.table({name: build_column([pair[i] for pair in source]) for i, name in enumerate(endpoint_names)})
    if hasattr(source, "__arrow_c_stream__"):
        return pa.table(source)
    raise DataError(f"A {type(source).__name__} is not a table. Pass a path, a data frame or an Arrow table.")


def _convert_series(series: Any) -> Column:
    """Convert periods and intervals, such as the bins of `pandas.cut`, to text: Arrow's kernels reject them."""
    column = build_column(series)
    data_type = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    is_pandas_type = getattr(data_type, "extension_name", "").startswith("pandas.")
    return build_column(series.map(str, na_action="ignore")) if is_pandas_type else column
