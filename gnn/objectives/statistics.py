"""Per-example statistics of the metrics, in NumPy, for the confidence intervals of `compare` and the loss of `tune`.

An influence is one example's contribution to a metric. Influences have mean 0, and the sampling variance of their
mean is that of the metric, even for a metric that is not itself a mean.
"""

from collections.abc import Callable

import numpy as np

HUBER_DELTA = 3.0
"""The standardised error beyond which the regression loss is linear."""


def compute_multiclass_influences(logits: np.ndarray, y_true: np.ndarray) -> dict[str, np.ndarray]:
    """Return the jackknife influences on accuracy and macro-F1, each float64 of shape [examples].

    Args:
        logits: Shape [examples, classes].
        y_true: Class indices, of shape [examples].
    """
    row_offsets = np.arange(len(logits)) * logits.shape[1]
    micro, macro = _compute_f1_influences(row_offsets + logits.argmax(1), row_offsets + y_true, logits.shape)
    return {"accuracy": micro, "macro_f1": macro}


def compute_multilabel_influences(logits: np.ndarray, y_true: np.ndarray) -> dict[str, np.ndarray]:
    """Return the jackknife influences on micro-F1 and macro-F1, for `logits` and `y_true` of [examples, classes]."""
    micro, macro = _compute_f1_influences(np.flatnonzero(logits > 0), np.flatnonzero(y_true), logits.shape)
    return {"micro_f1": micro, "macro_f1": macro}


def compute_auc_influences(logits: np.ndarray, y_true: np.ndarray) -> dict[str, np.ndarray]:
    """Return the influences on AUC (DeLong's placement values), for `logits` and 0/1 `y_true` of shape [examples]."""
    from scipy.stats import rankdata

    ranks, influences = rankdata(logits), np.empty(len(logits))
    for class_mask, sign in ((y_true > 0, 1), (y_true <= 0, -1)):
        fraction_below = (ranks[class_mask] - rankdata(logits[class_mask])) / (~class_mask).sum()
        influences[class_mask] = sign * (fraction_below - fraction_below.mean()) / class_mask.mean()
    return {"auc": influences}


def compute_binary_influences(logits: np.ndarray, y_true: np.ndarray) -> dict[str, np.ndarray]:
    """Return the influences on AUC, accuracy and macro-F1, for `logits` [examples, 2] and class indices `y_true`."""
    influences = compute_multiclass_influences(logits, y_true)
    has_both_classes = 0 < y_true.sum() < len(y_true)
    return influences | compute_auc_influences(logits[:, 1] - logits[:, 0], y_true) if has_both_classes else influences


def compute_r2_influences(outputs: np.ndarray, y_true: np.ndarray) -> dict[str, np.ndarray]:
    """Return the delta-method influences on R², for `outputs` and `y_true` of shape [examples, 1]."""
    targets = y_true[:, 0].astype(np.float64)
    squared_errors, squared_deviations = np.square(outputs[:, 0] - targets), np.square(targets - targets.mean())
    if not (variance := squared_deviations.mean()):
        return {}
    return {"r2": (squared_errors.mean() / variance * squared_deviations - squared_errors) / variance}


def compute_huber_loss(outputs: np.ndarray, y_true: np.ndarray) -> float:
    """Return the regression loss of `outputs` against `y_true`, which have the same shape."""
    from scipy.special import huber

    return float(huber(HUBER_DELTA, outputs - y_true).mean())


def compute_precision_recall(scores: np.ndarray, is_positive: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct `scores` in descending order, and the precision and recall of `is_positive` at each."""
    negated_thresholds, codes, counts = np.unique(-scores, return_inverse=True, return_counts=True)
    true_positives = np.bincount(codes, is_positive).cumsum()
    return -negated_thresholds, true_positives / counts.cumsum(), true_positives / true_positives[-1]


def compute_calibrated_softmax_loss(logits: np.ndarray, y_true: np.ndarray) -> float:
    """Return the cross-entropy at the best temperature, for `logits` [examples, classes] and indices `y_true`."""
    from scipy.special import logsumexp

    return _minimize_log_loss(logits, logits[np.arange(len(y_true)), y_true], lambda scaled: logsumexp(scaled, axis=1))


def compute_calibrated_sigmoid_loss(logits: np.ndarray, y_true: np.ndarray) -> float:
    """Return the binary cross-entropy at the best temperature, for `logits` and 0/1 `y_true` of the same shape."""
    return _minimize_log_loss(logits, logits * y_true, lambda scaled: np.logaddexp(0, scaled))


def _compute_f1_influences(
    predicted_indices: np.ndarray, true_indices: np.ndarray, shape: tuple[int, ...]
) -> list[np.ndarray]:
    """Return the influences on micro-F1 and macro-F1. The indices are into a flattened [examples, classes] matrix."""
    example_count, class_count = shape
    # One entry per example and class that is predicted or true. F1 is 2 * hits / totals.
    entries, totals = np.unique(np.concatenate([predicted_indices, true_indices]), return_counts=True)
    (rows, columns), hits = np.divmod(entries, class_count), totals - 1
    class_hits, class_totals = (np.bincount(columns, counts, class_count)[columns] for counts in (hits, totals))

    def subtract_examples(total: float | np.number, contributions: np.ndarray) -> np.ndarray:
        return total - np.bincount(rows, contributions, example_count)

    micro = 2 * subtract_examples(hits.sum(), hits) / subtract_examples(totals.sum(), totals).clip(1)
    f1, reduced_f1 = 2 * class_hits / class_totals, 2 * (class_hits - hits) / (class_totals - totals).clip(1)
    first_entries = np.unique(columns, return_index=True)[1]
    remaining_classes = subtract_examples(len(first_entries), class_totals == totals)
    macro = subtract_examples(f1[first_entries].sum(), f1 - reduced_f1) / remaining_classes.clip(1)
    return [(example_count - 1) * (scores.mean() - scores) for scores in (micro, macro)]


def _minimize_log_loss(
    logits: np.ndarray, true_logits: np.ndarray, log_partition: Callable[[np.ndarray], np.ndarray]
) -> float:
    """Minimise the log loss over the temperature.

    The result has less variance than accuracy and, unlike the plain loss, does not depend on the scale of the logits.
    """
    from scipy.optimize import minimize_scalar

    def compute_loss(log_scale: float) -> float:
        scale = np.exp(np.float64(log_scale))
        return float(np.mean(log_partition(scale * logits) - scale * true_logits))

    return float(minimize_scalar(compute_loss, bounds=(-4, 4), method="bounded", options={"xatol": 1e-3}).fun)
