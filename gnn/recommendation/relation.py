"""The relation that a recommender predicts, and its edges in a graph."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from nodelore.gnn.recommendation.history import Histories
from nodelore.pipeline.errors import ConfigError, DataError, suggest_choice
from nodelore.pipeline.graph import TextGraph, compute_pair_keys
from nodelore.pipeline.graph_base import add_reverse_edges
from nodelore.pipeline.id_keys import rank_ids
from nodelore.pipeline.node_kinds import infer_sides

_MIN_SIDE_ACCURACY = 0.95
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Relation:
    """The edges from one kind of node to another, or to the same kind. All other edges are context.

    Attributes:
        source_kind: The declared kind of the sources, or None if the graph declares no kinds.
        target_kind: The declared kind of the targets, likewise.
        edge_type: The type of the edges, or None for every type.
        is_bipartite: Whether the sources and the targets are disjoint.
    """

    source_kind: str | None
    target_kind: str | None
    edge_type: str | None
    is_bipartite: bool

    @classmethod
    def from_graph(cls, graph: TextGraph, edge_type: str | None = None) -> Self:
        """Select the two kinds that most edges of `edge_type` join, preferring different kinds without a type."""
        edge_mask = _select_type(graph, edge_type)
        if not edge_mask.any() and edge_type is not None:
            names = [] if graph.edge_types is None else list(map(str, graph.edge_types.dictionary.to_pylist()))
            hint = suggest_choice(edge_type, names) if names else "Add a type column, or remove task.relation."
            raise ConfigError(f'task.relation is "{edge_type}", but no edge has that type. {hint}')
        if graph.node_kinds is None:
            return cls(None, None, edge_type, infer_sides(graph.filter_edges(edge_mask)) is not None)
        codes, names = np.asarray(graph.node_kinds.indices, np.int64), graph.node_kinds.dictionary.to_pylist()
        keys = codes[graph.sources[edge_mask]] * len(names) + codes[graph.targets[edge_mask]]
        counts = np.bincount(keys, minlength=len(names) ** 2).reshape(len(names), -1)
        if edge_type is None and counts.sum() > counts.trace():
            np.fill_diagonal(counts, 0)
        source_code, target_code = divmod(int(counts.argmax()), len(names))
        return cls(names[source_code], names[target_code], edge_type, source_code != target_code)

    def describe(self) -> str:
        """Return a phrase for the log, such as "users to products (buys)"."""
        default_kinds = ("sources", "targets") if self.is_bipartite else ("nodes", "nodes")
        kinds = f"{self.source_kind or default_kinds[0]} to {self.target_kind or default_kinds[1]}"
        return kinds if self.edge_type is None else f"{kinds} ({self.edge_type})"

    def select_nodes(self, graph: TextGraph) -> tuple[np.ndarray, np.ndarray]:
        """Return bool [nodes] for the sources and the targets of `graph`. A node of unknown kind is neither."""
        if self.source_kind is not None:
            if graph.node_kinds is None:
                raise DataError(
                    f'This run recommends "{self.target_kind}" to "{self.source_kind}", but the data has one kind of '
                    "node. Give both node tables, or a node_kind column."
                )
            return _match_value(graph.node_kinds, self.source_kind), _match_value(graph.node_kinds, self.target_kind)
        if not self.is_bipartite:
            return np.ones(graph.num_nodes, bool), np.ones(graph.num_nodes, bool)
        graph = graph.filter_edges(_select_type(graph, self.edge_type)) if self.edge_type else graph
        if (sides := infer_sides(graph)) is not None:
            return sides == 0, sides == 1
        out_degrees, in_degrees = (
            np.bincount(end, minlength=graph.num_nodes) for end in (graph.sources, graph.targets)
        )
        return (out_degrees >= in_degrees) & (out_degrees > 0), in_degrees > out_degrees


def fit_side_classifier(node_vectors: np.ndarray, is_source: np.ndarray, is_target: np.ndarray) -> np.ndarray:
    """Return float32 [columns + 1]: the weights and bias of a nearest-centroid test for a target's `node_vectors`.

    They are zero unless the test separates the nodes of `is_source` and `is_target`.
    """
    source_mean, target_mean = node_vectors[is_source].mean(axis=0), node_vectors[is_target].mean(axis=0)
    weights = target_mean - source_mean
    is_predicted = node_vectors @ weights + (bias := -weights @ (source_mean + target_mean) / 2) > 0
    accuracy = min(is_predicted[is_target].mean(), 1 - is_predicted[is_source].mean())
    return (np.append(weights, bias) * (accuracy >= _MIN_SIDE_ACCURACY)).astype(np.float32)


@dataclass(frozen=True, eq=False)
class RelationGraph:
    """A `relation` in one `graph`, with the masks [nodes] of its sources and its targets."""

    relation: Relation
    graph: TextGraph
    is_source: np.ndarray
    is_target: np.ndarray

    @classmethod
    def from_graph(cls, relation: Relation, graph: TextGraph, node_vectors: np.ndarray, classifier: np.ndarray) -> Self:
        """Find `relation` in `graph`. Without declared kinds, `classifier` sorts edgeless nodes by `node_vectors`."""
        is_source, is_target = relation.select_nodes(graph)
        if relation.source_kind is None and relation.is_bipartite:
            is_unknown, is_predicted = ~(is_source | is_target), node_vectors @ classifier[:-1] + classifier[-1] > 0
            is_source, is_target = is_source | (is_unknown & ~is_predicted), is_target | (is_unknown & is_predicted)
        return cls(relation, graph, is_source, is_target)

    @cached_property
    def target_nodes(self) -> np.ndarray:
        return np.flatnonzero(self.is_target)

    @cached_property
    def target_indices(self) -> np.ndarray:
        """int32 [nodes]: each target's index in `target_nodes`."""
        return self.is_target.cumsum(dtype=np.int32) - 1

    @cached_property
    def times(self) -> np.ndarray:
        """float64 [edges]. A missing time is the earliest."""
        if (times := self.graph.edge_times) is None or np.isnan(times).all():
            return np.zeros(self.graph.num_edges)
        return np.nan_to_num(times, nan=np.nanmin(times))

    @cached_property
    def pair_keys(self) -> np.ndarray:
        return compute_pair_keys(self.graph.sources, self.graph.targets, self.graph.num_nodes)

    @cached_property
    def id_ranks(self) -> np.ndarray:
        return rank_ids(self.graph.ids)

    @cached_property
    def is_predicted(self) -> np.ndarray:
        """bool [edges]: the edges of the relation."""
        graph = self.graph
        return self.orient_pairs(graph.sources, graph.targets)[0] & _select_type(graph, self.relation.edge_type)

    @cached_property
    def histories(self) -> Histories:
        """The links of every node. Simultaneous links are in a pseudo-random order that row order does not affect."""
        graph = self.graph
        undirected_mask = None if self.relation.is_bipartite else graph.get_undirected_mask()
        edges, *endpoints = add_reverse_edges(graph.sources, graph.targets, undirected_mask)
        _, sources, targets = self.orient_pairs(*endpoints)
        edges, sources, targets = (array[self.is_predicted[edges]] for array in (edges, sources, targets))
        keys = (self.id_ranks[sources] * graph.num_nodes + self.id_ranks[targets]).astype(np.uint64) * _HASH_MULTIPLIER
        keys = (keys ^ (keys >> np.uint64(32))) * _HASH_MULTIPLIER
        order = np.lexsort((keys, -self.times[edges], sources))
        # An edge that is listed twice or in both directions is one event.
        order = order[
            np.append(True, (np.diff(keys[order]) != 0) | (np.diff(self.times[edges[order]]) != 0))[: len(order)]
        ]
        edges, indptr = edges[order], np.append(0, np.bincount(sources[order], minlength=graph.num_nodes).cumsum())
        return Histories(indptr, self.target_indices[targets[order]], self.times[edges], edges, len(self.target_nodes))

    def orient_pairs(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return whether each pair of `first` and `second` joins a source and a target, and those two in that order."""
        is_forward = self.is_source[first] & self.is_target[second]
        is_joined = (is_forward | (self.is_source[second] & self.is_target[first])) & (first != second)
        return is_joined, np.where(is_forward, first, second), np.where(is_forward, second, first)

    def select_histories(self, edge_mask: np.ndarray) -> Histories:
        """Return the links of the edges in `edge_mask`, bool [edges]."""
        return self.histories.select_links(edge_mask[self.histories.edge_indices])

    def build_context(self, edge_mask: np.ndarray) -> csr_array:
        """Return the symmetric adjacency of the context in `edge_mask`. Within one kind, every edge is context."""
        graph = self.graph
        mask = edge_mask & (graph.sources != graph.targets) & ~(self.is_predicted & self.relation.is_bipartite)
        entries = np.ones(mask.sum(), np.float32), (graph.sources[mask], graph.targets[mask])
        adjacency = csr_array(entries, (graph.num_nodes, graph.num_nodes))
        return csr_array(adjacency + adjacency.T).sign()


def _select_type(graph: TextGraph, edge_type: str | None) -> np.ndarray:
    if edge_type is None or graph.edge_types is None:
        return np.full(graph.num_edges, edge_type is None)
    return _match_value(graph.edge_types, edge_type)


def _match_value(column: pa.DictionaryArray, name: str | None) -> np.ndarray:
    is_match = np.array([*(str(value) == name for value in column.dictionary.to_pylist()), False])
    return is_match[column.indices.fill_null(-1).to_numpy()]
