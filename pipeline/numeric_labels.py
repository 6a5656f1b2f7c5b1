"""Reading a label column as numbers, and deciding whether it holds numbers or classes."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodelore.pipeline.columns import can_cast_to_text, is_list, is_number, is_text, to_array, to_text
from nodelore.pipeline.errors import ConfigError, DataError
from nodelore.pipeline.graph_config import GraphConfig
from nodelore.pipeline.rows import Rows, normalize_name
from nodelore.pipeline.type_inference import infer_column_type

_MAX_UNAMBIGUOUS_CLASSES = 20
_MIN_UNAMBIGUOUS_NUMBERS = 100
_MIN_CODE_DENSITY = 0.9
_MAX_CLASS_AUTOCORRELATION = 0.7
_MAX_STRATA, _MIN_STRATUM_SIZE = 10, 50
_CLASS_COLUMN_NAMES = ("label", "labels", "class", "category")


def read_numeric_labels(rows: Rows, column_name: str, config: GraphConfig) -> np.ndarray | None:
    """Return the label `column_name` of `rows` as float64 with NaN where unlabelled, or None if it holds classes.

    Raises:
        ConfigError: If `config.label_type` is unset, and the values may be either classes or numbers.
        DataError: If `config.label_type` is `number`, and a value is not a finite number.
    """
    is_declared = config.label_type == "number"
    if is_declared and (config.classes or config.holdout):
        raise ConfigError("`classes` and `holdout` apply to classes, but label_type is number. Remove one of them.")
    if not is_declared and (config.label_type or config.classes or config.holdout):
        return None
    column = _parse_numbers(rows.table[column_name], config)
    if not is_number(column.type):
        if is_declared or _is_mostly_fractional(column):
            raise _build_parse_error(rows, column_name, column)
        return None
    values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    if not is_declared and not _infer_is_numeric(values[~np.isnan(values)], rows, column_name):
        return None
    if len(infinite := np.flatnonzero(np.isinf(values))):
        raise DataError(
            f'{rows.format_location(int(infinite[0]))}: the label "{column_name}" is infinite. '
            "Correct it, or leave the cell empty."
        )
    return values


def has_fractional_values(rows: Rows, column_name: str) -> bool:
    """Return whether `column_name` of `rows` holds numbers, of which some are not integers."""
    column = _parse_numbers(rows.table[column_name], GraphConfig())
    return is_number(column.type) and bool(
        (column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) % 1 > 0).any()
    )


def encode_numeric_labels(values: np.ndarray) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """Return the `classes`, `codes` and `is_labelled` of `Labels` for `values`, which are NaN where unlabelled."""
    is_labelled, codes = ~np.isnan(values), np.full(len(values), -1, np.int64)
    distinct_values, codes[is_labelled] = np.unique(values[is_labelled], return_inverse=True)
    return pa.array(distinct_values), codes, is_labelled


def compute_quantile_strata(values: np.ndarray) -> np.ndarray:
    """Return the index of each of `values` among their quantile bins, or -1 for NaN."""
    labelled_values = values[~np.isnan(values)]
    stratum_count = min(_MAX_STRATA, len(labelled_values) // _MIN_STRATUM_SIZE)
    edges = np.quantile(labelled_values, np.arange(1, stratum_count) / stratum_count) if stratum_count > 1 else []
    return np.where(np.isnan(values), -1, np.searchsorted(np.unique(edges), values))


def _parse_numbers(chunks: pa.ChunkedArray, config: GraphConfig) -> pa.Array:
    """Set the values in `config.unlabelled` to null, and parse text if every remaining value is a number."""
    column = to_array(chunks)
    if config.unlabelled and can_cast_to_text(column.type) and not is_list(column.type):
        tokens = [spelling for token in config.unlabelled for spelling in _list_spellings(token)]
        column = pc.if_else(pc.is_in(to_text(column), pa.array(tokens, pa.large_string())), None, column)
    if not is_text(column.type):
        return column.cast(pa.int8()) if config.label_type and pa.types.is_boolean(column.type) else column
    return to_array(infer_column_type(column, location="The label"))


def _list_spellings(token: str) -> tuple[str, ...]:
    return token, token.removesuffix(".0"), f"{token}.0"


def _is_mostly_fractional(column: pa.Array) -> bool:
    """Return whether text is a measurement with some invalid cells, which must not become classes."""
    if not is_text(column.type) or len(distinct := pc.unique(column).drop_null()) <= _MAX_UNAMBIGUOUS_CLASSES:
        return False
    is_numeric, is_fractional = (
        pc.mean(pc.match_substring_regex(distinct, pattern)).as_py()
        for pattern in (r"^-?\d+([.,]\d+)?$", r"^-?\d+[.,]\d+$")
    )
    return is_numeric > 0.9 and is_fractional > 0.5


def _build_parse_error(rows: Rows, column_name: str, column: pa.Array) -> DataError:
    location, description = rows.name, f"holds {column.type}"
    if is_text(column.type):
        is_valid = pc.match_substring_regex(column, r"(?i)^(-?(0|[1-9]\d*)?(\.\d+)?(e[+-]?\d+)?|n/?a|nan|null)$")
        row = max(0, pc.index(is_valid, False).as_py())
        location, description = rows.format_location(row), f'is "{column[row]}"'
    return DataError(
        f'{location}: the label "{column_name}" {description}, which is not a number. '
        "Correct it, list it under `unlabelled`, or set label_type: class."
    )


def _infer_is_numeric(values: np.ndarray, rows: Rows, column_name: str) -> bool:
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= 2:
        return False
    if not np.isfinite(distinct).all() or (distinct % 1).any():
        return True
    if len(distinct) <= _MAX_UNAMBIGUOUS_CLASSES:
        return False
    is_numbered = distinct[0] in (-1, 0, 1) and len(distinct) >= _MIN_CODE_DENSITY * (distinct[-1] - distinct[0] + 1)
    if is_numbered and len(distinct) == len(values):
        return False  # Row numbers, which the class reader rejects as identifiers.
    if len(distinct) > len(values) / 2 or len(distinct) > max(_MIN_UNAMBIGUOUS_NUMBERS, len(values) / 10):
        return True
    if is_numbered and (normalize_name(column_name) in _CLASS_COLUMN_NAMES or not _is_smooth_histogram(counts)):
        return False
    raise ConfigError(
        f'{rows.name}: the label "{column_name}" has {len(distinct):,} different integers, from {distinct[0]:.0f} to '
        f"{distinct[-1]:.0f}, which may be amounts or class codes. Set label_type: number, or label_type: class."
    )


def _is_smooth_histogram(counts: np.ndarray) -> bool:
    """Return whether adjacent values have similar `counts`, as for a count or an age, and unlike class codes."""
    deviations = np.log(counts) - np.log(counts).mean()
    is_uniform = counts.max() < 3 * counts.min()
    return not is_uniform and bool(
        deviations[1:] @ deviations[:-1] > _MAX_CLASS_AUTOCORRELATION * (deviations @ deviations)
    )
