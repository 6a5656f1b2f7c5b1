"""Export of a graph's features to one Parquet file that pandas and Hugging Face `datasets` read directly."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.sparse import csr_array, hstack

from nodelore.featurizers.base import Matrix
from nodelore.pipeline.cache.corpus import to_list_columns
from nodelore.pipeline.features import FeatureSet
from nodelore.pipeline.graph import TextGraph

_MAX_DENSIFIED_WIDTH = 16_384
_ROW_GROUP_VALUES = 2**23


def export_features(graph: TextGraph, features: FeatureSet, path: Path) -> None:
    """Write the `features` of `graph` to `path`, with one row per node.

    The columns are `id`, `text`, `deep`, `wide_indices` and `wide_values`. A sparse Deep block that is too wide to
    densify is written to `deep_indices` and `deep_values`.
    """
    wide = [block.matrix for block in features.wide]
    dense_deep = [block.matrix for block in features.deep if not _should_stay_sparse(block.matrix)]
    sparse_deep = [block.matrix for block in features.deep if _should_stay_sparse(block.matrix)]

    def build_row_group(rows: slice) -> pa.Table:
        ids = graph.ids[rows]
        columns = {"id": ids, "text": features.texts[rows], "deep": _to_dense_column(dense_deep, rows, len(ids))}
        columns["wide_indices"], columns["wide_values"] = _to_sparse_columns(wide, rows, len(ids))
        if sparse_deep:
            columns["deep_indices"], columns["deep_values"] = _to_sparse_columns(sparse_deep, rows, len(ids))
        return pa.table(columns)

    widths = {"wide_width": str(_sum_widths(wide)), "deep_sparse_width": str(_sum_widths(sparse_deep))}
    schema = build_row_group(slice(0, 1)).schema.with_metadata(widths)
    group_size = max(_ROW_GROUP_VALUES // max(_sum_widths(dense_deep), 256), 1)
    path.parent.mkdir(parents=True, exist_ok=True)
    with pq.ParquetWriter(path, schema, compression="snappy", use_dictionary=False) as writer:
        for start in range(0, graph.num_nodes, group_size):
            writer.write_table(build_row_group(slice(start, start + group_size)))


def to_dense(matrix: Matrix) -> np.ndarray:
    return matrix.toarray() if isinstance(matrix, csr_array) else matrix


def _should_stay_sparse(matrix: Matrix) -> bool:
    return isinstance(matrix, csr_array) and matrix.shape[1] > _MAX_DENSIFIED_WIDTH


def _sum_widths(matrices: Sequence[Matrix]) -> int:
    return sum(matrix.shape[1] for matrix in matrices)


def _to_dense_column(matrices: Sequence[Matrix], rows: slice, row_count: int) -> pa.Array:
    values = np.hstack([np.empty((row_count, 0), np.float32), *(to_dense(matrix[rows]) for matrix in matrices)])
    return pa.ListArray.from_arrays(np.arange(row_count + 1, dtype=np.int32) * values.shape[1], values.reshape(-1))


def _to_sparse_columns(matrices: Sequence[Matrix], rows: slice, row_count: int) -> list[pa.Array]:
    blocks = [csr_array((row_count, 0), dtype=np.float32), *(csr_array(matrix[rows]) for matrix in matrices)]
    return to_list_columns(hstack(blocks, format="csr"))
