"""Excel workbooks."""

import logging
import re
import zipfile
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nodelore.pipeline.errors import DataError, suggest_choice
from nodelore.pipeline.readers import headers
from nodelore.pipeline.readers.base import ReadOptions, is_file, read_rows
from nodelore.pipeline.readers.files import check_zip_size, get_format_suffix
from nodelore.pipeline.rows import Rows, Tables, find_column

log = logging.getLogger(__name__)

_MAX_CELL_COUNT = 100_000_000


class WorkbookReader:
    """A graph in one workbook: a node sheet and an edge sheet, or only an edge sheet."""

    def can_read(self, source: Any, options: ReadOptions) -> bool:
        """Accept an .xlsx file as `source`, if `options` requests a graph."""
        return options.target == "graph" and is_file(source) and get_format_suffix(source) == ".xlsx"

    def read_tables(self, source: Path, options: ReadOptions) -> Tables:
        """Read both tables of `source` with `options`. If they are the same sheet, it is the edge table."""
        nodes, edges = read_rows(source, "nodes", options), read_rows(source, "edges", options)
        return Tables(None if nodes.name == edges.name else nodes, edges)


def read_sheet(path: Path, options: ReadOptions) -> Rows:
    """Read the sheet of the workbook `path` that contains the table that `options` requests."""
    import fastexcel

    logging.getLogger("fastexcel.types.dtype").setLevel(logging.ERROR)  # It logs a warning for every empty column.
    check_zip_size(path)
    _check_sheet_dimensions(path)
    try:
        workbook = fastexcel.read_excel(path)
        heads = {}
        for sheet in _list_candidate_sheets(workbook.sheet_names, path, options):
            head = workbook.load_sheet(
                sheet, header_row=None, skip_rows=0, n_rows=headers.SAMPLE_ROW_COUNT, dtypes="string"
            )
            heads[sheet] = [[cell or "" for cell in row.values()] for row in head.to_arrow().to_pylist()]
        sheet, header_index = _select_sheet(heads, path, options)
        cells, errors = workbook.load_sheet(
            sheet, header_row=header_index, schema_sample_rows=None
        ).to_arrow_with_errors()
    except fastexcel.FastExcelError as error:
        raise ValueError(str(error).partition("\n")[0]) from None
    headers.log_preamble(name := f'{path} sheet "{sheet}"', heads[sheet][:header_index])
    if errors and errors.errors:
        log.warning("%s: %d cells that contain an error are read as empty.", name, len(errors.errors))
    table = pa.table(cells.columns, names=heads[sheet][header_index][-cells.num_columns :])
    rows = Rows(
        table, name, lambda index: f"{name} row {header_index + index + 2}", untyped=True, needs_type_inference=True
    )
    return rows if (mask := headers.compute_filled_mask(table)) is None else rows.take_rows(pc.indices_nonzero(mask))


def _list_candidate_sheets(sheets: list[str], path: Path, options: ReadOptions) -> list[str]:
    requested, match = options.config.sheet, find_column(sheets, options.target)
    if requested and not (match := find_column(sheets, requested) or match) and len(sheets) > 1:
        raise DataError(f'{path} has no sheet "{requested}". {suggest_choice(requested, sheets)}')
    similar = [sheet for sheet in sheets if sheet != match and options.target[:-1] in sheet.lower()]
    if match and similar and not requested and options.target != "table":
        log.warning('%s: the %s are read from the sheet "%s", and not from %s.', path, options.target, match, similar)
    return [match] if match else sheets


def _select_sheet(heads: dict[str, list[list[str]]], path: Path, options: ReadOptions) -> tuple[str, int]:
    """Return the only sheet that can contain the requested table, and the index of its header row."""
    if not (heads := {sheet: head for sheet, head in heads.items() if any(map(headers.count_filled_cells, head))}):
        raise headers.build_empty_file_error(path)
    header_indices = {
        sheet: index for sheet, head in heads.items() if (index := headers.find_keyed_header(head, options)) is not None
    } or {sheet: headers.find_default_header(head) for sheet, head in heads.items()}
    if len(header_indices) > 1:
        raise DataError(
            f"{path} has several sheets that may contain the {options.target}. "
            f"Set sheet to one of: {', '.join(header_indices)}."
        )
    return header_indices.popitem()


def _check_sheet_dimensions(path: Path) -> None:
    """A sheet is loaded as a dense grid, so one distant cell could exhaust the memory."""
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            with archive.open(member) as file:
                last_cell = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', file.read(4096))
            if last_cell:
                column_count = sum((letter - 64) * 26**power for power, letter in enumerate(reversed(last_cell[1])))
                if column_count * int(last_cell[2]) > _MAX_CELL_COUNT:
                    raise DataError(
                        f"{path} extends to cell {last_cell[1].decode()}{int(last_cell[2])}, which exceeds the limit "
                        f"of {_MAX_CELL_COUNT:,} cells. Delete the cells outside the table, or save the sheet as CSV."
                    )
