"""Direction and edge types in link tasks, and the trees of edge tasks without times."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.sparse import csr_array
from sklearn.metrics import roc_auc_score

import nodelore
from nodelore.gnn.pairs.edges import Edges
from nodelore.gnn.pairs.typed_graph import TypedGraph
from nodelore.gnn.pairs.typed_model import TypedModel
from nodelore.gnn.pairs.typed_rules import ArcFeaturizer
from nodelore.pipeline.errors import ConfigError, DataError
from tests.gnn.graphs import build_features, build_graph, fit_model

NOISE = build_features(np.random.default_rng(0).standard_normal((300, 8)))


def generate_facts():
    """Each of 240 people lives in one of 48 cities, and is a citizen of the one of 12 countries that contains it."""
    people, cities = np.arange(240), np.arange(240, 288)
    homes = np.random.default_rng(0).choice(cities, 240)
    sources, targets = (
        np.concatenate([people, people, cities]),
        np.concatenate([homes, 288 + homes % 12, 288 + cities % 12]),
    )
    return {
        "source": sources,
        "target": targets,
        "type": np.repeat(["lives in", "citizen of", "part of"], [240, 240, 48]),
    }


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    nodes = {"id": np.arange(300), "features": NOISE.deep[0].matrix.tolist()}
    facts, directory = generate_facts(), tmp_path_factory.mktemp("typed")
    graph = nodelore.read(nodes=pa.table(nodes), edges=pa.table(facts))
    trained = nodelore.train(graph, task="link", epochs=5, cache=directory / "cache")
    loaded = nodelore.load(trained.save(directory / "run"))
    return loaded, loaded.open_session(graph.filter_edges(np.arange(graph.num_edges) != 240))


def test_typed_edges_are_ranked_with_filtering(run):
    run, _ = run
    assert run.metrics["others"]["filtered_mrr"]["test"]["mean"] > 0.4
    rows, facts = run.predictions.to_pandas(), set(zip(*generate_facts().values(), strict=True))
    assert [row in facts for row in zip(rows.source, rows.target, rows.type, strict=True)] == rows.linked.tolist()
    test = rows[rows.split == "test"]
    assert roc_auc_score(test.linked, test.score) == pytest.approx(run.metrics["test"]["mean"], abs=1e-4)


def test_scores_and_recommendations_respect_type_and_direction(run):
    session, country = run[1], generate_facts()["target"][240]
    pairs = {
        "source": [0, 0, country],
        "target": [country, country, 0],
        "type": ["citizen of", "lives in", "citizen of"],
    }
    expected, other_type, reverse = session.score_pairs(pairs)["score"].to_pylist()
    assert expected > max(other_type, reverse, 0.5)
    assert session.recommend_links(0, 1, "citizen of").to_pylist() == [
        {"source": 0, "target": country, "score": pytest.approx(expected)}
    ]
    with pytest.raises(DataError, match=r'Pair 2 has the type "live in".*lives in'):
        session.score_pairs(pairs | {"type": ["part of", "live in", None]})
    with pytest.raises(ConfigError, match='edge_type is "knows"'):
        session.recommend_links(0, 1, "knows")


def test_filtered_ranks_equal_those_from_a_loop():
    rng = np.random.default_rng(0)
    sources, targets = rng.integers(15, size=(2, 150))
    edges = Edges.from_graph(
        build_graph(15, sources, targets, edge_columns={"type": rng.choice(["a", "b"], 150)}), ["a", "b"]
    )
    edges, vectors = edges[sources != targets], rng.standard_normal((15, 4), np.float32)
    graph, known, id_hashes = (
        TypedGraph(edges[10:], 2, vectors),
        TypedGraph(edges, 2, vectors),
        np.arange(15, dtype=np.uint64),
    )
    model = TypedModel.fit(graph, known, edges[:0], edges[:0], id_hashes)
    expected = []
    for source, target, edge_type in zip(edges.sources[:10], edges.targets[:10], edges.types[:10], strict=True):
        features = ArcFeaturizer(model.rules, graph, 2 * edge_type).compute_features(np.full(15, source), np.arange(15))
        scores, is_true = features @ model.weights, (edges.sources == source) & (edges.types == edge_type)
        expected.append(1 + np.sum(np.delete(scores, [source, *edges.targets[is_true]]) > scores[target]))
    assert model.compute_filtered_ranks(graph, known, edges[:10])[:10].tolist() == expected


def test_random_typed_edges_score_at_chance():
    rng = np.random.default_rng(0)
    graph = build_graph(300, *rng.integers(300, size=(2, 3000)), edge_columns={"type": rng.choice([*"abc"], 3000)})
    metrics = fit_model(graph, NOISE, task="link", epochs=3).metrics
    assert metrics["test"]["mean"] == pytest.approx(0.5, abs=0.06)
    assert metrics["others"]["filtered_mrr"]["test"]["mean"] < 0.04  # Random ranks give 0.021.


@pytest.mark.parametrize("directed", [True, False])
def test_direction_orders_a_pair_without_inflating_the_auc(directed):
    graph = build_graph(
        300, *np.sort(np.random.default_rng(0).integers(300, size=(2, 3000)), axis=0), directed=directed
    )
    result = fit_model(graph, NOISE, task="link", epochs=3)
    assert result.metrics["test"]["mean"] == pytest.approx(0.5, abs=0.06)
    bound, low, high = result.predictor.bind_graph(graph, NOISE), np.arange(100), np.arange(200, 300)
    forward, backward = (bound.score_pairs(*pairs)["score"].to_numpy() for pairs in ((low, high), (high, low)))
    if directed:
        assert (forward > backward).all()
        assert result.metrics["others"]["direction_accuracy"]["test"]["mean"] > 0.8
    else:
        np.testing.assert_allclose(forward, backward, atol=1e-6)


def test_edge_trees_read_the_edge_columns_and_the_other_labels_of_an_endpoint(tmp_path):
    rng = np.random.default_rng(0)
    (sources, targets), amounts = rng.integers(100, size=(2, 2000)), rng.random(2000)
    labels = rng.standard_normal(100)[targets] + np.sign(np.sin(20 * amounts))
    edges = pa.table({"source": sources, "target": targets, "amount": amounts, "margin": labels})
    graph = nodelore.read(
        nodes=pa.table({"id": np.arange(100), "age": np.arange(100) % 7 + 0.5}), edges=edges, label="margin"
    )
    scores = [
        nodelore.train(graph, task="edge", epochs=5, boosted_trees=value, cache=tmp_path).metrics["test"]["mean"]
        for value in (None, False)
    ]
    assert scores[0] > scores[1] + 0.2


def test_link_trees_find_the_pairs_that_share_a_rare_word():
    rng = np.random.default_rng(0)
    sources, targets = rng.integers(600, size=(2, 1500))
    words = csr_array((np.ones(3000), (np.append(sources, targets), np.tile(np.arange(1500), 2))))
    graph, features = (
        build_graph(600, sources, targets, directed=False),
        build_features(rng.standard_normal((600, 8)), words),
    )
    with_trees, without = (
        fit_model(graph, features, {"boosted_trees": value}, "link", epochs=3) for value in (None, False)
    )
    assert with_trees.metrics["test"]["mean"] > max(0.99, without.metrics["test"]["mean"])
