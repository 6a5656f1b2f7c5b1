"""Parameters common to the flows. They are settings or paths, never data: Prefect stores them in clear text."""

from pathlib import Path
from typing import Any

from prefect.runtime import flow_run

from nodelore.pipeline.errors import ConfigError
from nodelore.runs.config import RunConfig
from nodelore.runs.config_file import load_config
from nodelore.runs.studies.source import StudySource


def resolve_config(config: Path | RunConfig, overrides: list[str] | None) -> RunConfig:
    """Return `config` with absolute paths. Only a file accepts `overrides`."""
    if isinstance(config, Path):
        return load_config(config, overrides or ())
    _reject_overrides(overrides)
    return config.resolve_paths(Path.cwd())


def resolve_study_source(config: Path | StudySource, overrides: list[str] | None) -> StudySource:
    """Return `config` as the source of a study. Only a file accepts `overrides`."""
    if isinstance(config, Path):
        return StudySource.from_file(config, overrides or ())
    _reject_overrides(overrides)
    return config


def format_run_name() -> str:
    """Name the current flow run after its job and its config, instead of Prefect's random name."""
    parameters, job = flow_run.parameters, str(flow_run.flow_name).removeprefix("nodelore-")
    return f"{job} {_describe_config(parameters.get('config') or Path(parameters['run']))}"


def _describe_config(config: Any) -> str:
    if isinstance(config, Path | str):
        return "/".join(Path(config).absolute().parts[-2:])
    if isinstance(config, StudySource):
        return _describe_config(config.path) if config.path else "+".join(config.settings["graphs"])
    return "+".join(config.graphs)


def _reject_overrides(overrides: list[str] | None) -> None:
    if overrides:
        raise ConfigError("`overrides` apply only to a config file. Pass its path as `config`, or omit them.")
