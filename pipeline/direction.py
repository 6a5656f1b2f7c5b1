"""Edge direction: what the settings or the source declare, or else what the order of an edge table reveals."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodelore.pipeline.columns import is_text, to_text
from nodelore.pipeline.graph import SplitRole, TextGraph
from nodelore.pipeline.rows import Rows, Tables

logger = logging.getLogger(__name__)

_DIRECTED_COLUMN = "__directed__"
"""The declared direction of each edge. As a column, it stays aligned when rows are dropped or concatenated."""
_MIN_EDGE_COUNT = 20
_MIN_ORDERED_FRACTION = 0.98
_MIN_AUTOCORRELATION = 0.25
_MIN_Z_SCORE = 3.0


def declare_direction(tables: Tables, directed: bool | Sequence[bool] | np.ndarray) -> Tables:
    """Record in `tables` whether their source declares the edges `directed`: one value for all, or one per edge."""
    if not (edges := tables.edges) or not edges.table.num_columns:
        return tables
    flags = np.asarray(directed, bool)
    table = edges.table.append_column(_DIRECTED_COLUMN, pa.array(np.broadcast_to(flags, len(edges.table)).copy()))
    return replace(tables, edges=edges.replace_table(table), directed=bool(flags.any()))


def extract_direction(edges: Rows, directed: bool) -> tuple[Rows, np.ndarray | None]:
    """Return `edges` without the column of `declare_direction`, and bool [edges] if their direction is declared.

    `directed` is `Tables.directed`, whose default of true declares nothing.
    """
    if _DIRECTED_COLUMN in edges.table.column_names:
        return edges.drop_columns(_DIRECTED_COLUMN), edges.table[_DIRECTED_COLUMN].fill_null(True).to_numpy()
    if not directed:
        return edges, np.zeros(len(edges.table), bool)
    # Gephi's CSV export declares the direction in the column Type.
    if (name := edges.find_column("type")) and is_text((column := edges.table[name]).type):
        values = set(pc.unique(column).to_pylist())
        if values and {str(value).lower() for value in values} <= {"directed", "undirected"}:
            return edges, pc.equal(pc.utf8_lower(column), "directed").to_numpy()
    return edges, None


def resolve_direction(graph: TextGraph, declared: np.ndarray | None, source_name: str) -> TextGraph:
    """Set the direction of `graph`, and record it in its config.

    Args:
        graph: The graph. Its `config.directed` takes precedence if it is true or false.
        declared: From `extract_direction`.
        source_name: The name of the edge table in messages.
    """
    directed, undirected_mask = graph.config.directed, None
    if not isinstance(directed, bool) and declared is not None:
        directed = bool(declared.any()) or not len(declared)
        undirected_mask = ~declared if directed and not declared.all() else None
    elif directed is None and _direction_encodes_label_order(graph):
        logger.warning(
            "%s is read as undirected: its edges follow the order of the nodes, which are sorted by label, so their "
            "direction would reveal the label. If the direction is real, set directed: true.",
            source_name,
        )
        directed = False
    config = graph.config.model_copy(update={"directed": directed is not False if undirected_mask is None else "mixed"})
    return replace(graph, config=config, directed=directed is not False, undirected_mask=undirected_mask)


def _direction_encodes_label_order(graph: TextGraph) -> bool:
    """Return whether the edges all ascend or all descend in a node order along which the labels are sorted."""
    labels, non_loops = graph.labels, graph.sources != graph.targets
    if not labels or non_loops.sum() < _MIN_EDGE_COUNT:
        return False
    sources, targets = graph.sources[non_loops], graph.targets[non_loops]
    out_degrees = np.bincount(sources, minlength=graph.num_nodes)
    if not out_degrees[targets].any():
        return False  # Sources and targets are two kinds of node, such as users and items.
    if min(out_degrees.max(), np.bincount(targets).max()) == 1:
        return False  # In a rooted tree, the root determines the direction.
    rows = np.flatnonzero(labels.is_labelled & (labels.splits[0] != SplitRole.TEST))
    for ranks in _iter_node_ranks(graph.ids):
        if abs(2 * np.mean(ranks[sources] < ranks[targets]) - 1) < 2 * _MIN_ORDERED_FRACTION - 1:
            continue
        is_node_label = labels.table_name == "nodes"
        for row_ranks in [ranks] if is_node_label else [ranks[graph.sources], ranks[graph.targets]]:
            if _is_autocorrelated(labels.codes[rows[np.argsort(row_ranks[rows], kind="stable")]]):
                return True
    return False


def _iter_node_ranks(ids: pa.Array) -> Iterator[np.ndarray]:
    """Yield each node's rank by row, by id as text, and by id with shorter ids first, as in n9 < n10."""
    yield np.arange(len(ids))
    keys = pa.table({"length": pc.utf8_length(text := to_text(ids)), "text": text})
    for names in (["text"], ["length", "text"]):
        yield np.argsort(pc.sort_indices(keys, [(name, "ascending") for name in names]).to_numpy())


def _is_autocorrelated(values: np.ndarray) -> bool:
    """Return whether consecutive `values` (label codes or multi-hot rows) are significantly similar."""
    if len(values) < 2:
        return False
    max_ratio = 1 - max(_MIN_AUTOCORRELATION, _MIN_Z_SCORE / len(values) ** 0.5)
    if values.ndim == 1:
        expected_change_rate = 1 - np.square(np.bincount(values) / len(values)).sum()
        if np.mean(values[1:] != values[:-1]) < max_ratio * expected_change_rate:
            return True
    numbers = values.astype(np.float64)  # The codes of a numeric label are its ranks.
    return bool(np.square(np.diff(numbers, axis=0)).mean() < max_ratio * 2 * numbers.var(axis=0).mean())
