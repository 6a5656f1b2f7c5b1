"""The graph table of a format or library that stores a list of graphs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from nodelore.pipeline.readers.arrays import build_rows, convert_array
from nodelore.pipeline.rows import Tables


def attach_graph_rows(tables: Tables, graph_count: int, columns: Mapping[str, Any], name: str) -> Tables:
    """Give `tables` a graph table called `name` with the arrays `columns`, and the ids 0 to `graph_count` - 1."""
    assert tables.nodes is not None
    nodes, arrays = tables.nodes, {"id": pa.array(np.arange(graph_count))}
    for key, values in columns.items():
        is_column_vector = isinstance(values, np.ndarray) and values.shape[1:] == (1,)
        # An Arrow array is taken as it is, so a negative label is not read as a missing one.
        arrays[key] = convert_array(values[:, 0] if is_column_vector else values)
    if graph_count == 1 and not nodes.find_column("part"):
        nodes = nodes.replace_table(nodes.table.append_column("part", pa.repeat(0, len(nodes.table))))
    return replace(tables, nodes=nodes, parts_column="part", graphs=build_rows(arrays, f"the graphs of {name}"))
