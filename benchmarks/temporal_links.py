"""Measures timed, typed and hard link prediction, and timed edge classification, beside a baseline for each.

python -m benchmarks.temporal_links [college-messages] [heart-citeseer] [bitcoin-otc] [fb15k-237] [--seeds N]
"""

import argparse
from collections import defaultdict
from collections.abc import Callable
from time import process_time
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from sklearn.metrics import average_precision_score, roc_auc_score

import nodelore
from benchmarks.datasets import get_table_paths, read_dataset
from benchmarks.measurement import print_row

type Result = dict[str, float]
"""Scores in percent by name, and `CPU seconds` of training and evaluation."""

_DYGLIB_BATCH_SIZE = 200
_TYPED_EPOCHS = 30


def _read_table(graph_name: str, table_name: str) -> pd.DataFrame:
    return pd.read_parquet(get_table_paths(graph_name)["edges"].with_stem(table_name))


def _train_run(
    graph: nodelore.TextGraph, task: str, seed: int, epochs: int = 1000, **settings: Any
) -> tuple[nodelore.Run, Result]:
    features = nodelore.featurize(graph, task=task, **settings)
    start = process_time()
    run = nodelore.train(graph, features, task=task, seeds=[seed], epochs=epochs)
    return run, {"CPU seconds": process_time() - start}


def measure_college_messages(seed: int) -> Result:
    """Return the average precision for `seed` as DyGLib does: per batch, against random recipients."""
    edges, graph = _read_table("college-messages", "edges"), read_dataset("college-messages")
    run, result = _train_run(graph, "link", seed)
    for split in ("val", "test"):
        positives = edges.loc[edges["split"] == split, ["source", "target", "time"]]
        negatives = positives.assign(
            target=np.random.default_rng(seed).choice(edges["target"].unique(), len(positives))
        )
        scores = [run.score_pairs(pairs)["score"].to_numpy() for pairs in (positives, negatives)]
        result[f"{split} AP"] = _average_batches(*scores)
    first_times = edges.groupby(["source", "target"])["time"].min().rename("first_time")
    pairs = (pairs.join(first_times, on=["source", "target"]) for pairs in (positives, negatives))
    return result | {"EdgeBank": _average_batches(*((rows["first_time"] < rows["time"]).to_numpy() for rows in pairs))}


def _average_batches(positive_scores: np.ndarray, negative_scores: np.ndarray) -> float:
    batches = np.split(
        np.stack([positive_scores, negative_scores]),
        range(_DYGLIB_BATCH_SIZE, len(positive_scores), _DYGLIB_BATCH_SIZE),
        axis=1,
    )
    return 100 * float(
        np.mean([average_precision_score(np.repeat([1, 0], batch.shape[1]), batch.ravel()) for batch in batches])
    )


def measure_heart_citeseer(seed: int) -> Result:
    """Return the MRR among each edge's 500 hard negatives for `seed`. Only the training edges are in the graph."""
    nodes, edges = _read_table("citeseer", "nodes")[["id", "features"]], _read_table("heart-citeseer", "edges")
    negatives, train_edges = _read_table("heart-citeseer", "hard_negatives"), edges[edges["split"] == "train"]
    run, result = _train_run(nodelore.read(nodes=nodes, edges=edges, directed=False), "link", seed)
    session = run.open_session(nodes=nodes, edges=train_edges)

    def compute_mrr(split: str, score_pairs: Callable[[pd.DataFrame], np.ndarray]) -> float:
        rows = negatives[negatives["split"] == split].sort_values("edge_index", kind="stable")
        positive_scores = score_pairs(edges.loc[rows["edge_index"].unique(), ["source", "target"]])[:, None]
        scores = score_pairs(rows[["source", "target"]]).reshape(len(positive_scores), -1)
        return 100 * float(
            np.mean(1 / (1 + ((scores > positive_scores).sum(1) + (scores >= positive_scores).sum(1)) / 2))
        )

    for split in ("val", "test"):
        result[f"{split} MRR"] = compute_mrr(split, lambda pairs: session.score_pairs(pairs)["score"].to_numpy())
    adjacency = csr_array(
        (np.ones(len(train_edges)), (train_edges["source"], train_edges["target"])), (len(nodes),) * 2
    )
    adjacency = adjacency + adjacency.T
    allocation = (adjacency / np.maximum(adjacency.sum(0), 1) @ adjacency).tocsr()
    return result | {
        "resource allocation": compute_mrr("test", lambda pairs: allocation[pairs["source"], pairs["target"]])
    }


def measure_bitcoin_otc(seed: int) -> Result:
    """Return the AUC for the sign of the latest 15% of the ratings, for `seed`. The 15% before are for validation."""
    edges = _read_table("bitcoin-otc", "edges").sort_values("time", kind="stable")
    periods = np.searchsorted([0.7, 0.85], np.arange(len(edges)) / len(edges), side="right")
    edges = edges.assign(sign=np.sign(edges.pop("rating")), split=np.array(["train", "val", "test"])[periods])
    run, result = _train_run(nodelore.read(edges=edges, label="sign"), "edge", seed)
    result |= {f"{split} AUC": 100 * run.metrics[split]["mean"] for split in ("val", "test")}
    columns, sums = [], defaultdict[tuple[Any, str], list[int]](lambda: [0, 0])
    for source, target, sign in edges[["source", "target", "sign"]].itertuples(index=False):
        earlier = [sums[node, direction] for node in (source, target) for direction in ("out", "in")]
        columns.append([value for count, total in earlier for value in (count, total / count if count else np.nan)])
        for entry in (earlier[0], earlier[3]):
            entry[:] = entry[0] + 1, entry[1] + sign
    features, y_true = np.array(columns), edges["sign"].to_numpy() > 0
    train, validation = (lightgbm.Dataset(features[periods == index], y_true[periods == index]) for index in (0, 1))
    parameters = {
        "objective": "binary",
        "learning_rate": 0.05,
        "early_stopping_round": 50,
        "verbosity": -1,
        "seed": seed,
    }
    scores = lightgbm.train(parameters, train, 1000, [validation]).predict(features[periods == 2])
    return result | {"LightGBM": 100 * roc_auc_score(y_true[periods == 2], scores)}


def measure_fb15k_237(seed: int) -> Result:
    """Return the filtered MRR over all entities, of heads and tails, for `seed`. The features are TF-IDF."""
    graph = read_dataset("fb15k-237")
    run, result = _train_run(graph, "link", seed, _TYPED_EPOCHS, wide="tfidf", deep=[])
    metrics = run.metrics["others"]
    result |= {f"{split} MRR": 100 * metrics["filtered_mrr"][split]["mean"] for split in ("val", "test")}
    result |= {f"Hits@{k}": 100 * metrics[f"filtered_hits@{k}"]["test"]["mean"] for k in (1, 10)}
    edges, ranks = _read_table("fb15k-237", "edges").assign(source=graph.sources, target=graph.targets), []
    for _, rows in edges.groupby("type"):
        for query, answer in (("source", "target"), ("target", "source")):
            counts = np.bincount(rows.loc[rows["split"] == "train", answer], minlength=graph.num_nodes)
            sorted_counts, answers, known = np.sort(counts), rows[answer].to_numpy(), rows.groupby(query).indices
            for node, target in rows.loc[rows["split"] == "test", [query, answer]].itertuples(index=False):
                filtered, count = counts[answers[known[node]]], counts[target]
                higher = len(counts) - np.searchsorted(sorted_counts, count, "right") - (filtered > count).sum()
                not_lower = len(counts) - np.searchsorted(sorted_counts, count) - (filtered >= count).sum()
                ranks.append(1 + (higher + not_lower) / 2)
    return result | {"frequency by type": 100 * float(np.mean(1 / np.array(ranks)))}


MEASUREMENTS = {
    "college-messages": measure_college_messages,
    "heart-citeseer": measure_heart_citeseer,
    "bitcoin-otc": measure_bitcoin_otc,
    "fb15k-237": measure_fb15k_237,
}


def main() -> None:
    """Print one table per requested graph, with the mean and the standard deviation over the seeds."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", choices=MEASUREMENTS)
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    for name in arguments.graphs or MEASUREMENTS:
        results = pd.DataFrame(map(MEASUREMENTS[name], range(arguments.seeds)))
        print_row("Graph", *results, header=True)
        print_row(name, *(f"{values.mean():.2f} ± {values.std(ddof=0):.2f}" for _, values in results.items()))


if __name__ == "__main__":
    main()
