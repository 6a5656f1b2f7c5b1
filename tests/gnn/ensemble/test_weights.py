import json

import numpy as np
import pytest
import torch
from torch.nn import functional

from nodelore.gnn.ensemble.base import EnsembleMember
from nodelore.gnn.ensemble.registry import ENSEMBLE_MEMBERS, OUTPUT_NAMES
from nodelore.gnn.ensemble.weights import fit_ensemble_weights
from nodelore.gnn.predictor import Predictor
from nodelore.gnn.tasks import node, node_ensemble, node_head
from nodelore.pipeline.errors import DataError
from tests.gnn.graphs import build_community_graph, build_features, build_graph, fit_model

GRAPH, FEATURES = build_community_graph()


class OracleMember(EnsembleMember):
    """Reads the class from the node index. `similar_nodes: 1` enables it."""

    output_names = ("oracle",)

    @staticmethod
    def is_enabled(model_config):
        return model_config.similar_nodes == 1

    def predict_outputs(self, data):
        return {"oracle": 20 * torch.eye(3)[torch.arange(data.num_nodes) % 3]}


def register_oracle_member(monkeypatch):
    """Register the member first, so that the columns of all other members move."""
    monkeypatch.setattr(node_ensemble, "ENSEMBLE_MEMBERS", (OracleMember, *ENSEMBLE_MEMBERS))
    for module in (node, node_head):
        monkeypatch.setattr(module, "OUTPUT_NAMES", (OUTPUT_NAMES[0], "oracle", *OUTPUT_NAMES[1:]))


def load_and_predict(directory):
    return Predictor.load(directory).bind_graph(GRAPH, FEATURES).predict()


@pytest.mark.parametrize("has_output_names", [True, False])
def test_a_saved_run_predicts_the_same_after_a_member_is_added(tmp_path, monkeypatch, has_output_names):
    for module in (node, node_head):  # A run without the names of its outputs has those of the first release.
        monkeypatch.setattr(module, "OUTPUT_NAMES", node._DEFAULT_SAVED_OUTPUTS)
    result = fit_model(GRAPH, FEATURES, epochs=2)
    result.predictor.save(tmp_path)
    if not has_output_names:
        metadata = json.loads((tmp_path / "network.json").read_text())
        del metadata["ensemble_outputs"]
        (tmp_path / "network.json").write_text(json.dumps(metadata))
    register_oracle_member(monkeypatch)
    assert load_and_predict(tmp_path).equals(result.predictions)


def test_a_registered_member_is_weighted_saved_and_then_required(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        register_oracle_member(patch)
        result = fit_model(GRAPH, FEATURES, {"similar_nodes": 1}, epochs=2)
        assert result.metrics["graphs"]["graph"]["blend"]["oracle"] > 0
        assert result.metrics["test"]["mean"] == 1
        result.predictor.save(tmp_path)
        assert load_and_predict(tmp_path).equals(result.predictions)
    with pytest.raises(DataError, match="oracle"):
        Predictor.load(tmp_path)


def test_weights_calibrate_and_drop_an_uninformative_output():
    torch.manual_seed(0)
    logits = 2 * torch.randn(4000, 4)
    y_true = logits.softmax(1).multinomial(1)[:, 0]
    outputs = [4 * logits, torch.randn(4000, 4)]
    weights, offsets = fit_ensemble_weights(outputs, torch.ones(2), y_true, functional.cross_entropy)
    assert weights.tolist() == pytest.approx([0.25, 0], abs=0.05)
    assert offsets.abs().max() < 0.15


@pytest.mark.parametrize("model", ["gcniii", "mlp"])
def test_confidence_matches_accuracy(model):
    rng = np.random.default_rng(0)
    label = rng.integers(3, size=3000)
    x = rng.standard_normal((3000, 200)) + 0.8 * np.eye(200)[label]
    graph = build_graph(3000, [], [], {"label": label}, split={"train": 0.1, "val": 0.3, "test": 0.6})
    result = fit_model(graph, build_features(x, x), {"type": model, "dropout": 0}, patience=None, epochs=30)
    is_test = np.asarray(result.predictions["split"]) == "test"
    assert result.predictions["confidence"].to_numpy()[is_test].mean() == pytest.approx(
        result.metrics["test"]["mean"], abs=0.05
    )
