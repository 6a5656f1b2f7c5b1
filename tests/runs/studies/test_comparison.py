import json
import shutil
from functools import partial

import numpy as np
import pytest

import nodelore
from nodelore.cli import run
from nodelore.runs import steps
from nodelore.runs.config_file import load_config
from nodelore.runs.studies.usage import measure_usage
from tests.projects import MINILM, NODE_COUNT
from tests.runs.studies.helpers import shift_test_labels, transform_column

MODELS = {"model": ["gcn", "sage"]}


def get_cells_by_name(comparison):
    [group] = comparison.groups
    return {cell["name"]: cell for cell in group["cells"]}


def test_command_ranks_on_validation_and_finds_that_the_graph_helps(noisy_project, capsys):
    assert run(["compare", "run.yaml", "model=gcn,linear", "train.seeds=0,1"]) == 0
    [group] = json.loads((noisy_project / "run" / "comparison.json").read_text())["groups"]
    best, *others = group["cells"]
    assert (group["seeds"], group["examples"]) == ([0, 1], {"val": 150, "test": 150})
    assert {cell["name"] for cell in others} == {"model=linear", "no graph: model=mlp"}
    assert [cell["baselines"] for cell in group["cells"] if cell["baselines"]] == [["no LLM"], ["no graph"]]
    scores = [cell["metrics"]["val"]["mean"] for cell in group["cells"]]
    assert scores == sorted(scores, reverse=True)
    for cell in others:
        score, best_score = (entry["metrics"]["others"]["macro_f1"]["test"]["mean"] for entry in (cell, best))
        assert cell["versus_best"]["macro_f1"]["mean"] == pytest.approx(score - best_score, abs=1e-6)
        assert cell["versus_best"]["accuracy"]["high"] < 0 < cell["seconds"]
    for output in (capsys.readouterr().out, (noisy_project / "run" / "report.html").read_text()):
        assert "Using the graph helps" in output

    assert run(["train", f"run/{best['config']}"]) == 0
    assert json.loads((noisy_project / "run" / "metrics.json").read_text()) == best["metrics"]
    runs_report = (noisy_project / "run" / "report.html").read_bytes()
    assert nodelore.compare("run.yaml").report_path.name == "comparison.html"
    assert (noisy_project / "run" / "report.html").read_bytes() == runs_report


def test_small_change_is_noise_even_with_one_seed(noisy_project):
    comparison = nodelore.compare("run.yaml", {"lr": [0.01, 0.0101]}, model="gcn")
    difference = comparison.groups[0]["cells"][1]["versus_best"]["accuracy"]
    assert difference["noise"] and -0.05 < difference["low"] < 0 < difference["high"] < 0.05
    assert "is noise" in comparison.groups[0]["findings"][0]


def test_labels_of_the_test_split_do_not_affect_the_ranking(noisy_project):
    before = get_cells_by_name(nodelore.compare("run.yaml", MODELS))
    shift_test_labels(noisy_project)
    after = get_cells_by_name(nodelore.compare("run.yaml", MODELS))
    assert list(before) == list(after)
    for name, cell in after.items():
        assert cell["metrics"]["val"] == before[name]["metrics"]["val"]
        assert cell["metrics"]["test"]["mean"] < before[name]["metrics"]["test"]["mean"]


def test_language_model_encodes_each_text_once_and_gets_a_baseline(project):
    comparison = nodelore.compare("run.yaml", MODELS, deep=MINILM, epochs=5)
    cells = get_cells_by_name(comparison).values()
    assert sorted(cell["encoded"] for cell in cells) == [0, 0, 0, NODE_COUNT]
    [baseline] = (cell for cell in cells if not cell["uses_llm"])
    config = load_config(project / "run" / baseline["config"])
    assert baseline["baselines"] == ["no LLM"] and [featurizer.type for featurizer in config.features.deep] == ["tfidf"]
    finding = comparison.groups[0]["findings"][2]
    assert finding.startswith("Using LLM features") and baseline["name"] in finding and "no graph" not in finding


@pytest.mark.parametrize("task", ["node", "link"])
def test_no_graph_baseline_is_independent_of_the_edges(noisy_project, task):
    comparison = nodelore.compare("run.yaml", model="gcn", task=task, text="{words}. Near {neighbours.words}")
    baseline = load_config(noisy_project / "run" / get_cells_by_name(comparison)["no graph: model=mlp"]["config"])
    assert baseline.graphs["notes"].text == "{words}. Near "
    trained = steps.train_model(baseline, steps.featurize_graphs(baseline, steps.read_graphs(baseline)))
    graph = trained.graphs["notes"]
    pruned = graph.filter_edges(np.arange(graph.num_edges) % 2 == 0)
    predict = trained.predict if task == "node" else partial(trained.score_pairs, [(0, 3), (1, 2), (5, 11)])
    assert predict(graph) == predict(pruned)


@pytest.mark.parametrize(
    ("settings", "metrics"),
    [
        ({"task": {"type": "link", "splits": 2}}, {"auc"}),
        ({"task": "edge", "label": "kind", "split": {"repeats": 2}}, {"accuracy", "auc", "macro_f1"}),
    ],
)
def test_link_and_edge_tasks_on_several_splits(noisy_project, settings, metrics):
    [group] = nodelore.compare("run.yaml", model="gcn", epochs=5, **settings).groups
    best, other = group["cells"]
    difference = other["versus_best"][group["metric"]]
    assert (group["splits"], set(other["versus_best"])) == (2, metrics)
    assert difference["mean"] == pytest.approx(
        other["metrics"]["test"]["mean"] - best["metrics"]["test"]["mean"], abs=1e-6
    )
    assert difference["low"] < difference["mean"] < difference["high"]


def test_each_graph_is_ranked_separately_with_a_baseline(noisy_project, project):
    graphs = {
        "notes": nodelore.read(
            nodes=noisy_project / "nodes.parquet", edges=noisy_project / "edges.parquet", label="topic"
        ),
        "nature": nodelore.read(nodes="nodes.csv", edges="edges.csv", label="topic"),
    }
    settings = {"deep": "tfidf", "epochs": 3, "kernels": "torch", "output": "both"}
    comparison = nodelore.compare(graphs, {"graphs": list(graphs), **MODELS}, **settings)
    assert [(group["name"], len(group["cells"])) for group in comparison.groups] == [
        ("graphs=notes", 3),
        ("graphs=nature", 3),
    ]
    with pytest.raises(nodelore.NodeloreError, match="read already, so its label cannot change"):
        nodelore.compare(graphs, {"label": ["topic", "title"]}, **settings)


def test_rerun_trains_only_new_or_damaged_cells(noisy_project, trainings):
    first = nodelore.compare("run.yaml", MODELS)
    trainings.clear()
    shutil.rmtree(load_config("run.yaml").cache_directory)
    assert nodelore.compare("run.yaml", MODELS).groups == first.groups
    assert trainings == []

    (noisy_project / "run" / get_cells_by_name(first)["model=sage"]["config"]).with_name("result.json").write_text(
        '{"metr'
    )
    nodelore.compare("run.yaml", {"model": ["gcn", "sage", "linear"]})
    assert [config.model.type for config, _ in trainings] == ["sage", "linear"]


@pytest.mark.parametrize(
    ("file", "column"), [("nodes", "words"), ("nodes", "topic"), ("nodes", "split"), ("edges", "target"), (None, None)]
)
def test_changed_data_or_settings_invalidate_saved_cells(noisy_project, trainings, file, column):
    nodelore.compare("run.yaml", model="gcn", epochs=2)
    if file:
        transform_column(noisy_project / f"{file}.parquet", column, lambda values, _: np.r_[values[4:5], values[1:]])
    nodelore.compare("run.yaml", model="gcn", epochs=2 if file else 3)
    assert [config.model.type for config, _ in trainings] == ["gcn", "mlp"] * 2


def test_failed_cell_is_reported_and_the_others_are_saved(noisy_project, capsys):
    assert run(["compare", "run.yaml", "model=gcn", "features.deep=./no-model,tfidf"]) == 1
    data = json.loads((noisy_project / "run" / "comparison.json").read_text())
    assert [cell["name"] for cell in data["groups"][0]["cells"]] == ["deep=tfidf", "no graph: model=mlp deep=tfidf"]
    assert [cell["name"] for cell in data["failed"]] == ["deep=./no-model"]
    assert "Failed: deep=./no-model" in capsys.readouterr().out


def test_cell_that_crashed_the_process_twice_is_skipped_once(noisy_project):
    directory = (
        noisy_project / "run" / get_cells_by_name(nodelore.compare("run.yaml", MODELS))["model=sage"]["config"]
    ).parent
    (directory / "result.json").unlink()
    (directory / ".attempts").write_bytes(bytes(2))
    [failed] = nodelore.compare("run.yaml", MODELS).failed
    assert failed["name"] == "model=sage" and "killed twice" in failed["error"]
    assert nodelore.compare("run.yaml", MODELS).failed == []


def test_intervals_use_validation_without_test_labels(noisy_project):
    [group] = nodelore.compare("run.yaml", model="gcn", split={"train": 0.5, "val": 0.5, "test": 0}).groups
    assert group["judged_on"] == "val" and "flatter the best" in " ".join(group["findings"])


@pytest.mark.parametrize(
    ("setting", "message"),
    [("split={train: 0.5, val: 0, test: 0.5}", "no validation data"), ("nodes=gone.csv", "gone.csv")],
)
def test_input_that_fails_every_cell_raises_one_error(noisy_project, capsys, setting, message):
    assert run(["compare", "run.yaml", "model=gcn,sage", setting]) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert not (noisy_project / "run").exists()


def test_directory_with_user_files_is_not_modified(noisy_project):
    (noisy_project / "run").mkdir()
    (noisy_project / "run" / "report.html").write_text("mine")
    with pytest.raises(nodelore.NodeloreError, match="not a nodelore run"):
        nodelore.compare("run.yaml", MODELS)
    assert [path.read_text() for path in (noisy_project / "run").iterdir()] == ["mine"]


def test_memory_usage_counts_allocations_in_the_block():
    with measure_usage() as usage:
        array = np.ones(100_000_000, np.uint8)
    assert usage.memory_mb == pytest.approx(array.nbytes / 1e6, rel=0.2)
