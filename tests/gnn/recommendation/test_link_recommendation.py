"""Recommendation through the public interface, on generated purchases."""

import numpy as np
import pandas as pd
import pytest

import nodelore
from nodelore.pipeline.errors import ConfigError, DataError

USER_COUNT, ITEM_COUNT, TOPIC_COUNT = 160, 120, 6
SETTINGS = {"wide": "tfidf", "deep": "tfidf", "layers": 2, "hidden": 16, "epochs": 2, "kernels": "torch"}
USERS = pd.DataFrame({"id": [f"u{index}" for index in range(USER_COUNT)]})
ITEMS = pd.DataFrame(
    {"id": f"i{index}", "title": f"topic{index % TOPIC_COUNT} size{index // TOPIC_COUNT}"}
    for index in range(ITEM_COUNT)
)


def generate_purchases(is_random=False):
    """Each user buys 8 items, of the topic `index % TOPIC_COUNT` unless `is_random`."""
    rng, rows = np.random.default_rng(0), []
    for user in range(USER_COUNT):
        pool = np.arange(ITEM_COUNT) if is_random else np.arange(user % TOPIC_COUNT, ITEM_COUNT, TOPIC_COUNT)
        rows += [(f"u{user}", f"i{item}", rng.integers(10**6)) for item in rng.choice(pool, 8, replace=False)]
    return pd.DataFrame(rows, columns=["source", "target", "time"])


def read_graph(edges, users=USERS, items=ITEMS):
    return nodelore.read(nodes={"users": users, "items": items}, edges=edges)


def get_topics(ids):
    return pd.Series(ids).str[1:].astype(int).to_numpy() % TOPIC_COUNT


def get_score(run, metric, role="test"):
    return run.metrics["others"][metric][role]["mean"]


def to_pairs(table):
    return set(zip(table["source"], table["target"], strict=True))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return nodelore.train(
        read_graph(generate_purchases()), task="link", cache=tmp_path_factory.mktemp("cache"), **SETTINGS
    )


def test_every_user_gets_new_items_of_their_topic(run):
    lists = run.recommend(k=3).to_pandas()
    assert lists.source.tolist() == USERS.id.repeat(3).tolist()
    assert set(lists.target) <= set(ITEMS.id)
    assert not to_pairs(lists) & to_pairs(generate_purchases())
    assert np.mean(get_topics(lists.source) == get_topics(lists.target)) > 0.95
    assert lists.groupby("source").score.is_monotonic_decreasing.all()
    assert get_score(run, "ndcg@10") > 3 * get_score(run, "popularity_ndcg@10")
    assert run.metrics["test"]["mean"] > 0.85


def test_lists_and_pairs_have_the_same_scores(run):
    lists = run.recommend("u3", k=1000).to_pandas()
    assert len(lists) == ITEM_COUNT - 8
    for columns in (["source", "target"], ["target", "source"]):
        scores = run.score_pairs(list(map(tuple, lists[columns].to_numpy())))["score"]
        np.testing.assert_allclose(scores, lists.score, atol=1e-6)
    timed_scores = run.score_pairs(lists[["source", "target"]][:2].assign(time=[2 * 10**6, 5]))["score"].to_numpy()
    assert np.isclose(timed_scores, lists.score[:2]).tolist() == [True, False]


@pytest.mark.parametrize("has_kinds", [True, False])
def test_new_items_and_users_need_no_retraining(run, has_kinds):
    new_items = pd.DataFrame({"id": f"i{600 + topic}", "title": f"topic{topic} novel"} for topic in range(TOPIC_COUNT))
    new_edges = pd.DataFrame({"source": "u602", "target": ["i2", "i8"], "time": 10**6})
    users, items = pd.concat([USERS, pd.DataFrame({"id": ["u602", "u999"]})]), pd.concat([ITEMS, new_items])
    edges = pd.concat([generate_purchases(), new_edges])
    graph = (
        read_graph(edges, users, items) if has_kinds else nodelore.read(nodes=pd.concat([users, items]), edges=edges)
    )
    if not has_kinds:
        old_graph = nodelore.read(nodes=pd.concat([USERS, ITEMS]), edges=generate_purchases())
        run = nodelore.train(old_graph, task="link", **SETTINGS)
    lists = run.recommend(["u2", "u602", "u999"], 20, graph).to_pandas().groupby("source").target.agg(list)
    assert set(lists["u2"][:13]) & set(new_items.id) == {"i602"}
    assert (get_topics(lists["u602"][:10]) == 2).all()
    assert len(lists["u999"]) == 20


def test_a_history_is_answered_without_binding_again(run):
    graph, recommender = run.graphs["graph"], run.open_session()._predictor.recommender
    targets, _ = recommender.recommend_for_history(graph.find_node_indices(["i1", "i7", "u0"], "ids"), None, 10)
    ids = graph.ids.take(targets).to_pylist()
    assert get_topics(ids).tolist() == [1] * 10
    assert not {"i1", "i7"} & set(ids)


def test_a_saved_run_gives_the_same_lists_and_reports_them(run, tmp_path):
    loaded = nodelore.load(run.save(tmp_path / "run"))
    lists = loaded.recommend(k=3, graph=run.graphs["graph"]).to_pandas()
    pd.testing.assert_frame_equal(lists, run.recommend(k=3).to_pandas())
    assert "fault" not in loaded.report_data
    [example, *_] = loaded.report_data["graphs"]["graph"]["example_lists"]
    page = (tmp_path / "run" / "report.html").read_text()
    assert "NDCG@10" in page
    assert example["targets"][0]["node"]["text"] in page
    with pytest.raises(DataError, match='recommends "items" to "users"'):
        loaded.recommend(graph=nodelore.read(nodes=pd.concat([USERS, ITEMS]).assign(node_kind="users")))


def test_random_links_score_at_chance():
    task = {"type": "link", "test": 0.3}
    run = nodelore.train(read_graph(generate_purchases(is_random=True)), task=task, **SETTINGS)
    assert run.metrics["test"]["mean"] == pytest.approx(0.5, abs=0.06)
    assert get_score(run, "recall@50") == pytest.approx(50 / (ITEM_COUNT - 6), abs=0.08)


def test_test_links_do_not_affect_the_model(run):
    edges, predictions = generate_purchases(), run.predictions.to_pandas().query("linked")
    roles = edges.merge(predictions, "left", ["source", "target"]).split.fillna("train")
    edges = edges.assign(split=roles, time=edges.time.where(roles != "test", 2 * 10**6 - edges.time // 2))
    other = nodelore.train(read_graph(edges[(roles != "test") | (edges.index % 2 == 0)]), task="link", **SETTINGS)
    assert get_score(other, "ndcg@10", "val") == get_score(run, "ndcg@10", "val")


def test_repeated_links_are_recommended_again():
    edges = generate_purchases().groupby("source").head(2)
    edges = pd.concat([edges.assign(time=edges.time + 10**6 * period) for period in range(4)])
    lists = nodelore.train(read_graph(edges), task="link", **SETTINGS).recommend(k=2).to_pandas()
    assert len(to_pairs(lists) & to_pairs(edges)) > 0.9 * len(lists)


def test_the_other_edge_types_are_context():
    purchases = generate_purchases(is_random=True).drop(columns="time")
    friends = pd.DataFrame({"source": USERS.id[::2].to_numpy(), "target": USERS.id[1::2].to_numpy()})
    first = purchases[purchases.source.isin(friends.source)]
    copies = first.assign(source=first.source.map(dict(friends.to_numpy())))
    edges = pd.concat([pd.concat([first, copies]).assign(type="buys"), friends.assign(type="knows")])
    run = nodelore.train(read_graph(edges), task={"type": "link", "relation": "buys"}, **SETTINGS)
    assert get_score(run, "recall@10") > 0.7
    for table in (run.recommend(k=2).to_pandas(), run.predictions.to_pandas()):
        assert set(table.source) <= set(USERS.id)
        assert set(table.target) <= set(ITEMS.id)
    with pytest.raises(ConfigError, match=r'task.relation is "buy".*buys'):
        nodelore.train(read_graph(edges), task={"type": "link", "relation": "buy"}, **SETTINGS)


def test_messages_between_nodes_of_one_kind_are_recommended_by_direction():
    rng = np.random.default_rng(0)
    sources = rng.integers(USER_COUNT, size=1500)
    targets = (sources + rng.integers(1, 3, len(sources))) % USER_COUNT
    edges = pd.DataFrame({"source": USERS.id[sources].array, "target": USERS.id[targets].array, "time": range(1500)})
    run = nodelore.train(nodelore.read(nodes=USERS.assign(name="some user"), edges=edges), task="link", **SETTINGS)
    lists = run.recommend(k=1).to_pandas()
    assert len(to_pairs(lists) & to_pairs(edges)) > 0.95 * USER_COUNT
