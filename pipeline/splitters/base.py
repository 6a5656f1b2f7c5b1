"""The interface of a split strategy, and its input."""

import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self

import numpy as np
import pyarrow as pa

from nodelore.pipeline.graph import TextGraph, compute_pair_keys
from nodelore.pipeline.lookup import mix_bits
from nodelore.pipeline.rows import Rows
from nodelore.pipeline.splitters.groups import merge_groups


@dataclass(frozen=True, eq=False)
class Examples:
    """The nodes, or the edges, to split. Each splitter reads only the members that it needs."""

    ids: pa.Array
    """The node ids of the graph."""
    endpoints: tuple[np.ndarray, np.ndarray] | None = None
    """Source and target indices into `ids`, if the examples are edges."""
    strata: np.ndarray | None = None
    """int64 [examples]: the stratum within which a role is drawn, or -1 to leave the example unused."""
    rows: Rows | None = None
    """The input table, one row per example."""
    preset_roles: np.ndarray | None = None
    """int8 [splits, examples] of `SplitRole`, if the input specifies them."""
    times: np.ndarray | None = None
    """float64 [examples], NaN where unknown, if the split is chronological."""
    group_ids: np.ndarray | None = None
    """Integers [examples], equal for the rows of one `group`, of one part, or with the same free text."""
    is_pretrained: np.ndarray | None = None
    """bool [examples]: whether an earlier run trained on the example, so that it must not be held out."""

    @classmethod
    def from_edges(cls, graph: TextGraph) -> Self:
        """Describe all the edges of `graph`."""
        return cls(
            graph.ids,
            (graph.sources, graph.targets),
            preset_roles=graph.edge_splits,
            times=graph.edge_times,
            group_ids=graph.edge_groups,
            is_pretrained=graph.pretrained_edges,
        )

    @cached_property
    def keys(self) -> np.ndarray:
        """uint64 [examples]: hashes of the ids, so independent of row order and of an edge's direction."""
        encoded_ids = self.ids.cast(pa.large_string()).cast(pa.large_binary()).to_numpy(zero_copy_only=False)
        hashes = mix_bits(np.fromiter(map(zlib.crc32, encoded_ids), np.uint64, len(self.ids)))
        return hashes if self.endpoints is None else hashes[self.endpoints[0]] + hashes[self.endpoints[1]]

    @cached_property
    def groups(self) -> np.ndarray | None:
        """int64 [examples], equal for examples that must share a role; None if all are independent.

        All edges between two nodes form a group, because one would leak the label of another.
        """
        pair_keys = None if self.endpoints is None else compute_pair_keys(*self.endpoints, len(self.ids))
        return merge_groups([groups for groups in (pair_keys, self.group_ids) if groups is not None])


class Splitter(Protocol):
    """A deterministic strategy for splitting examples."""

    def assign_roles(self, examples: Examples) -> np.ndarray:
        """Return int8 [splits, examples] of `SplitRole`."""
