"""Sparse and fused operators: a torch reference, and back ends that are tested against it."""

from contextlib import AbstractContextManager, nullcontext
from pkgutil import resolve_name

import torch

from nodelore.gnn.kernels.reference import Kernels
from nodelore.gnn.self_check import resolve_kernels_name
from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.optional import import_optional

_BACK_ENDS = {
    "torch": "reference:Kernels",
    "numba": "numba_ops:NumbaKernels",
    "triton": "triton_ops:TritonKernels",
    "dgl": "dgl_ops:DglKernels",
}
"""Each is imported on first use, as `module:Class` in this package."""


def choose_kernels(name: str, device: torch.device) -> Kernels:
    """Create the back end `name` for `device`. "auto" is as `resolve_kernels_name` decides.

    Raises:
        ConfigError: If the back end does not support the device.
    """
    name = resolve_kernels_name(name, device)
    if name == "numba" and device.type != "cpu":
        raise ConfigError(f"train.kernels: numba runs on the CPU, not on {device}. Set kernels: auto, or device: cpu.")
    if name == "triton":
        interpreted = import_optional("triton", "triton", "train.kernels: triton").knobs.runtime.interpret
        if device.type != "cuda" and not interpreted:
            raise ConfigError(f"train.kernels: triton runs on a GPU, not on {device}. Set kernels: auto.")
    return resolve_name(f"{__name__}.{_BACK_ENDS[name]}")()


def compile_in_background(name: str, device: torch.device) -> AbstractContextManager[None]:
    """Return a context that compiles the back end `name` for `device` in a thread. Its body must run no kernel."""
    if name not in ("auto", "numba") or device.type != "cpu":
        return nullcontext()
    from nodelore.gnn.kernels.precompile import precompile_kernels

    return precompile_kernels()
