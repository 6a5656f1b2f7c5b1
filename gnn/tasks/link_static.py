"""Link prediction without times or types: the network and trees score a link, and other trees its direction."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from nodelore.gnn.ensemble.boosted_trees import BoostedTrees
from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.kernels.reference import Kernels
from nodelore.gnn.models.network import Network
from nodelore.gnn.pairs.direction import (
    DirectionFeaturizer,
    fit_direction_trees,
    predict_direction,
    select_one_way_arcs,
)
from nodelore.gnn.pairs.edges import Edges
from nodelore.gnn.pairs.state import read_state, write_state
from nodelore.gnn.tasks.base import HELD_OUT_ROLES, GraphSplit, SplitEvaluator, SplitOutputs
from nodelore.gnn.tasks.bound import BoundPredictor, decode_roles
from nodelore.gnn.tasks.link_network import LinkNetworkTask, NetworkScorer
from nodelore.gnn.tasks.link_predictions import decode_directed_pairs
from nodelore.gnn.tasks.link_trees import LinkTable, LinkTreeTrainer, weigh_sparse_blocks
from nodelore.gnn.tasks.recommend import LinkRecommender
from nodelore.pipeline.errors import ConfigError, suggest_choice
from nodelore.pipeline.graph import SplitRole
from nodelore.pipeline.id_keys import hash_values, rank_ids
from nodelore.pipeline.node_kinds import NodeKinds

_DIRECTION_COLUMN_COUNT = 16
"""The leading SVD components of the node features that the direction trees read."""


class LinkPredictor(BoundPredictor[LinkNetworkTask]):
    """Caches the network's scorer and the recommender. A subclass overrides `compute_logits` and `_type_names`."""

    @cached_property
    def _network_scorer(self) -> NetworkScorer:
        return NetworkScorer(self.task, self.data, self.networks)

    @cached_property
    def _recommender(self) -> LinkRecommender:
        vectors = self._network_scorer.featurizer.compute_retrieval_vectors()
        return LinkRecommender(self.data.topology.neighbours, vectors, NodeKinds.from_graph(self.graph))

    @cached_property
    def _direction(self) -> tuple[BoostedTrees, DirectionFeaturizer] | None:
        if not (tensors := read_state(self.task.state, "direction", self.name)):
            return None
        featurizer = build_direction_featurizer(self.task, Edges.from_graph(self.graph), self.data, self.kernels)
        return BoostedTrees.from_tensor(tensors["trees"]), featurizer

    @cached_property
    def _link_trees(self) -> tuple[BoostedTrees, LinkTable, Tensor] | None:
        if not (tensors := read_state(self.task.state, "link", self.name)):
            return None
        table = LinkTable(self._network_scorer.featurizer, weigh_sparse_blocks(self.data, tensors), self.data)
        return BoostedTrees.from_tensor(tensors["trees"]), table, tensors["weights"].to(self.data.device)

    @property
    def _type_names(self) -> list[str]:
        return []

    def predict_examples(self, top_k: int = 0) -> pa.Table:
        """Score the held-out links and negative pairs of the first split, which `data` must exclude.

        Direction is ignored, or else a table that lists each link from its lower id would inflate the scores.
        """
        graph, held_out = self.graph, self.task.spec.splitter.sample_split(self.graph, 0).held_out
        key_groups = [keys for role_keys in held_out.values() for keys in role_keys] or [np.empty(0, np.int64)] * 2
        sources, targets = decode_directed_pairs(graph, self.task.get_node_kinds(graph), np.concatenate(key_groups))
        scores = self.task.objective.decode_outputs(self._compute_link_logits(sources, targets).unbind())
        group_indices = np.repeat(np.arange(len(key_groups)), [len(keys) for keys in key_groups])
        split_names = decode_roles(np.array(list(held_out), np.int8)[group_indices // 2])
        return self._build_pair_table(
            sources, targets, scores | {"linked": group_indices % 2 == 0, "split": split_names}
        )

    @torch.no_grad()
    def score_pairs(
        self, sources: np.ndarray, targets: np.ndarray, times: np.ndarray | None = None, types: pa.Array | None = None
    ) -> pa.Table:
        """Return the probability, at a prior of 0.5, of an edge of `types` from `sources` to `targets` at `times`."""
        queries = Edges.from_request(self.graph, sources, targets, times, types, self._type_names)
        type_column = {"type": types} if types is not None and self._type_names else {}
        return self._build_pair_table(
            queries.sources, queries.targets, {"score": self._compute_scores(queries), **type_column}
        )

    @torch.no_grad()
    def recommend_links(self, node_indices: np.ndarray, k: int, edge_type: str | None = None) -> pa.Table:
        """Return the `k` best new links of each of `node_indices`, of `edge_type` if set, in descending order."""
        type_index = -1 if edge_type is None else self._find_type(edge_type)

        def score_pairs(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
            queries = Edges.from_request(self.graph, sources, targets)
            return self._compute_scores(replace(queries, types=np.full(len(queries), type_index)))

        sources, targets, scores = self._recommender.recommend_links(np.array(node_indices, np.int64), k, score_pairs)
        return self._build_pair_table(sources, targets, {"score": scores})

    def _find_type(self, edge_type: str) -> int:
        if edge_type not in self._type_names:
            hint = "Train a graph model on edges of several types, or omit it."
            hint = suggest_choice(edge_type, self._type_names) if self._type_names else hint
            raise ConfigError(f'edge_type is "{edge_type}", but this run has no such type. {hint}')
        return self._type_names.index(edge_type)

    def _compute_scores(self, queries: Edges) -> np.ndarray:
        return self.task.objective.decode_outputs(self.compute_logits(queries).unbind())["score"].to_numpy()

    def _compute_link_logits(self, sources: np.ndarray, targets: np.ndarray) -> Tensor:
        logits = self._network_scorer.compute_logits(sources, targets)
        if self._link_trees is None:
            return logits
        trees, table, weights = self._link_trees
        return logits.lerp(table.predict_logits(trees, sources, targets), weights[:, None])

    def compute_logits(self, queries: Edges) -> Tensor:
        """Return [networks, queries]. Each of `queries` has its link's odds, or less in the unlikelier direction."""
        logits = self._compute_link_logits(queries.sources, queries.targets)
        if self._direction is None:
            return logits
        log_odds = np.concatenate([predict_direction(*self._direction, chunk) for chunk in queries.split_chunks(2**16)])
        return logits + torch.as_tensor(log_odds).clamp_max(0).to(logits)


class DirectionEvaluator(SplitEvaluator):
    """Fits the direction of each graph's links, and reports its accuracy on the one-way links."""

    task: LinkNetworkTask

    def __init__(self, task: LinkNetworkTask, splits: Mapping[str, GraphSplit], kernels: Kernels) -> None:
        super().__init__(task, splits, kernels)
        self._direction_trees: dict[str, BoostedTrees] = {}
        self._metrics: dict[tuple[str, SplitRole], dict[str, float]] = {}
        for name, split in splits.items():
            if task.model_config.boosted_trees and split.graph.directed and split.graph.edge_times is None:
                self._fit_direction(name, split)

    def compute_extra_metrics(self) -> dict[tuple[str, SplitRole], dict[str, float]]:
        """Return `direction_accuracy` for each graph whose direction is predictable."""
        return dict(self._metrics)

    def store_state(self) -> None:
        """Store the direction trees."""
        for name, trees in self._direction_trees.items():
            write_state(self.task.state, "direction", {"trees": trees.to_tensor()}, name)

    def _fit_direction(self, name: str, split: GraphSplit) -> None:
        edges, roles, id_ranks = (
            Edges.from_graph(split.graph),
            self.task.assign_edge_roles(split),
            rank_ids(split.graph.ids),
        )
        featurizer = build_direction_featurizer(self.task, edges[roles == SplitRole.TRAIN], split.data, self.kernels)
        arcs = {role: select_one_way_arcs(edges[roles == role], id_ranks) for role in HELD_OUT_ROLES}
        if trees := fit_direction_trees(featurizer, arcs[SplitRole.VAL], id_ranks, hash_values(split.graph.ids)):
            self._direction_trees[name] = trees
            for role in (role for role in HELD_OUT_ROLES if len(arcs[role])):
                signs = np.sign(predict_direction(trees, featurizer, arcs[role]))
                self._metrics[name, role] = {"direction_accuracy": float(signs.mean() + 1) / 2}


class LinkEvaluator(DirectionEvaluator):
    """Also fits each graph's link trees, and selects their weight beside each network."""

    def __init__(self, task: LinkNetworkTask, splits: Mapping[str, GraphSplit], kernels: Kernels) -> None:
        super().__init__(task, splits, kernels)
        names = [
            name for name, split in splits.items() if task.model_config.boosted_trees and split.graph.edge_times is None
        ]
        self._trainers = {name: LinkTreeTrainer(task, splits[name], kernels) for name in names}
        self._weights: dict[str, list[float]] = {name: [] for name in names}

    def evaluate_network(self, network: Network | None) -> SplitOutputs:
        """Return the outputs of the ensemble of `network` and the trees."""
        outputs = super().evaluate_network(network)
        for name, trainer in self._trainers.items():
            if trainer.trees is None or not outputs[name][SplitRole.VAL]:
                continue
            split, pairs = self.splits[name], trainer.val_pairs
            tree_logits = {
                role: trainer.table.predict_logits(
                    trainer.trees, *np.divmod(np.concatenate(keys), split.graph.num_nodes)
                )
                for role, keys in self.task.spec.splitter.sample_split(split.graph, split.split_index).held_out.items()
            }
            hard_logits = NetworkScorer(self.task, split.data, self.networks[-1:]).compute_logits(
                pairs.sources, pairs.targets
            )
            [(logits, y_true)] = outputs[name][SplitRole.VAL]
            self._weights[name].append(
                weight := trainer.select_weight(hard_logits[0], logits, tree_logits[SplitRole.VAL], y_true)
            )
            for role, role_logits in tree_logits.items():
                outputs[name][role] = [
                    (logits.lerp(role_logits, weight), y_true) for logits, y_true in outputs[name][role]
                ]
        return outputs

    def store_state(self) -> None:
        """Store the direction trees, and the link trees that have a weight."""
        super().store_state()
        for name, trainer in self._trainers.items():
            if trainer.trees is not None and any(self._weights[name]):
                tensors = trainer.state | {
                    "trees": trainer.trees.to_tensor(),
                    "weights": torch.tensor(self._weights[name]),
                }
                write_state(self.task.state, "link", tensors, name)


def build_direction_featurizer(
    task: LinkNetworkTask, edges: Edges, data: GraphData, kernels: Kernels
) -> DirectionFeaturizer:
    """Return the featurizer of `edges`, with the node columns of `data` and its features by `task` on `kernels`."""
    features = task._get_node_features(data, kernels)[:, :_DIRECTION_COLUMN_COUNT].cpu().numpy()
    return DirectionFeaturizer(
        edges, features if data.node_columns is None else np.hstack([features, data.node_columns.values])
    )
