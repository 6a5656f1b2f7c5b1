"""One real Prefect server, on loopback, for the tests that call flows in this process."""

import signal

import pytest
from prefect import get_client
from prefect.settings import PREFECT_API_URL, temporary_settings

from nodelore.flows.server import flush_records, start_embedded_server


@pytest.fixture(scope="module", autouse=True)
def default_sigint_handler():
    """A shell's background jobs ignore SIGINT. Child processes inherit an ignored signal, but reset a handled one."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


@pytest.fixture(scope="session")
def server_url():
    with start_embedded_server() as url:
        yield url
        flush_records()


@pytest.fixture
def client(server_url, monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", server_url)
    with temporary_settings({PREFECT_API_URL: server_url}), get_client(sync_client=True) as client:
        yield client
