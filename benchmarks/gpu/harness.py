"""The context that every check and timing receives, and the worker process that runs them."""

import gc
import logging
import os
import signal
import traceback
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from logging.handlers import BufferingHandler
from multiprocessing import get_context
from time import monotonic
from typing import Any, NamedTuple

import torch

_CLEANUP_TIMEOUT_SECONDS = 20


class SkipJob(Exception):
    """Marks the current job as skipped."""


@dataclass(frozen=True)
class BenchmarkContext:
    """The device under test. With `toy`, jobs run at a minimal size."""

    device: str
    toy: bool

    @property
    def on_gpu(self) -> bool:
        return self.device != "cpu"

    def require_gpu(self) -> None:
        if not self.on_gpu:
            raise SkipJob("needs a GPU")

    def sync_device(self) -> None:
        if self.on_gpu:
            torch.cuda.synchronize(self.device)


@contextmanager
def restrict_gpu_memory(context: BenchmarkContext, extra_bytes: float) -> Iterator[None]:
    """Let this process reserve at most `extra_bytes` more on the device of `context`."""
    index = torch.device(context.device).index or 0
    gc.collect()
    torch.cuda.empty_cache()
    limit_bytes = torch.cuda.memory_reserved(index) + extra_bytes
    torch.cuda.set_per_process_memory_fraction(limit_bytes / torch.cuda.mem_get_info(index)[1], index)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, index)


@contextmanager
def capture_warnings() -> Iterator[list[str]]:
    """Yield a list that receives nodelore's logged warnings when the block exits."""
    handler, messages = BufferingHandler(10_000), []
    logging.getLogger("nodelore").addHandler(handler)
    try:
        yield messages
    finally:
        logging.getLogger("nodelore").removeHandler(handler)
        messages += [record.getMessage() for record in handler.buffer if record.levelno >= logging.WARNING]


class Job(NamedTuple):
    name: str
    function: str
    """`module.function` in this package. Only the worker imports it, so a failed import fails only its jobs."""
    arguments: tuple[Any, ...] = ()


class Outcome(NamedTuple):
    name: str
    status: str
    """ok, skipped or FAILED."""
    result: Any
    trace: str = ""


def _execute_job(context: BenchmarkContext, job: Job) -> Outcome:
    try:
        context.sync_device()  # This also initialises CUDA, which its memory counters need.
        module, function = job.function.split(".")
        result = getattr(import_module(f"{__package__}.{module}"), function)(context, *job.arguments)
        context.sync_device()
        return Outcome(job.name, "ok", result)
    except SkipJob as reason:
        return Outcome(job.name, "skipped", str(reason))
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".partition("\n")[0][:160]
        return Outcome(job.name, "FAILED", cause, traceback.format_exc())


def _release_memory(context: BenchmarkContext) -> None:
    """Empty the GPU's cache. Raises if the job left the CUDA context or generator unusable."""
    if context.on_gpu:
        gc.collect()
        torch.cuda.empty_cache()
        float(torch.rand((), device=context.device))


class Worker:
    """A process that is replaced when a job crashes, times out or corrupts its CUDA context."""

    def __init__(self, context: BenchmarkContext) -> None:
        self._context, self._pid = context, 0
        self._pool: ProcessPoolExecutor | None = None

    def run_job(self, job: Job, deadline: float) -> Outcome:
        """Run `job`, which fails if it has not finished by `deadline`, a `time.monotonic` value."""
        if monotonic() >= deadline:
            return Outcome(job.name, "FAILED", "not started before the deadline")
        if self._pool is None:
            self._pool = ProcessPoolExecutor(1, get_context("spawn"))
            self._pid = self._pool.submit(os.getpid).result()
        try:
            outcome = self._pool.submit(_execute_job, self._context, job).result(deadline - monotonic())
        except (TimeoutError, BrokenProcessPool) as error:
            self.stop_process(kill=True)
            return Outcome(job.name, "FAILED", "timed out" if isinstance(error, TimeoutError) else "worker crashed")
        try:
            self._pool.submit(_release_memory, self._context).result(_CLEANUP_TIMEOUT_SECONDS)
        except Exception:
            self.stop_process(kill=True)
        return outcome

    def stop_process(self, kill: bool = False) -> None:
        if self._pool:
            if kill:
                with suppress(ProcessLookupError):
                    os.kill(self._pid, signal.SIGKILL)
            self._pool.shutdown()
            self._pool = None
