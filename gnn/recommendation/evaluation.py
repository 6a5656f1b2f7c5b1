"""Scores a recommender's lists on held-out links, beside popularity, and explains a few of them."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from nodelore.gnn.recommendation.candidates import LIST_LENGTH, RetrievalBatch
from nodelore.gnn.recommendation.history import Histories
from nodelore.gnn.recommendation.metrics import SELECTION_METRIC, compute_list_metrics, find_hits, rank_candidates
from nodelore.gnn.recommendation.ranker import stack_features
from nodelore.gnn.recommendation.recommender import Recommender
from nodelore.gnn.recommendation.sparse_ops import select_first_columns

MAX_COLD_SOURCE_LINKS = 3
_MAX_SOURCE_COUNT = 5000
_MAX_COLD_PAIRS = 2**19
_EXAMPLE_COUNT, _EXAMPLE_LENGTH = 5, 5
_REASONS = {
    "ease": "often linked with the source's targets",
    "cooccurrence": "often linked with the source's targets",
    "successor": "often follows the source's latest targets",
    "predecessor": "often follows the source's latest targets",
    "context": "connected through other edges",
    "network": "near the source's targets in the network's embedding",
    "text": "similar text",
    "popularity": "popular",
    "trend": "popular recently",
    "period": "popular at the time of the source's latest link",
    "repeat": "linked before",
}
"""By the first part of a feature's name."""
_COLD_REASON = "has no links yet, and is scored by its text"


class ExampleList(NamedTuple):
    """The node indices of a `source`, its `latest` targets and its recommended `targets`, with `reasons` and `hits`."""

    source: int
    latest: list[int]
    targets: list[int]
    reasons: list[str]
    hits: list[bool]


def evaluate_lists(recommender: Recommender, held_out: Histories) -> dict[str, float]:
    """Return the mean list metrics over the sources with links in `held_out`, or a fixed sample of 5,000 of them.

    Every target is a candidate. `cold_source_*` is for the sources with at most 3 visible links, and
    `cold_target_*` ranks only the targets without visible links. A group without examples has no entry.
    """
    retriever = recommender.retriever
    values: defaultdict[str, list[np.ndarray]] = defaultdict(list)
    y_true = _select_true_links(recommender, held_out)
    for batch in recommender.iter_batches(_sample_sources(recommender, y_true, _MAX_SOURCE_COUNT), LIST_LENGTH):
        histories, nodes, excluded = batch.queries
        popular = select_first_columns(retriever.popularity_order, np.full(len(nodes), LIST_LENGTH), excluded)
        rankings = {
            "": recommender.rank_targets(batch, LIST_LENGTH)[0],
            "popularity_": rank_candidates(popular, retriever.degrees[popular.indices], LIST_LENGTH)[0],
        }
        for prefix, lists in rankings.items():
            for name, scores in compute_list_metrics(lists, y_true[nodes], LIST_LENGTH).items():
                values[prefix + name] += scores.tolist()
                if name == SELECTION_METRIC:
                    values[f"cold_source_{prefix}{name}"] += scores[histories.lengths <= MAX_COLD_SOURCE_LINKS].tolist()
    names = sorted(values, key=lambda name: name.startswith("cold"))
    return {name: float(np.mean(values[name])) for name in names if values[name]} | _evaluate_cold_targets(
        recommender, y_true
    )


def list_examples(recommender: Recommender, held_out: Histories) -> list[ExampleList]:
    """Explain the lists of a fixed sample of the sources with links in `held_out`."""
    y_true, target_nodes = _select_true_links(recommender, held_out), recommender.relation_graph.target_nodes
    examples = []
    for source in _sample_sources(recommender, y_true, _EXAMPLE_COUNT):
        batch = RetrievalBatch(recommender.retriever, recommender.retriever.build_queries(source[None]))
        lists = recommender.rank_targets(batch, _EXAMPLE_LENGTH)[0]
        latest, targets = target_nodes[batch.queries.histories.targets[:3]].tolist(), target_nodes[lists[0]].tolist()
        reasons, hits = _find_reasons(recommender, batch, lists[0]), find_hits(lists, y_true[source[None]])[0].tolist()
        examples.append(ExampleList(int(source), latest, targets, reasons, hits))
    return examples


def _find_reasons(recommender: Recommender, batch: RetrievalBatch, columns: np.ndarray) -> list[str]:
    """Name the feature group with the trees' highest SHAP value, for the source of `batch` and each of `columns`."""
    shape = batch.queries.excluded.shape
    features = batch.compute_features(csr_array((np.ones(len(columns), bool), columns, [0, len(columns)]), shape))
    contributions = recommender.model.reranker.trees.compute_contributions(stack_features(features))[:, 0]
    groups = np.array([_REASONS.get(name.partition(".")[0], "") for name in sorted(features)])
    reasons = np.unique(groups[groups != ""])
    best = reasons[(contributions @ (groups[:, None] == reasons)).argmax(axis=1)]
    return np.where(recommender.retriever.degrees[columns] > 0, best, _COLD_REASON).tolist()


def _evaluate_cold_targets(recommender: Recommender, y_true: csr_array) -> dict[str, float]:
    cold_targets = recommender.retriever.cold_search.columns
    y_true, target_nodes = y_true[:, cold_targets], recommender.relation_graph.target_nodes[cold_targets]
    if not y_true.nnz:
        return {}
    nodes = _sample_sources(recommender, y_true, -(-_MAX_COLD_PAIRS // len(cold_targets)))
    logits = recommender.score_pairs(nodes.repeat(len(cold_targets)), np.tile(target_nodes, len(nodes)))
    lists = np.argsort(-logits.reshape(len(nodes), -1), axis=1, kind="stable")[:, :LIST_LENGTH]
    name = f"recall@{LIST_LENGTH}"
    return {
        f"cold_target_{name}": float(compute_list_metrics(lists, y_true[nodes], LIST_LENGTH)[name].mean()),
        f"cold_target_random_{name}": min(1.0, LIST_LENGTH / len(cold_targets)),
    }


def _select_true_links(recommender: Recommender, held_out: Histories) -> csr_array:
    retriever = recommender.retriever
    return held_out.links if retriever.settings.allows_repeats else held_out.links > retriever.histories.links


def _sample_sources(recommender: Recommender, y_true: csr_array, max_count: int) -> np.ndarray:
    nodes = np.flatnonzero(np.diff(y_true.indptr))
    nodes = nodes[np.argsort(recommender.relation_graph.id_ranks[nodes])]
    return np.random.default_rng(0).permutation(nodes)[:max_count]
