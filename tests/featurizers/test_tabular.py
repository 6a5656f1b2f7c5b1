"""Column types, and the features and matrices of typed columns."""

import numpy as np
import pandas as pd
import pytest

import nodelore
from nodelore import NodeloreError

EDGES = pd.DataFrame({"source": range(199), "target": range(1, 200)})


@pytest.fixture
def nodes():
    rng = np.random.default_rng(0)
    amounts = rng.normal(size=200)
    return pd.DataFrame(
        {
            "id": range(200),
            "amount": amounts,
            "colour": rng.choice(["red", "green"], 200),
            "zip": rng.choice([10115, 20095, 80331], 200),
            "joined": pd.date_range("2024-01-01", periods=200, freq="7h").astype(str),
            "label": np.where(amounts > 0, "high", "low"),
        }
    )


def test_each_column_is_typed_by_itself(nodes):
    nodes["notes"] = [f"a sentence about the customer number {index}" for index in range(200)]
    graph = nodelore.read(nodes=nodes, edges=EDGES, column_types={"Colour": "ignore"})
    expected = {"amount": "number", "colour": "ignore", "zip": "category", "joined": "time", "notes": "text"}
    assert graph.config.column_types == expected
    assert "{amount}" in graph.config.text and "colour" not in graph.config.text
    with pytest.raises(NodeloreError, match='column_types names "amuont"'):
        nodelore.read(nodes=nodes, edges=EDGES, column_types={"amuont": "number"})


def test_column_that_a_template_omits_is_no_input(nodes):
    features = nodelore.featurize(nodelore.read(nodes=nodes, edges=EDGES, text="{colour} {zip}"))
    assert features.node_columns.names == ("colour", "zip")


@pytest.mark.parametrize("is_vector", [False, True])
def test_outlier_and_string_column_do_not_erase_a_number(nodes, is_vector):
    nodes.loc[nodes["amount"].idxmax(), "amount"] = 1e12
    if is_vector:
        nodes["amount"] = [[amount, 1.0] for amount in nodes["amount"]]
    run = nodelore.train(nodelore.read(nodes=nodes.drop(columns="joined"), edges=EDGES), epochs=30)
    assert run.metrics["test"]["mean"] >= 0.85
    assert "sentence" not in [featurizer.type for featurizer in run.config.features.deep]


def test_trained_encoding_applies_to_new_values(nodes):
    featurizers = nodelore.featurize(nodelore.read(nodes=nodes, edges=EDGES)).featurizers
    new_nodes = (
        nodes[:3].drop(columns="label").assign(colour=["blue", None, "red"], amount=[np.nan, 1e300, 2], zip=20095.0)
    )
    features = featurizers.transform(nodelore.read(nodes=new_nodes))
    columns = dict(zip(features.node_columns.names, features.node_columns.values.T, strict=True))
    assert np.isnan(columns["colour"]).tolist() == [True, True, False]
    assert np.isnan(columns["amount"][0]) and not np.isnan(columns["zip"]).any()
    assert columns["joined (hour)"].tolist() == [0, 7, 14]
    assert np.abs(features.deep[0].matrix).max() < 20


def test_numeric_edge_attribute_needs_no_language_model(nodes):
    sizes = np.random.default_rng(0).normal(size=len(EDGES))
    graph = nodelore.read(nodes=nodes[["id", "colour"]], edges=EDGES.assign(size=sizes, label=sizes > 0))
    run = nodelore.train(graph, task="edge", epochs=40)
    assert run.config.features.edge == () and run.metrics["test"]["mean"] > 0.8
