"""The PPI graphs, in GraphSAGE's layout and in DGL's."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from nodelore.pipeline.readers.arrays import build_tables
from nodelore.pipeline.readers.base import ReadOptions
from nodelore.pipeline.rows import Tables


def read_graphsage(directory: Path, name: str, options: ReadOptions) -> Tables:
    """Read the files `name`-* in `directory`. `options` is unused.

    Links contain indices into the node list. `name`-id_map.json maps each node to its row of the features.
    """
    stem = directory / name
    graph, classes, feature_rows = (_load_json(Path(f"{stem}-{part}.json")) for part in ("G", "class_map", "id_map"))
    ids = np.array([node["id"] for node in graph["nodes"]])
    roles = np.array(["test" if node["test"] else "val" if node["val"] else "train" for node in graph["nodes"]])
    edge_index = _build_edge_index(graph)
    columns = {"id": ids, "label": np.array([classes[str(node)] for node in ids]), "split": roles}
    if (path := Path(f"{stem}-feats.npy")).exists():
        columns["features"] = np.load(path)[[feature_rows[str(node)] for node in ids]].astype(np.float32)
    # The layout has no graph ids, but in PPI no edge connects two splits.
    if np.array_equal(*roles[edge_index]):
        columns["part"] = roles
    return build_tables(str(stem), len(ids), ids[edge_index], columns)


def read_dgl_ppi(directory: Path, name: str, options: ReadOptions) -> Tables:
    """Read each split's files in `directory`, whose node indices start at 0. `name` and `options` are unused."""
    roles = ("train", "valid", "test")
    features, labels, parts = (
        [np.load(directory / f"{role}_{array}.npy") for role in roles] for array in ("feats", "labels", "graph_id")
    )
    sizes = [len(block) for block in labels]
    edge_indices = [
        _build_edge_index(_load_json(directory / f"{role}_graph.json")) + offset
        for role, offset in zip(roles, np.cumsum([0, *sizes[:-1]]), strict=True)
    ]
    columns = {
        "label": np.concatenate(labels),
        "split": np.repeat(roles, sizes),
        "part": np.concatenate(parts),
        "features": np.concatenate(features).astype(np.float32),
    }
    return build_tables(str(directory), sum(sizes), np.hstack(edge_indices), columns)


def _load_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def _build_edge_index(graph: dict[str, Any]) -> np.ndarray:
    return np.array([(link["source"], link["target"]) for link in graph["links"]], np.int64).reshape(-1, 2).T
