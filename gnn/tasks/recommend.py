"""Top-k link recommendation: retrieve candidates, then score them."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import torch
from scipy.sparse import csr_array, diags_array
from torch import Tensor

from nodelore.pipeline.neighbours import NeighbourIndex, fit_centroids, group_indices
from nodelore.pipeline.node_kinds import NodeKinds
from nodelore.pipeline.progress import track_progress

type Candidates = tuple[np.ndarray, csr_array]
"""Indices into the requested nodes, and a matrix [indices, num_nodes] with an entry for each target to score."""

_MAX_EXHAUSTIVE_PAIRS = 500_000
_MIN_CANDIDATE_COUNT = 100
"""Per source node and retrieval method."""
_MAX_EXACT_QUERIES = 8192
"""With fewer queries, clustering the nodes costs more than approximate search saves."""
_MAX_INTERMEDIATE_DEGREE = 1000
_SEARCH_CHUNK_SIZE = 65_536
_SCORING_CHUNK_SIZE = 1024


class LinkRecommender:
    """Recommends links that `adjacency` (with its diagonal) lacks, retrieving by the unit `node_vectors`.

    Only pairs that `kinds` allows are considered. A small request scores all of them. Otherwise the candidates of a
    node are its nearest neighbours by `node_vectors`, the nodes with the most short paths to it, and the hubs.
    """

    def __init__(self, adjacency: csr_array, node_vectors: Tensor, kinds: NodeKinds) -> None:
        ones = np.ones(adjacency.nnz, np.float32)
        self._adjacency = csr_array((ones, adjacency.indices, adjacency.indptr), adjacency.shape)
        self._node_vectors, self._kinds, self._degrees = node_vectors, kinds, np.diff(adjacency.indptr)

    def recommend_links(
        self, node_indices: np.ndarray, k: int, score_pairs: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ) -> tuple[np.ndarray, ...]:
        """Return (sources, targets, scores): the `k` best new links of each of `node_indices` by `score_pairs`."""
        results = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.float32))]
        with track_progress("Recommending", len(node_indices), show_eta=True) as advance:
            for request_indices, candidates in self._iter_candidates(node_indices, k):
                rows, targets = candidates.nonzero()
                if len(rows):
                    scores = score_pairs(node_indices[request_indices[rows]], targets)
                    top_indices = _select_top_k(rows, scores, k)
                    results.append((request_indices[rows[top_indices]], targets[top_indices], scores[top_indices]))
                advance(len(request_indices))
        request_indices, targets, scores = map(np.concatenate, zip(*results, strict=True))
        order = np.argsort(request_indices, kind="stable")
        return node_indices[request_indices[order]], targets[order], scores[order]

    def _iter_candidates(self, node_indices: np.ndarray, k: int) -> Iterator[Candidates]:
        candidate_count, source_kinds = max(_MIN_CANDIDATE_COUNT, 2 * k), self._kinds.codes[node_indices]
        for request_indices in group_indices(source_kinds):
            sources, targets = node_indices[request_indices], self._kinds.list_targets(source_kinds[request_indices[0]])
            if len(sources) * len(targets) <= _MAX_EXHAUSTIVE_PAIRS or len(targets) <= 4 * candidate_count:
                chunks = self._list_all_candidates(sources, targets)
            else:
                chunks = self._retrieve_candidates(sources, targets, candidate_count, k)
            offset = 0
            for candidates in chunks:
                yield request_indices[offset : (offset := offset + candidates.shape[0])], candidates

    def _list_all_candidates(self, node_indices: np.ndarray, targets: np.ndarray) -> Iterator[csr_array]:
        for sources in _split_chunks(node_indices, _SCORING_CHUNK_SIZE):
            links = self._adjacency[sources]
            rows, columns = np.nonzero(links[:, targets].toarray() == 0)
            yield csr_array((np.ones(len(rows), bool), (rows, targets[columns])), links.shape)

    @cached_property
    def _second_hop_matrix(self) -> csr_array:
        """D^-1 A without the rows of hubs, whose quadratically many pairs of neighbours are weak candidates."""
        weights = (self._degrees <= _MAX_INTERMEDIATE_DEGREE) / self._degrees
        return diags_array(weights.astype(np.float32)) @ self._adjacency

    def _retrieve_candidates(
        self, node_indices: np.ndarray, targets: np.ndarray, candidate_count: int, k: int
    ) -> Iterator[csr_array]:
        """Yield the candidates among `targets` for consecutive chunks of `node_indices`."""
        vectors = self._node_vectors if len(targets) == len(self._degrees) else self._node_vectors[targets]
        centroids = fit_centroids(vectors.cpu().numpy()) if len(node_indices) > _MAX_EXACT_QUERIES else None
        index = NeighbourIndex(vectors, None if centroids is None else torch.from_numpy(centroids).to(vectors.device))
        hubs = targets[np.argsort(-self._degrees[targets], kind="stable")]
        for queries in _split_chunks(node_indices, _SEARCH_CHUNK_SIZE):
            # The nearest are often linked already.
            nearest = targets[index.search(self._node_vectors[queries], 2 * candidate_count)[1]]
            chunks = (_split_chunks(rows, _SCORING_CHUNK_SIZE) for rows in (queries, nearest))
            for sources, similar_nodes in zip(*chunks, strict=True):
                links = self._adjacency[sources]
                hub_counts = candidate_count // 2 + k + self._degrees[sources]  # At least k are not linked yet.
                rankings = (
                    _build_rank_matrix(list(similar_nodes), links.shape),
                    self._weigh_paths(links, targets, candidate_count),
                    _build_rank_matrix([hubs[:hub_count] for hub_count in hub_counts], links.shape),
                )
                first, *rest = (_select_unlinked(ranking, links, candidate_count) for ranking in rankings)
                yield sum(rest, first)

    def _weigh_paths(self, links: csr_array, targets: np.ndarray, candidate_count: int) -> csr_array:
        """Weigh the paths of two edges from each row of `links` to `targets`, and of three if there are several kinds.

        No path of two edges joins a user to an item.
        """
        paths = links @ self._second_hop_matrix
        if len(targets) == len(self._degrees):
            return paths
        paths = paths + paths.multiply(_select_unlinked(paths, links, candidate_count)) @ self._second_hop_matrix
        paths.data *= np.isin(paths.indices, targets)
        paths.eliminate_zeros()
        return paths


def _build_rank_matrix(rankings: list[np.ndarray], shape: tuple[int, int]) -> csr_array:
    """Return one row per ranking of column indices, with values that decrease along the ranking."""
    columns = np.concatenate(rankings)
    return csr_array((np.arange(len(columns), 0, -1), columns, np.cumsum([0, *map(len, rankings)])), shape)


def _select_unlinked(scores: csr_array, links: csr_array, k: int) -> csr_array:
    """Return a mask of the `k` largest `scores` of each row, among the entries that `links` lacks."""
    entries = (scores - scores.multiply(links.astype(scores.dtype))).tocoo()
    indices = _select_top_k(entries.row, entries.data, k)
    return csr_array((np.ones(len(indices), bool), (entries.row[indices], entries.col[indices])), scores.shape)


def _select_top_k(rows: np.ndarray, values: np.ndarray, k: int) -> np.ndarray:
    """Return the indices of the `k` largest `values` of each row, in descending order. `rows` must be sorted."""
    order = np.lexsort((-values, rows))
    return order[np.arange(len(order)) - np.searchsorted(rows, rows) < k]


def _split_chunks(rows: np.ndarray, max_size: int) -> list[np.ndarray]:
    return np.array_split(rows, max(1, -(-len(rows) // max_size)))
