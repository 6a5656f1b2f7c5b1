"""Inference on one graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, NoReturn, Protocol

import numpy as np
import pyarrow as pa
import torch

from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.kernels.reference import Kernels
from nodelore.gnn.models.cen_dgcnn import ChannelEncoder
from nodelore.gnn.models.network import Network
from nodelore.gnn.specs import Operation, TaskSpec
from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.graph import SplitRole, TextGraph

NO_NETWORK_MESSAGE = "This run has only holdout graphs, so it trained no network. It can only predict."

type ColumnWeight = tuple[int, int, float]
"""The index of a Wide block, a column index in it, and a contribution or a weight."""


class Explanation(NamedTuple):
    """The contributions to the predicted class of one node.

    Attributes:
        prediction: The class, or the number.
        confidence: The probability of the class. None for a number.
        wide_share: Wide's fraction of the positive contributions.
        deep_share: The remainder, which includes the ensemble members that read the embeddings.
        columns: The exact contributions of the node's own Wide features.
        neighbours: Node indices with their contributions. They are exact for Wide. For Deep they are the neighbour's
            logit times the normalised edge weight.
        named_columns: The names and SHAP values of the boosted trees' features, times the trees' ensemble weights.
    """

    prediction: Any
    confidence: float | None
    wide_share: float
    deep_share: float
    columns: list[ColumnWeight]
    neighbours: list[tuple[int, float]]
    named_columns: Sequence[tuple[str, float]] = ()


class _HasSpec(Protocol):
    @property
    def spec(self) -> TaskSpec: ...


@dataclass(frozen=True, eq=False)
class BoundPredictor[TaskType: _HasSpec]:
    """Trained networks bound to one graph. It answers any number of requests, in any order.

    Each task has a subclass, which implements the `operations` of its spec and caches its whole-graph results at
    first use. Any other operation raises `ConfigError`.

    Attributes:
        task: The trained task.
        name: The trained graph whose classes apply. A holdout graph uses its own classes.
        graph: The graph.
        data: Its tensors.
        networks: One per seed, in evaluation mode. Empty if the run has only holdout graphs.
        kernels: The kernels for the device of `data`.
    """

    task: TaskType
    name: str
    graph: TextGraph
    data: GraphData
    networks: Sequence[Network]
    kernels: Kernels

    def predict_examples(self, top_k: int = 0) -> pa.Table:
        """Return the graph's rows of predictions.parquet without the `graph` column, listing `top_k` classes."""
        raise NotImplementedError

    @torch.no_grad()
    def predict(self, top_k: int = 0) -> pa.Table:
        """Predict every example of the graph, and list its `top_k` most probable classes."""
        self.task.spec.check_operation("predict")
        table = self.predict_examples(top_k)
        return table.add_column(0, "graph", pa.repeat(self.name, len(table)))

    def explain(self, node_indices: np.ndarray, top: int = 5, top_k: int = 0) -> tuple[pa.Table, list[Explanation]]:
        """Return the rows `node_indices` of `predict(top_k)`, and the `top` columns and neighbours of each."""
        self._reject_operation("explain")

    def rank_wide_columns(self, top: int) -> dict[Any, list[ColumnWeight]]:
        """Return the `top` Wide columns by weight for each class, if the task has such weights."""
        return {}

    def score_pairs(
        self, sources: np.ndarray, targets: np.ndarray, times: np.ndarray | None = None, types: pa.Array | None = None
    ) -> pa.Table:
        """Score pairs of nodes.

        Args:
            sources: Node indices [pairs].
            targets: Node indices [pairs].
            times: float64 [pairs]. Only earlier edges affect a pair's score. None or NaN is after the last edge.
            types: The name of each pair's edge type. None or null is any type.
        """
        self._reject_operation("score_pairs")

    def recommend_links(self, node_indices: np.ndarray, k: int, edge_type: str | None = None) -> pa.Table:
        """Return the `k` best new links of each of `node_indices`, of `edge_type` if set, in descending order."""
        self._reject_operation("recommend")

    def explain_graphs(self, rows: np.ndarray, top: int = 5, top_k: int = 0) -> pa.Table:
        """Return the `rows` of `predict(top_k)`, with the `top` substructures and nodes of each graph."""
        self._reject_operation("embed_graphs")

    def embed_graphs(self) -> pa.Table:
        """Return one vector per row of the graph table."""
        self._reject_operation("embed_graphs")

    def embed_nodes(self) -> pa.Table:
        """Return the last hidden layer of the first seed. The spaces of different seeds cannot be averaged."""
        return pa.table({"id": self.graph.ids, "embedding": _to_vector_array(self._node_embeddings)})

    @torch.no_grad()
    def embed_edges(self) -> pa.Table:
        """Return the concatenated endpoint embeddings of each input edge, and any learned edge weights."""
        graph, embeddings, encoder = self.graph, self._node_embeddings, self.networks[0].deep
        endpoints = embeddings[np.stack([graph.sources, graph.targets], axis=1)]
        columns = {"embedding": _to_vector_array(endpoints.reshape(graph.num_edges, 2 * embeddings.shape[1]))}
        if isinstance(encoder, ChannelEncoder):
            columns["channels"] = _to_vector_array(encoder.compute_edge_weights(self.data))
        return self._build_pair_table(graph.sources, graph.targets, columns)

    @cached_property
    def _node_embeddings(self) -> np.ndarray:
        if not self.networks:
            raise ConfigError(NO_NETWORK_MESSAGE)
        with torch.no_grad():
            return self.networks[0].deep.embed_nodes(self.data).cpu().numpy()

    def _build_pair_table(self, sources: np.ndarray, targets: np.ndarray, columns: dict[str, Any]) -> pa.Table:
        return pa.table({"source": self.graph.ids.take(sources), "target": self.graph.ids.take(targets), **columns})

    def _reject_operation(self, operation: Operation) -> NoReturn:
        self.task.spec.check_operation(operation)
        raise NotImplementedError


def decode_roles(roles: np.ndarray) -> pa.Array:
    """Convert `SplitRole` codes to split names, and `SplitRole.UNUSED` to null."""
    return pa.array([None if role is SplitRole.UNUSED else role.name.lower() for role in SplitRole]).take(roles)


def insert_split_column(table: pa.Table, spec: TaskSpec, graph: TextGraph) -> pa.Table:
    """Insert the first split of `graph` for the task `spec` into `table`, after `confidence` or `upper`."""
    labels = spec.get_labels(graph)
    column = decode_roles(labels.splits[0]) if labels else pa.nulls(len(table), pa.string())
    previous_name = "confidence" if "confidence" in table.column_names else "upper"
    return table.add_column(table.column_names.index(previous_name) + 1, "split", column)


def _to_vector_array(matrix: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])
