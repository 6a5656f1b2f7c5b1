from dataclasses import replace

import numpy as np
import pytest

from nodelore.gnn.presets import load_preset
from nodelore.gnn.training.batches import build_batches, load_graphs
from nodelore.gnn.training.job import execute_plan
from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.graph import SplitRole
from tests.gnn.graphs import (
    build_community_graph,
    build_features,
    build_graph,
    build_plan,
    fit_model,
    generate_communities,
)

PPI = load_preset("gcniii-ppi")
SMALL_PPI = PPI["model"] | {"hidden": 32, "layers": 3}


def generate_protein_graphs(graph_count, size=520):
    """Generate disjoint graphs. Each of a node's five labels depends on its own and its neighbours' features."""
    rng = np.random.default_rng(0)
    nodes = graph_count * size
    sources = rng.integers(nodes, size=2 * nodes)
    targets = sources // size * size + rng.integers(size, size=len(sources))
    x = rng.standard_normal((nodes, 8))
    mixed = 2 * x
    np.add.at(mixed, np.append(sources, targets), x[np.append(targets, sources)] / 2)
    labels = (mixed @ rng.standard_normal((8, 5)) > 0).astype(int).tolist()
    roles = np.repeat(["train"] * (graph_count - 2) + ["val", "test"], size)
    columns = {"label": labels, "split": roles, "part": np.arange(nodes) // size}
    return build_graph(nodes, sources, targets, columns, parts="part"), x


def test_inductive_multilabel_learning_over_many_graphs():
    graph, x = generate_protein_graphs(6)
    plan = build_plan(graph, build_features(x, x), SMALL_PPI, **PPI["train"] | {"epochs": 40, "lr": 0.01})
    batches = build_batches(plan, load_graphs(plan))
    assert len(batches.train_loaders["graph"](None)) == 4
    assert len(batches.splits["graph"].eval_batches[SplitRole.VAL]) == 1
    result = execute_plan(plan)
    assert result.metrics["metric"] == "micro_f1"
    assert result.metrics["test"]["mean"] > 0.85
    assert all(set(labels) <= set(range(5)) for labels in result.predictions["prediction"].to_pylist())


def test_an_inductive_test_graph_does_not_affect_training():
    graph, x = generate_protein_graphs(3)
    changed = np.concatenate([x[:-520], 5 + x[-520:]])
    first, second = (
        fit_model(graph, build_features(m, m), SMALL_PPI, epochs=3, scale_features=False) for m in (x, changed)
    )
    assert first.history.drop_columns("seconds").equals(second.history.drop_columns("seconds"))


def test_graphs_with_different_classes_train_together():
    lettered, features = build_community_graph()
    group, sources, targets, other = generate_communities(seed=1)
    graphs = {"letters": lettered, "numbers": build_graph(240, sources, targets, {"label": group})}
    result = fit_model(graphs, {"letters": features, "numbers": other})
    assert all(section["test"]["mean"] > 0.85 for section in result.metrics["graphs"].values())
    predicted = result.predictions.to_pandas().groupby("graph").prediction.agg(set).to_dict()
    assert predicted == {"letters": {"a", "b", "c"}, "numbers": {"0", "1", "2"}}


def test_shuffled_test_labels_change_no_prediction():
    graph, features = build_community_graph()
    codes, test = graph.labels.codes.copy(), graph.labels.select_rows(0, SplitRole.TEST)
    codes[test] = np.random.default_rng(0).permutation(codes[test])
    shuffled = replace(graph, labels=replace(graph.labels, codes=codes))
    assert fit_model(graph, features).predictions.equals(fit_model(shuffled, features).predictions)


def test_unlabelled_nodes_are_predicted_and_a_class_may_have_one_member():
    group, sources, targets, features = generate_communities()
    labels = [None if row % 4 == 0 else "only" if row == 1 else str(value) for row, value in enumerate(group)]
    predictions = fit_model(build_graph(240, sources, targets, {"label": labels}), features).predictions
    assert np.mean(np.array(predictions["prediction"].to_pylist()[::4]) == group[::4].astype(str)) > 0.85


def test_bound_predictor_runs_each_network_once_for_many_requests():
    graph, features = build_community_graph()
    result = fit_model(graph, features, epochs=3, seeds=[0, 1])
    bound, calls = result.predictor.bind_graph(graph, features), []
    for network in bound.networks:
        network.register_forward_hook(lambda module, *_: calls.append(module))
    table, _ = bound.explain(np.array([4, 2]))
    assert table.equals(result.predictions.take([4, 2]))
    assert bound.predict(top_k=2)["confidence"].equals(result.predictions["confidence"])
    assert bound.predict().equals(result.predictions)
    assert calls == bound.networks


def test_bound_predictor_rejects_the_operations_of_other_tasks():
    graph, features = build_community_graph()
    bound = fit_model(graph, features, epochs=1).predictor.bind_graph(graph, features)
    with pytest.raises(ConfigError, match="node task, so it cannot score pairs"):
        bound.score_pairs([0], [1])
    with pytest.raises(ConfigError, match="node task, so it cannot recommend"):
        bound.recommend_links([0], 1)
