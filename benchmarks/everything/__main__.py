"""Time and peak memory of every command, Python entry point, flow, featurizer, model and task, at two sizes.

python -m benchmarks.everything [PATTERN ...]

Rows are cached between calls. With no pattern, the missing rows are measured. Rows that match a pattern are remeasured.
The row of `TextGraph.to_pyg` is present only where PyG is installed: run `make install-pyg` and use .venv-pyg.
"""

import argparse
import json
import os
import re
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path

from benchmarks.everything.cases import CASES
from benchmarks.everything.worker import measure_case
from benchmarks.experiments import RESULTS_DIRECTORY
from benchmarks.measurement import Cost, print_row

_MAX_GROWTH = 13


def _print_costs(name: str, costs: list[Cost]) -> None:
    def join_values(key: str, format_spec: str) -> str:
        return " / ".join(format(cost[key], format_spec) for cost in costs)

    growth = [costs[-1][key] / costs[0][key] for key in ("seconds", "megabytes")]
    growth_cells = [f"**{ratio:.1f}**" if ratio > _MAX_GROWTH else f"{ratio:.1f}" for ratio in growth]
    nodes, (time_growth, memory_growth) = (
        (join_values("nodes", ","), growth_cells) if len(costs) > 1 else ("", ("", ""))
    )
    seconds = join_values("seconds", ".2f" if costs[0]["seconds"] >= 0.1 else ".3f")
    print_row(name, nodes, seconds, time_growth, join_values("megabytes", ",.0f"), memory_growth)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", help="regular expressions")
    parser.add_argument("--nodes", type=int, default=2000, help="the smaller size")
    parser.add_argument(
        "--directory", type=Path, default=RESULTS_DIRECTORY / "everything", help="for graphs and results"
    )
    options = parser.parse_args(arguments)
    directory = options.directory.resolve()
    directory.mkdir(parents=True, exist_ok=True)
    os.environ.pop("PREFECT_API_URL", None)
    os.environ["PREFECT_HOME"] = str(directory / "prefect")
    results_path = directory / f"costs-{options.nodes}.json"
    results = json.loads(results_path.read_text()) if results_path.exists() else {}
    process_context = get_context("forkserver")
    process_context.set_forkserver_preload(
        ["benchmarks.everything.worker", "nodelore.gnn.training.job", "nodelore.gnn.kernels.numba_ops"]
    )
    print_row("What", "Nodes", "Seconds", "Growth", "Peak MB", "Growth", header=True)
    with ExitStack() as server:
        url = None
        for name in (name for name in CASES if re.search("|".join(options.patterns), name)):
            if options.patterns or name not in results:
                if not name.startswith("flow"):
                    url = server.close()
                elif not url:
                    url = _start_prefect(server)
                with ProcessPoolExecutor(1, process_context) as worker:
                    results[name] = worker.submit(measure_case, name, directory, options.nodes, url).result()
                results_path.write_text(json.dumps(results))
            _print_costs(name, results[name])


def _start_prefect(stack: ExitStack) -> str:
    from nodelore.flows.server import start_embedded_server

    return stack.enter_context(start_embedded_server())


if __name__ == "__main__":
    main()
