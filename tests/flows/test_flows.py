"""The flows on a configured server."""

import json
import socket
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from prefect.blocks.system import Secret
from prefect.client.schemas.filters import LogFilter
from prefect.events.worker import EventsWorker
from prefect.settings import PREFECT_API_URL, temporary_settings

import nodelore
from nodelore.cli import run
from nodelore.flows import jobs as flows
from nodelore.flows import retries, tasks
from nodelore.flows.server import flush_records
from nodelore.pipeline.errors import ConfigError, DataError
from nodelore.pipeline.storage import StorageError
from tests.docs.pages import read_examples
from tests.featurizers.server import serve_endpoint
from tests.flows.helpers import list_completed_tasks, read_artifacts, read_last_run, write_plugin
from tests.projects import NODE_COUNT

FEATURIZING = ("read nature", "check", "nodes: tfidf", "classes: tfidf")


def test_train_has_a_task_per_step_and_the_results_of_a_direct_run(client, project):
    assert run(["train", "run.yaml"]) == 0
    flow_run, task_states = read_last_run(client)
    assert (flow_run.name, flow_run.state_name) == ("train nature", "Completed")
    assert task_states == list_completed_tasks(*FEATURIZING, "train", "save")

    assert flow_run.parameters["config"]["graphs"]["nature"]["nodes"] == str(project / "nodes.csv")
    artifacts = read_artifacts(client, flow_run)
    assert (artifacts["scores"][0]["graph"], artifacts["progress"]) == ("nature", 100)
    flush_records()
    logs = client.read_logs(LogFilter(flow_run_id={"any_": [flow_run.id]}))
    assert f"Read nature: {NODE_COUNT} nodes, {4 * NODE_COUNT} edges" in [log.message for log in logs]

    assert run(["train", "run.yaml", "--no-prefect", "-o", "direct"]) == 0
    assert read_last_run(client)[0].id == flow_run.id
    assert nodelore.load("direct").predictions == nodelore.load("run").predictions


def test_stored_parameters_repeat_a_run_from_another_directory(client, project, monkeypatch):
    features = flows.featurize("run.yaml")
    assert repr(features["nature"]).startswith(f"Features({NODE_COUNT} nodes")
    assert read_last_run(client)[1] == list_completed_tasks(*FEATURIZING, "save")

    assert run(["featurize", "run.yaml", "-o", "again"]) == 0
    (project / "again" / "features" / "nature.parquet").unlink()
    monkeypatch.chdir(project.parent)
    flows.featurize(**read_last_run(client)[0].parameters)
    assert (project / "again" / "features" / "nature.parquet").exists()


def test_bad_input_fails_the_flow_run_with_its_message(client, project, capsys):
    assert run(["train", "run.yaml", "label=null"]) == 1
    flow_run, task_states = read_last_run(client)
    assert task_states == [("read nature", "Completed"), ("check", "Failed")]
    assert "no node labels" in flow_run.state.message
    assert "no node labels" in capsys.readouterr().err.splitlines()[-1]
    flush_records()
    logs = " ".join(log.message for log in client.read_logs(LogFilter(flow_run_id={"any_": [flow_run.id]})))
    assert "no node labels" in logs and "Traceback" not in logs


def test_a_server_that_is_down_is_named_without_its_password(project, capsys):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed_socket.getsockname()[1]}"
        with temporary_settings({PREFECT_API_URL: f"http://me:secret@{address}/api"}):
            assert run(["train", "run.yaml", "--prefect"]) == 1
    message = capsys.readouterr().err
    assert f"http://{address}/api" in message
    assert "secret" not in message


def test_an_api_key_is_read_from_a_secret_and_not_stored_as_a_parameter(client, project, capsys):
    Secret(value="not-a-real-key").save("my-key", overwrite=True)
    with serve_endpoint() as endpoint:
        deep = f"features.deep={{type: endpoint, model: m, base_url: '{endpoint.url}', api_key_secret: NAME}}"
        assert run(["featurize", "run.yaml", deep.replace("NAME", "absent")]) == 1
        assert 'no Secret block "absent"' in capsys.readouterr().err
        assert run(["featurize", "run.yaml", deep.replace("NAME", "my-key")]) == 0
    assert endpoint.requests[0].authorization == "Bearer not-a-real-key"
    assert "not-a-real-key" not in json.dumps(read_last_run(client)[0].parameters)


def test_the_documented_python_example_trains_a_run_that_predicts(client, project):
    exec("\n".join(read_examples("docs/prefect.md", "python")), {})
    assert nodelore.load("run").config.train.epochs == 20
    assert (
        run(["predict", "run", "--nodes", "nodes.csv", "--edges", "edges.csv", "-o", "new.parquet", "--prefect"]) == 0
    )
    flow_run, task_states = read_last_run(client)
    assert task_states == list_completed_tasks("check", "load", "predict", "nodes: tfidf", "save")
    assert read_artifacts(client, flow_run)["predictions"] == [{"file": "new.parquet", "rows": str(NODE_COUNT)}]
    assert pq.read_table("new.parquet")["prediction"] == nodelore.load("run").predictions["prediction"]


def test_refresh_publishes_cache_hits(client, project):
    overrides = [write_plugin("refreshed_letters")]
    assert flows.refresh("run.yaml", overrides).trained
    Path("nodes.csv").write_text(Path("nodes.csv").read_text() + "new,gill reef,\n")
    assert run(["refresh", "run.yaml", *overrides]) == 0
    flow_run, task_states = read_last_run(client)
    assert task_states == list_completed_tasks(
        "load", "predict nature", "nodes: tfidf", "nodes: refreshed_letters:Letters", "save nature"
    )
    [cache] = read_artifacts(client, flow_run)["cache"]
    assert (cache["encoded"], cache["cached"], cache["cache hits"]) == ("1", "90", "98.9%")


def test_refresh_publishes_reasons_for_keeping_the_model(client, project):
    assert run(["train", "run.yaml", "epochs=10", "--no-prefect"]) == 0
    assert run(["refresh", "run.yaml", "epochs=1", "model=mlp", "wide=none", "deep=random-dense", "--retrain"]) == 0
    flow_run, _ = read_last_run(client)
    assert "worse beyond noise" in read_artifacts(client, flow_run)["retraining"][0]["reason"]


@pytest.mark.parametrize(
    ("status", "failure_count", "request_count", "exit_status"), [(503, 2, 4, 0), (503, 9, 3, 1), (401, 1, 1, 1)]
)
def test_only_transient_errors_are_retried(
    client, project, monkeypatch, status, failure_count, request_count, exit_status
):
    monkeypatch.setattr(retries, "RETRY_DELAYS_SECONDS", [0, 0])
    with serve_endpoint() as endpoint:
        endpoint.response_overrides = [lambda _: (status, {}, {})] * failure_count
        deep = f"features.deep={{type: endpoint, model: m, base_url: '{endpoint.url}', retries: 0}}"
        assert run(["featurize", "run.yaml", deep]) == exit_status
    assert len(endpoint.requests) == request_count


@pytest.mark.parametrize(
    ("error", "cause", "expected"),
    [
        (ConfigError(), ConnectionResetError(), True),
        (StorageError(), TimeoutError(), True),
        (StorageError(), PermissionError(), False),
        (StorageError(), RuntimeError("Unable to locate credentials"), False),
        (DataError(), FileNotFoundError(), False),
        (MemoryError(), None, False),
    ],
)
def test_is_retryable_classifies_chained_errors(error, cause, expected):
    error.__cause__ = cause
    assert retries.is_retryable(error) == expected


def test_task_states_are_written_when_events_are_lost(client, project, monkeypatch):
    monkeypatch.setattr(EventsWorker, "send", lambda *_: None)
    monkeypatch.setattr(tasks, "_SYNC_TIMEOUT_SECONDS", 0)
    assert run(["train", "run.yaml", "label=null"]) == 1
    assert read_last_run(client)[1] == [("read nature", "Completed"), ("check", "Failed")]


def test_a_run_in_a_bucket_is_trained_and_refreshed_from_its_stored_parameters(client, project, bucket):
    assert run(["refresh", "run.yaml", "train.epochs=2", "-o", f"{bucket}/run"]) == 0
    parameters = read_last_run(client)[0].parameters
    assert parameters["config"]["output"] == f"{bucket}/run"
    assert not flows.refresh(**parameters).trained
