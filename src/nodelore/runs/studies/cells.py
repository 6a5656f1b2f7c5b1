"""Trains the configs (cells) of a study. Each result is saved under its content key, so a study can resume."""

import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from functools import partial, wraps
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from nodelore.pipeline import storage
from nodelore.pipeline.errors import ConfigError, NodeloreError
from nodelore.pipeline.execution import WorkItem, current_executor
from nodelore.pipeline.graph import SplitRole, TextGraph
from nodelore.runs import steps
from nodelore.runs.config import RunConfig
from nodelore.runs.config_file import write_config
from nodelore.runs.featurizing import count_texts
from nodelore.runs.store import open_store, write_json
from nodelore.runs.studies.held_out import compute_examples_key, compute_split_overlap
from nodelore.runs.studies.source import StudySource
from nodelore.runs.studies.training import CompletedTraining, StoppedTraining, select_eval_split, train_cell

TRIALS_DIRECTORY = "trials"
_RESULT_FILE, _SCORES_FILE = "result.json", "examples.safetensors"
_MAX_CRASHES = 2


@dataclass(frozen=True)
class CellResult:
    """The contents of result.json. The field names are its keys, so they cannot change."""

    metrics: dict[str, Any]
    losses: list[float]
    """The calibrated validation loss of each seed and split."""
    curve: list[float]
    """The validation score after each epoch, concatenated over seeds and splits."""
    chosen: dict[str, Any]
    """The resolved `model` and `train` settings, by dotted key."""
    examples: dict[str, int]
    """The number of validation and test examples in the first split."""
    seconds: float
    memory_mb: float
    featurize_seconds: float
    encoded: int


@dataclass(frozen=True)
class Cell:
    config: RunConfig
    """With its columns and featurizers resolved."""
    directory: Path
    result: CellResult
    examples_key: str
    split_overlap: float

    def load_example_scores(self) -> dict[str, np.ndarray]:
        """Return an array of shape [seeds, examples] for each "metric/split". A row's mean is that seed's score."""
        return safetensors.numpy.load(storage.read_bytes(self.directory / _SCORES_FILE))


type CellOutcome = Cell | StoppedTraining | Exception


@dataclass(frozen=True)
class TrainingRequest:
    name: str
    config: RunConfig
    outcome_callback: Callable[[CellOutcome], None]
    hide_test_data: bool = False
    epoch_callback: steps.EpochCallback | None = None


@dataclass(frozen=True)
class _PendingCell:
    request: TrainingRequest
    config: RunConfig
    directory: Path
    graphs: Mapping[str, TextGraph]
    featurize_usage: dict[str, Any]

    def save_result(self, training: CompletedTraining) -> CellResult:
        result = CellResult(**training.summary, **self.featurize_usage)
        storage.write_atomically(self.directory / _SCORES_FILE, safetensors.numpy.save(training.example_scores))
        write_json(asdict(result), self.directory / _RESULT_FILE)
        return result

    def finalize_cell(self, result: CellResult) -> Cell:
        write_config(self.config, self.directory / "config.yaml")
        task, role = self.config.task, SplitRole[select_eval_split(result.metrics).upper()]
        examples_key, overlap = compute_examples_key(self.graphs, task), compute_split_overlap(self.graphs, task, role)
        return Cell(self.config, self.directory, result, examples_key, overlap)


def run_cells(source: StudySource, requests: Iterable[TrainingRequest]) -> None:
    """Train each of `requests` that has no saved result for the data of `source`, and pass on its outcome.

    The next request is consumed when a worker is free. Reading, featurizing and saving happen in this process, so a
    text is encoded once and workers need none of the files.
    """
    work_items = filter(None, map(partial(_prepare_work_item, source), requests))
    with closing(current_executor.get().map_items(work_items)) as outcomes:
        for pending, outcome in outcomes:
            pending.request.outcome_callback(
                pending.finalize_cell(pending.save_result(outcome))
                if isinstance(outcome, CompletedTraining)
                else outcome
            )


def format_error(error: Exception) -> str:
    """Return the reason that a cell failed, on one line."""
    return " ".join((str(error) if isinstance(error, NodeloreError) else f"{type(error).__name__}: {error}").split())


def _prepare_work_item(
    source: StudySource, request: TrainingRequest
) -> WorkItem[_PendingCell, CompletedTraining | StoppedTraining] | None:
    """Return None if the request needs no training, because it failed or its result is saved."""
    try:
        start_run, start_time = source.load_start_run(request.config), perf_counter()
        features = source.compute_features(request.config, request.hide_test_data)
    except Exception as error:
        request.outcome_callback(error)
        return None
    usage = {"featurize_seconds": perf_counter() - start_time, "encoded": count_texts(features)["encoded"]}
    graphs = {name: graph_features.graph for name, graph_features in features.items()}
    config = request.config.model_copy(
        update={
            "graphs": {name: graph.config for name, graph in graphs.items()},
            "features": features[min(graphs)].featurizers.config,
        }
    )
    cells_directory = config.run_directory / (TRIALS_DIRECTORY if request.hide_test_data else "cells")
    if not storage.list_directory(cells_directory):
        with open_store(config.run_directory).stage_save():  # An empty save marks it as a run directory.
            pass
    pending = _PendingCell(request, config, cells_directory / source.compute_cell_key(config, features), graphs, usage)
    if result := _load_result(pending.directory):
        request.outcome_callback(pending.finalize_cell(result))
        return None
    train = train_cell if current_executor.get().is_remote else _add_crash_limit(pending.directory / ".attempts")
    function = partial(train, config, features, start_run, request.epoch_callback, not request.hide_test_data)
    return WorkItem(request.name, function, pending)


def _load_result(directory: Path) -> CellResult | None:
    """Return None if either of the cell's files is missing or damaged."""
    with suppress(FileNotFoundError, ValueError, TypeError, SafetensorError):
        safetensors.numpy.load(storage.read_bytes(directory / _SCORES_FILE))
        return CellResult(**json.loads(storage.read_bytes(directory / _RESULT_FILE)))
    return None


def _add_crash_limit(counter_path: Path) -> Callable[..., CompletedTraining | StoppedTraining]:
    """Wrap `train_cell` to count the attempts that never returned, as the size of the file at `counter_path`.

    A cell that gets this process killed raises nothing, and would otherwise end every attempt to resume.
    """

    @wraps(train_cell)
    def train_with_limit(*arguments: Any) -> CompletedTraining | StoppedTraining:
        try:
            if (crash_count := storage.list_directory(counter_path.parent).get(counter_path, 0)) >= _MAX_CRASHES:
                raise ConfigError(
                    "The process was killed twice while training this config, perhaps out of memory. "
                    "Reduce model.hidden, model.layers or train.batch_nodes."
                )
            storage.write_atomically(counter_path, bytes(crash_count + 1))
            return train_cell(*arguments)
        finally:
            storage.remove_path(counter_path)

    return train_with_limit
