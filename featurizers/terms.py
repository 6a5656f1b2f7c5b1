"""Counting of words and n-grams in any script, on Arrow arrays.

Texts are split at whitespace first, so that the expensive steps process each distinct segment once. A change to the
tokenization invalidates saved vocabularies.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from nodelore.pipeline.columns import normalize_unicode

_UNSPACED_SCRIPT_PATTERN = r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]\pM*)"
_WORD_SEPARATOR_PATTERN = r"[^\pL\pN\pM_]+"
_BATCH_BYTES = 2**24


@dataclass(frozen=True, eq=False)
class TermCounts:
    """A document-term matrix, float32 [num_rows, num_terms], with the term of each column."""

    terms: pa.Array
    matrix: csr_array

    @classmethod
    def from_occurrences(cls, row_indices: np.ndarray, terms: pa.Array, row_count: int) -> Self:
        """Count occurrences, given as the parallel arrays `row_indices` and `terms`, in `row_count` rows."""
        encoded = terms if pa.types.is_dictionary(terms.type) else terms.dictionary_encode()
        coordinates = (row_indices.astype(np.int32, copy=False), encoded.indices.to_numpy())
        matrix = csr_array((np.ones(len(row_indices), np.float32), coordinates), (row_count, len(encoded.dictionary)))
        return cls(encoded.dictionary.cast(pa.large_string()), matrix)

    def select_terms(self, vocabulary: list[str]) -> csr_array:
        """Return the counts with one column per term of `vocabulary`."""
        column_indices = pc.index_in(self.terms, value_set=pa.array(vocabulary, pa.large_string()))
        return self.map_columns(column_indices.fill_null(-1).to_numpy(), len(vocabulary))

    def map_columns(self, column_indices: np.ndarray, width: int) -> csr_array:
        """Sum the counts into `width` columns. `column_indices` has each term's column, or -1 to drop it."""
        term_indices = np.flatnonzero(column_indices >= 0)
        coordinates = (term_indices.astype(np.int32), column_indices[term_indices].astype(np.int32))
        result = self.matrix @ csr_array(
            (np.ones(len(term_indices), np.float32), coordinates), (len(self.terms), width)
        )
        result.sort_indices()
        return result


def build_vocabulary(batches: Sequence[TermCounts], min_df: int, max_features: int) -> tuple[list[str], list[int]]:
    """Select the terms with the highest document frequency.

    Args:
        batches: The counts of each batch of rows.
        min_df: The minimum number of rows with a term. It is ignored if no term reaches it.
        max_features: The maximum number of terms.

    Returns:
        The terms in sorted order, and their document frequencies.
    """
    encoded = pa.concat_arrays([counts.terms for counts in batches]).dictionary_encode()
    batch_frequencies = [np.bincount(counts.matrix.indices, minlength=len(counts.terms)) for counts in batches]
    frequencies = np.bincount(encoded.indices.to_numpy(), np.concatenate(batch_frequencies)).astype(np.int64)
    selected = np.flatnonzero(frequencies >= (min_df if (frequencies >= min_df).any() else 1))
    selected = selected[pc.sort_indices(encoded.dictionary.take(selected)).to_numpy()]
    selected = selected[np.sort(np.argsort(-frequencies[selected], kind="stable")[:max_features])]
    return encoded.dictionary.take(selected).to_pylist(), frequencies[selected].tolist()


def iter_text_batches(texts: pa.Array) -> Iterator[pa.Array]:
    """Yield consecutive slices of about 16 MB of `texts`. Counting needs over ten times their size in memory."""
    batch_indices = np.cumsum(pc.binary_length(texts).to_numpy()) // _BATCH_BYTES
    starts = np.flatnonzero(np.diff(batch_indices)) + 1
    return (texts[start:stop] for start, stop in pairwise([0, *starts, len(texts)]))


def count_word_ngrams(texts: pa.Array, sizes: range, stop_words: Collection[str] = ()) -> TermCounts:
    """Count the word n-grams of `texts` for each n in `sizes`, after removing `stop_words`.

    In scripts that are written without spaces, each character is a word.
    """
    row_indices, segments = _split_segments(texts)
    segment_words = _split_words(_normalize_text(segments.dictionary))
    words = pc.list_flatten(segment_words).dictionary_encode()
    code_lists = pa.LargeListArray.from_arrays(segment_words.offsets, words.indices).take(segments.indices)
    row_indices, codes = (
        row_indices[pc.list_parent_indices(code_lists).to_numpy()],
        pc.list_flatten(code_lists).to_numpy(),
    )
    is_stop_word = pc.is_in(words.dictionary, value_set=pa.array(["", *stop_words], pa.large_string()))
    mask = ~is_stop_word.to_numpy(zero_copy_only=False)[codes]
    tokens = pa.DictionaryArray.from_arrays(codes[mask], words.dictionary)
    if sizes == range(1, 2):
        return TermCounts.from_occurrences(row_indices[mask], tokens, len(texts))
    return _count_ngrams(row_indices[mask], tokens.dictionary_decode(), sizes, " ", len(texts))


def count_character_ngrams(texts: pa.Array, sizes: range) -> TermCounts:
    """Count the character n-grams of `texts` for each n in `sizes`, within segments padded with spaces."""
    row_indices, segments = _split_segments(texts)
    padded = [list(f" {segment} ") if segment else [] for segment in _normalize_text(segments.dictionary).to_pylist()]
    characters = pa.array(padded, pa.large_list(pa.large_string()))
    ngrams = _count_ngrams(pc.list_parent_indices(characters).to_numpy(), characters.flatten(), sizes, "", len(padded))
    return TermCounts(
        ngrams.terms, TermCounts.from_occurrences(row_indices, segments, len(texts)).matrix @ ngrams.matrix
    )


def _split_segments(texts: pa.Array) -> tuple[np.ndarray, pa.DictionaryArray]:
    """Split `texts` at whitespace. Returns each segment's row index, and the dictionary-encoded segments."""
    segments = pc.ascii_split_whitespace(texts.cast(pa.large_string()))
    return pc.list_parent_indices(segments).to_numpy(), pc.list_flatten(segments).dictionary_encode()


def _normalize_text(segments: pa.Array) -> pa.Array:
    return pc.utf8_lower(normalize_unicode(segments, "NFKC"))


def _split_words(segments: pa.Array) -> pa.Array:
    separated = pc.replace_substring_regex(segments, _WORD_SEPARATOR_PATTERN, " ")
    return pc.ascii_split_whitespace(pc.replace_substring_regex(separated, _UNSPACED_SCRIPT_PATTERN, r" \1 "))


def _count_ngrams(
    row_indices: np.ndarray, tokens: pa.Array, sizes: range, separator: str, row_count: int
) -> TermCounts:
    ngram_rows, ngrams = [], []
    for size in sizes:
        starts = np.flatnonzero(row_indices[: max(len(row_indices) - size + 1, 0)] == row_indices[size - 1 :])
        members = [tokens.take(starts + offset) for offset in range(size)]
        ngram_rows.append(row_indices[starts])
        ngrams.append(pc.binary_join_element_wise(*members, pa.scalar(separator, tokens.type)))
    return TermCounts.from_occurrences(np.concatenate(ngram_rows), pa.concat_arrays(ngrams), row_count)


def normalize_rows(matrix: csr_array) -> csr_array:
    """Scale each row of `matrix` to unit L2 norm, in place. Importing scikit-learn for this takes two seconds."""
    squares = csr_array((matrix.data**2, matrix.indices, matrix.indptr), shape=matrix.shape)
    matrix.data /= np.repeat(np.sqrt(squares.sum(axis=1)), np.diff(matrix.indptr))
    return matrix
