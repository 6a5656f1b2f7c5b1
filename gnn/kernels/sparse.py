"""The sparse, dense and row-indexed matrices that the kernels operate on."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

_CHUNK_FLOAT_COUNT = 2**21


def _to_tensor(values: np.ndarray, dtype: type, device: torch.device | str) -> Tensor:
    """Convert `values`, without a copy on the host if it is contiguous, writable and of `dtype`."""
    return torch.as_tensor(np.require(values, dtype, ["C", "W"]), device=device)


@dataclass(frozen=True, eq=False)
class SparsityPattern:
    """The structure of a CSR matrix. It is constant while the values change, so derived patterns are cached."""

    indptr: Tensor
    """int64 [rows + 1]"""
    indices: Tensor
    """int32 [entries], ascending within a row."""
    shape: tuple[int, int]
    _slices: dict[tuple[int, int], "SparsityPattern"] = field(default_factory=dict, init=False, repr=False)
    _expansions: dict[int, tuple["SparsityPattern", Tensor]] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def from_scipy(cls, matrix: csr_array, device: torch.device | str = "cpu") -> Self:
        """Return the pattern of `matrix`, whose indices must be sorted, on `device`."""
        return cls(
            _to_tensor(matrix.indptr, np.int64, device), _to_tensor(matrix.indices, np.int32, device), matrix.shape
        )

    @cached_property
    def host_arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """`indptr` and `indices` as NumPy arrays."""
        return self.indptr.cpu().numpy(), self.indices.cpu().numpy()

    def to_scipy(self, values: np.ndarray) -> csr_array:
        """Return the SciPy matrix with this pattern and `values` [entries]."""
        indptr, indices = self.host_arrays
        # SciPy casts both arrays to the wider dtype, which would copy `indices`.
        return csr_array((values, indices, indptr.astype(np.int32) if len(indices) < 2**31 else indptr), self.shape)

    def to_entry_indices(self) -> csr_array:
        """Return a SciPy matrix whose values are the entry indices, to track the entries through a permutation."""
        return self.to_scipy(np.arange(len(self.indices), dtype=np.int32))

    @cached_property
    def rows(self) -> Tensor:
        """int32 [entries]: the row of each entry."""
        return torch.repeat_interleave(self.indptr.diff().int(), output_size=len(self.indices))

    @cached_property
    def keys(self) -> Tensor:
        """int64 [entries], ascending: row * column count + column."""
        return self.rows.long() * self.shape[1] + self.indices

    @cached_property
    def transposed(self) -> tuple["SparsityPattern", Tensor]:
        """The transpose, and the index in this pattern of each of its entries."""
        return self._split_entry_indices(self.to_entry_indices().T.tocsr())

    def slice_leading(self, row_count: int, column_count: int) -> "SparsityPattern":
        """Return the first `row_count` rows, whose entries must all lie in the first `column_count` columns."""
        if (shape := (row_count, column_count)) == self.shape:
            return self
        if shape not in self._slices:
            self._slices[shape] = SparsityPattern(
                self.indptr[: row_count + 1], self.indices[: self.indptr[row_count]], shape
            )
        return self._slices[shape]

    def expand_heads(self, head_count: int) -> tuple["SparsityPattern", Tensor]:
        """Copy each entry (i, j) to (i * head_count + h, j * head_count + h) for every head h.

        Returns:
            The expanded pattern, and the index in this pattern of each of its entries.
        """
        if head_count not in self._expansions:
            rows = np.arange(self.shape[0] * head_count)
            copies = self.to_entry_indices()[rows // head_count]
            columns = copies.indices * head_count + np.repeat(rows % head_count, np.diff(copies.indptr))
            expanded = csr_array((copies.data, columns, copies.indptr), shape=(len(rows), self.shape[1] * head_count))
            self._expansions[head_count] = self._split_entry_indices(expanded)
        return self._expansions[head_count]

    def _split_entry_indices(self, entry_indices: csr_array) -> tuple["SparsityPattern", Tensor]:
        device = self.indices.device
        return SparsityPattern.from_scipy(entry_indices, device), torch.as_tensor(entry_indices.data, device=device)


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """A CSR matrix. The kernels compute the gradient of `values` when it requires one."""

    pattern: SparsityPattern
    values: Tensor
    """float32 [entries]"""
    symmetric: bool = False
    _slices: dict[SparsityPattern, "SparseMatrix"] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def from_scipy(cls, matrix: csr_array, device: torch.device | str = "cpu") -> Self:
        """Return `matrix` on `device`, with float32 values and sorted indices."""
        matrix = matrix if matrix.has_sorted_indices else matrix.sorted_indices()
        return cls(SparsityPattern.from_scipy(matrix, device), _to_tensor(matrix.data, np.float32, device))

    @property
    def row_count(self) -> int:
        return self.pattern.shape[0]

    @property
    def column_count(self) -> int:
        return self.pattern.shape[1]

    @property
    def device(self) -> torch.device:
        return self.values.device

    @cached_property
    def transposed(self) -> "SparseMatrix":
        """The transpose, detached from the autograd graph."""
        if self.symmetric:
            return SparseMatrix(self.pattern, self.values.detach())
        pattern, entries = self.pattern.transposed
        return SparseMatrix(pattern, self.values.detach().index_select(0, entries))

    def slice_leading(self, row_count: int, column_count: int) -> "SparseMatrix":
        """Return the first `row_count` rows, whose entries must all lie in the first `column_count` columns."""
        if (pattern := self.pattern.slice_leading(row_count, column_count)) is self.pattern:
            return self
        if pattern not in self._slices:
            self._slices[pattern] = SparseMatrix(pattern, self.values[: len(pattern.indices)])
        return self._slices[pattern]

    def select_rows(self, rows: Tensor) -> "SparseMatrix":
        """Copy the rows at the indices `rows`. No gradient is propagated."""
        return SparseMatrix.from_scipy(self._host_matrix[rows.cpu().numpy()], self.device)

    def select_columns(self, columns: Tensor) -> "SparseMatrix":
        """Copy the columns at the ascending indices `columns`. No gradient is propagated."""
        if len(columns) == self.column_count:
            return self
        return SparseMatrix.from_scipy(self.to_scipy()[:, columns.cpu().numpy()], self.device)

    def to(self, device: torch.device) -> "SparseMatrix":
        return SparseMatrix.from_scipy(self._host_matrix, device)

    def to_scipy(self) -> csr_array:
        return self.pattern.to_scipy(self.values.numpy(force=True))

    @cached_property
    def _host_matrix(self) -> csr_array:
        return self.to_scipy()


@dataclass(frozen=True, eq=False)
class DenseMatrix:
    """A dense matrix whose row selection and standardisation are lazy, so that a large matrix is never copied."""

    matrix: Tensor
    rows: Tensor | None = None
    """int64 indices into `matrix`. None selects all rows, in order."""
    trainable: bool = False
    """Whether `matrix` is only the initial value of a parameter."""
    standardiser: Tensor | None = None
    """[2, column_count]: offset and scale. Each row is read as (row - offset) * scale."""

    @property
    def row_count(self) -> int:
        return len(self.matrix if self.rows is None else self.rows)

    @property
    def column_count(self) -> int:
        return self.matrix.shape[1]

    @property
    def device(self) -> torch.device:
        return self.matrix.device

    def select_rows(self, rows: Tensor) -> "DenseMatrix":
        """Select the rows at the indices `rows`, without copying."""
        return replace(self, rows=rows if self.rows is None else self.rows[rows])

    def select_columns(self, columns: Tensor) -> "DenseMatrix":
        """Copy the columns at the ascending indices `columns`."""
        if len(columns) == self.column_count:
            return self
        return DenseMatrix(torch.cat([chunk.index_select(1, columns) for chunk in self.iter_chunks()]))

    def to(self, device: torch.device) -> "DenseMatrix":
        if self.trainable:  # The network holds the values.
            return replace(self, rows=None if self.rows is None else self.rows.to(device))
        return DenseMatrix(self.to_tensor().to(device))

    def to_tensor(self) -> Tensor:
        """Return the selected and standardised rows, of shape [row_count, column_count]."""
        rows = self.matrix if self.rows is None else self.matrix.index_select(0, self.rows)
        return rows if self.standardiser is None else (rows - self.standardiser[0]).mul_(self.standardiser[1])

    def iter_chunks(self, chunk_size: int | None = None) -> Iterator[Tensor]:
        """Yield the rows of `to_tensor` in chunks of `chunk_size` rows. The default is 8 MB per chunk."""
        chunk_size = chunk_size or max(1, _CHUNK_FLOAT_COUNT // self.column_count)
        if self.rows is None:
            return (replace(self, matrix=chunk).to_tensor() for chunk in self.matrix.split(chunk_size))
        return (replace(self, rows=chunk).to_tensor() for chunk in self.rows.split(chunk_size))


FeatureMatrix = SparseMatrix | DenseMatrix


@dataclass(frozen=True, eq=False)
class IndexedMatrix:
    """The matrix `unique_rows[rows]`. Edge features have few distinct rows, so those are projected before indexing."""

    unique_rows: FeatureMatrix
    rows: Tensor

    @property
    def column_count(self) -> int:
        return self.unique_rows.column_count

    def select_rows(self, rows: Tensor) -> "IndexedMatrix":
        return IndexedMatrix(self.unique_rows, self.rows.index_select(0, rows))

    def to(self, device: torch.device) -> "IndexedMatrix":
        used_rows, rows = self.rows.unique(return_inverse=True)
        return IndexedMatrix(self.unique_rows.select_rows(used_rows).to(device), rows.to(device))
