"""The layout of the TU collection of graph classification datasets."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from nodelore.pipeline.errors import DataError
from nodelore.pipeline.readers.arrays import build_rows, build_tables
from nodelore.pipeline.readers.base import ReadOptions
from nodelore.pipeline.readers.files import FileContents, translate_parse_errors
from nodelore.pipeline.rows import Tables


def read_tu(directory: Path, name: str, options: ReadOptions) -> Tables:
    """Read the files `name`_*.txt in `directory`, in the encoding of `options`. Node and graph ids start at 1."""

    def read_array(part: str, dtype: type, is_required: bool = False) -> np.ndarray | None:
        if not (path := directory / f"{name}_{part}.txt").exists() and not is_required:
            return None
        with translate_parse_errors(path, "a table of numbers"):
            lines = FileContents(path, options.config.encoding).read_text().replace(",", " ").split("\n")
            if not any(map(str.strip, lines)):
                raise ValueError("it is empty")
            return np.loadtxt(lines, dtype, ndmin=2)

    def read_columns(part: str, column_name: str, dtype: type = np.int64) -> dict[str, pa.Array]:
        """Return Arrow arrays, because -1 is a class in this layout and does not mean unlabelled."""
        columns = np.empty((0, 0)) if (values := read_array(part, dtype)) is None else values.T
        return {f"{column_name}_{i + 1}" if i else column_name: pa.array(column) for i, column in enumerate(columns)}

    pairs, indicator = read_array("A", np.int64, True), read_array("graph_indicator", np.int64, True)
    assert pairs is not None
    assert indicator is not None
    if pairs.shape[1] != 2 or indicator.shape[1] != 1:
        raise ValueError(f"{name}_A.txt needs two numbers per row, and {name}_graph_indicator.txt needs one")
    nodes = {"id": np.arange(1, len(indicator) + 1), "part": indicator[:, 0]} | read_columns("node_labels", "label")
    nodes["features"] = read_array("node_attributes", np.float32)
    edges = read_columns("edge_labels", "type") | {"features": read_array("edge_attributes", np.float32)}
    tables = build_tables(str(directory / name), len(indicator), pairs.T, nodes, edges)
    # A regression dataset stores its targets as graph attributes.
    graphs = read_columns("graph_labels", "label")
    graphs |= read_columns("graph_attributes", "attribute" if graphs else "label", np.float64)
    if not graphs:
        return tables
    graph_count = len(next(iter(graphs.values())))
    if indicator.min() < 1 or indicator.max() != graph_count:
        raise DataError(
            f"{directory / name}_graph_indicator.txt has the graphs {indicator.min()} to {indicator.max()}, but there "
            f"are labels for the graphs 1 to {graph_count}. Check that the files are from the same dataset."
        )
    ids = np.arange(1, graph_count + 1)
    return replace(tables, graphs=build_rows({"id": ids} | graphs, f"the graphs of {directory / name}"))
