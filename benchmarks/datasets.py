"""Locates and reads the real graphs in NODELORE_DATA."""

import os
from pathlib import Path
from typing import Any

import nodelore


def get_table_paths(graph_name: str) -> dict[str, Path]:
    """Return the absolute paths of the graph's `nodes` and `edges` tables."""
    directory = Path(os.environ["NODELORE_DATA"], graph_name).resolve()
    return {table: directory / f"{table}.parquet" for table in ("nodes", "edges")}


def format_table_overrides(graph_name: str) -> list[str]:
    """Return the command-line arguments `nodes=PATH` and `edges=PATH`."""
    return [f"{table}={path}" for table, path in get_table_paths(graph_name).items()]


def read_dataset(graph_name: str, **settings: Any) -> nodelore.TextGraph:
    """Read the graph `graph_name`, passing `settings` to `nodelore.read`."""
    return nodelore.read(**get_table_paths(graph_name), **settings)
