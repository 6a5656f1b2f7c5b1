"""Progress reporting: a bar on standard error if that is a terminal, and otherwise periodic log lines."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from nodelore.pipeline.execution import current_observer

logger = logging.getLogger(__name__)

console = Console(stderr=True)

_LOG_INTERVAL_SECONDS = 20


@contextmanager
def track_progress(title: str, total: int, *, show_eta: bool = False) -> Iterator[Callable[..., None]]:
    """Report the progress of the enclosed block.

    Args:
        title: The label of the bar and of the log lines.
        total: The maximum number of steps.
        show_eta: Show the remaining time instead of the elapsed time. Set it only if all steps will run.

    Yields:
        A function `advance(steps=1, note="")`.
    """
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        *((TimeRemainingColumn(), "left") if show_eta else (TimeElapsedColumn(),)),
        TextColumn("{task.fields[note]}", markup=False),
    )
    is_interactive = console.is_terminal or console.is_jupyter
    last_log_time = monotonic()
    with Progress(*columns, console=console, transient=True, refresh_per_second=4, disable=not is_interactive) as bar:
        task_id = bar.add_task(title, total=total, note="")

        def advance_progress(steps: int = 1, note: str = "") -> None:
            nonlocal last_log_time
            bar.update(task_id, advance=steps, note=note)
            completed = int(bar.tasks[0].completed)
            current_observer.get().report_progress("step", title, completed, total)
            if not is_interactive and monotonic() - last_log_time >= _LOG_INTERVAL_SECONDS:
                logger.info("%s: %s of %s%s", title, f"{completed:,}", f"{total:,}", note and f", {note}")
                last_log_time = monotonic()

        yield advance_progress
