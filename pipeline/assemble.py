"""Building a validated TextGraph from tables and settings."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from nodelore.pipeline.binary_labels import find_positive_index
from nodelore.pipeline.column_types import check_declared_names, parse_attributes, resolve_column_settings
from nodelore.pipeline.columns import to_array
from nodelore.pipeline.describe import check_templates
from nodelore.pipeline.edge_inputs import find_edge_input, read_types, read_weights
from nodelore.pipeline.errors import ConfigError, DataError, format_row_count
from nodelore.pipeline.graph import Labels, SplitRole, TextGraph
from nodelore.pipeline.graph_config import FewShotSplit, FractionSplit, GraphConfig, RandomSplit, Split
from nodelore.pipeline.ids import find_indices, read_id_column
from nodelore.pipeline.knn_edges import check_knn_edge_count
from nodelore.pipeline.labels import compute_strata, encode_labels, is_class_column
from nodelore.pipeline.leaks import find_endpoint_label_copies, find_label_copies, has_labels_in_ids
from nodelore.pipeline.node_kinds import read_node_kinds
from nodelore.pipeline.numeric_labels import (
    compute_quantile_strata,
    encode_numeric_labels,
    has_fractional_values,
    read_numeric_labels,
)
from nodelore.pipeline.rows import Rows, Tables, find_column, normalize_name
from nodelore.pipeline.splitters.column import (
    ROLE_NAMES,
    convert_mask_columns,
    find_default_split_columns,
    is_split_column,
    parse_split_column,
    resolve_split_columns,
)
from nodelore.pipeline.splitters.constraints import SplitConstraints, TableName
from nodelore.pipeline.structure import Structure, build_structure
from nodelore.pipeline.templates import remove_neighbour_ids

logger = logging.getLogger(__name__)


def assemble_graph(tables: Tables, config: GraphConfig, *, labelled: bool = True) -> TextGraph:
    """Resolve the purpose of each column, and build the graph.

    Args:
        tables: The node and edge tables from a reader.
        config: The user's settings. The graph's own `config` has the defaults resolved.
        labelled: Whether to read labels and splits. If false, their columns are only excluded from the attributes.
    """
    structure = build_structure(tables, config)
    structure = replace(
        structure, nodes=convert_mask_columns(structure.nodes), edges=convert_mask_columns(structure.edges)
    )
    rows_by_table: dict[TableName, Rows] = {"nodes": structure.nodes, "edges": structure.edges}
    resolved: dict[str, Any] = dict(structure.resolved_columns)

    parts = None
    if parts_column := config.parts or tables.parts_column:
        resolved["parts"] = structure.nodes.require_column(parts_column, "parts")
        parts = _read_parts(structure, resolved["parts"])
    constraints = SplitConstraints.from_structure(structure, config, parts, labelled=labelled)
    label_table, label_column = _find_label_column(rows_by_table, config, labelled)
    excluded: dict[str, dict[str, str]] = {
        name: dict.fromkeys(_find_split_columns(rows, config, labelled), "is a split")
        for name, rows in rows_by_table.items()
    }
    if label_column:
        excluded[label_table][label_column] = "is the label"
    if "parts" in resolved:
        excluded["nodes"][resolved["parts"]] = "identifies the graph that a node is in"
    for name, rows in rows_by_table.items():
        excluded[name] = constraints.list_group_columns(rows) | excluded[name]
    attributes = {
        name: parse_attributes(rows.drop_columns(*excluded[name]), config.column_types, name)
        for name, rows in rows_by_table.items()
    }
    constraints = replace(constraints, attributes={name: rows.table for name, rows in attributes.items()})

    labels = None
    if labelled and label_column:
        labels, split = _read_labels(constraints, label_table, label_column, config)
        resolved |= {"label": label_column, "labels_on": label_table, "split": split}
        resolved["label_type"] = "number" if labels.is_numeric else "class"
        if labels.positive_index is not None:
            resolved["positive_class"] = str(labels.classes[labels.positive_index].as_py())
    if labelled and config.holdout:
        resolved["classes"] = _resolve_holdout_classes(labels, config)
    resolved |= constraints.resolve_settings(has_node_labels=bool(labels) and label_table == "nodes")
    edge_splits = _read_edge_splits(structure, config) if labelled else None

    for name, rows in attributes.items():
        copies = _report_label_copies(rows, name, structure, labels, resolved["label"], config) if labels else {}
        excluded[name] |= copies
        attributes[name] = rows.drop_columns(*copies)

    nodes, edges = attributes["nodes"], attributes["edges"]
    weight_column, type_column = None, None
    if len(structure.sources):
        are_triples = normalize_name(resolved.get("source", "")) == "head" and edges.find_column("relation")
        requested_type = "relation" if are_triples and config.type == "type" else config.type
        weight_column = find_edge_input(edges, "weight", config.weight, excluded["edges"])
        type_column = find_edge_input(edges, "type", requested_type, excluded["edges"])
    resolved |= {"weight": weight_column or False, "type": type_column or False}
    if labelled:
        check_declared_names(
            config.column_types, structure.nodes.table.column_names, structure.edges.table.column_names
        )
    resolved |= resolve_column_settings(config, nodes.table, edges.table, bool(labels) and label_table == "edges")
    if labels and label_table == "nodes" and _must_exclude_ids(structure, labels, config):
        excluded["nodes"] |= dict.fromkeys(("id", resolved.get("id") or "id"), _describe_copy(resolved["label"]))
        resolved["text"] = remove_neighbour_ids(resolved["text"]) if config.text is None else config.text
    graph = TextGraph(
        ids=structure.ids,
        nodes=nodes.table,
        sources=structure.sources,
        targets=structure.targets,
        edges=edges.table,
        config=config.model_copy(update=resolved),
        labels=labels,
        weights=read_weights(edges, weight_column) if weight_column else None,
        edge_types=read_types(edges, type_column) if type_column else None,
        parts=parts,
        edge_splits=edge_splits,
        node_kinds=read_node_kinds(structure.nodes),
        node_times=constraints.times.get("nodes"),
        edge_times=constraints.times.get("edges"),
        edge_groups=constraints.build_edge_groups() if labelled and edge_splits is None else None,
        excluded_columns=excluded,
        dropped_edge_count=structure.dropped_edge_count,
    )
    check_templates(graph)
    check_knn_edge_count(graph)
    if graph.num_edges and np.array_equal(graph.sources, graph.targets):
        logger.warning("%s has only self-loops: source equals target on every row.", edges.name)
    return graph


def _find_label_column(
    rows_by_table: dict[TableName, Rows], config: GraphConfig, labelled: bool
) -> tuple[TableName, str | None]:
    table_names: list[TableName] = [name for name in rows_by_table if config.labels_on in (None, name)]
    for table_name in table_names:
        name = rows_by_table[table_name].find_column(config.label or "label")
        if name and (config.label or (labelled and _is_label_column(rows_by_table[table_name], name, config))):
            return table_name, name
    if labelled and (config.label or config.labels_on):
        rows_by_table[table_names[0]].require_column(config.label or "label", "label")
    return table_names[0], None


def _is_label_column(rows: Rows, column_name: str, config: GraphConfig) -> bool:
    return bool(config.label_type) or is_class_column(rows, column_name) or has_fractional_values(rows, column_name)


def _list_split_names(config: GraphConfig) -> list[str]:
    return [config.split] if isinstance(config.split, str) else config.split if isinstance(config.split, list) else []


def _find_split_columns(rows: Rows, config: GraphConfig, labelled: bool) -> list[str]:
    """Return the columns that `config` names and, in training data, any other that holds only role names."""
    names = [name for requested in _list_split_names(config) if (name := rows.find_column(requested))]
    return names + [name for name in rows.table.column_names if labelled and is_split_column(name, rows.table[name])]


def _report_label_copies(
    attributes: Rows, table_name: str, structure: Structure, labels: Labels, label_column: str, config: GraphConfig
) -> dict[str, str]:
    """Log the `attributes` of `table_name` that copy the label, and return each with the reason for excluding it."""
    names = []
    if table_name == labels.table_name:
        names = find_label_copies(attributes.table, labels)
    elif table_name == "edges":
        names = find_endpoint_label_copies(attributes.table, labels, structure.sources, structure.targets)
    copies = [name for name in names if not find_column(config.not_leaks, name)]
    if copies:
        logger.warning(
            '%s: excluded each column that copies the label "%s": %.200s.',
            attributes.name,
            label_column,
            ", ".join(copies),
        )
    return dict.fromkeys(copies, _describe_copy(label_column))


def _describe_copy(label_column: str) -> str:
    return f'copies the label "{label_column}" (list it under not_leaks if it is available at prediction time)'


def _must_exclude_ids(structure: Structure, labels: Labels, config: GraphConfig) -> bool:
    is_allowed = find_column(config.not_leaks, "id", structure.resolved_columns.get("id") or "id")
    return not is_allowed and has_labels_in_ids(structure.ids, labels)


def _read_labels(
    constraints: SplitConstraints, table_name: TableName, column_name: str, config: GraphConfig
) -> tuple[Labels, Split | None]:
    """Return the labels, and the `split` setting that reproduces their splits."""
    rows = getattr(constraints.structure, table_name)
    if (values := read_numeric_labels(rows, column_name, config)) is None:
        classes, codes, is_labelled = encode_labels(rows, column_name, config)
        strata = compute_strata(codes, is_labelled)
    else:
        classes, codes, is_labelled = encode_numeric_labels(values)
        strata = np.minimum(codes, 0) if isinstance(config.split, FewShotSplit) else compute_quantile_strata(values)
    split = config.split or find_default_split_columns(rows) or (None if config.holdout else FractionSplit())
    if split is None:
        splits = np.where(is_labelled, SplitRole.TEST, SplitRole.UNUSED).astype(np.int8)[None]
    else:
        split = resolve_split_columns(rows, split) if isinstance(split, str | list) else split
        splits = constraints.assign_roles(split, table_name, strata)
    if config.holdout:
        splits[splits != SplitRole.TEST] = SplitRole.UNUSED
    labels = Labels(table_name, classes, codes, splits, is_labelled, is_numeric=values is not None)
    return replace(labels, positive_index=find_positive_index(labels, config.positive_class)), split


def _resolve_holdout_classes(labels: Labels | None, config: GraphConfig) -> dict[str, str]:
    """List every class, so that the graph can be predicted again without its labels."""
    if labels and labels.table_name == "edges":
        raise ConfigError("holdout predicts the classes of nodes, but this graph's labels are on its edges. Unset it.")
    classes = dict.fromkeys(map(str, labels.classes.to_pylist() if labels else []), "") | config.classes
    if len(classes) < 2:
        raise ConfigError(
            f"A holdout graph needs two or more classes, got {len(classes)}. List them: classes: [cats, dogs]."
        )
    return classes


def _read_edge_splits(structure: Structure, config: GraphConfig) -> np.ndarray | None:
    if isinstance(config.split, RandomSplit):
        return None
    edges, requested = structure.edges, _list_split_names(config)
    names = list(filter(None, map(edges.find_column, requested or find_default_split_columns(edges))))
    for name in requested:
        if name.lower() not in ROLE_NAMES and not structure.nodes.find_column(name):
            edges.require_column(name, "split")
    return np.stack([parse_split_column(edges, name) for name in names]) if names else None


def _read_parts(structure: Structure, column_name: str) -> np.ndarray:
    values = to_array(read_id_column(structure.nodes, column_name))
    parts = find_indices(values, pc.unique(values).sort())
    if len(crossing := np.flatnonzero(parts[structure.sources] != parts[structure.targets])):
        raise DataError(
            f'{structure.edges.format_location(int(crossing[0]))}: this edge joins nodes whose "{column_name}" '
            f"differs ({format_row_count(len(crossing))}). Parts must be separate graphs: correct the edge, or "
            "leave parts unset."
        )
    return parts
