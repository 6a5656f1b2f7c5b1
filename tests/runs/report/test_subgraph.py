import networkx as nx
import numpy as np

import nodelore
from nodelore.runs.report.subgraph import expand_neighbourhood, extract_subgraph
from tests.runs.report.helpers import build_nature_graph


def test_neighbourhood_keeps_the_nearest_nodes_up_to_the_limit():
    path = nx.to_scipy_sparse_array(nx.path_graph(100))
    assert expand_neighbourhood(path, np.array([0, 50]), 8).tolist() == [0, 1, 2, 48, 49, 50, 51, 52]
    assert len(expand_neighbourhood(path, np.array([0, 50]), 9)) == 9
    assert len(expand_neighbourhood(path, np.array([0]), 1000)) == 100


def test_subgraph_keeps_node_features_and_induced_edges():
    graph, nodes = build_nature_graph(), np.arange(3, 90, 3)
    features = nodelore.featurize(graph, wide="tfidf", deep="random-dense")
    subgraph, subgraph_features = extract_subgraph(graph, features, nodes)
    expected_edges = [
        endpoints for endpoints in zip(graph.sources, graph.targets, strict=True) if set(endpoints) <= set(nodes)
    ]
    assert list(zip(nodes[subgraph.sources], nodes[subgraph.targets], strict=True)) == expected_edges != []
    assert np.array_equal(subgraph_features.deep[0].matrix, features.deep[0].matrix[nodes])
