"""Test scores on graphs with columns: the defaults, an expert's LightGBM script, and each network alone.

python -m benchmarks.tabular [real] [generated] [alone] [time] [--graphs GRAPH ...] [--runs N] [--show]

`time` needs PyG: run `make install-pyg` and use .venv-pyg/bin/python.
"""

from functools import partial
from statistics import fmean
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics

import nodelore
from benchmarks.datasets import get_table_paths
from benchmarks.experiments import FRACTION_SPLIT, Options, Record, load_or_measure, parse_options
from benchmarks.measurement import print_row
from benchmarks.peers import build_peer_epoch
from benchmarks.tabular_graphs import GENERATORS
from benchmarks.tabular_script import predict_with_script
from nodelore.gnn.config import TrainConfig
from nodelore.gnn.models.config import GcnConfig
from nodelore.pipeline.graph import SplitRole, TextGraph

REAL_GRAPHS = {
    "tolokers": ("tolokers", "banned"),
    "minesweeper": ("minesweeper", "label"),
    "election": ("us-county-2012", "election_2012"),
    "income": ("us-county-2012", "MedianIncome2012"),
    "education": ("us-county-2012", "BachelorRate2012"),
    "unemployment": ("us-county-2012", "Unemployment_rate_2012"),
    "anaheim-roads": ("anaheim-roads", "Volume"),
}
"""The data set and the label column of each case."""
_SPLIT_COUNT, _PEER_EPOCHS, _TIMED_PEER_EPOCHS = 3, 500, 20


def read_case(name: str, split_index: int) -> tuple[TextGraph, pd.DataFrame]:
    """Return the graph `name` with the split `split_index`, and the columns for the script.

    Neither has the names of the counties, which the published results do not use.
    """
    if name in GENERATORS:
        (nodes, edges), label = GENERATORS[name](np.random.default_rng(split_index)), "label"
    else:
        dataset, label = REAL_GRAPHS[name]
        nodes, edges = map(pd.read_parquet, get_table_paths(dataset).values())
    nodes = nodes.drop(columns="County", errors="ignore")
    split = f"split_{split_index}" if "split_0" in nodes else FRACTION_SPLIT | {"seed": split_index}
    columns = nodes.drop(columns=["id", label, *nodes.filter(regex=r"^split_\d")])
    return nodelore.read(nodes=nodes, edges=edges, label=label, split=split), columns


def measure_nodelore(name: str, split_index: int, **settings: Any) -> Record:
    """Train with `settings` on the split `split_index` of the case `name`, and return the test scores and the time."""
    start_time = perf_counter()
    graph, _ = read_case(name, split_index)
    run = nodelore.train(graph, **settings)
    labels = graph.labels
    assert labels
    record, table = {"seconds": perf_counter() - start_time}, run.predictions.to_pandas()
    if labels.is_numeric:
        is_covered = (table["lower"] <= labels.values) & (labels.values <= table["upper"])
        record["coverage"] = is_covered[labels.select_rows(0, SplitRole.TEST)].mean()
        return record | _score_predictions(graph, table["prediction"].to_numpy())
    if labels.positive_index is not None:
        return record | _score_predictions(graph, table["probability"].to_numpy())
    return record | {"score": run.metrics["test"]["mean"]}


def measure_script(name: str, split_index: int, use_labels: bool) -> Record:
    """Return the script's test scores on the split `split_index` of the case `name`, with or without `use_labels`."""
    graph, columns = read_case(name, split_index)
    assert graph.labels
    predictions, positive_index = predict_with_script(graph, columns, use_labels), graph.labels.positive_index
    return _score_predictions(graph, predictions if positive_index is None else predictions[:, positive_index])


def _score_predictions(graph: TextGraph, predictions: np.ndarray) -> Record:
    """`score` is R², ROC AUC or accuracy."""
    labels = graph.labels
    assert labels
    rows = labels.select_rows(0, SplitRole.TEST)
    if labels.is_numeric:
        return {"score": metrics.r2_score(labels.values[rows], predictions[rows])}
    if labels.positive_index is None:
        return {"score": metrics.accuracy_score(labels.codes[rows], predictions[rows].argmax(1))}
    arguments = labels.codes[rows] == labels.positive_index, predictions[rows]
    return {"score": metrics.roc_auc_score(*arguments), "precision": metrics.average_precision_score(*arguments)}


def _summarize_cell(options: Options, name: str, measure: Any, **settings: Any) -> str:
    records = [
        load_or_measure(
            name,
            {"method": measure.__name__, "split": index, **settings},
            partial(measure, name, index, **settings),
            options.should_run(name),
        )
        for index in range(min(options.runs, _SPLIT_COUNT))
    ]
    if not (records := list(filter(None, records))):
        return "not run"
    formats = {"score": "{:.1f}", "precision": " / {:.1f}", "coverage": ", {:.0f}% covered"}
    means = (text.format(100 * fmean(r[key] for r in records)) for key, text in formats.items() if key in records[0])
    return f"{''.join(means)} ({len(records)})"


def _time_tolokers() -> None:
    graph, columns = read_case("tolokers", 0)
    config, x = GcnConfig(layers=3, hidden=64, dropout=0.5), pd.get_dummies(columns).to_numpy(np.float32)
    run_epoch = build_peer_epoch("pyg", config, TrainConfig(), graph, x)
    run_epoch()
    start_time = perf_counter()
    for _ in range(_TIMED_PEER_EPOCHS):
        run_epoch()
    peer_seconds = (perf_counter() - start_time) * _PEER_EPOCHS / _TIMED_PEER_EPOCHS
    print_row("Seconds", "nodelore", f"PyG GCN, {_PEER_EPOCHS} epochs (from {_TIMED_PEER_EPOCHS})", header=True)
    print_row("tolokers", f"{measure_nodelore('tolokers', 0)['seconds']:.0f}", f"{peer_seconds:.0f}")


def main() -> None:
    options = parse_options(__doc__, ["real", "generated", "alone"])
    for part, names in {"real": REAL_GRAPHS, "generated": GENERATORS}.items():
        if part in options.parts:
            print_row("Graph (splits)", "nodelore", "Script", "Script with labels", header=True)
            for name in names:
                scripts = (_summarize_cell(options, name, measure_script, use_labels=flag) for flag in (False, True))
                print_row(name, _summarize_cell(options, name, measure_nodelore), *scripts)
    if "alone" in options.parts:
        models = {"GCNIII": {"gamma": 0}, "CEN-DGCNN": {"type": "cen-dgcnn"}}
        print_row("Without an ensemble (splits)", *models, header=True)
        for name in REAL_GRAPHS:
            print_row(name, *(_summarize_cell(options, name, measure_nodelore, model=m) for m in models.values()))
    if "time" in options.parts:
        _time_tolokers()


if __name__ == "__main__":
    main()
