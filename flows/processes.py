"""Child processes that exit with their job: the embedded Prefect server, and a local Dask cluster."""

import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from tempfile import TemporaryFile

EXIT_TIMEOUT_SECONDS = 4.0
"""The time from Ctrl-C to a forced exit."""

TIMEOUT_SECONDS = 1.0
"""The limit on each blocking call during shutdown. Their sum must fit in `EXIT_TIMEOUT_SECONDS`."""


class StartupError(Exception):
    """A child process exited before it was ready. The message is the last error in its log."""


@contextmanager
def start_child_process(
    module_name: str, *arguments: str, environment: Mapping[str, str] = {}
) -> Iterator[Callable[[], str]]:
    """Run a module in a child process, and terminate its process group when the block exits.

    Args:
        module_name: A module that calls `attach_to_parent`.
        arguments: Its command-line arguments.
        environment: Variables to set in addition to those of this process.

    Yields:
        A function that blocks until the child is ready and returns its message, or raises `StartupError`.
    """
    with (
        TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(
            [sys.executable, "-P", "-m", module_name, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            env={**os.environ, **environment},
            start_new_session=True,  # It does not receive the terminal's Ctrl-C, so it can record the interruption.
        ) as process,
    ):

        def read_ready_message() -> str:
            if process.stdout and (line := process.stdout.readline().strip()):
                return line
            log.seek(0)
            raise StartupError((re.findall(r"[\w.]+(?:Error|Exception): .*", log.read()) or ["no error logged"])[-1])

        try:
            yield read_ready_message
        finally:
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGTERM)
                process.wait(TIMEOUT_SECONDS)
            process.kill()


def attach_to_parent() -> Callable[[object], None]:
    """Make this process group exit when the parent does. Return a function that sends the parent the ready message."""

    def exit_with_parent() -> None:
        os.read(0, 1)  # Standard input closes however the parent exits.
        os.killpg(0, signal.SIGTERM)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    parent_pipe = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Other output would fill the pipe.
    return lambda message: print(message, file=parent_pipe, flush=True)
