"""Zero-shot, few-shot and joint training, leaving one graph out at a time; new nodes and calibration.

python -m benchmarks.cross_domain [zero-shot] [transfer] [few-shot] [joint] [new-nodes] [--graphs GRAPH ...] [--show]
"""

from collections.abc import Callable
from functools import cache, partial
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch

import nodelore
from benchmarks.datasets import get_table_paths, read_dataset
from benchmarks.experiments import FRACTION_SPLIT, Record, load_or_measure, parse_options
from benchmarks.measurement import print_row
from nodelore.gnn.graph.adjacency import Adjacency
from nodelore.gnn.kernels.reference import Kernels, ResidualStackSpec
from nodelore.gnn.training.job import fit
from nodelore.pipeline.graph import SplitRole, TextGraph

GRAPHS = ("cora-text", "citeseer-text", "air-routes", "foldoc", "wikispeedia")
_FEW_SHOT_SPLIT = {"shots": 5, "repeats": 3}
_EXPANDED_NAMES = {
    "Agents": "Agents",
    "AI": "Artificial Intelligence",
    "DB": "Databases",
    "HCI": "Human-Computer Interaction",
    "IR": "Information Retrieval",
    "ML": "Machine Learning",
}
_CLASS_SENTENCES = {  # Written from the names alone, before any result was seen.
    "Case_Based": "Case-based reasoning, which solves new problems by retrieving and adapting stored cases.",
    "Genetic_Algorithms": "Genetic algorithms and genetic programming, which evolve a population of solutions.",
    "Neural_Networks": "Artificial neural networks, their architectures and how they are trained.",
    "Probabilistic_Methods": "Probabilistic methods, such as Bayesian networks and Markov chain Monte Carlo.",
    "Reinforcement_Learning": "Reinforcement learning, in which an agent learns a control policy from rewards.",
    "Rule_Learning": "Learning rules from examples, as in inductive logic programming.",
    "Theory": "Computational learning theory: PAC learning, sample complexity and error bounds.",
}
_CLASS_DESCRIPTIONS = {
    "cora-text, sentences": _CLASS_SENTENCES,
    "citeseer-text, spelled out": _EXPANDED_NAMES,
}


def _compare_predictions(graph: TextGraph, predictions: pa.Table) -> np.ndarray:
    """Return a boolean array: whether each test node's prediction is correct."""
    assert graph.labels
    rows = graph.labels.select_rows(0, SplitRole.TEST)
    y_true = graph.labels.classes.take(graph.labels.codes[rows])
    return np.asarray(pc.equal(predictions["prediction"].take(rows), y_true))


def _measure_test_score(graph: TextGraph, **settings: Any) -> float:
    return nodelore.train(graph, **settings).metrics["test"]["mean"]


def _read_holdout(row: str) -> TextGraph:
    """Read a holdout graph, scored on its public test nodes or on a random 20%."""
    name = row.partition(",")[0]
    return read_dataset(
        name,
        holdout=True,
        split="split" if name in GRAPHS[:2] else FRACTION_SPLIT,
        classes=_CLASS_DESCRIPTIONS.get(row, {}),
    )


def measure_zero_shot(row: str) -> Record:
    """Compare zero-shot accuracy with the nearest class name, before and after propagation."""
    graph = _read_holdout(row)
    features = nodelore.featurize(graph)
    nodes, classes = (torch.tensor(blocks[0].matrix) for blocks in (features.deep, features.classes))
    centred = torch.nn.functional.normalize(nodes - nodes.mean(0))
    cosines = centred @ torch.nn.functional.normalize(classes - classes.mean(0)).T
    adjacency = Adjacency.from_edges(graph.num_nodes, graph.sources, graph.targets).gcn_matrix
    propagated = Kernels().apply_residual_stack(
        ResidualStackSpec(adjacency, [graph.num_nodes] * 11, alpha=0.1), cosines, cosines
    )
    scores = {
        column: _compare_predictions(
            graph, pa.table({"prediction": features.class_values.take(logits.argmax(1).numpy())})
        ).mean()
        for column, logits in (("nearest name", nodes @ classes.T), ("floor", propagated))
    }
    return scores | {"nodelore": _measure_test_score(graph)}


@cache
def _featurize_graphs() -> dict[str, Any]:
    return nodelore.featurize({name: read_dataset(name, split=FRACTION_SPLIT) for name in GRAPHS})


def measure_transfer(name: str) -> Record:
    """Transfer a network trained for 60 epochs on the other four graphs. Their Wide weights do not transfer."""
    features = _featurize_graphs()
    sources = {source: features[source].graph for source in GRAPHS if source != name}
    config, holdout = features[name].config, _read_holdout(name)
    network = config.model.model_copy(update={"gamma": 0.0, "wide_in_deep": True})
    trained = fit(sources, features, network, config.task, config.train.model_copy(update={"epochs": 60}))
    predictor, scores = trained.predictor, {}
    for fraction in (0, 0.25, 1):
        predictor.task.model_config = trained.model.model_copy(update={"transfer": fraction})
        scores[f"transfer {fraction}"] = _compare_predictions(
            holdout, predictor.bind_graph(holdout, features[name]).predict()
        ).mean()
    reset_settings = dict.fromkeys(("dropout", "input_dropout", "class_prior", "similar_nodes")) | {"gamma": "auto"}
    model = trained.model.model_copy(update=reset_settings)
    tuned = fit(
        {name: read_dataset(name, split=_FEW_SHOT_SPLIT)},
        features,
        model,
        config.task,
        config.train,
        pretrained=predictor,
    )
    return scores | {"5-shot, fine-tuned": tuned.metrics["test"]["mean"]}


def measure_few_shot(name: str) -> Record:
    """Compare the defaults with plain GCNIII on five labels per class."""
    graph = read_dataset(name, split=_FEW_SHOT_SPLIT)
    return {
        "from scratch": _measure_test_score(graph, gamma=0.02, consistency=0),
        "nodelore": _measure_test_score(graph),
    }


@cache
def _train_jointly() -> dict[str, Any]:
    features = _featurize_graphs()
    return nodelore.train({name: features[name].graph for name in GRAPHS}, features).metrics["graphs"]


def measure_joint(name: str) -> Record:
    """Compare training on one graph with training on all five."""
    separate = load_or_measure(name, {"part": "new-nodes"}, lambda: measure_new_nodes(name))["all test nodes"]
    return {"separate": separate, "joint": _train_jointly()[name]["test"]["mean"]}


def measure_new_nodes(name: str) -> Record:
    """Add 10% of the nodes, all of them test or unlabelled nodes, after training."""
    graph = read_dataset(name, split=FRACTION_SPLIT)
    assert graph.labels
    predictions = nodelore.train(graph).predictions
    candidate_rows = np.flatnonzero(~np.isin(graph.labels.splits[0], (SplitRole.TRAIN, SplitRole.VAL)))
    is_new = np.isin(
        np.arange(graph.num_nodes), np.random.default_rng(0).choice(candidate_rows, graph.num_nodes // 10, False)
    )
    nodes, edges = map(pq.read_table, get_table_paths(name).values())
    nodes = nodes.append_column("role", predictions["split"])
    edge_mask = ~is_new[graph.sources] & ~is_new[graph.targets]
    run = nodelore.train(nodelore.read(nodes=nodes.filter(~is_new), edges=edges.filter(edge_mask), split="role"))
    test_rows, is_correct = graph.labels.select_rows(0, SplitRole.TEST), _compare_predictions(graph, predictions)
    confidence = predictions["confidence"].to_numpy()[test_rows]
    bin_errors = np.bincount((10 * confidence).astype(int), is_correct - confidence)
    return {
        "all test nodes": is_correct.mean(),
        "present": is_correct[is_new[test_rows]].mean(),
        "added afterwards": _compare_predictions(graph, run.predict(nodes=nodes, edges=edges))[
            is_new[test_rows]
        ].mean(),
        "calibration error": np.abs(bin_errors).sum() / len(test_rows),
    }


PARTS: dict[str, Callable[[str], Record]] = {
    "zero-shot": measure_zero_shot,
    "few-shot": measure_few_shot,
    "new-nodes": measure_new_nodes,
    "joint": measure_joint,
    "transfer": measure_transfer,
}


def main() -> None:
    options = parse_options(__doc__, list(PARTS))
    for part in options.parts:
        rows = {}
        for name in (*GRAPHS, *(_CLASS_DESCRIPTIONS if part == "zero-shot" else ())):
            if scores := load_or_measure(name, {"part": part}, partial(PARTS[part], name), options.should_run(name)):
                rows[name] = {column: 100 * value for column, value in scores.items() if column != "settings"}
        columns = list(next(iter(rows.values()), ()))
        rows["mean"] = {column: fmean(rows[name][column] for name in GRAPHS if name in rows) for column in columns}
        print_row(f"{part}, in percent", *columns, header=True)
        for name, row in rows.items():
            print_row(name, *(f"{value:.1f}" for value in row.values()))


if __name__ == "__main__":
    main()
