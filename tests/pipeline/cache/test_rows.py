"""The row cache, with a mock model."""

import errno
import os
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

from nodelore.pipeline.cache import maintenance, rows
from nodelore.pipeline.cache.rows import find_uncached_texts, load_or_compute_rows
from nodelore.pipeline.cache.store import CacheEntry
from tests.pipeline.cache.helpers import TEXTS, count_computed_rows, embed_numbers, start_worker


@pytest.fixture
def entry(empty_cache, monkeypatch):
    """An entry that is flushed after every batch."""
    monkeypatch.setattr(rows, "FLUSH_INTERVAL_SECONDS", 0)
    return CacheEntry.from_key(empty_cache, {"model": "numbers"}, "numbers")


def test_each_distinct_text_is_computed_once_in_any_order(entry):
    assert count_computed_rows(entry, TEXTS[:25] * 2) == 25
    assert find_uncached_texts(entry, pa.array(TEXTS * 2)).tolist() == list(range(25, 40))
    assert count_computed_rows(entry, TEXTS[::-1] + TEXTS) == 15
    assert count_computed_rows(entry, TEXTS[::3]) == 0
    assert count_computed_rows(None) == 40


def test_killed_run_resumes(entry):
    with start_worker(entry, 1) as worker:
        worker.kill()
    assert count_computed_rows(entry) == 25


def test_concurrent_runs_both_finish(entry):
    with start_worker(entry, 1) as first, start_worker(entry, -1) as second:
        for worker in (first, second):
            print(file=worker.stdin, flush=True)
    assert (first.returncode, second.returncode) == (0, 0)
    assert count_computed_rows(entry) == 0


def test_lookup_retries_after_concurrent_compaction(entry, monkeypatch):
    count_computed_rows(entry)
    read_shard = entry.read_shard
    monkeypatch.setattr(
        entry, "read_shard", lambda shard: maintenance.compact_entry(CacheEntry(entry.directory)) or read_shard(shard)
    )
    assert count_computed_rows(entry) == 0


CORRUPTIONS = {
    "emptied": lambda content: b"",
    "truncated": lambda content: content[:-9],
    "one value changed": lambda content: content.replace(np.float32(5).tobytes(), np.float32(-5).tobytes()),
}


@pytest.mark.parametrize("corrupt", CORRUPTIONS.values(), ids=CORRUPTIONS)
def test_only_the_corrupt_shard_is_recomputed(entry, caplog, corrupt):
    count_computed_rows(entry)
    [shard] = [shard for shard in entry.list_shards() if entry.read_shard(shard)["value"][0].as_py()[0] == 0]
    shard.write_bytes(corrupt(shard.read_bytes()))
    assert [count_computed_rows(entry), count_computed_rows(entry)] == [10, 0]
    assert caplog.text.count("is damaged") == 1


def test_full_disk_loses_no_rows_and_the_run_finishes(entry, monkeypatch, caplog):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    count_computed_rows(entry, TEXTS[:20])
    files = sorted(entry.directory.iterdir())
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", raise_disk_full)
        assert count_computed_rows(entry) == 20
        maintenance.compact_entry(entry)
    assert sorted(entry.directory.iterdir()) == files
    assert caplog.text.count("No space left on device") == 1
    assert count_computed_rows(entry) == 20


def test_small_shards_are_compacted_automatically(entry):
    for text_count in range(1, 18):
        count_computed_rows(entry, TEXTS[:text_count])
    assert len(entry.list_shards()) == 1
    assert count_computed_rows(entry, TEXTS[:17]) == 0


def test_memory_overhead_is_bounded(empty_cache, monkeypatch):
    monkeypatch.setattr(rows, "SHARD_BYTES", 2**20)
    monkeypatch.setattr(maintenance, "SHARD_BYTES", 2**20)
    texts, entry = pa.array(map(str, range(20_000)), size=20_000), CacheEntry(empty_cache / "entry")
    for _ in ("cache miss", "cache hit"):
        tracemalloc.start()
        values, _ = load_or_compute_rows(
            entry, texts, lambda uncached_texts: embed_numbers(uncached_texts, 100, width=384)
        )
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 1.25 * values.nbytes
