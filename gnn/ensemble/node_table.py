"""Builds the label-free features of each node for boosted trees: its columns, their aggregates and its structure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from nodelore.gnn.ensemble.label_propagation import build_symmetric_matrix
from nodelore.gnn.graph.data import GraphData
from nodelore.pipeline.features import ColumnMatrix

_MAX_CATEGORY_COUNT = 8
"""The number of most frequent values of a category column whose frequencies among the neighbours are features."""
_MAX_EDGE_TYPE_COUNT = 8
_PAGE_RANK_STEPS, _DAMPING = 10, 0.85


class FeatureGroup(NamedTuple):
    """Columns of `values` [num_nodes, len(names)], with NaN for a missing value."""

    names: Sequence[str]
    values: np.ndarray


@dataclass(frozen=True)
class TableSchema:
    """The choices that determine the table's columns. They are made on the training graphs.

    Attributes:
        directed: Whether incoming and outgoing edges are aggregated separately.
        node_categories: (column index, code) of each node category that is aggregated.
        edge_types: (column index, code) of each edge category whose edges are aggregated separately.
    """

    directed: bool
    node_categories: list[tuple[int, int]]
    edge_types: list[tuple[int, int]]

    @classmethod
    def from_graphs(cls, graph_data: Sequence[GraphData]) -> Self:
        """Choose the schema for `graph_data`, which share their typed columns."""

        def list_categories(table_name: str) -> list[tuple[int, int]]:
            matrices = [matrix for data in graph_data if (matrix := getattr(data, table_name)) is not None]
            return [
                (int(column), code)
                for code in range(_MAX_CATEGORY_COUNT)
                for column in (np.flatnonzero(matrices[0].is_category) if matrices else ())
                if any(0 < (matrix.values[:, column] == code).sum() < len(matrix.values) for matrix in matrices)
            ]

        # A table that lists every edge in both directions is declared as directed, but has no direction to use.
        directed = any(len(data.topology.arcs[0]) < 2 * data.topology.num_pairs for data in graph_data)
        return cls(directed, list_categories("node_columns"), list_categories("edge_columns")[:_MAX_EDGE_TYPE_COUNT])


class NodeTable:
    """The features of the graph `data` under `schema`. Each depends only on a node's connected component."""

    def __init__(self, data: GraphData, schema: TableSchema) -> None:
        self._data, self._schema, self.device = data, schema, data.device
        self.adjacency, self.columns = build_symmetric_matrix(data), data.node_columns

    @cached_property
    def typed_arcs(self) -> dict[str, csr_array]:
        """The unweighted arcs [num_nodes, num_nodes] of each edge type, by a description of the type."""
        topology, columns, matrices = self._data.topology, self._data.edge_columns, {}
        for column, code in self._schema.edge_types:
            assert columns is not None
            arcs = np.unique(topology.edge_to_arc[columns.values[topology.arc_edges, column] == code])
            entries = np.ones(len(arcs), np.float32), tuple(nodes[arcs] for nodes in topology.arcs)
            matrices[f" with {_name_category(columns, column, code)}"] = csr_array(entries, shape=self.adjacency.shape)
        return matrices

    @cached_property
    def relations(self) -> dict[str, csr_array]:
        """The matrix of each set of neighbours: all of them, then by direction and by edge type."""
        arcs = csr_array((self._data.edge_weights.arc_weights, self._data.topology.arcs), shape=self.adjacency.shape)
        relations = {"neighbours": self.adjacency}
        for suffix, matrix in ({"": arcs} | self.typed_arcs).items():
            if self._schema.directed:
                relations |= {f"successors{suffix}": matrix, f"predecessors{suffix}": matrix.T.tocsr()}
            elif suffix:
                relations[f"neighbours{suffix}"] = matrix.maximum(matrix.T)
        return relations

    def build_features(self) -> FeatureGroup:
        """Return all features, starting with the node's own typed columns."""
        return concatenate_groups([*self._iter_column_groups(), *self._iter_structure(), *self._iter_edge_groups()])

    def _iter_column_groups(self) -> Iterator[FeatureGroup]:
        if (columns := self._data.node_columns) is None:
            return
        yield FeatureGroup(columns.names, columns.values)
        number_names = [name for name, flag in zip(columns.names, columns.is_category, strict=True) if not flag]
        numbers, categories = columns.values[:, ~columns.is_category], self._schema.node_categories
        names = number_names + [_name_category(columns, column, code) for column, code in categories]
        values = np.column_stack([numbers, *(columns.values[:, column] == code for column, code in categories)])
        for relation, matrix in self.relations.items():
            means = compute_means(matrix, values)
            yield FeatureGroup([f"{name} (mean of {relation})" for name in names], means)
            if matrix is self.adjacency:
                yield FeatureGroup([f"{name} (mean at two hops)" for name in names], compute_means(matrix, means))
                differences = numbers - means[:, : len(number_names)]
                yield FeatureGroup([f"{name} (minus mean of neighbours)" for name in number_names], differences)
                yield from _iter_extrema(matrix, FeatureGroup(number_names, numbers), relation)

    def _iter_structure(self) -> Iterator[FeatureGroup]:
        counts = np.column_stack([np.diff(matrix.indptr) for matrix in self.relations.values()]).astype(np.float32)
        yield FeatureGroup([f"number of {relation}" for relation in self.relations], counts)
        degrees = FeatureGroup(["degree"], counts[:, :1])
        for relation, matrix in self.relations.items():
            yield FeatureGroup([f"degree (mean of {relation})"], compute_means(matrix, degrees.values))
        yield from _iter_extrema(self.adjacency, degrees, "neighbours")
        incoming = self.relations.get("predecessors", self.adjacency).astype(np.float64)
        out_weights, ranks = incoming.sum(axis=0), np.ones(self._data.num_nodes)
        for _ in range(_PAGE_RANK_STEPS):  # The ranks are not normalised, which would depend on the node count.
            ranks = 1 - _DAMPING + _DAMPING * (incoming @ (ranks / np.where(out_weights > 0, out_weights, 1)))
        yield FeatureGroup(["PageRank"], ranks[:, None])

    def _iter_edge_groups(self) -> Iterator[FeatureGroup]:
        topology, columns = self._data.topology, self._data.edge_columns
        if columns is None or columns.is_category.all():
            return
        names = [name for name, flag in zip(columns.names, columns.is_category, strict=True) if not flag]
        group, edges = FeatureGroup(names, columns.values[:, ~columns.is_category]), topology.arc_edges
        shape = topology.num_nodes, len(columns.values)
        outgoing, incoming = (
            csr_array((np.ones(len(edges)), (nodes[topology.edge_to_arc], edges)), shape=shape)
            for nodes in topology.arcs
        )
        directions = {"outgoing edges": outgoing, "incoming edges": incoming}
        for relation, matrix in (
            directions if self._schema.directed else {"edges": outgoing.maximum(incoming)}
        ).items():
            yield FeatureGroup([f"{name} (sum of {relation})" for name in names], matrix @ np.nan_to_num(group.values))
            yield FeatureGroup([f"{name} (mean of {relation})" for name in names], compute_means(matrix, group.values))
            yield from _iter_extrema(matrix, group, relation)


def concatenate_groups(groups: Sequence[FeatureGroup]) -> FeatureGroup:
    """Join the columns of `groups` in one float32 matrix."""
    names = [name for group in groups for name in group.names]
    return FeatureGroup(names, np.concatenate([group.values for group in groups], axis=1, dtype=np.float32))


def compute_means(matrix: csr_array, values: np.ndarray) -> np.ndarray:
    """Return the means of the non-missing `values` [columns of `matrix`, features], weighted by each row of `matrix`.

    The sums are in float64, so that their order does not move a float32 mean across a tree's threshold.
    """
    matrix, is_missing = matrix.astype(np.float64), np.isnan(values)
    weights = matrix @ ~is_missing if is_missing.any() else matrix.sum(axis=1)[:, None]
    return (matrix @ np.where(is_missing, 0, values) / np.where(weights > 0, weights, np.nan)).astype(np.float32)


def _name_category(columns: ColumnMatrix, column: int, code: int) -> str:
    return f"{columns.names[column]}={columns.categories[column][code]}"


def _iter_extrema(matrix: csr_array, group: FeatureGroup, relation: str) -> Iterator[FeatureGroup]:
    rows = np.flatnonzero(np.diff(matrix.indptr))
    extrema = np.full((2, len(group.names), matrix.shape[0]), np.nan, np.float32)
    for index, column in enumerate(group.values.T):
        entries = np.ascontiguousarray(column)[matrix.indices]
        extrema[:, index, rows] = [ufunc.reduceat(entries, matrix.indptr[rows]) for ufunc in (np.fmin, np.fmax)]
    for statistic, values in zip(("minimum", "maximum"), extrema, strict=True):
        yield FeatureGroup([f"{name} ({statistic} of {relation})" for name in group.names], values.T)
