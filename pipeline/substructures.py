"""Hashes of attribute values and of Weisfeiler-Lehman subtrees. Saved runs store them, so they must not change."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from nodelore.pipeline.column_types import get_column_types
from nodelore.pipeline.columns import is_vector, to_array, to_text
from nodelore.pipeline.graph import TextGraph
from nodelore.pipeline.graph_base import add_reverse_edges
from nodelore.pipeline.id_keys import hash_values
from nodelore.pipeline.lookup import mix_bits
from nodelore.pipeline.rows import find_column, normalize_name

MAX_RADIUS = 3

type ColumnNames = dict[str, list[str]]
"""Column names by table: "nodes", "edges" and "graphs"."""


class Occurrences(NamedTuple):
    """One key for each row of a table.

    Attributes:
        table_name: "nodes", "edges" or "graphs".
        keys: uint64 [rows].
        column_name: The column whose values are hashed, or None for the subtree that is rooted at each node.
        radius: The depth of the subtrees.
        is_coarse: Whether only the first node column and the first edge column colour the subtrees.
    """

    table_name: str
    keys: np.ndarray
    column_name: str | None = None
    radius: int = 0
    is_coarse: bool = False


def count_rows(graph: TextGraph, table_name: str) -> int:
    """Return the row count of the table `table_name` of `graph`, which may have no columns."""
    if table_name == "graphs":
        return len(graph.graph_ids or ())
    return graph.num_nodes if table_name == "nodes" else graph.num_edges


def get_row_graphs(graph: TextGraph, table_name: str) -> np.ndarray:
    """Return the index of the graph that each row of the table `table_name` of `graph` belongs to."""
    assert graph.parts is not None
    if table_name == "graphs":
        return np.arange(count_rows(graph, table_name))
    return graph.parts if table_name == "nodes" else graph.parts[graph.sources]


def get_column(graph: TextGraph, table_name: str, column_name: str) -> pa.Array:
    """Return the column `column_name` of the table `table_name` of `graph`, or nulls if it is absent."""
    table = getattr(graph, table_name)
    name = find_column(table.column_names, column_name)
    return to_array(table[name]) if name else pa.nulls(count_rows(graph, table_name), pa.string())


def hash_column(column: pa.Array, salt: str) -> np.ndarray:
    """Return uint64 [rows] for the values in `column` and its name `salt`. 7, 7.0 and "7" are equal."""
    seed = xxhash.xxh3_64_intdigest(salt.encode())
    if is_vector(column.type):
        items = column.flatten().cast(pa.float32(), safe=False).fill_null(0).to_numpy()
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        starts, indices = lengths.cumsum() - lengths, np.flatnonzero(items)
        rows = np.searchsorted(starts, indices, side="right") - 1
        item_keys = (indices - starts[rows]).astype(np.uint64) << np.uint64(32) | items[indices].view(np.uint32)
        hashes = np.zeros(len(column), np.uint64)
        np.add.at(hashes, rows, mix_bits(item_keys))
    else:
        encoded = (to_text(column) if pa.types.is_nested(column.type) else column).dictionary_encode()
        values = pc.utf8_lower(pc.replace_substring_regex(to_text(encoded.dictionary), r"^(-?\d+)\.0+$", r"\1"))
        value_hashes = np.append(hash_values(values), np.uint64(0))
        hashes = value_hashes[encoded.indices.cast(pa.int64()).fill_null(-1).to_numpy()]
    return mix_bits(hashes + np.uint64(seed))


def iter_occurrences(graph: TextGraph, column_names: ColumnNames) -> Iterator[Occurrences]:
    """Yield the values of each of the discrete `column_names` of `graph`, and then the subtrees of each radius."""
    colours: dict[str, np.ndarray] = {}
    coarse_colours: dict[str, np.ndarray] = {}
    for table_name, names in column_names.items():
        colours[table_name] = np.zeros(count_rows(graph, table_name), np.uint64)
        for name in names:
            keys = hash_column(get_column(graph, table_name, name), f"{table_name}.{normalize_name(name)}")
            colours[table_name] += keys
            coarse_colours.setdefault(table_name, keys)
            yield Occurrences(table_name, keys, name)
    if len(column_names["nodes"]) > 1:  # Subtrees of elements alone recur more often than those of all attributes.
        subtree_keys = _iter_subtree_keys(graph, coarse_colours["nodes"], coarse_colours.get("edges", colours["edges"]))
        yield from (
            Occurrences("nodes", keys, None, radius, True) for radius, keys in enumerate(subtree_keys) if radius
        )
    for radius, keys in enumerate(_iter_subtree_keys(graph, mix_bits(colours["nodes"]), colours["edges"])):
        if radius or len(column_names["nodes"]) != 1:
            yield Occurrences("nodes", keys, radius=radius)


def hash_parts(graph: TextGraph) -> np.ndarray:
    """Return uint64 [nodes]: a hash of each node's part of `graph`, which is equal for isomorphic parts."""
    column_names = {
        table_name: [name for name, value in get_column_types(graph, table_name).items() if value != "ignore"]
        for table_name in ("nodes", "edges")
    }
    parts, [occurrences] = get_row_graphs(graph, "nodes"), deque(iter_occurrences(graph, column_names), maxlen=1)
    hashes = np.zeros(parts.max() + 1, np.uint64)
    np.add.at(hashes, parts, occurrences.keys)
    return hashes[parts]


def _iter_subtree_keys(graph: TextGraph, keys: np.ndarray, edge_colours: np.ndarray) -> Iterator[np.ndarray]:
    """Refine the node `keys`. A neighbour multiset is hashed as a sum, so no order enters it."""
    sources, targets, arc_colours = _list_arcs(graph, edge_colours)
    yield keys
    for _ in range(MAX_RADIUS):
        sums = mix_bits(keys + np.uint64(1))
        np.add.at(sums, sources, mix_bits(keys[targets] + arc_colours))
        yield (keys := mix_bits(sums))


def _list_arcs(graph: TextGraph, edge_colours: np.ndarray) -> Sequence[np.ndarray]:
    """List each distinct edge at both of its endpoints. A directed edge has another colour at its target."""
    edges, sources, targets = add_reverse_edges(graph.sources, graph.targets, np.ones(graph.num_edges, bool))
    is_incoming = np.arange(len(edges)) >= graph.num_edges
    if (undirected_mask := graph.get_undirected_mask()) is not None:
        is_incoming &= ~undirected_mask[edges]
    colours = mix_bits(edge_colours[edges] + is_incoming.astype(np.uint64) + np.uint64(2))
    pair_keys = sources.astype(np.uint64) * np.uint64(graph.num_nodes) + targets.astype(np.uint64)
    distinct = np.unique(pair_keys + colours, return_index=True)[1]
    return sources[distinct], targets[distinct], colours[distinct]
