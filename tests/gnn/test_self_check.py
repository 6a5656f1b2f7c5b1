"""The defaults on a GPU, with both outcomes of the self-check on the simulated device."""

import json
import logging
import sys
from types import SimpleNamespace

import pytest
import torch

from benchmarks.gpu import graphs
from nodelore import NodeloreError
from nodelore.gnn import device_checks, devices, kernels, self_check
from nodelore.gnn.kernels import choose_kernels
from nodelore.gnn.kernels.reference import Kernels
from nodelore.gnn.self_check import Verdict, passes_self_check, run_check_process
from nodelore.gnn.training.job import fit
from nodelore.gnn.training.trainer import Trainer
from tests.gnn.simulated import CPU, DEVICE, SimulatedCudaGraph, simulate_gpu


class FakeTritonKernels(Kernels):
    """Triton cannot run on the simulated device."""


@pytest.fixture
def gpu(monkeypatch):
    """A simulated Ampere GPU. The checks run in this process, and `gpu.check_names` records them."""

    def run_check_in_process(check_name, kernels_name, device):
        simulation.check_names.append(check_name)
        try:
            with torch.random.fork_rng([]):
                device_checks.run_check(check_name, kernels_name, device)
        except Exception as error:
            return Verdict(str(error))
        simulation.replay_count = 0
        return Verdict(None)

    fake_triton = SimpleNamespace(knobs=SimpleNamespace(runtime=SimpleNamespace(interpret=True)))
    monkeypatch.setattr(kernels, "import_optional", lambda *_: fake_triton)
    monkeypatch.setitem(sys.modules, f"{kernels.__name__}.triton_ops", SimpleNamespace(TritonKernels=FakeTritonKernels))
    monkeypatch.setattr(self_check, "find_spec", lambda _: True)
    monkeypatch.setattr(self_check, "read_triton_version", lambda: "3.9")
    monkeypatch.setattr(self_check, "read_driver_version", lambda: "580")
    monkeypatch.setattr(self_check, "run_check_process", run_check_in_process)
    monkeypatch.setattr(device_checks, "CASE_NAMES", ("attention, hub row", "stack, skip"))
    passes_self_check.cache_clear()
    with simulate_gpu(monkeypatch) as simulation, monkeypatch.context() as patch:
        simulation.check_names, simulation.properties.major = [], 8
        patch.setattr(devices, "passes_self_check", passes_self_check)
        yield simulation
    passes_self_check.cache_clear()


def train_model(**settings):
    return fit(*graphs.build_job(graphs.SMALL, "gcn", **{"device": "cuda", "epochs": 4} | settings))


def get_warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


def test_passed_checks_enable_triton_and_cuda_graphs(gpu, caplog):
    result = train_model()
    assert type(choose_kernels("auto", DEVICE)) is FakeTritonKernels
    assert (gpu.check_names, gpu.replay_count) == (["operators", "capture"], 4)
    assert (result.train.kernels, result.train.cuda_graphs) == ("auto", "auto")  # The saved config suits any device.
    assert result.predictions == train_model(kernels="torch", cuda_graphs=False).predictions
    assert not get_warnings(caplog)


def test_wrong_kernel_selects_the_reference_with_one_warning_per_process(gpu, monkeypatch, caplog, empty_cache):
    monkeypatch.setattr(FakeTritonKernels, "multiply_sparse", lambda *args: 1.01 * Kernels.multiply_sparse(*args))
    for _ in range(2):
        passes_self_check.cache_clear()
        assert [type(choose_kernels("auto", DEVICE)) for _ in range(2)] == [Kernels, Kernels]
    (path,) = empty_cache.glob("devices-v1/*.json")
    first, second = get_warnings(caplog)
    assert first == second
    assert all(text in first for text in ("without the Triton kernels", '"stack, skip"', str(path)))
    assert gpu.check_names == ["operators"]


def test_wrong_replay_disables_cuda_graphs(gpu, monkeypatch, caplog):
    monkeypatch.setattr(SimulatedCudaGraph, "replay", lambda _: None)
    assert train_model(kernels="torch").predictions == train_model(kernels="torch", cuda_graphs=False).predictions
    (warning,) = get_warnings(caplog)
    assert "without CUDA graphs" in warning
    assert "replayed losses" in warning


def test_verdict_is_reused_until_the_environment_changes(gpu, monkeypatch, empty_cache):
    monkeypatch.setattr(device_checks, "run_check", lambda *_: None)

    def count_checks():
        passes_self_check.cache_clear()
        assert passes_self_check("operators", "triton", DEVICE)
        return len(gpu.check_names)

    assert [count_checks(), count_checks()] == [1, 1]
    (path,) = empty_cache.glob("devices-v1/*.json")
    assert json.loads(path.read_text())["error"] is None
    path.write_text("{")
    assert count_checks() == 2
    changes = [(gpu.properties, "name", "other"), (torch, "__version__", "9.0")]
    changes += [
        (self_check, name, lambda *_: "other")
        for name in ("read_driver_version", "read_triton_version", "compute_code_key")
    ]
    for expected_count, change in enumerate(changes, 3):
        monkeypatch.setattr(*change)
        assert count_checks() == expected_count


def test_transient_failure_is_not_cached(gpu, monkeypatch, empty_cache):
    monkeypatch.setattr(self_check, "run_check_process", lambda *_: Verdict("out of memory", is_transient=True))
    assert type(choose_kernels("auto", DEVICE)) is Kernels
    assert not list(empty_cache.iterdir())


@pytest.mark.parametrize(
    "settings", [{"device": "cpu", "kernels": "torch"}, {"batch_nodes": 80}, {"kernels": "triton", "cuda_graphs": True}]
)
def test_unsupported_defaults_and_explicit_settings_neither_check_nor_warn(gpu, caplog, settings):
    gpu.properties.major = 7
    train_model(epochs=2, **settings)
    assert not gpu.check_names
    assert not [warning for warning in get_warnings(caplog) if "clusters" not in warning]


def test_synchronising_step_disables_the_default_without_a_warning(gpu, monkeypatch, caplog):
    original_step = Trainer.train_step

    def train_step(self, batch):
        outputs, y_true = original_step(self, batch)
        return outputs.cpu().to(DEVICE), y_true

    monkeypatch.setattr(Trainer, "train_step", train_step)
    assert len(train_model(kernels="torch").history) == 4
    assert (gpu.replay_count, get_warnings(caplog)) == (0, [])


def test_failed_capture_restarts_the_default_and_fails_the_explicit_setting(gpu, monkeypatch, caplog):
    original_step = Trainer.train_step

    def train_step(self, batch):
        outputs = original_step(self, batch)
        if gpu.capturing_graph:
            raise RuntimeError("operation not permitted when stream is capturing")
        return outputs

    monkeypatch.setattr(Trainer, "train_step", train_step)
    assert train_model(kernels="torch").predictions == train_model(kernels="torch", cuda_graphs=False).predictions
    assert "Restarting without CUDA graphs" in caplog.text
    with pytest.raises(NodeloreError, match=r"Set train\.cuda_graphs to false"):
        train_model(kernels="torch", cuda_graphs=True)


def test_child_process_passes_the_reference():
    assert run_check_process("operators", "torch", CPU) == Verdict(None)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import os; os._exit(139)", Verdict("its process exited with status 139")),
        ("print('CUDA out of memory'); raise SystemExit(1)", Verdict("CUDA out of memory", is_transient=True)),
        ("import time; time.sleep(60)", Verdict("no result within 1 seconds")),
    ],
)
def test_child_process_failure_is_a_verdict(monkeypatch, tmp_path, source, expected):
    (tmp_path / "failing_check.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(self_check, "_CHECK_MODULE", "failing_check")
    monkeypatch.setattr(self_check, "_TIMEOUT_SECONDS", 1 if "sleep" in source else 60)
    assert run_check_process("operators", "triton", CPU) == expected
