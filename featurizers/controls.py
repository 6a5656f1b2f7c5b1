"""Uninformative control features, to measure the contribution of real ones (the GCNIII paper's Table 13)."""

from typing import ClassVar, Literal

import numpy as np
import pyarrow as pa
import xxhash
from pydantic import Field, NonNegativeInt
from scipy.sparse import csr_array

from nodelore.featurizers.base import Corpus, Featurizer, Matrix, State
from nodelore.featurizers.terms import TermCounts
from nodelore.pipeline.matrices import allocate_zeros


def _get_node_ids(corpus: Corpus) -> pa.Array:
    return pa.concat_arrays([graph.ids.cast(pa.large_string()) for graph in corpus.graphs.values()])


class _RandomFeaturizer(Featurizer):
    """Seeds each row with `seed` and the node's id, so that it is the same in any row order and at prediction."""

    dimension: int = Field(1000, ge=1, le=100_000)
    """The number of columns."""
    seed: NonNegativeInt = 0
    """The random seed."""

    def _sample_row(self, rng: np.random.Generator) -> np.ndarray:
        return rng.standard_normal(self.dimension, np.float32)

    def transform(self, corpus: Corpus, state: State) -> Matrix:
        """Sample a row for each node of `corpus`. `state` is empty."""
        matrix = allocate_zeros((len(corpus), self.dimension))
        for row, node_id in zip(matrix, _get_node_ids(corpus).to_pylist(), strict=True):
            row[:] = self._sample_row(np.random.default_rng([self.seed, xxhash.xxh3_64_intdigest(node_id.encode())]))
        return matrix


class RandomBinary(_RandomFeaturizer):
    """Control: random zeros and ones."""

    type: Literal["random-binary"] = "random-binary"

    def _sample_row(self, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(2, size=self.dimension)


class RandomDense(_RandomFeaturizer):
    """Control: standard normal random numbers."""

    type: Literal["random-dense"] = "random-dense"


class Learnable(_RandomFeaturizer):
    """Control: a randomly initialized vector per node that is trained with the model."""

    type: Literal["learnable"] = "learnable"
    trainable: ClassVar[bool] = True


class OneHot(Featurizer):
    """Control: a sparse column per node id; a new node's row is empty."""

    type: Literal["one-hot"] = "one-hot"

    def fit(self, corpus: Corpus) -> State:
        return {"ids": _get_node_ids(corpus).unique().sort().to_pylist()}

    def transform(self, corpus: Corpus, state: State) -> csr_array:
        """Encode the node ids of `corpus` that are in `state`."""
        counts = TermCounts.from_occurrences(np.arange(len(corpus)), _get_node_ids(corpus), len(corpus))
        return counts.select_terms(state["ids"])

    def get_feature_names(self, state: State) -> list[str]:
        return state["ids"]
