"""A vectorized hash table for looking up millions of string ids.

A table of a million ids exceeds the CPU caches, so `pyarrow.compute.index_in`, which probes for one id at a time, is
bound by memory latency. Here ids are rows of 64-bit words, and NumPy probes for a batch of them, which overlaps the
cache misses. For 5 million lookups among a million ids it is about four times as fast, on two cores.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodelore.pipeline.columns import get_text_buffers

_BATCH_SIZE = 2**15


def find_text_indices(values: pa.ChunkedArray, ids: pa.Array) -> np.ndarray:
    """Return the int32 index in `ids` of each of `values`, or -1. Neither has nulls; `ids` are distinct and short."""
    table = _HashTable(ids)
    batches = [chunk[i : i + _BATCH_SIZE] for chunk in values.chunks for i in range(0, len(chunk), _BATCH_SIZE)]
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return np.concatenate(list(pool.map(table.find_indices, batches)))


class _HashTable:
    """Open addressing with linear probing."""

    def __init__(self, ids: pa.Array) -> None:
        # At least one byte of padding, so that a longer string never equals an id after truncation.
        self.width = 8 * (pc.max(pc.binary_length(ids)).as_py() // 8 + 1)
        # Row n holds the byte 0xFF, which never occurs in UTF-8, from offset n onwards.
        self.padding = np.triu(np.full((self.width + 1, self.width), 0xFF, np.uint8)).view(np.uint64)
        self.keys = self._pack_words(ids)
        self.slots = np.full(4 << len(ids).bit_length(), -1, np.int32)
        rows, slots = np.arange(len(ids)), self._hash_words(self.keys)
        while len(rows):
            is_free = self.slots[slots] < 0
            self.slots[slots[is_free]] = rows[is_free]
            collided = self.slots[slots] != rows
            rows, slots = rows[collided], (slots[collided] + 1) % len(self.slots)

    def find_indices(self, values: pa.Array) -> np.ndarray:
        words = self._pack_words(values)
        rows, slots = np.arange(len(values)), self._hash_words(words)
        indices = np.empty(len(values), np.int32)
        while len(rows):
            indices[rows] = candidates = self.slots.take(slots, mode="wrap")
            differences = (self.keys.take(candidates, axis=0) ^ words).T
            collided = np.flatnonzero((reduce(np.bitwise_or, differences) != 0) & (candidates >= 0))
            rows, slots, words = rows[collided], slots[collided] + 1, words[collided]
        return indices

    def _pack_words(self, values: pa.Array) -> np.ndarray:
        """Return uint64 [values, width / 8]: each string, truncated or padded to `width` bytes."""
        offsets, data = get_text_buffers(values)
        data = np.pad(data[offsets[0] : offsets[-1]], (0, self.width))
        windows = np.ndarray(len(data) - self.width + 1, f"V{self.width}", data, strides=(1,))
        words = windows[offsets[:-1] - offsets[0]].view(np.uint64).reshape(len(values), -1)
        return words | self.padding.take(np.diff(offsets), axis=0, mode="clip")

    def _hash_words(self, words: np.ndarray) -> np.ndarray:
        """Return the first slot to probe for each row of `words`."""
        hashes = np.zeros(len(words), np.uint64)
        for word in words.T:
            hashes = mix_bits(hashes ^ word)
        return hashes.view(np.int64) & (len(self.slots) - 1)


def mix_bits(keys: np.ndarray) -> np.ndarray:
    """Apply the SplitMix64 finalizer to uint64 `keys`, so that similar keys give unrelated values."""
    keys = (keys ^ (keys >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> 27)) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> 31)
