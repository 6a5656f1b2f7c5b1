"""Settings that libraries report as connection errors, although a retry would fail again."""

import socket

import pytest

from nodelore.featurizers.local.source import ModelSource
from nodelore.flows.cluster import DaskExecutor
from nodelore.flows.retries import is_retryable
from nodelore.pipeline.errors import ConfigError


def test_uncached_model_in_offline_mode_is_not_retried(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(ConfigError, match="HF_HUB_OFFLINE is set") as error:
        ModelSource.resolve_version("nodelore-tests/uncached", None)
    assert not is_retryable(error.value)


def test_tls_scheduler_without_keys_is_not_retried():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"tls://127.0.0.1:{listener.getsockname()[1]}"
        with DaskExecutor(address, "cpu") as executor, pytest.raises(ConfigError, match="requires TLS keys") as error:
            executor.count_workers()
    assert not is_retryable(error.value)
