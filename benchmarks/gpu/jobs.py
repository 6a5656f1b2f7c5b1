"""Whole jobs through the Python API, with the time of each stage. The node features are given, so none is encoded."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np
import pyarrow as pa

import nodelore
from benchmarks.gpu import graphs
from benchmarks.gpu.harness import BenchmarkContext

_SHAPES = {"Cora": graphs.CORA, "arxiv": graphs.ARXIV, "products": graphs.PRODUCTS}
_TASKS = {"regression": "node", "recommendation": "link"}
_NODES_PER_GRAPH = 20


def generate_inputs(shape: graphs.GraphShape, workload: str) -> dict[str, Any]:
    """Return the arguments of `nodelore.read` for `workload` on a graph of `shape`."""
    nodes, edges, matrix = graphs.generate_tables(replace(shape, task="edge" if workload == "edge" else "node"))
    matrix = matrix.toarray() if shape.nonzeros_per_node else matrix.astype(np.float32, copy=False)
    nodes["features"] = pa.FixedSizeListArray.from_arrays(matrix.ravel(), shape.feature_count)
    options: dict[str, Any] = {"label": "label"}
    if workload == "regression":
        nodes["label"] = nodes["label"] + np.random.default_rng(0).normal(0, 0.5, shape.node_count)
    elif workload == "graph":
        nodes["part"] = nodes["id"] // _NODES_PER_GRAPH
        first_ids = edges["source"] // _NODES_PER_GRAPH * _NODES_PER_GRAPH
        edges["target"] = np.minimum(first_ids + edges["target"] % _NODES_PER_GRAPH, shape.node_count - 1)
        labels = nodes.pop("label")[::_NODES_PER_GRAPH] % 2
        options |= {"parts": "part", "graph_table": pa.table({"id": np.arange(len(labels)), "label": labels})}
    elif workload in ("link", "recommendation"):
        del nodes["label"], options["label"]
        if workload == "recommendation":  # Even ids are users, and odd ids are items.
            edges = {
                "source": edges["source"] & ~1,
                "target": np.minimum(edges["target"] | 1, (shape.node_count - 2) | 1),
            }
    return {"nodes": pa.table(nodes), "edges": pa.table(edges), **options}


def measure_job(context: BenchmarkContext, size: str, workload: str) -> dict[str, Any]:
    """Return the seconds of each stage of `workload` on a graph of `size` in `context`, and its test score."""
    shape = graphs.GraphShape(600, 2400, 3, 8, train_fraction=0.5) if context.toy else _SHAPES[size]
    inputs, task, seconds = generate_inputs(shape, workload), _TASKS.get(workload, workload), {}

    def time_stage[Result](name: str, function: Callable[[], Result]) -> Result:
        start_time = perf_counter()
        result = function()
        context.sync_device()
        seconds[name] = perf_counter() - start_time
        return result

    has_lightgbm = find_spec("lightgbm") is not None
    settings: dict[str, Any] = {"epochs": 2, "layers": 2} if context.toy else {}
    settings |= {} if has_lightgbm else {"boosted_trees": False}
    with TemporaryDirectory() as directory:
        common = {"task": task, "device": context.device, "cache": Path(directory, "cache")}
        graph = time_stage("read", partial(nodelore.read, **inputs))
        features = time_stage("featurize", lambda: nodelore.featurize(graph, wide="column", deep="column", **common))
        run = time_stage("train", lambda: nodelore.train(graph, features, **common, **settings))
        seconds["epochs"] = sum(run.history["seconds"].to_pylist())
        seconds["planning, ensemble and prediction"] = seconds.pop("train") - seconds["epochs"]
        if task == "link":
            time_stage("recommend", lambda: run.recommend(inputs["edges"]["source"][:1000].unique().to_pylist(), 10))
        time_stage("save", lambda: run.save(Path(directory, "run")))
    rounded = {name: round(value, 2) for name, value in (seconds | {"total": sum(seconds.values())}).items()}
    return {"seconds": rounded, run.metrics["metric"]: round(run.metrics["test"]["mean"], 4), "LightGBM": has_lightgbm}
