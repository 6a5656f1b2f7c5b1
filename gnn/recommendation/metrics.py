"""Metrics of ranked lists. Every held-out link counts, whether or not it was retrieved."""

import numpy as np
from scipy.sparse import csr_array

from nodelore.gnn.recommendation.sparse_ops import get_row_indices

TOP_COUNT = 10
SELECTION_METRIC = f"ndcg@{TOP_COUNT}"


def rank_candidates(candidates: csr_array, scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `k` best of each row of `candidates` by `scores` [candidates.nnz], in descending order.

    Returns:
        The columns, padded with -1, and their scores. Both have shape [rows, min(k, the longest row)].
    """
    rows, shape = get_row_indices(candidates), (candidates.shape[0], np.diff(candidates.indptr).max(initial=0))
    columns, padded_scores = np.full(shape, -1), np.full(shape, -np.inf)
    positions = np.arange(candidates.nnz) - candidates.indptr[rows]
    columns[rows, positions], padded_scores[rows, positions] = candidates.indices, scores
    order = np.argsort(-padded_scores, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(columns, order, axis=1), np.take_along_axis(padded_scores, order, axis=1)


def find_hits(lists: np.ndarray, y_true: csr_array) -> np.ndarray:
    """Return bool [rows, k]: which columns in `lists`, which is padded with -1, the same row of `y_true` has."""
    true_keys = get_row_indices(y_true) * y_true.shape[1] + y_true.indices
    return np.isin(np.arange(len(lists))[:, None] * y_true.shape[1] + lists, true_keys) & (lists >= 0)


def compute_list_metrics(lists: np.ndarray, y_true: csr_array, list_length: int) -> dict[str, np.ndarray]:
    """Return each metric [rows] of `lists` [rows, at most `list_length`] against the non-empty rows of `y_true`."""
    hits = np.pad(find_hits(lists, y_true), ((0, 0), (0, list_length - lists.shape[1])))
    true_counts, discounts = np.diff(y_true.indptr), 1 / np.log2(np.arange(TOP_COUNT) + 2)
    return {
        SELECTION_METRIC: hits[:, :TOP_COUNT] @ discounts / discounts.cumsum()[true_counts.clip(1, TOP_COUNT) - 1],
        **{f"recall@{k}": hits[:, :k].sum(axis=1) / true_counts for k in (TOP_COUNT, list_length)},
        f"mrr@{list_length}": hits.any(axis=1) / (hits.argmax(axis=1) + 1),
    }
