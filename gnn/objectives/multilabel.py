"""Any number of classes per example."""

import numpy as np
import pyarrow as pa
from torch import Tensor
from torch.nn import functional

from nodelore.gnn.objectives import statistics
from nodelore.gnn.objectives.base import ClassificationObjective, Metric, build_list_array


class MultilabelObjective(ClassificationObjective):
    """An independent binary cross-entropy per class, with a decision threshold of 0.5."""

    name, primary_metric = "multilabel", Metric("micro_f1")
    compute_influences = staticmethod(statistics.compute_multilabel_influences)
    compute_calibrated_loss = staticmethod(statistics.compute_calibrated_sigmoid_loss)

    def compute_loss(self, outputs: Tensor, y_true: Tensor) -> Tensor:
        """Return the binary cross-entropy of `outputs` against `y_true`, both float32 [examples, classes]."""
        positive_counts = y_true.sum(0).clamp_min(1)
        weight = (len(y_true) - positive_counts).clamp_min(1) / positive_counts if self.balanced else None
        return functional.binary_cross_entropy_with_logits(outputs, y_true, pos_weight=weight)

    def compute_metrics(self, outputs: Tensor, y_true: Tensor) -> dict[str, Tensor]:
        """Return the micro-F1 and macro-F1 of `outputs` against `y_true`."""
        return self._compute_f1_scores(((outputs > 0) * y_true).sum(0), ((outputs > 0) + y_true).sum(0))

    def _decode_probabilities(self, probabilities: np.ndarray) -> dict[str, pa.Array]:
        y_pred = probabilities > 0.5
        return {
            "prediction": build_list_array(self.classes.take(y_pred.nonzero()[1]), y_pred.sum(1)),
            "confidence": pa.array(np.maximum(probabilities, 1 - probabilities).mean(1)),
        }
