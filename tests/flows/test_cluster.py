"""Real Dask workers: local ones that a job starts, and those of a scheduler on loopback."""

import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest
from distributed import Client

import nodelore
from nodelore.cli import run
from nodelore.flows import cluster
from nodelore.flows.local_cluster import build_worker_environments
from nodelore.pipeline.execution import WorkItem
from tests.flows.helpers import (
    find_free_port,
    has_exited,
    list_completed_tasks,
    read_last_run,
    read_logged_pids,
    wait_until,
    write_plugin,
)
from tests.projects import MINILM, NODE_COUNT

# A user's script, with no `__main__` guard.
SCRIPT = """\
import sys, numpy, nodelore
graph = nodelore.read(nodes="nodes.csv", edges="edges.csv", label="topic")
numpy.save("vectors.npy", nodelore.featurize(graph, deep="killed_letters:Letters", cluster=2).deep[0].matrix)
assert "prefect" not in sys.modules
"""


@pytest.fixture(scope="module")
def scheduler():
    """The address of a scheduler with two workers, started as documented, in a directory without the job's files."""
    address, loopback_options = (
        f"tcp://127.0.0.1:{(port := find_free_port())}",
        ["--host", "127.0.0.1", "--no-dashboard"],
    )
    loopback_options += ["--dashboard-address", "127.0.0.1:0"]
    worker = ["worker", address, "--nthreads", "1", "--memory-limit", "0", "--no-nanny"]
    commands = [
        [sys.executable, "-m", "dask", *arguments, *loopback_options]
        for arguments in (["scheduler", "--port", str(port)], worker, worker)
    ]
    processes = [subprocess.Popen(command, cwd="/", stderr=subprocess.DEVNULL) for command in commands]
    try:
        with Client(address, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield address
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.fixture
def blocked_command(project):
    """A function that starts a command, and returns it and its children once both workers are blocked in a shard."""
    processes = []

    def start_command(*arguments):
        Path("block").touch()
        processes.append(
            command := psutil.Popen([sys.executable, *arguments], stderr=subprocess.PIPE, text=True, process_group=0)
        )
        wait_until(lambda: len(set(read_logged_pids("call"))) == 2 or command.poll() is not None)
        assert command.poll() is None, command.stderr.read()
        return command, command.children(recursive=True)

    yield start_command
    for command in processes:
        if command.poll() is None:
            command.kill()
        command.communicate()


def read_graph():
    return nodelore.read(nodes="nodes.csv", edges="edges.csv", label="topic")


def test_workers_match_single_process_features_and_fill_the_cache(scheduler, project):
    distributed = nodelore.featurize(read_graph(), deep=MINILM, cluster=scheduler)
    sequential = nodelore.featurize(read_graph(), deep=MINILM, cache="other")
    np.testing.assert_allclose(distributed.deep[0].matrix, sequential.deep[0].matrix, atol=1e-6)
    assert (distributed.encoded_count, distributed.deep[0].fingerprint) == (NODE_COUNT, sequential.deep[0].fingerprint)
    assert (
        nodelore.featurize(read_graph(), deep=MINILM, cluster=f"tcp://127.0.0.1:{find_free_port()}").encoded_count == 0
    )


def test_repeated_shard_warnings_are_logged_once(scheduler, project, caplog):
    nodelore.featurize(read_graph(), deep={"model": MINILM, "max_tokens": 8, "prompt": "a b c d e "}, cluster=scheduler)
    first = next(message for message in caplog.messages if "truncated" in message)
    assert first.startswith("shard ") and "2 more such warnings" in caplog.text


def test_in_a_flow_each_shard_is_a_task_and_each_worker_loads_once(scheduler, client, project, monkeypatch):
    deep = write_plugin("sharded_letters")
    assert run(["featurize", "run.yaml", deep, f"cluster={scheduler}"]) == 0
    shards = list_completed_tasks("shard 1: 32 texts", "shard 2: 32 texts", "shard 3: 26 texts")
    assert set(shards) <= set(read_last_run(client)[1])
    workers = set(read_logged_pids("call"))
    assert len(workers) == 2 and os.getpid() not in workers
    assert sorted(pid for pid in read_logged_pids("load") if pid != os.getpid()) == sorted(workers)

    Path("sharded_letters.py").write_text(Path("sharded_letters.py").read_text().replace("abc", "xyz") + "\n")
    monkeypatch.delitem(sys.modules, "sharded_letters")  # as in a new command
    with pytest.raises(nodelore.NodeloreError, match="another version of sharded_letters"):
        nodelore.featurize(read_graph(), deep="sharded_letters:Letters", cluster=scheduler)


def test_cell_scores_on_workers_match_local_scores(scheduler, project):
    grid, fast_settings = {"model": ["gcn", "sage"], "lr": [0.01, 1e30]}, {"epochs": 5}
    distributed = nodelore.compare("run.yaml", grid, cluster=scheduler, **fast_settings)
    sequential = nodelore.compare("run.yaml", grid, output="sequential", **fast_settings)
    ranking = [
        [(cell["name"], cell["metrics"]) for cell in result.groups[0]["cells"]] for result in (distributed, sequential)
    ]
    assert ranking[0] == ranking[1]
    assert distributed.failed == sequential.failed != []


def test_trials_on_workers_differ_and_are_resumed_without_them(scheduler, project):
    fast_settings = {"epochs": 5, "seeds": [0, 1]}
    distributed = nodelore.tune("run.yaml", trials=6, cluster=scheduler, **fast_settings)
    assert [trial.number for trial in distributed.trials] == list(range(6))
    assert len({trial.name for trial in distributed.trials}) == 6
    assert nodelore.tune("run.yaml", trials=7, **fast_settings).trials[:6] == distributed.trials


def test_predict_uses_the_cluster_option_instead_of_the_saved_setting(scheduler, project):
    assert run(["train", "run.yaml", write_plugin("saved_letters"), f"cluster={scheduler}"]) == 0
    for cluster_options, is_local in ([], True), (["--cluster", scheduler], False):
        Path("calls.log").write_text("")
        options = ["--allow", "saved_letters:Letters", "--cache", f"cache-{is_local}", *cluster_options]
        assert run(["predict", "run", "-o", "new.parquet", *options]) == 0
        assert (set(read_logged_pids("call")) == {os.getpid()}) == is_local
        assert pq.read_table("new.parquet")["prediction"] == pq.read_table("run/predictions.parquet")["prediction"]


def test_encoding_recovers_from_a_killed_worker(blocked_command):
    write_plugin("killed_letters")
    Path("script.py").write_text(SCRIPT)
    command, children = blocked_command("script.py")
    connections = [connection for child in children for connection in child.net_connections()]
    assert {connection.laddr.ip for connection in connections if connection.status == psutil.CONN_LISTEN} == {
        "127.0.0.1"
    }

    os.kill(read_logged_pids("call")[0], signal.SIGKILL)
    Path("block").unlink()
    assert (command.stderr.read(), command.wait()) == ("", 0)
    wait_until(lambda: all(map(has_exited, children)))
    sequential = nodelore.featurize(read_graph(), deep="killed_letters:Letters", cache="other")
    np.testing.assert_array_equal(np.load("vectors.npy"), sequential.deep[0].matrix)


def test_an_item_that_kills_every_worker_does_not_fail_other_items():
    items = [WorkItem("a cell", partial(os._exit, 1), "fatal"), WorkItem("another", partial(pow, 2, 3), "valid")]
    with cluster.DaskExecutor(1, "cpu") as executor:
        outcomes = dict(executor.map_items(items))
    assert outcomes["valid"] == 8 and "a cell died, possibly out of memory" in str(outcomes["fatal"])


def test_ctrl_c_leaves_no_worker_and_no_task_running(client, blocked_command):
    command, children = blocked_command("-m", "nodelore", "featurize", "run.yaml", write_plugin("letters"), "cluster=2")
    os.killpg(command.pid, signal.SIGINT)
    assert command.stderr.read().splitlines()[-2:] == ["Starting 2 Dask workers", "Interrupted."]
    assert command.wait() == 130
    wait_until(lambda: all(map(has_exited, children)))
    flow_run, tasks = read_last_run(client)
    assert flow_run.state_name == "Crashed"
    assert [state for name, state in tasks if name.startswith("shard")] == ["Crashed"] * 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["cluster=0"], "a number of local workers"),
        (["cluster=true"], "a number of local workers"),
        (["cluster=tcp://me:secret@127.0.0.1:1"], "such as tcp://host:8786"),
        (["cluster=100000"], "or fewer"),
        (["cluster=tcp://127.0.0.1:PORT"], "Cannot reach a Dask scheduler at tcp://127.0.0.1"),
    ],
)
def test_an_invalid_or_unreachable_cluster_is_reported(project, capsys, monkeypatch, settings, message):
    monkeypatch.setattr(cluster, "_CONNECT_TIMEOUT_SECONDS", 0.2)
    settings = [setting.replace("PORT", str(find_free_port())) for setting in settings]
    assert run(["featurize", "run.yaml", f"features.deep={MINILM}", *settings]) == 1
    assert message in (stderr := capsys.readouterr().err) and "secret" not in stderr


def test_each_gpu_gets_one_worker():
    assert build_worker_environments(None, ["2", "5"], 16) == [
        {"CUDA_VISIBLE_DEVICES": "2"},
        {"CUDA_VISIBLE_DEVICES": "5"},
    ]
    assert build_worker_environments(1, ["2", "5"], 16) == [{"CUDA_VISIBLE_DEVICES": "2"}]
    assert build_worker_environments(None, [], 3) == [{}] * 3
    with pytest.raises(nodelore.NodeloreError, match="3 workers, each with a GPU, but the GPU count is 2"):
        build_worker_environments(3, ["2", "5"], 16)
