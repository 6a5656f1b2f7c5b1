"""The speed-up from Dask workers and the overhead of Prefect. Each figure is the wall time of a whole command.

python -m benchmarks.cluster workers | cells | prefect
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from socket import create_server
from statistics import median
from tempfile import TemporaryDirectory

import httpx
import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
from cyclopts import App

from benchmarks.datasets import format_table_overrides
from benchmarks.measurement import NODELORE_COMMAND, measure_command

app = App()


def _time_job(directory: str, graph_name: str, command: str, *arguments: str, **environment: str) -> float:
    job = [*NODELORE_COMMAND, command, *format_table_overrides(graph_name), "label=label", *arguments]
    return measure_command(job, Path(directory), **environment)["seconds"]


@app.command(name="workers")
def measure_workers(graph: str = "cora-text", *overrides: str) -> None:
    """Time an uncached `featurize` of `graph` with `overrides`: no cluster, then 1 and 2 single-threaded workers."""
    configurations = {"one process": ("null", "2"), "one worker": ("1", "1"), "two workers": ("2", "2")}
    results = {}
    for name, (cluster, thread_count) in configurations.items():
        with TemporaryDirectory() as directory:
            settings = [f"cluster={cluster}", "cache=cache", "output=run", *overrides]
            seconds = _time_job(directory, graph, "featurize", *settings, OMP_NUM_THREADS=thread_count)
            deep = pq.read_table(Path(directory, "run", "features"))["deep"]
            results[name] = seconds, pc.list_flatten(deep).to_numpy().reshape(len(deep), -1)
    for name, (seconds, vectors) in results.items():
        print(
            f"{name:12} {seconds:5.1f} s {len(vectors) / seconds:6.1f} texts/s "
            f"{results['one worker'][0] / seconds:5.2f}x  "
            f"largest difference from one process: {np.abs(vectors - results['one process'][1]).max():.1e}"
        )


@app.command(name="cells")
def measure_cells(graph: str = "cora-text", *overrides: str) -> None:
    """Time a `compare` of eight cells and their baselines on `graph` with `overrides`, with the features cached."""
    grid = ["model=gcn,sage,appnp,gcniii", "lr=0.005,0.01", *overrides]
    for cluster in ("null", "2"):
        with TemporaryDirectory() as directory:
            _time_job(directory, graph, "featurize")
            print(f"cluster={cluster:5} {_time_job(directory, graph, 'compare', *grid, f'cluster={cluster}'):5.1f} s")


@contextmanager
def run_prefect_server(home_directory: Path) -> Iterator[dict[str, str]]:
    """Run `prefect server start`, and yield the environment variables for its clients."""
    with create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    environment = {
        "PREFECT_HOME": str(home_directory),
        "PREFECT_API_URL": f"http://127.0.0.1:{port}/api",
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "DO_NOT_TRACK": "1",
    }
    command = [sys.executable, "-m", "prefect", "server", "start", "--port", str(port)]
    with subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None and not _is_healthy(environment["PREFECT_API_URL"]):
                time.sleep(0.2)
            yield environment
        finally:
            server.terminate()


def _is_healthy(api_url: str) -> bool:
    try:
        return httpx.get(f"{api_url}/health").is_success
    except httpx.TransportError:
        return False


@app.command(name="prefect")
def measure_prefect(graph: str = "cora-text", *, rounds: int = 3) -> None:
    """Time jobs on `graph`, with the features cached and a server on the same cores: medians of `rounds` runs."""
    with TemporaryDirectory() as directory, run_prefect_server(Path(directory, "prefect")) as environment:
        _time_job(directory, graph, "featurize", **environment)
        for job in (["featurize"], ["train", "train.epochs=20"]):
            samples = [
                [_time_job(directory, graph, *job, flag, **environment) for flag in ("--no-prefect", "--prefect")]
                for _ in range(rounds)
            ]
            direct, flow = map(median, zip(*samples, strict=True))
            print(f"{job[0]:10} direct {direct:5.1f} s, as a flow {flow:5.1f} s: {flow - direct:+.1f} s")


if __name__ == "__main__":
    app()
