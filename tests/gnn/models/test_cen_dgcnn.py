"""CEN-DGCNN against worked examples and a dense transcription of its equations."""

import math

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array
from torch.nn.functional import leaky_relu

from nodelore.gnn.diagnostics import attention_discrepancy, compute_mad, mad_by_layer
from nodelore.gnn.kernels.sparse import SparseMatrix
from nodelore.pipeline.features import FeatureBlock
from nodelore.pipeline.read import read
from tests.gnn.graphs import build_features, build_graph, build_network, build_plan, fit_model


def build_untrained_network(node_count, sources, targets, **model):
    x = np.random.default_rng(0).standard_normal((node_count, 5))
    graph = build_graph(node_count, sources, targets, {"label": np.arange(node_count) % 2}, split="train")
    plan = build_plan(graph, build_features(x), {"type": "cen-dgcnn", "dropout": 0, **model}, scale_features=False)
    torch.manual_seed(0)
    return *build_network(plan), torch.tensor(x).float()


def draw_edges(node_count, edge_count):
    """The last five nodes are isolated."""
    return np.random.default_rng(1).integers(node_count - 5, size=(2, edge_count))


def compute_initial_filters(network, data):
    """Return each channel's T and doubly stochastic filter, by applying them to the identity matrix."""
    encoder, node_count = network.deep, data.topology.num_nodes
    channels, kernels, identity = encoder.get_channels(data), encoder.kernels, torch.eye(node_count)
    _, edges = next(encoder.iter_states(data))
    pattern, entries = channels.inner_factor
    inner = kernels.multiply_sparse(
        SparseMatrix(pattern, kernels.compute_edge_softmax(pattern, edges.log()[entries])[0]), identity
    )
    outer = SparseMatrix(channels.outer_factor, edges)
    inputs = (identity.repeat_interleave(channels.channel_count + 1, 0), inner)
    return [kernels.multiply_sparse(outer, x).view(node_count, -1, node_count).transpose(0, 1) for x in inputs]


def test_filters_match_worked_example():
    network, data, _ = build_untrained_network(4, [0, 0, 1], [1, 2, 2], encoding="out", norm="ds")
    (rows,), (filtered,) = compute_initial_filters(network, data)
    torch.testing.assert_close(rows, torch.tensor([[2, 2, 2, 0], [0, 3, 3, 0], [0, 0, 6, 0], [0, 0, 0, 6]]) / 6)
    expected = torch.tensor([[29, 16, 10, 0], [16, 24, 15, 0], [10, 15, 30, 0], [0, 0, 0, 55]]) / 55
    torch.testing.assert_close(filtered, expected)


def test_filter_is_symmetric_and_doubly_stochastic():
    _, filters = compute_initial_filters(*build_untrained_network(40, *draw_edges(40, 90), norm="ds")[:2])
    torch.testing.assert_close(filters, filters.mT)
    torch.testing.assert_close(filters.sum(2), torch.ones(3, 40))


def compute_dense_outputs(encoder, a, x):
    config, identity = encoder.config, torch.eye(len(a))
    bases = {"both": a + a.T, "out": a, "in": a.T, "undirected": (a + a.T).clamp_max(1)}
    edges = [torch.nn.functional.normalize(bases[direction] + identity, p=1) for direction in encoder.directions]
    states = [leaky_relu(x @ encoder.embedding.weights[0] + encoder.embedding.bias, 0.2)] * 2
    for layer in range(config.layers):
        h, messages = states[-1], []
        (zeta, eta, theta), pi = (gates.softmax(0) for gates in encoder.gates[layer].tensor_split([3]))
        delta = math.log(config.lambda_ / (layer + 1) + 1)
        if config.framework == "mpnn":
            zeta, eta, theta, delta = 1, 0, 0, 1
        for p, direction in enumerate(encoder.directions):
            if config.attention:
                u, v = encoder.scorers[layer, :, p :: len(edges)].T
                unnormalised = edges[p] * (leaky_relu((h @ u)[:, None] + h @ v, 0.2) / config.layers).exp()
                edges[p] = unnormalised / unnormalised.sum(1, keepdim=True)
            t = edges[p]
            doubly_stochastic = config.norm == "ds" or (config.norm == "mixed" and direction in ("both", "undirected"))
            y = (t / t.sum(0)) @ t.T @ h if doubly_stochastic else t @ h
            messages.append(zeta * y + eta * states[-2] + theta * states[0])
        identity_term = sum(gate * message for gate, message in zip(pi, messages, strict=True))
        states.append(
            leaky_relu((1 - delta) * identity_term + delta * torch.cat(messages, 1) @ encoder.layer_weights[layer], 0.2)
        )
    return states[-1] @ encoder.prediction.weights[0] + encoder.prediction.bias


@pytest.mark.parametrize(
    "options",
    [{}, {"norm": "ds"}, {"norm": "row"}, {"attention": False}, {"framework": "mpnn"}, {"lambda": 1.5, "layers": 12}]
    + [{"encoding": name} for name in ("directed2", "out", "in", "undirected")],
)
def test_sparse_network_matches_dense_equations(options):
    sources, targets = draw_edges(40, 160)
    network, data, x = build_untrained_network(40, sources, targets, **{"layers": 3, "hidden": 10, **options})
    torch.nn.init.normal_(network.deep.scorers)
    adjacency = torch.zeros(40, 40)
    adjacency[sources, targets] = 1
    parameters, results = list(network.parameters()), []
    for out in (network(data), compute_dense_outputs(network.deep, adjacency.fill_diagonal_(0), x)):
        results.append([out, *torch.autograd.grad(out.square().sum(), parameters, materialize_grads=True)])
    torch.testing.assert_close(*results, rtol=3e-4, atol=2e-6)


@pytest.fixture(scope="module")
def cora(data_directory):
    graph = read(
        nodes=data_directory / "cora-directed/nodes.parquet", edges=data_directory / "cora-directed/edges.parquet"
    )
    words = graph.nodes["features"].combine_chunks().flatten().to_numpy().reshape(graph.num_nodes, -1)
    return graph, build_features(csr_array(words))


def test_residual_framework_avoids_over_smoothing_at_64_layers(cora):
    def measure_layers(framework):
        plan = build_plan(*cora, {"type": "cen-dgcnn", "layers": 64, "framework": framework})
        torch.manual_seed(0)
        network, data = build_network(plan)
        network.eval()
        with torch.no_grad():
            return [h.square().mean().sqrt() for h in network.deep.iter_hidden_layers(data)], mad_by_layer(
                network, data
            )

    rms_values, distances = measure_layers("cen")
    assert 0.1 < rms_values[-1] / rms_values[0] < 10
    assert distances[-1] > 0.1
    assert measure_layers("mpnn")[1][-1] < 0.01


def test_defaults_reach_expected_scores_on_cora(cora):
    assert fit_model(*cora, "cen-dgcnn", seeds=[0, 1, 2], epochs=100).metrics["test"]["mean"] >= 0.82
    assert fit_model(*cora, "cen-dgcnn", "link", epochs=20).metrics["test"]["mean"] >= 0.89


def build_neighbour_task(label_edges, **edge_columns):
    """Build a graph with one feature per node. The label compares its mean over two sets of neighbours."""
    rng = np.random.default_rng(0)
    sources, targets = rng.integers(1500, size=(2, 6000))
    x = rng.standard_normal(1500)
    means = [
        np.bincount(receivers, x[senders], 1500) / np.bincount(receivers, minlength=1500).clip(1)
        for receivers, senders in label_edges(sources, targets)
    ]
    split = {"train": 0.5, "val": 0.25, "test": 0.25}
    return build_graph(1500, sources, targets, {"label": means[0] > means[1]}, edge_columns, split=split), x[:, None]


@pytest.mark.parametrize(
    ("options", "min_accuracy", "max_accuracy"),
    [({"norm": "row", "dropout": 0}, 0.85, 1), ({}, 0.85, 1), ({"encoding": "undirected", "dropout": 0}, 0, 0.6)],
)
def test_only_directed_encoding_learns_direction(options, min_accuracy, max_accuracy):
    graph, x = build_neighbour_task(lambda sources, targets: [(targets, sources), (sources, targets)])
    result = fit_model(graph, build_features(x), {"type": "cen-dgcnn", **options}, epochs=120)
    assert min_accuracy < result.metrics["test"]["mean"] < max_accuracy


@pytest.mark.parametrize("feature_source", ["type", "description"])
def test_edge_features_become_channels(feature_source):
    kind = np.arange(6000) % 2
    columns = {"type": np.array(["likes", "avoids"])[kind]} if feature_source == "type" else {}
    graph, x = build_neighbour_task(lambda s, t: [(s[kind == k], t[kind == k]) for k in (0, 1)], **columns)
    edge_block = FeatureBlock(np.random.default_rng(0).standard_normal((2, 48), np.float32), "edge")
    features = build_features(x) if columns else build_features(x, edge=edge_block, edge_row_indices=kind)
    model = {"type": "cen-dgcnn", "layers": 2, "dropout": 0, "hidden": 16}
    assert fit_model(graph, features, model, epochs=120).metrics["test"]["mean"] > 0.75
    assert fit_model(graph, features, model | {"edge_channels": 0}, epochs=40).metrics["test"]["mean"] < 0.6


def test_edge_weights_are_in_input_order():
    network, data, _ = build_untrained_network(4, [0, 1, 0, 3], [1, 2, 1, 3], encoding="out", attention=False)
    with torch.no_grad():
        assert network.deep.compute_edge_weights(data).tolist() == [[0.5, 0], [0.5, 0], [0.5, 0], [1, 1]]


def test_attention_discrepancy_detects_reciprocal_edges():
    network, data, _ = build_untrained_network(3, [0, 1, 0], [1, 0, 2], attention=False)
    before, after = attention_discrepancy(network, data)
    assert before == pytest.approx([np.linalg.norm([-1 / 12, 1 / 6, -1 / 12]) / 3, math.sqrt(2) / 12, 0], abs=1e-6)
    assert after == pytest.approx(before)


def test_mad_is_the_mean_cosine_distance():
    rows = torch.randn(30, 4)
    units = torch.nn.functional.normalize(rows)
    assert compute_mad(torch.cat([rows, torch.zeros(2, 4)])) == pytest.approx(
        (1 - units @ units.T).sum().item() / (30 * 29), abs=1e-5
    )
    assert compute_mad(torch.ones(5, 3)) == 0
