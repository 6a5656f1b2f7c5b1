import json
import re
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import torch

from nodelore.cli import run
from tests.projects import NODE_COUNT, read_directory_contents

MINILM = "features.deep=sentence-transformers/all-MiniLM-L6-v2"
FAST_OVERRIDES = ["features.deep=tfidf", "train.epochs=30", "train.kernels=torch"]


def read_json(path):
    return json.loads(path.read_text())


def test_train_prints_the_scores_and_the_run_directory(project, capsys):
    assert run(["train", "run.yaml", "train.seeds=[0,1]"]) == 0
    metrics = read_json(project / "run" / "metrics.json")
    stdout = capsys.readouterr().out
    for name, test in (("accuracy", metrics["test"]), ("macro_f1", metrics["others"]["macro_f1"]["test"])):
        assert test["mean"] > 0.9
        assert re.search(f"{name} .* {100 * test['mean']:.1f} ± {100 * test['std']:.1f}", stdout)
    assert str(project / "run") in stdout


def test_train_needs_no_config_file(project):
    assert run(["train", "--nodes", "nodes.csv", "--edges", "edges.csv", "--label", "topic", *FAST_OVERRIDES]) == 0
    assert pq.read_table(project / "runs" / "project" / "predictions.parquet").num_rows == NODE_COUNT


def test_option_paths_are_relative_to_the_working_directory(project, monkeypatch):
    monkeypatch.chdir(project.parent)
    assert run(["featurize", "project/run.yaml", "--nodes", "project/nodes.csv", "-o", "here"]) == 0
    assert (project.parent / "here" / "features" / "nature.parquet").exists()


def test_train_reuses_features_cached_by_featurize(project):
    assert run(["featurize", "run.yaml", MINILM]) == 0
    assert read_json(project / "run" / "features.json") == {"encoded": NODE_COUNT, "cached": 0}
    assert run(["train", "run.yaml", MINILM]) == 0
    assert read_json(project / "run" / "features.json") == {"encoded": 0, "cached": NODE_COUNT}
    exported = pq.read_table(project / "run" / "features" / "nature.parquet")
    assert exported.column_names == ["id", "text", "deep", "wide_indices", "wide_values"]


def test_featurize_does_not_modify_a_trained_model(project):
    run(["train", "run.yaml"])
    before = read_directory_contents(project / "run")
    assert run(["featurize", "run.yaml", "features.wide=bow"]) == 0
    after = read_directory_contents(project / "run")
    versions = [json.loads(files.pop(Path("nodelore.json")))["version"] for files in (before, after)]
    assert versions[0] == versions[1]
    assert before.items() < after.items()


def test_the_demo_trains_on_the_files_that_it_writes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run(["demo", "--no-prefect", *FAST_OVERRIDES, "train.seeds=0", "model.layers=2"]) == 0
    assert {"nodes.csv", "edges.csv", "run.yaml"} < {path.name for path in (tmp_path / "nodelore-demo").iterdir()}
    assert read_json(tmp_path / "nodelore-demo" / "run" / "metrics.json")["test"]["mean"] > 0.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--nodes FILE"),
        (["missing.yaml"], "missing.yaml"),
        (["run.yaml", "nodes=missing.csv"], "missing.csv"),
        (["run.yaml", "label=topics"], '"topic"'),
        (["run.yaml", "label=null"], "no node labels"),
        (["run.yaml", "text={topic}"], '"topic"'),
        (["run.yaml", "model.layer=3"], '"layers"'),
        (["run.yaml", "edges=stray.csv"], "nobody"),
        (["run.yaml", "nodes=twice.csv"], '"000"'),
        (["run.yaml", "features.deep=./no/model"], "no/model"),
        (["run.yaml", "output=."], "not a nodelore run"),
        (["run.yaml", "cache=run/cache"], "inside the run directory"),
        (["run.yaml", "edges=null", "nearest=3", "task=link"], "needs real edges"),
        (["run.yaml", f"train.device=cuda:{torch.cuda.device_count()}"], "GPU"),
    ],
)
def test_bad_input_gets_one_message_before_anything_is_written(project, empty_cache, capsys, arguments, message):
    (project / "stray.csv").write_text("source,target\n000,nobody\n")
    (project / "twice.csv").write_text((project / "nodes.csv").read_text() + "000,again,fish\n")
    before = read_directory_contents(project)
    assert run(["train", *arguments]) == 1
    last_line = capsys.readouterr().err.splitlines()[-1]
    assert last_line.startswith("Error: ")
    assert message in last_line
    assert (read_directory_contents(project), read_directory_contents(empty_cache)) == (before, {})


def test_featurize_rejects_a_missing_gpu(project, capsys):
    assert run(["featurize", "run.yaml", MINILM, f"train.device=cuda:{torch.cuda.device_count()}"]) == 1
    assert "GPU" in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize("name", ["foldoc", "wikispeedia"])
def test_real_graphs_train(data_directory, tmp_path, name):
    files = [
        "--nodes",
        str(data_directory / name / "nodes.parquet"),
        "--edges",
        str(data_directory / name / "edges.parquet"),
    ]
    small = ["features.wide=none", "model=linear", "train.epochs=20"]
    assert run(["train", *files, "--label", "label", "-o", str(tmp_path / "run"), *FAST_OVERRIDES, *small]) == 0
    labels = pq.read_table(data_directory / name / "nodes.parquet")["label"].to_pandas()
    assert read_json(tmp_path / "run" / "metrics.json")["test"]["mean"] > labels.value_counts(normalize=True).max()
