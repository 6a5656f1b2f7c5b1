"""Hooks through which the layers below `flows` run steps and distribute work without importing Prefect or Dask.

By default steps and work items are plain calls. A flow sets `current_observer`, and a cluster `current_executor`.
"""

import traceback
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any


@dataclass(frozen=True)
class WorkItem[Tag, Result]:
    """One call for an `Executor` to run."""

    name: str
    function: partial[Result]
    """It may be pickled and run on another machine, so it holds its data and opens none of the job's files."""
    tag: Tag
    """Identifies the result. It is not sent to the worker."""


class Observer:
    """Runs the steps of a job and receives its progress events."""

    def run_step[Result](self, name: str, function: partial[Result]) -> Result:
        """Call `function` as the step `name`."""
        return function()

    def report_progress(self, scope: str, title: str, completed: int, total: int) -> None:
        """Record that `title` has done `completed` of `total` units. One "step" and one "study" `scope` may overlap."""

    def add_table_rows(self, table_key: str, title: str, rows: list[dict[str, str]]) -> None:
        """Append `rows` to the job's summary table `table_key`, whose heading is `title`."""


class Executor:
    """Runs work items. This base class runs them sequentially in the job's process."""

    is_remote = False

    def count_workers(self) -> int:
        """Return the number of items that can run concurrently."""
        return 1

    def map_items[Tag, Result](
        self, items: Iterable[WorkItem[Tag, Result]]
    ) -> Generator[tuple[Tag, Result | Exception]]:
        """Yield each item's tag with its result or exception, in order of completion.

        An item is consumed only when a worker is idle, so it may depend on every result yielded before.
        """
        yield from map(_run_item, items)


current_observer = ContextVar("observer", default=Observer())  # noqa: B039 (both defaults are stateless)
current_executor = ContextVar("executor", default=Executor())  # noqa: B039


def run_step[Result](name: str, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
    """Call `function` with `args` and `kwargs` in this process. In a flow it runs as the task `name`."""
    return current_observer.get().run_step(name, partial(function, *args, **kwargs))


@contextmanager
def set_context[T](variable: ContextVar[T], value: T) -> Iterator[None]:
    """Set `variable` to `value` within the block."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def iter_causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield `error` and its chained exceptions."""
    seen_ids = set()
    while error is not None and id(error) not in seen_ids:
        seen_ids.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _run_item[Tag, Result](item: WorkItem[Tag, Result]) -> tuple[Tag, Result | Exception]:
    try:
        return item.tag, current_observer.get().run_step(item.name, item.function)
    except Exception as error:
        for cause in iter_causes(error):  # The frames would keep a failed item's tensors alive during the next item.
            traceback.clear_frames(cause.__traceback__)
        return item.tag, error
