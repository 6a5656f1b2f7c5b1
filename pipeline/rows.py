"""Arrow tables with source locations, so that errors can name the file and row, and column lookup by name."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from nodelore.pipeline.columns import Column, can_cast_to_text, to_text
from nodelore.pipeline.errors import DataError, suggest_choice

ID_COLUMN_NAMES = ("id", "node_id", "node", "nid")
ENDPOINT_COLUMN_NAMES = (
    ("source", "target"),
    ("src", "dst"),
    ("from", "to"),
    ("head", "tail"),
    ("source_id", "target_id"),
    ("src_id", "dst_id"),
    ("from_id", "to_id"),
    ("from_node_id", "to_node_id"),
    ("node_1", "node_2"),
    ("origin", "destination"),
)


def normalize_name(name: str) -> str:
    """Casefold `name` and remove its whitespace, hyphens and underscores."""
    return re.sub(r"[\s_-]+", "", name).casefold()


def find_column(names: Iterable[str], *candidates: str) -> str | None:
    """Return the element of `names` that matches the earliest of `candidates`, exactly or after normalization."""
    names = list(names)
    by_normalized_name = {normalize_name(name): name for name in reversed(names)}
    matches = (name if name in names else by_normalized_name.get(normalize_name(name)) for name in candidates)
    return next((name for name in matches if name is not None), None)


def find_id_column(names: Sequence[str], requested: str | None = None) -> str | None:
    """Find the id column in `names`: `requested` if set, else a default name or a first column such as paper_id."""
    if requested:
        return find_column(names, requested)
    first = next((name for name in names if name), "")
    return find_column(names, *ID_COLUMN_NAMES) or (first if re.search(r"(?i:[\s_-]id)$|[a-z]I[dD]$", first) else None)


def find_endpoint_columns(
    names: Sequence[str], source: str | None = None, target: str | None = None
) -> tuple[str, str] | None:
    """Find the two endpoint columns in `names`: `source` and `target` where set, or else by their default names."""
    source_names, target_names = zip(*ENDPOINT_COLUMN_NAMES, strict=True)
    source = find_column(names, *([source] if source else source_names))
    target = find_column(names, *([target] if target else target_names))
    return (source, target) if source and target and source != target else None


@dataclass(frozen=True, eq=False)
class Rows:
    """A table and its source.

    Attributes:
        table: The data.
        name: The source's name in error messages.
        locator: Maps a row index to its file and line, where that is not "`name` row index + 1".
        untyped: The format has no types, so ids and classes that are integer literals are integers.
        needs_type_inference: Text columns may encode numbers, dates, booleans or lists.
        text_columns: The columns that the source declares as text, which type inference skips.
        id_spaces: The ID space that a property-graph header declares for the id, or for the source and the target.
    """

    table: pa.Table
    name: str
    locator: Callable[[int], str] | None = None
    untyped: bool = False
    needs_type_inference: bool = False
    text_columns: frozenset[str] = frozenset()
    id_spaces: tuple[str, ...] = ()

    def format_location(self, index: int) -> str:
        return self.locator(index) if self.locator else f"{self.name} row {index + 1}"

    def find_column(self, *candidates: str) -> str | None:
        return find_column(self.table.column_names, *candidates)

    def require_column(self, name: str, setting: str) -> str:
        """Return the column that matches `name`, or raise a `DataError` that cites the config key `setting`."""
        if (match := self.find_column(name)) is None:
            hint = suggest_choice(name, self.table.column_names)
            raise DataError(f'{self.name} has no column "{name}" (the {setting} setting). {hint}')
        return match

    def get_scalar_column(self, name: str) -> pa.ChunkedArray:
        """Return the column `name`, or raise `DataError` if its type is nested or cannot be cast to text."""
        column = self.table[name]
        if pa.types.is_nested(column.type) or not can_cast_to_text(column.type):
            raise DataError(f'{self.name}: column "{name}" has type {column.type}. Use one number or string per row.')
        return column

    def replace_table(self, table: pa.Table) -> Self:
        """Return a copy with `table`, which must have the same rows in the same order."""
        return replace(self, table=table)

    def drop_columns(self, *names: str) -> Self:
        return self.replace_table(self.table.drop_columns(list(names)))

    def take_rows(self, indices: pa.Array) -> Self:
        """Select rows and keep their source locations. A null in `indices` gives a row of nulls."""
        table = self.table.take(indices) if self.table.num_columns else self.table
        return replace(self, table=table, locator=lambda index: self.format_location(indices[index].as_py() or 0))


@dataclass(frozen=True, eq=False)
class Tables:
    """The result of every reader. Columns with default names (id, source, label, ...) need no settings.

    Attributes:
        nodes: The node table, if the source has one.
        edges: The edge table, if the source has one.
        parts_column: The node column that the format defines as `parts`.
        joined: Built from several tables. The key columns are id, source and target, regardless of the settings.
        graphs: One row per value of `parts_column`, with its id, label and attributes, if the format defines them.
        directed: False if the source declares that each edge also stands for its reverse.
    """

    nodes: Rows | None
    edges: Rows | None
    parts_column: str | None = None
    joined: bool = False
    graphs: Rows | None = None
    directed: bool = True


def concatenate_rows(shards: list[Rows], name: str) -> Rows:
    """Concatenate `shards` into one table called `name`. Each row keeps the location in its shard."""
    offsets = np.cumsum([0, *(len(shard.table) for shard in shards)])

    def locate_row(index: int) -> str:
        shard_index = int(np.searchsorted(offsets, index, side="right")) - 1
        return shards[shard_index].format_location(index - int(offsets[shard_index]))

    return Rows(
        concatenate_tables([shard.table for shard in shards]),
        name,
        locate_row,
        untyped=all(shard.untyped for shard in shards),
        needs_type_inference=any(shard.needs_type_inference for shard in shards),
        text_columns=frozenset().union(*(shard.text_columns for shard in shards)),
        id_spaces=shards[0].id_spaces if len({shard.id_spaces for shard in shards}) == 1 else (),
    )


def concatenate_tables(tables: list[pa.Table]) -> pa.Table:
    """Concatenate by case-insensitive column name. Absent columns are null, and incompatible types become text."""
    canonical_names: dict[str, str] = {}
    tables = [
        table.rename_columns([canonical_names.setdefault(name.casefold(), name) for name in table.column_names])
        for table in tables
    ]
    for name in canonical_names.values():
        try:
            schemas = [pa.schema([table.field(name)]) for table in tables if name in table.column_names]
            pa.unify_schemas(schemas, promote_options="permissive")
        except pa.ArrowException:
            tables = [
                set_column(table, name, to_text(table[name])) if name in table.column_names else table
                for table in tables
            ]
    return pa.concat_tables(tables, promote_options="permissive")


def set_column(table: pa.Table, name: str, column: Column) -> pa.Table:
    """Return `table` with the column `name` replaced by `column`, or appended if it is absent."""
    if name in table.column_names:
        return table.set_column(table.column_names.index(name), name, column)
    return table.append_column(name, column)
