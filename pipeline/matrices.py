"""Dense matrices that can exceed physical memory."""

import mmap
import os
import tempfile
from collections.abc import Sequence
from math import prod

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_array

from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.storage import get_scratch_root

MEMMAP_THRESHOLD_BYTES = 256 * 2**20
_CHUNK_ROWS = 4096


def allocate_zeros(shape: Sequence[int], dtype: DTypeLike = np.float32) -> np.ndarray:
    """Like `np.zeros` with `shape` and `dtype`, but memory-map a large array so that the OS can page it out.

    The backing file is anonymous: it is freed with the array and its views, or when the process exits in any way.

    Raises:
        ConfigError: If the scratch directory cannot hold the array.
    """
    byte_count = prod(shape) * np.dtype(dtype).itemsize
    if byte_count <= MEMMAP_THRESHOLD_BYTES or np.dtype(dtype).hasobject:
        return np.zeros(shape, dtype)
    directory = get_scratch_root()
    try:
        with tempfile.TemporaryFile(dir=directory) as file:
            # A page fault on a full disk raises SIGBUS, so all blocks are allocated in advance.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, byte_count)
            else:
                file.writelines(bytes(2**20) for _ in range(0, byte_count, 2**20))
                file.flush()
            return np.frombuffer(mmap.mmap(file.fileno(), byte_count), dtype).reshape(shape)
    except OSError as error:
        raise ConfigError(
            f"Cannot allocate a matrix of {byte_count / 1e9:.1f} GB in {directory} ({error.strerror}). "
            "Free disk space, or set NODELORE_SCRATCH to a directory on another local disk."
        ) from None


def concatenate_columns(matrices: Sequence[np.ndarray | csr_array]) -> np.ndarray:
    """Concatenate `matrices` horizontally into a dense float32 array, without a full intermediate copy."""
    result = allocate_zeros((matrices[0].shape[0], sum(matrix.shape[1] for matrix in matrices)))
    for start in range(0, len(result), _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        chunks = [matrix[rows] if isinstance(matrix, np.ndarray) else matrix[rows].toarray() for matrix in matrices]
        np.concatenate(chunks, axis=1, out=result[rows])
    return result
