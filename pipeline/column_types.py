"""The type of each attribute column, as declared in `column_types` or inferred from its values."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nodelore.pipeline.columns import is_number, is_text, is_vector, match_all_values, to_text
from nodelore.pipeline.errors import ConfigError, suggest_choice
from nodelore.pipeline.graph_base import BaseGraph
from nodelore.pipeline.graph_config import ColumnType, GraphConfig
from nodelore.pipeline.rows import Rows, normalize_name
from nodelore.pipeline.templates import (
    KIND_COLUMN,
    build_attribute_template,
    build_default_template,
    find_feature_columns,
    is_describable,
    list_fields,
)
from nodelore.pipeline.type_inference import infer_row_types

type ColumnTypes = dict[str, ColumnType]

NUMBER_PATTERN = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?"

_EDGE_PREFIX = "edges."
_TIMESTAMP_PATTERN = r"[12]\d{3}-[01]\d-[0-3]\d([T ][0-2]\d:[0-5]\d(:[0-5]\d(\.\d+)?)? ?(Z|UTC|[-+]\d\d:?(\d\d)?)?)?"
_TEXT_NAME = re.compile(
    r"(?i)(^|[\s_.-])(text|title|abstract|description|summary|body|content|comment|review|words)s?$"
)
_CATEGORY_NAME = re.compile(r"(?i:(^|[\s_.-])(id|code|zip|zipcode|postcode|type|kind|category))$|[a-z](I[dD]|Code)$")
_TIME_NAME = re.compile(r"(?i)(time|timestamp|date|[\s_]at|[\s_]ts)$")
_UNIX_SECONDS_RANGE = 1e8, 5e9
_MAX_CATEGORY_WORDS, _MAX_SMALL_VOCABULARY_WORDS, _SMALL_VOCABULARY_SIZE = 2, 4, 12
_MIN_NUMERIC_FRACTION = 0.95
_MAX_CATEGORY_BYTES = 60


def parse_attributes(rows: Rows, column_types: ColumnTypes, table_name: str) -> Rows:
    """Parse the cells of `rows`, the table `table_name`, except in columns that `column_types` keeps as text."""
    table = rows.table
    raw_names = {
        name
        for name, column_type in select_declared_types(column_types, table, table_name).items()
        if is_text(table[name].type)
        # A text column of list literals is described as its items, and an ignored one may be malformed.
        and column_type in ("category", "ignore" if _has_list_literals(table[name]) else "text")
    }
    return infer_row_types(replace(rows, text_columns=rows.text_columns | raw_names))


def resolve_column_settings(
    config: GraphConfig, nodes: pa.Table, edges: pa.Table, has_edge_labels: bool
) -> dict[str, Any]:
    """Return `text`, `edge_text` and `column_types` of `config`, completed for the attributes `nodes` and `edges`.

    The edges get a default template only if `has_edge_labels` is set.
    """
    node_types = select_declared_types(config.column_types, nodes, "nodes")
    edge_types = select_declared_types(config.column_types, edges, "edges")
    text = build_node_template(nodes, config.column_types) if config.text is None else config.text
    edge_text = config.edge_text
    if has_edge_labels and edge_text is None:
        edge_text = build_attribute_template(_apply_declared_types(edges, edge_types)) or None
    used_nodes = None
    if config.text or any(_list_kind_templates(config)):
        fields = list_node_fields(config.model_copy(update={"text": text}))
        used_nodes = set(map(normalize_name, [*fields, *find_feature_columns(nodes), KIND_COLUMN]))
    used_edges = None if config.edge_text is None else set(map(normalize_name, list_fields(config.edge_text)))
    node_types, edge_types = (
        infer_column_types(nodes, node_types, used_nodes),
        infer_column_types(edges, edge_types, used_edges),
    )
    node_keys = set(map(normalize_name, node_types))
    edge_types = {
        _EDGE_PREFIX * (normalize_name(name) in node_keys) + name: value for name, value in edge_types.items()
    }
    return {"text": text, "edge_text": edge_text, "column_types": node_types | edge_types}


def build_node_template(nodes: pa.Table, column_types: ColumnTypes) -> str:
    """Return the default template of the attributes `nodes`, given the setting `column_types`."""
    return build_default_template(_apply_declared_types(nodes, select_declared_types(column_types, nodes, "nodes")))


def list_node_fields(config: GraphConfig) -> list[str]:
    """Return the fields of the templates in `config` that describe some node."""
    templates = [config.text if text is None else text for text in _list_kind_templates(config) or [None]]
    return [name for template in templates for name in list_fields(template or "")]


def _list_kind_templates(config: GraphConfig) -> list[str | None]:
    return [kind.text for kind in config.nodes.values()] if isinstance(config.nodes, dict) else []


def _apply_declared_types(table: pa.Table, declared: ColumnTypes) -> pa.Table:
    """Drop the ignored columns of `table`, and format as text the numbers that are declared as text."""
    table = table.drop_columns([name for name, column_type in declared.items() if column_type == "ignore"])
    for name, column_type in declared.items():
        if column_type == "text" and is_number(table[name].type):
            table = table.set_column(table.schema.get_field_index(name), name, to_text(table[name]))
    return table


def select_declared_types(column_types: ColumnTypes, table: pa.Table, table_name: str) -> ColumnTypes:
    """Return the entries of the setting `column_types` for the columns of `table`, called `table_name`."""
    types_by_key = {normalize_name(name): column_type for name, column_type in column_types.items()}
    prefixes = ("",) if table_name == "nodes" else (f"{table_name}.", "")
    declared: ColumnTypes = {}
    for name in table.column_names:
        for key in (prefix + name for prefix in prefixes):
            if column_type := column_types.get(key) or types_by_key.get(normalize_name(key)):
                declared.setdefault(name, column_type)
    return declared


def check_declared_names(column_types: ColumnTypes, node_names: Collection[str], edge_names: Collection[str]) -> None:
    """Raise `ConfigError` if a key of `column_types` is in neither `node_names` nor `edge_names`."""
    keys = {normalize_name(name) for name in (*node_names, *edge_names, *(_EDGE_PREFIX + name for name in edge_names))}
    for name in column_types:
        if normalize_name(name) not in keys:
            hint = suggest_choice(name, [*node_names, *edge_names])
            raise ConfigError(f'column_types names "{name}", which is not an attribute column. {hint}')


def infer_column_types(
    table: pa.Table, declared: ColumnTypes, used_names: Collection[str] | None = None
) -> ColumnTypes:
    """Return the type of every column of `table`.

    Args:
        table: The attributes.
        declared: The types that the user set, by column name.
        used_names: With a template that the user wrote, the normalised names of the columns that are inputs. The
            others are ignored, since leaving a column out of the template is how a user excludes it.
    """
    column_types: ColumnTypes = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        is_unused = used_names is not None and normalize_name(name) not in used_names and not is_vector(column.type)
        column_types[name] = declared.get(name) or ("ignore" if is_unused else _infer_type(name, column))
        if column_types[name] == "vector" and not is_vector(column.type) and column.null_count < len(column):
            raise ConfigError(f'column_types: "{name}" holds {column.type}, not lists of numbers, so it is no vector.')
    return column_types


def get_column_types(graph: BaseGraph, table_name: str) -> ColumnTypes:
    """Return the type of each attribute in the table `table_name` of `graph`, inferring any that is not set."""
    table = getattr(graph, table_name)
    return infer_column_types(table, select_declared_types(graph.config.column_types, table, table_name))


def _has_list_literals(column: pa.ChunkedArray) -> bool:
    return bool(pc.any(pc.starts_with(column[:1000], "[")).as_py())


def _infer_type(name: str, column: pa.ChunkedArray) -> ColumnType:
    data_type = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if is_vector(data_type):
        return "vector"
    if not is_describable(name, column):
        return "ignore"
    if pa.types.is_timestamp(data_type) or pa.types.is_date(data_type):
        return "time"
    if pa.types.is_boolean(data_type) or pa.types.is_duration(data_type):
        return "number"
    if is_number(data_type):
        return _infer_numeric_type(name, column.cast(pa.float64(), safe=False))
    return _infer_text_type(name, column.cast(data_type)) if is_text(data_type) else "text"


def _infer_numeric_type(name: str, column: pa.ChunkedArray) -> ColumnType:
    if _TIME_NAME.search(name) and (minimum := pc.min(column).as_py()) is not None:
        lower, upper = _UNIX_SECONDS_RANGE
        if any(lower <= minimum / unit and pc.max(column).as_py() / unit <= upper for unit in (1, 1e3, 1e6, 1e9)):
            return "time"
    if _CATEGORY_NAME.search(name):
        values = column.filter(pc.is_finite(column))
        if pc.all(pc.equal(pc.floor(values), values)).as_py() and 2 < len(pc.unique(values)) <= len(values) / 2:
            return "category"
    return "number"


def _infer_text_type(name: str, column: pa.ChunkedArray) -> ColumnType:
    if _TEXT_NAME.search(name) or pc.mean(pc.binary_length(column)).as_py() > _MAX_CATEGORY_BYTES:
        return "text"
    values = to_text(column).drop_null()
    if not len(distinct := pc.unique(values)):
        return "ignore"
    if match_all_values(distinct, _TIMESTAMP_PATTERN):
        return "time"
    is_numeric = pc.match_substring_regex(distinct, f"^({NUMBER_PATTERN})$")
    has_leading_zeros = pc.any(pc.match_substring_regex(distinct, r"^0\d")).as_py()
    if pc.mean(is_numeric).as_py() >= _MIN_NUMERIC_FRACTION and not has_leading_zeros:
        return "number"
    max_words = _MAX_SMALL_VOCABULARY_WORDS if len(distinct) <= _SMALL_VOCABULARY_SIZE else _MAX_CATEGORY_WORDS
    is_short = pc.mean(pc.count_substring(distinct, " ")).as_py() + 1 <= max_words
    return "category" if is_short and len(distinct) <= len(values) / 4 else "text"
