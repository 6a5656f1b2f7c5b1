"""The time and memory that a block of code uses."""

import ctypes
import gc
import platform
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Event, Thread
from time import perf_counter

import psutil

_SAMPLE_INTERVAL_SECONDS = 0.01


@dataclass
class ResourceUsage:
    """The field names are keys of result.json."""

    seconds: float = 0.0
    memory_mb: float = 0.0
    """The peak increase in the process's resident memory."""


@contextmanager
def measure_usage() -> Generator[ResourceUsage, None, None]:
    """Yield a `ResourceUsage` that is complete when the block exits."""
    gc.collect(1)
    if platform.libc_ver()[0] == "glibc":  # glibc retains freed memory, and reusing it would show no increase.
        ctypes.CDLL(None).malloc_trim(0)
    usage, process, finished = ResourceUsage(), psutil.Process(), Event()
    initial_rss = process.memory_info().rss

    def sample_memory() -> None:
        is_last_sample = False
        while not is_last_sample:
            is_last_sample = finished.wait(_SAMPLE_INTERVAL_SECONDS)
            usage.memory_mb = max(usage.memory_mb, (process.memory_info().rss - initial_rss) / 1e6)

    sampler, start_time = Thread(target=sample_memory, daemon=True), perf_counter()
    sampler.start()
    try:
        yield usage
    finally:
        usage.seconds = perf_counter() - start_time
        finished.set()
        sampler.join()
