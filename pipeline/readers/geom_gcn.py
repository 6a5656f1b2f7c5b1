"""Geom-GCN's web graphs, and its ten splits."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from nodelore.pipeline.readers.arrays import build_tables
from nodelore.pipeline.readers.base import ReadOptions
from nodelore.pipeline.readers.npz import load_npz
from nodelore.pipeline.rows import Tables
from nodelore.pipeline.splitters.column import build_split_columns


def read_geom_gcn(directory: Path, name: str, options: ReadOptions) -> Tables:
    """Read `name`_node_feature_label.txt and `name`_graph_edges.txt in `directory`. `options` is unused."""
    lines = (directory / f"{name}_node_feature_label.txt").read_text(encoding="utf-8").strip().splitlines()[1:]
    rows = sorted((int(node), cells, int(label)) for node, cells, label in (line.split("\t") for line in lines))
    vectors = [np.array(cells.split(","), np.float32) for _, cells, _ in rows]
    if len({len(vector) for vector in vectors}) > 1:  # The actor graph lists the indices of its nonzero features.
        row_indices = np.repeat(np.arange(len(rows)), [len(vector) for vector in vectors])
        features = csr_array((np.ones(len(row_indices), bool), (row_indices, np.concatenate(vectors).astype(int))))
    else:
        features = np.stack(vectors)
    ids, _, labels = zip(*rows, strict=True)
    columns = {
        "id": ids,
        "label": np.array(labels),
        **read_geom_gcn_splits(directory, directory.name),
        "features": features,
    }
    pairs = np.loadtxt(directory / f"{name}_graph_edges.txt", np.int64, skiprows=1, ndmin=2)
    return build_tables(str(directory), len(rows), pairs.T, columns)


def read_geom_gcn_splits(directory: Path, name: str) -> dict[str, pa.Array]:
    """Read the splits of the graph `name` from `directory`, or from ../../splits as in Geom-GCN's repository."""
    paths = sorted(directory.glob("*_split_0.6_0.2_?.npz"))
    if len({path.name.partition("_split_")[0] for path in paths}) != 1 or (directory / f"ind.{name}.y").exists():
        paths = [path for path in paths if path.name.startswith(f"{name}_split_")]
    columns = {}
    for path in paths or sorted((directory.absolute().parent.parent / "splits").glob(f"{name}_split_0.6_0.2_?.npz")):
        arrays = load_npz(path)
        masks = {role: arrays[f"{role}_mask"] for role in ("train", "val", "test")}
        columns[f"split_{path.stem[-1]}"] = build_split_columns(masks, str(path))["split"]
    return columns
