"""The graph task, through the public interface."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

import nodelore
from nodelore.gnn.objectives.multitask import MultitaskObjective
from nodelore.runs.config_file import load_config
from nodelore.runs.predicting import PredictOptions, write_predictions
from nodelore.runs.refreshing import refresh_predictions
from nodelore.runs.starter import generate_starter_config
from tests.graph_collections import FAST_TRAINING, build_collection


@pytest.fixture(scope="module")
def run():
    return nodelore.train(nodelore.read(**build_collection(), label="active", positive_class=1), **FAST_TRAINING)


def test_run_learns_a_substructure_and_lists_graphs_in_table_order(run):
    assert run.config.task.type == "graph"
    assert run.metrics["test"]["mean"] > 0.85
    assert run.predictions["id"].to_pylist() == build_collection()["graph_table"]["id"].tolist()
    assert sum(run.metrics["graphs"]["graph"]["blend"].values()) == pytest.approx(1, abs=0.01)


def test_saved_run_predicts_new_graphs_without_a_graph_table(run, tmp_path):
    loaded, tables = nodelore.load(run.save(tmp_path / "run")), build_collection(20, seed=1)
    assert "fault" not in json.loads((tmp_path / "run" / "report.json").read_text())
    repeated = loaded.predict(**build_collection())["probability"]
    np.testing.assert_allclose(repeated, run.predictions["probability"], atol=1e-5)
    predictions = loaded.predict(nodes=tables["nodes"], edges=tables["edges"])["prediction"].to_numpy()
    assert np.mean(predictions == np.arange(20) % 2) > 0.8


def test_explanation_names_the_bonded_pair(run):
    elements = build_collection()["nodes"].set_index("id")["element"]
    rows = run.explanations([f"m{index}" for index in range(1, 40, 2)]).to_pylist()
    has_pair = [any({"N", "O"} <= set(elements[item["nodes"]]) for item in row["substructures"]) for row in rows]
    assert np.mean(has_pair) > 0.7
    explanation = run.explain("m1")
    assert explanation.substructures[0][0].startswith("radius")
    assert all(node_id.startswith("m1a") for node_id, _ in explanation.nodes)
    assert run.explanations(["m5", "m2", "m5"])["id"].to_pylist() == ["m5", "m2", "m5"]
    with pytest.raises(nodelore.NodeloreError, match="not among the graphs"):
        run.explain("m1a0")


def test_embeddings_are_of_graphs_by_default(run):
    assert run.embeddings()["id"].equals(run.predictions["id"])
    assert run.embeddings(of="nodes").num_rows == len(build_collection()["nodes"])


def test_regression_reads_the_graph_table_columns():
    tables = build_collection(170)
    table = tables["graph_table"]
    table["dose"] = np.random.default_rng(0).normal(size=len(table))
    table["effect"] = 3 * table["dose"] + table.pop("active") - 20
    run = nodelore.train(nodelore.read(**tables, label="effect"), **FAST_TRAINING)
    assert run.metrics["test"]["mean"] > 0.85
    assert run.config.model.boosted_trees
    np.testing.assert_allclose(run.predict(**tables)["prediction"], run.predictions["prediction"], atol=1e-4)
    with pytest.raises(nodelore.NodeloreError, match='no column "dose"'):
        run.predict(nodes=tables["nodes"], edges=tables["edges"])


@pytest.mark.parametrize("label_format", ["classes", "lists", "columns"])
def test_label_formats(label_format, tmp_path):
    tables = build_collection()
    table = tables["graph_table"]
    is_active, is_large = table.pop("active"), table["id"].map(tables["nodes"]["graph"].value_counts() > 9)
    settings = {}
    if label_format == "classes":
        table["label"] = np.where(is_large, "large", np.where(is_active, "active", "inactive"))
    elif label_format == "lists":
        table["label"] = [["active"] * a + ["large"] * b for a, b in zip(is_active, is_large, strict=True)]
    else:
        table["active"], table["large"] = is_active.where(table.index % 4 > 0), is_large.where(table.index % 5 > 0)
        settings = {"label": ["active", "large"]}
    run = nodelore.train(nodelore.read(**tables, **settings), **FAST_TRAINING)
    assert run.metrics["test"]["mean"] > 0.75
    assert nodelore.load(run.save(tmp_path / "run")).predict(**tables)["prediction"] == run.predictions["prediction"]
    assert "fault" not in json.loads((tmp_path / "run" / "report.json").read_text())


def test_multitask_metrics_skip_missing_labels():
    rng = np.random.default_rng(0)
    outputs, y_true = rng.normal(size=(60, 3)), rng.choice([0, 1, np.nan], (60, 3))
    y_true[y_true[:, 2] == 0, 2] = np.nan
    masks = ~np.isnan(y_true.T)
    expected = np.mean([roc_auc_score(y_true[masks[task], task], outputs[masks[task], task]) for task in (0, 1)])
    metrics = MultitaskObjective([0, 1, 2]).compute_metrics(torch.tensor(outputs), torch.tensor(y_true))
    assert float(metrics["auc"]) == pytest.approx(expected)


def test_cen_dgcnn_reads_bond_types():
    tables = build_collection()
    run = nodelore.train(nodelore.read(**tables, label="active"), model="cen-dgcnn", gamma=0, **FAST_TRAINING)
    tables["edges"].loc[::2, "bond"] = "double"
    assert not np.allclose(run.predict(**tables)["probability"], run.predictions["probability"], atol=1e-6, rtol=0)


def test_task_per_graph_is_rejected(tmp_path):
    (tmp_path / "run.yaml").write_text("graphs: {molecules: {path: molecules.csv, task: graph}}")
    with pytest.raises(nodelore.NodeloreError, match="Train one run per task"):
        load_config(tmp_path / "run.yaml")


def test_starter_config_trains_refreshes_and_predicts_smiles(tmp_path):
    pytest.importorskip("rdkit")
    rings = [f"C1{'C' * size}{atom}1" for size in range(1, 6) for atom in "CNS"]
    rows = [(ring + tail, int("O" in tail)) for ring in rings for tail in ("", "C", "O", "CO")]
    rows = [(smiles.replace("S1", "SC1"), label) for smiles, label in rows]
    pd.DataFrame(rows, columns=["SMILES", "polar"]).to_csv(path := tmp_path / "molecules.csv", index=False)
    (tmp_path / "run.yaml").write_text(generate_starter_config(str(path), None, {}, tmp_path))
    config = load_config(tmp_path / "run.yaml", [f"{key}={value}" for key, value in FAST_TRAINING.items()])
    assert refresh_predictions(config).run.metrics["test"]["mean"] > 0.85
    assert not refresh_predictions(config, retrain=True).objections
    (tmp_path / "new.csv").write_text("smiles\nC1CCCCCCC1CO\nC1CCCCCCC1C\n")
    paths = {"run": config.run_directory, "graph_table": tmp_path / "new.csv", "output": tmp_path / "out.csv"}
    write_predictions(PredictOptions(**{key: str(value) for key, value in paths.items()}, explain=True))
    assert pd.read_csv(tmp_path / "out.csv")["prediction"].tolist() == [1, 0]
