"""The commands of docs/prefect.md, verbatim except for the port, against `prefect server start`."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pyarrow.parquet as pq
import pytest
from prefect import get_client
from prefect.settings import PREFECT_API_URL, temporary_settings

from nodelore.cli import run
from tests.docs.pages import ROOT, read_examples
from tests.flows.helpers import (
    find_free_port,
    has_exited,
    read_artifacts,
    read_last_run,
    read_logged_pids,
    wait_until,
    write_plugin,
)
from tests.projects import NODE_COUNT

EXPORTS, SERVING, POOL = (block.splitlines() for block in read_examples("docs/prefect.md", "sh"))
JOBS = {"featurize", "train", "compare", "tune", "predict", "refresh"}


class Terminals:
    def __init__(self, directory):
        self.directory, self.port, self.processes = directory, find_free_port(), []
        self.url = f"http://127.0.0.1:{self.port}/api"

    def start_command(self, line, cwd=None):
        """Return the process, and the path of its log."""
        log = self.directory / f"{len(self.processes)}.log"
        environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "DO_NOT_TRACK": "1",
            "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
            "PREFECT_HOME": str(self.directory / "home"),
            "PREFECT_SERVER_API_PORT": str(self.port),
            "PREFECT_SERVER_UI_ENABLED": "false",
            "PREFECT_WORKER_QUERY_SECONDS": "1",
            "PREFECT_RUNNER_POLL_FREQUENCY": "1",
        }
        script = "\n".join([*EXPORTS, f"exec {line}"]).replace(":4200", f":{self.port}")
        with log.open("w") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            self.processes.append(
                psutil.Popen(["bash", "-c", script], env=environment, cwd=cwd, process_group=0, **streams)
            )
        return self.processes[-1], log

    def start_service(self, line, ready_message, cwd=None):
        process, log = self.start_command(line, cwd)
        wait_until(lambda: ready_message in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        return process

    def run_command(self, line):
        process, log = self.start_command(line)
        assert process.wait(300) == 0, log.read_text()

    def start_server(self, client):
        self.server, log = self.start_command(SERVING[0], self.directory)
        wait_until(lambda: self.server.poll() is not None or client.api_healthcheck() is None, 300)
        assert self.server.poll() is None, log.read_text()


def kill_process_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@pytest.fixture(scope="module")
def terminals(tmp_path_factory):
    terminals = Terminals(tmp_path_factory.mktemp("terminals"))
    try:
        with create_client(terminals) as client:
            terminals.start_server(client)
        yield terminals
    finally:
        for process in terminals.processes:
            kill_process_group(process)


def create_client(terminals):
    with temporary_settings({PREFECT_API_URL: terminals.url}):
        return get_client(sync_client=True)


def read_deployments(client, names):
    return {
        deployment.entrypoint.rpartition(".")[2]: deployment
        for deployment in client.read_deployments()
        if deployment.name in names
    }


def test_serve_refreshes_on_a_schedule_and_on_request(terminals, project):
    _, serve, refresh = SERVING
    serving = terminals.start_service(serve, "Start one with")
    terminals.run_command(refresh)
    assert pq.read_table("run/latest/nature.parquet").num_rows == NODE_COUNT

    with create_client(terminals) as client:
        deployments = read_deployments(client, ["nightly"])
        assert deployments.keys() == JOBS and deployments["predict"].parameters["run"] == str(project / "run")
        schedules = {
            entry.schedule.cron: entry.parameters for entry in deployments["refresh"].schedules if entry.active
        }
        assert schedules == {"0 3 * * *": {}, "0 1 * * 0": {"retrain": True}}
        assert deployments["refresh"].parameter_openapi_schema["properties"]["retrain"]["type"] == "boolean"

        os.killpg(serving.pid, signal.SIGINT)
        assert serving.wait(60) == 130
        assert read_deployments(client, ["nightly"])["refresh"].paused


def test_a_pool_worker_in_another_directory_trains_on_a_cluster(terminals, project):
    Path("run.yaml").write_text(
        Path("run.yaml").read_text().replace("deep: tfidf", "deep: 'letters:Letters'") + "cluster: 1\n"
    )
    write_plugin("letters")
    worker = terminals.start_service(POOL[0], "started!", cwd=terminals.directory)
    for line in POOL[1:]:
        terminals.run_command(line)
    kill_process_group(worker)
    assert Path("nodelore.prefect.yaml").read_text() == (ROOT / "prefect.yaml").read_text()
    assert pq.read_table("run/predictions.parquet").num_rows == NODE_COUNT

    with create_client(terminals) as client:
        assert read_deployments(client, JOBS).keys() == JOBS
        flow_run, tasks = read_last_run(client)
        assert (flow_run.name, flow_run.state_name) == ("train project/run.yaml", "Completed")
        assert {("shard 1: 32 texts", "Completed"), ("save", "Completed")} <= set(tasks)


def test_a_run_completes_across_a_server_restart(terminals, project):
    Path("block").touch()
    command, log = terminals.start_command(f"nodelore featurize run.yaml {write_plugin('letters')}")
    wait_until(lambda: read_logged_pids("call"))
    kill_process_group(terminals.server)
    Path("block").unlink()
    wait_until(Path("run/features/nature.parquet").exists)  # The work does not wait for the server.

    with create_client(terminals) as client:
        terminals.start_server(client)
        assert command.wait(300) == 0, log.read_text()
        assert "Traceback" not in log.read_text()
        flow_run, tasks = read_last_run(client)
        assert [flow_run.state_name, *(state for _, state in tasks)] == ["Completed"] * 8
        assert read_artifacts(client, flow_run)["cache"][0]["encoded"] == str(NODE_COUNT)


def test_ctrl_c_does_not_wait_for_a_server_that_is_down(terminals, project):
    Path("block").touch()
    command, log = terminals.start_command(f"nodelore featurize run.yaml {write_plugin('letters')}")
    wait_until(lambda: read_logged_pids("call"))
    terminals.server.suspend()
    try:
        os.killpg(command.pid, signal.SIGINT)
        wait_until(lambda: has_exited(command), 30)  # One request's timeout is a minute.
    finally:
        terminals.server.resume()
    assert (command.wait(), log.read_text().splitlines()[-1]) == (130, "Interrupted.")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--cron", "nightly"], 'Invalid cron "nightly"'),
        (["--cron", "0 3 * * *", "--timezone", "Mars/Olympus"], 'Invalid timezone "Mars/Olympus"'),
        (["train.epochs=-1"], "train.epochs"),
        ([], "prefect server start"),
    ],
)
def test_serve_rejects_invalid_arguments(project, capsys, arguments, message):
    assert run(["serve", "run.yaml", *arguments]) == 1
    assert message in capsys.readouterr().err
