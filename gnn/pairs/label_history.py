"""Features of a pair from the labels of other edges at its endpoints."""

import numpy as np

from nodelore.gnn.pairs.edges import Edges
from nodelore.gnn.pairs.event_index import EventIndex

_FOLD_COUNT = 10
_WINDOW_SIZES = 1, 4


class LabelHistory:
    """Summarises the labels of the edges from and to each endpoint of a query, and of those between the two.

    With times, a query sees the strictly earlier labels. Without, it sees the labels outside the fold of its pair,
    in training and in prediction alike, so neither its own label nor that of its reverse.

    Args:
        edges: The labelled edges. Their `rows` index `values`. Node indices are below `len(id_hashes)`.
        values: float32 [rows, columns]: a number, or class indicators.
        id_hashes: uint64 [nodes], which determine the folds and the order of simultaneous edges.
        is_timed: Whether the edges have times.
    """

    def __init__(self, edges: Edges, values: np.ndarray, id_hashes: np.ndarray, is_timed: bool) -> None:
        self._id_hashes, self._is_timed = id_hashes, is_timed
        edges = edges[np.lexsort(values[edges.rows].T)].add_reverses().sort_by_time(id_hashes.argsort().argsort())
        self._distinct_times = np.unique(edges.times)
        self._indices = [EventIndex(keys, self._find_steps(edges)) for keys in self._compute_keys(edges)]
        # Sums of integers are exact, so the labels of other nodes and of later edges cannot affect their rounding.
        fixed_point = np.rint(values[edges.rows].astype(np.float64) * 2**20).astype(np.int64)
        self._sums = [np.pad(fixed_point[index.order].cumsum(0), ((1, 0), (0, 0))) for index in self._indices]

    def compute_features(self, queries: Edges) -> np.ndarray:
        """Return float32 [queries, features]: counts, and mean labels with NaN where there is none."""
        steps, columns = self._find_steps(queries), []
        for edges in (queries, queries.swap_endpoints()):
            for index, sums, keys in zip(self._indices, self._sums, self._compute_keys(edges), strict=True):
                starts, stops = index.find_ranges(keys, steps)
                counts, totals = stops - starts, sums[stops] - sums[starts]
                if self._is_timed:
                    window_starts = (np.maximum(starts, stops - size) for size in _WINDOW_SIZES)
                    columns += [_compute_means(sums[stops] - sums[first], stops - first) for first in window_starts]
                else:
                    starts, stops = (index.find_ranges(keys, fold)[1] for fold in (steps + 1, _FOLD_COUNT))
                    counts, totals = counts + stops - starts, totals + sums[stops] - sums[starts]
                columns += [counts, _compute_means(totals, counts), totals / 2**20]
        return np.column_stack(columns).astype(np.float32)

    def _find_steps(self, edges: Edges) -> np.ndarray:
        if self._is_timed:
            return np.searchsorted(self._distinct_times, edges.times)
        return (edges.hash_pairs(self._id_hashes) % np.uint64(_FOLD_COUNT)).astype(np.int64)

    def _compute_keys(self, edges: Edges) -> list[np.ndarray]:
        """Return the keys of the edges from the source, of the edges to the target, and of those between them."""
        keys = [edges.sources, edges.targets, edges.sources * len(self._id_hashes) + edges.targets]
        return keys if self._is_timed else keys[:2]


def _compute_means(totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return totals / (np.where(counts > 0, counts, np.nan)[:, None] * 2**20)
