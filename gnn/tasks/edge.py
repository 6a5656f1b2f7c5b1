"""Edge classification."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from nodelore.gnn.ensemble.weights import fit_ensemble_weights
from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.kernels.reference import Kernels
from nodelore.gnn.models.base import Projection
from nodelore.gnn.models.network import Network
from nodelore.gnn.objectives.base import MASKED_LOGIT
from nodelore.gnn.pairs.edges import Edges
from nodelore.gnn.pairs.snapshots import Snapshots
from nodelore.gnn.pairs.state import read_state
from nodelore.gnn.scale.subgraphs import Subgraph
from nodelore.gnn.tasks.base import (
    HELD_OUT_ROLES,
    Batch,
    GraphSplit,
    SplitEvaluator,
    Task,
    concatenate_outputs,
    encode_nodes,
    evaluate_batches,
)
from nodelore.gnn.tasks.bound import BoundPredictor, insert_split_column
from nodelore.gnn.tasks.edge_trees import EdgeTreeEvaluator, EdgeTrees, to_queries
from nodelore.gnn.tasks.pair_ensemble import PairEnsemble
from nodelore.gnn.tasks.timed_split import TimedSplit, add_snapshots, restore_snapshots
from nodelore.pipeline.graph import SplitRole, TextGraph

_HEAD_SIZE = 128
_CHUNK_SIZE = 16_384
"""The maximum number of edges in one call of the head, and in one training step."""


class EdgeHead(nn.Module):
    """An MLP on [z_source | z_target | z_source * z_target | the edge's weight and features]."""

    def __init__(self, data: GraphData, hidden_size: int, output_size: int, kernels: Kernels) -> None:
        super().__init__()
        self.ends = nn.Linear(3 * hidden_size, _HEAD_SIZE)
        self.weight = nn.Parameter(torch.zeros(_HEAD_SIZE))
        self.features = Projection(data.edge, _HEAD_SIZE, kernels, bias=False) if data.edge else None
        self.classify = nn.Linear(_HEAD_SIZE, output_size)

    def forward(self, data: GraphData, z: Tensor, pairs: Tensor) -> Tensor:
        """Return logits [pairs, output_size].

        Args:
            data: The graph, for its edge weights and features.
            z: Node embeddings, float32 [num_nodes, hidden_size].
            pairs: int64 [3, pairs]: the source, the target, and the index of their edge or -1 if they have none.
        """
        source, target = z.index_select(0, pairs[0]), z.index_select(0, pairs[1])
        product, topology = source * target, data.topology
        if topology.undirected_mask is not None:  # Both endpoints of an undirected edge are replaced by their mean.
            is_undirected = topology.undirected_tensor[pairs[2], None]
            source, target = source.lerp(target, is_undirected / 2), target.lerp(source, is_undirected / 2)
        hidden = self.ends(torch.cat([source, target, product], dim=1))
        if len(data.topology.sources):
            edges, has_edge, weights = pairs[2].clamp_min(0), pairs[2, :, None] >= 0, data.edge_weights.tensor
            if weights is not None:
                hidden = hidden + has_edge * weights.index_select(0, edges).log1p()[:, None] * self.weight
            if self.features is not None:
                hidden = hidden + has_edge * self.features([block.select_rows(edges) for block in data.edge])
        return self.classify(hidden.relu())


class EdgePredictor(BoundPredictor[Task]):
    """Caches the node embeddings of each network and snapshot, and the index of the trees' features."""

    @cached_property
    def _edges(self) -> Edges:
        """If the graph lacks the trained time column, each edge is a query after all others."""
        return to_queries(Edges.from_graph(self.graph), self._is_timed and self.graph.edge_times is not None)

    @property
    def _is_timed(self) -> bool:
        return len(self._snapshots.snapshot_times) > 1

    @cached_property
    def _snapshots(self) -> Snapshots:
        return restore_snapshots(self.task, self.name, self.graph, self.data)

    @cached_property
    def _encode_snapshot(self) -> Callable[[int], list[Tensor]]:
        networks, snapshots = self.networks, self._snapshots
        return cache(lambda index: [encode_nodes(network, snapshots.get_data(index)) for network in networks])

    @cached_property
    def _trees(self) -> EdgeTrees:
        return EdgeTrees.from_state(self.task, self.name, self.graph, self.data)

    def predict_examples(self, top_k: int = 0) -> pa.Table:
        return insert_split_column(self._classify_pairs(self._edges, top_k), self.task.spec, self.graph)

    @torch.no_grad()
    def score_pairs(
        self, sources: np.ndarray, targets: np.ndarray, times: np.ndarray | None = None, types: pa.Array | None = None
    ) -> pa.Table:
        """Classify each pair of `sources` and `targets`, with the weight and features of its first edge, if any.

        With `times`, that edge must have the pair's time. `types` is not read.
        """
        queries = Edges.from_request(self.graph, sources, targets, times if self._is_timed else None)
        edges = Edges.from_graph(self.graph).add_reverses()
        edges = edges.concatenate([edges, to_queries(edges, is_timed=False)])
        indices = edges.find_edges(queries)
        is_undirected = np.append(edges.is_undirected, not self.graph.directed)[indices]
        table = self._classify_pairs(
            replace(queries, rows=np.append(edges.rows, -1)[indices], is_undirected=is_undirected)
        )
        return table.rename_columns(["score" if name == "confidence" else name for name in table.column_names])

    def compute_edge_outputs(self, rows: np.ndarray) -> list[Tensor]:
        """Return the outputs [rows, outputs] of each network's ensemble, for the edges at the indices `rows`."""
        chunks = [self._compute_outputs(chunk) for chunk in self._edges[rows].split_chunks(_CHUNK_SIZE)]
        return [torch.cat(outputs) for outputs in zip(*chunks, strict=True)]

    def _classify_pairs(self, queries: Edges, top_k: int = 0) -> pa.Table:
        tables, objective = [], self.task.objective.apply_calibration(self.task.calibration)
        for chunk in queries.split_chunks(_CHUNK_SIZE):
            columns = objective.decode_outputs(self._compute_outputs(chunk), top_k)
            tables.append(self._build_pair_table(chunk.sources, chunk.targets, columns))
        return pa.concat_tables(tables)

    def _compute_outputs(self, queries: Edges) -> list[Tensor]:
        if not (tensors := read_state(self.task.state, "edge")):
            return self._run_networks(queries)
        ensemble = PairEnsemble(list(tensors["ensemble"]))
        tree_outputs = self._trees.predict_outputs(queries, self.data.device)
        if not ensemble.uses_network:
            return [tree_outputs]
        return [ensemble.combine_outputs(*item, tree_outputs) for item in enumerate(self._run_networks(queries))]

    def _run_networks(self, queries: Edges) -> list[Tensor]:
        shape = len(self.networks), len(queries), self.task.objective.output_size
        logits, snapshot_indices = (
            torch.empty(shape, device=self.data.device),
            self._snapshots.find_indices(queries.times),
        )
        for index in np.unique(snapshot_indices).tolist():
            rows = np.flatnonzero(snapshot_indices == index)
            pairs = _stack_pairs(self.data, queries.sources[rows], queries.targets[rows], queries.rows[rows])
            embedded = zip(self.networks, self._encode_snapshot(index), strict=True)
            logits[:, rows] = torch.stack([network.head(self.data, z, pairs) for network, z in embedded])
        return [self.task.label_encoder.mask_logits(self.name, network_logits) for network_logits in logits]


class EdgeTask(Task):
    """Edges of every split carry messages, or with times only earlier edges. Labels are inputs only of the trees."""

    predictor_type = EdgePredictor

    def build_network(self, data: GraphData, kernels: Kernels) -> Network:
        """Create an encoder with an `EdgeHead` for `data`, on `kernels`."""
        head = EdgeHead(data, self.model_config.hidden_size, self.objective.output_size, kernels)
        return Network(self.model_config, data, self.model_config.hidden_size, kernels, head)

    def prepare_split(self, split: GraphSplit, kernels: Kernels) -> GraphSplit:
        """Add one batch per held-out role to `split`, without using `kernels`."""
        assert split.graph.labels
        split = add_snapshots(self, split, split.graph.labels.splits[split.split_index] == SplitRole.TRAIN)
        batches = {role: self._build_batch(split, Subgraph(split.data), role) for role in HELD_OUT_ROLES}
        return replace(split, eval_batches={role: [batch] if batch else [] for role, batch in batches.items()})

    def build_train_batch(self, split: GraphSplit, subgraph: Subgraph) -> Batch | None:
        """Return a batch that samples at most `_CHUNK_SIZE` training edges of `split` in `subgraph` per step."""
        return self._build_batch(split, subgraph, SplitRole.TRAIN)

    def _build_batch(self, split: GraphSplit, subgraph: Subgraph, role: SplitRole) -> Batch | None:
        labels, data, topology = split.graph.labels, subgraph.data, subgraph.data.topology
        assert labels
        has_role = subgraph.select_edge_values(labels.splits[split.split_index]) == role
        if not len(edges := np.flatnonzero(has_role & subgraph.select_edge_values(labels.is_labelled))):
            return None
        endpoints = topology.sources[edges], topology.targets[edges]
        graphs, offsets = [data], np.zeros(len(edges), np.int64)
        if isinstance(split, TimedSplit):
            snapshots = split.snapshots.select_subgraph(subgraph)
            indices, offsets = np.unique(snapshots.find_indices(snapshots.edge_times[edges]), return_inverse=True)
            graphs = [snapshots.get_data(index) for index in indices.tolist()]
        # The embeddings of the snapshots are stacked, so a node's row is offset by its snapshot.
        all_pairs = _stack_pairs(data, *(nodes + offsets * data.num_nodes for nodes in endpoints), edges)
        sampling_weights = subgraph.compute_sampling_weights(*endpoints)
        row_indices = edges if subgraph.edge_index is None else subgraph.edge_index[edges]
        all_labels = topology.to_tensor(self.label_encoder.encode_labels(split.name, labels, row_indices))

        def run_batch(network: Network) -> tuple[Tensor, Tensor]:
            pairs, y_true, sample_size = all_pairs, all_labels, min(len(edges), _CHUNK_SIZE)
            if network.training and (sampling_weights is not None or len(edges) > _CHUNK_SIZE):
                if sampling_weights is None:
                    sample = torch.randint(len(edges), (sample_size,), device=y_true.device)
                else:
                    sample = sampling_weights.multinomial(sample_size, replacement=True)
                pairs, y_true = pairs.index_select(1, sample), y_true.index_select(0, sample)
            embeddings = [encode_nodes(network, graph) for graph in graphs]
            z = torch.cat(embeddings) if len(graphs) > 1 else embeddings[0]
            logits = torch.cat([network.head(data, z, chunk) for chunk in pairs.split(_CHUNK_SIZE, 1)])
            return self.label_encoder.mask_logits(split.name, logits), y_true

        return run_batch

    def create_evaluator(self, splits: Mapping[str, GraphSplit], kernels: Kernels) -> SplitEvaluator:
        """Return the evaluator of `splits` on `kernels`, which adds the trees if the model has them."""
        # The features of graphs with and without times differ, so one set of trees cannot serve both.
        has_trees = self.model_config.boosted_trees and len({type(split) for split in splits.values()}) == 1
        return (EdgeTreeEvaluator if has_trees else SplitEvaluator)(self, splits, kernels)

    def compute_held_out_outputs(self, bound: BoundPredictor[Any], graph: TextGraph) -> list[tuple[Tensor, Tensor]]:
        """Return the (outputs, y_true) of each ensemble of `bound`, on the held-out edges of `graph`."""
        assert graph.labels
        assert isinstance(bound, EdgePredictor)
        rows = np.concatenate([graph.labels.select_rows(0, role) for role in HELD_OUT_ROLES])
        y_true = bound.data.topology.to_tensor(self.label_encoder.encode_labels(bound.name, graph.labels, rows))
        return [(outputs, y_true) for outputs in bound.compute_edge_outputs(rows) if len(rows)]

    def calibrate_network(self, network: Network, val_batches: Sequence[Batch]) -> None:
        """Fit a temperature on `val_batches`, and fold it into the last layer of `network`."""
        if val_batches:
            logits, y_true = concatenate_outputs(evaluate_batches(network, val_batches))
            mask = (logits < MASKED_LOGIT / 2) * MASKED_LOGIT
            scale, _ = fit_ensemble_weights(
                [logits.masked_fill(mask < 0, 0)],
                logits.new_ones(1),
                y_true,
                lambda outputs, labels: self.objective.compute_loss(outputs + mask, labels),
            )
            for parameter in network.head.classify.parameters():
                parameter.data *= scale


def _stack_pairs(data: GraphData, *pair_columns: np.ndarray) -> Tensor:
    return data.topology.to_tensor(np.stack(pair_columns, dtype=np.int64))
