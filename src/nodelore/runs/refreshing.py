"""The `refresh` job: new predictions for graphs whose files change, from the run in the config's `output`."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nodelore.featurizers.config import FeaturesConfig
from nodelore.featurizers.trust import Allowlist
from nodelore.pipeline.errors import ConfigError, NodeloreError
from nodelore.pipeline.execution import run_step
from nodelore.pipeline.graph_config import GraphConfig
from nodelore.pipeline.storage import remove_path
from nodelore.pipeline.writing import write_table
from nodelore.runs import jobs, steps
from nodelore.runs.cluster import use_cluster
from nodelore.runs.config import RunConfig
from nodelore.runs.run import Run
from nodelore.runs.store import open_store

logger = logging.getLogger(__name__)

LATEST_DIRECTORY = "latest"
DEFAULT_LINK_COUNT = 10
_SOURCE_KEYS = {"nodes", "edges", "path", "dataset", "graph_table"}
_PARSING_KEYS = {"encoding", "sheet", "unknown_nodes", "id", "source", "target"}
"""Settings that resolve errors in the current files, and affect nothing that the run has learned."""


@dataclass(frozen=True)
class RefreshResult:
    run: Run
    trained: bool
    """Whether `run` was trained and published by this refresh."""
    row_counts: dict[Path, int]
    """The row count of each graph's prediction file."""
    objections: list[str] = field(default_factory=list)
    """The reasons why a retrained model was not published."""


def refresh_predictions(config: RunConfig, retrain: bool = False, recommend: int = DEFAULT_LINK_COUNT) -> RefreshResult:
    """Predict for the current contents of the graphs' files. With the cache, only changed texts are encoded.

    Args:
        config: Locates the run and the files, and sets how those are parsed. Other settings apply at the next training.
        retrain: Train first, and publish the model unless it is worse. With no run yet, a refresh always trains.
        recommend: Number of new links that a link run lists for each node.
    """
    objections: list[str] = []
    if trained := not open_store(config.run_directory).has_model():
        run = jobs.train(config)
    elif retrain:
        run, objections = _retrain_model(config)
        trained = not objections
    else:
        run = run_step("load", load_output_run, config)
    row_counts: dict[Path, int] = {}
    if not steps.is_main_process():
        return RefreshResult(run, trained, row_counts)
    with use_cluster(config.cluster, config.train.device):
        for name, graph in config.graphs.items():
            if name not in run.config.graphs:  # Only the rejected model was trained on it.
                continue
            data = {} if trained else _select_read_settings(graph, run.config.graphs[name])
            if "predict" in run.config.task.spec.operations:
                table = run_step(f"predict {name}", run.predict, name=name, **data)
            else:
                table = run_step(f"recommend {name}", run.recommend, k=recommend, name=name, **data)
            path = config.run_directory / LATEST_DIRECTORY / f"{name}.parquet"
            run_step(f"save {name}", write_table, table, path)
            row_counts[path] = table.num_rows
    return RefreshResult(run, trained, row_counts, objections)


def _retrain_model(config: RunConfig) -> tuple[Run, list[str]]:
    """Return the run that is current after retraining, and the objections if that is still the earlier one."""
    from nodelore.runs.retraining import review_candidate  # It imports scipy.stats, which is slow.

    try:
        current = run_step("load", _load_run, config)
    except NodeloreError as error:
        error.args = (f"{error} To replace the current model without comparing it, use `nodelore train`.",)
        raise
    candidate = jobs.train_candidate(config)
    if not steps.is_main_process():
        return candidate, []
    review = run_step("review", review_candidate, candidate, current)
    if not review.objections:
        run_step("save", steps.save_run, review.candidate)
        return review.candidate, []
    remove_path(open_store(config.run_directory).checkpoint_directory)
    logger.warning(
        "Kept the current model. %s Check the data, or publish a new model anyway with `nodelore train`.",
        " ".join(review.objections),
    )
    return current, review.objections


def load_output_run(config: RunConfig) -> Run:
    """Load the run in the config's `output`, and check that it has the config's graphs and task."""
    directory, run = config.run_directory, _load_run(config)
    if new_names := config.graphs.keys() - run.config.graphs.keys():
        raise ConfigError(f'The run in {directory} was not trained on a graph "{min(new_names)}". Pass --retrain.')
    if config.task.type != run.config.task.type:
        raise ConfigError(f"The run in {directory} was trained on the {run.config.task.type} task. Pass --retrain.")
    return run


def _load_run(config: RunConfig) -> Run:
    allow = collect_allowed_names(config)
    run = Run.load(config.run_directory, device=config.train.device, cache=config.cache_directory, allow=allow)
    for part in FeaturesConfig.model_fields:  # Only the config, not a saved run, may set a plug-in's import directory.
        for featurizer in config.features.get_featurizers(part):
            if import_directory := getattr(getattr(featurizer, "embed_with", featurizer), "import_from", None):
                run.featurizers.config = run.featurizers.config.resolve_paths(import_directory)
    return run


def collect_allowed_names(config: RunConfig) -> set[str]:
    """Return the plug-ins, endpoints and databases that `config` uses or allows, for the run in its `output`."""
    config.features.apply_allowlist(recorder := _RecordingAllowlist(config.allow))
    return recorder.recorded_names | {url for graph in config.graphs.values() for url in graph.list_database_urls()}


class _RecordingAllowlist(Allowlist):
    """Allows and records every name that a featurizer requires."""

    def __init__(self, allow: tuple[str, ...]) -> None:
        super().__init__(allow)
        self.recorded_names = set(allow)

    def require_name(self, name: str, action: str) -> None:
        """Record `name`, for any `action`."""
        self.recorded_names.add(name)


def _select_read_settings(current: GraphConfig, trained: GraphConfig) -> dict[str, Any]:
    """Return the parsing settings of `current`, and its sources if they differ from those of `trained`."""
    sources, trained_sources = (
        graph.model_dump(include=_SOURCE_KEYS, exclude_none=True) for graph in (current, trained)
    )
    return ({} if sources == trained_sources else sources) | current.model_dump(
        include=_PARSING_KEYS, exclude_none=True
    )
