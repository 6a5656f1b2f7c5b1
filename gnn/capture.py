"""CUDA graphs: a step's kernels are captured once, then replayed with no Python between them.

State that a captured step keeps between calls must be device tensors that it updates in place, because Python values
are constants of the graph. Random draws are not constants: each replay advances torch's generator.
"""

import gc
import logging
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from nodelore.pipeline.errors import ConfigError

logger = logging.getLogger(__name__)

_WARM_UP_COUNT = 2
"""The first call compiles kernels and fills caches. The second detects whether the step still synchronises."""


class CaptureError(ConfigError):
    """A capture failed. The step may have stored tensors that were never computed, so its network is unusable."""


class CudaGraphs:
    """The captured steps of one network. Warm-ups are real steps and a capture executes nothing, so results match.

    Args:
        device: The GPU.
        log_level: The level of the message that a step cannot be captured because it synchronises.
    """

    def __init__(self, device: torch.device, log_level: int = logging.WARNING) -> None:
        self._device, self._stream, self._pool = device, torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        self._call_counts: Counter[Hashable] = Counter()
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, Any]] = {}
        self._disabled, self._log_level = False, log_level

    @property
    def graph_count(self) -> int:
        return len(self._graphs)

    def run_step[Result](self, method: Callable[..., Result], *arguments: Hashable) -> Result:
        """Call `method` with `arguments`, replaying one CUDA graph per method name and argument tuple.

        A step that synchronises with the host disables capture.

        Raises:
            CaptureError: If the capture fails.
        """
        # A bound method in the key would form a reference cycle with its owner, and keep the graphs' memory allocated.
        key, step = (method.__name__, *arguments), partial(method, *arguments)
        if self._disabled:
            return step()
        self._call_counts[key] += 1
        with torch.cuda.device(self._device):
            if self._call_counts[key] <= _WARM_UP_COUNT:
                return self._warm_up_step(step, is_last=self._call_counts[key] == _WARM_UP_COUNT)
            if key not in self._graphs:
                self._graphs[key] = self._capture_step(step)
            graph, result = self._graphs[key]
            graph.replay()
            # The graphs share a memory pool, so any later replay overwrites `result`.
            return tree_map_only(torch.Tensor, torch.Tensor.clone, result)

    def _warm_up_step[Result](self, step: Callable[[], Result], is_last: bool) -> Result:
        """Run `step` on the capture stream, which allocates that stream's cuBLAS workspace."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream), record_synchronisations() as locations:
            result = step()
        torch.cuda.current_stream().wait_stream(self._stream)
        if is_last and locations:
            message = "Training without CUDA graphs, since a step synchronises with the GPU at %s."
            logger.log(self._log_level, message, locations[0])
            self._disabled = True
        return result

    def _capture_step[Result](self, step: Callable[[], Result]) -> tuple[torch.cuda.CUDAGraph, Result]:
        graph, gc_was_enabled = torch.cuda.CUDAGraph(), gc.isenabled()
        gc.disable()  # Freeing an earlier network's graph would abort the capture.
        try:
            with self._open_capture(graph, self._pool):
                return graph, step()
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            # A failed capture leaves torch's generator in capture mode, and only a completed capture resets it.
            with suppress(RuntimeError), self._open_capture(torch.cuda.CUDAGraph(), None):
                torch.zeros(1, device=self._device)
            cause = str(error.__context__ or error).partition("\n")[0]
            raise CaptureError(f"A step cannot be captured: {cause}\nSet train.cuda_graphs to false.") from error
        finally:
            if gc_was_enabled:
                gc.enable()

    @contextmanager
    def _open_capture(self, graph: torch.cuda.CUDAGraph, pool: Any) -> Iterator[None]:
        """Capture the block into `graph` with the memory `pool`. The outer context restores the stream on failure."""
        with (
            torch.cuda.stream(torch.cuda.current_stream()),
            torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local"),
        ):
            yield


@contextmanager
def record_synchronisations() -> Iterator[list[str]]:
    """Yield a list that, on exit, holds the `file:line` of each synchronisation of the host with the GPU."""
    locations: list[str] = []
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as records:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield locations
        finally:
            torch.cuda.set_sync_debug_mode(previous_mode)
    locations += [
        f"{record.filename}:{record.lineno}" for record in records if "called a synchronizing" in str(record.message)
    ]
