"""Keys of nodes that depend on their ids alone, not on row order or on the type that a file stores them in."""

from itertools import repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from nodelore.pipeline.columns import Column, to_array, try_cast_integers


def rank_ids(ids: pa.Array) -> np.ndarray:
    """Return int64 [ids]: the index of each of the distinct `ids` in ascending order."""
    ranks = np.empty(len(ids), np.int64)
    ranks[pc.sort_indices(try_cast_integers(ids)).to_numpy()] = np.arange(len(ids))
    return ranks


def hash_values(values: Column, seed: int = 0) -> np.ndarray:
    """Return uint64 hashes of the text of `values` under `seed`, so 7 and "7" are equal. Runs store these."""
    texts = to_array(values).cast(pa.large_string()).fill_null("").cast(pa.large_binary())
    hashes = map(xxhash.xxh3_64_intdigest, texts.to_numpy(zero_copy_only=False), repeat(seed))
    return np.fromiter(hashes, np.uint64, len(texts))
