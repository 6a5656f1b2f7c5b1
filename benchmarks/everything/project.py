"""A directory with a synthetic graph and its config. Features and trained runs are built on demand and cached."""

import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

import nodelore
from benchmarks.synthetic_graph import generate_tables
from nodelore.runs import jobs
from nodelore.runs.config_file import load_config

EPOCH_COUNT = 10
_CONFIG = f"""\
graphs:
  generated: {{nodes: nodes.csv, edges: edges.csv, text: "{{text}}", label: topic}}
train: {{epochs: {EPOCH_COUNT}}}
cache: cache
output: scratch/run
"""


@dataclass(frozen=True)
class Project:
    directory: Path
    node_count: int

    def __post_init__(self) -> None:
        (self.directory / "scratch").mkdir(parents=True, exist_ok=True)
        if self.config_path.exists():
            return
        nodes, edges = generate_tables(self.node_count)
        csv.write_csv(nodes, self.directory / "nodes.csv")
        csv.write_csv(edges, self.directory / "edges.csv")
        csv.write_csv(pa.table({"source": nodes["id"], "target": nodes["id"][::-1]}), self.directory / "pairs.csv")
        vectors = np.random.default_rng(0).standard_normal(128 * self.node_count, np.float32)
        nodes = nodes.append_column("features", pa.FixedSizeListArray.from_arrays(vectors, 128))
        parquet.write_table(nodes, self.directory / "nodes.parquet")
        self.config_path.write_text(_CONFIG)

    @property
    def config_path(self) -> Path:
        return self.directory / "run.yaml"

    @property
    def cache_directory(self) -> Path:
        return self.directory / "cache"

    def create_scratch_directory(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.directory / "scratch"))

    def read_graph(self, **overrides: Any) -> nodelore.TextGraph:
        """Read the CSV paths, passing `overrides` to `nodelore.read`."""
        paths = {table: self.directory / f"{table}.csv" for table in ("nodes", "edges")}
        return nodelore.read(**{**paths, "text": "{text}", "label": "topic", **overrides})

    def compute_features(self, graph: nodelore.TextGraph | None = None) -> nodelore.Features:
        """Featurize `graph` with the defaults, TF-IDF and MiniLM, into the project's cache."""
        return nodelore.featurize(graph or self.read_graph(), cache=self.cache_directory)

    @cached_property
    def warm_config_path(self) -> Path:
        """The config's path. The first access fills the feature cache."""
        self.compute_features()
        return self.config_path

    def ensure_run(self, task: str = "node") -> Path:
        """Return the directory of a saved run for `task`, training it if it is missing."""
        if not (self.directory / task).exists():
            jobs.train(load_config(self.config_path, [f"task={task}", f"output={task}"]))
        return self.directory / task

    def load_run(self, task: str = "node") -> nodelore.Run:
        return nodelore.load(self.ensure_run(task))
