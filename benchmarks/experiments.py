"""Shared by the model benchmarks: training runs whose results are cached on disk, and the options that select them."""

import argparse
import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any, Self

from benchmarks.datasets import read_dataset
from nodelore.featurizers.bundle import FeaturizerBundle
from nodelore.featurizers.config import FeaturesConfig
from nodelore.gnn.config import ModelConfig, TaskConfig, TrainConfig
from nodelore.gnn.presets import load_preset
from nodelore.gnn.training.job import execute_plan
from nodelore.gnn.training.plan import TrainingPlan, plan_training
from nodelore.pipeline.cache.store import get_default_cache
from nodelore.pipeline.features import FeatureSet
from nodelore.pipeline.graph import TextGraph
from nodelore.pipeline.settings import parse_settings

RESULTS_DIRECTORY = Path(__file__).parent / "results"
FRACTION_SPLIT = {"train": 0.6, "val": 0.2, "test": 0.2}
type Record = dict[str, Any]


@dataclass(frozen=True)
class Experiment:
    """One training run on a graph in NODELORE_DATA. `reading` holds the arguments of `nodelore.read`."""

    graph: str
    features: Record = field(default_factory=dict)
    model: Record = field(default_factory=dict)
    task: Record = field(default_factory=dict)
    train: Record = field(default_factory=dict)
    reading: Record = field(default_factory=dict)

    @classmethod
    def from_preset(cls, graph_name: str, preset_name: str) -> Self:
        """Apply the preset `preset_name` to the graph `graph_name`."""
        preset = load_preset(preset_name)
        task = {"type": preset.get("task", "node")}
        return cls(graph_name, preset["features"], preset["model"], task, preset["train"])

    def override_settings(self, **sections: Record) -> Self:
        """Return a copy with each of `sections` merged into the field of that name."""
        return replace(self, **{name: getattr(self, name) | changes for name, changes in sections.items()})

    def expand_seeds(self, seed_count: int) -> list[Self]:
        """Return one copy per seed."""
        return [self.override_settings(train={"seeds": [seed]}) for seed in range(seed_count)]

    def load_data(self) -> tuple[TextGraph, FeatureSet]:
        """Read and featurize the graph."""
        graph = read_dataset(self.graph, **self.reading)
        bundle = FeaturizerBundle(parse_settings(FeaturesConfig, self.features), cache=get_default_cache())
        return graph, bundle.fit_transform({"graph": graph})["graph"]

    def build_plan(self, graph: TextGraph, features: FeatureSet) -> TrainingPlan:
        """Plan the training job on `graph` and `features`."""
        sections = (ModelConfig, self.model), (TaskConfig, self.task), (TrainConfig, self.train)
        configs: Any = (parse_settings(config_type, values) for config_type, values in sections)
        return plan_training({"graph": graph}, {"graph": features}, *configs)

    def measure_scores(self) -> Record:
        """Train, and return the last epoch's record with the `val` and `test` scores."""
        result = execute_plan(self.build_plan(*self.load_data()))
        scores = {role: result.metrics[role] and result.metrics[role]["mean"] for role in ("val", "test")}
        return result.history.to_pylist()[-1] | scores


def load_or_measure(graph_name: str, settings: Record, measure: Callable[[], Record], should_run: bool = True) -> Any:
    """Cache a measurement on disk, so that an interrupted benchmark resumes.

    Args:
        graph_name: The prefix of the file name.
        settings: The cache key.
        measure: Computes the result on a cache miss.
        should_run: If false, a cache miss returns None.
    """
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]
    path = RESULTS_DIRECTORY / f"{graph_name}-{digest}.json"
    if should_run and not path.exists():
        RESULTS_DIRECTORY.mkdir(exist_ok=True)
        temporary_path = path.with_suffix(".partial")
        temporary_path.write_text(json.dumps({**measure(), "settings": settings}))
        temporary_path.replace(path)
    return json.loads(path.read_text()) if path.exists() else None


def summarize_runs(runs: list[Experiment], should_run: bool, score_name: str = "test") -> str:
    """Format the mean and standard deviation of `score_name` over `runs` in percent, with the number of results.

    Unless `should_run` is true, only cached results count.
    """
    results = (load_or_measure(run.graph, vars(run), run.measure_scores, should_run) for run in runs)
    if not (scores := [100 * result[score_name] for result in results if result]):
        return "not run"
    return f"{fmean(scores):.1f} ± {pstdev(scores):.1f} ({len(scores)})" if len(scores) > 1 else f"{scores[0]:.1f} (1)"


class Options(argparse.Namespace):
    """The parsed command line of a model benchmark."""

    def should_run(self, graph_name: str, row_name: str = "") -> bool:
        """Return whether to compute the cell of `graph_name` and `row_name` when it is not cached."""
        prefix = row_name.partition(" ")[0]
        return not self.show and graph_name in (self.graphs or [graph_name]) and prefix in (self.rows or [prefix])


def parse_options(description: str | None, parts: list[str], **flags: str) -> Options:
    """Parse the command line.

    Args:
        description: The help text.
        parts: The names of the benchmark's parts. All run by default.
        **flags: The help text of each extra boolean flag.
    """
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=parts, help=", ".join(parts))
    parser.add_argument("--graphs", nargs="+", help="run only on these graphs")
    parser.add_argument("--rows", nargs="+", help="run only the rows that start with these words")
    parser.add_argument("--runs", type=int, default=10, help="maximum number of seeds or splits per cell")
    for flag, help_text in {"show": "print the cached results, and run nothing", **flags}.items():
        parser.add_argument(f"--{flag}", action="store_true", help=help_text)
    return parser.parse_args(namespace=Options())
