"""A flow run's artifacts. A thread sends them, so that a slow or unreachable server never blocks or fails the job."""

import json
import re
import threading
from contextlib import suppress
from contextvars import copy_context
from typing import Any
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate

_UPDATE_INTERVAL_SECONDS = 2


class ArtifactPublisher:
    """Maintains one artifact per key, with the latest value set for that key."""

    def __init__(self, client: SyncPrefectClient, flow_run_id: UUID) -> None:
        self._client, self._flow_run_id = client, flow_run_id
        self._latest: dict[str, tuple[str, Any, str]] = {}
        self._published: dict[str, tuple[str, Any, str]] = {}
        self._artifact_ids: dict[str, UUID] = {}
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._publish_changes, daemon=True, context=copy_context())
        self._thread.start()

    def set_progress(self, key: str, percent: float, description: str) -> None:
        """Set the progress artifact `key` to `percent`, from 0 to 100, with a plain-text `description`."""
        self._latest[key] = "progress", percent, description

    def set_table(self, key: str, rows: list[dict[str, str]], description: str) -> None:
        """Set the table artifact `key` to `rows`, with a plain-text `description`."""
        self._latest[key] = "table", json.dumps(rows), description

    def close(self, timeout: float | None) -> None:
        """Publish the remaining changes, waiting at most `timeout` seconds, or without limit if it is None."""
        self._closing.set()
        self._thread.join(timeout)

    def _publish_changes(self) -> None:
        is_closing = False
        while not is_closing:
            is_closing = self._closing.wait(_UPDATE_INTERVAL_SECONDS)
            with suppress(Exception):  # The client has already retried. The next iteration sends what is left.
                for key, artifact in self._latest.copy().items():
                    if self._published.get(key) != artifact:
                        self._send_artifact(key, *artifact)
                        self._published[key] = artifact

    def _send_artifact(self, key: str, artifact_type: str, data: Any, description: str) -> None:
        # The UI renders the description as Markdown, and it may contain user-defined names.
        content = {"data": data, "description": re.sub(r"[\\`*_\[\]<>]", r"\\\g<0>", description)}
        if key in self._artifact_ids:
            self._client.update_artifact(self._artifact_ids[key], ArtifactUpdate(**content))
        else:
            request = ArtifactCreate(
                key=f"nodelore-{key}", type=artifact_type, flow_run_id=self._flow_run_id, **content
            )
            self._artifact_ids[key] = self._client.create_artifact(request).id
