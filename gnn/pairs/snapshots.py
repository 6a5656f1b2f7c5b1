"""The graph as it was at a few fixed times, so that a network passes messages only along earlier edges."""

from dataclasses import dataclass, field

import numpy as np

from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.graph.subgraph import select_edges
from nodelore.gnn.scale.subgraphs import Subgraph

MID_TRAINING = 1
"""The index of the snapshot that has the earlier half of the training edges."""


def choose_snapshot_times(times: np.ndarray, is_train: np.ndarray) -> np.ndarray:
    """Return -inf, the median and the end of the `times` that `is_train` selects, the end of all `times`, and inf."""
    train_times = np.sort(times[is_train] if is_train.any() else times)
    end_times = np.nextafter([train_times[-1], times.max()], np.inf)
    return np.array([-np.inf, train_times[len(train_times) // 2], *end_times, np.inf])


@dataclass(frozen=True, eq=False)
class Snapshots:
    """Snapshot i has the edges of `data` whose `edge_times` are before `snapshot_times[i]`."""

    data: GraphData
    edge_times: np.ndarray
    snapshot_times: np.ndarray
    _cache: dict[int, GraphData] = field(default_factory=dict, init=False)

    def find_indices(self, times: np.ndarray) -> np.ndarray:
        """Return the index of the latest snapshot whose edges are all before each of `times`."""
        return np.searchsorted(self.snapshot_times, times, side="right") - 1

    def select_subgraph(self, subgraph: Subgraph) -> "Snapshots":
        """Return the snapshots of `subgraph`, which is a subgraph of `data`."""
        return Snapshots(subgraph.data, subgraph.select_edge_values(self.edge_times), self.snapshot_times)

    def get_data(self, index: int) -> GraphData:
        """Return the snapshot `index`."""
        if index not in self._cache:
            mask = self.edge_times < self.snapshot_times[index]
            self._cache[index] = self.data if mask.all() else select_edges(self.data, np.flatnonzero(mask))
        return self._cache[index]
