import numpy as np
import pytest
import torch

import nodelore
from nodelore.pipeline import export
from tests.projects import build_tables


@pytest.mark.parametrize(
    "library", [pytest.param("pyg", marks=pytest.mark.pyg), pytest.param("dgl", marks=pytest.mark.dgl)]
)
def test_large_sparse_features_stay_sparse(library, monkeypatch):
    monkeypatch.setattr(export, "_MAX_DENSE_ELEMENTS", 100)
    nodes, edges = build_tables()
    graph = nodelore.read(nodes=nodes, edges=edges, label="topic")
    features = nodelore.featurize(graph, wide=["tfidf", "bow"], deep="random-dense")
    result = getattr(graph, f"to_{library}")(features)
    subgraph = result.subgraph(torch.tensor([1, 5]))
    wide = subgraph.wide if library == "pyg" else subgraph.ndata["wide"]
    assert wide.is_sparse
    assert np.array_equal(wide.to_dense(), np.hstack([block.matrix[[1, 5]].toarray() for block in features.wide]))
    assert nodelore.read(result).num_nodes == graph.num_nodes
