"""Sharding of texts over a cluster's workers. Rows return to the job's process, which alone accesses the cache."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import closing
from functools import lru_cache, partial
from time import perf_counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodelore.pipeline.cache.rows import RowBatches
from nodelore.pipeline.execution import WorkItem, current_executor

type ShardFunction = Callable[[pa.Array, dict[Hashable, Any]], RowBatches]
"""Takes texts, and a dictionary in which its model persists between shards."""
type _ShardResult = tuple[np.ndarray, np.ndarray, float]

_MIN_SHARD_TEXTS = 32
_MIN_SHARD_SECONDS, _MAX_SHARD_SECONDS = 1.0, 10.0
"""A shard must take longer than its transfer, and lose little work if its worker dies."""


def compute_in_shards(compute: ShardFunction, texts: pa.Array, job_id: str) -> RowBatches:
    """Run `compute` on `texts` on the cluster's workers, which keep one set of resources per `job_id`.

    Shard sizes follow the measured throughput, and decrease towards the end so that all workers finish together.
    """
    # Similar lengths batch well. The longest come first, so the measured throughput is never an overestimate.
    order = np.argsort(-pc.binary_length(texts).to_numpy(), kind="stable")
    executor, texts_per_second = current_executor.get(), 0.0

    def iter_shards() -> Iterator[WorkItem[np.ndarray, _ShardResult]]:
        start = shard_number = 0
        while start < len(order):
            target_size = (len(order) - start) / (2 * executor.count_workers())
            size_limits = texts_per_second * _MIN_SHARD_SECONDS, texts_per_second * _MAX_SHARD_SECONDS
            size = max(int(np.clip(target_size, *size_limits)), _MIN_SHARD_TEXTS)
            indices, start, shard_number = order[start : start + size], start + size, shard_number + 1
            function = partial(compute_shard, compute, texts.take(indices), job_id)
            yield WorkItem(f"shard {shard_number}: {len(indices):,} texts", function, indices)

    with closing(executor.map_items(iter_shards())) as results:
        for text_indices, result in results:
            if isinstance(result, Exception):
                raise result
            shard_indices, values, texts_per_second = result
            yield text_indices[shard_indices], values


def compute_shard(compute: ShardFunction, texts: pa.Array, job_id: str) -> _ShardResult:
    """Run `compute` on one shard of `texts`. A worker loads the model once per `job_id`.

    Returns:
        Indices into the shard, their rows, and the throughput in texts per second.
    """
    batches, start_time = compute(texts, _get_job_resources(job_id)), perf_counter()
    indices, values = map(np.concatenate, zip(*batches, strict=True))
    return indices, values, len(texts) / (perf_counter() - start_time)


def unload_models() -> None:
    """Release the models that this worker holds, to free memory for training."""
    _get_job_resources.cache_clear()


@lru_cache(maxsize=2)  # Jobs can interleave on a shared cluster.
def _get_job_resources(job_id: str) -> dict[Hashable, Any]:
    return {}
