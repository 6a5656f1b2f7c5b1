"""Exactly one class per example."""

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn import functional

from nodelore.gnn.objectives import statistics
from nodelore.gnn.objectives.base import ClassificationObjective, Metric


class MulticlassObjective(ClassificationObjective):
    """Softmax cross-entropy."""

    name, primary_metric, uses_softmax = "multiclass", Metric("accuracy"), True
    compute_influences = staticmethod(statistics.compute_multiclass_influences)
    compute_calibrated_loss = staticmethod(statistics.compute_calibrated_softmax_loss)

    def compute_loss(self, outputs: Tensor, y_true: Tensor) -> Tensor:
        """Return the cross-entropy of `outputs` [examples, classes] against `y_true`, int64 [examples]."""
        weight = 1 / _count_classes(y_true, outputs.shape[1]).clamp_min(1) if self.balanced else None
        return functional.cross_entropy(outputs, y_true, weight)

    def compute_metrics(self, outputs: Tensor, y_true: Tensor) -> dict[str, Tensor]:
        """Return the accuracy and macro-F1 of `outputs` against `y_true`."""
        y_pred, class_count = outputs.argmax(1), self.output_size
        true_positives = _count_classes(y_true.where(y_pred == y_true, class_count), class_count + 1)[:class_count]
        return self._compute_f1_scores(true_positives, _count_classes(torch.cat([y_pred, y_true]), class_count))

    def _decode_probabilities(self, probabilities: np.ndarray) -> dict[str, pa.Array]:
        return {"prediction": self.classes.take(probabilities.argmax(1)), "confidence": pa.array(probabilities.max(1))}


def _count_classes(class_indices: Tensor, class_count: int) -> Tensor:
    """Equivalent to `bincount`, without its GPU synchronisation."""
    return class_indices.new_zeros(class_count).index_add_(0, class_indices, torch.ones_like(class_indices))
