"""`nodelore train` as real processes: killed and run again, and under torchrun."""

import os
import socket
import subprocess
import sys
import time

import pyarrow.parquet as pq

import nodelore
from nodelore.cli import run as run_cli
from tests.projects import NODE_COUNT, write_project

FREQUENT_CHECKPOINT_SCRIPT = """
from nodelore import cli
from nodelore.gnn.scale import checkpoints
checkpoints.INTERVAL_SECONDS = 0.05
cli.main()
"""


def test_killed_command_resumes_to_same_result_and_leaves_no_checkpoint(tmp_path, capsys):
    project = write_project(tmp_path)
    command = ["train", str(project / "run.yaml"), "train.epochs=600", "train.patience=null"]
    checkpoint_directory = project / ".run.checkpoints"
    with subprocess.Popen(
        [sys.executable, "-c", FREQUENT_CHECKPOINT_SCRIPT, *command], stderr=subprocess.DEVNULL
    ) as process:
        while process.poll() is None and not list(checkpoint_directory.glob("*.safetensors")):
            time.sleep(0.01)
        process.kill()
    assert not (project / "run").exists()
    assert run_cli(command) == 0
    assert "Resuming after epoch" in capsys.readouterr().err
    assert not checkpoint_directory.exists()
    assert run_cli([*command, f"output={project / 'whole'}"]) == 0
    resumed, uninterrupted = (pq.read_table(project / name / "predictions.parquet") for name in ("run", "whole"))
    assert resumed.equals(uninterrupted)


def run_torchrun(project, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    return subprocess.run(
        [sys.executable, *launcher, *arguments], cwd=project, env=environment, capture_output=True, text=True
    )


def test_two_processes_train_one_model(tmp_path):
    project = write_project(tmp_path)
    process = run_torchrun(project, "-m", "nodelore", "train", "run.yaml", "train.seeds=[0,1]")
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("Saved the model") == process.stderr.count("mini-batches of up to 45 nodes") == 1
    assert nodelore.load(project / "run").metrics["test"]["mean"] > 0.9


def test_only_rank_zero_writes_refresh_output(tmp_path):
    project = write_project(tmp_path)
    process = run_torchrun(project, "-m", "nodelore", "refresh", "run.yaml", "train.epochs=2")
    assert process.returncode == 0, process.stderr
    assert pq.read_table(project / "run" / "latest" / "nature.parquet").num_rows == NODE_COUNT


SCRIPT = """
import os, pathlib, nodelore
from nodelore.gnn.scale import checkpoints
checkpoints.INTERVAL_SECONDS = 0

graph = nodelore.read(nodes="nodes.csv", edges="edges.csv", label="topic")
for task in ("node", "link"):
    settings = dict(wide="tfidf", deep="tfidf", task=task, epochs=6, kernels="torch", checkpoints="kept")
    first, again = (nodelore.train(graph, **settings) for _ in range(2))
    assert again.history.equals(first.history) and again.predictions.equals(first.predictions)
    pathlib.Path(task + os.environ["RANK"]).write_text(str(first.predictions.to_pylist()))
"""


def test_all_ranks_get_same_run_and_resume_together(tmp_path):
    project = write_project(tmp_path)
    (project / "job.py").write_text(SCRIPT)
    process = run_torchrun(project, "job.py")
    assert process.returncode == 0, process.stderr
    for task in ("node", "link"):
        assert (project / f"{task}0").read_text() == (project / f"{task}1").read_text()
