import shutil
import subprocess
import sys

import pytest

import nodelore
from nodelore.cli import run
from nodelore.runs.yaml_files import dump_yaml, read_yaml
from tests.projects import read_directory_contents, write_project
from tests.runs.report.helpers import find_section_ids, read_report_html


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A project with three runs, and no data files any more."""
    directory = write_project(tmp_path_factory.mktemp("trained"))
    untrained = ["train.epochs=1", "train.lr=1e-6", "model.gamma=0"]
    changes = {"run": [], "short": untrained, "other": ["split={seed: 1}", "train.epochs=1"]}
    for name, overrides in changes.items():
        assert run(["train", str(directory / "run.yaml"), f"output={name}", *overrides]) == 0
    assert run(["featurize", str(directory / "run.yaml"), "output=features"]) == 0
    for name in ("nodes.csv", "edges.csv"):
        (directory / name).unlink()
    return directory


@pytest.fixture
def moved(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(trained, tmp_path / "moved"))
    return tmp_path / "moved"


def test_a_moved_run_renders_the_same_report_without_torch(moved):
    first = read_report_html(moved / "run")
    (moved / "run" / "report.html").unlink()
    code = "import sys; from nodelore.cli import run; sys.exit(run(['report', 'run']) or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert read_report_html(moved / "run") == first


def test_a_loaded_run_is_saved_with_its_report(moved):
    nodelore.load("run").save("copy")
    assert read_report_html(moved / "copy") == read_report_html(moved / "run")


def test_report_compares_several_runs(moved):
    for _ in range(2):
        assert run(["report", "short", "run"]) == 0
    html = read_report_html(moved)
    assert "<h1>run leads with" in html
    assert {"scores", "differences", "race"} <= find_section_ids(html)
    assert "<code>train.epochs</code>" in html
    assert "<code>model.layers</code>" not in html
    assert html.count('class="map"') == 2


def test_runs_on_other_splits_are_not_ranked(moved):
    assert run(["report", "run", "other", "-o", "pages/both.html"]) == 0
    assert "validated on different examples" in (moved / "pages" / "both.html").read_text(encoding="utf-8")


def test_report_redacts_plugin_secrets_without_importing_the_plugin(moved):
    config = read_yaml(moved / "run" / "config.yaml")
    config["features"]["deep"] = [
        {"type": "absent:embed", "headers": {"X-Api-Key": "sesame"}, "store": "db://me:sesame@host", "size": "large"}
    ]
    (moved / "run" / "config.yaml").write_text(dump_yaml(config))
    assert run(["report", "run", "short"]) == 0
    assert "size: large" in read_report_html(moved)
    assert "sesame" not in read_report_html(moved)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "No run is given"),
        (["."], "not a run directory"),
        (["features"], "no trained model"),
        (["run", "-o", "run.yaml"], "ends in .html"),
        (["run", "short"], "is not a nodelore report"),
    ],
)
def test_an_invalid_request_writes_nothing(moved, capsys, arguments, message):
    (moved / "report.html").write_text("Unrelated notes")
    before = read_directory_contents(moved)
    assert run(["report", *arguments]) == 1
    assert message in capsys.readouterr().err
    assert read_directory_contents(moved) == before


@pytest.mark.parametrize("name", ["report.json", "history.parquet", "metrics.json"])
def test_a_corrupt_run_keeps_its_report(moved, capsys, name):
    (moved / "run" / name).write_text('{"cut')
    before = read_directory_contents(moved)
    assert run(["report", "run"]) == 1
    assert "damaged" in capsys.readouterr().err
    assert read_directory_contents(moved) == before
