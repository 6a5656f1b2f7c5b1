"""Sparse features from categorical columns, and their crosses as in Wide & Deep (Cheng et al., 2016)."""

from functools import reduce
from itertools import pairwise
from typing import ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, PositiveInt, model_validator
from scipy.sparse import hstack

from nodelore.featurizers.base import Corpus, State
from nodelore.featurizers.multi_hot import MultiHotFeaturizer
from nodelore.featurizers.numbers import read_numeric_column
from nodelore.featurizers.terms import TermCounts, count_word_ngrams
from nodelore.pipeline.columns import (
    can_cast_to_text,
    concatenate_text,
    get_parent_indices,
    is_list,
    is_number,
    is_vector,
    to_array,
    to_text,
)
from nodelore.pipeline.errors import DataError

_MAX_CROSS_PAIRS = 50_000_000


class CategoricalColumns(MultiHotFeaturizer):
    """Sparse: a column for each value of categorical, list or binned numeric columns."""

    type: Literal["categorical"] = "categorical"
    columns: tuple[str, ...] = ()
    """The node columns. By default, all that contain numbers, lists of text, or frequently repeated values."""
    words: tuple[str, ...] = ()
    """Text columns whose words count as values."""
    bins: int = Field(10, ge=2, le=10_000)
    """The number of quantile bins for a numeric column that has more distinct values than this."""

    vocabulary_key: ClassVar[str] = "values"
    empty_vocabulary_message: ClassVar[str] = "`{type}` found no values. Check that its `columns` are not empty."

    def validate_corpus(self, corpus: Corpus) -> None:
        self.prepare_state(corpus)

    def prepare_state(self, corpus: Corpus) -> State:
        """Return `ranges`: the inner bin edges of each column, or None if the column is not binned."""
        names = self.columns or (() if self.words else _find_categorical_columns(corpus))
        if not names and not self.words:
            raise DataError("`categorical` found no categorical column. Set its `columns`, or use other features.")
        bin_edges: dict[str, list[float] | None] = dict.fromkeys(names)
        for name in (*names, *self.words):
            types = [array.type for array in corpus.get_column(name)]
            if not all(map(can_cast_to_text, types)):
                raise DataError(f'Column "{name}" has type {types[0]}, which is not categorical. Set other `columns`.')
            if name in bin_edges and all(map(is_number, types)):
                values = read_numeric_column(corpus, name)
                if len(np.unique(finite_values := values[~np.isnan(values)])) > self.bins:
                    quantiles = np.arange(1, self.bins) / self.bins
                    bin_edges[name] = np.unique(np.quantile(finite_values, quantiles, method="higher")).tolist()
        return {"ranges": bin_edges}

    def count_values(self, corpus: Corpus, state: State) -> TermCounts:
        """Count the terms "COLUMN=VALUE" and "COLUMN has WORD" in `corpus`, with the bins of `state`."""
        column_counts = [(f"{name}=", _count_column(corpus, name, edges)) for name, edges in state["ranges"].items()]
        for name in self.words:
            texts = pa.concat_arrays(list(map(to_text, corpus.get_column(name)))).fill_null("")
            column_counts.append((f"{name} has ", count_word_ngrams(texts, range(1, 2))))
        return reduce(
            self._combine_counts,
            [TermCounts(concatenate_text(prefix, counts.terms), counts.matrix) for prefix, counts in column_counts],
        )

    def _combine_counts(self, left: TermCounts, right: TermCounts) -> TermCounts:
        return TermCounts(
            pa.concat_arrays([left.terms, right.terms]), hstack([left.matrix, right.matrix], format="csr")
        )


class CrossedColumns(CategoricalColumns):
    """Sparse: a column for each combination of several columns' values, as in Wide & Deep."""

    type: Literal["cross"] = "cross"  # type: ignore[assignment]
    columns: tuple[str, ...] = ()
    """The node columns to cross."""
    min_df: PositiveInt = 2
    """Keep combinations that at least this many nodes have."""

    @model_validator(mode="after")
    def _require_two_columns(self) -> Self:
        if len(set(self.columns)) + len(self.words) < 2:
            raise ValueError("expected two or more `columns` to cross.")
        return self

    def _combine_counts(self, left: TermCounts, right: TermCounts) -> TermCounts:
        """Return the Cartesian product of each row's `left` and `right` values."""
        left_entries = left.matrix.tocoo()
        if (pair_count := np.diff(right.matrix.indptr)[left_entries.row].sum()) > _MAX_CROSS_PAIRS:
            raise DataError(
                f"`cross` would create {pair_count:,} pairs, and the limit is {_MAX_CROSS_PAIRS:,}. Cross fewer lists."
            )
        right_entries = right.matrix[left_entries.row].tocoo()
        pair_keys = left_entries.col[right_entries.row].astype(np.int64) * len(right.terms) + right_entries.col
        unique_keys, codes = np.unique(pair_keys, return_inverse=True)
        left_indices, right_indices = np.divmod(unique_keys, max(len(right.terms), 1))
        terms = concatenate_text(left.terms.take(left_indices), " & ", right.terms.take(right_indices))
        return TermCounts.from_occurrences(
            left_entries.row[right_entries.row], pa.DictionaryArray.from_arrays(codes, terms), left.matrix.shape[0]
        )


def _is_categorical(column: pa.ChunkedArray) -> bool:
    if not can_cast_to_text(column.type) or is_vector(column.type):
        return False
    if is_number(column.type) or is_list(column.type):
        return True
    values = to_text(column).drop_null()
    return 0 < len(pc.unique(values)) <= len(values) / 2


def _find_categorical_columns(corpus: Corpus) -> list[str]:
    tables = [graph.nodes for graph in corpus.graphs.values()]
    shared_names = set.intersection(*(set(table.column_names) for table in tables))
    return sorted(name for name in shared_names if all(_is_categorical(table[name]) for table in tables))


def _count_column(corpus: Corpus, name: str, bin_edges: list[float] | None) -> TermCounts:
    if bin_edges is not None:
        numbers = read_numeric_column(corpus, name)
        rows = np.flatnonzero(~np.isnan(numbers))
        bounds = ["", *(f"{edge:.15g}" for edge in bin_edges), ""]
        bin_names = pa.array([f"{lower}..{upper}" for lower, upper in pairwise(bounds)])
        return TermCounts.from_occurrences(
            rows, bin_names.take(np.searchsorted(bin_edges, numbers[rows], "right")), len(corpus)
        )
    row_indices, texts, offset = [], [], 0
    for array in map(to_array, corpus.get_column(name)):
        row_indices.append(offset + (get_parent_indices(array) if is_list(array.type) else np.arange(len(array))))
        texts.append(to_text(array.flatten() if is_list(array.type) else array))
        offset += len(array)
    terms = pa.concat_arrays(texts)
    return TermCounts.from_occurrences(
        np.concatenate(row_indices)[np.asarray(terms.is_valid())], terms.drop_null(), len(corpus)
    )
