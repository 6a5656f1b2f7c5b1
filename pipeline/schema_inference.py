"""Heuristics that infer settings from a table's values, for `nodelore init` to propose. Reading never uses them."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodelore.pipeline.columns import (
    can_cast_to_text,
    is_list,
    is_text,
    match_all_values,
    to_array,
    to_keys,
    to_text,
    try_cast_integers,
)
from nodelore.pipeline.ids import find_indices
from nodelore.pipeline.labels import read_list_column
from nodelore.pipeline.rows import Rows, find_endpoint_columns, find_id_column, normalize_name
from nodelore.pipeline.splitters.column import is_split_column
from nodelore.pipeline.type_inference import infer_column_type

_SAMPLE_ROWS = 2000
_MAX_CLASSES = 100
_LABEL_NAME = re.compile(r"label|class|categor|topic|target|^y$|subject|genre|group|community|sentiment|^value$")
_LINK_NAME = re.compile(r"ids?$|cites|citations$|references|links|friends|follows|parent|related")
_TYPE_NAME = re.compile(r"(type|relation|relationship|predicate)$")
_USER_NAME = re.compile(r"user|customer|reviewer|reader|player|member|buyer|listener")
_ITEM_NAME = re.compile(r"item|product|movie|book|business|song|track|artist|game")


def is_edge_table(rows: Rows) -> bool:
    """Return whether the rows of a graph's only table are edges rather than nodes."""
    names, keys = rows.table.column_names, _read_key_columns(rows)
    if find_endpoint_columns(names):
        return True
    if len(keys) < 2 or find_id_column(names) in _list_unique_columns(keys):
        return False
    first, second = list(keys)[:2]
    return infer_bipartite_kinds(first, second) is not None or _count_matches(keys[second], pc.unique(keys[first])) > 2


def infer_endpoint_columns(rows: Rows) -> dict[str, str]:
    """Infer the `source` and `target` settings from an edge table alone."""
    names = find_endpoint_columns(rows.table.column_names) or _read_key_columns(rows)
    return dict(zip(("source", "target"), names, strict=False))


def infer_bipartite_kinds(source: str, target: str) -> tuple[str, str] | None:
    """Return the node kinds if `source` and `target` name separate id spaces, such as userId and movieId."""
    first, second = (normalize_name(name).removesuffix("id") for name in (source, target))
    is_bipartite = any(
        _USER_NAME.match(user) and _ITEM_NAME.match(item) for user, item in ((first, second), (second, first))
    )
    return (first, second) if is_bipartite else None


def infer_join_columns(nodes: Rows, edges: Rows) -> dict[str, str]:
    """Infer the `id`, `source` and `target` settings that match the most `edges` to `nodes`. Empty if none match."""
    node_keys, edge_keys = _read_key_columns(nodes), _read_key_columns(edges)
    default_id = find_id_column(nodes.table.column_names)
    candidates = find_endpoint_columns(edges.table.column_names) or [
        name for name in edge_keys if normalize_name(name) != "id"
    ]
    best_settings, best_count = {}, 0
    for id_name in sorted(_list_unique_columns(node_keys), key=lambda name: name != default_id):
        counts = {name: _count_matches(edge_keys[name], node_keys[id_name]) for name in candidates if name in edge_keys}
        endpoints = sorted(counts, key=counts.__getitem__, reverse=True)[:2]
        # A later column must match twice as many: row numbers, for example, coincide with small integer ids.
        if len(endpoints) == 2 and counts[endpoints[1]] > 2 * best_count:
            source, target = (name for name in counts if name in endpoints)
            best_settings, best_count = {"id": id_name, "source": source, "target": target}, counts[endpoints[1]]
    return best_settings


def infer_node_columns(nodes: Rows) -> dict[str, str]:
    """Infer from a node table alone the `id` setting, and `neighbours` if a column references other nodes."""
    keys = _read_key_columns(nodes)
    leading_key = next((name for name in _list_unique_columns(keys)[:1] if name == nodes.table.column_names[0]), None)
    if not (id_name := find_id_column(nodes.table.column_names) or leading_key) or id_name not in keys:
        return {}
    ids = keys[id_name]
    if is_text(ids.type) and not match_all_values(ids, r"(\S+ ?){1,4}"):
        return {}
    sample = nodes.replace_table(nodes.table[:_SAMPLE_ROWS])
    for name in nodes.table.column_names:
        has_link_name = _LINK_NAME.search(normalize_name(name))
        if name != id_name and can_cast_to_text(sample.table[name].type) and (has_link_name or is_text(ids.type)):
            items = pc.split_pattern_regex(to_text(read_list_column(sample, name, None)), "[,;|]").flatten()
            is_id_copy = to_text(sample.table[name]).equals(to_text(ids[:_SAMPLE_ROWS]))
            if not is_id_copy and _count_matches(to_keys(items), ids, min_fraction=0.05 if has_link_name else 0.5):
                return {"id": id_name, "neighbours": name}
    return {"id": id_name}


def infer_type_column(edges: Rows) -> str | None:
    """Return a categorical column whose name suggests an edge type."""
    return next((name for name in rank_label_columns(edges, ()) if _TYPE_NAME.search(normalize_name(name))), None)


def rank_label_columns(rows: Rows, excluded_names: Sequence[Any]) -> list[str]:
    """Return the categorical columns of `rows` that are not in `excluded_names`, the most likely label first.

    Nearly constant columns are last. Otherwise label-like names rank first, then text before numbers, then rightmost.
    """
    ranks = {}
    for index, name in enumerate(rows.table.column_names):
        column = rows.table[name][:_SAMPLE_ROWS]
        if name in excluded_names or not can_cast_to_text(column.type) or is_split_column(name, column):
            continue
        column = to_array(infer_column_type(column) if rows.needs_type_inference and is_text(column.type) else column)
        has_lists = is_list(column.type)
        values = to_keys(column.flatten() if has_lists else column).drop_null()
        has_text = is_text(values.type)
        if has_text or (not has_lists and (pa.types.is_integer(values.type) or pa.types.is_boolean(values.type))):
            counts = np.asarray(pc.value_counts(values).field("counts"))
            if 2 <= len(counts) <= min(_MAX_CLASSES, len(values) * 0.75):
                is_imbalanced = counts.max() > 0.95 * len(values)
                ranks[name] = (is_imbalanced, not _LABEL_NAME.search(normalize_name(name)), not has_text, -index)
    return sorted(ranks, key=ranks.__getitem__)


def _read_key_columns(rows: Rows) -> dict[str, pa.Array]:
    """Return the columns that could hold ids: text or integers, without nulls."""
    columns = {
        field.name: to_array(to_keys(rows.table[field.name]))
        for field in rows.table.schema
        if not pa.types.is_nested(field.type)
    }
    return {
        name: to_array(try_cast_integers(column))
        for name, column in columns.items()
        if not column.null_count and (is_text(column.type) or pa.types.is_integer(column.type))
    }


def _list_unique_columns(columns: dict[str, pa.Array]) -> list[str]:
    return [name for name, column in columns.items() if len(pc.unique(column)) == len(column)]


def _count_matches(column: pa.Array, ids: pa.Array, min_fraction: float = 0.2) -> int:
    """Count the distinct values in a sample of `column` that are `ids`. Return 0 if under `min_fraction` are."""
    values = pc.unique(column[:_SAMPLE_ROWS]).drop_null()
    match_count = int(np.count_nonzero(find_indices(values, ids) >= 0))
    return match_count if match_count >= min_fraction * len(values) else 0
