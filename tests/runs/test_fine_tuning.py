import json
import shutil
from dataclasses import replace

import cloudpickle
import pyarrow as pa
import pytest

import nodelore
from nodelore.cli import run as run_cli
from nodelore.runs import jobs, steps
from nodelore.runs.config_file import load_config
from nodelore.runs.run import Run
from tests.projects import (
    SPORTS,
    build_grown_tables,
    build_sports_tables,
    build_tables,
    read_directory_contents,
    write_project,
)

MINIMAL_TRAINING = ["train.epochs=1", "train.lr=1e-6", "output=tuned"]


@pytest.fixture(scope="module")
def base_run(tmp_path_factory):
    config = write_project(tmp_path_factory.mktemp("base")) / "run.yaml"
    return jobs.train(load_config(config, ["model.alpha=0.2"]))


def test_fine_tuning_starts_from_saved_weights_and_vocabulary(base_run, project):
    start = shutil.copytree(base_run.config.run_directory, project / "base")
    with (project / "nodes.csv").open("a") as nodes:
        nodes.write("new,gill reef coral coral,fish\n")
    assert run_cli(["train", "run.yaml", "start_from=base", "model.dropout=0.1", *MINIMAL_TRAINING]) == 0
    shutil.rmtree(start)

    tuned = nodelore.load("tuned")
    assert tuned.metrics["test"]["mean"] > 0.9
    assert tuned.featurizers.get_feature_names("wide") == base_run.featurizers.get_feature_names("wide")
    assert (tuned.config.start_from, tuned.config.model.alpha, tuned.config.model.dropout) == (start, 0.2, 0.1)


def test_start_from_accepts_run_or_directory_and_does_not_modify_it(base_run):
    graph, before = nodelore.read(**build_grown_tables(), label="topic"), base_run.predict()
    refitted_features = nodelore.featurize(graph, wide="tfidf", deep="tfidf")
    assert nodelore.featurize(graph, start_from=base_run).featurizers is base_run.featurizers
    in_memory = nodelore.train(graph, start_from=base_run, epochs=5, kernels="torch")
    from_directory = nodelore.train(
        graph, refitted_features, start_from=base_run.config.run_directory, epochs=5, kernels="torch"
    )
    assert in_memory.predictions == from_directory.predictions
    assert in_memory.config.model.alpha == base_run.config.model.alpha
    assert replace(base_run).predict() == before  # The copy has no session, so it reads the weights again.


def test_features_from_different_featurizers_are_rejected(base_run):
    graph = nodelore.read(**build_grown_tables(), label="topic")
    with pytest.raises(nodelore.NodeloreError, match=r"features\.deep differs"):
        nodelore.train(graph, nodelore.featurize(graph, wide="tfidf", deep="bow"), start_from=base_run)


def test_holdout_only_fine_tuning_is_rejected(base_run):
    with pytest.raises(nodelore.NodeloreError, match="nothing to fine-tune"):
        nodelore.train(nodelore.read(**build_sports_tables(), holdout=True), start_from=base_run)


def test_few_shot_fine_tuning_learns_new_classes(base_run):
    tuned = nodelore.train(
        nodelore.read(**build_sports_tables(), split={"shots": 2}), start_from=base_run, epochs=5, kernels="torch"
    )
    assert set(tuned.predictions["prediction"].to_pylist()) <= set(SPORTS)


@pytest.mark.parametrize(("seed", "warned"), [(0, False), (1, True)])
def test_nodes_that_saved_run_trained_on_are_not_scored(base_run, caplog, seed, warned):
    nodes, edges = build_tables()
    graph = nodelore.read(nodes=nodes, edges=edges, label="topic", split={"seed": seed})
    tuned = nodelore.train(graph, start_from=base_run, epochs=1, kernels="torch")
    roles = set(zip(base_run.predictions["split"].to_pylist(), tuned.predictions["split"].to_pylist(), strict=True))
    assert ("test", "test") in roles
    assert roles.isdisjoint({("train", "val"), ("train", "test")})
    assert ("excluded from the scores" in caplog.text) is warned


@pytest.mark.parametrize("task", ["node", "edge"])
def test_seen_edges_and_multilabel_nodes_are_not_scored(task):
    nodes, edges = build_tables()
    nodes = nodes.append_column("tags", pa.array([[topic or "fish", "alive"] for topic in nodes["topic"].to_pylist()]))
    label = {"label": "tags"} if task == "node" else {"label": "relation", "labels_on": "edges"}
    first, second = (
        nodelore.read(nodes=nodes, edges=edges, text="{title}", split={"seed": n}, **label) for n in (0, 1)
    )
    start = nodelore.train(first, wide="tfidf", deep="tfidf", task=task, layers=2, epochs=40, kernels="torch")
    tuned = nodelore.train(second, start_from=start, epochs=1, kernels="torch")
    before, after = (run.predictions["split"].to_numpy() for run in (start, tuned))
    # Only the misclassified training examples remain. Without exclusion the fraction is 0.6.
    assert (before[after == "test"] == "train").mean() < 0.2


def test_study_excludes_seen_examples_and_loads_start_run_once(base_run, project, monkeypatch):
    loads, load = [], Run.load
    monkeypatch.setattr(Run, "load", lambda *args, **kwargs: loads.append(args) or load(*args, **kwargs))
    start, changes = base_run.config.run_directory, ["split.seed=1", "train.epochs=1"]
    trained = jobs.train(load_config("run.yaml", [*changes, f"start_from={start}", "output=tuned"]))
    assert run_cli(["compare", "run.yaml", *changes, f"start_from=null,{start}", "train.lr=0.01,0.001"]) == 0
    assert len(loads) == 2
    results = [json.loads(path.read_text()) for path in project.glob("run/cells/*/result.json")]
    assert {result["examples"]["test"] for result in results} == {
        trained.predictions["split"].to_pylist().count("test")
    }


def test_link_run_is_picklable():
    nodes, edges = build_tables()
    graph = nodelore.read(nodes=nodes, edges=edges)
    start = nodelore.train(graph, wide="tfidf", deep="tfidf", task="link", layers=2, epochs=2, kernels="torch")
    assert cloudpickle.loads(cloudpickle.dumps(start)).recommend("001") == start.recommend("001")


def test_descriptions_for_tuning_never_mention_held_out_links():
    nodes, edges = build_tables()
    graph = nodelore.read(nodes=nodes, edges=edges, text="{title} near {neighbours.id}")
    first = nodelore.featurize(graph, wide="tfidf", deep="tfidf", task="link")
    start = nodelore.train(graph, first, task="link", layers=2, epochs=2, kernels="torch")
    assert nodelore.featurize(graph, start_from=start).texts == first.texts
    assert nodelore.featurize(graph, wide="tfidf", deep="tfidf").texts != first.texts


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["start_from=nowhere"], "not a run directory"),
        (["output=base"], "would be replaced"),
        (["model.hidden=32"], "model.hidden is 32, but the run in start_from has 16"),
        (["model=gcn"], "model.type is gcn"),
        (["task=link"], "task is link"),
        (["features.wide=bow"], "features.wide differs"),
    ],
)
def test_settings_incompatible_with_start_run_are_rejected(base_run, project, capsys, overrides, message):
    shutil.copytree(base_run.config.run_directory, project / "base")
    before = read_directory_contents(project)
    assert run_cli(["train", "run.yaml", "start_from=base", *overrides]) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert read_directory_contents(project) == before


def test_start_run_plugin_requires_allow(project, capsys, monkeypatch):
    monkeypatch.syspath_prepend(project)
    (project / "lengths.py").write_text("def embed(texts):\n    return [[len(text), 1] for text in texts]\n")
    assert run_cli(["train", "run.yaml", "features.deep=lengths:embed", "train.epochs=1"]) == 0
    tuning = ["train", "run.yaml", "start_from=run", "features=null", *MINIMAL_TRAINING]
    assert run_cli(tuning) == 1
    assert '--allow "lengths:embed"' in capsys.readouterr().err
    assert run_cli([*tuning, "--allow", "lengths:embed"]) == 0


def test_epoch_callback_receives_each_epoch(project):
    config, records = load_config("run.yaml", ["train.epochs=3"]), []
    trained = steps.train_model(
        config, steps.featurize_graphs(config, steps.read_graphs(config)), epoch_callback=records.append
    )
    assert [record["val_loss"] for record in records] == trained.history["val_loss"].to_pylist()
