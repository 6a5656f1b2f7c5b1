"""Keys for saved results: hashes of the graphs, features, settings and code that produced them."""

from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from pydantic import BaseModel
from scipy.sparse import csr_array

from nodelore.pipeline.cache.corpus import compute_corpus_digest

# Attributes and texts affect a model only through the feature blocks. The other fields record provenance.
_IGNORED_FIELDS = {
    "nodes",
    "edges",
    "texts",
    "excluded_columns",
    "featurizers",
    "fingerprint",
    "config",
    "graph",
    "encoded_count",
    "cached_count",
}


def compute_content_key(value: Any) -> str:
    """Hash nested containers, arrays, settings and dataclasses, skipping dataclass fields that no model reads."""
    hasher = xxhash.xxh3_64()
    for buffer in _iter_buffers(value):
        hasher.update(buffer)
    return hasher.hexdigest()


def _iter_buffers(value: Any) -> Iterator[Any]:
    match value:
        case np.ndarray():
            yield from (f"{value.dtype}{value.shape}".encode(), np.ascontiguousarray(value))
        case csr_array():
            indptr, indices = value.indptr.astype(np.int64), value.indices.astype(np.int32)
            yield from _iter_buffers([value.shape, indptr, indices, value.data])
        case pa.DictionaryArray():
            yield from _iter_buffers([value.indices, value.dictionary])
        case pa.Array() if pa.types.is_integer(value.type):
            yield from _iter_buffers(value.to_numpy(zero_copy_only=False))
        case pa.StringArray() | pa.LargeStringArray() if not value.null_count:
            yield compute_corpus_digest(value).encode()
        case pa.Array() | pa.ChunkedArray() | pa.Table():
            yield repr(value.to_pylist()).encode()
        case BaseModel():
            yield from _iter_buffers(value.model_dump())
        case Mapping():
            yield from _iter_buffers(list(value.items()))
        case list() | tuple():
            yield f"[{len(value)}]".encode()
            for item in value:
                yield from _iter_buffers(item)
        case _ if is_dataclass(value):
            yield from _iter_buffers({name: item for name, item in vars(value).items() if name not in _IGNORED_FIELDS})
        case _:
            yield f"{value!r},".encode()


@cache
def compute_code_key(package: str) -> str:
    """Hash the Python source files of `package`."""
    paths = sorted(Path(str(files(package))).rglob("*.py"))
    return compute_content_key([xxhash.xxh3_64_hexdigest(path.read_bytes()) for path in paths if path.is_file()])
