"""The Prefect server for a command's flow: the configured server, or an embedded one that exits with the command."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from prefect import get_client
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from nodelore.flows.processes import TIMEOUT_SECONDS, StartupError, start_child_process
from nodelore.pipeline.errors import ConfigError

logger = logging.getLogger(__name__)


@contextmanager
def use_prefect_server(validate_job: Callable[[], object]) -> Iterator[None]:
    """Send the block's flows to the server in Prefect's settings, or else to an embedded one.

    The embedded server takes seconds to start. `validate_job` runs meanwhile, and may raise to reject the job.
    """
    if get_current_settings().api.url:
        check_server_reachable(" Or pass --no-prefect.")
        yield
        return
    with start_embedded_server(validate_job) as url, temporary_settings({PREFECT_API_URL: url}):
        try:
            yield
        finally:
            flush_records()


def flush_records() -> None:
    """Send queued logs and events now. Prefect would do so when Python exits, after an embedded server has stopped."""
    APILogWorker.drain_all(timeout=TIMEOUT_SECONDS)
    EventsWorker.drain_all(timeout=TIMEOUT_SECONDS)


@contextmanager
def start_embedded_server(during_startup: Callable[[], object] = lambda: None) -> Iterator[str]:
    """Run a server on loopback with the database in Prefect's settings, and yield the URL of its API."""
    no_analytics = {"DO_NOT_TRACK": "1", "PREFECT_SERVER_ANALYTICS_ENABLED": "false"}
    with start_child_process("nodelore.flows.server_process", environment=no_analytics) as read_port:
        during_startup()
        logger.info("Starting Prefect's embedded server")
        try:
            port = read_port()
        except StartupError as error:
            raise ConfigError(
                f"Prefect's embedded server did not start ({error}). "
                "Check Prefect's settings, set PREFECT_HOME to a new directory, or pass --no-prefect."
            ) from None
        yield f"http://127.0.0.1:{port}/api"


def check_server_reachable(hint: str = "") -> None:
    """Raise `ConfigError` unless the server in Prefect's settings responds. `hint` ends a failed request's message."""
    if not get_current_settings().api.url:
        raise ConfigError(
            "Deployments need a Prefect server. Run `prefect server start`, and in this shell "
            "`export PREFECT_API_URL=http://127.0.0.1:4200/api`."
        )
    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise ConfigError(
                f"The Prefect server at {client.api_url.copy_with(userinfo=b'')} does not respond "
                f"({type(error).__name__}). Start it, or correct PREFECT_API_URL.{hint}"
            )
