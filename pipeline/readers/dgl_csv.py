"""The directory layout of DGL's CSVDataset. Reading it does not require DGL, and allows text columns."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from nodelore.pipeline.columns import concatenate_text, match_all_values, to_text
from nodelore.pipeline.graph_config import EdgeKind, GraphConfig
from nodelore.pipeline.readers.base import ReadOptions, ReadTarget, read_rows
from nodelore.pipeline.readers.kinds import join_kinds
from nodelore.pipeline.rows import Rows, Tables, set_column

_NUMBER_PATTERN = r"\s*-?[\d.]+([eE][-+]?\d+)?\s*"


def read_dgl_csv(directory: Path, name: str, options: ReadOptions) -> Tables:
    """Read the tables that `name`.yaml in `directory` lists, through `options.readers`."""
    from ruamel.yaml import YAML, YAMLError

    try:
        meta = YAML(typ="safe", pure=True).load(directory / f"{name}.yaml")
    except YAMLError:
        raise ValueError(f"{name}.yaml is not valid YAML") from None
    nodes, edges, options = {}, [], replace(options, separator=meta.get("separator"))
    for entry in meta["node_data"]:
        id_column = entry.get("node_id_field", "node_id")
        nodes[entry.get("ntype", "_V")] = _read_entry(directory, entry, "nodes", options, {"id": id_column}), id_column
    for entry in meta["edge_data"]:
        source_kind, relation, target_kind = entry.get("etype", ("_V", "_E", "_V"))
        endpoints = {"source": entry.get("src_id_field", "src_id"), "target": entry.get("dst_id_field", "dst_id")}
        rows = _read_entry(directory, entry, "edges", options, endpoints)
        edges.append((relation, rows, EdgeKind(**endpoints, source_kind=source_kind, target_kind=target_kind)))
    tables = join_kinds(nodes, edges)
    has_labels = any(rows and rows.find_column("label") for rows in (tables.nodes, tables.edges))
    if "graph_data" in meta and (options.config.labels_on == "graphs" or not has_labels):
        tables = replace(tables, graphs=_read_entry(directory, meta["graph_data"], "table", options, {}))
    assert tables.nodes is not None
    return replace(tables, parts_column=tables.nodes.find_column("part"))


def _read_entry(
    directory: Path, entry: dict[str, Any], target: ReadTarget, options: ReadOptions, keys: dict[str, Any]
) -> Rows:
    """Read one table with the key columns `keys`. With several graphs, the ids become GRAPH/ID to be unique."""
    rows = read_rows(directory / entry["file_name"], target, replace(options, config=GraphConfig(**keys)))
    table = rows.table
    for name in table.column_names:
        if match_all_values(table[name], f"{_NUMBER_PATTERN}(,{_NUMBER_PATTERN})+"):
            table = set_column(table, name, concatenate_text("[", to_text(table[name]), "]"))
    if graph_column := rows.find_column(entry.get("graph_id_field", "graph_id")):
        graph_ids, table = to_text(table[graph_column]), table.drop_columns(graph_column)
        for name in (rows.require_column(key, "meta.yaml") for key in keys.values()):
            table = set_column(table, name, concatenate_text(graph_ids, "/", to_text(table[name])))
        table = table if target == "edges" else table.append_column("part" if keys else "id", graph_ids)
    return rows.replace_table(
        table.rename_columns(["features" if name == "feat" else name for name in table.column_names])
    )
