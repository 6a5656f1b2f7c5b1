"""Normalization of the column names, column types and node ids that readers return."""

import logging
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from nodelore.pipeline.columns import Column, can_cast_to_text, is_text, normalize_column_type, to_text
from nodelore.pipeline.errors import DataError
from nodelore.pipeline.ids import find_indices, read_id_column, read_node_ids
from nodelore.pipeline.readers.files import MAX_CELL_BYTES
from nodelore.pipeline.readers.typed_headers import merge_apoc_columns
from nodelore.pipeline.rows import Rows, Tables, find_id_column, set_column

log = logging.getLogger(__name__)


def normalize_rows(rows: Rows, id_column: str | None = None) -> Rows:
    """Make column names valid and unique, drop empty unnamed columns, and enforce `MAX_CELL_BYTES`.

    Struct fields become columns such as author.name, so that they can be labels and are checked for leaks.

    Args:
        rows: The table as parsed.
        id_column: The `id` setting. A data frame's unnamed index becomes the column id if the table has no id column.
    """
    while any(pa.types.is_struct(field.type) for field in rows.table.schema):
        rows = rows.replace_table(rows.table.flatten())
    rows = rows.replace_table(merge_apoc_columns(rows.table))
    columns: dict[str, Column] = {}
    for index, (raw_name, column) in enumerate(zip(rows.table.column_names, rows.table.columns, strict=True)):
        name = " ".join(raw_name.split()).replace("{", "(").replace("}", ")")
        column = normalize_column_type(column)
        if name in ("", "Unnamed: 0", "__index_level_0__"):
            if can_cast_to_text(column.type) and to_text(column).null_count == len(column):
                continue
            is_frame_index = index == 0 or name != ""
            if is_frame_index and find_id_column(rows.table.column_names, id_column):
                log.info("%s: dropped the unnamed index column.", rows.name)
                continue
            name = "id" if is_frame_index else f"column_{index + 1}"
        if name in columns:
            raise DataError(f'{rows.name} has two columns named "{name}". Rename one.')
        if (
            is_text(column.type)
            and column.nbytes > MAX_CELL_BYTES
            and (row_index := pc.index(pc.greater(pc.binary_length(column), MAX_CELL_BYTES), True).as_py()) >= 0
        ):
            raise DataError(
                f'{rows.format_location(row_index)}: "{name}" exceeds the limit of {MAX_CELL_BYTES // 2**20} MiB. '
                "Shorten it."
            )
        columns[name] = column
    return rows.replace_table(pa.table(columns))


def normalize_tables(tables: Tables) -> Tables:
    nodes, edges = (rows and normalize_rows(rows) for rows in (tables.nodes, tables.edges))
    return replace(tables, nodes=nodes, edges=edges)


def rekey_tables(tables: Tables, id_column: str | None) -> Tables:
    """Replace the format's node ids in `tables` with the node attribute `id_column`, if all edges refer to them."""
    nodes, edges = tables.nodes, tables.edges
    if not (
        id_column
        and nodes
        and edges
        and "id" in nodes.table.column_names
        and (name := nodes.find_column(id_column))
        and name != "id"
    ):
        return tables
    old_ids, new_ids, table = read_node_ids(nodes, "id"), read_node_ids(nodes, name), edges.table
    for endpoint in {"source", "target"} & set(table.column_names):
        if (indices := find_indices(read_id_column(edges, endpoint), old_ids)).min(initial=0) < 0:
            return tables
        table = set_column(table, endpoint, new_ids.take(indices))
    return replace(tables, nodes=nodes.drop_columns("id"), edges=edges.replace_table(table))
