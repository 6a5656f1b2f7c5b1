"""The `Executor` that runs work items on Dask workers. Outside a flow, neither they nor the job import Prefect."""

import logging
from collections.abc import Generator, Iterable
from contextlib import ExitStack, suppress
from functools import cached_property
from importlib.metadata import PackageNotFoundError, version
from pkgutil import resolve_name
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, Self

from nodelore.flows.local_cluster import start_local_cluster
from nodelore.flows.processes import TIMEOUT_SECONDS
from nodelore.flows.serialization import LogForwarder, SerializedCall
from nodelore.pipeline.certificates import find_certificate_error
from nodelore.pipeline.errors import ConfigError, NodeloreError, TransientError
from nodelore.pipeline.execution import Executor, WorkItem

if TYPE_CHECKING:
    from distributed import Client, Future

logger = logging.getLogger(__name__)

_CONNECT_TIMEOUT_SECONDS = 10
_WORKER_POLL_SECONDS = 2
_TLS_HINT = "Set `ca-file`, `client.cert` and `client.key` under `distributed.comm.tls` in Dask's configuration."
_DISCONNECTED_MESSAGE = "Lost the connection to the Dask scheduler. Completed work is saved: restart it, and rerun."


class DaskExecutor(Executor):
    """Starts or connects to the cluster on first use, so a job that is fully cached does neither.

    Args:
        cluster: `local`, a number of local workers, or a scheduler's address.
        device: The device type of local workers.
    """

    is_remote = True
    _client_class = "distributed:Client"

    def __init__(self, cluster: int | str, device: str) -> None:
        self._cluster, self._device = cluster, device
        self._exit_stack = ExitStack()
        self._had_no_workers = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def count_workers(self) -> int:
        client = self._client
        try:
            worker_count = len(client.nthreads())
        except OSError, RuntimeError:  # A client that has stopped reconnecting raises RuntimeError.
            raise NodeloreError(_DISCONNECTED_MESSAGE) from None
        if not worker_count and not self._had_no_workers:
            logger.warning("The Dask cluster has no workers. Waiting for one to connect.")
        self._had_no_workers = not worker_count
        return max(worker_count, 1)

    def map_items[Tag, Result](
        self, items: Iterable[WorkItem[Tag, Result]]
    ) -> Generator[tuple[Tag, Result | Exception]]:
        """Run `items` on the workers, including those that join later. Dask reschedules the item of one that dies."""
        pending, log_forwarder = iter(items), LogForwarder()
        running: dict[Future, tuple[str, Tag]] = {}
        finished: SimpleQueue[Future] = SimpleQueue()
        try:
            while True:
                while (not running or len(running) < self.count_workers()) and (item := next(pending, None)):
                    future = self._submit_item(item)
                    running[future] = item.name, item.tag
                    future.add_done_callback(finished.put)
                if not running:
                    return log_forwarder.log_suppressed_count()
                with suppress(Empty):
                    future = finished.get(timeout=_WORKER_POLL_SECONDS)
                    name, tag = running.pop(future)
                    yield tag, self._fetch_result(future, name, log_forwarder)
        finally:
            for future in running:
                future.release()

    @cached_property
    def _client(self) -> Client:
        address, security = self._cluster, None
        if isinstance(address, int) or address == "local":
            worker_count = address if isinstance(address, int) else None
            address, security = self._exit_stack.enter_context(start_local_cluster(worker_count, self._device))
        client_class: type[Client] = resolve_name(self._client_class)
        try:
            client = client_class(address, security=security, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except TypeError:  # Dask's error for a tls:// address without keys.
            raise ConfigError(f"The Dask scheduler at {address} requires TLS keys. {_TLS_HINT}") from None
        except OSError as error:
            if cause := find_certificate_error(error):
                raise ConfigError(
                    f"The Dask scheduler at {address} has a TLS certificate that is not trusted ({cause}). {_TLS_HINT}"
                ) from None
            raise TransientError(
                f"Cannot reach a Dask scheduler at {address} ({error}). Start it, or correct `cluster`."
            ) from None
        self._exit_stack.callback(_close_client, client)
        try:
            client.run_on_scheduler(version, "nodelore")
            client.run(version, "nodelore")
        except PackageNotFoundError:
            raise ConfigError(f"Install nodelore on the scheduler at {address}, and on each of its workers.") from None
        return client

    def _submit_item(self, item: WorkItem[Any, Any]) -> Future:
        call, _ = SerializedCall(item), self._client  # A local cluster starts while Dask is being imported.

        import dask

        # This warning recommends scattering, but scattered data is lost with the worker that holds it.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1PB"}):
            return self._submit_call(item, call)

    def _submit_call(self, item: WorkItem[Any, Any], call: SerializedCall) -> Future:
        return self._client.submit(SerializedCall.__call__, call, pure=False)

    def _fetch_result(self, future: Future, name: str, log_forwarder: LogForwarder) -> Any:
        """Return the result or the exception of the item `name`, and forward its log messages."""
        from distributed import KilledWorker

        if future.cancelled():
            raise NodeloreError(_DISCONNECTED_MESSAGE)
        try:
            result, messages = future.result()
        except KilledWorker:
            return NodeloreError(
                f"Each worker that ran {name} died, possibly out of memory. Use fewer or larger workers."
            )
        except Exception as error:
            return error
        log_forwarder.forward_messages(name, messages)
        return result


def _close_client(client: Client) -> None:
    from distributed.utils import silence_logging_cmgr

    # A client that is still reconnecting to its scheduler would log a traceback.
    with suppress(TimeoutError), silence_logging_cmgr(logging.CRITICAL):
        client.close(timeout=TIMEOUT_SECONDS)
