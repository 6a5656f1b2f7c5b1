"""Conversion of a graph to DGL and PyTorch Geometric."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from nodelore.pipeline.columns import is_vector, to_array
from nodelore.pipeline.errors import DataError
from nodelore.pipeline.features import FeatureBlock, FeatureSet
from nodelore.pipeline.graph_base import BaseGraph, Labels, SplitRole, add_reverse_edges
from nodelore.pipeline.knn_edges import add_knn_edges
from nodelore.pipeline.matrices import concatenate_columns
from nodelore.pipeline.optional import import_dgl, import_optional

_PYG_NODE_NAMES = {"feat": "x", "label": "y", "part": "batch"}
_PYG_EDGE_NAMES = {"feat": "edge_attr"}
_MAX_DENSE_ELEMENTS = 2**26


def build_dgl_graph(graph: BaseGraph, features: FeatureSet | None) -> Any:
    """Convert `graph` to a DGLGraph. Without `features`, `feat` holds the vector columns."""
    dgl = import_dgl()
    edge_index, node_data, edge_data = _build_tensors(graph, features)
    dgl_graph = dgl.graph(tuple(edge_index), num_nodes=graph.num_nodes)
    dgl_graph.ndata.update(node_data)
    dgl_graph.edata.update(edge_data)
    return dgl_graph


def build_pyg_data(graph: BaseGraph, features: FeatureSet | None) -> Any:
    """Convert `graph` to a PyG Data. Without `features`, `x` holds the vector columns."""
    pyg = import_optional("torch_geometric.data", "torch-geometric", "to_pyg")
    edge_index, node_data, edge_data = _build_tensors(graph, features)
    return pyg.Data(
        edge_index=edge_index,
        num_nodes=graph.num_nodes,
        **{_PYG_NODE_NAMES.get(name, name): values for name, values in node_data.items()},
        **{_PYG_EDGE_NAMES.get(name, f"edge_{name}"): values for name, values in edge_data.items()},
    )


def _build_tensors(graph: BaseGraph, features: FeatureSet | None) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """Return the edge index, and the node and edge tensors under their DGL names.

    Both libraries store an undirected edge in both directions. The reverses follow the input edges.
    """
    graph = add_knn_edges(graph, features) if features else graph
    node_data = {"feat": _concatenate_vector_columns(graph.nodes), "part": graph.parts}
    edge_data = {"feat": _concatenate_vector_columns(graph.edges), "weight": graph.weights}
    if graph.edge_types is not None:
        edge_data["type"] = graph.edge_types.indices.to_numpy()
    if features:
        node_data |= {
            "feat": _concatenate_blocks(features.deep or features.wide),
            "wide": _concatenate_blocks(features.wide if features.deep else ()),
        }
        if features.edge and (rows := features.edge_row_indices) is not None and len(rows) == graph.num_edges:
            edge_data["feat"] = concatenate_columns([features.edge.matrix])[rows]
    if labels := graph.labels:
        labelled_data = node_data if labels.table_name == "nodes" else edge_data
        labelled_data["label"] = _encode_labels(labels)
        for role in (SplitRole.TRAIN, SplitRole.VAL, SplitRole.TEST):
            masks = ((labels.splits == role) & labels.is_labelled).T
            labelled_data[f"{role.name.lower()}_mask"] = masks[:, 0] if masks.shape[1] == 1 else masks
    rows, *endpoints = add_reverse_edges(graph.sources, graph.targets, _find_missing_reverses(graph))
    if len(rows) > graph.num_edges:
        edge_data = {name: array[rows] for name, array in edge_data.items() if array is not None}
    node_tensors, edge_tensors = (
        {name: _to_tensor(array, name) for name, array in data.items() if array is not None}
        for data in (node_data, edge_data)
    )
    return _to_tensor(np.stack(endpoints)), node_tensors, edge_tensors


def _find_missing_reverses(graph: BaseGraph) -> np.ndarray | None:
    """Return the mask of the undirected edges, or None if the input already lists each of them in both directions."""
    if (mask := graph.get_undirected_mask()) is None:
        return None
    sources, targets = graph.sources[mask].astype(np.int64), graph.targets[mask].astype(np.int64)
    keys, reverse_keys = sources * graph.num_nodes + targets, targets * graph.num_nodes + sources
    return None if np.array_equal(np.sort(keys), np.sort(reverse_keys)) else mask


def _to_tensor(array: Any, name: str = "") -> Any:
    import torch

    if sparse.issparse(array):
        indices = torch.from_numpy(np.stack([array.row, array.col]))
        return torch.sparse_coo_tensor(indices, array.data, array.shape, check_invariants=False).coalesce()
    copy = None if name in ("feat", "wide") else True  # These two are already copies, and may be large.
    return torch.from_numpy(np.array(array, np.int64 if array.dtype.kind == "i" else None, order="C", copy=copy))


def _concatenate_blocks(blocks: Sequence[FeatureBlock]) -> Any:
    """Return a dense matrix, which both libraries support best, unless the blocks are all sparse and large."""
    matrices = [block.matrix for block in blocks]
    if all(map(sparse.issparse, matrices)) and sum(prod(matrix.shape) for matrix in matrices) > _MAX_DENSE_ELEMENTS:
        return sparse.hstack(matrices, "coo")
    return concatenate_columns(matrices) if matrices else None


def _concatenate_vector_columns(attributes: pa.Table) -> np.ndarray | None:
    """Return float32 [rows, total width] from the numeric list columns, with zeros for a missing vector."""
    matrices = []
    for name in attributes.column_names:
        if is_vector(attributes[name].type):
            column = to_array(attributes[name])
            widths = pc.unique(pc.list_value_length(column)).drop_null()
            if len(widths) != 1:
                raise DataError(f'The vectors in "{name}" differ in length. Pass features, or correct the column.')
            matrices.append(np.zeros((len(column), widths[0].as_py()), np.float32))
            matrices[-1][np.asarray(column.is_valid())] = np.asarray(column.flatten()).reshape(-1, widths[0].as_py())
    return np.hstack(matrices) if matrices else None


def _encode_labels(labels: Labels) -> np.ndarray:
    if labels.is_numeric:
        return labels.values.astype(np.float32)
    return labels.codes.astype(np.float32) if labels.multilabel else labels.codes
