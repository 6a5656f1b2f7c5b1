import numpy as np
import pytest
from sklearn.manifold import TSNE, trustworthiness

from nodelore.runs.report.tsne import compute_tsne


def test_trustworthiness_matches_sklearn():
    rng = np.random.default_rng(0)
    vectors = (rng.normal(size=(300, 16)) + 2 * rng.normal(size=(6, 16)).repeat(50, 0)).astype(np.float32)
    vectors -= vectors.mean(0)
    reference = TSNE(random_state=0, max_iter=500).fit_transform(vectors)
    assert trustworthiness(vectors, compute_tsne(vectors)) > trustworthiness(vectors, reference) - 0.01


@pytest.mark.parametrize("count", [10, 400])
def test_two_repeated_points_form_two_clusters(count):
    embedding = compute_tsne(np.float32([[1, 0], [-1, 0]] * (count // 2)))
    distances = np.linalg.norm(embedding[:, None] - embedding, axis=2) + 1e9 * np.eye(count)
    assert (distances.argmin(1) % 2 == np.arange(count) % 2).all()
