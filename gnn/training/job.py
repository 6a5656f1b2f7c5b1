"""Runs the training stages on one or more graphs, once per split and seed."""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from nodelore.gnn.capture import CaptureError
from nodelore.gnn.config import AnyModel, AnyTask, TrainConfig
from nodelore.gnn.devices import enable_determinism
from nodelore.gnn.kernels.reference import Kernels
from nodelore.gnn.predictor import Predictor
from nodelore.gnn.scale.checkpoints import CheckpointStore
from nodelore.gnn.training.batches import build_batches, load_graphs
from nodelore.gnn.training.ensemble import fit_ensemble
from nodelore.gnn.training.evaluation import summarize_scores
from nodelore.gnn.training.keys import compute_training_key
from nodelore.gnn.training.loop import EpochCallback, train_networks
from nodelore.gnn.training.plan import TrainingPlan, plan_training
from nodelore.gnn.training.selection import select_architecture
from nodelore.gnn.training.trainer import EPOCH_METRICS, Trainer, build_trainer
from nodelore.pipeline.features import FeatureSet
from nodelore.pipeline.graph import SplitRole, TextGraph

logger = logging.getLogger(__name__)

_HISTORY_SCHEMA = pa.schema(
    dict.fromkeys(("split", "seed", "epoch"), pa.int64())
    | {"seconds": pa.float64()}
    | {f"{role}_{name}": pa.float64() for role in ("train", "val") for name in EPOCH_METRICS}
    | {"kept": pa.bool_()}
)


@dataclass(frozen=True)
class TrainingResult:
    """Everything that a training job produces.

    Attributes:
        predictor: The networks of the first split.
        model: The model's settings, with the chosen defaults.
        train: The training settings, with the chosen defaults.
        metrics: The contents of metrics.json.
        history: One row per split, seed and epoch.
        predictions: The rows of predictions.parquet, from the first split.
        eval_outputs: The outputs and `y_true` behind each validation and test score, ordered by split and then seed.
    """

    predictor: Predictor
    model: AnyModel
    train: TrainConfig
    metrics: dict[str, Any]
    history: pa.Table
    predictions: pa.Table
    eval_outputs: dict[SplitRole, list[tuple[np.ndarray, np.ndarray]]]


def fit(
    graphs: Mapping[str, TextGraph],
    features: Mapping[str, FeatureSet],
    model: AnyModel,
    task: AnyTask,
    train: TrainConfig,
    *,
    epoch_callback: EpochCallback | None = None,
    pretrained: Predictor | None = None,
    checkpoint_directory: Path | None = None,
) -> TrainingResult:
    """Plan and run a training job. If a GPU runs out of memory, restart with a smaller memory plan.

    Args:
        graphs: The graphs, by name.
        features: Their features, by graph name, in one feature space.
        model: The model's settings.
        task: The task's settings.
        train: The training settings.
        epoch_callback: Receives each epoch's record, and may raise to abort.
        pretrained: A model to fine-tune.
        checkpoint_directory: With it, repeating the call resumes a killed job.
    """
    plan_model = partial(plan_training, graphs, features, task=task, train=train, pretrained=pretrained)
    try:
        return _plan_and_execute(model, plan_model, epoch_callback, checkpoint_directory)
    except CaptureError as error:
        if train.cuda_graphs != "auto":
            raise
        logger.warning("Restarting without CUDA graphs. %s", str(error).partition("\n")[0])
    plan_model = partial(plan_model, train=train.model_copy(update={"cuda_graphs": False}))
    return _plan_and_execute(model, plan_model, epoch_callback, checkpoint_directory)


def _plan_and_execute(
    model: AnyModel,
    plan_model: Callable[[AnyModel], TrainingPlan],
    epoch_callback: EpochCallback | None,
    checkpoint_directory: Path | None,
) -> TrainingResult:
    plan = plan_model(model)
    # If a trial runs out of GPU memory, the default layers remain.
    with suppress(torch.OutOfMemoryError), enable_determinism(plan.config, plan.memory_plan.device):
        plan = select_architecture(model, plan, plan_model)
    while True:
        # The retry is outside any handler, since the exception's traceback would keep the tensors alive.
        with suppress(torch.OutOfMemoryError), enable_determinism(plan.config, plan.memory_plan.device):
            return execute_plan(plan, epoch_callback, checkpoint_directory)
        plan = plan.replace_memory_plan(plan.memory_plan.reduce_memory(plan.size.node_count))


@torch.no_grad()
def execute_plan(
    plan: TrainingPlan, epoch_callback: EpochCallback | None = None, checkpoint_directory: Path | None = None
) -> TrainingResult:
    """Run every split and seed of `plan`. `epoch_callback` and `checkpoint_directory` are as in `fit`."""
    task, config = plan.task, plan.config
    compute_key = partial(
        compute_training_key, plan.graphs, plan.features, plan.model, task.config, config, plan.pretrained
    )
    checkpoints = (
        CheckpointStore(checkpoint_directory, compute_key, plan.process_group) if checkpoint_directory else None
    )
    _log_batch_size(plan)
    loaded = load_graphs(plan)
    # The calls are nested so that a split's loaders are released before its ensemble is fitted.
    results = [
        fit_ensemble(plan, train_networks(plan, build_batches(plan, loaded, split_index), epoch_callback, checkpoints))
        for split_index in range(max(map(task.spec.count_splits, plan.graphs.values())))
    ]
    runs, networks = [run for result in results for run in result.scores], results[0].networks
    evaluation = summarize_scores(runs, task.objective.primary_metric.name, plan.graphs)
    for name, graph_metrics in evaluation.metrics["graphs"].items():
        graph_metrics |= task.summarize_ensemble(networks, name)
    weights = [network.state_dict() for network in networks]
    return TrainingResult(
        predictor=Predictor(task, plan.input_space, weights, plan.memory_plan.device, config.kernels),
        model=plan.model,
        train=config,
        metrics=evaluation.metrics,
        history=pa.Table.from_pylist([record for result in results for record in result.history], _HISTORY_SCHEMA),
        predictions=results[0].predictions,
        eval_outputs=evaluation.outputs,
    )


def prepare_trainer(plan: TrainingPlan, kernels: Kernels | None = None) -> Trainer:
    """Build the trainer of the first split and seed of `plan`, to run single epochs. `kernels` overrides its own."""
    return build_trainer(plan, build_batches(plan, load_graphs(plan, kernels)))


def _log_batch_size(plan: TrainingPlan) -> None:
    if plan.seeds and (batch_nodes := plan.memory_plan.batch_nodes):
        is_automatic = plan.requested_config.batch_nodes == "auto" and plan.process_group.world_size == 1
        full_batch_fits = plan.memory_plan.final_batch_nodes == plan.size.node_count
        reason = ", which converge faster" if full_batch_fits else ", to fit in memory"
        logger.info("Training in mini-batches of up to %s nodes%s", f"{batch_nodes:,}", reason if is_automatic else "")
