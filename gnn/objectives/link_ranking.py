"""Links ranked above sampled negative pairs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import torch
from torch import Tensor
from torch.nn import functional

from nodelore.gnn.config import LinkTaskConfig, TrainConfig
from nodelore.gnn.objectives import statistics
from nodelore.gnn.objectives.base import LabelSpace, Metric, Objective
from nodelore.gnn.objectives.ranking_metrics import compute_ranking_metrics


@dataclass(frozen=True)
class LinkRankingObjective(Objective):
    """Binary cross-entropy on one logit per pair, scored by AUC, average precision and Hits@`hits_k`."""

    hits_k: int = 100

    name, primary_metric = "link_ranking", Metric("auc")
    compute_influences = staticmethod(statistics.compute_auc_influences)
    compute_calibrated_loss = staticmethod(statistics.compute_calibrated_sigmoid_loss)

    @classmethod
    def from_config(cls, labels: LabelSpace, task_config: LinkTaskConfig, train_config: TrainConfig) -> Self:
        """Take K from `task_config`. `labels` and `train_config` are not read."""
        return cls(task_config.hits)

    def compute_loss(self, outputs: Tensor, y_true: Tensor) -> Tensor:
        """Return the binary cross-entropy of `outputs` against `y_true`, both float32 [pairs]."""
        return functional.binary_cross_entropy_with_logits(outputs, y_true)

    def compute_metrics(self, outputs: Tensor, y_true: Tensor) -> dict[str, Tensor]:
        """Rank `outputs` against `y_true`."""
        return compute_ranking_metrics(outputs, y_true, self.hits_k)

    def decode_outputs(self, outputs: Sequence[Tensor], top_k: int = 0) -> dict[str, pa.Array]:
        """Return `score`: the float64 link probability of the mean of `outputs`, at a prior of 0.5. Ignores `top_k`."""
        return {"score": pa.array(torch.stack(list(outputs)).mean(0).cpu().double().sigmoid().numpy())}
