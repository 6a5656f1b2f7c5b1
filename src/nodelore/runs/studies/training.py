"""Trains and measures one cell from its features, in this process or on a worker."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np

from nodelore.featurizers.shards import unload_models
from nodelore.pipeline.execution import set_context
from nodelore.pipeline.graph import SplitRole
from nodelore.pipeline.settings import Settings
from nodelore.runs import steps
from nodelore.runs.config import RunConfig
from nodelore.runs.featurizing import Features
from nodelore.runs.run import Run
from nodelore.runs.studies.usage import measure_usage

if TYPE_CHECKING:
    from nodelore.gnn.training.job import TrainingResult

_warm_up_keys: set[tuple[object, ...]] = set()


class StopTraining(Exception):
    """Raised by an epoch callback. Its arguments are the validation scores so far."""


@dataclass(frozen=True)
class StoppedTraining:
    val_scores: list[float]
    seconds: float


@dataclass(frozen=True)
class CompletedTraining:
    summary: dict[str, Any]
    """The fields of `CellResult` that training determines."""
    example_scores: dict[str, np.ndarray]


def train_cell(
    config: RunConfig,
    features: Mapping[str, Features],
    start_run: Run | None,
    epoch_callback: steps.EpochCallback | None,
    warm_up: bool,
) -> CompletedTraining | StoppedTraining:
    """Train one config of a study.

    Args:
        config: The resolved config.
        features: The features of each graph.
        start_run: The run to fine-tune, if any.
        epoch_callback: Receives each epoch's record, and may raise `StopTraining`.
        warm_up: Load the kernels first, so that their loading is not measured. Such a cell fits its own ensemble
            members, so that its time is comparable. Any other reuses those of earlier cells in this process.
    """
    from nodelore.gnn.ensemble.member_cache import member_cache_enabled

    unload_models()
    if warm_up:
        _warm_up_kernels(config, features, start_run)
    start_time = perf_counter()
    try:
        with measure_usage() as usage, set_context(member_cache_enabled, not warm_up):
            result = steps.fit_model(config, features, epoch_callback=epoch_callback, start=start_run)
    except StopTraining as stop:
        return StoppedTraining(list(stop.args), perf_counter() - start_time)
    return CompletedTraining(_summarize_result(result) | asdict(usage), _compute_example_scores(result))


def select_eval_split(metrics: dict[str, Any]) -> str:
    """Return the split on which differences are tested: "test", or "val" where there are no test labels."""
    return "test" if metrics["test"] else "val"


def flatten_settings(model: Settings, train: Settings) -> dict[str, Any]:
    """Return the `model` and `train` settings by dotted key."""
    sections = {"model": model.model_dump(mode="json", by_alias=True), "train": train.model_dump(mode="json")}
    return {f"{name}.{key}": value for name, section in sections.items() for key, value in section.items()}


def stop_after_first_epoch(record: dict[str, Any]) -> None:
    raise StopTraining


def _warm_up_kernels(config: RunConfig, features: Mapping[str, Features], start_run: Run | None) -> None:
    """Train one epoch, once per process for each combination of model, task, kernels and matrix types."""
    graph_features = features[min(features)]
    matrix_types = tuple(type(block.matrix) for block in graph_features.wide + graph_features.deep)
    if (key := (config.model.type, config.task.type, config.train.kernels, matrix_types)) not in _warm_up_keys:
        with suppress(StopTraining):
            steps.fit_model(config, features, epoch_callback=stop_after_first_epoch, start=start_run)
        _warm_up_keys.add(key)


def _summarize_result(result: "TrainingResult") -> dict[str, Any]:
    objective, eval_outputs = result.predictor.task.objective, result.eval_outputs
    return {
        "metrics": result.metrics,
        "losses": [objective.compute_calibrated_loss(*outputs) for outputs in eval_outputs[SplitRole.VAL]],
        "curve": result.history["val_score"].drop_null().to_pylist(),
        "chosen": flatten_settings(result.model, result.train),
        "examples": {"test": 0} | {role.name.lower(): len(runs[0][1]) for role, runs in eval_outputs.items()},
    }


def _compute_example_scores(result: "TrainingResult") -> dict[str, np.ndarray]:
    """Return each run's score plus each example's influence, as float32 [seeds, examples] by "metric/split"."""
    role = select_eval_split(result.metrics)
    scores = {result.metrics["metric"]: result.metrics, **result.metrics["others"]}
    rows: dict[str, list[np.ndarray]] = {}
    for run_index, outputs in enumerate(result.eval_outputs[SplitRole[role.upper()]]):
        for metric, influences in result.predictor.task.objective.compute_influences(*outputs).items():
            key = f"{metric}/{run_index // len(result.train.seeds)}"
            rows.setdefault(key, []).append(scores[metric][role]["runs"][run_index] + influences)
    return {key: np.array(seed_rows, np.float32) for key, seed_rows in rows.items()}
