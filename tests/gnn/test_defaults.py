from dataclasses import replace

import numpy as np
import pytest

from nodelore.pipeline.graph import SplitRole
from tests.gnn.graphs import (
    build_features,
    build_graph,
    build_plan,
    build_topic_graph,
    compute_tfidf_features,
    fit_model,
    fit_on_tfidf,
)

TOPICS = ["art", "law", "sea"]


def resolve_settings(graph, *arguments, **settings):
    plan = build_plan({"graph": graph}, compute_tfidf_features({"graph": graph}), *arguments, **settings)
    return plan.model, plan.config


def test_few_labels_enable_consistency_loss_and_class_prior():
    few_shot_model, train = resolve_settings(build_topic_graph(TOPICS, 600, split={"shots": 5}))
    assert few_shot_model.class_prior and train.consistency
    supervised_model, train = resolve_settings(build_topic_graph(TOPICS, 600))
    assert not supervised_model.class_prior and not train.consistency
    assert supervised_model.layers < few_shot_model.layers


def test_heterophilous_graph_gets_higher_alpha():
    homophilous, heterophilous = (
        resolve_settings(build_topic_graph(TOPICS, homophily=homophily))[0] for homophily in (0.9, 0.1)
    )
    assert heterophilous.alpha > 0.5 > homophilous.alpha


def test_explicit_settings_are_kept_and_resolved_settings_reproduce_the_run():
    graph = build_topic_graph(TOPICS, split={"shots": 5})
    model, train = resolve_settings(graph, {"layers": 3, "class_prior": False}, consistency=0)
    assert (model.layers, model.class_prior, train.consistency) == (3, False, 0)
    first = fit_on_tfidf(graph, epochs=5)
    assert None not in first.model.model_dump().values()
    rerun = fit_on_tfidf(graph, first.model.model_dump(), **first.train.model_dump())
    assert rerun.predictions.equals(first.predictions)


def test_baseline_models_get_no_ensemble_or_consistency_loss():
    model, train = resolve_settings(build_topic_graph(TOPICS, split={"shots": 5}), "gcn")
    assert not (model.gamma or model.class_prior or model.wide_in_deep or train.consistency)


@pytest.mark.parametrize("split", [{"shots": 5}, None])
@pytest.mark.parametrize("model", ["gcniii", "cen-dgcnn"])
def test_scrambled_test_labels_change_no_prediction(model, split):
    graph = build_topic_graph(TOPICS, split=split)
    test_rows, codes = graph.labels.select_rows(0, SplitRole.TEST), graph.labels.codes.copy()
    codes[test_rows] = np.random.default_rng(0).integers(3, size=len(test_rows))
    scrambled = replace(graph, labels=replace(graph.labels, codes=codes))
    first, second = (fit_on_tfidf(variant, model, epochs=8) for variant in (graph, scrambled))
    assert first.predictions.equals(second.predictions)
    assert first.metrics["test"] != second.metrics["test"]


def test_balanced_class_weights_improve_rare_class_recall():
    rng = np.random.default_rng(0)
    rare = rng.random(1500) < 0.05
    graph, x = build_graph(1500, [], [], {"label": rare}), rng.standard_normal((1500, 2)) + 0.8 * rare[:, None]

    def compute_recall(**settings):
        result = fit_model(graph, build_features(x), "mlp", **settings)
        return np.asarray(result.predictions["prediction"])[rare].mean()

    assert compute_recall(class_weights="balanced", stop_on="loss") > 0.5 > compute_recall()


def test_training_can_stop_on_macro_f1():
    history = fit_on_tfidf(build_topic_graph(TOPICS), stop_on="macro_f1", epochs=20).history
    assert history["val_macro_f1"].filter(history["kept"])[0].as_py() == max(history["val_macro_f1"].to_pylist())
