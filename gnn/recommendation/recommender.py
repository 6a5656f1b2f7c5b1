"""A trained recommender on one graph: retrieves candidates, and reranks them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from nodelore.gnn.recommendation.candidates import RetrievalBatch
from nodelore.gnn.recommendation.history import Histories
from nodelore.gnn.recommendation.metrics import rank_candidates
from nodelore.gnn.recommendation.model import RecommenderModel
from nodelore.gnn.recommendation.relation import RelationGraph
from nodelore.gnn.recommendation.retriever import Retriever
from nodelore.gnn.recommendation.sparse_ops import get_row_indices
from nodelore.pipeline.progress import track_progress

_MAX_BATCH_SOURCES = 1024
_MAX_BATCH_RESULTS = 2**16
"""Sources times list length. It bounds the size of the feature matrix."""
_MAX_BATCH_PAIRS = 2**18


@dataclass(frozen=True, eq=False)
class Recommender:
    """Applies `model` to `relation_graph`, whose visible links `retriever` holds.

    Scores are logits: the log odds of a link among as many links as random pairs.
    """

    model: RecommenderModel
    relation_graph: RelationGraph
    retriever: Retriever

    def recommend_links(self, nodes: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the sources, targets and logits of the `k` best links of each of the source `nodes`, best first."""
        results = [(nodes[:0], nodes[:0], np.empty(0))]
        with track_progress("Recommending", len(nodes), show_eta=True) as advance:
            for batch in self.iter_batches(nodes, k):
                columns, logits = self.rank_targets(batch, k)
                sources, mask = batch.queries.nodes[np.nonzero(columns >= 0)[0]], columns >= 0
                results.append((sources, self.relation_graph.target_nodes[columns[mask]], logits[mask]))
                advance(len(columns))
        sources, targets, logits = map(np.concatenate, zip(*results, strict=True))
        return sources, targets, logits

    def recommend_for_history(
        self, targets: np.ndarray, times: np.ndarray | None, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Recommend for a source that is not in the graph. Nothing is refitted.

        Args:
            targets: The node indices that it is linked to. Those that are not targets of the relation are ignored.
            times: The time of each link. None or NaN stands for the time of the graph's latest link.
            k: The length of the list.

        Returns:
            The node indices of the best targets in descending order, and their logits.
        """
        relation_graph, trends = self.relation_graph, self.retriever.trends
        times = np.full(len(targets), np.nan) if times is None or not trends else times
        times = np.nan_to_num(times, nan=trends.latest_time if trends else 0)
        order = np.argsort(-times, kind="stable")
        order = order[relation_graph.is_target[targets[order]]]
        columns, target_count = relation_graph.target_indices[targets[order]], len(relation_graph.target_nodes)
        histories = Histories(np.array([0, len(order)]), columns, times[order], order, target_count)
        batch = RetrievalBatch(self.retriever, self.retriever.build_queries(np.array([-1]), histories))
        [columns], [logits] = self.rank_targets(batch, k)
        return relation_graph.target_nodes[columns], logits

    def score_pairs(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return the float32 logit of each pair of the node indices `sources` and `targets`, which are oriented."""
        target_count = len(self.relation_graph.target_nodes)
        keys = sources.astype(np.int64) * target_count + self.relation_graph.target_indices[targets]
        keys, pair_indices = np.unique(keys, return_inverse=True)
        sources, columns = np.divmod(keys, max(target_count, 1))
        first_pairs = np.flatnonzero(np.diff(sources, prepend=-1))
        starts = np.union1d(first_pairs[::_MAX_BATCH_SOURCES], np.arange(0, len(keys), _MAX_BATCH_PAIRS))
        logits = np.empty(len(keys), np.float32)
        for start, stop in zip(starts, [*starts[1:], len(keys)], strict=False):
            nodes, rows = np.unique(sources[start:stop], return_inverse=True)
            pairs = csr_array((np.ones(stop - start, bool), (rows, columns[start:stop])), (len(nodes), target_count))
            batch = RetrievalBatch(self.retriever, self.retriever.build_queries(nodes))
            logits[start:stop] = self.compute_logits(batch, pairs)
        return logits[pair_indices]

    def iter_batches(self, nodes: np.ndarray, k: int) -> Iterator[RetrievalBatch]:
        """Split the source `nodes` into batches whose lists of length `k` have a bounded total size."""
        if target_count := len(self.relation_graph.target_nodes):
            batch_size = min(_MAX_BATCH_SOURCES, -(-_MAX_BATCH_RESULTS // min(k, target_count)))
            for start in range(0, len(nodes), batch_size):
                yield RetrievalBatch(self.retriever, self.retriever.build_queries(nodes[start : start + batch_size]))

    def rank_targets(self, batch: RetrievalBatch, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the result of `rank_candidates` for the `k` best targets of each source in `batch`."""
        candidates = batch.retrieve_candidates(k)
        return rank_candidates(candidates, self.compute_logits(batch, candidates), k)

    def compute_logits(self, batch: RetrievalBatch, pairs: csr_array) -> np.ndarray:
        """Return float32 [pairs.nnz] for the pattern `pairs` [sources of `batch`, targets]."""
        logits, is_cold = np.empty(pairs.nnz, np.float32), self.retriever.degrees[pairs.indices] == 0
        if not is_cold.all():
            features = batch.compute_features(select_entries(pairs, ~is_cold))
            logits[~is_cold] = self.model.reranker.predict_logits(features)
        if is_cold.any():
            features = batch.compute_content_features(select_entries(pairs, is_cold))
            logits[is_cold] = self.model.cold_ranker.predict_logits(features) + self.model.cold_offset
        return logits


def select_entries(matrix: csr_array, mask: np.ndarray) -> csr_array:
    """Keep the stored entries of `matrix` where `mask` is true, in their order."""
    indptr = np.append(0, np.bincount(get_row_indices(matrix)[mask], minlength=matrix.shape[0]).cumsum())
    return csr_array((matrix.data[mask], matrix.indices[mask], indptr), matrix.shape)
