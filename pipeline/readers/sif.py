"""Cytoscape's simple interaction format."""

from pathlib import Path

import pyarrow as pa

from nodelore.pipeline.errors import DataError
from nodelore.pipeline.readers.base import ReadOptions
from nodelore.pipeline.readers.files import FileContents
from nodelore.pipeline.rows import Rows, Tables


def read_sif(path: Path, options: ReadOptions) -> Tables:
    """Read `path` in the encoding of `options`. A line is a node alone, or a source, a type and its targets."""
    lines = [line.strip() for line in FileContents(path, options.config.encoding).read_text().split("\n")]
    separator = "\t" if any("\t" in line for line in lines) else None  # With tabs, names may contain spaces.
    ids: dict[str, None] = {}
    edges: dict[str, list[str]] = {"source": [], "target": [], "type": []}
    for line_number, line in enumerate(lines, 1):
        cells = [cell.strip() for cell in line.split(separator)] if line else []
        if len(cells) == 2 or "" in cells[:2]:
            raise DataError(
                f'{path} row {line_number}: "{line:.60}" is incomplete. Write a source, an interaction type and its '
                "targets, or one node alone."
            )
        targets = list(filter(None, cells[2:]))
        ids.update(dict.fromkeys(cells[:1] + targets))
        edges["source"] += cells[:1] * len(targets)
        edges["type"] += cells[1:2] * len(targets)
        edges["target"] += targets
    if not edges["source"]:
        raise DataError(f"{path} has no interactions. Separate a source, a type and a target with tabs or spaces.")
    nodes = Rows(pa.table({"id": list(ids)}), f"the nodes of {path}", untyped=True)
    return Tables(nodes, Rows(pa.table(edges), f"the interactions of {path}", untyped=True))
