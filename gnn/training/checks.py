"""Rejects a job that `fit` could not run, before any expensive work."""

from collections.abc import Mapping

from nodelore.gnn.config import AnyModel, AnyTask, TrainConfig
from nodelore.gnn.devices import choose_device
from nodelore.gnn.kernels import choose_kernels
from nodelore.gnn.scale.distributed import ProcessGroup
from nodelore.gnn.scale.memory import JobSize
from nodelore.gnn.scale.memory_plan import plan_memory
from nodelore.gnn.scale.partition import import_metis
from nodelore.gnn.tasks.registry import TASKS
from nodelore.pipeline.errors import DataError
from nodelore.pipeline.graph import TextGraph

_MAX_ADJACENCY_ENTRIES = 2**31
"""The adjacency matrix has int32 indices."""


def validate_training_job(graphs: Mapping[str, TextGraph], model: AnyModel, task: AnyTask, train: TrainConfig) -> None:
    """Check that `model` can learn `task` on `graphs` with the settings `train` on this machine. Needs no features.

    Raises:
        ConfigError: If a setting is invalid for the task, or the device, the memory or a library is missing.
        DataError: If a graph is too large, or its labels or splits cannot be trained on.
    """
    process_group = ProcessGroup.from_environment()
    choose_kernels(train.kernels, choose_device(train.device))
    for name, graph in graphs.items():
        if 2 * graph.num_edges + graph.num_nodes >= _MAX_ADJACENCY_ENTRIES:
            raise DataError(
                f'Graph "{name}" has {graph.num_edges:,} edges, and the limit is about a billion. Remove some edges.'
            )
    label_encoder = TASKS[task.type].check_inputs(task, graphs, model, train)
    size = JobSize.from_graphs(graphs.values(), label_encoder.class_count)
    plan = plan_memory(size, model, task.spec, train, process_group)
    node_counts = [graph.num_nodes for graph in graphs.values() if not graph.config.holdout]
    if plan.batch_nodes and plan.count_steps(max(node_counts, default=0), plan.batch_nodes) > 1:
        import_metis()
