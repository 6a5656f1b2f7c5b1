"""`nodelore.featurize`, `train` and `load`: the steps, for graphs in memory."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, overload

from nodelore.featurizers.config import FeaturesConfig
from nodelore.gnn.presets import load_preset
from nodelore.pipeline.errors import ConfigError, suggest_choice
from nodelore.pipeline.graph import TextGraph
from nodelore.pipeline.paths import to_path
from nodelore.pipeline.settings import parse_settings
from nodelore.runs import steps
from nodelore.runs.config import RunConfig
from nodelore.runs.config_file import DEFAULT_GRAPH_NAME, get_key_paths, load_saved_config, set_nested_value
from nodelore.runs.featurizing import Features
from nodelore.runs.fine_tuning import check_start_run, load_start_run
from nodelore.runs.presets import merge_saved_run
from nodelore.runs.run import Run

logger = logging.getLogger(__name__)

load = Run.load

_SECTIONS = ("model", "task", "train", "preset", "start_from", "allow", "cache", "cluster")
_ERROR_HINTS: dict[type, str] = {
    TextGraph: "Pass it through nodelore.read first.",
    Features: "It must come from nodelore.featurize. To name featurizers, pass wide= and deep=.",
}


@overload
def featurize(graph: TextGraph, **settings: Any) -> Features: ...
@overload
def featurize(graph: Mapping[str, TextGraph], **settings: Any) -> dict[str, Features]: ...
def featurize(graph: TextGraph | Mapping[str, TextGraph], **settings: Any) -> Features | dict[str, Features]:
    """Describe and encode a graph, or several named graphs in one feature space.

    Args:
        graph: A result of `nodelore.read`, or a mapping of names to such graphs.
        settings: `wide`, `deep` and `edge`, each as in a config file; `preset`, `task`, `cache`, `cluster`, `device`;
            and `start_from`, a run or its directory, whose fitted featurizers are used.
    """
    graphs = _to_named_values("graph", graph, TextGraph)
    config, start = _build_config(graphs, settings)
    features = steps.featurize_graphs(config, graphs, start=start)
    return features if isinstance(graph, Mapping) else features[DEFAULT_GRAPH_NAME]


def train(
    graph: TextGraph | Mapping[str, TextGraph],
    features: Features | Mapping[str, Features] | None = None,
    *,
    checkpoints: Path | str | None = None,
    **settings: Any,
) -> Run:
    """Train a model. Only the feature cache and any checkpoints are written, until `Run.save`.

    Args:
        graph: A result of `nodelore.read`, or a mapping of names to such graphs.
        features: A result of `nodelore.featurize`. Without it, `wide`, `deep` and `edge` select the featurizers.
        checkpoints: A directory in which training saves its state. Repeating the call resumes from there.
        settings: `model`, `task`, `train`, `preset`, `cache` and `cluster`, as in a config file, and any key of the
            `model` or `train` section, such as `layers=8` or `seeds=[0, 1, 2]`. `start_from`, a run or its
            directory, fine-tunes that run.
    """
    graphs = _to_named_values("graph", graph, TextGraph)
    features = {} if features is None else _to_named_values("features", features, Features)
    config, start = _build_config(graphs, settings)
    if features:
        if conflicting_keys := settings.keys() & FeaturesConfig.model_fields:
            raise ConfigError(f"Pass features or {min(conflicting_keys)}=, not both.")
        feature_config = next(iter(features.values())).config
        config = config.model_copy(
            update={"features": feature_config.features, "cache": config.cache or feature_config.cache}
        )
        if start:
            check_start_run(config, start)
    _warn_if_preset_split_differs(config)
    steps.check_model(config, graphs)
    if not _can_reuse_features(features, graphs, config, start):
        features = steps.featurize_for_training(config, graphs, start=start)
    return steps.train_model(config, features, start=start, checkpoints=to_path(checkpoints) if checkpoints else None)


def _to_named_values[T](parameter: str, argument: Any, expected_type: type[T]) -> dict[str, T]:
    values = dict(argument) if isinstance(argument, Mapping) else {DEFAULT_GRAPH_NAME: argument}
    for value in values.values():
        if not isinstance(value, expected_type):
            raise ConfigError(
                f"`{parameter}` has type {type(value).__name__}, not {expected_type.__name__}. "
                f"{_ERROR_HINTS[expected_type]}"
            )
    return values


def _build_config(graphs: Mapping[str, TextGraph], keywords: dict[str, Any]) -> tuple[RunConfig, Run | None]:
    """Assign each keyword argument to the section that has its key. Return the config and the run to fine-tune."""
    settings = {key: keywords[key] for key in _SECTIONS if key in keywords}
    settings["graphs"] = {name: graph.config for name, graph in graphs.items()}
    start = settings.pop("start_from") if isinstance(settings.get("start_from"), Run) else None
    if start or settings.get("start_from"):
        saved_config = start.config if start else load_saved_config(to_path(settings["start_from"]))
        settings = merge_saved_run(settings, saved_config.model, saved_config.task)
    key_paths = get_key_paths(parse_settings(RunConfig, settings).model)
    for key in sorted(keywords.keys() - _SECTIONS):
        if key not in key_paths:
            raise ConfigError(f'Unknown setting "{key}". {suggest_choice(key, [*_SECTIONS, *key_paths])}')
        settings = set_nested_value(settings, key_paths[key], keywords[key])
    config: RunConfig = parse_settings(RunConfig, settings).resolve_paths(Path.cwd())
    if start:
        check_start_run(config, start)
    return config, start or load_start_run(config)


def _can_reuse_features(
    features: Mapping[str, Features], graphs: Mapping[str, TextGraph], config: RunConfig, start: Run | None
) -> bool:
    """Whether `features` share one feature space, belong to `graphs`, and reveal no edge that the task holds out."""
    bundles = [feature_set.featurizers for feature_set in features.values()] + ([start.featurizers] if start else [])
    return (
        len(set(map(id, bundles))) == 1
        and features.keys() == graphs.keys()
        and all(features[name].is_valid_for(graphs[name], config.task) for name in graphs)
    )


def _warn_if_preset_split_differs(config: RunConfig) -> None:
    """A graph in memory is already split, so a preset's split cannot be applied to it."""
    split = load_preset(config.preset).get("split") if config.preset else None
    if split and any(graph.model_dump()["split"] != split for graph in config.graphs.values()):
        logger.warning("The graph keeps its own split. For that of %s, read it with split=%r.", config.preset, split)
