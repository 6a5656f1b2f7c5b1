"""InferenceSession: one run applied to one graph, for any number of requests."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pyarrow as pa

from nodelore.pipeline.errors import ConfigError, suggest_choice
from nodelore.pipeline.features import FeatureSet
from nodelore.pipeline.graph import TextGraph
from nodelore.pipeline.knn_edges import add_knn_edges
from nodelore.pipeline.read import read_pairs
from nodelore.pipeline.storage import open_local_copy
from nodelore.runs.explanation import NodeExplanation, build_explanation_table
from nodelore.runs.featurizing import log_text_counts
from nodelore.runs.graph_explanation import GraphExplanation, find_graph_rows
from nodelore.runs.result import RunResult

if TYPE_CHECKING:  # It imports torch.
    from nodelore.gnn.tasks.bound import BoundPredictor


@dataclass(frozen=True, eq=False, repr=False)
class InferenceSession:
    """A run and a snapshot of a graph. Create one with `Run.open_session`.

    The first request featurizes the graph and builds the networks, and later requests reuse both. Each method
    validates its arguments before that work.

    Attributes:
        result: The trained run.
        name: The training graph whose classes apply, and the value of the `graph` output column.
        graph: The graph to predict for. Later changes to its files do not affect the session.
    """

    result: RunResult
    name: str
    graph: TextGraph

    @cached_property
    def features(self) -> FeatureSet:
        """The graph's features in the run's feature space."""
        features = self.result.featurizers.transform(self.graph)
        log_text_counts({"graph": features})
        return features

    @cached_property
    def _predictor(self) -> "BoundPredictor":
        return self.result.predictor.bind_graph(add_knn_edges(self.graph, self.features), self.features, self.name)

    def predict(self, top_k: int = 0) -> pa.Table:
        """Predict the class of each node or edge, and list the `top_k` most probable classes."""
        _check_minimum("top_k", top_k, 0)
        return self._predictor.predict(top_k)

    def explain_node(self, id: Any, top: int = 5) -> NodeExplanation | GraphExplanation:
        """Explain the prediction for the node `id` by its `top` words and neighbours."""
        if _is_id_collection(id):
            raise ConfigError(f"id must be one node id, got a {type(id).__name__}. For several, call explanations.")
        [row] = self.explain_nodes(id, top).to_pylist()
        if self.result.config.task.spec.batches_graphs:
            return GraphExplanation.from_row(row)
        ids = [row["id"], *(neighbour["id"] for neighbour in row["neighbours"])]
        return NodeExplanation.from_row(row, self.features.texts.take(self._find_node_indices(ids)).to_pylist())

    def explain_nodes(self, ids: Any = None, top: int = 5, top_k: int = 0) -> pa.Table:
        """Predict nodes, with the additional columns `wide_share`, `deep_share`, `words` and `neighbours`.

        A graph run predicts graphs instead, and lists their `substructures` and `nodes`.

        Args:
            ids: One node id, several, or None for all nodes.
            top: Maximum number of words and of neighbours per node.
            top_k: As in `predict`.
        """
        _check_minimum("top", top, 1)
        _check_minimum("top_k", top_k, 0)
        if self.graph.config.holdout:
            raise ConfigError(
                "A zero-shot prediction comes from the class descriptions, not from trained weights, so it has no "
                "explanation. Set top_k to compare the confidences of the classes."
            )
        if (spec := self.result.config.task.spec).batches_graphs:
            rows = find_graph_rows(spec.get_ids(self.graph), ids if ids is None or _is_id_collection(ids) else [ids])
            return self._predictor.explain_graphs(rows, top, top_k)
        node_indices = self._find_node_indices(ids)
        return build_explanation_table(self.result, self.graph, *self._predictor.explain(node_indices, top, top_k))

    def score_pairs(self, pairs: Any) -> pa.Table:
        """Score `pairs`: a file or table with `source` and `target` columns, or a list of pairs of ids.

        A `time` column scores each pair from the edges before it. A `type` column selects the edge type to score.
        """
        with open_local_copy(pairs) as local_pairs:
            columns = read_pairs(local_pairs, self.graph)
        return self._predictor.score_pairs(**columns)

    def recommend_links(self, ids: Any = None, k: int = 10, edge_type: str | None = None) -> pa.Table:
        """List the `k` highest-scoring new links of each node in `ids`: one id, several, or None for all nodes.

        With `edge_type`, they are the edges of that type from each node.
        """
        _check_minimum("k", k, 1)
        node_indices = self._find_node_indices(ids)
        options = {} if edge_type is None else {"edge_type": str(edge_type)}
        return self._predictor.recommend_links(node_indices, k, **options)

    def compute_embeddings(self, of: Literal["nodes", "edges", "graphs"] | None = None) -> pa.Table:
        """Return the model's vectors `of` nodes, edges or graphs. By default of graphs for a graph run, else nodes."""
        spec = self.result.config.task.spec
        if (of := of or ("graphs" if spec.batches_graphs else "nodes")) not in (
            choices := ("nodes", "edges", "graphs")
        ):
            raise ConfigError(f'of must be "nodes", "edges" or "graphs", got "{of}". {suggest_choice(of, choices)}')
        if of == "graphs":
            spec.check_operation("embed_graphs")
            return self._predictor.embed_graphs()
        return self._predictor.embed_nodes() if of == "nodes" else self._predictor.embed_edges()

    def _find_node_indices(self, ids: Any) -> np.ndarray:
        if ids is None:
            return np.arange(self.graph.num_nodes)
        return self.graph.find_node_indices(ids if _is_id_collection(ids) else [ids], "ids")


def _is_id_collection(ids: Any) -> bool:
    return np.iterable(ids) and not isinstance(ids, str | bytes)


def _check_minimum(parameter: str, value: int, minimum: int) -> None:
    if value < minimum:
        raise ConfigError(f"{parameter} must be {minimum} or greater, got {value}.")
