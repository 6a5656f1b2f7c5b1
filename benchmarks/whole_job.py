"""From CSV files to predictions, compared with user_script.py: python -m benchmarks.whole_job GRAPH ...

Each run is a new process. Both sides read the same texts and the same 60/20/20 split.
The script needs PyG: run `make install-pyg` and use .venv-pyg/bin/python.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.datasets import get_table_paths
from benchmarks.measurement import NODELORE_COMMAND, measure_command, print_row

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_SCRIPT_PATH = Path(__file__).with_name("user_script.py")
_INITIAL_LR, _CHANGED_LR = 0.01, 0.005
type JobResult = tuple[float, float, float]
"""Seconds, peak megabytes and test accuracy."""


class JobRunner:
    """Writes a graph as CSV files, and runs the script and nodelore on them."""

    def __init__(self, graph_name: str, directory: Path, options: argparse.Namespace) -> None:
        self.directory, self.options = directory, options
        nodes, edges = map(pd.read_parquet, get_table_paths(graph_name).values())
        columns = nodes.drop(columns=["id", "label", *nodes.filter(regex="^split")])
        texts = [". ".join(f"{name}: {cell}" for name, cell in row.dropna().items()) for _, row in columns.iterrows()]
        roles = np.random.default_rng(1).choice(["train", "val", "test"], len(nodes), p=[0.6, 0.2, 0.2])
        self.nodes = nodes[["id", "label"]].assign(text=texts, split=np.where(nodes["label"].notna(), roles, None))
        self.nodes.to_csv(directory / "nodes.csv", index=False)
        edges[["source", "target"]].to_csv(directory / "edges.csv", index=False)

    def run_script(self, lr: float) -> JobResult:
        """Run user_script.py with the learning rate `lr`."""
        settings = {"directory": ".", "lr": lr} | {
            key: vars(self.options)[key] for key in ("layers", "hidden", "epochs")
        }
        flags = [f"--{key}={value}" for key, value in settings.items()]
        return self._measure_job([sys.executable, _SCRIPT_PATH, f"--encoder={ENCODER}", *flags], "predictions.parquet")

    def run_nodelore(self, lr: float, *overrides: str, **environment: str) -> JobResult:
        """Run `nodelore train` with the learning rate `lr`, config `overrides` and extra `environment` variables."""
        options = self.options
        data = ["nodes=nodes.csv", "edges=edges.csv", "label=label", "split=split", "text={text}"]
        model = [f"features.deep={ENCODER}", f"model.layers={options.layers}", f"model.hidden={options.hidden}"]
        train = [f"train.epochs={options.epochs}", f"train.patience={options.epochs}", f"train.lr={lr}"]
        command = [*NODELORE_COMMAND, "train", *data, *model, *train, "cache=cache", "output=run", *overrides]
        return self._measure_job(command, "run/predictions.parquet", **environment)

    def _measure_job(self, command: list, predictions_file: str, **environment: str) -> JobResult:
        cost = measure_command(command, self.directory, **environment)
        is_correct = pd.read_parquet(self.directory / predictions_file)["prediction"] == self.nodes["label"]
        return cost["seconds"], cost["megabytes"], is_correct[self.nodes["split"] == "test"].mean()


def _compare_runs(name: str, runner: JobRunner) -> None:
    def print_result(title: str, result: JobResult, *baselines: JobResult) -> JobResult:
        seconds, megabytes, accuracy = result
        speedups = ", ".join(f"{baseline[0] / seconds:.2f}x" for baseline in baselines)
        print_row(name, title, f"{seconds:.1f}", speedups, f"{megabytes:,.0f}", f"{100 * accuracy:.1f}")
        return result

    runner.run_nodelore(_INITIAL_LR, "features.deep=random-dense", "train.epochs=1", "cache=other")  # Compiles kernels.
    script = print_result("Script", runner.run_script(_INITIAL_LR))
    script_rerun = print_result("Script, rerun on saved embeddings", runner.run_script(_CHANGED_LR))
    print_result("nodelore, cold", runner.run_nodelore(_INITIAL_LR), script)
    print_result("nodelore, rerun", runner.run_nodelore(_CHANGED_LR), script, script_rerun)
    print_result(
        "nodelore, rerun with `gamma: 0.02`", runner.run_nodelore(_CHANGED_LR, "model.gamma=0.02"), script, script_rerun
    )
    if runner.options.first:
        first = runner.run_nodelore(_INITIAL_LR, "cache=empty", NUMBA_CACHE_DIR=str(runner.directory / "kernels"))
        print_result("nodelore, first run after an install", first, script)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="+", help="directories in NODELORE_DATA")
    for name, default in {"layers": 16, "hidden": 64, "epochs": 300}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--first", action="store_true", help="also time a run that has to compile the kernels")
    options = parser.parse_args(arguments)
    print_row("Graph", "Run", "Seconds", "Speed-up", "Peak MB", "Test accuracy", header=True)
    for name in options.graphs:
        with tempfile.TemporaryDirectory() as directory:
            _compare_runs(name, JobRunner(name, Path(directory), options))


if __name__ == "__main__":
    main()
