"""Numeric and binary labels, from reading to a saved run's predictions and report."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import nodelore
from nodelore import NodeloreError

NODE_COUNT = 600


def generate_tables(node_count=NODE_COUNT, seed=0):
    rng = np.random.default_rng(seed)
    nodes = pd.DataFrame({"id": range(node_count), "x": rng.normal(size=node_count), "z": rng.normal(size=node_count)})
    edges = pd.DataFrame(rng.integers(node_count, size=(2 * node_count, 2)), columns=["source", "target"])
    return nodes, edges, nodes["x"] + 0.3 * rng.normal(size=node_count)


def read_graph(labels, **settings):
    nodes, edges, _ = generate_tables(len(labels))
    return nodelore.read(nodes=nodes.assign(y=list(labels)), edges=edges, label="y", **settings)


def select_predictions(run, y_true, role="test"):
    return run.predictions.to_pandas().assign(y_true=np.asarray(y_true)).query("split == @role")


def save_report(run, directory):
    run.save(directory)
    assert "fault" not in json.loads((directory / "report.json").read_text(encoding="utf-8"))
    return (directory / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (np.linspace(0, 50, 400).round(1), "number"),
        (np.arange(400) * 37 + 1000, "number"),
        ([f"{value:.2f}" for value in np.linspace(0, 9, 399)] + ["NA"], "number"),
        (np.arange(400) % 5 + 1.0, "class"),
        (np.arange(400) % 40, "class"),
        (np.arange(400) % 2 / 2, "class"),
    ],
)
def test_label_type_is_inferred(labels, expected):
    assert read_graph(labels).config.label_type == expected


@pytest.mark.parametrize(
    "labels", [np.arange(400) % 50 + 18, np.random.default_rng(0).geometric(0.15, 5000).clip(0, 30)]
)
def test_ambiguous_integers_require_label_type(labels):
    with pytest.raises(NodeloreError, match="label_type"):
        read_graph(labels)
    np.testing.assert_array_equal(read_graph(labels, label_type="number").labels.values, labels)


def test_invalid_number_names_its_row():
    with pytest.raises(NodeloreError, match=r'row 400: the label "y" is "tbd"'):
        read_graph([f"{value:.2f}" for value in np.linspace(0, 9, 399)] + ["tbd"])


def test_unlabelled_sentinel_is_not_a_number():
    labels = read_graph([-999.0, *np.linspace(0, 9, 99)], unlabelled=[-999]).labels
    assert not labels.is_labelled[0] and np.nanmin(labels.values) == 0


def test_label_in_another_unit_is_excluded():
    nodes, edges, y_true = generate_tables()
    graph = nodelore.read(nodes=nodes.assign(y=y_true, rescaled=np.exp(-y_true)), edges=edges, label="y")
    assert graph.nodes.column_names == ["x", "z"]


def test_regression_reports_scores_and_intervals_in_label_units(tmp_path):
    y_true = 5e6 + 1000 * generate_tables(3000)[2]
    run = nodelore.train(read_graph(y_true), epochs=40)
    assert run.predictions.column_names == ["graph", "id", "prediction", "lower", "upper", "split"]
    test = select_predictions(run, y_true)
    assert run.metrics["test"]["mean"] == pytest.approx(metrics.r2_score(test.y_true, test.prediction), abs=1e-4)
    assert run.metrics["test"]["mean"] > 0.85
    expected_mae = metrics.mean_absolute_error(test.y_true, test.prediction)
    assert run.metrics["others"]["mae"]["test"]["mean"] == pytest.approx(expected_mae, rel=1e-3)
    assert 0.86 < test.y_true.between(test.lower, test.upper).mean() < 0.94

    html = save_report(run, tmp_path / "run")
    assert "Predicted against actual" in html and "no better" not in html
    nodes, edges, _ = generate_tables(3000)
    reloaded = nodelore.load(tmp_path / "run").predict(nodes=nodes, edges=edges)
    np.testing.assert_allclose(reloaded["upper"], run.predictions["upper"], atol=1)
    explanation = run.explain(int(nodes["x"].idxmin()))
    assert explanation.confidence is None and explanation.words[0].word.startswith("x")
    assert explanation.words[0].contribution < 0


def test_training_label_outlier_does_not_affect_other_nodes():
    y_true = generate_tables()[2]
    y_true[0] = 1e9
    nodes, edges, _ = generate_tables()
    nodes = nodes.assign(y=y_true, split=np.resize(["train", "train", "train", "val", "test"], NODE_COUNT))
    assert nodelore.train(nodelore.read(nodes=nodes, edges=edges, label="y"), epochs=40).metrics["test"]["mean"] > 0.8


def test_edge_regression_scores_pairs():
    nodes, edges, _ = generate_tables()
    edges["amount"] = nodes["x"][edges["source"]].to_numpy() * 10
    run = nodelore.train(nodelore.read(nodes=nodes, edges=edges, label="amount"), task="edge", epochs=40)
    assert run.metrics["test"]["mean"] > 0.8
    assert run.score_pairs([(0, 1)]).column_names == ["source", "target", "prediction", "lower", "upper"]


def test_rare_class_is_positive_and_is_scored_by_ranking(tmp_path):
    y_true = np.where(generate_tables()[2] > 1, "fraud", "ok")
    run = nodelore.train(read_graph(y_true), epochs=30, threshold={"recall": 0.9})
    assert run.config.graphs["graph"].positive_class == "fraud"
    test, val = (select_predictions(run, y_true, role) for role in ("test", "val"))
    assert run.metrics["metric"] == "auc"
    assert run.metrics["test"]["mean"] == pytest.approx(
        metrics.roc_auc_score(test.y_true == "fraud", test.probability), abs=1e-3
    )
    assert run.metrics["others"]["accuracy"]["test"]["mean"] == pytest.approx((test.y_true == test.prediction).mean())
    assert run.metrics["others"]["recall"]["val"]["mean"] >= 0.9
    assert (val.prediction[val.y_true == "fraud"] == "fraud").mean() >= 0.85

    assert "Decision thresholds" in save_report(run, tmp_path / "run")
    nodes, edges, _ = generate_tables()
    reloaded = nodelore.load(tmp_path / "run").predict(nodes=nodes, edges=edges)
    assert reloaded["prediction"].equals(run.predictions["prediction"])


def test_positive_class_and_fixed_threshold_are_applied():
    y_true = generate_tables()[2] > 1
    predictions = nodelore.train(
        read_graph(y_true, positive_class=False), epochs=10, threshold=0.9
    ).predictions.to_pandas()
    assert predictions.probability.mean() > 0.5
    assert (predictions.prediction == (predictions.probability < 0.9)).all()


@pytest.mark.parametrize(
    ("labels", "graph_settings", "train_settings", "message"),
    [
        (np.arange(60) % 2, {"positive_class": "yes"}, {}, "not a class"),
        (np.arange(60) % 3, {"positive_class": 1}, {}, "not binary"),
        (np.arange(60) % 3, {}, {"threshold": 0.3}, "train.threshold"),
        (np.arange(60) / 7, {}, {"class_weights": "balanced"}, "label is a number"),
        (np.ones(60), {"label_type": "number"}, {}, "Every training label is 1"),
    ],
)
def test_settings_that_do_not_fit_the_label_are_rejected(labels, graph_settings, train_settings, message):
    with pytest.raises(NodeloreError, match=message):
        nodelore.train(read_graph(labels, **graph_settings), **train_settings)


@pytest.mark.parametrize("baseline", ["the mean", "the majority class"])
def test_report_states_that_a_model_of_noise_is_no_better_than_a_constant(baseline, tmp_path):
    noise = np.random.default_rng(5).normal(size=NODE_COUNT)
    run = nodelore.train(read_graph(noise if baseline == "the mean" else noise > 1), epochs=10)
    html = save_report(run, tmp_path / "run")
    assert f"no better than predicting {baseline}" in html and "Balanced" not in html


@pytest.mark.parametrize("metric", ["r2", "auc"])
def test_studies_rank_by_the_objective_metric(metric, tmp_path):
    nodes, edges, y_true = generate_tables(300)
    nodes.assign(label=y_true if metric == "r2" else y_true > 1).to_csv(tmp_path / "nodes.csv", index=False)
    edges.to_csv(tmp_path / "edges.csv", index=False)
    graph = nodelore.read(nodes=tmp_path / "nodes.csv", edges=tmp_path / "edges.csv")
    [group] = nodelore.compare(graph, {"model": ["gcn", "mlp"]}, epochs=10, output=tmp_path / "study").groups
    scores = [cell["metrics"]["val"]["mean"] for cell in group["cells"]]
    assert group["metric"] == metric and scores == sorted(scores, reverse=True)
