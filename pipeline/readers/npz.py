"""Graphs in one .npz file: gnn-benchmark's CSR arrays, and the heterophilous benchmarks' edge array."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from nodelore.pipeline.errors import DataError
from nodelore.pipeline.readers.arrays import build_csr, build_tables
from nodelore.pipeline.readers.base import ReadOptions
from nodelore.pipeline.readers.files import check_zip_size
from nodelore.pipeline.rows import Tables
from nodelore.pipeline.splitters.column import build_split_columns


def load_npz(path: Path) -> dict[str, np.ndarray]:
    """Load the arrays of `path`. Pickled objects, which some files include as metadata, are skipped."""
    check_zip_size(path)
    arrays = {}
    with np.load(path, allow_pickle=False) as archive:
        for key in archive:
            with suppress(ValueError):
                arrays[key.replace("_matrix.", "_")] = archive[key]
    return arrays


def read_npz(path: Path, options: ReadOptions) -> Tables:
    """Read `path` in the layout that its array names indicate. `options` is unused."""
    if "adj_indptr" in (arrays := load_npz(path)):
        return _convert_gnn_benchmark(arrays, str(path))
    if "node_labels" in arrays:
        masks = {role: arrays[f"{role}_masks"].T for role in ("train", "val", "test") if f"{role}_masks" in arrays}
        splits = build_split_columns(masks, str(path)) if masks else {}
        columns = {"label": arrays["node_labels"], **splits, "features": arrays.get("node_features")}
        if (edges := arrays["edges"]).ndim != 2 or 2 not in edges.shape:
            raise ValueError(f"edges has shape {edges.shape}, and not [num_edges, 2] or [2, num_edges]")
        return build_tables(str(path), len(arrays["node_labels"]), edges.T if edges.shape[1] == 2 else edges, columns)
    raise DataError(
        f"{path} contains {', '.join(arrays) or 'no readable arrays'}. A graph needs adj_data, adj_indices, "
        "adj_indptr and adj_shape, or edges and node_labels."
    )


def _extract_csr(arrays: dict[str, np.ndarray], prefix: str) -> Any:
    return build_csr([arrays[prefix + part] for part in ("data", "indices", "indptr")], arrays[prefix + "shape"])


def _convert_gnn_benchmark(arrays: dict[str, np.ndarray], name: str) -> Tables:
    adjacency = _extract_csr(arrays, "adj_").tocoo()
    labels = _extract_csr(arrays, "labels_").toarray() if "labels_indptr" in arrays else arrays.get("labels")
    if labels is not None and labels.ndim == 1 and "class_names" in arrays:
        labels = pa.array(arrays["class_names"]).take(pa.array(labels, mask=labels < 0))
    ids = arrays.get("node_names", np.arange(adjacency.shape[0]))
    ids = ids if len(np.unique(ids)) == len(ids) else np.arange(len(ids))
    features = _extract_csr(arrays, "attr_") if "attr_indptr" in arrays else arrays.get("attr_matrix")
    weights = {"weight": adjacency.data} if (adjacency.data != 1).any() else None
    columns = {"id": ids, "label": labels, "features": features}
    return build_tables(name, len(ids), (ids[adjacency.row], ids[adjacency.col]), columns, weights)
