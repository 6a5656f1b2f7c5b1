import numpy as np
import pytest

from nodelore.gnn.ensemble import k_neighbours
from nodelore.gnn.predictor import Predictor
from nodelore.pipeline import neighbours
from nodelore.pipeline.errors import ConfigError
from tests.gnn.graphs import build_features, build_graph, fit_model

RNG = np.random.default_rng(0)
CLUSTER = np.arange(1500) % 150
X = RNG.standard_normal((150, 40))[CLUSTER] + 0.1 * RNG.standard_normal((1500, 40))
GRAPH = build_graph(1500, [], [], {"label": RNG.integers(3, size=150)[CLUSTER]})


def test_member_learns_classes_that_are_not_linearly_separable(tmp_path):
    result = fit_model(GRAPH, build_features(X, X), epochs=2)
    baseline = fit_model(GRAPH, build_features(X, X), {"similar_nodes": 0}, epochs=2)
    assert result.metrics["test"]["mean"] > 0.97 > 0.7 > baseline.metrics["test"]["mean"]
    result.predictor.save(tmp_path)
    assert Predictor.load(tmp_path).bind_graph(GRAPH, build_features(X, X)).predict().equals(result.predictions)


def test_the_number_of_reference_nodes_is_limited(monkeypatch):
    monkeypatch.setattr(k_neighbours, "_MAX_REFERENCE_NODES", 500)
    assert 250 < len(fit_model(GRAPH, build_features(X, X), epochs=1).predictor.task.state["voters.0"]) <= 500


def test_member_needs_embeddings():
    with pytest.raises(ConfigError, match="needs embeddings"):
        fit_model(GRAPH, build_features(X[:, :4]), {"similar_nodes": 5})


def test_approximate_search_predicts_the_same_after_loading(tmp_path, monkeypatch):
    monkeypatch.setattr(neighbours, "_CANDIDATES_PER_CENTROID", 200)
    monkeypatch.setattr(neighbours, "_SAMPLE_STRIDE", 1)
    result = fit_model(GRAPH, build_features(X, X), epochs=2)
    assert len(result.predictor.task.state["centres.0"]) > 20
    assert result.metrics["test"]["mean"] > 0.97
    result.predictor.save(tmp_path)
    assert Predictor.load(tmp_path).bind_graph(GRAPH, build_features(X, X)).predict().equals(result.predictions)
