"""The explanation of one graph's prediction."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from nodelore.pipeline.columns import Column, to_keys
from nodelore.pipeline.errors import DataError
from nodelore.pipeline.ids import find_indices


@dataclass(frozen=True)
class GraphExplanation:
    """One row of `Run.explanations` for a graph run.

    Attributes:
        id: The graph's id.
        prediction: The class, or the number.
        wide_share: The bag's fraction of the absolute contributions. The network has the rest.
        substructures: The name, contribution and node ids of each top substructure.
        nodes: The id and contribution of each top node.
    """

    id: Any
    prediction: Any
    wide_share: float
    substructures: list[tuple[str, float, list[Any]]]
    nodes: list[tuple[Any, float]]

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> Self:
        """Convert a `row` of the table of explanations."""
        substructures = [(item["substructure"], item["contribution"], item["nodes"]) for item in row["substructures"]]
        nodes = [(item["id"], item["contribution"]) for item in row["nodes"]]
        return cls(row["id"], row["prediction"], row["wide_share"], substructures, nodes)

    def __str__(self) -> str:
        return "\n".join(
            [
                f"Graph {self.id}: {self.prediction} (Wide {self.wide_share:.0%})",
                *(f"  {contribution:+.3f}  {name}" for name, contribution, _ in self.substructures),
                *(f"  {contribution:+.3f}  node {node_id}" for node_id, contribution in self.nodes),
            ]
        )


def find_graph_rows(graph_ids: pa.Array, ids: Any) -> np.ndarray:
    """Return the index in `graph_ids` of each of `ids`, or all indices if `ids` is None."""
    if ids is None:
        return np.arange(len(graph_ids))
    requested_ids = to_keys(ids if isinstance(ids, Column) else pa.array(ids))
    if len(unknown := np.flatnonzero((rows := find_indices(requested_ids, graph_ids)) < 0)):
        raise DataError(
            f'ids, entry {unknown[0] + 1}: "{requested_ids[unknown[0]]}" is not among the graphs. '
            f'Use the ids of the graph table, whose first is "{graph_ids[0]}".'
        )
    return rows
