import numpy as np
import pytest

from nodelore.gnn.scale import checkpoints
from nodelore.gnn.training import loop
from nodelore.gnn.training.job import execute_plan
from tests.gnn.graphs import (
    build_community_graph,
    build_features,
    build_graph,
    build_plan,
    fit_model,
    generate_communities,
)

GRAPH, FEATURES = build_community_graph(split={"shots": 5, "repeats": 2})


class SimulatedKill(Exception):
    pass


@pytest.fixture(autouse=True)
def checkpoint_every_epoch(monkeypatch):
    monkeypatch.setattr(checkpoints, "INTERVAL_SECONDS", 0)
    monkeypatch.setattr(checkpoints, "_MIN_INTERVAL_TO_WRITE_RATIO", 0)
    monkeypatch.setattr("os.fsync", lambda _: None)  # Hundreds of fsync calls would dominate the run time.


def build_callback(epochs, kill_after=None):
    def record_epoch(record):
        epochs.append(record["epoch"])
        if len(epochs) == kill_after:
            raise SimulatedKill

    return record_epoch


@pytest.mark.parametrize(
    ("model", "task", "batch_nodes"),
    [("gcniii", "node", "all"), ("cen-dgcnn", "node", 80), ("gcniii", "link", 80), ("gcniii", "edge", "all")],
)
def test_killed_job_resumes_to_same_result(tmp_path, model, task, batch_nodes):
    labels, sources, targets, _ = generate_communities()
    edge_graph = build_graph(
        240, sources, targets, edge_columns={"label": labels[sources]}, label="label", labels_on="edges"
    )
    job = GRAPH if task == "node" else edge_graph, FEATURES, model, task
    settings = {"epochs": 8, "seeds": [0, 1], "batch_nodes": batch_nodes}
    expected, resumed_epochs = fit_model(*job, **settings), []
    with pytest.raises(SimulatedKill):
        execute_plan(build_plan(*job, **settings), build_callback([], kill_after=12), tmp_path)
    resumed = execute_plan(build_plan(*job, **settings), build_callback(resumed_epochs), tmp_path)
    assert len(resumed_epochs) == len(expected.history) - 11
    assert resumed.predictions.equals(expected.predictions)
    assert resumed.metrics == expected.metrics
    assert resumed.history.drop_columns("seconds").equals(expected.history.drop_columns("seconds"))


def test_job_killed_in_final_phase_resumes_to_same_result(tmp_path):
    sources, targets = np.random.default_rng(0).integers(240, size=(2, 6000))
    job = build_graph(240, sources, targets, {"label": np.arange(240) % 3}), FEATURES
    settings = {"epochs": 16, "patience": 1, "batch_nodes": 64, "final_batch_nodes": "all"}
    expected, resumed_epochs = fit_model(*job, **settings), []
    assert len(expected.history) == 16
    with pytest.raises(SimulatedKill):
        execute_plan(build_plan(*job, **settings), build_callback([], kill_after=15), tmp_path)
    assert len(list(tmp_path.iterdir())) == 2
    resumed = execute_plan(build_plan(*job, **settings), build_callback(resumed_epochs), tmp_path)
    assert resumed.predictions.equals(expected.predictions)
    assert resumed_epochs == [15, 16]


@pytest.mark.parametrize("change", ["setting", "features", "labels", "corruption"])
def test_foreign_or_corrupt_checkpoint_is_ignored(tmp_path, change):
    with pytest.raises(SimulatedKill):
        execute_plan(build_plan(GRAPH, FEATURES, epochs=5), build_callback([], kill_after=4), tmp_path)
    graph = build_community_graph(split={"shots": 5, "repeats": 2, "seed": 1})[0] if change == "labels" else GRAPH
    features = (
        build_features(FEATURES.deep[0].matrix[::-1], FEATURES.wide[0].matrix) if change == "features" else FEATURES
    )
    for file in tmp_path.iterdir() if change == "corruption" else ():
        file.write_bytes(file.read_bytes()[:500])
    plan = build_plan(graph, features, epochs=5, lr=0.02 if change == "setting" else 0.01)
    execute_plan(plan, build_callback(epochs := []), tmp_path)
    assert epochs[0] == 1


def test_read_interval_does_not_change_result(monkeypatch):
    settings = {"epochs": 200, "patience": 1, "stop_on": "score"}
    expected = fit_model(GRAPH, FEATURES, **settings)
    monkeypatch.setattr(loop, "_get_read_interval", lambda _: 16)
    actual = fit_model(GRAPH, FEATURES, **settings)
    assert len(expected.history) < 200
    assert actual.history.drop_columns("seconds").equals(expected.history.drop_columns("seconds"))
    assert actual.predictions.equals(expected.predictions)


def test_joint_job_with_renamed_classes_does_not_resume(tmp_path):
    """The codes are the same, but the graphs no longer share their outputs."""
    labels, sources, targets, _ = generate_communities()
    features = dict.fromkeys("ab", FEATURES)
    original, renamed = (
        build_graph(240, sources, targets, {"label": np.array(list(class_names))[labels]})
        for class_names in ("abc", "xyz")
    )
    with pytest.raises(SimulatedKill):
        execute_plan(
            build_plan({"a": original, "b": original}, features, epochs=3), build_callback([], kill_after=3), tmp_path
        )
    execute_plan(build_plan({"a": original, "b": renamed}, features, epochs=3), build_callback(epochs := []), tmp_path)
    assert epochs == [1, 2, 3]


def test_unwritable_checkpoint_directory_warns_once_and_continues(tmp_path, caplog):
    (tmp_path / "file").touch()
    result = execute_plan(build_plan(GRAPH, FEATURES, epochs=3), checkpoint_directory=tmp_path / "file" / "x")
    assert len(result.history) == 6
    assert caplog.text.count("may not resume") == 1
