"""Stage 2: move the graphs to their device, and build each split's training and evaluation batches."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from torch import Tensor

from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.kernels import choose_kernels
from nodelore.gnn.kernels.reference import Kernels
from nodelore.gnn.models.network import Network
from nodelore.gnn.scale.memory_plan import MemoryPlan
from nodelore.gnn.scale.subgraphs import ClusterSampler
from nodelore.gnn.tasks.base import Batch, GraphSplit, Task
from nodelore.gnn.training.plan import TrainingPlan

logger = logging.getLogger(__name__)

type TrainLoader = Callable[[np.random.Generator], Sequence[Batch]]
"""Returns one epoch's training batches."""

_MIN_EDGE_COVERAGE = 0.5
"""Mini-batches that keep a lower fraction of the edges cannot teach a network to use its neighbours."""


@dataclass(frozen=True)
class LoadedGraphs:
    """The full graphs on the storage device, by name, and the kernels for that device. All splits share them."""

    graph_data: dict[str, GraphData]
    kernels: Kernels


@dataclass(frozen=True)
class SplitBatches(LoadedGraphs):
    """One split of every graph. All seeds share it.

    Attributes:
        split_index: The split's position, from 0.
        splits: Each graph's split, with its evaluation batches, by graph name.
        train_loaders: The loader of each graph that is not a holdout.
        final_loaders: Loaders of larger batches for the final phase, for the graphs whose mini-batches drop most edges.
    """

    split_index: int
    splits: dict[str, GraphSplit]
    train_loaders: dict[str, TrainLoader]
    final_loaders: dict[str, TrainLoader]


def load_graphs(plan: TrainingPlan, kernels: Kernels | None = None) -> LoadedGraphs:
    """Move the graphs of `plan` to its storage device. `kernels` overrides the configured kernels."""
    device = plan.memory_plan.storage_device
    graph_data = {
        name: plan.input_space.build_graph_data(graph, plan.features[name], device, name)
        for name, graph in plan.graphs.items()
    }
    kernels_name = plan.config.kernels if device == plan.memory_plan.device else "auto"
    return LoadedGraphs(graph_data, kernels or choose_kernels(kernels_name, device))


def build_batches(plan: TrainingPlan, loaded: LoadedGraphs, split_index: int = 0) -> SplitBatches:
    """Prepare split `split_index` of the `loaded` graphs of `plan`. A graph with a single split repeats it."""
    task, splits, train_loaders, final_loaders = plan.task, {}, {}, {}
    for name, graph in plan.graphs.items():
        split = GraphSplit(name, graph, loaded.graph_data[name], split_index % task.spec.count_splits(graph))
        splits[name] = task.prepare_split(split, loaded.kernels)
        if not graph.config.holdout:
            train_loaders[name], final_loader = _build_loaders(task, splits[name], plan.memory_plan)
            if final_loader is not None:
                final_loaders[name] = final_loader
    return SplitBatches(loaded.graph_data, loaded.kernels, split_index, splits, train_loaders, final_loaders)


def _build_loaders(task: Task, split: GraphSplit, plan: MemoryPlan) -> tuple[TrainLoader, TrainLoader | None]:
    """Return the loader of the first phase and, if it drops most edges and memory allows, that of the final phase."""
    if plan.batch_nodes is None:
        return _build_full_batch_loader(task, split), None
    batch_count = plan.count_steps(split.graph.num_nodes, plan.batch_nodes)
    sampler = ClusterSampler.from_graph(split.data, batch_count, plan.device)
    loader, final_loader = _build_cluster_loader(task, split, sampler, batch_count), None
    if plan.final_batch_nodes and sampler.estimate_edge_coverage(batch_count) < _MIN_EDGE_COVERAGE:
        batch_count = min(batch_count, plan.count_steps(split.graph.num_nodes, plan.final_batch_nodes))
        final_loader = (
            _build_full_batch_loader(task, split)
            if batch_count == 1 and plan.storage_device == plan.device
            else _build_cluster_loader(task, split, sampler, batch_count)
        )
    if (coverage := sampler.estimate_edge_coverage(batch_count)) < _MIN_EDGE_COVERAGE:
        logger.warning(
            'Graph "%s" has no dense clusters, so its mini-batches keep only %.0f%% of the edges. That can cost '
            "accuracy. Raise train.batch_nodes, on a machine with more memory if necessary.",
            *(split.name, 100 * coverage),
        )
    return loader, final_loader


def _build_full_batch_loader(task: Task, split: GraphSplit) -> TrainLoader:
    """The loader builds its batches on the first call, and returns the same ones in every epoch."""
    build_batch = partial(task.build_train_batch, split)
    get_batches = cache(lambda: list(filter(None, map(build_batch, task.list_subgraphs(split)))))
    return lambda _: get_batches()


def _build_cluster_loader(task: Task, split: GraphSplit, sampler: ClusterSampler, batch_count: int) -> TrainLoader:
    """Each batch extracts its subgraph only when it runs, so one subgraph is in memory at a time."""

    def run_batch(clusters: np.ndarray, network: Network) -> tuple[Tensor, ...]:
        batch = task.build_train_batch(split, sampler.load_subgraph(clusters, batch_count))
        return batch(network) if batch else ()

    return lambda rng: [partial(run_batch, clusters) for clusters in sampler.sample_clusters(batch_count, rng)]
