"""Link and edge tasks on graphs whose edges have times."""

import numpy as np
import pyarrow.compute as pc
import pytest

import nodelore
from nodelore.gnn.pairs.edges import Edges
from nodelore.gnn.pairs.history import EdgeHistory
from nodelore.gnn.predictor import Predictor
from nodelore.runs.held_out_scores import compute_example_scores
from tests.gnn.graphs import build_features, build_graph, fit_model

NODE_COUNT, EDGE_COUNT, FIRST_CHANGED = 120, 1500, 1400
FEATURES = build_features(np.random.default_rng(0).standard_normal((NODE_COUNT, 8)))
LINK_TASK = {"type": "link", "recommender": False}


def generate_events(seed=0, repeat_rate=0.8):
    """Most edges repeat a recent one. A target's label is constant for a while, and then flips."""
    rng = np.random.default_rng(seed)
    sources = rng.integers(NODE_COUNT, size=EDGE_COUNT)
    targets = (sources + rng.integers(1, NODE_COUNT, EDGE_COUNT)) % NODE_COUNT
    for index in np.flatnonzero(rng.random(EDGE_COUNT) < repeat_rate)[20:]:
        earlier = index - rng.integers(3, 20)
        sources[index], targets[index] = sources[earlier], targets[earlier]
    states, labels = rng.random(NODE_COUNT) < 0.5, np.empty(EDGE_COUNT, int)
    for index, target in enumerate(targets):
        states[target] ^= rng.random() < 0.1
        labels[index] = states[target]
    return {"source": sources, "target": targets, "time": np.arange(EDGE_COUNT) // 2, "label": labels}


def build_timed_graph(events, task, **settings):
    columns = {"time": events["time"], **({"label": events["label"]} if task == "edge" else {})}
    label = {"label": "label"} if task == "edge" else {}
    nodes = {"text": [f"node {index}" for index in range(NODE_COUNT)]}
    return build_graph(NODE_COUNT, events["source"], events["target"], nodes, columns, **label, **settings)


def fit_events(events, task, model="gcniii", **settings):
    graph = build_timed_graph(events, task, **settings)
    return fit_model(graph, FEATURES, model, LINK_TASK if task == "link" else task, epochs=3)


def replace_later_events(events, first_index):
    other = generate_events(seed=1)
    return {name: np.append(values[:first_index], other[name][first_index:]) for name, values in events.items()}


@pytest.mark.parametrize("model", ["gcniii", "sage"])
@pytest.mark.parametrize("task", ["link", "edge"])
def test_later_edges_and_labels_change_no_earlier_score(task, model, tmp_path):
    events = generate_events()
    changed = replace_later_events(events, FIRST_CHANGED)
    result, changed_result = (fit_events(variant, task, model) for variant in (events, changed))
    if model == "gcniii":
        assert result.metrics["test"]["mean"] > 0.75
    result.predictor.save(tmp_path)

    def score_events(predictor, variant, stop):
        bound = predictor.bind_graph(build_timed_graph(variant, task), FEATURES)
        table = bound.score_pairs(events["source"][:stop], events["target"][:stop], events["time"][:stop].astype(float))
        return table["score"].to_numpy()

    expected = score_events(result.predictor, events, EDGE_COUNT)
    retrained = score_events(changed_result.predictor, changed, EDGE_COUNT)
    np.testing.assert_allclose(retrained[:FIRST_CHANGED], expected[:FIRST_CHANGED], atol=1e-6)
    for first_index in (300, 1000):  # Within the training period.
        scores = score_events(Predictor.load(tmp_path), replace_later_events(events, first_index), first_index)
        np.testing.assert_allclose(scores, expected[:first_index], atol=1e-6)


@pytest.mark.parametrize("task", ["link", "edge"])
def test_random_events_score_at_chance(task):
    events = generate_events(repeat_rate=0) | {"label": np.random.default_rng(1).integers(2, size=EDGE_COUNT)}
    # A simultaneous copy in each direction must not reveal an edge or its label.
    events = {
        name: np.append(values, events[{"source": "target", "target": "source"}.get(name, name)])
        for name, values in events.items()
    }
    assert fit_events(events, task).metrics["test"]["mean"] == pytest.approx(0.5, abs=0.09)


def test_link_predictions_equal_the_scores_of_their_pairs_and_times():
    graph = build_timed_graph(events := generate_events(), "link")
    result = fit_events(events, "link")
    rows = result.predictions.filter(pc.field("split") == "test")
    sources, targets = (graph.find_node_indices(rows[name], name) for name in ("source", "target"))
    bound = result.predictor.bind_graph(graph, FEATURES)
    np.testing.assert_allclose(
        bound.score_pairs(sources, targets, rows["time"].to_numpy())["score"], rows["score"], atol=1e-5
    )
    latest, reverse = (
        bound.score_pairs(*pair)["score"].to_numpy()
        for pair in ((graph.sources[-9:], graph.targets[-9:]), (graph.targets[-9:], graph.sources[-9:]))
    )
    assert latest.mean() > reverse.mean() + 0.2


@pytest.mark.parametrize("label_type", ["number", "class"])
def test_a_table_of_new_edges_is_predicted_from_the_stored_labels(label_type):
    events = generate_events()
    events["label"] = events["label"] * (1 + events["target"] % 2)
    result = fit_events(
        {name: values[:-20] for name, values in events.items()}, "edge", label_type=label_type, directed=True
    )
    new_edges = build_timed_graph({name: values[-20:] for name, values in events.items()}, "link")
    y_pred = result.predictor.bind_graph(new_edges, FEATURES).predict()["prediction"].to_numpy()
    assert np.abs(y_pred - events["label"][-20:]).mean() < np.abs(events["label"] - events["label"].mean()).mean() * 0.7


def test_history_counts_and_ages_are_those_of_strictly_earlier_edges():
    graph = build_graph(3, [0, 0, 0, 0], [1, 2, 1, 1], edge_columns={"time": [1, 4, 6, 9]})
    query = Edges.from_request(graph, np.array([0]), np.array([1]), np.array([9.0]))
    features = EdgeHistory(Edges.from_graph(graph), np.arange(3)).compute_features(query)
    np.testing.assert_array_equal(features[0, :6], [3, 8, 3, 5, np.nan, np.nan])


@pytest.mark.parametrize("task", ["link", "edge"])
def test_a_saved_run_of_a_bare_edge_table_repeats_its_held_out_score(task, tmp_path):
    events = {name: values for name, values in generate_events().items() if task == "edge" or name != "label"}
    graph = nodelore.read(edges=events, **({"label": "label"} if task == "edge" else {}))
    run = nodelore.train(graph, task=task, wide="tfidf", deep=[], epochs=2, cache=tmp_path / "cache")
    scores = compute_example_scores(run, "graph", graph, run.features["graph"], run.config.task.spec)
    assert scores[run.metrics["metric"]].mean() == pytest.approx(run.metrics["test"]["mean"], abs=0.06)
    # The default descriptions list each node's neighbours, which must not bring in later edges.
    loaded, pairs = nodelore.load(run.save(tmp_path / "run")), {name: values[:900] for name, values in events.items()}
    expected, actual = (loaded.score_pairs(pairs, edges=edges)["score"] for edges in (pairs, events))
    np.testing.assert_allclose(actual, expected, atol=1e-6)
