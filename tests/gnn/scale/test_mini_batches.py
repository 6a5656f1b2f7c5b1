import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nodelore.gnn import defaults, inputs
from nodelore.gnn.config import NodeTaskConfig, TrainConfig, describe_models
from nodelore.gnn.models.config import GcniiiConfig
from nodelore.gnn.predictor import Predictor
from nodelore.gnn.scale import memory_plan, partition
from nodelore.gnn.scale.memory import estimate_memory
from nodelore.gnn.scale.subgraphs import ClusterSampler
from nodelore.gnn.training.batches import load_graphs
from nodelore.gnn.training.checks import validate_training_job
from nodelore.gnn.training.job import execute_plan
from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.features import FeatureBlock
from nodelore.pipeline.graph import SplitRole
from tests.gnn.graphs import (
    build_community_graph,
    build_features,
    build_graph,
    build_plan,
    build_topic_graph,
    compute_tfidf_features,
    fit_model,
    generate_communities,
)

CPU = torch.device("cpu")
GRAPH, FEATURES = build_community_graph(900)


def build_graph_data(graph, features):
    return load_graphs(build_plan(graph, features, task="link")).graph_data["graph"]


def densify_adjacency(data):
    return data.adjacency.build_matrix(data.adjacency.pair_weights, 0).to_scipy().toarray()


@given(node_count=st.integers(20, 80), batch_count=st.integers(1, 5), seed=st.integers(0, 1000))
def test_epoch_covers_each_node_once_with_its_features_and_induced_edges(node_count, batch_count, seed):
    rng = np.random.default_rng(seed)
    sources, targets = rng.integers(node_count, size=(2, 2 * node_count))
    graph = build_graph(node_count, sources, targets, edge_columns={"weight": rng.random(2 * node_count) + 0.1})
    full = build_graph_data(graph, build_features(rng.standard_normal((node_count, 40))))
    sampler = ClusterSampler.from_graph(full, batch_count, CPU)
    subgraphs = [sampler.load_subgraph(clusters, batch_count) for clusters in sampler.sample_clusters(batch_count, rng)]
    assert sorted(np.concatenate([subgraph.node_index for subgraph in subgraphs])) == list(range(node_count))
    for subgraph in subgraphs:
        nodes, edges, topology = subgraph.node_index, subgraph.edge_index, subgraph.data.topology
        assert sorted(edges) == np.flatnonzero(np.isin(sources, nodes) & np.isin(targets, nodes)).tolist()
        assert np.array_equal(nodes[[topology.sources, topology.targets]], [sources[edges], targets[edges]])
        assert subgraph.data.deep[0].to_tensor().equal(full.deep[0].to_tensor()[nodes])
        assert densify_adjacency(subgraph.data) == pytest.approx(densify_adjacency(full)[nodes][:, nodes])


@pytest.mark.parametrize("in_subprocess", [False, True])
def test_partition_recovers_planted_clusters(monkeypatch, in_subprocess):
    monkeypatch.setattr(partition, "_MAX_IN_PROCESS_PAIRS", 0 if in_subprocess else 10**6)
    sources, targets = build_graph_data(GRAPH, FEATURES).topology.pairs
    clusters = partition.partition_graph(900, sources, targets, 3)
    assert np.bincount(clusters).min() > 280
    assert (clusters[sources] != clusters[targets]).mean() < 0.15


@pytest.mark.parametrize("model", list(describe_models()))
def test_node_accuracy_is_close_to_full_batch(model):
    full, batched = (
        fit_model(GRAPH, FEATURES, model, epochs=epochs, batch_nodes=size) for epochs, size in ((30, "all"), (10, 300))
    )
    assert batched.metrics["test"]["mean"] > full.metrics["test"]["mean"] - 0.04
    assert (batched.train.batch_nodes, batched.train.patience, full.train.patience) == (300, 34, 100)


@pytest.mark.parametrize("model", ["gcniii", "cen-dgcnn"])
@pytest.mark.parametrize("task", ["link", "edge"])
def test_pair_task_score_is_close_to_full_batch(model, task):
    labels, sources, targets, features = generate_communities(900, community_count=20 if task == "link" else 3)
    columns = {"label": labels[sources], "type": np.array(["x", "y"])[sources % 2], "weight": 1.0 + targets % 3}
    graph = build_graph(900, sources, targets, edge_columns=columns, label="label", labels_on="edges")
    full, batched = (
        fit_model(graph, features, model, task, epochs=epochs, batch_nodes=size)
        for epochs, size in ((24, "all"), (10, 300))
    )
    assert batched.metrics["test"]["mean"] > max(0.8, full.metrics["test"]["mean"] - 0.04)


def test_predictions_round_trip_and_ignore_test_labels(tmp_path):
    result = fit_model(GRAPH, FEATURES, epochs=4, batch_nodes=300)
    result.predictor.save(tmp_path)
    assert Predictor.load(tmp_path).bind_graph(GRAPH, FEATURES).predict().equals(result.predictions)
    codes, test_rows = GRAPH.labels.codes.copy(), GRAPH.labels.select_rows(0, SplitRole.TEST)
    codes[test_rows] = np.random.default_rng(0).permutation(codes[test_rows])
    scrambled = replace(GRAPH, labels=replace(GRAPH.labels, codes=codes))
    assert fit_model(scrambled, FEATURES, epochs=4, batch_nodes=300).predictions.equals(result.predictions)


def build_unclustered_graph(node_count=3000):
    """Edges are informative about the classes but form no clusters, and the node features are weak."""
    rng = np.random.default_rng(0)
    labels, sources = np.arange(node_count) % 6, rng.integers(node_count, size=10 * node_count)
    targets = rng.integers(node_count // 6, size=len(sources)) * 6 + (sources + rng.integers(2, size=len(sources))) % 6
    x = rng.standard_normal((node_count, 48)) + 0.15 * rng.standard_normal((6, 48))[labels]
    return build_graph(node_count, sources, targets, {"label": labels}), build_features(x)


def test_unclustered_graph_ends_in_full_batch_by_default(monkeypatch, caplog):
    monkeypatch.setattr(defaults, "_LARGE_GRAPH_NODES", 1000)
    monkeypatch.setattr(defaults, "_PATIENCE_STEPS", 40)
    settings = {}, {"batch_nodes": "all"}
    default, full = (fit_model(*build_unclustered_graph(), epochs=150, **overrides) for overrides in settings)
    assert (default.train.batch_nodes, default.train.final_batch_nodes) == (375, "all")
    assert default.metrics["test"]["mean"] > full.metrics["test"]["mean"] - 0.02
    assert default.history["epoch"].to_pylist() == list(range(1, len(default.history) + 1))
    assert default.metrics["val"]["mean"] == default.history.filter(default.history["kept"])["val_score"][0].as_py()
    assert "can cost accuracy" not in caplog.text
    fit_model(*build_unclustered_graph(), epochs=1, batch_nodes=375)
    assert "can cost accuracy" in caplog.text


def test_batches_without_labels_or_edges_are_tolerated():
    graph, features = build_community_graph(900, split={"shots": 2})
    assert fit_model(graph, features, epochs=6, batch_nodes=64).metrics["test"]["mean"] > 0.6
    edgeless = build_graph(900, [], [], {"label": np.arange(900) % 3})
    assert fit_model(edgeless, features, epochs=6, batch_nodes=300).metrics["test"]["mean"] > 0.7


def test_learnable_features_train_in_mini_batches():
    initial_values = np.random.default_rng(0).standard_normal((900, 16), np.float32)
    features = replace(FEATURES, wide=(), deep=(FeatureBlock(initial_values, "learnable", trainable=True),))
    assert fit_model(GRAPH, features, "gcn", epochs=15, batch_nodes=300).metrics["test"]["mean"] > 0.7


@pytest.mark.parametrize(("width", "kernels"), [(32, "numba"), (40, "numba"), (40, "torch")])
def test_memory_mapped_block_is_not_copied_and_gives_same_predictions(tmp_path, monkeypatch, width, kernels):
    np.save(tmp_path / "x.npy", 3 + FEATURES.deep[0].matrix[:, :width])
    matrix = np.load(tmp_path / "x.npy", mmap_mode="r")
    features, settings = replace(FEATURES, deep=(FeatureBlock(matrix, "deep"),)), {"epochs": 5, "kernels": kernels}
    copied = fit_model(GRAPH, features, **settings).predictions["confidence"].to_numpy()
    monkeypatch.setattr(inputs, "_MAX_COPIED_BYTES", 0)
    plan = build_plan(GRAPH, features, **settings)
    assert load_graphs(plan).graph_data["graph"].deep[0].matrix.data_ptr() == matrix.ctypes.data
    assert execute_plan(plan).predictions["confidence"].to_numpy() == pytest.approx(copied, abs=1e-4)


def test_holdout_size_does_not_affect_patience():
    graphs = {
        "small": build_topic_graph(["cat", "dog"], 60),
        "large": build_topic_graph(["sun", "ice"], 640, holdout=True),
    }
    assert build_plan(graphs, compute_tfidf_features(graphs), batch_nodes=64).config.patience == 100


@pytest.mark.parametrize("settings", [{"epochs": 2}, {"epochs": 2, "patience": None}])
def test_skipped_final_phase_logs_warning(caplog, settings):
    fit_model(*build_unclustered_graph(600), batch_nodes=75, final_batch_nodes="all", **settings)
    assert "can cost accuracy" in caplog.text


def test_resolved_settings_reproduce_the_run(monkeypatch):
    monkeypatch.setattr(defaults, "_LARGE_GRAPH_NODES", 1000)
    monkeypatch.setattr(defaults, "_PATIENCE_STEPS", 10)
    first = fit_model(*build_unclustered_graph(1200), epochs=20)
    rerun = fit_model(*build_unclustered_graph(1200), first.model.model_dump(by_alias=True), **first.train.model_dump())
    assert (first.train.batch_nodes, rerun.train) == (150, first.train)
    assert rerun.predictions.equals(first.predictions)


@pytest.fixture
def missing_pymetis(monkeypatch):
    monkeypatch.setitem(sys.modules, "pymetis", None)


def test_default_job_trains_in_full_batch_without_pymetis(monkeypatch, missing_pymetis):
    monkeypatch.setattr(defaults, "_LARGE_GRAPH_NODES", 1000)
    graph, features = build_unclustered_graph(1200)
    default, full = fit_model(graph, features, epochs=3), fit_model(graph, features, epochs=3, batch_nodes="all")
    assert (default.train.batch_nodes, default.train.final_batch_nodes) == ("all", None)
    assert default.predictions.equals(full.predictions)


def test_single_batch_does_not_need_pymetis(missing_pymetis):
    assert len(fit_model(GRAPH, FEATURES, epochs=2, batch_nodes=900).history) == 2


def test_requested_mini_batches_without_pymetis_raise_before_featurizing(missing_pymetis):
    with pytest.raises(ConfigError, match="mini-batches needs pymetis"):
        validate_training_job({"graph": GRAPH}, GcniiiConfig(), NodeTaskConfig(), TrainConfig(batch_nodes=300))


def test_job_too_large_for_full_batch_raises_without_pymetis(monkeypatch, missing_pymetis):
    graph, features = build_unclustered_graph()
    plan = build_plan(graph, features, {"layers": 64})
    estimate = estimate_memory(plan.size, plan.model, plan.task.spec, fused=True)
    free_bytes = estimate.weights + estimate.graph + 0.75 * estimate.step
    monkeypatch.setattr(memory_plan, "get_free_host_memory", lambda _: int(free_bytes))
    with pytest.raises(ConfigError, match="mini-batches needs pymetis"):
        fit_model(graph, features, {"layers": 64})
