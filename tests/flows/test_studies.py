import json

import pytest

import nodelore
from nodelore.cli import run
from nodelore.flows import studies as flows
from nodelore.runs.studies.comparison import CellsFailedError
from tests.flows.helpers import list_completed_tasks, read_artifacts, read_last_run


def exclude_featurizing_tasks(tasks):
    return [
        task
        for task in tasks
        if task[1] != "Completed" or not task[0].startswith(("read", "check", "nodes", "classes"))
    ]


def test_compare_has_a_task_per_cell_and_its_stored_parameters_repeat_it(client, project, monkeypatch):
    assert run(["compare", "run.yaml", "features.deep=bow,./no-model", "train.epochs=5"]) == 1
    flow_run, tasks = read_last_run(client)
    assert exclude_featurizing_tasks(tasks) == [
        ("deep=bow", "Completed"),
        ("check", "Failed"),
        ("no graph: model=mlp deep=bow", "Completed"),
        ("report", "Completed"),
    ]
    assert flow_run.state.is_failed() and "Some cells failed (deep=./no-model)" in flow_run.state.message
    artifacts = read_artifacts(client, flow_run)
    assert ([row["#"] for row in artifacts["comparison"]], artifacts["study-progress"]) == (["1", "2"], 100)

    saved = json.loads((project / "run" / "comparison.json").read_text())
    monkeypatch.chdir(project.parent)
    with pytest.raises(CellsFailedError) as raised:
        flows.compare(**flow_run.parameters)
    assert raised.value.comparison.groups == saved["groups"]


def test_tune_has_a_task_per_trial_and_the_result_of_a_direct_call(client, project):
    tuning = flows.tune("run.yaml", {"epochs": [5], "seeds": [0]}, trials=2)
    assert exclude_featurizing_tasks(read_last_run(client)[1]) == list_completed_tasks(
        "trial 0", "trial 1", "train", "save"
    )
    direct = nodelore.tune("run.yaml", trials=2, epochs=5, seeds=[0], output="direct")
    assert direct.best_trials == tuning.best_trials and direct.run.predictions == tuning.run.predictions


def test_a_task_name_keeps_the_braces_in_a_cell_name(client, project):
    assert flows.compare("run.yaml", {"text": ["{title}", "On {title}"]}, ["model=mlp", "train.epochs=2"]).failed == []
    assert ("text={title}", "Completed") in read_last_run(client)[1]
