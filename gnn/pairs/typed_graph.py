"""The typed arcs of a graph, with a vector per node."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from nodelore.gnn.pairs.edges import ANY_TYPE, Edges
from nodelore.gnn.pairs.path_kernels import TypedAdjacency
from nodelore.pipeline.graph import deduplicate_keys


def to_arcs(edges: Edges) -> Edges:
    """Return `edges` and then their reverses, with the arc types that `path_kernels` defines as their `types`."""
    arcs = edges.concatenate([edges, edges.swap_endpoints()])
    arcs.types[:] = 2 * arcs.types + np.repeat([0, 1], len(edges))
    return arcs


def group_by_type(arcs: Edges) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each type of `arcs`, with the indices of its arcs in the order of their sources."""
    order = np.lexsort((arcs.sources, arcs.types))
    types, starts = np.unique(arcs.types[order], return_index=True)
    yield from zip(types.tolist(), np.split(order, starts[1:]), strict=False)


class TypedGraph:
    """Indexes the `edges` of `type_count` edge types, between nodes that have the rows of `vectors`.

    Attributes:
        adjacency: The distinct arcs, without self-loops.
        vectors: float32 [nodes, columns].
    """

    def __init__(self, edges: Edges, type_count: int, vectors: np.ndarray) -> None:
        self.vectors, self.node_count, arc_type_count = vectors, len(vectors), 2 * type_count
        arcs = to_arcs(edges[(edges.sources != edges.targets) & (edges.types != ANY_TYPE)].add_reverses())
        keys = deduplicate_keys((arcs.sources * arc_type_count + arcs.types) * self.node_count + arcs.targets)
        group_keys, targets = np.divmod(keys, self.node_count)
        starts = np.flatnonzero(np.diff(group_keys, prepend=-1))
        self._group_sources, group_types = np.divmod(group_keys[starts], arc_type_count)
        group_indptr = np.searchsorted(self._group_sources, np.arange(self.node_count + 1))
        indptr = np.append(starts, len(keys))
        self.adjacency = TypedAdjacency(group_indptr, group_types, indptr, targets, arc_type_count)
        self._groups = csr_array((np.ones(len(keys), np.float32), targets, indptr), (len(starts), self.node_count))

    @cached_property
    def type_indicators(self) -> csr_array:
        """float32 [nodes, arc types]: 1 where a node is the source of an arc of the type."""
        group_indptr, group_types, *_, type_count = self.adjacency
        return csr_array(
            (np.ones(len(group_types), np.float32), group_types, group_indptr), (self.node_count, type_count)
        )

    def find_groups(self, arc_type: int) -> np.ndarray:
        """Return int64 [nodes]: the group of each node's arcs of `arc_type`, or -1."""
        groups, node_groups = np.flatnonzero(self.adjacency.group_types == arc_type), np.full(self.node_count, -1)
        node_groups[self._group_sources[groups]] = groups
        return node_groups

    def select_arcs(self, arc_type: int) -> csr_array:
        """Return the adjacency matrix of `arc_type`, float32 [nodes, nodes]."""
        groups = np.flatnonzero(self.adjacency.group_types == arc_type)
        rows, sizes = self._groups[groups], np.zeros(self.node_count + 1, np.int64)
        sizes[self._group_sources[groups] + 1] = np.diff(rows.indptr)
        return csr_array((rows.data, rows.indices, sizes.cumsum()), (self.node_count,) * 2)
