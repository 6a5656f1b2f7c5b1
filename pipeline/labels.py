"""Encoding a label column as classes and codes."""

import logging
import unicodedata
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodelore.pipeline.columns import (
    can_cast_to_text,
    get_parent_indices,
    is_list,
    is_text,
    is_vector,
    normalize_unicode,
    to_array,
    to_keys,
    to_text,
)
from nodelore.pipeline.errors import DataError, suggest_choice
from nodelore.pipeline.graph_config import GraphConfig
from nodelore.pipeline.ids import find_indices
from nodelore.pipeline.list_columns import parse_key_lists
from nodelore.pipeline.rows import Rows
from nodelore.pipeline.type_inference import infer_column_type

logger = logging.getLogger(__name__)

_MAX_INDICATOR_ELEMENTS = 2_000_000_000
_MISSING_TOKENS = {"nan", "null", "#n/a", "<na>", "\\n", "unlabelled", "unlabeled"}
_AMBIGUOUS_TOKENS = {"na", "n/a", "unknown", "?", "-1"}
"""Either a missing value or a class: NA is also North America."""


def read_list_column(rows: Rows, column_name: str, separator: str | None) -> pa.Array:
    """Return the column `column_name` of `rows`, with text parsed as list literals or split at `separator`."""
    column = to_array(to_keys(rows.table[column_name]))
    if not is_text(column.type):
        return column
    if (lists := parse_key_lists(column, lambda row: f'{rows.format_location(row)}: "{column_name}"')) is not None:
        return lists
    return pc.split_pattern(column, separator) if separator else column


def is_class_column(rows: Rows, column_name: str) -> bool:
    """Return whether `column_name` of `rows` is categorical, unlike measurements or a graph editor's node captions."""
    column = read_list_column(rows, column_name, None)
    if is_list(column.type):
        return True
    if pa.types.is_nested(column.type) or column.null_count == len(column):
        return False
    class_count, value_count = pc.count_distinct(column).as_py(), len(column) - column.null_count
    return class_count <= 2 or (class_count <= 0.9 * value_count and not _has_excess_classes(class_count, value_count))


def _has_excess_classes(class_count: int, labelled_count: int) -> bool:
    return class_count > max(100, labelled_count / 2)


def encode_labels(rows: Rows, column_name: str, config: GraphConfig) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """Return the `classes`, `codes` and `is_labelled` of `Labels`, from `column_name` of `rows` and `config`."""
    column = _mask_unlabelled(read_list_column(rows, column_name, config.list_separator), rows, column_name, config)
    if column.null_count == len(column):
        return pa.array([], pa.string()), np.full(len(column), -1), np.zeros(len(column), bool)
    if is_list(column.type):
        return _encode_multilabel(column, rows, column_name, config)
    values = _normalize_class_values(column, rows, column_name)
    classes = _collect_classes(values, rows, column_name, config)
    codes = find_indices(values, classes).astype(np.int64)
    return classes, codes, codes >= 0


def _mask_unlabelled(column: pa.Array, rows: Rows, name: str, config: GraphConfig) -> pa.Array:
    """Set to null the values in `config.unlabelled`, and the missing-value tokens that are not in `config.classes`."""
    if not can_cast_to_text(column.type) or (is_list(column.type) and not config.unlabelled):
        return column
    encoded = to_text(column).dictionary_encode()
    values = pc.replace_substring_regex(encoded.dictionary, r"^(-?\d+)\.0$", r"\1").to_pylist()  # pandas writes -1.0.
    tokens = {*config.unlabelled, *(token.removesuffix(".0") for token in config.unlabelled)}
    for token in sorted(_find_missing_tokens(set(values)) - tokens - config.classes.keys()):
        logger.info('%s: "%s" in "%s" is read as no label. List it under classes if it is one.', rows.name, token, name)
        tokens.add(token)
    mask = pa.array([value in tokens for value in values], pa.bool_()).take(encoded.indices).fill_null(False)
    return column.take(pa.array(np.arange(len(column)), mask=np.asarray(mask))) if mask.true_count else column


def _find_missing_tokens(values: set[str]) -> set[str]:
    """Find tokens such as nan, and -1 among classes numbered from 0. With only 0 and 1, -1 may be a sentiment."""
    tokens = {value for value in values if value.casefold() in _MISSING_TOKENS}
    classes = values - tokens - {"-1"}
    is_numbered = len(classes) > 2 and "0" in classes and all(value.isdecimal() for value in classes)
    return tokens | ({"-1"} & values) if is_numbered else tokens


def _encode_multilabel(
    column: pa.Array, rows: Rows, name: str, config: GraphConfig
) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """Encode lists of class values, or multi-hot vectors, as an indicator matrix."""
    is_labelled = np.asarray(column.is_valid())
    if not len(column.flatten()):
        raise DataError(f'{rows.name}: every list in the label "{name}" is empty. Give some rows a class.')
    items = _normalize_class_values(column.flatten(), rows, name)
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    width = int(lengths.max())
    is_matrix = is_vector(column.type) and width > 1 and (lengths[is_labelled] == width).all()
    if is_matrix and np.isin(np.asarray(items), (0, 1)).all():
        indicators = np.zeros((len(column), width), bool)
        indicators[is_labelled] = np.asarray(items).reshape(-1, width)
        return pa.array(range(width)), indicators, is_labelled
    classes = _collect_classes(items, rows, name, config)
    if len(column) * len(classes) > _MAX_INDICATOR_ELEMENTS:
        raise DataError(
            f'{rows.name}: the label "{name}" has {len(classes):,} classes for {len(column):,} rows, past the limit '
            f"of {_MAX_INDICATOR_ELEMENTS:,} rows times classes. Keep only the most frequent classes."
        )
    indicators = np.zeros((len(column), len(classes)), bool)
    codes = find_indices(items, classes)
    indicators[get_parent_indices(column)[codes >= 0], codes[codes >= 0]] = True
    return classes, indicators, is_labelled


def compute_strata(codes: np.ndarray, is_labelled: np.ndarray) -> np.ndarray:
    """Return each row's stratum: its class in `codes`, or its rarest class, or -1 where `is_labelled` is false."""
    if codes.ndim == 1:
        return codes
    rarest_first = np.argsort(codes.sum(axis=0), kind="stable")
    return np.where(is_labelled, codes[:, rarest_first].argmax(axis=1), -1)


def find_spelling_variants(names: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield pairs of the distinct `names` that differ only in case, Unicode form or trailing full stops."""
    first_names: dict[str, str] = {}
    for name in names:
        if (first := first_names.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)) != name:
            yield first, name


def _normalize_class_values(column: pa.Array, rows: Rows, name: str) -> pa.Array:
    values = to_keys(column)
    if is_text(values.type):
        values = normalize_unicode(values)
        if rows.untyped:
            parsed = to_keys(infer_column_type(values))
            values = parsed if pa.types.is_integer(parsed.type) or pa.types.is_boolean(parsed.type) else values
    if pa.types.is_nested(values.type) or not can_cast_to_text(values.type):
        raise DataError(f'{rows.name}: the label "{name}" holds {values.type}. Give a class, or a list of classes.')
    return values


def _collect_classes(values: pa.Array, rows: Rows, name: str, config: GraphConfig) -> pa.Array:
    classes = pc.unique(values).drop_null().sort()
    if _has_excess_classes(len(classes), len(values) - values.null_count):
        raise DataError(
            f'{rows.name}: the label "{name}" has {len(classes):,} different values in {len(values):,} rows, so it '
            "is an identifier or a measurement. Choose another column, or group its values into classes."
        )
    class_names = [str(value) for value in classes.to_pylist()]
    for first, variant in find_spelling_variants(class_names):
        if not {first, variant} <= config.classes.keys():
            raise DataError(
                f'{rows.name}: the label "{name}" has both "{first}" and "{variant}", which differ only in letter '
                "case or form. Use one spelling, or list both under classes if they are two classes."
            )
    _warn_suspicious_classes(class_names, rows, name, config)
    return classes


def _warn_suspicious_classes(class_names: list[str], rows: Rows, name: str, config: GraphConfig) -> None:
    for token in class_names if class_names != ["-1", "1"] else ():
        if token.casefold() in _AMBIGUOUS_TOKENS | _MISSING_TOKENS and token not in config.classes:
            hint = f'Set unlabelled: ["{token}"] if it means no label.'
            logger.warning('%s: "%s" counts as a class of "%s". %s', rows.name, token, name, hint)
    for unused in () if config.holdout else config.classes.keys() - set(class_names):
        logger.warning(
            'classes describes "%s", which no row of %s has. %s', unused, rows.name, suggest_choice(unused, class_names)
        )
