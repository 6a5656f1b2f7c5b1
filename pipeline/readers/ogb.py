"""The raw node and graph property prediction directories of the Open Graph Benchmark."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.csv

from nodelore.pipeline.errors import DataError
from nodelore.pipeline.readers.arrays import build_tables
from nodelore.pipeline.readers.base import ReadOptions
from nodelore.pipeline.readers.files import FileContents
from nodelore.pipeline.readers.graph_collections import attach_graph_rows
from nodelore.pipeline.rows import Tables
from nodelore.pipeline.splitters.column import build_split_columns


def read_ogb(directory: Path, name: str, options: ReadOptions) -> Tables:
    """Read a dataset's raw/ `directory`, and the first split in ../split/. `name` and `options` are unused."""
    root = directory.parent
    if (directory / "graph-label.csv.gz").exists():
        return _read_graph_collection(directory)
    node_count, *other_counts = _read_matrix(directory / "num-node-list.csv.gz").ravel()
    if other_counts or not (directory / "edge.csv.gz").exists():
        raise DataError(f"{root} contains several graphs or node kinds. Export it as node and edge tables.")
    nodes = _read_attributes(directory, "node") | _read_split(root, node_count)
    edge_index = _read_matrix(directory / "edge.csv.gz").T
    return build_tables(str(root), node_count, edge_index, nodes, _read_attributes(directory, "edge"))


def _read_graph_collection(directory: Path) -> Tables:
    """Read the graphs in `directory`, whose files number the nodes of each graph from 0."""
    root, edge_index = directory.parent, _read_matrix(directory / "edge.csv.gz").T
    node_counts, edge_counts = (_read_matrix(directory / f"num-{key}-list.csv.gz").ravel() for key in ("node", "edge"))
    if len(node_counts) != len(edge_counts) or edge_counts.sum() != edge_index.shape[1]:
        raise DataError(f"{directory}: num-edge-list.csv.gz does not match the other files. Download them again.")
    edge_index = edge_index + (node_counts.cumsum() - node_counts).repeat(edge_counts)
    nodes, edges = (_read_attributes(directory, prefix, keep_integers=True) for prefix in ("node", "edge"))
    nodes["part"] = np.arange(graph_count := len(node_counts)).repeat(node_counts)
    tables = build_tables(str(root), node_counts.sum(), edge_index, nodes, edges)
    columns = {"label": _read_matrix(directory / "graph-label.csv.gz")} | _read_split(root, graph_count)
    return attach_graph_rows(tables, graph_count, columns, str(root))


def _read_split(root: Path, row_count: int) -> dict[str, Any]:
    """Return the split column for `row_count` rows from the first split under `root`, if there is one."""
    if not (path := min(root.glob("split/*/train.csv.gz"), default=None)):
        return {}
    masks = {
        role: np.isin(np.arange(row_count), _read_matrix(path.with_name(f"{role}.csv.gz")))
        for role in ("train", "valid", "test")
    }
    return build_split_columns(masks, str(path))


def _read_attributes(directory: Path, prefix: str, *, keep_integers: bool = False) -> dict[str, np.ndarray]:
    """Read node-feat.csv.gz as the column features, node_year.csv.gz as the column year, and so on."""
    columns = {}
    for path in sorted(directory.glob(f"{prefix}[-_]*.csv.gz")):
        name, values = path.name[len(prefix) + 1 :].removesuffix(".csv.gz"), _read_matrix(path)
        if name == "feat":
            columns["features"] = values if keep_integers and values.dtype.kind == "i" else values.astype(np.float32)
        else:
            columns[name] = values[:, 0] if values.shape[1] == 1 else values
    return columns


def _read_matrix(path: Path) -> np.ndarray:
    table = pyarrow.csv.read_csv(
        FileContents(path).open_binary(),
        pyarrow.csv.ReadOptions(autogenerate_column_names=True),
        pyarrow.csv.ParseOptions(ignore_empty_lines=False),
    )
    return np.column_stack([column.to_numpy() for column in table.columns])
