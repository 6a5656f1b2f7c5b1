"""Link prediction in a knowledge graph: an example is a source, an edge type and a target."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn import functional

from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.graph.subgraph import select_edges
from nodelore.gnn.kernels.reference import Kernels
from nodelore.gnn.models.network import Network
from nodelore.gnn.pairs.edges import ANY_TYPE, Edges, list_type_names
from nodelore.gnn.pairs.negatives import NegativeSampler
from nodelore.gnn.pairs.state import decode_names, encode_names, read_state, write_state
from nodelore.gnn.pairs.typed_graph import TypedGraph
from nodelore.gnn.pairs.typed_model import TypedModel
from nodelore.gnn.tasks.base import HELD_OUT_ROLES, GraphSplit, SplitOutputs, encode_nodes
from nodelore.gnn.tasks.link_network import LinkNetworkTask
from nodelore.gnn.tasks.link_predictions import build_prediction_table
from nodelore.gnn.tasks.link_static import DirectionEvaluator, LinkPredictor
from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.graph import SplitRole
from nodelore.pipeline.id_keys import hash_values, rank_ids

MAX_TYPE_COUNT = 2000
_MAX_FITTED_EDGES, _FITTED_FRACTION = 2000, 0.15
_MAX_RANKED_SCORES = 10**9
"""Per role. Beyond it, the filtered ranks are those of a sample of the held-out edges."""
_MAX_RECOMMENDED_SCORES = 10**10
_MIN_CANDIDATE_COUNT = 100


def _embed_nodes(network: Network, data: GraphData) -> np.ndarray:
    return functional.normalize(encode_nodes(network.eval(), data)).cpu().numpy()


class TypedLinkPredictor(LinkPredictor):
    """Scores a pair with a type by the `TypedModel`, and one without as a link of any type."""

    @cached_property
    def _type_names(self) -> list[str]:
        return decode_names(read_state(self.task.state, "typed")["types"])

    @cached_property
    def _model(self) -> TypedModel:
        return TypedModel.from_tensors(read_state(self.task.state, "typed"))

    @cached_property
    def _typed_graph(self) -> TypedGraph:
        edges = Edges.from_graph(self.graph, self._type_names)
        return TypedGraph(edges, len(self._type_names), _embed_nodes(self.networks[0], self.data))

    @torch.no_grad()
    def recommend_links(self, node_indices: np.ndarray, k: int, edge_type: str | None = None) -> pa.Table:
        """Return the `k` best new links of each of `node_indices`, or its best new edges of `edge_type`."""
        if edge_type is None:
            return super().recommend_links(node_indices, k)
        if len(node_indices) * self.graph.num_nodes > _MAX_RECOMMENDED_SCORES:
            raise ConfigError(
                f"With an edge type, every node is ranked for each id, so this graph allows at most "
                f"{_MAX_RECOMMENDED_SCORES // self.graph.num_nodes:,} ids per request, got {len(node_indices):,}."
            )
        candidates = self._retrieve_candidates(
            node_indices, max(_MIN_CANDIDATE_COUNT, 2 * k), self._find_type(edge_type)
        )
        scores = self._compute_scores(candidates)
        order = np.lexsort((-scores, candidates.rows))
        order = order[np.arange(len(order)) - np.searchsorted(candidates.rows[order], candidates.rows[order]) < k]
        return self._build_pair_table(candidates.sources[order], candidates.targets[order], {"score": scores[order]})

    def _retrieve_candidates(self, node_indices: np.ndarray, count: int, type_index: int) -> Edges:
        """Return the `count` best new targets of each node, with its index in `node_indices` as their `rows`."""
        graph, kinds = self._typed_graph, self.task.get_node_kinds(self.graph)
        queries = Edges.from_request(self.graph, node_indices, node_indices)
        queries = replace(queries, types=np.full(len(queries), type_index), rows=np.arange(len(queries)))
        sources, targets = graph.select_arcs(2 * type_index).nonzero()
        if len(sources) and self.graph.node_kinds is not None:
            queries = queries[np.isin(kinds[queries.sources], kinds[sources])]
        is_excluded, parts = ~np.isin(kinds, kinds[targets]) & bool(len(targets)), [queries[:0]]
        for _, chunk, _, scores in self._model.score_new_targets(
            graph, graph, replace(queries, types=2 * queries.types)
        ):
            scores[:, is_excluded] = -np.inf
            if self.graph.parts is not None:
                scores[self.graph.parts[queries.sources[chunk], None] != self.graph.parts] = -np.inf
            top_scores, top_targets = torch.from_numpy(scores).topk(min(count, graph.node_count))
            rows, columns = np.nonzero(top_scores.numpy() > -np.inf)
            parts.append(replace(queries[chunk[rows]], targets=top_targets.numpy()[rows, columns]))
        return Edges.concatenate(parts)

    def compute_logits(self, queries: Edges) -> Tensor:
        """Return [networks, queries]. The logits of those `queries` that have a type are equal for all networks."""
        logits, is_typed = torch.empty(len(self.networks), len(queries)), queries.types != ANY_TYPE
        if is_typed.any():
            logits[:, is_typed] = torch.from_numpy(self._model.score_edges(self._typed_graph, queries[is_typed]))
        if not is_typed.all():
            logits[:, ~is_typed] = super().compute_logits(queries[~is_typed]).cpu()
        return logits


class _TypedSplit:
    """The distinct edges of `split` for `task`, in a pseudo-random order that row order does not affect."""

    def __init__(self, task: LinkNetworkTask, split: GraphSplit, type_names: list[str]) -> None:
        self.split, self.id_hashes, self._type_count = split, hash_values(split.graph.ids), len(type_names)
        edges, self._roles, id_ranks = (
            Edges.from_graph(split.graph, type_names),
            task.assign_edge_roles(split),
            rank_ids(split.graph.ids),
        )
        self._all_edges, self._sampler = edges, NegativeSampler(edges, task.get_node_kinds(split.graph), id_ranks)
        edges = edges[(edges.find_edges(edges) == edges.rows) & (edges.sources != edges.targets)].sort_by_time(id_ranks)
        self._edges = edges[np.argsort(edges.hash_pairs(self.id_hashes), kind="stable")]

    def select_edges(self, role: SplitRole) -> Edges:
        return self._edges[self._roles[self._edges.rows] == role]

    def sample_negatives(self, positives: Edges, rng: np.random.Generator) -> Edges:
        """Replace the target of half of `positives` and the source of the rest, by nodes that `rng` draws."""
        parts = self._sampler.replace_targets(positives[::2], rng), self._sampler.replace_sources(positives[1::2], rng)
        return Edges.concatenate(parts)

    def build_graph(self, network: Network, excluded: Edges | None = None) -> TypedGraph:
        """Return the training graph, without the links of `excluded`, and with the embeddings of `network`."""
        edges, data = self._all_edges[self._roles == SplitRole.TRAIN], self.split.data
        if excluded is not None:
            indices = np.flatnonzero(~np.isin(edges.hash_pairs(self.id_hashes), excluded.hash_pairs(self.id_hashes)))
            edges, data = edges[indices], select_edges(data, indices)
        return TypedGraph(edges, self._type_count, _embed_nodes(network, data))

    @cached_property
    def full_graph(self) -> TypedGraph:
        """The edges of every role, for filtering."""
        return TypedGraph(self._edges, self._type_count, np.empty((len(self.id_hashes), 0), np.float32))


class TypedLinkEvaluator(DirectionEvaluator):
    """Fits a `TypedModel` on the largest graph, with the embeddings of the first network. It is shared by all seeds."""

    def __init__(self, task: LinkNetworkTask, splits: Mapping[str, GraphSplit], kernels: Kernels) -> None:
        super().__init__(task, splits, kernels)
        self._type_names = list_type_names([split.graph for split in splits.values()])
        self._typed_splits = {name: _TypedSplit(task, split, self._type_names) for name, split in splits.items()}
        self._rng = np.random.default_rng(task.spec.splitter.seed)
        self._examples: dict[str, dict[SplitRole, tuple[Edges, np.ndarray]]] = {name: {} for name in splits}
        self._outputs: SplitOutputs = {name: {} for name in splits}

    def evaluate_network(self, network: Network | None) -> SplitOutputs:
        """Add `network`, and return the outputs for the held-out edges and their negatives."""
        assert network
        self.networks.append(network)
        if len(self.networks) == 1:
            for name in self.splits:
                self._evaluate_graph(name)
        return self._outputs

    def store_state(self) -> None:
        """Store the model, its edge types and the direction trees."""
        super().store_state()
        write_state(self.task.state, "typed", self._model.to_tensors() | {"types": encode_names(self._type_names)})

    def predict_graph(self, name: str) -> pa.Table:
        """Return the evaluated edges of the graph `name`."""
        logits = torch.cat(
            [torch.empty(0), *(batch[0] for batches in self._outputs[name].values() for batch in batches)]
        )
        scores = self.task.objective.decode_outputs([logits])["score"]
        return build_prediction_table(self.splits[name].graph, self._examples[name], scores, self._type_names)

    @cached_property
    def _model(self) -> TypedModel:
        split = max(self._typed_splits.values(), key=lambda split: len(split.select_edges(SplitRole.TRAIN)))
        edges, network = split.select_edges(SplitRole.TRAIN), self.networks[0]
        max_count = min(_MAX_FITTED_EDGES, _MAX_RANKED_SCORES // (4 * len(split.id_hashes)))
        examples = edges[: min(max_count, int(_FITTED_FRACTION * len(edges)))]
        graph, negatives = split.build_graph(network, examples), split.sample_negatives(examples, self._rng)
        return TypedModel.fit(graph, split.build_graph(network), examples, negatives, split.id_hashes)

    def _evaluate_graph(self, name: str) -> None:
        split = self._typed_splits[name]
        graph = split.build_graph(self.networks[0])
        for role in HELD_OUT_ROLES:
            positives = split.select_edges(role)
            pairs = Edges.concatenate([positives, split.sample_negatives(positives, self._rng)])
            y_true = (np.arange(len(pairs)) < len(positives)).astype(np.float32)
            self._examples[name][role], self._outputs[name][role] = (pairs, y_true), []
            if len(positives):
                logits = self._model.score_edges(graph, pairs)
                self._outputs[name][role].append((torch.from_numpy(logits), torch.from_numpy(y_true)))
                sample = positives[: max(1, _MAX_RANKED_SCORES // (2 * graph.node_count))]
                ranks = self._model.compute_filtered_ranks(graph, split.full_graph, sample)
                metrics = {
                    "filtered_mrr": np.mean(1 / ranks),
                    **{f"filtered_hits@{k}": np.mean(ranks <= k) for k in (1, 10)},
                }
                self._metrics.setdefault((name, role), {}).update({key: float(value) for key, value in metrics.items()})
