import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nodelore
from nodelore.runs.report.figures import plot_training_curves
from nodelore.runs.report.history import TrainingHistory, describe_generalisation_gap
from nodelore.runs.report.plots import Axis
from nodelore.runs.report.saved_run import SavedRun
from tests.runs.report.helpers import FAST_SETTINGS, build_nature_graph


def build_history(train_error, val_error, epochs=2000):
    errors = np.full(epochs, train_error), np.full(epochs, val_error)
    return TrainingHistory(0, np.arange(1, epochs + 1), 1.0, {"error": errors, "loss": errors}, kept_index=0)


@pytest.mark.parametrize(
    ("train", "val", "expected"), [(0.4, 0.2, "Over-generalising"), (0, 0.2, "Over-fitting"), (0.19, 0.2, "Balanced")]
)
def test_gap_is_named_and_shaded_by_its_sign(train, val, expected):
    history = build_history(train, val)
    assert describe_generalisation_gap([history])[0] == expected
    above, below = (
        mark["points"] for mark in plot_training_curves(history, "error", "accuracy").marks if mark["kind"] == "band"
    )
    heights = [len({point.split(",")[1] for point in band}) for band in (above, below)]
    assert heights == ([2, 1] if train > val else [1, 2])
    assert len(above) <= 600


def test_more_epochs_are_suggested_if_validation_was_still_improving():
    assert "train.epochs" in describe_generalisation_gap([build_history(0.1, np.linspace(0.5, 0.1, 2000))])[1]
    assert "train.epochs" not in describe_generalisation_gap([build_history(0.1, 0.1)])[1]


def test_there_is_no_gap_without_validation():
    history = build_history(0.1, np.nan)
    assert describe_generalisation_gap([history]) is None
    assert [mark["kind"] for mark in plot_training_curves(history, "error", "accuracy").marks] == ["line"]


@pytest.mark.parametrize("stopping", [{"stop_on": "loss"}, {"patience": None}])
def test_marked_epoch_is_the_scored_epoch(tmp_path, stopping):
    run = nodelore.train(build_nature_graph(), **FAST_SETTINGS | stopping, seeds=[0, 1], lr=0.1, gamma=0)
    histories = SavedRun.from_directory(run.save(tmp_path)).histories
    assert [1 - history.curves["error"][1][history.kept_index] for history in histories] == pytest.approx(
        run.metrics["val"]["runs"]
    )


@given(st.floats(-100, 100), st.just(0) | st.floats(1e-4, 1e6), st.sampled_from(["number", "percent", "integer"]))
def test_axis_covers_its_range_with_few_ticks(low, span, style):
    axis = Axis.from_range("", low, low + span, style)
    assert axis.low <= low + 1e-6 * (span + 1) and low + span <= axis.high + 1e-6 * (span + 1)
    assert len(axis.ticks) <= 9
    assert all(axis.low - 1e-6 <= value <= axis.high + 1e-6 for value, _ in axis.ticks)
