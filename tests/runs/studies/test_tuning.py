import json

import numpy as np
import pytest

import nodelore
from nodelore.cli import run
from nodelore.gnn.config import LinkTaskConfig, describe_models
from nodelore.pipeline.graph import SplitRole, compute_pair_keys
from nodelore.runs import steps
from nodelore.runs.config_file import load_config
from nodelore.runs.studies.limits import TuningLimits
from nodelore.runs.studies.source import StudySource
from nodelore.runs.studies.space import SearchSpace
from nodelore.runs.studies.trials import train_base_cell
from tests.projects import read_directory_contents
from tests.runs.studies.helpers import shift_test_labels, transform_column

FAST_SETTINGS = {"model": "gcn", "seeds": [0]}


def list_trial_outcomes(tuning):
    return [(trial.name, trial.state, trial.loss) for trial in tuning.trials]


def test_command_improves_a_poor_config_and_writes_a_trainable_one(noisy_project, trainings, capsys):
    (noisy_project / "run.yaml").write_text(
        (noisy_project / "run.yaml").read_text() + "model: {type: mlp, hidden: 16}\n"
    )
    assert run(["tune", "run.yaml", "model.type=mlp,gcn", "--trials", "5"]) == 0
    assert "is best: model.type=gcn" in capsys.readouterr().out
    record, metrics = (
        json.loads((noisy_project / "run" / f"{name}.json").read_text()) for name in ("tuning", "metrics")
    )
    assert [trial["name"] for trial in record["trials"][:2]] == ["as configured", "model.type=gcn"]
    assert len(record["trials"]) == 5 and len(metrics["test"]["runs"]) == 3
    best, first = record["finalists"][0], next(summary for summary in record["finalists"] if summary["trial"] == 0)
    assert metrics["val"]["mean"] == pytest.approx(best["score"]) and best["score"] > first["score"] + 0.1

    assert {(config.model.hidden, config.train.epochs) for config, _ in trainings} == {(16, 20)}
    sees_test_labels = [bool(len(graphs["notes"].labels.select_rows(0, SplitRole.TEST))) for _, graphs in trainings]
    assert sees_test_labels == [False] * (len(trainings) - 1) + [True]
    assert run(["train", "run/best.yaml", "-o", "again"]) == 0
    assert nodelore.load("again").predictions == nodelore.load("run").predictions
    assert not [
        path
        for path, data in read_directory_contents(noisy_project / "run").items()
        if data.startswith((b"\x80\x04", b"\x80\x05"))
    ]


def test_config_is_kept_when_no_trial_improves_on_it(noisy_project):
    tuning = nodelore.tune("run.yaml", {"lr": [1e-6, 1e-5]}, only=True, **FAST_SETTINGS)
    assert len(tuning.trials) == 3 and tuning.changes == {}
    assert "No trial beat the config" in repr(tuning)


def test_lower_loss_does_not_win_with_a_lower_score(noisy_project):
    nodelore.tune("run.yaml", trials=2, **FAST_SETTINGS)
    [record] = (noisy_project / "run" / "trials").glob("*.json")
    first, second = json.loads(record.read_text())
    record.write_text(json.dumps([first, second | {"loss": first["loss"] / 2, "score": first["score"] - 0.01}]))
    assert [summary.trial for summary in nodelore.tune("run.yaml", trials=2, **FAST_SETTINGS).best_trials] == [0, 1]


def test_labels_of_the_test_split_affect_only_the_final_score(noisy_project):
    before = nodelore.tune("run.yaml", trials=3, **FAST_SETTINGS)
    shift_test_labels(noisy_project)
    after = nodelore.tune("run.yaml", trials=3, output="other", **FAST_SETTINGS)
    assert list_trial_outcomes(after) == list_trial_outcomes(before) and after.run.predictions == before.run.predictions
    assert after.run.metrics["test"]["mean"] < 0.5 < before.run.metrics["test"]["mean"]


def test_link_trials_have_no_test_links_and_the_same_validation_links(noisy_project):
    graph, task = steps.read_graphs(load_config("run.yaml"))["notes"], LinkTaskConfig(splits=2)
    reduced = task.spec.remove_test_examples(graph)
    held_out, remaining = (task.spec.splitter.sample_split(candidate, 0).held_out for candidate in (graph, reduced))
    assert not np.isin(
        held_out[SplitRole.TEST][0], compute_pair_keys(reduced.sources, reduced.targets, reduced.num_nodes)
    ).any()
    assert list(remaining) == [SplitRole.VAL] and set(remaining[SplitRole.VAL][0]) == set(held_out[SplitRole.VAL][0])


@pytest.mark.parametrize("settings", [{"task": "link"}, {"task": "edge", "label": "kind", "split": {"repeats": 2}}])
def test_link_and_edge_tasks_are_tuned(noisy_project, settings):
    tuning = nodelore.tune("run.yaml", trials=3, epochs=5, **FAST_SETTINGS, **settings)
    assert [trial.state for trial in tuning.trials] == ["complete"] * 3
    assert len({trial.loss for trial in tuning.trials}) == 3 and tuning.run.metrics["test"]["mean"] > 0.5


def test_interrupted_search_resumes_with_the_same_trials(noisy_project, trainings, monkeypatch):
    fit_model = steps.fit_model

    def fit_until_interrupted(*arguments, **keywords):
        if len(trainings) == 3:
            raise KeyboardInterrupt
        return fit_model(*arguments, **keywords)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(steps, "fit_model", fit_until_interrupted)
        nodelore.tune("run.yaml", trials=8, epochs=8, **FAST_SETTINGS)
    resumed = nodelore.tune("run.yaml", trials=8, epochs=8, **FAST_SETTINGS)
    assert len(trainings) == 8 + 1
    assert list_trial_outcomes(resumed) == list_trial_outcomes(
        nodelore.tune("run.yaml", trials=8, epochs=8, output="unbroken", **FAST_SETTINGS)
    )
    assert len({trial.name for trial in resumed.trials}) == 8


def test_trials_are_not_resumed_after_a_listed_file_changes(noisy_project):
    (noisy_project / "other.parquet").write_bytes((noisy_project / "edges.parquet").read_bytes())
    space = {"edges": ["edges.parquet", "other.parquet"]}
    before = nodelore.tune("run.yaml", space, only=True, **FAST_SETTINGS).trials[-1]
    transform_column(noisy_project / "other.parquet", "target", lambda targets, _: targets[::-1])
    after = nodelore.tune("run.yaml", space, only=True, **FAST_SETTINGS).trials[-1]
    assert before.name == after.name == "edges=other.parquet" and after.loss > before.loss


def test_poor_trials_are_pruned_and_failed_trials_are_skipped(noisy_project):
    space = {"lr": [1e-7, 0.01, 1e30], "dropout": [0.1, 0.2, 0.3, 0.4, 0.5]}
    tuning = nodelore.tune("run.yaml", space, only=True, **FAST_SETTINGS)
    pruned = [trial for trial in tuning.trials if trial.state == "pruned" and "lr=1e-07" in trial.name]
    assert pruned and all(len(trial.checks) < len(tuning.trials[0].checks) for trial in pruned)
    assert any("diverged" in trial.error for trial in tuning.trials if trial.state == "failed")
    assert tuning.run.config.train.lr == 0.01


def test_timeout_stops_a_running_trial(noisy_project):
    tuning = nodelore.tune(
        "run.yaml", {"epochs": [10**8, 10**9]}, only=True, timeout="1s", patience=None, **FAST_SETTINGS
    )
    assert len(tuning.trials) == 1 and (noisy_project / "run" / "best.yaml").exists()


def test_featurizers_are_searched_in_memory_without_rerunning_a_function_per_trial(noisy_project):
    graph, seen = nodelore.read(nodes="nodes.parquet", edges="edges.parquet", label="topic"), []

    def count_topic_words(texts):
        seen.extend(texts)
        return [[text.count(f"w{topic}x") for topic in range(3)] for text in texts]

    settings = {"epochs": 20, "kernels": "torch", "wide": "none", **FAST_SETTINGS}
    tuning = nodelore.tune(graph, {"deep": ["random-dense", "bow"]}, trials=3, deep="random-dense", **settings)
    assert tuning.changes == {"features.deep": "bow"}
    nodelore.tune(graph, trials=3, deep=count_topic_words, **settings)
    assert len(seen) == 2 * len(set(seen))  # Once for all the trials, and once for the final run.


@pytest.mark.parametrize("model", describe_models())
def test_every_default_search_value_gives_a_valid_config(noisy_project, model):
    source = StudySource.from_file("run.yaml", [f"model={model}", "train.epochs=1"])
    parameters = SearchSpace(source, {}, False, train_base_cell(source, source.build_config({}))).list_parameters({})
    assert len(parameters) >= 2
    for parameter in parameters:
        assert (
            len({repr(source.build_config({parameter.key: value})) for value in parameter.values})
            == len(parameter.values)
            > 1
        )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--trials", "0"], "trials: Input should be greater than 0"),
        (["--timeout", "soon"], "Write it as 90s, 10m or 2h"),
        (["--only"], "nothing to tune"),
        (["model=gcn", "model.alpha=0.1,0.2"], 'unknown key "alpha"'),
        (["train.lr=0.01,-1"], "train.lr"),
        (["split={seed: 1},{seed: 2}"], "changes the validation or test data"),
        (["split={train: 0.5, val: 0, test: 0.5}"], "no validation data"),
    ],
)
def test_invalid_search_is_rejected_before_training(noisy_project, trainings, capsys, arguments, message):
    assert run(["tune", "run.yaml", *arguments]) == 1
    assert message in capsys.readouterr().err and trainings == []


def test_limits_parse_durations_and_default_the_trial_count():
    assert [TuningLimits.from_arguments(None, timeout).timeout for timeout in (90, "90", "1.5m", "0.025h")] == [90] * 4
    assert [
        TuningLimits.from_arguments(*arguments).max_trials for arguments in ((None, None), (5, 60), (None, 60))
    ] == [30, 5, float("inf")]
