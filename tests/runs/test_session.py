"""Reuse of features and networks between requests, and its invalidation."""

import os
import pickle
import weakref
from collections import Counter
from dataclasses import FrozenInstanceError, replace

import numpy as np
import pyarrow as pa
import pytest

import nodelore
from nodelore.featurizers.bundle import FeaturizerBundle
from nodelore.gnn.models.network import Network
from nodelore.runs import jobs
from nodelore.runs.config_file import load_config
from tests.projects import NODE_COUNT, build_grown_tables, build_tables

FAST_SETTINGS = {"wide": "tfidf", "deep": "tfidf", "layers": 2, "hidden": 16, "epochs": 5, "kernels": "torch"}

REQUESTS = {
    "node": [
        lambda run: run.predict(),
        lambda run: run.explanations("007"),
        lambda run: run.predict(top_k=2),
        lambda run: run.embeddings(),
    ],
    "link": [
        lambda run: run.recommend("007", 3),
        lambda run: run.score_pairs([("001", "002")]),
        lambda run: run.embeddings(of="edges"),
    ],
    "edge": [lambda run: run.score_pairs([("001", "002")]), lambda run: run.predict(), lambda run: run.embeddings()],
}


@pytest.fixture
def call_counts(monkeypatch):
    """The numbers of graphs featurized and of networks built."""
    counts = Counter()

    def count_calls(owner, method_name, key):
        method = getattr(owner, method_name)
        monkeypatch.setattr(owner, method_name, lambda *args, **kwargs: counts.update([key]) or method(*args, **kwargs))

    count_calls(FeaturizerBundle, "transform", "featurize")
    count_calls(Network, "__init__", "build")
    return counts


def train_in_memory(nodes=None):
    default_nodes, edges = build_tables()
    graph = nodelore.read(nodes=default_nodes if nodes is None else nodes, edges=edges, label="topic")
    return nodelore.train(graph, **FAST_SETTINGS)


@pytest.mark.parametrize("task", REQUESTS)
def test_repeated_requests_featurize_and_build_once(project, call_counts, task):
    label = "relation" if task == "edge" else "topic"
    trained_run = jobs.train(load_config("run.yaml", [f"task={task}", f"label={label}", "epochs=3"]))
    for run in (trained_run, nodelore.load("run")):
        expected = [send_request(replace(run)) for send_request in REQUESTS[task]]  # Each copy has no session.
        call_counts.clear()
        assert [send_request(run) for send_request in REQUESTS[task] * 2] == expected * 2
        assert call_counts == {"featurize": 1, "build": 1}


def test_equal_tables_with_nulls_and_nan_reuse_session():
    def build_nodes():
        sizes = [None, float("nan"), *range(2, NODE_COUNT)]
        return build_tables()[0].append_column("size", pa.array(sizes, pa.float64()))

    run = train_in_memory(build_nodes())
    first, second = (run.open_session(nodes=build_nodes(), edges=build_tables()[1]) for _ in range(2))
    assert first is second


@pytest.mark.parametrize(("file_name", "old", "new"), [("nodes.csv", "wing", "reef"), ("edges.csv", '"001"', '"002"')])
def test_changed_file_with_same_size_and_mtime_invalidates_session(project, file_name, old, new):
    jobs.train(load_config("run.yaml", ["epochs=5"]))
    run, path = nodelore.load("run"), project / file_name
    session, initial_predictions, stat = run.open_session(), run.predict(), path.stat()
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert run.predict() == nodelore.load("run").predict() != initial_predictions
    assert session.predict() == initial_predictions


def test_table_modified_in_place_invalidates_session():
    sizes = np.arange(NODE_COUNT, dtype=np.float64)
    nodes, edges = build_tables()
    nodes = nodes.append_column("size", pa.array(sizes))  # Shares its memory with `sizes`.
    graph = nodelore.read(nodes=nodes, edges=edges, label="topic")
    run = nodelore.train(graph, **FAST_SETTINGS | {"deep": "numeric"})
    initial_predictions = run.predict(nodes=nodes, edges=edges)
    sizes[:10] = 80
    assert run.predict(nodes=nodes, edges=edges) != initial_predictions


def test_changed_template_invalidates_session():
    run, tables = train_in_memory(), build_grown_tables()
    assert run.predict(**tables) != run.predict(**tables, text="wing {title}")


def test_each_graph_of_joint_run_keeps_its_session(call_counts):
    nodes, edges = build_tables()
    graphs = {name: nodelore.read(nodes=nodes, edges=edges, label="topic") for name in ("first", "second")}
    run = nodelore.train(graphs, **FAST_SETTINGS)
    call_counts.clear()
    for name in [*graphs, *graphs]:
        assert run.predict(name=name)["graph"][0].as_py() == name
    assert call_counts == {"featurize": 2, "build": 2}


def test_session_does_not_read_files_again(project):
    jobs.train(load_config("run.yaml", ["epochs=3"]))
    session = nodelore.load("run").open_session()
    (project / "nodes.csv").unlink()
    assert session.explain_node("007").prediction == session.predict()["prediction"][7].as_py()


def test_invalid_request_fails_before_featurization(call_counts):
    run = train_in_memory()
    call_counts.clear()
    for send_request in (lambda: run.predict(top_k=-1), lambda: run.explain("absent"), run.recommend):
        with pytest.raises(nodelore.NodeloreError):
            send_request()
    assert not call_counts


def test_sessions_are_not_pickled_and_are_released_with_run():
    run = train_in_memory()
    predictions = run.predict()
    assert b"InferenceSession" not in pickle.dumps(run)
    assert pickle.loads(pickle.dumps(run)).predict() == predictions
    session_reference = weakref.ref(run.open_session())
    del run
    assert session_reference() is None


def test_run_is_immutable():
    with pytest.raises(FrozenInstanceError):
        train_in_memory().metrics = {}
