"""Statistics of each arc type of a training graph, and the features that they give a candidate arc in any graph."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array, vstack

from nodelore.gnn.pairs.path_kernels import PATH_FEATURE_COUNT, count_rules, project_path_features
from nodelore.gnn.pairs.typed_graph import TypedGraph

FEATURE_COUNT = PATH_FEATURE_COUNT + 9
_MAX_RULE_COUNT = 2**20 - 3
_MAX_RULE_SOURCES = 300
_PSEUDO_COUNT = 5
_MIN_CONFIDENCE = 1e-3
_RIDGE_PENALTY = 1.0


@dataclass(frozen=True, eq=False)
class TypedRules:
    """One row per arc type.

    Attributes:
        confidences: [arc types, rules]: the fraction of each rule's paths that an arc of the type accompanies.
        cooccurrences: float32 [arc types, arc types]: among the nodes with the second type, the share with the first.
        projections: float32 [arc types, columns + 1, columns]: a ridge regression from source to target vectors.
    """

    confidences: csr_array
    cooccurrences: np.ndarray
    projections: np.ndarray

    @classmethod
    def fit(cls, graph: TypedGraph, id_hashes: np.ndarray) -> Self:
        """Count the rules of `graph`, from the sources of each arc type that have the lowest `id_hashes` [nodes]."""
        type_count, confidences, projections = graph.adjacency.type_count, [], []
        inputs = np.pad(graph.vectors, ((0, 0), (0, 1)), constant_values=1)
        for arc_type in range(type_count):
            node_groups, counts = (
                graph.find_groups(arc_type),
                np.zeros((2, min(_MAX_RULE_COUNT, type_count * (type_count + 1))), np.int32),
            )
            sources = np.flatnonzero(node_groups >= 0)
            sample = sources[np.argsort(id_hashes[sources])[:_MAX_RULE_SOURCES]]
            count_rules(graph.adjacency, sample, node_groups[sample], counts)
            rules = np.flatnonzero(counts[1])
            values = (counts[1, rules] / (counts[0, rules] + _PSEUDO_COUNT)).astype(np.float32)
            mask = values >= _MIN_CONFIDENCE
            confidences.append(csr_array((values[mask], rules[mask], [0, mask.sum()]), (1, counts.shape[1])))
            x, y = inputs[sources], _normalize_rows(graph.select_arcs(arc_type)[sources] @ graph.vectors)
            projections.append(np.linalg.solve(x.T @ x + _RIDGE_PENALTY * np.eye(x.shape[1]), x.T @ y))
        overlaps = (graph.type_indicators.T @ graph.type_indicators).toarray()
        cooccurrences = overlaps / (overlaps.diagonal() + 1)
        return cls(vstack(confidences, format="csr"), cooccurrences, np.stack(projections, dtype=np.float32))


class ArcFeaturizer:
    """Describes the candidate arcs of `arc_type` in `graph`, with `rules`. Creating it costs O(nodes).

    The features are those of the paths, those of the target alone, and dot products of the endpoints' vectors.
    """

    def __init__(self, rules: TypedRules, graph: TypedGraph, arc_type: int) -> None:
        self._graph, self._projection, self._node_groups = (
            graph,
            rules.projections[arc_type],
            graph.find_groups(arc_type),
        )
        self._confidences = rules.confidences[[arc_type]].toarray()[0]
        self.arcs, self._reverse_arcs = graph.select_arcs(arc_type), graph.select_arcs(arc_type ^ 1)
        counts, type_counts = np.diff(self._reverse_arcs.indptr), np.diff(graph.type_indicators.indptr)
        self._known_targets = np.flatnonzero(counts)
        compatibility = graph.type_indicators @ rules.cooccurrences[arc_type ^ 1] / np.maximum(type_counts, 1)
        degrees = np.diff(graph.adjacency.indptr[graph.adjacency.group_indptr])
        columns = np.log1p(counts), counts > 0, np.log(compatibility + 1e-3), np.log1p(degrees), degrees == 0
        self._target_features = np.stack(columns, axis=1, dtype=np.float32)

    def compute_features(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return float32 [arcs, FEATURE_COUNT] for `sources` and `targets`. Equal sources should be adjacent."""
        starts = np.flatnonzero(np.diff(sources, prepend=-1))
        indptr, identity = np.append(starts, len(sources)), np.eye(PATH_FEATURE_COUNT, dtype=np.float32)
        paths = self._project_paths(sources[starts], indptr, targets, identity)
        queries = [np.repeat(query, np.diff(indptr), axis=0) for query in self._build_queries(sources[starts])]
        target_vectors, (distinct, indices) = self._graph.vectors[targets], np.unique(targets, return_inverse=True)
        dots = [np.vecdot(query, target_vectors) for query in queries]
        dots.append(np.vecdot(queries[0], self._average_sources(distinct)[indices]))
        return np.column_stack([paths, self._target_features[targets], *dots])

    def score_all_targets(self, sources: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return float32 [sources, nodes]: the features of the arcs from `sources` to every node, times `weights`."""
        path_weights, target_weights, dot_weights = np.split(weights, [PATH_FEATURE_COUNT, FEATURE_COUNT - 4])
        indptr, queries = np.arange(len(sources) + 1) * self._graph.node_count, self._build_queries(sources)
        scores = self._project_paths(sources, indptr, sources[:0], path_weights[:, None].copy()).reshape(
            len(sources), -1
        )
        scores += self._target_features @ target_weights
        scores += np.tensordot(dot_weights[:3], queries, 1) @ self._graph.vectors.T
        scores[:, self._known_targets] += dot_weights[3] * queries[0] @ self._average_sources(self._known_targets).T
        return scores

    def _project_paths(self, *arguments: np.ndarray) -> np.ndarray:
        return project_path_features(self._graph.adjacency, self._confidences, self._node_groups, *arguments)

    def _build_queries(self, sources: np.ndarray) -> np.ndarray:
        """Return [3, sources, columns]: each source's vector, its mean known target, and its expected target."""
        vectors = self._graph.vectors[sources]
        known = _normalize_rows(self.arcs[sources] @ self._graph.vectors)
        return np.stack([vectors, known, vectors @ self._projection[:-1] + self._projection[-1]])

    def _average_sources(self, targets: np.ndarray) -> np.ndarray:
        return _normalize_rows(self._reverse_arcs[targets] @ self._graph.vectors)


def _normalize_rows(matrix: np.ndarray) -> np.ndarray:
    return matrix / np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-12)
