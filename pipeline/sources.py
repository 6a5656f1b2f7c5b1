"""Resolution of the sources in a graph config (path, dataset, nodes, edges) to node and edge tables."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from nodelore.pipeline.datasets import fetch_dataset
from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.graph_config import EdgeKind, GraphConfig, NodeKind
from nodelore.pipeline.readers.files import extract_archive
from nodelore.pipeline.readers.kinds import join_kinds
from nodelore.pipeline.readers.registry import read_graph_tables, read_table, read_table_pair, unwrap_directory
from nodelore.pipeline.readers.smiles import find_smiles_column, read_molecules
from nodelore.pipeline.rows import Rows, Tables, find_endpoint_columns, find_id_column
from nodelore.pipeline.storage import open_local_copy

InMemorySources = dict[tuple[str, str | None], Any]
"""Objects that replace paths, keyed by the setting and, if it has several tables, by the table's name."""


@contextmanager
def open_tables(config: GraphConfig, objects: InMemorySources) -> Iterator[Tables]:
    """Yield the tables of the sources in `config` and `objects`.

    Downloads and extracted archives exist until the block exits, because errors reread them to locate a row.
    """
    with ExitStack() as stack:
        config = config.map_paths(lambda path: str(stack.enter_context(open_local_copy(path))))
        graph_rows = None
        if (graph_source := objects.get(("graph_table", None), config.graph_table)) is not None:
            graph_rows = read_table(graph_source, "table", GraphConfig(encoding=config.encoding))
        has_structure = config.path or config.dataset or config.nodes or config.edges
        if graph_rows and not has_structure and all(key == "graph_table" for key, _ in objects):
            if not (smiles_column := find_smiles_column(graph_rows, config)):
                raise ConfigError(f"{graph_rows.name} has no SMILES column. Set smiles, or set nodes and edges.")
            yield read_molecules(graph_rows, smiles_column)
        else:
            tables = _read_structure(config, objects, stack)
            yield replace(tables, graphs=graph_rows) if graph_rows else _convert_molecule_table(tables, config)


def _read_structure(config: GraphConfig, objects: InMemorySources, stack: ExitStack) -> Tables:
    """Read the nodes and edges. `stack` owns any extracted archive."""
    if location := config.path or (config.dataset and fetch_dataset(config.dataset)):
        path = stack.enter_context(extract_archive(unwrap_directory(Path(location).expanduser())))
        return read_graph_tables(unwrap_directory(path), config)
    elif (graph := objects.get(("path", None))) is not None:
        return read_graph_tables(graph, config)
    elif isinstance(config.nodes, dict) or isinstance(config.edges, dict):
        nodes = {name: (rows, kind.id) for name, rows, kind in _read_named_tables(config, objects, "nodes")}
        return join_kinds(nodes, list(_read_named_tables(config, objects, "edges")))
    else:
        return _read_table_pair(config, objects)


def _convert_molecule_table(tables: Tables, config: GraphConfig) -> Tables:
    """Parse the SMILES of a source's only table, if that is not an edge table and `config` selects graph labels."""
    rows = tables.nodes or tables.edges
    if not rows or (tables.nodes and tables.edges) or config.labels_on not in (None, "graphs") or config.source:
        return tables
    if (tables.nodes and not config.labels_on and not config.smiles) or find_endpoint_columns(rows.table.column_names):
        return tables
    return read_molecules(rows, name) if (name := find_smiles_column(rows, config)) else tables


def _read_table_pair(config: GraphConfig, objects: InMemorySources) -> Tables:
    nodes, edges = objects.get(("nodes", None), config.nodes), objects.get(("edges", None), config.edges)
    if nodes is None and edges is None:
        raise ConfigError("No graph is specified. Set nodes and edges, or path, or dataset.")
    tables = read_table_pair(nodes, edges, config)
    rows = tables.nodes
    if rows and config.nearest and config.id in (None, "id") and not find_id_column(rows.table.column_names):
        rows = rows.replace_table(rows.table.add_column(0, "id", pa.array(np.arange(len(rows.table)))))
    return replace(tables, nodes=rows)


def _read_named_tables(config: GraphConfig, objects: InMemorySources, setting: Any) -> Iterator[tuple[str, Rows, Any]]:
    """Yield each table's name, rows and settings. The graph's `id`, `source` and `target` are their defaults."""
    kind_type, keys = (NodeKind, ("id",)) if setting == "nodes" else (EdgeKind, ("source", "target"))
    if not isinstance(kinds := getattr(config, setting), dict):
        kinds = {None: kind_type(path=kinds)} if kinds or (setting, None) in objects else {}
    for name, kind in kinds.items():
        if (source := objects.get((setting, name), kind.path)) is None:
            raise ConfigError(f"{setting}.{name} has no path. Set it to the location of the table.")
        key_columns = {key: getattr(kind, key) or getattr(config, key) for key in keys}
        rows = read_table(source, setting, config.model_copy(update=key_columns))
        yield name or setting, rows, kind.model_copy(update=key_columns)
