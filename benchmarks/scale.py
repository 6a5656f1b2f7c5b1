"""Mini-batches, several processes, a million nodes, and the memory estimates. Linux only.

python -m benchmarks.scale [accuracy] [loader] [million] [memory] [--graphs GRAPH ...] [--rows ROW ...] [--show]
"""

import json
import os
import subprocess
import sys
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv

import nodelore
from benchmarks.epoch import RANDOM_FEATURES, time_epochs
from benchmarks.experiments import Experiment, Options, Record, load_or_measure, parse_options
from benchmarks.measurement import NODELORE_COMMAND, call_in_subprocess, measure_call, measure_command, print_row
from benchmarks.peers import build_cluster_loader_epoch
from benchmarks.synthetic_graph import generate_tables
from nodelore.gnn.scale.distributed import ProcessGroup
from nodelore.gnn.scale.memory import estimate_memory
from nodelore.gnn.training.job import execute_plan, prepare_trainer
from nodelore.gnn.training.plan import TrainingPlan

_BATCH_NODES = 8192
_NODES_PER_TEXT = 100
_COMMUNITY_SIZE = 200
_LOOPBACK_FLAGS = ("--master-addr=127.0.0.1", "--master-port=29517")
_ACCURACY_RUNS = (
    Experiment("wordnet"),
    Experiment("debian"),
    Experiment("foldoc", model={"type": "cen-dgcnn"}),
    Experiment("pubmed", {"wide": "none", "deep": {"type": "column", "name": "features"}}, task={"type": "link"}),
    Experiment("fb15k-237", {"deep": "none"}, task={"type": "edge"}, reading={"label": "type"}),
)


def _launch_training(run: Experiment, process_count: int) -> Record:
    if process_count == 1:
        return _measure_training(run)
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={process_count}", *_LOOPBACK_FLAGS]
    command = [*launcher, "-m", "benchmarks.scale", json.dumps(vars(run))]
    return json.loads(subprocess.check_output(command, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}))


def _measure_training(run: Experiment) -> Record:
    data, start = run.load_data(), process_time()
    result = execute_plan(run.build_plan(*data))
    return {
        "epochs": len(result.history),
        "network": result.history.filter(result.history["kept"])["val_score"][0].as_py(),
        "test": result.metrics["test"]["mean"],
        "seconds": process_time() - start,
    }


def measure_accuracy(options: Options) -> None:
    """Compare full-batch, mini-batch and two-process training."""
    print_row("Graph", "Training", "Test", "Network alone, on validation", "Epochs", "CPU seconds", header=True)
    for base_run in _ACCURACY_RUNS:
        is_large = (graph := base_run.graph) in ("wordnet", "debian")
        modes = {"full batch": ("all", 1), "mini-batches": (_BATCH_NODES if is_large else _BATCH_NODES // 4, 1)}
        modes |= {"two processes": (_BATCH_NODES, 2)} if is_large else {}
        for mode, (batch_nodes, process_count) in modes.items():
            run = base_run.override_settings(train={"batch_nodes": batch_nodes})
            settings, measure = vars(run) | {"processes": process_count}, partial(_launch_training, run, process_count)
            if result := load_or_measure(graph, settings, measure, options.should_run(graph, mode)):
                scores = (f"{100 * result[key]:.1f}" for key in ("test", "network"))
                print_row(graph, mode, *scores, result["epochs"], round(process_count * result["seconds"]))


def measure_loader(options: Options) -> None:
    """Compare the time of a mini-batch epoch with DGL's."""
    print_row("ms per epoch", "nodelore", "DGL's ClusterGCNSampler", "lead", header=True)
    for name in options.graphs or ("wordnet", "debian"):
        model = {"layers": 16, "hidden": 64, "dropout": 0.5, "gamma": 0.02}
        run = Experiment(name, RANDOM_FEATURES, model, train={"batch_nodes": _BATCH_NODES})
        graph, features = run.load_data()
        plan = run.build_plan(graph, replace(features, wide=features.deep))
        step_count = plan.memory_plan.count_steps(graph.num_nodes, _BATCH_NODES)
        dgl_epoch = build_cluster_loader_epoch(plan.model, plan.config, graph, features.deep[0].matrix, step_count)
        nodelore_ms, dgl_ms = time_epochs({"nodelore": prepare_trainer(plan).train_epoch, "dgl": dgl_epoch}, 3).values()
        print_row(name, round(nodelore_ms), round(dgl_ms), f"{dgl_ms / nodelore_ms:.1f}x")


def _generate_large_tables(node_count: int, clustered: bool) -> tuple[pa.Table, pa.Table]:
    """Generate ten edges per node.

    Nodes share texts, so that encoding does not dominate the time. A third of the nodes get a text of a random class.
    """
    (nodes, edges), rng = generate_tables(node_count, edges_per_node=10), np.random.default_rng(0)
    classes = nodes["topic"].combine_chunks().dictionary_encode().indices.to_numpy()
    text_count = node_count // _NODES_PER_TEXT
    text_rows = rng.integers(text_count, size=node_count)
    for class_code in np.unique(classes):
        class_rows = np.flatnonzero((classes == class_code) & (rng.random(node_count) < 2 / 3))
        text_rows[class_rows] = rng.choice(np.flatnonzero(classes[:text_count] == class_code), len(class_rows))
    edges = edges.drop_columns("relation")
    if clustered:  # Two thirds of the edges move into communities, in which about half the nodes share a class.
        order = np.argsort(np.where(rng.random(node_count) < 0.5, classes, rng.permutation(classes)), kind="stable")
        sources = rng.integers(node_count, size=2 * len(edges) // 3)
        targets = sources // _COMMUNITY_SIZE * _COMMUNITY_SIZE + rng.integers(_COMMUNITY_SIZE, size=len(sources))
        endpoints = [nodes["id"].take(order[indices % node_count]) for indices in (sources, targets)]
        edges = pa.concat_tables([pa.table(endpoints, schema=edges.schema), edges[len(sources) :]])
    return nodes.select(["id", "topic"]).append_column("text", nodes["text"].take(text_rows)), edges


def measure_large_graphs(options: Options) -> None:
    """Measure `nodelore train` and `nodelore predict` from CSV files. `--graphs` takes node counts."""
    print_row("Graph", "Nodes", "Command", "Seconds", "Peak GB", "Epochs", "Test accuracy", header=True)
    for kind, node_count in product(options.rows or ("clustered", "mixed"), map(int, options.graphs or (10**5, 10**6))):
        with TemporaryDirectory() as name:
            directory, table_flags = Path(name), ["--nodes", "nodes.csv", "--edges", "edges.csv"]
            tables = _generate_large_tables(node_count, kind == "clustered")
            for table, file_name in zip(tables, table_flags[1::2], strict=True):
                csv.write_csv(table, directory / file_name)
            commands = {"train": ["--label", "topic", "--output", "run"], "predict": ["run", "-o", "out.parquet"]}
            for command, flags in commands.items():
                cost = measure_command(
                    [*NODELORE_COMMAND, command, *flags, *table_flags], directory, NODELORE_CACHE=f"{directory}/cache"
                )
                epoch_count = pq.read_metadata(directory / "run" / "history.parquet").num_rows
                score = json.loads((directory / "run" / "metrics.json").read_text())["test"]["mean"]
                cost_cells = f"{cost['seconds']:.0f}", f"{cost['megabytes'] / 1000:.1f}"
                print_row(kind, f"{node_count:,}", command, *cost_cells, epoch_count, f"{100 * score:.1f}")


def _compare_memory(model: str, task: str, batch_nodes: int | str, node_count: int = 100_000) -> tuple[float, float]:
    """Return the estimated and the measured megabytes of one epoch."""

    def build_plan(size: int) -> TrainingPlan:
        nodes, edges = generate_tables(size, edges_per_node=10)
        label = {"label": "relation", "labels_on": "edges"} if task == "edge" else {"label": "topic"}
        graph = nodelore.read(nodes=nodes, edges=edges, **label)
        model_settings = {"type": model} | ({"layers": 16} if (model, task) == ("gcniii", "node") else {})
        run = Experiment("", {}, model_settings, {"type": task}, {"epochs": 1, "batch_nodes": batch_nodes})
        return run.build_plan(graph, nodelore.featurize(graph, wide="tfidf", deep=RANDOM_FEATURES["deep"]))

    execute_plan(build_plan(500))  # Loads the kernels.
    plan = build_plan(node_count)
    initial_megabytes = measure_call(lambda: None)["megabytes"]
    estimate = estimate_memory(plan.size, plan.model, plan.task.spec, fused=True)
    batch_fraction = (plan.memory_plan.batch_nodes or node_count) / node_count
    estimated_bytes = estimate.weights + estimate.graph + batch_fraction * estimate.step
    return estimated_bytes / 1e6, measure_call(partial(execute_plan, plan))["megabytes"] - initial_megabytes


def measure_memory(options: Options) -> None:
    """Compare the memory estimate with the measured peak, for ten jobs."""
    print_row("Model", "Task", "batch_nodes", "Estimated MB", "Taken MB", header=True)
    for model, task in (*product(("gcniii", "cen-dgcnn", "gat"), ["node"]), ("gcniii", "link"), ("gcniii", "edge")):
        for batch_nodes in ("all", _BATCH_NODES) if options.should_run(task, model) else ():
            megabytes = call_in_subprocess(_compare_memory, model, task, batch_nodes)
            print_row(model, task, batch_nodes, *map(round, megabytes))


def main() -> None:
    if (process_group := ProcessGroup.from_environment()).world_size > 1:
        result = _measure_training(Experiment(**json.loads(sys.argv[1])))
        return None if process_group.rank else print(json.dumps(result))
    parts = {
        "accuracy": measure_accuracy,
        "loader": measure_loader,
        "million": measure_large_graphs,
        "memory": measure_memory,
    }
    options = parse_options(__doc__, list(parts))
    for part in options.parts:
        parts[part](options)


if __name__ == "__main__":
    main()
