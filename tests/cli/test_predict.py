import csv
import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from nodelore.cli import run
from tests.pipeline.helpers import read_table
from tests.projects import NODE_COUNT, read_directory_contents, write_project

FILES = ["--nodes", "nodes.csv", "--edges", "edges.csv"]


@pytest.fixture(scope="module")
def trained_project(tmp_path_factory):
    config = str(write_project(tmp_path_factory.mktemp("trained")) / "run.yaml")
    assert run(["train", config]) == run(["featurize", config, "output=features"]) == 0
    return Path(config).parent


@pytest.fixture
def trained(trained_project, monkeypatch):
    """The working directory, with a run in `run` and only features in `features`."""
    monkeypatch.chdir(trained_project)
    return trained_project


def test_nodes_are_classified_as_in_training_with_no_server(trained, monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", "not a server")
    assert run(["predict", "run", *FILES, "-o", "new.csv"]) == 0
    new, old = read_table("new.csv"), pq.read_table("run/predictions.parquet")
    assert new.column_names == old.column_names
    assert new.select(["id", "prediction"]).to_pylist() == old.select(["id", "prediction"]).to_pylist()


@pytest.mark.parametrize("classes", ["gill,bark", "[gill, bark]", "{gill: fin gill, bark: leaf bark}", "classes.txt"])
def test_new_classes_are_a_list_a_mapping_or_a_file(trained, classes):
    (trained / "classes.txt").write_text("gill\nbark\n")
    assert run(["predict", "run", "--classes", classes, "--top-k", "2", "-o", "new.parquet"]) == 0
    assert pq.read_table("new.parquet")["top_classes"].to_pylist()[1:3] == [["gill", "bark"], ["bark", "gill"]]


def test_overrides_change_how_new_data_is_read(trained):
    (trained / "old.csv").write_text("id,heading\n1,café fin reef gill\n", "cp1252")
    assert run(["predict", "run", "--nodes", "old.csv", "-o", "new.csv", "encoding=cp1252", "text={heading}"]) == 0
    assert read_table("new.csv")["prediction"].to_pylist() == ["fish"]


def test_no_cell_of_a_csv_file_is_a_formula(project):
    nodes = (project / "nodes.csv").read_text()
    (project / "nodes.csv").write_text(nodes.replace('"fish"', '"=1+1"') + "@SUM(A1),fin reef gill,\n")
    run(["train", "run.yaml"])
    assert run(["predict", "run", "--top-k", "2", "-o", "new.csv"]) == 0
    with (project / "new.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert (rows[-1]["id"], rows[-1]["prediction"]) == ("'@SUM(A1)", "'=1+1")
    assert json.loads(rows[-1]["top_classes"])[0] == "=1+1"
    assert not [cell for row in rows for cell in row.values() if cell.startswith(tuple("=+-@"))]


def test_a_link_run_scores_recommends_and_embeds(project):
    run(["train", "run.yaml", "task=link"])
    (project / "pairs.csv").write_text("Source,Target\n007,010\n007,011\n")
    assert run(["predict", "run", *FILES, "--pairs", "pairs.csv", "-o", "scores.parquet"]) == 0
    assert pq.read_table("scores.parquet")["target"].to_pylist() == ["010", "011"]

    assert run(["predict", "run", "--recommend", "2", "--ids", "007", "008", "-o", "links.parquet"]) == 0
    assert pq.read_table("links.parquet")["source"].to_pylist() == ["007", "007", "008", "008"]

    for entity, row_count in (("nodes", NODE_COUNT), ("edges", 4 * NODE_COUNT)):
        assert run(["embed", "run", "--of", entity, "-o", "vectors.parquet"]) == 0
        assert len(pq.read_table("vectors.parquet")["embedding"]) == row_count


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["predict", ".", "-o", "out.csv"], "not a run directory"),
        (["predict", "features", "-o", "out.csv"], "no trained model"),
        (["predict", "run", "-o", "nodes.csv"], "also an input"),
        (["predict", "run", "-o", "run/predictions.parquet"], "also an input"),
        (["predict", "run", "-o", "out.csv", "model.layers=3"], "cannot be changed"),
        (["predict", "run", "-o", "out.csv", "--classes", "none.txt"], "none.txt does not exist"),
        (["predict", "run", "-o", "out.csv", "--graph", "natur"], 'Did you mean "nature"'),
        (["predict", "run", "--recommend", "3", "--top-k", "2", "-o", "out.csv"], "for classification"),
        (["predict", "run", "-o", "out.doc"], "out.doc"),
        (["predict", "run", *FILES, "-o", "nodes.csv"], "also an input"),
        (["predict", "run", "--pairs", "p.csv", "--recommend", "3", "-o", "out.csv"], "not both"),
        (["predict", "run", "--ids", "007", "-o", "out.csv"], "--recommend K"),
        (["embed", "run", "-o", "out.csv"], ".parquet"),
    ],
)
def test_an_invalid_request_writes_nothing(trained, capsys, arguments, message):
    before = read_directory_contents(trained)
    assert run(arguments) == 1
    assert message in capsys.readouterr().err
    assert read_directory_contents(trained) == before


@pytest.mark.parametrize(
    ("nodes", "output"),
    [("{plants: nodes.csv}", "nodes.csv"), ("shards", "shards/new.csv"), ("shards/*.csv", "shards/new.csv")],
)
def test_output_cannot_overwrite_the_training_tables(project, capsys, nodes, output):
    (project / "shards").mkdir()
    (project / "shards" / "one.csv").write_bytes((project / "nodes.csv").read_bytes())
    assert run(["train", "run.yaml", f"nodes={nodes}", "train.epochs=1"]) == 0
    assert run(["predict", "run", "-o", output]) == 1
    assert "also an input" in capsys.readouterr().err
