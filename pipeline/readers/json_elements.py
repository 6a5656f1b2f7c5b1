"""Conversion of the node and edge objects of JSON graphs to flat tables."""

import logging
from typing import Any

from nodelore.pipeline.errors import DataError
from nodelore.pipeline.readers.direction import resolve_direction
from nodelore.pipeline.readers.records import build_table, validate_record
from nodelore.pipeline.rows import (
    ENDPOINT_COLUMN_NAMES,
    Rows,
    Tables,
    find_column,
    find_endpoint_columns,
    find_id_column,
)

log = logging.getLogger(__name__)

type Element = dict[str, Any]

NODE_LIST_KEYS = ("nodes", "vertices")
EDGE_LIST_KEYS = ("links", "edges", "rels", "relationships")
_GROUPS = {"node": "nodes", "nodes": "nodes", "relationship": "edges", "edge": "edges", "edges": "edges"}
_ATTRIBUTE_KEYS = ("properties", "data", "attributes", "metadata")
_ENDPOINT_KEYS = (("start", "end"), ("startNode", "endNode"), ("_from", "_to"), ("outV", "inV"), ("_outV", "_inV"))
# Viewers store these beside an element's attributes.
_VIEW_KEYS = {"position", "group", "selected", "selectable", "locked", "grabbable", "pannable", "removed", "classes"}
_STRUCTURAL_KEYS = {
    *("id", "label", "labels", "type", "relation", "source", "target", "from", "to", "x", "y", "size", "color"),
    *("identity", "elementId", "startNodeElementId", "endNodeElementId", "caption", "style", *_VIEW_KEYS),
    *_ATTRIBUTE_KEYS,
}


def get_element_group(element: Any) -> str | None:
    """Return "nodes" or "edges" if `element` declares that it is one, as in APOC's and Cytoscape's lists."""
    if not isinstance(element, dict):
        return None
    if "id" in element and not element.keys().isdisjoint(("outE", "inE")):
        raise DataError("GraphSON adjacency lists are not supported. Export the graph as GraphML or CSV.")
    if isinstance(data := element.get("data"), dict) and element.keys() <= {"data", "style", "scratch", *_VIEW_KEYS}:
        return "edges" if {"source", "target"} <= data.keys() else "nodes" if "id" in data else None
    group = _GROUPS.get(kind) if isinstance(kind := element.get("type"), str) else None
    has_endpoints = any(element.keys() >= set(keys) for keys in (*_ENDPOINT_KEYS, *ENDPOINT_COLUMN_NAMES))
    return None if group == "edges" and not has_endpoints else group


def convert_elements(nodes: list[Any], edges: list[Any], name: str, is_directed: bool) -> Tables:
    """Convert `nodes` and `edges` of the file `name`. `is_directed` applies to edges that declare no direction."""
    nodes = [node if isinstance(node, dict | list) else {"id": node} for node in nodes]
    edges = [_convert_pair(edge) if isinstance(edge, list) else edge for edge in edges]
    for group, elements in (("nodes", nodes), ("edges", edges)):
        for number, element in enumerate(elements, 1):
            validate_record(element, f"{name} {group} row {number}")
    is_tagged = all(element.get("type") in ("node", "relationship") for element in (*nodes, *edges))
    flags = [edge.pop("directed", not edge.pop("undirected", not is_directed)) is not False for edge in edges]
    nodes, edges = [_flatten_node(node, is_tagged) for node in nodes], [_flatten_edge(e, is_tagged) for e in edges]
    if not any(isinstance(node.get("labels"), list) and len(node["labels"]) > 1 for node in nodes):
        for node in nodes:
            if isinstance(node.get("labels"), list):
                node["labels"] = next(iter(node["labels"]), None)
    if nodes:
        _resolve_ids(nodes, edges, name)
    node_rows, edge_rows = (
        Rows(build_table(records), f"{name} {group}", needs_type_inference=True) if records else None
        for group, records in (("nodes", nodes), ("edges", edges))
    )
    return resolve_direction(Tables(node_rows, edge_rows), flags or [is_directed])


def _convert_pair(pair: list[Any]) -> Any:
    if len(pair) not in (2, 3):
        return pair
    attributes = {} if len(pair) == 2 else pair[2] if isinstance(pair[2], dict) else {"column_3": pair[2]}
    return attributes | {"source": pair[0], "target": pair[1]}


def _merge_attributes(element: Element, is_tagged: bool) -> Element:
    """Move the attributes that a format nests to the top level. One that conflicts becomes NAME_attribute."""
    is_cytoscape = isinstance(element.get("data"), dict) and "id" not in element
    ignored_keys = {"type"} if is_tagged else {"style", "scratch", *_VIEW_KEYS} if is_cytoscape else set()
    record = {key: value for key, value in element.items() if key not in ignored_keys}
    if not record.keys() <= _STRUCTURAL_KEYS:  # The attributes are at the top level, so data is one of them.
        return record
    for key in _ATTRIBUTE_KEYS:
        if isinstance(record.get(key), dict):
            for name, value in record.pop(key).items():
                record[f"{name}_attribute" if name in record else name] = value
    return record


def _flatten_node(node: Element, is_tagged: bool) -> Element:
    if "key" in node and node.keys() <= {"key", "attributes"}:  # graphology
        node = {"id": node.pop("key")} | node
    return _merge_attributes(node, is_tagged)


def _flatten_edge(edge: Element, is_tagged: bool) -> Element:
    if is_tagged and "label" in edge:  # APOC calls the relationship type label.
        edge = {key: value for key, value in edge.items() if key != "label"} | {"type": edge["label"]}
        is_tagged = False
    for source_key, target_key in _ENDPOINT_KEYS:
        if source_key in edge and target_key in edge and not find_endpoint_columns(list(edge)):
            edge = {"source": edge.pop(source_key), "target": edge.pop(target_key)} | edge
    record = _merge_attributes({key: value for key, value in edge.items() if key != "key"}, is_tagged)
    record.pop("id", None)
    if "interaction" in record and "type" not in record:  # Cytoscape
        record["type"] = record.pop("interaction")
    for key in ("source", "target", "from", "to"):
        if isinstance(node := record.get(key), dict):  # APOC, and D3 after a simulation, embed the node.
            record[key] = next((node[name] for name in ("id", "index", "name") if name in node), node)
    return record


def _resolve_ids(nodes: list[Element], edges: list[Element], name: str) -> None:
    """Give `nodes` ids if they have none, and replace endpoints in `edges` that are indices into `nodes`, as in D3."""
    for element in (*nodes, *edges):
        for key in ("id", "source", "target"):
            if isinstance(element.get(key), list) and (key == "id" or "id" not in element):  # A NetworkX tuple.
                element[key] = str(tuple(element[key]))
    names = list(dict.fromkeys(key for node in nodes for key in node))
    keys = find_endpoint_columns(list(edges[0])) if edges else None
    endpoints = [edge.get(key) for edge in edges for key in keys or ()]
    are_indices = all(type(endpoint) is int and 0 <= endpoint < len(nodes) for endpoint in endpoints)
    if (id_key := find_id_column(names)) is None:
        id_key = None if are_indices else find_column(names, "key", "_id", "name", "label")
        for index, node in enumerate(nodes):
            node["id"] = node.get(id_key) if id_key else index
    elif are_indices and not set(map(str, endpoints)) <= {str(node.get(id_key)) for node in nodes}:
        if not set(map(str, endpoints)).isdisjoint(str(node.get(id_key)) for node in nodes):
            return  # Some endpoints are ids, so the others are reported as unknown nodes.
        log.warning("%s: the endpoints are not node ids, so they are read as indices into the list of nodes.", name)
        for edge in edges:
            edge.update({key: nodes[edge[key]].get(id_key) for key in keys or ()})
