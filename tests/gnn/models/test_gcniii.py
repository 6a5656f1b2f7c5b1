"""GCNIII against a dense transcription of the paper's equations, and the classic models against PyG's layers."""

import math

import numpy as np
import pytest
import torch

from tests.gnn.graphs import build_graph, build_network, build_plan, generate_communities

NODE_COUNT = 60


def build_untrained_network(model, build_weights=None):
    labels, sources, targets, features = generate_communities(NODE_COUNT)
    graph = build_graph(
        NODE_COUNT, sources, targets, {"label": labels}, build_weights and {"weight": build_weights(len(sources))}
    )
    plan = build_plan(graph, features, {"hidden": 16, "dropout": 0, **model}, scale_features=False)
    adjacency = torch.zeros(NODE_COUNT, NODE_COUNT)
    adjacency[sources, targets] = adjacency[targets, sources] = 1
    x, words = torch.tensor(features.deep[0].matrix), torch.tensor(features.wide[0].matrix.toarray())
    torch.manual_seed(0)
    return *build_network(plan), adjacency.fill_diagonal_(0), x, words


@pytest.mark.parametrize(
    "disabled_option",
    [
        "",
        "initial_residual",
        "identity_mapping",
        "intersect_memory",
        "batch_norm",
        "embedding_activation",
        "layer_activation",
        "skip",
    ],
)
def test_each_option_matches_dense_equations(disabled_option):
    model = {"layers": 4, "alpha": 0.2, "lambda": 0.7, "gamma": 0.3, "skip": True} | (
        {disabled_option: False} if disabled_option else {}
    )
    network, data, adjacency, x, words = build_untrained_network(model)
    scale = (adjacency.sum(1) + 1).rsqrt()
    g = scale[:, None] * (adjacency + torch.eye(NODE_COUNT)) * scale

    def apply_linear(projection, inputs):
        return inputs @ projection.weights[0] + projection.bias

    initial = apply_linear(network.deep.embedding, x)
    h = initial = initial if disabled_option == "embedding_activation" else initial.relu()
    for layer in range(4):
        z = g @ h if disabled_option == "initial_residual" else 0.8 * g @ h + 0.2 * initial
        if disabled_option != "identity_mapping":
            beta = math.log(0.7 / (layer + 1) + 1)
            z = (1 - beta) * z + beta * z @ network.deep.layer_weights[layer]
        z = z if disabled_option == "skip" else z + h
        h = z if disabled_option == "layer_activation" else z.relu()
    wide = apply_linear(network.wide.linear, words)
    wide = (
        wide if disabled_option == "batch_norm" else (wide - wide.mean(0)) / (wide.var(0, correction=0) + 1e-5).sqrt()
    )
    wide = wide if disabled_option == "intersect_memory" else g @ wide
    torch.testing.assert_close(
        network(data), 0.3 * wide + 0.7 * apply_linear(network.deep.prediction, h), rtol=1e-4, atol=1e-5
    )


@pytest.mark.pyg
@pytest.mark.parametrize("model", ["gcn", "sage", "gat"])
def test_message_passing_layers_match_pyg(model):
    from torch_geometric import nn as layers

    network, data, adjacency, x, _ = build_untrained_network({"type": model})
    weight = network.deep.projections[0].weights[0].T
    if model == "gcn":
        conv, state = layers.GCNConv(40, 16, bias=False), {"lin.weight": weight}
    elif model == "sage":
        conv, state = layers.SAGEConv(40, 16, bias=False), {"lin_r.weight": weight[:16], "lin_l.weight": weight[16:]}
    else:
        row_vector, column_vector = network.deep.attention[0][:, None]
        conv, state = (
            layers.GATConv(40, 2, 8, bias=False),
            {"lin.weight": weight, "att_dst": row_vector, "att_src": column_vector},
        )
    conv.load_state_dict(state)
    expected = network.deep.activation(conv(x, adjacency.nonzero().T))
    torch.testing.assert_close(network.deep.embed_nodes(data), expected, rtol=1e-4, atol=1e-5)


def test_outputs_depend_on_edge_weights_but_not_their_scale():
    def compute_outputs(unit):
        network, data, *_ = build_untrained_network({}, unit and (lambda edges: unit * (1.0 + np.arange(edges) % 5)))
        return network(data)

    torch.testing.assert_close(compute_outputs(1), compute_outputs(1000))
    assert not torch.allclose(compute_outputs(1), compute_outputs(None), atol=1e-3)
