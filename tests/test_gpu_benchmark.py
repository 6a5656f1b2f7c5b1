"""benchmarks/gpu runs with only the packages that docs/gpu.md lists."""

import json
import os
import subprocess
import sys
from pathlib import Path
from time import monotonic

import pytest

from benchmarks.gpu.harness import BenchmarkContext, Job, Worker

ROOT = Path(__file__).parents[1]
BLOCKED_MODULES = ["cyclopts", "dask", "defusedxml", "dgl", "fastexcel", "openai", "optuna", "pooch", "prefect"]
BLOCKED_MODULES += ["ruamel", "upath"]


@pytest.mark.pyg
def test_benchmark_runs_at_toy_size(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({BLOCKED_MODULES}))\n")
    command = [sys.executable, "-m", "benchmarks.gpu", "--device", "cpu", "--toy", "--out", tmp_path / "out.json"]
    process = subprocess.run(
        command, cwd=ROOT, env=os.environ | {"PYTHONPATH": str(tmp_path)}, capture_output=True, text=True
    )
    outcomes = json.loads((tmp_path / "out.json").read_text())["outcomes"]
    assert not [outcome["trace"] or outcome["result"] for outcome in outcomes if outcome["status"] == "FAILED"]
    assert process.returncode == 0
    assert {outcome["result"] for outcome in outcomes if outcome["status"] == "skipped"} == {"needs a GPU"}
    passed = " ".join(outcome["name"] for outcome in outcomes if outcome["status"] == "ok")
    assert all(name in passed for name in ("training", "encoder", "PyG compiled", "scatter", "sentence-transformers"))
    assert "Target: 10x" in process.stdout


def test_error_or_timeout_fails_only_its_job():
    worker = Worker(BenchmarkContext("cpu", toy=True))
    try:
        failed = worker.run_job(Job("bad", "absent.function"), monotonic() + 300)
        assert (failed.status, failed.result[:19]) == ("FAILED", "ModuleNotFoundError")
        assert (
            worker.run_job(Job("slow", "models.check_training", ("torch", "gcn", "node")), monotonic() + 0.05).result
            == "timed out"
        )
        assert worker.run_job(Job("next", "plan.list_timing_jobs"), monotonic() + 300).status == "ok"
    finally:
        worker.stop_process()
