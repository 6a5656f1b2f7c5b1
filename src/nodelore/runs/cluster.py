"""The `cluster` key: the workers that run a job's shards, cells and trials."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from pkgutil import resolve_name
from typing import Annotated, Any

from pydantic import BeforeValidator

from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.execution import Executor, current_executor, set_context

_CLUSTER_PATTERN = re.compile(r"local|(tcp|tls)://([\w.-]+|\[[\da-fA-F:]+\]):\d{1,5}")


def _validate_cluster(value: Any) -> Any:
    if isinstance(value, str) and value.isdecimal():
        value = int(value)
    if (type(value) is int and value > 0) or (isinstance(value, str) and _CLUSTER_PATTERN.fullmatch(value)):
        return value
    raise ValueError("give `local`, a number of local workers, or a Dask scheduler's address such as tcp://host:8786")


ClusterSetting = Annotated[int | str, BeforeValidator(_validate_cluster)]
ClusterConnector = Callable[[int | str, str], AbstractContextManager[Executor]]

cluster_connector: ContextVar[ClusterConnector | None] = ContextVar("cluster_connector", default=None)
"""Set by the flows, which run each work item as a Prefect task."""


@contextmanager
def use_cluster(cluster: int | str | None, device: str) -> Iterator[None]:
    """Run the block's work items on a cluster, unless one is already in use. It connects at the first work item.

    Args:
        cluster: `local`, a number of local workers, a scheduler's address, or None for this process.
        device: The device type of each worker.
    """
    if cluster is None or current_executor.get().is_remote:
        yield
        return
    if device.startswith("cuda:"):
        raise ConfigError(f"Each worker of a `cluster` has a GPU of its own, not {device}. Set the device to cuda.")
    # Resolved by name, like a plug-in: Dask belongs to the layer above, and takes a second to import.
    connect: ClusterConnector = cluster_connector.get() or resolve_name("nodelore.flows.cluster:DaskExecutor")
    with connect(cluster, device) as executor, set_context(current_executor, executor):
        yield
