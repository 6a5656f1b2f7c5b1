"""RDF in N-Triples, N-Quads and Turtle. A literal is an attribute of its subject, and any other object is an edge."""

import logging
import re
from collections import Counter, defaultdict
from pathlib import Path

import pyarrow as pa

from nodelore.pipeline.errors import DataError
from nodelore.pipeline.readers.base import ReadOptions
from nodelore.pipeline.readers.files import FileContents, get_format_suffix
from nodelore.pipeline.rows import Rows, Tables, normalize_name

log = logging.getLogger(__name__)

NTRIPLES_HEAD = re.compile(r'(?:\s|#.*+)*+(?:<[^<>\s]*+>|_:\S++)[ \t]*+<[^<>\s]*+>[ \t]*+[<"_].*\.[ \t]*+(?:[\r\n#]|$)')
_MAX_ATTRIBUTE_CELL_COUNT = 2**28


def read_rdf(path: Path, options: ReadOptions) -> Tables:
    """Read `path` in the encoding of `options`. A statement that is repeated counts once, as RDF defines."""
    from pyoxigraph import BlankNode, Literal, NamedNode, RdfFormat, parse

    text = FileContents(path, options.config.encoding).read_text()
    rdf_format = RdfFormat.TURTLE if get_format_suffix(path) == ".ttl" else RdfFormat.N_QUADS
    indices: dict[str, int] = {}
    edges: dict[tuple[int, str, int], None] = {}
    literals: dict[str, dict[int, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))
    anonymous_ids: dict[str, str] = {}
    graph_names = set()

    def find_index(term: object) -> int:
        if isinstance(term, NamedNode):
            node_id = term.value
        elif not isinstance(term, BlankNode):
            raise DataError(f"{path} has statements about statements, which are not supported. Remove them.")
        elif rdf_format == RdfFormat.TURTLE:  # The parser gives [] a random label, which would change at each read.
            node_id = anonymous_ids.setdefault(term.value, f"_:b{len(anonymous_ids)}")
        else:
            node_id = str(term)
        return indices.setdefault(node_id, len(indices))

    for subject, predicate, value, graph_name in parse(text, rdf_format, lenient=True):
        graph_names.add(graph_name)
        if isinstance(value, Literal):
            literals[predicate.value][find_index(subject)][value.value] = None
        else:
            edges[find_index(subject), str(predicate), find_index(value)] = None
    if len(graph_names) > 1:
        log.warning("%s has %d named graphs, which are merged into one.", path, len(graph_names))
    ids = pa.array(list(indices), pa.large_string())
    columns = {"id": ids} | _build_attributes(literals, len(ids), path)
    nodes = Rows(pa.table(columns), f"the resources of {path}", needs_type_inference=True)
    if not edges:
        return Tables(nodes, None)
    sources, types, targets = (pa.array([edge[index] for edge in edges]) for index in range(3))
    table = pa.table({"source": ids.take(sources), "target": ids.take(targets), "type": types})
    return Tables(nodes, Rows(table, f"the statements of {path}"))


def _build_attributes(
    literals: dict[str, dict[int, dict[str, None]]], node_count: int, path: Path
) -> dict[str, pa.Array]:
    """Build a column for each predicate, named by the last segment of its IRI unless that is ambiguous."""
    if len(literals) * node_count > _MAX_ATTRIBUTE_CELL_COUNT:
        raise DataError(
            f"{path} has {len(literals):,} literal properties for {node_count:,} nodes, which exceeds the limit of "
            f"{_MAX_ATTRIBUTE_CELL_COUNT:,} cells. Export only the properties that you need."
        )
    local_names = {iri: re.split("[/#:]", iri)[-1] for iri in literals}
    name_counts = Counter(map(normalize_name, ["id", "", *local_names.values()]))
    columns = {}
    for iri, values_by_node in literals.items():
        is_multivalued = any(len(values) > 1 for values in values_by_node.values())
        cells: list[object] = [None] * node_count
        for index, values in values_by_node.items():
            cells[index] = list(values) if is_multivalued else next(iter(values))
        columns[local_names[iri] if name_counts[normalize_name(local_names[iri])] == 1 else iri] = pa.array(cells)
    return columns
