"""Conversion of a text column of printed lists to an Arrow list column."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodelore.pipeline.columns import MISSING_VALUE_TOKENS, Column, get_parent_indices, match_all_values, to_array
from nodelore.pipeline.errors import DataError
from nodelore.pipeline.list_literals import TruncatedListError, parse_list_literal, parse_unquoted_list

LIST_PATTERN = r"([\[({]|<\w+Array>|(np\.|numpy\.)?(array|matrix|tensor|list|set|frozenset|\w*Index)\().*"
"""Matches every printed list, and some other text."""

_BATCH_SIZE = 4096
_SAMPLE_SIZE = 64
_UNCLOSED_VECTOR_PATTERN = r"\[\s*([-+.\deE]+[,\s]+){3}[-+.\deE,\s]*"
# NumPy prints 9 significant digits.
_ROUNDED_ITEM_PATTERN = r"\d\.\d{0,8} *e\+(09|[1-9]\d)"
_INTERVAL_PATTERN = r"^(\([^,]+,[^,]+\]|\[[^,]+,[^,]+\))$"
_CONVERSION_ERRORS = (ValueError, TypeError, OverflowError, RecursionError, pa.ArrowException)

type CellLocator = Callable[[int], str]
"""Maps a row index to the file, row and column of a cell."""


def mask_missing_tokens(column: Column) -> Column:
    """Replace tokens such as NA in the text `column` with null."""
    is_missing = pc.is_in(pc.ascii_lower(column), value_set=pa.array(MISSING_VALUE_TOKENS, column.type))
    return pc.if_else(is_missing, None, column)


def parse_lists(cells: Column, locate_cell: CellLocator) -> pa.Array | None:
    """Parse `cells` such as [1, 2], ['a' 'b'] or array([1., 2.]) as lists. Return None if any does not parse.

    A truncated list raises a DataError at the location that `locate_cell` returns.
    """
    if not match_all_values(cells, LIST_PATTERN):
        return None
    return _convert_batches(cells, parse_list_literal, locate_cell)


def parse_key_lists(column: pa.Array, locate_cell: CellLocator) -> pa.Array | None:
    """Parse the text `column` as lists of ids or classes, whose items may be unquoted or of mixed types.

    Return None if its cells are not lists. If only most are, raise a DataError at the location that `locate_cell`
    returns: the brackets would otherwise become part of the ids or classes.
    """
    sample = mask_missing_tokens(column.drop_null()[:_SAMPLE_SIZE]).drop_null()
    if len(sample) and not pc.match_substring_regex(sample, f"^{LIST_PATTERN}").true_count:
        return None
    cells = mask_missing_tokens(column)
    if (lists := parse_lists(cells, locate_cell)) is not None:
        if pa.types.is_floating(lists.type.value_type):
            _reject_rounded_items(cells, locate_cell)
        return lists
    if pc.match_substring_regex(cells, _INTERVAL_PATTERN).true_count:  # Bins such as [0, 5] and (5, 9] are classes.
        return None
    # Without a comma or an empty list, [deleted] is as likely to be a class.
    if pc.match_substring_regex(cells, r"^[\[{]([\]}]$|[^,]*,)").true_count and (
        (lists := _convert_batches(cells, _parse_text_items, locate_cell, parse_numbers=False)) is not None
    ):
        return lists
    if 2 * sum(_can_parse(parse_list_literal, cell) for cell in sample.to_pylist()) > len(sample):
        for index, cell in enumerate(cells.to_pylist()):
            if cell and not _can_parse(_parse_text_items, cell):
                raise DataError(
                    f'{locate_cell(index)} has lists in other rows, but "{cell:.40}" is not one. '
                    'Write it like ["a", "b"], or leave the cell empty.'
                )
    return None


def _parse_text_items(cell: str) -> list[str | None]:
    try:
        items = parse_list_literal(cell)
    except ValueError:
        return parse_unquoted_list(cell)
    if any(isinstance(item, list | dict) for item in items):
        raise ValueError("a nested list")
    return [None if item is None or item != item else str(item) for item in items]


def _can_parse(parse_cell: Callable[[str], list[Any]], cell: str) -> bool:
    try:
        parse_cell(cell)
    except (ValueError, TruncatedListError):
        return False
    return True


def _reject_rounded_items(cells: Column, locate_cell: CellLocator) -> None:
    if (index := pc.index(pc.match_substring_regex(cells, _ROUNDED_ITEM_PATTERN), True).as_py()) >= 0:
        raise DataError(
            f'{locate_cell(index)} has ids that were rounded to floats: "{cells[index].as_py():.40}". '
            "Export them again as integers or text."
        )


def _convert_batches(
    cells: Column, parse_cell: Callable[[str], list[Any]], locate_cell: CellLocator, parse_numbers: bool = True
) -> pa.Array | None:
    """Python lists use several times the memory of Arrow lists, so `cells` are converted in batches."""
    tables = []
    try:
        for start in range(0, len(cells), _BATCH_SIZE):
            batch = to_array(cells.slice(start, _BATCH_SIZE))
            if not parse_numbers or (lists := _parse_number_lists(batch)) is None:
                lists = _build_list_array(_parse_cells(batch, start, parse_cell, locate_cell))
            tables.append(pa.table({"lists": lists}))
        return to_array(pa.concat_tables(tables, promote_options="permissive")["lists"])
    except _CONVERSION_ERRORS:
        return None


def _parse_cells(
    batch: pa.Array, start: int, parse_cell: Callable[[str], list[Any]], locate_cell: CellLocator
) -> list[list[Any] | None]:
    lists = []
    for index, cell in enumerate(batch.to_pylist(), start):
        try:
            lists.append(cell and parse_cell(cell))
        except (TruncatedListError, ValueError) as error:
            if isinstance(error, ValueError) and not match_all_values(pa.array([cell]), _UNCLOSED_VECTOR_PATTERN):
                raise
            cause = 'has "..." instead of some values' if "..." in cell else "has no closing bracket"
            raise DataError(
                f"{locate_cell(index)} was truncated when it was printed: the cell {cause}. NumPy truncates arrays "
                "of over 1,000 values. Save the table as Parquet, call .tolist() on each array before saving, "
                "or remove the column."
            ) from None
    return lists


def _build_list_array(lists: list[list[Any] | None]) -> pa.Array:
    try:
        return pa.array(lists)
    except pa.ArrowException:
        return pa.array(lists, from_pandas=True)  # pandas prints a missing string as nan.


def _parse_number_lists(batch: pa.Array) -> pa.Array | None:
    """Parse flat lists of numbers without a Python object per item. Return None for any other `batch`."""
    if not match_all_values(batch, r"\[[-+.,\deEnaif\s]*\]"):
        return None
    lists = pc.ascii_split_whitespace(pc.replace_substring(pc.ascii_trim(batch, "[]"), ",", " "))
    is_item = pc.not_equal(items := lists.flatten(), "")
    if not len(items := items.filter(is_item)):
        return None
    are_integers = pc.all(pc.ascii_is_decimal(pc.ascii_ltrim(items, "-"))).as_py()
    if are_integers and pc.match_substring_regex(items, r"^-?0\d").true_count:
        return None
    try:
        numbers = items.cast(pa.int64() if are_integers else pa.float64())
    except pa.ArrowInvalid:
        return None
    offsets = np.searchsorted(get_parent_indices(lists)[np.asarray(is_item)], np.arange(len(batch) + 1))
    return pa.ListArray.from_arrays(offsets.astype(np.int32), numbers, mask=batch.is_null())
