"""Parquet and Arrow IPC files."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nodelore.pipeline.readers.base import ReadOptions
from nodelore.pipeline.readers.files import FileContents, check_unpacked_size
from nodelore.pipeline.rows import Rows


def read_parquet(path: Path, options: ReadOptions) -> Rows:
    """Read `path`, including a named pandas RangeIndex. `options` is unused."""
    with FileContents(path).open_binary() as stream:
        file = pq.ParquetFile(stream)
        check_unpacked_size(path, sum(file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups)))
        table = file.read()
    # pandas stores a RangeIndex, which often contains the ids, only in the metadata.
    for index in (table.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and index["name"] and index["name"] not in table.column_names:
            values = np.arange(index["start"], index["stop"], index["step"])
            table = table.add_column(0, str(index["name"]), pa.array(values)) if len(values) == len(table) else table
    return Rows(table, str(path))


def read_ipc(path: Path, options: ReadOptions) -> Rows:
    """Read `path` in the IPC file or stream format, and validate its buffers. `options` is unused."""
    with FileContents(path).open_binary() as stream:
        has_file_magic = stream.read(6) == b"ARROW1"
        stream.seek(0)
        table = (pa.ipc.open_file(stream) if has_file_magic else pa.ipc.open_stream(stream)).read_all()
    table.validate(full=True)
    return Rows(table, str(path))
