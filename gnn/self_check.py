"""Decides whether a GPU may use the Triton kernels and CUDA graphs by default, and caches each verdict on disk.

A check runs in a child process, because an illegal memory access or a failed capture corrupts the CUDA context.
"""

import json
import logging
import os
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from typing import Literal, NamedTuple

import torch

from nodelore.pipeline import storage
from nodelore.pipeline.cache.store import compute_digest, get_default_cache
from nodelore.pipeline.keys import compute_code_key

logger = logging.getLogger(__name__)

type CheckName = Literal["operators", "capture"]

_VERDICT_DIRECTORY = "devices-v1"
_CHECK_MODULE = "nodelore.gnn.device_checks"
_TIMEOUT_SECONDS = 300
_MIN_TRITON_CAPABILITY = 8
_FEATURE_NAMES = {"operators": "the Triton kernels", "capture": "CUDA graphs"}
_DISABLING_SETTINGS = {"operators": "train.kernels to torch", "capture": "train.cuda_graphs to false"}
_TRANSIENT_ERRORS = "out of memory", "busy or unavailable", "CUBLAS_STATUS_ALLOC_FAILED"


class Verdict(NamedTuple):
    """The `error` of a check, or None if it passed. A verdict that `is_transient` is not cached on disk."""

    error: str | None
    is_transient: bool = False


def is_cuda(device: torch.device) -> bool:
    return device.type == "cuda"


def resolve_kernels_name(name: str, device: torch.device) -> str:
    """Return the back end that `name`, a value of `train.kernels`, selects on `device`."""
    if name != "auto":
        return name
    if is_cuda(device) and supports_triton(device) and passes_self_check("operators", "triton", device):
        return "triton"
    return "numba" if device.type == "cpu" else "torch"


def supports_triton(device: torch.device) -> bool:
    """Return whether Triton is installed and the GPU `device` is an Ampere or newer."""
    return bool(find_spec("triton")) and torch.cuda.get_device_properties(device).major >= _MIN_TRITON_CAPABILITY


@cache
def passes_self_check(check_name: CheckName, kernels_name: str, device: torch.device) -> bool:
    """Return whether the back end `kernels_name` passes `check_name` on `device`. Warn once per process if not."""
    key = describe_environment(device) | {"check": check_name, "kernels": kernels_name}
    path, feature_name = (
        get_default_cache() / _VERDICT_DIRECTORY / f"{compute_digest(key)}.json",
        _FEATURE_NAMES[check_name],
    )
    try:
        verdict = Verdict(json.loads(storage.read_bytes(path))["error"])
    except (OSError, ValueError, KeyError, TypeError):
        logger.info("Checking %s on this %s. Later runs use the cached result", feature_name, key["device"])
        verdict = run_check_process(check_name, kernels_name, device)
        if not verdict.is_transient:
            with suppress(OSError):  # With a read-only cache, each process repeats the check.
                storage.write_atomically(path, json.dumps(key | {"error": verdict.error}, indent=1).encode())
    if verdict.error is not None:
        remedy = "The next run repeats the check" if verdict.is_transient else f"Delete {path} to repeat the check"
        logger.warning(
            "Running without %s, whose self-check failed on this %s: %s\n%s, or set %s to skip it.",
            *(feature_name, key["device"], verdict.error, remedy, _DISABLING_SETTINGS[check_name]),
        )
    return verdict.error is None


def describe_environment(device: torch.device) -> dict[str, str | None]:
    """Return everything that a verdict for `device` depends on."""
    return {
        "device": torch.cuda.get_device_properties(device).name,
        "driver": read_driver_version(),
        "torch": str(torch.__version__),
        "triton": read_triton_version(),
        "source": compute_code_key("nodelore.gnn"),
    }


@cache
def read_driver_version() -> str | None:
    """Return the version of NVIDIA's driver, which torch does not expose, or None without `nvidia-smi`."""
    with suppress(OSError, subprocess.SubprocessError):
        command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL, timeout=30).partition("\n")[0]
    return None


def read_triton_version() -> str | None:
    """Return the version of Triton, or None if it cannot be imported. Its distribution has several names."""
    with suppress(ImportError):
        import triton

        return str(triton.__version__)
    return None


def run_check_process(check_name: CheckName, kernels_name: str, device: torch.device) -> Verdict:
    """Run `check_name` for the back end `kernels_name` on `device` in a child process."""
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())
    try:
        process = subprocess.run(
            [sys.executable, "-P", "-m", _CHECK_MODULE, check_name, kernels_name, str(device)],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, filter(None, sys.path)))},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return Verdict(f"no result within {_TIMEOUT_SECONDS} seconds")
    except OSError as error:
        return Verdict(f"cannot start a process ({error})", is_transient=True)
    if not process.returncode:
        return Verdict(None)
    logger.debug("The standard error of the self-check:\n%s", process.stderr)
    message = process.stdout.strip().rpartition("\n")[2] or f"its process exited with status {process.returncode}"
    return Verdict(message, any(text in message for text in _TRANSIENT_ERRORS))
