"""The rows of predictions.parquet in a link task."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from nodelore.gnn.pairs.edges import Edges
from nodelore.gnn.tasks.bound import decode_roles
from nodelore.pipeline.graph import SplitRole, TextGraph


def build_prediction_table(
    graph: TextGraph,
    examples: Mapping[SplitRole, tuple[Edges, np.ndarray]],
    scores: pa.Array,
    type_names: Sequence[str],
) -> pa.Table:
    """Return the rows of predictions.parquet.

    Args:
        graph: The graph.
        examples: The evaluated pairs of each role, and whether each is an edge.
        scores: Those of all `examples`, in order.
        type_names: The trained edge types. If there are any, the table has a `type` column.
    """
    pairs = Edges.concatenate([pairs for pairs, _ in examples.values()])
    roles = np.repeat(np.array(list(examples), np.int8), [len(pairs) for pairs, _ in examples.values()])
    columns = {"source": graph.ids.take(pairs.sources), "target": graph.ids.take(pairs.targets), "score": scores}
    columns |= {"linked": np.concatenate([y_true for _, y_true in examples.values()]) > 0, "split": decode_roles(roles)}
    if graph.edge_times is not None:
        columns["time"] = pa.array(pairs.times, mask=np.isinf(pairs.times))
    return pa.table(columns | ({"type": pa.array(type_names).take(pairs.types)} if type_names else {}))


def decode_directed_pairs(graph: TextGraph, kinds: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Decode the pair `keys` of `graph` in the direction of their edge, or else of most edges between their `kinds`."""
    pairs, edges = (
        Edges.from_request(graph, *np.divmod(keys, graph.num_nodes)),
        Edges.from_request(graph, graph.sources, graph.targets),
    )
    is_forward, is_backward = (edges.find_edges(arcs) >= 0 for arcs in (pairs, pairs.swap_endpoints()))
    kind_keys = np.sort(kinds[edges.sources] * len(kinds) + kinds[edges.targets])
    forward_counts, backward_counts = (
        np.searchsorted(kind_keys, keys, side="right") - np.searchsorted(kind_keys, keys)
        for keys in (kinds[arcs.sources] * len(kinds) + kinds[arcs.targets] for arcs in (pairs, pairs.swap_endpoints()))
    )
    is_reversed = ~is_forward & (is_backward | (backward_counts > forward_counts))
    return np.where(is_reversed, pairs.targets, pairs.sources), np.where(is_reversed, pairs.sources, pairs.targets)
