"""Reading and validating a large graph from CSV, compared with pandas `read_csv` plus an id map.

python -m benchmarks.reading [--nodes N] [--edges M] [--rounds R]

Each reader runs in a new process, which isolates its peak memory. Imports are not timed.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from benchmarks.measurement import call_in_subprocess, read_peak_kilobytes

type StepSeconds = dict[str, float]


def _write_graph(directory: Path, node_count: int, edge_count: int) -> None:
    """Write shuffled string ids, a title of eight words, a year and a label, and uniformly random edges."""
    rng = np.random.default_rng(0)
    ids = pc.binary_join_element_wise("paper-", pa.array(rng.permutation(node_count)).cast(pa.string()), "")
    words = pa.array([f"word{number}" for number in range(5000)])
    columns = {
        "id": ids,
        "title": pc.binary_join_element_wise(*(words.take(rng.integers(5000, size=node_count)) for _ in range(8)), " "),
        "year": rng.integers(1950, 2026, node_count),
        "label": words.take(rng.integers(40, size=node_count)),
    }
    write_options = csv.WriteOptions(quoting_style="none")
    csv.write_csv(pa.table(columns), directory / "nodes.csv", write_options)
    endpoints = {endpoint: ids.take(rng.integers(node_count, size=edge_count)) for endpoint in ("source", "target")}
    csv.write_csv(pa.table(endpoints), directory / "edges.csv", write_options)


def _time_nodelore(directory: Path) -> StepSeconds:
    from nodelore.pipeline.describe import describe_nodes
    from nodelore.pipeline.read import read

    start = perf_counter()
    graph = read(nodes=directory / "nodes.csv", edges=directory / "edges.csv", label="label")
    read_end = perf_counter()
    describe_nodes(graph)
    return {"read": read_end - start, "describe": perf_counter() - read_end}


def _time_pandas(directory: Path, engine: str = "c") -> StepSeconds:
    import pandas as pd

    start = perf_counter()
    nodes, edges = (pd.read_csv(directory / name, engine=engine) for name in ("nodes.csv", "edges.csv"))
    index = pd.Index(nodes["id"])
    endpoints = [index.get_indexer(edges[endpoint]) for endpoint in ("source", "target")]
    assert min(rows.min() for rows in endpoints) >= 0
    return {"read": perf_counter() - start}


READERS: dict[str, Callable[[Path], StepSeconds]] = {
    "nodelore": _time_nodelore,
    "pandas": _time_pandas,
    "pandas, engine=pyarrow": partial(_time_pandas, engine="pyarrow"),
}


def _measure_reader(name: str, directory: Path) -> tuple[StepSeconds, float]:
    """Return the seconds of each step, and the peak memory in MiB."""
    return READERS[name](directory), read_peak_kilobytes() / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1_000_000)
    parser.add_argument("--edges", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with TemporaryDirectory() as directory:
        _write_graph(Path(directory), options.nodes, options.edges)
        for _ in range(options.rounds):
            for name in READERS:
                seconds, peak = call_in_subprocess(_measure_reader, name, Path(directory))
                steps = ", ".join(f"{step} {time:.2f} s" for step, time in seconds.items())
                print(f"{name:24}{steps:36}peak {peak:,.0f} MiB", flush=True)


if __name__ == "__main__":
    main()
