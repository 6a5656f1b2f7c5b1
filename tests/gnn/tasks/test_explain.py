from dataclasses import replace

import numpy as np
import pytest

from tests.gnn.graphs import build_community_graph, build_features, build_graph, fit_model

GRAPH, FEATURES = build_community_graph()


@pytest.mark.parametrize("model", ["gcniii", {"gamma": 0.3}, "linear", "imlinear", "mlp"])
def test_an_explanation_agrees_with_the_prediction_and_the_graph(model):
    result = fit_model(GRAPH, FEATURES, model, epochs=10, seeds=[0, 1])
    rows, neighbours = np.arange(0, 240, 7), set(zip(GRAPH.sources, GRAPH.targets, strict=True))
    _, explanations = result.predictor.bind_graph(GRAPH, FEATURES).explain(rows, top=3)
    for row, explanation in zip(rows, explanations, strict=True):
        assert explanation.prediction == result.predictions["prediction"][row].as_py()
        assert explanation.confidence == pytest.approx(result.predictions["confidence"][row].as_py())
        assert 0 <= explanation.wide_share == pytest.approx(1 - explanation.deep_share)
        assert all(FEATURES.wide[block].matrix[row, column] for block, column, _ in explanation.columns)
        assert all({(row, other), (other, row)} & neighbours for other, _ in explanation.neighbours)
        assert not (explanation.neighbours and model in ("linear", "mlp"))


def test_word_contribution_equals_the_logit_change_on_ablation():
    words = FEATURES.wide[0].matrix
    graph = build_graph(240, [], [], {"label": np.arange(240) % 3 == 0})
    features = replace(build_features(words, words), deep=())
    predictor = fit_model(graph, features, "linear", scale_features=False).predictor
    _, [before] = predictor.bind_graph(graph, features).explain(np.array([3]))
    _, column, contribution = before.columns[-1]
    ablated = words.tolil()
    ablated[3, column] = 0
    ablated_features = replace(build_features(words, ablated.tocsr()), deep=())
    _, [after] = predictor.bind_graph(graph, ablated_features).explain(np.array([3]))
    probability = after.confidence if after.prediction == before.prediction else 1 - after.confidence
    log_odds = [np.log(p / (1 - p)) for p in (before.confidence, probability)]
    assert log_odds[0] - log_odds[1] == pytest.approx(2 * contribution, abs=1e-3)


@pytest.mark.parametrize("gamma", ["auto", 0.5])
def test_the_top_columns_of_a_class_are_its_indicative_words(gamma):
    columns = fit_model(GRAPH, FEATURES, {"gamma": gamma}).predictor.bind_graph(GRAPH, FEATURES).rank_wide_columns(3)
    for class_index, name in enumerate("abc"):
        assert [column % 3 for _, column, _ in columns[name]] == [class_index] * 3
