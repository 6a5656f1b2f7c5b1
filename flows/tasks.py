"""Runs a job's steps, and the work items that it sends to Dask workers, as tasks of the current flow run."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from inspect import getdoc
from typing import TYPE_CHECKING, Any
from uuid import UUID

from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext, TaskRunContext
from prefect.logging.handlers import APILogHandler

from nodelore.featurizers.remote.access import secret_reader
from nodelore.flows import retries
from nodelore.flows.artifacts import ArtifactPublisher
from nodelore.flows.cluster import DaskExecutor
from nodelore.flows.processes import TIMEOUT_SECONDS
from nodelore.flows.secrets import read_secret
from nodelore.flows.serialization import LogForwarder, SerializedCall
from nodelore.flows.server import flush_records
from nodelore.flows.task_records import TaskRecord, TaskRecorder
from nodelore.pipeline.errors import NodeloreError
from nodelore.pipeline.execution import Observer, WorkItem, current_observer, set_context
from nodelore.runs.cluster import ClusterConnector, cluster_connector

if TYPE_CHECKING:
    from distributed import Future

logger = logging.getLogger("nodelore")

_SYNC_TIMEOUT_SECONDS = 5


def _strip_traceback(record: logging.LogRecord) -> bool:
    """The message of a `NodeloreError` is sufficient. Prefect would log two tracebacks with it."""
    if record.exc_info and isinstance(record.exc_info[1], NodeloreError):
        record.exc_info = None
    return True


logging.getLogger("prefect.flow_runs").addFilter(_strip_traceback)


@contextmanager
def run_steps_as_tasks() -> Iterator[ArtifactPublisher]:
    """Run the block's steps as tasks, with nodelore's messages in their logs. Yield the run's artifact publisher."""
    context = FlowRunContext.get()
    assert context and context.flow_run
    client: Any = context.client  # This client has connected once, so it retries while the server restarts.
    recorder, artifacts = TaskRecorder(client, context.flow_run.id), ArtifactPublisher(client, context.flow_run.id)
    logger.setLevel(logger.level or logging.INFO)
    logger.addHandler(handler := APILogHandler())
    connector: ClusterConnector | None = partial(_TaskExecutor, recorder)
    error = None
    try:
        with (
            set_context(current_observer, _TaskObserver(recorder, artifacts)),
            set_context(cluster_connector, connector),
            set_context(secret_reader, read_secret),
        ):
            yield artifacts
        artifacts.set_progress("progress", 100, "Finished")
    except BaseException as raised:
        error = raised
        raise
    finally:
        logger.removeHandler(handler)
        artifacts.close(0 if _is_interrupt(error) else None)
        recorder.sync_states(list(recorder.unconfirmed), _get_sync_timeout(error))


class _TaskObserver(Observer):
    """Runs each step as a task, and publishes progress and tables as artifacts."""

    def __init__(self, recorder: TaskRecorder, artifacts: ArtifactPublisher) -> None:
        self._recorder, self._artifacts = recorder, artifacts
        self._tables: dict[str, list[dict[str, str]]] = defaultdict(list)

    def run_step[Result](self, name: str, function: partial[Result]) -> Result:
        """Call `function` as the task `name`. Unlike a submitted task, it runs on the main thread and gets Ctrl-C."""
        record = TaskRecord(_build_task(name, function.func), name)

        def record_and_call() -> Result:
            self._recorder.unconfirmed[_get_task_run_id()] = record
            return function()

        try:
            result = record.task(record_and_call)
        except BaseException as error:
            record.set_final_state(error)
            raise
        record.set_final_state(None)
        return result

    def report_progress(self, scope: str, title: str, completed: int, total: int) -> None:
        """Show `title` and `completed` of `total` in the progress artifact of `scope`."""
        key = "progress" if scope == "step" else f"{scope}-progress"
        percent = min(100 * completed / max(total, 1), 100)
        self._artifacts.set_progress(key, percent, f"{title}: {completed:,} of {total:,}")

    def add_table_rows(self, table_key: str, title: str, rows: list[dict[str, str]]) -> None:
        """Append `rows` to the table artifact `table_key`, whose description is `title`."""
        self._tables[table_key] += rows
        self._artifacts.set_table(table_key, self._tables[table_key], title)


class _TaskExecutor(DaskExecutor):
    """Runs each work item as a task on its worker, through prefect-dask."""

    _client_class = "prefect_dask:PrefectDaskClient"

    def __init__(self, recorder: TaskRecorder, cluster: int | str, device: str) -> None:
        super().__init__(cluster, device)
        self._recorder = recorder
        self._task_run_ids: list[UUID] = []

    def __exit__(self, *exc_info: Any) -> None:
        try:
            if self._task_run_ids and not _is_interrupt(exc_info[1]):
                with suppress(Exception):  # A worker that has exited has nothing to send.
                    self._client.run(_flush_worker_records)
            # Before the workers stop, so that they can still send their events.
            self._recorder.sync_states(self._task_run_ids, _get_sync_timeout(exc_info[1]))
        finally:
            super().__exit__()

    def _submit_call(self, item: WorkItem[Any, Any], call: SerializedCall) -> Future:
        task = _build_task(item.name, item.function.func)
        # prefect-dask serializes the parent task's context, whose parameter holds the whole graph.
        parent_context = TaskRunContext.get()
        with parent_context.model_copy(update={"parameters": {}}) if parent_context else nullcontext():
            future: Any = self._client.submit(task, parameters={"function": call}, pure=False)
        self._recorder.unconfirmed[future.task_run_id] = TaskRecord(task, item.name)
        self._task_run_ids.append(future.task_run_id)
        return future

    def _fetch_result(self, future: Any, name: str, log_forwarder: LogForwarder) -> Any:
        result = super()._fetch_result(future, name, log_forwarder)
        self._recorder.unconfirmed[future.task_run_id].set_final_state(
            result if isinstance(result, Exception) else None
        )
        return result


async def _flush_worker_records() -> None:
    """Flushing also disconnects. Prefect would otherwise keep sending a worker's events to its first job's server."""
    await asyncio.to_thread(flush_records)


def _build_task(name: str, function: Callable[..., Any]) -> Task[..., Any]:
    """The task's one argument is a callable, so Prefect neither searches, hashes nor stores the data bound to it."""
    return Task(
        _call_function,
        name=getattr(function, "__name__", name),
        task_run_name=lambda: name,  # A string would be treated as a template, and a cell's name may contain braces.
        description=(getdoc(function) or "").partition("\n")[0],
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(retries.RETRY_DELAYS_SECONDS),
        retry_delay_seconds=list(retries.RETRY_DELAYS_SECONDS),
        retry_condition_fn=_should_retry,
    )


def _call_function[Result](function: Callable[[], Result]) -> Result:
    try:
        return function()
    except Exception as error:
        vars(error).setdefault("innermost_task_run_id", _get_task_run_id())
        raise


def _should_retry(task: Any, task_run: Any, state: Any) -> bool:
    """Only the innermost task retries, since nested retries would multiply the attempts."""
    return vars(state.data).get("innermost_task_run_id") == task_run.id and retries.is_retryable(state.data)


def _get_task_run_id() -> UUID:
    context = TaskRunContext.get()
    assert context
    return context.task_run.id


def _is_interrupt(error: BaseException | None) -> bool:
    return error is not None and not isinstance(error, Exception)


def _get_sync_timeout(error: BaseException | None) -> float:
    return TIMEOUT_SECONDS / 2 if _is_interrupt(error) else _SYNC_TIMEOUT_SECONDS
