"""The links of each source node, latest first."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

MAX_HISTORY_LENGTH = 512
"""The latest links of a source that similarities use. The cost of co-occurrences is quadratic in it."""
_MIN_WEIGHT = 0.01


@dataclass(frozen=True, eq=False)
class Histories:
    """One row of links per source, in CSR layout. A repeated link has one entry per edge.

    Attributes:
        indptr: int64 [rows + 1].
        targets: [links]: indices into the candidate targets.
        times: float64 [links], descending within a row. They are all 0 if the edges have no times.
        edge_indices: [links]: the index of each link's edge in the graph.
        target_count: The number of candidate targets.
    """

    indptr: np.ndarray
    targets: np.ndarray
    times: np.ndarray
    edge_indices: np.ndarray
    target_count: int

    @property
    def row_count(self) -> int:
        return len(self.indptr) - 1

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.indptr)

    @cached_property
    def rows(self) -> np.ndarray:
        """The row of each link."""
        return np.repeat(np.arange(self.row_count), self.lengths)

    @cached_property
    def positions(self) -> np.ndarray:
        """The index of each link in its row. The latest has 0."""
        return np.arange(len(self.targets)) - self.indptr[self.rows]

    @cached_property
    def latest_times(self) -> np.ndarray:
        """The time of each row's latest link, or NaN."""
        return np.where(self.lengths > 0, np.append(self.times, np.nan)[self.indptr[:-1]], np.nan)

    @cached_property
    def links(self) -> csr_array:
        """float32 [rows, target_count]: 1 for each linked pair."""
        return self.build_matrix(np.ones(len(self.targets))).sign()

    def build_matrix(self, weights: np.ndarray) -> csr_array:
        """Return float32 [rows, target_count]: the sum of the `weights` [links] of each pair, without zeros."""
        mask = weights > 0
        endpoints = self.rows[mask].astype(np.int32), self.targets[mask].astype(np.int32)
        return csr_array((weights[mask].astype(np.float32), endpoints), (self.row_count, self.target_count))

    def weigh_links(self, decay: float) -> csr_array:
        """Return float32 [rows, target_count] with `decay` to the power of the number of later links.

        Links at the same time share the mean of their weights, since their order is arbitrary.
        """
        if decay == 1:
            return self.build_matrix(self.positions < MAX_HISTORY_LENGTH).sign()
        ties = np.cumsum((self.positions == 0) | (np.diff(self.times, prepend=np.inf) != 0)) - 1
        weights = (np.bincount(ties, decay**self.positions) / np.bincount(ties))[ties]
        is_kept = ((weights >= _MIN_WEIGHT) | (ties == ties[self.indptr[self.rows]])) & (weights > 0)
        return self.build_matrix(weights * is_kept * (self.positions < MAX_HISTORY_LENGTH))

    def select_links(self, mask: np.ndarray) -> Self:
        """Keep all rows, and the links where `mask`, bool [links], is true."""
        return self._take_links(np.append(0, mask.cumsum())[self.indptr], mask)

    def select_rows(self, row_indices: np.ndarray) -> Self:
        """Return the rows `row_indices`, in that order."""
        lengths = self.lengths[row_indices]
        indptr = np.append(0, lengths.cumsum())
        offsets = np.repeat(self.indptr[row_indices] - indptr[:-1], lengths)
        return self._take_links(indptr, offsets + np.arange(indptr[-1]))

    def _take_links(self, indptr: np.ndarray, index: np.ndarray) -> Self:
        return type(self)(indptr, self.targets[index], self.times[index], self.edge_indices[index], self.target_count)
