"""Estimates a job's memory and measures the free memory. `python -m benchmarks.scale memory` checks the estimates."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import psutil
import torch

from nodelore.gnn.models.config import ModelSettings
from nodelore.gnn.specs import TaskSpec
from nodelore.pipeline.features import FeatureSet
from nodelore.pipeline.graph import TextGraph

_FLOAT_BYTES = 4
_WEIGHT_COPIES = 6
"""The weights, their gradient, Adam's two moments, the averaged weights and the best weights."""
_CGROUP_FILES = (
    ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory.stat", "anon"),
    ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "/sys/fs/cgroup/memory/memory.stat", "total_rss"),
)


@dataclass(frozen=True)
class JobSize:
    """The total size of a job's graphs and node features."""

    node_count: int
    edge_count: int
    class_count: int
    dense_columns: int = 0
    sparse_columns: int = 0
    sparse_entries: int = 0

    @classmethod
    def from_graphs(
        cls, graphs: Iterable[TextGraph], class_count: int, features: Mapping[str, FeatureSet] | None = None
    ) -> Self:
        """Sum over `graphs`, which have `class_count` classes in total. `features` is None before featurizing."""
        node_count, edge_count = np.sum([(graph.num_nodes, graph.num_edges) for graph in graphs], axis=0).tolist()
        matrices_by_graph = [
            {block.fingerprint: block.matrix for block in feature_set.wide + feature_set.deep}.values()
            for feature_set in (features or {}).values()
        ]
        first_matrices = matrices_by_graph[0] if matrices_by_graph else ()
        dense_columns = sum(matrix.shape[1] for matrix in first_matrices if isinstance(matrix, np.ndarray))
        sparse_columns = sum(matrix.shape[1] for matrix in first_matrices) - dense_columns
        sparse_entries = sum(
            matrix.nnz for matrices in matrices_by_graph for matrix in matrices if not isinstance(matrix, np.ndarray)
        )
        return cls(node_count, edge_count, class_count, dense_columns, sparse_columns, sparse_entries)


@dataclass(frozen=True)
class MemoryEstimate:
    """The bytes that a job needs beyond what the process already holds.

    Attributes:
        weights: The parameters and the optimizer's state.
        graph: The full graph's structure and one pass over it without gradients, which holds a few layers at a time.
        step: A full-batch training step. A mini-batch needs its fraction of this.
        features: The node features on a GPU. The host reads them in place.
    """

    weights: int
    graph: int
    step: int
    features: int


def estimate_memory(size: JobSize, model: ModelSettings, spec: TaskSpec, fused: bool) -> MemoryEstimate:
    """Estimate the memory of training `model` on the task `spec`.

    Args:
        size: The graphs and their features.
        model: The model's settings. An unset layer count is taken as 2, the lowest default.
        spec: Holds the task's memory coefficients.
        fused: Whether the numba kernels run, which keep fewer intermediate tensors.
    """
    layer_count, hidden_size = getattr(model, "layers", 1) or 2, model.hidden_size
    cost, output_size = (
        model.estimate_memory_cost(fused),
        size.class_count if spec.encoder_outputs_logits else hidden_size,
    )
    input_size = size.dense_columns + size.sparse_columns
    weights = (input_size + output_size + cost.matrix_count * layer_count * hidden_size) * hidden_size
    per_node = cost.temporary_rows * hidden_size + 4 * output_size
    per_edge = cost.structure_per_edge + 3 * cost.saved_per_edge
    per_edge += spec.floats_per_edge + spec.floats_per_edge_and_class * size.class_count
    step_per_node = (
        (cost.saved_rows * layer_count + 8) * hidden_size + 6 * output_size + (0 if fused else 2.3 * size.dense_columns)
    )
    step_per_edge = cost.structure_per_edge + cost.saved_per_edge * layer_count
    if spec.has_ensemble and model.uses_wide_ensemble:
        per_node, per_edge = max(per_node, 14 * output_size) + 6 * output_size, per_edge + 22
    task_per_node = spec.floats_per_node_and_feature_kind * (bool(size.dense_columns) + bool(size.sparse_columns) or 1)
    graph = size.node_count * (per_node + task_per_node) + size.edge_count * per_edge + 7 * size.sparse_entries
    step = size.node_count * (step_per_node + task_per_node) + size.edge_count * step_per_edge + 7 * size.sparse_entries
    features = size.node_count * size.dense_columns + 2 * size.sparse_entries
    return MemoryEstimate(*(int(_FLOAT_BYTES * floats) for floats in (_WEIGHT_COPIES * weights, graph, step, features)))


def get_free_host_memory(limit: int | None = None) -> int:
    """Return the bytes that this process may still allocate, within the machine, its cgroup and `limit` bytes."""
    free_bytes = [psutil.virtual_memory().available]
    for limit_path, usage_path, usage_key in _CGROUP_FILES:
        with suppress(OSError, ValueError, KeyError):  # The cgroup does not exist, or has no limit.
            used_bytes = dict(line.split() for line in Path(usage_path).read_text().splitlines())[usage_key]
            free_bytes.append(int(Path(limit_path).read_text()) - int(used_bytes))
    if limit is not None:
        usage = psutil.Process().memory_info()
        free_bytes.append(limit - usage.rss + getattr(usage, "shared", 0))  # The kernel can evict mapped pages.
    return max(0, min(free_bytes))


def get_free_memory(device: torch.device) -> int:
    """Return the free bytes on `device`. On a GPU, they include what torch has reserved but not allocated."""
    if device.type != "cuda":
        return get_free_host_memory()
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
