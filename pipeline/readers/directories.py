"""Sources of several files: the shards of a table, named tables, and layouts with conventional file names."""

import glob
import logging
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from nodelore.pipeline.errors import DataError
from nodelore.pipeline.readers.base import ReadOptions, list_table_suffixes, read_rows
from nodelore.pipeline.readers.files import (
    FileContents,
    build_missing_path_error,
    get_format_suffix,
    translate_parse_errors,
)
from nodelore.pipeline.readers.normalization import normalize_rows, normalize_tables, rekey_tables
from nodelore.pipeline.readers.records import JSON_SUFFIXES
from nodelore.pipeline.rows import Rows, Tables, concatenate_rows
from nodelore.pipeline.splitters.column import ROLE_NAMES

log = logging.getLogger(__name__)

_MAX_EMPTY_FILE_BYTES = 64
_TABLE_NAME_ALIASES = {
    "vertices": "nodes",
    **dict.fromkeys(("links", "rels", "relationships"), "edges"),
    **{f"{role}2id": role for role in ("train", "valid", "test")},  # OpenKE
}
_GRAPH_TABLE_NAME = re.compile(r"(?<![a-z])(nodes?|vertices|edges?|edgelist|links?|rels|relationships?)(?![a-z])")


class ShardedTableReader:
    """One table in several files, specified as a directory or a glob pattern."""

    def can_read(self, source: Any, options: ReadOptions) -> bool:
        """Accept any path but a file as `source`, if `options` requests one table."""
        return options.target != "graph" and isinstance(source, Path) and not source.is_file()

    def read_tables(self, source: Path, options: ReadOptions) -> Tables:
        """Read each shard of `source` through `options.readers`, and concatenate them in path order."""
        paths = source.rglob("*") if source.is_dir() else map(Path, glob.glob(str(source), recursive=True))  # noqa: PTH207
        if not (files := sorted(path for path in paths if path.is_file() and _is_shard(path, source))):
            raise (
                DataError(f"{source} contains no table files.") if source.is_dir() else build_missing_path_error(source)
            )
        files = [file for file in files if not _is_empty(file)] or files  # Spark writes a file for an empty partition.
        tables = _read_shards(files, files[0], options)
        shards = [_add_partition_columns(rows, file, source) for file, rows in tables.items()]
        if get_format_suffix(files[0]) not in JSON_SUFFIXES:  # JSON records may omit keys.
            name_sets = [{name.casefold() for name in shard.table.column_names} for shard in shards]
            for shard, names in zip(shards, name_sets, strict=True):
                if difference := names ^ name_sets[0]:
                    raise DataError(
                        f"{shard.name} and {shards[0].name} differ in the columns {', '.join(sorted(difference))}. "
                        "Use the same columns in all shards, or narrow the pattern."
                    )
        return options.wrap_rows(concatenate_rows(shards, str(source)))


def _read_shards(files: list[Path], first_file: Path, options: ReadOptions) -> dict[Path, Rows]:
    """Read `files`. The columns of edge lists without a header are inferred once, from `first_file`."""
    first = read_rows(first_file, options.target, options)
    if options.target == "edges" and not first.id_spaces:
        options = replace(options, shard_column_names=tuple(first.table.column_names))
    return {file: first if file == first_file else read_rows(file, options.target, options) for file in files}


def _is_shard(file: Path, root: Path) -> bool:
    """Exclude auxiliary files such as _SUCCESS, _temporary/ and .ipynb_checkpoints/."""
    directories = [directory for directory in _list_subdirectories(root, file) if "=" not in directory]
    return not any(name.startswith((".", "_", "README")) for name in (*directories, file.name))


def _is_empty(file: Path) -> bool:
    """Return whether `file` has no bytes, or is compressed and has none when decompressed."""
    if (size := file.stat().st_size) > _MAX_EMPTY_FILE_BYTES:
        return False
    with translate_parse_errors(file, "a table"):
        return size == 0 or not FileContents(file).open_binary().size()


def _list_subdirectories(root: Path, file: Path) -> list[str]:
    return [directory for directory in file.parent.parts if directory not in root.parts]


def _add_partition_columns(rows: Rows, file: Path, root: Path) -> Rows:
    """Add the columns that Spark and Hive encode in directory names, such as split=train."""
    for name, equals, value in (directory.partition("=") for directory in _list_subdirectories(root, file)):
        if equals and not rows.find_column(name):
            rows = _add_constant_column(rows, name, None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value))
    return rows


def _add_constant_column(rows: Rows, name: str, value: str | None) -> Rows:
    return rows.replace_table(rows.table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(rows.table))))


class NamedTablesReader:
    """A directory with tables named nodes and edges, or with edge lists named train, valid and test."""

    def can_read(self, source: Any, options: ReadOptions) -> bool:
        """Accept such a directory as `source`, except a DGL CSVDataset, if `options` requests a graph."""
        return (
            options.target == "graph"
            and isinstance(source, Path)
            and source.is_dir()
            and not (source / "meta.yaml").exists()
            and not _find_named_tables(source, options).keys().isdisjoint(("nodes", "edges", "train"))
        )

    def read_tables(self, source: Path, options: ReadOptions) -> Tables:
        """Read the tables in `source` through `options.readers`. Edge lists named after splits get a split column."""
        paths = _find_named_tables(source, options)
        _report_unread_tables(source, paths, options)
        nodes = read_rows(paths["nodes"], "nodes", options) if "nodes" in paths else None
        if "edges" in paths or "train" not in paths:
            return Tables(nodes, read_rows(paths["edges"], "edges", options) if "edges" in paths else None)
        roles = {path: role for role, path in paths.items() if role in ROLE_NAMES}
        tables = _read_shards(list(roles), paths["train"], replace(options, target="edges"))
        shards = [_add_constant_column(rows, "split", roles[path]) for path, rows in tables.items()]
        return Tables(nodes, normalize_rows(concatenate_rows(shards, str(source))))


def _list_tables(directory: Path, options: ReadOptions) -> dict[Path, str]:
    """Map each table file and subdirectory of `directory` to its lowercase name without suffixes."""
    suffixes = list_table_suffixes(options.readers)
    paths = (path for path in sorted(directory.iterdir()) if path.is_dir() or get_format_suffix(path) in suffixes)
    return {path: path.name.partition(".")[0].lower() for path in paths}


def _find_named_tables(directory: Path, options: ReadOptions) -> dict[str, Path]:
    paths: dict[str, Path] = {}
    names = _list_tables(directory, options)
    default_names = {"nodes", "edges", *ROLE_NAMES}
    aliases = {alias: name for alias, name in _TABLE_NAME_ALIASES.items() if name not in names.values()}
    if "train" in names.values():  # The edges are in the splits.
        aliases = {alias: name for alias, name in aliases.items() if name != "edges"}
    for path, name in names.items():
        if (name := aliases.get(name, name)) in default_names and paths.setdefault(name, path) != path:
            raise DataError(f"{directory} has both {paths[name].name} and {path.name}. Set nodes and edges.")
    return paths


def _report_unread_tables(directory: Path, paths: dict[str, Path], options: ReadOptions) -> None:
    """Warn of the tables in `directory` whose names suggest nodes or edges, but which are not read from `paths`."""
    reads_splits = "train" in paths and "edges" not in paths
    read_paths = {path for name, path in paths.items() if reads_splits or name not in ROLE_NAMES}
    if unread := [
        path.name
        for path, name in _list_tables(directory, options).items()
        if path not in read_paths and (name in ROLE_NAMES or _GRAPH_TABLE_NAME.search(name))
    ]:
        log.warning("%s: ignored %.200s. Set nodes and edges to select the tables.", directory, ", ".join(unread))


class Layout(NamedTuple):
    """`pattern` matches the layout's file names and captures the graph name. `parse` takes the directory and name."""

    format_name: str
    pattern: str
    parse: Callable[[Path, str, ReadOptions], Tables]


class LayoutReader:
    """Matches all layouts in one directory scan, so that a source with several graphs is rejected."""

    def __init__(self, *layouts: Layout) -> None:
        self._layouts = layouts

    def can_read(self, source: Any, options: ReadOptions) -> bool:
        """Accept a layout's directory, one of its files or their prefix as `source`, if `options` requests a graph."""
        return options.target == "graph" and isinstance(source, Path) and bool(self._find_graphs(source))

    def read_tables(self, source: Path, options: ReadOptions) -> Tables:
        """Parse the only graph at `source`, passing `options` to its layout."""
        if len(graphs := self._find_graphs(source)) > 1:
            choices = ", ".join(map(str, graphs.values()))
            raise DataError(f"{source} contains several graphs. Set path to one of these files: {choices}.")
        [(layout, directory, name)] = graphs
        with translate_parse_errors(source, f"the {layout.format_name} layout"):
            tables = normalize_tables(layout.parse(directory, name, options))
        return tables if source.is_dir() else rekey_tables(tables, options.config.id)

    def _find_graphs(self, path: Path) -> dict[tuple[Layout, Path, str], Path]:
        """Map the layout, directory and name of each graph to one of its files."""
        if path.is_dir():
            files = [file for pattern in ("*", "*/*", "*/*/*") for file in path.glob(pattern)]
        elif path.name.endswith("_A.txt"):  # An edge list, unless the TU layout's other files are beside it.
            files = list(path.parent.glob(glob.escape(path.name.removesuffix("A.txt")) + "graph_indicator.txt"))
        elif path.exists() and not path.name.endswith(".edges.csv"):
            files = [path]
        else:
            files = list(path.parent.glob(glob.escape(path.name.removesuffix(".edges.csv")) + "[.-]*"))
        return {
            (layout, file.parent, match[1]): file
            for file in sorted(files)
            for layout in self._layouts
            if not file.name.startswith(".") and (match := re.fullmatch(layout.pattern, file.name))
        }
