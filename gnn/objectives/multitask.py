"""Several binary labels per example, of which any may be missing."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn import functional

from nodelore.gnn.objectives import statistics
from nodelore.gnn.objectives.base import Metric, build_list_array
from nodelore.gnn.objectives.multilabel import MultilabelObjective
from nodelore.gnn.objectives.ranking_metrics import compute_ranking_metrics


class MultitaskObjective(MultilabelObjective):
    """A binary cross-entropy per task. `y_true` is NaN where a label is missing, and no loss or metric reads those."""

    name, primary_metric = "multitask", Metric("auc")

    def compute_loss(self, outputs: Tensor, y_true: Tensor) -> Tensor:
        """Return the mean loss of `outputs` over the observed entries of `y_true`, both float32 [examples, tasks]."""
        is_observed, targets = ~y_true.isnan(), y_true.nan_to_num()
        positive_counts = targets.sum(0).clamp_min(1)
        weight = (is_observed.sum(0) - positive_counts).clamp_min(1) / positive_counts if self.balanced else None
        losses = functional.binary_cross_entropy_with_logits(outputs, targets, pos_weight=weight, reduction="none")
        return (losses * is_observed).sum() / is_observed.sum().clamp_min(1)

    def compute_metrics(self, outputs: Tensor, y_true: Tensor) -> dict[str, Tensor]:
        """Return the ranking metrics of `outputs`, averaged over the tasks that have both classes in `y_true`."""
        is_observed, targets = ~y_true.isnan(), y_true.nan_to_num()
        # A missing entry is ranked last as a negative, which adds a known number of correctly ordered pairs.
        scores = outputs.masked_fill(~is_observed, -torch.inf)
        tasks = [compute_ranking_metrics(*columns) for columns in zip(scores.T, targets.T, strict=True)]
        aucs, precisions = (torch.stack([task[name] for task in tasks]) for name in ("auc", "average_precision"))
        missing_counts, negative_counts = (~is_observed).sum(0), (y_true == 0).sum(0)
        aucs = (aucs * (negative_counts + missing_counts) - missing_counts) / negative_counts
        is_flagged = scores > 0
        f1_scores = self._compute_f1_scores((is_flagged * targets).sum(0), (is_flagged + targets).sum(0))
        return {
            "auc": aucs.where(negative_counts > 0, torch.nan).nanmean(),
            "average_precision": precisions.where(negative_counts > 0, torch.nan).nanmean(),
            "macro_f1": f1_scores["macro_f1"],
        }

    def decode_outputs(self, outputs: Sequence[Tensor], top_k: int = 0) -> dict[str, pa.Array]:
        """Decode `outputs` and `top_k` as for multi-label targets, and add the `probabilities` of all tasks."""
        probabilities = self.predict_proba(outputs)
        lengths = np.full(len(probabilities), probabilities.shape[1])
        column = build_list_array(pa.array(probabilities.ravel()), lengths)
        return super().decode_outputs(outputs, top_k) | {"probabilities": column}

    @staticmethod
    def compute_influences(outputs: np.ndarray, y_true: np.ndarray, /) -> dict[str, np.ndarray]:  # type: ignore[override]
        """Return each example's influence on the mean AUC of `outputs` against `y_true`."""
        tasks = np.flatnonzero((y_true == 0).any(axis=0) & (y_true == 1).any(axis=0))
        influences = np.zeros(len(outputs))
        for task in tasks:
            mask = ~np.isnan(y_true[:, task])
            influences[mask] += statistics.compute_auc_influences(outputs[mask, task], y_true[mask, task])["auc"] / (
                mask.mean() * len(tasks)
            )
        return {"auc": influences} if len(tasks) else {}

    @staticmethod
    def compute_calibrated_loss(outputs: np.ndarray, y_true: np.ndarray, /) -> float:  # type: ignore[override]
        """Return the loss of `outputs` on the observed entries of `y_true`, at the best temperature."""
        mask = ~np.isnan(y_true)
        return statistics.compute_calibrated_sigmoid_loss(outputs[mask][:, None], y_true[mask][:, None])
