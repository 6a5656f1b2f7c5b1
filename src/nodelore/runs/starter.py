"""The `init` command: a commented config, with the roles of the input columns inferred."""

import json
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nodelore.gnn.config import TaskConfig
from nodelore.gnn.specs import infer_task_name
from nodelore.pipeline import schema_inference
from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.graph import TextGraph
from nodelore.pipeline.graph_config import GraphConfig, RandomSplit
from nodelore.pipeline.graph_table import SCAFFOLD_COLUMN, has_graph_labels
from nodelore.pipeline.labels import is_class_column
from nodelore.pipeline.numeric_labels import has_fractional_values
from nodelore.pipeline.paths import HUB_PREFIX, is_url
from nodelore.pipeline.read import read_graph
from nodelore.pipeline.rows import Rows, Tables, find_endpoint_columns
from nodelore.pipeline.settings import parse_settings
from nodelore.pipeline.sources import open_tables
from nodelore.runs.config_file import infer_graph_name

type GraphSettings = dict[str, Any]

_DEFAULT_NEIGHBOUR_COUNT = 10
_MAX_LISTED_COLUMNS = 30


def generate_starter_config(
    source: str, edges: str | None, user_settings: GraphSettings, config_directory: Path
) -> str:
    """Return the text of a config. The data is read with its settings first, so they are known to be valid.

    Args:
        source: The node table if `edges` is set, or else a whole graph or a single table.
        edges: The edge table.
        user_settings: `task` and keys of `GraphConfig`, which override the inferred settings.
        config_directory: The directory that the config's paths are relative to.
    """
    user_settings = dict(user_settings)
    task = user_settings.pop("task", None)
    if (label_table := task and parse_settings(TaskConfig, task, "task").spec.label_table) in ("edges", "graphs"):
        user_settings.setdefault("labels_on", label_table)
    paths = {"nodes": source, "edges": edges} if edges else {"path": source}
    with _suppress_reader_warnings(), open_tables(parse_settings(GraphConfig, user_settings | paths), {}) as tables:
        if not edges and tables.nodes is None and tables.edges and not _is_edge_table(tables.edges, user_settings):
            paths, tables = {"nodes": source}, Tables(tables.edges, None)
        if tables.graphs and has_graph_labels(tables, parse_settings(GraphConfig, user_settings)):
            settings = paths | user_settings
            candidates = _list_graph_label_candidates(tables.graphs, settings)
        else:
            settings = _infer_structure_settings(paths, tables, user_settings)
            candidates = _list_label_candidates(tables, settings)
    comments = {}
    if candidates:
        settings["label"] = candidates.pop(0)
        comments["label"] = "a guess" + (f". Others that could be: {', '.join(candidates[:5])}" if candidates else "")
    graph = read_graph(parse_settings(GraphConfig, {"unknown_nodes": "drop"} | settings))
    if graph.dropped_edge_count:
        if not graph.num_edges:  # The key columns are wrong. Reading without `drop` raises an error with the row.
            read_graph(parse_settings(GraphConfig, settings))
        settings.setdefault("unknown_nodes", "drop")
    name = infer_graph_name(source)
    lines = [
        "# Give this file to `nodelore inspect`, then to `nodelore train`. Its paths are relative to it.",
        "graphs:",
        f"  {_format_value(name)}:",
        *(
            f"    {line}"
            for line in _format_graph_lines(graph, _to_relative_paths(settings, config_directory), comments)
        ),
        "features:",
        _format_line("  wide", "auto", "sparse features: tfidf for text. See `nodelore list featurizers`"),
        _format_line(
            "  deep", "auto", "dense features: a small sentence model. Or name any sentence-transformers model"
        ),
        _format_line("model", "gcniii", "or {type: gcniii, layers: 16}. See `nodelore list models`"),
        _format_line("task", task or infer_task_name(graph), "node, edge, link or graph"),
        "train:",
        _format_line("  seeds", [0], "several seeds give a mean and a spread"),
        _format_line("output", f"runs/{name}", "the model, its scores and its predictions"),
    ]
    return "\n".join(lines) + "\n"


@contextmanager
def _suppress_reader_warnings() -> Iterator[None]:
    """The files are read twice, and the second read repeats every warning."""
    logger = logging.getLogger("nodelore.pipeline")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def _is_edge_table(rows: Rows, user_settings: GraphSettings) -> bool:
    has_node_keys = user_settings.keys() & {"id", "neighbours", "nearest"}
    return "source" in user_settings or (not has_node_keys and schema_inference.is_edge_table(rows))


def _infer_structure_settings(paths: GraphSettings, tables: Tables, user_settings: GraphSettings) -> GraphSettings:
    """Return `paths`, the inferred key columns and `user_settings`, merged in that order."""
    nodes, edges = tables.nodes, tables.edges
    settings: GraphSettings = {}
    if nodes and edges and "edges" in paths:
        if find_endpoint_columns(nodes.table.column_names) and not find_endpoint_columns(edges.table.column_names):
            raise ConfigError(f"{nodes.name} has source and target columns. Give the node table first, then the edges.")
        settings |= schema_inference.infer_join_columns(nodes, edges)
    elif nodes and "nodes" in paths:
        settings |= schema_inference.infer_node_columns(nodes)
        if "nearest" in user_settings:
            settings.pop("neighbours", None)
        elif "neighbours" not in settings | user_settings:
            settings["nearest"] = _DEFAULT_NEIGHBOUR_COUNT
    elif edges and not nodes:
        settings |= schema_inference.infer_endpoint_columns(edges)
    if edges and not edges.find_column("type") and (type_column := schema_inference.infer_type_column(edges)):
        settings["type"] = type_column
    return _infer_bipartite_settings(paths, tables, settings | user_settings) or paths | settings | user_settings


def _infer_bipartite_settings(paths: GraphSettings, tables: Tables, settings: GraphSettings) -> GraphSettings | None:
    """Return the settings for a table such as ratings, whose user ids and item ids may collide, or else None."""
    nodes, edges = tables.nodes, tables.edges
    endpoints = schema_inference.infer_endpoint_columns(edges) if edges else {}
    if len(endpoints) < 2 or not (kinds := schema_inference.infer_bipartite_kinds(*endpoints.values())):
        return None
    links = {"path": paths.get("edges", paths.get("path")), "source_kind": kinds[0], "target_kind": kinds[1]}
    settings = {"edges": {"links": links}} | settings | endpoints
    if not nodes:
        return settings
    node_kinds = [
        kind
        for kind, name in zip(kinds, endpoints.values(), strict=True)
        if "edges" in paths and nodes.find_column(name)
    ]
    return {"nodes": {node_kinds[0]: {"path": paths["nodes"]}}} | settings if len(node_kinds) == 1 else None


def _list_label_candidates(tables: Tables, settings: GraphSettings) -> list[str]:
    """Rank the columns that could be the label. The list is empty if the label needs no inference."""
    label_columns = [
        (rows, name) for rows in (tables.nodes, tables.edges) if rows and (name := rows.find_column("label"))
    ]
    rows = tables.edges if settings.get("labels_on") == "edges" else tables.nodes
    if settings.keys() & {"label", "holdout"} or not rows or any(is_class_column(*column) for column in label_columns):
        return []
    key_columns = [tables.parts_column, *map(settings.get, ("id", "source", "target", "neighbours", "parts"))]
    return schema_inference.rank_label_columns(rows, key_columns)


def _list_graph_label_candidates(rows: Rows, settings: GraphSettings) -> list[str]:
    """Rank the columns of the graph table `rows` that could be the label: classes, and then measurements."""
    if settings.keys() & {"label", "label_columns"} or rows.find_column("label"):
        return []
    class_names = schema_inference.rank_label_columns(rows, ["id", SCAFFOLD_COLUMN])
    numeric_names = [name for name in reversed(rows.table.column_names) if has_fractional_values(rows, name)]
    return [name for name in class_names if name not in numeric_names] + numeric_names


def _to_relative_paths(value: Any, base_directory: Path, key: str = "") -> Any:
    if isinstance(value, dict) and key != "classes":
        return {child_key: _to_relative_paths(child, base_directory, child_key) for child_key, child in value.items()}
    is_local_path = (
        key in ("path", "nodes", "edges", "graph_table") and not is_url(value) and not value.startswith(HUB_PREFIX)
    )
    return os.path.relpath(value, base_directory) if is_local_path else value


def _format_graph_lines(graph: TextGraph, settings: GraphSettings, comments: dict[str, str]) -> Iterator[str]:
    config, split = graph.config, graph.config.split
    resolved_settings = {key: name for key in ("weight", "type") if (name := getattr(config, key))}
    if graph.labels:
        split_setting = split.model_dump(exclude={"seed", "repeats"}) if isinstance(split, RandomSplit) else split
        resolved_settings |= ({"label": config.label} if config.label else {}) | (
            {"split": split_setting} if split_setting else {}
        )
        description = "a number" if graph.labels.is_numeric else f"{len(graph.labels.classes):,} classes"
        comments["label"] = f"the column to predict, {description}: {comments.get('label', '')}"
    comments |= {
        "nodes": f"{graph.num_nodes:,} nodes",
        "edges": f"{graph.num_edges:,} edges",
        "path": f"{graph.num_nodes:,} nodes, {graph.num_edges:,} edges",
        "neighbours": f"{graph.num_edges:,} edges",
        "nearest": "there are no edges, so each node is linked to its nearest neighbours",
        "unknown_nodes": f"{graph.dropped_edge_count:,} edges name an id that no node has: drop, add or error",
        "split": "fractions to draw, {shots: 5}, or columns of train/val/test",
        **dict.fromkeys(("weight", "type"), "false ignores it"),
    }
    for key, value in (settings | resolved_settings | settings).items():  # `settings` come first, and take precedence.
        if value != key or key in comments:
            yield _format_line(key, value, comments.get(key, ""))
    if not graph.labels and not config.holdout:
        hint = "so the task is to predict links" if graph.num_edges else "so name one, or else:"
        yield _format_line("# label", "COLUMN", f"no column looks like classes, {hint}")
        if not graph.num_edges:
            yield _format_line("# holdout", True, "classify the nodes into these classes without any labels")
            yield _format_line("# classes", ["first", "second"], "")
    for title, table in (("Node", graph.nodes), ("Edge", graph.edges)):
        if names := table.column_names:
            ellipsis = ", ..." if len(names) > _MAX_LISTED_COLUMNS else ""
            yield f"# {title} columns: {', '.join(names[:_MAX_LISTED_COLUMNS])}{ellipsis}"
    # The inferred types and default templates are commented out, so that they adapt to a changed label.
    if "column_types" not in settings and 0 < len(config.column_types) <= _MAX_LISTED_COLUMNS:
        yield _format_line("# column_types", config.column_types, "as inferred")
    templates = {key: getattr(config, key) for key in ("text", "edge_text") if key not in settings}
    yield from (_format_line(f"# {key}", text, "the default") for key, text in templates.items() if text)


def _format_line(key: str, value: Any, comment: str) -> str:
    line = f"{key}: {_format_value(value)}"
    return f"{line:30}  # {comment.rstrip(': ')}" if comment else line


def _format_value(value: Any) -> str:
    """Format `value` as JSON, which is valid YAML, without quotes around plain words."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_format_value(key)}: {_format_value(item)}" for key, item in value.items()) + "}"
    is_plain = isinstance(value, str) and re.fullmatch(r"(\.\./)*[A-Za-z][\w./-]*", value)
    return (
        value if is_plain and value.lower() not in ("true", "false", "null") else json.dumps(value, ensure_ascii=False)
    )
