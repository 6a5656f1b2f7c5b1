"""Time per epoch (a training step and a validation pass, float32) compared with DGL and PyG, in one process.

python -m benchmarks.epoch [CASE ...] [--seconds S] [--memory]

Needs both peers: run `make install-dgl install-pyg` and use .venv-pyg/bin/python.
"""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import replace
from statistics import median
from time import perf_counter

import numpy as np
import torch

from benchmarks.experiments import FRACTION_SPLIT, Experiment
from benchmarks.measurement import call_in_subprocess, print_row, read_peak_kilobytes
from benchmarks.peers import build_peer_epoch
from nodelore.gnn.training.job import prepare_trainer
from nodelore.pipeline.features import FeatureBlock

type Epoch = Callable[[], object]
PEERS = ("dgl", "pyg")
# Speed does not depend on the values, so random vectors replace the embeddings.
RANDOM_FEATURES = {"wide": "none", "deep": {"type": "random-dense", "dimension": 384}}
_DENSE_RUN = Experiment("debian", RANDOM_FEATURES, {"hidden": 64, "dropout": 0.5})
_PAPER_RUNS = {name: Experiment.from_preset(name, f"gcniii-{name}") for name in ("cora", "citeseer", "pubmed")}
CASES = {
    **_PAPER_RUNS,
    "cora-many-labels": _PAPER_RUNS["cora"].override_settings(reading={"split": FRACTION_SPLIT}),
    **{
        f"debian-{model}": _DENSE_RUN.override_settings(model={"type": model})
        for model in ("gcn", "appnp", "gat", "sage")
    },
    "debian-gcniii": _DENSE_RUN.override_settings(model={"type": "gcniii", "layers": 8, "gamma": 0.02}),
    **{f"cora-{model}": Experiment.from_preset("cora", f"{model}-cora") for model in ("gcn", "appnp", "gat")},
    "cora-sage": Experiment.from_preset("cora", "gcn-cora").override_settings(
        model={"type": "sage", "layers": 2, "hidden": 64}
    ),
}


def build_epochs(case: Experiment, names: tuple[str, ...]) -> dict[str, Epoch]:
    """Build an epoch of `case` for each of `names`: "nodelore", a peer, or "products" (GCNIII only)."""
    warnings.simplefilter("ignore")
    graph, features = case.load_data()
    (block,) = features.deep
    if not features.wide:  # The peers' Wide component reads the same matrix as their Deep one.
        features = replace(features, wide=(FeatureBlock(block.matrix, block.fingerprint),))
    plan = case.build_plan(graph, features)
    epochs: dict[str, Epoch] = {}
    for name in names:
        if name == "nodelore":
            epochs[name] = prepare_trainer(plan).train_epoch
        elif name in PEERS:
            x = block.matrix if isinstance(block.matrix, np.ndarray) else block.matrix.toarray()
            epochs[name] = build_peer_epoch(name, plan.model, plan.config, graph, x)
        elif plan.model.type == "gcniii":
            epochs[name] = _build_matmul_epoch(graph.num_nodes, plan.model.hidden, plan.model.layers)
    return epochs


def _build_matmul_epoch(node_count: int, hidden_size: int, layer_count: int) -> Epoch:
    """Build a lower bound: only the four dense products per layer that a full-batch epoch needs."""
    h, output, weight, gradient = (
        torch.rand(row_count, hidden_size) for row_count in (node_count, node_count, hidden_size, hidden_size)
    )

    def run_epoch() -> None:
        for _ in range(layer_count):
            for matrix in (weight, weight, weight.T):
                torch.mm(h, matrix, out=output)
            torch.mm(h.T, output, out=gradient)

    return run_epoch


def time_epochs(epochs: dict[str, Epoch], seconds: float) -> dict[str, float]:
    """Return the median milliseconds of `epochs`. After a warm-up, each runs for `seconds` in 3 interleaved rounds."""
    durations: dict[str, list[float]] = {name: [] for name in epochs}
    for run_epoch in epochs.values():
        run_epoch()
    for _ in range(3):
        for name, run_epoch in epochs.items():
            deadline = perf_counter() + seconds / 3
            while (start := perf_counter()) < deadline:
                run_epoch()
                durations[name].append(1000 * (perf_counter() - start))
    return {name: median(samples) for name, samples in durations.items()}


def _measure_peak_megabytes(case_name: str, library: str) -> int:
    run_epoch = build_epochs(CASES[case_name], (library,))[library]
    run_epoch(), run_epoch()
    return round(read_peak_kilobytes() / 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--seconds", type=float, default=3, help="time per library and case")
    parser.add_argument("--memory", action="store_true", help="measure each library's peak memory instead of time")
    options = parser.parse_args()
    libraries = ("nodelore", *PEERS)
    if options.memory:
        print_row("Peak MB", *libraries, header=True)
        for case in options.cases:
            print_row(case, *(call_in_subprocess(_measure_peak_megabytes, case, library) for library in libraries))
        return
    print_row("ms per epoch", *libraries, "lead", "products alone", header=True)
    for case in options.cases:
        milliseconds = time_epochs(build_epochs(CASES[case], (*libraries, "products")), options.seconds)
        speedup = min(milliseconds[peer] for peer in PEERS) / milliseconds["nodelore"]
        lower_bound = f"{milliseconds['products']:.0f}" if "products" in milliseconds else ""
        print_row(case, *(f"{milliseconds[library]:.1f}" for library in libraries), f"{speedup:.1f}x", lower_bound)


if __name__ == "__main__":
    main()
