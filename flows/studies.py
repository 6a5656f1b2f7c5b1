"""`compare` and `tune` as flows, with a task for each cell and each trial."""

from pathlib import Path
from typing import Any

from prefect import flow

from nodelore.flows.jobs import publish_scores
from nodelore.flows.parameters import format_run_name, resolve_study_source
from nodelore.flows.tasks import run_steps_as_tasks
from nodelore.runs.studies import api
from nodelore.runs.studies.comparison import CellsFailedError, Comparison
from nodelore.runs.studies.source import StudySource
from nodelore.runs.studies.tables import build_comparison_rows
from nodelore.runs.studies.tuning import Tuning


@flow(name="nodelore-compare", flow_run_name=format_run_name, persist_result=False)
def compare(
    config: Path | StudySource, grid: dict[str, Any] | None = None, overrides: list[str] | None = None
) -> Comparison:
    """Train every combination in a grid, and rank them beside a no-graph and a no-LLM baseline.

    Args:
        config: The absolute path of a config file.
        grid: For each key, the list of its values, such as {"model": ["gcn", "gcniii"]}.
        overrides: key=value changes to the file, such as cluster=4.
    """
    with run_steps_as_tasks() as artifacts:
        comparison = api.compare(resolve_study_source(config, overrides), grid)
        rows = [{"group": group["name"], **row} for group in comparison.groups for row in build_comparison_rows(group)]
        artifacts.set_table("comparison", rows, f"Ranked on validation. The report is {comparison.report_path}")
        if comparison.failed:
            raise CellsFailedError(comparison)
    return comparison


@flow(name="nodelore-tune", flow_run_name=format_run_name, persist_result=False)
def tune(
    config: Path | StudySource,
    space: dict[str, Any] | None = None,
    trials: int | None = None,
    timeout: float | str | None = None,
    only: bool = False,
    overrides: list[str] | None = None,
) -> Tuning:
    """Search for the best settings on validation, and train with them.

    Args:
        config: The absolute path of a config file.
        space: For each key, a list of values or a range such as "0.001..0.1", to search beside the default space.
        trials: The total number of trials, including earlier runs'. By default 30, or no limit with a timeout.
        timeout: The time budget: seconds, or a time such as 10m.
        only: Search only `space`, and not the model's default search space too.
        overrides: key=value changes to the file, such as cluster=4.
    """
    with run_steps_as_tasks() as artifacts:
        tuning = api.tune(resolve_study_source(config, overrides), space, trials=trials, timeout=timeout, only=only)
        artifacts.set_table("tuning", tuning.build_table_rows(), "The best trials, in rank order")
        publish_scores(artifacts, tuning.run)
    return tuning
