"""Every kernel compiles for an A100 and an H100, from the arguments that the operators launch it with."""

import os
import re
import subprocess
from types import SimpleNamespace

import pytest
import torch

from nodelore.gnn.device_checks import CASE_NAMES
from nodelore.gnn.kernels import operator_cases

triton = pytest.importorskip("triton")
pytestmark = pytest.mark.skipif(os.environ.get("TRITON_INTERPRET") == "1", reason="the interpreter compiles nothing")

CPU = torch.device("cpu")
KERNEL_NAMES = {
    *("_multiply_level", "_compute_entry_dots", "_apply_dropout", "_transform_tile"),
    *("_compute_normalisers", "_normalise_entries", "_sum_level", "_compute_gradients"),
}
FLOAT32_CASES = ("attention, hub row", "product, width 7", "stack, skip")
MAX_SHARED_MEMORY = 99 * 1024
"""The lowest per-program limit of any GPU since sm_80, in bytes."""


@pytest.fixture(params=[80, 90], ids="sm_{}".format)
def compiled_kernels(request, monkeypatch, tmp_path):
    """The kernels that the test launches, compiled without being executed."""
    from triton.backends.compiler import GPUTarget

    target, kernels_by_hash, original_run = GPUTarget("cuda", request.param, 32), {}, triton.JITFunction.run
    driver = SimpleNamespace(
        get_current_device=lambda: request.param, get_current_stream=lambda _: 0, get_current_target=lambda: target
    )

    def compile_kernel(self, *arguments, warmup, **options):
        kernel = original_run(self, *arguments, warmup=True, **options)
        assert re.search(rf"\.target sm_{request.param}", kernel.asm["ptx"])
        kernels_by_hash[kernel.hash] = kernel

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(triton.JITFunction, "run", compile_kernel)
    return kernels_by_hash.values()


def test_self_check_launches_every_kernel(monkeypatch):
    from nodelore.gnn.kernels.triton_ops import TritonKernels

    launched_names, cases = set(), operator_cases.build_cases()
    monkeypatch.setattr(triton.JITFunction, "run", lambda self, *_, **__: launched_names.add(self.fn.__name__))
    for name in CASE_NAMES:
        cases[name].compute_results(TritonKernels(), CPU)
    assert launched_names == KERNEL_NAMES


def test_kernels_compile_without_atomics_or_spills(compiled_kernels, tmp_path):
    from nodelore.gnn.kernels.triton_ops import TritonKernels

    cases, kernels = operator_cases.build_cases(), TritonKernels()
    for name in FLOAT32_CASES:
        cases[name].compute_results(kernels, CPU)
    with kernels.use_precision(torch.bfloat16):
        cases["stack, width 64"].compute_results(kernels, CPU)
        cases["projection"].compute_results(kernels, CPU)

    assert {kernel.name for kernel in compiled_kernels} == KERNEL_NAMES
    for kernel in compiled_kernels:
        assert not re.search(r"\b(atom|red)\.", kernel.asm["ptx"]), kernel.name
        assert kernel.metadata.shared <= MAX_SHARED_MEMORY, kernel.name
        (tmp_path / "cubin").write_bytes(kernel.asm["cubin"])
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", tmp_path / "cubin"], text=True
        )
        assert "STACK:0 " in usage, (kernel.name, usage)
