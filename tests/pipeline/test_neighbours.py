import numpy as np
import pytest
import torch
from scipy.sparse import csr_array
from sklearn.preprocessing import normalize

from nodelore.pipeline.neighbours import NeighbourIndex, fit_centroids

ARRAY_TYPES = pytest.mark.parametrize("convert", [np.asarray, csr_array, torch.from_numpy])


def build_index(vectors, convert):
    if convert is torch.from_numpy:
        return NeighbourIndex(convert(vectors), convert(fit_centroids(vectors)))
    return NeighbourIndex(convert(vectors), fit_centroids(convert(vectors)))


@ARRAY_TYPES
def test_approximate_search_has_high_recall_and_independent_queries(convert):
    vectors = normalize(np.random.default_rng(0).standard_normal((20_000, 8), np.float32))
    index, queries = build_index(vectors, convert), vectors[5::40]
    similarities, indices = index.search(convert(queries), 10)
    assert index.centroids is not None
    assert np.mean(indices == np.argsort(-queries @ vectors.T, axis=1)[:, :10]) > 0.97
    np.testing.assert_allclose(similarities, np.vecdot(queries[:, None], vectors[indices]), atol=1e-5)
    np.testing.assert_array_equal(index.search(convert(queries[:3]), 10)[1], indices[:3])


@ARRAY_TYPES
def test_identical_vectors_give_distinct_neighbours(convert):
    vectors = normalize(np.ones((9000, 4), np.float32))
    indices = build_index(vectors, convert).search(convert(vectors[:5]), 7)[1]
    assert [len(set(row)) for row in indices] == [7] * 5


@ARRAY_TYPES
def test_exact_search_limits_k_and_accepts_no_queries(convert):
    vectors = np.array([[1, 0], [0, 1], [0.6, 0.8]], np.float32)
    assert fit_centroids(vectors) is None
    index = NeighbourIndex(convert(vectors))
    assert index.search(convert(vectors[:1]), 5)[1].tolist() == [[0, 2, 1]]
    assert index.search(convert(vectors[:0]), 2)[1].shape == (0, 2)
