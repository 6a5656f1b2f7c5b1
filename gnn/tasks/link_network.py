"""The network of a link task: its head, its batches and its scores."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from nodelore.gnn.config import LinkTaskConfig, TrainConfig
from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.graph.subgraph import select_edges
from nodelore.gnn.kernels.reference import Kernels
from nodelore.gnn.models.network import Network
from nodelore.gnn.objectives.label_encoder import LabelEncoder
from nodelore.gnn.pairs.edges import Edges
from nodelore.gnn.pairs.negatives import NegativeSampler
from nodelore.gnn.pairs.snapshots import MID_TRAINING
from nodelore.gnn.scale.subgraphs import Subgraph
from nodelore.gnn.specs import LinkTaskSpec
from nodelore.gnn.tasks.base import Batch, GraphSplit, Task, encode_nodes
from nodelore.gnn.tasks.link_sampler import LinkSampler
from nodelore.gnn.tasks.pair_features import (
    PAIR_FEATURE_COUNT,
    PairFeaturizer,
    estimate_neighbour_capacity,
    fit_svd_basis,
    reduce_node_features,
)
from nodelore.gnn.tasks.timed_split import TimedSplit, add_snapshots
from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.graph import SplitRole, TextGraph
from nodelore.pipeline.id_keys import rank_ids
from nodelore.pipeline.node_kinds import NodeKinds
from nodelore.pipeline.splitters.base import Examples

_HEAD_SIZE = 64
_SAMPLE_FRACTION = 0.2
_MAX_SAMPLE_SIZE = 8192
_MAX_VALIDATION_EVENTS = 20_000
_CHUNK_SIZE = 4096
"""Pairs per call of the head, so that their gathered rows fit in a CPU cache."""


class LinkHead(nn.Module):
    """An MLP on [z_source * z_target | the pair features]."""

    def __init__(self, hidden_size: int, dropout: float) -> None:
        super().__init__()
        self.learned = nn.Sequential(nn.Dropout(dropout), nn.Linear(hidden_size, _HEAD_SIZE, bias=False))
        self.given = nn.Sequential(  # The attribute names are keys of the saved weights.
            nn.BatchNorm1d(PAIR_FEATURE_COUNT, momentum=0.5), nn.Linear(PAIR_FEATURE_COUNT, _HEAD_SIZE)
        )
        self.score = nn.Linear(_HEAD_SIZE, 1)

    def forward(self, z: Tensor, sources: Tensor, targets: Tensor, pair_features: Tensor) -> Tensor:
        """Return logits [pairs] from the rows `sources` and `targets` of the embeddings `z`, and `pair_features`."""
        product = z.index_select(0, sources) * z.index_select(0, targets)
        return self.score((self.learned(product) + self.given(pair_features)).relu())[:, 0]


class LinkNetworkTask(Task):
    """Each step masks the links that it scores, as evaluation masks the held-out links, and samples new negatives.

    With times, a step instead scores the later half of the training edges from the earlier half.

    `state` holds the SVD basis of each node block, and its mean in each training graph.
    """

    objective_name = "link_ranking"
    spec: LinkTaskSpec

    @cached_property
    def _node_feature_cache(self) -> WeakKeyDictionary[Any, Tensor]:
        return WeakKeyDictionary()

    @cached_property
    def _node_kind_cache(self) -> WeakKeyDictionary[TextGraph, np.ndarray]:
        return WeakKeyDictionary()

    def get_node_kinds(self, graph: TextGraph) -> np.ndarray:
        """Return the cached `NodeKinds.codes` of `graph`."""
        if graph not in self._node_kind_cache:
            self._node_kind_cache[graph] = NodeKinds.from_graph(graph).codes
        return self._node_kind_cache[graph]

    def __getstate__(self) -> dict[str, Any]:
        """Omit the caches: a study pickles a pretrained run for its workers, and weak references cannot be pickled."""
        return {name: value for name, value in vars(self).items() if not isinstance(value, WeakKeyDictionary)}

    @classmethod
    def fit_label_encoder(cls, graphs: Mapping[str, TextGraph], class_features: object = None) -> LabelEncoder:
        """Return an empty encoder, whatever labels and `class_features` the `graphs` have."""
        return LabelEncoder.from_graphs({})

    @classmethod
    def _check_examples(
        cls, config: LinkTaskConfig, graphs: Mapping[str, TextGraph], train_config: TrainConfig
    ) -> LabelEncoder:
        for name, graph in graphs.items():
            config.spec.splitter.check_graph(name, graph)
        if train_config.stop_on == "macro_f1" or train_config.class_weights != "none":
            raise ConfigError("Link prediction has no classes. Remove train.class_weights and `stop_on: macro_f1`.")
        return cls.fit_label_encoder(graphs)

    def build_network(self, data: GraphData, kernels: Kernels) -> Network:
        """Create an encoder with a `LinkHead` for `data`, on `kernels`."""
        config = self.model_config
        return Network(config, data, config.hidden_size, kernels, LinkHead(config.hidden_size, config.dropout or 0))

    def _fit_node_features(self, data: GraphData, kernels: Kernels) -> None:
        """Store the means of the training graph `data`. The first training graph determines the bases."""
        if not self.state:
            for key, block in ((str(index), block) for index, block in enumerate(data.node_blocks)):
                self.state[key] = self.warm_start.state[key] if self.warm_start else fit_svd_basis(block)
        if data.deep[0] not in self._node_feature_cache:
            self._node_feature_cache[data.deep[0]] = reduce_node_features(data, self.state, kernels)

    def _get_node_features(self, data: GraphData, kernels: Kernels) -> Tensor:
        """Return the cached reduced features of a whole graph."""
        if data.deep[0] not in self._node_feature_cache:
            # A copy, so that the means of a graph being predicted are never stored.
            self._node_feature_cache[data.deep[0]] = reduce_node_features(data, dict(self.state), kernels)
        return self._node_feature_cache[data.deep[0]]

    def build_pair_featurizer(
        self,
        data: GraphData,
        kernels: Kernels,
        node_features: Tensor | None = None,
        external_degrees: Tensor | None = None,
    ) -> PairFeaturizer:
        """Return the featurizer of `data` on `kernels`. A mini-batch passes `node_features` and `external_degrees`."""
        node_features = self._get_node_features(data, kernels) if node_features is None else node_features
        if self.model_config.type == "mlp":  # This baseline must not see edges, so only feature similarity remains.
            data = data.mask_pairs(torch.zeros_like(data.edge_weights.pair_weights, dtype=torch.bool))
            external_degrees = None
        return PairFeaturizer(data, node_features, kernels, external_degrees)

    def prepare_split(self, split: GraphSplit, kernels: Kernels) -> GraphSplit:
        """Remove the held-out links from `split`, and precompute their pair features on `kernels`."""
        self._fit_node_features(split.data, kernels)
        link_split = self.spec.splitter.sample_split(split.graph, split.split_index)
        data = select_edges(split.data, np.flatnonzero(link_split.train_edge_mask))
        featurizer = self.build_pair_featurizer(data, kernels)
        held_out = link_split.held_out
        if split.graph.edge_times is not None and SplitRole.VAL in held_out:
            held_out = held_out | {SplitRole.VAL: self._sample_validation_events(split)}
        batches = {role: [_build_eval_batch(data, featurizer, *keys)] for role, keys in held_out.items()}
        split = replace(split, data=data, eval_batches={SplitRole.VAL: [], SplitRole.TEST: [], **batches})
        return add_snapshots(self, split, link_split.train_edge_mask, link_split.train_edge_mask)

    def assign_edge_roles(self, split: GraphSplit) -> np.ndarray:
        """Return the int8 `SplitRole` of each edge in `split`."""
        splitter = replace(self.spec.splitter, split_count=split.split_index + 1)
        return splitter.assign_roles(Examples.from_edges(split.graph))[split.split_index]

    def _sample_validation_events(self, split: GraphSplit) -> tuple[np.ndarray, np.ndarray]:
        """Return the keys of positives and of negatives that, unlike the splitter's, no later edge affects."""
        graph, id_ranks = split.graph, rank_ids(split.graph.ids)
        events = Edges.from_graph(graph)[self.assign_edge_roles(split) == SplitRole.VAL].sort_by_time(id_ranks)
        positives, sampler = (
            events[:: 1 + len(events) // _MAX_VALIDATION_EVENTS],
            NegativeSampler(events, self.get_node_kinds(graph), id_ranks),
        )
        negatives = sampler.replace_targets(positives, np.random.default_rng(self.spec.splitter.seed))
        return (
            positives.sources * graph.num_nodes + positives.targets,
            negatives.sources * graph.num_nodes + negatives.targets,
        )

    def build_train_batch(self, split: GraphSplit, subgraph: Subgraph) -> Batch | None:
        """Return a batch that samples new links and negative pairs from `subgraph` of `split` at every step."""
        data, links = subgraph.data, None
        if isinstance(split, TimedSplit):
            snapshots = split.snapshots.select_subgraph(subgraph)
            data = snapshots.get_data(MID_TRAINING)
            is_later = snapshots.find_indices(snapshots.edge_times) >= MID_TRAINING
            links = select_edges(subgraph.data, np.flatnonzero(is_later)).topology
        topology, full_topology, nodes = data.topology, split.data.topology, subgraph.node_index
        positives, negative_count = (
            links or topology,
            topology.num_nodes * (topology.num_nodes - 1) // 2 - topology.num_pairs,
        )
        if not (
            sample_size := min(math.ceil(_SAMPLE_FRACTION * positives.num_pairs), _MAX_SAMPLE_SIZE, negative_count)
        ):
            return None
        kinds = subgraph.select_node_values(self.get_node_kinds(split.graph))
        sampler = LinkSampler(data, sample_size, subgraph.compute_sampling_weights(*positives.pairs), kinds, links)
        y_true = topology.to_tensor(np.repeat(np.array([1, 0], np.float32), sample_size))
        node_features, external_degrees, capacity = self._node_feature_cache[split.data.deep[0]], None, None
        if nodes is not None:
            node_features = node_features.index_select(0, full_topology.to_tensor(nodes)).to(topology.device)
            visible = (
                split.snapshots.get_data(MID_TRAINING).topology if isinstance(split, TimedSplit) else full_topology
            )
            indptr, internal_degrees = visible.neighbours.indptr, np.diff(topology.neighbours.indptr)
            external_degrees = topology.to_tensor(indptr[nodes + 1] - indptr[nodes] - internal_degrees)
        elif topology.device.type != "cpu":
            capacity = estimate_neighbour_capacity(topology, positives, sample_size)

        def run_batch(network: Network) -> tuple[Tensor, Tensor]:
            data, (sources, targets) = sampler.sample_pairs()
            features = self.build_pair_featurizer(data, network.kernels, node_features, external_degrees)(
                sources, targets, capacity
            )
            return network.head(encode_nodes(network, data), sources, targets, features), y_true

        return run_batch


class NetworkScorer:
    """Caches the embeddings of `networks` and the pair featurizer of `task`, for the graph `data`."""

    def __init__(self, task: LinkNetworkTask, data: GraphData, networks: Sequence[Network]) -> None:
        self._topology, self._networks = data.topology, networks
        self.embeddings = [encode_nodes(network, data) for network in networks]
        self.featurizer = task.build_pair_featurizer(data, networks[0].kernels)

    def compute_logits(self, sources: np.ndarray, targets: np.ndarray) -> Tensor:
        """Return float32 [networks, pairs], which is symmetric in `sources` and `targets`."""
        chunks = []
        for pairs in self._topology.to_tensor(np.stack([sources, targets]).astype(np.int64)).split(_CHUNK_SIZE, 1):
            features, embedded = self.featurizer(*pairs), zip(self._networks, self.embeddings, strict=True)
            chunks.append(torch.stack([network.head(z, *pairs, features) for network, z in embedded]))
        return torch.cat(chunks, 1)


def _build_eval_batch(
    data: GraphData, featurizer: PairFeaturizer, positive_keys: np.ndarray, negative_keys: np.ndarray
) -> Batch:
    to_tensor = data.topology.to_tensor
    pair_index = to_tensor(np.stack(np.divmod(np.concatenate([positive_keys, negative_keys]), data.num_nodes)))
    y_true = to_tensor(np.repeat(np.array([1, 0], np.float32), [len(positive_keys), len(negative_keys)]))
    chunks = [(*pairs, featurizer(*pairs)) for pairs in pair_index.split(_CHUNK_SIZE, 1)]

    def run_batch(network: Network) -> tuple[Tensor, Tensor]:
        z = encode_nodes(network, data)
        return torch.cat([network.head(z, *chunk) for chunk in chunks]), y_true

    return run_batch
