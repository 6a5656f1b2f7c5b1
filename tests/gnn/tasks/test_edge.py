import numpy as np
import pytest

from nodelore.gnn.config import describe_models
from nodelore.pipeline.features import FeatureBlock
from tests.gnn.graphs import build_features, build_graph, fit_model, generate_communities


@pytest.mark.parametrize("model", list(describe_models()))
def test_every_model_classifies_edges(model):
    group, sources, targets, features = generate_communities()
    graph = build_graph(
        240, sources, targets, edge_columns={"type": 10 * group[sources] + group[targets]}, label="type"
    )
    result = fit_model(graph, features, model, "edge", epochs=20)
    assert result.metrics["test"]["mean"] > 0.7
    assert result.predictions["source"].to_pylist() == [f"n{row}" for row in sources]
    scored = result.predictor.bind_graph(graph, features).score_pairs(
        np.append(sources[:9], 1), np.append(targets[:9], 1)
    )
    assert scored["prediction"][:9].equals(result.predictions["prediction"][:9])


def test_a_label_does_not_leak_through_the_inverse_edge():
    rng = np.random.default_rng(0)
    sources, targets = rng.integers(400, size=(2, 2000))
    types = {"type": np.tile(rng.choice(["x", "y"], 2000), 2)}
    graph = build_graph(400, [*sources, *targets], [*targets, *sources], edge_columns=types, label="type")
    result = fit_model(
        graph, build_features(rng.standard_normal((400, 48))), {"type": "cen-dgcnn", "layers": 2}, "edge"
    )
    assert result.metrics["test"]["mean"] == pytest.approx(0.5, abs=0.07)


def test_edge_features_reach_the_head():
    _, sources, targets, features = generate_communities()
    kind = np.arange(len(sources)) % 2
    edge_block = FeatureBlock(np.random.default_rng(0).standard_normal((2, 48), np.float32), "edge")
    features = build_features(features.deep[0].matrix, edge=edge_block, edge_row_indices=kind)
    graph = build_graph(240, sources, targets, edge_columns={"fraud": kind}, label="fraud")
    assert fit_model(graph, features, task="edge").metrics["test"]["mean"] > 0.95
