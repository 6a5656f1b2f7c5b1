"""The boosted trees of an edge task: fitting them on a split, and applying them to any graph."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from nodelore.gnn.ensemble.boosted_trees import BoostedTrees, TreeExamples
from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.kernels.reference import Kernels
from nodelore.gnn.models.network import Network
from nodelore.gnn.pairs.edge_table import EdgeTable, add_missing_edges, restore_labels, serialize_labels
from nodelore.gnn.pairs.edges import Edges
from nodelore.gnn.pairs.history import EdgeHistory
from nodelore.gnn.pairs.label_history import LabelHistory
from nodelore.gnn.pairs.state import read_state, write_state
from nodelore.gnn.tasks.base import HELD_OUT_ROLES, GraphSplit, SplitEvaluator, SplitOutputs, Task
from nodelore.gnn.tasks.pair_ensemble import PairEnsemble, can_use_network
from nodelore.pipeline.graph import SplitRole, TextGraph
from nodelore.pipeline.id_keys import hash_values

_MAX_EXAMPLES_TIMES_OUTPUTS = 300_000
_MAX_ROUNDS = 400
_CHUNK_SIZE = 32_768


def to_queries(edges: Edges, is_timed: bool) -> Edges:
    """Return `edges` as queries. Unless the task `is_timed`, every edge of the graph is in their past."""
    return edges if is_timed else replace(edges, times=np.full(len(edges), np.inf))


@dataclass(frozen=True, eq=False)
class EdgeTrees:
    """The fitted `trees` of `task`, for the graph `name`, whose pairs `table` describes."""

    task: Task
    name: str
    trees: BoostedTrees
    table: EdgeTable

    @classmethod
    def from_state(cls, task: Task, name: str, graph: TextGraph, data: GraphData) -> "EdgeTrees":
        """Bind the stored trees and labels of `task` and its graph `name` to `graph`, whose tensors are `data`."""
        tensors, edges = read_state(task.state, "labels", name), Edges.from_graph(graph)
        labelled, values, id_hashes = restore_labels(tensors, hash_values(graph.ids))
        if is_timed := bool(tensors["is_timed"]):  # A table of only the new edges still has the stored past.
            edges = add_missing_edges(edges, labelled)
        history, labels = (
            EdgeHistory(edges, id_hashes.argsort().argsort()),
            LabelHistory(labelled, values, id_hashes, is_timed),
        )
        trees = BoostedTrees.from_tensor(read_state(task.state, "edge")["trees"])
        return cls(task, name, trees, EdgeTable(data, history, labels))

    def predict_outputs(self, queries: Edges, device: torch.device) -> Tensor:
        """Return the objective's outputs for `queries`, float32 [queries, outputs] on `device`."""
        chunks = [
            chunk.average_directions(self.trees.predict_outputs(self.table.compute_features(chunk.add_reverses())))
            for chunk in queries.split_chunks(_CHUNK_SIZE)
        ]
        outputs = torch.as_tensor(np.concatenate(chunks), device=device)
        if outputs.shape[1] < self.task.objective.output_size:  # Binary trees have one logit.
            outputs = torch.cat([-outputs, outputs], dim=1) / 2
        return self.task.label_encoder.mask_logits(self.name, outputs)


class _LabelledEdges:
    """The labelled edges of one `split` for `task`."""

    def __init__(self, task: Task, split: GraphSplit) -> None:
        graph, labels, encoder = split.graph, split.graph.labels, task.label_encoder
        assert labels
        self._data, self._id_hashes, self._is_timed = split.data, hash_values(graph.ids), graph.edge_times is not None
        edges, rows = Edges.from_graph(graph), np.flatnonzero(labels.is_labelled)
        self._history = EdgeHistory(edges, self._id_hashes.argsort().argsort())
        self._edges, self._roles = edges[rows], labels.splits[split.split_index, rows]
        y_true = encoder.encode_labels(split.name, labels, rows)
        self.y_true = np.zeros((len(edges), *y_true.shape[1:]), y_true.dtype)
        self.y_true[rows] = y_true
        class_indices = np.arange(encoder.class_count == 2, encoder.class_count)
        self._values = self.y_true if encoder.is_numeric else self.y_true[:, None] == class_indices
        self.tables = {role: self._build_table(role) for role in (SplitRole.TRAIN, *HELD_OUT_ROLES)}

    def select_queries(self, role: SplitRole) -> Edges:
        """Return the edges of `role`, in the order of their rows."""
        return to_queries(self._edges[self._roles == role], self._is_timed)

    def build_examples(self, role: SplitRole, max_count: int) -> TreeExamples:
        """Describe at most `max_count` edges of `role`: the latest, or else a sample that row order does not affect."""
        queries = self.select_queries(role)
        queries = queries[np.lexsort((queries.hash_pairs(self._id_hashes), queries.times))[-max_count:]].add_reverses()
        return TreeExamples(self.tables[role].compute_features(queries), self.y_true[queries.rows].ravel())

    def serialize_history(self) -> dict[str, object]:
        """Return the labels that predictions use."""
        edges = self._select_visible(SplitRole.TEST)
        return serialize_labels(edges, self._values, self._id_hashes) | {"is_timed": self._is_timed}

    def _select_visible(self, role: SplitRole) -> Edges:
        """With times, an example sees every earlier label, except those of a higher role. Without, training labels."""
        if not self._is_timed:
            return self._edges[self._roles == SplitRole.TRAIN]
        return (
            self._edges
            if role is SplitRole.TEST
            else self._edges[(self._roles >= SplitRole.TRAIN) & (self._roles <= role)]
        )

    def _build_table(self, role: SplitRole) -> EdgeTable:
        labels = LabelHistory(self._select_visible(role), self._values, self._id_hashes, self._is_timed)
        return EdgeTable(self._data, self._history, labels)


class EdgeTreeEvaluator(SplitEvaluator):
    """Fits one set of trees on the training edges of all graphs, and combines it with each network."""

    def __init__(self, task: Task, splits: Mapping[str, GraphSplit], kernels: Kernels) -> None:
        super().__init__(task, splits, kernels)
        self._labelled = {name: _LabelledEdges(task, split) for name, split in splits.items()}
        self._ensemble, self._trees = PairEnsemble(), self._fit_trees()

    def evaluate_network(self, network: Network | None) -> SplitOutputs:
        """Return the outputs of the ensemble of `network` and the trees."""
        outputs, graphs = super().evaluate_network(network), (split.graph for split in self.splits.values())
        loss = self.task.objective.compute_loss
        return self._ensemble.add_network(outputs if can_use_network(graphs) else None, self._tree_outputs, loss)

    def store_state(self) -> None:
        """Store the trees, the ensemble weights, and each graph's labels."""
        write_state(
            self.task.state, "edge", {"trees": self._trees.to_tensor(), "ensemble": torch.stack(self._ensemble.rows)}
        )
        for name, labelled in self._labelled.items():
            write_state(self.task.state, "labels", labelled.serialize_history(), name)

    def _fit_trees(self) -> BoostedTrees:
        encoder, parts = self.task.label_encoder, self._labelled.values()
        output_count = encoder.class_count if encoder.class_count > 2 else 1
        max_count = max(1, _MAX_EXAMPLES_TIMES_OUTPUTS // (output_count * len(parts)))
        train, validation = (
            TreeExamples.concatenate([part.build_examples(role, max_count) for part in parts])
            for role in (SplitRole.TRAIN, SplitRole.VAL)
        )
        return BoostedTrees.fit(
            "regression" if encoder.is_numeric else "multiclass" if output_count > 1 else "binary",
            train,
            validation,
            class_count=encoder.class_count,
            is_category=next(iter(parts)).tables[SplitRole.TRAIN].category_flags,
            max_rounds=_MAX_ROUNDS if len(validation.y_true) else None,
            parameters={"max_bin": 63, "feature_fraction": 0.3, "learning_rate": 0.05 if output_count == 1 else 0.1},
        )

    @cached_property
    def _tree_outputs(self) -> SplitOutputs:
        return {name: {role: self._run_trees(name, role) for role in HELD_OUT_ROLES} for name in self.splits}

    def _run_trees(self, name: str, role: SplitRole) -> list[tuple[Tensor, ...]]:
        labelled, topology = self._labelled[name], self.splits[name].data.topology
        if not len(queries := labelled.select_queries(role)):
            return []
        outputs = EdgeTrees(self.task, name, self._trees, labelled.tables[role]).predict_outputs(
            queries, topology.device
        )
        return [(outputs, topology.to_tensor(labelled.y_true[queries.rows]))]
