"""Saves the full training state every few seconds, so that a killed job resumes to the same result."""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from time import monotonic
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from nodelore.gnn.scale.distributed import ProcessGroup
from nodelore.pipeline.storage import list_directory, read_bytes, write_atomically

logger = logging.getLogger(__name__)

type TrainingState = dict[str, dict[str, Tensor]]
"""Tensors by group and name."""
type History = list[dict[str, Any]]

INTERVAL_SECONDS = 10.0
_MIN_INTERVAL_TO_WRITE_RATIO = 30
"""The interval is at least this many times as long as the last checkpoint took to write."""


class CheckpointStore:
    """The checkpoints of one job: a file per network, training phase and rank."""

    def __init__(self, directory: Path, compute_key: Callable[[], str], process_group: ProcessGroup) -> None:
        """List the existing checkpoints.

        Args:
            directory: A local directory or a URL.
            compute_key: Returns the digest that prefixes every file name, so that a job with other settings or data
                never resumes from them. It hashes the data, so it is called only when a file is read or written.
            process_group: All ranks save and resume together.
        """
        self._directory, self._process_group, self._has_warned = directory, process_group, False
        self._existing_paths: dict[Path, int] = {}
        with self._suppress_storage_errors():
            self._existing_paths = list_directory(directory)
        self._compute_key = cache(compute_key)
        self._first_save_time = self._next_save_time = monotonic() + INTERVAL_SECONDS

    def load_checkpoint(self, name: str) -> tuple[TrainingState, History] | None:
        """Return the state and history saved under `name`, or None if they are missing or corrupt on any rank."""
        state: TrainingState = {}
        history: History = []
        if self._existing_paths and (path := self._get_path(name)) in self._existing_paths:
            with suppress(FileNotFoundError, SafetensorError):
                tensors = load(read_bytes(path))
                history = json.loads(tensors.pop("history").numpy().tobytes())
                for tensor_name, tensor in tensors.items():
                    group, key = tensor_name.split("/", 1)
                    state.setdefault(group, {})[key] = tensor
        # Ranks that were killed between their writes have different epoch counts, and must all restart.
        if len(set(self._process_group.gather_integers(len(history)))) > 1 or not history:
            return None
        logger.info("Resuming after epoch %d, from %s", len(history), self._directory)
        return state, history

    def save_if_due(self, name: str, get_state: Callable[[], TrainingState], history: History, finished: bool) -> None:
        """Write a checkpoint if the interval has elapsed on rank 0.

        Args:
            name: Identifies the network and its training phase.
            get_state: Returns the state to save.
            history: One record per completed epoch.
            finished: Whether the phase has ended. It is then saved at once, unless the job is in its first interval.
        """
        start_time = monotonic()
        is_due = start_time >= (self._first_save_time if finished else self._next_save_time)
        if self._process_group.gather_integers(is_due)[0]:
            tensors = {
                f"{group}/{key}": tensor.cpu().contiguous()
                for group, group_tensors in get_state().items()
                for key, tensor in group_tensors.items()
            }
            tensors["history"] = torch.frombuffer(bytearray(json.dumps(history), "ascii"), dtype=torch.uint8)
            with self._suppress_storage_errors():
                write_atomically(self._get_path(name), save(tensors))
            min_interval = _MIN_INTERVAL_TO_WRITE_RATIO * (monotonic() - start_time)
            self._next_save_time = monotonic() + max(INTERVAL_SECONDS, min_interval)

    def _get_path(self, name: str) -> Path:
        group = self._process_group
        return self._directory / f"{self._compute_key()}-{name}-{group.rank}of{group.world_size}.safetensors"

    @contextmanager
    def _suppress_storage_errors(self) -> Iterator[None]:
        """Warn once and continue: a full disk or a storage outage must not abort the job that checkpoints protect."""
        try:
            yield
        except OSError as error:
            if not self._has_warned:
                logger.warning("Checkpoints in %s fail, so a killed run may not resume: %s", self._directory, error)
            self._has_warned = True
