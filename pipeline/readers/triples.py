"""Inference of the meaning of the columns and first line of an edge list that has no header."""

import logging
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodelore.pipeline.columns import match_all_values
from nodelore.pipeline.errors import DataError
from nodelore.pipeline.readers.base import ReadOptions
from nodelore.pipeline.readers.files import get_format_suffix

log = logging.getLogger(__name__)

_NUMBER_PATTERN = r"[-+.\deE ]+"
_MIN_COUNTED_ROWS = 10


def is_count_line(cells: pa.Array, path: Path) -> bool:
    """Return whether the first of `cells`, the split lines of `path`, is the edge count, alone or after node counts."""
    first, row_count = cells[0].as_py(), len(cells) - 1
    if not (row_count and len(first) <= 3 and all(map(str.isdecimal, first)) and first[-1] == str(row_count)):
        return False
    if len(first) == len(cells[1]):  # The line may also be an edge, unless its first number bounds the node count.
        ids = pc.list_slice(cells[1:], 0, 2).flatten()
        if len(first) == 1 or first[0] != first[-2] or int(first[0]) < len(pc.unique(ids)):
            return False
        if row_count < _MIN_COUNTED_ROWS:
            log.warning(
                '%s: the first row, "%s", is read as an edge. Remove it if it has counts.', path, " ".join(first)
            )
            return False
    level = logging.INFO if len(first) == 1 else logging.WARNING
    log.log(level, '%s: the first row, "%s", is read as counts and not as an edge.', path, " ".join(first))
    return True


def infer_column_names(table: pa.Table, path: Path, options: ReadOptions, has_count_line: bool = False) -> pa.Table:
    """Name the columns of the headerless edge `table` from `path`: source, target and, in triples, type.

    Args:
        table: The cells, as text.
        path: The file.
        options: Its settings. If one of them names column_3, integer columns keep their positional names.
        has_count_line: The file starts with its row count, as the triples of OpenKE do.
    """
    if len(options.shard_column_names) == table.num_columns:
        return table.rename_columns(list(options.shard_column_names))
    _check_square_table(table, path)
    _check_row_labels(table, path)
    names = ["source", "target", *(f"column_{index + 1}" for index in range(2, table.num_columns))]
    relation_index = None
    if table.num_columns == 3:
        relation_index = _find_relation_column(table)
    if not relation_index and table.num_columns >= 3 and "column_3" not in options.config.model_dump().values():
        are_triples = has_count_line or get_format_suffix(path) == ".triples"
        are_triples &= match_all_values(table.column(2), r"\d+")
        relation_index = _find_relation_by_overlap(table.select(range(3)), path, are_triples)
    if relation_index:
        names[:3] = ["source", "type", "target"] if relation_index == 1 else ["source", "target", "type"]
    hint = " Set weight or type to column_3 to use it." if "column_3" in names else ""
    log.info("%s has no column names. Its columns are read as %s.%s", path, ", ".join(names), hint)
    return table.rename_columns(names)


def _check_square_table(table: pa.Table, path: Path) -> None:
    size = table.num_rows
    if size == table.num_columns > 2 and all(match_all_values(column, _NUMBER_PATTERN) for column in table.columns):
        is_binary = all(match_all_values(column, r"\s*[01](\.0*(e\+00)?)?\s*") for column in table.columns)
        has_zero_diagonal = all(match_all_values(table.column(i)[i : i + 1], r"[0.e+ ]+") for i in range(size))
        if size > 4 or is_binary or has_zero_diagonal:
            raise DataError(
                f"{path} looks like an adjacency matrix. Add the node ids as its first row and column, or write one "
                "edge per row, under source and target."
            )


def _check_row_labels(table: pa.Table, path: Path) -> None:
    """Reject a first row of names and an empty corner cell: the table is a matrix that its reader did not accept."""
    names = [column[0].as_py() for column in table.columns]
    filled = [name for name in names if name and not re.fullmatch(_NUMBER_PATTERN, name)]
    if (not names[0] and len(filled) > 1) or (len(filled) > 2 and "" in names and len(table) == len(names)):
        raise DataError(
            f"{path} looks like an adjacency matrix, but is not a square of numbers with the same ids on its first "
            "row and first column. Correct it, or write one edge per row, under source and target."
        )


def _find_relation_by_overlap(table: pa.Table, path: Path, are_triples: bool) -> int | None:
    """Return the index of the relation among three columns. The target shares most ids with the source."""
    sources, second, third = (_list_distinct_ids(column) for column in table.columns)
    shared_counts = np.array([pc.is_in(values, value_set=sources).true_count for values in (second, third)])
    similarities = shared_counts / (len(sources) + np.array([len(second), len(third)]) - shared_counts)
    if similarities[1] <= similarities[0] or len(second) > len(third):
        return 2 if are_triples else None
    evidence = f"{path}: column 2 shares {shared_counts[0]} ids with column 1, and column 3 shares {shared_counts[1]}"
    if similarities[1] >= max(0.25, 1.5 * similarities[0]):
        log.warning("%s, so they are read as source, type, target. Add a header row if that is wrong.", evidence)
        return 1
    log.warning("%s. Column 2 is read as the target. Add a header row if it is the relation.", evidence)
    return 2 if are_triples else None


def _list_distinct_ids(column: pa.ChunkedArray) -> pa.Array:
    """Return the distinct values of `column`, with 7.0 as 7."""
    return pc.unique(pc.replace_substring_regex(pc.utf8_trim_whitespace(pc.unique(column)), r"\.0+$", ""))


def _find_relation_column(table: pa.Table) -> int | None:
    """Return the index of the relation among three columns, if there is one."""
    has_integer_sources = match_all_values(table.column(0), r"\d+")
    text_indices = [index for index in (1, 2) if not match_all_values(table.column(index), _NUMBER_PATTERN)]
    if text_indices == [1, 2]:
        return None if has_integer_sources else min(text_indices, key=lambda index: _score_as_endpoint(table, index))
    if text_indices == [1]:
        return 1 if has_integer_sources else None  # Otherwise two names and a weight.
    return 2 if text_indices else None


def _score_as_endpoint(table: pa.Table, index: int) -> tuple[bool, int]:
    """Return a sort key that is low for relations: they never occur as sources, and have few distinct values."""
    values = pc.unique(table.column(index))
    return pc.any(pc.is_in(table.column(0), value_set=values)).as_py(), len(values)
