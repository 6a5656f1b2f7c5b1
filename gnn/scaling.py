"""Scales any feature block to rows of about unit norm, so that one set of training defaults suits all featurizers."""

import numpy as np
from scipy.sparse import csr_array, diags_array

type Statistics = dict[str, np.ndarray]

MAX_TABULAR_COLUMNS = 32
"""A dense block with more columns may be an embedding."""
_KNOT_COUNT = 256
_MIN_ROWS_PER_VALUE = 8
_MAX_SAMPLE_ROWS = 131_072
_CHUNK_ROWS = 4096
_ROUNDING_TOLERANCE, _DEAD_DIMENSION_TOLERANCE = 1e-7, 1e-5
_MAX_EMBEDDING_STD_RATIO = 30
"""In an embedding, no column's standard deviation exceeds the median by this factor."""


def compute_statistics(matrices: list[np.ndarray]) -> Statistics:
    """Compute the scaling of one dense block from its [num_nodes, columns] matrix in each training graph.

    Returns:
        float32 arrays: `centre` and `scale` [columns] and, if any column is binned, their indices `binned` and their
        quantiles `knots` [binned columns, 256].
    """
    sample = np.concatenate([matrix[:: -(-len(matrix) // _MAX_SAMPLE_ROWS) or 1] for matrix in matrices])
    mean, squared_error = sample.mean(axis=0, dtype=np.float64), np.zeros(sample.shape[1])
    for chunk in np.array_split(sample, -(-len(sample) // _CHUNK_ROWS)):
        squared_error += np.square(chunk - mean).sum(axis=0)
    std = np.sqrt(squared_error / len(sample))
    # Rounding noise must not be amplified. Some encoders have dimensions that hold nothing else, but a tabular column
    # with a small variance may only be in small units.
    is_embedding = sample.shape[1] > MAX_TABULAR_COLUMNS and std.max() < _MAX_EMBEDDING_STD_RATIO * np.median(std)
    varies = std > np.maximum(
        _ROUNDING_TOLERANCE * np.abs(mean), is_embedding * _DEAD_DIMENSION_TOLERANCE * np.median(std)
    )
    scale = np.divide(1, std * np.sqrt(max(1, varies.sum())), out=np.zeros_like(std), where=varies)
    statistics = {"centre": mean, "scale": scale}
    if sample.shape[1] <= MAX_TABULAR_COLUMNS:
        # Repeated values often encode categories, such as a country's GDP. Binning other columns only overfits.
        max_distinct = len(sample) // _MIN_ROWS_PER_VALUE
        if binned := [index for index, values in enumerate(sample.T) if 2 < len(np.unique(values)) <= max_distinct]:
            knots = np.quantile(sample[:, binned], np.linspace(0, 1, _KNOT_COUNT), axis=0, method="nearest").T
            statistics |= {"binned": np.array(binned), "knots": knots}
    return {name: np.ascontiguousarray(values, np.float32) for name, values in statistics.items()}


def encode_quantile_bins(matrix: np.ndarray, statistics: Statistics) -> csr_array:
    """Interpolate each value between its two nearest quantiles: a network learns only smooth functions of a scalar.

    Args:
        matrix: Unscaled features [rows, columns].
        statistics: From `compute_statistics`, with `binned` and `knots`.

    Returns:
        float32 [rows, binned columns * 256], with rows of unit norm.
    """
    matrix, knots = matrix[:, statistics["binned"].astype(int)], statistics["knots"]
    indices, weights = [], []
    for column, (values, column_knots) in enumerate(zip(matrix.T, knots, strict=True)):
        unique_knots, offset = np.unique(column_knots), column * len(column_knots)
        position = np.interp(values, unique_knots, np.arange(len(unique_knots)))
        lower = np.minimum(position.astype(np.int32), len(column_knots) - 2)
        indices += [offset + lower, offset + lower + 1]
        weights += [1 - (position - lower), position - lower]
    indptr = np.arange(len(matrix) + 1) * len(indices)
    csr_arrays = np.stack(weights, axis=1, dtype=np.float32).ravel(), np.stack(indices, axis=1).ravel(), indptr
    return normalize_rows(csr_array(csr_arrays, shape=(len(matrix), knots.size)))


def normalize_rows(matrix: csr_array) -> csr_array:
    """Scale each non-zero row to unit L2 norm. A matrix that is normalised already, as TF-IDF is, is not copied."""
    norms = np.sqrt(matrix.power(2).sum(axis=1))
    if np.allclose(norms[norms > 0], 1):
        return matrix
    return diags_array(1 / np.where(norms > 0, norms, 1)) @ matrix
