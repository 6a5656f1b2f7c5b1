import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from pyarrow import csv

import nodelore
from nodelore.cli import run as run_cli
from nodelore.pipeline.paths import to_path
from nodelore.pipeline.storage import read_bytes
from nodelore.runs.config_file import load_config
from nodelore.runs.refreshing import refresh_predictions
from tests.projects import MINILM, NODE_COUNT, build_grown_tables, read_directory_contents

LATEST = Path("run/latest/nature.parquet")


def write_grown_tables(suffix=""):
    for side, table in build_grown_tables().items():
        csv.write_csv(table, f"{side}{suffix}.csv")


def test_only_changed_texts_are_encoded_and_model_changes_only_on_retrain(project, capsys):
    command = ["refresh", "run.yaml", f"features.deep={MINILM}"]
    assert run_cli(command) == 0
    assert pq.read_table(LATEST)["prediction"] == pq.read_table("run/predictions.parquet")["prediction"]
    model = read_directory_contents(project / "run" / "model")

    write_grown_tables()
    Path("nodes.csv").write_text(Path("nodes.csv").read_text().replace(" no7", " edited", 1))
    capsys.readouterr()
    assert run_cli(command) == 0
    assert "Encoded 2 texts; 89 needed no encoding" in capsys.readouterr().err
    assert pq.read_table(LATEST).select(["id", "prediction"]).to_pylist()[-1] == {"id": "new", "prediction": "fish"}
    assert read_directory_contents(project / "run" / "model") == model

    assert run_cli([*command, "--retrain"]) == 0
    assert pq.read_table("run/predictions.parquet").num_rows == NODE_COUNT + 1
    assert json.loads(Path("run/features.json").read_text())["encoded"] == 0


def test_config_locates_current_files_and_plugin(project, monkeypatch):
    Path("nightly.py").write_text("def lengths(texts):\n    return [[len(text), 1] for text in texts]\n")
    monkeypatch.chdir(project.parent)
    deep = ["features.deep=nightly:lengths"]
    assert refresh_predictions(load_config(project / "run.yaml", deep)).trained
    monkeypatch.chdir(project)
    write_grown_tables("-today")
    monkeypatch.chdir(project.parent)
    result = refresh_predictions(
        load_config(project / "run.yaml", [*deep, "nodes=nodes-today.csv", "edges=edges-today.csv"])
    )
    assert (result.trained, result.row_counts) == (False, {project / LATEST: NODE_COUNT + 1})
    assert result.run.featurizers.config.deep[0].import_from == project

    with pytest.raises(nodelore.NodeloreError, match="would import and run nightly:lengths"):
        refresh_predictions(load_config(project / "run.yaml"))


def test_parsing_settings_apply_without_retraining(project, capsys):
    assert run_cli(["refresh", "run.yaml"]) == 0
    model = read_directory_contents(project / "run" / "model")
    Path("edges.csv").write_text(Path("edges.csv").read_text() + "001,gone,within\n")
    assert run_cli(["refresh", "run.yaml"]) == 1
    assert "(the only such row). Add the nodes, or set unknown_nodes: drop" in capsys.readouterr().err
    Path("nodes.csv").write_text(Path("nodes.csv").read_text() + "new,récif,\n", "cp1252")
    assert run_cli(["refresh", "run.yaml", "unknown_nodes=drop", "encoding=cp1252"]) == 0
    assert pq.read_table(LATEST).num_rows == NODE_COUNT + 1
    assert read_directory_contents(project / "run" / "model") == model


def test_link_run_recommends(project, capsys):
    assert run_cli(["refresh", "run.yaml", "task=link", "train.epochs=3", "--recommend", "2"]) == 0
    assert "too few" in capsys.readouterr().out  # pairs for Hits@100
    assert pq.read_table(LATEST).num_rows == 2 * NODE_COUNT


def test_failed_refresh_preserves_previous_predictions(project, capsys):
    assert run_cli(["refresh", "run.yaml"]) == 0
    before = read_directory_contents(project / "run")
    assert run_cli(["refresh", "run.yaml", "task=link"]) == 1
    assert "Pass --retrain" in capsys.readouterr().err
    Path("nodes.csv").write_text("id,title\n")
    assert run_cli(["refresh", "run.yaml"]) == run_cli(["refresh", "run.yaml", "--retrain"]) == 1
    assert read_directory_contents(project / "run") == before


def test_studies_and_refresh_in_bucket(project, bucket):
    settings = {"output": f"{bucket}/run", "cache": f"{bucket}/cache", "epochs": 3}
    first = nodelore.compare("run.yaml", {"model": ["gcn", "sage"]}, **settings)
    assert nodelore.compare("run.yaml", {"model": ["gcn", "sage"]}, **settings).groups == first.groups
    assert b"model=sage" in read_bytes(first.report_path)
    trials = nodelore.tune("run.yaml", trials=2, seeds=[0], **settings).trials
    assert nodelore.tune("run.yaml", trials=3, seeds=[0], **settings).trials[:2] == trials

    write_grown_tables()
    refreshed = refresh_predictions(load_config("run.yaml", [f"output={bucket}/run"]))
    assert (refreshed.trained, refreshed.row_counts) == (
        False,
        {to_path(f"{bucket}/run") / "latest/nature.parquet": NODE_COUNT + 1},
    )
    assert not Path("run").exists()
