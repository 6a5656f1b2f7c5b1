"""Cache entries: their location, atomic shard writes and checksum-verified reads."""

import json
import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash
from platformdirs import user_cache_path

from nodelore.pipeline import storage
from nodelore.pipeline.paths import is_remote, to_path

logger = logging.getLogger(__name__)

FORMAT_DIRECTORY = "features-v1"
METADATA_FILE = "about.json"


def get_default_cache() -> Path:
    """Return NODELORE_CACHE, or the user's cache directory if it is unset."""
    return to_path(os.environ.get("NODELORE_CACHE") or user_cache_path("nodelore"))


def compute_digest(value: Any) -> str:
    """Return the 128-bit hexadecimal hash of a JSON value. The order of its keys has no effect."""
    return xxhash.xxh3_128_hexdigest(json.dumps(value, sort_keys=True).encode())


class CacheEntry:
    """The shards stored under one cache key. A shard is named by its checksum, so concurrent writers never conflict."""

    def __init__(self, directory: Path, title: str = "") -> None:
        self.directory, self._title = directory, title
        self._has_metadata = self._has_warned = False

    @classmethod
    def from_key(cls, cache: Path, key: Mapping[str, Any], title: str) -> Self:
        """Open the entry for the JSON mapping `key` in the directory `cache`. `cache info` displays `title`."""
        storage.check_reachable(cache)
        return cls(cache / FORMAT_DIRECTORY / compute_digest(key), title)

    @property
    def title(self) -> str:
        with suppress(OSError, ValueError, KeyError):
            return str(json.loads(storage.read_bytes(self.directory / METADATA_FILE))["title"])
        return self._title

    def list_shards(self) -> list[Path]:
        return list(self.get_shard_sizes())

    def get_shard_sizes(self) -> dict[Path, int]:
        """Return each shard's size in bytes."""
        return {
            path: size for path, size in storage.list_directory(self.directory).items() if path.suffix == ".parquet"
        }

    def get_last_used_time(self) -> float:
        """Return the directory's modification time, or that of the metadata file on an object store."""
        return storage.get_modified_time(
            self.directory / METADATA_FILE if is_remote(self.directory) else self.directory
        )

    def mark_used(self, timestamp: float | None = None) -> None:
        """Set the last-used time to now, or restore `timestamp` on a local directory whose files were modified."""
        with suppress(OSError):  # A read-only cache remains usable.
            if not is_remote(self.directory):
                os.utime(self.directory, None if timestamp is None else (timestamp, timestamp))
            elif timestamp is None and self.list_shards():
                self._write_metadata()

    def read_shard(self, shard: Path) -> pa.Table | None:
        """Read `shard`. If its checksum does not match, delete it and return None."""
        content = storage.read_bytes(shard)
        if xxhash.xxh3_128_hexdigest(content) == shard.stem:
            return pq.ParquetFile(pa.BufferReader(content)).read()
        logger.warning("%s is damaged (checksum mismatch). Its rows will be recomputed.", shard)
        with suppress(OSError):
            storage.remove_path(shard)
        return None

    def write_shard(self, table: pa.Table, compression: str = "none") -> Path | None:
        """Store `table` as a new shard with the Parquet codec `compression`.

        Returns:
            The shard's path. None if the write failed, which only warns because the caller still has its result.
        """
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, compression=compression, use_dictionary=False, write_statistics=False)
        content = sink.getvalue()
        shard = self.directory / f"{xxhash.xxh3_128_hexdigest(content)}.parquet"
        try:
            if self._title and not self._has_metadata:
                self._write_metadata()
            storage.write_atomically(shard, memoryview(content))
        except OSError as error:
            if not self._has_warned:
                logger.warning(
                    "Cannot write to the cache in %s (%s), so new features are not cached for later runs. "
                    "Free space with `nodelore cache prune`, or set `cache` to another directory.",
                    self.directory.parents[1],
                    error.strerror or error.__cause__ or error,
                )
            self._has_warned = True
            return None
        return shard

    def _write_metadata(self) -> None:
        storage.write_atomically(
            self.directory / METADATA_FILE, json.dumps({"title": self._title or self.title}).encode()
        )
        self._has_metadata = True
