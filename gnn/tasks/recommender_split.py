"""Trains and evaluates a recommender on one split of one graph."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from scipy.special import expit
from torch import Tensor

from nodelore.gnn.config import LinkTaskConfig
from nodelore.gnn.graph.subgraph import select_edges
from nodelore.gnn.models.network import Network
from nodelore.gnn.recommendation.evaluation import ExampleList, evaluate_lists, list_examples
from nodelore.gnn.recommendation.model import RecommenderModel
from nodelore.gnn.recommendation.recommender import Recommender
from nodelore.gnn.recommendation.relation import Relation
from nodelore.gnn.recommendation.retriever import Retriever
from nodelore.gnn.recommendation.training import fit_recommender
from nodelore.gnn.tasks.base import HELD_OUT_ROLES, GraphSplit, encode_nodes
from nodelore.gnn.tasks.bound import decode_roles
from nodelore.pipeline.graph import SplitRole, TextGraph, compute_pair_keys
from nodelore.pipeline.splitters.base import Examples

_MAX_PAIR_SOURCES = 20_000
"""The held-out pairs of a larger graph are those of a random sample of sources: each source costs a retrieval."""


class ScoredPairs(NamedTuple):
    """Held-out links and negative pairs. Each field has shape [pairs]."""

    sources: np.ndarray
    targets: np.ndarray
    logits: np.ndarray
    is_linked: np.ndarray
    roles: np.ndarray


@dataclass(frozen=True)
class RecommenderSplit:
    """A trained `model`, its list `metrics` by role, `examples` of its lists, and its `pairs` if it is bipartite."""

    model: RecommenderModel
    metrics: dict[SplitRole, dict[str, float]]
    examples: list[ExampleList]
    pairs: ScoredPairs

    def get_outputs(self) -> dict[SplitRole, list[tuple[Tensor, ...]]]:
        """Return the logits and `y_true` of each held-out role."""
        outputs = torch.from_numpy(self.pairs.logits), torch.from_numpy(self.pairs.is_linked).float()
        masks = {role: torch.from_numpy(self.pairs.roles == role) for role in HELD_OUT_ROLES}
        return {role: [(outputs[0][mask], outputs[1][mask])] if mask.any() else [] for role, mask in masks.items()}

    def build_predictions(self, graph: TextGraph) -> pa.Table:
        """Return the rows of predictions.parquet, with the ids of `graph`."""
        sources, targets, logits, is_linked, roles = self.pairs
        endpoints = {"source": graph.ids.take(sources), "target": graph.ids.take(targets)}
        return pa.table(
            endpoints | {"score": expit(logits.astype(float)), "linked": is_linked, "split": decode_roles(roles)}
        )


def fit_recommender_split(
    config: LinkTaskConfig, relation: Relation, split: GraphSplit, network: Network, node_vectors: np.ndarray
) -> RecommenderSplit | None:
    """Train on the training edges. Validation sees those, and the test also sees the validation edges.

    Args:
        config: The task's settings.
        relation: The relation to predict.
        split: The graph, whose `data` holds the training edges.
        network: The trained network, whose embeddings are an input.
        node_vectors: The reduced node features, float32 [nodes, width].

    Returns:
        None if the training edges give no example.
    """
    graph, splitter = split.graph, config.spec.splitter
    roles = splitter.assign_roles(Examples.from_edges(graph))[split.split_index]
    train_mask = roles == SplitRole.TRAIN

    def embed_nodes(edge_mask: np.ndarray) -> np.ndarray:
        data = (
            split.data if edge_mask is train_mask else select_edges(split.data, np.flatnonzero(edge_mask[train_mask]))
        )
        return encode_nodes(network, data).cpu().numpy()

    allows_repeats = None if config.repeats == "auto" else config.repeats
    if not (fitted := fit_recommender(relation, graph, train_mask, node_vectors, embed_nodes, allows_repeats)):
        return None
    (model, relation_graph, catalogue), embeddings = fitted, embed_nodes(train_mask)
    held_out_keys = splitter.sample_split(graph, split.split_index).held_out if relation.is_bipartite else {}
    metrics, examples, visible_mask = {}, [], train_mask
    pairs = [ScoredPairs(*(np.empty(0, dtype) for dtype in (int, int, np.float32, bool, np.int8)))]
    for role in HELD_OUT_ROLES:
        if len((held_out := relation_graph.select_histories(roles == role)).targets):
            retriever = Retriever.from_edges(relation_graph, visible_mask, catalogue, embeddings, model.settings)
            recommender = Recommender(model, relation_graph, retriever)
            metrics[role], examples = evaluate_lists(recommender, held_out), list_examples(recommender, held_out)
            if role in held_out_keys:
                true_keys = relation_graph.pair_keys[held_out.edge_indices]
                pairs.append(_score_pairs(recommender, role, true_keys, *held_out_keys[role]))
        visible_mask = visible_mask | (roles == role)
    return RecommenderSplit(model, metrics, examples, ScoredPairs(*map(np.concatenate, zip(*pairs, strict=True))))


def _score_pairs(
    recommender: Recommender, role: SplitRole, true_keys: np.ndarray, link_keys: np.ndarray, negative_keys: np.ndarray
) -> ScoredPairs:
    """Score the `link_keys` among `true_keys`, and as many of the `negative_keys` that the relation could join."""
    relation_graph = recommender.relation_graph
    num_nodes = relation_graph.graph.num_nodes
    link_keys = link_keys[np.isin(compute_pair_keys(*np.divmod(link_keys, num_nodes), num_nodes), true_keys)]
    negative_keys = negative_keys[relation_graph.orient_pairs(*np.divmod(negative_keys, num_nodes))[0]]
    keys = np.append(link_keys, negative_keys[: len(link_keys)])
    _, sources, targets = relation_graph.orient_pairs(*np.divmod(keys, num_nodes))
    nodes = np.unique(sources)
    nodes = np.random.default_rng(0).permutation(nodes[np.argsort(relation_graph.id_ranks[nodes])])
    rows = np.flatnonzero(np.isin(sources, nodes[:_MAX_PAIR_SOURCES]))
    logits = recommender.score_pairs(sources[rows], targets[rows])
    return ScoredPairs(sources[rows], targets[rows], logits, rows < len(link_keys), np.full(len(rows), role, np.int8))
