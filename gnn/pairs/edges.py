"""Edges and queries as plain arrays."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodelore.pipeline.errors import DataError, suggest_choice
from nodelore.pipeline.graph import TextGraph
from nodelore.pipeline.lookup import mix_bits

ANY_TYPE = -1


@dataclass(frozen=True, eq=False)
class Edges:
    """The edges of a graph, or pairs to score. Every field has one entry per edge.

    Attributes:
        sources: int64 node indices.
        targets: int64 node indices.
        times: float64. An edge without a time is at -inf. A query without a time is at +inf.
        types: int64 indices into the trained edge types, or `ANY_TYPE`.
        is_undirected: bool: whether the edge also stands for its reverse.
        rows: int64: the index of the graph's edge, or -1 for a pair that is not one.
    """

    sources: np.ndarray
    targets: np.ndarray
    times: np.ndarray
    types: np.ndarray
    is_undirected: np.ndarray
    rows: np.ndarray

    @classmethod
    def from_graph(cls, graph: TextGraph, type_names: Sequence[str] = ()) -> Self:
        """Return all edges of `graph`. A type that is not in `type_names` becomes `ANY_TYPE`."""
        count, times, mask = graph.num_edges, graph.edge_times, graph.get_undirected_mask()
        return cls(
            graph.sources.astype(np.int64),
            graph.targets.astype(np.int64),
            np.full(count, -np.inf) if times is None else np.where(np.isnan(times), -np.inf, times),
            _find_types(graph.edge_types, type_names, count),
            np.zeros(count, bool) if mask is None else mask,
            np.arange(count),
        )

    @classmethod
    def from_request(
        cls,
        graph: TextGraph,
        sources: np.ndarray,
        targets: np.ndarray,
        times: np.ndarray | None = None,
        types: pa.Array | None = None,
        type_names: Sequence[str] = (),
    ) -> Self:
        """Return queries on `graph`. `sources`, `targets`, `times` and `types` are as in `BoundPredictor.score_pairs`.

        Raises:
            DataError: If `type_names`, the trained types, is not empty and lacks one of `types`.
        """
        count, codes = len(sources), _find_types(types, type_names, len(sources))
        if types is not None and type_names and len(rows := np.flatnonzero((codes < 0) & np.asarray(types.is_valid()))):
            name = types[rows[0]].as_py()
            raise DataError(
                f'Pair {rows[0] + 1} has the type "{name}", which no training edge has. '
                + suggest_choice(name, type_names)
            )
        return cls(
            np.array(sources, np.int64),
            np.array(targets, np.int64),
            np.full(count, np.inf) if times is None else np.where(np.isnan(times), np.inf, times),
            codes,
            np.full(count, not graph.directed),
            np.full(count, -1),
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Return the edges of all `parts`, in order."""
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, indices: np.ndarray | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[indices] for field in fields(self)))

    def swap_endpoints(self) -> Self:
        """Return the edges with their endpoints swapped."""
        return replace(self, sources=self.targets, targets=self.sources)

    def add_reverses(self) -> Self:
        """Append the reverse of each undirected edge."""
        return self.concatenate([self, self[self.is_undirected].swap_endpoints()])

    def sort_by_time(self, id_ranks: np.ndarray) -> Self:
        """Order by time, and then by the `id_ranks` [nodes] of the endpoints, so that row order is irrelevant."""
        pair_keys = id_ranks[self.sources] * len(id_ranks) + id_ranks[self.targets]
        return self[np.lexsort((self.types, pair_keys, self.times))]

    def hash_pairs(self, id_hashes: np.ndarray) -> np.ndarray:
        """Return uint64 [edges]: a hash of the endpoints' `id_hashes` [nodes], equal for both directions."""
        return mix_bits(id_hashes[self.sources] + id_hashes[self.targets])

    def hash_edges(self) -> np.ndarray:
        """Return uint64 [edges]: a hash of the source, the target, the time and the type."""
        hashes = np.zeros(len(self), np.uint64)
        for column in (self.sources, self.targets, self.times + 0.0, self.types):  # The addition normalises -0.0.
            hashes = mix_bits(hashes + column.view(np.uint64) + np.uint64(1))
        return hashes

    def find_edges(self, queries: Self) -> np.ndarray:
        """Return the index of the first edge that equals each of `queries` in `hash_edges`, or -1."""
        return pc.index_in(queries.hash_edges(), value_set=pa.array(self.hash_edges())).fill_null(-1).to_numpy()

    def split_chunks(self, max_size: int) -> list[Self]:
        """Return at least one consecutive chunk of at most `max_size` edges."""
        return [self[start : start + max_size] for start in range(0, max(1, len(self)), max_size)]

    def average_directions(self, outputs: np.ndarray) -> np.ndarray:
        """Reduce `outputs`, with one row per edge of `add_reverses`, to the mean of each edge's directions."""
        means = outputs[: len(self)].copy()
        means[self.is_undirected] = (means[self.is_undirected] + outputs[len(self) :]) / 2
        return means


def list_type_names(graphs: Collection[TextGraph]) -> list[str]:
    """Return the sorted edge types of `graphs`, or [] unless each graph has types and there are several."""
    columns = [graph.edge_types for graph in graphs if graph.edge_types is not None]
    names = {name for column in columns for name in column.dictionary.cast(pa.string()).to_pylist()}
    return sorted(names) if len(columns) == len(graphs) and len(names) > 1 else []


def _find_types(types: pa.Array | None, type_names: Sequence[str], count: int) -> np.ndarray:
    if types is None or not type_names:
        return np.full(count, ANY_TYPE)
    indices = pc.index_in(types.cast(pa.string()), value_set=pa.array(type_names, pa.string()))
    return np.array(indices.fill_null(ANY_TYPE), np.int64)
