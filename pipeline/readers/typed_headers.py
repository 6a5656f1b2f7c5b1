"""The column names of property-graph exports: Neo4j's admin import and APOC, Neptune's Gremlin and openCypher."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from nodelore.pipeline.columns import Column, is_text, to_array, trim_text
from nodelore.pipeline.errors import DataError
from nodelore.pipeline.graph_config import GraphConfig
from nodelore.pipeline.rows import Rows, Tables, find_column, normalize_name
from nodelore.pipeline.type_inference import infer_column_type

_ROLES_BY_TYPE = {"id": "id", "start_id": "source", "end_id": "target", "label": "labels", "type": "type"}
_ROLES_BY_GREMLIN_NAME = {"~id": "id", "~from": "source", "~to": "target", "~label": "labels", "~labels": "labels"}
# These names are also used by unrelated tools, so they have a role only in one of _APOC_NAME_SETS.
_ROLES_BY_APOC_NAME = {"_id": "id", "_start": "source", "_end": "target", "_labels": "labels", "_type": "type"}
_APOC_NAME_SETS = ({"_id", "_labels"}, {"_start", "_end", "_type"})
_ARROW_TYPES = {
    **dict.fromkeys(("int", "integer", "long", "short", "byte"), pa.int64()),
    **dict.fromkeys(("float", "double"), pa.float64()),
    **dict.fromkeys(("bool", "boolean"), pa.bool_()),
    **dict.fromkeys(("string", "char"), pa.string()),
}
_INFERRED_TYPES = ("date", "datetime", "localdatetime", "time", "localtime", "duration", "point", "vector", "any")
# name:TYPE(ID space or cardinality)[]{options}. Normalization has replaced the braces with parentheses.
_TYPED_NAME = re.compile(r"(.*?):\s*(\w+)\s*(?:\(([^():]*)\))?(\[\])?(?:\([^()]*\)|\{[^{}]*\})?")


class Field(NamedTuple):
    """A parsed column name. `role` is id, source, target, labels, type, or empty for a property."""

    name: str
    role: str = ""
    declared_type: str = ""
    is_array: bool = False
    id_space: str = ""


def parse_header(names: Sequence[str]) -> list[Field] | None:
    """Parse the column `names`. Return None unless one of them declares a key, so that dc:date remains a name."""
    if not any(name.startswith(("~", "_")) or ":" in name for name in names):
        return None
    is_apoc = any(name_set <= {name.lower() for name in names} for name_set in _APOC_NAME_SETS)
    fields = [_parse_field(name, _ROLES_BY_GREMLIN_NAME | (_ROLES_BY_APOC_NAME if is_apoc else {})) for name in names]
    # A namespaced name such as osm:id or dc:type is ordinary, unless its type is in capitals or it has an ID space.
    has_key = any(
        field.role in ("source", "target") or (field.role == "id" and not re.fullmatch(r".+:[iI]d", name))
        for name, field in zip(names, fields, strict=True)
    )
    return fields if has_key else None


def _parse_field(name: str, roles_by_name: dict[str, str]) -> Field:
    if role := roles_by_name.get(re.sub(r"(?<=[^:]):(id|label|string|long)$", "", name.lower())):
        return Field("", role)
    if not (match := _TYPED_NAME.fullmatch(name)):
        return Field(name)
    stem, declared_type = match[1].replace("\\:", ":").strip(), match[2].lower()
    if declared_type in _ROLES_BY_TYPE and (declared_type not in ("label", "type") or not stem or match[2].isupper()):
        return Field(stem, _ROLES_BY_TYPE[declared_type], id_space=match[3] or "")
    if declared_type in (*_ARROW_TYPES, *_INFERRED_TYPES, "ignore"):
        return Field(stem, "", declared_type, bool(match[4]) or declared_type == "vector")
    return Field(name)


def convert_typed_table(rows: Rows, config: GraphConfig) -> Tables | None:
    """Convert `rows` to nodes, edges or both, or return None if its header is not that of a property graph.

    A column that `config` names, with or without its type suffix, keeps that name.
    """
    if (fields := parse_header(rows.table.column_names)) is None:
        return None
    fields_by_name = dict(zip(rows.table.column_names, fields, strict=True))
    names_by_role = {field.role: name for name, field in fields_by_name.items()}
    if names_by_role.keys().isdisjoint(("source", "target")):
        return Tables(_convert_columns(rows, fields_by_name, config, is_edge_table=False), None)
    if missing := {"source", "target"} - names_by_role.keys():
        raise DataError(f"{rows.name} has no {missing.pop()} column. Add :START_ID and :END_ID, or ~from and ~to.")
    if not names_by_role.get("id", "").startswith("_"):
        return Tables(None, _convert_columns(rows, fields_by_name, config, is_edge_table=True))

    # APOC writes one table: the node columns, _start, _end, _type, then the relationship properties.
    is_edge = pc.or_(*(_trim_cells(rows.table[names_by_role[role]]).is_valid() for role in ("source", "target")))
    tables = []
    for is_edge_table, mask in enumerate((pc.invert(is_edge), is_edge)):
        selected = rows.take_rows(pc.indices_nonzero(mask))
        filled = {
            name: field
            for name, field in fields_by_name.items()
            if _trim_cells(selected.table[name]).null_count < len(selected.table)
        }
        tables.append(_convert_columns(selected, filled, config, bool(is_edge_table)) if filled else None)
    return Tables(tables[0], tables[1]) if any(tables) else Tables(rows, None)


def merge_apoc_columns(table: pa.Table) -> pa.Table:
    """Merge the two columns of `table` that APOC writes for a property of both nodes and relationships."""
    if len(set(names := table.column_names)) == len(names) or not {"_id", "_start", "_end"} <= set(names):
        return table
    columns: dict[str, Column] = {}
    for index, (name, column) in enumerate(zip(names, table.columns, strict=True)):
        if name in columns and not names.index(name) < names.index("_start") < index:
            return table
        columns[name] = pc.coalesce(_trim_cells(columns[name]), column) if name in columns else column
    return pa.table(columns)


def _trim_cells(column: Column) -> Column:
    return trim_text(column) if is_text(column.type) else column


def _convert_columns(rows: Rows, fields: dict[str, Field], config: GraphConfig, is_edge_table: bool) -> Rows:
    keys = (config.source, config.target) if is_edge_table else (config.id,)
    configured_names = [name for name in (*keys, config.label, config.weight, config.type, config.parts) if name]
    property_names = [field.name for field in fields.values() if not field.role]
    columns: dict[str, Column] = {}
    text_columns = set()
    # Keys and labels are first, so that a property with the same name is the one that gets a suffix.
    for raw_name, field in sorted(fields.items(), key=lambda item: not item[1].role):
        role = "type" if is_edge_table and field.role == "labels" else field.role
        if field.declared_type == "ignore" or (is_edge_table and role == "id"):
            continue
        aliases = [raw_name, field.name, *(["label"] if role == "labels" else [])]
        aliases = [alias for alias in aliases if alias and (alias == raw_name or alias not in property_names)]
        name = find_column(configured_names, *aliases) or role or field.name or raw_name
        while name in columns or (not role and normalize_name(name) in ("source", "target") and is_edge_table):
            name += "_attribute"
        column = rows.table[raw_name]
        if is_text(column.type) and (role == "labels" or field.declared_type):
            column = _parse_labels(column) if role else _parse_property(rows, raw_name, field)
        if field.declared_type in ("string", "char"):
            text_columns.add(name)
        columns[name] = column
    spaces = {field.role: field.id_space for field in fields.values()}
    id_spaces = tuple(spaces.get(role, "") for role in (("source", "target") if is_edge_table else ("id",)))
    return replace(rows, table=pa.table(columns), id_spaces=id_spaces, text_columns=frozenset(text_columns))


def _parse_labels(column: Column) -> Column:
    """Parse Part;Spare or APOC's :Part:Spare. The result is text if no node has several labels."""
    cells = to_array(trim_text(column))
    is_apoc = pc.all(pc.starts_with(cells, ":")).as_py()
    labels = pc.split_pattern(pc.ascii_ltrim(cells, ":"), ":" if is_apoc else ";")
    return labels if (pc.max(pc.list_value_length(labels)).as_py() or 0) > 1 else pc.ascii_ltrim(cells, ":")


def _parse_property(rows: Rows, name: str, field: Field) -> Column:
    cells = to_array(trim_text(rows.table[name]))
    if not field.is_array:
        return _cast_values(cells, field, rows, name, None)
    if pc.all(pc.match_substring_regex(cells, r"(?s)^\[.*\]$")).as_py():  # APOC writes arrays as JSON.
        return infer_column_type(cells)
    # Neptune escapes a semicolon within an item with a backslash.
    lists = pc.split_pattern(pc.replace_substring(cells, "\\;", "\0"), ";")
    items = pc.replace_substring(trim_text(lists.flatten()), "\0", ";")
    values = _cast_values(items, field, rows, name, pc.list_parent_indices(lists))
    return pa.ListArray.from_arrays(lists.offsets, to_array(values), mask=lists.is_null())


def _cast_values(values: pa.Array, field: Field, rows: Rows, name: str, row_indices: pa.Array | None) -> Column:
    """Cast `values` from the column `name` of `rows`. For the items of arrays, `row_indices` has the row of each."""
    if (data_type := _ARROW_TYPES.get("float" if field.declared_type == "vector" else field.declared_type)) is None:
        return values
    if is_text(data_type):
        return values
    try:
        return values.cast(data_type)
    except pa.ArrowInvalid:
        # A spreadsheet may have rewritten the numbers, as in 7.0 or 1,5.
        if not is_text((inferred := infer_column_type(values, location=f'{rows.name}: "{name}"')).type):
            return inferred
    start, stop = 0, len(values)
    while stop - start > 1:  # Arrow does not report the index of the invalid value, so bisect.
        try:
            values[start : (middle := (start + stop) // 2)].cast(data_type)
            start = middle
        except pa.ArrowInvalid:
            stop = middle
    raise DataError(
        f"{rows.format_location(start if row_indices is None else row_indices[start].as_py())}: "
        f'"{values[start].as_py():.40}" does not have the type that the column "{name}" declares. '
        "Correct the value, or declare the type string."
    )
