"""Invariants of every registered model."""

import numpy as np
import pytest
import torch

from nodelore.gnn.config import describe_models
from nodelore.gnn.diagnostics import mad_by_layer
from nodelore.gnn.graph.subgraph import select_edges, select_k_hop_subgraph
from nodelore.gnn.kernels import choose_kernels
from nodelore.gnn.module import GraphModule
from nodelore.pipeline.optional import import_dgl
from tests.gnn.graphs import (
    build_community_graph,
    build_graph,
    build_network,
    build_plan,
    fit_model,
    generate_communities,
)

pytestmark = pytest.mark.parametrize("model", list(describe_models()))
CPU = torch.device("cpu")


def build_untrained_network(model, kernels="numba", graph=None):
    default_graph, features = build_community_graph()
    plan = build_plan(graph or default_graph, features, {"type": model, "gamma": 0.3, "hidden": 24, "dropout": 0})
    torch.manual_seed(0)
    return build_network(plan, choose_kernels(kernels, CPU))


def test_model_learns_communities(model):
    assert fit_model(*build_community_graph(), {"type": model, "drop_edge": 0.1}).metrics["test"]["mean"] > 0.8


@pytest.mark.parametrize("kernels", ["numba", pytest.param("dgl", marks=pytest.mark.dgl)])
def test_back_ends_agree_in_outputs_and_all_gradients(model, kernels):
    results = []
    for name in (kernels, "torch"):
        network, data = build_untrained_network(model, name)
        out = network(select_k_hop_subgraph(data, np.array([5, 2, 77]), network.config.hop_count))
        out.square().sum().backward()
        results.append([out, *(p.grad for p in network.parameters() if p.grad is not None)])
    torch.testing.assert_close(*results, rtol=1e-3, atol=2e-5)


def test_k_hop_subgraph_outputs_match_whole_graph(model):
    chain = build_graph(240, range(200), range(1, 201), {"label": np.arange(240) % 2}, {"weight": np.arange(200) % 3})
    network, data = build_untrained_network(model, graph=chain)
    targets = np.array([150, 3, 239])
    torch.testing.assert_close(
        network.eval()(select_k_hop_subgraph(data, targets, network.config.hop_count)), network(data)[targets]
    )


def test_masking_pairs_equals_removing_edges(model):
    network, data = build_untrained_network(model)
    topology = data.topology
    pair_mask = np.arange(topology.num_pairs) % 3 > 0
    subgraph = select_edges(
        data, np.flatnonzero(topology.non_loop_mask)[pair_mask[topology.arc_to_pair[topology.edge_to_arc]]]
    )
    torch.testing.assert_close(network.eval()(data.mask_pairs(torch.tensor(pair_mask))), network(subgraph))


def test_graph_without_edges_is_predicted(model):
    graph, features = build_community_graph()
    edgeless = graph.filter_edges(np.zeros(graph.num_edges, bool))
    predictions = fit_model(edgeless, features, model, epochs=3).predictions
    assert predictions["id"].to_pylist() == graph.ids.to_pylist()
    assert np.isfinite(predictions["confidence"].to_numpy()).all()


def test_mad_of_every_layer_is_in_range(model):
    assert all(0 < distance < 2 for distance in mad_by_layer(*build_untrained_network(model)))


@pytest.mark.dgl
def test_graph_module_trains_in_dgl_loop(model):
    labels, sources, targets, features = generate_communities()
    graph, x = import_dgl().graph((sources, targets), num_nodes=240), torch.tensor(features.deep[0].matrix)
    torch.manual_seed(0)
    module = GraphModule(model, 40, 3)
    optimizer = torch.optim.Adam(module.parameters(), 0.02)
    for _ in range(30):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(module(graph, x)[:120], torch.tensor(labels[:120])).backward()
        optimizer.step()
    logits = module.eval()(graph, x)
    assert (logits.argmax(1).numpy() == labels)[120:].mean() > 0.75
    torch.testing.assert_close(module(torch.stack(graph.edges()), x.to_sparse()), logits, rtol=1e-3, atol=1e-4)
