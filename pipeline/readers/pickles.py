"""Restricted unpickling for old benchmarks, which executes no callable that a file names.

No class from a file is instantiated, not even NumPy's. Each becomes a placeholder that records its arguments and
state, and arrays are built from their raw bytes.
"""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from nodelore.pipeline.errors import DataError
from nodelore.pipeline.readers.arrays import build_csr


class _Placeholder:
    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _decode_array(data: str | bytes, pickled_dtype: _Placeholder) -> np.ndarray:
    if (dtype := np.dtype(pickled_dtype.state[1] + pickled_dtype.arguments[0])).kind not in "biuf":
        raise ValueError(f"it contains an array of dtype {dtype}, which is not numeric")
    return np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, dtype)


_SAFE_GLOBALS: dict[str, Any] = {
    **dict.fromkeys(("ndarray", "dtype", "_reconstruct", "csr_matrix", "_reconstructor", "object"), _Placeholder),
    "_frombuffer": lambda data, dtype, shape, order: _decode_array(data, dtype).reshape(shape, order=order),
    "scalar": lambda dtype, data: _decode_array(data, dtype).item(),
    "encode": lambda text, _: text,
    "defaultdict": lambda *_: {},
    "list": list,
    "dict": dict,
}
_ALLOWED_PACKAGES = ("numpy", "scipy", "collections", "builtins", "__builtin__", "copyreg", "copy_reg", "_codecs")


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("networkx.classes."):
            return _Placeholder
        if module.partition(".")[0] in _ALLOWED_PACKAGES and name in _SAFE_GLOBALS:
            return _SAFE_GLOBALS[name]
        raise pickle.UnpicklingError(f"it would execute {module}.{name}, and only arrays and lists are allowed")


def load_pickle(path: Path) -> Any:
    """Load `path`. Built-in containers are unchanged; other objects are placeholders with a `state`."""
    with path.open("rb") as file:
        try:
            return _RestrictedUnpickler(file, encoding="latin1").load()
        except (pickle.UnpicklingError, MemoryError) as error:
            raise DataError(f"{path} was rejected: {error}. Download the file again from its source.") from None


def to_matrix(value: Any) -> Any:
    """Convert a result of `load_pickle` to the dense array or CSR matrix that it represents."""
    if not isinstance(value, _Placeholder):
        return np.asarray(value)
    if isinstance(state := value.state, dict):
        return build_csr([to_matrix(state[key]) for key in ("data", "indices", "indptr")], state["_shape"])
    _, shape, dtype, column_major, data = state
    return _decode_array(data, dtype).reshape(shape, order="F" if column_major else "C")
