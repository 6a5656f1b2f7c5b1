"""Graphs whose edges each declare a direction."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from nodelore.pipeline.rows import Tables, concatenate_rows, find_endpoint_columns


def resolve_direction(tables: Tables, is_directed: Sequence[bool]) -> Tables:
    """Set `tables.directed` from `is_directed`, one per edge. In a mixed graph, an undirected edge becomes two."""
    if all(is_directed) or not any(is_directed) or not (edges := tables.edges):
        return replace(tables, directed=all(is_directed))
    if not (names := find_endpoint_columns(edges.table.column_names)):
        return tables
    pairs = zip(is_directed, *(edges.table[name].to_pylist() for name in names), strict=True)
    indices = np.flatnonzero([not flag and source != target for flag, source, target in pairs])
    reverse = edges.take_rows(pa.array(indices))
    reverse = reverse.replace_table(reverse.table.rename_columns(dict(zip(names, names[::-1], strict=True))))
    return replace(tables, edges=concatenate_rows([edges, reverse], edges.name), directed=True)
