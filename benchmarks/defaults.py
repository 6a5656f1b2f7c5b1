"""Test accuracy with the default settings, compared with baselines on the same splits.

python -m benchmarks.defaults [public] [random] [web] [--graphs GRAPH ...] [--runs N] [--show]

The PyG column is computed only where PyG is installed: run `make install-pyg` and use .venv-pyg/bin/python.
"""

from importlib.util import find_spec
from statistics import fmean

from benchmarks.baselines import Baselines
from benchmarks.experiments import FRACTION_SPLIT, Experiment, Record, load_or_measure, parse_options, summarize_runs
from benchmarks.measurement import print_row

TEXT_GRAPHS = ("cora-text", "citeseer-text", "air-routes", "foldoc", "wikispeedia", "debian")
_BASELINES = {"linear": Baselines.evaluate_svm, "gcn": Baselines.evaluate_gcn}


def _summarize_baseline(name: str, runs: list[Experiment], should_run: bool) -> str:
    def load_scores(run: Experiment) -> Record | None:
        settings = {"baseline": name, **run.reading}
        return load_or_measure(run.graph, settings, lambda: _BASELINES[name](Baselines(*run.load_data())), should_run)

    scores = [100 * result["test"] for result in map(load_scores, runs) if result]
    return f"{fmean(scores):.1f} ({len(scores)})" if scores else "not run"


def main() -> None:
    options = parse_options(__doc__, ["public", "random", "web"])
    if "public" in options.parts:
        print_row("Public split (seeds)", "nodelore", header=True)
        for graph in TEXT_GRAPHS[:2]:
            runs = Experiment(graph).expand_seeds(5)[: options.runs]
            print_row(graph, summarize_runs(runs, options.should_run(graph)))
    if "random" in options.parts:
        print_row("60/20/20 (splits)", "nodelore", "linear SVM", "PyG GCN", header=True)
        for graph in TEXT_GRAPHS:
            splits, should_run = [FRACTION_SPLIT | {"seed": seed} for seed in range(3)], options.should_run(graph)
            runs = [Experiment(graph, reading={"split": split}) for split in splits[: options.runs]]
            print_row(
                graph,
                summarize_runs(runs, should_run),
                _summarize_baseline("linear", runs, should_run),
                _summarize_baseline("gcn", runs, should_run and bool(find_spec("torch_geometric"))),
            )
    if "web" in options.parts:
        print_row("Ten splits", "nodelore", "MLP", "GCN", header=True)
        for graph in ("texas", "wisconsin", "chameleon"):
            columns = (
                [Experiment(graph, model=model, reading={"split": f"split_{index}"}) for index in range(10)]
                for model in ({}, {"type": "mlp"}, {"type": "gcn"})
            )
            print_row(graph, *(summarize_runs(runs[: options.runs], options.should_run(graph)) for runs in columns))


if __name__ == "__main__":
    main()
