"""Edges for a table that has none: from each node to its nearest neighbours by Deep features."""

from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.features import FeatureBlock, FeatureSet
from nodelore.pipeline.graph_base import BaseGraph
from nodelore.pipeline.neighbours import (
    NeighbourIndex,
    compute_row_norms,
    fit_self_search_centroids,
    group_indices,
    normalize_rows,
    split_batches,
)

MAX_EDGES = 100_000_000

# Training, each trial of a study, the report and predictions all request the same edges. An entry lives as long as the
# first feature block, and holds the input graph, the fingerprints of all the blocks, and the resulting graph.
_graph_cache: WeakKeyDictionary[FeatureBlock, tuple[BaseGraph, list[str], Any]] = WeakKeyDictionary()


def check_knn_edge_count(graph: BaseGraph) -> None:
    """Raise a ConfigError if the `nearest` setting would create more than `MAX_EDGES` edges."""
    if (edge_count := graph.num_nodes * (graph.config.nearest or 0)) > MAX_EDGES:
        raise ConfigError(
            f"nearest: {graph.config.nearest} would create {edge_count:,} edges, past the limit of {MAX_EDGES:,}. "
            "Lower it."
        )


def add_knn_edges[Graph: BaseGraph](graph: Graph, features: FeatureSet) -> Graph:
    """Link each node of `graph` to its `nearest` neighbours by the cosine similarity of `features`.

    A graph that has edges, or no `nearest` setting, is returned unchanged.
    """
    if graph.config.nearest is None or graph.num_edges:
        return graph
    if not (blocks := features.deep or features.wide):
        raise ConfigError("nearest needs features to compare. Set features.deep.")
    cache_key, fingerprints = blocks[0], [block.fingerprint for block in blocks]
    if cache_key not in _graph_cache or _graph_cache[cache_key][:2] != (graph, fingerprints):
        matrices = [block.matrix for block in blocks]
        _graph_cache[cache_key] = graph, fingerprints, _build_knn_graph(graph, matrices, graph.config.nearest)
    return _graph_cache[cache_key][2]


def _build_knn_graph(graph: BaseGraph, matrices: list[Any], k: int) -> BaseGraph:
    # A node whose features are all zero gets no edges, and no edge joins two parts.
    all_vectors = _UnitVectors(matrices, np.arange(graph.num_nodes))
    has_features = [compute_row_norms(all_vectors[rows]) > 0 for rows in split_batches(all_vectors.nodes)]
    nodes = np.flatnonzero(np.concatenate(has_features)).astype(np.int32)
    parts = np.zeros(len(nodes), np.int32) if graph.parts is None else graph.parts[nodes]
    sources, targets = [graph.sources], [graph.targets]
    for part in group_indices(parts):
        vectors = _UnitVectors(matrices, nodes[part])
        neighbours = NeighbourIndex(vectors, fit_self_search_centroids(vectors)).search_self(k)
        sources.append(np.repeat(vectors.nodes, np.count_nonzero(neighbours >= 0, axis=1)))
        targets.append(vectors.nodes[neighbours[neighbours >= 0]])
    return replace(graph, sources=np.concatenate(sources), targets=np.concatenate(targets))


@dataclass(frozen=True)
class _UnitVectors:
    """The normalized features of `nodes`, with equal weight per matrix. Rows are computed on demand, to save memory."""

    matrices: list[Any]
    nodes: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.nodes), sum(matrix.shape[1] for matrix in self.matrices)

    def __getitem__(self, rows: np.ndarray) -> Any:
        blocks = [normalize_rows(matrix[self.nodes[rows]]) for matrix in self.matrices]
        if len(blocks) == 1:
            return blocks[0]
        if any(map(sparse.issparse, blocks)):
            return normalize_rows(sparse.hstack([sparse.csr_array(block) for block in blocks], "csr"))
        return normalize_rows(np.hstack(blocks))
