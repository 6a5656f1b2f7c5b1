"""CSV, TSV and other delimited text. Arrow parses regular files; the csv module parses the rest and locates errors."""

import codecs
import csv
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import batched, islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from nodelore.pipeline.columns import get_text_buffers, match_all_values
from nodelore.pipeline.errors import DataError
from nodelore.pipeline.readers.base import ReadOptions
from nodelore.pipeline.readers.edge_list import (
    COMMENT_PREFIXES,
    has_attribute_dicts,
    is_label_list,
    read_edge_list,
)
from nodelore.pipeline.readers.files import MAX_CELL_BYTES, FileContents, get_format_suffix
from nodelore.pipeline.readers.headers import (
    SAMPLE_ROW_COUNT,
    build_empty_file_error,
    compute_filled_mask,
    count_filled_cells,
    find_default_header,
    find_keyed_header,
    log_preamble,
)
from nodelore.pipeline.readers.quoting import convert_backslash_quoting, has_standard_quoting
from nodelore.pipeline.readers.triples import infer_column_names
from nodelore.pipeline.rows import Rows, find_id_column

_SEPARATORS = ",\t;|"
_QUOTED_PATTERN = r' *"(([^"]|"")*|([^"\\]|\\.)*)" *'
_BATCH_CELL_COUNT = 2**19


@dataclass(frozen=True)
class _Body:
    """The data rows of a file.

    Attributes:
        contents: The complete file.
        separator: The field delimiter.
        names: The column names, or empty strings if the file has no header.
        skipped_lines: The lines before the first data row.
        quoted: Whether quotes enclose cells. Many TSV files have no quoting, and a quote is a literal character.
    """

    contents: FileContents
    separator: str
    names: list[str]
    skipped_lines: list[str]
    quoted: bool = True

    def iter_records(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each non-blank record with the 1-based number of its first line."""
        with self.contents.open_text() as lines:
            reader = csv.reader(
                islice(lines, offset := len(self.skipped_lines), None),
                delimiter=self.separator,
                skipinitialspace=True,
                strict=True,
                quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            )
            line_number = offset + 1
            try:
                for record in reader:
                    if any(map(str.strip, record)):
                        yield line_number, record
                    line_number = offset + reader.line_num + 1
            except csv.Error as error:
                cause = (
                    f"a cell exceeds the limit of {MAX_CELL_BYTES // 2**20} MiB, or its quote is never closed"
                    if "limit" in str(error)
                    else 'a quote is not closed at the end of its cell. Close it, and write a quote inside a cell as ""'
                )
                raise DataError(f"{self.contents.path} row {line_number}: {cause}.") from None

    def compute_offset(self) -> int:
        """Return the byte offset of the first data row."""
        with self.contents.open_binary() as stream:
            bom_size = len(codecs.BOM_UTF8) * (stream.read(3) == codecs.BOM_UTF8)
        return bom_size + len("".join(self.skipped_lines).encode())

    def format_location(self, index: int) -> str:
        return f"{self.contents.path} row {next(islice(self.iter_records(), index, None))[0]}"


def read_delimited(path: Path, options: ReadOptions) -> Rows:
    """Read `path` as text columns, detecting the header row and, unless `options` sets it, the separator."""
    contents = FileContents(path, options.config.encoding)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_BYTES))
    head = _read_head(contents)
    samples = (_parse_sample(head, separator) for separator in options.separator or _SEPARATORS)
    separator, records, offsets = max(samples, key=lambda sample: _score_sample(sample[1], options))
    if not any(map(count_filled_cells, records)):
        raise build_empty_file_error(path)
    header_index = find_keyed_header(records, options)
    may_be_label_list = header_index is None and options.target == "nodes" and get_format_suffix(path) != ".csv"
    if (may_be_label_list and is_label_list(head)) or has_attribute_dicts(head):
        return read_edge_list(contents, options)

    if header_index is None and options.target == "edges" and _is_headerless(path, records):
        if separator == "\t" or _compute_modal_width(records) <= 1:
            return read_edge_list(contents, options)
        first = next(index for index, record in enumerate(records) if _is_data_row(record))
        body, table = _read_body(_Body(contents, separator, [""] * len(records[first]), head[: offsets[first]]))
        table = infer_column_names(table, path, options)
    else:
        header_index = find_default_header(records) if header_index is None else header_index
        log_preamble(str(path), records[:header_index])
        body, table = _read_body(_Body(contents, separator, records[header_index], head[: offsets[header_index + 1]]))
        _reject_repeated_header(body, table)
        table = table.rename_columns(body.names)
    return Rows(table, str(path), body.format_location, untyped=True, needs_type_inference=True)


def _read_head(contents: FileContents) -> list[str]:
    lines: list[str] = []
    size = 0
    with contents.open_text() as text:
        while (
            len(lines) < SAMPLE_ROW_COUNT
            and size < MAX_CELL_BYTES // 4
            and (line := text.readline(MAX_CELL_BYTES // 2))
        ):
            lines.append(line)
            size += len(line)
    if lines and "\0" in lines[0]:
        raise UnicodeDecodeError("utf-8", b"", 0, 0, "NUL bytes indicate UTF-16")
    return lines


def _parse_sample(head: list[str], separator: str) -> tuple[str, list[list[str]], list[int]]:
    """Return `separator`, the records of `head`, and the line offset of each record and of the end of the last."""
    reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
    parsed = [(record, reader.line_num) for record in reader]
    return separator, [record for record, _ in parsed], [0, *(offset for _, offset in parsed)]


def _is_data_row(record: list[str]) -> bool:
    return count_filled_cells(record) > 0 and not record[0].startswith(COMMENT_PREFIXES)


def _compute_modal_width(records: list[list[str]]) -> int:
    widths = Counter(len(record) for record in records if _is_data_row(record))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _score_sample(records: list[list[str]], options: ReadOptions) -> tuple[int, float]:
    """Rank a separator by the width of the header that it yields, then by the number of rows of equal width."""
    header_index, width = find_keyed_header(records, options), _compute_modal_width(records)
    header_width = 0 if header_index is None else len(records[header_index])
    return header_width, sum(len(record) == width for record in records) * (width > 1)


def _is_headerless(path: Path, records: list[list[str]]) -> bool:
    """Return whether an edge file has no header: its first row has integers, or values that recur in later rows."""
    if _compute_modal_width(records) <= 1:
        return True
    rows = list(filter(_is_data_row, records))
    first, later_values = rows[0], {cell for record in rows[1:] for cell in record if cell.strip()}
    return (len(first) == 1 and first[0].strip().isdecimal()) or (
        len(first) >= 2
        and (
            _has_integer_endpoints(first)
            or not later_values.isdisjoint(first)
            or not (
                find_id_column(first) or get_format_suffix(path) in (".csv", ".tsv") or _has_integer_endpoints(rows[-1])
            )
        )
    )


def _has_integer_endpoints(record: list[str]) -> bool:
    return all(cell.strip().isdecimal() for cell in record[:2])


def _read_body(body: _Body) -> tuple[_Body, pa.Table]:
    """Parse the data rows. A TSV file is unquoted unless every cell that starts with a quote is validly quoted."""
    if body.separator == "\t" and (table := _parse_with_arrow(unquoted := replace(body, quoted=False))) is not None:
        quoted = [column.filter(pc.starts_with(pc.ascii_ltrim(column, " "), '"')) for column in table.columns]
        if not any(map(len, quoted)) or not all(
            match_all_values(cells, _QUOTED_PATTERN) for cells in quoted if len(cells)
        ):
            return unquoted, table
    table = _parse_with_arrow(body)
    if table is not None and not any(map(_has_quoted_characters, _iter_chunks(table))):
        return body, table
    if not has_standard_quoting(body.contents, offset := body.compute_offset(), body.separator):
        if contents := convert_backslash_quoting(body.contents, offset, body.separator):
            table = _parse_with_arrow(body := replace(body, contents=contents))
        elif table is not None and any(map(_has_ambiguous_quoting, _iter_chunks(table))):
            table = None
    return body, _parse_with_csv(body) if table is None else table


def _reject_repeated_header(body: _Body, table: pa.Table) -> None:
    """Detect files that were concatenated with their headers."""
    if len(body.names) > 1 and pc.any(is_header := pc.equal(table.column(0), body.names[0])).as_py():
        is_header = pc.and_(is_header, pc.equal(table.column(1), body.names[1].strip()))
        if (index := pc.index(is_header, True).as_py()) >= 0:
            raise DataError(f"{body.format_location(index)}: the header is repeated. Remove the row.")


def _parse_with_arrow(body: _Body) -> pa.Table | None:
    """Return None if the rows differ in width."""
    names = [str(index) for index in range(len(body.names))]
    with body.contents.open_binary() as stream:
        stream.seek(body.compute_offset())
        try:
            table = pyarrow.csv.read_csv(
                stream,
                pyarrow.csv.ReadOptions(column_names=names, block_size=2**22),
                pyarrow.csv.ParseOptions(
                    delimiter=body.separator, quote_char=body.quoted and '"', newlines_in_values=body.quoted
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid:
            return None
    return table if (mask := compute_filled_mask(table)) is None else table.filter(mask)


def _iter_chunks(table: pa.Table) -> Iterator[pa.StringArray]:
    return (chunk for column in table.columns for chunk in column.chunks if len(chunk))


def _has_quoted_characters(chunk: pa.StringArray) -> bool:
    """Return whether `chunk` has a quote or a line break. Any cell that Arrow misparses has one."""
    data = get_text_buffers(chunk)[1].tobytes()
    return b'"' in data or b"\n" in data or b"\r" in data


def _has_ambiguous_quoting(chunk: pa.StringArray) -> bool:
    """Arrow merges the rows after an unclosed quote, corrupts a quote after a backslash and keeps one after a space."""
    offsets, characters = get_text_buffers(chunk)
    data = characters.tobytes()
    return (
        b"\n" in data
        or b"\r" in data
        or (b'"' in data and (b'\\"' in data or bool((characters.take(offsets[:-1], mode="clip") == ord(" ")).any())))
    )


def _parse_with_csv(body: _Body) -> pa.Table:
    schema = pa.schema((str(index), pa.string()) for index in range(len(body.names)))
    batches = [
        pa.record_batch([pa.array(column) for column in zip(*records, strict=True)], schema=schema)
        for records in batched(_iter_padded_records(body), _BATCH_CELL_COUNT // len(schema) + 1)
    ]
    return pa.Table.from_batches(batches, schema)


def _iter_padded_records(body: _Body) -> Iterator[list[str]]:
    """Yield records of the header's width. Only trailing cells that are empty or unnamed may be extra or absent."""
    width = len(body.names)
    for line_number, record in body.iter_records():
        if len(record) != width:
            if count_filled_cells(record[width:] + body.names[len(record) :]) or not count_filled_cells(body.names):
                raise DataError(
                    f"{body.contents.path} row {line_number}: {len(record)} cells where the table has {width} columns, "
                    f'starting with "{record[0]:.40}". Add the missing cells, '
                    f"or quote any that contains {body.separator!r}."
                )
            record = record[:width] + [""] * (width - len(record))
        yield record
