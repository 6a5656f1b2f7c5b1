"""`compare`: train each cell of a grid and the baselines of the best, and rank them."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from nodelore.pipeline.errors import ConfigError, NodeloreError
from nodelore.pipeline.execution import current_observer, run_step
from nodelore.runs.cluster import use_cluster
from nodelore.runs.config import RunConfig
from nodelore.runs.report.rendering import REPORT_PAGE, write_comparison_report
from nodelore.runs.store import open_store, write_json
from nodelore.runs.studies.ablations import ABLATIONS, Ablation
from nodelore.runs.studies.cells import Cell, CellOutcome, TrainingRequest, format_error, run_cells
from nodelore.runs.studies.grid import Changes, Grid, format_changes, format_value
from nodelore.runs.studies.ranking import NamedCell, find_best_with_component, summarize_group
from nodelore.runs.studies.source import StudySource
from nodelore.runs.studies.statistics import CONFIDENCE_LEVEL
from nodelore.runs.studies.tables import format_comparison

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_MAX_CELLS = 1000

type PlannedCell = tuple[str, Changes, RunConfig | ConfigError]
"""A cell's name, its changes, and its config or the error that building it raised."""


@dataclass(frozen=True, repr=False)
class Comparison:
    """The result of `compare`. `groups` and `failed` are as in comparison.json."""

    groups: list[dict[str, Any]]
    """The ranked `cells` and the `findings` of each set of cells that were scored on the same examples."""
    failed: list[dict[str, Any]]
    output_directory: Path
    report_path: Path

    def __repr__(self) -> str:
        return format_comparison(self.groups, self.failed)


class CellsFailedError(NodeloreError):
    """Ends a command or a flow whose comparison is saved, but lacks some cells."""

    def __init__(self, comparison: Comparison) -> None:
        super().__init__(comparison)
        self.comparison = comparison

    def __str__(self) -> str:
        names = "; ".join(cell["name"] for cell in self.comparison.failed)
        return f"Some cells failed ({names}). The others are saved, so a rerun trains only these."


@dataclass
class _CellRunner:
    """Trains cells, and records a failure instead of raising it."""

    source: StudySource
    failed: list[dict[str, Any]] = field(default_factory=list)
    errors: list[Exception] = field(default_factory=list)

    def train_cells(self, kind: str, plan: list[PlannedCell]) -> list[NamedCell | None]:
        """Return the cells in the order of `plan`, with None for a failed one. `kind` names them in the log."""
        outcomes: dict[int, CellOutcome] = {}

        def record_outcome(index: int, outcome: CellOutcome) -> None:
            outcomes[index] = outcome
            current_observer.get().report_progress("study", f"{kind}s", len(outcomes), len(plan))
            if isinstance(outcome, Exception):
                logger.warning("%s failed: %s", plan[index][0], format_error(outcome))

        def iter_requests() -> Iterator[TrainingRequest]:
            for index, (name, _, config) in enumerate(plan):
                logger.info("%s %d of %d: %s", kind, index + 1, len(plan), name)
                if isinstance(config, ConfigError):
                    record_outcome(index, config)
                else:
                    yield TrainingRequest(name, config, partial(record_outcome, index))

        run_cells(self.source, iter_requests())
        return [self._collect_outcome(name, changes, outcomes[index]) for index, (name, changes, _) in enumerate(plan)]

    def add_baselines(self, groups: list[list[NamedCell]]) -> None:
        """For each of `groups` and each ablation, retrain the best cell that has the component without it."""
        baselines = [
            (group, ablation, best)
            for group, ablation in product(groups, ABLATIONS)
            if (best := find_best_with_component(group, ablation))
        ]
        entries = self.train_cells("Baseline", [_plan_baseline(ablation, best) for _, ablation, best in baselines])
        for (group, ablation, _), entry in zip(baselines, entries, strict=True):
            if entry and entry.cell.directory not in {other.cell.directory for other in group}:
                group.append(replace(entry, baseline_name=ablation.baseline_name))

    def _collect_outcome(self, name: str, changes: Changes, outcome: CellOutcome) -> NamedCell | None:
        if isinstance(outcome, Cell):
            return NamedCell(name, changes, outcome)
        assert isinstance(outcome, Exception)  # Only an epoch callback stops a training.
        settings = {key: format_value(value) for key, value in changes.items()}
        self.failed.append({"name": name, "settings": settings, "error": format_error(outcome)})
        self.errors.append(outcome)
        return None


def _plan_baseline(ablation: Ablation, best: NamedCell) -> PlannedCell:
    changes = {ablation.section: ablation.replacement_name} | {
        key: value for key, value in best.changes.items() if key.split(".")[0] != ablation.section
    }
    return f"{ablation.baseline_name}: {format_changes(changes)}", changes, ablation.remove_component(best.cell.config)


def plan_cells(source: StudySource, grid: Grid) -> list[PlannedCell]:
    """Build the config of each cell of `grid` from `source`. Raise `ConfigError` for a value that is valid in none."""
    if (cell_count := math.prod(map(len, grid.values()))) > _MAX_CELLS:
        raise ConfigError(f"The grid has {cell_count:,} cells, and the limit is {_MAX_CELLS:,}. Search it with `tune`.")
    cells: dict[str, tuple[Changes, RunConfig | ConfigError]] = {}
    # The model's keys vary fastest, so that consecutive cells share their graphs and features.
    keys = sorted(grid, key=lambda key: key.startswith(("model", "train")))
    for values in product(*(grid[key] for key in keys)):
        changes = {key: values[keys.index(key)] for key in grid}
        try:
            changes = source.select_applicable_changes(changes)
            cells[repr(changes)] = changes, source.build_config(changes)
        except ConfigError as error:
            cells[repr(changes)] = changes, error
    for key, value in [(None, None), *((key, value) for key, values in grid.items() for value in values)]:
        configs = [config for changes, config in cells.values() if key is None or (key, value) in changes.items()]
        if not configs:
            raise ConfigError(f"None of the models in the grid has the setting {key}. Remove it.")
        if all(isinstance(config, ConfigError) for config in configs):
            raise ConfigError(str(configs[0]))
    return [(format_changes(changes), changes, config) for changes, config in cells.values()]


def run_comparison(source: StudySource, grid: Grid) -> Comparison:
    """Train and rank the cells of `grid` on `source`. Raise the first cell's error if all of them fail."""
    plan, runner = plan_cells(source, grid), _CellRunner(source)
    configs = [config for *_, config in plan if isinstance(config, RunConfig)]
    source.preload_start_runs(configs)
    groups: dict[str, list[NamedCell]] = {}
    with use_cluster(configs[0].cluster, configs[0].train.device):
        for entry in filter(None, runner.train_cells("Cell", plan)):
            groups.setdefault(entry.cell.examples_key, []).append(entry)
        if not groups:
            raise runner.errors[0]
        runner.add_baselines(list(groups.values()))
    return run_step("report", save_comparison, grid, list(groups.values()), runner.failed)


def save_comparison(grid: Grid, groups: list[list[NamedCell]], failed: list[dict[str, Any]]) -> Comparison:
    """Rank the `groups` of `grid`, and write them and the `failed` cells to comparison.json and its report."""
    directory = groups[0][0].cell.config.run_directory
    summaries = [summarize_group(group, has_other_groups=len(groups) > 1) for group in groups]
    data = {
        "format": FORMAT_VERSION,
        "grid": {key: list(map(format_value, values)) for key, values in grid.items()},
        "level": CONFIDENCE_LEVEL,
        "groups": summaries,
        "failed": failed,
    }
    write_json(data, directory / "comparison.json")
    # A run in the same directory keeps its report.html.
    report_path = directory / ("comparison.html" if open_store(directory).has_model() else REPORT_PAGE)
    return Comparison(summaries, failed, directory, write_comparison_report(data, report_path))
