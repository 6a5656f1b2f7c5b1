import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

from nodelore.gnn.ensemble import multi_hop_linear
from nodelore.gnn.graph.adjacency import Adjacency
from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.kernels.numba_ops import NumbaKernels
from nodelore.gnn.kernels.sparse import SparseMatrix
from tests.gnn.graphs import build_features, build_graph, build_topic_graph, fit_model, fit_on_tfidf


@given(seed=st.integers(0, 1000), edges=st.integers(0, 40))
def test_logits_match_explicit_neighbourhood_means(seed, edges):
    rng = np.random.default_rng(seed)
    (sources, targets), x = rng.integers(12, size=(2, edges)), (rng.random((12, 9)) < 0.3).astype(np.float32)
    links = np.zeros((12, 12))
    links[sources, targets] = sources != targets
    out, into, both = (a / a.sum(1, keepdims=True).clip(1) for a in (links, links.T, np.maximum(links, links.T)))
    data = GraphData(Adjacency.from_edges(12, sources, targets), (SparseMatrix.from_scipy(csr_array(x)),))
    weights = [[torch.tensor(rng.standard_normal((9, 3), np.float32))] for _ in multi_hop_linear.PATHS]
    features = multi_hop_linear.MultiHopFeatures(data, [torch.arange(9)], NumbaKernels())
    logits = features.compute_logits(weights, torch.zeros(3))
    for means, scale, [weight], actual in zip(
        (x, out @ x, into @ x, both @ both @ x), features.scales, weights, logits, strict=True
    ):
        assert actual.numpy() == pytest.approx(scale.numpy() * means @ weight.numpy(), abs=1e-4)
        assert np.linalg.norm(scale.numpy() * means, axis=1) == pytest.approx(1.0 * means.any(1), abs=0.35)


def test_validation_finds_the_path_that_holds_the_label():
    rng = np.random.default_rng(0)
    kind, targets = rng.integers(3, size=600), rng.integers(600, size=600)
    words = csr_array(np.eye(3)[kind])
    result = fit_model(
        build_graph(600, range(600), targets, {"label": kind[targets]}), build_features(words, words), epochs=3
    )
    weights = result.metrics["graphs"]["graph"]["blend"]
    assert result.metrics["test"]["mean"] > 0.97
    assert weights["out"] > 0


def test_a_large_vocabulary_keeps_its_most_frequent_words(monkeypatch):
    monkeypatch.setattr(multi_hop_linear, "_MAX_WEIGHT_COUNT", 4 * 3 * 20)
    result = fit_on_tfidf(build_topic_graph(["art", "law", "sea"]), epochs=2)
    assert result.predictor.task.state["wide.0.own.0"].shape == (20, 3)
