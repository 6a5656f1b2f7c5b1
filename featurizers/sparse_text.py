"""Sparse features from word and character n-grams."""

from abc import abstractmethod
from typing import Annotated, ClassVar, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt
from scipy.sparse import csr_array, vstack

from nodelore.featurizers.base import Corpus, Featurizer, State
from nodelore.featurizers.terms import (
    TermCounts,
    build_vocabulary,
    count_character_ngrams,
    count_word_ngrams,
    iter_text_batches,
    normalize_rows,
)
from nodelore.pipeline.cache.corpus import compute_corpus_digest, load_or_fit
from nodelore.pipeline.errors import DataError

_NgramSize = Annotated[int, Field(ge=1, le=10)]
_NgramRange = Annotated[
    tuple[_NgramSize, _NgramSize],
    BeforeValidator(lambda value: (1, value) if isinstance(value, int) else value),
    AfterValidator(lambda sizes: tuple(sorted(sizes))),
]


class _NgramFeaturizer(Featurizer):
    unit: Literal["word", "char"] = "word"
    """Whether n-grams consist of words or of characters."""
    ngrams: _NgramRange = (1, 1)
    """The minimum and maximum n-gram size. A single number means from 1 to that number."""
    stop_words: Literal["english"] | tuple[str, ...] = ()
    """Words to exclude."""

    supports_any_text: ClassVar[bool] = True

    def _count_terms(self, texts: pa.Array) -> TermCounts:
        sizes = range(self.ngrams[0], self.ngrams[1] + 1)
        if self.unit == "char":
            return count_character_ngrams(texts, sizes)
        if self.stop_words == "english":
            from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

            return count_word_ngrams(texts, sizes, ENGLISH_STOP_WORDS)
        return count_word_ngrams(texts, sizes, [word.lower() for word in self.stop_words])


class _VocabularyFeaturizer(_NgramFeaturizer):
    min_df: PositiveInt = 2
    """Keep terms that occur in at least this many texts."""
    max_features: PositiveInt = 50_000
    """Keep at most this many terms, the most frequent first."""

    @abstractmethod
    def _apply_weights(self, counts: csr_array, state: State) -> csr_array:
        """Convert `counts` to feature values. It may modify `counts`."""

    def fit(self, corpus: Corpus) -> State:
        return self.fit_transform(corpus)[0]

    def fit_transform(self, corpus: Corpus) -> tuple[State, csr_array]:
        key = self.get_identity({"corpus": compute_corpus_digest(corpus.texts)})
        return load_or_fit(corpus.open_cache_entry(key, self.type), lambda: self._fit_texts(corpus.texts))

    def transform(self, corpus: Corpus, state: State) -> csr_array:
        """Weight the terms of `corpus` that are in the vocabulary of `state`."""
        return self._build_matrix(list(map(self._count_terms, iter_text_batches(corpus.texts))), state)

    def _fit_texts(self, texts: pa.Array) -> tuple[State, csr_array]:
        batches = list(map(self._count_terms, iter_text_batches(texts)))
        terms, document_frequencies = build_vocabulary(batches, self.min_df, self.max_features)
        if not terms:
            raise DataError(f"{self.type} found no terms in the descriptions. Check `text`, or use other features.")
        state = {"terms": terms, "df": document_frequencies, "texts": len(texts)}
        return state, self._build_matrix(batches, state)

    def _build_matrix(self, batches: list[TermCounts], state: State) -> csr_array:
        """Consume `batches`, so that the counts and the result are never both fully in memory."""
        blocks = [self._apply_weights(batches.pop(0).select_terms(state["terms"]), state) for _ in range(len(batches))]
        return vstack(blocks, format="csr")

    def get_feature_names(self, state: State) -> list[str]:
        return state["terms"]


class BagOfWords(_VocabularyFeaturizer):
    """Sparse: the words that each description contains."""

    type: Literal["bow"] = "bow"
    binary: bool = True
    """Use 1 for a word that occurs, instead of its count."""

    def _apply_weights(self, counts: csr_array, state: State) -> csr_array:
        return counts.sign() if self.binary else counts


class Tfidf(_VocabularyFeaturizer):
    """Sparse: words weighted by inverse document frequency, in rows of unit length."""

    type: Literal["tfidf"] = "tfidf"
    sublinear_tf: bool = True
    """Use 1 + log(count) instead of the count."""

    def _apply_weights(self, counts: csr_array, state: State) -> csr_array:
        if self.sublinear_tf:
            counts.data = 1 + np.log(counts.data)
        idf = 1 + np.log((1 + state["texts"]) / (1 + np.array(state["df"])))
        counts.data *= idf.astype(np.float32)[counts.indices]
        return normalize_rows(counts)


class CharNgrams(Tfidf):
    """Sparse: TF-IDF of character n-grams, for names, codes, misspellings and any script."""

    type: Literal["char-ngrams"] = "char-ngrams"  # type: ignore[assignment]
    unit: Literal["word", "char"] = "char"
    ngrams: _NgramRange = (2, 4)


class Hashing(_NgramFeaturizer):
    """Sparse: words hashed into a fixed number of columns, with no vocabulary to fit."""

    type: Literal["hashing"] = "hashing"
    dimension: int = Field(2**15, ge=1, le=2**24)
    """The number of columns."""

    def transform(self, corpus: Corpus, state: State) -> csr_array:
        """Hash the terms of `corpus`. `state` is empty."""
        return vstack(list(map(self._hash_terms, iter_text_batches(corpus.texts))), format="csr")

    def _hash_terms(self, texts: pa.Array) -> csr_array:
        counts = self._count_terms(texts)
        terms = pc.cast(counts.terms, pa.large_binary()).to_numpy(zero_copy_only=False)
        hashes = np.fromiter(map(xxhash.xxh3_64_intdigest, terms), np.uint64, len(terms))
        return normalize_rows(counts.map_columns(hashes % self.dimension, self.dimension))
