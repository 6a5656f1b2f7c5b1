"""Several binary labels per row, of which any may be missing."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodelore.pipeline.columns import is_vector, to_array, to_text
from nodelore.pipeline.errors import DataError
from nodelore.pipeline.graph_config import GraphConfig
from nodelore.pipeline.rows import Rows

MULTITASK_COLUMN = "__labels__"

_POSITIVE_TOKENS, _NEGATIVE_TOKENS = ("1", "1.0", "true", "yes"), ("0", "0.0", "false", "no")
_MISSING_TOKENS = ("", "nan", "na", "n/a", "null")


class MultitaskLabels(NamedTuple):
    """The name of each task, and bool [rows, tasks]: whether the row has a label for the task."""

    names: pa.Array
    is_observed: np.ndarray


def extract_multitask_labels(rows: Rows, config: GraphConfig) -> tuple[Rows, MultitaskLabels | None]:
    """Replace the `label_columns` of `config`, or a label of 0/1 vectors with missing items, in `rows`.

    Returns:
        The rows with the multi-hot column `MULTITASK_COLUMN`, and its mask. For any other label, `rows` and None.
    """
    if config.label_columns:
        names = [rows.require_column(name, "label_columns") for name in config.label_columns]
        values = np.column_stack([_parse_binary_column(rows, name, config) for name in names])
        task_names = pa.array(names)
    elif (name := rows.find_column(config.label or "label")) and (matrix := _read_vectors(rows, name)) is not None:
        names, values, task_names = [name], matrix, pa.array(range(matrix.shape[1]))
    else:
        return rows, None
    is_observed = ~np.isnan(values)
    offsets = pa.array(np.arange(len(values) + 1) * values.shape[1], pa.int32())
    items = pa.array((values == 1).ravel().astype(np.int8))
    column = pa.ListArray.from_arrays(offsets, items, mask=pa.array(~is_observed.any(axis=1)))
    table = rows.table.append_column(MULTITASK_COLUMN, column).drop_columns(names)
    return rows.replace_table(table), MultitaskLabels(task_names, is_observed)


def _parse_binary_column(rows: Rows, name: str, config: GraphConfig) -> np.ndarray:
    """Return float64 [rows] of 0, 1 and NaN."""
    texts = pc.utf8_lower(to_text(rows.get_scalar_column(name))).fill_null("")
    is_positive, is_negative, is_missing = (
        np.asarray(pc.is_in(texts, pa.array(tokens, texts.type)))
        for tokens in (_POSITIVE_TOKENS, _NEGATIVE_TOKENS, (*_MISSING_TOKENS, *map(str.lower, config.unlabelled)))
    )
    if len(invalid := np.flatnonzero(~(is_positive | is_negative | is_missing))):
        raise DataError(
            f'{rows.format_location(int(invalid[0]))}: "{name}" is "{texts[invalid[0]]}", but label_columns must hold '
            "0, 1 or an empty cell. Correct it, list it under `unlabelled`, or train a separate run with label."
        )
    return np.where(is_missing, np.nan, is_positive)


def _read_vectors(rows: Rows, name: str) -> np.ndarray | None:
    """Return the column `name` as a matrix with NaN, if it holds 0/1 vectors of one length with missing items."""
    column = to_array(rows.table[name])
    if not is_vector(column.type) or len(widths := pc.list_value_length(column).drop_null().unique()) != 1:
        return None
    items = column.flatten().cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    if (items % 1 > 0).any():
        raise DataError(f'{rows.name}: the label "{name}" has several numbers per graph. Train one run per number.')
    if widths[0].as_py() < 2 or not np.isnan(items).any() or not np.isin(items[~np.isnan(items)], (0, 1)).all():
        return None
    values = np.full((len(column), widths[0].as_py()), np.nan)
    values[np.asarray(column.is_valid())] = items.reshape(-1, values.shape[1])
    return values
