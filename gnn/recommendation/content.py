"""Compares a source's linked targets with other targets by their vectors. It also applies to a target without links."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.sparse import csr_array

from nodelore.pipeline.neighbours import NeighbourIndex, fit_centroids, normalize_rows

_RELATIVE_PENALTY = 0.3
"""The L2 penalty of the whitening, as a multiple of the mean eigenvalue."""
_MIN_VARIANCE = 1e-6


class Whitening(NamedTuple):
    """The principal components of the targets' vectors, without those of zero variance.

    The dot product of a whitened target with the sum of a source's whitened targets is the ridge regression of that
    source's links on the vectors. Unlike a cosine, it discounts what many targets have in common.

    Attributes:
        mean: float32 [columns].
        basis: float32 [columns, components].
        scales: float32 [components]: the regularised inverse square roots of the scatter matrix's eigenvalues.
    """

    mean: np.ndarray
    basis: np.ndarray
    scales: np.ndarray

    @classmethod
    def fit(cls, vectors: np.ndarray) -> Self:
        """Fit the float32 `vectors` [targets, columns]. If they are all equal, the only component is zero."""
        centred = vectors - (mean := vectors.mean(axis=0, dtype=np.float64).astype(np.float32))
        eigenvalues, basis = np.linalg.eigh((centred.T @ centred).astype(np.float64))
        if not (is_kept := eigenvalues > _MIN_VARIANCE * len(vectors)).any():
            return cls(mean, np.zeros((len(mean), 1), np.float32), np.ones(1, np.float32))
        scales = (eigenvalues[is_kept] + _RELATIVE_PENALTY * eigenvalues[is_kept].mean()) ** -0.5
        return cls(mean, np.ascontiguousarray(basis[:, is_kept], np.float32), scales.astype(np.float32))

    def project_vectors(self, vectors: np.ndarray) -> np.ndarray:
        """Return the unscaled components of `vectors`."""
        return (vectors - self.mean) @ self.basis


def predict_popularity(whitened: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    """Regress log(1 + `degrees`) on the `whitened` vectors. A linked target gets its leave-one-out prediction."""
    if not (is_linked := degrees > 0).any():
        return np.zeros(len(degrees), np.float32)
    y_true, design = np.log1p(degrees, dtype=np.float32), whitened[is_linked]
    mean = y_true[is_linked].mean()
    projected = whitened @ np.linalg.inv(design.T @ design + np.eye(design.shape[1], dtype=np.float32))
    leverages = np.einsum("ij,ij->i", projected, whitened) * is_linked
    predictions = projected @ (design.T @ (y_true[is_linked] - mean))
    return mean + (predictions - leverages * (y_true - mean)) / (1 - leverages)


@dataclass(frozen=True, eq=False)
class VectorSearch:
    """Finds the nearest of the targets `columns` by their rows of `vectors`, float32 [targets, width]."""

    vectors: np.ndarray
    columns: np.ndarray

    @cached_property
    def _index(self) -> NeighbourIndex:
        centroids = fit_centroids(vectors := normalize_rows(self.vectors[self.columns]))
        return NeighbourIndex(torch.from_numpy(vectors), None if centroids is None else torch.from_numpy(centroids))

    def find_nearest(self, profiles: np.ndarray, k: int) -> csr_array:
        """Return a mask [profiles, targets] of the `k` nearest targets of each of `profiles`."""
        shape = len(profiles), len(self.vectors)
        if not len(self.columns):
            return csr_array(shape, dtype=np.float32)
        nearest = self.columns[self._index.search(torch.from_numpy(profiles), k)[1]]
        indptr = np.arange(len(profiles) + 1) * nearest.shape[1]
        return csr_array((np.ones(nearest.size, np.float32), nearest.ravel(), indptr), shape)
