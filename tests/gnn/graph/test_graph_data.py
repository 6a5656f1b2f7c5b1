"""Edge indexing, weight normalisation and subgraph extraction, on a graph that is small enough to check by hand."""

import numpy as np
import pytest
import torch

from nodelore.gnn.graph.adjacency import Adjacency
from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.graph.subgraph import select_edges, select_k_hop_subgraph, select_subgraph
from nodelore.gnn.kernels.sparse import DenseMatrix, IndexedMatrix

DENSE_ADJACENCY = np.array([[0, 3, 0, 0, 0], [3, 0, 1, 0, 0], [0, 1, 0, 2, 0], [0, 0, 2, 0, 0], [0, 0, 0, 0, 0]]) / 2


@pytest.fixture
def data():
    """The path 0 - 1 - 2 - 3 with a duplicate edge, a reciprocal edge and a self-loop. Node 4 is isolated."""
    sources, targets = np.array([0, 0, 1, 2, 2, 3]), np.array([1, 1, 0, 1, 3, 3])
    adjacency = Adjacency.from_edges(5, sources, targets, np.array([1, 2, 1, 1, 2, 9], np.float32))
    features = (DenseMatrix(torch.arange(5.0)[:, None]),)
    return GraphData(adjacency, features, features, (IndexedMatrix(DenseMatrix(torch.eye(6)), torch.arange(6)),))


def test_edges_merge_into_arcs_and_pairs(data):
    assert np.column_stack(data.topology.arcs).tolist() == [[0, 1], [1, 0], [2, 1], [2, 3]]
    assert data.topology.pair_index.T.tolist() == [[0, 1], [1, 2], [2, 3]]
    assert data.edge_weights.arc_weights.tolist() == [1.5, 0.5, 0.5, 1]
    assert data.edge_weights.pair_weights.tolist() == [1.5, 0.5, 1]


def test_normalised_matrices_match_dense_formulas(data):
    degrees = DENSE_ADJACENCY.sum(1, keepdims=True)
    expected_gcn = (DENSE_ADJACENCY + np.eye(5)) / np.sqrt((degrees + 1) * (degrees.T + 1))
    assert data.adjacency.gcn_matrix.to_scipy().toarray() == pytest.approx(expected_gcn)
    for matrix in (data.adjacency.mean_matrix, data.edge_weights.get_mean_matrix("both")):
        assert matrix.to_scipy().toarray() == pytest.approx(DENSE_ADJACENCY / degrees.clip(1))


def test_pair_masks_intersect_and_leave_the_original_unchanged(data):
    masked = data.mask_pairs(torch.tensor([True, True, False])).mask_pairs(torch.tensor([False, True, True]))
    assert masked.adjacency.degrees.tolist() == [0, 0.5, 0.5, 0, 0]
    assert data.adjacency.degrees.tolist() == DENSE_ADJACENCY.sum(1).tolist()


def test_k_hop_subgraph_orders_nodes_by_distance_and_keeps_their_degrees(data):
    subgraph = select_k_hop_subgraph(data, np.array([3]), 2)
    assert subgraph.deep[0].to_tensor().flatten().tolist() == [3, 2, 1]
    assert subgraph.receptive_field.list_layer_sizes(3) == [3, 3, 2, 1]
    assert subgraph.adjacency.degrees.tolist() == [1, 1.5, 2]


def test_subgraph_keeps_the_weight_scale_and_shared_features(data):
    subgraph = select_subgraph(data, np.array([2, 1]), np.array([3]), np.array([0]), np.array([1]))
    assert subgraph.edge_weights.pair_weights.tolist() == [0.5]
    assert subgraph.edge[0].rows.tolist() == [3]
    (block,) = subgraph.node_blocks
    assert block.to_tensor().flatten().tolist() == [2, 1]


def test_edge_selection_keeps_the_weight_unit(data):
    subgraph = select_edges(data, np.array([3]))
    assert (subgraph.num_nodes, subgraph.edge_weights.pair_weights.tolist()) == (5, [0.5])
