from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from scipy.sparse import csr_array
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from nodelore.pipeline import neighbours
from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.features import FeatureBlock, FeatureSet
from nodelore.pipeline.knn_edges import add_knn_edges
from nodelore.pipeline.read import read
from tests.pipeline.helpers import list_edge_ids


def build_features(*matrices):
    return FeatureSet(pa.array([]), (), tuple(FeatureBlock(matrix, "") for matrix in matrices))


def build_knn_graph(*matrices, k):
    return add_knn_edges(read(nodes={"id": range(matrices[0].shape[0])}, nearest=k), build_features(*matrices))


def find_exact_neighbours(vectors, k):
    return NearestNeighbors(n_neighbors=k, metric="cosine").fit(vectors).kneighbors(return_distance=False)


def test_node_without_features_gets_no_edges():
    matrix = np.array([[1, 0], [0, 1], [9, 1], [0.1, 1], [0, 0]], np.float32)
    assert list_edge_ids(build_knn_graph(matrix, k=1)) == [(0, 2), (1, 3), (2, 0), (3, 1)]
    assert build_knn_graph(matrix, k=9).num_edges == 4 * 3
    assert build_knn_graph(0 * matrix, k=1).num_edges == 0


def test_edges_stay_within_parts_and_are_cached():
    graph, features = (
        read(nodes={"p": list("ababc")}, parts="p", nearest=2),
        build_features(np.ones((5, 2), np.float32)),
    )
    assert list_edge_ids(add_knn_edges(graph, features)) == [(0, 2), (2, 0), (1, 3), (3, 1)]
    assert add_knn_edges(graph, features) is add_knn_edges(graph, replace(features, encoded_count=0))
    plain = read(nodes={"id": range(5)})
    assert add_knn_edges(plain, features) is plain


@pytest.mark.parametrize("to_matrix", [np.asarray, csr_array])
def test_exact_search_matches_sklearn_with_equal_block_weights(to_matrix):
    first, second = np.random.default_rng(0).standard_normal((2, 1100, 4), np.float32)
    expected = find_exact_neighbours(np.hstack([normalize(first), normalize(second)]), 3)
    np.testing.assert_array_equal(build_knn_graph(100 * first, to_matrix(second), k=3).targets, expected.ravel())


@pytest.mark.parametrize("to_matrix", [np.asarray, csr_array])
def test_approximate_search_has_high_recall(to_matrix, monkeypatch):
    monkeypatch.setattr(neighbours, "MAX_EXACT_SELF_SEARCH", 100)
    monkeypatch.setattr(neighbours, "_VECTORS_PER_CELL", 40)
    vectors = np.random.default_rng(0).standard_normal((3000, 6), np.float32)
    assert np.mean(build_knn_graph(to_matrix(vectors), k=5).targets == find_exact_neighbours(vectors, 5).ravel()) > 0.98
    identical = build_knn_graph(to_matrix(np.ones((1000, 2), np.float32)), k=5)
    assert len({(source, target) for source, target in list_edge_ids(identical) if source != target}) == 5000


def test_edge_limit_is_checked_on_read():
    with pytest.raises(ConfigError, match="past the limit of 100,000,000"):
        read(nodes={"id": np.arange(100_001)}, nearest=1000)
