"""Features from typed columns, which tolerate outliers, missing values and unseen categories."""

from collections.abc import Iterator
from typing import ClassVar, Literal

import numpy as np
from scipy.sparse import csr_array

from nodelore.featurizers.base import Corpus, Featurizer, Matrix, State
from nodelore.featurizers.column_matrix import (
    encode_columns,
    find_shared_types,
    fit_column_encodings,
    list_column_names,
)
from nodelore.featurizers.outliers import compress_tails, compute_robust_scale
from nodelore.pipeline.column_types import ColumnTypes
from nodelore.pipeline.errors import DataError, suggest_choice


class TypedFeaturizer(Featurizer):
    """A featurizer of the node columns that have one of `accepted_types`."""

    columns: tuple[str, ...] = ()
    """The node columns. By default, all that have a matching entry in `column_types`."""

    accepted_types: ClassVar[tuple[str, ...]]

    def validate_corpus(self, corpus: Corpus) -> None:
        self._select_columns(corpus)

    def fit(self, corpus: Corpus) -> State:
        tables = [graph.nodes for graph in corpus.graphs.values()]
        return {"encodings": fit_column_encodings(tables, self._select_columns(corpus))}

    def list_encodings(self, state: State) -> list[State]:
        return state["encodings"]

    def _select_columns(self, corpus: Corpus) -> ColumnTypes:
        shared_types = find_shared_types(corpus.graphs, "nodes")
        types: ColumnTypes = {name: value for name, value in shared_types.items() if value in self.accepted_types}
        description = f"node column whose column_types entry is {' or '.join(self.accepted_types)}"
        if unknown_names := [name for name in self.columns if name not in types]:
            hint = suggest_choice(unknown_names[0], types) if types else ""
            raise DataError(f'`{self.type}`: "{unknown_names[0]}" is not a {description}. {hint}')
        if not types:
            raise DataError(f"`{self.type}` found no {description}. Set column_types, or use other features.")
        return {name: types[name] for name in self.columns} or types

    def _iter_columns(self, corpus: Corpus, state: State) -> Iterator[np.ndarray]:
        """Yield each column of `corpus`. A zero-shot graph has another schema, so its columns may be absent."""
        graph_columns = (
            encode_columns(graph.nodes, graph.num_nodes, state["encodings"], allow_missing=graph.config.holdout)
            for graph in corpus.graphs.values()
        )
        return map(np.concatenate, zip(*graph_columns, strict=True))


class TypedNumbers(TypedFeaturizer):
    """Dense: number and time columns, robustly scaled, with an indicator for missing values."""

    type: Literal["numbers"] = "numbers"
    accepted_types: ClassVar[tuple[str, ...]] = ("number", "time")

    def fit(self, corpus: Corpus) -> State:
        state, scales, incomplete_indices = super().fit(corpus), [], []
        for index, values in enumerate(self._iter_columns(corpus, state)):
            is_missing = np.isnan(values)
            scales.append(compute_robust_scale(values[~is_missing]))
            if is_missing.any():
                incomplete_indices.append(index)
        return state | {"scales": scales, "incomplete": incomplete_indices}

    def transform(self, corpus: Corpus, state: State) -> Matrix:
        """Scale the columns of `corpus` as in `state`. A missing value becomes the median."""
        indicator_indices = {index: len(state["scales"]) + rank for rank, index in enumerate(state["incomplete"])}
        columns = np.empty((len(state["scales"]) + len(indicator_indices), len(corpus)), np.float32)
        for index, values in enumerate(self._iter_columns(corpus, state)):
            centre, spread = state["scales"][index]
            columns[index] = np.nan_to_num(compress_tails((values - centre) / spread))
            if index in indicator_indices:
                columns[indicator_indices[index]] = np.isnan(values)
        return np.ascontiguousarray(columns.T)

    def get_feature_names(self, state: State) -> list[str]:
        names = [name for encoding in state["encodings"] for name in list_column_names(encoding)]
        return [*names, *(f"{names[index]} is missing" for index in state["incomplete"])]


class TypedCategories(TypedFeaturizer):
    """Sparse: a column for each value of the category columns."""

    type: Literal["categories"] = "categories"
    accepted_types: ClassVar[tuple[str, ...]] = ("category",)

    def transform(self, corpus: Corpus, state: State) -> Matrix:
        """One-hot encode `corpus`. Each column's last output stands for a value that is missing or not in `state`."""
        sizes = np.array([len(encoding["values"]) + 1 for encoding in state["encodings"]])
        columns = zip(self._iter_columns(corpus, state), sizes, sizes.cumsum() - sizes, strict=True)
        indices = np.stack([offset + np.nan_to_num(codes, nan=size - 1) for codes, size, offset in columns], axis=1)
        values, indptr = np.ones(indices.size, np.float32), np.arange(len(corpus) + 1) * len(sizes)
        return csr_array((values, indices.ravel().astype(np.int32), indptr), shape=(len(corpus), sizes.sum()))

    def get_feature_names(self, state: State) -> list[str]:
        return [
            f"{encoding['name']}={value}"
            for encoding in state["encodings"]
            for value in (*encoding["values"], "(other)")
        ]


TYPED_FEATURIZERS: dict[str, type[TypedFeaturizer]] = {"numbers": TypedNumbers, "categories": TypedCategories}


def build_typed_featurizers(column_types: ColumnTypes) -> tuple[TypedFeaturizer, ...]:
    """Return the featurizers for the numbers, times and categories among `column_types`."""
    return tuple(
        featurizer_type(columns=names)
        for featurizer_type in TYPED_FEATURIZERS.values()
        if (names := tuple(name for name, value in column_types.items() if value in featurizer_type.accepted_types))
    )
