"""Whether a command runs as a Prefect flow, and the server and signal handling that a flow needs."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Annotated

from cyclopts import Parameter

Prefect = Annotated[
    bool | None,
    Parameter(help="Run as a Prefect flow, on your server or an embedded one. Default: if PREFECT_API_URL is set."),
]


def uses_prefect(option: bool | None) -> bool:
    return bool(os.environ.get("PREFECT_API_URL")) if option is None else option


@contextmanager
def open_flow_module(module_name: str, validate_job: Callable[[], object] = lambda: None) -> Iterator[ModuleType]:
    """Yield `module_name` from `nodelore.flows`. `validate_job` runs while the server starts, and may raise."""
    # Prefect would repeat each message and error on the console. Its UI still has them all.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")

    from nodelore.flows.server import use_prefect_server

    with _limit_exit_time(), use_prefect_server(validate_job):
        yield import_module(f"nodelore.flows.{module_name}")


def exit_immediately() -> None:
    """Exit with the status of Ctrl-C, without running exit handlers."""
    os.write(2, b"Interrupted.\n")
    os._exit(130)  # Child processes exit when their parent does, and files are written atomically.


@contextmanager
def _limit_exit_time() -> Iterator[None]:
    """After Ctrl-C, Prefect would wait a minute to notify a server that is down."""
    from nodelore.flows.processes import EXIT_TIMEOUT_SECONDS

    def handle_interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, previous_handler)
        timer.start()
        raise KeyboardInterrupt

    timer = threading.Timer(EXIT_TIMEOUT_SECONDS, exit_immediately)
    previous_handler = signal.signal(signal.SIGINT, handle_interrupt)
    try:
        yield
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous_handler)
