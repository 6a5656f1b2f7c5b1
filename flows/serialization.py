"""Serializes a work item for a Dask worker, and forwards the worker's log messages to the job."""

import logging
import re
import threading
from collections import Counter
from importlib.metadata import version
from logging.handlers import BufferingHandler
from typing import Any

import cloudpickle

from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.execution import WorkItem

logger = logging.getLogger("nodelore")

_VERSION = version("nodelore")
_call_lock = threading.Lock()
"""Concurrent calls in one process would share torch's random number generator, and the GPU."""

type LogMessage = tuple[int, str]
"""The level and the text."""


class SerializedCall:
    """A work item's function, pickled so that neither Prefect nor Dask hashes its data or searches it for futures."""

    def __init__(self, item: WorkItem[Any, Any]) -> None:
        self._version = _VERSION
        try:
            self._payload = cloudpickle.dumps(item.function)
        except Exception as error:
            raise ConfigError(
                f"A plug-in cannot be sent to Dask workers ({error}). "
                "Define it in a module and specify it as module:name, or omit `cluster`."
            ) from None

    def __call__(self) -> tuple[Any, list[LogMessage]]:
        if self._version != _VERSION:
            raise ConfigError(f"A Dask worker has nodelore {_VERSION}. Install {self._version} there, and restart it.")
        with _call_lock:
            handler = BufferingHandler(capacity=2**31)
            logger.setLevel(logging.INFO)
            logger.addHandler(handler)
            try:
                return self._load_function()(), [(record.levelno, record.getMessage()) for record in handler.buffer]
            finally:
                logger.removeHandler(handler)

    def _load_function(self) -> Any:
        try:
            return cloudpickle.loads(self._payload)
        except ImportError as error:
            raise ConfigError(f"A Dask worker cannot import a module ({error}). Install it there.") from None


class LogForwarder:
    """Logs the workers' messages in this process, except repeats that differ only in their numbers."""

    def __init__(self) -> None:
        self._counts: Counter[LogMessage] = Counter()

    def forward_messages(self, item_name: str, messages: list[LogMessage]) -> None:
        """Log the new `messages`, prefixed with `item_name`."""
        for level, text in messages:
            self._counts[template := (level, re.sub(r"[\d,.]+", "", text))] += 1
            if self._counts[template] == 1:
                logger.log(level, "%s: %s", item_name, text)

    def log_suppressed_count(self) -> None:
        if repeat_count := sum(count - 1 for (level, _), count in self._counts.items() if level >= logging.WARNING):
            logger.warning("The workers logged %d more such warnings, with other numbers.", repeat_count)
