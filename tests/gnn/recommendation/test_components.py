"""The retrieval models and the list metrics, against dense references."""

import numpy as np
import pytest
from scipy.sparse import csr_array, random_array
from sklearn.metrics import ndcg_score

from nodelore.gnn.recommendation import ease
from nodelore.gnn.recommendation.history import Histories
from nodelore.gnn.recommendation.metrics import compute_list_metrics
from nodelore.gnn.recommendation.similarities import compute_transitions
from nodelore.gnn.recommendation.sparse_ops import gather_products, multiply_top_k


def sample_matrix(shape, density, seed):
    return random_array(shape, density=density, format="csr", dtype=np.float32, rng=seed)


@pytest.mark.parametrize("shape", [(30, 50), (80, 20)])
def test_ease_equals_its_closed_form(shape):
    links = sample_matrix(shape, 0.3, 0).sign()
    inverse = np.linalg.inv((links.T @ links).toarray() + 5 * np.eye(shape[1]))
    expected = links @ (np.eye(shape[1]) - inverse / inverse.diagonal())
    model = ease.Ease.fit(links, 5)
    np.testing.assert_allclose(model.score_targets(links), expected[:, model.columns], atol=1e-4)


def test_ease_models_only_the_most_linked_targets_of_a_large_catalogue(monkeypatch):
    monkeypatch.setattr(ease, "_MIN_SIZE", 10)
    links = sample_matrix((60, 50), 0.1, 0).sign()
    model, degrees = ease.Ease.fit(links, 5), links.sum(axis=0)
    assert model.weights.shape == (10, 10)
    assert degrees[model.columns].min() >= np.delete(degrees, model.columns).max()


def test_sparse_products_equal_dense_ones():
    left, right, excluded = (
        sample_matrix((20, 30), 0.2, 0),
        sample_matrix((30, 40), 0.2, 1),
        sample_matrix((20, 40), 0.3, 2),
    )
    products = (left @ right).toarray()
    np.testing.assert_allclose(gather_products(left, right, excluded), products[excluded.nonzero()], atol=1e-6)
    products[excluded.nonzero()] = 0
    products[products < np.sort(products)[:, -5:-4]] = 0
    np.testing.assert_allclose(multiply_top_k(left, right, 5, excluded).toarray(), products, atol=1e-6)


def test_transitions_have_a_direction_unless_links_are_simultaneous():
    histories = Histories(np.array([0, 2, 4]), np.arange(4), np.array([2.0, 1, 5, 5]), np.arange(4), 4)
    successors, predecessors = (matrix.toarray() for matrix in compute_transitions(histories))
    assert successors[1, 0] > successors[0, 1] == 0
    assert successors[2, 3] == successors[3, 2] > 0
    np.testing.assert_allclose(predecessors, successors.T)


def test_list_metrics_count_the_links_that_are_not_listed():
    rng = np.random.default_rng(0)
    scores, y_true = rng.random((30, 200)), rng.random((30, 200)) < 0.06
    order = np.argsort(-scores)
    metrics = compute_list_metrics(order[:, :50], csr_array(y_true), 50)
    hits = np.take_along_axis(y_true, order, axis=1)
    assert metrics["ndcg@10"].mean() == pytest.approx(ndcg_score(y_true, scores, k=10))
    np.testing.assert_allclose(metrics["recall@50"], hits[:, :50].sum(axis=1) / y_true.sum(axis=1))
    np.testing.assert_allclose(metrics["mrr@50"], [1 / rank if rank <= 50 else 0 for rank in hits.argmax(axis=1) + 1])
