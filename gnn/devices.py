"""Device selection, and the training options that depend on the device."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from nodelore.gnn.config import TrainConfig
from nodelore.gnn.self_check import is_cuda, passes_self_check, resolve_kernels_name
from nodelore.pipeline.errors import ConfigError

logger = logging.getLogger(__name__)


def choose_device(name: str) -> torch.device:
    """Resolve the device `name`. "auto" is the GPU if there is one.

    Raises:
        ConfigError: If the name is invalid or the device is unavailable.
    """
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        raise ConfigError(f'unknown device "{name}". Set device to auto, cpu, cuda or cuda:N.') from None
    if device.type != "cpu" and (device.index or 0) >= (gpu_count := torch.get_device_module(device).device_count()):
        available = f"only {gpu_count} GPUs, numbered from 0" if gpu_count else "no GPU that torch can use"
        raise ConfigError(f"device is {name}, but this machine has {available}. Set train.device to auto or cpu.")
    return device


def should_capture_steps(config: TrainConfig, device: torch.device, static_steps: bool) -> bool:
    """Return whether to use CUDA graphs.

    `config`, `device` and `static_steps` are as in `disable_unsupported_options`.
    """
    if not (config.cuda_graphs and is_cuda(device) and static_steps):
        return False
    return config.cuda_graphs is True or passes_self_check(
        "capture", resolve_kernels_name(config.kernels, device), device
    )


def disable_unsupported_options(config: TrainConfig, device: torch.device, static_steps: bool) -> TrainConfig:
    """Turn off explicitly requested CUDA graphs and half precision where a run cannot use them, with a warning.

    Args:
        config: The requested settings.
        device: The training device.
        static_steps: Whether a single process repeats the same batches in every epoch.
    """
    if config.cuda_graphs is True and not (is_cuda(device) and static_steps):
        logger.warning("Training without CUDA graphs, which need a GPU, one process and no mini-batches.")
        config = config.model_copy(update={"cuda_graphs": False})
    if config.precision != "float32" and device.type == "cpu" and config.kernels in ("auto", "numba"):
        logger.warning("Training in float32. On a CPU, %s needs `train.kernels: torch`.", config.precision)
        config = config.model_copy(update={"precision": "float32"})
    return config


@contextmanager
def enable_determinism(config: TrainConfig, device: torch.device) -> Iterator[None]:
    """Use torch's deterministic algorithms within the context, if `config` requests them and `device` is a GPU.

    By default, index_add and the gradient of index_select add atomically on CUDA, in an arbitrary order.
    """
    if not (config.deterministic and is_cuda(device)) or torch.get_deterministic_debug_mode():
        yield
        return
    settings: Any = torch.utils.deterministic
    previous_fill, settings.fill_uninitialized_memory = settings.fill_uninitialized_memory, False
    torch.set_deterministic_debug_mode("warn")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode("default")
        settings.fill_uninitialized_memory = previous_fill
