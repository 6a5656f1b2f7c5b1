import pandas as pd
import pytest

import nodelore
from nodelore.pipeline.describe import describe_nodes
from tests.projects import NODE_COUNT, build_tables

FAST_SETTINGS = {"layers": 2, "hidden": 16, "epochs": 30, "kernels": "torch"}
SPARSE_FEATURES = {"wide": "tfidf", "deep": "bow"}


def read_graph(**settings):
    nodes, edges = build_tables()
    return nodelore.read(nodes=nodes, edges=edges, **{"label": "topic", **settings})


def test_read_featurize_train_save_and_load(project):
    graph = nodelore.read(nodes="nodes.csv", edges="edges.csv", label="topic")
    features = nodelore.featurize(graph, **SPARSE_FEATURES)
    run = nodelore.train(graph, features, model="gcniii", **FAST_SETTINGS)
    assert run.metrics["test"]["mean"] > 0.9
    assert not (project / "runs").exists()
    run.save("runs/papers")
    assert nodelore.load("runs/papers").predict(graph)["prediction"] == run.predictions["prediction"]


def test_keywords_override_preset_sections():
    run = nodelore.train(
        read_graph(),
        preset="gcnii-cora",
        model={"alpha": 0.3},
        seeds=[3],
        lambda_=0.7,
        **FAST_SETTINGS,
        **SPARSE_FEATURES,
    )
    model, train = run.config.model, run.config.train
    assert (model.type, model.alpha, model.lambda_, model.layers, model.dropout) == ("gcnii", 0.3, 0.7, 2, 0.6)
    assert (train.seeds, train.epochs, train.scale_features) == ((3,), 30, False)
    assert run.config.features.deep[0].type == "bow"


def test_passed_features_override_preset_and_are_reused():
    graph = read_graph()
    features = nodelore.featurize(graph, **SPARSE_FEATURES)
    assert nodelore.train(graph, features, preset="gcniii-cora", **FAST_SETTINGS).featurizers is features.featurizers


def test_features_of_another_graph_are_recomputed():
    features = nodelore.featurize(read_graph(text="nothing of use"), **SPARSE_FEATURES)
    run = nodelore.train(read_graph(), features, model="mlp", epochs=40, kernels="torch")
    assert run.metrics["test"]["mean"] > 0.9


def test_descriptions_never_mention_held_out_links(monkeypatch):
    import nodelore.gnn.training.job as training

    graph, fit, recorded_features = (
        read_graph(text="{title} near {neighbours.id}", edge_text="{relation}"),
        training.fit,
        [],
    )
    monkeypatch.setattr(
        training, "fit", lambda *args, **kwargs: recorded_features.append(args[1]["graph"]) or fit(*args, **kwargs)
    )
    leaky_features = nodelore.featurize(graph, **SPARSE_FEATURES, edge="none")
    run = nodelore.train(graph, leaky_features, task="link", **FAST_SETTINGS)
    assert (
        recorded_features[0].texts.to_pylist()
        == describe_nodes(run.config.task.spec.remove_held_out_edges(graph)).to_pylist()
    )
    assert recorded_features[0].texts.to_pylist() != leaky_features.texts.to_pylist()


def test_named_graphs_train_together():
    graphs = {"one": read_graph(), "two": read_graph(text="About {title}")}
    run = nodelore.train(graphs, nodelore.featurize(graphs, **SPARSE_FEATURES), **FAST_SETTINGS)
    assert list(run.metrics["graphs"]) == ["one", "two"]
    assert set(run.predict(name="two")["graph"].to_pylist()) == {"two"}
    with pytest.raises(nodelore.NodeloreError, match="`name` of one: one, two"):
        run.predict()


def test_node_table_without_edges_gets_knn_edges():
    nodes, _ = build_tables()
    run = nodelore.train(nodelore.read(nodes=nodes, label="topic", nearest=3), **FAST_SETTINGS, **SPARSE_FEATURES)
    assert run.metrics["test"]["mean"] > 0.9
    assert run.predict(nodes=nodes)["confidence"] == run.predictions["confidence"]
    assert run.predictions.num_rows == NODE_COUNT


def test_inapplicable_preset_split_logs_warning(caplog):
    nodelore.train(read_graph(), preset="gcniii-full-texas", **FAST_SETTINGS, **SPARSE_FEATURES)
    assert "keeps its own split" in caplog.text


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nodelore.train(read_graph(), epoch=3), 'Did you mean "epochs"'),
        (lambda: nodelore.train(pd.DataFrame()), "nodelore.read first"),
        (lambda: nodelore.train(read_graph(), "tfidf"), "pass wide= and deep="),
        (
            lambda: nodelore.train(read_graph(), nodelore.featurize(read_graph(), **SPARSE_FEATURES), wide="bow"),
            "not both",
        ),
        (lambda: nodelore.train(read_graph(label=None)), "no node labels"),
    ],
)
def test_invalid_call_raises_error_with_hint(call, message):
    with pytest.raises(nodelore.NodeloreError, match=message):
        call()
