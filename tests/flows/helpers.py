import json
import socket
import time
from contextlib import suppress
from pathlib import Path

import psutil
from prefect.client.schemas.filters import ArtifactFilter, FlowRunFilter

UNLIMITED_TRAINING = ["train.epochs=100000000", "train.patience=null"]

# An encoder that appends a line to calls.log when it is loaded or called. A call blocks while the file `block` exists.
PLUGIN = """\
import os, time
from pathlib import Path

DIRECTORY = Path(__file__).parent


class Letters:
    fingerprint = "1"

    def __init__(self):
        self.log_event("load")

    def __call__(self, texts):
        self.log_event("call")
        while (DIRECTORY / "block").exists():
            time.sleep(0.02)
        return [[text.count(letter) for letter in "abcefgilnrst0123456789"] for text in texts]

    def log_event(self, event):
        with (DIRECTORY / "calls.log").open("a") as log:
            print(event, os.getpid(), file=log)
"""


def write_plugin(name):
    """Write the plug-in to the working directory, and return the override that uses it."""
    Path(f"{name}.py").write_text(PLUGIN)
    Path("calls.log").touch()
    return f"features.deep={name}:Letters"


def read_logged_pids(event):
    return [int(line.split()[1]) for line in Path("calls.log").read_text().splitlines() if line.startswith(event)]


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def has_exited(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE  # A container's init process may never reap it.
    return True


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def read_last_run(client):
    """Return the flow run that started last, and its tasks' names and states in order."""
    started_filter = FlowRunFilter(start_time={"is_null_": False})
    [flow_run] = client.read_flow_runs(flow_run_filter=started_filter, sort="START_TIME_DESC", limit=1)
    tasks = client.read_task_runs(flow_run_filter=FlowRunFilter(id={"any_": [flow_run.id]}))
    return flow_run, [(task.name, task.state_name) for task in sorted(tasks, key=lambda task: task.expected_start_time)]


def read_artifacts(client, flow_run):
    return {
        artifact.key.removeprefix("nodelore-"): json.loads(artifact.data) if artifact.type == "table" else artifact.data
        for artifact in client.read_artifacts(artifact_filter=ArtifactFilter(flow_run_id={"any_": [flow_run.id]}))
        if artifact.key  # Prefect adds a failed run's error, with no key.
    }


def list_completed_tasks(*names):
    return [(name, "Completed") for name in names]
