"""Caching of one row per text: a float32 vector or a generated reply."""

import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash

from nodelore.pipeline.cache.maintenance import SHARD_BYTES, compact_entry
from nodelore.pipeline.cache.store import CacheEntry
from nodelore.pipeline.errors import DataError
from nodelore.pipeline.matrices import allocate_zeros
from nodelore.pipeline.storage import open_random_access

type RowBatches = Generator[tuple[np.ndarray, np.ndarray], None, None]
"""Indices [n] into the requested texts, with their rows: float32 [n, width] or object [n] of str. In any order."""

FLUSH_INTERVAL_SECONDS = 5.0
_KEY_TYPE = pa.binary(16)
_HASH_CHUNK_TEXTS = 16_384
_MAX_SMALL_SHARDS = 16
_MAX_READER_THREADS = 4


def load_or_compute_rows(
    entry: CacheEntry | None, texts: pa.Array, compute: Callable[[pa.Array], RowBatches]
) -> tuple[np.ndarray, np.ndarray]:
    """Return a row for each text, computing and storing those that are not cached.

    Args:
        entry: The cache entry, or None to disable caching.
        texts: String array of shape [num_texts].
        compute: Called at most once, with the distinct uncached texts.

    Returns:
        The rows, of shape [num_texts, ...], and the indices of the texts that were computed.
    """
    keys, buffer = _hash_texts(texts), _RowBuffer(len(texts))
    if entry:
        _load_cached_rows(entry, keys, buffer)
    missing_indices = np.flatnonzero(~buffer.is_filled)
    unique_indices, first_indices = _find_first_occurrences(keys, missing_indices)
    if len(unique_indices):
        uncached_texts = texts if len(unique_indices) == len(texts) else texts.take(unique_indices)
        with closing(_ShardWriter(entry, keys, buffer)) as writer, closing(compute(uncached_texts)) as batches:
            for indices, values in batches:
                buffer.put_rows(unique_indices[indices], values)
                writer.add_rows(unique_indices[indices], values.nbytes)
        is_duplicate = first_indices != missing_indices
        buffer.copy_rows(first_indices[is_duplicate], missing_indices[is_duplicate])
        if entry:
            compact_entry(entry, _MAX_SMALL_SHARDS)
    return buffer.values, unique_indices


def find_uncached_texts(entry: CacheEntry | None, texts: pa.Array) -> np.ndarray:
    """Return the indices of the `texts` that `load_or_compute_rows` would compute for `entry`."""
    keys, is_cached = _hash_texts(texts), np.zeros(len(texts), bool)
    for _, indices, _ in _match_shards(entry, keys, set()) if entry else ():
        is_cached[indices] = True
    return _find_first_occurrences(keys, np.flatnonzero(~is_cached))[0]


class _RowBuffer:
    """The output array. It is allocated on the first write, which determines its width and dtype."""

    def __init__(self, row_count: int) -> None:
        self.is_filled = np.zeros(row_count, bool)
        self.values = np.empty((0, 0), np.float32)
        self._allocation_lock = threading.Lock()

    def put_rows(self, indices: np.ndarray, values: np.ndarray) -> None:
        with self._allocation_lock:
            if not len(self.values):
                self.values = allocate_zeros((len(self.is_filled), *values.shape[1:]), values.dtype)
        if values.shape[1:] != self.values.shape[1:]:
            raise DataError(
                f"A model returned vectors of dimension {values.shape[1]}, but its earlier vectors have dimension "
                f"{self.values.shape[1]}. If it has changed under the same name, give it a new `revision`, or for a "
                "plug-in a new `fingerprint`."
            )
        self.values[indices] = values
        self.is_filled[indices] = True

    def copy_rows(self, source_indices: np.ndarray, target_indices: np.ndarray) -> None:
        for start in range(0, len(source_indices), 4096):
            self.put_rows(target_indices[start : start + 4096], self.values[source_indices[start : start + 4096]])


class _ShardWriter:
    """Flushes computed rows to a shard every few seconds, and on `close` even if the computation failed."""

    def __init__(self, entry: CacheEntry | None, keys: pa.Array, buffer: _RowBuffer) -> None:
        self._entry, self._keys, self._buffer = entry, keys, buffer
        self._start_shard()

    def _start_shard(self) -> None:
        self._pending_indices: list[np.ndarray] = []
        self._pending_bytes = 0
        self._flush_deadline = time.monotonic() + FLUSH_INTERVAL_SECONDS

    def add_rows(self, indices: np.ndarray, byte_count: int) -> None:
        self._pending_indices.append(indices)
        self._pending_bytes += byte_count
        if self._pending_bytes >= SHARD_BYTES or time.monotonic() >= self._flush_deadline:
            self.close()

    def close(self) -> None:
        if self._entry and self._pending_indices:
            indices = np.sort(np.concatenate(self._pending_indices))
            values = _to_arrow(self._buffer.values[indices])
            schema = pa.schema([("key", _KEY_TYPE, False), ("value", values.type, False)])
            self._entry.write_shard(pa.table([self._keys.take(indices), values], schema=schema))
        self._start_shard()


def _load_cached_rows(entry: CacheEntry, keys: pa.Array, buffer: _RowBuffer) -> None:
    """Fill `buffer` from `entry`. Repeats the lookup if a shard was corrupt, or was compacted by another process."""
    unreadable_shards: set[Path] = set()

    def load_shard(shard: Path, indices: np.ndarray, shard_rows: np.ndarray) -> None:
        table = None
        with suppress(OSError):
            table = entry.read_shard(shard)
        if table is None:
            return unreadable_shards.add(shard)
        values = _from_arrow(table["value"])
        is_whole_shard = np.array_equal(shard_rows, np.arange(len(values)))
        buffer.put_rows(missing_indices[indices], values if is_whole_shard else values[shard_rows])

    while True:
        unreadable_count, missing_indices = len(unreadable_shards), np.flatnonzero(~buffer.is_filled)
        # Arrow decodes a column on one thread, so shards are read in parallel.
        with ThreadPoolExecutor(min(pa.cpu_count(), _MAX_READER_THREADS)) as pool:
            matches = _match_shards(entry, keys.take(missing_indices), unreadable_shards)
            list(pool.map(lambda match: load_shard(*match), matches))
        if len(unreadable_shards) == unreadable_count:
            return entry.mark_used()


def _match_shards(
    entry: CacheEntry, keys: pa.Array, unreadable_shards: set[Path]
) -> Iterator[tuple[Path, np.ndarray, np.ndarray]]:
    """Yield each shard that contains some of `keys`, with their indices in `keys` and their rows in the shard.

    Shards in `unreadable_shards` are skipped, and those that fail to read are added to it.
    """
    shards = [shard for shard in entry.list_shards() if shard not in unreadable_shards]
    with ThreadPoolExecutor(_MAX_READER_THREADS) as pool:
        results = zip(shards, pool.map(partial(_read_shard_keys, entry), shards), strict=True)
        keys_by_shard = {shard: shard_keys for shard, shard_keys in results if shard_keys is not None}
    unreadable_shards |= set(shards) - keys_by_shard.keys()
    if not keys_by_shard:
        return
    stored_indices = pc.index_in(keys, value_set=pa.concat_arrays(keys_by_shard.values())).fill_null(-1).to_numpy()
    order = np.argsort(stored_indices)
    offsets = np.cumsum([0, *map(len, keys_by_shard.values())])
    bounds = np.searchsorted(stored_indices[order], offsets)
    for shard, offset, start, stop in zip(keys_by_shard, offsets, bounds, bounds[1:], strict=False):
        if stop > start:
            yield shard, order[start:stop], stored_indices[order[start:stop]] - offset


def _read_shard_keys(entry: CacheEntry, shard: Path) -> pa.Array | None:
    try:
        with open_random_access(shard) as source, pq.ParquetFile(source) as file:
            return file.read(["key"], use_threads=False)["key"].combine_chunks().cast(_KEY_TYPE)
    except (OSError, KeyError, ValueError, pa.ArrowException):
        with suppress(OSError):
            entry.read_shard(shard)  # Deletes the shard if it is corrupt, but not if it is missing or locked.
        return None


def _hash_texts(texts: pa.Array) -> pa.Array:
    chunks = (texts.slice(start, _HASH_CHUNK_TEXTS) for start in range(0, len(texts), _HASH_CHUNK_TEXTS))
    hashes = b"".join(
        b"".join(map(xxhash.xxh3_128_digest, chunk.cast(pa.large_binary()).to_numpy(zero_copy_only=False)))
        for chunk in chunks
    )
    return pa.Array.from_buffers(_KEY_TYPE, len(texts), [None, pa.py_buffer(hashes)])


def _find_first_occurrences(keys: pa.Array, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the `indices` at which a key first occurs, and for each of `indices` the first index with its key."""
    selected_keys = keys.take(indices)
    first_indices = indices[pc.index_in(selected_keys, value_set=selected_keys).to_numpy()]
    return indices[first_indices == indices], first_indices


def _to_arrow(values: np.ndarray) -> pa.Array:
    if values.ndim == 1:
        return pa.array(values, pa.string())
    list_type = pa.list_(pa.field("element", pa.float32(), nullable=False), values.shape[1])
    return pa.FixedSizeListArray.from_arrays(pa.array(values.reshape(-1)), type=list_type)


def _from_arrow(values: pa.ChunkedArray) -> np.ndarray:
    if pa.types.is_string(values.type):
        return values.to_numpy()
    return pc.list_flatten(values).to_numpy().reshape(len(values), -1)
