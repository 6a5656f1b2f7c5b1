"""The embedded server, under real commands in separate processes."""

import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from tests.flows.helpers import UNLIMITED_TRAINING, has_exited, wait_until


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """One Prefect home for these tests, since creating its database is slow."""
    return tmp_path_factory.mktemp("prefect")


@pytest.fixture
def launcher(home, project):
    processes = []

    def start_command(*arguments, **environment):
        environment = {**os.environ, "PREFECT_HOME": str(home), **environment}
        for inherited in ("DO_NOT_TRACK", "PREFECT_SERVER_ANALYTICS_ENABLED"):
            environment.pop(inherited, None)
        command = [sys.executable, "-m", "nodelore", *arguments, "--prefect"]
        processes.append(psutil.Popen(command, env=environment, stderr=subprocess.PIPE, text=True, process_group=0))
        return processes[-1]

    yield start_command
    for command in processes:
        if command.poll() is None:
            command.kill()
        command.communicate()


def wait_for_server(command, message):
    assert any(message in line for line in command.stderr)
    [server] = command.children()
    return server


def read_states(home, table):
    with closing(sqlite3.connect(home / "prefect.db")) as database:
        return [state for (state,) in database.execute(f"select state_name from {table} order by start_time")]


def test_concurrent_first_runs_record_every_task(launcher, home, project):
    (project / "flows").mkdir()
    (project / "flows" / "__init__.py").write_text("raise ImportError('user-defined flows')")
    (project / "pipeline.py").write_text("raise ImportError('user-defined pipeline')")
    previous_count = len(read_states(home, "task_run")) if (home / "prefect.db").exists() else 0
    for command in [launcher("featurize", "run.yaml", "-o", name) for name in ("one", "two")]:
        messages = command.stderr.read()
        assert command.wait() == 0, messages
        assert "Traceback" not in messages
    assert read_states(home, "task_run")[previous_count:] == ["Completed"] * 10


def test_ctrl_c_is_recorded_and_leaves_no_server(launcher, home, project):
    command = launcher("train", "run.yaml", *UNLIMITED_TRAINING)
    server = wait_for_server(command, "Training")
    assert {connection.laddr.ip for connection in server.net_connections()} == {"127.0.0.1"}
    assert (server.environ()["DO_NOT_TRACK"], server.environ()["PREFECT_SERVER_ANALYTICS_ENABLED"]) == ("1", "false")

    os.killpg(command.pid, signal.SIGINT)
    assert command.stderr.read() == "Interrupted.\n"
    assert command.wait() == 130
    wait_until(lambda: has_exited(server))
    assert (read_states(home, "flow_run")[-1], read_states(home, "task_run")[-1]) == ("Crashed", "Crashed")
    assert not (project / "run").exists()


def test_a_killed_command_leaves_no_server(launcher):
    command = launcher("featurize", "run.yaml")
    server = wait_for_server(command, "Starting")
    command.kill()
    wait_until(lambda: has_exited(server))


def test_invalid_input_is_rejected_without_waiting_for_the_server(launcher):
    command = launcher("featurize", "run.yaml", "label=topics")
    [message] = command.stderr.readlines()
    assert message.startswith("Error: ")
    assert command.wait() == 1


def test_a_server_startup_error_is_reported(launcher):
    command = launcher("featurize", "run.yaml", PREFECT_SERVER_DATABASE_CONNECTION_URL="mysql:///prefect")
    _, message = command.stderr.readlines()
    assert "did not start" in message
    assert "mysql" in message
    assert command.wait() == 1
