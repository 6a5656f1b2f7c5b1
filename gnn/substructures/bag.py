"""The feature space of graphs: counts of substructures, and numeric descriptors."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from nodelore.pipeline.column_types import NUMBER_PATTERN, get_column_types
from nodelore.pipeline.columns import is_text, is_vector, to_text
from nodelore.pipeline.errors import DataError
from nodelore.pipeline.graph import TextGraph
from nodelore.pipeline.rows import Rows, find_column
from nodelore.pipeline.substructures import (
    ColumnNames,
    count_rows,
    get_column,
    get_row_graphs,
    hash_column,
    iter_occurrences,
)
from nodelore.pipeline.times import parse_times

type Arrays = dict[str, np.ndarray]

_TABLE_NAMES = ("nodes", "edges", "graphs")
_MAX_VOCABULARY_SIZE = 2**15
_MIN_ROWS_PER_VALUE = 20
_MAX_DISCRETE_NUMBERS, _MAX_DISCRETE_VECTORS = 32, 256
_STRUCTURE_NAMES = ("node count", "edge count", "mean degree")


class Bags(NamedTuple):
    """The features of some graphs.

    Attributes:
        counts: float32 [graphs, vocabulary], whose columns descend by their frequency in training.
        totals: float32 [graphs]: the row sums of `counts`, plus the occurrences that are not in the vocabulary.
        descriptors: float32 [graphs, descriptors], with NaN for a missing value.
    """

    counts: csr_array
    totals: np.ndarray
    descriptors: np.ndarray

    def select_rows(self, rows: np.ndarray | slice) -> "Bags":
        """Return the features of the graphs `rows`."""
        return Bags(self.counts[rows], self.totals[rows], self.descriptors[rows])


@dataclass(frozen=True, eq=False)
class BagSpace:
    """The columns and substructures that a run reads.

    Attributes:
        discrete_columns: The columns whose values are counted, by descending number of values. Those of nodes and
            edges also colour the subtrees.
        numeric_columns: By table, the type and width of each column that is summed and averaged over a graph.
        vocabulary: uint64 [columns]: the key of each counted substructure.
    """

    discrete_columns: ColumnNames
    numeric_columns: dict[str, dict[str, tuple[str, int]]]
    vocabulary: np.ndarray

    @classmethod
    def fit(cls, graph: TextGraph, train_rows: np.ndarray) -> Self:
        """Select the columns of `graph`, and the substructures that occur in two or more of its `train_rows`."""
        discrete: ColumnNames = {}
        numeric: dict[str, dict[str, tuple[str, int]]] = {}
        for table_name in _TABLE_NAMES:
            discrete[table_name], numeric[table_name] = [], {}
            for name, column_type in get_column_types(graph, table_name).items():
                column = get_column(graph, table_name, name)
                if column_type == "category" or (table_name != "graphs" and _is_discrete(column, column_type)):
                    discrete[table_name].append(name)
                if column_type in ("number", "time", "vector"):
                    width = pc.max(pc.list_value_length(column)).as_py() if is_vector(column.type) else 1
                    numeric[table_name][name] = column_type, width or 1
            distinct_counts = {
                name: _count_values(get_column(graph, table_name, name)) for name in discrete[table_name]
            }
            discrete[table_name].sort(key=distinct_counts.__getitem__, reverse=True)
        is_train, key_arrays, frequency_arrays = np.isin(np.arange(count_rows(graph, "graphs")), train_rows), [], []
        for occurrences in iter_occurrences(graph, discrete):
            mask = is_train[row_graphs := get_row_graphs(graph, occurrences.table_name)]
            encoded = pa.array(occurrences.keys[mask]).dictionary_encode()
            pairs = _count_pairs(row_graphs[mask], encoded.indices.to_numpy(), len(is_train), len(encoded.dictionary))
            key_arrays.append(encoded.dictionary.to_numpy())
            frequency_arrays.append(np.bincount(pairs.indices))
        keys, frequencies = np.concatenate(key_arrays), np.concatenate(frequency_arrays)
        size = np.clip(np.count_nonzero(frequencies > 1), 1, _MAX_VOCABULARY_SIZE)
        return cls(discrete, numeric, keys[np.lexsort((keys, -frequencies))[:size]])

    def find_columns(self, keys: np.ndarray) -> np.ndarray:
        """Return the index in `vocabulary` of each of `keys`, or -1."""
        return pc.index_in(pa.array(keys), pa.array(self.vocabulary)).fill_null(-1).to_numpy()

    def transform(self, graph: TextGraph) -> Bags:
        """Return one row per graph of `graph`, which depends on no other graph.

        Raises:
            DataError: If the graph table lacks a column that the space was fitted on.
        """
        assert graph.graphs is not None
        for name in (*self.discrete_columns["graphs"], *self.numeric_columns["graphs"]):
            if not find_column(graph.graphs.column_names, name):
                raise DataError(f'graph_table has no column "{name}", which the run was trained on. Add it.')
        shape = count_rows(graph, "graphs"), len(self.vocabulary)
        counts, totals = csr_array(shape, dtype=np.float32), np.zeros(shape[0], np.float32)
        for occurrences in iter_occurrences(graph, self.discrete_columns):
            row_graphs, columns = get_row_graphs(graph, occurrences.table_name), self.find_columns(occurrences.keys)
            counts = counts + _count_pairs(row_graphs[columns >= 0], columns[columns >= 0], *shape)
            totals += np.bincount(row_graphs, minlength=shape[0])
        limit = np.finfo(np.float32).max ** 0.5
        return Bags(counts, totals, np.column_stack([*self._iter_descriptors(graph)]).clip(-limit, limit).astype("f4"))

    def list_descriptor_names(self) -> list[str]:
        """Return the name of each column of `Bags.descriptors`."""
        return [*_STRUCTURE_NAMES] + [
            prefix + (f"{name}[{index}]" if column_type == "vector" else name)
            for table_name, columns in self.numeric_columns.items()
            for name, (column_type, width) in columns.items()
            for prefix in ([""] if table_name == "graphs" else ["sum of ", "mean of "])
            for index in range(width)
        ]

    def to_arrays(self) -> Arrays:
        """Return the arrays from which `from_arrays` restores the space."""
        columns = json.dumps([self.discrete_columns, self.numeric_columns]).encode()
        return {"columns": np.frombuffer(bytearray(columns), np.uint8), "vocabulary": self.vocabulary.view(np.int64)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        discrete, numeric = json.loads(arrays["columns"].tobytes())
        return cls(discrete, numeric, arrays["vocabulary"].view(np.uint64))

    def _iter_descriptors(self, graph: TextGraph) -> Iterator[np.ndarray]:
        graph_count, node_graphs = count_rows(graph, "graphs"), get_row_graphs(graph, "nodes")
        node_counts = np.bincount(node_graphs, minlength=graph_count)
        degree_sums = np.bincount(node_graphs, np.diff(graph.build_undirected_adjacency().indptr), graph_count)
        yield from (node_counts, degree_sums / 2, degree_sums / node_counts)
        for table_name, columns in self.numeric_columns.items():
            row_graphs = get_row_graphs(graph, table_name)
            pooling = _count_pairs(row_graphs, np.arange(len(row_graphs)), graph_count, len(row_graphs))
            for name, (column_type, width) in columns.items():
                values = _read_numbers(get_column(graph, table_name, name), name, column_type, width)
                is_finite = np.isfinite(values)
                sums, value_counts = pooling @ np.where(is_finite, values, 0), pooling @ is_finite
                if table_name != "graphs":
                    yield sums
                yield np.where(value_counts > 0, sums / np.maximum(value_counts, 1), np.nan)


def _count_pairs(rows: np.ndarray, columns: np.ndarray, row_count: int, column_count: int) -> csr_array:
    return csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape=(row_count, column_count))


def _is_discrete(column: pa.Array, column_type: str) -> bool:
    """Return whether the values of `column` repeat often enough to identify a kind of node or edge."""
    limits = {"number": _MAX_DISCRETE_NUMBERS, "vector": _MAX_DISCRETE_VECTORS, "text": len(column)}
    if column_type not in limits:
        return False
    return _count_values(column) <= max(2, min(limits[column_type], len(column) // _MIN_ROWS_PER_VALUE))


def _count_values(column: pa.Array) -> int:
    return int(pc.count_distinct(pa.array(hash_column(column, ""))).as_py())


def _read_numbers(column: pa.Array, name: str, column_type: str, width: int) -> np.ndarray:
    """Return float [rows, width], with NaN where `column` has no number."""
    if column.null_count == len(column):
        return np.full((len(column), width), np.nan)
    if column_type == "time":
        return parse_times(Rows(pa.table({name: column}), "column_types"), name)[:, None]
    if column_type == "vector":
        if not is_vector(column.type) or pc.list_value_length(column).drop_null().unique().to_pylist() != [width]:
            raise DataError(f'Column "{name}" must hold vectors of length {width} in every row.')
        values = np.full((len(column), width), np.nan, np.float32)
        values[np.asarray(column.is_valid())] = column.flatten().to_numpy(zero_copy_only=False).reshape(-1, width)
        return values
    if is_text(column.type):
        column = pc.if_else(pc.match_substring_regex(texts := to_text(column), f"^({NUMBER_PATTERN})$"), texts, None)
    if pa.types.is_duration(column.type):
        column = column.cast(pa.duration("us"), safe=False).cast(pa.int64())
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)[:, None]
