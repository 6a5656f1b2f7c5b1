"""`nodelore.compare` and `nodelore.tune`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.graph import TextGraph
from nodelore.pipeline.paths import to_absolute_location
from nodelore.runs.config_file import DEFAULT_GRAPH_NAME
from nodelore.runs.short_keys import expand_key
from nodelore.runs.studies.comparison import Comparison, run_comparison
from nodelore.runs.studies.grid import Grid, split_fixed_and_varied
from nodelore.runs.studies.limits import TuningLimits
from nodelore.runs.studies.source import InMemoryStudySource, StudySource
from nodelore.runs.studies.tuning import Tuning, run_tuning

type StudyInput = Path | str | TextGraph | Mapping[str, TextGraph] | StudySource


def compare(config: StudyInput, grid: Mapping[str, Any] | None = None, **settings: Any) -> Comparison:
    """Train every combination in a grid, rank them on validation, and write the comparison into `output`.

    Args:
        config: A config file, a graph from `nodelore.read`, or a mapping of names to such graphs.
        grid: The list of values for each key, such as `{"model": ["gcn", "gcniii"], "deep": ["tfidf", "auto"]}`.
        settings: Keys with one value, as `nodelore.train` takes them, and `output`.
    """
    return run_comparison(*resolve_study_inputs(config, grid, settings))


def tune(
    config: StudyInput,
    space: Mapping[str, Any] | None = None,
    *,
    trials: int | None = None,
    timeout: float | str | None = None,
    only: bool = False,
    **settings: Any,
) -> Tuning:
    """Search for the best settings on validation, and write them and their run into `output`.

    Args:
        config: A config file, a graph from `nodelore.read`, or a mapping of names to such graphs.
        space: A list of values or a range such as "0.001..0.1" for each key, added to the model's default space.
        trials: The total number of trials, including those of earlier calls. By default 30, or no limit with `timeout`.
        timeout: The time budget, in seconds or as a duration such as "10m".
        only: Search only the keys in `space`.
        settings: Keys to keep fixed, as `nodelore.train` takes them, and `output`.
    """
    return run_tuning(
        *resolve_study_inputs(config, space, settings), TuningLimits.from_arguments(trials, timeout), only
    )


def resolve_study_inputs(
    config: StudyInput, grid: Mapping[str, Any] | None, settings: Mapping[str, Any]
) -> tuple[StudySource, Grid]:
    """Return the source for `config`, with `settings` and the single-valued keys of `grid` fixed, and the rest."""
    fixed, varied = split_fixed_and_varied(grid or {})
    fixed |= {expand_key(key): value for key, value in settings.items()}
    for key in settings.keys() & {"output", "cache", "start_from"}:
        fixed[key] = settings[key] and to_absolute_location(settings[key], Path.cwd())
    return _to_study_source(config).fix_settings(fixed), varied


def _to_study_source(config: StudyInput) -> StudySource:
    if isinstance(config, StudySource):
        return config
    if isinstance(config, Path | str):
        return StudySource.from_file(config)
    graphs = config if isinstance(config, Mapping) else {DEFAULT_GRAPH_NAME: config}
    if not all(isinstance(graph, TextGraph) for graph in graphs.values()):
        raise ConfigError(
            f"config must be the path of a config file or graphs from nodelore.read, got {type(config).__name__}."
        )
    return InMemoryStudySource.from_graphs(graphs)
