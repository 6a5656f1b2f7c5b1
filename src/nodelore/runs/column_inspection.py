"""The findings of `inspect` about column types and numeric labels."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from nodelore.pipeline.column_types import get_column_types
from nodelore.pipeline.graph import TextGraph
from nodelore.runs.scores import format_number

_MAX_LISTED_COLUMNS = 12


def inspect_column_types(graph: TextGraph) -> Iterator[tuple[str, str]]:
    """Yield one finding per table of `graph` that has attributes, with its columns grouped by type."""
    for table_name in ("nodes", "edges") if graph.graphs is None else ("nodes", "edges", "graphs"):
        descriptions = []
        items = sorted(get_column_types(graph, table_name).items(), key=lambda item: item[1])
        for column_type, group in groupby(items, key=lambda item: item[1]):
            names = [name for name, _ in group]
            suffix = f" and {len(names) - _MAX_LISTED_COLUMNS:,} more" if len(names) > _MAX_LISTED_COLUMNS else ""
            descriptions.append(f"{column_type}: {', '.join(names[:_MAX_LISTED_COLUMNS])}{suffix}")
        if descriptions:
            yield f"{table_name.removesuffix('s')} columns", "; ".join(descriptions)


def format_value_summary(values: np.ndarray) -> str:
    """Describe the range, median and mean of the numeric labels `values`."""
    minimum, maximum, median, mean = (format_number(float(f(values))) for f in (np.min, np.max, np.median, np.mean))
    return f"from {minimum} to {maximum}, median {median}, mean {mean}"
