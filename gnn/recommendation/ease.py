"""EASE (Steck 2019): a ridge regression of each target's column on all the other columns."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import cho_factor, solve_triangular
from scipy.linalg.lapack import spotri
from scipy.sparse import csr_array

_MIN_SIZE, _MAX_SIZE, _LINKS_PER_DIMENSION = 1024, 4096, 32
"""Bounds on the order of the matrix that is factorised, in cubic time. Between them it grows with the links."""
_MAX_FACTOR_FLOATS = 2**24


@dataclass(frozen=True, eq=False)
class Ease:
    """The exact model of the most linked targets. Its size is bounded, whatever the size of the catalogue.

    Attributes:
        columns: The modelled targets.
        weights: float32 [columns, columns], or with few sources the factor F [columns, sources] of the hat matrix.
        leverages: The diagonal of the hat matrix F F^T, or None if `weights` is the complete model.
    """

    columns: np.ndarray
    weights: np.ndarray
    leverages: np.ndarray | None

    @classmethod
    def fit(cls, links: csr_array, penalty: float) -> Self:
        """Fit the binary float32 `links` [sources, targets] with the L2 `penalty`."""
        links, degrees = links[np.diff(links.indptr) > 0], np.bincount(links.indices, minlength=links.shape[1])
        max_size = int(np.clip(links.nnz // _LINKS_PER_DIMENSION, _MIN_SIZE, _MAX_SIZE))
        columns = np.argsort(-degrees, kind="stable")[: np.count_nonzero(degrees)]
        if not len(columns):
            return cls(columns, np.zeros((0, 0), np.float32), None)
        if links.shape[0] < min(max_size, len(columns)):  # The Woodbury identity inverts the smaller Gram matrix.
            columns = columns[: _MAX_FACTOR_FLOATS // links.shape[0]]
            dense = links[:, columns].toarray()
            factor = solve_triangular(_factorize(dense @ dense.T, penalty), dense, lower=True, check_finite=False)
            return cls(columns, np.ascontiguousarray(factor.T), np.square(factor).sum(axis=0))
        links = links[:, (columns := columns[:max_size])]
        inverse = np.tril(spotri(_factorize((links.T @ links).toarray(), penalty), lower=True, overwrite_c=True)[0])
        weights = np.add(inverse, inverse.T, order="C") / -inverse.diagonal()
        np.fill_diagonal(weights, 0)
        return cls(columns, weights, None)

    def score_targets(self, queries: csr_array) -> np.ndarray:
        """Return float32 [rows, columns] for the weighted links `queries` [rows, targets]."""
        queries = queries[:, self.columns]
        scores = queries @ self.weights
        if self.leverages is None:
            return scores
        return (scores @ self.weights.T - queries.toarray() * self.leverages) / (1 - self.leverages)


def _factorize(gram: np.ndarray, penalty: float) -> np.ndarray:
    """Return the Cholesky factor of `gram` + `penalty` I in the lower triangle. `gram` is overwritten."""
    gram[np.diag_indices_from(gram)] += penalty
    return cho_factor(gram, lower=True, overwrite_a=True, check_finite=False)[0]
