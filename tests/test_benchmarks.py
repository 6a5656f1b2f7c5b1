"""The benchmarks of the whole product run at toy size."""

from argparse import Namespace

import numpy as np
import pytest
from pyarrow import parquet

import nodelore
from benchmarks import start_up, whole_job
from benchmarks.everything.__main__ import main as measure_everything
from benchmarks.everything.cases import CASES
from benchmarks.synthetic_graph import generate_tables
from nodelore.cli import _COMMANDS


@pytest.fixture
def graph_name(tmp_path, monkeypatch):
    nodes, edges = generate_tables(300)
    (tmp_path / "toy").mkdir()
    parquet.write_table(nodes.rename_columns({"topic": "label"}), tmp_path / "toy" / "nodes.parquet")
    parquet.write_table(edges, tmp_path / "toy" / "edges.parquet")
    monkeypatch.setenv("NODELORE_DATA", str(tmp_path))
    return "toy"


@pytest.fixture
def runner(graph_name, tmp_path):
    return whole_job.JobRunner(graph_name, tmp_path, Namespace(layers=2, hidden=32, epochs=40))


def test_synthetic_graph_has_hubs():
    targets = generate_tables(5000)[1]["target"].to_numpy()
    assert np.unique(targets, return_counts=True)[1].max() > 50 * len(targets) / 5000


def test_every_command_and_function_has_a_case():
    case_names = {" ".join(name.split()[:2]).rstrip(",") for name in CASES}
    assert {f"nodelore {name}" for name in _COMMANDS} - case_names == {"nodelore serve"}  # It never exits.
    assert {f"python {name}" for name in nodelore.__all__ if name.islower()} <= case_names


def test_cost_table_has_a_row_per_matching_case(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path))
    measure_everything(["nodelore init", "featurizer tfidf", "train gcn$", "--nodes=30", f"--directory={tmp_path}"])
    assert [line.split(" | ")[:2] for line in capsys.readouterr().out.splitlines()[3:]] == [
        [f"| {name}", "30 / 300"] for name in ("nodelore init", "featurizer tfidf", "train gcn")
    ]


@pytest.mark.pyg
def test_whole_job_script_learns(runner, tmp_path):
    classes = np.unique(runner.nodes["label"], return_inverse=True)[1]
    np.save(tmp_path / "embeddings.npy", np.eye(classes.max() + 1, dtype=np.float32)[classes])
    assert runner.run_script(0.05)[-1] > 0.5


def test_whole_job_nodelore_learns(runner):
    assert runner.run_nodelore(0.05, "features.deep=tfidf", "train.kernels=torch")[-1] > 0.5


def test_start_up_times_cached_featurize(graph_name, capsys):
    start_up.main(graph_name, "features.deep=none", round_count=1)
    assert "`nodelore featurize` of toy, cached" in capsys.readouterr().out
