"""Metrics of a ranking of positive examples above negative ones. They do not synchronise with a GPU."""

import torch
from torch import Tensor
from torch.nn import functional

from nodelore.gnn.objectives.base import to_float64


def compute_ranking_metrics(scores: Tensor, y_true: Tensor, hits_k: int | None = None) -> dict[str, Tensor]:
    """Return `auc`, `average_precision` and optionally Hits@K, treating ties as scikit-learn does.

    Args:
        scores: float32 [examples].
        y_true: 0 or 1, [examples]. With only one of these values, `auc` is NaN.
        hits_k: The K of Hits@K, which is NaN with fewer than K negatives, where it would always be 1.
    """
    sorted_scores, order = scores.sort()
    is_positive = to_float64(y_true.index_select(0, order))
    positives, negatives = (
        functional.pad(to_float64(indicator.long().cumsum(0)), (1, 0)) for indicator in (is_positive, 1 - is_positive)
    )
    tie_start, tie_stop = (torch.searchsorted(sorted_scores, sorted_scores, right=right) for right in (False, True))
    true_positives, false_positives = positives[-1] - positives[tie_start], negatives[-1] - negatives[tie_start]
    example_metrics = {
        "auc": (negatives[tie_start] + negatives[tie_stop]) / (2 * negatives[-1]),
        "average_precision": true_positives / (true_positives + false_positives),
    }
    if hits_k:
        is_hit = to_float64(false_positives < hits_k)
        example_metrics[f"hits@{hits_k}"] = is_hit.where(negatives[-1] >= hits_k, torch.nan)
    return {name: (values * is_positive).sum() / positives[-1] for name, values in example_metrics.items()}
