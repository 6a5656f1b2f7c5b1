"""RunConfig: every component's settings, composed."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    Field,
    PlainSerializer,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)

from nodelore.featurizers.config import FeaturesConfig
from nodelore.gnn.config import ModelConfig, TaskConfig, TrainConfig
from nodelore.pipeline.cache.store import get_default_cache
from nodelore.pipeline.graph_config import GraphConfig
from nodelore.pipeline.paths import format_path, to_path
from nodelore.pipeline.settings import Settings, parse_settings
from nodelore.runs.cluster import ClusterSetting
from nodelore.runs.presets import merge_preset


def _validate_path_or_url(value: Any, validate_path: ValidatorFunctionWrapHandler) -> Path:
    return to_path(value if isinstance(value, str) or hasattr(value, "protocol") else validate_path(value))


def _has_graph_labels(graphs: Any) -> bool:
    """Return whether an entry of the unvalidated section `graphs` has a graph table."""
    entries = (
        [dict(g) for g in graphs.values() if isinstance(g, dict | GraphConfig)] if isinstance(graphs, dict) else []
    )
    return any(
        entry.get("graph_table") or entry.get("smiles") or entry.get("labels_on") == "graphs" for entry in entries
    )


PathOrUrl = Annotated[Path, WrapValidator(_validate_path_or_url), PlainSerializer(format_path, return_type=str)]


class RunConfig(Settings):
    """A nodelore config file. Paths are relative to it, or are URLs such as s3://bucket/x."""

    graphs: dict[str, GraphConfig] = Field(min_length=1)
    """The graph to train on, under a name of your choice."""
    features: FeaturesConfig = Field(default_factory=FeaturesConfig)
    """How descriptions become features."""
    model: ModelConfig = Field(default_factory=lambda: parse_settings(ModelConfig, {}))
    """A model's name, or a mapping with its `type` and settings. `nodelore list models` shows them."""
    task: TaskConfig = Field(default_factory=lambda: parse_settings(TaskConfig, {}))
    """`node`, `link`, `edge` or `graph`, or a mapping with that `type` and its settings. With a `graph_table`, the
    default is `graph`."""
    train: TrainConfig = Field(default_factory=TrainConfig)
    """Seeds, epochs, the learning rate and the device."""
    preset: str | None = None
    """A paper's settings, which the keys in this file override one by one. `nodelore list presets` shows them."""
    start_from: PathOrUrl | None = None
    """A saved run to fine-tune. Its features, model and task are kept, and training starts from its weights."""
    allow: tuple[str, ...] = ()
    """The plug-ins that the run in `start_from` may import, and the endpoints that it may call."""
    cache: PathOrUrl | None = None
    """The feature cache's directory or URL. By default NODELORE_CACHE, or else the user's cache directory."""
    output: PathOrUrl | None = None
    """The run directory, or its URL. By default `runs/` and the graph's name."""
    cluster: ClusterSetting | None = None
    """Dask workers for encoding, `compare` and `tune`: `local`, a number of local ones, or a scheduler's address."""

    @model_validator(mode="before")
    @classmethod
    def _apply_implied_defaults(cls, settings: Any) -> Any:
        if not isinstance(settings, dict):
            return settings
        settings = {key: value for key, value in settings.items() if value is not None or key not in cls.model_fields}
        settings, graph_defaults = merge_preset(settings) if "preset" in settings else (settings, {})
        if "task" not in settings and _has_graph_labels(settings.get("graphs")):
            settings["task"] = "graph"
        label_table: str | None = parse_settings(TaskConfig, settings.get("task", {}), "task").spec.label_table
        if label_table in ("edges", "graphs"):
            graph_defaults["labels_on"] = label_table
        if isinstance(graphs := settings.get("graphs"), dict):
            if any(isinstance(graphs.get(key), str) for key in GraphConfig.model_fields):
                raise ValueError("graphs: each graph goes under a name, as in `graphs: {papers: {nodes: papers.csv}}`")
            if name := next((key for key, graph in graphs.items() if isinstance(graph, dict) and "task" in graph), ""):
                raise ValueError(f"graphs.{name}.task: all graphs share the top-level `task`. Train one run per task")
            settings["graphs"] = {
                name: graph_defaults | graph if isinstance(graph, dict) else graph for name, graph in graphs.items()
            }
        return settings

    @field_validator("graphs")
    @classmethod
    def _validate_graph_names(cls, graphs: dict[str, GraphConfig]) -> dict[str, GraphConfig]:
        for name in graphs:
            if not name or name.startswith(".") or set(name) & set("/\\"):
                raise ValueError(f'"{name}" cannot name a file. Give the graph a name with no slash or leading dot')
        return graphs

    @property
    def run_directory(self) -> Path:
        """The path or URL where the run is saved."""
        return self.output or Path("runs", "+".join(self.graphs))

    @property
    def has_default_output(self) -> bool:
        """Whether `run_directory` was derived from the graphs' names."""
        return self.output is None or "output" not in self.model_fields_set

    @property
    def cache_directory(self) -> Path:
        return self.cache or get_default_cache()

    def resolve_paths(self, base_directory: Path) -> Self:
        """Copy the settings, with every relative path resolved against `base_directory`."""
        resolved = self.model_copy(
            update={
                "graphs": {name: graph.resolve_paths(base_directory) for name, graph in self.graphs.items()},
                "features": self.features.resolve_paths(base_directory),
                "start_from": self.start_from and to_path(self.start_from, base_directory),
                "cache": self.cache and to_path(self.cache, base_directory),
                "output": to_path(self.run_directory, base_directory),
            }
        )
        if self.has_default_output:
            resolved.model_fields_set.discard("output")
        return resolved
