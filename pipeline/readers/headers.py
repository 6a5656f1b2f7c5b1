"""Detection of the header row and of blank rows, for delimited text and spreadsheets."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodelore.pipeline.columns import to_text
from nodelore.pipeline.errors import DataError
from nodelore.pipeline.readers.base import ReadOptions
from nodelore.pipeline.readers.typed_headers import parse_header
from nodelore.pipeline.rows import find_endpoint_columns, find_id_column

log = logging.getLogger(__name__)

SAMPLE_ROW_COUNT = 200
_MAX_PREAMBLE_ROWS = 50

type Record = Sequence[str]


def has_key_columns(record: Record, options: ReadOptions) -> bool:
    """Return whether `record` names the id column or both endpoint columns of the table that `options` requests."""
    names, config = [cell.strip() for cell in record], options.config
    if parse_header(names):
        return True
    return (options.target != "edges" and find_id_column(names, config.id) is not None) or (
        options.target != "nodes" and find_endpoint_columns(names, config.source, config.target) is not None
    )


def count_filled_cells(record: Record) -> int:
    return sum(bool(cell.strip()) for cell in record)


def build_empty_file_error(path: Path) -> DataError:
    return DataError(f"{path} is empty. It needs a row of column names, then the data.")


def find_keyed_header(records: Sequence[Record], options: ReadOptions) -> int | None:
    """Return the index of the row of `records` that names the key columns for `options`.

    The rows above it must be narrower or end with a blank row. Otherwise it could be a data row.
    """
    header_index, max_width = None, 0
    for index, record in enumerate(records[:_MAX_PREAMBLE_ROWS]):
        follows_blank_row = header_index is None and index and not count_filled_cells(records[index - 1])
        if (count_filled_cells(record) > max_width or follows_blank_row) and has_key_columns(record, options):
            header_index = index
        if (max_width := max(max_width, count_filled_cells(record))) > 2 and header_index is not None:
            break
    return header_index


def find_default_header(records: Sequence[Record]) -> int:
    """Return the index of the first row with two filled cells, or with one in a single-column table."""
    min_width = min(2, max(map(count_filled_cells, records)))
    return next(index for index, record in enumerate(records) if count_filled_cells(record) >= min_width)


def log_preamble(name: str, preamble: Sequence[Record]) -> None:
    """Log the non-blank rows of `preamble`, which precede the header of the table `name`."""
    if lines := [" ".join(record).strip() for record in preamble if count_filled_cells(record)]:
        log.info('%s: skipped %d rows above the column names, starting with "%.60s".', name, len(lines), lines[0])


def compute_filled_mask(table: pa.Table) -> np.ndarray | None:
    """Return a bool array of shape [num_rows] that is False for blank rows, or None if there are none."""
    is_blank = None
    for column in table.columns:
        is_empty = (
            pc.or_(pc.equal(column, ""), pc.utf8_is_space(column)).fill_null(True)
            if pa.types.is_string(column.type)
            else to_text(column).is_null()
        )
        if not pc.any(is_blank := is_empty if is_blank is None else pc.and_(is_blank, is_empty)).as_py():
            return None
    return ~np.asarray(is_blank)
