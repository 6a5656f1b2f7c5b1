"""Splits that the input specifies, as columns of role names or as boolean masks."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodelore.pipeline.columns import MISSING_VALUE_TOKENS, Column, is_list, is_text, to_array, to_text
from nodelore.pipeline.errors import DataError, format_row_count
from nodelore.pipeline.graph import SplitRole
from nodelore.pipeline.rows import Rows, normalize_name
from nodelore.pipeline.splitters.base import Examples
from nodelore.pipeline.type_inference import infer_column_type

ROLE_NAMES = {
    **dict.fromkeys(("train", "training"), SplitRole.TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev"), SplitRole.VAL),
    **dict.fromkeys(("test", "testing"), SplitRole.TEST),
}
_ROLES_BY_VALUE = ROLE_NAMES | dict.fromkeys(
    (*MISSING_VALUE_TOKENS, "unused", "unlabelled", "unlabeled"), SplitRole.UNUSED
)


@dataclass(frozen=True)
class ColumnSplitter:
    """Reads one split per column."""

    column_names: str | list[str]
    """Names as resolved by `resolve_split_columns`. A single role name that is not a column applies to every row."""

    def assign_roles(self, examples: Examples) -> np.ndarray:
        """Return int8 [columns, examples] of `SplitRole`."""
        rows, names = examples.rows, self.column_names
        assert rows is not None
        if isinstance(names, str) and not rows.find_column(names):
            row_count = len(examples.endpoints[0] if examples.endpoints else examples.ids)
            return np.full((1, row_count), ROLE_NAMES[names.lower()], np.int8)
        return np.stack([parse_split_column(rows, name) for name in ([names] if isinstance(names, str) else names)])


def resolve_split_columns(rows: Rows, split: str | list[str]) -> str | list[str]:
    """Return the setting `split` with its column names spelled as in `rows`. A missing one raises a DataError."""
    if isinstance(split, str) and split.lower() in ROLE_NAMES and not rows.find_column(split):
        return split
    names = [rows.require_column(name, "split") for name in ([split] if isinstance(split, str) else split)]
    return names[0] if len(names) == 1 else names


def find_default_split_columns(rows: Rows) -> list[str]:
    """Return the column `split`, or else the columns `split_0`, `split_1` and so on."""
    if name := rows.find_column("split"):
        return [name]
    return [name for name in rows.table.column_names if re.fullmatch(r"split\d+", normalize_name(name))]


def is_split_column(name: str, column: Column) -> bool:
    """Return whether `column` holds only role names. Without a training row, its `name` must contain "split"."""
    value_type = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if not is_text(value_type):
        return False
    for sample in (column[:64], column):
        values = set(pc.utf8_lower(to_text(pc.unique(sample))).drop_null().to_pylist())
        if not values <= _ROLES_BY_VALUE.keys():
            return False
    return bool(values & (ROLE_NAMES.keys() if "split" in normalize_name(name) else {"train", "training"}))


def parse_split_column(rows: Rows, column_name: str) -> np.ndarray:
    """Convert a column of role names to `SplitRole` codes. Matching ignores case.

    Args:
        rows: The node or edge table.
        column_name: The column that holds train, val, test or an empty value.

    Returns:
        int8 [rows]. An empty value gives `SplitRole.UNUSED`.

    Raises:
        DataError: If a value is not a role name. The message gives the file and row.
    """
    values = pc.utf8_lower(to_text(rows.get_scalar_column(column_name))).fill_null("unused")
    indices = pc.index_in(values, value_set=pa.array(list(_ROLES_BY_VALUE), values.type))
    if indices.null_count:
        row = pc.index(indices.is_null(), True).as_py()
        raise DataError(
            f'{rows.format_location(row)}: "{values[row]}" in the split column "{column_name}" is not train, val, '
            "test or empty. Correct it, or draw a split with split: {train: 0.6, val: 0.2, test: 0.2}."
        )
    return np.array(list(_ROLES_BY_VALUE.values()), np.int8)[indices.to_numpy()]


def convert_mask_columns(rows: Rows) -> Rows:
    """Replace columns such as train_mask, the convention of DGL and PyG, with split columns."""
    mask_names = {role: name for role in ROLE_NAMES if (name := rows.find_column(f"{role}_mask"))}
    if not mask_names:
        return rows
    masks = {}
    for role, name in mask_names.items():
        column = to_array(infer_column_type(rows.table[name]))
        flags = column.flatten() if is_list(column.type) else column
        try:
            masks[role] = np.asarray(flags.cast(pa.bool_()).fill_null(False)).reshape(len(column), -1)
        except (pa.ArrowException, ValueError):
            raise DataError(f'{rows.name}: the mask "{name}" must hold only true and false, or 1 and 0.') from None
    table = rows.table.drop_columns(list(mask_names.values()))
    for name, column in build_split_columns(masks, rows.name).items():
        table = table if rows.find_column(name) else table.append_column(name, column)
    return rows.replace_table(table)


def build_split_columns(masks: Mapping[str, np.ndarray], location: str) -> dict[str, pa.Array]:
    """Convert masks to the column `split`, or the columns `split_0`, `split_1` and so on.

    Args:
        masks: For each role name, a mask of shape [rows] or [rows, splits].
        location: The source of the masks, for the error about a row that is in two of them.
    """
    flags = np.stack(np.broadcast_arrays(*(mask.astype(bool).reshape(len(mask), -1) for mask in masks.values())))
    if len(overlaps := np.flatnonzero((flags.sum(axis=0) > 1).any(axis=1))):
        raise DataError(
            f"{location}: row {overlaps[0] + 1} is in two masks ({format_row_count(len(overlaps))}). Give it one role."
        )
    roles = pa.array(list(masks))
    columns = [
        roles.take(pa.array(split.argmax(axis=0), mask=~split.any(axis=0))) for split in flags.transpose(2, 0, 1)
    ]
    return {"split": columns[0]} if len(columns) == 1 else {f"split_{i}": column for i, column in enumerate(columns)}
