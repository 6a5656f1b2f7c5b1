"""Chooses the layer type and the depth of GCNIII or CEN-DGCNN by short trials on the first split."""

import logging
from collections.abc import Callable
from dataclasses import replace

import torch

from nodelore.gnn.config import AnyModel
from nodelore.gnn.training.batches import build_batches, load_graphs
from nodelore.gnn.training.loop import run_epochs
from nodelore.gnn.training.plan import TrainingPlan
from nodelore.gnn.training.trainer import build_trainer
from nodelore.pipeline.errors import ConfigError

logger = logging.getLogger(__name__)

_TRIAL_STEPS = 60
_MIN_TRIAL_EPOCHS = 3
_DEEP_LAYER_COUNT = 16
_MIN_DEPTH_GAIN = 0.03
"""The fraction of the validation loss that more layers must save, since they take longer to train."""


def select_architecture(
    model: AnyModel, plan: TrainingPlan, plan_model: Callable[[AnyModel], TrainingPlan]
) -> TrainingPlan:
    """Return `plan`, or a plan with other layers whose trial has a lower validation loss.

    Args:
        model: The user's settings. Only those that are unset are chosen.
        plan: The job with the defaults. Nothing is chosen unless it has `normalized` layers and validation data.
        plan_model: Plans the same job for other model settings.
    """

    def try_candidate(changes: dict[str, object], max_loss: float) -> TrainingPlan | None:
        try:
            candidate = plan_model(model.model_copy(update=changes))
        except ConfigError:  # The same job was already validated, so this candidate does not fit in memory.
            return None
        return candidate if (_run_trial(candidate) or 0) < max_loss else None

    if getattr(plan.model, "layer_type", None) != "normalized" or plan.pretrained or not plan.seeds:
        return plan
    unset = {name for name in ("layer_type", "layers") if getattr(model, name) is None}
    if not unset or (loss := _run_trial(plan)) is None:
        return plan
    if "layer_type" in unset and (paper_plan := try_candidate({"layer_type": "paper"}, loss)):
        return paper_plan
    deep_plan = "layers" in unset and try_candidate({"layers": _DEEP_LAYER_COUNT}, (1 - _MIN_DEPTH_GAIN) * loss)
    return deep_plan or plan


def _run_trial(plan: TrainingPlan) -> float | None:
    """Return the lowest validation loss in the first steps of `plan`, or None without validation data."""
    epochs = max(_MIN_TRIAL_EPOCHS, _TRIAL_STEPS // plan.count_epoch_steps(plan.memory_plan.batch_nodes))
    plan = replace(plan, config=plan.config.model_copy(update={"epochs": min(epochs, plan.config.epochs)}))
    batches, settings = build_batches(plan, load_graphs(plan)), plan.model.model_dump()
    if not any(any(split.eval_batches.values()) for split in batches.splits.values()):
        return None
    title = f"Trying {settings['layers']} {settings['layer_type']} layers"
    with torch.random.fork_rng([plan.memory_plan.device] if plan.memory_plan.device.type == "cuda" else []):
        torch.manual_seed(plan.seeds[0])
        loss = min(record["val_loss"] for record in run_epochs(build_trainer(plan, batches), title))
    logger.debug("%s: validation loss %.4f", title, loss)
    return loss
