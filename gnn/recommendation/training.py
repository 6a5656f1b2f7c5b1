"""Stage 2: trains the reranker on held-out recent links, against retrieved and random negatives."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

from nodelore.gnn.recommendation.candidates import RetrievalBatch
from nodelore.gnn.recommendation.content import Whitening
from nodelore.gnn.recommendation.ease import Ease
from nodelore.gnn.recommendation.folds import Fold, iter_folds
from nodelore.gnn.recommendation.history import Histories
from nodelore.gnn.recommendation.metrics import SELECTION_METRIC, TOP_COUNT, compute_list_metrics, rank_candidates
from nodelore.gnn.recommendation.model import RecommenderModel, RetrievalSettings
from nodelore.gnn.recommendation.ranker import PairExamples, Ranker
from nodelore.gnn.recommendation.relation import Relation, RelationGraph, fit_side_classifier
from nodelore.gnn.recommendation.retriever import Catalogue, Retriever
from nodelore.gnn.recommendation.sparse_ops import get_row_indices, select_top_k
from nodelore.pipeline.graph import TextGraph
from nodelore.pipeline.neighbours import split_batches

_PENALTIES = 200.0, 30.0, 1000.0
_MIN_REPEAT_FRACTION = 0.05
_HARD_NEGATIVE_RATE, _RANDOM_NEGATIVE_COUNT = 0.3, 24
_MAX_POSITIVE_COUNT = 24
"""Per source and fold, so that the most active sources do not dominate the loss."""
_NEW_SOURCE_FRACTION, _MAX_NEW_SOURCE_LINKS = 0.12, 5


def fit_recommender(
    relation: Relation,
    graph: TextGraph,
    train_mask: np.ndarray,
    node_vectors: np.ndarray,
    embed_nodes: Callable[[np.ndarray], np.ndarray],
    allows_repeats: bool | None = None,
) -> tuple[RecommenderModel, RelationGraph, Catalogue] | None:
    """Train a recommender. Return None if the training edges give no example.

    Args:
        relation: The relation to predict.
        graph: The graph.
        train_mask: bool [edges]: the only edges to learn from.
        node_vectors: The reduced node features, float32 [nodes, width].
        embed_nodes: Returns the network's embeddings from the edges of a mask.
        allows_repeats: Whether a linked target is a candidate. By default, if 5% of the edges repeat an earlier one.
    """
    side_classifier = fit_side_classifier(node_vectors, *relation.select_nodes(graph))
    relation_graph = RelationGraph.from_graph(relation, graph, node_vectors, side_classifier)
    histories, rng = relation_graph.select_histories(train_mask), np.random.default_rng(0)
    if not len(histories.targets) or not (folds := list(iter_folds(relation_graph, train_mask, rng))):
        return None
    if allows_repeats is None:
        allows_repeats = histories.links.nnz <= (1 - _MIN_REPEAT_FRACTION) * len(histories.targets)
    uses_context = relation_graph.build_context(train_mask).nnz > 0
    penalty = _select_penalty(relation_graph, folds[0])
    settings = RetrievalSettings(float(np.ptp(histories.times)), allows_repeats, uses_context, penalty)
    whitening = Whitening.fit(node_vectors[relation_graph.target_nodes])
    catalogue = Catalogue(relation_graph.target_nodes, node_vectors, whitening)
    warm, content, is_cold = [], [], []
    for fold in folds:
        retriever = Retriever.from_edges(
            relation_graph, fold.edge_mask, catalogue, embed_nodes(fold.edge_mask), settings
        )
        for batch, positives, ignored in _iter_batches(retriever, fold, rng):
            ranks = relation_graph.id_ranks[batch.queries.nodes]
            pairs, y_true, rates = _sample_pairs(batch.retrieve_candidates(), positives, ignored, rng)
            examples = PairExamples(batch.compute_features(pairs), y_true, rates, ranks[get_row_indices(pairs)])
            warm.append(_select_examples(examples, retriever.degrees[pairs.indices] > 0))
            pairs, y_true, rates = _sample_pairs(csr_array(ignored.shape), positives, ignored, rng)
            content.append(
                PairExamples(batch.compute_content_features(pairs), y_true, rates, ranks[get_row_indices(pairs)])
            )
            is_cold.append(retriever.degrees[pairs.indices] == 0)
    warm_examples, content_examples = _concatenate_examples(warm), _concatenate_examples(content)
    if not 0 < warm_examples.y_true.sum() < len(warm_examples.y_true) or content_examples.y_true.all():
        return None
    y_true, rates = content_examples.y_true, content_examples.rates
    prior = float(np.log(y_true.sum() / (1 / rates[~y_true]).sum()))
    reranker, cold_ranker = Ranker.fit(warm_examples, prior), Ranker.fit(content_examples, prior)
    cold_offset = _fit_cold_offset(cold_ranker, _select_examples(content_examples, np.concatenate(is_cold)), prior)
    model = RecommenderModel(relation, settings, whitening, side_classifier, reranker, cold_ranker, cold_offset)
    return model, relation_graph, catalogue


def _select_penalty(relation_graph: RelationGraph, fold: Fold) -> float:
    """Return the penalty with which EASE alone has the highest NDCG on `fold`."""
    histories = relation_graph.select_histories(fold.edge_mask)

    def compute_ndcg(penalty: float) -> float:
        ease, total = Ease.fit(histories.links, penalty), 0.0
        for rows in split_batches(np.arange(len(fold.nodes))):
            links = histories.links[fold.nodes[rows]]
            top = select_top_k(ease.score_targets(links), ease.columns, TOP_COUNT, links)
            lists = rank_candidates(top, top.data, TOP_COUNT)[0]
            total += compute_list_metrics(lists, fold.held_out.links[rows], TOP_COUNT)[SELECTION_METRIC].sum()
        return total

    return max(_PENALTIES, key=compute_ndcg)


def _iter_batches(
    retriever: Retriever, fold: Fold, rng: np.random.Generator
) -> Iterator[tuple[RetrievalBatch, csr_array, csr_array]]:
    """Yield the batches of `fold`, each with the masks of its positives and of the pairs that are not negatives.

    Some sources appear a second time with only a few links, as a new source would.
    """
    is_repeated = rng.random(len(fold.nodes)) < _NEW_SOURCE_FRACTION
    rows = np.append(np.arange(len(fold.nodes)), np.flatnonzero(is_repeated))
    max_lengths = np.append(
        np.full(len(fold.nodes), np.inf), rng.integers(_MAX_NEW_SOURCE_LINKS + 1, size=is_repeated.sum())
    )
    for indices in split_batches(np.arange(len(rows))):
        queries, held_out = retriever.build_queries(fold.nodes[rows[indices]]), fold.held_out.select_rows(rows[indices])
        histories = queries.histories.select_links(
            queries.histories.positions < max_lengths[indices][queries.histories.rows]
        )
        positives = _select_earliest_links(held_out).links > queries.excluded
        yield (
            RetrievalBatch(retriever, queries._replace(histories=histories)),
            positives,
            queries.excluded + held_out.links,
        )


def _select_earliest_links(histories: Histories) -> Histories:
    return histories.select_links(histories.lengths[histories.rows] - histories.positions <= _MAX_POSITIVE_COUNT)


def _sample_pairs(
    candidates: csr_array, positives: csr_array, ignored: csr_array, rng: np.random.Generator
) -> tuple[csr_array, np.ndarray, np.ndarray]:
    """Combine all `positives` with samples of `candidates` and of the other pairs, outside `ignored`.

    Returns:
        The pattern of the pairs, whether each is positive, and the rate at which negatives like it were sampled.
    """
    row_count, target_count = shape = candidates.shape
    is_sampled = rng.random(candidates.nnz) < _HARD_NEGATIVE_RATE
    hard = csr_array((is_sampled, candidates.indices, candidates.indptr), shape)
    rows = np.repeat(np.arange(row_count), _RANDOM_NEGATIVE_COUNT)
    uniform = csr_array((np.ones(len(rows), bool), (rows, rng.integers(target_count, size=len(rows)))), shape)
    pairs = ((hard + (uniform > candidates.astype(bool))) > ignored.astype(bool)) + positives
    pairs.sort_indices()
    y_true, is_retrieved = (_look_up_entries(mask, pairs) for mask in (positives, candidates))
    uniform_rate = 1 - (1 - 1 / target_count) ** _RANDOM_NEGATIVE_COUNT
    return pairs, y_true, np.where(is_retrieved, _HARD_NEGATIVE_RATE, uniform_rate)


def _look_up_entries(matrix: csr_array, pairs: csr_array) -> np.ndarray:
    return matrix[get_row_indices(pairs), pairs.indices] > 0 if pairs.nnz else np.zeros(0, bool)


def _fit_cold_offset(cold_ranker: Ranker, cold: PairExamples, prior: float) -> float:
    """Return the log ratio of the observed to the expected links of the targets in `cold`, or 0 if that is higher.

    A lower ratio comes from old targets that never attract a link, and would hide the new ones.
    """
    logits = cold_ranker.predict_logits(cold.features) + prior
    expected_count = (expit(logits) / np.where(cold.y_true, 1, cold.rates)).sum()
    return max(0.0, float(np.log((cold.y_true.sum() + 10) / (expected_count + 10))))


def _select_examples(examples: PairExamples, mask: np.ndarray) -> PairExamples:
    features = {name: values[mask].astype(np.float32) for name, values in examples.features.items()}
    return PairExamples(features, examples.y_true[mask], examples.rates[mask], examples.sources[mask])


def _concatenate_examples(parts: Sequence[PairExamples]) -> PairExamples:
    features = {name: np.concatenate([part.features[name] for part in parts]) for name in parts[0].features}
    return PairExamples(features, *map(np.concatenate, zip(*(part[1:] for part in parts), strict=True)))
