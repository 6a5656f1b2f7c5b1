"""Assembly of a collection of graphs whose labels are in a table with one row per graph."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodelore.pipeline.assemble import assemble_graph
from nodelore.pipeline.column_types import check_declared_names, resolve_column_settings, select_declared_types
from nodelore.pipeline.columns import to_array
from nodelore.pipeline.describe import check_templates
from nodelore.pipeline.errors import ConfigError, DataError, format_row_count
from nodelore.pipeline.graph import Labels, TextGraph
from nodelore.pipeline.graph_config import ColumnType, GraphConfig
from nodelore.pipeline.ids import find_indices, read_id_column, read_node_ids
from nodelore.pipeline.leaks import find_label_copies
from nodelore.pipeline.multitask_labels import MULTITASK_COLUMN, extract_multitask_labels
from nodelore.pipeline.rows import Rows, Tables, find_column, find_id_column, set_column
from nodelore.pipeline.splitters.column import is_split_column
from nodelore.pipeline.substructures import hash_parts

logger = logging.getLogger(__name__)

SCAFFOLD_COLUMN = "__scaffold__"
"""A column of the graph table whose values group a drawn split, unless `group` or `time` is set."""
GRAPH_PREFIX = "graphs."
"""Marks the keys of `column_types` that belong to the graph table."""

_PARTS_COLUMN_NAMES = ("graph", "graph_id", "part")
_LABEL_KEYS = ("label", "label_type", "positive_class", "labels_on", "split", "group", "time")
_MAX_INTEGER_CATEGORIES, _MAX_EXPANDED_ITEMS = 128, 16
_MAX_COPY_FRACTION = 0.05


def has_graph_labels(tables: Tables, config: GraphConfig) -> bool:
    """Return whether `config` selects graph labels, or `tables` have them and `config` names no other label."""
    if config.labels_on or config.graph_table or tables.graphs is None:
        return config.labels_on == "graphs" or (tables.graphs is not None and config.labels_on is None)
    return not config.label or bool(tables.graphs.find_column(config.label))


def assemble_collection(tables: Tables, config: GraphConfig, *, labelled: bool) -> TextGraph:
    """Build the disjoint union of the graphs in `tables`. Its `parts` are row indices of the graph table.

    `config` and `labelled` are as in `assemble_graph`. Unlabelled data needs no graph table.
    """
    if config.holdout or config.nearest:
        raise ConfigError("holdout and nearest apply to nodes, but this graph's labels are on graphs. Remove them.")
    nodes, edges = (rows and _expand_integer_vectors(rows, config) for rows in (tables.nodes, tables.edges))
    tables = replace(tables, nodes=nodes, edges=edges)
    parts_name = nodes and (config.parts or tables.parts_column or nodes.find_column(*_PARTS_COLUMN_NAMES))
    if not nodes or not parts_name:
        raise ConfigError("Graph labels need a node table. Set parts to its column that names each node's graph.")
    parts_name = nodes.require_column(parts_name, "parts")
    part_ids = to_array(read_id_column(nodes, parts_name))
    if labelled and tables.graphs is None:
        raise ConfigError("task: graph needs graph_table, a table with the id and the label of each graph. Set it.")
    rows = tables.graphs or Rows(pa.table({"id": pc.unique(part_ids)}), nodes.name)
    id_name = _require_id_column(rows, parts_name)
    parts = _find_graph_rows(nodes, part_ids, rows, read_node_ids(rows, id_name))

    unlabelled_config = config.model_copy(update=dict.fromkeys(_LABEL_KEYS) | {"parts": parts_name, "time": False})
    graph = assemble_graph(tables, unlabelled_config, labelled=False)
    if labelled and SCAFFOLD_COLUMN not in rows.table.column_names:
        rows = rows.replace_table(rows.table.append_column(SCAFFOLD_COLUMN, _group_duplicates(graph, parts)))
    table_graph = _assemble_graph_rows(rows, id_name, config, labelled=labelled)
    labels = table_graph.labels and replace(table_graph.labels, table_name="graphs")
    excluded = graph.excluded_columns | {"graphs": table_graph.excluded_columns["nodes"]}
    if labelled:
        names = [prefix + name for name in rows.table.column_names for prefix in ("", GRAPH_PREFIX)]
        edge_names = tables.edges.table.column_names if tables.edges else []
        check_declared_names(config.column_types, [*nodes.table.column_names, *names], edge_names)
        for table_name, row_graphs in (("nodes", parts), ("edges", parts[graph.sources])):
            leaks = _find_leaks(getattr(graph, table_name), row_graphs, labels, config)
            excluded[table_name] = excluded[table_name] | leaks
            graph = replace(graph, **{table_name: getattr(graph, table_name).drop_columns(list(leaks))})
    graph, resolved = _resolve_attributes(graph, config)
    resolved["column_types"] |= {GRAPH_PREFIX + name: value for name, value in table_graph.config.column_types.items()}
    resolved |= {key: getattr(table_graph.config, key) for key in _LABEL_KEYS} | {"labels_on": "graphs"}
    if resolved["label"] == MULTITASK_COLUMN:
        resolved["label"] = config.label
    graph = replace(
        graph,
        config=graph.config.model_copy(update=resolved),
        labels=labels,
        parts=parts,
        graph_ids=table_graph.ids,
        graphs=table_graph.nodes,
        excluded_columns=excluded,
    )
    check_templates(graph)
    return graph


def _expand_integer_vectors(rows: Rows, config: GraphConfig) -> Rows:
    """Give each item of a short integer vector, such as OGB's atom features, a column NAME_INDEX of its own."""
    table = rows.table
    for field in rows.table.schema:
        is_code_vector = pa.types.is_fixed_size_list(field.type) and pa.types.is_integer(field.type.value_type)
        if is_code_vector and field.type.list_size <= _MAX_EXPANDED_ITEMS and field.name not in config.column_types:
            for index in range(field.type.list_size):
                table = set_column(table, f"{field.name}_{index}", pc.list_element(table[field.name], index))
            table = table.drop_columns(field.name)
    return rows.replace_table(table)


def _require_id_column(rows: Rows, parts_name: str) -> str:
    if name := rows.find_column("id", parts_name, *_PARTS_COLUMN_NAMES) or find_id_column(rows.table.column_names):
        return name
    raise DataError(f'{rows.name} has no id column. Add one with the values of the node column "{parts_name}".')


def _group_duplicates(graph: TextGraph, parts: np.ndarray) -> pa.Array:
    """Return a group per row of the graph table, equal for copies of a graph. `parts` has the row of each node.

    A very frequent structure is not a copy, as where only the attributes of the graph table vary.
    """
    hashes = np.zeros(row_count := parts.max() + 1, np.uint64)
    hashes[parts] = hash_parts(replace(graph, directed=False))
    _, first_rows, inverse, counts = np.unique(hashes, return_index=True, return_inverse=True, return_counts=True)
    is_copy = counts[inverse] <= _MAX_COPY_FRACTION * row_count
    return pa.array(np.where(is_copy, first_rows[inverse], np.arange(row_count)))


def _assemble_graph_rows(rows: Rows, id_name: str, config: GraphConfig, *, labelled: bool) -> TextGraph:
    """Read the graph table `rows` as the nodes of an edgeless graph, which resolves its labels, splits and types."""
    names = rows.table.column_names
    multitask = None
    if labelled:
        rows, multitask = extract_multitask_labels(rows, config)
    has_scaffolds = SCAFFOLD_COLUMN in names and not config.group and not config.time
    if SCAFFOLD_COLUMN in names and not has_scaffolds:
        rows = rows.drop_columns(SCAFFOLD_COLUMN)
    keys = (*_LABEL_KEYS, "unlabelled", "list_separator", "classes", "not_leaks") if labelled else ()
    settings: dict[str, Any] = {key: getattr(config, key) for key in keys} | {
        "id": id_name,
        "labels_on": "nodes",
        "parts": SCAFFOLD_COLUMN if has_scaffolds else None,
        "column_types": select_declared_types(config.column_types, rows.table, "graphs"),
        **({"label": MULTITASK_COLUMN} if multitask else {}),
    }
    graph = assemble_graph(Tables(rows, None), GraphConfig().model_copy(update=settings), labelled=labelled)
    graph.excluded_columns["nodes"].pop(SCAFFOLD_COLUMN, None)
    if multitask and graph.labels:
        return replace(graph, labels=replace(graph.labels, classes=multitask.names, is_observed=multitask.is_observed))
    return graph


def _find_graph_rows(nodes: Rows, part_ids: pa.Array, rows: Rows, graph_ids: pa.Array) -> np.ndarray:
    """Return the index in `graph_ids` of each of `part_ids`, and require that every graph has a node."""
    parts = find_indices(part_ids, graph_ids)
    if len(unknown := np.flatnonzero(parts < 0)):
        raise DataError(
            f'{nodes.format_location(int(unknown[0]))}: graph "{part_ids[unknown[0]]}" is not in {rows.name} '
            f"({format_row_count(len(unknown))}). Add a row for it, whose label may be empty, or remove its nodes."
        )
    if len(empty := np.flatnonzero(np.bincount(parts, minlength=len(graph_ids)) == 0)):
        raise DataError(
            f'{rows.format_location(int(empty[0]))}: graph "{graph_ids[empty[0]]}" has no node in {nodes.name} '
            f"({format_row_count(len(empty))}). Add its nodes, or remove the row."
        )
    return parts


def _find_leaks(table: pa.Table, row_graphs: np.ndarray, labels: Labels | None, config: GraphConfig) -> dict[str, str]:
    """Return the columns of `table` that repeat the split or the label of each row's graph, with the reasons."""
    leaks = {name: "is a split" for name in table.column_names if is_split_column(name, table[name])}
    if labels is None or not table.num_columns or labels.is_observed is not None:
        return leaks
    codes, splits, is_labelled = labels.codes[row_graphs], labels.splits[:1, row_graphs], labels.is_labelled[row_graphs]
    for name in find_label_copies(table, replace(labels, codes=codes, splits=splits, is_labelled=is_labelled)):
        if not find_column(config.not_leaks, name):
            logger.warning('Excluded the column "%s", which copies the label of its graph. See not_leaks.', name)
            leaks[name] = "copies the label of its graph"
    return leaks


def _resolve_attributes(graph: TextGraph, config: GraphConfig) -> tuple[TextGraph, dict[str, Any]]:
    """Resolve the templates and column types of the nodes and edges of `graph`, from the user's `config`.

    Small sets of integers are categories, as atomic numbers are. Nodes without attributes get their degree, because
    the default description would list node ids, which often follow the order of the labels.
    """
    node_types = select_declared_types(config.column_types, graph.nodes, "nodes")
    inferred_types = select_declared_types(graph.config.column_types, graph.nodes, "nodes")
    if all(inferred_types.get(name) == "ignore" for name in graph.nodes.column_names):
        degrees = pa.array(np.diff(graph.build_undirected_adjacency().indptr).astype(np.float32))
        nodes = set_column(graph.nodes, "degree", degrees) if graph.nodes.num_columns else pa.table({"degree": degrees})
        graph = replace(graph, nodes=nodes)
    column_types = dict(config.column_types)
    if config.text is None:
        column_types = _list_integer_categories(graph.nodes, "", node_types) | column_types
    if config.edge_text is None:
        edge_types = select_declared_types(config.column_types, graph.edges, "edges")
        column_types |= _list_integer_categories(graph.edges, "edges.", edge_types | {str(config.weight): "number"})
    config = config.model_copy(update={"column_types": column_types})
    return graph, resolve_column_settings(config, graph.nodes, graph.edges, has_edge_labels=True)


def _list_integer_categories(table: pa.Table, prefix: str, declared: dict[str, ColumnType]) -> dict[str, ColumnType]:
    return {
        prefix + field.name: "category"
        for field in table.schema
        if field.name not in declared
        and pa.types.is_integer(field.type)
        and 0 < pc.count_distinct(table[field.name]).as_py() <= min(_MAX_INTEGER_CATEGORIES, len(table) // 4)
    }
