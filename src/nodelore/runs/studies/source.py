"""The input of a study: the user's unresolved settings, and the graphs that they name."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, PrivateAttr

from nodelore.featurizers.plugins.secrets import redact_features
from nodelore.gnn.config import ModelConfig
from nodelore.gnn.training.keys import compute_training_key
from nodelore.pipeline.errors import ConfigError, NodeloreError, suggest_choice
from nodelore.pipeline.execution import run_step
from nodelore.pipeline.graph import TextGraph
from nodelore.pipeline.keys import compute_code_key, compute_content_key
from nodelore.pipeline.settings import parse_settings
from nodelore.runs import fine_tuning, steps
from nodelore.runs.config import RunConfig
from nodelore.runs.config_file import DEFAULT_GRAPH_NAME, apply_override, build_config, read_settings
from nodelore.runs.featurizing import Features
from nodelore.runs.presets import expand_shorthand
from nodelore.runs.run import Run
from nodelore.runs.short_keys import get_all_model_keys, get_model_keys
from nodelore.runs.studies.grid import Changes
from nodelore.runs.studies.held_out import check_validation_data

_IN_MEMORY_IGNORED_KEYS = {"text", "edge_text", "max_neighbours", "nodes", "edges", "path"}
"""The keys that affect only a graph's descriptions, and the locations of its files."""


class StudySource(BaseModel):
    """Builds the configs of a study. Unlike `RunConfig`, it distinguishes user settings from defaults and presets."""

    settings: dict[str, Any]
    path: Path | None = None
    """The config file. Relative paths start from its directory or, without one, from the working directory."""
    fixed: Changes = {}
    """Changes that apply to every config of the study, whichever model it has."""

    _cached_graphs: tuple[Any, dict[str, TextGraph]] = PrivateAttr((None, {}))
    _cached_features: tuple[Any, dict[str, Features]] = PrivateAttr((None, {}))
    _start_runs: dict[Any, Run] = PrivateAttr({})

    @classmethod
    def from_file(cls, path: Path | str | None, overrides: Iterable[str] = ()) -> Self:
        """Read the config file at `path`, if there is one, and apply the key=value `overrides`."""
        settings = read_settings(path, overrides)
        if "features" in settings:  # Prefect stores the settings.
            settings["features"] = redact_features(settings["features"])
        if path is None:  # The grid may supply the graph's location.
            return cls(settings={"graphs": {DEFAULT_GRAPH_NAME: {}}} | settings)
        return cls(settings=settings, path=Path(path).absolute())

    def fix_settings(self, changes: Changes) -> Self:
        """Return a copy that applies `changes` to every config."""
        return self.model_copy(update={"fixed": self.fixed | changes})

    def build_config(self, changes: Changes) -> RunConfig:
        """Return the config with `changes`. Its `output` is the study's, whichever graphs it has."""
        settings = self._apply_changes(changes)
        if changes and not settings.get("output"):
            settings = settings | {"output": build_config(self._apply_changes({}), self.path).run_directory}
        return build_config(settings, self.path)

    def has_explicit_value(self, key: str, changes: Changes) -> bool:
        """Return whether the user's settings or `changes` set the dotted `key`."""
        section: Any = self._apply_changes(changes)
        for part in key.split("."):
            section = section.get(part) if isinstance(section, dict) else None
        return section is not None

    def select_applicable_changes(self, changes: Changes) -> Changes:
        """Drop the `changes` to settings that their model does not have."""
        model = expand_shorthand(self._apply_changes(changes).get("model")) or {}
        return {key: value for key, value in changes.items() if not key.startswith("model.") or key[6:] in model}

    def read_graphs(self, config: RunConfig) -> dict[str, TextGraph]:
        """Return the config's graphs. The latest are cached, since consecutive configs usually share them."""
        graph_configs, graphs = self._cached_graphs
        if config.graphs not in (graph_configs, {name: graph.config for name, graph in graphs.items()}):
            self._cached_graphs = config.graphs, steps.read_graphs(config)
        return self._cached_graphs[1]

    def load_start_run(self, config: RunConfig) -> Run | None:
        """Return the run in `config.start_from`. Each is loaded once."""
        cache_key = config.start_from, config.train.device, config.cache, config.allow
        if start_run := self._start_runs.get(cache_key):
            fine_tuning.check_start_run(config, start_run)
        elif start_run := fine_tuning.load_start_run(config):
            self._start_runs = self._start_runs | {cache_key: start_run}
        return start_run

    def preload_start_runs(self, configs: Iterable[RunConfig]) -> None:
        """Load every start run, so that no cell is scored on a label that any of them trained on."""
        for config in configs:
            with suppress(NodeloreError):  # The config's cell will fail with this error.
                self.load_start_run(config)

    def compute_cell_key(self, config: RunConfig, features: Mapping[str, Features]) -> str:
        """Return the key of the result for `config` and `features`. It includes the source code that scores a cell."""
        graphs = {name: graph_features.graph for name, graph_features in features.items()}
        pretrained = start_run.predictor if (start_run := self.load_start_run(config)) else None
        training_key = compute_training_key(graphs, features, config.model, config.task, config.train, pretrained)
        return compute_content_key([training_key, compute_code_key(__package__)])

    def compute_features(self, config: RunConfig, hide_test_data: bool = False) -> dict[str, Features]:
        """Validate `config` and featurize its graphs, without their test examples if `hide_test_data`.

        The latest features are cached.
        """
        if "TORCHELASTIC_RUN_ID" in os.environ:
            raise ConfigError("torchrun distributes one training run. To distribute a study, set `cluster` instead.")
        cache_key = config.graphs, config.features, config.task, config.start_from, config.train.device, hide_test_data
        if cache_key == self._cached_features[0]:
            features = {name: replace(cached, encoded_count=0) for name, cached in self._cached_features[1].items()}
            steps.check_model(config, {name: cached.graph for name, cached in features.items()})
            return features
        self._cached_features, graphs, start_run = (None, {}), self.read_graphs(config), self.load_start_run(config)
        run_step("check", steps.check_training, config, graphs)
        for run in self._start_runs.values():
            graphs = {name: fine_tuning.exclude_seen_examples(name, graph, run) for name, graph in graphs.items()}
        check_validation_data(graphs, config.task)
        if hide_test_data:
            graphs = {name: config.task.spec.remove_test_examples(graph) for name, graph in graphs.items()}
        self._cached_features = cache_key, steps.featurize_graphs(config, graphs, start=start_run)
        return self._cached_features[1]

    def _apply_changes(self, changes: Changes) -> dict[str, Any]:
        settings, overrides, model = self.settings, self.fixed | changes, self.settings.get("model")
        if "model" in changes and isinstance(model, dict) and overrides["model"] == _get_model_type(model):
            overrides["model"] = model | {"type": overrides["model"]}  # The configured model keeps its settings.
        selection = overrides.pop("graphs") if isinstance(overrides.get("graphs"), str) else None
        for key in sorted(overrides, key=lambda key: key.count(".")):
            settings = apply_override(settings, key.split("."), overrides[key])
        if changes.keys() & {"model", "model.type"} and isinstance(model := settings.get("model"), dict):
            unsupported = get_all_model_keys() - get_model_keys(_get_model_type(model))
            settings = settings | {"model": {key: value for key, value in model.items() if key not in unsupported}}
        return settings if selection is None else settings | {"graphs": _select_graphs(settings["graphs"], selection)}


class InMemoryStudySource(StudySource):
    """A source of graphs that are already read. Their templates can change, but not how they are read."""

    _graphs: dict[str, TextGraph] = PrivateAttr()

    @classmethod
    def from_graphs(cls, graphs: Mapping[str, TextGraph]) -> Self:
        source = cls(settings={"graphs": {name: graph.config.model_dump() for name, graph in graphs.items()}})
        source._graphs = dict(graphs)
        return source

    def build_config(self, changes: Changes) -> RunConfig:
        config = super().build_config(changes)
        for name, graph_config in config.graphs.items():
            if name not in self._graphs:
                raise ConfigError(f'There is no graph "{name}". {suggest_choice(name, self._graphs)}')
            original = self._graphs[name].config.model_dump(exclude=_IN_MEMORY_IGNORED_KEYS)
            requested = graph_config.model_dump()
            if key := next((key for key in original if original[key] != requested[key]), None):
                raise ConfigError(f'Graph "{name}" is read already, so its {key} cannot change. Pass a config file.')
        return config

    def read_graphs(self, config: RunConfig) -> dict[str, TextGraph]:
        return {name: replace(self._graphs[name], config=graph_config) for name, graph_config in config.graphs.items()}


def _get_model_type(model: dict[str, Any]) -> str:
    return parse_settings(ModelConfig, model.get("type", {}), "model").type


def _select_graphs(graphs: dict[str, Any], selection: str) -> dict[str, Any]:
    """Select one of the config's `graphs` by name, or several as `a+b`."""
    names = [selection] if selection in graphs else selection.split("+")
    for name in names:
        if name not in graphs:
            raise ConfigError(f'graphs={selection}: the config has no graph "{name}". {suggest_choice(name, graphs)}')
    return {name: graphs[name] for name in names}
