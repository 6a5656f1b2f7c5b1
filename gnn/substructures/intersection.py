"""The histogram intersection of sparse counts. Importing this module imports numba."""

import numpy as np
from scipy.sparse import csr_array

from nodelore.gnn.kernels.cpu.blocks import jit_serial


def intersect_counts(queries: csr_array, references: csr_array) -> np.ndarray:
    """Return float32 [queries, references]: the sum of the elementwise minima of each pair of rows."""
    out, columns = np.zeros((queries.shape[0], references.shape[0]), np.float32), references.tocsc()
    left, right = (
        (matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data.astype(np.float32))
        for matrix in (queries, columns)
    )
    _accumulate_minima(*left, *right, out)
    return out


@jit_serial
def _accumulate_minima(
    row_offsets: np.ndarray,
    columns: np.ndarray,
    counts: np.ndarray,
    column_offsets: np.ndarray,
    references: np.ndarray,
    reference_counts: np.ndarray,
    out: np.ndarray,
) -> None:
    for row in range(len(out)):
        for entry in range(row_offsets[row], row_offsets[row + 1]):
            for other in range(column_offsets[columns[entry]], column_offsets[columns[entry] + 1]):
                out[row, references[other]] += min(counts[entry], reference_counts[other])
