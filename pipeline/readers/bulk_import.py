"""A directory of CSV files with typed headers, as Neo4j's admin import and Neptune's bulk loader take it."""

import logging
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from nodelore.pipeline.graph_config import EdgeKind
from nodelore.pipeline.readers.base import ReadOptions, read_rows
from nodelore.pipeline.readers.files import get_format_suffix, read_head, translate_parse_errors
from nodelore.pipeline.readers.kinds import join_kinds
from nodelore.pipeline.rows import Rows, Tables, concatenate_rows

log = logging.getLogger(__name__)

_EDGE_KEY = re.compile(r"(?i::START_ID|~from)\b")
_NODE_KEY = re.compile(r"(?::ID|~id)\b")


class BulkImportReader:
    """Each file is a node table or an edge table, as its header declares. Each ID space is a kind of node."""

    def can_read(self, source: Any, options: ReadOptions) -> bool:
        """Accept a directory with both kinds of file as `source`, if `options` requests a graph."""
        is_directory = options.target == "graph" and isinstance(source, Path) and source.is_dir()
        return is_directory and {"nodes", "edges"} <= _group_files(source, options).keys()

    def read_tables(self, source: Path, options: ReadOptions) -> Tables:
        """Read the files in `source` through `options.readers`."""
        paths = _group_files(source, options)
        if paths["other"]:
            names = ", ".join(path.name for path in paths["other"])
            log.warning("%s: these files have no typed header on their first row, and are ignored: %s.", source, names)
        shards_by_space: dict[str, list[Rows]] = defaultdict(list)
        for path in paths["nodes"]:
            rows = read_rows(path, "nodes", options)
            shards_by_space["".join(rows.id_spaces) or "node"].append(rows)
        nodes = {space: concatenate_rows(shards, f"{source} {space}") for space, shards in shards_by_space.items()}
        edges = [read_rows(path, "edges", options) for path in paths["edges"]]
        if len(nodes) == 1:
            return Tables(nodes.popitem()[1], concatenate_rows(edges, f"the edges of {source}"))
        return join_kinds(
            {space: (rows, rows.find_column(options.config.id or "id")) for space, rows in nodes.items()},
            [(path.stem, rows, EdgeKind()) for path, rows in zip(paths["edges"], edges, strict=True)],
        )


def _group_files(directory: Path, options: ReadOptions) -> dict[str, list[Path]]:
    paths: dict[str, list[Path]] = defaultdict(list)
    for path in sorted([*directory.glob("[!.]*"), *directory.glob("[!.]*/[!.]*")]):
        if get_format_suffix(path) in (".csv", ".tsv") and path.is_file():
            with translate_parse_errors(path, "a table"):
                header = re.split("[\r\n]", read_head(path, options.config.encoding), maxsplit=1)[0]
            paths["edges" if _EDGE_KEY.search(header) else "nodes" if _NODE_KEY.search(header) else "other"] += [path]
    return paths
