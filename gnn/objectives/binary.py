"""Two classes, of which one is positive."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from nodelore.gnn.config import ThresholdTarget, TrainConfig
from nodelore.gnn.objectives import statistics
from nodelore.gnn.objectives.base import Calibration, LabelSpace, Metric, to_float64
from nodelore.gnn.objectives.multiclass import MulticlassObjective
from nodelore.gnn.objectives.ranking_metrics import compute_ranking_metrics

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class BinaryObjective(MulticlassObjective):
    """Softmax cross-entropy on two logits, with ranking metrics and a decision threshold.

    Attributes:
        positive_index: The output of the positive class, or -1 if `select_outputs` has removed it.
        threshold: The positive class is predicted from this probability upwards.
        threshold_target: The precision or recall for which `fit_calibration` selects the threshold.
    """

    positive_index: int = 1
    threshold: float = 0.5
    threshold_target: ThresholdTarget | None = None

    name, has_threshold = "binary", True
    compute_influences = staticmethod(statistics.compute_binary_influences)

    @classmethod
    def from_config(cls, labels: LabelSpace, task_config: Any, train_config: TrainConfig) -> Self:
        """Take the classes from `labels`, and the threshold from `train_config`. `task_config` is not read."""
        assert labels.positive_index is not None
        objective = cls(labels.classes, train_config.class_weights == "balanced", labels.positive_index)
        if isinstance(setting := train_config.threshold, ThresholdTarget):
            return replace(objective, threshold_target=setting)
        return objective if setting is None else replace(objective, threshold=setting)

    def select_outputs(self, output_indices: Sequence[int]) -> Self:
        """Return the objective for the columns `output_indices`, which may be in any order."""
        index = list(output_indices).index(self.positive_index) if self.positive_index in output_indices else -1
        return replace(super().select_outputs(output_indices), positive_index=index)

    def compute_metrics(self, outputs: Tensor, y_true: Tensor) -> dict[str, Tensor]:
        """Return the ranking metrics of `outputs` against `y_true`, and the metrics at the decision threshold."""
        log_odds = outputs[:, self.positive_index] - outputs[:, 1 - self.positive_index]
        is_positive = y_true == self.positive_index
        is_flagged = outputs.softmax(1)[:, self.positive_index] >= self.threshold
        counts = torch.stack([(is_positive & is_flagged).sum(), is_flagged.sum(), is_positive.sum()])
        hits, flagged, positives = to_float64(counts)
        occurrences, correct_negatives = flagged + positives, len(y_true) - flagged - positives + hits
        f1_scores = torch.stack([2 * hits / occurrences, 2 * correct_negatives / (2 * len(y_true) - occurrences)])
        metrics = {
            "accuracy": (hits + correct_negatives) / len(y_true),
            "macro_f1": f1_scores.nanmean(),
            **compute_ranking_metrics(log_odds, is_positive),
            "precision": hits / flagged,
            "recall": hits / positives,
        }
        return {self.primary_metric.name: metrics[self.primary_metric.name]} | metrics

    def get_calibration(self) -> Calibration:
        return {"threshold": self.threshold}

    def fit_calibration(self, outputs: Sequence[Tensor], y_true: Tensor) -> Calibration:
        """Return the `threshold` that reaches `threshold_target` on the validation `outputs` and `y_true`."""
        if (target := self.threshold_target) is None:
            return {}
        probabilities = self.predict_proba(outputs)[:, self.positive_index]
        is_positive = (y_true == self.positive_index).cpu().numpy()
        if not is_positive.any():
            logger.warning("No validation example is positive, so train.threshold is not fitted and remains 0.5.")
            return {}
        thresholds, precisions, recalls = statistics.compute_precision_recall(probabilities, is_positive)
        if target.recall is not None:
            return {"threshold": float(thresholds[np.argmax(recalls >= target.recall)])}
        assert target.precision is not None
        if (max_precision := precisions.max()) < target.precision:
            logger.warning(
                "No threshold reaches a precision of %g on validation data. Using that of the highest, %.3f.",
                target.precision,
                max_precision,
            )
        is_precise = precisions >= min(target.precision, max_precision)
        return {"threshold": float(thresholds[np.argmax(recalls * is_precise)])}

    def _select_classes(self, probabilities: np.ndarray) -> np.ndarray:
        if probabilities.shape[1] < 2:  # A graph of a joint run that has only one of the classes.
            return super()._select_classes(probabilities)
        is_flagged = probabilities[:, self.positive_index] >= self.threshold
        return np.where(is_flagged, self.positive_index, 1 - self.positive_index)

    def _decode_probabilities(self, probabilities: np.ndarray) -> dict[str, pa.Array]:
        y_pred = self._select_classes(probabilities)
        return {
            "prediction": self.classes.take(y_pred),
            "confidence": pa.array(probabilities[np.arange(len(y_pred)), y_pred]),
            "probability": pa.array(probabilities[:, self.positive_index] * (self.positive_index >= 0)),
        }


class ImbalancedBinaryObjective(BinaryObjective):
    """A binary objective with a rare class. It selects by ROC AUC, since the majority class has a high accuracy."""

    name, primary_metric = "imbalanced_binary", Metric("auc")
