"""The kinds of node, which determine the pairs that could be linked."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from nodelore.pipeline.columns import to_text
from nodelore.pipeline.graph import TextGraph, compute_pair_keys, deduplicate_keys
from nodelore.pipeline.id_keys import rank_ids
from nodelore.pipeline.rows import Rows
from nodelore.pipeline.templates import KIND_COLUMN

_MIN_DISJOINT_EDGES = 8
"""With fewer edges, sources and targets are often disjoint by chance."""
_MIN_EVEN_CYCLES = 30
"""Each independent cycle is even by chance half of the time. A tree has none, so it is not taken as two kinds."""
_SOURCE_SIDE, _TARGET_SIDE, _NO_SIDE = range(3)


def read_node_kinds(nodes: Rows) -> pa.DictionaryArray | None:
    """Encode the column `node_kind`, which several node tables are joined with. The dictionary is sorted."""
    if not (name := nodes.find_column(KIND_COLUMN)):
        return None
    values = to_text(nodes.get_scalar_column(name)).fill_null("")
    kinds = pc.unique(values).sort()
    return pa.DictionaryArray.from_arrays(pc.index_in(values, value_set=kinds), kinds) if len(kinds) > 1 else None


def infer_sides(graph: TextGraph) -> np.ndarray | None:
    """Return int8 [nodes] for a bipartite `graph`: 0 for the sources, 1 for the targets, 2 for nodes without edges.

    A graph is bipartite if its sources and targets are disjoint, or if it has many cycles and all of them are even.
    """
    is_link = graph.sources != graph.targets
    sources, targets, num_nodes = graph.sources[is_link], graph.targets[is_link], graph.num_nodes
    sides = np.full(num_nodes, _NO_SIDE, np.int8)
    sides[sources], sides[targets] = _SOURCE_SIDE, _TARGET_SIDE
    if len(sources) < _MIN_DISJOINT_EDGES:
        return None
    if (sides[sources] == _SOURCE_SIDE).all():
        return sides
    # The two copies of a node are connected in the bipartite double cover exactly if its component has an odd cycle.
    endpoints = np.append(sources, sources + num_nodes), np.append(targets + num_nodes, targets)
    cover = csr_array((np.ones(2 * len(sources), bool), endpoints), shape=(2 * num_nodes, 2 * num_nodes))
    component_count, components = connected_components(cover, directed=False)
    own, opposite = components.reshape(2, -1)
    if (own == opposite).any():
        return None
    link_count = len(deduplicate_keys(compute_pair_keys(sources, targets, num_nodes)))
    if link_count - num_nodes + component_count // 2 < _MIN_EVEN_CYCLES:
        return None
    # In each component, the side with the first id is the source side, so that row order is irrelevant.
    first_ranks = np.full(component_count, num_nodes)
    np.minimum.at(first_ranks, own, rank_ids(graph.ids))
    return np.where(sides == _NO_SIDE, sides, first_ranks[own] > first_ranks[opposite]).astype(np.int8)


@dataclass(frozen=True, eq=False)
class NodeKinds:
    """A partition of the nodes. Two nodes could be linked only if some edge joins their kinds."""

    codes: np.ndarray
    """int64 [nodes]: the kind of each node. Nodes in different `parts` have different kinds."""
    joined: csr_array
    """bool [kinds, kinds]: the kinds that each kind may be linked to."""

    @classmethod
    def from_graph(cls, graph: TextGraph) -> Self:
        """Combine the parts of `graph` with its declared kinds, or else with its sides if it is bipartite."""
        sides = infer_sides(graph) if graph.node_kinds is None else None
        codes = np.asarray(graph.node_kinds.indices) if graph.node_kinds is not None else sides
        codes = np.zeros(graph.num_nodes, np.int64) if codes is None else codes.astype(np.int64)
        if graph.parts is not None:
            codes += graph.parts.astype(np.int64) * (3 if sides is not None else codes.max() + 1)
        if (kind_count := int(codes.max()) + 1) == 1:
            return cls(codes, csr_array(np.ones((1, 1), bool)))
        is_link = graph.sources != graph.targets
        first, second = codes[graph.sources[is_link]], codes[graph.targets[is_link]]
        first, second = np.divmod(deduplicate_keys(compute_pair_keys(first, second, kind_count)), kind_count)
        rows, columns = np.append(first, second), np.append(second, first)
        if sides is not None:  # A node without edges has no known side. It is offered targets, and is never offered.
            unknown = np.unique(codes[sides == _NO_SIDE])
            rows, columns = np.append(rows, unknown), np.append(columns, unknown - _NO_SIDE + _TARGET_SIDE)
        return cls(codes, csr_array((np.ones(len(rows), bool), (rows, columns)), shape=(kind_count, kind_count)))

    @property
    def kind_count(self) -> int:
        return self.joined.shape[0]

    @cached_property
    def _members(self) -> list[np.ndarray]:
        return np.split(np.argsort(self.codes, kind="stable"), np.bincount(self.codes).cumsum())

    def list_targets(self, kind: int) -> np.ndarray:
        """Return the sorted indices of the nodes that a node of `kind` could be linked to."""
        kinds = self.joined.indices[self.joined.indptr[kind] : self.joined.indptr[kind + 1]]
        return np.sort(np.concatenate([np.empty(0, np.int64), *(self._members[other] for other in kinds)]))
