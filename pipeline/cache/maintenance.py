"""Shard compaction, and listing and pruning of cache entries."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nodelore.pipeline import storage
from nodelore.pipeline.cache.store import FORMAT_DIRECTORY, CacheEntry

SHARD_BYTES = 16 * 2**20
_STALE_FILE_SECONDS = 3600


@dataclass(frozen=True)
class EntryUsage:
    """The size and last use of one cache entry."""

    entry: CacheEntry
    shard_count: int
    row_count: int
    byte_count: int
    last_used: datetime


def compact_entry(entry: CacheEntry, max_small_shards: int = 1) -> None:
    """Merge the small shards of `entry` if there are more than `max_small_shards`.

    The merged shard is written before its sources are deleted, so readers and other compactions need no lock.
    """
    with suppress(OSError):  # Another process has already merged the shards.
        small_shards = [shard for shard, size in entry.get_shard_sizes().items() if size < SHARD_BYTES // 2]
        if len(small_shards) <= max_small_shards:
            return
        tables: dict[Path, pa.Table] = {}
        for shard in small_shards:
            if (table := entry.read_shard(shard)) is not None and "key" in table.column_names:
                tables[shard] = table
            if sum(table.nbytes for table in tables.values()) >= SHARD_BYTES or shard == small_shards[-1]:
                _merge_shards(entry, tables)
                tables = {}


def _merge_shards(entry: CacheEntry, tables: dict[Path, pa.Table]) -> None:
    if len(tables) < 2:
        return
    table = pa.concat_tables(tables.values())
    first_indices = pc.index_in(table["key"], value_set=table["key"].combine_chunks()).to_numpy()
    if merged_shard := entry.write_shard(table.take(np.unique(first_indices))):
        for shard in tables.keys() - {merged_shard}:
            storage.remove_path(shard)


def list_entry_usage(cache: Path) -> list[EntryUsage]:
    """List the entries in the directory `cache`, most recently used first."""
    storage.check_reachable(cache)
    directories = storage.list_directory(cache / FORMAT_DIRECTORY)
    usages = [_measure_entry(CacheEntry(path)) for path in directories if re.fullmatch("[0-9a-f]{32}", path.name)]
    return sorted(usages, key=lambda usage: usage.last_used, reverse=True)


def _measure_entry(entry: CacheEntry) -> EntryUsage:
    timestamp = 0.0
    with suppress(FileNotFoundError):  # The entry is being created or removed.
        timestamp = entry.get_last_used_time()
    sizes = entry.get_shard_sizes()
    return EntryUsage(
        entry, len(sizes), sum(map(_count_rows, sizes)), sum(sizes.values()), datetime.fromtimestamp(timestamp)
    )


def _count_rows(shard: Path) -> int:
    with suppress(OSError, ValueError, pa.ArrowException), storage.open_random_access(shard) as source:
        return pq.read_metadata(source).num_rows
    return 0


def prune_cache(cache: Path, *, max_age: timedelta | None = None, max_bytes: int | None = None) -> int:
    """Evict entries by age and size, and clean up the remaining ones.

    Args:
        cache: The cache directory.
        max_age: Evict entries that have been unused for this long.
        max_bytes: Evict the least recently used entries until the cache fits in this size.

    Returns:
        The number of bytes freed.
    """
    total_bytes = 0
    for usage in list_entry_usage(cache):
        total_bytes += usage.byte_count
        is_expired = max_age is not None and datetime.now() - usage.last_used >= max_age
        if is_expired or (max_bytes is not None and total_bytes > max_bytes):
            storage.remove_path(usage.entry.directory)
        else:
            _clean_entry(usage.entry)
            usage.entry.mark_used(usage.last_used.timestamp())  # Cleanup does not count as use.
    return total_bytes - sum(usage.byte_count for usage in list_entry_usage(cache))


def _clean_entry(entry: CacheEntry) -> None:
    """Delete stale temporary files and corrupt shards, then merge small shards."""
    with suppress(FileNotFoundError):
        for path in storage.list_directory(entry.directory):
            if (
                path.suffix == storage.TEMPORARY_SUFFIX
                and time.time() - storage.get_modified_time(path) > _STALE_FILE_SECONDS
            ):
                storage.remove_path(path)
        for shard in entry.list_shards():
            entry.read_shard(shard)  # Deletes the shard if it is corrupt.
    compact_entry(entry)
