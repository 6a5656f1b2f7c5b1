"""Data-parallel training under `torchrun`: each process takes a shard of the steps, and gradients are averaged."""

import atexit
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

import torch
from torch import Tensor, distributed

_COLLECTIVE_TIMEOUT = timedelta(days=7)
"""The other ranks wait while rank 0 featurizes. If a process dies, torchrun terminates them all."""


@dataclass(frozen=True)
class ProcessGroup:
    """This process's position among those that `torchrun` started. In a group of one, no method communicates."""

    rank: int = 0
    world_size: int = 1
    local_world_size: int = 1

    @classmethod
    def from_environment(cls) -> Self:
        """Join torchrun's group, initialising it on the first call. Without torchrun, return a group of one."""
        if "TORCHELASTIC_RUN_ID" not in os.environ:
            return cls()
        if not distributed.is_initialized():
            if gpu_count := torch.cuda.device_count():
                torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % gpu_count)
            distributed.init_process_group("cpu:gloo,cuda:nccl" if gpu_count else "gloo", timeout=_COLLECTIVE_TIMEOUT)
            atexit.register(lambda: distributed.destroy_process_group() if distributed.is_initialized() else None)
        return cls(distributed.get_rank(), distributed.get_world_size(), int(os.environ["LOCAL_WORLD_SIZE"]))

    def select_shard[T](self, steps: Sequence[T]) -> list[T]:
        """Return this rank's steps. Ranks synchronise at every step, so the first steps repeat to equalise shards."""
        return [steps[(start + self.rank) % len(steps)] for start in range(0, len(steps), self.world_size)]

    def reduce_sum(self, values: Tensor) -> Tensor:
        """Sum `values` over all ranks, in place."""
        if self.world_size > 1:
            distributed.all_reduce(values)
        return values

    def average_tensors(self, tensors: Iterable[Tensor]) -> None:
        """Average the floating-point `tensors` over all ranks, in place and in one message."""
        if self.world_size > 1 and (floats := [tensor for tensor in tensors if tensor.is_floating_point()]):
            means = self.reduce_sum(torch.cat([tensor.flatten() for tensor in floats])) / self.world_size
            for tensor, mean in zip(floats, means.split([tensor.numel() for tensor in floats]), strict=True):
                tensor.copy_(mean.view_as(tensor))

    def gather_integers(self, value: int) -> list[int]:
        """Return every rank's `value`, so that all ranks can make the same decision."""
        values = torch.zeros(self.world_size, dtype=torch.int64)
        values[self.rank] = value
        return self.reduce_sum(values).tolist()

    @contextmanager
    def run_main_process_first(self) -> Iterator[None]:
        """Let the other ranks enter the block only after rank 0 has left it, so that they hit its cache entries."""
        if self.rank:
            self.gather_integers(0)
        yield
        if not self.rank:
            self.gather_integers(0)
