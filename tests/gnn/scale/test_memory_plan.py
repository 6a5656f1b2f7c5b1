import logging

import pytest
import torch

from nodelore.gnn.config import ModelConfig, NodeTaskConfig, TrainConfig
from nodelore.gnn.kernels.reference import Kernels
from nodelore.gnn.scale import memory_plan
from nodelore.gnn.scale.distributed import ProcessGroup
from nodelore.gnn.scale.memory import JobSize, get_free_host_memory
from nodelore.gnn.scale.memory_plan import plan_memory
from nodelore.gnn.training.checks import validate_training_job
from nodelore.gnn.training.job import fit
from nodelore.pipeline.errors import ConfigError, DataError
from nodelore.pipeline.settings import parse_settings
from tests.gnn.graphs import build_community_graph

GB = 10**9
LARGE = JobSize(1_000_000, 10_000_000, 20, 384, 50_000, 15_000_000)
DEEP = parse_settings(ModelConfig, {"layers": 64})
GRAPH, FEATURES = build_community_graph(900)


def choose_plan(monkeypatch, host_gb, gpu_gb=None, prefer_mini_batches=False, **train):
    monkeypatch.setattr(memory_plan, "get_free_host_memory", lambda _: host_gb * GB)
    monkeypatch.setattr(memory_plan, "get_free_memory", lambda _: gpu_gb * GB)
    monkeypatch.setattr(memory_plan, "choose_device", lambda _: torch.device("cuda" if gpu_gb else "cpu"))
    plan = plan_memory(
        LARGE, DEEP, NodeTaskConfig().spec, parse_settings(TrainConfig, train), ProcessGroup(), prefer_mini_batches
    )
    return plan.storage_device.type, plan.batch_nodes, plan.final_batch_nodes


def test_batch_size_and_storage_device_depend_on_free_memory(monkeypatch):
    assert choose_plan(monkeypatch, 64) == ("cpu", None, None)
    assert choose_plan(monkeypatch, 64, prefer_mini_batches=True) == ("cpu", 32_768, 1_000_000)
    assert choose_plan(monkeypatch, 64, prefer_mini_batches=True, batch_nodes=5000) == ("cpu", 5000, None)
    assert choose_plan(monkeypatch, 8) == ("cpu", 125_000, None)
    assert choose_plan(monkeypatch, 8, prefer_mini_batches=True) == ("cpu", 32_768, 125_000)
    assert choose_plan(monkeypatch, 64, gpu_gb=160, prefer_mini_batches=True) == ("cuda", None, None)
    assert choose_plan(monkeypatch, 64, gpu_gb=16) == ("cuda", 125_000, None)
    assert choose_plan(monkeypatch, 64, gpu_gb=2) == ("cpu", 15_625, None)


@pytest.mark.parametrize(
    ("free", "train", "hint"), [(8, {"batch_nodes": "all"}, "train.batch_nodes to auto"), (1, {}, "model.gamma")]
)
def test_oversized_job_raises_with_estimate_and_hint(monkeypatch, free, train, hint):
    with pytest.raises(ConfigError, match=rf"1,000,000 nodes.* needs about [\d.]+ GB.* {free}.0 GB is free.*{hint}"):
        choose_plan(monkeypatch, free, **train)


def test_oversized_job_raises_before_featurizing():
    huge = parse_settings(ModelConfig, {"layers": 1024, "hidden": 16384})
    with pytest.raises(ConfigError, match=r"model\.hidden or model\.layers"):
        validate_training_job({"graph": GRAPH}, huge, NodeTaskConfig(), TrainConfig())
    with pytest.raises(ConfigError, match=r"train\.memory"):
        validate_training_job({"graph": GRAPH}, DEEP, NodeTaskConfig(), TrainConfig(memory="10MB"))
    assert 0 < get_free_host_memory(100 * GB) < 100 * GB


def test_graph_over_edge_limit_raises(monkeypatch):
    monkeypatch.setattr("nodelore.gnn.training.checks._MAX_ADJACENCY_ENTRIES", 8000)
    with pytest.raises(DataError, match="3,600 edges, and the limit"):
        validate_training_job({"graph": GRAPH}, DEEP, NodeTaskConfig(), TrainConfig())


@pytest.mark.parametrize("max_rows", [500, 0])
def test_out_of_memory_retries_with_smaller_batches_or_raises(monkeypatch, caplog, max_rows):
    original = Kernels.apply_residual_stack

    def apply_with_row_limit(self, spec, h, *arguments):
        if h.requires_grad and len(h) > max_rows:
            raise torch.OutOfMemoryError
        return original(self, spec, h, *arguments)

    monkeypatch.setattr(Kernels, "apply_residual_stack", apply_with_row_limit)
    job = (
        {"g": GRAPH},
        {"g": FEATURES},
        parse_settings(ModelConfig, {}),
        NodeTaskConfig(),
        TrainConfig(epochs=8, kernels="torch"),
    )
    if not max_rows:
        with pytest.raises(ConfigError, match=r"ran out of memory.*Lower train\.batch_nodes"):
            fit(*job)
        return
    with caplog.at_level(logging.WARNING):
        result = fit(*job)
    assert "with smaller batches" in caplog.text
    assert result.train.batch_nodes == 450
    assert result.metrics["test"]["mean"] > 0.9
