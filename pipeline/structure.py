"""The structure of a graph: its node ids, and the endpoints of each edge as node indices."""

import logging
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodelore.pipeline.columns import get_parent_indices, is_list, to_array, to_keys, try_cast_integers
from nodelore.pipeline.errors import DataError, format_row_count
from nodelore.pipeline.graph_config import GraphConfig
from nodelore.pipeline.ids import concatenate_ids, find_indices, read_id_column, read_node_ids, strip_decimal_suffix
from nodelore.pipeline.labels import read_list_column
from nodelore.pipeline.rows import Rows, Tables, find_endpoint_columns, find_id_column

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Structure:
    """The ids and endpoints of a graph, and the remaining columns of its tables."""

    ids: pa.Array
    sources: np.ndarray
    targets: np.ndarray
    nodes: Rows
    edges: Rows
    resolved_columns: dict[str, str]
    """The column that was read for each of the settings id, source, target and neighbours."""
    dropped_edge_count: int = 0


def require_id_column(nodes: Rows, requested: str | None) -> str:
    """Return the name of the column `requested` in `nodes`, or of the default id column, or raise a DataError."""
    if name := nodes.require_column(requested, "id") if requested else find_id_column(nodes.table.column_names):
        return name
    raise DataError(f"{nodes.name} has no id column. Set id to one of: {', '.join(nodes.table.column_names[:20])}.")


def require_endpoint_columns(edges: Rows, source: str | None, target: str | None) -> tuple[str, str]:
    """Return the names of the columns `source` and `target` in `edges`, or of their defaults, or raise a DataError."""
    source = source and edges.require_column(source, "source")
    target = target and edges.require_column(target, "target")
    if names := find_endpoint_columns(edges.table.column_names, source, target):
        return names
    raise DataError(
        f"{edges.name} has no source and target columns. Name them in its first row, or set source and target "
        f"to two of: {', '.join(edges.table.column_names[:20])}."
    )


def build_structure(tables: Tables, config: GraphConfig) -> Structure:
    """Map the edge endpoints in `tables` to node indices, using the columns in `config`. Either table may be absent."""
    if tables.joined:
        default_config = config.model_copy(update=dict.fromkeys(("id", "source", "target")))
        return replace(build_structure(replace(tables, joined=False), default_config), resolved_columns={})
    nodes, edges, resolved = tables.nodes, tables.edges, {}
    if nodes is not None:
        if not len(nodes.table):
            raise DataError(f"{nodes.name} has no rows. A graph needs at least one node.")
        resolved["id"] = require_id_column(nodes, config.id)
        ids = read_node_ids(nodes, resolved["id"])
        if str(ids[-1]).casefold() in ("total", "totals", "grand total"):
            raise DataError(
                f'{nodes.format_location(len(ids) - 1)}: "{ids[-1]}" looks like a row of totals. '
                "Remove it, or move it up from the last row if it is a node."
            )
        if edges is None and (neighbour_column := _find_neighbour_column(nodes, config)):
            resolved["neighbours"] = neighbour_column
            edges = read_neighbour_edges(nodes, neighbour_column, ids, config.list_separator)
        nodes = nodes.drop_columns(*resolved.values())
    if edges is None or (nodes and not edges.table.num_columns):
        assert nodes is not None
        empty = np.empty(0, np.int32)
        return Structure(ids, empty, empty, nodes, Rows(pa.table({}), "the edges"), resolved)

    names = require_endpoint_columns(edges, config.source, config.target) if tables.edges else ("source", "target")
    if tables.edges:
        resolved["source"], resolved["target"] = names
    endpoint_ids = concatenate_ids(*(read_id_column(edges, name) for name in names))
    edges = edges.drop_columns(*names)
    if nodes is None:
        if not len(endpoint_ids):
            raise DataError(f"{edges.name} has no rows. A graph needs at least one node.")
        ids = pc.unique(endpoint_ids)
        if edges.untyped and strip_decimal_suffix(ids) is not ids:
            ids = pc.unique(endpoint_ids := strip_decimal_suffix(endpoint_ids))
        ids, nodes = (try_cast_integers(ids) if edges.untyped else ids).sort(), Rows(pa.table({}), edges.name)
    edge_index = find_indices(endpoint_ids, ids).reshape(2, -1)
    structure = Structure(ids, edge_index[0], edge_index[1], nodes, edges, resolved)
    return _handle_unknown_nodes(structure, endpoint_ids, config) if edge_index.min(initial=0) < 0 else structure


def _handle_unknown_nodes(structure: Structure, endpoint_ids: pa.ChunkedArray, config: GraphConfig) -> Structure:
    """Apply the `unknown_nodes` policy to the endpoints whose index is -1."""
    nodes, edges = structure.nodes, structure.edges
    edge_index = np.stack([structure.sources, structure.targets])
    is_dangling = edge_index.min(axis=0) < 0
    dangling_count = int(is_dangling.sum())
    if config.unknown_nodes == "add":
        unknown_ids = pc.unique(endpoint_ids.filter(edge_index.ravel() < 0))
        ids = to_array(concatenate_ids(structure.ids, unknown_ids.sort()))
        logger.warning("Added %d nodes that %s names and %s lacks.", len(unknown_ids), edges.name, nodes.name)
        padded_rows = pa.array(np.arange(len(ids)), mask=np.arange(len(ids)) >= len(structure.ids))
        sources, targets = find_indices(endpoint_ids, ids).reshape(2, -1)
        return replace(structure, ids=ids, sources=sources, targets=targets, nodes=nodes.take_rows(padded_rows))
    if config.unknown_nodes == "drop":
        logger.warning(
            "Dropped the rows of %s whose endpoints are not in %s: %d.", edges.name, nodes.name, dangling_count
        )
        sources, targets = edge_index.compress(~is_dangling, axis=1)
        edges = edges.take_rows(pa.array(np.flatnonzero(~is_dangling)))
        return replace(structure, sources=sources, targets=targets, edges=edges, dropped_edge_count=dangling_count)
    row = int(is_dangling.argmax())
    endpoint = int(edge_index[0, row] >= 0)
    raise DataError(
        f"{edges.format_location(row)}: {('source', 'target')[endpoint]} "
        f'"{endpoint_ids[endpoint * len(is_dangling) + row]}" is not in {nodes.name} '
        f"({format_row_count(dangling_count)}). Add the nodes, or set unknown_nodes: drop or unknown_nodes: add."
    )


def _find_neighbour_column(nodes: Rows, config: GraphConfig) -> str | None:
    if config.neighbours:
        return nodes.require_column(config.neighbours, "neighbours")
    return None if config.nearest else nodes.find_column("neighbours", "neighbors")


def read_neighbour_edges(nodes: Rows, column_name: str, ids: pa.Array, separator: str | None) -> Rows:
    """Convert a column of adjacency lists to an edge table whose errors point to the node rows.

    Args:
        nodes: The node table.
        column_name: The column that lists the neighbours of each node.
        ids: The id of each row of `nodes`.
        separator: The delimiter within a cell. By default a comma, semicolon or vertical bar.
    """
    lists = read_list_column(nodes, column_name, separator)
    if not is_list(lists.type):
        values = to_array(to_keys(nodes.get_scalar_column(column_name)))
        lists = pc.split_pattern_regex(values.cast(pa.large_string()), "[,;|]")
    node_rows = get_parent_indices(lists)
    table = pa.table({"source": ids.take(node_rows), "target": lists.flatten()})
    edges = Rows(table, nodes.name, lambda row: nodes.format_location(int(node_rows[row])))
    return edges.take_rows(pc.indices_nonzero(to_keys(lists.flatten()).is_valid()))
