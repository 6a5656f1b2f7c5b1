"""The CEN-DGCNN paper's experiments on the graphs in NODELORE_DATA, and the model's speed and memory.

python -m benchmarks.cen_dgcnn [PART ...] [--graphs GRAPH ...] [--runs N] [--paper] [--show]

Each finished run is cached in benchmarks/results, so an interrupted command resumes.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa

import nodelore
from benchmarks.epoch import CASES, build_epochs, time_epochs
from benchmarks.experiments import Experiment, Record, parse_options, summarize_runs
from benchmarks.measurement import print_row, read_peak_kilobytes
from benchmarks.peers import GatherScatterKernels
from nodelore.gnn.training.job import execute_plan, prepare_trainer

type Table = dict[str, dict[str, list[Experiment]]]
"""The runs of each cell, by row name and then graph name."""

CITATION_GRAPHS = ("cora-directed", "citeseer-directed", "pubmed-directed")
_COLUMN_FEATURIZER = {"type": "column", "name": "features"}
_TFIDF_FEATURES = {"wide": "none", "deep": "tfidf"}


def _build_experiment(graph: str, use_paper_settings: bool) -> Experiment:
    if use_paper_settings:
        return Experiment.from_preset(graph, "cen-dgcnn-paper")
    return Experiment(graph, {"wide": _COLUMN_FEATURIZER, "deep": _COLUMN_FEATURIZER}, {"type": "cen-dgcnn"})


def _build_link_runs(run: Experiment) -> list[Experiment]:
    return [run.override_settings(task={"type": "link", "seed": seed}, train={"stop_on": "score"}) for seed in range(3)]


def build_tables(use_paper_settings: bool) -> dict[str, Table]:
    """Return the accuracy tables, by part name."""
    graphs = (*CITATION_GRAPHS, "airport-directed", "disease-lp")
    runs = {graph: _build_experiment(graph, use_paper_settings) for graph in graphs}

    def build_variants(graph_names: tuple[str, ...], models: dict[str, Record]) -> Table:
        return {
            row: {graph: runs[graph].override_settings(model=model).expand_seeds(5) for graph in graph_names}
            for row, model in models.items()
        }

    encodings = ("directed3", "directed2", "out", "in", "undirected")
    train = {"epochs": 200, "patience": 20}
    typed_run = Experiment(
        "debian", _TFIDF_FEATURES, {"type": "cen-dgcnn", "layers": 2}, train=train, reading={"text": "{description}"}
    )
    edge_run = Experiment("fb15k-237", _TFIDF_FEATURES, task={"type": "edge"}, train=train, reading={"label": "type"})
    return {
        "node": build_variants(graphs, {"cen-dgcnn": {}}),
        "link": {
            "gcniii": {graph: _build_link_runs(replace(_build_experiment(graph, False), model={})) for graph in graphs},
            "cen-dgcnn": {graph: _build_link_runs(run) for graph, run in runs.items()},
        },
        "depth": build_variants(
            CITATION_GRAPHS, {f"{depth} layers": {"layers": depth} for depth in (2, 4, 8, 16, 32, 64, 128, 256)}
        ),
        "encoding": build_variants(graphs, {name: {"encoding": name} for name in encodings}),
        "framework": build_variants(graphs, {name: {"framework": name} for name in ("cen", "mpnn")}),
        "types": {
            row: {"debian": typed_run.override_settings(model={"edge_channels": channel_count}).expand_seeds(3)}
            for row, channel_count in (("direction", 0), ("direction and types", 2))
        },
        "edge": {
            model: {"fb15k-237": edge_run.override_settings(model={"type": model}).expand_seeds(3)}
            for model in ("mlp", "gcniii", "cen-dgcnn")
        },
    }


def measure_speed() -> None:
    """Print the time of a 64-layer epoch on Cora."""
    run = _build_experiment("cora-directed", False).override_settings(model={"layers": 64}, train={"consistency": 0})
    plan = run.build_plan(*run.load_data())
    epochs = {
        "nodelore": prepare_trainer(plan).train_epoch,
        "gather and scatter": prepare_trainer(plan, GatherScatterKernels()).train_epoch,
        "GCNIII on DGL": build_epochs(CASES["cora"], ("dgl",))["dgl"],
    }
    milliseconds = time_epochs(epochs, seconds=3)
    print_row("ms per 64-layer epoch", *milliseconds, header=True)
    print_row("Cora", *map(round, milliseconds.values()))


def measure_memory(node_count: int = 170_000, edge_count: int = 1_200_000) -> None:
    """Print the peak memory and the epoch time on a random graph of `node_count` nodes and `edge_count` edges."""
    rng = np.random.default_rng(0)
    vectors = pa.FixedSizeListArray.from_arrays(rng.standard_normal(node_count * 128, np.float32), 128)
    nodes = pa.table({"id": np.arange(node_count), "features": vectors, "label": rng.integers(40, size=node_count)})
    edges = pa.table({endpoint: rng.integers(node_count, size=edge_count) for endpoint in ("source", "target")})
    graph = nodelore.read(nodes=nodes, edges=edges)
    run = Experiment.from_preset("", "cen-dgcnn-paper-large").override_settings(train={"epochs": 3})
    history = execute_plan(run.build_plan(graph, nodelore.featurize(graph, **run.features))).history
    print(
        f"{node_count:,} nodes, {edge_count:,} edges: peak {read_peak_kilobytes() / 2**20:.1f} GB, "
        f"{history['seconds'][-1].as_py():.1f} s per epoch"
    )


def main() -> None:
    measurements = {"memory": measure_memory, "speed": measure_speed}
    options = parse_options(
        __doc__, [*measurements, *build_tables(False)], paper="use the paper's settings instead of the defaults"
    )
    for part in options.parts:
        if part in measurements:
            measurements[part]()
            continue
        table = build_tables(options.paper)[part]
        print_row(f"{part}: test score (runs)", *next(iter(table.values())), header=True)
        for row, cells in table.items():
            print_row(
                row,
                *(
                    summarize_runs(runs[: options.runs], options.should_run(graph, row))
                    for graph, runs in cells.items()
                ),
            )


if __name__ == "__main__":
    main()
