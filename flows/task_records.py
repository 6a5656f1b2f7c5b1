"""Ensures that the server has the final state of every task.

Prefect streams task states as events, in the background. They can be lost when the server restarts, and a terminated
worker sends none.
"""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import batched
from typing import Any
from uuid import UUID

from prefect import Task
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import TaskRunFilter, TaskRunFilterId
from prefect.exceptions import PrefectHTTPStatusError
from prefect.states import Completed, Crashed, Failed, State

logger = logging.getLogger(__name__)

_BATCH_SIZE = 200
_POLL_SECONDS = 0.05


@dataclass
class TaskRecord:
    """The local record of one task run."""

    task: Task[..., Any]
    name: str
    state: State[Any] | None = None
    """None while the task runs, and if it was cancelled."""

    def set_final_state(self, error: BaseException | None) -> None:
        if error is None:
            self.state = Completed()
        else:
            self.state = (Failed if isinstance(error, Exception) else Crashed)(message=str(error) or repr(error))


@dataclass
class TaskRecorder:
    """Tracks a flow run's task runs until the server has their final states."""

    client: SyncPrefectClient
    flow_run_id: UUID
    unconfirmed: dict[UUID, TaskRecord] = field(default_factory=dict)

    def sync_states(self, task_run_ids: list[UUID], timeout: float) -> None:
        """Wait for the events of `task_run_ids` until none arrives for `timeout` seconds, then write missing states."""
        try:
            for batch in batched(self._select_unconfirmed(task_run_ids), _BATCH_SIZE, strict=False):
                self._sync_batch(list(batch), timeout)
        except Exception as error:  # The job's results are saved, or its error is already propagating.
            logger.warning("The Prefect server may lack some of this run's tasks (%s).", type(error).__name__)

    def _select_unconfirmed(self, run_ids: list[UUID]) -> list[UUID]:
        return [run_id for run_id in run_ids if run_id in self.unconfirmed]

    def _sync_batch(self, run_ids: list[UUID], timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while True:
            stored_runs = self.client.read_task_runs(task_run_filter=TaskRunFilter(id=TaskRunFilterId(any_=run_ids)))
            for run in stored_runs:
                if run.state and run.state.is_final():
                    del self.unconfirmed[run.id]
                    deadline = time.monotonic() + timeout
            run_ids = self._select_unconfirmed(run_ids)
            if not any(self.unconfirmed[run_id].state for run_id in run_ids) or time.monotonic() > deadline:
                break
            time.sleep(_POLL_SECONDS)
        for run_id in run_ids:
            record = self.unconfirmed.pop(run_id)
            if run_id not in {run.id for run in stored_runs}:
                with suppress(PrefectHTTPStatusError):  # The task's first event has just created it.
                    self.client.create_task_run(record.task, self.flow_run_id, str(run_id), id=run_id, name=record.name)
            self.client.set_task_run_state(run_id, record.state or Crashed(message="The job ended first."), force=True)
