"""The findings of `inspect` about the times and groups that constrain a split."""

from collections.abc import Iterator
from datetime import UTC, datetime

import numpy as np

from nodelore.pipeline.graph import TextGraph

_MIN_UNIX_SECONDS = 1e8
"""Smaller times are shown as plain numbers, such as years or steps."""


def inspect_split_constraints(graph: TextGraph) -> Iterator[tuple[str, str]]:
    """Yield the range of each `time` column of `graph`, and its `group` column."""
    for table_name, times in (("nodes", graph.node_times), ("edges", graph.edge_times)):
        if times is not None and len(known := times[np.isfinite(times)]):
            column = f'"{graph.config.time}" on' if graph.config.time else "of"
            yield "time", f"{column} the {table_name}: {_format_range(known)}, {len(times) - len(known):,} missing"
    if graph.config.group:
        yield "group", f'rows with the same "{graph.config.group}" share a split role'


def _format_range(times: np.ndarray) -> str:
    limits = times.min(), times.max()
    if np.abs(limits).max() < _MIN_UNIX_SECONDS or limits[0] < -6e10:  # The latter is before the year 100.
        return "from {:g} to {:g}".format(*limits)
    start, end = (f"{datetime.fromtimestamp(limit, UTC):%Y-%m-%d %H:%M}".removesuffix(" 00:00") for limit in limits)
    return f"from {start} to {end}"
