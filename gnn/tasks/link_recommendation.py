"""The link task with a two-stage recommender, for the graphs that `task.recommender` selects."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import torch
from scipy.special import expit

from nodelore.gnn.config import LinkTaskConfig, TrainConfig
from nodelore.gnn.kernels.reference import Kernels
from nodelore.gnn.models.config import ModelSettings
from nodelore.gnn.models.network import Network
from nodelore.gnn.objectives.label_encoder import LabelEncoder
from nodelore.gnn.recommendation.model import RecommenderModel
from nodelore.gnn.recommendation.recommender import Recommender
from nodelore.gnn.recommendation.relation import Relation, RelationGraph
from nodelore.gnn.recommendation.retriever import Catalogue, Retriever
from nodelore.gnn.tasks.base import GraphSplit, SplitEvaluator, SplitOutputs, encode_nodes
from nodelore.gnn.tasks.bound import BoundPredictor
from nodelore.gnn.tasks.link import LinkTask
from nodelore.gnn.tasks.recommender_split import RecommenderSplit, fit_recommender_split
from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.graph import SplitRole, TextGraph

logger = logging.getLogger(__name__)

_MIN_AUTO_EDGES = 200
"""Fewer edges give the reranker too few examples."""
_MIN_EPOCHS, _MAX_EPOCHS, _EDGE_EPOCH_BUDGET = 3, 20, 5_000_000


@dataclass(frozen=True, eq=False)
class RecommendationPredictor(BoundPredictor["RecommendationTask"]):
    """Answers with `model` for the pairs of its relation, and with `pair_predictor` for all others."""

    model: RecommenderModel
    pair_predictor: BoundPredictor[Any]

    @cached_property
    @torch.no_grad()
    def recommender(self) -> Recommender:
        """Its retrieval models use every edge of the graph."""
        model, node_vectors = self.model, self.task._get_node_features(self.data, self.kernels).cpu().numpy()
        relation_graph = RelationGraph.from_graph(model.relation, self.graph, node_vectors, model.side_classifier)
        catalogue = Catalogue(relation_graph.target_nodes, node_vectors, model.whitening)
        edge_mask, embeddings = np.ones(self.graph.num_edges, bool), encode_nodes(self.networks[0], self.data)
        retriever = Retriever.from_edges(relation_graph, edge_mask, catalogue, embeddings.cpu().numpy(), model.settings)
        return Recommender(model, relation_graph, retriever)

    def predict_examples(self, top_k: int = 0) -> pa.Table:
        """Return the result of `pair_predictor` for `top_k`."""
        return self.pair_predictor.predict_examples(top_k)

    def score_pairs(
        self, sources: np.ndarray, targets: np.ndarray, times: np.ndarray | None = None, types: pa.Array | None = None
    ) -> pa.Table:
        """Return the probability of a link between each of `sources` and `targets`, at a prior of 0.5.

        `pair_predictor` scores a request with `types`, and a pair whose entry of `times` is within the graph's period.
        """
        if types is not None or not self.model.relation.is_bipartite:
            return self.pair_predictor.score_pairs(sources, targets, times, types)
        sources, targets, scores = np.array(sources), np.array(targets), np.empty(len(sources))
        mask, *endpoints = self.recommender.relation_graph.orient_pairs(sources, targets)
        if times is not None:  # The recommender has seen every edge.
            mask &= ~(times <= self.recommender.relation_graph.times.max(initial=-np.inf))
        scores[mask] = expit(self.recommender.score_pairs(*(nodes[mask] for nodes in endpoints)).astype(np.float64))
        if not mask.all():
            table = self.pair_predictor.score_pairs(
                sources[~mask], targets[~mask], None if times is None else times[~mask]
            )
            scores[~mask] = table["score"].to_numpy()
        return self._build_pair_table(sources, targets, {"score": scores})

    def recommend_links(self, node_indices: np.ndarray, k: int, *arguments: Any, **options: Any) -> pa.Table:
        """Return the `k` best targets of each of `node_indices`. A request for all nodes covers only the sources."""
        if arguments or options.get("edge_type", self.model.relation.edge_type) != self.model.relation.edge_type:
            return self.pair_predictor.recommend_links(node_indices, k, *arguments, **options)
        nodes = np.array(node_indices, np.int64)
        is_source = self.recommender.relation_graph.is_source[nodes]
        sources, targets, logits = self.recommender.recommend_links(nodes[is_source], k)
        table = self._build_pair_table(sources, targets, {"score": expit(logits)})
        if is_source.all() or np.array_equal(nodes, np.arange(self.graph.num_nodes)):
            return table
        return pa.concat_tables([table, self.pair_predictor.recommend_links(nodes[~is_source], k)])


class RecommendationEvaluator(SplitEvaluator):
    """Fits one recommender per graph, with the first network. The other graphs keep the pair scorer's results."""

    task: "RecommendationTask"

    def __init__(self, task: "RecommendationTask", splits: Mapping[str, GraphSplit], kernels: Kernels) -> None:
        super().__init__(task, splits, kernels)
        self._recommenders: dict[str, RecommenderSplit] = {}

    @cached_property
    def _pair_evaluator(self) -> SplitEvaluator | None:
        """None if the recommenders score the pairs of every graph."""
        if all(self._scores_pairs(name) for name in self.splits):
            return None
        return LinkTask.create_evaluator(self.task, self.splits, self.kernels)

    def evaluate_network(self, network: Network | None) -> SplitOutputs:
        """Return the outputs for the held-out pairs. A bipartite relation has the same ones for every `network`."""
        assert network
        if not self.networks:
            self._fit_recommenders(network)
        self.networks.append(network)
        outputs = self._pair_evaluator.evaluate_network(network) if self._pair_evaluator else {}
        return {
            name: self._recommenders[name].get_outputs() if self._scores_pairs(name) else outputs[name]
            for name in self.splits
        }

    def compute_extra_metrics(self) -> dict[tuple[str, SplitRole], dict[str, float]]:
        """Return the list metrics."""
        metrics = self._pair_evaluator.compute_extra_metrics() if self._pair_evaluator else {}
        for name, recommender in self._recommenders.items():
            for role, values in recommender.metrics.items():
                metrics[name, role] = metrics.get((name, role), {}) | values
        return metrics

    def predict_graph(self, name: str) -> pa.Table:
        """Return the scored held-out pairs of the graph `name`."""
        if self._scores_pairs(name):
            return self._recommenders[name].build_predictions(self.splits[name].graph)
        assert self._pair_evaluator
        return self._pair_evaluator.predict_graph(name)

    def store_state(self) -> None:
        """Store each recommender, and its example lists for the report."""
        if self._pair_evaluator:
            self._pair_evaluator.store_state()
        for name, recommender in self._recommenders.items():
            tensors = recommender.model.to_tensors()
            self.task.state |= {_format_state_prefix(name) + key: tensor for key, tensor in tensors.items()}
            self.task.report_entries[name] = {"example_lists": recommender.examples}

    def _scores_pairs(self, name: str) -> bool:
        return name in self._recommenders and self._recommenders[name].model.relation.is_bipartite

    def _fit_recommenders(self, network: Network) -> None:
        for name, split in self.splits.items():
            if relation := select_relation(self.task.config, self.task.model_config, split.graph):
                if not split.split_index:
                    logger.info("Training a recommender for %s: %s", name, relation.describe())
                node_vectors = self.task._get_node_features(split.data, self.kernels).cpu().numpy()
                if recommender := fit_recommender_split(self.task.config, relation, split, network, node_vectors):
                    self._recommenders[name] = recommender
                else:
                    logger.info("No source of %s has two training links, so its pair scorer recommends", name)


class RecommendationTask(LinkTask):
    """`state` also holds the `RecommenderModel` of each graph that has one."""

    config: LinkTaskConfig

    @classmethod
    def _check_examples(
        cls, config: LinkTaskConfig, graphs: Mapping[str, TextGraph], train_config: TrainConfig
    ) -> LabelEncoder:
        for name, graph in graphs.items():
            if graph.parts is not None and (config.recommender is True or config.relation):
                raise ConfigError(
                    f'Graph "{name}" has `parts`, which the recommender cannot keep apart. Remove task.recommender '
                    "and task.relation."
                )
            if config.relation is not None:
                Relation.from_graph(graph, config.relation)
        return super()._check_examples(config, graphs, train_config)

    @classmethod
    def resolve_train_config(
        cls, config: Any, graphs: Mapping[str, TextGraph], model_config: ModelSettings, train_config: TrainConfig
    ) -> TrainConfig:
        """Lower the default `epochs` of `train_config` if the network only supplies embeddings to recommenders."""
        relations = (select_relation(config, model_config, graph) for graph in graphs.values())
        if "epochs" in train_config.model_fields_set or not all(
            relation and relation.is_bipartite for relation in relations
        ):
            return train_config
        epochs = _EDGE_EPOCH_BUDGET // sum(graph.num_edges for graph in graphs.values())
        return train_config.model_copy(update={"epochs": int(np.clip(epochs, _MIN_EPOCHS, _MAX_EPOCHS))})

    def create_evaluator(self, splits: Mapping[str, GraphSplit], kernels: Kernels) -> SplitEvaluator:
        """Return the evaluator of `splits`, on `kernels`."""
        return RecommendationEvaluator(self, splits, kernels)

    def bind_networks(self, networks: Sequence[Network], split: GraphSplit, kernels: Kernels) -> BoundPredictor[Any]:
        """Bind `networks` to `split` on `kernels`, with the recommender of its graph if there is one."""
        predictor, prefix = super().bind_networks(networks, split, kernels), _format_state_prefix(split.name)
        tensors = {key.removeprefix(prefix): tensor for key, tensor in self.state.items() if key.startswith(prefix)}
        if not tensors:
            return predictor
        model = RecommenderModel.from_tensors(tensors)
        return RecommendationPredictor(self, split.name, split.graph, split.data, networks, kernels, model, predictor)


def select_relation(config: LinkTaskConfig, model_config: ModelSettings, graph: TextGraph) -> Relation | None:
    """Return the relation of `graph` that a job with `config` and `model_config` trains a recommender for, if any."""
    if config.recommender is False or graph.parts is not None:
        return None
    if config.recommender is True or config.relation is not None:
        return Relation.from_graph(graph, config.relation)
    if graph.num_edges < _MIN_AUTO_EDGES or model_config.type == "mlp":  # An MLP is the baseline that sees no edges.
        return None
    relation = Relation.from_graph(graph)
    return relation if relation.is_bipartite or (graph.edge_times is not None and graph.edge_types is None) else None


def _format_state_prefix(graph_name: str) -> str:
    return f"recommender.{quote(graph_name, safe='')}:"
