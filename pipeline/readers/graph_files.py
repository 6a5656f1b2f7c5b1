"""GraphML, GEXF and GML.

The two XML formats are parsed here and not by NetworkX, which merges nodes with the same id, creates the missing
endpoints of edges, reverses undirected edges, and rejects the GEXF 1.3 that Gephi writes.
"""

import logging
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

from nodelore.pipeline.direction import declare_direction
from nodelore.pipeline.errors import DataError
from nodelore.pipeline.readers.base import ReadOptions
from nodelore.pipeline.readers.files import MAX_NESTING_DEPTH, FileContents, build_nesting_error
from nodelore.pipeline.readers.libraries import convert_networkx
from nodelore.pipeline.readers.records import build_table
from nodelore.pipeline.rows import Rows, Tables

log = logging.getLogger(__name__)

type Record = dict[str, Any]
_KEY_ATTRIBUTES = {"node": ("id",), "edge": ("source", "target")}
_BRACKETED_ITEM = re.compile(r"""\s*("[^"]*"|'[^']*'|[^,]+)""")
# A string or comment, which is kept, or a number that igraph writes and NetworkX misreads: 2e-07, Inf or NaN.
_GML_NUMBER = re.compile(r'"[^"]*+"|#.*+|(?<=\s)(?:([-+]?\d++)([eE][-+]?\d++)|([-+]?Inf|NaN))(?![^\s\]])')
_ITEM_TYPES = {"listfloat": float, "listdouble": float, "listinteger": int, "listlong": int, "listshort": int}


class _Attribute(NamedTuple):
    name: str
    declared_type: str

    def parse_value(self, text: str) -> Any:
        """Parse floats and lists by their declared type, since inference can misread them. The rest remains text."""
        if self.declared_type in ("float", "double"):
            return float(text) if text.strip() else None
        if not self.declared_type.startswith("list"):
            return text
        # GEXF 1.3 writes [a, "b, c"]. GEXF 1.2 writes a|b, and also allows a comma or semicolon as the separator.
        items = _BRACKETED_ITEM.findall(text[1:-1]) if text.startswith("[") else re.split("[|,;]", text)
        return [_ITEM_TYPES.get(self.declared_type, str)(item.strip().strip("\"'")) for item in items if item.strip()]


def read_graphml(path: Path, options: ReadOptions) -> Tables:
    """Read the GraphML file `path`. It declares its encoding, so `options` is unused."""
    if (root := _parse_xml(path, "graphml")).find(".//{*}hyperedge") is not None:
        raise DataError(f"{path} has hyperedges. Convert each to a node with an edge to each of its members.")
    tables = _build_xml_tables(path, root, _iter_graphml_records)
    return _declare_xml_direction(tables, root, "edgedefault", "directed", "directed")


def _iter_graphml_records(root: Element, tag: str) -> Iterator[Record]:
    keys = [key for key in root.iterfind("{*}key") if key.get("for", "all") in (tag, "all")]
    attributes = {key.attrib["id"]: _Attribute(_get_graphml_name(key), key.get("attr.type", "")) for key in keys}
    defaults = _parse_defaults(keys, attributes)
    for element in root.iterfind(f".//{{*}}{tag}"):
        values = dict(defaults)
        for data in element.iterfind("{*}data"):
            attribute = attributes.get(data.attrib["key"]) or _Attribute(data.attrib["key"], "")
            values[attribute.name] = attribute.parse_value("".join(data.itertext()))
        yield _build_record(element, tag, values)


def _get_graphml_name(key: Element) -> str:
    """yEd stores a node's display name in its graphics attribute, which has no attr.name."""
    return key.get("attr.name", "name" if key.get("yfiles.type") else key.attrib["id"])


def _parse_defaults(keys: list[Element], attributes: dict[str, _Attribute]) -> Record:
    texts = ((attributes[key.attrib["id"]], key.findtext("{*}default")) for key in keys)
    return {attribute.name: attribute.parse_value(text) for attribute, text in texts if text is not None}


def read_gexf(path: Path, options: ReadOptions) -> Tables:
    """Read the GEXF file `path`. It declares its encoding, so `options` is unused."""
    tables = _build_xml_tables(path, root := _parse_xml(path, "gexf"), _iter_gexf_records)
    return _declare_xml_direction(tables, root, "defaultedgetype", "type", "undirected")


def _iter_gexf_records(root: Element, tag: str) -> Iterator[Record]:
    declarations = root.iterfind(f".//{{*}}attributes[@class='{tag}']/{{*}}attribute")
    keys = [key for key in declarations if key.get("title") != "networkx_key"]
    attributes = {key.attrib["id"]: _Attribute(key.get("title", key.attrib["id"]), key.get("type", "")) for key in keys}
    defaults = _parse_defaults(keys, attributes)
    if root.find(f".//{{*}}{tag}[@weight]") is not None:
        defaults["weight"] = "1"
    for element in root.iterfind(f".//{{*}}{tag}"):
        values = defaults | {key: element.get(key) for key in ("label", "weight", "kind") if key in element.attrib}
        if values.get("label") == element.get("id"):
            values.pop("label", None)
        for value in element.iterfind("{*}attvalues/{*}attvalue"):
            if attribute := attributes.get(value.get("for", value.get("id", ""))):
                values[attribute.name] = attribute.parse_value(value.get("value", ""))
        yield _build_record(element, tag, values)


def read_gml(path: Path, options: ReadOptions) -> Tables:
    """Read the GML file `path`, in the encoding that `options.config` sets."""
    import networkx

    with FileContents(path, options.config.encoding).open_text() as text:
        document = text.read()
    document = _GML_NUMBER.sub(_format_gml_number, document)
    # Many files repeat an edge without declaring a multigraph.
    if not re.search(r"^[ \t]*multigraph\s", document, re.MULTILINE):
        document = re.sub(r"^[ \t]*graph\s*\[", r"\g<0> multigraph 1 ", document, count=1, flags=re.MULTILINE)
    try:
        graph = networkx.parse_gml(document, label=None)
    except networkx.NetworkXError as error:
        raise ValueError(str(error)) from None
    for *_, attributes in (*graph.nodes(data=True), *graph.edges(data=True)):
        attributes.pop("graphics", None)
    return convert_networkx(graph, str(path))


def _format_gml_number(match: re.Match[str]) -> str:
    return f"{match[1]}.0{match[2]}" if match[1] else match[3].upper() if match[3] else match[0]


def _parse_xml(path: Path, root_tag: str) -> Element:
    from defusedxml import ElementTree, EntitiesForbidden

    depth = 0
    try:
        with FileContents(path).open_binary() as stream:
            for event, _ in (parser := ElementTree.iterparse(stream, events=("start", "end"))):
                if (depth := depth + (1 if event == "start" else -1)) > MAX_NESTING_DEPTH:
                    raise build_nesting_error(path)
    except EntitiesForbidden:
        raise DataError(
            f"{path} declares XML entities, which are not expanded. Replace them with their text."
        ) from None
    if parser.root.tag.rpartition("}")[2] != root_tag:
        raise ValueError(f"its root element is not <{root_tag}>")
    return parser.root


def _declare_xml_direction(tables: Tables, root: Element, graph_key: str, edge_key: str, default: str) -> Tables:
    """Declare each edge's attribute `edge_key`, or else `graph_key` of its graph, or else `default`."""
    inherited: dict[Element, str] = {}
    for graph in root.iterfind(".//{*}graph"):
        if value := graph.get(graph_key):
            inherited |= dict.fromkeys([*graph.iterfind("{*}edge"), *graph.iterfind("{*}edges/{*}edge")], value)
    values = (edge.get(edge_key, inherited.get(edge, default)) for edge in root.iterfind(".//{*}edge"))
    return declare_direction(tables, [value.strip().lower() in ("directed", "true", "1") for value in values])


def _build_record(element: Element, tag: str, values: Record) -> Record:
    keys = {key: element.get(key) for key in _KEY_ATTRIBUTES[tag]}
    return keys | {f"{name}_attribute" if name.lower() in keys else name: value for name, value in values.items()}


def _build_xml_tables(path: Path, root: Element, iter_records: Callable[[Element, str], Iterator[Record]]) -> Tables:
    def build_rows(tag: str) -> Rows:
        table = build_table(iter_records(root, tag))
        return Rows(
            table, str(path), lambda index: f"{path} {tag} {index + 1}", untyped=True, needs_type_inference=True
        )

    if len(graphs := root.findall(".//{*}graph")) > 1:
        log.warning("%s has %d graphs, which are merged into one. Nesting adds no edges.", path, len(graphs))
    if any(root.find(f".//{{*}}node{step}") is not None for step in ("[@pid]", "/{*}parents", "/{*}nodes")):
        log.warning("%s has a hierarchy of nodes, which is not read as edges.", path)
    edges = build_rows("edge")
    return Tables(build_rows("node"), edges if len(edges.table) else None)
