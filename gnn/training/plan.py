"""Stage 1: validate the job, and resolve everything that its splits and seeds share."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from nodelore.gnn.config import MIN_BATCH_NODES, AnyModel, AnyTask, TrainConfig
from nodelore.gnn.defaults import DataProfile, compute_graph_patience, compute_patience, resolve_defaults
from nodelore.gnn.devices import disable_unsupported_options
from nodelore.gnn.inputs import InputSpace
from nodelore.gnn.predictor import Predictor
from nodelore.gnn.scale.distributed import ProcessGroup
from nodelore.gnn.scale.memory import JobSize
from nodelore.gnn.scale.memory_plan import MemoryPlan, plan_memory
from nodelore.gnn.scale.partition import import_metis
from nodelore.gnn.tasks.base import Task
from nodelore.gnn.tasks.registry import TASKS
from nodelore.gnn.training.checks import validate_training_job
from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.features import FeatureSet
from nodelore.pipeline.graph import TextGraph

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingPlan:
    """A validated job with every setting resolved. Nothing is on a device yet.

    Attributes:
        graphs: The graphs, by name.
        features: Their features, by graph name.
        model: The model's settings, with the defaults filled in.
        task: The task, which holds the objective and the label encoder.
        requested_config: The training settings with the defaults filled in, except those that `memory_plan` decides.
        config: The training settings that the job runs with.
        input_space: The feature space and its scaling.
        size: The total size of the graphs.
        memory_plan: The devices and batch sizes.
        process_group: The processes that share the job.
        pretrained: The model to fine-tune, if any.
    """

    graphs: Mapping[str, TextGraph]
    features: Mapping[str, FeatureSet]
    model: AnyModel
    task: Task
    requested_config: TrainConfig
    config: TrainConfig
    input_space: InputSpace
    size: JobSize
    memory_plan: MemoryPlan
    process_group: ProcessGroup
    pretrained: Predictor | None

    @property
    def seeds(self) -> tuple[int, ...]:
        """One network is trained per seed and split. A job of only holdout graphs trains none."""
        return () if all(graph.config.holdout for graph in self.graphs.values()) else self.config.seeds

    def count_epoch_steps(self, batch_nodes: int | None) -> int:
        """Count one process's steps per epoch with mini-batches of `batch_nodes`. None counts as one step."""
        if self.task.spec.batches_graphs:
            return max(1, sum(map(self.task.count_epoch_steps, self.graphs.values())) // self.process_group.world_size)
        node_counts = (graph.num_nodes for graph in self.graphs.values() if not graph.config.holdout)
        steps = (self.memory_plan.count_steps(nodes, batch_nodes) for nodes in node_counts) if batch_nodes else ()
        return max(1, sum(steps) // self.process_group.world_size)

    def replace_memory_plan(self, memory_plan: MemoryPlan) -> Self:
        """Return the same job under `memory_plan`, with the dependent settings resolved and an unfitted task."""
        static_steps = memory_plan.batch_nodes is None and self.process_group.world_size == 1
        config = disable_unsupported_options(self.requested_config, memory_plan.device, static_steps)
        # Several processes may split a tiny graph below the minimum that a config accepts. The minimum splits it alike.
        batch_nodes, final_nodes = (
            nodes and max(nodes, MIN_BATCH_NODES) for nodes in (memory_plan.batch_nodes, memory_plan.final_batch_nodes)
        )
        resolved: dict[str, Any] = {
            "batch_nodes": batch_nodes or "all",
            "final_batch_nodes": "all" if final_nodes == self.size.node_count else final_nodes,
        }
        if config.patience == "auto":
            steps = self.count_epoch_steps(memory_plan.batch_nodes)
            resolved["patience"] = (compute_graph_patience if self.task.spec.batches_graphs else compute_patience)(
                steps
            )
        config = config.model_copy(update=resolved)
        warm_start = self.pretrained.task if self.pretrained else None
        task = type(self.task)(self.task.config, self.model, self.task.label_encoder, config, warm_start)
        return replace(self, task=task, config=config, memory_plan=memory_plan)


def plan_training(
    graphs: Mapping[str, TextGraph],
    features: Mapping[str, FeatureSet],
    model: AnyModel,
    task: AnyTask,
    train: TrainConfig,
    pretrained: Predictor | None = None,
) -> TrainingPlan:
    """Validate a job, fit its feature scaling, and choose its unset settings and its memory plan.

    Args:
        graphs: The graphs, by name.
        features: Their features, by graph name, in one feature space.
        model: The model's settings.
        task: The task's settings.
        train: The training settings.
        pretrained: A model to fine-tune. Its feature scaling is reused.
    """
    validate_training_job(graphs, model, task, train)
    process_group, task_class = ProcessGroup.from_environment(), TASKS[task.type]
    input_space = pretrained.input_space if pretrained else InputSpace.fit(graphs, features, train.scale_features)
    input_space = input_space.fit_weight_units(
        {name: task.spec.remove_held_out_edges(graph) for name, graph in graphs.items() if graph.weights is not None}
    )
    class_features = {name: input_space.transform_class_features(features[name]) for name in graphs}
    label_encoder = task_class.fit_label_encoder(graphs, class_features)
    if pretrained:
        if getattr(model, "layer_type", "paper") is None:  # A run saved without this setting has the paper's layers.
            model = model.model_copy(
                update={"layer_type": getattr(pretrained.task.model_config, "layer_type", None) or "paper"}
            )
        label_encoder = label_encoder.inherit_scaling(pretrained.task.label_encoder)
    profile = DataProfile.from_graphs(graphs, features, label_encoder)
    train = task_class.resolve_train_config(task, graphs, model, train)
    model, train = resolve_defaults(model, task.spec, train, label_encoder, profile)
    size = JobSize.from_graphs(graphs.values(), label_encoder.class_count, features)
    prefer_mini_batches = profile.prefers_mini_batches and train.patience == "auto" and _can_partition_graphs()
    memory_plan = plan_memory(size, model, task.spec, train, process_group, prefer_mini_batches)
    return TrainingPlan(
        graphs=graphs,
        features=features,
        model=model,
        task=task_class(task, model, label_encoder),
        requested_config=train,
        config=train,
        input_space=replace(input_space, wide_in_deep=bool(model.wide_in_deep)),
        size=size,
        memory_plan=memory_plan,
        process_group=process_group,
        pretrained=pretrained,
    ).replace_memory_plan(memory_plan)


def _can_partition_graphs() -> bool:
    try:
        import_metis()
    except ConfigError:
        logger.info("pymetis is not installed, so mini-batches cannot speed up training on this graph.")
        return False
    return True
