from dataclasses import replace

import numpy as np
import pytest
import torch

from nodelore.gnn.config import ModelConfig, TrainConfig
from nodelore.gnn.predictor import Predictor
from nodelore.gnn.presets import list_preset_names, load_preset
from nodelore.pipeline.errors import ConfigError, DataError
from nodelore.pipeline.features import FeatureBlock
from nodelore.pipeline.settings import parse_settings
from tests.gnn.graphs import build_community_graph, build_features, build_graph, fit_model, generate_communities

GRAPH, FEATURES = build_community_graph()


@pytest.mark.parametrize("model", ["gcniii", "cen-dgcnn"])
def test_predictions_depend_on_seed_but_not_thread_count(model):
    def predict_confidences(seed, threads):
        previous_threads = torch.get_num_threads()
        torch.set_num_threads(threads)
        try:
            return fit_model(GRAPH, FEATURES, model, seeds=[seed], epochs=8).predictions["confidence"].to_numpy()
        finally:
            torch.set_num_threads(previous_threads)

    assert np.array_equal(predict_confidences(0, 2), predict_confidences(0, 2))
    assert predict_confidences(0, 1) == pytest.approx(predict_confidences(0, 2), abs=1e-3)
    assert predict_confidences(1, 2) != pytest.approx(predict_confidences(0, 2), abs=1e-3)


def test_early_stopping_restores_the_best_epoch():
    result = fit_model(
        GRAPH, FEATURES, {"type": "mlp", "dropout": 0}, epochs=300, patience=5, weight_decay=0, stop_on="loss"
    )
    best_index = int(np.argmin(result.history["val_loss"]))
    assert len(result.history) == best_index + 6 < 300
    assert result.metrics["val"]["mean"] == result.history["val_score"][best_index].as_py()
    assert np.flatnonzero(result.history["kept"]).tolist() == [best_index]


def test_all_splits_and_seeds_train_but_only_first_split_predicts():
    graph, _ = build_community_graph(split={"repeats": 3})
    result = fit_model(graph, FEATURES, seeds=[0, 1], epochs=3)
    assert len(result.metrics["test"]["runs"]) == 6
    assert result.predictions.equals(fit_model(GRAPH, FEATURES, seeds=[0, 1], epochs=3).predictions)


def test_scores_are_null_without_held_out_labels():
    metrics = fit_model(build_community_graph(split="train")[0], FEATURES, epochs=3).metrics
    assert metrics["val"] is metrics["test"] is None


@pytest.mark.parametrize(("factor", "offset"), [(1000, 0), (0.001, 0), (0.1, 20)])
def test_predictions_are_invariant_to_feature_scale(factor, offset):
    rescaled = build_features(FEATURES.deep[0].matrix * factor + offset, FEATURES.wide[0].matrix * factor)
    actual, expected = (
        fit_model(GRAPH, features, epochs=10).predictions["confidence"].to_numpy() for features in (rescaled, FEATURES)
    )
    assert actual == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("task", ["node", "link"])
@pytest.mark.parametrize("model", ["gcniii", "cen-dgcnn"])
def test_predictor_round_trips_through_save_and_load(tmp_path, model, task):
    labels, sources, targets, _ = generate_communities()
    graph = build_graph(240, sources, targets, {"label": labels}, {"type": np.array(["x", "y"])[sources % 2]})
    result = fit_model(graph, FEATURES, model, task, seeds=[0, 1], epochs=3)
    result.predictor.save(tmp_path)
    loaded, original = (
        predictor.bind_graph(graph, FEATURES) for predictor in (Predictor.load(tmp_path), result.predictor)
    )
    if task == "node":
        assert loaded.predict().equals(result.predictions)
    else:
        assert loaded.score_pairs(sources, targets).equals(original.score_pairs(sources, targets))
    assert loaded.embed_nodes()["id"].to_pylist() == graph.ids.to_pylist()
    assert loaded.embed_edges().equals(original.embed_edges())


def test_learnable_features_are_updated():
    initial_values = np.random.default_rng(0).standard_normal((240, 16), np.float32)
    result = fit_model(
        GRAPH, replace(FEATURES, wide=(), deep=(FeatureBlock(initial_values, "learnable", trainable=True),)), "gcn"
    )
    assert not np.allclose(result.predictor.weights[0]["deep.projections.0.features.0"], initial_values, atol=0.05)
    assert result.metrics["test"]["mean"] > 0.7


def test_mismatched_feature_space_or_row_count_raises():
    predictor = fit_model(GRAPH, FEATURES, epochs=1).predictor
    with pytest.raises(DataError, match="deep features are in another feature space"):
        predictor.bind_graph(GRAPH, replace(FEATURES, deep=FEATURES.wide))
    with pytest.raises(DataError, match="240 nodes, but its features have 60 rows"):
        predictor.bind_graph(GRAPH, generate_communities(60)[3])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({}, "no node labels"),
        ({"label": ["a"] * 3}, "at least two"),
        ({"label": [1, 2, 1], "split": ["test"] * 3}, "train"),
    ],
)
def test_unusable_labels_raise(columns, message):
    with pytest.raises((ConfigError, DataError), match=message):
        fit_model(build_graph(3, [0], [1], columns), build_features(np.eye(3)))


def test_missing_gpu_raises():
    with pytest.raises(ConfigError, match="device is cuda:99"):
        fit_model(GRAPH, FEATURES, device="cuda:99")


@pytest.mark.parametrize("name", list_preset_names())
def test_preset_sets_every_data_dependent_default(name):
    preset = load_preset(name)
    model, train = parse_settings(ModelConfig, preset["model"]), parse_settings(TrainConfig, preset["train"])
    assert None not in (model.dropout, train.weight_decay, train.layer_weight_decay, train.stop_on)
    assert None not in (model.hidden, model.layers, train.consistency)
    assert not model.uses_wide_ensemble
    assert preset["features"]["deep"]["name"] == "features"


def test_small_scale_column_is_not_treated_as_constant():
    rng = np.random.default_rng(0)
    fraction = 0.1 * GRAPH.labels.codes + 0.01 * rng.standard_normal(240)
    numbers = np.column_stack([1e7 * rng.random(240), 1e9 * rng.random(240), fraction, np.full(240, 7.1)])
    assert fit_model(GRAPH, build_features(numbers), "mlp").metrics["test"]["mean"] > 0.9
