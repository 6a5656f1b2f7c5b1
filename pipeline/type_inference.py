"""Parsing of numbers, dates, booleans and lists from text columns. A column is converted only if every value parses."""

import logging
import re
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from nodelore.pipeline.columns import INTEGER_PATTERN, Column, is_text, match_all_values, trim_text
from nodelore.pipeline.list_columns import LIST_PATTERN, mask_missing_tokens, parse_lists
from nodelore.pipeline.rows import Rows

log = logging.getLogger(__name__)

_COMMON_THOUSANDS_SEPARATORS = " \xa0\u202f'"
_THOUSANDS_SEPARATOR_BY_DECIMAL_MARK = {".": ",", ",": "."}
_DATE_PATTERN = r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}[ -][A-Za-z]{3,9}[ -]\d{4}|[A-Za-z]{3,9} \d{1,2}, \d{4}"
_DATE_FORMATS = (
    *(separator.join(order) for separator in "-/." for order in (("%Y", "%m", "%d"), ("%d", "%m", "%Y"))),
    *("%m/%d/%Y", "%m-%d-%Y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"),
)
_PARSEABLE_PATTERN = rf"[-+.\d].*|.{{1,18}}|{LIST_PATTERN}"
_DATE_COLUMN_NAME = re.compile(r"date|day|time|when|since|born|(ed|[ _]at|[ _]on)$", re.IGNORECASE)
_SERIAL_DATE_RANGE = range(20_000, 60_000)
_SAMPLE_ROW_COUNT = 200


def infer_row_types(rows: Rows) -> Rows:
    """Apply `infer_column_type` to every column if `rows.needs_type_inference` is set."""
    if not rows.needs_type_inference:
        return rows
    names = rows.table.column_names
    decimal_mark = _infer_decimal_mark(rows.table)
    columns = [
        column if name in rows.text_columns else infer_column_type(column, decimal_mark, f'{rows.name}: "{name}"')
        for name, column in zip(names, rows.table.columns, strict=True)
    ]
    for name, column in zip(names, columns, strict=True):
        if _DATE_COLUMN_NAME.search(name) and pa.types.is_integer(column.type):
            minimum, maximum = pc.min_max(column).as_py().values()
            if minimum in _SERIAL_DATE_RANGE and maximum in _SERIAL_DATE_RANGE:
                log.warning(
                    '%s: "%s" is read as integers, but %d may be a spreadsheet serial date.', rows.name, name, minimum
                )
    return replace(rows, table=pa.table(columns, names=names), needs_type_inference=False)


def _infer_decimal_mark(table: pa.Table) -> str | None:
    """Return the decimal mark that some column requires, unless another column requires the other one."""
    samples = (
        mask_missing_tokens(trim_text(column)) for column in table[:_SAMPLE_ROW_COUNT].columns if is_text(column.type)
    )
    punctuated = (cells for cells in samples if pc.any(pc.match_substring_regex(cells, "[.,]")).as_py())
    required_marks = {marks[0] for cells in punctuated if len(marks := _list_decimal_marks(cells)) == 1}
    return required_marks.pop() if len(required_marks) == 1 else None


def infer_column_type(column: Column, decimal_mark: str | None = None, location: str = "A column") -> Column:
    """Parse a text column as integers, booleans, floats, dates or lists, in that order.

    Args:
        column: Any column. One that is not text is returned unchanged.
        decimal_mark: The table's decimal mark, "." or ",", used for values that parse with either.
        location: The column's name in warnings about ambiguous values, and in the error for a truncated list.

    Returns:
        The parsed values, or the trimmed text if no type fits every value unambiguously.
    """
    if not is_text(column.type):
        return column
    column = trim_text(column)
    if len(sample := column[:64].drop_null()) and not match_all_values(sample, _PARSEABLE_PATTERN):
        return column
    cells = mask_missing_tokens(column)
    if match_all_values(cells, INTEGER_PATTERN):
        return cells.cast(pa.int64())
    if match_all_values(cells, "(?i:true|false)"):
        return pc.equal(pc.ascii_lower(cells), "true")
    parsers = (
        lambda: _parse_decimals(cells, decimal_mark, location),
        lambda: _parse_dates(cells, location),
        lambda: parse_lists(cells, lambda _: location),
    )
    return next((values for parse in parsers if (values := parse()) is not None), column)


def _parse_decimals(cells: Column, decimal_mark: str | None, location: str) -> Column | None:
    if not (marks := _list_decimal_marks(cells)):
        return None
    if decimal_mark is None or decimal_mark not in marks:
        if len(marks) == 2 and (example := _find_ambiguous_number(cells)):
            log.warning('%s is read as text: "%s" may have a thousands separator or a decimal mark.', location, example)
            return None
        decimal_mark = marks[0]
    if pc.any(pc.match_substring_regex(cells, separators := _build_thousands_pattern(decimal_mark))).as_py():
        cells = pc.replace_substring_regex(cells, separators, "")
    return (cells if decimal_mark == "." else pc.replace_substring(cells, decimal_mark, ".")).cast(pa.float64())


def _list_decimal_marks(cells: Column) -> list[str]:
    """Return the decimal marks with which every value is a number."""
    return [mark for mark in ".," if match_all_values(cells, _build_number_pattern(mark))]


def _find_ambiguous_number(cells: Column) -> str | None:
    """Among values that parse with either mark, find one that may be grouped: 1,234, or 25.000 next to 87."""
    has_integers = not pc.all(pc.match_substring(cells, ".")).as_py()
    matches = cells.filter(pc.match_substring_regex(cells, r",|\.\d\d0" if has_integers else ","))
    return matches[0].as_py() if len(matches) else None


def _build_thousands_pattern(decimal_mark: str) -> str:
    return f"[{_THOUSANDS_SEPARATOR_BY_DECIMAL_MARK[decimal_mark]}{_COMMON_THOUSANDS_SEPARATORS}]"


def _build_number_pattern(decimal_mark: str) -> str:
    """Leading zeros or more than 15 digits indicate a code, which must remain text, so they do not match."""
    integer_part = rf"0|[1-9]\d{{0,14}}|[1-9]\d{{0,2}}({_build_thousands_pattern(decimal_mark)}\d{{3}}){{1,4}}"
    return rf"-?(({integer_part})([{decimal_mark}]\d+)?|[{decimal_mark}]\d+)([eE][+-]?\d{{1,3}})?|-?(?i:inf|infinity)"


def _parse_dates(cells: Column, location: str) -> Column | None:
    if not match_all_values(cells, _DATE_PATTERN):
        return None
    distinct = pc.unique(cells).drop_null()
    texts = distinct.to_pylist()
    candidates = set()
    for date_format in _DATE_FORMATS:
        with suppress(ValueError):
            candidates.add(tuple(datetime.strptime(text, date_format).date() for text in texts))
    if len(candidates) > 1:
        log.warning('%s is read as text: the date "%s" may be day first or month first.', location, texts[0])
    return pa.array(candidates.pop()).take(pc.index_in(cells, value_set=distinct)) if len(candidates) == 1 else None
