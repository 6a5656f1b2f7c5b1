"""Adjacency matrices: Matrix Market files, and delimited text with a node id on each row and column."""

import csv
import io
import logging
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from nodelore.pipeline.columns import is_number, to_array
from nodelore.pipeline.errors import DataError
from nodelore.pipeline.graph_config import EdgeKind
from nodelore.pipeline.readers.arrays import build_rows, check_node_count
from nodelore.pipeline.readers.base import ReadOptions
from nodelore.pipeline.readers.files import MAX_CELL_BYTES, FileContents
from nodelore.pipeline.readers.kinds import join_kinds
from nodelore.pipeline.rows import Rows, Tables, find_endpoint_columns
from nodelore.pipeline.type_inference import infer_column_type

log = logging.getLogger(__name__)

# The Network Repository writes the banner with one percent sign.
MATRIX_MARKET_BANNER = re.compile(r"\s*%%? ?MatrixMarket", re.IGNORECASE)
_CELL_PATTERN = re.compile(r"[-+.,\deE]*|NA|(?i:nan|true|false)")


def read_matrix_market(path: Path, options: ReadOptions) -> Tables:
    """Read `path` in the encoding of `options`. Ids start at 1. A rectangular matrix is a bipartite graph."""
    from scipy.io import mminfo, mmread

    text = FileContents(path, options.config.encoding).read_text()
    if not (banner := MATRIX_MARKET_BANNER.match(text)):
        raise DataError(f'{path} row 1: no banner. Add one, such as "%%MatrixMarket matrix coordinate real general".')
    # SciPy's parser reads past the end of a last line without a line feed, and of a line with a NUL character.
    data = f"%%MatrixMarket{text[banner.end() :].rstrip()}\n".replace("\0", "?").encode()
    row_count, column_count, entry_count, layout, field, symmetry = mminfo(io.BytesIO(data))
    check_node_count(max(row_count, column_count), path)
    if entry_count > len(data) or not min(row_count, column_count):
        raise ValueError(f"its size line, {row_count} by {column_count} with {entry_count} entries, does not fit it")
    if field == "complex" or (symmetry != "general" and row_count != column_count):
        raise ValueError(f"a {field} {symmetry} matrix of size {row_count} by {column_count} is no adjacency matrix")
    _check_entries(data, path, layout, field)
    matrix = mmread(io.BytesIO(data), spmatrix=False)
    rows, columns = np.nonzero(matrix) if layout == "array" else matrix.coords
    weights = matrix[rows, columns] if layout == "array" else matrix.data
    is_stored = rows >= columns if symmetry == "symmetric" else slice(None)  # SciPy has added each reverse entry.
    arrays = {"source": rows + 1, "target": columns + 1} | ({} if field == "pattern" else {"weight": weights})
    edges = build_rows({key: values[is_stored] for key, values in arrays.items()}, f"the entries of {path}")

    def build_nodes(count: int) -> Rows:
        return build_rows({"id": np.arange(1, count + 1)}, f"the nodes of {path}")

    if row_count == column_count:
        return Tables(build_nodes(row_count), edges, directed=symmetry != "symmetric")
    log.warning("%s is not square, so it is read as a bipartite graph of its rows and columns.", path)
    kinds = {"row": (build_nodes(row_count), "id"), "column": (build_nodes(column_count), "id")}
    return join_kinds(kinds, [("edge", edges, EdgeKind(source_kind="row", target_kind="column"))])


def _check_entries(data: bytes, path: Path, layout: str, field: str) -> None:
    """Reject a line with more than the banner declares: SciPy ignores the rest, and would read 2,5 as 2."""
    values = {"pattern": [], "integer": [rb"[-+]?\d++"]}.get(field, [rb"[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?"])
    entry = rb"[ \t]++".join([rb"\d++"] * (2 if layout == "coordinate" else 0) + values)
    size_line = re.search(rb"(?m)^[ \t]*+\d.*", data)
    invalid_line = re.compile(rb"(?m)^(?![ \t]*+(?:" + entry + rb")?[ \t]*+$).+")
    if size_line and (match := invalid_line.search(data, size_line.end())):
        raise DataError(
            f'{path} row {data.count(b"\n", 0, match.start()) + 1}: "{match[0].decode():.60}" is not an entry of a '
            f"{layout} {field} matrix. Correct the row, or the banner."
        )


def find_matrix_separator(head: str) -> str | None:
    """Return the separator if `head`, the start of a file, has the same ids on its first row and column."""
    lines = _skip_titles(head.splitlines())[:20]
    for separator in ",\t; " if len(lines) > 1 else "":
        try:
            header, *records = (_trim_record(record) for record in _parse_records(lines, separator))
        except (csv.Error, ValueError):
            continue
        records = records[:-1] or records  # The last line may be truncated.
        ids = set(header[1:] if len(header) >= max(map(len, records)) else header)  # R omits the corner cell.
        if (
            len(ids) > 1
            and not (header[0] not in ids and header[0][:1].isdecimal())
            and not find_endpoint_columns(header)
            and len(records) < len(ids)
            and (header[0] not in ids or len(records[0]) == len(header) + 1)
            and all(record[0] in ids and all(map(_CELL_PATTERN.fullmatch, record[1:])) for record in records)
            and (not header[0] or [record[0] for record in records] == header[-len(ids) :][: len(records)])
            and (not header[0] or len(ids) > 2 or len(lines) == 3)
        ):
            return separator
    return None


def _skip_titles(lines: list[str]) -> list[str]:
    """Drop blank `lines`, and up to ten that precede a header with an empty corner cell."""
    lines = [line for line in lines if line.strip(" \t,;")]
    start = next((index for index, line in enumerate(lines[:11]) if re.match('(?:"")?[,;\t]', line)), 0)
    return lines[start:] if len(lines) > start + 2 else lines


def _parse_records(lines: list[str], separator: str) -> list[list[str]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return [[cell.strip() for cell in record] for record in reader if any(map(str.strip, record))]


def _trim_record(record: list[str]) -> list[str]:
    """Remove the empty cells at the end of `record`, which has a filled cell."""
    while not record[-1]:
        record.pop()
    return record


def read_labelled_matrix(path: Path, options: ReadOptions) -> Tables:
    """Read `path` in the encoding of `options`. Each nonzero cell is an edge from its row to its column."""
    text = FileContents(path, options.config.encoding).read_text()
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_BYTES))
    try:
        header, *records = _parse_records(_skip_titles(text.split("\n")), find_matrix_separator(text[: 2**16]) or ",")
    except csv.Error as error:
        raise ValueError(str(error)) from None
    row_ids = [record[0] for record in records]
    column_ids = (header := _trim_record(header))[header[0] not in row_ids :]
    if sorted(column_ids) != sorted(row_ids):
        raise DataError(
            f"{path} looks like an adjacency matrix, but its {len(row_ids)} rows and {len(column_ids)} columns have "
            "different ids. Give each node one row and one column, or write one edge per row, under source and target."
        )
    cells = []
    for record in records:
        if len(record) <= len(column_ids) or any(record[len(column_ids) + 1 :]):
            raise DataError(f'{path}: the row "{record[0]:.40}" needs {len(column_ids)} cells, one for each column.')
        cells += record[1 : len(column_ids) + 1]
    encoded = pa.array(cells).dictionary_encode()
    values = to_array(infer_column_type(encoded.dictionary, location=f"A cell of {path}"))
    if not (is_number(values.type) or pa.types.is_boolean(values.type)):
        raise DataError(f"{path} looks like an adjacency matrix, but has cells that are not numbers. Correct them.")
    weights = values.cast(pa.float64(), safe=False).fill_null(0).to_numpy()[encoded.indices.to_numpy()]
    rows, columns = np.divmod(nonzero := np.flatnonzero(weights), len(column_ids))
    arrays = {"source": pa.array(row_ids).take(rows), "target": pa.array(column_ids).take(columns)}
    log.info("%s is read as an adjacency matrix: each nonzero cell is an edge from its row to its column.", path)
    return Tables(
        replace(build_rows({"id": pa.array(row_ids)}, f"the rows of {path}"), untyped=True),
        build_rows(arrays | {"weight": weights[nonzero]}, f"the nonzero cells of {path}"),
    )
