"""The base class of featurizers that multi-hot encode values from a fitted vocabulary."""

from abc import abstractmethod
from typing import ClassVar

from pydantic import PositiveInt
from scipy.sparse import csr_array

from nodelore.featurizers.base import Corpus, Featurizer, State
from nodelore.featurizers.terms import TermCounts, build_vocabulary
from nodelore.pipeline.errors import DataError


class MultiHotFeaturizer(Featurizer):
    """A binary column for each of the most frequent values that `count_values` returns."""

    min_df: PositiveInt = 1
    """Keep values that at least this many nodes have."""
    max_features: PositiveInt = 50_000
    """Keep at most this many values, the most frequent first."""

    vocabulary_key: ClassVar[str]
    """The key of the vocabulary in the fitted state."""
    empty_vocabulary_message: ClassVar[str]
    """The error message if no value is found. It is formatted with the featurizer's fields."""

    @abstractmethod
    def prepare_state(self, corpus: Corpus) -> State:
        """Return the state that `count_values` needs. It also applies to new nodes."""

    @abstractmethod
    def count_values(self, corpus: Corpus, state: State) -> TermCounts:
        """Count the values of each row of `corpus`, given the `state` from `prepare_state`."""

    def fit(self, corpus: Corpus) -> State:
        return self.fit_transform(corpus)[0]

    def fit_transform(self, corpus: Corpus) -> tuple[State, csr_array]:
        state = self.prepare_state(corpus)
        counts = self.count_values(corpus, state)
        vocabulary, _ = build_vocabulary([counts], self.min_df, self.max_features)
        if not vocabulary:
            raise DataError(self.empty_vocabulary_message.format_map(dict(self)))
        return state | {self.vocabulary_key: vocabulary}, counts.select_terms(vocabulary).sign()

    def transform(self, corpus: Corpus, state: State) -> csr_array:
        """Encode the values of `corpus` that are in the vocabulary of `state`."""
        return self.count_values(corpus, state).select_terms(state[self.vocabulary_key]).sign()

    def get_feature_names(self, state: State) -> list[str]:
        return state[self.vocabulary_key]
