"""Reading the weight and type of each edge."""

import logging
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodelore.pipeline.columns import is_number, to_array, to_text
from nodelore.pipeline.errors import DataError
from nodelore.pipeline.labels import find_spelling_variants
from nodelore.pipeline.rows import Rows, find_column

logger = logging.getLogger(__name__)


def find_edge_input(
    edges: Rows, setting: str, requested: str | Literal[False], excluded_columns: dict[str, str]
) -> str | None:
    """Find the weight or type column.

    Args:
        edges: The edge attributes.
        setting: "weight" or "type".
        requested: The value of that setting. The column may be absent only if this is the default, `setting`.
        excluded_columns: Columns that must not be an input, such as the label.
    """
    if not requested or find_column(excluded_columns, requested):
        return None
    return edges.find_column(requested) if requested == setting else edges.require_column(requested, setting)


def read_weights(edges: Rows, column_name: str) -> np.ndarray:
    """Return the column `column_name` of `edges` as finite, non-negative float32 weights. A missing weight is 1."""
    column = to_array(edges.table[column_name])
    hint = "Correct it, or set weight: false."
    if not is_number(column.type) and column.null_count < len(column):
        values = to_text(column)
        row = max(0, pc.index(pc.match_substring_regex(values, r"^\d+(\.\d+)?$"), False).as_py())
        raise DataError(f'{edges.format_location(row)}: the weight "{values[row]}" is not a plain number. {hint}')
    if column.null_count:
        logger.warning('%s: %d edges have no "%s", and count as 1.', edges.name, column.null_count, column_name)
    weights = np.array(column.cast(pa.float32(), safe=False).fill_null(1))
    if len(invalid := np.flatnonzero(~np.isfinite(weights) | (weights < 0))):
        raise DataError(
            f"{edges.format_location(int(invalid[0]))}: the weight {column[invalid[0]]} is negative or not finite. "
            f"{hint}"
        )
    return weights


def read_types(edges: Rows, column_name: str) -> pa.DictionaryArray:
    """Encode the column `column_name` of `edges`. The dictionary is sorted, so row order is irrelevant; null is ""."""
    values = to_text(edges.get_scalar_column(column_name)).fill_null("")
    types = pc.unique(values).sort()
    if variants := next(find_spelling_variants(types.to_pylist()), None):
        logger.warning(
            '%s: "%s" and "%s" count as two edge types. Use one spelling if they are the same.', edges.name, *variants
        )
    return pa.DictionaryArray.from_arrays(pc.index_in(values, value_set=types), types.cast(pa.string()))
