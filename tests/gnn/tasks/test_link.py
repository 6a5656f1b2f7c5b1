import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nodelore.gnn.config import LinkTaskConfig, describe_models
from nodelore.gnn.tasks import recommend
from nodelore.gnn.tasks.link_sampler import LinkSampler
from nodelore.pipeline.errors import ConfigError, DataError
from nodelore.pipeline.graph import SplitRole
from tests.gnn.graphs import build_features, build_graph, build_network, build_plan, fit_model, generate_communities


def to_pair_set(sources, targets):
    return {frozenset(pair) for pair in zip(sources.tolist(), targets.tolist(), strict=True)}


@pytest.fixture(scope="module")
def clustered():
    _, sources, targets, features = generate_communities(600, community_count=20)
    return build_graph(600, sources, targets), features


@pytest.fixture(scope="module")
def result(clustered):
    return fit_model(*clustered, task="link")


@given(nodes=st.integers(12, 60), seed=st.integers(0, 1000))
def test_splits_are_disjoint(nodes, seed):
    sources, targets = np.random.default_rng(seed).integers(nodes, size=(2, 2 * nodes))
    graph = build_graph(nodes, [*sources, *targets], [*targets, *sources])
    split = LinkTaskConfig(seed=seed).spec.splitter.sample_split(graph, 0)
    train_graph = LinkTaskConfig(seed=seed).spec.remove_held_out_edges(graph)
    groups = [to_pair_set(*np.divmod(keys, nodes)) for role_keys in split.held_out.values() for keys in role_keys]
    train_pairs = to_pair_set(train_graph.sources, train_graph.targets)
    assert len(train_pairs.union(*groups)) == len(train_pairs) + sum(map(len, groups))
    assert train_pairs | groups[0] | groups[2] == to_pair_set(sources, targets)
    assert [len(group) for group in groups[::2]] == [len(group) for group in groups[1::2]]
    assert all(len(pair) == 2 for group in groups for pair in group)


def test_a_split_column_decides_and_holds_out_reverse_edges_too():
    roles = {"split": ["train", "test", "val", "train"]}
    graph = build_graph(9, [0, 1, 2, 4], [1, 0, 3, 5], edge_columns=roles)
    split = LinkTaskConfig().spec.splitter.sample_split(graph, 0)
    assert split.train_edge_mask.tolist() == [False, False, False, True]
    assert split.held_out[SplitRole.TEST][0].tolist() == [1]


@pytest.mark.parametrize("model", list(describe_models()))
def test_every_model_predicts_links(clustered, model):
    auc = fit_model(*clustered, model, "link", epochs=15).metrics["test"]["mean"]
    assert auc < 0.6 if model == "mlp" else auc > 0.8  # The features are noise, and an MLP sees no edge.


@pytest.mark.parametrize("model", ["gcniii", "cen-dgcnn"])
def test_a_random_graph_cannot_be_predicted(model):
    rng = np.random.default_rng(0)
    sources, targets = rng.integers(1000, size=(2, 8000))
    graph = build_graph(1000, [*sources, *targets], [*targets, *sources])
    task = {"type": "link", "splits": 3, "test": 0.2}
    result = fit_model(graph, build_features(rng.standard_normal((1000, 48))), model, task, epochs=10)
    assert result.metrics["test"]["mean"] == pytest.approx(0.5, abs=0.025)


def test_the_predictions_give_the_reported_scores(result):
    from sklearn.metrics import roc_auc_score

    test = result.predictions.to_pandas().query("split == 'test'")
    assert roc_auc_score(test.linked, test.score) == pytest.approx(result.metrics["test"]["mean"], abs=1e-4)
    hits = (test.score[test.linked] > test.score[~test.linked].nlargest(100).min()).mean()
    assert hits == pytest.approx(result.metrics["others"]["hits@100"]["test"]["mean"])


def test_recommendations_are_the_best_scoring_new_pairs(result, clustered, monkeypatch):
    graph, features = clustered
    linked = {*graph.targets[graph.sources == 7], *graph.sources[graph.targets == 7], 7}
    others = np.array(sorted(set(range(600)) - linked))
    bound = result.predictor.bind_graph(graph, features)
    scored = bound.score_pairs(np.full(len(others), 7), others)
    best = scored.sort_by([("score", "descending")])[:5]["target"]
    assert bound.recommend_links(np.array([7]), 5)["target"].equals(best)
    monkeypatch.setattr(recommend, "_MAX_EXHAUSTIVE_PAIRS", 0)
    assert bound.recommend_links(np.array([3, 7]), 5)["target"][5:].equals(best)


def test_common_neighbours_are_counted_exactly(result, clustered):
    networks, data = result.predictor.bind(*clustered)
    adjacency = torch.zeros(600, 600)
    adjacency[tuple(data.topology.pair_index)] = 1
    adjacency = adjacency + adjacency.T
    first, second = torch.randint(600, (2, 500))
    featurizer = result.predictor.task.build_pair_featurizer(data, networks[0].kernels)
    torch.testing.assert_close(featurizer(first, second)[:, 0].expm1(), (adjacency @ adjacency)[first, second])
    assert featurizer(first, second, capacity=20_000).equal(featurizer(first, second))


@pytest.mark.parametrize(("edges", "cause"), [(([0], [1]), "too few"), (np.triu_indices(6, 1), "nearly every pair")])
def test_graphs_that_cannot_be_split_are_rejected(edges, cause):
    with pytest.raises(DataError, match=cause):
        fit_model(build_graph(6, *edges), build_features(np.eye(6)), task="link")


def test_retrieved_candidates_give_every_node_k_new_links_and_nearly_the_best(result, clustered, monkeypatch):
    graph, all_nodes = clustered[0], np.arange(600)
    monkeypatch.setattr(recommend, "_MIN_CANDIDATE_COUNT", 60)
    recommendations = []
    for limit in (600**2, 0):
        monkeypatch.setattr(recommend, "_MAX_EXHAUSTIVE_PAIRS", limit)
        table = result.predictor.bind_graph(*clustered).recommend_links(all_nodes, 3)
        recommendations.append([graph.find_node_indices(table[end], end) for end in ("source", "target")])
    (_, best), (sources, targets) = recommendations
    assert sources.tolist() == all_nodes.repeat(3).tolist()
    assert (sources != targets).all()
    assert not to_pair_set(sources, targets) & to_pair_set(graph.sources, graph.targets)
    assert np.mean(best == targets) > 0.9


def test_a_link_run_rejects_class_prediction(result, clustered):
    with pytest.raises(ConfigError, match="link task, so it has no classes"):
        result.predictor.bind_graph(*clustered).predict()


def test_sampler_masks_its_links_and_reaches_every_negative_pair():
    graph = build_graph(6, [0, 0, 1, 4], [1, 5, 2, 5])
    _, data = build_network(build_plan(graph, build_features(np.eye(6)), task="link"))
    sampler, links, negatives = LinkSampler(data, 2, None), to_pair_set(graph.sources, graph.targets), set()
    torch.manual_seed(0)
    for _ in range(100):
        masked, endpoints = sampler.sample_pairs()
        assert to_pair_set(*endpoints[:, :2]) == links - to_pair_set(
            *data.topology.pair_index[:, masked.adjacency.pair_mask]
        )
        negatives |= to_pair_set(*endpoints[:, 2:])
    assert negatives == to_pair_set(*np.triu_indices(6, 1)) - links
