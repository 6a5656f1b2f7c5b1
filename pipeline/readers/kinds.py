"""Joining the node and edge tables of a heterogeneous graph into one table each."""

from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches

import pyarrow as pa
import pyarrow.compute as pc

from nodelore.pipeline.columns import Column, concatenate_text, try_cast_integers
from nodelore.pipeline.errors import DataError, suggest_choice
from nodelore.pipeline.graph_config import EdgeKind
from nodelore.pipeline.ids import concatenate_ids, read_id_column, read_node_ids
from nodelore.pipeline.rows import Rows, Tables, concatenate_rows, find_endpoint_columns, normalize_name
from nodelore.pipeline.structure import require_endpoint_columns, require_id_column
from nodelore.pipeline.templates import KIND_COLUMN


def join_kinds(nodes: Mapping[str, tuple[Rows, str | None]], edges: Sequence[tuple[str, Rows, EdgeKind]]) -> Tables:
    """Join several node and edge tables. If two node kinds share an id, every id becomes KIND/ID.

    Args:
        nodes: Each node kind's table and id column, or None to detect it.
        edges: Each edge type's name, table and settings.
    """
    edges = [(relation, rows, _apply_id_spaces(rows, settings, nodes)) for relation, rows, settings in edges]
    nodes = {**nodes, **_build_implicit_kinds(nodes, edges)}
    id_columns = {kind: require_id_column(rows, requested) for kind, (rows, requested) in nodes.items()}
    ids = {kind: read_node_ids(rows, id_columns[kind]) for kind, (rows, _) in nodes.items()}
    has_shared_ids = len(ids) > 1 and len(pc.unique(concatenate_ids(*ids.values()))) < sum(map(len, ids.values()))

    def qualify_ids(column: Column, kind: str | None) -> Column:
        return (
            concatenate_text(f"{kind}/", column.cast(pa.large_string()).combine_chunks()) if has_shared_ids else column
        )

    node_tables, edge_tables = [], []
    for kind, (rows, _) in nodes.items():
        columns = {"id": qualify_ids(concatenate_ids(ids[kind]), kind)}
        if len(nodes) > 1:
            columns[KIND_COLUMN] = pa.repeat(kind, len(rows.table))
        node_tables.append(_prepend_columns(columns, rows.drop_columns(id_columns[kind])))

    for relation, rows, settings in edges:
        names, columns = _find_endpoints(rows, settings, id_columns), {}
        for endpoint, name, requested_kind in zip(
            ("source", "target"), names, (settings.source_kind, settings.target_kind), strict=True
        ):
            endpoint_kind = requested_kind or _find_kind(name, id_columns)
            if has_shared_ids and endpoint_kind is None:
                raise DataError(
                    f'The node tables share ids, so "{name}" in {rows.name} is ambiguous. Name the edge table and set '
                    "its kinds, as in edges: {NAME: {path: FILE, source_kind: KIND, target_kind: KIND}}."
                )
            columns[endpoint] = qualify_ids(read_id_column(rows, name), endpoint_kind)
        rows = rows.drop_columns(*names)
        if len(edges) > 1 and not rows.find_column("type"):
            columns["type"] = pa.repeat(relation, len(columns["source"]))
        edge_tables.append(_prepend_columns(columns, rows))
    return Tables(
        concatenate_rows(node_tables, " and ".join(rows.name for rows in node_tables)) if nodes else None,
        concatenate_rows(edge_tables, " and ".join(rows.name for rows in edge_tables)) if edges else None,
        joined=True,
    )


def _apply_id_spaces(rows: Rows, settings: EdgeKind, nodes: Mapping[str, tuple[Rows, str | None]]) -> EdgeKind:
    """Default each endpoint's kind to the only node table with the ID space that the header of `rows` declares."""
    for key, id_space in zip(("source_kind", "target_kind"), rows.id_spaces, strict=False):
        kinds = [kind for kind, (node_rows, _) in nodes.items() if node_rows.id_spaces == (id_space,)]
        if len(kinds) == 1 and getattr(settings, key) is None:
            settings = settings.model_copy(update={key: kinds[0]})
    return settings


def _build_implicit_kinds(
    nodes: Collection[str], edges: Sequence[tuple[str, Rows, EdgeKind]]
) -> dict[str, tuple[Rows, str | None]]:
    """Build a table of endpoint ids for each kind that has no node table, such as the users in a table of ratings."""
    ids_by_kind: dict[str, list[Column]] = {}
    for _, rows, settings in edges:
        for index, kind in enumerate((settings.source_kind, settings.target_kind)):
            if kind is not None and kind not in nodes:
                if get_close_matches(kind, nodes, cutoff=0.8):
                    raise DataError(
                        f'The kind "{kind}" of {rows.name} is not a node table. {suggest_choice(kind, nodes)}'
                    )
                name = require_endpoint_columns(rows, settings.source, settings.target)[index]
                ids_by_kind.setdefault(kind, []).append(try_cast_integers(read_id_column(rows, name)))
    return {
        kind: (
            Rows(pa.table({"id": pc.unique(concatenate_ids(*columns)).sort()}), f"the {kind} ids in the edges"),
            "id",
        )
        for kind, columns in ids_by_kind.items()
    }


def _find_kind(column_name: str, id_columns: Mapping[str, str]) -> str | None:
    """Return the kind whose id column is named `column_name`, if exactly one is."""
    kinds = [kind for kind, name in id_columns.items() if normalize_name(name) == normalize_name(column_name)]
    return kinds[0] if len(kinds) == 1 else None


def _find_endpoints(rows: Rows, settings: EdgeKind, id_columns: Mapping[str, str]) -> tuple[str, str]:
    """Return the configured or default endpoint columns, or else two foreign keys such as user_id and product_id."""
    names = rows.table.column_names
    foreign_keys = [name for name in names if _find_kind(name, id_columns)]
    if len(foreign_keys) == 2 and not (settings.source or settings.target or find_endpoint_columns(names)):
        return foreign_keys[0], foreign_keys[1]
    return require_endpoint_columns(rows, settings.source, settings.target)


def _prepend_columns(columns: dict[str, Column], rows: Rows) -> Rows:
    """Put `columns` first. A column of `rows` with a conflicting name becomes NAME_attribute."""
    attributes = {
        f"{name}_attribute" if normalize_name(name) in map(normalize_name, columns) else name: rows.table[name]
        for name in rows.table.column_names
    }
    return rows.replace_table(pa.table(columns | attributes))
