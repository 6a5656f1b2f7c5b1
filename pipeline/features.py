"""The features of one graph: the output of featurizers and the input of models."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False)
class FeatureBlock:
    """The unscaled output of one featurizer. Training applies its own scaling."""

    matrix: np.ndarray | csr_array
    """float32 [items, features]."""
    fingerprint: str
    """Identifies the feature space: equal for two blocks if and only if their columns have the same meaning."""
    trainable: bool = False
    """Whether the matrix is the initial value of a model parameter."""


@dataclass(frozen=True, eq=False)
class ColumnMatrix:
    """The typed columns of the nodes or the edges, unscaled, for models that accept raw values."""

    values: np.ndarray
    """float32 [items, columns]. A missing value or an unseen category is NaN."""
    names: tuple[str, ...]
    is_category: np.ndarray
    """bool [columns]. A category's code is its rank by frequency in training, from 0."""
    categories: tuple[list[str], ...] = ()
    """For each column, its category values by code, or [] for numbers."""

    def select_rows(self, rows: np.ndarray) -> Self:
        """Return the matrix of `rows`, which are indices or a mask."""
        return replace(self, values=self.values[rows])


@dataclass(frozen=True, eq=False)
class FeatureSet:
    """The feature blocks of one graph. They are not concatenated, so that sparse blocks stay sparse."""

    texts: pa.Array
    """The description of each node."""
    wide: tuple[FeatureBlock, ...]
    deep: tuple[FeatureBlock, ...]
    edge: FeatureBlock | None = None
    """One row per distinct edge description."""
    edge_row_indices: np.ndarray | None = None
    """int32 [edges]: the row of `edge` for each edge."""
    encoded_count: int = 0
    """The number of node texts that a dense model encoded for this set."""
    cached_count: int = 0
    """The number of node texts whose vectors were reused."""
    class_values: pa.Array | None = None
    """The class of each row of `classes`: those of the node labels, then any others that have a description."""
    classes: tuple[FeatureBlock, ...] = ()
    """The class descriptions encoded by each text featurizer of `deep`, then of `wide`, with its fingerprint."""
    node_columns: ColumnMatrix | None = None
    """The typed node columns that `wide` or `deep` reads."""
    edge_columns: ColumnMatrix | None = None
    edge_attributes: tuple[FeatureBlock, ...] = ()
    """The typed edge columns that `edge_text` names, encoded for a network, with one row per edge."""
