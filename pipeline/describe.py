"""Text descriptions of nodes, edges and classes."""

from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from nodelore.pipeline.columns import can_cast_to_text, join_groups, release_memory, to_text, try_cast_integers
from nodelore.pipeline.errors import ConfigError, suggest_choice
from nodelore.pipeline.graph import Labels, TextGraph
from nodelore.pipeline.graph_config import GraphConfig
from nodelore.pipeline.rows import find_column, normalize_name
from nodelore.pipeline.templates import KIND_COLUMN, build_default_template, list_fields, render_template

_DEGREE_FIELDS = ("degree", "in_degree", "out_degree")
_NEIGHBOUR_SCOPES = ("neighbours", "neighbors")
_ENDPOINT_SCOPES = ("source", "target")

_BATCH_SIZE = 2**16

type FieldReader = Callable[[slice], pa.Array]
"""Returns the text of one field for a range of rows."""


class UnknownFieldError(ConfigError):
    """A template names a column that the graph does not have."""


def describe_nodes(graph: TextGraph) -> pa.Array:
    """Return one description per node. It is never null, and empty if all the node's fields are missing."""
    resolve_field, template = cache(_FieldResolver(graph).resolve_node_field), _get_node_template(graph)
    batches = []
    for rows in _iter_batches(graph.num_nodes):
        texts = _render_batch(template, resolve_field, rows)
        for kind, kind_template in _get_kind_templates(graph.config).items():
            is_of_kind = pc.equal(resolve_field(KIND_COLUMN)(rows), kind).fill_null(False)
            texts = pc.if_else(is_of_kind, _render_batch(kind_template, resolve_field, rows), texts)
        batches.append(texts)
    descriptions = pa.concat_arrays(batches)
    batches.clear()
    release_memory()
    return descriptions


def describe_edges(graph: TextGraph, visible_graph: TextGraph | None = None) -> pa.DictionaryArray | None:
    """Return one dictionary-encoded description per edge, or None unless `edge_text` is set.

    Args:
        graph: The graph whose edges are described.
        visible_graph: The graph without its held-out edges, from which degrees and neighbours are computed.
    """
    if (template := graph.config.edge_text) is None:
        return None
    resolve_field = cache(_FieldResolver(graph, visible_graph).resolve_edge_field)
    batches = [
        _render_batch(template, resolve_field, rows).dictionary_encode() for rows in _iter_batches(graph.num_edges)
    ]
    return pa.chunked_array(batches).unify_dictionaries().combine_chunks()


def _iter_batches(row_count: int) -> Iterator[slice]:
    """Yield at least one range of rows. Rendering copies the text several times, so batches bound its memory."""
    return (slice(start, min(start + _BATCH_SIZE, row_count)) for start in range(0, max(row_count, 1), _BATCH_SIZE))


def _render_batch(template: str, resolve_field: Callable[[str], FieldReader], rows: slice) -> pa.Array:
    return render_template(template, lambda name: resolve_field(name)(rows), rows.stop - rows.start)


def describe_classes(graph: TextGraph) -> tuple[pa.Array, pa.Array] | None:
    """Return the values and descriptions of the node classes, or None with neither node labels nor `holdout`.

    The classes of the labels come first, in their order, and then those that only the `classes` setting lists.
    """
    labels, descriptions = graph.labels, graph.config.classes
    if not (labels.table_name == "nodes" and not labels.is_numeric if labels else graph.config.holdout):
        return None
    label_names = [str(value) for value in labels.classes.to_pylist()] if labels else []
    names = list(dict.fromkeys([*label_names, *descriptions]))
    values = labels.classes if labels and names == label_names else _parse_class_values(names, labels)
    texts = [descriptions.get(name) or " ".join(name.replace("_", " ").split()) for name in names]
    return (values, pa.array(texts, pa.large_string())) if names else None


def _parse_class_values(names: list[str], labels: Labels | None) -> pa.Array:
    """Cast `names` to integers if all of them parse, as in a CSV file, unless `labels` are text."""
    values = pa.array(names, pa.string())
    allows_integers = not (labels and len(labels.classes)) or pa.types.is_integer(labels.classes.type)
    return try_cast_integers(values) if allows_integers else values


def uses_edge_fields(config: GraphConfig) -> bool:
    """Return whether descriptions depend on the edges. Pass `graph.config`, which includes the default template."""
    templates = config.text or "", *_get_kind_templates(config).values()
    names = [name for template in templates for name in list_fields(template)]
    names += [name.partition(".")[2] for name in list_fields(config.edge_text or "")]
    return find_column(_DEGREE_FIELDS + _NEIGHBOUR_SCOPES, *(name.partition(".")[0] for name in names)) is not None


def check_templates(graph: TextGraph) -> None:
    """Raise a ConfigError for a field that is unknown or would leak the label, without rendering anything."""
    resolver = _FieldResolver(graph)
    for template in (_get_node_template(graph), *_get_kind_templates(graph.config).values()):
        for name in list_fields(template):
            resolver.resolve_node_field(name)
    for name in list_fields(graph.config.edge_text or ""):
        resolver.resolve_edge_field(name)


def _get_node_template(graph: TextGraph) -> str:
    return build_default_template(graph.nodes) if graph.config.text is None else graph.config.text


def _get_kind_templates(config: GraphConfig) -> dict[str, str]:
    kinds = config.nodes if isinstance(config.nodes, dict) else {}
    return {name: kind.text for name, kind in kinds.items() if kind.text is not None}


class _ColumnIndex:
    """Matches names as `find_column` does, in constant time per name."""

    def __init__(self, table: pa.Table, excluded_columns: dict[str, str]) -> None:
        self._table, self._excluded_columns = table, excluded_columns
        names = [*table.column_names, *excluded_columns]
        self._names, self._names_by_key = set(names), {normalize_name(name): name for name in reversed(names)}

    def find_reader(self, field_name: str) -> FieldReader | None:
        name = field_name if field_name in self._names else self._names_by_key.get(normalize_name(field_name))
        if name is None:
            return None
        if name in self._excluded_columns:
            raise ConfigError(f'A template names the column "{name}", which {self._excluded_columns[name]}. Remove it.')
        if not can_cast_to_text((column := self._table[name]).type):
            raise ConfigError(
                f'A template names the column "{name}", whose {column.type} cannot be converted to text. Remove it.'
            )
        return lambda rows: to_text(column[rows])


class _FieldResolver:
    """Maps template fields to readers. Resolving is cheap: a reader computes its values when it is called."""

    def __init__(self, graph: TextGraph, visible_graph: TextGraph | None = None) -> None:
        self._graph, self._visible_graph = graph, visible_graph or graph
        self._node_columns = _ColumnIndex(graph.nodes, graph.excluded_columns.get("nodes", {}))
        self._edge_columns = _ColumnIndex(graph.edges, graph.excluded_columns.get("edges", {}))

    def resolve_node_field(self, name: str) -> FieldReader:
        graph = self._graph
        if reader := self._node_columns.find_reader(name):
            return reader
        if find_column(("id", graph.config.id or "id"), name):
            return lambda rows: to_text(graph.ids[rows])
        if degree_field := find_column(_DEGREE_FIELDS, name):
            return _build_cached_reader(partial(self._compute_degrees, degree_field))
        scope, _, inner_name = name.partition(".")
        if normalize_name(scope) in _NEIGHBOUR_SCOPES and "." not in inner_name:
            return _build_cached_reader(
                partial(self._join_neighbour_values, self.resolve_node_field(inner_name or "id"))
            )
        hint = suggest_choice(name, [*graph.nodes.column_names, "id", *_DEGREE_FIELDS, "neighbours.COLUMN"])
        raise UnknownFieldError(f'A template names "{name}", which is not a node column. {hint}')

    def resolve_edge_field(self, name: str) -> FieldReader:
        graph = self._graph
        if reader := self._edge_columns.find_reader(name):
            return reader
        scope, _, inner_name = name.partition(".")
        if normalize_name(scope) in _ENDPOINT_SCOPES:
            read_all_nodes = cache(partial(self.resolve_node_field(inner_name or "id"), slice(None)))
            endpoints = graph.sources if normalize_name(scope) == "source" else graph.targets
            return lambda rows: read_all_nodes().take(endpoints[rows])
        hint = suggest_choice(name, [*graph.edges.column_names, "source.COLUMN", "target.COLUMN"])
        raise UnknownFieldError(f'edge_text names "{name}", which is not an edge column. {hint}')

    @cached_property
    def _directed(self) -> csr_array:
        return self._visible_graph.build_adjacency()

    @cached_property
    def _undirected(self) -> csr_array:
        return self._visible_graph.build_undirected_adjacency()

    def _compute_degrees(self, field: str) -> pa.Array:
        matrix = (
            self._undirected if field == "degree" else self._directed if field == "out_degree" else self._directed.T
        )
        return to_text(pa.array(np.diff(matrix.tocsr().indptr)))

    def _join_neighbour_values(self, reader: FieldReader) -> pa.Array:
        """Join the values of each node's highest-degree neighbours. Ids break ties, so row order is irrelevant."""
        graph = self._graph
        ranking = pa.table({"degree": np.diff(self._undirected.indptr), "id": to_text(graph.ids)})
        order = pc.sort_indices(ranking, [("degree", "descending"), ("id", "ascending")]).to_numpy().astype(np.int64)
        values = reader(slice(None))
        order = order[np.asarray(values.is_valid())[order]]
        ranked = self._undirected[:, order].sorted_indices()
        nodes = np.repeat(np.arange(graph.num_nodes), np.diff(ranked.indptr))
        mask = np.arange(ranked.nnz) - ranked.indptr[nodes] < graph.config.max_neighbours
        return join_groups(values.take(order[ranked.indices[mask]]), nodes[mask], graph.num_nodes)


def _build_cached_reader(compute_values: Callable[[], pa.Array]) -> FieldReader:
    get_values = cache(compute_values)
    return lambda rows: get_values()[rows]
