"""The torch-free description of each task, which a task's config exposes as `spec`.

Code outside `gnn/tasks/` reads a spec instead of branching on the task's type.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa

from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.graph import Labels, SplitRole, TextGraph
from nodelore.pipeline.link_leaks import exclude_neighbour_columns
from nodelore.pipeline.splitters.base import Examples
from nodelore.pipeline.splitters.link import LinkSplitter

type Operation = Literal["predict", "zero_shot", "explain", "score_pairs", "recommend", "embed_graphs"]

_UNSUPPORTED_MESSAGES: dict[Operation, str] = {
    "predict": "has no classes. Score pairs or recommend links: --pairs, or --recommend K",
    "zero_shot": "cannot sort nodes into new classes",
    "explain": "has no node classes to explain",
    "score_pairs": "cannot score pairs. Train with `task: link` or `task: edge`",
    "recommend": "cannot recommend links. Train with `task: link`",
    "embed_graphs": "has no vectors of whole graphs. Train with `task: graph`",
}


class TaskSpec:
    """What a task predicts, supports and costs. The methods default to examples that are rows of a labelled table.

    Attributes:
        name: The `type` of the task's config.
        label_table: The table whose label column is predicted, or None if the task uses no labels.
        example_name: The noun for one row of the predictions.
        summary: The predicate of a sentence about the model.
        operations: The inference operations that a trained run supports.
        id_columns: The prediction columns that hold node ids.
        has_ensemble: Whether ensemble members are fitted beside the network.
        batches_graphs: Whether the examples are whole graphs, which the task itself assigns to mini-batches.
        encoder_outputs_logits: Whether the encoder has one output per class, instead of `hidden` outputs.
        floats_per_node_and_feature_kind: Additional memory per node, for each of dense and sparse features.
        floats_per_edge: Additional memory per edge.
        floats_per_edge_and_class: Additional memory per edge and class.
    """

    name: str
    label_table: Literal["nodes", "edges", "graphs"] | None
    example_name: str
    summary: str
    operations: frozenset[Operation]
    id_columns: tuple[str, ...] = ("source", "target")
    has_ensemble = batches_graphs = encoder_outputs_logits = False
    floats_per_node_and_feature_kind = floats_per_edge = floats_per_edge_and_class = 0

    @property
    def predicts_pairs(self) -> bool:
        """Whether an example is a pair of nodes."""
        return len(self.id_columns) == 2

    def check_operation(self, operation: Operation) -> None:
        """Raise `ConfigError` unless a run of this task supports `operation`."""
        if operation not in self.operations:
            raise ConfigError(
                f"This run was trained on the {self.name} task, so it {_UNSUPPORTED_MESSAGES[operation]}."
            )

    def get_labels(self, graph: TextGraph) -> Labels | None:
        """Return the labels of `graph` if they are in the table that this task predicts."""
        return graph.labels if graph.labels and graph.labels.table_name == self.label_table else None

    def get_ids(self, graph: TextGraph) -> pa.Array:
        """Return the ids of `graph` that the `id_columns` refer to."""
        return graph.ids

    def count_splits(self, graph: TextGraph) -> int:
        """Return the number of splits of `graph`."""
        return len(graph.labels.splits) if graph.labels else 1

    def get_split_roles(self, graph: TextGraph) -> np.ndarray | None:
        """Return int8 `SplitRole` codes [splits, examples], or None if the task draws its own splits.

        Unlabelled examples are `SplitRole.UNUSED`.
        """
        return graph.labels.splits * graph.labels.is_labelled if graph.labels else np.zeros((1, 0), np.int8)

    def get_drawn_fraction(self, role: SplitRole) -> float:
        """Return the fraction of examples that have `role` in a split that the task draws itself."""
        raise NotImplementedError

    def describe_split(self, graph: TextGraph) -> str | None:
        """Describe how the task splits `graph`, or return None if the split of its labels applies."""
        return None

    def get_example_arrays(self, graph: TextGraph) -> list[object]:
        """Return the arrays that identify the examples and their targets, besides the node ids and split roles."""
        endpoints = [graph.sources, graph.targets] if self.predicts_pairs else []
        return [*endpoints, *([graph.labels.classes, graph.labels.codes] if self.label_table and graph.labels else [])]

    def get_example_nodes(self, graph: TextGraph, predictions: pa.Table, row_indices: np.ndarray) -> np.ndarray:
        """Return the node indices [len(id_columns), rows] in `graph` of the rows `row_indices` of `predictions`."""
        ids = predictions.select(self.id_columns).take(row_indices)
        return np.stack([graph.find_node_indices(ids[column_name], column_name) for column_name in self.id_columns])

    def select_training_examples(self, graph: TextGraph) -> np.ndarray:
        """Return bool [nodes or edges]: the examples of `graph` that a saved network trains on, in the first split."""
        if labels := self.get_labels(graph):
            return (labels.splits[0] == SplitRole.TRAIN) & labels.is_labelled
        return np.zeros(graph.num_edges if self.predicts_pairs else graph.num_nodes, bool)

    def select_held_out_examples(self, graph: TextGraph) -> np.ndarray:
        """Return bool [nodes or edges]: the examples of `graph` that some split validates or tests on."""
        if labels := self.get_labels(graph):
            return (labels.splits >= SplitRole.VAL).any(axis=0) & labels.is_labelled
        return self.select_training_examples(graph)

    def exclude_examples(self, graph: TextGraph, mask: np.ndarray) -> TextGraph:
        """Return a copy of `graph` in which no example in `mask`, bool [nodes or edges], is for validation or test."""
        if not (labels := self.get_labels(graph)):
            return graph
        splits = labels.splits.copy()
        splits[(splits >= SplitRole.VAL) & labels.is_labelled & mask] = SplitRole.UNUSED
        return replace(graph, labels=replace(labels, splits=splits))

    def exclude_leaking_columns(self, graph: TextGraph) -> TextGraph:
        """Return `graph` without the columns that reveal this task's targets. Reading excludes copies of the label."""
        return graph

    def remove_held_out_edges(self, graph: TextGraph) -> TextGraph:
        """Return `graph` without the edges that any split holds out. Features that depend on edges must use it."""
        return graph

    def remove_test_examples(self, graph: TextGraph) -> TextGraph:
        """Return `graph` with only its first split, and without the test targets of that split.

        The other splits are dropped because they train on those test examples.
        """
        if (labels := graph.labels) is None:
            return graph
        is_test, codes = labels.splits[0] == SplitRole.TEST, labels.codes.copy()
        codes[is_test] = False if labels.multilabel else -1
        labels = replace(labels, codes=codes, splits=labels.splits[:1], is_labelled=labels.is_labelled & ~is_test)
        return replace(graph, labels=labels)


class NodeTaskSpec(TaskSpec):
    """Node classification."""

    name, label_table, example_name, summary = "node", "nodes", "node", "classifies the nodes"
    operations = frozenset({"predict", "zero_shot", "explain"})
    id_columns = ("id",)
    has_ensemble = encoder_outputs_logits = True

    def get_example_nodes(self, graph: TextGraph, predictions: pa.Table, row_indices: np.ndarray) -> np.ndarray:
        """Return `row_indices`, since `predictions` has one row per node of `graph`."""
        return row_indices[None]


class EdgeTaskSpec(TaskSpec):
    """Edge classification. Most of its additional memory is the table of predictions."""

    name, label_table, example_name, summary = "edge", "edges", "edge", "classifies the edges"
    operations = frozenset({"predict", "score_pairs"})
    floats_per_edge, floats_per_edge_and_class = 60, 2

    def remove_held_out_edges(self, graph: TextGraph) -> TextGraph:
        """Return `graph` without the edges from the time of the first held-out label onwards, if it has times."""
        if graph.edge_times is None:
            return graph
        start_time = np.nanmin(graph.edge_times[self.select_held_out_examples(graph)], initial=np.inf)
        return graph.filter_edges(~(graph.edge_times >= start_time))

    def get_example_nodes(self, graph: TextGraph, predictions: pa.Table, row_indices: np.ndarray) -> np.ndarray:
        """Return the endpoints of the edges `row_indices`, since `predictions` has one row per edge of `graph`."""
        return np.stack([graph.sources[row_indices], graph.targets[row_indices]])


class GraphTaskSpec(TaskSpec):
    """Graph-level prediction, with one example per row of the graph table."""

    name, label_table, example_name, summary = "graph", "graphs", "graph", "classifies the graphs"
    operations = frozenset({"predict", "explain", "embed_graphs"})
    id_columns = ("id",)
    batches_graphs = True

    def get_ids(self, graph: TextGraph) -> pa.Array:
        """Return the ids of the graph table of `graph`."""
        if graph.graph_ids is None:
            raise ConfigError("This run predicts whole graphs. Read the data with graph_table, or labels_on='graphs'.")
        return graph.graph_ids


@dataclass(frozen=True)
class LinkTaskSpec(TaskSpec):
    """Link prediction, whose examples are the pairs that `splitter` holds out."""

    splitter: LinkSplitter

    name, label_table, example_name, summary = "link", None, "pair", "predicts the links"
    operations = frozenset({"score_pairs", "recommend"})
    floats_per_node_and_feature_kind, floats_per_edge = 4 * 128, 16  # Four smoothed copies of 128 SVD components.

    def count_splits(self, graph: TextGraph) -> int:
        return self.splitter.count_splits(graph)

    def get_split_roles(self, graph: TextGraph) -> np.ndarray | None:
        return graph.edge_splits

    def get_drawn_fraction(self, role: SplitRole) -> float:
        return self.splitter.test_fraction if role is SplitRole.TEST else self.splitter.val_fraction

    def describe_split(self, graph: TextGraph) -> str:
        if graph.edge_splits is not None:
            return "by the edges' split column"
        unit, origin = ("linked pairs", "drawn") if graph.edge_times is None else ("edges", "the latest")
        splitter = self.splitter
        return f"{splitter.val_fraction:.0%} of the {unit} for val and {splitter.test_fraction:.0%} for test; {origin}"

    def select_training_examples(self, graph: TextGraph) -> np.ndarray:
        return replace(self.splitter, split_count=1).assign_roles(Examples.from_edges(graph))[0] == SplitRole.TRAIN

    def select_held_out_examples(self, graph: TextGraph) -> np.ndarray:
        return (self.splitter.assign_roles(Examples.from_edges(graph)) >= SplitRole.VAL).any(axis=0)

    def exclude_examples(self, graph: TextGraph, mask: np.ndarray) -> TextGraph:
        return replace(
            graph, pretrained_edges=mask if graph.pretrained_edges is None else mask | graph.pretrained_edges
        )

    def exclude_leaking_columns(self, graph: TextGraph) -> TextGraph:
        return exclude_neighbour_columns(graph)

    def remove_held_out_edges(self, graph: TextGraph) -> TextGraph:
        return graph.filter_edges(self.splitter.select_visible_edges(graph))

    def remove_test_examples(self, graph: TextGraph) -> TextGraph:
        roles = replace(self.splitter, split_count=1).assign_roles(Examples.from_edges(graph))[:1]
        return replace(graph, edge_splits=roles).filter_edges(np.isin(roles[0], (SplitRole.TRAIN, SplitRole.VAL)))


def infer_task_name(graph: TextGraph) -> str:
    """Return the name of the task that fits the labels and edges of `graph`."""
    if graph.labels:
        return next(spec.name for spec in (NodeTaskSpec(), EdgeTaskSpec(), GraphTaskSpec()) if spec.get_labels(graph))
    return NodeTaskSpec.name if graph.config.holdout or not graph.num_edges else LinkTaskSpec.name
