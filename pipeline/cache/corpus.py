"""Caching of sparse features that are fitted to a whole corpus, together with their fitted state."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from scipy.sparse import csr_array

from nodelore.pipeline.cache.store import CacheEntry

type FitResult = tuple[dict[str, Any], csr_array]


def compute_corpus_digest(texts: pa.Array) -> str:
    """Return an order-dependent hash of `texts`."""
    hasher = xxhash.xxh3_128(pc.binary_length(texts).to_numpy().astype(np.int64).tobytes())
    for start in range(0, len(texts), 16_384):
        hasher.update(b"".join(texts.slice(start, 16_384).cast(pa.large_binary()).to_numpy(zero_copy_only=False)))
    return hasher.hexdigest()


def load_or_fit(entry: CacheEntry | None, fit: Callable[[], FitResult]) -> FitResult:
    """Return the state and matrix stored in `entry`, or call `fit` and store its result. None disables caching."""
    if entry is None:
        return fit()
    for shard in entry.list_shards():
        with suppress(OSError):
            if (table := entry.read_shard(shard)) is not None:
                entry.mark_used()
                return _decode_fit_result(table)
    state, matrix = fit()
    metadata = {"state": json.dumps(state), "width": str(matrix.shape[1])}
    entry.write_shard(pa.table(to_list_columns(matrix), names=["indices", "values"], metadata=metadata), "zstd")
    return state, matrix


def to_list_columns(matrix: csr_array) -> list[pa.Array]:
    """Convert `matrix` to two list arrays: each row's int32 column indices, and its values."""
    offsets = pa.array(matrix.indptr, pa.int32())
    indices = matrix.indices.astype(np.int32, copy=False)
    return [pa.ListArray.from_arrays(offsets, values) for values in (indices, matrix.data)]


def _decode_fit_result(table: pa.Table) -> FitResult:
    metadata = table.schema.metadata
    offsets = np.cumsum(np.append(0, pc.list_value_length(table["indices"]).to_numpy()), dtype=np.int32)
    indices, values = (np.concatenate([chunk.flatten() for chunk in column.chunks]) for column in table.columns)
    return json.loads(metadata[b"state"]), csr_array((values, indices, offsets), (len(table), int(metadata[b"width"])))
