"""Stage 3: run a `Trainer` per seed until it stops, with progress reports and checkpoints."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import torch

from nodelore.gnn.defaults import compute_patience
from nodelore.gnn.kernels.reference import Kernels
from nodelore.gnn.models.network import Network
from nodelore.gnn.scale.checkpoints import CheckpointStore
from nodelore.gnn.tasks.base import GraphSplit
from nodelore.gnn.training.batches import SplitBatches
from nodelore.gnn.training.plan import TrainingPlan
from nodelore.gnn.training.trainer import EPOCH_METRICS, Trainer, build_trainer
from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.progress import track_progress

logger = logging.getLogger(__name__)

type EpochRecord = dict[str, Any]
"""One row of the history."""
type EpochCallback = Callable[[EpochRecord], None]

_GPU_READ_INTERVAL = 16


@dataclass(frozen=True)
class TrainedSplit:
    """The networks of one split. It omits the training loaders, so that their memory is released.

    Attributes:
        split_index: The split's position, from 0.
        splits: Each graph's split, by graph name.
        kernels: The kernels for the full graphs.
        networks: One per seed, with its best weights, in evaluation mode.
        history: One record per seed and epoch.
    """

    split_index: int
    splits: dict[str, GraphSplit]
    kernels: Kernels
    networks: list[Network]
    history: list[EpochRecord]


def train_networks(
    plan: TrainingPlan,
    batches: SplitBatches,
    epoch_callback: EpochCallback | None = None,
    checkpoints: CheckpointStore | None = None,
) -> TrainedSplit:
    """Train one network per seed. torch's global generator is left unchanged.

    Args:
        plan: The job.
        batches: The split to train on.
        epoch_callback: Receives each epoch's record, and may raise to abort.
        checkpoints: Where to save and resume from.
    """
    split_index, memory_plan, networks, history = batches.split_index, plan.memory_plan, [], []
    final_steps = plan.count_epoch_steps(
        memory_plan.final_batch_nodes if batches.final_loaders else memory_plan.batch_nodes
    )
    for seed_index, seed in enumerate(plan.seeds):
        title = f"Training {plan.model.type}, seed {seed}" + (f", split {split_index}" if split_index else "")
        name = f"{split_index}-{seed_index}"
        with torch.random.fork_rng([memory_plan.device] if memory_plan.device.type == "cuda" else []):
            torch.manual_seed(seed)
            trainer = build_trainer(plan, batches, seed_index)
            records = run_epochs(trainer, title, epoch_callback, checkpoints, name)
            if trainer.start_final_phase(compute_patience(final_steps, final_phase=True), final_steps):
                records = run_epochs(
                    trainer, f"{title}, final steps", epoch_callback, checkpoints, f"{name}-final", records
                )
            elif split_index == seed_index == 0 and batches.final_loaders:
                logger.warning(
                    "The mini-batches dropped most edges, and training ended before its final phase of larger batches. "
                    "That can cost accuracy. The phase needs validation data, train.patience and enough train.epochs."
                )
        networks.append(trainer.eval_network.eval())
        history += [{"split": split_index, "seed": seed, **record} for record in records]
        del trainer  # Releases the optimizer's state and the CUDA graphs before the next seed allocates its own.
    return TrainedSplit(split_index, batches.splits, batches.kernels, networks, history)


@torch.no_grad()
def run_epochs(
    trainer: Trainer,
    title: str,
    epoch_callback: EpochCallback | None = None,
    checkpoints: CheckpointStore | None = None,
    checkpoint_name: str = "",
    previous_records: Sequence[EpochRecord] = (),
) -> list[EpochRecord]:
    """Train until `trainer` is finished, and restore its best weights.

    Args:
        trainer: The network and its optimizer.
        title: The progress bar's label.
        epoch_callback: Receives each new epoch's record, and may raise to abort.
        checkpoints: Where to save and resume from.
        checkpoint_name: Identifies this network and phase in `checkpoints`.
        previous_records: The history of the previous phase.

    Returns:
        A record per epoch, including `previous_records`. `kept` marks the epoch whose weights were restored.
    """
    history, max_epochs = list(previous_records), trainer.config.epochs
    if checkpoints and (checkpoint := checkpoints.load_checkpoint(checkpoint_name)):
        state, history = checkpoint
        trainer.load_state(state, len(history))
    with track_progress(title, max_epochs) as advance:
        advance(len(history))
        while not trainer.is_finished:
            epoch_count = min(_get_read_interval(trainer), max_epochs - trainer.completed_epochs)
            for record in _run_epoch_block(trainer, epoch_count):
                history.append(record)
                if epoch_callback:
                    epoch_callback(record)
                metric_name, score = trainer.objective.primary_metric.name, record["val_score"]
                advance(note="" if score is None else f"validation {metric_name} {score:.1%}")
            if checkpoints:
                checkpoints.save_if_due(checkpoint_name, trainer.get_state, history, trainer.is_finished)
    best_epoch = len(history) - (trainer.early_stopping.restore_best_weights() if trainer.early_stopping else 0)
    return [record | {"kept": record["epoch"] == best_epoch} for record in history]


def _get_read_interval(trainer: Trainer) -> int:
    """Return the epochs between reads of the metrics. A read synchronises a GPU, as mini-batches do in any case."""
    return 1 if trainer.device.type == "cpu" or trainer.uses_mini_batches else _GPU_READ_INTERVAL


def _run_epoch_block(trainer: Trainer, epoch_count: int) -> Iterator[EpochRecord]:
    """Run `epoch_count` epochs and then read all their metrics at once. Epochs after the early stop are discarded."""
    start_time, first_epoch, epoch_sums = perf_counter(), trainer.completed_epochs + 1, []
    monitored = trainer.config.stop_on or "score"
    maximize = trainer.objective.primary_metric.greater_is_better if monitored == "score" else monitored != "loss"
    for _ in range(epoch_count):
        sums = trainer.train_epoch()
        if trainer.early_stopping:
            means = sums[1, :-1] / sums[1, -1]
            value = means[EPOCH_METRICS.index(monitored)]
            sums = sums.masked_fill(trainer.early_stopping.update_best(-value if maximize else value, means[0]), -1)
        epoch_sums.append(sums)
    rows = torch.stack(epoch_sums).tolist()
    seconds = (perf_counter() - start_time) / epoch_count
    for epoch, (train_sums, validation_sums) in enumerate(rows, first_epoch):
        if validation_sums[-1] >= 0:
            metrics = _average_metrics("train", train_sums, epoch) | _average_metrics("val", validation_sums, epoch)
            yield {"epoch": epoch, "seconds": seconds, **metrics}


def _average_metrics(prefix: str, sums: Sequence[float], epoch: int) -> EpochRecord:
    *totals, term_count = sums
    if not math.isfinite(totals[0]):
        raise ConfigError(f"Training diverged: the {prefix} loss is {totals[0]} in epoch {epoch}. Lower train.lr.")
    means = (None if not term_count or math.isnan(total) else total / term_count for total in totals)
    return {f"{prefix}_{name}": mean for name, mean in zip(EPOCH_METRICS, means, strict=True)}
