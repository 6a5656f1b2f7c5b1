"""Negative edges that keep a positive edge's other endpoint, direction, time and type."""

from dataclasses import replace

import numpy as np

from nodelore.gnn.pairs.edges import Edges

_ATTEMPT_COUNT = 8


class NegativeSampler:
    """Replaces an endpoint by a random node of the same kind, independently of row order.

    Args:
        edges: All edges of the graph, none of which may be a negative.
        kinds: The kind of each node, int64 [nodes].
        id_ranks: The result of `rank_ids`.
    """

    def __init__(self, edges: Edges, kinds: np.ndarray, id_ranks: np.ndarray) -> None:
        self._hashes, sizes = np.sort(edges.add_reverses().hash_edges()), np.bincount(kinds)
        self._members = np.lexsort((id_ranks, kinds))
        self._offsets, self._sizes = (sizes.cumsum() - sizes)[kinds], sizes[kinds]

    def replace_targets(self, positives: Edges, rng: np.random.Generator) -> Edges:
        """Return a negative for each of `positives`, drawn by `rng`, except where nearly every target is positive."""
        return self._replace_endpoints(positives, "targets", rng)

    def replace_sources(self, positives: Edges, rng: np.random.Generator) -> Edges:
        """Like `replace_targets`, for the sources of `positives`, with `rng`."""
        return self._replace_endpoints(positives, "sources", rng)

    def compare_kinds(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return whether each node of `first` has the kind of that of `second`."""
        return self._offsets[first] == self._offsets[second]

    def select_negatives(self, candidates: Edges) -> np.ndarray:
        """Return bool [candidates]: those of `candidates` that are neither edges nor self-loops."""
        hashes = candidates.hash_edges()
        is_edge = self._hashes.take(np.searchsorted(self._hashes, hashes), mode="clip") == hashes
        return ~is_edge & (candidates.sources != candidates.targets)

    def _replace_endpoints(self, positives: Edges, field_name: str, rng: np.random.Generator) -> Edges:
        nodes, pending = getattr(positives, field_name).copy(), np.arange(len(positives))
        negatives = replace(positives, **{field_name: nodes})
        for _ in range(_ATTEMPT_COUNT):
            nodes[pending] = self._members[self._offsets[nodes[pending]] + rng.integers(self._sizes[nodes[pending]])]
            pending = pending[~self.select_negatives(negatives[pending])]
        return negatives[np.delete(np.arange(len(positives)), pending)]
