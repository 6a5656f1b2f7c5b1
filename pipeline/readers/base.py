"""The `Reader` protocol, its implementations for single files, and dispatch over a sequence of readers."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Protocol

import pyarrow as pa

from nodelore.pipeline.errors import DataError
from nodelore.pipeline.graph_config import GraphConfig
from nodelore.pipeline.readers.files import (
    build_missing_path_error,
    get_format_suffix,
    read_head,
    translate_parse_errors,
)
from nodelore.pipeline.readers.normalization import normalize_rows, normalize_tables, rekey_tables
from nodelore.pipeline.readers.typed_headers import convert_typed_table
from nodelore.pipeline.rows import Rows, Tables

log = logging.getLogger(__name__)

type ReadTarget = Literal["graph", "nodes", "edges", "table"]
GENERIC_TEXT_SUFFIXES = ("", ".csv", ".tsv", ".tab", ".txt", ".edges", ".edgelist", ".el", ".triples")


@dataclass(frozen=True)
class ReadOptions:
    """What to read from a source.

    Attributes:
        target: A complete graph, its node table, its edge table, or a table of any other kind.
        config: The column names, encoding and sheet that locate the data in the source.
        readers: The registry, through which a reader of a directory reads the files in it.
        separator: The field delimiter, if a layout declares one. Otherwise it is detected.
        shard_column_names: The columns of the table's first shard, which a later shard without a header shares.
    """

    target: ReadTarget
    config: GraphConfig
    readers: Sequence["Reader"]
    separator: str | None = None
    shard_column_names: tuple[str, ...] = ()

    def wrap_rows(self, rows: Rows) -> Tables:
        """Return the only table of a source as the edges if they are the target, or else as the nodes.

        The header of a property-graph export declares which of them its rows are.
        """
        if tables := convert_typed_table(rows, self.config):
            return tables
        return Tables(None, rows) if self.target == "edges" else Tables(rows, None)

    def select_rows(self, tables: Tables, name: str) -> Rows:
        """Return the target table of `tables`, or an empty table called `name` if a graph has no edges."""
        if self.target == "edges":
            if tables.edges is None and tables.nodes and tables.nodes.id_spaces:
                raise DataError(f"{tables.nodes.name} contains nodes, not edges. Set it as nodes.")
            return tables.edges or Rows(pa.table({}), name)
        if self.target == "nodes" and tables.nodes is None and tables.edges:
            raise DataError(f"{tables.edges.name} contains edges, not nodes. Set it as edges.")
        return tables.nodes or tables.edges or Rows(pa.table({}), name)


class Reader(Protocol):
    """One input format. A source is a local `Path`, a string such as hf:OWNER/NAME, or any other object."""

    def can_read(self, source: Any, options: ReadOptions) -> bool:
        """Return whether `source` has this format and can provide `options.target`.

        This runs for sources of every format, so it imports no library and reads at most the start of a file.
        """

    def read_tables(self, source: Any, options: ReadOptions) -> Tables:
        """Read `options.target` from `source`, with normalized columns. Invalid input raises `DataError`."""


@dataclass(frozen=True)
class TableFileReader:
    """A file that contains one table. A format that shares its suffix with another extends `can_read`."""

    suffixes: tuple[str, ...]
    parse: Callable[[Path, ReadOptions], Rows]

    def can_read(self, source: Any, options: ReadOptions) -> bool:
        """Match `source` by suffix, with .txt as the default, unless `options` requests a complete graph."""
        return options.target != "graph" and is_file(source) and (get_format_suffix(source) or ".txt") in self.suffixes

    def read_tables(self, source: Path, options: ReadOptions) -> Tables:
        """Parse `source` as the table that `options` requests."""
        with translate_parse_errors(source, f"a {get_format_suffix(source) or '.txt'} file"):
            return options.wrap_rows(normalize_rows(self.parse(source, options), options.config.id))


@dataclass(frozen=True)
class GraphFileReader:
    """A file that contains nodes and edges. A format that shares its suffix with another extends `can_read`."""

    format_name: str
    suffixes: tuple[str, ...]
    parse: Callable[[Path, ReadOptions], Tables]

    def can_read(self, source: Any, options: ReadOptions) -> bool:
        """Match `source` by suffix if `options` requests a complete graph."""
        return options.target == "graph" and is_file(source) and get_format_suffix(source) in self.suffixes

    def read_tables(self, source: Path, options: ReadOptions) -> Tables:
        """Parse `source`, with the node ids that `options.config.id` selects."""
        with translate_parse_errors(source, self.format_name):
            return rekey_tables(normalize_tables(self.parse(source, options)), options.config.id)


@dataclass(frozen=True)
class TextGraphReader:
    """A text format with nodes and edges, which is recognized by its suffix, or by its content under a generic suffix.

    Attributes:
        format_name: The format's name in error messages.
        suffixes: The suffixes that only this format uses.
        parse: Reads the file. It returns both tables, regardless of the target.
        matches_head: Tests the start of the file's text.
    """

    format_name: str
    suffixes: tuple[str, ...]
    parse: Callable[[Path, ReadOptions], Tables]
    matches_head: Callable[[str], Any] | None = None

    def can_read(self, source: Any, options: ReadOptions) -> bool:
        """Match `source` by suffix, or by its first lines in the encoding that `options` sets."""
        if options.target == "table" or not is_file(source):
            return False
        if (suffix := get_format_suffix(source)) not in GENERIC_TEXT_SUFFIXES or self.matches_head is None:
            return suffix in self.suffixes
        with translate_parse_errors(source, f"a {suffix or '.txt'} file"):
            return bool(self.matches_head(read_head(source, options.config.encoding)))

    def read_tables(self, source: Path, options: ReadOptions) -> Tables:
        """Parse `source`, with the node ids that `options.config.id` selects."""
        with translate_parse_errors(source, self.format_name):
            return rekey_tables(normalize_tables(self.parse(source, options)), options.config.id)


def is_file(source: Any) -> bool:
    return isinstance(source, Path) and source.is_file()


def list_table_suffixes(readers: Sequence[Reader]) -> list[str]:
    suffixes = (suffix for reader in readers if isinstance(reader, TableFileReader) for suffix in reader.suffixes)
    return list(dict.fromkeys(suffixes))


def read_source(source: Any, options: ReadOptions) -> Tables:
    """Read `source` with the first of `options.readers` that accepts it. A graph falls back to an edge table."""
    for reader in options.readers:
        if reader.can_read(source, options):
            return reader.read_tables(source, options)
    if isinstance(source, Path) and not source.is_file():
        if not source.is_dir():
            raise build_missing_path_error(source)
        raise DataError(f"{source} contains no known layout, and no tables named nodes and edges. Set nodes and edges.")
    if options.target == "graph":
        return read_source(source, replace(options, target="edges"))
    suffixes = ", ".join(list_table_suffixes(options.readers))
    graph_suffixes = {suffix for reader in options.readers for suffix in getattr(reader, "suffixes", ())}
    raise DataError(
        f"{source} is not a table file. Its extension must be one of {suffixes}. A complete graph, set as path, may "
        f"also be {', '.join(sorted(graph_suffixes.difference(list_table_suffixes(options.readers))))}."
    )


def read_rows(source: Any, target: ReadTarget, options: ReadOptions) -> Rows:
    """Read the single table `target` from `source`, with the other fields of `options`."""
    options = replace(options, target=target)
    if (tables := read_source(source, options)).nodes and tables.edges:
        log.warning("%s contains nodes and edges, and is read only as %s. Set it as path to read both.", source, target)
    return options.select_rows(tables, f"the table of {target}")
