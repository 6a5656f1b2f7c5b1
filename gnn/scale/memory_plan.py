"""Chooses full-batch or mini-batch training and the device that stores the graph. Rejects a job that cannot fit."""

import logging
from dataclasses import dataclass, replace
from typing import Self

import torch

from nodelore.gnn.config import TrainConfig
from nodelore.gnn.devices import choose_device
from nodelore.gnn.models.config import ModelSettings
from nodelore.gnn.scale.distributed import ProcessGroup
from nodelore.gnn.scale.memory import JobSize, estimate_memory, get_free_host_memory, get_free_memory
from nodelore.gnn.specs import TaskSpec
from nodelore.pipeline.errors import ConfigError

logger = logging.getLogger(__name__)

HOST = torch.device("cpu")
_FASTEST_BATCH_NODES, _MIN_AUTO_BATCH_NODES = 32_768, 1024
_BYTES_PER_BATCHED_ROW = 200
"""Per node and per edge, in a task that stores its batches of whole graphs."""
_MIN_STEPS_PER_EPOCH = 8
"""Applies to mini-batches that are chosen for speed."""


@dataclass(frozen=True)
class MemoryPlan:
    """Where a job runs, and in which batch sizes.

    Attributes:
        device: Runs the training steps.
        storage_device: Stores, validates and predicts the full graph: `device`, or the host if that is too small.
        batch_nodes: The nodes per mini-batch, or None for full-batch training.
        final_batch_nodes: The larger batch size of the final phase, for a graph whose mini-batches drop most edges.
        world_size: The number of processes.
    """

    device: torch.device
    storage_device: torch.device
    batch_nodes: int | None
    final_batch_nodes: int | None = None
    world_size: int = 1

    def count_steps(self, node_count: int, batch_nodes: int) -> int:
        """Count the batches of `batch_nodes` in a graph of `node_count`, rounded up to a multiple of the world size."""
        return min(node_count, -(-node_count // (batch_nodes * self.world_size)) * self.world_size)

    def reduce_memory(self, node_count: int) -> Self:
        """Return the plan to retry with after a GPU ran out of memory on graphs of `node_count` nodes.

        Raises:
            ConfigError: If no smaller plan exists, or there are several processes: one cannot restart alone.
        """
        step_nodes = min(node_count, max(self.batch_nodes or node_count, self.final_batch_nodes or 0))
        is_minimal = self.storage_device == HOST and self.batch_nodes and step_nodes <= _MIN_AUTO_BATCH_NODES
        if self.world_size > 1 or is_minimal:
            raise ConfigError(
                f"{self.device} ran out of memory with {step_nodes:,} nodes in a step. "
                "Lower train.batch_nodes, model.hidden or model.layers, or set train.device to cpu."
            )
        if self.batch_nodes and self.storage_device != HOST:
            logger.warning("%s ran out of memory. Restarting with the full graph on the host.", self.device)
            return replace(self, storage_device=HOST)
        logger.warning("%s ran out of memory. Restarting with smaller batches.", self.device)
        halved_nodes = -(-step_nodes // 2)
        batch_nodes = min(halved_nodes, self.batch_nodes or halved_nodes)
        final_batch_nodes = halved_nodes if self.final_batch_nodes and batch_nodes < halved_nodes else None
        return replace(self, batch_nodes=batch_nodes, final_batch_nodes=final_batch_nodes)


def plan_memory(
    size: JobSize,
    model: ModelSettings,
    spec: TaskSpec,
    config: TrainConfig,
    process_group: ProcessGroup,
    prefer_mini_batches: bool = False,
) -> MemoryPlan:
    """Choose the largest batches that fit in the free memory of every rank.

    Args:
        size: The graphs and their features.
        model: The model's settings.
        spec: The task.
        config: Gives the device, the memory limit and any explicit batch sizes.
        process_group: The processes that share the job.
        prefer_mini_batches: Whether, on a CPU, the job converges faster in mini-batches even if a full batch fits.

    Raises:
        ConfigError: If no plan fits. The message gives the estimate and the settings to change.
    """
    device, requested, requested_final = choose_device(config.device), config.batch_nodes, config.final_batch_nodes
    on_gpu, node_count, world_size = device != HOST, max(1, size.node_count), process_group.world_size
    estimate = estimate_memory(size, model, spec, fused=not on_gpu and config.kernels in ("auto", "numba"))
    host_bytes = min(
        process_group.gather_integers(get_free_host_memory(config.memory) // process_group.local_world_size)
    )
    free_bytes = min(process_group.gather_integers(get_free_memory(device))) if on_gpu else host_bytes
    fixed_bytes = estimate.weights + estimate.graph + on_gpu * estimate.features
    if spec.batches_graphs:  # The task bounds the size of every pass, so only the structure and the features count.
        required = (
            estimate.weights + on_gpu * estimate.features + _BYTES_PER_BATCHED_ROW * (node_count + size.edge_count)
        )
        if required > free_bytes:
            raise _build_memory_error("Training", size, required, free_bytes, device, "Use a machine with more memory")
        return MemoryPlan(device, device, None, None, world_size)
    explicit_final = requested_final if isinstance(requested_final, int) and requested != "all" else None
    final_nodes = node_count if requested_final == "all" else explicit_final
    batch_sizes = (
        _list_batch_sizes(-(-node_count // world_size))
        if requested == "auto"
        else [node_count if requested == "all" else requested]
    )
    step_bytes = {nodes: estimate.step * min(1, max(nodes, final_nodes or 0) / node_count) for nodes in batch_sizes}
    can_offload = on_gpu and requested != "all" and estimate.graph <= host_bytes
    resident_bytes = {device: fixed_bytes} | ({HOST: estimate.weights} if can_offload else {})
    feasible = [
        (storage_device, nodes)
        for storage_device in resident_bytes
        for nodes in batch_sizes
        if resident_bytes[storage_device] + step_bytes[nodes] <= free_bytes
    ]
    if not feasible:
        small_batches_fit = on_gpu or fixed_bytes + estimate.step * _MIN_AUTO_BATCH_NODES / node_count <= free_bytes
        hint = _suggest_settings(model, spec, config, small_batches_fit, estimate.weights > estimate.graph)
        raise _build_memory_error("Training", size, fixed_bytes + step_bytes[batch_sizes[-1]], free_bytes, device, hint)
    storage_device, max_nodes = feasible[0]
    batch_nodes = max_nodes
    if requested == "auto" and prefer_mini_batches and (not on_gpu or max_nodes < node_count):
        batch_nodes = min(max_nodes, _FASTEST_BATCH_NODES, -(-node_count // (_MIN_STEPS_PER_EPOCH * world_size)))
    if requested_final == "auto" and batch_nodes < max_nodes:
        final_nodes = max_nodes
    if requested == "all" or (requested == "auto" and batch_nodes == node_count and storage_device == device):
        return MemoryPlan(device, storage_device, None, None, world_size)
    return MemoryPlan(device, storage_device, batch_nodes, final_nodes, world_size)


def select_inference_device(size: JobSize, model: ModelSettings, spec: TaskSpec, device: torch.device) -> torch.device:
    """Return `device` if a pass of `model` for the task `spec` over a graph of `size` fits there, else the host.

    Raises:
        ConfigError: If it does not fit on the host either.
    """
    estimate = estimate_memory(size, model, spec, fused=False)
    if spec.batches_graphs:
        estimate = replace(estimate, graph=_BYTES_PER_BATCHED_ROW * (size.node_count + size.edge_count))
        return device if estimate.graph + estimate.features <= get_free_memory(device) else HOST
    if device != HOST and estimate.graph + estimate.features <= get_free_memory(device):
        return device
    if (required := estimate_memory(size, model, spec, fused=True).graph) > (free_bytes := get_free_host_memory()):
        raise _build_memory_error("Predicting", size, required, free_bytes, HOST, "Use a machine with more memory")
    return HOST


def _list_batch_sizes(max_nodes: int) -> list[int]:
    """Return `max_nodes` and its successive halves."""
    return [max_nodes] + (_list_batch_sizes(-(-max_nodes // 2)) if max_nodes >= 2 * _MIN_AUTO_BATCH_NODES else [])


def _suggest_settings(
    model: ModelSettings, spec: TaskSpec, config: TrainConfig, small_batches_fit: bool, weights_dominate: bool
) -> str:
    if small_batches_fit and config.batch_nodes != "auto":
        return "Set train.batch_nodes to auto"
    if small_batches_fit and config.final_batch_nodes not in ("auto", None):
        return "Set train.final_batch_nodes to auto"
    alternative = "raise train.memory" if config.memory is not None else "use a machine with more memory"
    if weights_dominate:
        return f"Lower model.hidden or model.layers, choose features with fewer columns, or {alternative}"
    if spec.has_ensemble and model.uses_wide_ensemble:
        return f"Lower model.hidden, set model.gamma to 0, or {alternative}"
    return f"Lower model.hidden, or {alternative}"


def _build_memory_error(
    operation: str, size: JobSize, required_bytes: float, free_bytes: int, device: torch.device, hint: str
) -> ConfigError:
    return ConfigError(
        f"{operation} on {size.node_count:,} nodes and {size.edge_count:,} edges needs about "
        f"{_format_bytes(required_bytes)} more of memory, and {_format_bytes(free_bytes)} is free"
        f"{'' if device == HOST else f' on {device}'}. {hint}."
    )


def _format_bytes(byte_count: float) -> str:
    return f"{byte_count / 1e9:,.1f} GB" if byte_count >= 1e8 else f"{byte_count / 1e6:.0f} MB"
