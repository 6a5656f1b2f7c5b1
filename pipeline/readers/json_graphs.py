"""JSON files that contain nodes and edges: the exports of graph libraries, viewers and databases."""

import json
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nodelore.pipeline.errors import DataError
from nodelore.pipeline.readers.base import ReadOptions, is_file
from nodelore.pipeline.readers.files import FileContents, get_format_suffix, read_head, translate_parse_errors
from nodelore.pipeline.readers.json_elements import EDGE_LIST_KEYS, NODE_LIST_KEYS, convert_elements, get_element_group
from nodelore.pipeline.readers.normalization import normalize_rows, normalize_tables, rekey_tables
from nodelore.pipeline.readers.records import JSON_SUFFIXES, read_json_table
from nodelore.pipeline.rows import Tables, normalize_name

log = logging.getLogger(__name__)

_GRAPH_KEY = re.compile(
    rf'"(?i:{"|".join((*NODE_LIST_KEYS, *EDGE_LIST_KEYS))}|elements|data|inE|outE)"\s*:\s*[\[{{]'
    r'|"(?:type|group|~entityType)"\s*:\s*"(?:nodes?|edges?|relationship)"'
)
_WHITESPACE = re.compile(r"\s*")


class JsonGraphReader:
    """A JSON or JSON Lines file with the keys of a graph. If it proves to be one table, it is read as such."""

    suffixes = (*JSON_SUFFIXES, ".cyjs")

    def can_read(self, source: Any, options: ReadOptions) -> bool:
        """Accept a JSON file as `source` with such keys, or any object if `options` requests a graph."""
        if options.target == "table" or not is_file(source) or get_format_suffix(source) not in self.suffixes:
            return False
        with translate_parse_errors(source, "JSON"):
            head = read_head(source, options.config.encoding)
        return bool(_GRAPH_KEY.search(head)) or (options.target == "graph" and head.lstrip().startswith("{"))

    def read_tables(self, source: Path, options: ReadOptions) -> Tables:
        """Read `source`, with the node ids that `options.config.id` selects."""
        with translate_parse_errors(source, "JSON"):
            if tables := _read_graph(source, options):
                return rekey_tables(normalize_tables(tables), options.config.id)
            rows = normalize_rows(read_json_table(source, options), options.config.id)
            return Tables(None, rows) if options.target == "graph" else options.wrap_rows(rows)


def _read_graph(path: Path, options: ReadOptions) -> Tables | None:
    """Return None if `path` is not a graph, or is invalid JSON, whose location the table reader reports."""
    documents = _iter_documents(FileContents(path, options.config.encoding).read_text())
    try:
        first = next(documents, None)
        if get_element_group(first):
            return _convert_element_list([first, *documents], str(path))
        if isinstance(first, list) and first and get_element_group(first[0]):
            return _convert_element_list([*first, *documents], str(path))
        if not isinstance(first, dict) or (graph := _find_graph(first, str(path))) is None:
            return None
        if next(documents, None) is not None:
            if _list_keys(graph, NODE_LIST_KEYS) and _list_keys(graph, EDGE_LIST_KEYS):
                raise DataError(f"{path} contains several graphs. Save each in its own file.")
            return None
    except json.JSONDecodeError:
        return None
    return _convert_document(graph, str(path))


def _iter_documents(text: str) -> Iterator[Any]:
    decode, end = json.JSONDecoder().raw_decode, 0
    while (match := _WHITESPACE.match(text, end)) and match.end() < len(text):
        document, end = decode(text, match.end())
        yield document


def _list_keys(document: dict[str, Any], names: tuple[str, ...]) -> list[str]:
    return [key for key, value in document.items() if normalize_name(key) in names and isinstance(value, list | dict)]


def _find_graph(document: dict[str, Any], name: str) -> dict[str, Any] | None:
    """Return the object in `document` that has the lists of nodes and edges."""
    node_keys, edge_keys = _list_keys(document, NODE_LIST_KEYS), _list_keys(document, EDGE_LIST_KEYS)
    if (node_keys and edge_keys) or any(isinstance(document[key], list) for key in node_keys):
        return document
    if isinstance(elements := document.get("elements"), list) and elements and all(map(get_element_group, elements)):
        return document | {"elements": None} | _group_elements(elements, name)
    wrapped = [document.get(key) for key in ("elements", "graph", "data", "network")]
    wrapped += document["graphs"] if isinstance(document.get("graphs"), list) else []
    graphs = [graph for value in wrapped if isinstance(value, dict) and (graph := _find_graph(value, name))]
    if len(graphs) > 1:
        raise DataError(f"{name} contains several graphs. Save each in its own file.")
    return {"directed": document.get("directed")} | graphs[0] if graphs else None


def _group_elements(elements: list[Any], name: str) -> dict[str, list[Any]]:
    groups: dict[str, list[Any]] = {"nodes": [], "edges": []}
    for number, element in enumerate(elements, 1):
        if (group := get_element_group(element)) is None:
            raise DataError(f"{name} row {number}: neither a node nor an edge, unlike the first row. Remove it.")
        groups[group].append(element)
    return groups


def _convert_element_list(elements: list[Any], name: str) -> Tables | None:
    if not all(map(get_element_group, elements)) and not {"properties", "labels", "start", "data"} & elements[0].keys():
        return None  # A table whose column type has the value node, among others.
    return convert_elements(**_group_elements(elements, name), name=name, is_directed=True)


def _convert_document(graph: dict[str, Any], name: str) -> Tables:
    if "adjacency" in graph:
        raise DataError(f"{name} is in NetworkX's adjacency format. Write it with networkx.node_link_data instead.")
    lists, used_keys = [], []
    for names in (NODE_LIST_KEYS, EDGE_LIST_KEYS):
        keys = [key for key in _list_keys(graph, names) if graph[key]]
        if any(graph[key] != graph[keys[0]] for key in keys[1:]):
            raise DataError(f'{name} has both "{keys[0]}" and "{keys[1]}". Merge them, or remove one.')
        used_keys += keys
        elements = graph[keys[0]] if keys else []
        if isinstance(elements, dict):  # Elements by id, as in the JSON Graph Format.
            elements = [{"id": key} | value if isinstance(value, dict) else value for key, value in elements.items()]
        lists.append(elements)
    for key, value in graph.items():
        items = list(value.values()) if isinstance(value, dict) and key not in ("graph", "options") else value
        if key not in used_keys and isinstance(items, list) and items and isinstance(items[0], dict | list):
            if not lists[1]:
                raise DataError(f'{name} has no edges, but has the unread key "{key}". Rename it to edges.')
            log.warning('%s: the %d entries of "%s" are not read as nodes or edges.', name, len(items), key)
    settings = graph["options"] if isinstance(graph.get("options"), dict) else {}
    is_directed = graph.get("directed") is not False and settings.get("type") != "undirected"
    if not lists[0] and not lists[1]:
        raise DataError(f"{name} has no nodes. A graph needs at least one node.")
    return convert_elements(lists[0], lists[1], name, is_directed)
