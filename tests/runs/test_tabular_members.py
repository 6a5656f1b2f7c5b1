"""The tree and label propagation members and the normalized layers, through the Python API."""

import numpy as np
import pandas as pd
import pytest

import nodelore
from nodelore.gnn.ensemble.stacked_trees import read_importances
from nodelore.pipeline.errors import ConfigError

NODE_COUNT = 400
FAST_SETTINGS = {"layer_type": "normalized", "layers": 1, "hidden": 8, "epochs": 3, "kernels": "torch"}


def build_tables(label_type="number", seed=0):
    """A ring whose label is a step in `size` plus a wave that only the labels of nearby nodes reveal."""
    rng, rows = np.random.default_rng(seed), np.arange(NODE_COUNT)
    size = rng.standard_normal(NODE_COUNT)
    values = 1.5 * (size > 0) + 1.5 * np.sin(rows * 2 * np.pi / 80) + 0.1 * rng.standard_normal(NODE_COUNT)
    labels = {
        "number": values,
        "binary": values > 0.75,
        "multiclass": np.array(list("abc"))[np.digitize(values, [0, 1.5])],
    }
    columns = {
        "size": size,
        "noise": np.where(rows % 7, rng.random(NODE_COUNT), np.nan),
        "colour": rng.choice(["red", "blue"], NODE_COUNT),
    }
    split = rng.choice(["train", "val", "test"], NODE_COUNT, p=[0.6, 0.2, 0.2])
    nodes = pd.DataFrame({"id": rows, **columns, "label": labels[label_type], "split": split})
    edges = pd.DataFrame({"source": np.tile(rows, 2), "target": np.concatenate([rows + 1, rows + 3]) % NODE_COUNT})
    edges = edges.assign(type=np.repeat(["near", "far"], NODE_COUNT), amount=rng.random(len(edges)))
    return {"nodes": nodes, "edges": edges}


def train_run(tables, **settings):
    return nodelore.train(nodelore.read(**tables), **FAST_SETTINGS | settings)


def predict_values(run, nodes, edges):
    return (
        run.predict(nodes=nodes.drop(columns=["label", "split"]), edges=edges).to_pandas().set_index("id")["prediction"]
    )


@pytest.fixture(scope="module")
def saved_run(tmp_path_factory):
    return nodelore.load(train_run(build_tables()).save(tmp_path_factory.mktemp("members") / "run"))


def test_saved_run_repeats_its_predictions_without_the_label_column(saved_run):
    assert saved_run.metrics["test"]["mean"] > 0.85  # The columns alone explain a third of the variance.
    actual = predict_values(saved_run, **build_tables())
    np.testing.assert_allclose(actual, saved_run.predictions["prediction"], atol=1e-4)


@pytest.mark.parametrize("label_type", ["binary", "multiclass"])
def test_classes_are_predicted_from_columns_and_nearby_labels(label_type):
    run = train_run(build_tables(label_type))
    assert run.config.model.boosted_trees
    assert run.metrics["test"]["mean"] > 0.8
    assert any(
        "nearby" in item["word"] for words in run.explanations(ids=[20, 60])["words"].to_pylist() for item in words
    )


def test_test_labels_change_no_prediction(saved_run):
    tables = build_tables()
    tables["nodes"].loc[tables["nodes"]["split"] == "test", "label"] *= -3
    np.testing.assert_allclose(
        train_run(tables).predictions["prediction"], saved_run.predictions["prediction"], atol=1e-4
    )


def test_new_node_receives_the_labels_of_its_neighbours(saved_run):
    nodes, edges = build_tables().values()
    new_nodes = nodes.iloc[[1, 1]].assign(id=[1000, 1001])
    new_edges = edges.iloc[[0, 0, 400, 400] * 2].assign(
        source=[1000, 20, 1000, 18, 1001, 60, 1001, 58], target=[21, 1000, 23, 1000, 61, 1001, 63, 1001]
    )
    values = predict_values(saved_run, pd.concat([nodes, new_nodes]), pd.concat([edges, new_edges]))
    assert values[1000] - values[1001] == pytest.approx(3, abs=1)


def test_other_components_and_row_order_change_no_prediction(saved_run):
    (nodes, edges), (other_nodes, other_edges) = build_tables().values(), build_tables(seed=1).values()
    other_nodes, other_edges[["source", "target"]] = (
        other_nodes.assign(id=nodes["id"] + 1000),
        edges[["source", "target"]] + 1000,
    )
    tables = (pd.concat(pair).sample(frac=1, random_state=0) for pair in ((other_nodes, nodes), (other_edges, edges)))
    expected = predict_values(saved_run, nodes, edges)
    np.testing.assert_allclose(predict_values(saved_run, *tables)[expected.index], expected, atol=1e-4)


def test_unrelated_graph_with_the_same_ids_receives_no_labels(saved_run):
    nodes, edges = build_tables(seed=1).values()
    ids = np.random.default_rng(0).permutation(NODE_COUNT)
    same_ids, other_ids = (
        predict_values(
            saved_run, nodes.assign(id=new), edges.assign(source=new[edges["source"]], target=new[edges["target"]])
        )
        for new in (ids, ids + 1000)
    )
    np.testing.assert_allclose(same_ids, other_ids, atol=1e-4)


def test_updated_columns_keep_the_labels(saved_run):
    nodes, edges = build_tables().values()
    values = predict_values(saved_run, nodes.assign(noise=nodes["noise"] + 0.01), edges)
    assert np.corrcoef(values, nodes["label"])[0, 1] > 0.9


def test_importances_and_contributions_name_the_informative_column(saved_run):
    importances = read_importances(saved_run.predictor.task.state)
    assert sum(importances.values()) == pytest.approx(1)
    assert importances["size"] > 10 * importances.get("noise", 0)
    tables = build_tables()
    ids = [int(tables["nodes"]["size"].argmin()), int(tables["nodes"]["size"].argmax())]
    rows = saved_run.explanations(ids=ids, top=20, **tables).to_pylist()
    low, high = ({item["word"]: item["contribution"] for item in row["words"]} for row in rows)
    assert low["size"] < -abs(low.get("noise", 0)) and high["size"] > abs(high.get("noise", 0))
    assert "labels of nearby nodes" in low | high


def test_trees_reject_lists_of_labels():
    tables = build_tables("multiclass")
    tables["nodes"]["label"] = [[label, "d"] for label in tables["nodes"]["label"]]
    with pytest.raises(ConfigError, match="boosted_trees needs one label per node"):
        train_run(tables, boosted_trees=True)


@pytest.mark.parametrize("model", ["gcniii", "cen-dgcnn"])
def test_validation_selects_layers_that_compare_a_node_with_its_neighbours(model):
    rng = np.random.default_rng(0)
    sources, sizes = np.arange(0, NODE_COUNT, 2), rng.standard_normal(NODE_COUNT)
    nodes = pd.DataFrame({"id": range(NODE_COUNT), "size": sizes, "label": sizes > sizes[np.arange(NODE_COUNT) ^ 1]})
    graph = nodelore.read(nodes=nodes, edges=pd.DataFrame({"source": sources, "target": sources + 1}), directed=False)
    run = nodelore.train(graph, model=model, gamma=0, layers=2, epochs=25, kernels="torch")
    assert run.config.model.layer_type == "normalized"
    assert run.metrics["test"]["mean"] > 0.85


def test_setting_of_the_paper_layers_selects_them():
    run = nodelore.train(nodelore.read(**build_tables()), alpha=0.3, gamma=0, epochs=1, kernels="torch")
    assert run.config.model.layer_type == "paper"
