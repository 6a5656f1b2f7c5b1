"""Recommendation beside popularity and tuned EASE, for withheld items, and on a large generated graph.

Lists are scored here, independently of the package's own metrics.
"""

import argparse
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

import nodelore
from benchmarks.measurement import NODELORE_COMMAND, measure_command

TIME_COLUMNS = {"movielens-small": "timestamp", "amazon-gift-cards": "unixReviewTime"}
EASE_PENALTIES = 3, 10, 30, 100, 300, 1000, 3000


@dataclass(frozen=True)
class Dataset:
    """The `users`, the `items`, and the `edges` between their row indices, with a `time` column."""

    users: pd.DataFrame
    items: pd.DataFrame
    edges: pd.DataFrame

    @classmethod
    def from_name(cls, name: str) -> Self:
        directory = Path(os.environ["NODELORE_DATA"], name)
        users, items, edges = (pd.read_parquet(directory / f"{table}.parquet") for table in ("users", "items", "edges"))
        columns = {
            "source": pd.Index(users.id).get_indexer(edges.source),
            "target": pd.Index(items.id).get_indexer(edges.target),
            "time": edges[TIME_COLUMNS[name]],
        }
        edges = pd.DataFrame(columns).sort_values("time", kind="stable").drop_duplicates(["source", "target"])
        return cls(users.assign(id=np.arange(len(users))), items.assign(id=len(users) + np.arange(len(items))), edges)

    def read_graph(self, edges: pd.DataFrame) -> nodelore.TextGraph:
        """Return the graph of all nodes and of `edges`. The id of a node is its index."""
        edges = edges.assign(target=edges.target + len(self.users))
        return nodelore.read(nodes={"users": self.users, "items": self.items}, edges=edges)

    def build_matrix(self, edges: pd.DataFrame) -> np.ndarray:
        """Return `edges` as a dense float32 matrix [users, items]."""
        entries = np.ones(len(edges), np.float32), (edges.source, edges.target)
        return csr_array(entries, (len(self.users), len(self.items))).toarray()


def select_latest_tenth(edges: pd.DataFrame) -> pd.Series:
    """Return a mask of each user's latest 10% of the chronologically sorted `edges`, rounded up."""
    groups = edges.groupby("source")
    return groups.cumcount(ascending=False) < np.ceil(0.1 * groups.source.transform("size"))


def compute_ndcg(scores: np.ndarray, history: np.ndarray, y_true: np.ndarray) -> float:
    """Return NDCG@10 in percent of `scores` against `y_true`, outside `history`. All are [users, items]."""
    mask, discounts = y_true.any(axis=1), 1 / np.log2(np.arange(10) + 2)
    top = np.argsort(np.where(history[mask] > 0, np.inf, -scores[mask]), axis=1, kind="stable")[:, :10]
    ideal = discounts.cumsum()[y_true[mask].sum(axis=1).astype(int).clip(max=10) - 1]
    return float(100 * np.mean(np.take_along_axis(y_true[mask], top, axis=1) @ discounts / ideal))


def score_ease(history: np.ndarray, penalty: float) -> np.ndarray:
    """Return the exact scores of EASE on `history` with `penalty`, through the Gram matrix of the users."""
    history = history.astype(np.float64)
    gram = history @ history.T
    solution = np.linalg.solve(gram + penalty * np.eye(len(gram)), history)
    leverages = (history * solution).sum(axis=0)
    return (gram @ solution - history * leverages) / (1 - leverages)


def compare_lists(name: str, split_name: str) -> None:
    """Print NDCG@10 on the data set `name`. `split_name` is "per-user" for a split column, or "default"."""
    dataset = Dataset.from_name(name)
    edges, start = dataset.edges, time.process_time()
    if split_name == "per-user":
        is_test = select_latest_tenth(edges)
        run = nodelore.train(dataset.read_graph(edges.assign(split=np.where(is_test, "test", "train"))), task="link")
    else:
        run = nodelore.train(dataset.read_graph(edges), task="link")
        links = run.predictions.to_pandas().query("linked and split == 'test'")
        keys = pd.MultiIndex.from_arrays([links.source, links.target - len(dataset.users)])
        is_test = pd.Series(pd.MultiIndex.from_frame(edges[["source", "target"]]).isin(keys), edges.index)
    past = edges[~is_test]
    lists = run.recommend(k=10, graph=dataset.read_graph(past)).to_pandas()
    seconds, history, y_true = time.process_time() - start, *map(dataset.build_matrix, (past, edges[is_test]))
    scores = dataset.build_matrix(edges[:0])
    scores[lists.source, lists.target - len(dataset.users)] = 10 - lists.groupby("source").cumcount()
    is_validation = select_latest_tenth(past)
    earlier, validation = dataset.build_matrix(past[~is_validation]), dataset.build_matrix(past[is_validation])
    penalty = max(EASE_PENALTIES, key=lambda value: compute_ndcg(score_ease(earlier, value), earlier, validation))
    results = {
        "popularity": np.broadcast_to(history.sum(axis=0), history.shape),
        f"EASE ({penalty})": score_ease(history, penalty),
        "nodelore": scores,
    }
    cells = ", ".join(f"{label} {compute_ndcg(values, history, y_true):.1f}" for label, values in results.items())
    reported = 100 * run.metrics["others"]["ndcg@10"]["test"]["mean"]
    user_count = y_true.any(axis=1).sum()
    print(f"{name}, {split_name}, {user_count} users: {cells} (it reports {reported:.1f}), {seconds:.0f} s of CPU")


def compare_withheld_items(name: str) -> None:
    """Print Recall@50 among a tenth of the items of the data set `name`, whose nodes and edges training never sees."""
    dataset = Dataset.from_name(name)
    user_count, item_count = len(dataset.users), len(dataset.items)
    withheld = np.sort(np.random.default_rng(0).permutation(item_count)[: item_count // 10])
    past, known_items = dataset.edges[~dataset.edges.target.isin(withheld)], dataset.items.drop(index=withheld)
    run = nodelore.train(Dataset(dataset.users, known_items, past).read_graph(past), task="link")
    graph, history = dataset.read_graph(past), dataset.build_matrix(past)
    y_true = dataset.build_matrix(dataset.edges)[:, withheld]
    pairs = {
        "source": np.arange(user_count).repeat(len(withheld)),
        "target": np.tile(withheld + user_count, user_count),
    }
    embeddings = run.open_session(graph).features.deep[0].matrix[user_count:]
    results = {
        "cosine": history @ embeddings @ (embeddings[withheld].T / np.linalg.norm(embeddings[withheld], axis=1)),
        "nodelore": run.score_pairs(pd.DataFrame(pairs), graph)["score"].to_numpy().reshape(y_true.shape),
    }
    mask, k = y_true.any(axis=1), min(50, len(withheld) // 3)
    for label, scores in results.items():
        hits = np.take_along_axis(y_true, np.argsort(-scores, axis=1, kind="stable")[:, :k], axis=1).sum(axis=1)
        print(f"{name}, withheld items, {label}: Recall@{k} {100 * np.mean(hits[mask] / y_true[mask].sum(axis=1)):.1f}")


def write_generated_graph(directory: Path, user_count: int) -> None:
    """Write `user_count` users with 25 timed links each on average, to a quarter as many items in topics of 250."""
    rng, item_count, edge_count = np.random.default_rng(0), user_count // 4, 25 * user_count
    topic_count, activity = item_count // 250, rng.lognormal(0, 0.8, user_count)
    sources = rng.choice(user_count, 2 * edge_count, p=activity / activity.sum())
    preferred = rng.integers(topic_count, size=(user_count, 3))[sources, rng.integers(3, size=len(sources))]
    topics = np.where(rng.random(len(sources)) < 0.8, preferred, rng.zipf(1.3, len(sources)) % topic_count)
    targets = 250 * topics + (250 * rng.random(len(sources)) ** 2.5).astype(int)
    edges = pd.DataFrame({"source": sources, "target": targets + user_count}).drop_duplicates()[:edge_count]
    edges.assign(time=rng.integers(10**8, size=len(edges))).to_parquet(directory / "edges.parquet")
    pd.DataFrame({"id": np.arange(user_count)}).to_parquet(directory / "users.parquet")
    titles = [f"topic{item // 250} word{word}" for item, word in enumerate(rng.integers(1000, size=item_count))]
    pd.DataFrame({"id": np.arange(item_count) + user_count, "title": titles}).to_parquet(directory / "items.parquet")
    tables = "{nodes: {users: users.parquet, items: items.parquet}, edges: edges.parquet}"
    config = f"graphs:\n  shop: {tables}\ntask: link\noutput: run\n"
    (directory / "run.yaml").write_text(config)


def measure_scale(user_count: int) -> None:
    """Print the cost of `train` and of the top 10 for each of `user_count` users, with an empty feature cache."""
    with TemporaryDirectory() as name:
        write_generated_graph(directory := Path(name), user_count)
        for arguments in (["train", "run.yaml"], ["predict", "run", "--recommend", "10", "-o", "lists.parquet"]):
            start = sum(os.times()[2:4])
            cost = measure_command([*NODELORE_COMMAND, *arguments], directory, NODELORE_CACHE=str(directory / "cache"))
            cpu_seconds = sum(os.times()[2:4]) - start
            summary = f"{cost['seconds']:.0f} s, {cpu_seconds:.0f} s of CPU, {cost['megabytes']:,.0f} MB"
            print(f"{user_count:,} users, {arguments[0]}: {summary}", flush=True)


def main() -> None:
    benchmarks: dict[str, Callable[[str], None]] = {
        "per-user": lambda name: compare_lists(name, "per-user"),
        "default": lambda name: compare_lists(name, "default"),
        "withheld": compare_withheld_items,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=[*benchmarks, "scale"], nargs="+")
    parser.add_argument("--datasets", choices=TIME_COLUMNS, nargs="+", default=list(TIME_COLUMNS))
    parser.add_argument("--users", type=int, nargs="+", default=[20_000, 200_000])
    options = parser.parse_args()
    for name in options.benchmark:
        for argument in options.users if name == "scale" else options.datasets:
            measure_scale(argument) if name == "scale" else benchmarks[name](argument)


if __name__ == "__main__":
    main()
