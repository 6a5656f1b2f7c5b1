"""The statistics of the training labels that select and parameterise an objective. No test label enters them."""

from collections.abc import Sequence

import numpy as np

from nodelore.pipeline.errors import DataError
from nodelore.pipeline.graph import Labels, SplitRole

_MAX_RARE_FRACTION = 1 / 3
_MAX_DEVIATION_RATIO = 10


def fit_target_scaling(labels: Sequence[Labels]) -> list[float]:
    """Return the mean and standard deviation of the numeric training `labels`, with outliers clipped.

    Raises:
        DataError: If all training labels are equal.
    """
    values = np.sort(np.concatenate([[], *(item.values[item.select_rows(0, SplitRole.TRAIN)] for item in labels)]))
    if not len(values):
        return [0.0, 1.0]
    deviations = np.abs(values - (median := np.median(values)))
    if not deviations.any():
        raise DataError(f"Every training label is {median:g}. Regression needs at least two different values.")
    bound = _MAX_DEVIATION_RATIO * np.quantile(deviations[deviations > 0], 0.9, method="lower")
    values = values.clip(median - bound, median + bound)
    return [float(values.mean()), float(values.std())]


def has_rare_class(labels: Labels) -> bool:
    """Return whether one of the two classes of `labels` has under a third of the training and validation rows."""
    rows = np.concatenate([labels.select_rows(0, role) for role in (SplitRole.TRAIN, SplitRole.VAL)])
    counts = np.bincount(labels.codes[rows], minlength=2)
    return bool(counts.min() < _MAX_RARE_FRACTION * counts.sum())
