"""Conversion of NumPy and SciPy arrays to tables, for benchmark layouts and GNN libraries."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from nodelore.pipeline.errors import DataError
from nodelore.pipeline.rows import Rows, Tables

_MAX_DENSE_VALUES = 2**30
_MIN_DECLARED_NODE_LIMIT = 5_000_000


def convert_array(values: Any) -> pa.Array:
    """Convert a vector to a column of scalars, or a dense or sparse matrix to a column of fixed-size lists."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if sparse.issparse(values):
        if values.shape[0] * values.shape[1] > _MAX_DENSE_VALUES:
            raise ValueError(f"its {values.shape} feature matrix exceeds the limit of {_MAX_DENSE_VALUES:,} values")
        values = values.tocsr()
        values.check_format(full_check=True)  # toarray does not validate indices, and would write out of bounds.
        values = values.astype(np.float32).toarray()
    if (values := np.asarray(values)).ndim == 1:
        return pa.array(values)
    return pa.FixedSizeListArray.from_arrays(pa.array(values.ravel()), int(np.prod(values.shape[1:])))


def build_csr(arrays: list[Any], shape: Any) -> sparse.csr_array:
    """Build a matrix of `shape` from `arrays`, its data, indices and indptr, and validate the indices."""
    matrix = sparse.csr_array(tuple(arrays), shape=tuple(shape))
    matrix.check_format(full_check=True)
    return matrix


def _convert_labels(labels: np.ndarray) -> pa.Array:
    """Convert class indices, one-hot rows or multi-hot rows. A negative index or an all-zero one-hot row is null."""
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    if labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) <= 1).all():
        return pa.array(labels.argmax(axis=1), mask=~labels.any(axis=1))
    if labels.ndim == 1 and labels.dtype.kind in "if" and set(np.unique(labels)) != {-1, 1}:
        return pa.array(labels, mask=labels < 0)
    return convert_array(labels)


def build_rows(arrays: dict[str, Any], name: str) -> Rows:
    """Build the table `name` with one column for each of `arrays` that is not None."""
    columns = {
        key: _convert_labels(values) if key == "label" and isinstance(values, np.ndarray) else convert_array(values)
        for key, values in arrays.items()
        if values is not None
    }
    if len({len(column) for column in columns.values()}) > 1:
        lengths = ", ".join(f"{key} {len(column):,}" for key, column in columns.items())
        raise DataError(f"The arrays of {name} differ in length: {lengths}. Check that they are from the same graph.")
    return Rows(pa.table(columns), name)


def build_tables(
    name: str, node_count: int, edge_index: Any, nodes: dict[str, Any], edges: dict[str, Any] | None = None
) -> Tables:
    """Build a graph's tables from arrays.

    Args:
        name: The graph's name in error messages.
        node_count: Number of nodes. Their ids are 0, 1, 2, ... unless `nodes` has an "id" array.
        edge_index: Source and target ids, of shape [2, num_edges].
        nodes: Node arrays by column name. "part" assigns the nodes to parts.
        edges: Edge arrays by column name.
    """
    return Tables(
        build_rows({"id": np.arange(node_count)} | nodes, f"the nodes of {name}"),
        build_rows({"source": edge_index[0], "target": edge_index[1]} | (edges or {}), f"the edges of {name}"),
        parts_column="part" if nodes.get("part") is not None else None,
    )


def check_node_count(node_count: int, path: Path) -> None:
    """Reject a `node_count` that the header of `path` declares, if it is implausible for a file of that size."""
    if node_count > (limit := max(_MIN_DECLARED_NODE_LIMIT, 4 * path.stat().st_size)):
        raise DataError(
            f"{path} declares {node_count:,} nodes, which exceeds the limit of {limit:,} for a file of its size. "
            "Correct the count, or export the edges as a table."
        )
