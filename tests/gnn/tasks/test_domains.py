"""Several graphs in one result, and graphs with no training labels."""

from dataclasses import replace

import numpy as np
import pytest

import nodelore
from nodelore.gnn.config import NodeTaskConfig, TrainConfig
from nodelore.gnn.models.config import GcniiiConfig
from nodelore.gnn.objectives.label_encoder import LabelEncoder
from nodelore.gnn.predictor import Predictor
from nodelore.gnn.training.checks import validate_training_job
from nodelore.gnn.training.job import fit
from nodelore.pipeline.errors import ConfigError, DataError
from nodelore.pipeline.features import FeatureBlock
from tests.gnn.graphs import (
    build_features,
    build_graph,
    build_topic_graph,
    compute_tfidf_features,
    fit_model,
    fit_on_tfidf,
)

ARTS, FOODS = ["art", "law", "sea"], ["egg", "fig", "ham", "oat"]


@pytest.mark.parametrize("model", ["gcniii", "cen-dgcnn"])
def test_one_model_learns_graphs_with_different_classes(tmp_path, model):
    graphs = {"small": build_topic_graph(ARTS, 120), "large": build_topic_graph(FOODS, 800)}
    features = compute_tfidf_features(graphs)
    result = fit_model(graphs, features, {"type": model, "layers": 2}, epochs=30)
    assert result.model.class_embeddings
    result.predictor.save(tmp_path)
    loaded = Predictor.load(tmp_path)
    for (name, graph), classes in zip(graphs.items(), (ARTS, FOODS), strict=True):
        assert result.metrics["graphs"][name]["test"]["mean"] > 0.85
        unlabelled = replace(graph, labels=None), replace(features[name], class_values=None, classes=())
        table = loaded.bind_graph(*unlabelled, name).predict(top_k=9)
        assert sorted(table["top_classes"][0].as_py()) == classes
        expected = result.predictions.filter(np.asarray(result.predictions["graph"]) == name)
        assert table["confidence"].equals(expected["confidence"])


def test_graphs_in_different_feature_spaces_are_rejected_by_name():
    graphs = {"first": build_topic_graph(ARTS), "second": build_topic_graph(FOODS)}
    with pytest.raises(DataError, match='"second": its wide features are in another feature space'):
        fit_model(graphs, {name: compute_tfidf_features({name: graph})[name] for name, graph in graphs.items()})


def test_numbered_classes_share_outputs_only_with_equal_descriptions():
    def build_numbered_graph(*texts):
        return build_graph(40, [0], [1], {"label": np.arange(40) % 2}, classes=dict(enumerate(texts)))

    encoder = LabelEncoder.from_graphs(
        {
            "a": build_numbered_graph("cat", "dog"),
            "b": build_numbered_graph("oak", "elm"),
            "c": build_numbered_graph("cat", "dog"),
        }
    )
    assert encoder.output_indices == {"a": [0, 1], "b": [2, 3], "c": [0, 1]}
    assert encoder.domains == [[0, 1], [2, 3]]


def test_zero_shot_needs_no_training_and_propagates_over_the_edges():
    result = fit_on_tfidf(build_topic_graph(ARTS, holdout=True))
    assert not len(result.history) and not result.predictor.weights
    assert result.metrics["test"]["mean"] > 0.8  # Only 30% of the texts name their class.


def test_zero_shot_reads_meaning_with_a_sentence_model():
    texts = ["a purring kitten", "a barking puppy", "a galloping pony", "an oak table", "a leather sofa", "a stool"]
    graph = build_graph(6, [0, 3], [1, 4], {"text": texts}, holdout=True, classes=["animal", "furniture"])
    assert nodelore.train(graph).predictions["prediction"].to_pylist() == ["animal"] * 3 + ["furniture"] * 3


@pytest.mark.parametrize("transfer", [0, 0.5])
def test_the_labels_of_a_holdout_do_not_affect_predictions(transfer):
    holdout = build_topic_graph(FOODS, holdout=True)
    shuffled = replace(holdout, labels=replace(holdout.labels, codes=np.roll(holdout.labels.codes, 1)))
    first, second = (
        fit_on_tfidf({"source": build_topic_graph(ARTS), "new": graph}, {"transfer": transfer}, epochs=5)
        for graph in (holdout, shuffled)
    )
    assert first.predictions.equals(second.predictions)
    assert first.metrics["graphs"]["new"]["test"]["mean"] > 0.5 > second.metrics["graphs"]["new"]["test"]["mean"]


def test_a_holdout_with_trained_classes_uses_the_trained_model():
    graphs = {
        "source": build_topic_graph(ARTS, named_fraction=0),
        "new": build_topic_graph(ARTS[:2], seed=1, named_fraction=0, holdout=True),
    }
    result = fit_on_tfidf(graphs)
    assert result.metrics["graphs"]["new"]["test"]["mean"] > 0.9
    assert set(result.predictions["prediction"].to_pylist()[180:]) == set(ARTS[:2])


def test_class_descriptions_help_when_labels_are_few():
    graph = build_topic_graph(FOODS, 400, homophily=0.7, split={"shots": 1})
    on, off = (
        fit_on_tfidf(graph, {"class_prior": prior}, epochs=20).metrics["test"]["mean"] for prior in (True, False)
    )
    assert on > off + 0.05


def test_a_holdout_needs_text_and_the_node_task():
    graph = build_topic_graph(ARTS, holdout=True)
    with pytest.raises(ConfigError, match="needs a featurizer of text"):
        fit_model(graph, build_features(np.eye(180)))
    with pytest.raises(ConfigError, match="only the node task"):
        fit_on_tfidf(graph, task="link")


def test_zero_shot_does_not_force_the_classes_to_one_size():
    rng = np.random.default_rng(0)
    label, centres = np.minimum(np.arange(400), 40) % 4, rng.standard_normal((4, 64))
    x = 3 + centres[label] + rng.standard_normal((400, 64))
    graph = build_graph(400, [], [], {"label": np.array(FOODS)[label]}, holdout=True)
    class_blocks = (FeatureBlock((3 + centres).astype(np.float32), "deep"),)
    assert fit_model(graph, build_features(x, classes=class_blocks)).metrics["test"]["mean"] > 0.95


@pytest.mark.parametrize(
    ("labels", "settings", "message"),
    [([0, 1], {"holdout": True}, "no names to match"), (["x", "y"], {"split": "test"}, "holdout: true")],
)
def test_a_graph_does_not_inherit_the_classes_of_an_unrelated_one(labels, settings, message):
    source = build_graph(30, [0], [1], {"label": np.arange(30) % 3})
    other = build_graph(30, [0], [1], {"label": labels * 15}, **settings)
    with pytest.raises(ConfigError, match=message):
        validate_training_job({"source": source, "other": other}, GcniiiConfig(), NodeTaskConfig(), TrainConfig())


def test_pairs_get_the_classes_of_the_graph_that_is_named():
    def build_labelled_graph(values):
        return build_graph(60, range(59), range(1, 60), edge_columns={"label": (values * 30)[:59]}, labels_on="edges")

    graphs, features = (
        {"a": build_labelled_graph(["x", "y"]), "b": build_labelled_graph(["u", "v"])},
        build_features(np.eye(60)),
    )
    predictor = fit_model(graphs, dict.fromkeys(graphs, features), "gcn", "edge", epochs=2).predictor
    assert predictor.bind_graph(graphs["b"], features, "b").score_pairs([0], [5])["prediction"][0].as_py() in "uv"


def test_fine_tuning_starts_from_the_saved_wide_weights():
    graphs = {"graph": build_topic_graph(FOODS, 600, homophily=0.25, named_fraction=0)}
    features, few_shot = (
        compute_tfidf_features(graphs),
        {"graph": build_topic_graph(FOODS, 600, homophily=0.25, named_fraction=0, split={"shots": 1})},
    )
    first = fit_model(graphs, features, epochs=1)
    tuned, from_scratch = (
        fit(few_shot, features, first.model, NodeTaskConfig(), first.train, pretrained=pretrained).metrics["test"][
            "mean"
        ]
        for pretrained in (first.predictor, None)
    )
    assert tuned > from_scratch + 0.2
