"""Templates: text with {column} fields, rendered for many rows at once."""

import re
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from nodelore.pipeline.columns import (
    NULL_TEXT,
    can_cast_to_text,
    concatenate_text,
    is_number,
    is_text,
    is_vector,
    match_all_values,
    to_text,
)
from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.rows import normalize_name

KIND_COLUMN = "node_kind"
STRUCTURE_TEMPLATE = "degree: {degree}; neighbours: {neighbours.id}; their degrees: {neighbours.degree}"

_NEIGHBOUR_IDS_CLAUSE = "neighbours: {neighbours.id}; "
_TOKEN = re.compile(r"(?P<brace>\{\{|\}\})|\{(?P<field>[^{}]+)\}|(?P<stop>[.,;|!?]\s+|\n+)|(?P<other>.)", re.DOTALL)
_IDENTIFIER_NAME = re.compile(r"(?i:(^|[\s_-])(id|uu?id|guid)(_attribute)?)$|[a-z]I[dD]$")
_HASH_PATTERN = "[0-9a-fA-F-]{32,}"
_TITLE_COLUMNS = ("title", "name", "term", "headline", "subject")
_LONG_TEXT_BYTES = 200
_MAX_DESCRIBED_NUMBERS = 32


class Field(str):
    """A name in braces, as opposed to literal text."""


def _parse_clauses(template: str) -> list[list[str]]:
    """Split `template` after each punctuation mark into clauses, each a list of literals and fields."""
    clauses: list[list[str]] = [[]]
    for token in _TOKEN.finditer(template):
        clause = clauses[-1]
        if token["other"] in ("{", "}"):
            raise ConfigError(
                f'The template "{template}" has a stray {token[0]}. Write a field as {{column}} and a brace doubled.'
            )
        literal = token[0][0] if token["brace"] else token[0]
        if token["field"]:
            clause.append(Field(token["field"].strip()))
        elif clause and not isinstance(clause[-1], Field):
            clause[-1] += literal
        else:
            clause.append(literal)
        if token["stop"]:
            clauses.append([])
    return [clause for clause in clauses if clause]


def list_fields(template: str) -> list[str]:
    """Return the distinct field names of `template`, in order."""
    names = (str(part) for clause in _parse_clauses(template) for part in clause if isinstance(part, Field))
    return list(dict.fromkeys(names))


def render_template(template: str, get_values: Callable[[str], pa.Array], row_count: int) -> pa.Array:
    """Render one description per row. A clause is omitted from a row in which all its fields are null.

    Args:
        template: Text with {field} names.
        get_values: Returns the large strings [row_count] of a field.
        row_count: The number of descriptions.
    """
    columns = {name: get_values(name) for name in list_fields(template)}
    segments: list[str | pa.Array] = [pa.repeat(pa.scalar("", pa.large_string()), row_count)]
    for clause in _parse_clauses(template):
        parts = [columns[part] if isinstance(part, Field) else part for part in clause]
        values = [part for part in parts if not isinstance(part, str)]
        if values and all(column.null_count for column in values):
            has_value = pc.coalesce(*values).is_valid()
            parts = [pc.if_else(has_value, concatenate_text(*parts, null_handling="replace"), NULL_TEXT)]
        segments += parts
    texts = concatenate_text(*segments, null_handling="replace")
    if not any(column.null_count for column in columns.values()):
        return pc.utf8_trim_whitespace(texts)
    # Omitting the last clause leaves a trailing separator.
    has_last_field = list(columns.values())[-1].is_valid()
    return pc.utf8_trim_whitespace(pc.if_else(has_last_field, texts, pc.utf8_rtrim(texts, ",;| \n")))


def build_default_template(attributes: pa.Table) -> str:
    """Return a template of the node `attributes`, or of the structure if there is no text and no numeric feature."""
    feature_columns = find_feature_columns(attributes)
    template = build_attribute_template(attributes.drop_columns(feature_columns))
    has_vectors = feature_columns or any(is_vector(field.type) for field in attributes.schema)
    if has_vectors or set(list_fields(template)) - {KIND_COLUMN}:
        return template
    return "; ".join(filter(None, [template, STRUCTURE_TEMPLATE]))


def remove_neighbour_ids(template: str) -> str:
    """Return the default `template` without the ids of the node's neighbours."""
    return template.replace(_NEIGHBOUR_IDS_CLAUSE, "")


def find_feature_columns(attributes: pa.Table) -> list[str]:
    """Return the numeric columns if they form a feature matrix: there are many, or no other column is informative."""
    numeric_names = [field.name for field in attributes.schema if is_number(field.type)]
    others = attributes.drop_columns(numeric_names)
    has_others = any(is_vector(field.type) or is_describable(field.name, others[field.name]) for field in others.schema)
    if len(numeric_names) <= _MAX_DESCRIBED_NUMBERS and has_others:
        return []
    return [name for name in numeric_names if is_describable(name, attributes[name])]


def build_attribute_template(attributes: pa.Table) -> str:
    """Return `name: {name}` for every describable column, in an order that is independent of the file's.

    A title or name is first. Long texts are last, because encoders truncate from the end.
    """
    names = [name for name in attributes.column_names if is_describable(name, attributes[name])]
    names.sort(
        key=lambda name: (_is_long_text(attributes[name]), (key := normalize_name(name)) not in _TITLE_COLUMNS, key)
    )
    captions = {name: re.sub(r"[\W_]+|(?<=[a-z]{2})(?=[A-Z])", " ", name).strip().lower() for name in names}
    return "; ".join(
        f"{{{name}}}" if caption in ("text", "") else f"{caption}: {{{name}}}" for name, caption in captions.items()
    )


def is_describable(name: str, column: pa.ChunkedArray) -> bool:
    """Return False if `column`, called `name`, holds vectors or identifiers, or is empty."""
    if not can_cast_to_text(column.type) or is_vector(column.type) or column.null_count == len(column):
        return False
    if is_text(column.type) and match_all_values(column, _HASH_PATTERN):
        return False
    if not _IDENTIFIER_NAME.search(name):
        return True
    values = to_text(column).drop_null()
    return len(pc.unique(values)) < 0.9 * len(values)


def _is_long_text(column: pa.ChunkedArray) -> bool:
    return is_text(column.type) and (pc.mean(pc.binary_length(column)).as_py() or 0) > _LONG_TEXT_BYTES
