import numpy as np
import pytest
from scipy.sparse import random_array

from nodelore.gnn.ensemble.label_propagation import OutOfFoldPropagator
from nodelore.gnn.ensemble.training_labels import FOLD_COUNT, NodeLabels

NODE_COUNT, TRAIN_COUNT = 60, 30


@pytest.fixture
def adjacency():
    arcs = random_array((NODE_COUNT, NODE_COUNT), density=0.05, rng=0, format="csr")
    return arcs + arcs.T


def build_propagator(values):
    nodes = np.arange(NODE_COUNT)
    labels = NodeLabels(nodes[:TRAIN_COUNT], values, np.where(nodes < TRAIN_COUNT, nodes % FOLD_COUNT, FOLD_COUNT))
    return OutOfFoldPropagator(labels, values)


def test_no_training_node_receives_its_own_value(adjacency):
    propagator = build_propagator(np.eye(TRAIN_COUNT))
    for received in (propagator.diffuse_values(adjacency), propagator.sum_neighbours(adjacency, 2)):
        assert not received[:TRAIN_COUNT].diagonal().any()
        assert received[:TRAIN_COUNT, :-1].any()


def test_diffusion_matches_the_conditional_mean(adjacency):
    values, scale = np.random.default_rng(0).standard_normal((TRAIN_COUNT, 1)), adjacency.sum(axis=1).clip(1e-9) ** -0.5
    precision = (np.eye(NODE_COUNT) - 0.9 * scale[:, None] * adjacency.toarray() * scale)[TRAIN_COUNT:]
    expected = -np.linalg.solve(precision[:, TRAIN_COUNT:], precision[:, :TRAIN_COUNT] @ values)
    np.testing.assert_allclose(
        build_propagator(values).diffuse_values(adjacency)[TRAIN_COUNT:, :1], expected, atol=1e-3
    )
