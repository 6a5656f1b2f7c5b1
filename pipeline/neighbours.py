"""Nearest neighbours by dot product: exact for few vectors, and otherwise through an inverted file of k-means cells.

Vectors are the rows of a NumPy array or a SciPy CSR array. `NeighbourIndex.search` also takes torch tensors, and
then computes on their device. This module does not import torch.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

type Vectors = Any
"""[count, width]: a matrix, or any object with `shape` that returns a matrix for an array of row indices."""

# For `search`: each query probes one cell, and the cells overlap.
_CANDIDATES_PER_CENTROID = 4096
_SAMPLE_STRIDE = 8
_CENTROID_STRIDE = 32
_MAX_BATCH_PRODUCTS = 2**21
_MAX_GPU_BATCH_PRODUCTS = 2**25

# For `search_self`: each vector probes several cells, and the cells are disjoint.
MAX_EXACT_SELF_SEARCH = 20_000
_VECTORS_PER_CELL = 500
_SAMPLES_PER_CELL = 40
_PROBE_COUNT = 16
_MAX_CELL_CANDIDATES = 5000
"""Bounds the cost when many vectors are nearly equal."""

_BATCH_SIZE = 1024


@dataclass(frozen=True, eq=False)
class NeighbourIndex:
    """An index whose cost per query does not grow with the number of vectors, if it has centroids."""

    vectors: Vectors
    centroids: Any = None
    """Dense [cells, width]; a tensor on the same device if `vectors` is one. With None, searches are exact."""

    def search(self, queries: Any, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Compare each query with the vectors nearest to its nearest centroid. Queries do not affect each other.

        Args:
            queries: [queries, width], of the same array type as `vectors`.
            k: The number of neighbours. A large one makes the search exact.

        Returns:
            float32 dot products in descending order and the int64 indices of their vectors, both NumPy arrays of
            shape [queries, min(k, vectors)].
        """
        similarities, indices = map(_to_numpy, self.search_on_device(queries, k))
        return similarities, indices

    def search_on_device(self, queries: Any, k: int) -> tuple[Any, Any]:
        """Like `search` for `queries` and `k`, except that the results for tensors are tensors on the same device."""
        if self.centroids is None or k > _CANDIDATES_PER_CENTROID // 4:
            return _search_exact(queries, self.vectors, k)
        cells = _to_numpy(_search_exact(queries, self.centroids, 1)[1][:, 0])
        (similarities, indices), start = _allocate_results(queries, k), 0
        order = np.argsort(cells, kind="stable")
        order = order if isinstance(indices, np.ndarray) else indices.new_tensor(order)
        for cell, count in zip(*np.unique(cells, return_counts=True), strict=True):
            rows, candidates = order[start : start + int(count)], self._cell_candidates[int(cell)]
            similarities[rows], best = _search_exact(_take_rows(queries, rows), _take_rows(self.vectors, candidates), k)
            indices[rows], start = candidates[best], start + int(count)
        return similarities, indices

    def search_self(self, k: int) -> np.ndarray:
        """Return int32 [vectors, k]: the `k` nearest other vectors of each, nearest first, padded with -1."""
        indices = np.full((self.vectors.shape[0], k), -1, np.int32)
        similarities = np.full(indices.shape, -np.inf, np.float32)
        for candidates, query_rows in self._iter_disjoint_cells():
            transposed = _transpose_matrix(self.vectors[candidates])
            for rows in split_batches(query_rows):
                products = _to_dense(self.vectors[rows] @ transposed)
                products[rows[:, None] == candidates] = -np.inf
                cell_similarities, best = _select_top_k(products, k)
                merged = np.hstack([similarities[rows], cell_similarities])
                order = np.argsort(-merged, axis=1, kind="stable")[:, :k]
                similarities[rows] = np.take_along_axis(merged, order, axis=1)
                indices[rows] = np.take_along_axis(np.hstack([indices[rows], candidates[best]]), order, axis=1)
        return indices

    @cached_property
    def _cell_candidates(self) -> Any:
        return _search_exact(self.centroids, self.vectors, _CANDIDATES_PER_CENTROID)[1]

    def _iter_disjoint_cells(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the indices of each cell's members, and of the vectors that probe it."""
        all_rows = np.arange(self.vectors.shape[0])
        if self.centroids is None:
            yield all_rows, all_rows
            return
        transposed = _transpose_matrix(self.centroids)
        probes = np.vstack(
            [_select_top_k(self.vectors[rows] @ transposed, _PROBE_COUNT)[1] for rows in split_batches(all_rows)]
        )
        for flat_indices in group_indices(probes.ravel()):
            query_rows, ranks = np.divmod(flat_indices, probes.shape[1])
            if len(members := query_rows[ranks == 0]):
                yield members[:: len(members) // _MAX_CELL_CANDIDATES + 1], query_rows


def fit_centroids(vectors: Vectors) -> np.ndarray | None:
    """Cluster an evenly spaced sample of unit `vectors` for `search`. Return None if exact search is cheap."""
    if vectors.shape[0] <= 2 * _CANDIDATES_PER_CENTROID:
        return None
    sample = vectors[np.arange(0, vectors.shape[0], _SAMPLE_STRIDE)]
    return _fit_k_means(sample, sample[::_CENTROID_STRIDE], iteration_count=5, prior_weight=1)


def fit_self_search_centroids(vectors: Vectors) -> np.ndarray | None:
    """Cluster a seeded sample of unit `vectors` for `search_self`. Return None if exact search is cheap."""
    if vectors.shape[0] <= MAX_EXACT_SELF_SEARCH:
        return None
    cell_count = vectors.shape[0] // _VECTORS_PER_CELL
    sample = vectors[np.random.default_rng(0).choice(vectors.shape[0], cell_count * _SAMPLES_PER_CELL, replace=False)]
    return _fit_k_means(sample, sample[:cell_count], iteration_count=6, prior_weight=0)


def _fit_k_means(sample: Any, centroids: Any, iteration_count: int, prior_weight: int) -> np.ndarray:
    """Run spherical k-means. Unlike scikit-learn's, its result does not depend on the number of threads.

    In each update, the previous centroid counts as `prior_weight` members of its cell.
    """
    centroids, all_rows = _to_dense(centroids), np.arange(sample.shape[0])
    for _ in range(iteration_count):
        transposed = _transpose_matrix(centroids)
        cells = np.concatenate([(sample[rows] @ transposed).argmax(axis=1) for rows in split_batches(all_rows)])
        shape = len(centroids), len(cells)
        membership = sparse.csr_array((np.ones(len(cells), np.float32), (cells, all_rows)), shape=shape)
        centroids = normalize_rows(_to_dense(membership @ sample) + prior_weight * centroids)
    return centroids


def _search_exact(queries: Any, vectors: Any, k: int) -> tuple[Any, Any]:
    max_products = _MAX_GPU_BATCH_PRODUCTS if getattr(vectors, "is_cuda", False) else _MAX_BATCH_PRODUCTS
    batch_size = max(64, max_products // vectors.shape[0])
    transposed = _transpose_matrix(vectors) if sparse.issparse(vectors) else vectors.T
    similarities, indices = _allocate_results(queries, min(k, vectors.shape[0]))
    for start in range(0, queries.shape[0], batch_size):
        rows = slice(start, start + batch_size)
        similarities[rows], indices[rows] = _select_top_k(_to_dense(queries[rows] @ transposed), k)
    return similarities, indices


def _allocate_results(queries: Any, k: int) -> tuple[Any, Any]:
    """Return float32 and int64 [queries, `k`]: tensors on the device of `queries` if that is a tensor."""
    shape = queries.shape[0], k
    if hasattr(queries, "new_empty"):
        return queries.new_empty(0).float().new_empty(shape), queries.new_empty(0).long().new_empty(shape)
    return np.empty(shape, np.float32), np.empty(shape, np.int64)


def _to_numpy(array: Any) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.numpy(force=True)


def _select_top_k(scores: Any, k: int) -> tuple[Any, Any]:
    """Return the `k` highest values in each row of dense `scores`, in descending order, and their column indices."""
    k = min(k, scores.shape[1])
    if not isinstance(scores, np.ndarray):
        values, columns = scores.topk(k)
        return values, columns
    columns = np.argpartition(scores, -k, axis=1)[:, -k:]
    columns = np.take_along_axis(columns, np.argsort(-np.take_along_axis(scores, columns, axis=1), axis=1), axis=1)
    return np.take_along_axis(scores, columns, axis=1), columns


def group_indices(keys: np.ndarray) -> list[np.ndarray]:
    """Return the indices of each distinct value of `keys`, in ascending order of value."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else []


def split_batches(rows: np.ndarray) -> Iterator[np.ndarray]:
    """Split row indices into batches that bound the size of temporary matrices."""
    return (rows[start : start + _BATCH_SIZE] for start in range(0, len(rows), _BATCH_SIZE))


def compute_row_norms(matrix: Any) -> np.ndarray:
    """Return the L2 norm of each row of a dense or sparse `matrix`."""
    return np.sqrt((matrix * matrix).sum(axis=1))


def normalize_rows(matrix: Any) -> Any:
    """Scale each non-zero row of a dense or sparse `matrix` to unit L2 norm."""
    norms = compute_row_norms(matrix)
    scaled = matrix * (1 / np.where(norms > 0, norms, 1))[:, None]
    return scaled.tocsr() if sparse.issparse(scaled) else scaled


def _take_rows(matrix: Any, rows: Any) -> Any:
    """Gather rows. For a tensor, `index_select` is several times as fast as indexing."""
    if not hasattr(matrix, "index_select"):
        return matrix[rows]
    return matrix.index_select(0, rows)


def _transpose_matrix(matrix: Any) -> Any:
    """Transpose into row-major layout once. Otherwise SciPy converts the operand for every product."""
    return matrix.T.tocsr() if sparse.issparse(matrix) else np.ascontiguousarray(matrix.T)


def _to_dense(matrix: Any) -> Any:
    return matrix.toarray() if sparse.issparse(matrix) else matrix
