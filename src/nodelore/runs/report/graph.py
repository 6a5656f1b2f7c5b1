"""One graph of a run, with the intermediate values that several sections share."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from nodelore.pipeline.features import FeatureSet
from nodelore.pipeline.graph import Labels, TextGraph
from nodelore.pipeline.knn_edges import add_knn_edges
from nodelore.runs.explanation import format_excerpt
from nodelore.runs.report.outcomes import ClassOutcomes
from nodelore.runs.report.subgraph import can_extract_subgraph, expand_neighbourhood, extract_subgraph
from nodelore.runs.result import RunResult

DEGREE_BINS = {"0": 0, "1": 1, "2": 2, "3-4": 3, "5-8": 5, "9-16": 9, "17-32": 17, "33-64": 33, "65+": 65}
"""The name and the lowest degree of each bin."""

_TOTAL_SAMPLE_SIZE = 1000
"""Nodes sampled from all graphs together. The cost of t-SNE is quadratic in it."""
_MIN_SAMPLE_SIZE = 200
_MAX_SUBGRAPH_NODES = 50_000


@dataclass(frozen=True, eq=False)
class ReportGraph:
    """The input of every section's measurement."""

    result: RunResult
    name: str
    graph: TextGraph
    features: FeatureSet
    predictions: pa.Table
    """This graph's rows of predictions.parquet."""

    @classmethod
    def from_result(cls, result: RunResult, name: str) -> Self:
        """Select the graph `name` of a `result` that still holds its graphs and features."""
        predictions = result.predictions.filter(pc.equal(result.predictions["graph"], name))
        features = result.features[name]
        return cls(result, name, add_knn_edges(result.graphs[name], features), features, predictions)

    @property
    def labels(self) -> Labels | None:
        """The labels that the task predicts."""
        return self.result.config.task.spec.get_labels(self.graph)

    @cached_property
    def adjacency(self) -> csr_array:
        return self.graph.build_undirected_adjacency()

    @cached_property
    def degrees(self) -> np.ndarray:
        return np.diff(self.adjacency.indptr)

    @cached_property
    def class_outcomes(self) -> ClassOutcomes:
        """Defined only where the predictions are classes."""
        return ClassOutcomes.from_predictions(self.predictions, self.labels)

    @cached_property
    def eval_role(self) -> str | None:
        """The split that the report scores: "test", or "val" if no test row is labelled, or None."""
        return next((role for role in ("test", "val") if len(self.select_rows(role))), None)

    @cached_property
    def eval_rows(self) -> np.ndarray:
        """Indices of the labelled predictions in `eval_role`."""
        return self.select_rows(self.eval_role or "test")

    @cached_property
    def sampled_nodes(self) -> np.ndarray:
        """Sorted indices of the nodes on which the map and the layer diagnostics are computed."""
        sample_size = max(_MIN_SAMPLE_SIZE, _TOTAL_SAMPLE_SIZE // len(self.result.features))
        return np.sort(np.random.default_rng(0).permutation(self.graph.num_nodes)[:sample_size])

    @cached_property
    def bound_network(self) -> tuple[Any, Any, np.ndarray]:
        """The first seed's `Network`, its `GraphData`, and the sorted indices of the nodes in that data.

        A large graph is reduced to the neighbourhood of `sampled_nodes`. A holdout graph has no network.
        """
        graph, features, nodes = self.graph, self.features, np.arange(self.graph.num_nodes)
        if graph.num_nodes > _MAX_SUBGRAPH_NODES and can_extract_subgraph(features):
            nodes = expand_neighbourhood(self.adjacency, self.sampled_nodes, _MAX_SUBGRAPH_NODES)
            graph, features = extract_subgraph(graph, features, nodes)
        networks, data = self.result.predictor.bind(graph, features, self.name)
        return networks[0], data, nodes

    @cached_property
    def hidden_layers(self) -> list[Any]:
        """One CPU tensor of shape [sampled nodes, hidden_size] per layer. Empty for a holdout graph."""
        if self.graph.config.holdout:
            return []
        network, data, nodes = self.bound_network
        rows = data.topology.to_tensor(np.searchsorted(nodes, self.sampled_nodes))
        return [hidden[rows].cpu() for hidden in network.deep.iter_hidden_layers(data)]

    def select_rows(self, role: str) -> np.ndarray:
        """Return the indices of the predictions in the split `role`, without unlabelled rows."""
        rows = np.flatnonzero(pc.equal(self.predictions["split"].cast(pa.string()), role).fill_null(False))
        return rows[labels.is_labelled[rows]] if (labels := self.labels) else rows

    def get_example_nodes(self, rows: np.ndarray) -> np.ndarray:
        """Return the node, or the two endpoints, of each prediction in `rows`, with shape [1 or 2, rows]."""
        return self.result.config.task.spec.get_example_nodes(self.graph, self.predictions, rows)

    def describe_node(self, node: int, max_length: int) -> dict[str, Any]:
        """Return the id of `node` and at most `max_length` characters of its description."""
        return {
            "id": format_excerpt(self.graph.ids[int(node)], 80),
            "text": format_excerpt(self.features.texts[int(node)], max_length),
        }


def sort_descending(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the indices where `mask` is true, in descending order of `values`."""
    indices = np.flatnonzero(mask)
    return indices[np.argsort(-values[indices], kind="stable")]


def assign_degree_bins(degrees: np.ndarray) -> np.ndarray:
    """Return the name of each degree's bin in `DEGREE_BINS`."""
    return np.array(list(DEGREE_BINS))[np.searchsorted(list(DEGREE_BINS.values()), degrees, "right") - 1]
