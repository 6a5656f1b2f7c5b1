"""The entry points that read settings, files or objects into a TextGraph."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nodelore.pipeline.assemble import assemble_graph
from nodelore.pipeline.columns import concatenate_text, release_memory, to_text
from nodelore.pipeline.describe import check_templates
from nodelore.pipeline.direction import extract_direction, resolve_direction
from nodelore.pipeline.errors import ConfigError, DataError, format_row_count
from nodelore.pipeline.graph import TextGraph
from nodelore.pipeline.graph_config import EdgeKind, GraphConfig
from nodelore.pipeline.graph_table import assemble_collection, has_graph_labels
from nodelore.pipeline.ids import find_indices, read_id_column
from nodelore.pipeline.readers.registry import read_table
from nodelore.pipeline.rows import Tables, find_endpoint_columns
from nodelore.pipeline.settings import parse_settings
from nodelore.pipeline.sources import InMemorySources, open_tables
from nodelore.pipeline.sql_config import is_sql_query, nest_sql_query
from nodelore.pipeline.structure import build_structure, require_endpoint_columns
from nodelore.pipeline.times import parse_times

logger = logging.getLogger(__name__)

_SOURCE_KEYS = ("nodes", "edges", "path", "dataset", "graph_table")


def read(source: Any = None, /, *, nodes: Any = None, edges: Any = None, **settings: Any) -> TextGraph:
    """Read and validate a graph.

    Args:
        source: A whole graph: a file or directory, or a DGL, PyG or NetworkX graph.
        nodes: The node table: a path, a SQL query as `{"url": ..., "query": ...}`, a data frame, an Arrow table or a
            Hugging Face dataset, or a dict of these.
        edges: The edge table, in the same forms.
        settings: Any key of `GraphConfig`, such as `label`, `text`, or `source` for the column of that name.
            `graph_table` may also be a table in memory.
    """
    graph_table = settings.pop("graph_table", None)
    paths, objects = _partition_sources(path=source, nodes=nodes, edges=edges, graph_table=graph_table)
    return read_graph(parse_settings(GraphConfig, settings | paths), objects)


def read_graph(config: GraphConfig, objects: InMemorySources | None = None) -> TextGraph:
    """Read the graph that `config` describes, with any in-memory `objects` substituted for its paths.

    The graph's config has absolute paths if those alone reproduce the graph, and otherwise none.
    """
    with open_tables(config, objects or {}) as tables:
        graph = _build_graph(tables, config, labelled=True)
    del tables
    release_memory()
    return replace(graph, config=graph.config.drop_paths() if objects else graph.config.resolve_paths(Path.cwd()))


def read_for_prediction(
    trained_config: GraphConfig,
    source: Any = None,
    /,
    *,
    nodes: Any = None,
    edges: Any = None,
    classes: Mapping[Any, str] | Sequence[Any] | None = None,
    **settings: Any,
) -> TextGraph:
    """Read new data with the columns and templates of a trained graph. Labels are not read.

    Args:
        trained_config: The config of the trained graph. Its files are read again if no data is passed.
        source: A whole graph as for `read`, or a TextGraph.
        nodes: The node table, as for `read`.
        edges: The edge table, as for `read`.
        classes: Class names, or a mapping to their descriptions. The graph becomes a holdout with these classes.
        settings: Overrides of `trained_config`.
    """
    if classes is not None:
        settings |= {"holdout": True, "classes": classes}
    if isinstance(source, TextGraph):
        return _apply_trained_config(source, trained_config, settings)
    nodes = _apply_table_name(trained_config.nodes, nodes, "nodes")
    edges = _apply_table_name(trained_config.edges, edges, "edges")
    graph_table = settings.pop("graph_table", None)
    paths, objects = _partition_sources(path=source, nodes=nodes, edges=edges, graph_table=graph_table)
    # A run without `directed` was trained with every edge directed, whatever its file declares.
    inherited = trained_config.model_dump() | {"directed": trained_config.directed is None or trained_config.directed}
    if paths or objects or settings.keys() & _SOURCE_KEYS:
        paths = _merge_trained_kinds(paths, inherited)
        inherited |= dict.fromkeys(_SOURCE_KEYS if edges is None else (*_SOURCE_KEYS, "neighbours", "nearest"))
    elif trained_config == trained_config.drop_paths() and not trained_config.dataset:
        raise ConfigError("This run was trained on data in memory. Give the nodes and edges to predict for.")
    config: GraphConfig = parse_settings(GraphConfig, inherited | settings | paths)
    with open_tables(config, objects) as tables:
        return _build_graph(tables, _reset_missing_columns(config, tables), labelled=False)


def read_pairs(pairs: Any, graph: TextGraph) -> dict[str, Any]:
    """Read `pairs`, an edge table or a list of pairs of ids.

    Returns:
        `sources` and `targets`, as int32 indices in `graph`. If both `pairs` and `graph` have them, also `times`, as
        in `graph.edge_times`, and `types`, as strings.
    """
    rows = read_table(pairs, "edges", GraphConfig(encoding=graph.config.encoding))
    edge_kinds = list(graph.config.edges.values()) if isinstance(graph.config.edges, dict) else []
    edge_kind = edge_kinds[0] if len(edge_kinds) == 1 else EdgeKind()
    requested = edge_kind.source or graph.config.source, edge_kind.target or graph.config.target
    names = find_endpoint_columns(rows.table.column_names, *requested) or require_endpoint_columns(rows, None, None)
    endpoints = []
    for name, node_kind in zip(names, (edge_kind.source_kind, edge_kind.target_kind), strict=True):
        ids = read_id_column(rows, name)
        indices = find_indices(ids, graph.ids)
        if node_kind:  # An id may be written as in the edge table, without its kind prefix.
            indices = np.maximum(indices, find_indices(concatenate_text(f"{node_kind}/", to_text(ids)), graph.ids))
        if len(unknown := np.flatnonzero(indices < 0)):
            raise DataError(
                f'{rows.format_location(int(unknown[0]))}: {name} "{ids[unknown[0]]}" is not among the nodes '
                f"({format_row_count(len(unknown))}). Add it to the node table."
            )
        endpoints.append(indices)
    columns: dict[str, Any] = {"sources": endpoints[0], "targets": endpoints[1]}
    if graph.edge_times is not None and (time_column := rows.find_column(str(graph.config.time), "time")):
        columns["times"] = parse_times(rows, time_column)
    if graph.edge_types is not None and (type_column := rows.find_column(str(graph.config.type), "type")):
        columns["types"] = to_text(rows.get_scalar_column(type_column))
    return columns


def _build_graph(tables: Tables, config: GraphConfig, *, labelled: bool) -> TextGraph:
    """Assemble `tables` as in `assemble_graph`, and resolve the direction of the edges."""
    edges, declared = extract_direction(tables.edges, tables.directed) if tables.edges else (None, None)
    if has_graph_labels(tables, config):
        if config.directed is None and declared is None:  # A bond table lists each bond once, in any orientation.
            config = config.model_copy(update={"directed": False})
        graph = assemble_collection(replace(tables, edges=edges), config, labelled=labelled)
    elif config.label_columns or config.graph_table:
        raise ConfigError("graph_table and label_columns need labels on graphs. Set task: graph, or remove them.")
    else:
        graph = assemble_graph(replace(tables, edges=edges), config, labelled=labelled)
    if declared is not None and graph.dropped_edge_count and declared.any() != declared.all():
        _, declared = extract_direction(build_structure(tables, config).edges, tables.directed)
    return resolve_direction(graph, declared, edges.name if edges else "The graph")


def _partition_sources(**sources: Any) -> tuple[dict[str, Any], InMemorySources]:
    """Separate paths and SQL queries, which go into the config, from tables and graphs in memory."""
    paths: dict[str, Any] = {}
    objects: InMemorySources = {}
    for key, source in sources.items():
        if isinstance(source, str | os.PathLike):
            paths[key] = os.fspath(source)
        elif key != "path" and is_sql_query(source):
            paths[key] = source
        elif key in ("nodes", "edges") and _is_table_mapping(source):
            paths[key] = {}
            for name, table in source.items():
                table = nest_sql_query(table) if type(table) is dict and is_sql_query(table) else table
                entry = dict(table) if type(table) is dict and "path" in table else {"path": table}
                if not (isinstance(entry["path"], str | os.PathLike) or is_sql_query(entry["path"])):
                    objects[key, name], entry["path"] = entry["path"], None
                paths[key][name] = entry
        elif source is not None:
            objects[key, None] = source
    return paths, objects


def _apply_table_name(trained_source: Any, source: Any, key: str) -> Any:
    """Give an unnamed table the name, and so the kinds, of the trained graph's only named table."""
    if not isinstance(trained_source, dict) or source is None or _is_table_mapping(source):
        return source
    if len(trained_source) > 1:
        raise ConfigError(
            f"This run has several tables of {key}. Give {key} as a dict of: {', '.join(trained_source)}."
        )
    return dict.fromkeys(trained_source, source)


def _merge_trained_kinds(paths: dict[str, Any], trained: dict[str, Any]) -> dict[str, Any]:
    """Give each named table the columns and template of the trained table with that name."""
    if _is_table_mapping(trained["nodes"]) and not _is_table_mapping(paths.get("nodes")):
        raise ConfigError(f"This run has named node tables. Give nodes as a dict of: {', '.join(trained['nodes'])}.")
    return paths | {
        key: {name: trained[key].get(name, {}) | kind for name, kind in paths[key].items()}
        for key in ("nodes", "edges")
        if _is_table_mapping(trained[key]) and _is_table_mapping(paths.get(key))
    }


def _is_table_mapping(source: Any) -> bool:
    """Return whether `source` is a dict of tables, as opposed to a dict of columns or a SQL query."""
    return (
        type(source) is dict
        and not is_sql_query(source)
        and all(
            isinstance(value, str | os.PathLike | Mapping) or hasattr(value, "columns") or hasattr(value, "features")
            for value in source.values()
        )
    )


def _reset_missing_columns(config: GraphConfig, tables: Tables) -> GraphConfig:
    """Unset the settings whose columns `tables` lack, so that the default column names apply."""
    rows_by_key = {"id": tables.nodes, "parts": tables.nodes, "source": tables.edges, "target": tables.edges}
    updates: dict[str, Any] = {
        key: None
        for key, rows in rows_by_key.items()
        if not tables.joined and rows and (name := getattr(config, key)) and not rows.find_column(name)
    }
    if (edges := tables.edges) and len(edges.table):
        if config.weight:
            edges.require_column(config.weight, "trained graph's weight")
        if config.type and not edges.find_column(config.type):
            logger.warning(
                '%s has no "%s" column, unlike the trained graph. Its edges get no type.', edges.name, config.type
            )
            updates["type"] = False
    return config.model_copy(update=updates)


def _apply_trained_config(graph: TextGraph, trained_config: GraphConfig, settings: dict[str, Any]) -> TextGraph:
    """Apply the templates and weighting of `trained_config`, then `settings`, to a graph that is already read."""
    updates = {key: getattr(trained_config, key) for key in ("text", "edge_text", "max_neighbours", "column_types")}
    updates["nearest"] = None if graph.num_edges else trained_config.nearest
    if isinstance(trained_config.nodes, dict):
        updates["nodes"] = trained_config.nodes
    if invalid_keys := settings.keys() - {*updates, "classes", "holdout"}:
        raise ConfigError(f"This graph has been read already. Give {min(invalid_keys)} to nodelore.read.")
    overrides: GraphConfig = parse_settings(GraphConfig, settings)
    updates |= {key: getattr(overrides, key) for key in settings}
    weights = graph.weights if trained_config.weight else None
    if not trained_config.directed:  # None stands for a run that was trained with every edge directed.
        updates["directed"] = trained_config.directed is None
        graph = replace(graph, directed=updates["directed"], undirected_mask=None)
    graph = replace(graph, config=graph.config.model_copy(update=updates), weights=weights, labels=None)
    check_templates(graph)
    return graph
