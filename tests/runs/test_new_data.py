"""A saved run on build_grown_tables graphs, other graphs and new classes, with a real encoder."""

import json
import shutil
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import csv

import nodelore
from nodelore.cli import run as run_cli
from nodelore.runs import jobs
from nodelore.runs.config_file import load_config
from nodelore.runs.versions import write_checksums
from tests.projects import (
    MINILM,
    NODE_COUNT,
    SPORTS,
    build_grown_tables,
    build_sports_tables,
    build_tables,
    write_project,
)

PREDICT_SCRIPT = (
    "import sys; from nodelore.cli import run; assert run(sys.argv[1:]) == 0; assert 'prefect' not in sys.modules"
)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    config = write_project(tmp_path_factory.mktemp("trained")) / "run.yaml"
    return jobs.train(load_config(config, [f"features.deep={MINILM}", "cache=cache"]))


def compute_accuracy(predictions, y_true):
    return sum(a == b for a, b in zip(predictions["prediction"].to_pylist(), y_true, strict=True)) / len(y_true)


def test_new_process_encodes_only_new_node_and_uses_saved_vocabulary(run, tmp_path):
    for name, table in build_grown_tables().items():
        csv.write_csv(table, tmp_path / f"{name}.csv")
    files = ["--nodes", "nodes.csv", "--edges", "edges.csv", "-o", "out.parquet"]
    command = [sys.executable, "-c", PREDICT_SCRIPT, "predict", run.config.run_directory, *files]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, f"Encoded 1 texts; {NODE_COUNT} needed no encoding\n")

    written, expected = pq.read_table(tmp_path / "out.parquet"), run.predict(**build_grown_tables())
    assert written["prediction"][-1].as_py() == "fish"
    assert written["confidence"].to_numpy() == pytest.approx(expected["confidence"].to_numpy(), abs=1e-5)
    assert "coral" not in nodelore.load(run.config.run_directory).featurizers.get_feature_names("wide")[0]


def test_top_classes_are_sorted_by_confidence(run):
    for row in run.predict(top_k=2).to_pylist():
        assert (row["top_classes"][0], len(row["top_classes"])) == (row["prediction"], 2)
        assert row["top_confidences"] == sorted(row["top_confidences"], reverse=True)
        assert row["top_confidences"][0] == pytest.approx(row["confidence"])
    assert sorted(run.predict(top_k=9)["top_classes"][0].as_py()) == ["birds", "fish", "trees"]


def test_zero_shot_prediction_on_training_graph(run):
    classes = {"air": "birds with wings and nests", "sea": "fish with fins on a reef", "wood": "trees with leaves"}
    for candidate_run in (run, nodelore.load(run.config.run_directory)):
        assert compute_accuracy(candidate_run.predict(classes=classes), list(classes) * (NODE_COUNT // 3)) > 0.9


def test_unrelated_graph_descriptions_exclude_label_column(run, caplog):
    other = build_sports_tables()
    y_true = other["nodes"]["label"].to_pylist()
    with caplog.at_level("INFO", "nodelore"):
        predictions = run.predict(**other, classes=list(SPORTS))
    assert compute_accuracy(predictions, y_true) > 0.9
    assert set(predictions["graph"].to_pylist()) == {"new"}
    assert "{story}" in caplog.text

    scrambled = other | {"nodes": other["nodes"].set_column(2, "label", pa.array(y_true[::-1]))}
    assert run.predict(**scrambled, classes=list(SPORTS)) == predictions
    assert run.predict(nodelore.read(**other), classes=list(SPORTS)) == predictions
    assert run.predict(nodelore.read(**other, holdout=True))["prediction"] == predictions["prediction"]


def test_missing_column_error_names_file_and_template_override_resolves_it(run, tmp_path):
    nodes, edges = build_tables()
    csv.write_csv(nodes.rename_columns({"title": "heading"}), tmp_path / "renamed.csv")
    with pytest.raises(nodelore.NodeloreError, match=r'renamed\.csv lacks a column.*"title".*set text'):
        run.predict(nodes=tmp_path / "renamed.csv", edges=edges)
    again = run.predict(nodes=tmp_path / "renamed.csv", edges=edges, text="On {heading}")
    assert again["prediction"] == run.predictions["prediction"]


def test_unavailable_encoder_revision_error_names_revision(run, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    copy = shutil.copytree(run.config.run_directory, tmp_path / "copy")
    saved = (copy / "model" / "featurizers.json").read_text()
    [version] = [state["version"] for state in json.loads(saved)["states"]["nodes"] if "version" in state]
    (copy / "model" / "featurizers.json").write_text(saved.replace(version, "f" * 40))
    write_checksums(copy / "model")
    with pytest.raises(nodelore.NodeloreError, match=f"(?s)all-MiniLM-L6-v2.*{'f' * 40}"):
        nodelore.load(copy).predict()


def test_joint_run_requires_graph_name(run, tmp_path):
    nodes, edges = build_tables()
    graphs = {
        "nature": nodelore.read(nodes=nodes, edges=edges, label="topic"),
        "sports": nodelore.read(**build_sports_tables()),
    }
    joint = nodelore.train(graphs, deep=MINILM, cache=run.config.cache, layers=2, epochs=40, kernels="torch")
    assert set(joint.predict(graphs["sports"])["prediction"].to_pylist()) == set(SPORTS)

    loaded = nodelore.load(joint.save(tmp_path / "joint"))
    assert loaded.predict(**build_grown_tables(), name="nature")["prediction"][-1].as_py() == "fish"
    assert set(loaded.predict(**build_grown_tables(), classes=["plants", "animals"])["graph"].to_pylist()) == {"new"}
    for name, message in ((None, "`name` of one: nature, sports"), ("sport", 'Did you mean "sports"')):
        with pytest.raises(nodelore.NodeloreError, match=message):
            loaded.predict(**build_grown_tables(), name=name)


@pytest.mark.parametrize("label", ["topic", "null"])
def test_holdout_only_run_saves_and_predicts_without_training(run, project, capsys, label):
    zero_shot = ["holdout=true", "classes=[birds,fish,trees]", f"label={label}", f"cache={run.config.cache}"]
    assert run_cli(["train", "run.yaml", f"features.deep={MINILM}", *zero_shot]) == 0
    assert "no labels" in capsys.readouterr().out
    saved = nodelore.load("run")
    assert (saved.history.num_rows, saved.metrics["val"]) == (0, None)
    assert saved.metrics["test"] is None if label == "null" else saved.metrics["test"]["mean"] > 0.9
    assert "no labels" in repr(saved)
    assert compute_accuracy(saved.predictions, ["birds", "fish", "trees"] * (NODE_COUNT // 3)) > 0.9
    assert saved.predict()["prediction"] == saved.predictions["prediction"]
    assert saved.predict(**build_grown_tables())["prediction"][-1].as_py() == "fish"
    with pytest.raises(nodelore.NodeloreError, match="trained nothing"):
        nodelore.train(nodelore.read(**build_sports_tables()), start_from=saved)
