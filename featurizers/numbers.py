"""Features from numeric columns: precomputed vectors, and standardized scalars."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array, vstack

from nodelore.featurizers.base import Corpus, Featurizer, Matrix, State
from nodelore.featurizers.column_matrix import MAX_VECTOR_WIDTH
from nodelore.featurizers.outliers import compress_tails, find_outlier_scales
from nodelore.pipeline.columns import is_list, is_number, is_vector
from nodelore.pipeline.errors import DataError
from nodelore.pipeline.matrices import allocate_zeros

_CHUNK_ROWS = 4096
_SAMPLE_ROWS = 4096


def read_numeric_column(corpus: Corpus, name: str) -> np.ndarray:
    """Return the node column `name` of `corpus` as float64 [num_nodes], with NaN for null and infinite values."""
    try:
        arrays = [array.cast(pa.float64(), safe=False) for array in corpus.get_column(name)]
    except pa.ArrowException as error:
        raise DataError(f'Column "{name}" is not numeric ({error}). Use `categorical` for it.') from None
    values = np.concatenate([array.to_numpy(zero_copy_only=False) for array in arrays])
    return np.where(np.isfinite(values), values, np.nan)


class VectorColumn(Featurizer):
    """A column of numeric vectors, unchanged except for extreme outliers; sparse if most values are zero."""

    type: Literal["column"] = "column"
    name: str = "features"
    """The node column. A null vector becomes zeros."""
    normalize: Literal["none", "l1", "l2"] = "none"
    """Scale each row to unit length in this norm."""

    def validate_corpus(self, corpus: Corpus) -> None:
        self._get_width(corpus)

    def fit(self, corpus: Corpus) -> State:
        width = self._get_width(corpus)
        nonzero_count, samples, stride = 0, [], -(-len(corpus) // _SAMPLE_ROWS)
        minima, maxima = np.full(width, np.inf), np.full(width, -np.inf)
        for chunk in self._iter_chunks(corpus, width):
            nonzero_count += int(np.count_nonzero(chunk))
            samples.append(self._normalize_rows(chunk)[::stride].copy())
            minima, maxima = np.minimum(minima, chunk.min(axis=0)), np.maximum(maxima, chunk.max(axis=0))
        state: State = {"width": width, "sparse": bool(nonzero_count < len(corpus) * width / 4)}
        # Sparse rows are scaled one by one, so an outlier affects only its own row.
        if not state["sparse"] and (scales := find_outlier_scales(np.concatenate(samples), minima, maxima)):
            state["outlier_scales"] = scales
        return state

    def list_encodings(self, state: State) -> list[State]:
        is_short = state["width"] <= MAX_VECTOR_WIDTH
        return [{"name": self.name, "type": "vector", "width": state["width"]}] if is_short else []

    def transform(self, corpus: Corpus, state: State) -> Matrix:
        """Return the vectors of `corpus`, which must have the width in `state`."""
        if (width := self._get_width(corpus)) != state["width"]:
            raise DataError(
                f'Column "{self.name}" has vectors of length {width}, but had {state["width"]} in training.'
            )
        chunks = map(self._normalize_rows, self._iter_chunks(corpus, width))
        if state["sparse"]:
            return vstack(list(map(csr_array, chunks)), format="csr")
        matrix, start = allocate_zeros((len(corpus), width)), 0
        for chunk in chunks:
            matrix[start : start + len(chunk)] = chunk
            start += len(chunk)
        for index, centre, spread in state.get("outlier_scales", ()):
            matrix[:, index] = centre + spread * compress_tails((matrix[:, index].astype(np.float64) - centre) / spread)
        return matrix

    def _normalize_rows(self, chunk: np.ndarray) -> np.ndarray:
        if self.normalize != "none":
            norms = np.linalg.norm(chunk, ord=int(self.normalize[1]), axis=1, keepdims=True)
            chunk /= np.where(norms > 0, norms, 1)
        return chunk

    def _get_width(self, corpus: Corpus) -> int:
        widths: set[int] = set()
        for array in corpus.get_column(self.name):
            if not is_vector(array.type) or is_list(array.type.value_type):
                raise DataError(
                    f'Column "{self.name}" has type {array.type}, not lists of numbers. Use `numeric` for scalars.'
                )
            widths.update(pc.list_value_length(array).drop_null().unique().to_pylist())
        if len(widths) != 1 or widths == {0}:
            raise DataError(f'Column "{self.name}" needs vectors of one length, but has lengths {sorted(widths)[:5]}.')
        return widths.pop()

    def _iter_chunks(self, corpus: Corpus, width: int) -> Iterator[np.ndarray]:
        for graph, array in zip(corpus.graphs.values(), corpus.get_column(self.name), strict=True):
            for start in range(0, len(array), _CHUNK_ROWS):
                vectors = array.slice(start, _CHUNK_ROWS)
                values = vectors.flatten().cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
                chunk = np.zeros((len(vectors), width), np.float32)
                chunk[vectors.is_valid().to_numpy(zero_copy_only=False)] = values.reshape(-1, width)
                if not (is_finite := np.isfinite(chunk).all(axis=1)).all():
                    raise DataError(
                        f'Column "{self.name}" of node "{graph.ids[start + int(is_finite.argmin())]}" contains a null, '
                        "NaN or infinity. Replace it with a finite number."
                    )
                yield chunk


class NumericColumns(Featurizer):
    """Dense: numeric columns, standardized unless they are binary; a missing value becomes zero."""

    type: Literal["numeric"] = "numeric"
    columns: tuple[str, ...] = ()
    """The node columns. By default, all numeric and boolean columns."""

    def validate_corpus(self, corpus: Corpus) -> None:
        self.fit(corpus)

    def fit(self, corpus: Corpus) -> State:
        schema = next(iter(corpus.graphs.values())).nodes.schema
        names = self.columns or [field.name for field in schema if is_number(field.type) or field.type == pa.bool_()]
        if not names:
            raise DataError("`numeric` found no numeric column. Set its `columns`, or use other features.")
        return {"scales": [[name, *_compute_mean_and_std(read_numeric_column(corpus, name))] for name in names]}

    def transform(self, corpus: Corpus, state: State) -> Matrix:
        """Standardize the columns of `corpus` with the means and standard deviations in `state`."""
        columns = [(read_numeric_column(corpus, name) - mean) / std for name, mean, std in state["scales"]]
        return np.nan_to_num(np.stack(columns, axis=1).astype(np.float32))

    def get_feature_names(self, state: State) -> list[str]:
        return [name for name, _, _ in state["scales"]]


def _compute_mean_and_std(values: np.ndarray) -> tuple[float, float]:
    values = np.sort(values[~np.isnan(values)])  # Sorting makes the rounding independent of row order.
    if np.isin(values, (0, 1)).all():  # A standardized rare flag would dominate the other columns.
        return 0.0, 1.0
    return float(values.mean()), float(values.std()) if values[0] < values[-1] else 1.0
