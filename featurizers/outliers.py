"""Scaling that a few extreme values, such as a typing error or a sentinel, do not distort."""

import numpy as np

_LINEAR_RANGE = 8
"""Values within this many spreads of the median are not compressed."""
_OUTLIER_RANGE = 50
_NORMAL_QUANTILES = 0.674, 1.645
"""The 50th and 90th percentiles of the absolute value of a standard normal variable."""
_MAX_TAIL_RATIO = 5


def compute_robust_scale(values: np.ndarray) -> list[float]:
    """Return the median of the finite `values` and a positive spread, which is the standard deviation if normal."""
    if not len(values):
        return [0.0, 1.0]
    deviations = np.abs(values - (median := float(np.median(values))))
    if not len(deviations := deviations[deviations > 0]):  # Most values may be equal, as in a sparse column.
        return [median, 1.0]
    inner, outer = np.quantile(deviations, (0.5, 0.9), method="lower") / _NORMAL_QUANTILES
    return [median, float(min(outer, _MAX_TAIL_RATIO * inner))]


def compress_tails(values: np.ndarray) -> np.ndarray:
    """Compress the scaled `values` beyond `_LINEAR_RANGE` by a double logarithm, which preserves their order."""
    clipped = values.clip(-_LINEAR_RANGE, _LINEAR_RANGE)
    return clipped + np.sign(values) * np.log1p(np.log1p(np.abs(values - clipped)))


def find_outlier_scales(sample: np.ndarray, minima: np.ndarray, maxima: np.ndarray) -> list[list[float]]:
    """Return [index, median, spread] for each column of `sample` [rows, columns] that has outliers.

    `minima` and `maxima` [columns] are the extremes over all rows, including those that `sample` omits.
    """
    lower, upper = np.quantile(sample, (0.25, 0.75), axis=0)
    scales = []
    for index in np.flatnonzero(maxima - minima > _OUTLIER_RANGE / 2 * (upper - lower)).tolist():
        median, spread = compute_robust_scale(sample[:, index].astype(np.float64))
        if max(maxima[index] - median, median - minima[index]) > _OUTLIER_RANGE * spread:
            scales.append([index, median, spread])
    return scales
