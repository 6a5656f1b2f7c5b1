import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import f1_score, log_loss, roc_auc_score

from nodelore.gnn.objectives.link_ranking import LinkRankingObjective
from nodelore.gnn.objectives.multiclass import MulticlassObjective
from nodelore.gnn.objectives.multilabel import MultilabelObjective
from nodelore.runs.studies.statistics import compute_paired_difference


def compute_jackknife(score, *columns):
    row_count = len(columns[0])
    scores = np.array([score(*(np.delete(column, row, 0) for column in columns)) for row in range(row_count)])
    return (row_count - 1) * (scores.mean() - scores)


@pytest.mark.parametrize("seed", range(3))
def test_multiclass_influences_match_the_jackknife(seed):
    rng = np.random.default_rng(seed)
    logits, y_true = rng.normal(size=(14, 7)), rng.integers(6, size=14)
    influences = MulticlassObjective.compute_influences(logits, y_true)
    macro = compute_jackknife(
        lambda y_pred, y_true: f1_score(y_true, y_pred, average="macro"), logits.argmax(1), y_true
    )
    is_correct = logits.argmax(1) == y_true
    assert influences["macro_f1"] == pytest.approx(macro)
    assert influences["accuracy"] == pytest.approx(is_correct - is_correct.mean())


@pytest.mark.parametrize("average", ["micro", "macro"])
def test_multilabel_influences_match_the_jackknife(average):
    rng = np.random.default_rng(0)
    logits, y_true = rng.normal(size=(15, 3)), (rng.random((15, 3)) < 0.4).astype(np.float32)
    expected = compute_jackknife(lambda y_pred, y_true: f1_score(y_true, y_pred, average=average), logits > 0, y_true)
    assert MultilabelObjective.compute_influences(logits, y_true)[f"{average}_f1"] == pytest.approx(expected)


def test_auc_influences_match_the_jackknife_with_ties():
    rng = np.random.default_rng(0)
    y_true = np.repeat([1.0, 0.0], [20, 30])
    scores = np.round(y_true + rng.normal(size=50))
    expected = compute_jackknife(roc_auc_score, y_true, scores)
    assert LinkRankingObjective.compute_influences(scores, y_true)["auc"] == pytest.approx(expected, rel=0.05)


def test_one_run_gives_the_paired_t_interval_with_continuity_correction():
    differences = np.random.default_rng(0).choice([-1.0, 0, 1], (1, 1000), p=[0.03, 0.9, 0.07])
    actual, expected = (
        compute_paired_difference([differences], 0),
        stats.ttest_1samp(differences[0], 0).confidence_interval(),
    )
    assert (actual.low, actual.high) == pytest.approx((expected.low - 0.001, expected.high + 0.001))
    assert not actual.noise


@pytest.mark.parametrize(
    ("seeds", "splits", "run_noise"), [(1, 1, 0), (3, 1, 0), (5, 1, 0.03), (1, 10, 0), (2, 5, 0.03)]
)
def test_intervals_have_95_percent_coverage(seeds, splits, run_noise):
    """Each example favours one config, the splits share examples, and each run has an offset of scale `run_noise`."""
    rng, covered = np.random.default_rng(0), []
    for _ in range(400):
        example_effects = rng.normal(0.02, 0.3, 600)
        tests = [rng.choice(example_effects, 200, replace=False) for _ in range(splits)]
        runs = [test + rng.normal(0, 0.2, (seeds, 200)) + rng.normal(0, run_noise, (seeds, 1)) for test in tests]
        actual = compute_paired_difference(runs, split_overlap=1 / 3)
        covered.append(actual.low <= 0.02 <= actual.high)
    assert 0.93 <= np.mean(covered) <= 0.99


@pytest.mark.parametrize("differences", [[0.0] * 50, [1.0] * 4 + [0.0] * 14, [1.0]])
def test_no_difference_or_too_few_examples_is_noise(differences):
    assert compute_paired_difference([np.array([differences])], 0).noise


@given(st.floats(0.2, 5), st.booleans())
def test_calibrated_loss_is_scale_invariant_and_at_most_the_log_loss(scale, binary):
    rng = np.random.default_rng(0)
    y_true = rng.integers(2 if binary else 4, size=100)
    logits = 2.0 * y_true - 1 + rng.normal(size=100) if binary else np.eye(4)[y_true] + rng.normal(size=(100, 4))
    probabilities = 1 / (1 + np.exp(-logits)) if binary else np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    compute_loss = (LinkRankingObjective if binary else MulticlassObjective).compute_calibrated_loss
    assert compute_loss(scale * logits, y_true) == pytest.approx(compute_loss(logits, y_true), abs=1e-5)
    assert (
        0.8 * log_loss(y_true, probabilities) < compute_loss(logits, y_true) <= log_loss(y_true, probabilities) + 1e-6
    )
