"""The comparison of a model with the constant prediction: the majority class, or the mean."""

import numpy as np

from nodelore.pipeline.graph import SplitRole
from nodelore.runs.report.graph import ReportGraph
from nodelore.runs.report.sections.base import ReportData
from nodelore.runs.report.sections.binary import get_binary_scores
from nodelore.runs.report.sections.regression import get_numeric_outcomes

_MIN_Z_SCORE = 1.645
"""A gain of fewer standard errors is not significant at 5%, one-sided."""


def measure_baseline(graph: ReportGraph) -> ReportData:
    """Return `unbeaten_baseline`, the name of the constant prediction, unless the model is significantly better."""
    labels, rows = graph.labels, graph.eval_rows
    if (
        not labels
        or labels.multilabel
        or not len(rows)
        or not len(train_rows := labels.select_rows(0, SplitRole.TRAIN))
    ):
        return {}
    if labels.is_numeric:
        y_true, y_pred = get_numeric_outcomes(graph)
        gains = np.square(y_true - labels.values[train_rows].mean()) - np.square(y_true - y_pred)
        absolute_gains = np.abs(y_true - np.median(labels.values[train_rows])) - np.abs(y_true - y_pred)
        # With a heavy tail, a few labels dominate the variance of the squared errors.
        is_better = _is_significant(gains) or (gains.mean() > 0 and _is_significant(absolute_gains))
        return {} if is_better else {"unbeaten_baseline": "the mean"}
    if graph.result.metrics["metric"] == "auc":
        from scipy.stats import mannwhitneyu, norm

        if not (examples := get_binary_scores(graph, rows)):
            return {}
        scores, is_positive = examples
        test = mannwhitneyu(scores[is_positive], scores[~is_positive], alternative="greater", method="asymptotic")
        is_better = test.pvalue < norm.sf(_MIN_Z_SCORE)
    else:
        is_majority = labels.codes[rows] == np.bincount(labels.codes[train_rows]).argmax()
        is_better = _is_significant(1.0 - graph.class_outcomes.is_misclassified[rows] - is_majority)
    return {} if is_better else {"unbeaten_baseline": "the majority class"}


def _is_significant(gains: np.ndarray) -> bool:
    return bool(gains.mean() > _MIN_Z_SCORE * gains.std() / np.sqrt(len(gains)))
