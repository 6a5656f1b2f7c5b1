"""Dask workers on this machine: one per GPU, or else with an equal number of cores each."""

import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Any

from joblib import cpu_count

from nodelore.featurizers.local.source import resolve_device
from nodelore.flows.processes import StartupError, start_child_process
from nodelore.pipeline.errors import ConfigError

logger = logging.getLogger(__name__)

_THREAD_POOLS = ("OMP", "MKL", "OPENBLAS", "NUMBA", "RAYON")


@contextmanager
def start_local_cluster(worker_count: int | None, device: str) -> Iterator[tuple[str, Any]]:
    """Start `worker_count` workers for `device`. Yield the scheduler's address, and the `Security` to connect with."""
    thread_limit = os.environ.get("OMP_NUM_THREADS", "")
    core_count = (thread_limit.isdecimal() and int(thread_limit)) or cpu_count(only_physical_cores=True)
    environments = build_worker_environments(worker_count, list_visible_gpus(device), core_count)
    # Workers use this process's import path. Thread pools read their size when their library loads.
    shared_environment = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))} | {
        f"{pool}_NUM_THREADS": str(max(core_count // len(environments), 1)) for pool in _THREAD_POOLS
    }
    logger.info("Starting %d Dask worker%s", len(environments), "s" * (len(environments) > 1))
    with (
        TemporaryDirectory(prefix="nodelore-dask-", ignore_cleanup_errors=True) as directory,
        start_child_process(
            "nodelore.flows.cluster_process", directory, json.dumps(environments), environment=shared_environment
        ) as read_ready_message,
    ):
        from distributed import Security  # while the cluster starts

        try:
            address, keys = json.loads(read_ready_message())
        except StartupError as error:
            raise ConfigError(f"The local Dask cluster did not start ({error}). Set `cluster: null`.") from None
        yield address, Security(require_encryption=True, **keys)


def build_worker_environments(worker_count: int | None, gpus: list[str], core_count: int) -> list[dict[str, str]]:
    """Return the environment variables that are specific to each worker.

    Args:
        worker_count: The requested number of workers, or None for one per GPU, or else one per core.
        gpus: The GPUs to assign, as values of CUDA_VISIBLE_DEVICES.
        core_count: The number of usable cores.
    """
    if gpus and worker_count and worker_count > len(gpus):
        raise ConfigError(
            f"`cluster` requests {worker_count} workers, each with a GPU, but the GPU count is {len(gpus)}. "
            "Set `cluster: local`, or `train.device: cpu`."
        )
    if gpus:
        return [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in gpus[:worker_count]]
    if worker_count and worker_count > (max_count := 4 * cpu_count()):
        raise ConfigError(f"`cluster` requests {worker_count:,} local workers. Set it to {max_count} or fewer.")
    return [{}] * (worker_count or core_count)


def list_visible_gpus(device: str) -> list[str]:
    """Return the GPUs that `device` selects, as values of CUDA_VISIBLE_DEVICES."""
    if resolve_device(device) != "cuda":
        return []
    import torch

    gpu_count, names = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return [name.strip() for name in names.split(",")][:gpu_count] if names else list(map(str, range(gpu_count)))
