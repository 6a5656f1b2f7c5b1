"""`refresh --retrain` publishes only a model that is not worse."""

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv

from nodelore.runs.config_file import load_config
from nodelore.runs.refreshing import refresh_predictions
from nodelore.runs.store import open_store, read_json, write_json
from tests.projects import NODE_COUNT, build_tables


def retrain(*overrides):
    return refresh_predictions(load_config("run.yaml", ["epochs=10", *overrides]), retrain=True)


def write_labels(labels):
    csv.write_csv(build_tables()[0].set_column(2, "topic", pa.array(labels)), "nodes.csv")


@pytest.mark.parametrize("labels", [["a", "b", "c"], [0.5, 1.5, 2.5]])
def test_corrupted_labels_keep_current_model(project, labels):
    write_labels(labels := labels * (NODE_COUNT // 3))
    assert retrain().trained
    versions = open_store(project / "run").list_versions()
    write_labels(np.random.default_rng(0).permutation(labels))
    result = retrain()
    assert not result.trained and "worse beyond noise than the published" in result.objections[0]
    assert open_store(project / "run").list_versions() == versions
    assert list(result.row_counts.values()) == [NODE_COUNT]


@pytest.mark.parametrize("task", [["task=link"], ["task=edge", "label=relation"]])
def test_equal_model_is_published(project, task):
    assert retrain(*task).trained and retrain(*task).trained
    assert len(open_store(project / "run").list_versions()) == 2


def test_worse_model_is_rejected_on_shared_examples(project):
    retrain()
    metrics = read_json(project / "run/metrics.json")
    metrics["graphs"]["nature"]["test"]["mean"] = 0
    write_json(metrics, project / "run/metrics.json")
    [objection] = retrain("model=mlp", "wide=none", "deep=random-dense").objections
    assert "that neither model trained on" in objection


def test_baseline_does_not_decrease(project):
    retrain()
    metrics = read_json(project / "run/metrics.json")
    write_labels(["fish" if row % 9 == 0 else ["birds", "fish", "trees"][row % 3] for row in range(NODE_COUNT)])
    for _ in range(2):
        section = retrain().run.metrics["graphs"]["nature"]
        assert section["test"]["mean"] < section["baseline"]["score"] == metrics["test"]["mean"]
