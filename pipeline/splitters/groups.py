"""The rows that must share a split role: those of one `group`, of one part, or with the same free text."""

import re
import string
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from nodelore.pipeline.columns import Column, is_text, normalize_unicode, to_array, to_text
from nodelore.pipeline.graph import compute_pair_keys, deduplicate_keys

_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]{1,2}|\S{0,24}[^\W\d_]\S{0,24}")
"""Thai, Lao, Japanese and Chinese have no spaces, so two of their characters count as a word.
A sequence without spaces, such as that of a protein, counts as several."""
_SAMPLE_SIZE = 256
_MIN_MEAN_WORDS = 3
_SENTENCE_WORDS = 7
_MIN_DISTINCT_FRACTION = 0.1
_MIN_DISTINCT_PHRASES = 30
_MAX_GROUP_FRACTION = 0.1
"""A text on more of the rows is a category or a placeholder, such as "No abstract is available"."""
_IGNORED_BYTES = (string.whitespace + string.punctuation).encode()
_IGNORED_UNICODE = r"[\pP\pZ\p{Cf}]+"
_BATCH_SIZE = 2**15


def encode_groups(column: Column) -> np.ndarray:
    """Return int64 [rows], equal where the values of `column` are. Each empty value is a group by itself."""
    codes = np.array(to_text(column).dictionary_encode().indices.fill_null(-1), np.int64)
    return np.where(codes < 0, len(codes) + np.arange(len(codes)), codes)


def merge_groups(groupings: Sequence[np.ndarray]) -> np.ndarray | None:
    """Return the finest grouping that keeps together every group of `groupings`, each an array [rows]."""
    if len(groupings) < 2:
        return groupings[0] if groupings else None
    row_count = len(groupings[0])
    uniques = (np.unique(groups, return_index=True, return_inverse=True) for groups in groupings)
    leaders = np.concatenate([first_rows[inverse] for _, first_rows, inverse in uniques])
    entries = np.ones(len(leaders), bool), (np.tile(np.arange(row_count), len(groupings)), leaders)
    return connected_components(csr_array(entries, shape=(row_count, row_count)), directed=False)[1].astype(np.int64)


def group_duplicate_texts(attributes: pa.Table, is_labelled: np.ndarray) -> Iterator[np.ndarray]:
    """Yield a grouping [rows] for each free-text column of `attributes` with duplicates where `is_labelled` is true."""
    for hashes in _hash_free_texts(attributes, is_labelled):
        rows = np.flatnonzero(hashes)
        _, first_rows, inverse = np.unique(hashes[rows], return_index=True, return_inverse=True)
        if len(first_rows) < len(rows):
            groups = np.arange(len(hashes))
            groups[rows] = rows[first_rows[inverse]]
            yield groups


def group_duplicate_edges(sources: np.ndarray, targets: np.ndarray, node_groups: np.ndarray) -> np.ndarray | None:
    """Group the edges from `sources` to `targets` that join the same two `node_groups`, which are below the node count.

    Returns:
        int64 [edges], or None if each group would have only one pair of nodes.
    """
    node_count, is_duplicate = len(node_groups), np.bincount(node_groups)[node_groups] > 1
    rows = np.flatnonzero(is_duplicate[sources] | is_duplicate[targets])
    keys = compute_pair_keys(node_groups[sources[rows]], node_groups[targets[rows]], node_count)
    distinct, first_rows, inverse = np.unique(keys, return_index=True, return_inverse=True)
    if len(distinct) == len(deduplicate_keys(compute_pair_keys(sources[rows], targets[rows], node_count))):
        return None
    groups = np.arange(len(sources))
    groups[rows] = rows[first_rows[inverse]]
    return groups


def hash_main_texts(attributes: pa.Table, is_labelled: np.ndarray) -> np.ndarray | None:
    """Return uint64 [rows]: hashes of the longest free text in `attributes` where `is_labelled`, and 0 elsewhere."""
    return next(_hash_free_texts(attributes, is_labelled), None)


def _hash_free_texts(attributes: pa.Table, is_labelled: np.ndarray) -> Iterator[np.ndarray]:
    """Yield uint64 [rows] for each free-text column, with 0 for an unlabelled row, an empty value or a placeholder.

    Letter case, spacing and punctuation are ignored. Free text is the column with the longest values, and any other
    column of sentences, unless its values are as few as categories.
    """
    columns = [
        column
        for column in attributes.columns
        if is_text(column.type.value_type if pa.types.is_dictionary(column.type) else column.type)
    ]
    word_counts = [_estimate_mean_words(column) for column in columns]
    has_main_text = False
    for index in np.argsort(word_counts)[::-1]:
        if word_counts[index] < (_SENTENCE_WORDS if has_main_text else _MIN_MEAN_WORDS):
            return
        hashes = _hash_texts(columns[index], is_labelled)
        distinct, inverse, counts = np.unique(hashes, return_inverse=True, return_counts=True)
        is_varied = len(distinct) >= max(_MIN_DISTINCT_PHRASES, _MIN_DISTINCT_FRACTION * np.count_nonzero(hashes))
        if is_varied or (not has_main_text and word_counts[index] >= _SENTENCE_WORDS):
            has_main_text |= is_varied
            row_hashes = np.zeros(len(is_labelled), np.uint64)
            row_hashes[is_labelled] = hashes * (counts <= max(4, _MAX_GROUP_FRACTION * len(hashes)))[inverse]
            yield row_hashes


def _estimate_mean_words(column: pa.ChunkedArray) -> float:
    """Return the mean word count of evenly spaced non-empty values of `column`."""
    mask = np.zeros(len(column), bool)
    is_valid = np.asarray(column.is_valid())
    rows = np.flatnonzero(is_valid)
    mask[rows[:: len(rows) // _SAMPLE_SIZE + 1]] = True
    counts = [len(_WORD.findall(text[:300])) for text in column.filter(mask).to_pylist() if text]
    return sum(counts) / max(1, len(counts))


def _hash_texts(column: pa.ChunkedArray, mask: np.ndarray) -> np.ndarray:
    """Return uint64 hashes of the normalized values of `column` where `mask` is true, with 0 for an empty value."""
    hashes: list[int] = []
    for start in range(0, len(column), _BATCH_SIZE):
        texts = to_array(column[start : start + _BATCH_SIZE].filter(mask[start : start + _BATCH_SIZE])).fill_null("")
        texts = texts.cast(pa.large_string())
        if (is_unicode := pc.invert(pc.string_is_ascii(texts))).true_count:
            folded = pc.utf8_lower(pc.utf8_upper(normalize_unicode(texts.filter(is_unicode), "NFKC")))
            texts = pc.replace_with_mask(texts, is_unicode, pc.replace_substring_regex(folded, _IGNORED_UNICODE, ""))
        values = pc.ascii_lower(texts).cast(pa.large_binary()).to_numpy(zero_copy_only=False)
        hashes += [
            xxhash.xxh3_64_intdigest(key) if (key := text.translate(None, _IGNORED_BYTES)) else 0 for text in values
        ]
    return np.array(hashes, np.uint64)
