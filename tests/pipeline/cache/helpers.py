"""A mock model for cache tests, and a worker process that pauses while it runs the model."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa

from nodelore.pipeline.cache.rows import load_or_compute_rows

TEXTS = [str(number) for number in range(40)]
WORKER_SCRIPT = """
import sys, pyarrow as pa
from nodelore.pipeline.cache import rows
from nodelore.pipeline.cache.store import CacheEntry
from nodelore.pipeline.paths import to_path
from tests.pipeline.cache.helpers import TEXTS, build_expected_rows, embed_numbers

def embed_with_pause(texts):
    for index, batch in enumerate(embed_numbers(texts, batch_size=1)):
        if index == 15:
            print("paused", flush=True)
            sys.stdin.readline()
        yield batch

rows.FLUSH_INTERVAL_SECONDS = 0
texts = TEXTS[:: int(sys.argv[2])]
values, _ = rows.load_or_compute_rows(CacheEntry(to_path(sys.argv[1])), pa.array(texts), embed_with_pause)
assert (values == build_expected_rows(texts)).all()
"""


def build_expected_rows(texts, width=3):
    return np.array([float(text) for text in texts], np.float32)[:, None] + np.arange(width, dtype=np.float32)


def embed_numbers(texts, batch_size=10, width=3):
    for start in reversed(range(0, len(texts), batch_size)):
        batch = texts[start : start + batch_size].to_pylist()
        yield np.arange(start, start + len(batch)), build_expected_rows(batch, width)


def count_computed_rows(entry, texts=TEXTS):
    """Assert that the rows for `texts` are correct, and return the number that were not cached."""
    values, indices = load_or_compute_rows(entry, pa.array(texts), embed_numbers)
    np.testing.assert_array_equal(values, build_expected_rows(texts))
    return len(indices)


def start_worker(entry, step):
    """Start a process that embeds `TEXTS[::step]`, and wait until it pauses after 15 rows."""
    command = [sys.executable, "-c", WORKER_SCRIPT, str(entry.directory), str(step)]
    root = Path(__file__).parents[3]
    worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=root)
    assert worker.stdout.readline() == "paused\n"
    return worker
