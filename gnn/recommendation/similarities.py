"""Sparse target-by-target matrices, with a bounded number of entries per row."""

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array

from nodelore.gnn.recommendation.history import Histories
from nodelore.gnn.recommendation.sparse_ops import multiply_top_k

_NEIGHBOUR_COUNT = 100
_MAX_FAN_OUT = 200
_WINDOW_SIZE, _WINDOW_DECAY = 16, 0.85
_SHRINKAGE = 2


def compute_cooccurrences(histories: Histories) -> csr_array:
    """Return the cosines between the targets' columns in `histories`, in which a long row has a low weight."""
    links = histories.weigh_links(1)
    weighted = _scale_rows(links, 1 / np.sqrt(np.diff(links.indptr) + 1))
    scales = _compute_inverse_roots(links)
    return _multiply_off_diagonal(_scale_rows(weighted.T.tocsr(), scales), links @ diags_array(scales))


def compute_transitions(histories: Histories) -> tuple[csr_array, csr_array]:
    """Return how often each column's target closely follows, and precedes, each row's target in `histories`."""
    shape = histories.target_count, histories.target_count
    counts, targets = csr_array(shape, dtype=np.float32), histories.targets.astype(np.int32)
    for distance in range(1, _WINDOW_SIZE + 1):
        earlier = np.flatnonzero(histories.positions >= distance)
        later, weight = earlier - distance, np.float32(_WINDOW_DECAY**distance)
        # Links at the same time have no order, so each direction gets half of the weight.
        is_tie = histories.times[earlier] == histories.times[later]
        rows, columns = np.append(earlier, later[is_tie]), np.append(later, earlier[is_tie])
        weights = np.where(np.append(is_tie, is_tie[is_tie]), weight / 2, weight)
        counts += csr_array((weights, (targets[rows], targets[columns])), shape)
    scales = diags_array(_compute_inverse_roots(histories.links), format="csr")
    counts = counts @ scales, counts.T.tocsr() @ scales
    return _multiply_off_diagonal(scales, counts[0]), _multiply_off_diagonal(scales, counts[1])


def compute_context_paths(context: csr_array, links: csr_array, target_nodes: np.ndarray) -> tuple[csr_array, ...]:
    """Follow the context edges.

    Args:
        context: The symmetric binary adjacency [nodes, nodes] of the context edges.
        links: The predicted relation, [nodes, targets].
        target_nodes: The node index of each target.

    Returns:
        From each node to itself as a target, [nodes, targets]; from each node to the targets that it is adjacent to,
        with weights 1 / degree; and between targets that are adjacent or share a context neighbour.
    """
    identity = eye_array(context.shape[0], dtype=np.float32, format="csr")
    adjacent = (context[:, target_nodes] + links).sign()
    # The slight weight by popularity selects the entries that a hub keeps.
    popularity = diags_array((1 + 0.01 * np.log1p(links.sum(axis=0))).astype(np.float32), format="csr")
    adjacent = _scale_rows(adjacent, 1 / np.maximum(np.diff(adjacent.indptr), 1))
    steps = multiply_top_k(adjacent, popularity, _MAX_FAN_OUT, csr_array(adjacent.shape))
    selection = identity[:, target_nodes]
    return selection, steps, _multiply_off_diagonal(context[target_nodes], steps + selection)


def _multiply_off_diagonal(left: csr_array, right: csr_array) -> csr_array:
    return multiply_top_k(left, right, _NEIGHBOUR_COUNT, eye_array(left.shape[0], format="csr"))


def _compute_inverse_roots(links: csr_array) -> np.ndarray:
    return ((links.sum(axis=0) + _SHRINKAGE) ** -0.5).astype(np.float32)


def _scale_rows(matrix: csr_array, scales: np.ndarray) -> csr_array:
    return diags_array(scales.astype(np.float32), format="csr") @ matrix
