"""Conversion between a config file with `key=value` overrides and a RunConfig."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from nodelore.featurizers.config import FeaturesConfig
from nodelore.gnn.config import TrainConfig
from nodelore.pipeline.errors import ConfigError, DataError
from nodelore.pipeline.graph_config import GraphConfig
from nodelore.pipeline.paths import is_url, reject_url_credentials, to_path
from nodelore.pipeline.settings import Settings, parse_settings
from nodelore.pipeline.sql_config import reject_database_password
from nodelore.pipeline.storage import write_atomically
from nodelore.runs.config import RunConfig
from nodelore.runs.presets import expand_shorthand, merge_saved_run
from nodelore.runs.short_keys import expand_key
from nodelore.runs.store import open_store
from nodelore.runs.yaml_files import dump_yaml, parse_yaml_value, read_yaml

DEFAULT_GRAPH_NAME = "graph"


def load_config(path: Path | str | None, overrides: Iterable[str] = ()) -> RunConfig:
    """Read a config, and make its paths absolute.

    Args:
        path: A YAML file, or None if the overrides are the whole config.
        overrides: `key=value` strings. A key is a path such as `train.lr`, or just `lr`. A graph's key, such as
            `label`, is set on every graph.
    """
    return build_config(read_settings(path, overrides), path)


def build_config(settings: dict[str, Any], path: Path | str | None) -> RunConfig:
    """Validate `settings`, and resolve their paths against the config file `path`, or else the working directory."""
    if path is None and "graphs" not in settings:
        raise ConfigError(
            "No graph is given. Pass a config file such as run.yaml, or --nodes FILE --edges FILE --label COLUMN."
        )
    base_directory = Path.cwd() if path is None else Path(path).absolute().parent
    if isinstance(start := settings.get("start_from"), str):
        saved_config = load_saved_config(to_path(start, base_directory))
        settings = merge_saved_run(settings, saved_config.model, saved_config.task)
    return parse_settings(RunConfig, settings, str(path or "")).resolve_paths(base_directory)


def load_saved_config(run_directory: Path) -> RunConfig:
    """Read the resolved config of a trained run."""
    with open_store(run_directory).open_snapshot("config.yaml", "model/featurizers.json") as snapshot:
        if not (snapshot / "model").is_dir():
            raise DataError(f"{run_directory} holds no trained model. Run `nodelore train` first.")
        path = snapshot / "config.yaml"
        config: RunConfig = parse_settings(RunConfig, read_yaml(path), str(path)).resolve_paths(snapshot.absolute())
    return config.model_copy(update={"output": run_directory.resolve()})


def parse_graph_overrides(overrides: Iterable[str]) -> dict[str, Any]:
    """Parse `key=value` overrides that may set only keys of `GraphConfig`."""
    settings: dict[str, Any] = {}
    for keys, value in map(_parse_override, overrides):
        if keys[0] not in GraphConfig.model_fields:
            raise ConfigError(f"A saved run's {keys[0]} cannot be changed. Set only a graph's keys, such as text.")
        settings = set_nested_value(settings, keys, value)
    _reject_credentials(settings)
    return settings


def read_settings(path: Path | str | None, overrides: Iterable[str] = ()) -> dict[str, Any]:
    """Read the file `path` and apply `overrides`, as `load_config` does, without validating the result."""
    settings = {} if path is None else read_yaml(Path(path))
    if not isinstance(settings, dict):
        raise ConfigError(f"{path} is not a config: it should be a YAML mapping with a `graphs` section.")
    changes = [_parse_override(override) for override in overrides]
    values = {keys[0]: value if len(keys) == 1 else keys for keys, value in changes}
    source = next(filter(None, (values.get(key) for key in ("dataset", "path", "nodes", "edges"))), None)
    if "graphs" not in settings and source:
        settings["graphs"] = {infer_graph_name(source) if isinstance(source, str) else DEFAULT_GRAPH_NAME: {}}
    for keys, value in changes:
        settings = apply_override(settings, keys, value)
    _reject_credentials(settings)
    return settings


def apply_override(settings: dict[str, Any], keys: Sequence[str], value: Any) -> dict[str, Any]:
    """Copy a whole config's `settings`, with `value` at the path `keys`. A graph's key is set on every graph."""
    if keys[0] in RunConfig.model_fields:
        return set_nested_value(settings, keys, value)
    if isinstance(graphs := settings.get("graphs"), dict):
        return settings | {"graphs": {name: set_nested_value(graph, keys, value) for name, graph in graphs.items()}}
    return settings


def write_config(config: RunConfig, path: Path) -> None:
    """Write `config` to `path` atomically, as YAML."""
    write_atomically(path, dump_yaml(config.model_dump(mode="json", by_alias=True)).encode())


def set_nested_value(section: Any, keys: Sequence[str], value: Any) -> Any:
    """Copy `section`, with `value` at the path `keys`."""
    if not keys:
        return value
    key, *child_keys = keys
    if isinstance(section, list):
        if not key.isdecimal() or int(key) >= len(section):
            raise ConfigError(f'"{key}" is set on a list. Select an item by its index, from 0 to {len(section) - 1}.')
        return [set_nested_value(item, child_keys, value) if i == int(key) else item for i, item in enumerate(section)]
    mapping = expand_shorthand(section) if isinstance(section, str | dict) else {}
    return mapping | {key: set_nested_value(mapping.get(key), child_keys, value)}


def get_key_paths(model: Settings) -> dict[str, tuple[str, str]]:
    """Map each key of `model` and of the `features` and `train` sections to its full path."""
    sections: dict[str, type[Settings]] = {"model": type(model), "train": TrainConfig, "features": FeaturesConfig}
    return {
        key: (section, field.alias or key)
        for section, settings_type in sections.items()
        for key, field in settings_type.model_fields.items()
        if key != "type"
    }


def infer_graph_name(source: str) -> str:
    """Return `papers` for papers.csv and for papers/nodes.csv, so that each dataset gets its own run directory."""
    parts = source.split("/") if is_url(source) else Path(source).resolve().parts
    stems = (part.partition(".")[0] for part in reversed(parts[1:]))
    specific_stems = (stem for stem in stems if stem.lower() not in ("", "nodes", "edges") and "*" not in stem)
    return next(specific_stems, DEFAULT_GRAPH_NAME)


def _reject_credentials(section: dict[str, Any], max_depth: int = 6) -> None:
    """A study sends its settings to Prefect unvalidated. The deepest URL is graphs.NAME.nodes.KIND.path.url."""
    for key, value in section.items():
        if isinstance(value, dict) and max_depth > 1:
            _reject_credentials(value, max_depth - 1)
        elif key in ("cache", "output", "start_from", "nodes", "edges", "path"):
            reject_url_credentials(value)
        elif key == "url" and isinstance(value, str):
            reject_database_password(value)


def _parse_override(override: str) -> tuple[tuple[str, ...], Any]:
    key, separator, text = override.partition("=")
    if not separator:
        raise ConfigError(f'"{override}" is not a setting. Write key=value, such as train.epochs=200.')
    return tuple(expand_key(key.strip()).split(".")), parse_yaml_value(text)
