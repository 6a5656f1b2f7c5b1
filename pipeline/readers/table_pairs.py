"""Combining a node source and an edge source, either of which may contain a complete graph."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from nodelore.pipeline.columns import to_array
from nodelore.pipeline.errors import DataError
from nodelore.pipeline.graph_config import EdgeKind
from nodelore.pipeline.ids import find_indices, read_id_column
from nodelore.pipeline.readers.base import ReadOptions, read_source
from nodelore.pipeline.readers.kinds import join_kinds
from nodelore.pipeline.rows import Tables

log = logging.getLogger(__name__)


def combine_sources(node_source: Any, edge_source: Any, options: ReadOptions) -> Tables:
    """Read `node_source` and `edge_source` with `options`, and warn of a table in either that remains unused.

    Without `node_source`, the nodes that `edge_source` declares are used, so that isolated nodes are kept.
    """
    tables = Tables(None, None)
    is_one_file = isinstance(node_source, Path) and isinstance(edge_source, Path) and node_source == edge_source
    nodes = None
    if node_source is not None:
        node_options = replace(options, target="nodes")
        node_tables = read_source(node_source, node_options)
        nodes = node_options.select_rows(node_tables, "the table of nodes")
        if node_tables.edges and not is_one_file:
            log.warning(
                "%s is set as nodes, so its %d edges are ignored. Set it as path to read them.",
                node_source,
                len(node_tables.edges.table),
            )
    if edge_source is not None:
        edge_options = replace(options, target="edges")
        tables = read_source(edge_source, edge_options)
        if nodes and tables.nodes and not is_one_file:
            log.warning("The nodes that %s declares are ignored, because nodes is set to %s.", edge_source, nodes.name)
        tables = replace(tables, edges=edge_options.select_rows(tables, "the table of edges"))
    return resolve_id_spaces(replace(tables, nodes=nodes or tables.nodes))


def resolve_id_spaces(tables: Tables) -> Tables:
    """Keep apart the sources and targets in `tables` that have equal ids in different ID spaces."""
    if not (edges := tables.edges) or len(set(edges.id_spaces)) < 2 or tables.joined:
        return tables
    names = [name for name in ("source", "target") if name in edges.table.column_names]
    if len(names) < 2:
        return tables
    sources, targets = (read_id_column(edges, name) for name in names)
    if find_indices(sources, to_array(targets)).max(initial=-1) < 0:
        return tables
    source_kind, target_kind = (id_space or "node" for id_space in edges.id_spaces)
    if tables.nodes:
        raise DataError(
            f"{edges.name} has equal ids in the ID spaces {source_kind} and {target_kind}, which one node table cannot "
            f"distinguish. Set nodes: {{{source_kind}: FILE, {target_kind}: FILE}}."
        )
    return join_kinds({}, [("edge", edges, EdgeKind(source_kind=source_kind, target_kind=target_kind))])
