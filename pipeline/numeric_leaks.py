"""Detection of columns that hold a numeric label in another unit, rounded, binned or inside text."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from nodelore.pipeline.columns import is_number, is_text

_MIN_ROWS = 20
_MIN_RANK_CORRELATION = 0.9
_MAX_DISCORDANT_FRACTION = 0.005
"""Noise of 1.6% of the label's standard deviation reverses this fraction of the pairs."""
_NUMBER = re.compile(r"(?:(?<!\w)-)?\d+(?:\.\d+)?")
_THOUSANDS_SEPARATOR = re.compile(r"(?<=\d),(?=\d{3}\b)")
_NUMBER_INDICES = (0, 1, 2, -1)
_MAX_TEXT_LENGTH = 300


def is_monotonic_copy(column: pa.Array, y_true: np.ndarray) -> bool:
    """Return whether `column`, or a number in its text, orders nearly all pairs of rows as `y_true` does, or inversely.

    The time is quadratic in the number of rows, so pass a sample.
    """
    for values in _iter_numbers(column):
        if abs(compute_rank_correlation(values, y_true)) >= _MIN_RANK_CORRELATION:
            is_valid = np.isfinite(values)
            signs = np.prod([np.sign(array[is_valid, None] - array[is_valid]) for array in (values, y_true)], axis=0)
            if min(np.sum(signs > 0), np.sum(signs < 0)) <= _MAX_DISCORDANT_FRACTION * np.count_nonzero(signs):
                return True
    return False


def compute_rank_correlation(values: np.ndarray, y_true: np.ndarray) -> float:
    """Return Spearman's correlation of the finite `values` with `y_true`, or 0 if they are few or constant."""
    is_valid = np.isfinite(values)
    if is_valid.sum() < max(_MIN_ROWS, len(values) / 2):
        return 0.0
    first, second = (_compute_centred_ranks(array[is_valid]) for array in (values, y_true))
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) or 1))


def to_floats(column: pa.Array) -> np.ndarray:
    """Return the numeric `column` as float64, with NaN for a null."""
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _compute_centred_ranks(values: np.ndarray) -> np.ndarray:
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[inverse] - len(values) / 2


def _iter_numbers(column: pa.Array) -> Iterator[np.ndarray]:
    """Yield a numeric `column`, or the first few numbers and the last number of each of its texts."""
    if is_number(column.type):
        yield to_floats(column)
    elif is_text(column.type):
        texts = (_THOUSANDS_SEPARATOR.sub("", (text or "")[:_MAX_TEXT_LENGTH]) for text in column.to_pylist())
        numbers = list(map(_NUMBER.findall, texts))
        for index in _NUMBER_INDICES:
            yield np.array([float(row[index]) if len(row) > max(index, 0) else np.nan for row in numbers])
