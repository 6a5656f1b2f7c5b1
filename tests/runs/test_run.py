import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nodelore
from nodelore.runs import jobs
from nodelore.runs.config_file import load_config
from tests.projects import NODE_COUNT, build_grown_tables, build_tables, read_directory_contents, write_project


@pytest.fixture(scope="module")
def runs_by_task(tmp_path_factory):
    """A saved run of each task."""
    config = write_project(tmp_path_factory.mktemp("trained")) / "run.yaml"
    changes = {"node": [], "link": ["task=link"], "edge": ["task=edge", "label=relation"]}
    return {
        task: jobs.train(load_config(config, [*overrides, f"output={task}"])) for task, overrides in changes.items()
    }


def test_run_directory_contains_documented_files(runs_by_task):
    run_directory = runs_by_task["node"].config.run_directory
    predictions = pq.read_table(run_directory / "predictions.parquet")
    assert predictions.column_names == ["graph", "id", "prediction", "confidence", "split"]
    assert predictions["id"].to_pylist() == build_tables()[0]["id"].to_pylist()
    assert predictions["prediction"][-1].as_py() == "trees"
    assert {"metric", "val", "test", "graphs"} <= json.loads((run_directory / "metrics.json").read_text()).keys()
    assert json.loads((run_directory / "features.json").read_text()) == {"encoded": 0, "cached": 0}
    assert {"seed", "epoch", "seconds"} <= set(pq.read_schema(run_directory / "history.parquet").names)
    assert {path.suffix for path in read_directory_contents(run_directory)} <= {
        ".json",
        ".yaml",
        ".parquet",
        ".safetensors",
        ".html",
    }


@pytest.mark.parametrize("task", ["node", "link", "edge"])
def test_saved_config_reproduces_run_in_copy(runs_by_task, tmp_path, task):
    copy = shutil.copytree(runs_by_task[task].config.run_directory, tmp_path / "copy")
    again = jobs.train(load_config(copy / "config.yaml"))
    assert again.config.run_directory == copy
    assert again.predictions == runs_by_task[task].predictions


def test_moved_run_predicts_new_nodes_without_its_project(project, tmp_path):
    jobs.train(load_config("run.yaml", ["cache=cache"]))
    moved = shutil.move(project / "run", tmp_path / "moved")
    shutil.rmtree(project / "cache")
    (project / "nodes.csv").unlink()
    predictions = nodelore.load(moved).predict(**build_grown_tables())
    assert predictions.num_rows == NODE_COUNT + 1
    assert predictions.select(["id", "prediction"]).to_pylist()[-1] == {"id": "new", "prediction": "fish"}
    assert not (project / "cache").exists()


def test_missing_edges_log_warning(runs_by_task, caplog):
    assert runs_by_task["node"].predict(nodes=build_tables()[0]).num_rows == NODE_COUNT
    assert "this data has none" in caplog.text


def test_graph_read_without_settings_uses_training_templates(runs_by_task):
    run = runs_by_task["node"]
    assert (
        run.predict(nodelore.read(**build_grown_tables()))["confidence"]
        == run.predict(**build_grown_tables())["confidence"]
    )


@pytest.mark.parametrize("task", ["node", "edge"])
def test_loaded_run_predicts_training_graph_by_default(runs_by_task, task):
    loaded = nodelore.load(runs_by_task[task].config.run_directory)
    assert loaded.predict()["prediction"] == runs_by_task[task].predict()["prediction"]
    assert (loaded.metrics, loaded.history) == (runs_by_task[task].metrics, runs_by_task[task].history)


def test_pairs_with_one_or_two_new_nodes_are_scored(runs_by_task):
    data = build_grown_tables()
    alone = pa.table({"id": ["alone"], "title": ["fin scale"]})
    data["nodes"] = pa.concat_tables([data["nodes"], alone], promote_options="default")
    pairs = [("new", "004"), ("new", "003"), ("new", "alone")]
    scores = nodelore.load(runs_by_task["link"].config.run_directory).score_pairs(pairs, **data)
    assert scores.column_names == ["source", "target", "score"]
    assert scores["target"].to_pylist() == ["004", "003", "alone"]
    fish, bird, both_new = scores["score"].to_pylist()
    assert 0 < bird < min(fish, both_new) <= 1


def test_recommendations_take_one_id_several_or_none(runs_by_task):
    run = runs_by_task["link"]
    assert run.recommend("007", 3)["source"].to_pylist() == ["007"] * 3
    assert run.recommend(["007", "008"], k=2)["source"].to_pylist() == ["007", "007", "008", "008"]
    assert run.recommend(k=1).num_rows == NODE_COUNT


def test_embeddings_are_keyed_by_node_ids(runs_by_task):
    nodes, edges = build_tables()
    assert runs_by_task["node"].embeddings()["id"].to_pylist() == nodes["id"].to_pylist()
    assert runs_by_task["link"].embeddings(of="edges")["target"].to_pylist() == edges["target"].to_pylist()


@pytest.mark.parametrize(
    ("task", "call", "message"),
    [
        ("link", lambda run: run.predict(), "Score pairs or recommend"),
        ("node", lambda run: run.score_pairs([("001", "002")]), "task: link"),
        ("edge", lambda run: run.recommend(), "task: link"),
        ("link", lambda run: run.recommend("nobody"), "nobody"),
        ("node", lambda run: run.predict(top_k=-1), "top_k must be 0 or greater, got -1"),
        ("edge", lambda run: run.predict(classes=["a", "b"]), "new classes"),
        ("node", lambda run: run.predict(txt="{title}"), 'Did you mean "text"'),
        ("link", lambda run: run.recommend(k=0), "k must be 1 or greater, got 0"),
        ("node", lambda run: run.embeddings(of="edge"), 'Did you mean "edges"'),
        ("node", lambda run: run.predict(nodes=build_tables()[0].drop_columns("title")), "title"),
    ],
)
def test_unsupported_operations_and_invalid_arguments_are_rejected(runs_by_task, task, call, message):
    with pytest.raises(nodelore.NodeloreError, match=message):
        call(runs_by_task[task])


def test_damaged_or_missing_file_error_names_run(runs_by_task, tmp_path):
    copy = shutil.copytree(runs_by_task["node"].config.run_directory, tmp_path / "copy")
    (copy / "report.html").unlink()  # which loading does not need
    for name in ("checksums.json", "lineage.parquet"):  # which a released run lacks
        (copy / "model" / name).unlink()
    for name, content in read_directory_contents(copy).items():
        for damage in (lambda path: path.write_bytes(path.read_bytes()[:3]), lambda path: path.unlink()):
            damage(copy / name)
            with pytest.raises(nodelore.NodeloreError, match="copy"):
                nodelore.load(copy)
        (copy / name).write_bytes(content)
